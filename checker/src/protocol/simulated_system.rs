//! A system of actors as a fuzz target, which checks the system's own properties.

use super::simulated_actor::{SimulatedActor, SimulatedMessage, SimulatedState};
use crate::actors::{Checkable, HISTORY_HAS_EVIDENCE, HISTORY_IS_VALID, Input, Observer, System};
use crate::fuzz::{FuzzTarget, Nemesis, Plan, Random, TargetSimulator};
use crate::panics;
use crate::property_set::PropertyMask;
use crate::simulation::{Action, Failure, InvariantMonitor, Micros, RunError};
use crate::trace::{NoCommand, Violation};
use smallvec::SmallVec;
use stateright::Expectation;
use stateright::actor::Id;
use std::borrow::Cow;
use std::ops::AddAssign;

/// The part of a run's duration for which it continues after its faults have ended.
const RECOVERY_DIVISOR: Micros = 4;

/// One handler call of a traced run.
pub(super) struct HandlerCall<'a, A: Checkable> {
    pub time: Micros,
    pub actor: Id,
    pub cause: Cause<A>,
    /// The messages and observer events, with their recipients.
    pub sent: Vec<(Id, A::Msg)>,
    /// Every actor's state after the call.
    pub states: &'a [&'a A::State],
    pub has_changed: bool,
}

pub(super) enum Cause<A: Checkable> {
    Input(Input<A>),
    Start,
    Crash,
}

pub(super) type Tracer<'a, A> = &'a (dyn Fn(HandlerCall<A>) + Sync);

pub(super) struct SimulatedSystem<'a, A: Checkable, O> {
    system: &'a System<A, O>,
    actors: Vec<SimulatedActor<'a, A>>,
    nemesis: Nemesis<NoCommand>,
    duration: Micros,
    tracer: Option<Tracer<'a, A>>,
}

/// The witnesses that some runs reached, and the clients' history of the last traced run.
#[derive(Default)]
pub(super) struct RunSummary {
    pub witnesses: PropertyMask,
    pub history: Option<String>,
}

#[expect(clippy::suspicious_op_assign_impl, reason = "the sum of two sets of witnesses is their union")]
impl AddAssign for RunSummary {
    fn add_assign(&mut self, other: Self) {
        self.witnesses |= other.witnesses;
    }
}

pub(super) struct PropertyMonitor<'a, A: Checkable, O> {
    system: &'a System<A, O>,
    tracer: Option<Tracer<'a, A>>,
    observer: O,
    /// The properties to evaluate after each change. A history is too long for that, and is checked at the end.
    undiscovered: PropertyMask,
    witnesses: PropertyMask,
    /// The number of handler calls that changed a state or sent an observer event.
    activity_count: u64,
    /// Whether the present handler call has done either.
    has_changed: bool,
    /// Whether each actor was crashed after its last handler call, or `None` before it has started.
    was_crashed: Vec<Option<bool>>,
    cause: Option<Cause<A>>,
    sent: Vec<(Id, A::Msg)>,
}

impl<'a, A: Checkable, O: Observer<A::Msg>> SimulatedSystem<'a, A, O> {
    /// Creates a target whose plans last `duration`. Any `tracer` receives each handler call.
    pub fn new(
        system: &'a System<A, O>,
        nemesis: Nemesis<NoCommand>,
        duration: Micros,
        tracer: Option<Tracer<'a, A>>,
    ) -> Self {
        let is_traced = tracer.is_some();
        let actors = system.actors.iter().enumerate().map(|(index, actor)| SimulatedActor {
            actor,
            id: index.into(),
            is_traced,
        });
        SimulatedSystem { system, actors: actors.collect(), nemesis, duration, tracer }
    }

    fn get_property_mask(&self, name: &str) -> PropertyMask {
        self.system.properties.iter().position(|property| property.name == name).map_or(0, |index| 1 << index)
    }
}

