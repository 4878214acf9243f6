//! Breadth-first search of stateright's [`ActorModel`], on exactly its states.
//!
//! `ActorModel::next_state` copies and hashes a whole state for each action. Here a state is a list of the ids of its
//! parts, each handler runs once for each input, and a whole state is built only to check a new one.

mod parts;
mod store;
mod successors;

pub(crate) use successors::get_actor;

use crate::limits::LimitMonitor;
use crate::property_set::{OUTSIDE_BOUNDARY, PropertyMask, PropertySet, check_model_properties};
use crate::search::{self, StatePath, StateSpace, hash_value};
use crate::{Options, Outcome, Trace, panics};
use parts::{PackedState, Parts, SharedParts};
use stateright::actor::{Actor, ActorModel, ActorModelState};
use stateright::{Model, Property};
use std::cell::RefCell;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::PoisonError;
use successors::SuccessorGenerator;

/// An actor of an [`ActorModel`] whose types can be shared among threads. A blanket implementation covers every such
/// actor.
pub trait ModelActor:
    Actor<
        State: Send + Sync,
        Storage: Send + Sync,
        Timer: Ord + Send + Sync,
        Random: Send + Sync,
        Msg: Ord + Send + Sync,
    > + Sync
{
}

impl<A> ModelActor for A where
    A: Actor<
            State: Send + Sync,
            Storage: Send + Sync,
            Timer: Ord + Send + Sync,
            Random: Send + Sync,
            Msg: Ord + Send + Sync,
        > + Sync
{
}

type ModelTrace<M> = Trace<<M as Model>::State, <M as Model>::Action>;

/// A search of an [`ActorModel`], with the result of a [`ModelSearch`](crate::ModelSearch) in less time. It keeps each
/// distinct actor state, message and history in memory, so their `PartialEq` must compare every field.
pub struct ActorModelSearch<'a, A: ModelActor, C, H: Clone + Debug + Hash> {
    model: &'a ActorModel<A, C, H>,
    properties: Vec<Property<ActorModel<A, C, H>>>,
}

struct PackedSpace<'a, A: ModelActor, C, H: Clone + Debug + Hash> {
    search: &'a ActorModelSearch<'a, A, C, H>,
    parts: &'a SharedParts<A, H>,
}

impl<'a, A: ModelActor, C: Sync, H: Clone + Debug + Hash + PartialEq + Send + Sync> ActorModelSearch<'a, A, C, H> {
    /// Prepares a search of `model`.
    pub fn new(model: &'a ActorModel<A, C, H>) -> Self {
        ActorModelSearch { model, properties: model.properties() }
    }

    /// Checks `properties` instead of the model's own.
    pub fn properties(self, properties: Vec<Property<ActorModel<A, C, H>>>) -> Self {
        ActorModelSearch { properties, ..self }
    }

    /// Runs the search.
    pub fn check(&self, options: &Options) -> Outcome<ModelTrace<ActorModel<A, C, H>>> {
        let (monitor, space) =
            (LimitMonitor::new(options), PackedSpace { search: self, parts: &SharedParts::default() });
        match PropertySet::from_properties(&self.properties, options.goal) {
            Ok(properties) => options
                .run_in_pool(|| search::run_search(&space, properties, &monitor))
                .map_trace(|_, path| space.replay_path(&path)),
            Err(stop) => Outcome::from_stop_reason(stop),
        }
    }
}

impl<A: ModelActor, C: Sync, H: Clone + Debug + Hash + PartialEq + Send + Sync> PackedSpace<'_, A, C, H> {
    /// Finds the model's own action for each step of `path`, which also validates the step.
    fn replay_path(&self, path: &StatePath<PackedState>) -> ModelTrace<ActorModel<A, C, H>> {
        let (model, mut generator) = (self.search.model, self.create_worker().into_inner());
        let states: Vec<ActorModelState<A, H>> =
            path.states.iter().map(|state| generator.unpack_state(state).clone()).collect();
        let actions = states.iter().take(path.ordinals.len()).enumerate().map(|(step, state)| {
            let mut actions = Vec::new();
            model.actions(state, &mut actions);
            let action = actions.into_iter().find(|action| {
                match (panics::catch_panic(|| model.next_state(state, action.clone())), path.states.get(step + 1)) {
                    (Ok(Some(next)), Some(expected)) => generator.parts.pack_state(&next) == *expected,
                    (result, expected) => result.is_err() && expected.is_none(),
                }
            });
            action.expect("the model has the step that the search found, as handlers are deterministic")
        });
        Trace { actions: actions.collect(), states }
    }
}

impl<'a, A: ModelActor, C: Sync, H: Clone + Debug + Hash + PartialEq + Send + Sync> StateSpace
    for PackedSpace<'a, A, C, H>
{
    type State = PackedState;
    type Worker = RefCell<SuccessorGenerator<'a, A, C, H>>;

    fn create_worker(&self) -> Self::Worker {
        RefCell::new(SuccessorGenerator::new(self.search.model, Parts::new(self.parts)))
    }

    fn generate_successors(
        &self,
        worker: &mut Self::Worker,
        parent: Option<&PackedState>,
        mut emit: impl FnMut(PackedState, PropertyMask),
    ) {
        match parent {
            Some(parent) => worker.get_mut().generate_successors(parent, |state| emit(state, 0)),
            None => self
                .search
                .model
                .init_states()
                .iter()
                .for_each(|state| emit(worker.get_mut().parts.pack_state(state), 0)),
        }
    }

    fn hash_state(state: &PackedState) -> u64 {
        hash_value(state)
    }

    fn compute_fingerprint(&self, _: &Self::Worker, state: &PackedState, hash: u64) -> u64 {
        self.parts.variants.get().map_or(hash, |variants| {
            let variants = variants.read().unwrap_or_else(PoisonError::into_inner);
            Self::hash_state(&state.iter().map(|id| *variants.get(id).unwrap_or(id)).collect())
        })
    }

    fn check_properties(&self, worker: &Self::Worker, state: &PackedState, undiscovered: PropertyMask) -> PropertyMask {
        let (ActorModelSearch { model, properties }, mut generator) = (self.search, worker.borrow_mut());
        let state = generator.unpack_state(state);
        if Model::within_boundary(*model, state) {
            check_model_properties(*model, properties, state, undiscovered)
        } else {
            OUTSIDE_BOUNDARY
        }
    }
}
