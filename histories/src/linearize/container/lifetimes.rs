//! The instants at which each value of a container can be added, observed and removed.

use super::{Cause, Op, Refutation};
use crate::linearize::Call;
use std::ops::Range;

pub(super) const NO_CALL: u32 = u32::MAX;

/// A range of instants that includes both ends.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub first: u32,
    pub last: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    /// The first instant of the add, or `u32::MAX` if the value is certainly never added, or need not be.
    pub added_from: u32,
    /// The last instant at which the add can take effect.
    pub present_from: u32,
    /// The latest first instant of the add and of the peeks.
    pub observed_until: u32,
    /// The instants at which the removal can take effect.
    pub removal: Span,
    /// The index of the acknowledged removal, or [`NO_CALL`].
    pub removal_call: u32,
}

/// An acknowledged removal or peek.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    pub call: u32,
    /// The value that it returned, or `None` if the container was empty.
    pub value: Option<u32>,
    pub span: Span,
}

pub(super) struct Lifetimes {
    pub values: Vec<Lifetime>,
    /// The peeks, and the removals that found the container empty.
    pub reads: Vec<Observation>,
    /// The first instant of each unacknowledged removal, in ascending order.
    pub unknown_removals: Vec<u32>,
    /// An instant after those of all calls.
    pub end: u32,
}

impl Lifetime {
    pub fn is_added(&self) -> bool {
        self.added_from != u32::MAX
    }

    /// Returns the instants at which the value is certainly in the container.
    pub fn get_covered_range(&self) -> Range<usize> {
        self.present_from as usize + 1..self.removal.first as usize
    }
}

/// Returns the instants of each of `calls`, which are sorted by invocation, and an instant after all of those.
fn compute_spans(calls: &[Call<Op>], first_instant: u32) -> (Vec<Span>, u32) {
    let mut returns: Vec<_> =
        calls.iter().zip(0u32..).filter_map(|(call, index)| Some((call.returned?, index))).collect();
    returns.sort_by_key(|&(time, _)| time);
    let (mut returns, mut instant) = (returns.into_iter().peekable(), first_instant);
    let mut spans = vec![Span { first: 0, last: u32::MAX }; calls.len()];
    for (index, time) in calls.iter().map(|call| call.invoked).chain([u64::MAX]).enumerate() {
        let mut has_return = false;
        while let Some((_, returned)) = returns.next_if(|&(returned, _)| returned < time) {
            (spans[returned as usize].last, has_return) = (instant, true);
        }
        instant += u32::from(has_return);
        spans.get_mut(index).into_iter().for_each(|span| span.first = instant);
    }
    spans.iter_mut().for_each(|span| span.last = span.last.min(instant + 1));
    (spans, instant + 1)
}

impl Lifetimes {
    /// Returns `None` if a value is added twice, and an error if the calls of one value have no order.
    pub fn from_calls(calls: &[Call<Op>], initial: &[u32], value_count: usize) -> Option<Result<Self, Refutation>> {
        let (spans, end) = compute_spans(calls, initial.len() as u32);
        let removal = Span { first: end, last: end };
        let absent =
            Lifetime { added_from: u32::MAX, present_from: end, observed_until: 0, removal, removal_call: NO_CALL };
        let mut lifetimes =
            Lifetimes { values: vec![absent; value_count], reads: Vec::new(), unknown_removals: Vec::new(), end };
        let initial_adds =
            initial.iter().zip(0..).map(|(&value, instant)| (Op::Add(value), Span { first: instant, last: instant }));
        for (op, span) in initial_adds.chain(calls.iter().map(|call| call.op).zip(spans.iter().copied())) {
            let Op::Add(value) = op else { continue };
            let added =
                Lifetime { added_from: span.first, present_from: span.last, observed_until: span.first, ..absent };
            if std::mem::replace(&mut lifetimes.values[value as usize], added).is_added() {
                return None;
            }
        }
        Some(lifetimes.add_observations(calls, &spans).map(|()| lifetimes))
    }

