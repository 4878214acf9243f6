//! Decides linearizability: whether some total order of the operations respects both real time and the object's
//! sequential specification.
//!
//! [`check`] works for any [`Sequential`] object, and [`register::check`] is far faster for
//! registers. Every order that either finds is replayed before it is returned.

pub(crate) mod container;
pub(crate) mod counter_search;
mod general;
pub(crate) mod local_search;
pub mod register;

pub use general::check;
pub(crate) use general::{Heuristics, check_with_heuristics, search_order};

use crate::StopReason;
use std::hash::Hash;

/// The sequential specification of an object, which is its behaviour with one client at a time.
pub trait Sequential {
    /// The state of the object. A search keeps many states, so cloning one should be cheap.
    type State: Clone + Eq + Hash;
    /// An operation together with its result, if the client got one.
    type Op: Eq + Hash;

    /// Returns the initial state.
    fn initial(&self) -> Self::State;

    /// Returns the state after applying `op` to `state`, or `None` if `op` could not have returned its result in
    /// `state`.
    fn step(&self, state: &Self::State, op: &Self::Op) -> Option<Self::State>;

    /// Applies `op` as [`step`](Self::step) does, but consumes `state`. Replaying an order uses this, so that a large
    /// state need not be copied.
    fn step_owned(&self, state: Self::State, op: &Self::Op) -> Option<Self::State> {
        self.step(&state, op)
    }

    /// Returns whether the operation never changes the state. Declaring this makes the search much smaller.
    fn is_read_only(&self, _op: &Self::Op) -> bool {
        false
    }

    /// Returns true only if `op` applies neither to `state` nor to any state that the history's operations can produce from
    /// it. A search then abandons `state` early.
    fn is_dead_end(&self, _state: &Self::State, _op: &Self::Op) -> bool {
        false
    }

    /// Returns a state that stands for any state, if the model has one. Every sequence of operations that applies to some
    /// state must apply to this one. It lets a search find a violation without first ordering the history before it.
    fn build_unknown_state(&self) -> Option<Self::State> {
        None
    }

    /// Returns the approximate heap size of a state in bytes, for the memory limit.
    fn estimate_heap_bytes(&self, _state: &Self::State) -> usize {
        0
    }
}

/// An operation with its invocation and return times. One call precedes another if it returned strictly before the
/// other was invoked. Omit operations that are known to have failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<Op> {
    /// The operation.
    pub op: Op,
    /// The time of the invocation.
    pub invoked: u64,
    /// The time of the acknowledgement. A call without one may take effect at any later time, or never.
    pub returned: Option<u64>,
}

/// The result of a search. A call is identified by its index in the slice that was checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// A valid order. It has every acknowledged call, and the unacknowledged calls that it needs.
    Linearizable(Vec<usize>),
    /// No valid order exists.
    Violated(Violation),
    /// A limit stopped the search.
    Unknown(StopReason),
}

/// The evidence that no valid order exists.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The index of a call such that the history up to its return is not linearizable.
    pub culprit: usize,
    /// A few calls that demonstrate the violation, including the culprit.
    pub witness: Vec<usize>,
    /// An order for the history up to the return of `prefix_end`.
    pub prefix: Vec<usize>,
    /// The first call that `prefix` omits. If that call is `culprit`, no longer prefix is linearizable.
    pub prefix_end: usize,
}

/// A set of calls that have no valid order, and the call in that set that returns last.
pub(crate) struct Refutation {
    pub culprit: usize,
    pub witness: Vec<usize>,
}

impl Refutation {
    /// The maximum number of calls in a witness.
    const MAX_WITNESS_LENGTH: usize = 2_000;

    /// Creates a refutation from the `culprit` and the last of the `earlier` calls.
    fn new(culprit: usize, mut earlier: Vec<usize>) -> Self {
        earlier.push(culprit);
        Refutation { culprit, witness: earlier.split_off(earlier.len().saturating_sub(Self::MAX_WITNESS_LENGTH)) }
    }
}

/// A search that only looks for a valid order, and that can be continued.
pub(crate) trait OrderSearch {
    /// Searches for about `work` units, each of which takes about 10 ns. Returns an order if it finds one, which the caller
    /// must replay.
    fn continue_search(&mut self, work: u64) -> Option<Vec<usize>>;

