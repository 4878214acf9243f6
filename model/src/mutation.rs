//! Mutations, each of which disables one protocol rule to show that the rule is needed and is checked.

use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// Disables one protocol rule, at the single guard that implements it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, VariantArray, VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Mutation {
    /// A position report has no term.
    UpdatePositionWithoutTerm,
    /// A primary commits an earlier term's entry by counting its copies.
    CommitEarlierTerm,
    /// A member votes for a candidate that is behind it.
    VoteIgnoresOplog,
    /// A vote is lost in a crash.
    VoteNotDurable,
    /// Copies that are only in memory count toward a commit.
    MajorityCountsUnjournaled,
    /// A heartbeat's commit point is adopted regardless of its term.
    CommitPointFromAnyHeartbeat,
    /// A sync source's commit point is adopted without clamping.
    CommitPointNotClamped,
    /// A sync source's commit point is ignored.
    CommitPointOnlyFromHeartbeat,
    /// A heartbeat's commit point is ignored.
    CommitPointOnlyFromSource,
    /// A commit point is adopted only from a sync source that has newer entries.
    CommitPointOnlyFromNewerSource,
    /// A member whose oplog has diverged keeps its entries.
    NoRollback,
    /// A write keeps waiting after its primary steps down.
    AckAcrossTerms,
    /// A linearizable read waits for no commit.
    LocalLinearizableRead,
    /// A rollback does not revert the documents.
    RollbackKeepsData,
    /// A retried write is applied again.
    RetryNotDeduplicated,
    /// A write that a step-down interrupts is reported as successful.
    ErrorReportedAsSuccess,
    /// A member syncs from a source with a longer oplog, although its last entry has an older term.
    SyncFromOlderTerm,
    /// A candidate increments its term without a dry run.
    NoDryRun,
    /// Election timeouts have no random offset.
    NoElectionJitter,
    /// A primary does not step down when it cannot reach a majority.
    NoCheckQuorum,
    /// One reconfig may add or remove several voters.
    ReconfigMultipleVoters,
    /// A reconfig does not wait for a majority to have the current config.
    NoConfigCommitment,
    /// A reconfig does not wait for the committed entries to be committed in the current config.
    NoOplogCommitment,
    /// A member votes for a candidate whose config is older than its own.
    VoteIgnoresConfig,
    /// Configs are ordered by their versions alone.
    NoConfigTerm,
    /// A new primary does not rewrite its config with its own term.
    NoConfigTermBump,
    /// One reconfig may make a secondary electable in a PSA replica set whose primary committed alone.
    NoPsaGuard,
    /// An initial sync completes although its source has rolled back.
    InitialSyncIgnoresRollback,
    /// A member that is behind its source's oldest entry rolls back.
    TooStaleRollsBack,
    /// A shard ignores a request's version.
    NoVersionCheck,
    /// A migration does not increment the donor's version.
    NoDonorVersionBump,
    /// The recipient misses the writes made during the clone.
    NoCatchUp,
    /// The donor accepts writes after it has sent its last changes.
    NoWriteBlock,
    /// The donor serves reads during its commit.
    NoReadBlock,
    /// A shard returns documents that it does not own.
    NoOrphanFilter,
    /// The history of retryable writes is not migrated.
    NoRetryHistory,
    /// A recovering donor rereads the owner while its commit may be in flight.
    NoRecoveryFence,
    /// The recipient is ready before a majority has the copy.
    CloneNotMajorityCommitted,
    /// A donor that has lost its in-memory migration state does not recover the migration.
    NoMigrationRecovery,
    /// A donor does not tell the recipient that the outcome is decided.
    NoRecipientRelease,
    /// The range deleter never runs.
    NoRangeDeletion,
    /// A transaction appends to a list that a concurrent transaction has written.
    NoWriteConflict,
    /// `NoSuchTransaction` is returned without waiting for the write concern.
    AbortNotMajorityCommitted,
    /// A statement reads the earlier version of a list that a prepared transaction has written.
    NoPrepareConflict,
    /// A participant votes to commit before a majority has its prepare entry.
    PrepareNotMajorityCommitted,
    /// A coordinator sends its decision before a majority has it.
    DecisionNotMajorityCommitted,
    /// A router retries a commit with one writer from its start.
    RestartSingleWriteShardCommit,
    /// A shard serves a range that came to it after the transaction began.
    NoPlacementConflict,
}

