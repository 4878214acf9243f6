//! The events that the actors of a transaction emit for an observer, their descriptions, and their witnesses.

use crate::operation::{Error, Statement};
use crate::transactions::{Decision, Timestamp};
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// The way in which a router commits a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CommitProtocol {
    /// The only participant commits directly.
    SingleShard,
    /// No participant wrote, and each commits directly.
    ReadOnly,
    /// The participants that only read commit first, and then the one that wrote.
    SingleWriter,
    TwoPhase,
    /// The recovery shard reports the outcome of an earlier attempt.
    Recovery,
}

/// An event of the transaction protocol. Each `u8` is the session of the transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TransactionEvent {
    /// A participant executed a statement.
    Executed {
        session: u8,
        statement: Statement,
        snapshot: Timestamp,
    },
    /// A statement aborted its transaction with `WriteConflict` or `MigrationConflict`.
    Conflict {
        session: u8,
        key: u32,
        error: Error,
    },
    /// A statement waits for a prepared transaction.
    PrepareConflict {
        session: u8,
        key: u32,
    },
    /// A router began an attempt at a commit.
    CommitStarted(u8, CommitProtocol),
    /// A participant committed without a prepare.
    Committed {
        session: u8,
        timestamp: Timestamp,
        is_read_only: bool,
    },
    Prepared(u8, Timestamp),
    /// A coordinator recorded its decision.
    Decided(u8, Decision),
    /// A participant ended its prepared transaction.
    DecisionApplied(u8, Decision),
    /// A participant has no such transaction, or has aborted it.
    NotFound(u8),
    /// A new primary found a coordinator's record.
    CoordinatorResumed(u8),
    /// A participant aborted an open transaction at the end of its lifetime.
    Expired(u8),
    /// A driver runs its whole transaction again after this error.
    Restarted(Error),
    /// A driver sends its commit again after this error.
    CommitRetried(Error),
}

/// A behaviour that shows that transactions were exercised. No witness is a violation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum TransactionWitness {
    /// An append conflicted with a concurrent transaction.
    WriteConflict,
    /// A statement waited for a prepared transaction.
    PrepareConflict,
    /// A router committed a transaction that only read, on several shards.
    ReadOnlyCommit,
    /// A router committed a transaction on several shards, of which one wrote.
    SingleWriterCommit,
    /// A coordinator decided to commit.
    TwoPhaseCommit,
    /// A router asked the recovery shard for an outcome.
    CommitRecovery,
    /// A new primary resumed a two-phase commit.
    CoordinatorRecovery,
    /// A transaction that wrote was acknowledged.
    AcknowledgedWrite,
    /// An acknowledged transaction saw another transaction's append.
    DependentRead,
    /// An acknowledged transaction read a key that it had already accessed.
    RepeatedRead,
}

impl TransactionEvent {
    /// Returns the witness that the event satisfies, if any.
    pub fn get_witness(self) -> Option<TransactionWitness> {
        Some(match self {
            Self::Conflict { error: Error::WriteConflict, .. } => TransactionWitness::WriteConflict,
            Self::PrepareConflict { .. } => TransactionWitness::PrepareConflict,
            Self::CommitStarted(_, CommitProtocol::ReadOnly) => TransactionWitness::ReadOnlyCommit,
            Self::CommitStarted(_, CommitProtocol::SingleWriter) => TransactionWitness::SingleWriterCommit,
            Self::CommitStarted(_, CommitProtocol::Recovery) => TransactionWitness::CommitRecovery,
            Self::Decided(_, Decision::Commit(_)) => TransactionWitness::TwoPhaseCommit,
            Self::CoordinatorResumed(_) => TransactionWitness::CoordinatorRecovery,
            _ => return None,
        })
    }

    /// Describes the event as a phrase that follows the actor's name in a trace. The name of a session's client is
    /// `prefix` and the session's id.
    pub fn describe(self, prefix: char) -> String {
        let name = |session: u8| format!("{prefix}{session}'s transaction");
        match self {
            Self::Executed { session, statement: Statement { key, element }, snapshot } => {
                let action = element.map_or("reads".into(), |element| format!("appends {element} to"));
                format!("{action} key {key} in {} (snapshot at timestamp {snapshot})", name(session))
            }
            Self::Conflict { session, key, error } => format!("aborts {} with {error} on key {key}", name(session)),
            Self::PrepareConflict { session, key } => {
                format!("makes {} wait for a prepared write to key {key}", name(session))
            }
            Self::CommitStarted(session, protocol) => match protocol {
                CommitProtocol::SingleShard => format!("asks the only shard of {} to commit", name(session)),
                CommitProtocol::ReadOnly => format!("asks each shard to commit {}, which only read", name(session)),
                CommitProtocol::SingleWriter => {
                    format!("commits {} on the shards that only read, and then on the writer", name(session))
                }
                CommitProtocol::TwoPhase => format!("asks the coordinator of {} for a two-phase commit", name(session)),
                CommitProtocol::Recovery => format!("asks the recovery shard for the outcome of {}", name(session)),
            },
            Self::Committed { session, is_read_only: true, .. } => {
                format!("commits the reads of {} with a no-op", name(session))
            }
            Self::Committed { session, timestamp, .. } => format!("commits {} at timestamp {timestamp}", name(session)),
            Self::Prepared(session, timestamp) => format!("prepares {} at timestamp {timestamp}", name(session)),
            Self::Decided(session, Decision::Commit(timestamp)) => {
                format!("decides to commit {} at timestamp {timestamp}", name(session))
            }
            Self::Decided(session, Decision::Abort) => format!("decides to abort {}", name(session)),
            Self::DecisionApplied(session, Decision::Commit(_)) => format!("commits its part of {}", name(session)),
            Self::DecisionApplied(session, Decision::Abort) => format!("aborts its part of {}", name(session)),
            Self::NotFound(session) => format!("answers NoSuchTransaction for {}", name(session)),
            Self::CoordinatorResumed(session) => format!("resumes the two-phase commit of {}", name(session)),
            Self::Expired(session) => format!("aborts {} at the end of its lifetime", name(session)),
            Self::Restarted(error) => format!("gets {error}, and runs its transaction again"),
            Self::CommitRetried(error) => format!("gets {error}, and retries its commit"),
        }
    }
}
