//! Checks the liveness of a system of actors.
//!
//! A step that delivers all its messages belongs to the group of the timer that began it. A crash, and a step that
//! loses a message, belong to [`FAULTS`]. The observer is not part of these states.

use super::handlers::{ComponentStore, TypedRunner};
use super::interner::{ComponentId, EMPTY_ID, Interner};
use super::memo::{Effect, HandlerCache};
use super::{Checkable, Input, Observer, Start, Step, System, SystemState};
use crate::limits::LimitMonitor;
use crate::liveness::{GraphSource, GroupMask, Lasso, Liveness, Successor};
use crate::{Options, Outcome, StopReason, Trace, Verdict};
use foldhash::HashMap;
use smallvec::SmallVec;
use stateright::actor::{Actor, Id};
use std::ops::Range;

/// The group of crashes, and of steps that lose a message.
pub const FAULTS: &str = "crashes and lost messages";

/// A step with more deliveries than this is treated as non-terminating.
const MAX_DELIVERIES: usize = 64;

/// The id of each actor's state.
type ComponentList = SmallVec<ComponentId, 6>;

/// A function from the actors' states, an actor and its input to the groups of that action.
type GroupFunction<'a, A> = &'a dyn Fn(&[&<A as Actor>::State], Id, &Input<A>) -> GroupMask;

struct ActorGraph<'a, A: Checkable, O> {
    system: &'a System<A, O>,
    /// The search uses no symmetry, so its symmetry keys have no slots.
    handlers: HandlerCache<TypedRunner<'a, A, O>, 0>,
    get_groups: GroupFunction<'a, A>,
    fault_groups: GroupMask,
    /// For each actor state, the range of its actions in `actions`.
    action_ranges: HashMap<ComponentId, Range<usize>>,
    actions: Vec<(Effect, Input<A>)>,
}

/// A step that is being enumerated.
struct PartialStep<'a> {
    start: &'a ComponentList,
    state: ComponentList,
    in_flight: Vec<ComponentId>,
    /// `(state, loses_message)` for each way to end the step with a change. `None` is outside the boundary.
    ends: Vec<(Option<ComponentList>, bool)>,
}

impl<A: Checkable, O: Observer<A::Msg>> ActorGraph<'_, A, O> {
    fn get_action_range(&mut self, actor_state: ComponentId) -> Range<usize> {
        let range = self.action_ranges.entry(actor_state).or_insert_with(|| {
            let first = self.actions.len();
            for input in self.handlers.runner.get_actor_state(actor_state).list_actions(self.system.crashes) {
                let result = self.handlers.runner.run_handler(actor_state, &input);
                let effect = self.handlers.build_effect(result);
                if effect.actor_state != EMPTY_ID || effect.is_outside_boundary() {
                    self.actions.push((effect, input));
                }
            }
            first..self.actions.len()
        });
        range.clone()
    }

    /// Applies `effect` to `actor`, records every way in which `step` can then end, and reverts the effect.
    fn continue_step(
        &mut self,
        step: &mut PartialStep,
        actor: usize,
        effect: Effect,
        depth: usize,
    ) -> Result<(), StopReason> {
        if effect.is_outside_boundary() {
            step.ends.push((None, false));
            return Ok(());
        }
        if depth > MAX_DELIVERIES {
            return Err(StopReason::Unsupported("a step that keeps sending messages without end"));
        }
        let (previous, previous_count) = (step.state[actor], step.in_flight.len());
        if effect.actor_state != EMPTY_ID {
            step.state[actor] = effect.actor_state;
            self.handlers.iter_messages(effect.sent).for_each(|message| step.in_flight.push(message));
        }
        for index in 0..step.in_flight.len() {
            let message = step.in_flight.swap_remove(index);
            let recipient = self.handlers.get_recipient(message);
            let delivery = self.handlers.get_delivery_effect(step.state[recipient], message);
            self.continue_step(step, recipient, delivery, depth + 1)?;
            let last = step.in_flight.len();
            step.in_flight.push(message);
            step.in_flight.swap(index, last);
        }
        if step.state.iter().ne(step.start) {
            step.ends.push((Some(step.state.clone()), !step.in_flight.is_empty()));
        }
        step.state[actor] = previous;
        step.in_flight.truncate(previous_count);
        Ok(())
    }
}

