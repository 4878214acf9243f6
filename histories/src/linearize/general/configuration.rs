//! The configurations that `beam` and `windows` explore, and the moves between them.
//!
//! An acknowledged call is named by its *step*, which is the rank of its return. A pending call is *required* until it is
//! linearized, or until it could have been linearized without any effect: because it leaves the state unchanged, or
//! because the next call overwrites it. In those cases it stays available, in case its effect is needed.

use super::transitions::{DEAD_END, REJECTED, Transitions};
use crate::linearize::{Call, Sequential, Timeline};
use smallvec::SmallVec;
use std::ops::Range;

/// The number of calls that are not yet invoked, and that are checked for whether a state rules them out.
const LOOKAHEAD_CALLS: usize = 48;

/// A pending call that is still available: its step, and two flags in the lowest bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct OpenCall(u32);

impl OpenCall {
    /// Creates a required call.
    #[inline]
    pub fn new(step: u32, is_read_only: bool) -> Self {
        OpenCall(step << 2 | u32::from(is_read_only) << 1 | 1)
    }

    #[inline]
    pub fn make_optional(self) -> Self {
        OpenCall(self.0 & !1)
    }

    #[inline]
    pub fn get_step(self) -> u32 {
        self.0 >> 2
    }

    #[inline]
    pub fn is_read_only(self) -> bool {
        self.0 & 2 != 0
    }

    #[inline]
    pub fn is_required(self) -> bool {
        self.0 & 1 != 0
    }
}

#[derive(Clone, Hash)]
pub(super) struct Configuration {
    /// The step of the next return.
    pub step: u32,
    pub state: u32,
    /// The available calls, sorted by step.
    pub open: SmallVec<OpenCall, 26>,
}

impl Configuration {
    /// Returns the call that returns at the current step, if it is still available.
    #[inline]
    pub fn get_returning_call(&self) -> Option<OpenCall> {
        self.open.first().copied().filter(|call| call.get_step() == self.step)
    }
}

/// The linearization of one call.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub operation: u32,
    /// The step of the call, if it is acknowledged.
    pub step: Option<u32>,
}

/// How a move treats the pending calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Precision {
    /// No call counts as overwritten.
    Literal,
    /// Several calls count as overwritten together only if they also apply in sequence.
    Sequenced,
    /// Each call counts as overwritten on its own. This admits all valid orders, and a few more.
    Relaxed,
    /// As `Relaxed`, and a call stays available until it returns, however often it is linearized.
    Reusable,
}

/// The position of a call that is no longer required, relative to the call that was linearized.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Placement {
    Before,
    After,
}

/// The calls of a history, indexed by step, and their effects.
pub(super) struct CallIndex<'a> {
    pub transitions: Transitions<'a>,
    pub returns: Vec<Return>,
    steps: Vec<Option<u32>>,
    /// The steps of the acknowledged calls, in the order of their invocations.
    pub invocations: Vec<u32>,
    /// The indexes of the same calls.
    invoked_calls: Vec<u32>,
    /// The indexes of the unacknowledged calls that may change the state, in the order of their invocations.
    pub unacknowledged: Vec<u32>,
    /// For each step and for the end, the number of `invocations` and of `unacknowledged` calls before it.
    pub invoked_counts: Vec<[u32; 2]>,
}

/// The call that returns at a step.
#[derive(Clone, Copy)]
pub(super) struct Return {
    pub call_index: u32,
    pub operation: u32,
    pub is_read_only: bool,
    time: u64,
}

impl<'a> CallIndex<'a> {
    pub fn new<M: Sequential>(model: &'a M, calls: &'a [Call<M::Op>]) -> Self {
        let (timeline, transitions) = (Timeline::from_calls(calls), Transitions::new(model, calls));
        let returns = timeline.returns.iter().map(|&call_index| {
            let (call, operation) = (&calls[call_index as usize], transitions.operation_ids[call_index as usize]);
            Return { call_index, operation, is_read_only: model.is_read_only(&call.op), time: call.get_deadline() }
        });
        let may_write = |call_index: u32| !model.is_read_only(&calls[call_index as usize].op);
        CallIndex::from_returns(returns.collect(), transitions, &timeline, &may_write)
    }