/// The model whose protocol has a mutated rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum MutationModel {
    /// A replica set, whether or not it is a shard.
    ReplicaSet,
    /// A sharded cluster.
    Sharding,
    /// Transactions, on a replica set or across shards.
    Transactions,
}

/// The guarantee that depends on a mutated rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Guarantee {
    /// Without the rule, a safety property is violated.
    Safety,
    /// Without the rule, a liveness property is violated, but no safety property is.
    Liveness,
    /// Without the rule, failovers or replication are slower, but no property is violated.
    Availability,
}

/// The lowest layer in which a mutation has an effect.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layer {
    /// The protocol logic, which both the model checker and the simulator run.
    Protocol,
    /// The simulation, which adds time, documents and replicated shards.
    Simulation,
}

/// The protocol that has a mutated rule.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Replication,
    /// Reconfiguration and initial sync.
    Membership,
    OplogWindow,
    Sharding,
    Transactions,
    ShardedTransactions,
}

struct MutationDefinition {
    scope: Scope,
    layer: Layer,
    guarantee: Guarantee,
    rule: &'static str,
}

impl Mutation {
    /// Returns the model whose protocol has the mutated rule.
    pub fn get_model(self) -> MutationModel {
        match self.get_definition().scope {
            Scope::Replication | Scope::Membership | Scope::OplogWindow => MutationModel::ReplicaSet,
            Scope::Transactions | Scope::ShardedTransactions => MutationModel::Transactions,
            Scope::Sharding => MutationModel::Sharding,
        }
    }

    /// Returns whether the mutation has an effect only in a simulation, so that the model checker rejects it.
    pub fn needs_simulation(self) -> bool {
        self.get_definition().layer == Layer::Simulation
    }

    /// Returns whether the model checker supports the mutation for `model`.
    pub fn is_checkable_in(self, model: MutationModel) -> bool {
        self.get_model() == model && !self.needs_simulation()
    }

    /// Returns whether the mutated rule applies only when the membership changes.
    pub fn needs_membership_change(self) -> bool {
        self.get_definition().scope == Scope::Membership
    }

    /// Returns whether the mutated rule applies only in a sharded cluster.
    pub fn needs_shards(self) -> bool {
        matches!(self.get_definition().scope, Scope::Sharding | Scope::ShardedTransactions)
    }

    /// Returns whether the mutated rule applies only when members remove their oldest entries.
    pub fn needs_oplog_window(self) -> bool {
        self.get_definition().scope == Scope::OplogWindow
    }

    /// Returns the guarantee that the mutation breaks.
    pub fn get_broken_guarantee(self) -> Guarantee {
        self.get_definition().guarantee
    }

    /// Returns whether the mutated rule is needed for safety.
    pub fn breaks_safety(self) -> bool {
        self.get_broken_guarantee() == Guarantee::Safety
    }

    /// Rejects this mutation unless it is among `supported`, the mutations of the abstraction `model`.
    pub(crate) fn require_among(self, supported: &[Mutation], model: &str) -> Result<(), String> {
        let names = || supported.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        supported.contains(&self).ok_or_else(|| format!("must be one of {} for {model}, got {self}", names()))
    }