impl<A: Checkable, O: Observer<A::Msg>> GraphSource<Vec<A::State>> for ActorGraph<'_, A, O> {
    type State = ComponentList;

    fn list_initial_states(&mut self) -> Vec<ComponentList> {
        vec![self.handlers.intern_initial_state().into_iter().take(self.system.actors.len()).collect()]
    }

    fn expand_state(
        &mut self,
        state: &ComponentList,
        successors: &mut Vec<Successor<ComponentList>>,
    ) -> Result<(), StopReason> {
        let mut step = PartialStep { start: state, state: state.clone(), in_flight: Vec::new(), ends: Vec::new() };
        for (actor, &actor_state) in state.iter().enumerate() {
            for index in self.get_action_range(actor_state) {
                self.continue_step(&mut step, actor, self.actions[index].0, 0)?;
                if !step.ends.is_empty() {
                    let states = state.iter().map(|&id| &self.handlers.runner.get_actor_state(id).state);
                    let groups =
                        (self.get_groups)(&SmallVec::<_, 6>::from_iter(states), actor.into(), &self.actions[index].1);
                    let label = |(end, loses_message)| (end, if loses_message { self.fault_groups } else { groups });
                    successors.extend(step.ends.drain(..).map(label));
                }
            }
        }
        Ok(())
    }

    fn evaluate_state<T>(&self, state: &ComponentList, evaluate: impl FnOnce(&Vec<A::State>) -> T) -> T {
        evaluate(&state.iter().map(|&id| self.handlers.runner.get_actor_state(id).state.clone()).collect())
    }
}

impl<A: Checkable, O: Observer<A::Msg>> System<A, O> {
    /// Checks `liveness` on the actors' states. `get_group` returns the group of an actor's timer in those states. The
    /// system's own properties and symmetry are ignored, and it must have no delayed messages.
    pub fn check_liveness(
        &self,
        liveness: &Liveness<Vec<A::State>>,
        get_group: impl Fn(&[&A::State], Id, &A::Timer) -> Option<&'static str>,
        options: &Options,
    ) -> Outcome<Lasso<SystemState<A, O>, Step<A>>> {
        if self.network != crate::NetworkKind::Unordered {
            return Outcome::from_stop_reason(StopReason::Unsupported("liveness with FIFO or duplicating links"));
        }
        if self.delayed > 0 {
            return Outcome::from_stop_reason(StopReason::Unsupported("liveness with delayed messages"));
        }
        let (monitor, fault_groups) = (LimitMonitor::with_headroom(options), liveness.get_group_mask([FAULTS]));
        let get_groups = |states: &[&A::State], actor, input: &Input<A>| match input {
            Input::Timeout(timer) => liveness.get_group_mask(get_group(states, actor, timer)),
            Input::Crash => fault_groups,
            _ => 0,
        };
        let interner = Interner::new(self, &monitor);
        let mut graph = ActorGraph {
            system: self,
            handlers: HandlerCache::new(Box::new(TypedRunner::new(&interner)), false),
            get_groups: &get_groups,
            fault_groups,
            action_ranges: HashMap::default(),
            actions: Vec::new(),
        };
        let mut outcome = liveness.search_source(&mut graph, &monitor);
        if let Some(stop) = interner.get_stop_reason() {
            outcome.verdict = Verdict::Unknown(stop);
        }
        // Replaying the lasso on plain values validates each step.
        outcome.map_trace(|_, Lasso { trace: path, cycle_start }| {
            let mut trace = Trace { states: vec![self.build_initial_state()], actions: Vec::new() };
            for (index, (ids, groups)) in path.states[1..].iter().zip(path.actions).enumerate() {
                let expected = ids.iter().map(|&id| graph.handlers.runner.get_actor_state(id));
                let matching = self.list_transitions(&trace.states[index]).into_iter().filter_map(|transition| {
                    let Start::Action(actor, input) = &transition.step.start else { return None };
                    let taken = if transition.loses_message {
                        fault_groups
                    } else {
                        get_groups(&trace.states[index].states(), *actor, input)
                    };
                    let next =
                        transition.next_state.ok().filter(|next| next.actor_states.iter().eq(expected.clone()))?;
                    // In the prefix, any step between the same states will do, and one without a loss is simplest.
                    let cost = (transition.loses_message, transition.step.delivered.len());
                    (index < cycle_start || taken == groups).then_some((cost, transition.step, next))
                });
                let (_, step, next) = matching.min_by_key(|(cost, ..)| *cost).expect("handlers are deterministic");
                trace.actions.push(step);
                trace.states.push(next);
            }
            Lasso { trace, cycle_start }
        })
    }

    /// Returns whether a step of `actor` that begins with `input`, and delivers all its messages in the order of
    /// sending, changes an actor's state in `system_state`. The boundary is ignored.
    pub fn is_enabled(&self, system_state: &SystemState<A, O>, actor: Id, input: Input<A>) -> bool {
        let (mut next, mut inputs) = (system_state.clone(), vec![(actor, input)]);
        for index in 0..=MAX_DELIVERIES {
            let Some((actor, input)) = inputs.get(index) else { break };
            let Ok(output) = self.handle_input(&mut next, *actor, input) else { return true };
            inputs.extend(output.sent.iter().map(|envelope| (envelope.dst, Input::from_envelope(envelope))));
        }
        next.states() != system_state.states()
    }
}
