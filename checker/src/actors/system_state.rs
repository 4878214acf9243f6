//! The reference semantics, with no interning and no memoisation of handlers.

use super::actor_state::{ActorState, HandlerResult, Input};
use super::links::{LinkStates, get_link, is_next_on_link, sort_messages};
use super::system::Condition;
use super::{Checkable, Observer, System};
use crate::PanicError;
use crate::property_set::IndexedProperties;
use crate::property_set::{PropertyMask, STEP_OVERFLOW};
use crate::{Finding, NetworkKind, Trace, panics};
use derive_where::derive_where;
use stateright::actor::{Envelope, Id};
use stateright::{Expectation, Model, Property};
use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fmt;

/// A step that exceeds this many messages in flight, or `MAX_INTERLEAVINGS` intermediate states, is treated as
/// non-terminating.
pub(super) const MAX_IN_FLIGHT: usize = 64;
pub(super) const MAX_INTERLEAVINGS: usize = 1 << 20;

/// The state of a whole [`System`] between two steps.
#[derive_where(Clone, PartialEq, Eq, Hash; O)]
pub struct SystemState<A: Checkable, O> {
    pub(super) actor_states: Vec<ActorState<A>>,
    pub(super) observer: O,
    pub(super) links: LinkStates<A::Msg>,
}

/// One action and the outcome of each message that it caused. Messages that are not listed were lost.
#[derive_where(Clone, Debug, PartialEq, Eq)]
pub struct Step<A: Checkable> {
    /// The action or held-message delivery that begins the step.
    pub start: Start<A>,
    /// The messages that are delivered after `start`, in order.
    pub delivered: Vec<Envelope<A::Msg>>,
    /// The messages that are held for later steps.
    pub held: Vec<Envelope<A::Msg>>,
}

/// The action or held-message delivery that begins a step.
#[derive_where(Clone, Debug, PartialEq, Eq)]
pub enum Start<A: Checkable> {
    /// An actor takes an action.
    Action(Id, Input<A>),
    /// A held message arrives.
    Release(Envelope<A::Msg>),
}

/// The output of one handler call.
#[non_exhaustive]
pub struct HandlerOutput<Msg> {
    /// Messages to actors. The caller decides whether each is delivered, held or lost.
    pub sent: Vec<Envelope<Msg>>,
    /// Observer events, which the observer has already received.
    pub events: Vec<Msg>,
    pub(super) witness_mask: PropertyMask,
}

/// A step, the witnesses that its events reached, and its final state or panic message.
pub(super) struct Transition<A: Checkable, O> {
    pub step: Step<A>,
    pub witness_mask: PropertyMask,
    pub loses_message: bool,
    pub next_state: Result<SystemState<A, O>, PanicError>,
}

impl<A: Checkable, O> SystemState<A, O> {
    /// Returns each actor's state.
    pub fn states(&self) -> Vec<&A::State> {
        self.actor_states.iter().map(|local| &local.state).collect()
    }

    /// Returns the observer's state.
    pub fn observer(&self) -> &O {
        &self.observer
    }

    /// Returns the messages that are held for later steps.
    pub fn held(&self) -> &[Envelope<A::Msg>] {
        &self.links.held
    }
}

impl<A: Checkable, O: fmt::Debug> fmt::Debug for SystemState<A, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SystemState");
        fields.field("actors", &self.states()).field("observer", &self.observer).field("held", &self.held()).finish()
    }
}

impl<A: Checkable> Input<A> {
    /// Creates the input that delivers `envelope` to its recipient.
    pub fn from_envelope(envelope: &Envelope<A::Msg>) -> Self {
        Input::Message(envelope.src, envelope.msg.clone())
    }
}

impl<A: Checkable> Start<A> {
    fn to_input(&self) -> (Id, Input<A>) {
        match self {
            Start::Action(id, input) => (*id, input.clone()),
            Start::Release(envelope) => (envelope.dst, Input::from_envelope(envelope)),
        }
    }
}

