//! The reads of values that a register receives more than once. Such a read does not identify its write, so a search has
//! to choose one.

use super::transactions::{Step, Transactions};
use crate::Outcome;
use crate::graph::EdgeKind;
use crate::graph::NONE;
use foldhash::HashMap;
use itertools::Itertools;
use std::sync::Arc;

/// The writes of one value to one key.
pub(super) struct ValueWrites {
    /// A number that no other value or version of the key has.
    pub id: u32,
    /// Each write as `(version, index within that version)`.
    pub writes: Vec<(u32, u32)>,
    /// The sorted transactions that may have committed the value, then `NONE` if it is the initial value.
    pub sources: Arc<[u32]>,
    /// The sorted transactions that wrote the value at any step, or none unless all of them were acknowledged.
    pub dirty_sources: Arc<[u32]>,
}

/// A read that may have observed any of several transactions.
#[derive(Clone)]
pub(super) struct AmbiguousRead {
    pub key: u32,
    pub reader: u32,
    /// The number of its step.
    pub step: u32,
    /// Those transactions, sorted. `NONE` is the initial value, and the reader itself does not count.
    pub sources: Arc<[u32]>,
    /// Whether it shows the reader's snapshot.
    pub is_snapshot: bool,
    /// Whether the reader writes the key.
    pub is_update: bool,
}

/// The ambiguous reads of one search.
pub(super) struct SourceChoices<'a> {
    /// Each read, and whether it must observe the latest write. Otherwise any earlier one will do.
    pub reads: Vec<(&'a AmbiguousRead, bool)>,
    /// For each key with such reads, its committed writers, sorted.
    pub writers: &'a HashMap<u32, Vec<u32>>,
    /// The kind of the edge from a write to its read.
    pub edge_kind: EdgeKind,
}

impl AmbiguousRead {
    pub fn iter_sources(&self) -> impl Iterator<Item = u32> + Clone {
        self.sources.iter().copied().filter(|&source| source != self.reader)
    }
}

/// Returns each value that `key` has more than once, which includes a write of its initial value. `writers` has the
/// transaction and the number of writes of each version.
pub(super) fn find_repeated_values(
    transactions: &Transactions,
    key: u32,
    writers: &[(u32, u32)],
) -> HashMap<i64, ValueWrites> {
    let versions = transactions.iter_accesses(key).map(|(_, steps)| steps.filter_map(Step::get_written_value));
    let versions = versions.filter(|values| values.clone().next().is_some()).zip(1..);
    let writes =
        versions.flat_map(|(values, version)| values.zip(0..).map(move |(value, index)| (value, version, index)));
    let writes = writes.sorted_unstable().collect_vec();
    let groups = writes.chunk_by(|left, right| left.0 == right.0).zip(writers.len() as u32..);
    let repeated = groups.filter_map(|(group, id)| {
        let is_initial = group[0].0 == transactions.initial_value;
        (is_initial || group.len() > 1).then_some(())?;
        let writes = group.iter().map(|&(_, version, index)| (writers[version as usize], index));
        let visible = writes.clone().filter(|&((writer, count), index)| {
            index + 1 == count && transactions.get_outcome(writer) != Outcome::Fail
        });
        let dirty = writes.map(|((writer, _), _)| writer).dedup();
        let are_acknowledged =
            !is_initial && dirty.clone().all(|writer| transactions.get_outcome(writer) == Outcome::Ok);
        let value_writes = ValueWrites {
            id,
            writes: group.iter().map(|&(_, version, index)| (version, index)).collect(),
            sources: visible.map(|((writer, _), _)| writer).chain(is_initial.then_some(NONE)).collect(),
            dirty_sources: dirty.filter(|_| are_acknowledged).collect(),
        };
        Some((group[0].0, value_writes))
    });
    repeated.collect()
}
