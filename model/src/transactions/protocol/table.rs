//! A shard's replicated transaction state, and the oplog entries that change it. A new primary has this state as of
//! its last entry, so a prepared transaction and its coordinator survive a failover.

use crate::operation::List;
use crate::transactions::{Decision, ShardSet, Timestamp, TransactionId};
use std::collections::BTreeMap;
use std::sync::Arc;

/// `(key, list)` for each list that a transaction replaces.
pub type Writes = Arc<[(u32, List)]>;

/// An oplog entry about transactions or lists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TransactionEntry {
    /// Commits an unprepared transaction at the entry's timestamp, as one `applyOps` does.
    Commit(TransactionId, Writes),
    Prepare(TransactionId, Writes),
    /// Ends a prepared transaction.
    Decide(TransactionId, Decision),
    /// Creates, updates or deletes the record of a transaction that this shard coordinates.
    Coordinate(TransactionId, Option<Coordinator>),
    /// Replaces lists outside a transaction, as a migration or the range deleter does.
    Copy(Writes),
}

/// The record of a two-phase commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Coordinator {
    pub participants: ShardSet,
    pub decision: Option<Decision>,
}

/// The record of a session's latest transaction that wrote an entry and was not aborted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SessionRecord {
    pub number: u32,
    /// The timestamp of the entry that wrote this record.
    pub timestamp: Timestamp,
    pub state: RecordState,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RecordState {
    Prepared(Writes),
    Committed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TransactionTable {
    /// `(commit_timestamp, list)` for each version of each key, in the order in which they were applied.
    versions: BTreeMap<u32, Vec<(Timestamp, List)>>,
    sessions: BTreeMap<u8, SessionRecord>,
    /// `(entry_timestamp, record)` of each two-phase commit that this shard has not finished coordinating.
    pub coordinators: BTreeMap<TransactionId, (Timestamp, Coordinator)>,
}

/// What is needed to roll back one entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Undo {
    /// The lists to which the entry added a version.
    pub writes: Option<Writes>,
    previous_record: PreviousRecord,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum PreviousRecord {
    Unchanged,
    Session(u8, Option<SessionRecord>),
    Coordinator(TransactionId, Option<(Timestamp, Coordinator)>),
}

/// Sets or, for `None`, removes the `value` of `key` in `map`. Returns the previous value.
fn replace_value<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

impl TransactionTable {
    /// Applies `entry`, whose timestamp is `timestamp`.
    pub fn apply_entry(&mut self, entry: &TransactionEntry, timestamp: Timestamp) -> Undo {
        let (previous_record, versions) = match *entry {
            TransactionEntry::Commit(id, ref writes) => {
                (self.set_record(id, timestamp, Some(RecordState::Committed)), Some((timestamp, writes.clone())))
            }
            TransactionEntry::Prepare(id, ref writes) => {
                (self.set_record(id, timestamp, Some(RecordState::Prepared(writes.clone()))), None)
            }
            TransactionEntry::Decide(id, Decision::Commit(commit_timestamp)) => {
                let versions = self.get_prepared_writes(id).map(|writes| (commit_timestamp, writes.clone()));
                (self.set_record(id, timestamp, Some(RecordState::Committed)), versions)
            }
            TransactionEntry::Decide(id, Decision::Abort) => (self.set_record(id, timestamp, None), None),
            TransactionEntry::Coordinate(id, record) => {
                let previous = replace_value(&mut self.coordinators, id, record.map(|record| (timestamp, record)));
                (PreviousRecord::Coordinator(id, previous), None)
            }
            TransactionEntry::Copy(ref writes) => (PreviousRecord::Unchanged, Some((timestamp, writes.clone()))),
        };
        if let Some((commit_timestamp, writes)) = &versions {
            for (key, list) in writes.iter() {
                self.versions.entry(*key).or_default().push((*commit_timestamp, list.clone()));
            }
        }
        Undo { writes: versions.map(|(_, writes)| writes), previous_record }
    }

    fn set_record(&mut self, id: TransactionId, timestamp: Timestamp, state: Option<RecordState>) -> PreviousRecord {
        let record = state.map(|state| SessionRecord { number: id.number, timestamp, state });
        PreviousRecord::Session(id.session, replace_value(&mut self.sessions, id.session, record))
    }

    /// Rolls back the last entry that was applied, which returned `undo`.
    pub fn revert_entry(&mut self, undo: Undo) {
        for (key, _) in undo.writes.as_deref().unwrap_or_default() {
            let mut versions = self.versions.remove(key).unwrap_or_default();
            versions.pop();
            self.versions.extend((!versions.is_empty()).then_some((*key, versions)));
        }
        match undo.previous_record {
            PreviousRecord::Unchanged => {}
            PreviousRecord::Session(session, record) => drop(replace_value(&mut self.sessions, session, record)),
            PreviousRecord::Coordinator(id, record) => drop(replace_value(&mut self.coordinators, id, record)),
        }
    }

    /// Returns `(commit_timestamp, list)` for each version of `key`, oldest first.
    pub fn get_versions(&self, key: u32) -> &[(Timestamp, List)] {
        self.versions.get(&key).map_or(&[], Vec::as_slice)
    }

    /// Returns the list of `key` at `snapshot`.
    pub fn read_list(&self, key: u32, snapshot: Timestamp) -> List {
        let version = self.get_versions(key).iter().rfind(|(timestamp, _)| *timestamp <= snapshot);
        version.map(|(_, list)| list.clone()).unwrap_or_default()
    }

    pub fn get_session_record(&self, session: u8) -> Option<&SessionRecord> {
        self.sessions.get(&session)
    }

    /// Returns the writes of the transaction `id`, if it is prepared.
    pub fn get_prepared_writes(&self, id: TransactionId) -> Option<&Writes> {
        match self.sessions.get(&id.session)? {
            SessionRecord { number, state: RecordState::Prepared(writes), .. } if *number == id.number => Some(writes),
            _ => None,
        }
    }

    /// Iterates over `(prepare_timestamp, writes)` of each prepared transaction.
    pub fn iter_prepared(&self) -> impl Iterator<Item = (Timestamp, &Writes)> {
        self.sessions.values().filter_map(|record| match &record.state {
            RecordState::Prepared(writes) => Some((record.timestamp, writes)),
            RecordState::Committed => None,
        })
    }

    /// Returns the entry that gives another member the newest list of each of `keys`.
    pub fn build_copy(&self, keys: impl IntoIterator<Item = u32>) -> TransactionEntry {
        TransactionEntry::Copy(keys.into_iter().map(|key| (key, self.read_list(key, Timestamp::MAX))).collect())
    }

    /// Returns the entries that give another member the sessions' records. No transaction may be prepared.
    pub fn copy_sessions(&self) -> impl Iterator<Item = TransactionEntry> {
        let ids = self.sessions.iter().map(|(&session, record)| TransactionId { session, number: record.number });
        ids.map(|id| TransactionEntry::Commit(id, Writes::default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};
    use splitvote_checker::fuzz::Random;

    #[test]
    fn reverting_entries_restores_each_earlier_table() {
        let (mut rng, mut table, mut applied) = (Random::seed_from_u64(1), TransactionTable::default(), Vec::new());
        for timestamp in 1..3000 {
            let id = TransactionId { session: rng.random_range(1..3), number: rng.random_range(1..3) };
            let writes: Writes = (0..3).filter(|_| rng.random()).map(|key| (key, [timestamp as u8].into())).collect();
            let entry = match rng.random_range(0..12) {
                0 => TransactionEntry::Commit(id, writes),
                1 | 2 => TransactionEntry::Prepare(id, writes),
                3 => TransactionEntry::Decide(id, Decision::Commit(timestamp - 1)),
                4 => TransactionEntry::Decide(id, Decision::Abort),
                5 => TransactionEntry::Copy(writes),
                6 => {
                    let record = Coordinator { participants: ShardSet::default(), decision: None };
                    TransactionEntry::Coordinate(id, rng.random_bool(0.5).then_some(record))
                }
                _ => {
                    let Some((expected, undo)) = applied.pop() else { continue };
                    table.revert_entry(undo);
                    assert_eq!(table, expected);
                    continue;
                }
            };
            applied.push((table.clone(), table.apply_entry(&entry, timestamp)));
        }
    }
}