    fn from_returns(
        returns: Vec<Return>,
        transitions: Transitions<'a>,
        timeline: &Timeline,
        may_write: &dyn Fn(u32) -> bool,
    ) -> Self {
        let mut steps = vec![None; timeline.invocations.len()];
        timeline.returns.iter().zip(0..).for_each(|(&call_index, step)| steps[call_index as usize] = Some(step));
        let (invocations, invoked_calls, unacknowledged, invoked_counts) = Default::default();
        let mut index =
            CallIndex { transitions, returns, steps, invocations, invoked_calls, unacknowledged, invoked_counts };
        for step in 0..timeline.returns.len() {
            for &call_index in timeline.get_new_calls(step) {
                if let Some(step) = index.steps[call_index as usize] {
                    index.invocations.push(step);
                    index.invoked_calls.push(call_index);
                } else if may_write(call_index) {
                    index.unacknowledged.push(call_index);
                }
            }
            index.invoked_counts.push([index.invocations.len() as u32, index.unacknowledged.len() as u32]);
        }
        index.invoked_counts.push([index.invocations.len() as u32, index.unacknowledged.len() as u32]);
        index
    }

    pub fn step_count(&self) -> u32 {
        self.returns.len() as u32
    }

    /// Returns the time of the return at `step`, or `u64::MAX` after the last.
    #[inline]
    pub fn get_return_time(&self, step: u32) -> u64 {
        self.returns.get(step as usize).map_or(u64::MAX, |call| call.time)
    }

    /// Returns the step of the call at `call_index`, if it is acknowledged.
    pub fn find_step(&self, call_index: usize) -> Option<u32> {
        self.steps[call_index]
    }

    /// Returns the range in `invocations` of the calls that were invoked between the previous step and `step`.
    #[inline]
    pub fn get_new_calls(&self, step: u32) -> Range<usize> {
        let first = step.checked_sub(1).map_or(0, |before| self.invoked_counts[before as usize][0]);
        first as usize..self.invoked_counts[step as usize][0] as usize
    }

    /// Returns the id of the operation of the unacknowledged call at `position`.
    #[inline]
    pub fn get_unacknowledged_operation(&self, position: u32) -> u32 {
        self.transitions.operation_ids[self.unacknowledged[position as usize] as usize]
    }

    /// Adds the calls that were invoked just before the step of `configuration`. Those that leave the state unchanged are
    /// passed to `on_match`, and the others are required if `is_required` accepts their step.
    #[inline]
    pub fn add_invocations(
        &mut self,
        configuration: &mut Configuration,
        is_required: impl Fn(u32) -> bool,
        mut on_match: impl FnMut(u32),
    ) {
        for &step in &self.invocations[self.get_new_calls(configuration.step)] {
            let Return { operation, is_read_only, .. } = self.returns[step as usize];
            let is_match = self.transitions.apply_operation(configuration.state, operation) == configuration.state;
            if is_match {
                on_match(step);
            }
            let call = OpenCall::new(step, is_read_only);
            let call = if !is_match && is_required(step) { call } else { call.make_optional() };
            if call.is_required() || !is_read_only {
                configuration.open.insert(configuration.open.partition_point(|&open| open < call), call);
            }
        }
    }

    /// Passes the return of the current step, whose call must not be required, and adds the next invocations.
    #[inline]
    pub fn pass_return(
        &mut self,
        configuration: &mut Configuration,
        is_required: impl Fn(u32) -> bool,
        on_match: impl FnMut(u32),
    ) {
        if configuration.get_returning_call().is_some() {
            configuration.open.remove(0);
        }
        configuration.step += 1;
        self.add_invocations(configuration, is_required, on_match);
    }

