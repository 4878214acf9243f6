//! Decides linearizability of a queue, a stack or a priority queue whose values are each added once, in O(n log n).
//!
//! The monitors follow Lee and Mathur, *Efficient Decrease-and-Conquer Linearizability Monitoring* (OOPSLA 2025). Time is
//! reduced to *instants*, the maximal sets of overlapping calls. A value *covers* the instants at which it is certainly in the
//! container.

mod blockers;
mod coverage;
pub(crate) mod drains;
mod lifetimes;
mod queue;
mod stack;

use super::{Call, Sequential};
use itertools::Itertools;
use lifetimes::{Lifetimes, Span};
use std::collections::VecDeque;

/// The rule that selects the value to remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Discipline {
    Fifo,
    Lifo,
    /// The value with the highest id is removed first.
    Priority,
}

/// An operation on a container. A result of `None` means that the container was empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Add(u32),
    Remove(Option<u32>),
    Peek(Option<u32>),
    /// A removal without an acknowledgement.
    RemoveUnknown,
}

/// The sequential specification of a container.
pub(crate) struct Container {
    pub discipline: Discipline,
    /// The initial values, in the order in which they were added.
    pub initial: Vec<u32>,
}

/// Why the calls are not linearizable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The culprit returned a value before any add of it was invoked.
    NeverAdded,
    /// The culprit returned a value that had been removed.
    AlreadyRemoved,
    /// The value with this id was certainly in the container throughout the culprit, and had to be removed first.
    Blocked(u32),
    /// No single value blocks the culprit, but several do together.
    NoOrder,
}

#[derive(Debug)]
pub(crate) struct Refutation {
    pub cause: Cause,
    /// The index of the call whose result is impossible.
    pub culprit: usize,
    /// The ids of the values whose calls demonstrate that.
    pub values: Vec<u32>,
}

impl Sequential for Container {
    /// The values, starting with the one that is removed next.
    type State = VecDeque<u32>;
    type Op = Op;

    fn initial(&self) -> VecDeque<u32> {
        let add = |values, &value| self.step_owned(values, &Op::Add(value));
        self.initial.iter().try_fold(VecDeque::new(), add).expect("an add always applies")
    }

    fn step(&self, values: &VecDeque<u32>, op: &Op) -> Option<VecDeque<u32>> {
        let is_impossible = matches!(*op, Op::Remove(result) | Op::Peek(result) if values.front().copied() != result);
        if is_impossible { None } else { self.step_owned(values.clone(), op) }
    }

    fn step_owned(&self, mut values: VecDeque<u32>, op: &Op) -> Option<VecDeque<u32>> {
        let is_possible = match (*op, self.discipline) {
            (Op::Add(value), discipline) => {
                let index = match discipline {
                    Discipline::Fifo => values.len(),
                    Discipline::Lifo => 0,
                    Discipline::Priority => values.partition_point(|&other| other > value),
                };
                values.insert(index, value);
                true
            }
            (Op::Remove(result), _) => values.pop_front() == result,
            (Op::Peek(result), _) => values.front().copied() == result,
            (Op::RemoveUnknown, _) => values.pop_front().is_some(),
        };
        is_possible.then_some(values)
    }

    fn is_read_only(&self, op: &Op) -> bool {
        matches!(op, Op::Peek(_) | Op::Remove(None))
    }

    fn estimate_heap_bytes(&self, values: &VecDeque<u32>) -> usize {
        values.capacity() * size_of::<u32>()
    }
}

/// Returns a call whose result is impossible, if there is one.
fn run_monitor(discipline: Discipline, lifetimes: &Lifetimes) -> Option<usize> {
    coverage::find_covered_call(lifetimes, discipline == Discipline::Priority).or_else(|| match discipline {
        Discipline::Fifo => queue::find_blocked_call(lifetimes),
        Discipline::Lifo => stack::find_blocked_call(lifetimes),
        Discipline::Priority => None,
    })
}

/// Decides whether `calls` on the values below `value_count` are linearizable. Returns `None` if a value is added twice, or if
/// the verdict depends on which values the unacknowledged removals took.
pub(crate) fn check_unique_values(
    container: &Container,
    calls: &[Call<Op>],
    value_count: usize,
) -> Option<Result<(), Refutation>> {
    let mut lifetimes = match Lifetimes::from_calls(calls, &container.initial, value_count)? {
        Ok(lifetimes) => lifetimes,
        Err(refutation) => return Some(Err(refutation)),
    };
    let (discipline, end) = (container.discipline, lifetimes.end);
    let unremoved = lifetimes.list_unremoved_values();
    // Letting the earliest unacknowledged removal take every remaining value can only remove violations.
    let earliest = lifetimes.unknown_removals.first().copied().unwrap_or(end);
    unremoved.iter().for_each(|&value| lifetimes.set_removal(value, Span { first: earliest, last: end }));
    if let Some(culprit) = run_monitor(discipline, &lifetimes) {
        return Some(Err(blockers::explain_refutation(discipline, &lifetimes, culprit)));
    } else if earliest == end {
        return Some(Ok(()));
    }
    // Each such removal now takes one value, starting with the values that block another call soonest.
    let blocked_calls = blockers::find_blocked_calls(discipline, &lifetimes);
    let get_deadline = |value: u32| blocked_calls[value as usize].map_or(end, |(deadline, _)| deadline);
    let by_deadline = unremoved
        .into_iter()
        .sorted_by_key(|&value| (get_deadline(value), lifetimes.values[value as usize].present_from));
    for (rank, value) in by_deadline.enumerate() {
        let first = lifetimes.unknown_removals.get(rank).copied().unwrap_or(end);
        // The values up to this one must all be gone by its deadline, and too few removals have begun.
        if let Some((deadline, culprit)) = blocked_calls[value as usize]
            && deadline < first
        {
            return Some(Err(Refutation { cause: Cause::NoOrder, culprit: culprit as usize, values: vec![value] }));
        }
        lifetimes.set_removal(value, Span { first, last: end });
    }
    run_monitor(discipline, &lifetimes).is_none().then_some(Ok(()))
}
