//! The server's boolean simplifier, which runs before a filter is targeted.
//!
//! It converts the filter to disjunctive normal form, drops contradictory and redundant clauses, and keeps the result
//! only if it is smaller. So `$nor` and a double negation narrow the targeting in some filters and not in others.

use super::filter::{Condition, Filter};
use indexmap::IndexSet;
use itertools::Itertools;

/// The maximum number of distinct conditions, as in the server's
/// `internalQueryMaximumNumberOfUniquePredicatesToSimplify`.
const MAX_CONDITIONS: usize = 64;

/// The maximum number of clauses, as in the server's `internalQueryMaximumNumberOfMintermsInSimplifier`.
const MAX_CLAUSES: usize = 1000;

/// A conjunction, as bit masks of the conditions that must be true and of those that must be false.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Clause {
    true_mask: u64,
    false_mask: u64,
}

impl Clause {
    fn and(self, other: Clause) -> Clause {
        Clause { true_mask: self.true_mask | other.true_mask, false_mask: self.false_mask | other.false_mask }
    }

    fn intersection(self, other: Clause) -> Clause {
        Clause { true_mask: self.true_mask & other.true_mask, false_mask: self.false_mask & other.false_mask }
    }

    fn difference(self, other: Clause) -> Clause {
        Clause { true_mask: self.true_mask & !other.true_mask, false_mask: self.false_mask & !other.false_mask }
    }

    fn len(self) -> usize {
        (self.true_mask | self.false_mask).count_ones() as usize
    }
}

#[derive(Default)]
struct Simplifier<'f, 'a> {
    conditions: IndexSet<&'f Condition<'a>, foldhash::fast::FixedState>,
}

/// Returns a smaller equivalent of `filter`, if the simplifier finds one.
pub(super) fn simplify_filter<'a>(filter: &Filter<'a>) -> Option<Filter<'a>> {
    if filter.get_conjuncts().iter().all(|part| matches!(part, Filter::Leaf(_))) {
        return None;
    }
    let mut simplifier = Simplifier::default();
    let clauses = simplifier.expand_clauses(filter, true)?;
    let is_absorbed = |&clause: &Clause| clauses.iter().any(|&other| other != clause && clause.and(other) == clause);
    let kept = clauses.iter().copied().filter(|clause| !is_absorbed(clause)).collect_vec();
    let is_conjunction = matches!(filter, Filter::And(_));
    let common = kept.iter().copied().reduce(Clause::intersection).filter(|_| is_conjunction).unwrap_or_default();
    // Most filters do not get smaller, and counting the clauses' conditions detects that before any clause is built.
    let lengths = kept.iter().map(|clause| clause.difference(common).len());
    if lengths.map(|length| length + usize::from(length > 1)).sum::<usize>() + usize::from(kept.len() > 1)
        >= count_nodes(filter)
    {
        return None;
    }
    let choice = Filter::or(kept.iter().map(|clause| simplifier.build_filter(clause.difference(common))).collect());
    let simplified = Filter::and(vec![simplifier.build_filter(common), choice]);
    (count_nodes(&simplified) < count_nodes(filter)).then_some(simplified)
}

fn count_nodes(filter: &Filter) -> usize {
    usize::from(!matches!(filter, Filter::Not(_))) + filter.children().iter().map(count_nodes).sum::<usize>()
}

impl<'f, 'a> Simplifier<'f, 'a> {
    /// Returns clauses whose disjunction holds exactly when `filter` evaluates to `value`, or `None` if a limit is
    /// exceeded.
    fn expand_clauses(&mut self, filter: &'f Filter<'a>, value: bool) -> Option<Vec<Clause>> {
        let (needs_all, part_value) = match filter {
            Filter::Leaf(condition) => {
                let bit = 1u64.checked_shl(self.conditions.insert_full(condition).0.min(MAX_CONDITIONS) as u32)?;
                return Some(vec![if value {
                    Clause { true_mask: bit, false_mask: 0 }
                } else {
                    Clause { true_mask: 0, false_mask: bit }
                }]);
            }
            Filter::And(_) => (value, value),
            Filter::Or(_) => (!value, value),
            Filter::Nor(_) | Filter::Not(_) => (value, !value),
        };
        let mut all = if needs_all { vec![Clause::default()] } else { Vec::new() };
        for part in filter.children() {
            let more = self.expand_clauses(part, part_value)?;
            all = match needs_all {
                true => {
                    let pairs = all.iter().cartesian_product(&more).map(|(left, right)| left.and(*right));
                    pairs.filter(|clause| clause.true_mask & clause.false_mask == 0).take(MAX_CLAUSES + 1).collect()
                }
                false => {
                    all.extend(more);
                    all
                }
            };
            if all.len() > MAX_CLAUSES {
                return None;
            }
        }
        Some(if all.len() > 1 {
            all.into_iter().collect::<IndexSet<_, foldhash::fast::FixedState>>().into_iter().collect()
        } else {
            all
        })
    }

    fn build_filter(&self, clause: Clause) -> Filter<'a> {
        let mut parts = Vec::with_capacity(clause.len());
        for (&condition, index) in self.conditions.iter().zip(0..) {
            let build_leaf = || Filter::Leaf(condition.clone());
            parts.extend((clause.true_mask >> index & 1 == 1).then(build_leaf));
            parts.extend((clause.false_mask >> index & 1 == 1).then(|| build_leaf().not()));
        }
        Filter::and(parts)
    }
}
