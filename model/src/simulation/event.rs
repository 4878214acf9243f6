//! The events that members and clients emit for the observer.

use super::{ClientCall, Error, OperationResult};
use crate::replica_set::{Config, ObserverEvent, OpTime, ReconfigError, Term};
use crate::sharded_cluster;
use crate::transactions::{CommitProtocol, Timestamp, TransactionEvent};
use splitvote_histories::Outcome;
use stateright::actor::Id;

/// An event of one actor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// An event of the replication protocol.
    Core(ObserverEvent<OpTime>),
    /// The member started a dry run.
    DryRunStarted(ElectionReason),
    /// The member rejected this candidate in a dry run.
    DryRunRejected(Id),
    /// An arbiter that sees a healthy primary rejected this candidate.
    Vetoed(Id),
    /// The member started an election.
    ElectionStarted(Term, ElectionReason),
    /// The member voted for this candidate.
    Voted(Id, Term),
    /// The primary wrote its term's first no-op.
    CatchUpEnded(Term),
    /// The primary stepped down.
    SteppedDown(StepDownReason),
    /// The primary's `replSetStepDown` failed, because no secondary caught up.
    StepDownFailed,
    /// A newly selected sync source responded to the member.
    SyncSourceSelected(Id),
    /// The member dropped its sync source, which had stopped responding.
    SyncSourceTimedOut(Id),
    /// The member rejected `replSetSyncFrom` for this reason.
    SyncFromRejected(&'static str),
    /// The member refused this candidate, because it has granted a lease to a primary.
    RefusedForLease(Id),
    /// The member's rollback saved this many documents.
    RollbackFile(usize),
    /// The primary appended an oplog entry for a client's write.
    Appended {
        /// The client's 1-based session id.
        session: u8,
        /// The client's write operation.
        call: ClientCall,
        /// The optime of the new entry.
        optime: OpTime,
    },
    /// The primary detected that a retried write was already applied.
    Deduplicated,
    /// The primary served a linearizable read under its lease.
    LeaseRead,
    /// The member deferred a read until its snapshot reaches this timestamp.
    ReadDeferred(Timestamp),
    /// The primary began the quorum check of a reconfig.
    QuorumCheckStarted,
    /// The member installed this config.
    ConfigInstalled(Box<Config>),
    /// The member's `replSetReconfig` returned.
    ReconfigEnded(Result<(), ReconfigError>),
    /// The member began to clone the documents of this source.
    InitialSyncStarted(Id),
    /// No member that is ahead of this one still has its last entry.
    BecameTooStale,
    /// An event of the sharding protocol.
    Sharding(sharded_cluster::ShardingEvent),
    /// An event of the transaction protocol.
    Transaction(TransactionEvent),
    /// The balancer selected the migration that the next event requests.
    BalancerMove,
    /// A client invoked an operation.
    Invoked(ClientCall),
    /// A client's operation completed.
    Completed(Completion),
}

/// The reason why a member starts an election.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElectionReason {
    /// The replica set has just been initiated.
    Initiation,
    /// The member has not heard from a primary for an election timeout.
    Timeout,
    /// The primary has a lower priority.
    PriorityTakeover,
    /// The primary is still catching up with this member.
    CatchUpTakeover,
    /// An operator ran `replSetStepUp`.
    StepUp,
    /// The primary stepped down and handed off to this member.
    Handoff,
}

/// The reason why a primary stepped down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StepDownReason {
    /// The primary learned of this later term.
    LaterTerm(Term),
    /// The primary could not reach a majority for an election timeout.
    NoMajority,
    /// An operator ran `replSetStepDown`, and the primary handed off to this member.
    Handoff(Id),
    /// The primary installed a config in which it is not electable.
    NotElectable,
}

/// The completion of a client's operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Completion {
    /// The outcome that the client records in the history.
    pub outcome: Outcome,
    /// The result of the last attempt.
    pub result: Result<OperationResult, Error>,
    /// The server of the last attempt.
    pub member: Option<Id>,
}

impl Event {
    /// `(name, weight)` of each event that can trigger a fault.
    pub const TRIGGERS: [(&str, usize); 8] = [
        ("candidacy", 1),
        ("vote", 2),
        ("election", 2),
        ("first-entry", 3),
        ("commit", 1),
        ("step-down", 1),
        ("sync-source", 6),
        ("rollback", 1),
    ];

    /// `(name, weight)` of the additional fault triggers of a sharded cluster.
    pub const MIGRATION_TRIGGERS: [(&str, usize); 4] =
        [("migration", 4), ("clone", 10), ("drain", 10), ("range-commit", 18)];

    /// `(name, weight)` of the additional fault triggers of transactions. Only the first occurs without shards.
    pub const TRANSACTION_TRIGGERS: [(&str, usize); 3] = [("direct-commit", 8), ("prepare", 8), ("decision", 8)];

    /// The trigger of a router's commit of a transaction that has one writer among several shards.
    pub const SINGLE_WRITER_TRIGGER: &str = "single-writer-commit";

    /// Returns the event's name as a fault trigger, if it is one.
    pub fn get_trigger_name(&self) -> Option<&'static str> {
        Some(match self {
            Event::ElectionStarted(..) => "candidacy",
            Event::Voted(..) => "vote",
            Event::Core(ObserverEvent::Elected(_)) => "election",
            Event::CatchUpEnded(_) => "first-entry",
            Event::Core(ObserverEvent::Committed(..)) => "commit",
            Event::SteppedDown(_) => "step-down",
            Event::SyncSourceSelected(_) => "sync-source",
            Event::Core(ObserverEvent::RolledBack(_)) => "rollback",
            Event::QuorumCheckStarted => "quorum-check",
            Event::Core(ObserverEvent::Reconfigured { .. }) => "reconfig",
            Event::InitialSyncStarted(_) => "initial-sync",
            Event::Sharding(sharded_cluster::ShardingEvent::Started(_)) => "migration",
            Event::Sharding(sharded_cluster::ShardingEvent::Cloned(_)) => "clone",
            Event::Sharding(sharded_cluster::ShardingEvent::BlockedWrites) => "drain",
            Event::Sharding(sharded_cluster::ShardingEvent::BlockedReads) => "range-commit",
            Event::Transaction(TransactionEvent::Committed { is_read_only: false, .. }) => "direct-commit",
            Event::Transaction(TransactionEvent::Prepared(..)) => "prepare",
            Event::Transaction(TransactionEvent::Decided(..)) => "decision",
            Event::Transaction(TransactionEvent::CommitStarted(_, CommitProtocol::SingleWriter)) => {
                Event::SINGLE_WRITER_TRIGGER
            }
            _ => return None,
        })
    }
}
