//! Breadth-first search of any [`stateright::Model`].

use crate::limits::LimitMonitor;
use crate::property_set::{PropertyMask, PropertySet, check_model_properties};
use crate::search::{self, StatePath, StateSpace, hash_value};
use crate::{Options, Outcome, Trace, panics};
use stateright::{Model, Property};
use std::hash::Hash;

/// A function that maps every state of a symmetry class to the same representative state.
pub type Representative<M> = fn(&<M as Model>::State) -> <M as Model>::State;

/// A search of a model's states, with the model's own properties and boundary.
pub struct ModelSearch<'a, M: Model> {
    model: &'a M,
    properties: Vec<Property<M>>,
    representative: Option<Representative<M>>,
}

impl<'a, M> ModelSearch<'a, M>
where
    M: Model<State: Hash + Send + Sync, Action: Send> + Sync,
{
    /// Prepares a search of `model`.
    pub fn new(model: &'a M) -> Self {
        ModelSearch { model, properties: model.properties(), representative: None }
    }

    /// Treats states with the same `representative` as one state. Traces still show concrete states.
    pub fn symmetry(mut self, representative: fn(&M::State) -> M::State) -> Self {
        self.representative = Some(representative);
        self
    }

    /// Checks `properties` instead of the model's own.
    pub fn properties(mut self, properties: Vec<Property<M>>) -> Self {
        self.properties = properties;
        self
    }

    /// Runs the search.
    pub fn check(&self, options: &Options) -> Outcome<Trace<M::State, M::Action>> {
        let monitor = LimitMonitor::new(options);
        match PropertySet::from_properties(&self.properties, options.goal) {
            Ok(properties) => options
                .run_in_pool(|| search::run_search(self, properties, &monitor))
                .map_trace(|_, path| self.build_trace(path)),
            Err(stop) => Outcome::from_stop_reason(stop),
        }
    }

    #[inline]
    fn apply_action(&self, state: &M::State, action: M::Action) -> Option<M::State> {
        self.model.next_state(state, action).filter(|next| self.model.within_boundary(next))
    }

    fn build_trace(&self, path: StatePath<M::State>) -> Trace<M::State, M::Action> {
        // If `Model::actions` panics, the trace ends at the state that was passed to it.
        let list_actions = |state| {
            let mut actions = Vec::new();
            panics::catch_panic(|| self.model.actions(state, &mut actions)).ok().map(|()| actions)
        };
        let steps = path.states.iter().zip(&path.ordinals);
        let actions = steps.filter_map(|(state, &ordinal)| {
            // Applying an action consumes it, so the actions are listed twice.
            let pairs = list_actions(state)?.into_iter().zip(list_actions(state)?);
            let mut enabled_actions = pairs.filter_map(|(action, applied_action)| {
                (!matches!(panics::catch_panic(|| self.apply_action(state, applied_action)), Ok(None)))
                    .then_some(action)
            });
            enabled_actions.nth(ordinal as usize)
        });
        Trace { actions: actions.collect(), states: path.states }
    }
}

impl<M> StateSpace for ModelSearch<'_, M>
where
    M: Model<State: Hash + Send + Sync, Action: Send> + Sync,
{
    type State = M::State;
    type Worker = Vec<M::Action>;

    fn create_worker(&self) -> Vec<M::Action> {
        Vec::new()
    }

    #[inline]
    fn generate_successors(
        &self,
        actions: &mut Vec<M::Action>,
        parent: Option<&M::State>,
        mut emit: impl FnMut(M::State, PropertyMask),
    ) {
        let Some(parent) = parent else {
            let initial = self.model.init_states().into_iter();
            return initial.filter(|state| self.model.within_boundary(state)).for_each(|state| emit(state, 0));
        };
        actions.clear();
        self.model.actions(parent, actions);
        for action in actions.drain(..) {
            if let Some(state) = self.apply_action(parent, action) {
                emit(state, 0);
            }
        }
    }

    #[inline]
    fn hash_state(state: &M::State) -> u64 {
        hash_value(state)
    }

    #[inline]
    fn compute_fingerprint(&self, _: &Vec<M::Action>, state: &M::State, hash: u64) -> u64 {
        self.representative.map_or(hash, |representative| hash_value(&representative(state)))
    }

    #[inline]
    fn check_properties(&self, _: &Vec<M::Action>, state: &M::State, undiscovered: PropertyMask) -> PropertyMask {
        check_model_properties(self.model, &self.properties, state, undiscovered)
    }
}
