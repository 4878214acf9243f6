//! The simulated host of one actor: its clock, its timers and its random values.

use super::{Clock, Micros, NEVER};
use std::ops::Range;

/// The exclusive upper bound of a pre-generated random value.
pub const RANDOM_VALUE_RANGE: u16 = 1000;

/// A clock that has run at its own rate since it was last set.
#[derive(Clone, Copy)]
pub(super) struct DriftingClock {
    set_at: Micros,
    steady_at_set: Micros,
    percent: u64,
    wall_ahead_of_steady: i64,
}

impl Default for DriftingClock {
    fn default() -> Self {
        DriftingClock { set_at: 0, steady_at_set: 0, percent: 100, wall_ahead_of_steady: 0 }
    }
}

impl DriftingClock {
    #[inline]
    pub fn read_time(&self, now: Micros) -> Clock {
        let steady = self.steady_at_set + (now - self.set_at) * self.percent / 100;
        Clock { steady, wall: steady as i64 + self.wall_ahead_of_steady }
    }

    pub fn is_skewed(&self, now: Micros) -> bool {
        self.percent != 100 || self.read_time(now).wall != now as i64
    }

    pub fn set_skew(&mut self, now: Micros, percent: u32, ahead: i64) {
        let steady = self.read_time(now).steady;
        let wall_ahead_of_steady = now as i64 + ahead - steady as i64;
        *self =
            DriftingClock { set_at: now, steady_at_set: steady, percent: percent.max(1).into(), wall_ahead_of_steady };
    }

    /// Returns the real time at which the steady clock first reaches `deadline`, or the time at which the clock was
    /// last set if it had already reached `deadline` by then.
    #[inline]
    pub fn compute_real_time(&self, deadline: Micros) -> Micros {
        let remaining = deadline.saturating_sub(self.steady_at_set);
        self.set_at.saturating_add(match self.percent {
            100 => remaining,
            percent => remaining.saturating_mul(100).div_ceil(percent),
        })
    }
}

/// A timer's state. Postponing a timer leaves its entry in the event queue, to be rescheduled when it is popped, so a
/// timeout that is reset at every message costs almost nothing.
pub(super) struct TimerSlot<T> {
    pub timer: T,
    /// The expiry time on the steady clock, or `NEVER` if the timer is not set.
    pub deadline: Micros,
    /// The time of this timer's entry in the event queue, or `NEVER` if there is none.
    pub scheduled_at: Micros,
}

/// Returns the index of the slot for `timer` in `slots`, and creates the slot if there is none.
#[inline]
pub(super) fn find_or_insert_timer<T: Eq>(slots: &mut Vec<TimerSlot<T>>, timer: T) -> usize {
    /// The number of slots that stay assigned to their timer. Later slots are reused once their timer has expired.
    const RESERVED_SLOT_COUNT: usize = 16;
    // Search from the end: an actor sets a timer for each peer as it starts, and its most frequent timers only later.
    if let Some(index) = slots.iter().rposition(|slot| slot.timer == timer) {
        return index;
    }
    let slot = TimerSlot { timer, deadline: NEVER, scheduled_at: NEVER };
    match (RESERVED_SLOT_COUNT..slots.len()).find(|&index| slots[index].deadline == NEVER) {
        Some(index) => {
            slots[index] = slot;
            index
        }
        None => {
            slots.push(slot);
            slots.len() - 1
        }
    }
}

/// An actor's random choices, in the order that it makes them.
pub(super) struct RandomSequence {
    values: Vec<u16>,
    actor: u64,
    next_index: usize,
}

impl RandomSequence {
    pub fn new(actor: usize, values: Vec<u16>) -> Self {
        RandomSequence { values, actor: actor as u64, next_index: 0 }
    }

    /// Returns a delay in `range`, or its start if it is empty.
    #[inline]
    pub fn sample_delay(&mut self, range: Range<Micros>) -> Micros {
        range.start + if range.is_empty() { 0 } else { self.sample_below(range.end - range.start) }
    }

    /// Returns the next random number below `bound`. After `values` is exhausted it uses multiples of the golden
    /// ratio, which are evenly distributed and differ between actors. Saved runs depend on that sequence.
    pub fn sample_below(&mut self, bound: u64) -> u64 {
        let range = u64::from(RANDOM_VALUE_RANGE);
        let golden = ((self.next_index as u64 + 1) * (self.actor + 1)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let value =
            self.values.get(self.next_index).map_or(((golden >> 32) * range) >> 32, |&value| u64::from(value) % range);
        self.next_index += 1;
        (u128::from(bound) * u128::from(value) / u128::from(range)) as u64
    }
}
