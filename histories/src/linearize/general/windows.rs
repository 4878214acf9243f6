//! Proves that no linearization exists, by an exhaustive search of a *window* of consecutive returns.
//!
//! A window starts from the model's unknown state. The calls that are pending then are optional, and each unacknowledged
//! call may take effect any number of times. That covers everything that can have happened before, so a window without an
//! order refutes the whole history, even if no order of the part before it is known.

use super::configuration::{CallIndex, Configuration, Move, OpenCall, Precision};
use super::transitions::INITIAL_STATE;
use crate::linearize::Refutation;
use foldhash::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;
use std::ops::Range;

/// The number of returns in each window of the first scan of the history. It doubles with each scan.
const FIRST_SCAN_LENGTH: u32 = 8;

/// The work that a window of a scan may take, divided by the square of its length.
const SCAN_WORK: u64 = 128;

/// The work for shrinking a window into the explanation.
const SHRINKING_WORK: u64 = 10_000_000;

pub(super) struct WindowSearch {
    unknown_state: u32,
    /// `(position, operation)` of the first unacknowledged call of each operation.
    unacknowledged: Vec<(u32, u32)>,
    /// The next window of the scan.
    next_window: Range<u32>,
}

/// One search of a window.
#[derive(Clone)]
struct Window<'a> {
    steps: Range<u32>,
    precision: Precision,
    /// The sorted steps of the calls that need not take effect.
    optional_steps: &'a [u32],
    max_work: u64,
}

/// Returns whether whatever can follow `other` can follow `open`, in the same state and at the same step.
fn dominates(open: &[OpenCall], other: &[OpenCall]) -> bool {
    open.iter().merge_join_by(other, |ours, theirs| ours.get_step().cmp(&theirs.get_step())).all(|pair| {
        match pair.left_and_right() {
            (Some(ours), theirs) => !ours.is_required() || theirs.is_some_and(|theirs| theirs.is_required()),
            // A read that has matched is no longer open, and any other call that is not open has been used.
            (None, theirs) => theirs.is_some_and(|theirs| theirs.is_read_only()),
        }
    })
}

impl WindowSearch {
    /// Creates the search, unless the model has no unknown state.
    pub fn new(index: &CallIndex) -> Option<Self> {
        let positions = 0..index.unacknowledged.len() as u32;
        let unacknowledged = positions.map(|position| (position, index.get_unacknowledged_operation(position)));
        Some(WindowSearch {
            unknown_state: index.transitions.unknown_state?,
            unacknowledged: unacknowledged.unique_by(|&(_, operation)| operation).collect(),
            next_window: 0..FIRST_SCAN_LENGTH,
        })
    }

    /// Searches ever longer windows around `step`, for about `work`. They end before `end_step`.
    pub fn refute_near_step(&self, index: &mut CallIndex, step: u32, end_step: u32, work: u64) -> Option<Refutation> {
        let max_work = index.transitions.work + work;
        for radius in (1..31).map(|power| 1 << power).take_while(|&radius| radius / 2 < end_step) {
            let work = max_work.checked_sub(index.transitions.work)? / 3;
            let steps = step.saturating_sub(radius)..end_step.min(step.saturating_add(radius));
            if let Some(refutation) = self.refute_window(index, steps, work) {
                return Some(refutation);
            }
        }
        None
    }

    /// Continues, for about `work`, to scan the windows that overlap `steps`.
    pub fn continue_scan(&mut self, index: &mut CallIndex, steps: Range<u32>, work: u64) -> Option<Refutation> {
        let max_work = index.transitions.work + work;
        loop {
            let length = self.next_window.len() as u32;
            let (start, window_work) =
                (self.next_window.start.max(steps.start.saturating_sub(length)), SCAN_WORK * u64::from(length).pow(2));
            if index.transitions.work + window_work > max_work || length / 2 > steps.end {
                return None;
            } else if start >= steps.end {
                self.next_window = 0..2 * length;
                continue;
            }
            self.next_window = start + length / 2..start + length / 2 + length;
            if let Some(refutation) = self.refute_window(index, start..steps.end.min(start + length), window_work) {
                return Some(refutation);
            }
        }
    }

    fn refute_window(&self, index: &mut CallIndex, steps: Range<u32>, max_work: u64) -> Option<Refutation> {
        let mut windows = [Precision::Reusable, Precision::Relaxed].into_iter().map(|precision| Window {
            steps: steps.clone(),
            precision,
            optional_steps: &[],
            max_work,
        });
        let window = windows.find(|window| !window.steps.is_empty() && self.is_refuted(index, window))?;
        Some(self.shrink_window(index, window))
    }

