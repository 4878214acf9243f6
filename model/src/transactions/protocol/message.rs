//! The commands of a transaction and their replies. Drivers, routers and coordinators send the same commands.

use crate::config::concerns::ReadConcern;
use crate::operation::{List, Statement};
use splitvote_shard_keys::Shard;

/// A value of the cluster's logical clock. The first oplog entry has a timestamp of at least 1.
pub type Timestamp = u32;

/// Identifies one attempt at a transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransactionId {
    /// The client's 1-based session id.
    pub session: u8,
    /// The `txnNumber`, which increases with each transaction of the session.
    pub number: u32,
}

/// A set of at most 16 shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardSet(u16);

/// The options that the first statement for each participant has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Start {
    pub read_concern: ReadConcern,
    /// The router's cluster time at the transaction's first statement, or `None` without a router. It is the
    /// `atClusterTime` of a `snapshot` transaction, and the `placementConflictTime` of any other.
    pub router_time: Option<Timestamp>,
}

/// The outcome of a two-phase commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Decision {
    /// The transaction's writes are visible from this timestamp.
    Commit(Timestamp),
    Abort,
}

/// A command about one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Command {
    /// A statement, with the start options if it is the first that its recipient gets.
    Execute(Statement, Option<Start>),
    /// `commitTransaction`. A driver adds the recovery shard that its router named.
    Commit(Option<Shard>),
    /// `abortTransaction`, which has no effect on a prepared transaction.
    Abort,
    /// `coordinateCommitTransaction` with these participants. With none, it only asks for the outcome.
    CoordinateCommit(ShardSet),
    /// `prepareTransaction`.
    Prepare,
    /// A coordinator's decision.
    Decide(Decision),
}

/// The reply to a command that succeeded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reply {
    /// The list after the statement.
    Executed(List),
    /// The participant is prepared since this timestamp, and so votes to commit.
    Prepared(Timestamp),
    Committed,
}

impl ShardSet {
    pub fn contains(self, Shard(index): Shard) -> bool {
        self.0 >> index & 1 == 1
    }

    /// Adds `shard`, and returns whether it is new.
    pub fn insert(&mut self, shard: Shard) -> bool {
        let is_new = !self.contains(shard);
        self.0 |= ShardSet::from(shard).0;
        is_new
    }

    pub fn difference(self, other: ShardSet) -> ShardSet {
        ShardSet(self.0 & !other.0)
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Shard> {
        (0..(u16::BITS - self.0.leading_zeros()) as usize).map(Shard).filter(move |&shard| self.contains(shard))
    }
}

impl From<Shard> for ShardSet {
    fn from(Shard(index): Shard) -> Self {
        ShardSet(1 << index)
    }
}

impl Start {
    /// Returns the timestamp at which every participant reads, if they do not each take their newest data.
    pub fn get_cluster_snapshot(self) -> Option<Timestamp> {
        self.router_time.filter(|_| self.read_concern == ReadConcern::Snapshot)
    }
}
