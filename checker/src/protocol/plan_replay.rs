//! Replays the plan of a simulated run, and builds its trace.

use super::actor_steps::{Wording, name_step};
use super::simulated_system::{Cause, HandlerCall, SimulatedSystem};
use super::trace_builder::TraceBuilder;
use crate::StopReason;
use crate::actors::{Checkable, Observer, System};
use crate::fuzz::{Fault, Nemesis, Plan};
use crate::limits::LimitMonitor;
use crate::simulation::{Action, Micros, RunError};
use crate::trace::{Divergence, NoCommand, StepName, TraceReport, Violation};
use std::sync::{Mutex, PoisonError};

/// The number of steps whose names a script keeps beside its plan.
const MAX_SAVED_STEPS: usize = 2000;

struct PlanTracer<'a, A: Checkable> {
    wording: &'a Wording<A>,
    builder: TraceBuilder,
    /// The faults that are not yet in the trace.
    faults: &'a [Fault<NoCommand>],
    names: Vec<StepName>,
}

impl<A: Checkable> PlanTracer<'_, A> {
    fn add_name(&mut self, name: StepName) {
        self.names.extend((self.names.len() < MAX_SAVED_STEPS).then_some(name));
    }

    /// Adds the faults up to `time`. Crashes and restarts are omitted, because they are also handler calls.
    fn add_faults(&mut self, time: Micros) {
        let faults = self.faults.split_off(..self.faults.partition_point(|fault| fault.at <= time)).unwrap_or_default();
        for fault in faults.iter().filter(|fault| !matches!(fault.action, Action::Crash(_) | Action::Restart(_))) {
            let text = fault.action.describe_action(|id| (self.wording.name_actor)(&id));
            self.builder.begin_step(Some(fault.at), None, format!("fault: {text}"));
            self.add_name(StepName::new(fault.action.to_string(), None));
        }
    }

    fn add_call(&mut self, HandlerCall { time, actor, cause, sent, states, has_changed }: HandlerCall<A>) {
        let is_first_start = time == 0 && matches!(cause, Cause::Start);
        if sent.is_empty()
            && (is_first_start || !has_changed && !matches!(cause, Cause::Input(crate::actors::Input::Message(..))))
        {
            return;
        }
        if !is_first_start {
            self.add_faults(time);
        }
        let mut begin_step = |text: &str| {
            self.builder.begin_step(Some(time), Some(actor.into()), text.into());
            StepName::new(format!("{} {text}", usize::from(actor)), None)
        };
        let name = match &cause {
            Cause::Start => begin_step("starts"),
            Cause::Crash => begin_step("crashes"),
            Cause::Input(input) => {
                self.wording.begin_step(&mut self.builder, Some(time), actor, input);
                name_step(actor, input)
            }
        };
        self.add_name(name);
        self.builder.set_state((self.wording.describe_state)(states[usize::from(actor)]));
        sent.iter()
            .for_each(|(to, message)| self.builder.add_message([actor, *to], (self.wording.describe_message)(message)));
    }
}

/// Runs `plan`, whose faults have fixed times. Returns its trace and the names of its first steps.
pub(super) fn replay_plan<A: Checkable, O: Observer<A::Msg>>(
    system: &System<A, O>,
    wording: &Wording<A>,
    plan: &Plan<NoCommand>,
    monitor: &LimitMonitor,
) -> Result<(TraceReport, Vec<StepName>), StopReason> {
    let builder = wording.start_trace(system.build_initial_state().states().into_iter());
    let tracer = Mutex::new(PlanTracer { wording, builder, faults: &plan.faults, names: Vec::new() });
    let add_call = |call: HandlerCall<A>| tracer.lock().unwrap_or_else(PoisonError::into_inner).add_call(call);
    let target = SimulatedSystem::new(system, Nemesis::new(0), plan.duration, Some(&add_call));
    let run = plan.run_simulation(&target, &|| monitor.poll_limits());
    let (error, history) = (run.error, run.stats.history);
    drop(target);
    let PlanTracer { mut builder, names, .. } = tracer.into_inner().unwrap_or_else(PoisonError::into_inner);
    builder.trace.history = history;
    builder.trace.violation = match error {
        Some(RunError::Stopped(stop)) => return Err(stop),
        Some(RunError::Failed(failure)) => {
            Some(Violation { property: failure.property.into(), explanation: failure.explanation })
        }
        None => None,
    };
    Ok((builder.finish_trace(), names))
}

/// Returns the first of the `saved` steps that differs from the `actual` ones.
pub(super) fn find_divergence(saved: &[String], actual: &[StepName]) -> Option<Divergence> {
    let index =
        (0..saved.len()).find(|&index| !actual.get(index).is_some_and(|name| name.matches_step(&saved[index])))?;
    let instead = actual.get(index).map_or("has ended".into(), |name| format!("has `{name}`"));
    Some(Divergence { step: index + 1, cause: format!("the script has `{}`, but the run {instead}.", saved[index]) })
}
