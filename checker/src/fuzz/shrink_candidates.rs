//! Evaluates changes to a failing plan, and keeps the first change after which the plan fails with the same anomaly.
//!
//! Most changes make the failure disappear, so threads evaluate later candidates speculatively. Only the candidates up
//! to the accepted one count toward the budget, which is measured in simulated events. So the result depends neither
//! on the thread count nor on the machine.

use super::{Fault, FuzzTarget, Plan};
use crate::StopReason;
use crate::limits::LimitMonitor;
use crate::simulation::{Failure, RunError};
use rayon::prelude::*;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The fixed part of the shrinking budget, in events. The budget adds `BUDGET_RUNS` times the failing run's event
/// count.
const BUDGET_EVENTS: u64 = 40_000_000;
const BUDGET_RUNS: u64 = 20;
/// The cost of starting a run, in events.
const STARTUP_COST_EVENTS: u64 = 200;
/// The number of candidates per thread between two checks of the budget.
const CANDIDATES_PER_THREAD: usize = 4;

pub(super) struct Shrinker<'a, S: FuzzTarget> {
    pub fuzz_target: &'a S,
    /// The last plan that failed.
    pub plan: Plan<S::Command>,
    /// The faults of `plan` as they were injected.
    pub injected_faults: Vec<Fault<S::Command>>,
    /// The number of changes that have been accepted.
    pub accepted_count: u64,
    /// The number of events in the run of `plan`.
    event_count: u64,
    property: &'static str,
    anomaly: Option<String>,
    remaining_budget: u64,
    monitor: &'a LimitMonitor<'a>,
}

/// A plan in which the property fails, and its faults as they were injected.
type FailingPlan<O> = (Plan<O>, Vec<Fault<O>>);

impl<'a, S: FuzzTarget> Shrinker<'a, S> {
    pub fn new(fuzz_target: &'a S, mut plan: Plan<S::Command>, failure: &Failure, monitor: &'a LimitMonitor) -> Self {
        let run = plan.run_simulation(fuzz_target, &|| Ok(()));
        plan.truncate_at(run.end_time);
        let (remaining_budget, property) = (BUDGET_EVENTS + BUDGET_RUNS * run.event_count, failure.property);
        let (anomaly, injected_faults, event_count) = (run.anomaly, run.injected_faults, run.event_count);
        Shrinker {
            fuzz_target,
            plan,
            injected_faults,
            accepted_count: 0,
            event_count,
            property,
            anomaly,
            remaining_budget,
            monitor,
        }
    }

    pub fn is_budget_exhausted(&self) -> bool {
        self.remaining_budget == 0 || self.monitor.poll_limits().is_err()
    }

    /// Applies `change` if the changed plan still fails, and returns whether the change was applied.
    pub fn try_change(&mut self, change: impl Fn(&mut Plan<S::Command>) + Sync) -> bool {
        self.try_changes([()], |plan, ()| change(plan)).is_some()
    }

    /// Applies the first of `changes` with which the plan still fails, and returns that change.
    pub fn try_changes<C: Sync>(
        &mut self,
        changes: impl IntoIterator<Item = C>,
        apply: impl Fn(&mut Plan<S::Command>, &C) + Sync,
    ) -> Option<C> {
        // A run's memory grows with its event count, so long runs are not executed in parallel.
        let threads = rayon::current_num_threads().min((BUDGET_EVENTS / self.event_count.max(1)) as usize);
        let mut changes = changes.into_iter().peekable();
        while changes.peek().is_some() && !self.is_budget_exhausted() {
            let batch: Vec<_> =
                changes.by_ref().take(if threads > 1 { threads * CANDIDATES_PER_THREAD } else { 1 }).collect();
            let (next, lowest_failing) = (AtomicUsize::new(0), AtomicUsize::new(batch.len()));
            let take_next = || {
                let index = Some(next.fetch_add(1, Relaxed)).filter(|&index| index < lowest_failing.load(Relaxed))?;
                let is_superseded = || index > lowest_failing.load(Relaxed);
                let (event_count, failing) = self.evaluate_candidate(|plan| apply(plan, &batch[index]), is_superseded);
                lowest_failing.fetch_min(if failing.is_some() { index } else { usize::MAX }, Relaxed);
                Some((index, event_count, failing))
            };
            let workers = (0..threads.clamp(1, batch.len())).into_par_iter();
            let mut tried: Vec<_> = workers.flat_map_iter(|_| std::iter::from_fn(take_next)).collect();
            tried.sort_by_key(|&(index, ..)| index);
            for (change, (_, event_count, failing)) in batch.into_iter().zip(tried) {
                if self.remaining_budget == 0 {
                    return None;
                }
                self.remaining_budget = self.remaining_budget.saturating_sub(event_count);
                if let Some(failing) = failing {
                    ((self.plan, self.injected_faults), self.event_count) = (failing, event_count);
                    self.accepted_count += 1;
                    return Some(change);
                }
            }
        }
        None
    }

    /// Runs the plan with `change` applied, unless the plan is unchanged. Returns
    /// `(cost in events, the plan if it still fails)`.
    fn evaluate_candidate(
        &self,
        change: impl FnOnce(&mut Plan<S::Command>),
        is_superseded: impl Fn() -> bool,
    ) -> (u64, Option<FailingPlan<S::Command>>) {
        let Ok(mut plan) = self.monitor.reserve_memory(self.plan.get_size_bytes(), || self.plan.clone()) else {
            return (self.event_count + STARTUP_COST_EVENTS, None);
        };
        change(&mut plan);
        if plan == self.plan {
            return (0, None);
        }
        let check_limits = || if is_superseded() { Err(StopReason::Interrupted) } else { self.monitor.poll_limits() };
        let run = plan.run_simulation(self.fuzz_target, &check_limits);
        let cost = run.event_count + STARTUP_COST_EVENTS + plan.commands.len() as u64;
        let fails = matches!(run.error, Some(RunError::Failed(failure)) if failure.property == self.property)
            && run.anomaly == self.anomaly;
        plan.truncate_at(run.end_time);
        (cost, fails.then_some((plan, run.injected_faults)))
    }
}
