//! A member's multi-version document store. Every applied entry creates a version with its oplog index, so a read can
//! see any earlier state and a rollback can restore one.
//!
//! MongoDB recovers to its stable timestamp and replays from there to the common point. Removing the versions after
//! that point gives the same data.
//!
//! A list is stored by timestamp in the [`ListStore`]. Here its document has its last element as its value, so that
//! lists are counted, listed and compared as any other documents are.

use super::list_store::ListStore;
use super::policy::TimestampedPayload;
use crate::replica_set::{Index, Oplog};
use crate::sharded_cluster::balancer::BucketSizes;
use crate::sharded_cluster::{MAX_BUCKETS, OplogOperation, ShardMetadata};
use crate::transactions::{Timestamp, TransactionEntry};

/// The exclusive upper limit on keys and elements.
pub const MAX_KEYS: u32 = 10_000_000;

/// An oplog entry's payload.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OplogPayload {
    pub wall_time_millis: i32,
    pub timestamp: Timestamp,
    pub operation: OplogOperation,
}

impl TimestampedPayload for OplogPayload {
    fn create_no_op(wall_time_millis: i32, timestamp: Timestamp) -> Self {
        OplogPayload { wall_time_millis, timestamp, operation: OplogOperation::NoOp }
    }

    fn get_timestamp(&self) -> Timestamp {
        self.timestamp
    }

    fn get_wall_time_millis(&self) -> i32 {
        self.wall_time_millis
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(crate) struct DocumentStore {
    /// The value of each key before the oldest of `versions`.
    base_values: Vec<Option<i32>>,
    /// The number of versions that have been merged into `base_values`.
    merged_count: u32,
    versions: Vec<Version>,
    /// For each key, the 1-based number of its newest version, counting the merged ones, or 0 if it has none.
    newest: Vec<u32>,
    /// For each session, the transaction number of its last retryable write. This is derived from the oplog, so a new
    /// primary has it too.
    last_txn_numbers: Vec<u32>,
    /// The number of entries that have been applied.
    applied: Index,
    shard: Option<Box<ShardState>>,
    pub lists: ListStore,
}

/// The additional state of a shard's member.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
struct ShardState {
    metadata: ShardMetadata,
    /// The timestamp of the last entry that gave the shard a range.
    arrival_time: Timestamp,
    /// `(index, metadata, arrival_time, session, txn_number)` for each entry that is not a document write, with the
    /// values from before that entry.
    undo_log: Vec<(Index, ShardMetadata, Timestamp, u8, u32)>,
    bucket_sizes: BucketSizes,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
struct Version {
    index: Index,
    key: u32,
    value: Option<i32>,
    /// The key's value in `newest` before this version.
    previous_version: u32,
    /// The session's value in `last_txn_numbers` before this version.
    previous_txn_number: u32,
    session: u8,
}

/// The documents and session records that an initial sync has copied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClonedData {
    /// `(key, value)` of each document.
    pub documents: Vec<(u32, i32)>,
    /// `(session, txn_number)` for the latest retryable write of each session.
    pub retryable_writes: Vec<(u8, u32)>,
    /// The entries that recreate the lists and the records of committed transactions.
    pub transaction_entries: Vec<TransactionEntry>,
}

fn get_or_extend<T: Clone + Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize(index + 1, T::default());
    }
    &mut list[index]
}

impl DocumentStore {
    /// Creates an empty store. A shard's store starts with `metadata`.
    pub fn new(metadata: Option<ShardMetadata>) -> Self {
        DocumentStore {
            shard: metadata.map(|metadata| Box::new(ShardState { metadata, ..ShardState::default() })),
            ..DocumentStore::default()
        }
    }

    /// Creates the store of an initial sync that cloned `data` after its source had applied `begin_index` entries.
    /// Applying the later entries again is harmless, since each sets a whole document.
    pub fn from_clone(data: &ClonedData, begin_index: Index) -> Self {
        let mut store = DocumentStore { applied: begin_index, ..DocumentStore::default() };
        for &(key, value) in &data.documents {
            *get_or_extend(&mut store.base_values, key as usize) = Some(value);
        }
        store.newest.resize(store.base_values.len(), 0);
        for &(session, txn_number) in &data.retryable_writes {
            store.advance_txn_number(session, txn_number);
        }
        data.transaction_entries.iter().for_each(|entry| drop(store.lists.table.apply_entry(entry, 0)));
        store
    }