    /// Returns the index of a call near which the search has not yet found an order.
    fn get_suspect(&self) -> Option<usize>;

    /// Returns the approximate memory that the search holds.
    fn get_bytes(&self) -> usize;
}

impl<Op> Call<Op> {
    /// Returns a call of `op` with the same times.
    #[inline]
    pub(crate) fn with_op<Other>(&self, op: Other) -> Call<Other> {
        Call { op, invoked: self.invoked, returned: self.returned }
    }

    /// Returns the time of the return, or `u64::MAX` for an unacknowledged call.
    #[inline]
    pub(crate) fn get_deadline(&self) -> u64 {
        self.returned.unwrap_or(u64::MAX)
    }
}

/// Returns whether `order` is a linearization of `calls`. Calls that return at `until` or later are optional.
pub fn is_linearization<M: Sequential>(model: &M, calls: &[Call<M::Op>], order: &[usize], until: u64) -> bool {
    let (mut state, mut latest_start) = (model.initial(), 0);
    let mut is_placed = vec![false; calls.len()];
    for &index in order {
        let call = &calls[index];
        latest_start = call.invoked.max(latest_start);
        let Some(next) = model.step_owned(state, &call.op) else { return false };
        if std::mem::replace(&mut is_placed[index], true) || call.get_deadline() < latest_start {
            return false;
        }
        state = next;
    }
    calls.iter().zip(is_placed).all(|(call, is_placed)| is_placed || call.get_deadline() >= until)
}

/// Returns whether the order in `decision` is valid.
pub(crate) fn is_replayable<M: Sequential>(model: &M, calls: &[Call<M::Op>], decision: &Decision) -> bool {
    match decision {
        Decision::Linearizable(order) => is_linearization(model, calls, order, u64::MAX),
        Decision::Violated(violation) => {
            is_linearization(model, calls, &violation.prefix, calls[violation.prefix_end].get_deadline())
        }
        Decision::Unknown(_) => true,
    }
}

/// Replays the order in `decision` and returns the decision. It panics if the order is invalid.
pub(crate) fn verify_decision<M: Sequential>(model: &M, calls: &[Call<M::Op>], decision: Decision) -> Decision {
    assert!(is_replayable(model, calls, &decision), "the search found an order that does not replay");
    decision
}

/// The calls sorted by invocation time, and the acknowledged calls sorted by return time. Each return is one *step*.
pub(crate) struct Timeline {
    pub invocations: Vec<u32>,
    pub returns: Vec<u32>,
    /// For each step, the number of calls that have been invoked.
    pub invoked_by: Vec<u32>,
}

impl Timeline {
    pub fn from_calls<Op>(calls: &[Call<Op>]) -> Timeline {
        let call = |index: u32| &calls[index as usize];
        let mut invocations: Vec<u32> =
            (0..u32::try_from(calls.len()).expect("there are fewer than 2^32 calls")).collect();
        assert!(calls.iter().all(|call| call.invoked <= call.get_deadline()), "a call returns before it is invoked");
        invocations.sort_by_key(|&index| call(index).invoked);
        let mut timed_returns: Vec<_> =
            calls.iter().zip(0u32..).filter_map(|(call, index)| Some((call.returned?, index))).collect();
        timed_returns.sort_by_key(|&(time, _)| time);
        let returns: Vec<u32> = timed_returns.iter().map(|&(_, index)| index).collect();
        let mut count = 0;
        let invoked_by = returns.iter().map(|&returning| {
            count += invocations[count..]
                .iter()
                .take_while(|&&index| call(index).invoked <= call(returning).get_deadline())
                .count();
            count as u32
        });
        Timeline { invoked_by: invoked_by.collect(), invocations, returns }
    }

    /// Returns the calls that were invoked between the previous step and `step`.
    #[inline]
    pub fn get_new_calls(&self, step: usize) -> &[u32] {
        let first = step.checked_sub(1).map_or(0, |before| self.invoked_by[before]);
        &self.invocations[first as usize..self.invoked_by[step] as usize]
    }
}

/// Returns the state after `order`, which must be a valid order of `calls`.
pub fn replay_order<M: Sequential>(model: &M, calls: &[Call<M::Op>], order: &[usize]) -> M::State {
    order
        .iter()
        .fold(model.initial(), |state, &index| model.step_owned(state, &calls[index].op).expect("the order replays"))
}
