//! Converts between an `ActorModelState` and the ids of its parts.

use super::store::{PartId, SharedStore, Store, Variants};
use derive_where::derive_where;
use smallvec::SmallVec;
use stateright::actor::{Actor, ActorModelState, Envelope, Network, RandomChoices, Timers};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A state as the ids of its history, of the last delivered message, of each actor, and of the messages in flight. The
/// messages are sorted by link in an ordered network, and by id in any other. Most states need no allocation.
pub(super) type PackedState = SmallVec<PartId, 24>;

pub(super) const HISTORY_SLOT: usize = 0;
pub(super) const LAST_MESSAGE_SLOT: usize = 1;
pub(super) const FIRST_ACTOR_SLOT: usize = 2;

/// The id in [`LAST_MESSAGE_SLOT`] unless a duplicating network has delivered a message.
const NO_MESSAGE: PartId = 0;

/// The fields of an `ActorModelState` that belong to one actor.
#[derive_where(PartialEq)]
pub(super) struct ActorPart<A: Actor> {
    index: usize,
    state: Arc<A::State>,
    timers: Timers<A::Timer>,
    choices: RandomChoices<A::Random>,
    pub is_crashed: bool,
    storage: Option<A::Storage>,
}

impl<A: Actor> Hash for ActorPart<A> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // Stateright's sets are hashed without their lengths.
        (self.index, self.timers.iter().count(), self.choices.map.len()).hash(hasher);
        (&self.state, &self.timers, &self.choices, self.is_crashed, &self.storage).hash(hasher);
    }
}

#[derive_where(Default)]
pub(super) struct SharedParts<A: Actor, H> {
    actors: SharedStore<ActorPart<A>>,
    messages: SharedStore<Envelope<A::Msg>>,
    histories: SharedStore<H>,
    pub variants: Variants,
}

/// One thread's view of the parts.
pub(super) struct Parts<'a, A: Actor, H> {
    pub actors: Store<'a, ActorPart<A>>,
    pub messages: Store<'a, Envelope<A::Msg>>,
    pub histories: Store<'a, H>,
}

impl<'a, A: Actor, H: Clone + Hash + PartialEq> Parts<'a, A, H> {
    pub fn new(shared: &'a SharedParts<A, H>) -> Self {
        Parts {
            actors: Store::new(&shared.actors, &shared.variants),
            messages: Store::new(&shared.messages, &shared.variants),
            histories: Store::new(&shared.histories, &shared.variants),
        }
    }

    pub fn intern_actor(&mut self, state: &ActorModelState<A, H>, index: usize) -> PartId {
        self.actors.intern_part(ActorPart {
            index,
            state: state.actor_states[index].clone(),
            timers: state.timers_set[index].clone(),
            choices: state.random_choices[index].clone(),
            is_crashed: state.crashed[index],
            storage: state.actor_storages[index].clone(),
        })
    }

    /// Returns the ids of the messages in `network`, in the order of a [`PackedState`].
    pub fn intern_messages(&mut self, network: &Network<A::Msg>) -> Vec<PartId> {
        let envelopes: Vec<_> = match network {
            Network::UnorderedDuplicating(set, _) => set.iter().cloned().collect(),
            Network::UnorderedNonDuplicating(counts) => {
                counts.iter().flat_map(|(envelope, &count)| std::iter::repeat_n(envelope.clone(), count)).collect()
            }
            Network::Ordered(links) => {
                let links = links.iter();
                links
                    .flat_map(|(&(src, dst), queue)| {
                        queue.iter().map(move |msg| Envelope { src, dst, msg: msg.clone() })
                    })
                    .collect()
            }
        };
        let mut ids: Vec<_> = envelopes.into_iter().map(|envelope| self.messages.intern_part(envelope)).collect();
        if !matches!(network, Network::Ordered(_)) {
            ids.sort_unstable();
        }
        ids
    }

    pub fn pack_state(&mut self, state: &ActorModelState<A, H>) -> PackedState {
        let last_message = match &state.network {
            Network::UnorderedDuplicating(_, Some(envelope)) => self.messages.intern_part(envelope.clone()),
            _ => NO_MESSAGE,
        };
        let mut packed = PackedState::from_iter([self.histories.intern_part(state.history.clone()), last_message]);
        packed.extend((0..state.actor_states.len()).map(|index| self.intern_actor(state, index)));
        packed.extend(self.intern_messages(&state.network));
        packed
    }

    /// Changes `state`, whose parts are `old`, to the state whose parts are `new`.
    pub fn update_state(&mut self, state: &mut ActorModelState<A, H>, old: &[PartId], new: &[PartId]) {
        let first_message = FIRST_ACTOR_SLOT + state.actor_states.len();
        if old[HISTORY_SLOT] != new[HISTORY_SLOT] {
            state.history.clone_from(self.histories.get_part(new[HISTORY_SLOT]));
        }
        for slot in (FIRST_ACTOR_SLOT..first_message).filter(|&slot| old[slot] != new[slot]) {
            let ActorPart { index, state: actor_state, timers, choices, is_crashed, storage } =
                self.actors.get_part(new[slot]);
            state.actor_states[*index].clone_from(actor_state);
            if state.timers_set[*index] != *timers {
                state.timers_set[*index].clone_from(timers);
            }
            if state.random_choices[*index] != *choices {
                state.random_choices[*index].clone_from(choices);
            }
            state.crashed[*index] = *is_crashed;
            state.actor_storages[*index].clone_from(storage);
        }
        let last_message = new[LAST_MESSAGE_SLOT];
        let (old, new) = (&old[first_message..], &new[first_message..]);
        let differences = itertools::merge_join_by(old, new, Ord::cmp);
        match &mut state.network {
            Network::Ordered(_) => {
                state.network = Network::new_ordered(new.iter().map(|&id| self.messages.get_part(id).clone()))
            }
            Network::UnorderedDuplicating(set, last) => {
                *last = (last_message != NO_MESSAGE).then(|| self.messages.get_part(last_message).clone());
                for difference in differences {
                    match difference.left_and_right() {
                        (Some(&removed), None) => set.remove(self.messages.get_part(removed)),
                        (None, Some(&added)) => set.insert(self.messages.get_part(added).clone()),
                        _ => false,
                    };
                }
            }
            Network::UnorderedNonDuplicating(counts) => {
                for id in
                    differences.filter(|difference| !difference.is_both()).map(|difference| *difference.into_left())
                {
                    let envelope = self.messages.get_part(id);
                    match new.iter().filter(|&&other| other == id).count() {
                        0 => counts.remove(envelope),
                        count => counts.insert(envelope.clone(), count),
                    };
                }
            }
        }
    }
}
