//! Searches a system on its reference semantics, for the kinds of network that the packed search lacks.

use super::{Checkable, Observer, Step, System, SystemState};
use crate::limits::LimitMonitor;
use crate::property_set::{PropertyMask, PropertySet};
use crate::search::{self, StateSpace, hash_value};
use crate::{Options, Outcome};

/// A state of any system, so that the search is compiled once.
trait ErasedState<'a>: Send + Sync {
    fn generate_successors(&self, emit: &mut dyn FnMut(BoxedState<'a>, PropertyMask));

    fn compute_hash(&self) -> u64;

    fn check_properties(&self, undiscovered: PropertyMask) -> PropertyMask;
}

type BoxedState<'a> = Box<dyn ErasedState<'a> + 'a>;

struct UnpackedSpace<'a> {
    build_initial_state: &'a (dyn Fn() -> BoxedState<'a> + Sync),
}

pub(super) fn check_system<A: Checkable, O: Observer<A::Msg>>(
    system: &System<A, O>,
    options: &Options,
) -> Outcome<crate::Trace<SystemState<A, O>, Step<A>>> {
    let properties = match system.build_property_set(options) {
        Ok(properties) => properties,
        Err(stop) => return Outcome::from_stop_reason(stop),
    };
    let build_initial_state = || -> BoxedState { Box::new((system, system.build_initial_state())) };
    let space = UnpackedSpace { build_initial_state: &build_initial_state };
    search_space(&space, properties, options).map_trace(|finding, ordinals| {
        let mut states = vec![system.build_initial_state()];
        for (index, &ordinal) in ordinals.iter().enumerate() {
            // The last step may panic, in which case it has no resulting state.
            let transition = system.list_transitions(&states[index]).into_iter().nth(ordinal as usize);
            states.extend(transition.and_then(|transition| transition.next_state.ok()));
        }
        system.build_trace(finding, states, ordinals.len())
    })
}

/// Searches `space`. A finding has the index of the transition that each step took.
fn search_space(space: &UnpackedSpace, properties: PropertySet, options: &Options) -> Outcome<Vec<u32>> {
    let monitor = LimitMonitor::new(options);
    options.run_in_pool(|| search::run_search(space, properties, &monitor)).map_trace(|_, path| path.ordinals)
}

impl<'a, A: Checkable, O: Observer<A::Msg>> ErasedState<'a> for (&'a System<A, O>, SystemState<A, O>) {
    fn generate_successors(&self, emit: &mut dyn FnMut(BoxedState<'a>, PropertyMask)) {
        let (system, state) = self;
        for transition in system.list_transitions(state) {
            let next_state = transition.next_state.unwrap_or_else(|error| panic!("{error}"));
            emit(Box::new((*system, next_state)), transition.witness_mask);
        }
    }

    fn compute_hash(&self) -> u64 {
        hash_value(&self.1)
    }

    fn check_properties(&self, undiscovered: PropertyMask) -> PropertyMask {
        let (system, state) = self;
        system.check_properties(&state.states(), state.observer(), undiscovered)
    }
}

impl<'a> StateSpace for UnpackedSpace<'a> {
    type State = BoxedState<'a>;
    type Worker = ();

    fn create_worker(&self) {}

    fn generate_successors(
        &self,
        (): &mut (),
        parent: Option<&Self::State>,
        mut emit: impl FnMut(Self::State, PropertyMask),
    ) {
        match parent {
            Some(parent) => parent.generate_successors(&mut emit),
            None => emit((self.build_initial_state)(), 0),
        }
    }

    fn hash_state(state: &Self::State) -> u64 {
        state.compute_hash()
    }

    fn compute_fingerprint(&self, (): &(), _: &Self::State, hash: u64) -> u64 {
        hash
    }

    fn check_properties(&self, (): &(), state: &Self::State, undiscovered: PropertyMask) -> PropertyMask {
        state.check_properties(undiscovered)
    }
}
