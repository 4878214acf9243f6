//! The messages about ranges between shards, routers and the config server.

use crate::sharded_cluster::{Migration, OplogOperation, ShardOwnership};
use splitvote_shard_keys::{RoutingTable, Shard};
use std::sync::Arc;

/// The recipient of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    /// The config server.
    Config,
    /// The current primary of this shard.
    Shard(Shard),
}

/// A message of the sharding protocol. Each `u32` is a migration number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Message {
    /// The config server requests that a donor start the migration.
    MoveRange(Migration),
    /// The donor requests that the recipient start receiving.
    Start(Migration),
    /// The recipient requests documents.
    Fetch {
        /// The migration number.
        number: u32,
        /// The number of the donor's changes that the recipient has, or `None` before the clone.
        after: Option<u32>,
        /// Whether this requests the last changes, for which the donor blocks writes.
        is_last: bool,
    },
    /// The response to `Fetch`.
    Batch(Arc<Batch>),
    /// The recipient has all documents and changes.
    Ready(u32),
    /// The donor requests that the config server make the recipient the owner.
    Commit(Migration),
    /// The donor requests that the config server reject any later commit of the migration.
    Fence(Migration),
    /// The response to `Commit` or `Fence`: the outcome can no longer change.
    OutcomeDecided(u32),
    /// A shard requests its ownership from the config server.
    Reread(u32, Shard),
    /// The response to `Reread`.
    Ownership(u32, ShardOwnership),
    /// The donor notifies the recipient that the outcome is decided.
    Release(Migration),
    /// The response to `Release`: the recipient has finished the migration.
    Released(u32),
    /// A router requests the routing table.
    Refresh,
    /// The response to `Refresh`.
    Table(Arc<RoutingTable>),
}

/// A batch of documents from a donor to a recipient.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Batch {
    /// The migration number.
    pub number: u32,
    /// The number of the donor's changes that the recipient already had, or `None` for the clone.
    pub after: Option<u32>,
    /// The number of the donor's changes that the recipient has after this batch.
    pub change_count: u32,
    /// Whether the donor has blocked writes, so that no change follows.
    pub is_last: bool,
    /// For each document, the entry that writes or deletes it.
    pub documents: Vec<OplogOperation>,
    /// `(session, txn_number)` of each session's latest retryable write.
    pub retryable_writes: Vec<(u8, u32)>,
}

impl Message {
    /// Returns the message's name in a trace.
    pub fn get_display_name(&self) -> &'static str {
        match self {
            Message::MoveRange(_) => "moveRange command",
            Message::Start(_) => "request to start",
            Message::Fetch { .. } => "request for documents",
            Message::Batch(_) => "batch of documents",
            Message::Ready(_) => "ready notification",
            Message::Commit(_) => "commit",
            Message::Fence(_) => "fence",
            Message::OutcomeDecided(_) | Message::Ownership(..) | Message::Released(_) | Message::Table(_) => "answer",
            Message::Reread(..) | Message::Refresh => "request for the table",
            Message::Release(_) => "release",
        }
    }
}
