//! The monitor for priority queues, and for any call that finds a container empty.
//!
//! A call needs an instant that no value of a higher priority covers. An empty result has the lowest priority.

use super::lifetimes::{Lifetimes, Observation};
use itertools::Itertools;
use std::ops::Range;

/// For each instant, a later or equal one such that all between them are covered.
struct UncoveredInstants(Vec<u32>);

impl UncoveredInstants {
    /// Returns the first uncovered instant from `instant`.
    fn find_next(&mut self, mut instant: usize) -> usize {
        while self.0[instant] as usize != instant {
            self.0[instant] = self.0[self.0[instant] as usize];
            instant = self.0[instant] as usize;
        }
        instant
    }

    fn cover_range(&mut self, range: Range<usize>) {
        let mut instant = range.start;
        while instant < range.end {
            instant = self.find_next(instant);
            self.0[instant] = instant.max(range.end) as u32;
            instant += 1;
        }
    }

    fn is_covered(&mut self, observation: &Observation) -> bool {
        self.find_next(observation.span.first as usize) > observation.span.last as usize
    }
}

/// Returns the first call all of whose instants are covered. Unless `has_priorities`, only empty results are checked.
pub(super) fn find_covered_call(lifetimes: &Lifetimes, has_priorities: bool) -> Option<usize> {
    let reads = lifetimes.reads.iter().filter(|read| has_priorities || read.value.is_none());
    let mut reads = reads.copied().sorted_by_key(|read| read.value).collect_vec();
    if reads.is_empty() && !has_priorities {
        return None;
    }
    let (mut uncovered, mut covered_calls) = (UncoveredInstants((0..=lifetimes.end).collect()), Vec::new());
    for (value, lifetime) in lifetimes.iter_added().rev() {
        let peeks = std::iter::from_fn(|| reads.pop_if(|read| read.value == Some(value)));
        let observations = peeks.chain(lifetimes.get_removal(value).filter(|_| has_priorities));
        covered_calls.extend(observations.filter(|observation| uncovered.is_covered(observation)));
        uncovered.cover_range(lifetime.get_covered_range());
    }
    covered_calls.extend(reads.into_iter().filter(|read| uncovered.is_covered(read)));
    covered_calls.iter().min_by_key(|observation| observation.span.last).map(|observation| observation.call as usize)
}
