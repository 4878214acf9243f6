//! Generates the successors of packed states from memoised transitions.
//!
//! A transition is computed by `ActorModel::next_state` itself, on a state that has only its actor, its message and the
//! history. So only the rules of the three networks are repeated here.

use super::parts::{FIRST_ACTOR_SLOT, HISTORY_SLOT, LAST_MESSAGE_SLOT, PackedState, Parts};
use super::store::PartId;
use foldhash::HashMap;
use stateright::Model;
use stateright::actor::{Actor, ActorModel, ActorModelAction, ActorModelState, Id, LossyNetwork, Network};
use std::fmt::Debug;
use std::hash::Hash;
use std::ops::Range;

/// The caches are cleared above this many transitions, which bounds a thread's memory.
const MAX_CACHED_TRANSITIONS: usize = 1 << 19;

/// The parts that one action changes.
struct Transition {
    history: PartId,
    actor: PartId,
    sent: Vec<PartId>,
    is_crash: bool,
}

/// One thread's caches.
pub(super) struct SuccessorGenerator<'a, A: Actor<Msg: Ord, Timer: Ord>, C, H: Clone + Debug + Hash> {
    model: &'a ActorModel<A, C, H>,
    pub parts: Parts<'a, A, H>,
    /// The last state that was unpacked, with its parts.
    unpacked: Option<(ActorModelState<A, H>, PackedState)>,
    /// The range in `transitions` for each history, actor, and message if the action is a delivery.
    ranges: HashMap<(PartId, PartId, Option<PartId>), Range<usize>>,
    transitions: Vec<Transition>,
}

/// Returns the actor that performs `action`, or that its message is addressed to.
pub(crate) fn get_actor<Msg, Timer, Random>(action: &ActorModelAction<Msg, Timer, Random>) -> Id {
    match action {
        ActorModelAction::Drop(envelope) => envelope.dst,
        ActorModelAction::Deliver { dst: id, .. }
        | ActorModelAction::Timeout(id, _)
        | ActorModelAction::Crash(id)
        | ActorModelAction::Recover(id)
        | ActorModelAction::SelectRandom { actor: id, .. } => *id,
    }
}

impl<'a, A: Actor<Msg: Ord, Timer: Ord>, C, H: Clone + Debug + Hash + PartialEq> SuccessorGenerator<'a, A, C, H> {
    pub fn new(model: &'a ActorModel<A, C, H>, parts: Parts<'a, A, H>) -> Self {
        SuccessorGenerator { model, parts, unpacked: None, ranges: HashMap::default(), transitions: Vec::new() }
    }

    /// Returns the state whose parts are `packed`. Only the parts that differ from the last call's are copied.
    pub fn unpack_state(&mut self, packed: &[PartId]) -> &ActorModelState<A, H> {
        let (state, old) = self.unpacked.get_or_insert_with(|| {
            let state = self.model.init_states().swap_remove(0);
            let packed = self.parts.pack_state(&state);
            (state, packed)
        });
        self.parts.update_state(state, old, packed);
        old.clear();
        old.extend(packed);
        state
    }

    /// Calls `emit` with the successor of `state` for each enabled action, ignoring the boundary.
    pub fn generate_successors(&mut self, state: &PackedState, mut emit: impl FnMut(PackedState)) {
        if self.ranges.len() > MAX_CACHED_TRANSITIONS {
            self.ranges.clear();
            self.transitions.clear();
        }
        let (model, mut previous_link) = (self.model, None);
        let actor_slots = FIRST_ACTOR_SLOT..FIRST_ACTOR_SLOT + model.actors.len();
        for (slot, &message) in state.iter().enumerate().skip(actor_slots.end) {
            let envelope = self.parts.messages.get_part(message);
            let (link, recipient) = (Some((envelope.src, envelope.dst)), usize::from(envelope.dst));
            let is_behind_another = match model.init_network {
                Network::Ordered(_) => std::mem::replace(&mut previous_link, link) == link,
                _ => slot > actor_slots.end && state[slot - 1] == message,
            };
            if is_behind_another {
                continue;
            }
            if model.lossy_network == LossyNetwork::Yes {
                let mut next = state.clone();
                next.remove(slot);
                emit(next);
            }
            if recipient < model.actors.len() {
                for index in self.find_transitions(state, recipient, Some(message)) {
                    emit(self.apply_transition(state, recipient, index, Some(slot)));
                }
            }
        }
        let crashed =
            state[actor_slots].iter().filter(|&&id| model.max_crashes > 0 && self.parts.actors.get_part(id).is_crashed);
        let can_crash = crashed.count() < model.max_crashes;
        for actor in 0..model.actors.len() {
            for index in self.find_transitions(state, actor, None) {
                if can_crash || !self.transitions[index].is_crash {
                    emit(self.apply_transition(state, actor, index, None));
                }
            }
        }
    }

