//! The recent owners of each bucket, by which a router finds the shard that has a snapshot's version of a document.

use crate::sharded_cluster::{MAX_BUCKETS, Migration};
use crate::transactions::Timestamp;
use splitvote_shard_keys::Shard;

/// The last migration of each bucket. MongoDB keeps the migrations of the last five minutes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PlacementHistory([Option<LastMigration>; MAX_BUCKETS as usize]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct LastMigration {
    donor: Shard,
    /// The time from which the donor owned the bucket.
    donor_since: Timestamp,
    /// The time from which the recipient owns the bucket: the range's `validAfter`.
    committed_at: Timestamp,
}

impl PlacementHistory {
    pub fn record_commit(&mut self, migration: Migration, committed_at: Timestamp) {
        for bucket in migration.buckets.iter() {
            let last = &mut self.0[usize::from(bucket)];
            let donor_since = last.map_or(0, |last| last.committed_at);
            *last = Some(LastMigration { donor: migration.get_donor(), donor_since, committed_at });
        }
    }

    /// Returns the owner of `bucket` at `time`, given its `current_owner`, or `None` if that is no longer known.
    pub fn find_owner(&self, bucket: u8, time: Timestamp, current_owner: Shard) -> Option<Shard> {
        match self.0[usize::from(bucket)] {
            Some(last) if time < last.committed_at => (time >= last.donor_since).then_some(last.donor),
            _ => Some(current_owner),
        }
    }
}