impl<A: Checkable> Step<A> {
    /// Returns `(actor, input)` for each handler call of the step, in order.
    pub fn iter_inputs(&self) -> impl Iterator<Item = (Id, Input<A>)> {
        let arrivals = self.delivered.iter().map(|envelope| (envelope.dst, Input::from_envelope(envelope)));
        [self.start.to_input()].into_iter().chain(arrivals)
    }
}

impl<A: Checkable, O: Observer<A::Msg>> System<A, O> {
    /// Returns the state in which every actor has just started.
    pub fn build_initial_state(&self) -> SystemState<A, O> {
        let mut observer = self.observer.clone();
        let locals = (0..self.actors.len()).map(Id::from).map(|id| {
            let result = ActorState::start_actor(&self.actors, id, self.network);
            result.events.iter().for_each(|event| observer.observe_event(id, event));
            result.actor_state.into_owned()
        });
        SystemState { actor_states: locals.collect(), observer, links: LinkStates::from_held(Vec::new()) }
    }

    /// Runs the handler of actor `id` for `input`, ignoring the boundary.
    pub fn handle_input(
        &self,
        system_state: &mut SystemState<A, O>,
        id: Id,
        input: &Input<A>,
    ) -> Result<HandlerOutput<A::Msg>, PanicError> {
        panics::catch_panic(|| {
            let local = &mut system_state.actor_states[usize::from(id)];
            let HandlerResult { actor_state, sent, events } = local.handle_input(&self.actors, input);
            *local = actor_state.into_owned();
            let mask =
                events.iter().fold(0, |mask, event| mask | self.dispatch_event(&mut system_state.observer, id, event));
            HandlerOutput { sent, events, witness_mask: mask }
        })
    }

