//! Partial-order reduction of one *lazy action*, such as a journal flush, that sends nothing and that no property sees.
//!
//! An actor state *covers* the states that the lazy action leads to from it. A search expands only states that no
//! earlier state covers, and merely counts the others. To lose no behaviour, each handler also runs on the covered
//! states, and its effect there is kept unless it equals the handler's usual effect followed by lazy actions. So
//! independence is computed for each handler call, and is never assumed.
//!
//! The lazy action cannot run in the middle of a step. If an actor that may already have taken part in a step receives
//! a message that depends on the action, the search therefore restarts without the reduction.

use super::handlers::HandlerRunner;
use super::interner::{ComponentId, EMPTY_ID};
use super::memo::{Effect, HandlerCache, SentMessages};

/// A longer sequence of lazy actions is assumed to be infinite, and is not postponed.
const MAX_LAZY_STEPS: usize = 64;

impl<R: HandlerRunner + ?Sized, const W: usize> HandlerCache<R, W> {
    /// Returns the state after the lazy action in `actor_state`, or [`EMPTY_ID`] if the action does not apply there.
    #[inline]
    pub fn get_lazy_successor(&self, actor_state: ComponentId) -> ComponentId {
        self.lazy_successors.get(actor_state as usize).copied().flatten().unwrap_or(EMPTY_ID)
    }

    /// Runs the lazy action repeatedly from `actor_state`, so that `get_lazy_successor` knows every covered state.
    pub fn cache_lazy_successors(&mut self, mut actor_state: ComponentId) {
        if !self.is_lazy {
            return;
        }
        let mut steps = Vec::new();
        while actor_state != EMPTY_ID && self.lazy_successors.get(actor_state as usize).is_none_or(Option::is_none) {
            if steps.len() == MAX_LAZY_STEPS {
                steps.iter_mut().for_each(|(_, successor)| *successor = EMPTY_ID);
                break;
            }
            let result = self.runner.run_lazy_action(actor_state);
            let effect = result.map(|result| self.build_effect(result));
            let silent_effect = effect.filter(|effect| effect.events == 0 && effect.sent == SentMessages::Nothing);
            let successor = silent_effect.map_or(EMPTY_ID, |effect| effect.actor_state);
            steps.push((actor_state, successor));
            actor_state = successor;
        }
        self.lazy_successors.resize(self.count_components(), None);
        steps.into_iter().for_each(|(state, successor)| self.lazy_successors[state as usize] = Some(successor));
    }

    /// Returns whether zero or more lazy actions lead from `actor_state` to `other`.
    #[inline]
    pub fn covers_state(&self, mut actor_state: ComponentId, other: ComponentId) -> bool {
        while actor_state != other && actor_state != EMPTY_ID {
            actor_state = self.get_lazy_successor(actor_state);
        }
        actor_state == other
    }

    /// Returns whether `other` is `effect` followed by lazy actions.
    pub fn covers_effect(&self, effect: Effect, other: Effect) -> bool {
        (effect.events, effect.sent) == (other.events, other.sent)
            && self.covers_state(effect.actor_state, other.actor_state)
    }

    /// Returns the first state that `actor_state` covers in which `message` has an effect that `effect`, its effect in
    /// `actor_state`, does not cover. Returns [`EMPTY_ID`] if there is none.
    pub fn find_alternative(&mut self, actor_state: ComponentId, message: ComponentId, effect: Effect) -> ComponentId {
        let successor = self.get_lazy_successor(actor_state);
        if successor == EMPTY_ID {
            return EMPTY_ID;
        }
        let other = self.get_delivery_effect(successor, message);
        if other.actor_state == EMPTY_ID || self.covers_effect(effect, other) { other.alternative } else { successor }
    }

    /// Calls `emit` with every state that `state` covers, except itself. Its first `actor_count` slots are actors.
    #[inline]
    pub fn generate_covered_states(
        &self,
        state: &[ComponentId; W],
        actor_count: usize,
        mut emit: impl FnMut(&[ComponentId; W]),
    ) {
        let (mut covered, mut actor) = (*state, 0);
        while actor < actor_count {
            covered[actor] = self.get_lazy_successor(covered[actor]);
            if covered[actor] == EMPTY_ID {
                covered[actor] = state[actor];
                actor += 1;
            } else {
                emit(&covered);
                actor = 0;
            }
        }
    }
}
