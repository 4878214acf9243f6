//! The identity of a migration, which its messages and its oplog entries carry.

use crate::sharded_cluster::Buckets;
use splitvote_shard_keys::Shard;

/// One attempt to migrate a range. The type is small, since oplog entries include it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Migration {
    /// The migration's 1-based sequence number in the cluster.
    pub number: u32,
    /// The table's major version when the migration was created. A range with a higher version has changed since.
    pub base_version: u32,
    /// The buckets to migrate.
    pub buckets: Buckets,
    pub(crate) shards: [u8; 2],
}

impl Migration {
    /// Returns the shard that owns the range before the migration.
    pub fn get_donor(self) -> Shard {
        Shard(self.shards[0].into())
    }

    /// Returns the shard that receives the range.
    pub fn get_recipient(self) -> Shard {
        Shard(self.shards[1].into())
    }
}
