//! The monitor for stacks.
//!
//! A value can be at the bottom if each of its calls has an instant that no other value covers. The monitor repeatedly removes
//! such a value, which uncovers more instants.

use super::lifetimes::{Lifetime, Lifetimes, Span};
use foldhash::HashMap;
use itertools::Itertools;
use std::ops::Range;

/// A binary tree of minimums, with the root at index 1 and a leaf for each position.
struct MinimumTree {
    /// For each node, its minimum less its parent's. The root has its own minimum.
    differences: Vec<i32>,
    leaf_count: usize,
}

impl MinimumTree {
    fn new(values: impl ExactSizeIterator<Item = i32>) -> Self {
        let leaf_count = values.len().next_power_of_two();
        let mut differences = vec![i32::MAX / 2; 2 * leaf_count];
        differences[leaf_count..].iter_mut().zip(values).for_each(|(leaf, value)| *leaf = value);
        let mut tree = MinimumTree { differences, leaf_count };
        for node in (1..leaf_count).rev() {
            tree.differences[node] = 0;
            tree.normalize_node(node);
        }
        tree
    }

    #[inline]
    fn normalize_node(&mut self, node: usize) {
        let minimum = self.differences[2 * node].min(self.differences[2 * node + 1]);
        self.differences[2 * node] -= minimum;
        self.differences[2 * node + 1] -= minimum;
        self.differences[node] += minimum;
    }

    /// Adds `amount` to each position in `range`, which is not empty.
    fn add_to_range(&mut self, range: Range<usize>, amount: i32) {
        let (mut left, mut right) = (self.leaf_count + range.start, self.leaf_count + range.end - 1);
        self.differences[left] += amount;
        self.differences[right] += if left == right { 0 } else { amount };
        while left > 1 {
            if left / 2 != right / 2 {
                self.differences[left ^ 1] += if left % 2 == 0 { amount } else { 0 };
                self.differences[right ^ 1] += if right % 2 == 1 { amount } else { 0 };
                self.normalize_node(right / 2);
            }
            self.normalize_node(left / 2);
            (left, right) = (left / 2, right / 2);
        }
    }

    /// Passes the positions in `range` whose values are at most `bound` to `visit`, in order, until that returns true. Returns
    /// whether it did.
    fn visit_positions(&self, range: Range<usize>, bound: i32, visit: &mut impl FnMut(usize) -> bool) -> bool {
        self.visit_subtree((1, 0..self.leaf_count), &range, bound, visit)
    }

    fn visit_subtree(
        &self,
        (node, leaves): (usize, Range<usize>),
        range: &Range<usize>,
        bound: i32,
        visit: &mut impl FnMut(usize) -> bool,
    ) -> bool {
        let (bound, middle) = (bound - self.differences[node], leaves.start.midpoint(leaves.end));
        if bound < 0 || leaves.end <= range.start || range.end <= leaves.start {
            false
        } else if node >= self.leaf_count {
            visit(leaves.start)
        } else {
            self.visit_subtree((2 * node, leaves.start..middle), range, bound, visit)
                || self.visit_subtree((2 * node + 1, middle..leaves.end), range, bound, visit)
        }
    }
}

/// The values that have not been removed.
struct RemainingValues {
    /// For each instant, the number of values that cover it.
    cover_counts: MinimumTree,
    /// `(span, value)` for each add and removal, sorted by first instant.
    calls: Vec<(Span, u32)>,
    /// For each of `calls`, the negative of its last instant, until it has an uncovered one.
    waiting: MinimumTree,
    /// For each value, the number of its calls that are waiting.
    waiting_counts: Vec<u8>,
    /// The values none of whose calls are waiting.
    candidates: Vec<u32>,
}

