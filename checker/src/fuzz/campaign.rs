//! Executes many fuzzing runs in parallel, with the same result as executing them in order.

use super::{FuzzTarget, Plan, Random, RunResult};
use crate::limits::LimitMonitor;
use crate::simulation::{Failure, Micros, RunError};
use crate::{Options, StopReason};
use rand::{RngExt, SeedableRng};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The seed and the number of runs of a fuzzing campaign.
#[derive(Clone, Copy, Debug)]
pub struct Campaign {
    /// The seed of the first run, from which the other runs' seeds are derived.
    pub seed: u64,
    /// The number of runs. If `None`, the campaign continues until its time limit.
    pub runs: Option<u64>,
}

/// The results of a campaign. Its statistics cover its first `runs` runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CampaignResults<T> {
    /// How the campaign ended.
    pub outcome: CampaignOutcome,
    /// The number of runs that were checked, including the one that failed.
    pub runs: u64,
    /// The total simulated time of the checked runs.
    pub simulated_time: Micros,
    /// The total number of message and timer events of the checked runs.
    pub event_count: u64,
    /// The fuzz target's statistics.
    pub stats: T,
    /// The campaign's wall-clock duration.
    pub elapsed: Duration,
}

/// How a campaign ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CampaignOutcome {
    /// Every requested run passed.
    Passed,
    /// The run with the given zero-based index is the first that failed.
    Failed(u64, Failure),
    /// A limit stopped the run with the given index before its verdict. All earlier runs passed. With
    /// [`StopReason::NoFaultOverlap`], all runs passed but prove nothing.
    Stopped(u64, StopReason),
}

/// Merges run results in run order, and buffers those that complete out of order.
struct ResultCollector<S: FuzzTarget> {
    first_run: u64,
    /// The maximum of the merged runs' [`RunResult::has_fault_overlap`].
    has_fault_overlap: Option<bool>,
    results: CampaignResults<S::Stats>,
    out_of_order: BTreeMap<u64, RunResult<S>>,
}

impl Campaign {
    /// Returns the seed of the run with index `run`. A campaign with that seed executes the same run first.
    pub fn get_run_seed(&self, run: u64) -> u64 {
        let mut rng = Random::seed_from_u64(self.seed);
        rng.set_stream(run);
        // The seed is limited to 53 bits, because JSON parsers may store numbers as doubles.
        if run == 0 { self.seed } else { rng.random::<u64>() >> 11 }
    }

    /// Generates the plan of the run with index `run`.
    pub fn plan<S: FuzzTarget>(&self, fuzz_target: &S, run: u64) -> Plan<S::Command> {
        fuzz_target.generate_plan(&mut Random::seed_from_u64(self.get_run_seed(run)))
    }

    /// Executes the campaign's runs until one fails.
    pub fn run<S: FuzzTarget>(&self, fuzz_target: &S, options: &Options) -> CampaignResults<S::Stats> {
        self.run_from(0, fuzz_target, options)
    }

