//! Decides linearizability of any sequential object.
//!
//! The exact search decides most histories at once. Where it stalls, several searches take turns, with ever more work:
//!
//! | Search | Finds |
//! |---|---|
//! | `exact` | An order, or that there is none |
//! | `beam`, and the model's own search if it has one | An order |
//! | `windows`, and the model's own refutation if it has one | That there is no order |
//!
//! After a refutation they continue briefly on the history before it, for the longest linearizable prefix. The turns are
//! counted in work and not in time, so the result is the same in every run.

mod beam;
mod configuration;
mod exact;
mod priority_queue;
mod transitions;
mod windows;

use super::{Call, Decision, OrderSearch, Refutation, Sequential, Violation, is_linearization, verify_decision};
use crate::{Limits, StopReason};
use beam::Beam;
use configuration::CallIndex;
use exact::{ExactSearch, Search};
use windows::WindowSearch;

/// The work that the exact search may do alone: a constant, and an amount for each return that it has passed.
const EXACT_WORK: [u64; 2] = [400_000, 600];

/// The work of a search in its first turn. It grows by a quarter with each round, up to the maximum.
const TURN_WORK: std::ops::Range<u64> = 100_000..4_000_000;

/// How many times more work goes to the search that is most likely to find an order.
const MAIN_SEARCH_SHARE: u64 = 6;

/// The work of a turn, summed over all rounds, that is spent on the prefix after a refutation: a constant, and an amount for
/// each return.
const PREFIX_WORK: [u64; 2] = [3_000_000, 400];

/// The methods that one model adds to the general ones.
pub(crate) trait Heuristics {
    /// Creates a search in which a call that returns at `until` or later is optional.
    fn create_search(&self, _until: u64) -> Option<Box<dyn OrderSearch + '_>> {
        None
    }

    /// Tries, with a bounded amount of work, to prove that there is no order.
    fn find_refutation(&self, _limits: &Limits) -> Option<Refutation> {
        None
    }
}

impl Heuristics for () {}

/// Returns `order` if it is valid up to the given time, without any unacknowledged call that does not apply.
type OrderValidator<'a> = &'a dyn Fn(Vec<usize>, u64) -> Option<Vec<usize>>;

struct Portfolio<'a> {
    exact: &'a mut dyn ExactSearch,
    index: CallIndex<'a>,
    beam: Beam,
    windows: Option<WindowSearch>,
    heuristics: &'a dyn Heuristics,
    model_search: Option<Box<dyn OrderSearch + 'a>>,
    validate_order: OrderValidator<'a>,
    limits: &'a Limits,
    /// The earliest refutation so far.
    refutation: Option<Refutation>,
    /// The step of that refutation's culprit, or else the number of steps.
    end_step: u32,
}

/// Decides whether the calls are linearizable.
pub fn check<M: Sequential>(model: &M, calls: &[Call<M::Op>], limits: &Limits) -> Decision {
    check_with_heuristics(model, calls, &(), limits)
}

/// Decides as [`check`] does, with the model's own `heuristics`.
pub(crate) fn check_with_heuristics<M: Sequential>(
    model: &M,
    calls: &[Call<M::Op>],
    heuristics: &dyn Heuristics,
    limits: &Limits,
) -> Decision {
    verify_decision(model, calls, search_order(model, calls, heuristics, limits))
}

/// Decides as [`check_with_heuristics`] does, but does not replay the order.
pub(crate) fn search_order<M: Sequential>(
    model: &M,
    calls: &[Call<M::Op>],
    heuristics: &dyn Heuristics,
    limits: &Limits,
) -> Decision {
    let mut exact = Search::new(model, calls);
    match exact.continue_search(EXACT_WORK, u32::MAX, limits) {
        Ok(None) => run_portfolio(model, calls, &mut exact, heuristics, limits),
        Ok(Some(decision)) => decision,
        Err(stop) => Decision::Unknown(stop),
    }
}

fn run_portfolio<M: Sequential>(
    model: &M,
    calls: &[Call<M::Op>],
    exact: &mut dyn ExactSearch,
    heuristics: &dyn Heuristics,
    limits: &Limits,
) -> Decision {
    let validate_order = |mut order: Vec<usize>, until| {
        let mut state = model.initial();
        order.retain(|&index| {
            model.step(&state, &calls[index].op).map(|next| state = next).is_some() || calls[index].returned.is_some()
        });
        is_linearization(model, calls, &order, until).then_some(order)
    };
    let mut index = CallIndex::new(model, calls);
    let portfolio = Portfolio {
        exact,
        beam: Beam::new(&mut index, true),
        windows: WindowSearch::new(&index),
        heuristics,
        model_search: None,
        validate_order: &validate_order,
        limits,
        refutation: None,
        end_step: index.step_count(),
        index,
    };
    portfolio.run_rounds()
}