    /// Returns true if `window` has no order, and false if it has one or its work is exhausted.
    fn is_refuted(&self, index: &mut CallIndex, window: &Window) -> bool {
        let (Range { start, end }, max_work) = (window.steps.clone(), index.transitions.work + window.max_work);
        let is_required = |step: u32| step < end && window.optional_steps.binary_search(&step).is_err();
        let earlier = &index.invocations[..index.get_new_calls(start).start];
        let pending = earlier.iter().rev().filter(|&&step| step >= start).take(earlier.len() - start as usize);
        let pending = pending.filter(|&&step| !index.returns[step as usize].is_read_only);
        let open = pending.map(|&step| OpenCall::new(step, false).make_optional()).sorted_unstable().collect();
        let mut first =
            Configuration { step: start, state: if start == 0 { INITIAL_STATE } else { self.unknown_state }, open };
        index.add_invocations(&mut first, is_required, drop);
        let mut visited = HashMap::<_, Vec<SmallVec<OpenCall, _>>>::default();
        // A configuration is first continued in the most direct way, and by its other moves only if that fails.
        let (mut stack, mut moves) = (vec![(first, true)], Vec::new());
        while let Some((configuration, is_first_visit)) = stack.pop() {
            if configuration.step == end || index.transitions.work > max_work {
                return false;
            }
            let returning = configuration.get_returning_call();
            let mut direct = None;
            if is_first_visit {
                let known = visited.entry((configuration.step, configuration.state)).or_default();
                index.transitions.work += 16 + 2 * known.len() as u64;
                if known.iter().any(|open| dominates(open, &configuration.open)) {
                    continue;
                }
                known.push(configuration.open.clone());
                moves.clear();
                if returning.is_some_and(OpenCall::is_required) {
                    let operation = index.returns[configuration.step as usize].operation;
                    moves.push(Move { operation, step: Some(configuration.step) });
                } else {
                    index.pass_return(direct.insert(configuration.clone()), is_required, drop);
                }
                stack.extend(returning.map(|_| (configuration.clone(), false)));
            } else {
                index.list_moves(&configuration, &mut moves);
                let invoked_count = index.invoked_counts[configuration.step as usize][1];
                let unacknowledged = self.unacknowledged.iter().take_while(|&&(position, _)| position < invoked_count);
                moves.extend(unacknowledged.map(|&(_, operation)| Move { operation, step: None }));
            }
            let rules = (window.precision, end);
            let successors =
                moves.iter().rev().filter_map(|&chosen| index.apply_move(&configuration, chosen, rules, |_, _| {}));
            stack.extend(successors.chain(direct).map(|next| (next, true)));
        }
        true
    }

    /// Makes the refuted `window` as short as possible, and then makes each call optional that the proof does not need.
    fn shrink_window(&self, index: &mut CallIndex, window: Window) -> Refutation {
        let max_work = index.transitions.work + SHRINKING_WORK + 8 * window.max_work;
        let is_refuted = |index: &mut CallIndex, steps: Range<u32>, optional_steps: &[u32]| {
            index.transitions.work < max_work && self.is_refuted(index, &Window { steps, optional_steps, ..window })
        };
        let Range { mut start, mut end } = window.steps;
        let strides = (0..=(end - start).ilog2()).rev().map(|power| 1 << power);
        for stride in strides.clone() {
            end -= if stride < end - start && is_refuted(index, start..end - stride, &[]) { stride } else { 0 };
        }
        for stride in strides {
            start += if stride < end - start && is_refuted(index, start + stride..end, &[]) { stride } else { 0 };
        }
        let invoked = index.get_new_calls(start).start..index.get_new_calls(end - 1).end;
        let candidates = index.invocations[invoked].iter().copied().filter(|&step| step < end - 1).sorted_unstable();
        let (mut optional_steps, mut witness) = (Vec::new(), Vec::new());
        for step in candidates {
            optional_steps.push(step);
            if !is_refuted(index, start..end, &optional_steps) {
                witness.extend(optional_steps.pop());
            }
        }
        let get_call_index = |step: u32| index.returns[step as usize].call_index as usize;
        Refutation::new(get_call_index(end - 1), witness.into_iter().map(get_call_index).collect())
    }
}
