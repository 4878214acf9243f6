//! Executes a plan on a fuzz target.

use super::{Fault, FuzzTarget, Plan, ScheduledCommand, TargetSelector, TargetSimulator, Trigger, TriggerTime};
use crate::StopReason;
use crate::simulation::{Action, Micros, NEVER, RunError, Simulator};
use stateright::actor::Id;
use std::collections::BTreeMap;

/// A run whose commands and faults are generated as it reaches them.
pub struct StreamedRun<'a, S: FuzzTarget + ?Sized> {
    /// The plan of the run, whose own commands and faults are ignored.
    pub plan: Plan<S::Command>,
    /// The workload, sorted by time.
    pub commands: Box<dyn Iterator<Item = ScheduledCommand<S::Command>> + 'a>,
    /// The faults, sorted by time.
    pub faults: Box<dyn Iterator<Item = Fault<S::Command>> + 'a>,
    /// The invariant monitor of the run.
    pub monitor: S::Monitor,
}

/// The commands and the faults of a run.
type Inputs<'a, O> = (&'a mut dyn Iterator<Item = ScheduledCommand<O>>, &'a mut dyn Iterator<Item = Fault<O>>);

/// The result of running a plan.
#[non_exhaustive]
pub struct RunResult<S: FuzzTarget + ?Sized> {
    /// The failure or limit that ended the run, if any.
    pub error: Option<RunError>,
    /// The [anomaly](FuzzTarget::classify_failure), if the run failed.
    pub anomaly: Option<String>,
    /// The faults as they were injected, with fixed times and actors.
    pub injected_faults: Vec<Fault<S::Command>>,
    /// The simulated time at which the run ended.
    pub end_time: Micros,
    /// The number of message and timer events processed.
    pub event_count: u64,
    /// The fuzz target's statistics.
    pub stats: S::Stats,
    /// Whether the actors were [active](FuzzTarget::count_activity) during a fault, or `None` if the run had no fault or
    /// its target does not count activity.
    pub has_fault_overlap: Option<bool>,
}

impl<O: Clone> Plan<O> {
    /// Runs the plan, and returns it with each fault at its actual time and actor, truncated at the end of the run.
    pub fn resolve_faults<S: FuzzTarget<Command = O>>(self, fuzz_target: &S) -> Self {
        let run = self.run_simulation(fuzz_target, &|| Ok(()));
        let mut plan = Plan { faults: run.injected_faults, ..self };
        plan.truncate_at(run.end_time);
        plan
    }

    /// Runs the plan on `fuzz_target`. `check_limits` is called periodically, and its error stops the run.
    pub fn run_simulation<S: FuzzTarget<Command = O>>(
        &self,
        fuzz_target: &S,
        check_limits: &dyn Fn() -> Result<(), StopReason>,
    ) -> RunResult<S> {
        let inputs: Inputs<O> = (&mut self.commands.iter().cloned(), &mut self.faults.iter().cloned());
        self.run_with_inputs(fuzz_target, fuzz_target.create_monitor(), inputs, Some(Vec::new()), check_limits)
    }

    /// Runs the plan with `inputs` instead of its own. The faults are appended to `injected_faults`, unless that is `None`.
    fn run_with_inputs<S: FuzzTarget<Command = O>>(
        &self,
        fuzz_target: &S,
        monitor: S::Monitor,
        inputs: Inputs<O>,
        injected_faults: Option<Vec<Fault<O>>>,
        check_limits: &dyn Fn() -> Result<(), StopReason>,
    ) -> RunResult<S> {
        let mut system = Simulator::new(fuzz_target.actors(), monitor, &self.config, check_limits);
        let mut scheduler = FaultScheduler {
            fuzz_target,
            queue: BTreeMap::new(),
            waiting: Vec::new(),
            injected_faults,
            sequence_number: 0,
            activity_at_fault: None,
            has_fault_overlap: None,
        };
        let result = scheduler.execute_inputs(inputs, self.duration, &mut system);
        scheduler.record_overlap(&system);
        let result = result.and_then(|()| fuzz_target.finish_run(&mut system, self.heals));
        let (end_time, event_count) = (system.now(), system.event_count());
        let anomaly = if let Err(RunError::Failed(_)) = result { fuzz_target.classify_failure(&system) } else { None };
        RunResult {
            error: result.err(),
            anomaly,
            injected_faults: scheduler.injected_faults.unwrap_or_default(),
            end_time,
            event_count,
            has_fault_overlap: scheduler.has_fault_overlap,
            stats: fuzz_target.collect_stats(system),
        }
    }
}

impl<S: FuzzTarget> StreamedRun<'_, S> {
    /// Executes the run as [`Plan::run_simulation`] does, but does not list the injected faults.
    pub fn run_simulation(
        mut self,
        fuzz_target: &S,
        check_limits: &dyn Fn() -> Result<(), StopReason>,
    ) -> RunResult<S> {
        self.plan.run_with_inputs(fuzz_target, self.monitor, (&mut self.commands, &mut self.faults), None, check_limits)
    }
}

impl<S: FuzzTarget> RunResult<S> {
    /// Returns the result of a run that did not start because of `stop`.
    pub(super) fn from_stop_reason(stop: StopReason) -> Self {
        let (anomaly, injected_faults, stats) = Default::default();
        RunResult {
            error: Some(RunError::Stopped(stop)),
            anomaly,
            injected_faults,
            end_time: 0,
            event_count: 0,
            stats,
            has_fault_overlap: None,
        }
    }
}