    /// Returns a description of the rule that the mutation disables.
    pub fn describe_rule(self) -> &'static str {
        self.get_definition().rule
    }

    fn get_definition(self) -> MutationDefinition {
        use Guarantee::{Availability, Liveness, Safety};
        use Layer::{Protocol, Simulation};
        use Scope::{Membership, OplogWindow, Replication, ShardedTransactions, Sharding, Transactions};
        let (scope, layer, guarantee, rule) = match self {
            Self::UpdatePositionWithoutTerm => (
                Replication,
                Protocol,
                Safety,
                "UpdatePosition carries its sender's term, so a deposed primary steps down before it counts the position.",
            ),
            Self::CommitEarlierTerm => {
                (Replication, Protocol, Safety, "A primary counts copies only of entries of its own term.")
            }
            Self::VoteIgnoresOplog => {
                (Replication, Protocol, Safety, "A member rejects a candidate whose last entry is older than its own.")
            }
            Self::VoteNotDurable => (
                Replication,
                Protocol,
                Safety,
                "A vote is on disk before it is sent, so a voter cannot vote again after a crash.",
            ),
            Self::MajorityCountsUnjournaled => {
                (Replication, Protocol, Safety, "Only journaled copies count toward a commit.")
            }
            Self::CommitPointFromAnyHeartbeat => (
                Replication,
                Protocol,
                Safety,
                "A member adopts a heartbeat's commit point only if it has the term of the member's last entry.",
            ),
            Self::CommitPointNotClamped => (
                Replication,
                Protocol,
                Safety,
                "A sync source's commit point from another term is clamped to the member's last entry.",
            ),
            Self::CommitPointOnlyFromHeartbeat => (
                Replication,
                Protocol,
                Liveness,
                "A member also adopts its sync source's commit point, which can be from another term than its last entry.",
            ),
            Self::CommitPointOnlyFromSource => (
                Replication,
                Protocol,
                Availability,
                "A member also adopts a heartbeat's commit point, so it need not wait for its sync source.",
            ),
            Self::CommitPointOnlyFromNewerSource => (
                Replication,
                Protocol,
                Liveness,
                "A member adopts commit points from heartbeats, and from a sync source that has no newer entries.",
            ),
            Self::NoRollback => (
                Replication,
                Protocol,
                Liveness,
                "A member whose oplog has diverged from its sync source's rolls back to their common point.",
            ),
            Self::AckAcrossTerms => (
                Replication,
                Protocol,
                Safety,
                "Waiting writes fail when their primary steps down, so no later term's commit acknowledges them.",
            ),
            Self::LocalLinearizableRead => (
                Replication,
                Protocol,
                Safety,
                "A linearizable read is answered only once a no-op written after it is committed.",
            ),
            Self::RollbackKeepsData => (
                Replication,
                Simulation,
                Safety,
                "A rollback reverts the documents to the common point, as well as the oplog.",
            ),
            Self::RetryNotDeduplicated => {
                (Replication, Simulation, Safety, "A retried write that is already in the oplog is not applied again.")
            }
            Self::ErrorReportedAsSuccess => (
                Replication,
                Simulation,
                Safety,
                "A write whose wait for its write concern is interrupted returns an error.",
            ),
            Self::SyncFromOlderTerm => (
                Replication,
                Protocol,
                Safety,
                "A sync source must be ahead by term first, and only then by timestamp.",
            ),
            Self::NoDryRun => (
                Replication,
                Simulation,
                Availability,
                "A member increments its term only after a majority has granted its dry-run vote request.",
            ),
            Self::NoElectionJitter => (
                Replication,
                Simulation,
                Availability,
                "A random offset is added to the election timeout, so one member calls an election first.",
            ),
            Self::NoCheckQuorum => (
                Replication,
                Simulation,
                Availability,
                "A primary steps down when it has not reached a majority for an election timeout.",
            ),
            Self::ReconfigMultipleVoters => (
                Membership,
                Protocol,
                Safety,
                "A reconfig adds or removes at most one voter, so the majorities of both configs intersect.",
            ),
            Self::NoConfigCommitment => (
                Membership,
                Protocol,
                Safety,
                "A reconfig waits until a majority of the voters have the current config.",
            ),
            Self::NoOplogCommitment => (
                Membership,
                Protocol,
                Safety,
                "A reconfig waits until a write majority of the current config has every committed entry, and one of this term.",
            ),
            Self::VoteIgnoresConfig => {
                (Membership, Protocol, Safety, "A member rejects a candidate whose config is older than its own.")
            }
            Self::NoConfigTerm => {
                (Membership, Protocol, Safety, "Configs are ordered by term first, and then by version.")
            }
            Self::NoConfigTermBump => (
                Membership,
                Protocol,
                Safety,
                "A new primary rewrites its config with its own term, which supersedes the reconfigs of earlier primaries.",
            ),
            Self::NoPsaGuard => (
                Membership,
                Protocol,
                Safety,
                "A reconfig to PSA with an electable secondary is rejected if the primary could commit alone before it.",
            ),
            Self::InitialSyncIgnoresRollback => (
                Membership,
                Simulation,
                Safety,
                "An initial sync starts again if its source's rollback id has changed.",
            ),
            Self::TooStaleRollsBack => (
                OplogWindow,
                Simulation,
                Liveness,
                "A member that is behind its source's oldest entry is too stale, and has not diverged.",
            ),
            Self::NoVersionCheck => (
                Sharding,
                Protocol,
                Safety,
                "A shard returns StaleConfig for a request whose shard version differs from its own.",
            ),
            Self::NoDonorVersionBump => {
                (Sharding, Protocol, Safety, "A migration also increments the version of a range that the donor keeps.")
            }
            Self::NoCatchUp => (
                Sharding,
                Protocol,
                Safety,
                "The recipient receives the writes that the donor accepted during the clone.",
            ),
            Self::NoWriteBlock => {
                (Sharding, Protocol, Safety, "The donor blocks writes before it sends the last changes.")
            }
            Self::NoReadBlock => (
                Sharding,
                Protocol,
                Safety,
                "The donor blocks reads from before its commit until it knows the outcome.",
            ),
            Self::NoOrphanFilter => (
                Sharding,
                Protocol,
                Safety,
                "A shard filters the documents that it does not own out of every read. Only a scatter read, as in the set workload, detects this mutation.",
            ),
            Self::NoRetryHistory => {
                (Sharding, Protocol, Safety, "The history of retryable writes migrates with its range.")
            }
            Self::NoRecoveryFence => (
                Sharding,
                Protocol,
                Safety,
                "A donor that recovers a migration has the range's version incremented before it rereads the owner.",
            ),
            Self::CloneNotMajorityCommitted => (
                Sharding,
                Simulation,
                Safety,
                "The recipient reports that it is ready only once the clone is majority-committed.",
            ),
            Self::NoMigrationRecovery => (
                Sharding,
                Protocol,
                Liveness,
                "A donor that restarts during a migration, or whose commit times out, asks the config server for the outcome.",
            ),
            Self::NoRecipientRelease => (
                Sharding,
                Protocol,
                Liveness,
                "A donor tells the recipient when the outcome is decided, until the recipient acknowledges that.",
            ),
            Self::NoRangeDeletion => (
                Sharding,
                Protocol,
                Liveness,
                "A shard deletes the documents of a range that it donated, or did not receive.",
            ),
            Self::NoWriteConflict => (
                Transactions,
                Protocol,
                Safety,
                "A transaction aborts if it writes a document that another has written since its snapshot.",
            ),
            Self::AbortNotMajorityCommitted => (
                Transactions,
                Simulation,
                Safety,
                "A commit that finds no transaction reports an abort only after a no-op has satisfied its write concern.",
            ),
            Self::NoPrepareConflict => (
                ShardedTransactions,
                Protocol,
                Safety,
                "A read waits for a prepared transaction that may commit within its snapshot.",
            ),
            Self::PrepareNotMajorityCommitted => (
                ShardedTransactions,
                Protocol,
                Safety,
                "A participant votes to commit only once its prepare entry is majority-committed.",
            ),
            Self::DecisionNotMajorityCommitted => (
                ShardedTransactions,
                Protocol,
                Safety,
                "A coordinator sends its decision only once that is majority-committed.",
            ),
            Self::RestartSingleWriteShardCommit => (
                ShardedTransactions,
                Protocol,
                Safety,
                "A retried commit with one writer asks only that shard, and not the shards that only read.",
            ),
            Self::NoPlacementConflict => (
                ShardedTransactions,
                Simulation,
                Safety,
                "A shard refuses a local or majority transaction if a range has come to it since the transaction began.",
            ),
        };
        MutationDefinition { scope, layer, guarantee, rule }
    }
}