    /// Discards the versions that only a read or a rollback before `index` would need.
    pub fn merge_versions_through(&mut self, index: Index) {
        let count = self.versions.iter().take_while(|version| version.index <= index).count();
        for version in self.versions.drain(..count) {
            *get_or_extend(&mut self.base_values, version.key as usize) = version.value;
        }
        self.merged_count += count as u32;
        self.lists.discard_undo_through(index);
        if let Some(shard) = &mut self.shard {
            shard.undo_log.retain(|&(entry_index, ..)| entry_index > index);
        }
    }

    /// Applies the entries of `oplog` up to index `applied`, whether or not they are committed.
    #[inline]
    pub fn apply_entries(&mut self, oplog: &Oplog<OplogPayload>, applied: Index) {
        while self.applied < applied {
            self.applied += 1;
            let payload = &oplog.get_entry(self.applied).expect("an entry is stored until it is applied").payload;
            match payload.operation {
                OplogOperation::NoOp => {}
                OplogOperation::Write { session, txn_number, key, value } => {
                    self.add_version(key, value, session, txn_number)
                }
                OplogOperation::Transaction(ref entry) => self.apply_to_lists(entry, payload.timestamp),
                ref other => self.apply_to_shard(other, payload.timestamp),
            }
        }
    }

    /// Adds a version of `key` with `value` at the last applied entry, which is the write `txn_number` of `session`.
    #[inline(always)]
    fn add_version(&mut self, key: u32, value: Option<i32>, session: u8, txn_number: u32) {
        self.update_bucket_size(key, u32::wrapping_sub);
        let number = self.merged_count + self.versions.len() as u32 + 1;
        let previous_version = std::mem::replace(get_or_extend(&mut self.newest, key as usize), number);
        let previous_txn_number = self.advance_txn_number(session, txn_number);
        self.versions.push(Version { index: self.applied, key, value, previous_version, previous_txn_number, session });
        self.update_bucket_size(key, u32::wrapping_add);
    }

    #[inline(never)]
    fn apply_to_lists(&mut self, entry: &TransactionEntry, timestamp: Timestamp) {
        for (key, list) in self.lists.apply_entry(entry, self.applied, timestamp).as_deref().unwrap_or_default() {
            self.add_version(*key, list.last().map(|&element| element.into()), 0, 0);
        }
    }

    /// Raises the last transaction number of `session` to `number`, and returns the previous one.
    #[inline]
    fn advance_txn_number(&mut self, session: u8, number: u32) -> u32 {
        let last = get_or_extend(&mut self.last_txn_numbers, session.into());
        std::mem::replace(last, number.max(*last))
    }

    /// On a shard, applies `change` to the size of the bucket of `key`, if that document exists.
    #[inline]
    fn update_bucket_size(&mut self, key: u32, change: fn(u32, u32) -> u32) {
        if self.shard.is_some() && self.read_value(key, Index::MAX).is_some() {
            let sizes =
                self.shard.iter_mut().map(|shard| &mut shard.bucket_sizes[key as usize % usize::from(MAX_BUCKETS)]);
            sizes.for_each(|size| *size = change(*size, 1));
        }
    }

    #[cold]
    fn apply_to_shard(&mut self, effect: &OplogOperation, timestamp: Timestamp) {
        let (session, number) =
            if let OplogOperation::RetryHistory(session, number) = *effect { (session, number) } else { (0, 0) };
        let (older_number, shard) =
            (self.advance_txn_number(session, number), self.shard.as_mut().expect("only shards migrate"));
        shard.undo_log.push((self.applied, shard.metadata, shard.arrival_time, session, older_number));
        if let OplogOperation::Metadata(record) = *effect {
            let owned_before = shard.metadata.ownership.buckets;
            shard.metadata.apply_update(record);
            if !shard.metadata.ownership.buckets.difference(owned_before).is_empty() {
                shard.arrival_time = timestamp;
            }
        }
    }