    fn add_observations(&mut self, calls: &[Call<Op>], spans: &[Span]) -> Result<(), Refutation> {
        let refute =
            |cause, culprit: u32, value| Err(Refutation { cause, culprit: culprit as usize, values: vec![value] });
        for ((call, &span), index) in calls.iter().zip(spans).zip(0..) {
            match call.op {
                Op::Add(_) => {}
                Op::RemoveUnknown => self.unknown_removals.push(span.first),
                Op::Remove(None) | Op::Peek(None) => self.reads.push(Observation { call: index, value: None, span }),
                Op::Remove(Some(value)) | Op::Peek(Some(value)) => {
                    let (lifetime, is_peek) = (&mut self.values[value as usize], matches!(call.op, Op::Peek(_)));
                    if span.last < lifetime.added_from {
                        return refute(Cause::NeverAdded, index, value);
                    } else if lifetime.removal_call != NO_CALL && (!is_peek || lifetime.removal.last < span.first) {
                        return refute(Cause::AlreadyRemoved, index, value);
                    }
                    lifetime.present_from = lifetime.present_from.min(span.last);
                    if is_peek {
                        lifetime.observed_until = lifetime.observed_until.max(span.first);
                        self.reads.push(Observation { call: index, value: Some(value), span });
                    } else {
                        (lifetime.removal, lifetime.removal_call) = (span, index);
                    }
                }
            }
        }
        for lifetime in &mut self.values {
            lifetime.removal.first = lifetime.removal.first.max(lifetime.observed_until);
            // An unacknowledged add whose value was never returned need not take effect.
            lifetime.added_from = if lifetime.present_from == self.end { u32::MAX } else { lifetime.added_from };
        }
        for read in &mut self.reads {
            if let Some(lifetime) = read.value.map(|value| self.values[value as usize]) {
                read.span = Span {
                    first: read.span.first.max(lifetime.added_from),
                    last: read.span.last.min(lifetime.removal.last),
                };
            }
        }
        Ok(())
    }

    /// Returns each value that is added, with its id.
    pub fn iter_added(&self) -> impl DoubleEndedIterator<Item = (u32, &Lifetime)> + Clone {
        self.values
            .iter()
            .enumerate()
            .filter(|(_, lifetime)| lifetime.is_added())
            .map(|(value, lifetime)| (value as u32, lifetime))
    }

    /// Returns the acknowledged removal of `value`, if it has one.
    pub fn get_removal(&self, value: u32) -> Option<Observation> {
        let Lifetime { removal: span, removal_call: call, .. } = self.values[value as usize];
        (call != NO_CALL).then_some(Observation { call, value: Some(value), span })
    }

    /// Returns every acknowledged removal and peek.
    pub fn iter_observations(&self) -> impl Iterator<Item = Observation> {
        self.reads.iter().copied().chain((0..self.values.len() as u32).filter_map(|value| self.get_removal(value)))
    }

    /// Returns the index of the observation that ends first among those whose value `is_selected` accepts.
    pub fn find_first_observation(&self, is_selected: impl Fn(u32) -> bool) -> Option<usize> {
        let selected = self.iter_observations().filter(|observation| observation.value.is_some_and(&is_selected));
        selected.min_by_key(|observation| observation.span.last).map(|observation| observation.call as usize)
    }

    pub fn list_unremoved_values(&self) -> Vec<u32> {
        self.iter_added().filter(|(_, lifetime)| lifetime.removal_call == NO_CALL).map(|(value, _)| value).collect()
    }

    /// Assumes that an unacknowledged removal with that `span` takes `value`.
    pub fn set_removal(&mut self, value: u32, span: Span) {
        let lifetime = &mut self.values[value as usize];
        lifetime.removal = Span { first: span.first.max(lifetime.observed_until), ..span };
    }
}