/// The queue of pending faults and recoveries.
struct FaultScheduler<'p, S: FuzzTarget> {
    fuzz_target: &'p S,
    /// The pending actions, keyed by `(time, sequence number)`.
    queue: BTreeMap<(Micros, u64), PendingFault<S::Command>>,
    /// Each awaited trigger, with the key of its entry in `queue`. The time in that key is the trigger's deadline.
    waiting: Vec<(Trigger, (Micros, u64))>,
    injected_faults: Option<Vec<Fault<S::Command>>>,
    sequence_number: u64,
    /// The count of activity after the last action, if a fault was active then.
    activity_at_fault: Option<u64>,
    has_fault_overlap: Option<bool>,
}

struct PendingFault<O> {
    /// The fault. Once it has been injected, its `start` and `action` are those of its recovery.
    fault: Fault<O>,
    target: usize,
    is_recovery: bool,
}

impl<S: FuzzTarget> FaultScheduler<'_, S> {
    fn execute_inputs(
        &mut self,
        (commands, faults): Inputs<S::Command>,
        duration: Micros,
        system: &mut TargetSimulator<S>,
    ) -> Result<(), RunError> {
        let (mut commands, mut faults) = (commands.peekable(), faults.peekable());
        let mut leader = 0;
        loop {
            let next_command = commands.peek().map_or(NEVER, |command| command.at);
            let next_fault = faults.peek().map_or(NEVER, |fault| fault.at);
            let next_pending = self.queue.first_key_value().map_or(NEVER, |((time, _), _)| *time);
            let time = next_command.min(next_fault).min(next_pending).min(duration);
            let fired_triggers = system.run_until(time)?;
            if !fired_triggers.is_empty() {
                fired_triggers
                    .into_iter()
                    .for_each(|(source, trigger)| self.handle_trigger(system.now(), source, trigger));
            } else if time == duration {
                system.awaited_triggers.clear();
                return Ok(());
            } else if let Some(command) = commands.next_if(|command| command.at == time) {
                system.apply_action(&Action::Command(command.to, command.command))?;
                continue;
            } else if let Some(fault) = faults.next_if(|fault| fault.at == time) {
                leader = self.fuzz_target.find_leader(system).map_or(leader, usize::from);
                let target = if fault.target == TargetSelector::First { 0 } else { leader };
                self.schedule_fault(time, fault.start, PendingFault { fault, target, is_recovery: false });
            } else {
                self.apply_next_fault(system)?;
            }
            system.awaited_triggers.clear();
            system.awaited_triggers.extend(self.waiting.iter().map(|(trigger, _)| trigger.event_name));
        }
    }

    fn schedule_fault(&mut self, now: Micros, trigger_time: TriggerTime, pending: PendingFault<S::Command>) {
        self.sequence_number += 1;
        let key =
            (now + trigger_time.trigger.map_or(trigger_time.delay, |trigger| trigger.timeout), self.sequence_number);
        self.waiting.extend(trigger_time.trigger.map(|trigger| {
            (
                Trigger {
                    source: trigger.source.map(|id| self.fuzz_target.resolve_actor_id(id, pending.target)),
                    ..trigger
                },
                key,
            )
        }));
        self.queue.insert(key, pending);
    }

    fn handle_trigger(&mut self, now: Micros, source: Id, name: &str) {
        let is_match = |(trigger, _): &mut (Trigger, _)| {
            trigger.event_name == name && trigger.source.is_none_or(|expected_source| expected_source == source)
        };
        for (_, key) in self.waiting.extract_if(.., is_match).collect::<Vec<_>>() {
            let mut pending = self.queue.remove(&key).expect("every pending fault has a deadline");
            if !pending.is_recovery && pending.fault.target == TargetSelector::TriggerSource {
                pending.target = source.into();
            }
            // Fixed actions run before the events of the same time, so this action must run strictly later.
            let delay = pending.fault.start.delay.max(1);
            self.schedule_fault(now, TriggerTime { trigger: None, delay }, pending);
        }
    }

    fn apply_next_fault(&mut self, system: &mut TargetSimulator<S>) -> Result<(), RunError> {
        let (key, pending) = self.queue.pop_first().expect("an event is scheduled");
        let has_timed_out = self.waiting.extract_if(.., |(_, waiting)| *waiting == key).count() > 0;
        if has_timed_out && !pending.is_recovery {
            return Ok(());
        }
        let PendingFault { fault, target, .. } = pending;
        let action = fault.action.map_ids(|id| self.fuzz_target.resolve_actor_id(id, target));
        if let Some((start, action)) = fault.recovery {
            let fault = Fault { start, ..Fault::at_fixed_time(fault.at, action) };
            self.schedule_fault(system.now(), start, PendingFault { fault, target, is_recovery: true });
        }
        if let Some(faults) = &mut self.injected_faults {
            faults.push(Fault::at_fixed_time(system.now(), action.clone()));
        }
        self.record_overlap(system);
        let result = system.apply_action(&action);
        if let Some(activity) = self.fuzz_target.count_activity(system) {
            let is_active = matches!(action, Action::Command(..)) || system.has_active_fault();
            self.activity_at_fault = is_active.then_some(activity);
            self.has_fault_overlap.get_or_insert(false);
        }
        result
    }

    /// Records whether the actors have been active since the last action, during a fault.
    fn record_overlap(&mut self, system: &TargetSimulator<S>) {
        if self.activity_at_fault.is_some() && self.fuzz_target.count_activity(system) > self.activity_at_fault {
            self.has_fault_overlap = Some(true);
        }
    }
}
