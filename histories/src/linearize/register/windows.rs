//! Proves that no order exists, by an exhaustive sweep of a window of the history.
//!
//! A window starts from any value, with the pending calls optional and all earlier unacknowledged calls unused. That
//! covers everything that can have happened before it, so a window without an order refutes the whole history. The
//! window is then shrunk into the explanation.

use super::slots::SlotSet;
use super::sweep::{Sweep, UsageLimit};
use super::sweep_index::SweepIndex;
use crate::linearize::Refutation;
use itertools::Itertools;
use std::ops::Range;

/// The maximum frontier size at the lowest effort level. The maximum doubles with each level.
const INITIAL_WIDTH: usize = 256;

/// The work budget for shrinking a window, in addition to a multiple of the work that refuted it.
const SHRINKING_WORK: u64 = 50_000_000;

struct WindowRefuter<'a> {
    index: &'a SweepIndex<'a>,
    width: usize,
    work_left: u64,
}

enum SweepResult {
    /// No valid order extends past the given step.
    RefutedAt(usize),
    Passed,
    BudgetExceeded,
}

/// Tries to refute windows around `step`, as large and as costly as `effort` allows. Adds the cost to `total_work`.
pub(super) fn refute_near_step<S: SlotSet>(
    index: &SweepIndex,
    step: usize,
    effort: u32,
    total_work: &mut u64,
) -> Option<Refutation> {
    // Counting one value's unacknowledged writes detects a value that reappears more often than it was written.
    let nearby = index.timeline.returns[step.saturating_sub(8)..=step]
        .iter()
        .rev()
        .filter_map(|&call_index| index.get_call(call_index).op.get_required_value());
    let scarce =
        nearby.filter(|value| index.pools_by_value.contains_key(value)).unique().take(4).map(UsageLimit::Value);
    let all = (!index.pools.is_empty()).then_some(UsageLimit::All);
    let scale = 4u64.saturating_pow(effort);
    for counted in [UsageLimit::Nothing].into_iter().chain(scarce).chain(all) {
        let work = scale.saturating_mul(100_000);
        let mut prover = WindowRefuter { index, width: INITIAL_WIDTH << effort.min(16), work_left: work };
        // Windows that are short in both directions are tried first, since a frontier that exceeds the width limit ends
        // the attempt.
        let radii = (1..)
            .map(|power| 1usize << power)
            .take_while(|&radius| radius as u64 <= scale.saturating_mul(16) && radius / 4 < index.step_count());
        for backward in radii {
            let window = step.saturating_sub(backward)..index.step_count().min(step + 4 * backward);
            match prover.sweep_window::<S>(window.clone(), counted, &[]) {
                SweepResult::RefutedAt(end) => {
                    prover.work_left = SHRINKING_WORK + 4 * (work - prover.work_left);
                    return Some(prover.shrink_window::<S>(window.start, end, counted));
                }
                SweepResult::Passed => {}
                SweepResult::BudgetExceeded => break,
            }
        }
        *total_work += work - prover.work_left;
    }
    None
}

/// Builds the refutation of a history that is known to have no order past `step`.
pub(super) fn build_refutation<S: SlotSet>(index: &SweepIndex, step: usize) -> Refutation {
    WindowRefuter { index, width: 16 * INITIAL_WIDTH, work_left: SHRINKING_WORK }.shrink_window::<S>(
        0,
        step,
        UsageLimit::All,
    )
}

impl WindowRefuter<'_> {
    /// Sweeps `steps` exhaustively. The sorted `optional_calls` need not take effect.
    fn sweep_window<S: SlotSet>(
        &mut self,
        steps: Range<usize>,
        counted: UsageLimit,
        optional_calls: &[u32],
    ) -> SweepResult {
        let mut sweep = Sweep::<S>::new(self.index, steps.start, counted);
        while sweep.step < steps.end {
            sweep.max_work = self.work_left;
            let has_advanced =
                sweep.advance_sweep(self.width, |call_index| optional_calls.binary_search(&call_index).is_err());
            self.work_left = self.work_left.saturating_sub(std::mem::take(&mut sweep.work));
            if !has_advanced && sweep.is_complete {
                return SweepResult::RefutedAt(sweep.step);
            }
            if !sweep.is_complete || self.work_left == 0 || sweep.check_limits().is_err() {
                return SweepResult::BudgetExceeded;
            }
        }
        SweepResult::Passed
    }

    /// Moves the start of the window as late as possible, and then makes each call optional that the proof does not
    /// need.
    fn shrink_window<S: SlotSet>(&mut self, known_start: usize, end: usize, counted: UsageLimit) -> Refutation {
        let mut refutes = |start, optional_calls: &[u32]| {
            self.work_left > 0
                && matches!(self.sweep_window::<S>(start..end + 1, counted, optional_calls), SweepResult::RefutedAt(_))
        };
        let mut later =
            (0..).map(|power| (end + 1).saturating_sub(1 << power)).take_while(|&start| start > known_start);
        let start = later.find(|&start| refutes(start, &[])).unwrap_or(known_start);

        let index = self.index;
        let culprit = index.timeline.returns[end];
        let mut refutes = |optional_calls: &[u32]| {
            self.work_left > 0
                && matches!(self.sweep_window::<S>(start..end + 1, counted, optional_calls), SweepResult::RefutedAt(_))
        };
        let earlier = index.list_pending_calls(start);
        let mut witness = index.timeline.returns[start..end]
            .iter()
            .copied()
            .filter(|call_index| !earlier.contains(call_index))
            .collect_vec();
        let mut optional_calls: Vec<u32> = Vec::new();
        let mut stride = witness.len().div_ceil(2);
        while stride > 0 {
            let groups = witness.chunks(stride).filter(|group| {
                let trial = optional_calls.iter().chain(*group).copied().sorted_unstable().collect_vec();
                let is_redundant = refutes(&trial);
                if is_redundant {
                    optional_calls = trial;
                }
                !is_redundant
            });
            witness = if witness.len() / stride > Refutation::MAX_WITNESS_LENGTH {
                break;
            } else {
                groups.flatten().copied().collect()
            };
            stride /= 2;
        }
        Refutation::new(culprit as usize, witness.into_iter().map(|call_index| call_index as usize).collect())
    }
}
