//! Checks the liveness of any [`stateright::Model`].

use super::{GraphSource, GroupMask, Lasso, Liveness, Successor};
use crate::limits::LimitMonitor;
use crate::{Options, Outcome, StopReason, Trace};
use stateright::Model;
use std::hash::Hash;

struct ModelGraph<'a, M: Model, F> {
    model: &'a M,
    get_groups: F,
    actions: Vec<M::Action>,
}

impl<M, F> GraphSource<M::State> for ModelGraph<'_, M, F>
where
    M: Model<State: Clone + Eq + Hash>,
    F: Fn(&M::State, &M::Action) -> GroupMask,
{
    type State = M::State;

    fn list_initial_states(&mut self) -> Vec<M::State> {
        self.model.init_states().into_iter().filter(|state| self.model.within_boundary(state)).collect()
    }

    fn expand_state(&mut self, state: &M::State, successors: &mut Vec<Successor<M::State>>) -> Result<(), StopReason> {
        self.model.actions(state, &mut self.actions);
        for action in self.actions.drain(..) {
            let groups = (self.get_groups)(state, &action);
            if let Some(next) = self.model.next_state(state, action) {
                successors.push((self.model.within_boundary(&next).then_some(next), groups));
            }
        }
        Ok(())
    }

    fn evaluate_state<T>(&self, state: &M::State, evaluate: impl FnOnce(&M::State) -> T) -> T {
        evaluate(state)
    }
}

impl<State: Clone + Eq + Hash> Liveness<State> {
    /// Checks these properties on `model`, whose own properties are ignored. `list_groups` returns the groups of an
    /// action in a state.
    ///
    /// A bound belongs in [`Model::within_boundary`]. If `Model::actions` omits an action because of a bound, the action
    /// counts as disabled, and the bound can then cause a violation.
    pub fn check_model<M: Model<State = State>, G: IntoIterator<Item = &'static str>>(
        &self,
        model: &M,
        list_groups: impl Fn(&State, &M::Action) -> G,
        options: &Options,
    ) -> Outcome<Lasso<State, M::Action>> {
        let get_groups = |state: &State, action: &M::Action| self.get_group_mask(list_groups(state, action));
        let mut source = ModelGraph { model, get_groups, actions: Vec::new() };
        self.search_source(&mut source, &LimitMonitor::with_headroom(options)).map_trace(|_, lasso| {
            let Lasso { trace: Trace { states, actions }, cycle_start } = lasso;
            let actions = states.array_windows().zip(actions).map(|([before, after], groups)| {
                let is_taken =
                    |(action, next): &(M::Action, State)| next == after && get_groups(before, action) == groups;
                model.next_steps(before).into_iter().find(is_taken).expect("the model is deterministic").0
            });
            Lasso { trace: Trace { actions: actions.collect(), states }, cycle_start }
        })
    }
}