impl RemainingValues {
    /// Releases the calls that have an uncovered instant in `range`.
    fn release_calls(&mut self, range: Range<usize>) {
        let (mut runs, mut released) = (Vec::<Range<usize>>::new(), Vec::new());
        self.cover_counts.visit_positions(range, 0, &mut |instant| {
            match runs.last_mut() {
                Some(run) if run.end == instant => run.end += 1,
                _ => runs.push(instant..instant + 1),
            }
            false
        });
        for run in runs {
            let begun_count = self.calls.partition_point(|(span, _)| (span.first as usize) < run.end);
            self.waiting
                .visit_positions(0..begun_count, -(run.start as i32), &mut |index| (released.push(index), false).1);
            for index in released.drain(..) {
                let (span, value) = self.calls[index];
                self.waiting.add_to_range(index..index + 1, span.last as i32 + 1);
                self.waiting_counts[value as usize] -= 1;
                self.candidates.extend((self.waiting_counts[value as usize] == 0).then_some(value));
            }
        }
    }

    /// Returns whether a peek with that `span` has an instant that no value covers except its own.
    fn is_peek_possible(&self, lifetime: &Lifetime, span: Span) -> bool {
        let (instants, own) = (span.first as usize..span.last as usize + 1, lifetime.get_covered_range());
        let shared = instants.start.max(own.start)..instants.end.min(own.end);
        !shared.is_empty() && self.cover_counts.visit_positions(shared, 1, &mut |_| true)
            || self.cover_counts.visit_positions(instants, 0, &mut |_| true)
    }
}

/// Returns a call whose result is out of order, if there is one.
pub(super) fn find_blocked_call(lifetimes: &Lifetimes) -> Option<usize> {
    // A value that covers no instant can be added and removed consecutively, so it affects nothing.
    let relevant = lifetimes.iter_added().filter(|(_, lifetime)| !lifetime.get_covered_range().is_empty());
    let (mut changes, mut calls) = (vec![0; lifetimes.end as usize + 1], Vec::new());
    let mut is_remaining = vec![false; lifetimes.values.len()];
    for (value, lifetime) in relevant {
        changes[lifetime.get_covered_range().start] += 1;
        changes[lifetime.get_covered_range().end] -= 1;
        calls.extend([
            (Span { first: lifetime.added_from, last: lifetime.present_from }, value),
            (lifetime.removal, value),
        ]);
        is_remaining[value as usize] = true;
    }
    (1..changes.len()).for_each(|instant| changes[instant] += changes[instant - 1]);
    calls.sort_unstable_by_key(|(span, _)| span.first);
    let mut remaining = RemainingValues {
        cover_counts: MinimumTree::new(changes.into_iter()),
        waiting: MinimumTree::new(calls.iter().map(|(span, _)| -(span.last as i32))),
        calls,
        waiting_counts: vec![2; lifetimes.values.len()],
        candidates: Vec::new(),
    };
    remaining.release_calls(0..lifetimes.end as usize + 1);
    let mut peeks = HashMap::<u32, Vec<Span>>::default();
    lifetimes
        .reads
        .iter()
        .filter_map(|read| read.value.zip(Some(read.span)))
        .for_each(|(value, span)| peeks.entry(value).or_default().push(span));
    let (mut postponed, mut has_progress) = (Vec::new(), true);
    while std::mem::take(&mut has_progress) {
        remaining.candidates.append(&mut postponed);
        while let Some(value) = remaining.candidates.pop() {
            let lifetime = &lifetimes.values[value as usize];
            let blocked_peeks = peeks.get_mut(&value).map_or(0, |spans| {
                while spans.pop_if(|span| remaining.is_peek_possible(lifetime, *span)).is_some() {}
                spans.len()
            });
            if blocked_peeks > 0 {
                postponed.push(value);
            } else {
                remaining.cover_counts.add_to_range(lifetime.get_covered_range(), -1);
                remaining.release_calls(lifetime.get_covered_range());
                (is_remaining[value as usize], has_progress) = (false, true);
            }
        }
    }
    let stuck = lifetimes
        .iter_observations()
        .filter(|observation| observation.value.is_some_and(|value| is_remaining[value as usize]));
    // The outermost values are the ones that cannot be at the bottom.
    let is_outermost = |value: u32| remaining.waiting_counts[value as usize] < 2;
    stuck
        .sorted_by_key(|observation| (!observation.value.is_some_and(is_outermost), observation.span.last))
        .next()
        .map(|first| first.call as usize)
}
