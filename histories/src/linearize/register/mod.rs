//! Decides linearizability of a register with reads, writes and compare-and-set.
//!
//! The cheapest exact method runs first. `zones` decides any history whose read values are each written once, and
//! refutes many others. For the rest, `beam` searches for an order, and where it makes little progress, the local search
//! does so too, and `windows` searches for a proof that there is none.

mod beam;
mod slots;
mod sweep;
mod sweep_index;
mod windows;
mod zones;

use super::{Call, Decision, Refutation, Sequential, Violation, verify_decision};
use crate::Limits;

/// The maximum effort level of a search that the verdict does not depend on, such as that for the longest valid prefix.
const BOUNDED_EFFORT: u32 = 3;

/// An operation on a register. Values are small integers, and the initial value is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A read that returned the given value.
    Read(u32),
    /// A write of the given value.
    Write(u32),
    /// A compare-and-set from the first value to the second.
    Cas(u32, u32),
}

impl Op {
    /// Returns the value that the register must have before the operation.
    #[inline]
    pub fn get_required_value(self) -> Option<u32> {
        match self {
            Op::Read(value) | Op::Cas(value, _) => Some(value),
            Op::Write(_) => None,
        }
    }

    /// Returns the value that the operation writes, unless it leaves the register unchanged.
    #[inline]
    pub fn get_written_value(self) -> Option<u32> {
        match self {
            Op::Write(value) => Some(value),
            Op::Cas(old, new) if old != new => Some(new),
            _ => None,
        }
    }

    /// Returns the value that the register has after the operation.
    #[inline]
    pub fn get_resulting_value(self) -> u32 {
        let (Op::Read(value) | Op::Write(value) | Op::Cas(_, value)) = self;
        value
    }
}

/// The sequential specification of a register.
pub struct Register;

impl Sequential for Register {
    type State = u32;
    type Op = Op;

    fn initial(&self) -> u32 {
        0
    }

    #[inline]
    fn step(&self, value: &u32, op: &Op) -> Option<u32> {
        op.get_required_value().is_none_or(|needed| needed == *value).then_some(op.get_resulting_value())
    }

    fn is_read_only(&self, op: &Op) -> bool {
        op.get_written_value().is_none()
    }
}

enum SearchResult {
    Order(Vec<usize>),
    /// A refutation, with a valid order up to the return of some call if the search found one.
    Refuted(Refutation, Option<(Vec<usize>, usize)>),
    /// The reason for stopping, the longest valid order, and the first call that it omits.
    Unknown(crate::StopReason, Vec<usize>, usize),
}

/// Decides whether the calls are linearizable.
pub fn check(calls: &[Call<Op>], limits: &Limits) -> Decision {
    let decision = match decide_linearizability(calls, limits, u32::MAX) {
        SearchResult::Order(order) => Decision::Linearizable(order),
        SearchResult::Unknown(stop, ..) => Decision::Unknown(stop),
        SearchResult::Refuted(refutation, prefix) => {
            Decision::Violated(find_earliest_violation(calls, refutation, prefix, limits))
        }
    };
    verify_decision(&Register, calls, decision)
}

/// Tries, with a bounded amount of work, to prove that `calls` have no order.
pub(crate) fn find_refutation(calls: &[Call<Op>], limits: &Limits) -> Option<Refutation> {
    match decide_linearizability(calls, limits, BOUNDED_EFFORT) {
        SearchResult::Refuted(refutation, _) => Some(refutation),
        SearchResult::Order(_) | SearchResult::Unknown(..) => None,
    }
}

/// Decides `calls` with the cheapest method that applies. Exceeding `max_effort` is reported as the time limit.
fn decide_linearizability(calls: &[Call<Op>], limits: &Limits, max_effort: u32) -> SearchResult {
    match zones::check_zones(calls) {
        Ok(Some(order)) => SearchResult::Order(order),
        Err(refutation) => SearchResult::Refuted(refutation, None),
        Ok(None) => beam::search_order(calls, limits, max_effort),
    }
}

/// Narrows `refutation` to the first return at which the history is not linearizable.
fn find_earliest_violation(
    calls: &[Call<Op>],
    mut refutation: Refutation,
    mut prefix: Option<(Vec<usize>, usize)>,
    limits: &Limits,
) -> Violation {
    loop {
        let Refutation { culprit, witness } = refutation;
        if let Some((prefix, prefix_end)) = prefix.take_if(|(_, end)| *end == culprit) {
            return Violation { culprit, witness, prefix, prefix_end };
        }
        let until = calls[culprit].get_deadline();
        let original_indexes: Vec<_> = (0..calls.len()).filter(|&index| calls[index].invoked < until).collect();
        let cut =
            |&index: &usize| Call { returned: calls[index].returned.filter(|&time| time < until), ..calls[index] };
        let restore = |indexes: Vec<usize>| indexes.into_iter().map(|index| original_indexes[index]).collect();
        match decide_linearizability(&original_indexes.iter().map(cut).collect::<Vec<_>>(), limits, BOUNDED_EFFORT) {
            SearchResult::Order(order) => {
                return Violation { culprit, witness, prefix: restore(order), prefix_end: culprit };
            }
            SearchResult::Unknown(_, order, end) => {
                return Violation { culprit, witness, prefix: restore(order), prefix_end: original_indexes[end] };
            }
            SearchResult::Refuted(earlier, order) => {
                refutation =
                    Refutation { culprit: original_indexes[earlier.culprit], witness: restore(earlier.witness) };
                prefix = order.map(|(order, end)| (restore(order), original_indexes[end]));
            }
        }
    }
}
