//! Keeps the order of the removals within a drain that overlaps other calls.

use super::{Container, Op, Refutation, check_unique_values};
use crate::Limits;
use crate::linearize::{self, Call, Decision, Sequential};
use std::collections::VecDeque;
use std::ops::Range;

/// A container whose state also has the number of removals that each drain has made.
struct DrainedContainer<'a> {
    container: &'a Container,
    drain_count: usize,
}

impl Sequential for DrainedContainer<'_> {
    type State = (VecDeque<u32>, Vec<usize>);
    /// An operation, and for a removal of a drain, `(drain index, index within the drain)`.
    type Op = (Op, Option<(usize, usize)>);

    fn initial(&self) -> Self::State {
        (self.container.initial(), vec![0; self.drain_count])
    }

    fn step(&self, (values, counts): &Self::State, &(op, position): &Self::Op) -> Option<Self::State> {
        position.is_none_or(|(drain, index)| counts[drain] == index).then_some(())?;
        let (values, mut counts) = (self.container.step(values, &op)?, counts.clone());
        position.into_iter().for_each(|(drain, _)| counts[drain] += 1);
        Some((values, counts))
    }

    fn is_read_only(&self, (op, position): &Self::Op) -> bool {
        position.is_none() && self.container.is_read_only(op)
    }

    fn estimate_heap_bytes(&self, (values, counts): &Self::State) -> usize {
        self.container.estimate_heap_bytes(values) + size_of_val(&counts[..])
    }
}

/// The calls on a container. The calls in each range of `drains` have equal times, and take effect in their order.
pub(crate) struct DrainedCalls<'a> {
    pub container: &'a Container,
    pub calls: &'a [Call<Op>],
    pub drains: Vec<Range<usize>>,
}

impl DrainedCalls<'_> {
    /// Decides linearizability as [`check_unique_values`] does. Also returns `None` if the verdict depends on how the drains
    /// interleave with other calls. No other call's time may be within a drain's length after that drain's start or end.
    pub fn run_monitors(&self, value_count: usize) -> Option<Result<(), Refutation>> {
        let result = check_unique_values(self.container, self.calls, value_count)?;
        let passes_with_atomic_drains = |get_time: fn(&Call<Op>) -> u64| {
            let mut calls = self.calls.to_vec();
            for (index, offset) in self.drains.iter().flat_map(|drain| drain.clone().zip(0..)) {
                let time = get_time(&calls[index]) + offset;
                (calls[index].invoked, calls[index].returned) = (time, Some(time));
            }
            calls.sort_by_key(|call| call.invoked);
            matches!(check_unique_values(self.container, &calls, value_count), Some(Ok(())))
        };
        let is_decided = result.is_err()
            || self.drains.is_empty()
            || passes_with_atomic_drains(Call::get_deadline)
            || passes_with_atomic_drains(|call| call.invoked);
        is_decided.then_some(result)
    }

    pub fn search_order(&self, limits: &Limits) -> Decision {
        let mut calls: Vec<_> = self
            .calls
            .iter()
            .map(|&Call { op, invoked, returned }| Call { op: (op, None), invoked, returned })
            .collect();
        for (drain, range) in self.drains.iter().enumerate() {
            calls[range.clone()].iter_mut().enumerate().for_each(|(index, call)| call.op.1 = Some((drain, index)));
        }
        linearize::check(
            &DrainedContainer { container: self.container, drain_count: self.drains.len() },
            &calls,
            limits,
        )
    }
}