    /// Returns the names of the `always` properties that do not hold in `system_state`.
    pub fn find_violations(&self, system_state: &SystemState<A, O>) -> Vec<&'static str> {
        self.list_property_names(
            self.check_properties(&system_state.states(), &system_state.observer, PropertyMask::MAX),
            Expectation::Always,
        )
    }

    /// Returns the names of the witnesses reached by the handler call that produced `system_state` and `output`.
    pub fn find_witnesses(
        &self,
        system_state: &SystemState<A, O>,
        output: &HandlerOutput<A::Msg>,
    ) -> Vec<&'static str> {
        self.list_property_names(
            output.witness_mask
                | self.check_properties(&system_state.states(), &system_state.observer, PropertyMask::MAX),
            Expectation::Sometimes,
        )
    }

    fn list_property_names(&self, mask: PropertyMask, expectation: Expectation) -> Vec<&'static str> {
        let marked = self.properties.iter().enumerate().filter(|(index, _)| mask & 1 << index != 0);
        marked.filter(|(_, property)| property.expectation == expectation).map(|(_, property)| property.name).collect()
    }

    /// Returns `(actor, input)` for each action that can be taken in `system_state`.
    pub(crate) fn list_actions(&self, system_state: &SystemState<A, O>) -> Vec<(Id, Input<A>)> {
        let actions = system_state.actor_states.iter().flat_map(|local| {
            let is_in_order = |input: &Input<A>| match input {
                Input::Send(to, message) if self.network == NetworkKind::Fifo => {
                    local.find_unsent_message(*to) == Some(message)
                }
                _ => true,
            };
            local.list_actions(self.crashes).into_iter().filter(is_in_order).map(|input| (local.id, input))
        });
        actions.collect()
    }

    /// Returns every transition from `system_state`.
    pub(super) fn list_transitions(&self, system_state: &SystemState<A, O>) -> Vec<Transition<A, O>> {
        let mut transitions = Vec::new();
        for (id, input) in self.list_actions(system_state) {
            self.enumerate_deliveries(system_state.clone(), Start::Action(id, input), &mut transitions);
        }
        let held = system_state.held();
        for index in (0..held.len()).filter(|&index| is_next_on_link(self.network, held, index)) {
            let mut system_state = system_state.clone();
            let envelope = system_state.links.held.remove(index);
            self.enumerate_deliveries(system_state, Start::Release(envelope), &mut transitions);
        }
        transitions
    }

    /// Runs one handler call of a step, and adds the messages that its links accept to the sorted `in_flight`. Returns
    /// the witnesses that its events reached.
    fn continue_step(
        &self,
        system_state: &mut SystemState<A, O>,
        (id, input): &(Id, Input<A>),
        in_flight: &mut Vec<Envelope<A::Msg>>,
    ) -> Result<PropertyMask, PanicError> {
        let mut output = self.handle_input(system_state, *id, input)?;
        if self.network == NetworkKind::Fifo {
            let (links, local) = (&mut system_state.links, &system_state.actor_states[usize::from(*id)]);
            if *input == Input::Crash {
                links.reconnect_actor(*id);
            }
            // A message cannot overtake one that `on_start` queued, so it is lost.
            let overtakes = |sent: &&Envelope<_>| {
                !matches!(input, Input::Send(..)) && local.find_unsent_message(sent.dst).is_some()
            };
            links.broken.extend(output.sent.iter().filter(overtakes).map(get_link));
            output.sent.retain(|sent| !links.broken.contains(&get_link(sent)));
        }
        in_flight.extend(output.sent);
        sort_messages(self.network, in_flight);
        Ok(output.witness_mask)
    }

    /// Runs `start`, delivers the resulting messages in every order, and adds a transition to `transitions` after each
    /// handler call.
    fn enumerate_deliveries(
        &self,
        system_state: SystemState<A, O>,
        start: Start<A>,
        transitions: &mut Vec<Transition<A, O>>,
    ) {
        let first = start.to_input();
        let step = Step { start, delivered: Vec::new(), held: Vec::new() };
        let mut queue = VecDeque::from([(system_state, Vec::new(), 0, step, first)]);
        let mut seen = HashSet::new();
        while let Some((mut system_state, mut in_flight, mask, step, call)) = queue.pop_front() {
            let mask = match self.continue_step(&mut system_state, &call, &mut in_flight) {
                Ok(new_mask) => mask | new_mask,
                Err(message) => {
                    return transitions.push(Transition {
                        step,
                        witness_mask: mask,
                        loses_message: false,
                        next_state: Err(message),
                    });
                }
            };
            let released = if let Start::Release(envelope) = &step.start { Some(envelope) } else { None };
            let delivered = released.into_iter().chain(&step.delivered);
            let copies: BTreeSet<_> =
                delivered.filter(|_| self.network == NetworkKind::Duplicating && self.delayed > 0).cloned().collect();
            if !(self.boundary)(&system_state.actor_states[usize::from(call.0)].state)
                || !seen.insert((system_state.clone(), in_flight.clone(), mask, copies.clone()))
            {
                continue;
            }
            if in_flight.len() > MAX_IN_FLIGHT || seen.len() > MAX_INTERLEAVINGS {
                let next_state = Ok(system_state);
                return transitions.push(Transition {
                    step,
                    witness_mask: STEP_OVERFLOW,
                    loses_message: true,
                    next_state,
                });
            }
            let free_slot_count = self.delayed - system_state.held().len();
            for held in LinkStates::list_holdable(self.network, (&in_flight, &Vec::from_iter(copies)), free_slot_count)
            {
                let mut system_state = system_state.clone();
                system_state.links.end_step(self.network, &in_flight, &held);
                transitions.push(Transition {
                    loses_message: held.len() < in_flight.len(),
                    step: Step { held, ..step.clone() },
                    witness_mask: mask,
                    next_state: Ok(system_state),
                });
            }
            for index in
                (0..in_flight.len()).filter(|&index| system_state.links.can_deliver(self.network, &in_flight, index))
            {
                let (mut rest, mut step) = (in_flight.clone(), step.clone());
                let envelope = rest.remove(index);
                let next = (envelope.dst, Input::from_envelope(&envelope));
                step.delivered.push(envelope);
                queue.push_back((system_state.clone(), rest, mask, step, next));
            }
        }
    }

    /// Builds the trace of `step_count` steps through `states`, which ends at `finding`.
    pub(super) fn build_trace(
        &self,
        finding: &Finding,
        states: Vec<SystemState<A, O>>,
        step_count: usize,
    ) -> Trace<SystemState<A, O>, Step<A>> {
        let actions = (0..step_count).map(|step| {
            self.find_step_between(&states[step], states.get(step + 1), (step + 1 == step_count).then_some(finding))
        });
        Trace { actions: actions.collect(), states }
    }

    /// Returns the step from `before` that leads to `after`, or that panics if `after` is `None`. If `finding` is a
    /// witness on observer events, the step must also send a matching event.
    pub(super) fn find_step_between(
        &self,
        before: &SystemState<A, O>,
        after: Option<&SystemState<A, O>>,
        finding: Option<&Finding>,
    ) -> Step<A> {
        let event_witness_index = self.properties.iter().position(|property| {
            finding == Some(&Finding::Goal(property.name)) && matches!(property.condition, Condition::Event(_))
        });
        let matching = self.list_transitions(before).into_iter().filter(|transition| {
            transition.next_state.as_ref().ok() == after
                && event_witness_index.is_none_or(|index| transition.witness_mask & 1 << index != 0)
        });
        // The step with the fewest messages gives the simplest trace.
        let shortest = matching.min_by_key(|transition| transition.step.delivered.len());
        shortest.expect("replaying the step gives the state that the search found, as handlers are deterministic").step
    }
}

