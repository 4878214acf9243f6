//! Converts a system to stateright's `ActorModel`, for stateright's own checker.
//!
//! Its network is lossy and does not duplicate, and carries one message more than the system may hold. For actors that
//! send one message at a time, that is equivalent to the system's own semantics. A handler call that sends more
//! messages than fit is excluded. It has no observer, so only the properties of the actors' states are checked.

use crate::actors::{Checkable, Condition, Input, Observer, Start, Step, System, SystemState};
use crate::property_set::IndexedProperties;
use crate::{Options, Outcome, StopReason};
use stateright::Model;
use stateright::actor::{
    Actor, ActorModel, ActorModelAction, ActorModelState, Command, Envelope, Id, LossyNetwork, Network, Out,
};
use std::borrow::Cow;
use std::sync::Arc;

/// One actor of a system, with its observer events dropped.
pub struct UnobservedActor<A: Checkable, O>(Arc<System<A, O>>);

type StaterightModel<A, O> = ActorModel<UnobservedActor<A, O>, Arc<System<A, O>>>;
type StaterightAction<A> = ActorModelAction<<A as Actor>::Msg, <A as Actor>::Timer, <A as Actor>::Random>;

impl<A: Checkable + 'static, O: Observer<A::Msg> + 'static> System<A, O> {
    /// Converts the system to stateright's `ActorModel`.
    pub fn to_actor_model(self: &Arc<Self>) -> StaterightModel<A, O> {
        let mut model = ActorModel::new(self.clone(), ())
            .actors(self.actors.iter().map(|_| UnobservedActor(self.clone())))
            .init_network(Network::new_unordered_nonduplicating([]))
            .lossy_network(LossyNetwork::Yes)
            .max_crashes(self.crashes.into())
            .within_boundary(|system, state| {
                // A crash is a separate step, so a crashed actor counts toward the bound like a message in flight.
                let crashed = state.crashed.iter().filter(|&&crashed| crashed).count();
                state.network.len() + crashed <= system.delayed + 1
                    && state.actor_states.iter().all(|state| (system.boundary)(state))
            });
        for (index, property) in self.properties.iter().enumerate() {
            if matches!(property.condition, Condition::Actors(_)) {
                model.properties.push(StaterightModel::build_property(
                    index,
                    property.name,
                    property.expectation.clone(),
                ));
            }
        }
        model
    }

    /// Searches the [`ActorModel`](Self::to_actor_model) with stateright's own checker.
    pub fn check_with_stateright(self: &Arc<Self>, options: &Options) -> Outcome<Vec<Step<A>>> {
        if self.network != crate::NetworkKind::Unordered {
            return Outcome::from_stop_reason(StopReason::Unsupported("FIFO or duplicating links"));
        }
        let model = self.to_actor_model();
        if !model.init_states().iter().all(|state| Model::within_boundary(&model, state)) {
            return Outcome::from_stop_reason(StopReason::Unsupported(
                "actors that start with more messages than the network carries",
            ));
        }
        super::check_model(model, None, options).map_trace(|_, trace| self.group_into_steps(trace.actions))
    }

    /// Groups stateright's `actions` into steps. A message that is delivered after its step has ended counts as held.
    fn group_into_steps(&self, actions: Vec<StaterightAction<A>>) -> Vec<Step<A>> {
        let mut system_state: SystemState<A, O> = self.build_initial_state();
        let mut steps: Vec<Step<A>> = Vec::new();
        // `(index of the sending step, envelope)` for each message in flight.
        let mut in_flight: Vec<(usize, Envelope<A::Msg>)> = Vec::new();
        let push_step =
            |steps: &mut Vec<Step<A>>, start| steps.push(Step { start, delivered: Vec::new(), held: Vec::new() });
        for action in actions {
            let (id, input) = match action {
                ActorModelAction::Drop(_) | ActorModelAction::Crash(_) => continue,
                ActorModelAction::Recover(id) => (id, Input::Crash),
                ActorModelAction::Timeout(id, timer) => (id, Input::Timeout(timer)),
                ActorModelAction::SelectRandom { actor, key, random: rng } => (actor, Input::Choice(key, rng)),
                ActorModelAction::Deliver { src, dst, msg } => (dst, Input::Message(src, msg)),
            };
            if let Input::Message(src, msg) = input.clone() {
                let envelope = Envelope { src, dst: id, msg };
                let sender = match in_flight.iter().rposition(|(_, sent)| *sent == envelope) {
                    Some(index) => in_flight.remove(index).0,
                    None => {
                        push_step(&mut steps, Start::Action(src, Input::Send(id, envelope.msg.clone())));
                        steps.len() - 1
                    }
                };
                if sender + 1 == steps.len() {
                    steps[sender].delivered.push(envelope);
                } else {
                    steps[sender].held.push(envelope.clone());
                    push_step(&mut steps, Start::Release(envelope));
                }
            } else {
                push_step(&mut steps, Start::Action(id, input.clone()));
            }
            let output =
                self.handle_input(&mut system_state, id, &input).expect("stateright's checker ran this handler");
            in_flight.extend(output.sent.into_iter().map(|envelope| (steps.len() - 1, envelope)));
        }
        steps
    }
}

impl<A: Checkable, O: Observer<A::Msg>> IndexedProperties for StaterightModel<A, O> {
    fn evaluate_condition(&self, index: usize, state: &ActorModelState<UnobservedActor<A, O>>) -> bool {
        let states: Vec<_> = state.actor_states.iter().map(|state| &**state).collect();
        matches!(&self.cfg.properties[index].condition, Condition::Actors(holds) if holds(&states))
    }
}

impl<A: Checkable, O> UnobservedActor<A, O> {
    fn run_handler<T>(&self, id: Id, out: &mut Out<Self>, handler: impl FnOnce(&A, &mut Out<A>) -> T) -> T {
        let mut commands = Out::new();
        let result = handler(&self.0.actors[usize::from(id)], &mut commands);
        let is_observer_event = |command: &Command<_, _, _, _>| matches!(command, Command::Send(to, _) if usize::from(*to) >= self.0.actors.len());
        *out = commands.into_iter().filter(|command| !is_observer_event(command)).collect();
        result
    }
}

impl<A: Checkable, O> Actor for UnobservedActor<A, O> {
    type Msg = A::Msg;
    type Timer = A::Timer;
    type State = A::State;
    type Storage = A::Storage;
    type Random = A::Random;

    fn on_start(&self, id: Id, storage: &Option<A::Storage>, out: &mut Out<Self>) -> A::State {
        self.run_handler(id, out, |actor, out| actor.on_start(id, storage, out))
    }

    fn on_msg(&self, id: Id, state: &mut Cow<A::State>, from: Id, message: A::Msg, out: &mut Out<Self>) {
        self.run_handler(id, out, |actor, out| actor.on_msg(id, state, from, message, out));
    }

    fn on_timeout(&self, id: Id, state: &mut Cow<A::State>, timer: &A::Timer, out: &mut Out<Self>) {
        self.run_handler(id, out, |actor, out| actor.on_timeout(id, state, timer, out));
    }

    fn on_random(&self, id: Id, state: &mut Cow<A::State>, rng: &A::Random, out: &mut Out<Self>) {
        self.run_handler(id, out, |actor, out| actor.on_random(id, state, rng, out));
    }
}
