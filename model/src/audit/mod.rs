//! Finds the anomalies that an operator's settings allow, by running the model with them.
//!
//! [`ClientSettings`] builds a cluster from a connection string and the server's defaults. An [`Auditor`] checks
//! whether that cluster allows an [`AnomalyClass`], and finds the smallest set of [`SettingChange`]s that prevents it.
//! [`Availability`] has the results of failing its members one at a time. An [`AuditReport`] holds all of these
//! results. The auditor also checks each [`OperatorAction`], and a [`ConfigChange`] before it is made.

mod availability;
mod change;
mod client_settings;
mod concerns;
mod coverage;
mod error;
mod execution;
mod failure_domains;
mod fault_scenarios;
mod loss_scenarios;
mod mitigation;
mod operator_actions;
mod report;

pub use availability::{Availability, FailoverTimes};
pub use change::{ChangeLosses, ChangePlan, ChangeReport, ConfigChange, ConfigChangeError, PlanStep, Rejection};
pub use client_settings::{ClientSettings, ConcernSource};
pub use concerns::Concerns;
pub use coverage::{Assumption, Coverage};
pub use error::{ClusterError, UriError, UriOptionError};
pub use failure_domains::FailureDomain;
pub use loss_scenarios::LossVerdict;
pub use mitigation::{AvailabilityCost, Mitigation, SettingChange};
pub use operator_actions::OperatorAction;
pub use report::{AuditReport, AuditStage, AuditVerdict, Finding, UndecidedReason};

use crate::Engine;
use crate::check::{self, Bounds, Property, Question};
use crate::replica_set::{Feature, Settings};
use crate::script::timed::TimedScript;
use crate::script::{AnyScript, Script};
use crate::simulation::driver::ReadPreferenceMode;
use crate::simulation::{ActorCommand, AnomalyClass, Cluster, ClusterFuzzTarget, FaultKind, RunStats};
use coverage::list_assumptions;
use rayon::prelude::*;
use splitvote_checker::fuzz::{Campaign, CampaignOutcome, CampaignResults, Plan, shrink};
use splitvote_checker::simulation::{Failure, Micros, RunError, SECOND};
use splitvote_checker::{Options, StopReason, Verdict};
use splitvote_histories::Limits;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use strum::VariantArray;

/// The default number of runs for one anomaly, multiplied by the number of members.
const MEMBER_RUN_BUDGET: u64 = 1200;

/// The bounds of the searches for one anomaly, in order, as `(terms, entries, disabled features)`.
const SEARCH_BOUNDS: [(u32, u32, &[Feature]); 3] =
    [(2, 2, &[Feature::Journal, Feature::Gossip]), (2, 2, &[Feature::Gossip]), (2, 2, &[])];

/// The combined time limit of the searches for one anomaly.
const SEARCH_TIME_LIMIT: Duration = Duration::from_millis(1200);

/// Checks clusters for anomalies and measures their availability.
pub struct Auditor {
    /// The tags whose values are failure domains. If it is empty, every tag's are.
    pub failure_domain_tags: Vec<String>,
    seed: u64,
    runs: Option<u64>,
    options: Options,
    limits: Limits,
    /// The time from which the time limit is measured.
    started: Instant,
}

/// The result of searching for one anomaly, before any counterexample is shrunk or replayed.
enum DetectionResult {
    /// A simulated run has the anomaly: `(fuzz_target, plan, failure)`.
    FailedRun(Box<(ClusterFuzzTarget, Plan<ActorCommand>, Failure)>),
    /// The model checker found the anomaly.
    Script(Box<Script>),
    NotFound(Box<Coverage>),
    Undecided(UndecidedReason),
}

impl Auditor {
    /// Creates an auditor whose runs derive from `seed`. `runs` is the number of fuzzer runs for each anomaly; by
    /// default a larger replica set gets fewer. The time limit of `options` starts now and applies to the whole audit.
    /// `limits` apply to the check of each history.
    pub fn new(seed: u64, runs: Option<u64>, options: Options, limits: Limits) -> Self {
        let started = Instant::now();
        let deadline = options.time_limit.and_then(|limit| started.checked_add(limit));
        Auditor { failure_domain_tags: Vec::new(), seed, runs, options, limits: Limits { deadline, ..limits }, started }
    }

