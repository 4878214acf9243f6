//! The current instant of each call, and the resulting sequence of accesses to each register.

use super::{Access, Call, NO_VALUE, Transaction};
use itertools::Itertools;
use rand::RngExt;
use rand::rngs::SmallRng;
use smallvec::SmallVec;
use std::collections::VecDeque;

/// An access at the instant of its call. Those of a call without effect neither read nor write.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub instant: f64,
    pub call_index: u32,
    pub read: u32,
    pub write: u32,
    /// The cost of violating the read.
    pub weight: f32,
}

pub(super) struct PlacedCall {
    pub accesses: Transaction,
    /// The ranks of the invocation and of the return among all events. The second is infinite if there is no return.
    pub interval: [f64; 2],
    pub instant: f64,
    pub has_effect: bool,
    pub is_queued: bool,
}

/// For each access of a call, the index of its entry.
pub(super) type EntryIndexes = SmallVec<usize, 4>;

pub(super) struct Placement {
    pub calls: Vec<PlacedCall>,
    /// The entries of each register, sorted by instant. The first writes the initial value.
    pub registers: Vec<Vec<Entry>>,
    /// The calls that may have a violated read.
    pub queue: VecDeque<u32>,
    pub work: u64,
}

impl Entry {
    /// Returns the cost of this entry's read if the register has `value`.
    #[inline]
    fn get_cost(&self, value: u32) -> f32 {
        if self.read == NO_VALUE || self.read == value { 0.0 } else { self.weight }
    }
}

/// Returns the index of the entry of the call `call_index`, which is at `instant`.
#[inline]
fn find_entry(entries: &[Entry], call_index: u32, instant: f64) -> usize {
    let first = entries.partition_point(|entry| entry.instant < instant);
    first + entries[first..].iter().take_while(|entry| entry.call_index != call_index).count()
}

/// Returns the index of the last write before `index`.
#[inline]
pub(super) fn find_source(entries: &[Entry], index: usize) -> usize {
    entries[..index].iter().rposition(|entry| entry.write != NO_VALUE).unwrap_or(0)
}

/// Returns the entries from `index` up to and including the next write, which are those that read the same value.
#[inline]
fn iter_readers(entries: &[Entry], index: usize) -> impl Iterator<Item = &Entry> {
    entries[index..].iter().take_while_inclusive(|entry| entry.write == NO_VALUE)
}

impl Placement {
    /// Places each call that returns before `until` near its middle. Also returns the mean duration of those calls.
    pub fn new(calls: Vec<Call<Transaction>>, initial: &[u32], until: u64, rng: &mut SmallRng) -> (Placement, f64) {
        let events = calls.iter().zip(0u32..).flat_map(|(call, call_index)| {
            let end = call.returned.filter(|&time| time < until).map(|time| (time, 1u8, call_index));
            [(call.invoked, 0, call_index)].into_iter().chain(end)
        });
        let mut intervals = vec![[f64::INFINITY; 2]; calls.len()];
        for (rank, (_, side, call_index)) in events.sorted().enumerate() {
            intervals[call_index as usize][usize::from(side)] = rank as f64;
        }
        let durations = intervals.iter().map(|[start, end]| end - start).filter(|duration| duration.is_finite());
        let mean_duration = (durations.clone().sum::<f64>() + 4.0) / (durations.count() + 1) as f64;
        let blank = Entry { instant: -1.0, call_index: NO_VALUE, read: NO_VALUE, write: NO_VALUE, weight: 1.0 };
        let mut registers = initial.iter().map(|&write| vec![Entry { write, ..blank }]).collect_vec();
        let calls = calls.into_iter().zip(intervals).zip(0..).map(|((call, [start, end]), call_index)| {
            let has_effect = end.is_finite();
            let instant = start + (if has_effect { end - start } else { mean_duration }) * rng.random_range(0.45..0.55);
            for &Access { register, read, write } in call.op.iter().filter(|_| call.invoked < until) {
                let entry = Entry { instant, call_index, ..blank };
                registers[register as usize].push(if has_effect { Entry { read, write, ..entry } } else { entry });
            }
            PlacedCall { accesses: call.op, interval: [start, end], instant, has_effect, is_queued: true }
        });
        let calls = calls.collect_vec();
        registers.iter_mut().for_each(|entries| entries.sort_by(|left, right| left.instant.total_cmp(&right.instant)));
        (Placement { queue: (0..calls.len() as u32).collect(), calls, registers, work: 0 }, mean_duration)
    }

    /// Adds `increment` to the weight of each violated read of the call, and returns those with their entry indexes.
    pub fn add_weight_to_violations(&mut self, call_index: u32, increment: f32) -> SmallVec<(Access, usize), 4> {
        let (call, mut violated) = (&self.calls[call_index as usize], SmallVec::new());
        for &access in call.accesses.iter().filter(|access| access.read != NO_VALUE && call.has_effect) {
            let entries = &mut self.registers[access.register as usize];
            let index = find_entry(entries, call_index, call.instant);
            let source_index = find_source(entries, index);
            self.work += 8 + (index - source_index) as u64 / 4;
            if entries[source_index].write != access.read {
                entries[index].weight += increment;
                violated.push((access, index));
            }
        }
        violated
    }

