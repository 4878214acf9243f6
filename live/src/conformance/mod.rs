//! Checks the model against a real server: both run one plan, and their histories are compared.
//!
//! The plan injects the faults that expose anomalies, with a short election timeout. The server runs it once for each
//! workload. The model runs it with many seeds, and is fuzzed as well.

mod fault_scenarios;
mod reconfigs;
mod result;

pub use reconfigs::ReconfigComparison;
pub use result::{AnomalyKindSet, Comparison, ConformanceResult, FailoverTimes, LOGS_SOURCE};

use crate::logs::Logs;
use crate::runner::{MongodBinary, Recording, RecordingResult, Target, read_cluster_logs, scale_timing};
use anyhow::{Result, ensure};
use fault_scenarios::{CLIENTS, TIMEOUT, build_failover_plan, build_fault_scenario, find_operator_action};
use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use splitvote_checker::fuzz::{Campaign, Plan};
use splitvote_histories::{History, Limits, Notation, Outcome, Report, Value, analyze};
use splitvote_model::config::Timing;
use splitvote_model::replica_set::{Extension, ReadConcern, Settings, WriteConcern, WriteMode};
use splitvote_model::script::timed::{ReplayOptions, SimulationRecord, TimedScript};
use splitvote_model::simulation::driver::{ReadPreference, ReadPreferenceMode};
use splitvote_model::simulation::failover::FailureMode;
use splitvote_model::simulation::{
    ActorCommand, AnomalyClass, Cluster, ClusterFuzzTarget, FaultKind, Workload, collect_anomaly_kinds,
};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;
use strum::VariantArray;

/// The number of model runs for each failover measurement, and of fuzzed plans for each configuration and workload.
const MODEL_RUNS: u64 = 200;

/// The number of model runs of the fault scenario.
const SCENARIO_RUNS: u64 = 20;

/// The workloads that run with a configuration whose own workload is the default.
pub const WORKLOADS: [Workload; 2] = [Workload::Register, Workload::Set];

/// `(recording, logs)` of one real run, with the logs of each replica set.
type RealRun = (RecordingResult, Vec<Logs>);

fn list_workloads(cluster: &Cluster) -> &[Workload] {
    if cluster.workload == Workload::Register { &WORKLOADS } else { std::slice::from_ref(&cluster.workload) }
}

/// Runs the same plans on a real server and on the model.
pub struct ConformanceRunner<'a> {
    /// The `mongod` executable.
    pub program: &'a MongodBinary,
    /// The seed of the operations and of the model's runs.
    pub seed: u64,
    /// The number of reconfigs whose acceptance is compared.
    pub reconfig_count: usize,
    /// The flag that, when set, ends a run early with an error.
    pub interrupt: &'a AtomicBool,
}

/// Returns the cluster configurations that are compared.
pub fn build_config_matrix() -> Vec<Cluster> {
    let reads = [ReadConcern::Local, ReadConcern::Majority, ReadConcern::Linearizable];
    let concerns = [WriteConcern::Members(1), WriteConcern::Majority];
    let all = iproduct!(
        ["PSS", "PSA"],
        [WriteMode::Versioned, WriteMode::Plain],
        concerns,
        reads,
        [ReadPreferenceMode::Primary, ReadPreferenceMode::Secondary]
    );
    let clusters = all.filter_map(|(members, writes, write_concern, read_concern, mode)| {
        let settings = Settings { writes, write_concern, read_concern, ..Settings::new(members.parse().ok()?) };
        let is_strong = (write_concern, read_concern) == (WriteConcern::Majority, ReadConcern::Linearizable);
        let cluster = Cluster {
            read_preference: ReadPreference { mode, ..ReadPreference::default() },
            ..build_cluster(settings)
        };
        (cluster.validate_cluster().is_ok() && (is_strong || writes == WriteMode::Versioned)).then_some(cluster)
    });
    let mut clusters = clusters.collect_vec();
    // A forced reconfig's procedure also resyncs members.
    for extensions in [&[Extension::Reconfig][..], &[Extension::ForceReconfig, Extension::Resync], &[Extension::Resync]]
    {
        let settings =
            Settings { extensions: extensions.iter().copied().collect(), ..Settings::new(Default::default()) };
        clusters.push(build_cluster(settings));
    }
    let (majority, one) = (WriteConcern::Majority, WriteConcern::Members(1));
    for (is_sharded, workload, write_concern, read_concern) in [
        (false, Workload::ListAppend, majority, ReadConcern::Snapshot),
        (false, Workload::ListAppend, one, ReadConcern::Snapshot),
        (true, Workload::ListAppend, majority, ReadConcern::Snapshot),
        (true, Workload::ListAppend, majority, ReadConcern::Majority),
        (true, Workload::Causal, majority, ReadConcern::Majority),
        (true, Workload::Causal, one, ReadConcern::Local),
    ] {
        let settings = Settings { write_concern, read_concern, ..Settings::new(Default::default()) };
        let cluster = build_cluster(settings).with_workload(workload);
        clusters.push(if is_sharded { cluster.with_sharding(2, 2) } else { cluster });
    }
    clusters
}

