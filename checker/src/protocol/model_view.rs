//! Presents the states and actions of a model as those of actors, for a trace.

use super::trace_builder::{Describe, TraceBuilder, describe_by_debug};
use crate::actor_model_search::get_actor;
use stateright::Model;
use stateright::actor::{Actor, ActorModel, ActorModelAction, ActorModelState, Command, Out};
use std::borrow::Cow;
use std::fmt::Debug;
use std::hash::Hash;

/// The division of a model among the lanes of a trace.
pub(super) struct ModelView<M: Model> {
    /// Whether the lanes are actors. Otherwise there is one lane, with the whole state.
    pub has_actors: bool,
    /// Returns the `Debug` text of each lane's state.
    pub list_states: fn(&M::State) -> Vec<String>,
    /// Adds the step of an action in a state to a trace, and returns the index of its lane, if any.
    pub begin_step: fn(&M, &M::State, &M::Action, &mut TraceBuilder) -> Option<usize>,
    /// A replacement for the wording of every action.
    pub describe_action: Option<Describe<M::Action>>,
}

impl<M: Model<State: Debug, Action: Debug>> ModelView<M> {
    pub fn from_whole_states() -> Self {
        ModelView {
            has_actors: false,
            list_states: |state| vec![describe_by_debug(state)],
            begin_step: |model, _, action, builder| {
                builder.begin_step(None, Some(0), model.format_action(action));
                Some(0)
            },
            describe_action: None,
        }
    }
}

impl<A: Actor<Msg: Ord, Timer: Ord>, C, H: Clone + Debug + Hash> ModelView<ActorModel<A, C, H>> {
    pub fn from_actors() -> Self {
        let list_states = |state: &ActorModelState<A, H>| state.actor_states.iter().map(describe_by_debug).collect();
        ModelView { has_actors: true, list_states, begin_step: begin_actor_step, describe_action: None }
    }
}

/// Adds the step of `action` to `builder`. The handler runs again, because a network does not show what was sent.
fn begin_actor_step<A: Actor<Msg: Ord, Timer: Ord>, C, H: Clone + Debug + Hash>(
    model: &ActorModel<A, C, H>,
    state: &ActorModelState<A, H>,
    action: &ActorModelAction<A::Msg, A::Timer, A::Random>,
    builder: &mut TraceBuilder,
) -> Option<usize> {
    let (id, mut out) = (get_actor(action), Out::<A>::new());
    let index = usize::from(id);
    if let ActorModelAction::Drop(envelope) = action {
        let [from, to] = [envelope.src, envelope.dst].map(|id| builder.name_actor(id));
        builder.begin_step(None, None, format!("the network loses {:?} from {from} to {to}", envelope.msg));
        return None;
    }
    let (actor, actor_state) = (&model.actors[index], &mut Cow::Borrowed(&*state.actor_states[index]));
    let mut begin_step = |text| builder.begin_step(None, Some(index), text);
    match action {
        ActorModelAction::Deliver { src, msg, .. } => {
            builder.begin_delivery(None, [*src, id], describe_by_debug(msg));
            actor.on_msg(id, actor_state, *src, msg.clone(), &mut out);
        }
        ActorModelAction::Timeout(_, timer) => {
            begin_step(format!("timer {timer:?} fires"));
            actor.on_timeout(id, actor_state, timer, &mut out);
        }
        ActorModelAction::SelectRandom { random, .. } => {
            begin_step(format!("chooses {random:?}"));
            actor.on_random(id, actor_state, random, &mut out);
        }
        ActorModelAction::Recover(_) => {
            begin_step("restarts".into());
            actor.on_start(id, &state.actor_storages[index], &mut out);
        }
        ActorModelAction::Crash(_) | ActorModelAction::Drop(_) => begin_step("crashes".into()),
    }
    for command in out {
        if let Command::Send(to, message) = command {
            builder.add_message([id, to], describe_by_debug(&message));
        }
    }
    Some(index)
}
