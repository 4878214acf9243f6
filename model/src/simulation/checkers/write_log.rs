//! The oplog entries of clients' writes, from which the invariant checkers determine which writes were lost.
//!
//! One write can have several entries: a retry creates another on a primary that lacks the first. The write is lost
//! only if all of them are. A write that changes nothing has no entry.

use super::invariant_checker::InvariantChecker;
use crate::replica_set::OpTime;
use foldhash::{HashMap, HashSet};
use splitvote_histories::{History, Operation, Outcome};

/// One oplog entry of a client's write.
pub(crate) struct WriteEntry {
    pub optime: OpTime,
    /// The index of the replica set whose oplog has the entry.
    pub replica_set_index: u8,
    pub key: u32,
    /// The value that the write stores, or `None` for a delete.
    pub value: Option<i32>,
    /// The write's index in the history, or `None` if its client had stopped waiting for it.
    pub operation_index: Option<u32>,
}

#[derive(Default)]
pub(crate) struct WriteLog {
    entries: Vec<WriteEntry>,
}

impl WriteLog {
    pub fn add_entry(&mut self, entry: WriteEntry) {
        self.entries.push(entry);
    }

    /// Returns the lost writes that were acknowledged to their clients, in order of invocation.
    pub fn list_lost_writes<'h>(&self, checkers: &[InvariantChecker], history: &'h History) -> Vec<&'h Operation> {
        let mut indexes = Vec::from_iter(self.collect_lost_groups(checkers, |entry| entry.operation_index));
        indexes.sort_unstable();
        let operations = indexes.into_iter().map(|index| &history.operations()[index as usize]);
        operations.filter(|operation| operation.outcome() == Outcome::Ok).collect()
    }

    /// Returns the keys that were written, acknowledged or not, and whose entries were all lost.
    pub fn list_lost_keys(&self, checkers: &[InvariantChecker]) -> HashSet<u32> {
        self.collect_lost_groups(checkers, |entry| Some(entry.key))
    }

    /// Returns the value of each key's last committed entry, or `None` while some entry is neither committed nor lost.
    pub fn collect_committed_values(&self, checkers: &[InvariantChecker]) -> Option<HashMap<u32, Option<i32>>> {
        let mut values = HashMap::default();
        for entry in &self.entries {
            let checker = &checkers[usize::from(entry.replica_set_index)];
            if checker.is_committed(entry.optime) {
                values.insert(entry.key, entry.value);
            } else if !checker.is_lost(entry.optime) {
                return None;
            }
        }
        Some(values)
    }

    /// Groups the entries by `get_group`, and returns the groups in which every entry is lost.
    fn collect_lost_groups(
        &self,
        checkers: &[InvariantChecker],
        get_group: impl Fn(&WriteEntry) -> Option<u32>,
    ) -> HashSet<u32> {
        let is_lost = |entry: &&WriteEntry| checkers[usize::from(entry.replica_set_index)].is_lost(entry.optime);
        let mut groups: HashSet<u32> = self.entries.iter().filter(is_lost).filter_map(&get_group).collect();
        if !groups.is_empty() {
            for group in self.entries.iter().filter(|entry| !is_lost(entry)).filter_map(&get_group) {
                groups.remove(&group);
            }
        }
        groups
    }
}
