//! Presents a system of actors as a space of packed states, for the breadth-first search.

use super::handlers::ComponentStore;
use super::memo::HandlerCache;
use super::stepper::{PackedState, SuccessorGenerator};
use super::symmetry::{Nibbles, Renaming, SymmetryGroup};
use crate::StopReason;
use crate::property_set::PropertyMask;
use crate::search::{StateSpace, hash_value};
use itertools::Itertools;

/// What the packed searches know of a system. It does not depend on the type of the actors.
#[derive(Clone, Copy)]
pub(super) struct PackedSystem<'a> {
    pub components: &'a dyn ComponentStore,
    pub actor_count: usize,
    /// The number of messages that may be held.
    pub delayed: usize,
    pub symmetry: Option<&'a SymmetryGroup>,
    pub has_lazy_action: bool,
    pub memory_limit: Option<u64>,
}

pub(super) struct PackedSpace<'a, const W: usize> {
    pub system: PackedSystem<'a>,
    /// Whether the search postpones the lazy action.
    pub is_lazy: bool,
}

impl<'a, const W: usize> PackedSpace<'a, W> {
    /// Returns `(fingerprint, renaming)`: the fingerprint of `state` and the renaming under which it was computed.
    #[inline]
    pub fn canonicalize_state(&self, stepper: &SuccessorGenerator<'a, W>, state: &PackedState<W>) -> (u64, Renaming) {
        let cache = &stepper.handlers;
        let symmetry_keys = state.map(|id| &cache.symmetry_keys[id as usize]);
        match self.system.symmetry {
            None => (
                symmetry_keys.iter().fold(0, |sum: u64, shape| sum.wrapping_add(shape.orbit_hash())),
                Nibbles::IDENTITY,
            ),
            Some(group) if cache.aliases.is_empty() => group.compute_fingerprint(&symmetry_keys),
            Some(group) => {
                let aliases = state.iter().filter_map(|id| cache.aliases.get(id)).flatten();
                group.compute_fingerprint(&symmetry_keys.into_iter().chain(aliases).collect_vec())
            }
        }
    }
}

impl<'a, const W: usize> StateSpace for PackedSpace<'a, W> {
    type State = PackedState<W>;
    type Worker = SuccessorGenerator<'a, W>;

    const HAS_COSTLY_CANDIDATES: bool = true;

    fn create_worker(&self) -> Self::Worker {
        let PackedSystem { components, actor_count, delayed, memory_limit, .. } = self.system;
        let handlers = HandlerCache::new(components.create_runner(), self.is_lazy);
        SuccessorGenerator::new(handlers, actor_count, delayed, memory_limit)
    }

    fn get_stop_reason(&self) -> Option<StopReason> {
        self.system.components.get_stop_reason()
    }

    #[inline]
    fn generate_successors(
        &self,
        stepper: &mut Self::Worker,
        parent: Option<&PackedState<W>>,
        mut emit: impl FnMut(PackedState<W>, PropertyMask),
    ) {
        let Some(parent) = parent else { return emit(stepper.build_initial_state(), 0) };
        stepper.expand_actions(parent, &mut emit);
        if self.system.delayed > 0 {
            stepper.expand_held_messages(parent, &mut emit);
        }
    }

    #[inline]
    fn hash_state(state: &PackedState<W>) -> u64 {
        // Hashing the array itself would add its length and go through a byte slice.
        struct Words<'a>(&'a [u32]);
        impl std::hash::Hash for Words<'_> {
            #[inline]
            fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
                self.0.iter().for_each(|&word| hasher.write_u32(word));
            }
        }
        hash_value(&Words(state))
    }

    #[inline]
    fn compute_fingerprint(&self, stepper: &Self::Worker, state: &PackedState<W>, _: u64) -> u64 {
        self.canonicalize_state(stepper, state).0
    }

    #[inline]
    fn generate_covered_fingerprints(&self, stepper: &Self::Worker, state: &PackedState<W>, mut emit: impl FnMut(u64)) {
        if self.is_lazy {
            let emit_state = |covered: &PackedState<W>| emit(self.canonicalize_state(stepper, covered).0);
            stepper.handlers.generate_covered_states(state, self.system.actor_count, emit_state);
        }
    }

    #[inline]
    fn check_properties(
        &self,
        stepper: &Self::Worker,
        state: &PackedState<W>,
        undiscovered: PropertyMask,
    ) -> PropertyMask {
        stepper.handlers.runner.check_properties(&state[..=self.system.actor_count], undiscovered)
    }
}