fn build_cluster(settings: Settings) -> Cluster {
    Cluster { timing: scale_timing(Timing::default(), TIMEOUT), clients: CLIENTS, ..Cluster::new(settings) }
}

/// Builds the model of `cluster` with `faults`. An operator action can violate an invariant, which would end a run before
/// its clients see the effect, so with one only the history is checked.
fn build_fuzz_target(cluster: &Cluster, faults: &[FaultKind]) -> ClusterFuzzTarget {
    let class = if cluster.workload == Workload::Set { AnomalyClass::LostWrite } else { AnomalyClass::StaleRead };
    ClusterFuzzTarget::new(
        Cluster { only_anomaly: find_operator_action(cluster).map(|_| class), ..cluster.clone() },
        faults,
    )
}

/// Runs `plan` on the model, and returns its trace with the history and the analyser's report.
fn simulate_plan(fuzz_target: &ClusterFuzzTarget, plan: Plan<ActorCommand>) -> SimulationRecord {
    let options = ReplayOptions { notation: Notation::Json, records_events: false, limits: Limits::default() };
    TimedScript::from_plan(fuzz_target.cluster(), fuzz_target.resolve_plan(plan), None)
        .run_script(&options)
        .simulation
        .expect("a timed script is simulated")
}

/// Returns the seconds from the first fault in `history` until a different member acknowledges a write.
fn measure_outage(history: &History) -> Option<f64> {
    let (fault, operations) = (history.list_fault_changes().into_iter().next()?, history.operations().iter());
    let writes = operations
        .filter(|operation| operation.outcome() == Outcome::Ok)
        .map(|operation| history.evidence(operation, &Value::Nil));
    let (before, after): (Vec<_>, Vec<_>) = writes
        .filter(|operation| operation.f == "write")
        .partition(|operation| operation.completed_seconds < fault.seconds);
    let old_primary = &before.last()?.node;
    let first = after
        .iter()
        .filter(|operation| operation.node != *old_primary)
        .filter_map(|operation| operation.completed_seconds)
        .reduce(f64::min);
    Some(first? - fault.seconds?)
}