    /// Checks `cluster` for every class of anomaly, then measures its availability. `on_stage` is called as each stage
    /// starts.
    pub fn audit_cluster(&self, cluster: &Cluster, on_stage: &dyn Fn(AuditStage)) -> AuditReport {
        let verdicts =
            AnomalyClass::VARIANTS.iter().map(|&class| (class, self.check_anomaly(cluster, class, on_stage)));
        let verdicts = verdicts.collect();
        on_stage(AuditStage::Availability);
        let availability = self.measure_availability(cluster);
        let check_action = |&kind| (kind, self.check_operator_action(&cluster.settings.topology, kind));
        let operator_actions = OperatorAction::VARIANTS.iter().map(check_action).collect();
        AuditReport { verdicts, availability, operator_actions, seed: self.seed, elapsed: self.started.elapsed() }
    }

    /// Checks whether `cluster` allows `anomaly`. If it does, builds a counterexample and searches for a mitigation.
    fn check_anomaly(&self, cluster: &Cluster, anomaly: AnomalyClass, on_stage: &dyn Fn(AuditStage)) -> AuditVerdict {
        on_stage(AuditStage::Detection(anomaly));
        let script = match self.detect_anomaly(cluster, anomaly) {
            DetectionResult::NotFound(coverage) => return AuditVerdict::NotFound(coverage),
            DetectionResult::Undecided(reason) => return AuditVerdict::Undecided(reason),
            DetectionResult::Script(script) => AnyScript::Untimed(*script),
            DetectionResult::FailedRun(run) => {
                let (target, plan, failure) = *run;
                let plan = shrink(&target, plan, &failure, &self.get_remaining_options());
                AnyScript::Timed(TimedScript::from_plan(target.cluster(), plan, Some(failure.property)))
            }
        };
        let counterexample = script.replay_counterexample();
        on_stage(AuditStage::Mitigation);
        let mitigation = self.find_mitigation(cluster, anomaly);
        AuditVerdict::Found(Box::new(Finding { counterexample, mitigation, stop: self.check_limits().err() }))
    }

    fn get_remaining_options(&self) -> Options {
        let time_limit = self.options.time_limit.map(|limit| limit.saturating_sub(self.started.elapsed()));
        Options { time_limit, ..self.options.clone() }
    }

    /// Returns an error if the audit was interrupted or its time limit has expired.
    fn check_limits(&self) -> Result<(), StopReason> {
        match self.options.time_limit {
            _ if self.options.interrupt.load(Ordering::Relaxed) => Err(StopReason::Interrupted),
            Some(limit) if self.started.elapsed() > limit => Err(StopReason::TimeLimit),
            _ => Ok(()),
        }
    }

    /// Runs the fault scenarios, then the fuzzer, then the model checker, until one finds `anomaly` in `cluster`.
    fn detect_anomaly(&self, cluster: &Cluster, anomaly: AnomalyClass) -> DetectionResult {
        if let Err(stop) = self.check_limits() {
            return DetectionResult::Undecided(UndecidedReason::Stopped(stop));
        }
        let audited_cluster =
            Cluster { only_anomaly: Some(anomaly), workload: anomaly.get_workload(), ..cluster.clone() };
        let (mut scenario_target, plans) = fault_scenarios::build_scenario_plans(&audited_cluster, self.seed);
        scenario_target.limits = self.limits.clone();
        // A short run may end before it first polls the limits.
        let run_plan = |plan: Plan<ActorCommand>| match self.check_limits() {
            Ok(()) => Some((plan.run_simulation(&scenario_target, &|| self.check_limits()).error?, plan)),
            Err(stop) => Some((RunError::Stopped(stop), plan)),
        };
        match self.options.run_in_pool(|| plans.into_par_iter().with_max_len(1).find_map_first(run_plan)) {
            Some((RunError::Failed(failure), plan)) if failure.property == anomaly.get_property_name() => {
                return DetectionResult::FailedRun(Box::new((scenario_target, plan, failure)));
            }
            Some((RunError::Failed(failure), _)) => {
                return DetectionResult::Undecided(UndecidedReason::OtherViolation(failure.explanation));
            }
            Some((RunError::Stopped(stop), _)) => return DetectionResult::Undecided(UndecidedReason::Stopped(stop)),
            None => {}
        }
        // A run lasts six election timeouts, and its number of operations does not depend on its duration.
        let mut target = ClusterFuzzTarget::new(audited_cluster, FaultKind::ALL);
        target.duration =
            (6 * cluster.timing.election_timeout).clamp(ClusterFuzzTarget::DEFAULT_DURATION, 3600 * SECOND);
        target.rate = (Micros::from(ClusterFuzzTarget::DEFAULT_RATE) * ClusterFuzzTarget::DEFAULT_DURATION)
            .div_ceil(target.duration) as u32;
        target.limits = self.limits.clone();
        let runs = self.runs.unwrap_or(MEMBER_RUN_BUDGET.div_ceil(cluster.count_members().max(3) as u64));
        let campaign = Campaign { seed: self.seed, runs: Some(runs) };
        let results = campaign.run(&target, &self.get_remaining_options());
        match results.outcome {
            CampaignOutcome::Failed(run, failure) if failure.property == anomaly.get_property_name() => {
                let plan = campaign.plan(&target, run);
                DetectionResult::FailedRun(Box::new((target, plan, failure)))
            }
            _ => self.confirm_absence(&target, anomaly, results),
        }
    }