impl<A: Checkable, O: Observer<A::Msg>> Model for System<A, O> {
    type State = SystemState<A, O>;
    type Action = Step<A>;

    fn init_states(&self) -> Vec<SystemState<A, O>> {
        vec![self.build_initial_state()]
    }

    fn actions(&self, system_state: &SystemState<A, O>, actions: &mut Vec<Step<A>>) {
        let changing = self
            .list_transitions(system_state)
            .into_iter()
            .filter(|transition| transition.next_state.as_ref() != Ok(system_state));
        actions.extend(changing.map(|transition| transition.step));
    }

    fn next_state(&self, system_state: &SystemState<A, O>, step: Step<A>) -> Option<SystemState<A, O>> {
        let mut system_state = system_state.clone();
        if let Start::Release(envelope) = &step.start {
            let index = system_state.held().iter().position(|held| held == envelope)?;
            system_state.links.held.remove(index);
        }
        let mut in_flight = Vec::new();
        for (index, call) in step.iter_inputs().enumerate() {
            if let Some(envelope) = index.checked_sub(1).map(|index| &step.delivered[index]) {
                in_flight.remove(in_flight.iter().position(|sent| sent == envelope)?);
            }
            self.continue_step(&mut system_state, &call, &mut in_flight).unwrap_or_else(|message| panic!("{message}"));
        }
        system_state.links.end_step(self.network, &in_flight, &step.held);
        Some(system_state)
    }

    /// Omits witnesses on observer events, since they cannot be evaluated on a state.
    fn properties(&self) -> Vec<Property<Self>> {
        let on_states = self
            .properties
            .iter()
            .enumerate()
            .filter(|(_, property)| !matches!(property.condition, Condition::Event(_)));
        on_states
            .map(|(index, property)| Self::build_property(index, property.name, property.expectation.clone()))
            .collect()
    }
}

impl<A: Checkable, O: Observer<A::Msg>> IndexedProperties for System<A, O> {
    fn evaluate_condition(&self, index: usize, system_state: &SystemState<A, O>) -> bool {
        let is_marked = self.check_properties(&system_state.states(), &system_state.observer, 1 << index) != 0;
        is_marked != (self.properties[index].expectation == Expectation::Always)
    }
}