    /// Executes the runs from index `first_run` until one fails. Runs keep their indices and their seeds.
    pub fn run_from<S: FuzzTarget>(
        &self,
        first_run: u64,
        fuzz_target: &S,
        options: &Options,
    ) -> CampaignResults<S::Stats> {
        let monitor = LimitMonitor::with_headroom(options);
        let (next, lowest_error_index) = (AtomicU64::new(first_run), AtomicU64::new(u64::MAX));
        let (outcome, stats) = (CampaignOutcome::Passed, S::Stats::default());
        let results =
            CampaignResults { outcome, runs: 0, simulated_time: 0, event_count: 0, stats, elapsed: Duration::ZERO };
        let collector = Mutex::new(ResultCollector::<S> {
            first_run,
            has_fault_overlap: None,
            results,
            out_of_order: BTreeMap::new(),
        });
        let work = || loop {
            let run_index = next.fetch_add(1, Relaxed);
            if run_index >= self.runs.unwrap_or(u64::MAX).min(lowest_error_index.load(Relaxed)) {
                return;
            }
            let check_limits = || {
                if run_index > lowest_error_index.load(Relaxed) {
                    Err(StopReason::Interrupted)
                } else {
                    monitor.poll_limits()
                }
            };
            let mut run = self
                .execute_run(fuzz_target, run_index, &monitor, &check_limits)
                .unwrap_or_else(RunResult::from_stop_reason);
            run.injected_faults = Vec::new();
            // A short run may end before it first checks the limits.
            run.error = run.error.or_else(|| monitor.check_time().err().map(RunError::Stopped));
            if run.error.is_some() {
                lowest_error_index.fetch_min(run_index, Relaxed);
            }
            let mut collector = collector.lock().expect("no thread panics while it holds the lock");
            collector.add_result(run_index, run);
            monitor.report_progress(collector.results.runs, None);
        };
        options.run_in_pool(|| rayon::broadcast(|_| work()));
        let ResultCollector { mut results, has_fault_overlap, .. } =
            collector.into_inner().expect("no thread panics while it holds the lock");
        if self.runs.is_none()
            && results.runs > 0
            && matches!(results.outcome, CampaignOutcome::Stopped(_, StopReason::TimeLimit))
        {
            results.outcome = CampaignOutcome::Passed;
        }
        if results.outcome == CampaignOutcome::Passed && has_fault_overlap == Some(false) {
            results.outcome = CampaignOutcome::Stopped(first_run + results.runs, StopReason::NoFaultOverlap);
        }
        CampaignResults { elapsed: monitor.elapsed(), ..results }
    }

    /// Executes the run at `run_index`, streamed if `fuzz_target` asks for that. Fails if its plan does not fit in memory.
    fn execute_run<S: FuzzTarget>(
        &self,
        fuzz_target: &S,
        run_index: u64,
        monitor: &LimitMonitor,
        check_limits: &dyn Fn() -> Result<(), StopReason>,
    ) -> Result<RunResult<S>, StopReason> {
        if let Some(bytes) = fuzz_target.estimate_streamed_bytes() {
            let rng = &mut Random::seed_from_u64(self.get_run_seed(run_index));
            let run = monitor
                .reserve_memory(bytes, || fuzz_target.stream_run(rng))?
                .run_simulation(fuzz_target, check_limits);
            if !matches!(run.error, Some(RunError::Failed(_))) {
                return Ok(run);
            }
        }
        let plan = monitor.reserve_memory(fuzz_target.estimate_plan_bytes(), || self.plan(fuzz_target, run_index))?;
        Ok(plan.run_simulation(fuzz_target, check_limits))
    }
}

impl<S: FuzzTarget> ResultCollector<S> {
    fn add_result(&mut self, run_index: u64, run: RunResult<S>) {
        let results = &mut self.results;
        self.out_of_order.insert(run_index, run);
        while results.outcome == CampaignOutcome::Passed
            && let Some((next_index, run)) = self.out_of_order.remove_entry(&(self.first_run + results.runs))
        {
            match run.error {
                Some(RunError::Stopped(stop)) => {
                    results.outcome = CampaignOutcome::Stopped(next_index, stop);
                    break;
                }
                Some(RunError::Failed(failure)) => results.outcome = CampaignOutcome::Failed(next_index, failure),
                None => {}
            }
            results.runs += 1;
            self.has_fault_overlap = self.has_fault_overlap.max(run.has_fault_overlap);
            results.simulated_time += run.end_time;
            results.event_count += run.event_count;
            results.stats += run.stats;
        }
        // A failure is reported even if a limit stopped a run with a lower index.
        if let CampaignOutcome::Stopped(..) = results.outcome
            && let Some((&run_index, failure)) =
                self.out_of_order.iter().find_map(|(run_index, run)| match &run.error {
                    Some(RunError::Failed(failure)) => Some((run_index, failure)),
                    _ => None,
                })
        {
            results.outcome = CampaignOutcome::Failed(run_index, failure.clone());
        }
    }
}