    /// Runs the model checker's searches after a campaign that did not find `anomaly`, and returns the combined result.
    fn confirm_absence(
        &self,
        target: &ClusterFuzzTarget,
        anomaly: AnomalyClass,
        CampaignResults { outcome, runs, stats, .. }: CampaignResults<RunStats>,
    ) -> DetectionResult {
        match outcome {
            CampaignOutcome::Failed(_, failure) => {
                return DetectionResult::Undecided(UndecidedReason::OtherViolation(failure.explanation));
            }
            CampaignOutcome::Stopped(_, stop) => return DetectionResult::Undecided(UndecidedReason::Stopped(stop)),
            CampaignOutcome::Passed => {}
        }
        if anomaly != AnomalyClass::LostWrite && stats.reads_served == 0 {
            return DetectionResult::Undecided(UndecidedReason::NoReadServed);
        }
        if !stats.has_evidence(runs) {
            return DetectionResult::Undecided(UndecidedReason::NoEvidence { runs });
        }
        let (mut largest_search, started) = (None, Instant::now());
        for question in build_searches(target.cluster(), anomaly) {
            let time_limit = self
                .get_remaining_options()
                .time_limit
                .into_iter()
                .chain([SEARCH_TIME_LIMIT.saturating_sub(started.elapsed())])
                .min();
            let outcome = question.check(Engine::Splitvote, &Options { time_limit, ..self.options.clone() });
            match outcome.verdict {
                Verdict::Valid => largest_search = Some((question, outcome.states)),
                Verdict::Found(_, script) => return DetectionResult::Script(Box::new(script)),
                // The search found the anomaly, and stopped only while building its trace.
                Verdict::Untraced(..) => {
                    return match question.check(Engine::Splitvote, &self.get_remaining_options()).verdict {
                        Verdict::Found(_, script) => DetectionResult::Script(Box::new(script)),
                        _ => DetectionResult::Undecided(UndecidedReason::Untraced),
                    };
                }
                Verdict::Unknown(StopReason::Interrupted) => {
                    return DetectionResult::Undecided(UndecidedReason::Stopped(StopReason::Interrupted));
                }
                Verdict::Unknown(_) => break,
            }
        }
        match stats.acknowledged_failovers {
            0 => DetectionResult::Undecided(UndecidedReason::NoFailover { runs }),
            failovers => DetectionResult::NotFound(Box::new(Coverage {
                runs,
                duration: target.duration,
                failovers,
                largest_search,
                scope: list_assumptions(target.cluster(), anomaly),
            })),
        }
    }
}

/// Returns the searches that can find `anomaly`. The model checker's clients read from a primary. Every read concern
/// returns committed data, so losing a committed entry implies a dirty read.
fn build_searches(cluster: &Cluster, anomaly: AnomalyClass) -> impl Iterator<Item = Question> {
    let property = match anomaly {
        AnomalyClass::LostWrite => Property::AcknowledgedWriteSurvives,
        AnomalyClass::StaleRead => Property::NoStaleRead,
        AnomalyClass::DirtyRead => Property::CommittedEntrySurvives,
    };
    let applies = anomaly != AnomalyClass::StaleRead || cluster.read_preference.mode != ReadPreferenceMode::Secondary;
    let is_tractable = |question: &Question| check::get_default_time_limit(&question.settings).is_none();
    let questions = SEARCH_BOUNDS.iter().filter(move |_| applies).map(move |&(terms, entries, disabled_features)| {
        // A linearizable read after a write needs a third oplog entry, and so does a stale majority read.
        let entries = entries + u32::from(anomaly == AnomalyClass::StaleRead);
        let settings = Settings {
            disabled_features: disabled_features.iter().copied().collect(),
            has_apply_lag: false,
            ..cluster.settings.clone()
        };
        Question { properties: vec![property], ..Question::new(settings, Bounds { terms, entries, delayed: 0 }) }
    });
    questions.filter(is_tractable).filter(move |candidate| {
        candidate.validate_search().is_ok() && candidate.validate_property(property, Engine::Splitvote).is_ok()
    })
}