impl ConformanceRunner<'_> {
    /// Compares the `rows` of [`build_config_matrix`], numbered from 1, or all if `rows` is empty. It also measures
    /// `failover_count` real failovers for each failure mode. At most `job_count` replica sets, or one sharded cluster, run at once, with their
    /// logs and histories in `directory`. `on_progress` receives a description of each stage.
    pub fn run_comparison(
        &self,
        rows: &[u64],
        failover_count: usize,
        job_count: usize,
        directory: &Path,
        on_progress: &(dyn Fn(&str) + Sync),
    ) -> Result<ConformanceResult> {
        let configs =
            (1..).zip(build_config_matrix()).filter(|(row, _)| rows.is_empty() || rows.contains(row)).collect_vec();
        let trials = iproduct!(FailureMode::VARIANTS.iter().copied(), 0..failover_count as u64).collect_vec();
        let (started_count, total_count) = (AtomicUsize::new(0), configs.len() + trials.len());
        let report_start = || {
            on_progress(&format!("comparing: {} of {total_count}", started_count.fetch_add(1, Ordering::Relaxed) + 1))
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(job_count).build()?;
        // All real runs finish before any simulation or analysis starts, because that CPU load would slow the servers.
        let run_row = |(row, cluster): &(u64, Cluster)| {
            report_start();
            self.run_fault_scenario(cluster, &directory.join(format!("row-{row}")))
        };
        let (unsharded, sharded) = configs.split_at(configs.partition_point(|(_, cluster)| cluster.sharding.is_none()));
        let (server_seconds, mut real_runs) = pool.install(|| {
            let server_seconds = trials.par_iter().with_max_len(1).map(|&(failure_mode, trial)| {
                report_start();
                self.measure_failover(failure_mode, trial, &directory.join(format!("{failure_mode}-{}", trial + 1)))
            });
            let real_runs = unsharded.par_iter().with_max_len(1).map(run_row);
            anyhow::Ok((server_seconds.collect::<Result<Vec<_>>>()?, real_runs.collect::<Result<Vec<_>>>()?))
        })?;
        for config in sharded {
            real_runs.push(run_row(config)?);
        }
        let mut reconfigs = Vec::new();
        if self.reconfig_count > 0 {
            on_progress("comparing reconfigs");
            let directory = directory.join("reconfigs");
            reconfigs =
                reconfigs::compare_reconfigs(self.program, self.reconfig_count, self.seed, &directory, self.interrupt)?;
        }
        on_progress("running the model");
        let comparisons = configs
            .par_iter()
            .zip(real_runs)
            .map(|((row, cluster), runs)| self.compare_with_model(*row, cluster, &runs));
        let failovers = FailureMode::VARIANTS.iter().zip(server_seconds.chunks(failover_count.max(1))).map(
            |(&failure_mode, seconds)| {
                let predictions =
                    (0..MODEL_RUNS).into_par_iter().map(|trial| self.predict_failover(failure_mode, trial));
                FailoverTimes { failure_mode, server_seconds: seconds.into(), model_seconds: predictions.collect() }
            },
        );
        Ok(ConformanceResult {
            comparisons: comparisons.collect::<Result<_>>()?,
            failovers: failovers.collect(),
            reconfigs,
        })
    }

    /// Runs the fault scenario on the server with `cluster`, once for each workload. The histories and logs are kept
    /// in `directory`.
    fn run_fault_scenario(&self, cluster: &Cluster, directory: &Path) -> Result<Vec<RealRun>> {
        let runs = list_workloads(cluster).iter().map(|&workload| {
            let (cluster, directory) = (Cluster { workload, ..cluster.clone() }, directory.join(workload.to_string()));
            Ok((
                self.record_plan(&cluster, &build_fault_scenario(&cluster, self.seed), &directory)?,
                read_cluster_logs(&cluster, &directory)?,
            ))
        });
        runs.collect()
    }

    /// Checks `real_runs`, runs the model with the same `cluster`, and returns the anomalies of both.
    fn compare_with_model(&self, row: u64, cluster: &Cluster, real_runs: &[RealRun]) -> Result<Comparison> {
        let mut comparison = Comparison::new(row, cluster.clone());
        for (&workload, (recorded, logs)) in list_workloads(cluster).iter().zip(real_runs) {
            ensure!(!self.interrupt.load(Ordering::Relaxed), "interrupted");
            let kinds = |history: &History, report: &Report| {
                collect_anomaly_kinds(history, report).into_iter().map(move |kind| (workload.to_string(), kind))
            };
            let (cluster, history) = (Cluster { workload, ..cluster.clone() }, recorded.recorder.history());
            let limits = Limits { deadline: Some(Instant::now() + crate::runner::READY_TIMEOUT), ..Limits::default() };
            let report =
                analyze(history, &splitvote_histories::Settings { limits, ..cluster.get_analysis_settings() })?;
            comparison.observed.extend(kinds(history, &report).filter(|_| recorded.incomplete_reason.is_none()));
            let violations = logs.iter().flat_map(|logs| &logs.violations).filter(|violation| violation.is_certain);
            comparison.observed.extend(violations.map(|violation| (LOGS_SOURCE.into(), violation.property.into())));
            comparison.is_exercised &= recorded.incomplete_reason.is_none()
                && report.undecided.is_empty()
                && recorded.stats.migrations != Some(0)
                && logs.iter().any(|logs| {
                    comparison
                        .operator_action
                        .map_or_else(|| logs.had_two_primaries(), |kind| logs.shows_effect_of(kind))
                });

            // A real replica set also has faults that were not injected: a busy machine delays its messages and its
            // oplog application.
            let (fuzz_target, campaign) =
                (build_fuzz_target(&cluster, FaultKind::ALL), Campaign { seed: self.seed, runs: None });
            let scenarios = (0..SCENARIO_RUNS).map(|run| build_fault_scenario(&cluster, campaign.get_run_seed(run)));
            let plans = scenarios.chain((0..MODEL_RUNS).map(|run| fuzz_target.generate_run_plan(self.seed, run)));
            for trace in plans.map(|plan| simulate_plan(&fuzz_target, plan)) {
                comparison
                    .predicted
                    .extend(trace.report.iter().flat_map(|report| kinds(trace.recorder.history(), report)));
            }
        }
        Ok(comparison)
    }

    /// Returns the duration in seconds of one real failover, or `None` if the replica set did not recover.
    fn measure_failover(&self, failure_mode: FailureMode, trial: u64, directory: &Path) -> Result<Option<f64>> {
        let (cluster, plan) =
            build_failover_plan(failure_mode, Campaign { seed: self.seed, runs: None }.get_run_seed(trial));
        Ok(measure_outage(self.record_plan(&cluster, &plan, directory)?.recorder.history()))
    }

    /// Returns the duration in seconds of one failover in the model, or `None` if the replica set did not recover.
    fn predict_failover(&self, failure_mode: FailureMode, trial: u64) -> Option<f64> {
        let (cluster, plan) =
            build_failover_plan(failure_mode, Campaign { seed: self.seed, runs: None }.get_run_seed(trial));
        measure_outage(simulate_plan(&ClusterFuzzTarget::new(cluster, &[]), plan).recorder.history())
    }

    fn record_plan(&self, cluster: &Cluster, plan: &Plan<ActorCommand>, directory: &Path) -> Result<RecordingResult> {
        let is_interrupted = || self.interrupt.load(Ordering::Relaxed);
        ensure!(!is_interrupted(), "interrupted");
        std::fs::create_dir_all(directory)?;
        let (history, notation, interrupt) = (&directory.join("history.jsonl"), Notation::Json, self.interrupt);
        let recording = Recording { cluster, plan, history, notation, interrupt, on_progress: &|_| () };
        let recorded = recording.run(Target::Local(self.program, directory))?;
        ensure!(!is_interrupted(), "interrupted");
        Ok(recorded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn predict_anomalies(members: &str, predicate: impl Fn(&Settings) -> bool) -> BTreeSet<String> {
        let mut clusters =
            build_config_matrix().into_iter().filter(|candidate| candidate.settings.topology.to_string() == members);
        let cluster = clusters.find(|candidate| predicate(&candidate.settings)).unwrap();
        let runs =
            (0..5).map(|seed| simulate_plan(&build_fuzz_target(&cluster, &[]), build_fault_scenario(&cluster, seed)));
        runs.flat_map(|trace| collect_anomaly_kinds(trace.recorder.history(), trace.report.as_ref().unwrap())).collect()
    }

    #[test]
    fn the_fault_scenario_exposes_the_anomaly_of_plain_writes() {
        assert_eq!(build_config_matrix().len(), 31);
        assert!(!predict_anomalies("PSS", |settings| settings.writes == WriteMode::Plain).is_empty());
        let is_safe = |settings: &Settings| {
            settings.write_concern == WriteConcern::Majority && settings.read_concern == ReadConcern::Linearizable
        };
        assert_eq!(predict_anomalies("PSS", is_safe), BTreeSet::new());
    }

    #[test]
    fn only_the_procedures_that_force_or_resync_lose_writes() {
        for (cluster, loses_writes) in build_config_matrix().split_off(22).into_iter().zip([false, true, true]) {
            let cluster = Cluster { workload: Workload::Set, ..cluster };
            let trace = simulate_plan(&build_fuzz_target(&cluster, &[]), build_fault_scenario(&cluster, 1));
            let kinds = collect_anomaly_kinds(trace.recorder.history(), trace.report.as_ref().unwrap());
            assert_eq!(kinds.contains("lost-write"), loses_writes, "{:?}: {kinds:?}", cluster.settings.extensions);
        }
    }
}