    /// Returns the indexes of the transitions in which `actor` receives `message` or, if that is `None`, acts by itself.
    #[inline]
    fn find_transitions(&mut self, state: &PackedState, actor: usize, message: Option<PartId>) -> Range<usize> {
        let key = (state[HISTORY_SLOT], state[FIRST_ACTOR_SLOT + actor], message);
        self.ranges.get(&key).cloned().unwrap_or_else(|| {
            let range = self.compute_transitions(state, actor, message);
            self.ranges.insert(key, range.clone());
            range
        })
    }

    #[cold]
    fn compute_transitions(&mut self, state: &PackedState, actor: usize, message: Option<PartId>) -> Range<usize> {
        let (model, first) = (self.model, self.transitions.len());
        let isolated = [&state[..FIRST_ACTOR_SLOT + model.actors.len()], message.as_slice()].concat();
        let mut before = self.unpack_state(&isolated).clone();
        // The other actors' crashes must not disable this actor's, because the result is reused in other states.
        before.crashed.iter_mut().enumerate().for_each(|(index, is_crashed)| *is_crashed &= index == actor);
        let mut actions = Vec::new();
        model.actions(&before, &mut actions);
        for action in actions.into_iter().filter(|action| usize::from(get_actor(action)) == actor) {
            let is_crash = matches!(action, ActorModelAction::Crash(_));
            let is_selected = match action {
                ActorModelAction::Drop(_) => false,
                ActorModelAction::Deliver { .. } => true,
                _ => message.is_none(),
            };
            if is_selected && let Some(after) = model.next_state(&before, action) {
                let (actor, sent) =
                    (self.parts.intern_actor(&after, actor), self.parts.intern_messages(&after.network));
                self.transitions.push(Transition {
                    history: self.parts.histories.intern_part(after.history),
                    actor,
                    sent,
                    is_crash,
                });
            }
        }
        first..self.transitions.len()
    }

    /// Returns `state` after the transition with `index`, in which `actor` receives any message in `delivered_slot`.
    #[inline]
    fn apply_transition(
        &mut self,
        state: &PackedState,
        actor: usize,
        index: usize,
        delivered_slot: Option<usize>,
    ) -> PackedState {
        let (transition, network) = (&self.transitions[index], &self.model.init_network);
        let mut next = PackedState::from(&state[..]);
        (next[HISTORY_SLOT], next[FIRST_ACTOR_SLOT + actor]) = (transition.history, transition.actor);
        match (delivered_slot, network) {
            (Some(slot), Network::UnorderedDuplicating(..)) => next[LAST_MESSAGE_SLOT] = state[slot],
            (Some(slot), _) => drop(next.remove(slot)),
            (None, _) => {}
        }
        let first_message = FIRST_ACTOR_SLOT + self.model.actors.len();
        for &message in &transition.sent {
            let offset = match (network, next[first_message..].binary_search(&message)) {
                (Network::Ordered(_), _) => {
                    let mut get_link = |id| {
                        let envelope = self.parts.messages.get_part(id);
                        (envelope.src, envelope.dst)
                    };
                    let link = get_link(message);
                    next[first_message..].partition_point(|&other| get_link(other) <= link)
                }
                (Network::UnorderedDuplicating(..), Ok(_)) => continue,
                (_, Ok(offset) | Err(offset)) => offset,
            };
            next.insert(first_message + offset, message);
        }
        next
    }
}