impl Portfolio<'_> {
    fn run_rounds(mut self) -> Decision {
        self.set_refutation(self.heuristics.find_refutation(self.limits));
        let (mut work, mut prefix_work) = (TURN_WORK.start, PREFIX_WORK[0] + PREFIX_WORK[1] * u64::from(self.end_step));
        loop {
            match (self.run_round(work), &self.refutation) {
                (Ok(Some(decision)), _) => return decision,
                (Err(stop), None) => return Decision::Unknown(stop),
                (Ok(None), None) => {}
                (Ok(None), Some(_)) if prefix_work > work => prefix_work -= work,
                _ => return self.build_decision(self.exact.build_order(), self.exact.get_furthest_step()),
            }
            work = TURN_WORK.end.min(work + work / 4);
        }
    }

    fn set_refutation(&mut self, refutation: Option<Refutation>) {
        if let Some(refutation) = refutation {
            self.end_step = self.index.find_step(refutation.culprit).expect("a culprit is acknowledged");
            (self.refutation, self.beam) = (Some(refutation), Beam::new(&mut self.index, true));
        }
        self.model_search = self.heuristics.create_search(self.index.get_return_time(self.end_step));
    }

    /// Builds the result from an `order` that passes every return before `step`.
    fn build_decision(&mut self, order: Vec<usize>, step: u32) -> Decision {
        let Some(Refutation { culprit, witness }) = self.refutation.take() else {
            return Decision::Linearizable(order);
        };
        let prefix_end = self.index.returns[step.min(self.end_step) as usize].call_index as usize;
        Decision::Violated(Violation { culprit, witness, prefix: order, prefix_end })
    }

    fn check_limits(&self) -> Result<(), StopReason> {
        let model_bytes = self.model_search.as_ref().map_or(0, |search| search.get_bytes());
        let bytes = self.exact.get_bytes() + self.index.transitions.get_bytes() + self.beam.get_bytes() + model_bytes;
        self.limits.check_limits(bytes)
    }

    /// Gives each search one turn.
    fn run_round(&mut self, work: u64) -> Result<Option<Decision>, StopReason> {
        let until = self.index.get_return_time(self.end_step);
        if let Some(order) =
            self.model_search.as_mut().and_then(|search| search.continue_search(MAIN_SEARCH_SHARE * work))
        {
            self.model_search = None;
            if let Some(order) = (self.validate_order)(order, until) {
                return Ok(Some(self.build_decision(order, self.end_step)));
            }
        }
        let max_work =
            self.index.transitions.work + work * if self.model_search.is_some() { 1 } else { MAIN_SEARCH_SHARE };
        while self.index.transitions.work < max_work && self.beam.get_furthest_step() < self.end_step {
            self.beam.expand_level(&mut self.index, self.end_step);
            self.check_limits()?;
        }
        if self.beam.get_furthest_step() >= self.end_step {
            match (self.validate_order)(self.beam.reconstruct_order(&mut self.index), until) {
                Some(order) => return Ok(Some(self.build_decision(order, self.end_step))),
                // Calls that are overwritten together need not apply once one of them has been linearized later.
                None => self.beam = Beam::new(&mut self.index, false),
            }
        }
        if let Some(refutation) = self.search_windows(work) {
            self.set_refutation(Some(refutation));
        }
        self.check_limits()?;
        Ok(match self.exact.continue_search([work, 0], self.end_step, self.limits)? {
            Some(Decision::Linearizable(order)) => Some(self.build_decision(order, self.end_step)),
            decision => decision,
        })
    }

    fn search_windows(&mut self, work: u64) -> Option<Refutation> {
        let (windows, index) = (self.windows.as_mut()?, &mut self.index);
        let furthest_step = self.exact.get_furthest_step().max(self.beam.get_furthest_step());
        let suspect = self.model_search.as_ref().and_then(|search| index.find_step(search.get_suspect()?));
        let mut focus_steps = [furthest_step].into_iter().chain(suspect);
        focus_steps
            .find_map(|step| windows.refute_near_step(index, step, self.end_step, work / 3))
            .or_else(|| windows.continue_scan(index, furthest_step..self.end_step, work))
    }
}

#[cfg(test)]
mod tests;
