//! The messages between clients and servers.

use super::document_store::{ClonedData, OplogPayload};
use super::policy::PeerMessage;
use super::{ActorCommand, ClientCall, Error, Event, OperationResult};
use crate::replica_set::{Message, ReadConcern, Term, WriteConcernOptions};
use crate::sharded_cluster::balancer::BucketSizes;
use crate::sharded_cluster::{self, PlacementHistory, ShardMetadata};
use crate::transactions::{Command, Reply, Timestamp, TransactionId};
use splitvote_checker::simulation::Micros;
use splitvote_shard_keys::Shard;
use std::sync::Arc;

/// Any message of a timed run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Msg {
    /// A message between members.
    Peer(PeerMessage<OplogPayload>),
    /// A message of an initial sync, with the serial number of its step.
    InitialSync(u32, Box<InitialSyncMessage>),
    /// A request from a client.
    Request(Request),
    /// The response to a request: `(attempt, result, times)`.
    Reply(u32, Result<OperationResult, Error>, SessionTimes),
    /// A command of a transaction, from a client, a router or a coordinator.
    TransactionRequest(TransactionRequest),
    /// The response to `TransactionRequest`.
    TransactionReply(TransactionReply),
    /// A driver's check of a server, with the time on its own clock.
    Hello(Micros),
    /// The response to `Hello`.
    HelloReply(HelloReply),
    /// A message of the sharding protocol.
    Sharding(Box<ShardingMessage>),
    /// The balancer's request for a shard's statistics.
    StatsRequest,
    /// The response to `StatsRequest`.
    StatsReply(Box<ShardStats>),
    /// A command from the fuzzer or a script.
    Command(ActorCommand),
    /// An event for the observer.
    Event(Event),
}

/// A message between a member in initial sync and its source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum InitialSyncMessage {
    /// The protocol's request for a begin or stop point, or its response.
    Core(Message<OplogPayload>),
    /// A request for the batch of documents with this index.
    CloneRequest(u32),
    /// The response to `CloneRequest`.
    CloneReply(ClonedData),
}

/// One attempt at an operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// The sequence number of the attempt among all of the client's attempts.
    pub attempt: u32,
    /// The client's 1-based session id.
    pub session: u8,
    /// The shard version in the router's table.
    pub shard_version: u32,
    /// The transaction number of a retryable write, or 0 for any other operation.
    pub txn_number: u32,
    /// The session's times. Its operation time is the request's `afterClusterTime`.
    pub times: SessionTimes,
    pub call: ClientCall,
    pub concern: WriteConcernOptions,
    pub write_timeout: Option<Micros>,
    pub read_concern: ReadConcern,
    pub secondary_ok: bool,
}

/// The times that a causally consistent session sends with a request, and receives with its response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SessionTimes {
    /// The timestamp of the newest entry that the session or the operation has written or read.
    pub operation_time: Timestamp,
    /// The sender's cluster time.
    pub cluster_time: Timestamp,
}

/// One attempt at a command of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TransactionRequest {
    /// The sequence number of the attempt among all of its sender's attempts.
    pub attempt: u32,
    pub id: TransactionId,
    pub command: Command,
    /// For a statement, the shard version in the router's table.
    pub shard_version: u32,
    pub concern: WriteConcernOptions,
    pub write_timeout: Option<Micros>,
    pub cluster_time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TransactionReply {
    pub attempt: u32,
    pub id: TransactionId,
    pub result: Result<Reply, Error>,
    /// A router's recovery token.
    pub recovery_shard: Option<Shard>,
    pub cluster_time: Timestamp,
}

/// A message of the sharding protocol, with its sender's cluster time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShardingMessage {
    pub message: sharded_cluster::Message,
    pub cluster_time: Timestamp,
    /// With a routing table, the earlier owners of its ranges.
    pub placement_history: Option<Arc<PlacementHistory>>,
}

/// A server's reply to `hello`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HelloReply {
    pub sent_at: Micros,
    /// The server's term, if it is a writable primary.
    pub primary_term: Option<Term>,
    /// Whether the server is a primary or a secondary.
    pub is_readable: bool,
    /// The wall time of the server's last applied entry, in milliseconds.
    pub last_write_millis: i32,
}

/// The metadata and bucket sizes that a shard's primary reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShardStats {
    pub metadata: ShardMetadata,
    pub bucket_sizes: BucketSizes,
}

impl Request {
    /// Returns whether a shard applies its version check and orphan filter to the request. An `available` read skips
    /// both.
    pub(super) fn is_versioned(&self) -> bool {
        !self.call.is_read() || self.read_concern != ReadConcern::Available
    }
}

impl TransactionRequest {
    /// Creates a request with `w: "majority"`, whose sender does not number its attempts.
    pub(super) fn new(id: TransactionId, command: Command, cluster_time: Timestamp) -> Self {
        let concern = WriteConcernOptions::MAJORITY;
        TransactionRequest { attempt: 0, id, command, shard_version: 0, concern, write_timeout: None, cluster_time }
    }
}

impl Msg {
    pub(super) fn from_sharding(message: sharded_cluster::Message, cluster_time: Timestamp) -> Msg {
        Msg::Sharding(Box::new(ShardingMessage { message, cluster_time, placement_history: None }))
    }
}

impl From<ActorCommand> for Msg {
    fn from(command: ActorCommand) -> Msg {
        Msg::Command(command)
    }
}
