//! The coverage witnesses of simulated runs, and the conditions under which each is reachable.

use super::{Cluster, FaultKind, Workload};
use crate::config::topology::MemberKind;
use crate::replica_set::{Protocol, ReadConcern};
use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// A behaviour that shows that timed runs exercised the protocol. No witness is a violation.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Witness {
    /// A write satisfied its write concern.
    AcknowledgedWrite,
    /// An election followed a commit.
    Failover,
    /// A member rolled back entries.
    Rollback,
    /// A member was elected while another was still primary.
    TwoPrimaries,
    /// A member's sync source was a secondary.
    ChainedPull,
    /// A new primary replicated entries before its first write.
    CatchUp,
    /// A member rolled back its copy of a committed entry.
    CommittedCopyRolledBack,
    /// A rollback changed documents.
    RollbackFile,
    /// Two members started elections in one term.
    SplitVote,
    /// A dry run was rejected.
    DryRunRefused,
    /// A primary stepped down because it could not reach a majority.
    CheckQuorum,
    /// A member started an election on a handoff from a primary that stepped down.
    Handoff,
    /// A member started an election because of its higher priority.
    PriorityTakeover,
    /// A member started an election against a primary that was still catching up.
    CatchUpTakeover,
    /// An arbiter rejected a candidate because it could reach a primary.
    ArbiterVeto,
    /// A retried write was found in the oplog.
    RetryDeduplicated,
    /// A `wtimeout` expired.
    WriteTimeout,
    /// A read was served under a lease.
    LeaseRead,
    /// A read waited for its session's `afterClusterTime`.
    CausalWait,
    /// A primary accepted a safe reconfig.
    Reconfig,
    /// A member accepted a forced reconfig.
    ForcedReconfig,
    /// A member was elected under a config that a reconfig wrote.
    ElectionAfterReconfig,
    /// A member completed an initial sync.
    InitialSync,
    /// An initial sync started again, because its source had rolled back, restarted or removed entries.
    InitialSyncRestart,
    /// A member became too stale to catch up.
    TooStale,
    /// A router's request succeeded on a retry after StaleConfig.
    StaleConfigRetry,
    /// A migration was aborted.
    Abort,
    /// A donor accepted a write to a range that was being cloned.
    WriteDuringClone,
    /// A donor recovered a migration whose in-memory state it had lost.
    Recovery,
    /// A range returned to its previous owner.
    RangeMovesBack,
    /// The balancer started a migration.
    BalancerMove,
    /// An append conflicted with a concurrent transaction.
    WriteConflict,
    /// A driver ran a whole transaction again.
    TransactionRetry,
    /// A driver retried a commit.
    CommitRetry,
    /// A statement waited for a prepared transaction.
    PrepareConflict,
    /// A transaction was aborted because a range had moved since it began.
    MigrationConflict,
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
}

impl Witness {
    /// Returns the counterpart of a search's `witness`, if timed runs have one.
    pub(super) fn from_witness(witness: impl Into<&'static str>) -> Option<Self> {
        witness.into().parse().ok()
    }

    /// Returns whether the witness is reachable with `cluster` and `faults`.
    pub fn is_possible(self, cluster: &Cluster, faults: &[FaultKind]) -> bool {
        let (settings, timing) = (&cluster.settings, &cluster.timing);
        let has_multiple_electable =
            settings.topology.count_members(|kind| kind == MemberKind::Electable) > 1 || settings.can_reconfig();
        let can_chain =
            settings.protocol != Protocol::Raft && settings.topology.count_members(MemberKind::is_data_bearing) > 2;
        let has_elections = has_multiple_electable && cluster.has_terms();
        let has_transactions = cluster.workload == Workload::ListAppend;
        match self {
            Witness::AcknowledgedWrite => settings.get_write_concern_options().is_acknowledged(),
            Witness::Failover | Witness::Rollback | Witness::TwoPrimaries => has_multiple_electable,
            Witness::RollbackFile => has_multiple_electable && settings.applies_speculatively(),
            Witness::ChainedPull => can_chain && timing.chaining,
            Witness::CatchUp | Witness::CommittedCopyRolledBack => can_chain && has_elections,
            Witness::CatchUpTakeover => can_chain && has_elections && timing.catch_up_takeover_delay.is_some(),
            Witness::SplitVote | Witness::DryRunRefused | Witness::CheckQuorum => has_elections,
            Witness::Handoff => has_multiple_electable && faults.contains(&FaultKind::StepDown),
            Witness::PriorityTakeover => {
                let priorities =
                    || cluster.member_options.iter().map(|options| options.priority).filter(|&priority| priority > 0.0);
                has_elections && priorities().any(|priority| Some(priority) != priorities().next())
            }
            Witness::ArbiterVeto => has_elections && settings.topology.kinds().contains(&MemberKind::Arbiter),
            Witness::WriteConflict => has_transactions,
            Witness::TransactionRetry => has_transactions && cluster.retries,
            Witness::CommitRetry => has_transactions && !faults.is_empty(),
            Witness::PrepareConflict
            | Witness::MigrationConflict
            | Witness::ReadOnlyCommit
            | Witness::SingleWriterCommit
            | Witness::TwoPhaseCommit => has_transactions && cluster.sharding.is_some(),
            Witness::CommitRecovery | Witness::CoordinatorRecovery => {
                has_transactions && cluster.sharding.is_some() && !faults.is_empty()
            }
            Witness::StaleConfigRetry | Witness::RetryDeduplicated if has_transactions => false,
            Witness::RetryDeduplicated => cluster.retries && settings.get_write_concern_options().is_acknowledged(),
            Witness::Reconfig => faults.contains(&FaultKind::Reconfig),
            Witness::ForcedReconfig => faults.contains(&FaultKind::ForceReconfig),
            Witness::ElectionAfterReconfig => settings.can_reconfig(),
            Witness::InitialSync | Witness::InitialSyncRestart => {
                faults.contains(&FaultKind::Reconfig) || faults.contains(&FaultKind::Resync)
            }
            Witness::TooStale => cluster.oplog_size.is_some(),
            Witness::WriteTimeout => cluster.write_timeout.is_some(),
            Witness::StaleConfigRetry | Witness::WriteDuringClone | Witness::RangeMovesBack | Witness::BalancerMove => {
                cluster.sharding.is_some()
            }
            Witness::Abort | Witness::Recovery => cluster.sharding.is_some() && !faults.is_empty(),
            Witness::CausalWait => {
                cluster.workload == Workload::Causal
                    && !matches!(settings.read_concern, ReadConcern::Linearizable | ReadConcern::Available)
            }
            Witness::LeaseRead => {
                settings.linearizable_reads.is_lease() && settings.read_concern == ReadConcern::Linearizable
            }
        }
    }
}