    /// Replaces `moves` with those of the open calls. Of equal operations, it lists the one that returns first, and the
    /// first that is required.
    pub fn list_moves(&mut self, configuration: &Configuration, moves: &mut Vec<Move>) {
        moves.clear();
        let mut listed = SmallVec::<(u32, bool), 32>::new();
        for &call in &configuration.open {
            let operation = self.returns[call.get_step() as usize].operation;
            let is_outdone =
                |&(other, was_required): &(u32, bool)| other == operation && was_required >= call.is_required();
            if self.transitions.apply_operation(configuration.state, operation) < REJECTED
                && !listed.iter().any(is_outdone)
            {
                listed.push((operation, call.is_required()));
                moves.push(Move { operation, step: Some(call.get_step()) });
            }
        }
    }

    /// Returns whether `chosen` cannot simply be postponed: its call must be linearized now, or it changes what an open call
    /// or one of the `unacknowledged` moves does.
    #[inline]
    pub fn is_useful(&mut self, configuration: &Configuration, chosen: Move, unacknowledged: &[Move]) -> bool {
        let (transitions, source) = (&mut self.transitions, configuration.state);
        let target = transitions.apply_operation(source, chosen.operation);
        if target >= REJECTED || chosen.step == Some(configuration.step) {
            return target < REJECTED;
        }
        let others = configuration.open.iter().map(|call| call.get_step()).filter(|&step| Some(step) != chosen.step);
        let others = others.map(|step| self.returns[step as usize].operation);
        others.chain(unacknowledged.iter().map(|other| other.operation)).any(|operation| {
            let after = transitions.apply_operation(target, operation);
            after < REJECTED && {
                let before = transitions.apply_operation(source, operation);
                before >= REJECTED || after != before && after != target
            }
        })
    }

    /// Returns the configuration after `chosen`, and passes the other calls that are then no longer required to `on_match`.
    /// Returns `None` if the move does not apply, changes nothing, or rules out a call that returns before `end_step`.
    #[inline]
    pub fn apply_move(
        &mut self,
        configuration: &Configuration,
        chosen: Move,
        (precision, end_step): (Precision, u32),
        mut on_match: impl FnMut(u32, Placement),
    ) -> Option<Configuration> {
        let until = self.get_return_time(end_step);
        let (transitions, source) = (&mut self.transitions, configuration.state);
        let target = transitions.apply_operation(source, chosen.operation);
        if target >= REJECTED || target == source {
            return None;
        }
        let (mut open, mut hidden_state) = (SmallVec::new(), source);
        for &call in &configuration.open {
            let (step, optional) = (call.get_step(), call.make_optional());
            let Return { operation, is_read_only, .. } = self.returns[step as usize];
            if chosen.step == Some(step) {
                open.extend((precision == Precision::Reusable && !is_read_only).then_some(optional));
                continue;
            } else if !call.is_required() {
                open.push(call);
                continue;
            }
            let mut find_hidden_state = |state: u32| {
                Some(transitions.apply_operation(state, operation))
                    .filter(|&next| next < REJECTED && transitions.apply_operation(next, chosen.operation) == target)
            };
            if !is_read_only
                && precision != Precision::Literal
                && find_hidden_state(source).is_some()
                && let Some(next) = find_hidden_state(hidden_state)
            {
                hidden_state = if precision == Precision::Sequenced { next } else { source };
                on_match(step, Placement::Before);
                open.push(optional);
                continue;
            }
            match transitions.apply_operation(target, operation) {
                DEAD_END if step < end_step => return None,
                next if next == target => {
                    on_match(step, Placement::After);
                    open.extend((!is_read_only).then_some(optional));
                }
                _ => open.push(call),
            }
        }
        let upcoming = &self.invoked_calls[self.invoked_counts[configuration.step as usize][0] as usize..];
        let is_dead_end = transitions.has_dead_end(target, &upcoming[..upcoming.len().min(LOOKAHEAD_CALLS)], until);
        (!is_dead_end).then_some(Configuration { step: configuration.step, state: target, open })
    }
}
