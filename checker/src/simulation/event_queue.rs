//! A priority queue of events, ordered by time and then by insertion order.
//!
//! Nearly every event is scheduled a few milliseconds ahead, while nearly every queued one is a timer that is seconds
//! away. Near events go in a short sorted queue, so they never sift through the heap of distant timers.

use super::{MILLISECOND, Micros};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

const NEAR_HORIZON: Micros = 50 * MILLISECOND;

/// The maximum length of the sorted queue. Beyond this length, insertion sort costs more than the heap.
const MAX_NEAR_EVENTS: usize = 64;

/// A 44-bit time, a 52-bit sequence number and a 32-bit event id, which compare as one integer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u128);

/// The latest time that an entry can hold: 203 days.
const MAX_TIME: Micros = (1 << 44) - 1;

impl Entry {
    fn time(self) -> Micros {
        (self.0 >> 84) as Micros
    }
}

/// A queue of event ids, whose meaning the caller defines.
#[derive(Default)]
pub(super) struct EventQueue {
    near_events: VecDeque<Entry>,
    far_events: BinaryHeap<Reverse<Entry>>,
    sequence_number: u64,
}

impl EventQueue {
    #[inline]
    pub fn push_event(&mut self, now: Micros, time: Micros, event_id: u32) {
        self.sequence_number += 1;
        let entry =
            Entry(u128::from(time.min(MAX_TIME)) << 84 | u128::from(self.sequence_number) << 32 | u128::from(event_id));
        if time - now > NEAR_HORIZON || self.near_events.len() >= MAX_NEAR_EVENTS {
            return self.far_events.push(Reverse(entry));
        }
        let mut index = self.near_events.len();
        self.near_events.push_back(entry);
        while index > 0 && self.near_events[index - 1] > entry {
            self.near_events[index] = self.near_events[index - 1];
            index -= 1;
        }
        self.near_events[index] = entry;
    }

    /// Removes the first event if its time is before `time`, and returns `(event time, event id)`.
    #[inline]
    pub fn pop_before(&mut self, time: Micros) -> Option<(Micros, u32)> {
        let sentinel = Entry(u128::MAX);
        let near = self.near_events.front().copied().unwrap_or(sentinel);
        let first = near.min(self.far_events.peek().map_or(sentinel, |far| far.0));
        if first.time() >= time.min(MAX_TIME) {
            return None;
        }
        if first == near {
            self.near_events.pop_front();
        } else {
            self.far_events.pop();
        }
        Some((first.time(), first.0 as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn events_pop_in_the_order_of_a_sorted_list() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut queue, mut list, mut now) = (EventQueue::default(), Vec::new(), 0);
        for event_id in 0..50_000 {
            if rng.random_bool(if event_id % 2000 < 1000 { 0.7 } else { 0.3 }) {
                let time = now + rng.random_range(0..8) * NEAR_HORIZON / 5;
                queue.push_event(now, time, event_id);
                list.insert(list.partition_point(|&(other, _)| other <= time), (time, event_id));
            } else {
                let limit = now + NEAR_HORIZON / 2;
                let expected = list.first().is_some_and(|&(time, _)| time < limit).then(|| list.remove(0));
                assert_eq!(queue.pop_before(limit), expected);
                now = expected.map_or(limit, |(time, _)| time);
            }
        }
    }
}
