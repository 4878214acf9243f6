//! Sorts the entries of a history by their `:time`, for files that are not in real-time order, such
//! as per-client logs that were concatenated.
//!
//! Every checker takes an entry's byte offset as its time, so this builds a second [`History`] whose
//! text has the entries in sorted order. Its line numbers remain those of the original file.

use super::Timing;
use super::parse::timestamp::Timestamp;
use crate::{Error, History, Operation};
use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;

/// How entries with equal timestamps are ordered.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TieBreak {
    /// Each process's operations stay in sequence, and other operations overlap where possible.
    ProcessOrder,
    /// All invocations precede all completions, so every operation overlaps the others.
    Concurrent,
}

/// An invocation, a completion or an entry of the nemesis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TimedEntry {
    timestamp: Timestamp,
    /// The tie-break rank, which orders entries with equal timestamps. It is even for an invocation and odd for a
    /// completion.
    rank: u32,
    offset: usize,
}

/// The timestamps of all entries of a history.
pub(crate) struct TimeOrder<'a> {
    history: &'a History,
    /// The entries, sorted by offset, with the ranks of [`TieBreak::ProcessOrder`].
    entries: Vec<TimedEntry>,
    /// Whether two processes each complete an operation and invoke the next at the same timestamp.
    /// No sequence of entries then keeps both in process order without also ordering one after the other.
    pub has_ambiguous_ties: bool,
}

impl<'a> TimeOrder<'a> {
    pub fn new(history: &'a History) -> Result<Self, Error> {
        let read_timestamp = |offset| history.parse_timestamp(offset);
        let timestamps: Vec<[Option<Timestamp>; 2]> = (history.operations().par_iter())
            .map(|operation| {
                [read_timestamp(operation.offsets[0]), operation.get_completion_offset().and_then(read_timestamp)]
            })
            .collect();
        if let Some(first) = history.operations().first()
            && timestamps.as_flattened().iter().all(Option::is_none)
        {
            return Err(
                history.build_error_at(first.offsets[0], "no operation has a `time` that is a number or a date")
            );
        }
        let mut order = TimeOrder { history, entries: Vec::new(), has_ambiguous_ties: false };
        let mut by_process = history.operations().iter().zip(timestamps).collect_vec();
        by_process.par_sort_by_key(|(operation, _)| operation.process);
        let mut tie_owners = HashMap::default();
        for operations in by_process.chunk_by(|left, right| left.0.process == right.0.process) {
            let (process, entries) = (operations[0].0.process, build_process_entries(operations));
            for invocation in entries.iter().filter(|entry| entry.rank > 0 && entry.rank.is_multiple_of(2)) {
                order.has_ambiguous_ties |= *tie_owners.entry(invocation.timestamp).or_insert(process) != process;
            }
            order.entries.extend(entries);
        }
        let mut timestamp = Timestamp::MIN;
        for &offset in &history.nemesis_offsets {
            timestamp = read_timestamp(offset).unwrap_or(timestamp);
            order.entries.push(TimedEntry { timestamp, rank: 0, offset });
        }
        order.entries.par_sort_unstable_by_key(|entry| entry.offset);
        Ok(order)
    }

    /// Builds the history whose entries are in timestamp order.
    pub fn sort_history(&self, tie_break: TieBreak) -> History {
        let (history, entries) = (self.history, &self.entries);
        let mut sorted_indexes = (0..entries.len()).collect_vec();
        sorted_indexes.par_sort_unstable_by_key(|&index| match tie_break {
            TieBreak::ProcessOrder => entries[index],
            TieBreak::Concurrent => TimedEntry { rank: entries[index].rank % 2, ..entries[index] },
        });
        let mut text = String::with_capacity(history.text().len() + entries.len());
        let (mut new_offsets, mut source_lines) = (vec![0; entries.len()], Vec::with_capacity(entries.len()));
        for index in sorted_indexes {
            let start = entries[index].offset;
            let end = entries.get(index + 1).map_or(history.text().len(), |next| next.offset);
            new_offsets[index] = text.len();
            source_lines.push((text.len(), history.get_line_number(start)));
            text.extend([&history.text()[start..end], "\n"]);
        }
        let relocate = |offset: usize| {
            entries.binary_search_by_key(&offset, |entry| entry.offset).map_or(offset, |index| new_offsets[index])
        };
        let mut operations: Vec<_> = history
            .operations()
            .par_iter()
            .map(|operation| Operation { offsets: operation.offsets.map(relocate), ..*operation })
            .collect();
        operations.par_sort_unstable_by_key(|operation| operation.offsets[0]);
        let nemesis_offsets = history.nemesis_offsets.iter().copied().map(relocate).sorted_unstable().collect();
        let mut sorted = history.derive_history(text, operations, nemesis_offsets);
        (sorted.source_lines, sorted.timing) = (source_lines, Timing::Positions);
        sorted
    }
}

/// Returns the ranked entries of one process's `operations`, each given with its two timestamps.
///
/// A missing timestamp is replaced with that of the process's neighbouring entry. That gives the operation its maximum
/// possible duration, so it cannot cause a false violation.
fn build_process_entries(operations: &[(&Operation, [Option<Timestamp>; 2])]) -> Vec<TimedEntry> {
    let mut next_timestamp = Timestamp::MAX;
    let reversed_ends = operations.iter().rev().map(|&(_, [invoked, completed])| {
        let end = completed.unwrap_or(next_timestamp);
        next_timestamp = invoked.unwrap_or(end);
        end
    });
    let reversed_ends = reversed_ends.collect_vec();

    let mut entries: Vec<TimedEntry> = Vec::new();
    let mut previous_timestamp = Timestamp::MIN;
    for (&(operation, [invoked, completed]), &end) in operations.iter().zip(reversed_ends.iter().rev()) {
        let start = invoked.unwrap_or(previous_timestamp);
        previous_timestamp = completed.unwrap_or(start);
        let invocation = (operation.offsets[0], start.min(end), 0);
        let completion = operation.get_completion_offset().map(|offset| (offset, start.max(end), 1));
        for (offset, timestamp, parity) in [invocation].into_iter().chain(completion) {
            let tied = entries.last().filter(|previous| previous.timestamp == timestamp);
            let rank = tied.map_or(parity, |previous| previous.rank + 1 + u32::from(previous.rank % 2 == parity));
            entries.push(TimedEntry { timestamp, rank, offset });
        }
    }
    // A process's last completion at a timestamp follows every invocation at that timestamp.
    for tied in entries.chunk_by_mut(|left, right| left.timestamp == right.timestamp) {
        if let Some(last) = tied.last_mut().filter(|last| last.rank % 2 == 1) {
            last.rank = u32::MAX;
        }
    }
    entries
}
