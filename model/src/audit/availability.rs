//! Measures how the failure of one member affects a replica set.

use super::Auditor;
use super::failure_domains::FailureDomain;
use crate::config::topology::MemberKind;
use crate::replica_set::WriteConcernOptions;
use crate::simulation::failover::{FailureMode, TrialOutcome};
use crate::simulation::{Cluster, failover};
use itertools::Itertools;
use rayon::prelude::*;
use splitvote_checker::StopReason;
use splitvote_checker::simulation::Micros;
use stateright::actor::Id;

/// The number of failovers that are measured for each failure mode.
const TRIALS: u64 = 9;

/// The results of failing each voter, and the primary in several ways.
#[non_exhaustive]
pub struct Availability {
    /// The members without which no primary is elected.
    pub elections_blocked_by: Vec<Id>,
    /// The members without which no majority write is acknowledged.
    pub majority_writes_blocked_by: Vec<Id>,
    /// The effects of losing each failure domain.
    pub failure_domains: Vec<FailureDomain>,
    /// The time that each trial waited for an election or an acknowledgement.
    pub timeout: Micros,
    /// The failover times after a kill, a silent partition and a step-down.
    pub failovers: Vec<FailoverTimes>,
}

/// The times from a primary's failure to the clients' next acknowledged write, on a replica set under load.
#[non_exhaustive]
pub struct FailoverTimes {
    /// How the primary failed.
    pub failure_mode: FailureMode,
    /// The number of trials.
    pub trials: u64,
    /// The number of trials in which `replSetStepDown` was rejected.
    pub refusal_count: usize,
    /// The durations of the trials that recovered, in ascending order.
    pub times: Vec<Micros>,
}

impl Availability {
    /// Returns the median failover time after the primary is killed, or `None` if no such trial recovered.
    pub fn get_median_failover_after_kill(&self) -> Option<Micros> {
        self.failovers.iter().find(|failover| failover.failure_mode == FailureMode::Killed)?.get_median()
    }
}

impl FailoverTimes {
    /// Returns the number of trials in which no write was acknowledged before the timeout.
    pub fn count_timeouts(&self) -> usize {
        self.trials as usize - self.times.len() - self.refusal_count
    }

    /// Returns the median duration of the trials that recovered.
    pub fn get_median(&self) -> Option<Micros> {
        self.times.get(self.times.len() / 2).copied()
    }
}

impl Auditor {
    /// Fails each voter of `cluster`, and measures the failovers. Non-voting members count toward no majority, so they
    /// are skipped. The error is the limit that stopped the trials.
    pub(super) fn measure_availability(&self, cluster: &Cluster) -> Result<Availability, StopReason> {
        let failure_domains = self.check_failure_domains(cluster, &self.failure_domain_tags)?;
        let check_limits = || self.check_limits();
        let fail_voter = |voter: Id| {
            let concern = WriteConcernOptions::MAJORITY;
            Ok((
                voter,
                failover::measure_availability_without(cluster, voter.into(), concern, self.seed, &check_limits)?,
            ))
        };
        let measure_failover = |failure_mode| {
            let run_trial =
                |trial| failover::run_trial(cluster, failure_mode, true, self.seed.wrapping_add(trial), &check_limits);
            let outcomes = (0..TRIALS).into_par_iter().map(run_trial).collect::<Result<Vec<_>, StopReason>>()?;
            let times = outcomes.iter().filter_map(|outcome| outcome.get_duration()).sorted_unstable().collect();
            let refusal_count = outcomes.iter().filter(|&&outcome| outcome == TrialOutcome::Refused).count();
            Ok::<_, StopReason>(FailoverTimes { failure_mode, trials: TRIALS, refusal_count, times })
        };
        self.options.run_in_pool(|| {
            let voters = cluster.settings.topology.filter_members(MemberKind::is_voter).collect_vec();
            let results = voters.into_par_iter().map(fail_voter).collect::<Result<Vec<_>, StopReason>>()?;
            let failure_modes = [FailureMode::Killed, FailureMode::PartitionedSilently, FailureMode::StepDown];
            Ok(Availability {
                elections_blocked_by: results
                    .iter()
                    .filter(|(_, result)| !result.can_elect)
                    .map(|&(id, _)| id)
                    .collect(),
                majority_writes_blocked_by: results
                    .iter()
                    .filter(|(_, result)| !result.can_write)
                    .map(|&(id, _)| id)
                    .collect(),
                failure_domains,
                timeout: cluster.get_recovery_bound(),
                failovers: failure_modes.into_iter().map(measure_failover).try_collect()?,
            })
        })
    }
}