    /// Reverts the entries after the first `kept`, and returns the keys that they changed.
    pub fn revert_entries(&mut self, kept: Index) -> Vec<u32> {
        let mut keys = Vec::new();
        while let Some(&version) = self.versions.last().filter(|version| version.index > kept) {
            self.update_bucket_size(version.key, u32::wrapping_sub);
            self.versions.pop();
            self.newest[version.key as usize] = version.previous_version;
            self.last_txn_numbers[usize::from(version.session)] = version.previous_txn_number;
            self.update_bucket_size(version.key, u32::wrapping_add);
            keys.push(version.key);
        }
        // A session's transaction number only increases, so the lowest number in `versions` or `undo_log` is the
        // earliest.
        while let Some(shard) = &mut self.shard
            && let Some((_, metadata, arrival_time, session, number)) =
                shard.undo_log.pop_if(|(index, ..)| *index > kept)
        {
            (shard.metadata, shard.arrival_time) = (metadata, arrival_time);
            self.last_txn_numbers[usize::from(session)] = number.min(self.last_txn_numbers[usize::from(session)]);
        }
        self.lists.revert_entries(kept);
        self.resume_at(kept);
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Makes the entry after the first `kept` the next to be applied, without reverting any document.
    pub fn resume_at(&mut self, kept: Index) {
        self.applied = self.applied.min(kept);
    }

    /// Returns the value of `key` after the first `snapshot` entries.
    pub fn read_value(&self, key: u32, snapshot: Index) -> Option<i32> {
        let version = |number: u32| self.versions.get(number.checked_sub(self.merged_count + 1)? as usize);
        let mut chain =
            std::iter::successors(version(*self.newest.get(key as usize)?), |newer| version(newer.previous_version));
        let found = chain.find(|version| snapshot >= self.applied || version.index <= snapshot);
        found.map_or_else(|| *self.base_values.get(key as usize)?, |version| version.value)
    }

    /// Returns `(key, value)` for each document that exists after the first `snapshot` entries.
    pub fn read_all(&self, snapshot: Index) -> impl Iterator<Item = (u32, i32)> {
        (0..self.newest.len() as u32).filter_map(move |key| Some((key, self.read_value(key, snapshot)?)))
    }

    /// Returns a shard's metadata.
    pub fn get_metadata(&self) -> ShardMetadata {
        self.shard.as_ref().map(|shard| shard.metadata).unwrap_or_default()
    }

    /// Returns the timestamp at which a shard last received a range, or 0.
    pub fn get_arrival_time(&self) -> Timestamp {
        self.shard.as_ref().map_or(0, |shard| shard.arrival_time)
    }

    /// Returns a shard's document count in each bucket, including orphans.
    pub fn get_bucket_sizes(&self) -> BucketSizes {
        self.shard.as_ref().map(|shard| shard.bucket_sizes).unwrap_or_default()
    }

    /// Returns `(session, txn_number)` for the latest retryable write of each session.
    pub fn list_retryable_writes(&self) -> impl Iterator<Item = (u8, u32)> {
        self.last_txn_numbers
            .iter()
            .zip(0..)
            .filter(|&(&number, _)| number > 0)
            .map(|(&number, session)| (session, number))
    }

    /// Returns the transaction number of the last retryable write of `session`, or 0.
    pub fn get_last_txn_number(&self, session: u8) -> u32 {
        self.last_txn_numbers.get(usize::from(session)).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica_set::{Entry, Term};
    use rand::{RngExt, SeedableRng};
    use splitvote_checker::fuzz::Random;

    const KEY_COUNT: u32 = 4;

    #[test]
    fn merging_versions_changes_no_later_read_or_rollback() {
        let mut rng = Random::seed_from_u64(1);
        let (mut store, mut oplog, mut merged_index) = (DocumentStore::default(), Oplog::default(), 0);
        // The `(key, value)` of every entry, which the expected reads are computed from.
        let mut writes: Vec<(u32, Option<i32>)> = Vec::new();
        for step in 0..3000 {
            let index = rng.random_range(merged_index..=writes.len() as Index);
            match rng.random_range(0..20) {
                0 => {
                    store.merge_versions_through(index);
                    merged_index = index;
                }
                1 => {
                    store.revert_entries(index);
                    oplog.truncate(index);
                    writes.truncate(index as usize);
                }
                kind => {
                    let (key, value) = (rng.random_range(0..KEY_COUNT), (kind > 5).then_some(step));
                    let operation = OplogOperation::Write { session: 1, txn_number: 0, key, value };
                    oplog.extend([Entry { term: Term(1), payload: OplogPayload { operation, ..Default::default() } }]);
                    writes.push((key, value));
                    store.apply_entries(&oplog, writes.len() as Index);
                }
            }
            for (snapshot, key) in itertools::iproduct!(merged_index..=writes.len() as Index, 0..KEY_COUNT) {
                let expected =
                    writes[..snapshot as usize].iter().rfind(|write| write.0 == key).and_then(|write| write.1);
                assert_eq!(store.read_value(key, snapshot), expected, "step {step}, key {key} at {snapshot}");
            }
            assert_eq!(store.versions.len(), writes.len() - merged_index as usize);
        }
    }
}
