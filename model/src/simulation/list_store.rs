//! A member's lists and transaction records, with the log that rolls them back.

use crate::replica_set::Index;
use crate::transactions::{Timestamp, TransactionEntry, TransactionTable, Undo, Writes};

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(crate) struct ListStore {
    pub table: TransactionTable,
    /// `(oplog_index, undo)` of each applied entry that a rollback can still reach.
    undo_log: Vec<(Index, Undo)>,
}

impl ListStore {
    /// Applies `entry`, which has `index` and `timestamp` in the oplog. Returns the lists that it replaced.
    pub fn apply_entry(&mut self, entry: &TransactionEntry, index: Index, timestamp: Timestamp) -> Option<Writes> {
        self.undo_log.push_mut((index, self.table.apply_entry(entry, timestamp))).1.writes.clone()
    }

    /// Reverts the entries after the first `kept`.
    pub fn revert_entries(&mut self, kept: Index) {
        while let Some((_, undo)) = self.undo_log.pop_if(|(index, _)| *index > kept) {
            self.table.revert_entry(undo);
        }
    }

    /// Discards what only a rollback to before `index` would need.
    pub fn discard_undo_through(&mut self, index: Index) {
        self.undo_log.retain(|&(entry_index, _)| entry_index > index);
    }
}