impl<'a, A: Checkable, O: Observer<A::Msg>> InvariantMonitor<SimulatedActor<'a, A>> for PropertyMonitor<'a, A, O> {
    fn on_event(
        &mut self,
        _: Micros,
        _: &[Cow<SimulatedState<A>>],
        from: Id,
        event: SimulatedMessage<A>,
    ) -> Result<(), Failure> {
        match event {
            SimulatedMessage::Message(event) => {
                self.witnesses |= self.system.dispatch_event(&mut self.observer, from, &event);
                self.has_changed = true;
            }
            SimulatedMessage::Changed => self.has_changed = true,
            SimulatedMessage::Handled(input) => self.cause = Some(input.map_or(Cause::Start, Cause::Input)),
            SimulatedMessage::Sent(to, message) => self.sent.push((to, message)),
        }
        Ok(())
    }

    fn check_step(&mut self, time: Micros, states: &[Cow<SimulatedState<A>>], actor: Id) -> Result<(), Failure> {
        let is_crashed = Some(states[usize::from(actor)].is_crashed);
        let has_started_or_crashed =
            std::mem::replace(&mut self.was_crashed[usize::from(actor)], is_crashed) != is_crashed;
        self.activity_count += u64::from(self.has_changed && !has_started_or_crashed);
        let has_changed = std::mem::take(&mut self.has_changed) || has_started_or_crashed;
        let states: SmallVec<_, 16> = states.iter().map(|simulated| &simulated.state).collect();
        if let Some(tracer) = self.tracer
            && let Some(cause) = self.cause.take().or(has_started_or_crashed.then_some(Cause::Crash))
        {
            tracer(HandlerCall {
                time,
                actor,
                cause,
                sent: std::mem::take(&mut self.sent),
                states: &states,
                has_changed,
            });
        }
        // The observer is complete only once the last actor has started.
        if !has_changed || self.was_crashed.last() == Some(&None) {
            return Ok(());
        }
        let discovered = self.system.check_properties(&states, &self.observer, self.undiscovered);
        (self.witnesses, self.undiscovered) = (self.witnesses | discovered, self.undiscovered & !discovered);
        let mut properties = self.system.properties.iter().enumerate();
        match properties
            .find(|(index, property)| discovered & 1 << index != 0 && property.expectation == Expectation::Always)
        {
            Some((_, property)) => Err(Failure {
                property: property.name,
                explanation: Violation::from_property(property.name).explanation,
            }),
            None => Ok(()),
        }
    }
}

impl<'a, A: Checkable, O: Observer<A::Msg>> FuzzTarget for SimulatedSystem<'a, A, O> {
    type Actor = SimulatedActor<'a, A>;
    type Command = NoCommand;
    type Monitor = PropertyMonitor<'a, A, O>;
    type Stats = RunSummary;

    fn actors(&self) -> &[Self::Actor] {
        &self.actors
    }

    /// No actor is known to be the leader, so a fault's ids are already those of its actors.
    fn resolve_actor_id(&self, id: Id, _: usize) -> Id {
        id
    }

    fn create_monitor(&self) -> Self::Monitor {
        PropertyMonitor {
            system: self.system,
            tracer: self.tracer,
            observer: self.system.observer.clone(),
            undiscovered: !(self.get_property_mask(HISTORY_IS_VALID) | self.get_property_mask(HISTORY_HAS_EVIDENCE)),
            witnesses: 0,
            activity_count: 0,
            has_changed: false,
            was_crashed: vec![None; self.actors.len()],
            cause: None,
            sent: Vec::new(),
        }
    }

    fn generate_plan(&self, rng: &mut Random) -> Plan<NoCommand> {
        self.nemesis.generate_plan(rng, self.duration)
    }

    fn estimate_plan_bytes(&self) -> u64 {
        self.nemesis.estimate_plan_bytes(self.duration)
    }

    fn count_activity(&self, simulator: &TargetSimulator<Self>) -> Option<u64> {
        Some(simulator.monitor.activity_count)
    }

    fn finish_run(&self, simulator: &mut TargetSimulator<Self>, heals: bool) -> Result<(), RunError> {
        if heals {
            simulator.apply_action(&Action::<NoCommand>::Heal)?;
            simulator.run_until(simulator.now() + simulator.now() / RECOVERY_DIVISOR)?;
        }
        let monitor = &mut simulator.monitor;
        let check = panics::catch_panic(|| monitor.observer.check_history());
        let check = check
            .map_err(|error| Failure { property: "panic", explanation: Violation::from_panic(&error).explanation })?;
        let Some(check) = check else { return Ok(()) };
        monitor.witnesses |= if check.has_evidence { self.get_property_mask(HISTORY_HAS_EVIDENCE) } else { 0 };
        match (check.anomaly, check.stop) {
            _ if self.get_property_mask(HISTORY_IS_VALID) == 0 => Ok(()),
            (Some(explanation), _) => Err(Failure { property: HISTORY_IS_VALID, explanation }.into()),
            (None, stop) => stop.map_or(Ok(()), |stop| Err(RunError::Stopped(stop))),
        }
    }

    fn collect_stats(&self, simulator: TargetSimulator<Self>) -> RunSummary {
        let PropertyMonitor { observer, witnesses, .. } = simulator.monitor;
        let check = self.tracer.and_then(|_| panics::catch_panic(|| observer.check_history()).ok()?);
        RunSummary { witnesses, history: check.map(|check| check.text) }
    }
}
