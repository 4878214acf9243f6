//! Fuzzing campaigns on a simulated cluster.
//!
//! A [`ClusterCampaign`] executes runs until one fails, and then shrinks and replays that run. A campaign can be
//! divided into parts that run in separate processes, and [`merge_parts`] combines their results.

mod merge;
mod part;
mod result;
mod setup;
mod summary;

pub use merge::{MergeError, merge_parts};
pub use part::{ParsePartError, Part, PartId};
pub use result::CampaignResult;
pub use setup::CampaignSetup;
pub use summary::{FailedRun, RunSummary, UntracedFailure};

use crate::config::SettingError;
use crate::script::timed::{ReplayOptions, TimedScript};
use crate::script::{AnyScript, Counterexample};
use crate::simulation::{Cluster, FaultKind, RunStats};
use splitvote_checker::Options;
use splitvote_checker::fuzz::{CampaignOutcome, CampaignResults, shrink};
use splitvote_checker::simulation::Failure;
use splitvote_histories::{Limits, Notation, Verdict};
use std::time::Instant;

/// A campaign that has not started.
pub struct ClusterCampaign {
    cluster: Cluster,
    /// The settings of the campaign.
    pub setup: CampaignSetup,
    /// The part to execute, or `None` for every run.
    pub part_id: Option<PartId>,
}

/// A campaign whose runs have ended, and whose failure has not been shrunk or replayed yet.
pub struct FinishedRuns {
    result: CampaignResult,
    /// The `(run_index, violation)` of the failing run with the lowest index.
    failure: Option<(u64, Failure)>,
}

impl ClusterCampaign {
    /// Validates `cluster`, and creates a campaign that injects `faults` into it until its time limit.
    pub fn new(cluster: Cluster, faults: &[FaultKind], seed: u64) -> Result<Self, SettingError> {
        let cluster = cluster.with_extensions_for(faults);
        cluster.validate_cluster()?;
        Ok(ClusterCampaign { setup: CampaignSetup::new(&cluster, faults, seed), cluster, part_id: None })
    }

    /// Executes the runs until one fails. The threads of `options` share the memory of `history_limits`.
    pub fn execute_runs(self, history_limits: Limits, options: &Options) -> Result<FinishedRuns, SettingError> {
        let ClusterCampaign { cluster, setup, part_id } = self;
        let (mut target, threads) = (setup.build_target(cluster)?, options.thread_count());
        target.limits = history_limits;
        // Every thread may check a history at once, while its simulation still holds its memory.
        target.limits.memory_bytes /= 2 * threads as u64;
        target.limits.deadline = options.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let (mut campaign, mut first_run) = (setup.to_campaign(), 0);
        if let Some(id) = part_id {
            let run_count = setup.runs.unwrap_or(0);
            if id.part_count > run_count {
                return Err(SettingError::new(
                    "part",
                    format!("must be K/N with N at most the {run_count} runs, got {id}"),
                ));
            }
            let range = id.get_run_range(run_count);
            (first_run, campaign.runs) = (range.start, Some(range.end));
        }
        let CampaignResults { outcome, runs, simulated_time, event_count, stats, elapsed, .. } =
            campaign.run_from(first_run, &target, options);
        let (stop, failure) = match outcome {
            CampaignOutcome::Passed => (None, None),
            CampaignOutcome::Stopped(run_index, stop) => (Some((run_index, stop.to_string())), None),
            CampaignOutcome::Failed(run_index, failure) => (None, Some((run_index, failure))),
        };
        let seconds = elapsed.as_secs_f64();
        let summary = RunSummary {
            runs,
            simulated_micros: simulated_time,
            events: event_count,
            seconds,
            threads,
            stats,
            stop,
            failure: None,
        };
        // After the runs have ended, an interrupt only ends the shrinking, so it must not stop the history checker.
        (target.limits.interrupt, target.limits.deadline) = Default::default();
        Ok(FinishedRuns { result: CampaignResult { setup, summary, trace: None, target, part_id }, failure })
    }
}

impl CampaignResult {
    /// Repeats the runs without their mutations, and returns the statistics. That is done only for a whole campaign that
    /// passed with no time limit in `options`, and whose mutations affect only availability.
    pub fn run_unmutated_baseline(&self, history_limits: Limits, options: &Options) -> Option<RunStats> {
        let mut cluster = self.get_cluster().clone();
        let mutations = std::mem::take(&mut cluster.settings.mutations);
        let is_whole_pass =
            self.get_verdict() == Verdict::Valid && self.part_id.is_none() && options.time_limit.is_none();
        if !is_whole_pass || mutations.is_empty() || mutations.iter().any(|mutation| mutation.breaks_safety()) {
            return None;
        }
        let campaign = ClusterCampaign { cluster, setup: self.setup.clone(), part_id: None };
        let summary = campaign.execute_runs(history_limits, options).ok()?.result.summary;
        (summary.runs == self.summary.runs && summary.stop.is_none()).then_some(summary.stats)
    }
}

impl FinishedRuns {
    /// Returns whether [`into_result`](Self::into_result) will shrink a failure.
    pub fn needs_shrinking(&self) -> bool {
        self.failure.is_some() && self.result.setup.shrinks
    }

    /// Shrinks and replays the failing run, if there is one, and records its history in `notation`. The time limit of
    /// `options` does not apply. A failure whose replay would exceed the memory limit has no trace.
    pub fn into_result(self, notation: Notation, options: &Options) -> CampaignResult {
        let FinishedRuns { mut result, failure } = self;
        let Some((run_index, failure)) = failure else { return result };
        let target = &result.target;
        let to_script = |plan| TimedScript::from_plan(target.cluster(), plan, Some(failure.property));
        let generate_plan = || result.setup.to_campaign().plan(target, run_index);
        let mut script = to_script(generate_plan().resolve_faults(target));
        let original_size = script.count_operations_and_faults();
        if result.setup.shrinks {
            drop(script);
            script =
                to_script(shrink(target, generate_plan(), &failure, &Options { time_limit: None, ..options.clone() }));
        }
        let sizes = [original_size, script.count_operations_and_faults()];
        let replay_options = ReplayOptions { notation, records_events: true, limits: target.limits.clone() };
        let trace = script
            .run_with_limits(&replay_options, &Options { memory_limit: options.memory_limit, ..Options::default() });
        let mut failed_run = FailedRun { run_index, sizes, script: String::new(), untraced: None };
        if let Some(stop) = trace.stop {
            let (property, reason) = (failure.property.into(), stop.to_string());
            failed_run.untraced = Some(UntracedFailure { property, explanation: failure.explanation, reason });
        } else {
            let Counterexample { trace, script } = AnyScript::Timed(script).build_counterexample(trace);
            (result.trace, failed_run.script) = (Some(trace), script);
        }
        result.summary.failure = Some(failed_run);
        result
    }
}