    /// Blanks the call's entries until it is inserted again, and removes the proportion `decay` of their added weight.
    pub fn remove_effect(&mut self, call_index: u32, decay: f32) -> EntryIndexes {
        let call = &self.calls[call_index as usize];
        let indexes = call.accesses.iter().map(|access| {
            let entries = &mut self.registers[access.register as usize];
            let index = find_entry(entries, call_index, call.instant);
            let weight = 1.0 + (entries[index].weight - 1.0) * (1.0 - decay);
            entries[index] = Entry { read: NO_VALUE, write: NO_VALUE, weight, ..entries[index] };
            index
        });
        indexes.collect()
    }

    /// Passes to `on_change` each instant from `start` to `end` at which the cost of making `access` changes, latest first,
    /// with the amount. The last is the cost at `start`. `own_index` is the call's blank entry. Returns the work.
    #[inline]
    pub fn list_costs(
        &self,
        access: Access,
        own_index: usize,
        [start, end]: [f64; 2],
        mut on_change: impl FnMut(f64, f32),
    ) -> u64 {
        let entries = &self.registers[access.register as usize][..];
        let (own, mut index) =
            (Entry { read: access.read, ..entries[own_index] }, entries.partition_point(|entry| entry.instant <= end));
        let (mut source_index, is_write) = (find_source(entries, index), access.write != NO_VALUE);
        let (mut value, mut entry_count) = (entries[source_index].write, index - source_index);
        let get_difference =
            |entry: &Entry, value| if is_write { entry.get_cost(access.write) - entry.get_cost(value) } else { 0.0 };
        let readers = iter_readers(entries, index).take_while(|_| is_write).inspect(|_| entry_count += 1);
        let mut reader_cost: f32 = readers.map(|entry| get_difference(entry, value)).sum();
        let mut cost = reader_cost + own.get_cost(value);
        while entries[index - 1].instant > start {
            (index, entry_count) = (index - 1, entry_count + 4);
            if index == source_index {
                source_index = find_source(entries, index);
                (value, reader_cost) = (entries[source_index].write, 0.0);
            }
            reader_cost += get_difference(&entries[index], value);
            let earlier_cost = reader_cost + own.get_cost(value);
            if index != own_index {
                on_change(entries[index].instant, cost - earlier_cost);
            }
            cost = earlier_cost;
        }
        on_change(start, cost);
        entry_count as u64 / 4
    }

    /// Moves the call's blank entries from `indexes` to `instant`, and queues the calls whose reads that violates. If
    /// there is a `replacement`, it becomes the call's only access.
    pub fn insert_call(
        &mut self,
        call_index: u32,
        indexes: &[usize],
        instant: f64,
        has_effect: bool,
        replacement: Option<Access>,
    ) {
        let call = &mut self.calls[call_index as usize];
        (call.instant, call.has_effect) = (instant, has_effect);
        replacement.into_iter().for_each(|access| call.accesses[0] = access);
        for (position, &old_index) in indexes.iter().enumerate() {
            let Access { register, read, write } = self.calls[call_index as usize].accesses[position];
            let entries = &mut self.registers[register as usize];
            let (mut index, moved) = (old_index, Entry { instant, ..entries[old_index] });
            while entries[index - 1].instant > instant {
                (entries[index], index) = (entries[index - 1], index - 1);
            }
            while entries.get(index + 1).is_some_and(|next| next.instant < instant) {
                (entries[index], index) = (entries[index + 1], index + 1);
            }
            entries[index] = if has_effect { Entry { read, write, ..moved } } else { moved };
            self.work += 16 + index.abs_diff(old_index) as u64 / 8;
            let after_old_index = old_index + usize::from(index < old_index);
            let is_write = write != NO_VALUE;
            for first in [index, index + 1, after_old_index].into_iter().take(if is_write { 3 } else { 1 }) {
                let value = entries[find_source(entries, first)].write;
                for entry in iter_readers(entries, first).take(if is_write { usize::MAX } else { 1 }) {
                    if entry.get_cost(value) > 0.0
                        && !std::mem::replace(&mut self.calls[entry.call_index as usize].is_queued, true)
                    {
                        self.queue.push_back(entry.call_index);
                    }
                }
            }
        }
    }

    /// Returns the calls that have an effect, in the order of their instants.
    pub fn build_order(&self) -> Vec<usize> {
        let order = self.calls.iter().positions(|call| call.has_effect);
        order.sorted_by(|&left, &right| self.calls[left].instant.total_cmp(&self.calls[right].instant)).collect()
    }

    pub fn get_bytes(&self) -> usize {
        self.calls.len() * (size_of::<PlacedCall>() + 2 * size_of::<Entry>())
    }
}
