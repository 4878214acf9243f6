//! Finds the calls that one value makes impossible for as long as it is in the container.

use super::lifetimes::{Lifetime, Lifetimes, Observation};
use super::{Cause, Discipline, Refutation};
use itertools::Itertools;
use std::cmp::Reverse;

/// The maximum number of values that a refutation names.
const MAX_WITNESS_VALUES: usize = 5;

/// Returns `[key, threshold]` of a value. It must be removed before any value whose key is below its threshold.
fn get_ranks(discipline: Discipline, value: u32, lifetime: &Lifetime, end: u32) -> [usize; 2] {
    let ranks = match discipline {
        Discipline::Fifo => [end - lifetime.added_from, end - lifetime.present_from],
        Discipline::Lifo => [lifetime.present_from, lifetime.added_from],
        Discipline::Priority => [value, value],
    };
    // An empty result has the key 0.
    ranks.map(|rank| rank as usize + 1)
}

/// Returns, for each value, `(last instant, call)` of the first call to end that needs the value to have been removed.
pub(super) fn find_blocked_calls(discipline: Discipline, lifetimes: &Lifetimes) -> Vec<Option<(u32, u32)>> {
    const NONE: (u32, u32) = (u32::MAX, u32::MAX);
    let get_ranks = |value: u32| get_ranks(discipline, value, &lifetimes.values[value as usize], lifetimes.end);
    let mut observations =
        lifetimes.iter_observations().sorted_by_key(|observation| observation.span.first).collect_vec();
    // A Fenwick tree of minimums, indexed by key.
    let mut earliest = vec![NONE; (lifetimes.end as usize).max(lifetimes.values.len()) + 2];
    let mut blocked_calls = vec![None; lifetimes.values.len()];
    for (value, lifetime) in lifetimes.iter_added().sorted_by_key(|(_, lifetime)| Reverse(lifetime.present_from)) {
        while let Some(Observation { call, value, span }) =
            observations.pop_if(|later| later.span.first > lifetime.present_from)
        {
            let mut index = value.map_or(0, |value| get_ranks(value)[0]);
            while let Some(node) = earliest.get_mut(index) {
                (*node, index) = ((*node).min((span.last, call)), index | (index + 1));
            }
        }
        let ends =
            std::iter::successors(Some(get_ranks(value)[1]), |&end| Some(end & (end - 1)).filter(|&end| end > 0));
        blocked_calls[value as usize] = ends.map(|end| earliest[end - 1]).min().filter(|&first| first != NONE);
    }
    blocked_calls
}

/// Returns a small refutation of `lifetimes`, in which a monitor found `culprit`.
pub(super) fn explain_refutation(discipline: Discipline, lifetimes: &Lifetimes, culprit: usize) -> Refutation {
    let blocked_calls = find_blocked_calls(discipline, lifetimes);
    let direct = lifetimes.iter_added().filter_map(|(value, lifetime)| {
        blocked_calls[value as usize].filter(|&(deadline, _)| deadline < lifetime.removal.first).zip(Some(value))
    });
    if let Some(((_, culprit), blocker)) = direct.min() {
        return Refutation { cause: Cause::Blocked(blocker), culprit: culprit as usize, values: vec![blocker] };
    }
    let span =
        lifetimes.iter_observations().find(|observation| observation.call as usize == culprit).map(|found| found.span);
    let span = span.expect("a monitor returns an observation");
    let covering =
        lifetimes.iter_added().filter(|(_, other)| other.present_from < span.last && span.first < other.removal.first);
    let nearest =
        covering.sorted_by_key(|(_, other)| other.removal.first - other.present_from.min(other.removal.first));
    Refutation {
        cause: Cause::NoOrder,
        culprit,
        values: nearest.take(MAX_WITNESS_VALUES).map(|(value, _)| value).collect(),
    }
}
