//! The liveness properties of all models.

use strum::{Display, EnumString, IntoStaticStr};

/// A property of infinite, fair behaviours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum LivenessProperty {
    /// Every data-bearing member learns the newest commit point.
    CommitPointEventuallyPropagates,
    /// Every data-bearing member gets the same oplog.
    OplogsConverge,
    /// Every write that waits for its write concern is acknowledged, or fails.
    WritesAreAnswered,
    /// Every shard leaves its migration.
    MigrationsEnd,
    /// No shard blocks requests forever.
    CriticalSectionsEnd,
    /// Every shard deletes the documents that it does not own.
    OrphansAreDeleted,
}

impl LivenessProperty {
    /// The properties of the RaftMongo abstraction.
    pub const RAFT_MONGO: &[Self] = &[Self::CommitPointEventuallyPropagates];
    /// The properties of a replica set.
    pub const REPLICA_SET: &[Self] =
        &[Self::OplogsConverge, Self::CommitPointEventuallyPropagates, Self::WritesAreAnswered];
    /// The properties of a sharded cluster.
    pub const SHARDING: &[Self] = &[Self::MigrationsEnd, Self::CriticalSectionsEnd, Self::OrphansAreDeleted];
}
