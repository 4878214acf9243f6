//! Searches for an order with a narrow beam, which suffices for most histories.
//!
//! When the beam becomes empty, the search backtracks and retries, each time with a wider beam and from an earlier
//! step. Between retries, `windows` tries with increasing effort to prove that no order gets past that step. Work
//! beyond an allowance for each step is matched by work of the local search, which suits high concurrency better.

use super::slots::SlotSet;
use super::sweep::{Checkpoint, PathLink, Source, Sweep, UsageLimit};
use super::sweep_index::SweepIndex;
use super::{Call, Op, Register, SearchResult, windows};
use crate::linearize::local_search::{Access, LocalSearch, NO_VALUE};
use crate::linearize::{OrderSearch, is_linearization};
use crate::{Limits, StopReason};

const INITIAL_WIDTH: usize = 2;
const CHECKPOINT_STEPS: usize = 16;

/// The work that the beam and the windows may do alone: a constant, and an amount for each step that has been passed.
const WORK_ALLOWANCE: [u64; 2] = [4_000_000, 2_000];

/// The work of the beam and the windows that gives the local search one unit of its own. It then takes most of the time.
const WORK_PER_LOCAL_WORK: u64 = 1;

/// The work of one turn of the local search.
const LOCAL_TURN_WORK: u64 = 500_000;

pub(super) fn search_order(calls: &[Call<Op>], limits: &Limits, max_effort: u32) -> SearchResult {
    let index = SweepIndex::new(calls, limits);
    match index.width {
        0..=64 => run_beam_search::<[u64; 1]>(&index, max_effort),
        65..=128 => run_beam_search::<[u64; 2]>(&index, max_effort),
        129..=512 => run_beam_search::<[u64; 8]>(&index, max_effort),
        _ => run_beam_search::<Vec<u64>>(&index, max_effort),
    }
}

fn run_beam_search<S: SlotSet>(index: &SweepIndex, max_effort: u32) -> SearchResult {
    let mut sweep = Sweep::<S>::new(index, 0, UsageLimit::All);
    let mut checkpoints: Vec<Checkpoint<S>> = Vec::new();
    // The furthest step at which the beam became empty, and the number of retries since the search last passed such a
    // step.
    let (mut stuck_at, mut effort) = (0, 0);
    // The longest path found so far, and the step that it reaches.
    let mut best = (Vec::new(), 0);
    let prefix = |(links, step): &(Vec<PathLink>, usize)| {
        (reconstruct_order(index, links, *step), index.timeline.returns[*step] as usize)
    };
    let (mut local_search, mut window_work, mut matched_work) = (None, 0, 0);
    while sweep.step < index.step_count() {
        let allowance = WORK_ALLOWANCE[0] + WORK_ALLOWANCE[1] * stuck_at.max(sweep.step) as u64;
        if sweep.work + window_work > allowance + matched_work && sweep.check_limits().is_ok() {
            matched_work += WORK_PER_LOCAL_WORK * LOCAL_TURN_WORK;
            let search = local_search.get_or_insert_with(|| create_local_search(index));
            let order = search.continue_search(LOCAL_TURN_WORK).map(|order| restore_call_indexes(index, order));
            if let Some(order) = order.filter(|order| is_linearization(&Register, index.calls, order, u64::MAX)) {
                return SearchResult::Order(order);
            }
            // The local search may come upon a violation long before the beam does.
            let suspect =
                search.get_suspect().and_then(|position| index.find_step(index.timeline.invocations[position]));
            let refute = |step| windows::refute_near_step::<S>(index, step, 0, &mut 0);
            match suspect.and_then(refute) {
                Some(refutation) => return SearchResult::Refuted(refutation, None),
                None => continue,
            }
        }
        if sweep.step.is_multiple_of(CHECKPOINT_STEPS) || effort > 2 {
            let limit_status = if effort > max_effort { Err(StopReason::TimeLimit) } else { sweep.check_limits() };
            if let Err(stop) = limit_status {
                let (order, end) =
                    prefix(&if sweep.step > best.1 { (sweep.get_best_path(), sweep.step) } else { best });
                return SearchResult::Unknown(stop, order, end);
            }
        }
        // A wide frontier is not checkpointed, because rewinding to it would not widen the beam.
        if sweep.step.is_multiple_of(CHECKPOINT_STEPS)
            && sweep.frontier.len() <= 16 * INITIAL_WIDTH
            && checkpoints.last().is_none_or(|last| last.step < sweep.step)
        {
            checkpoints.push(sweep.create_checkpoint());
        }
        // Looking ahead makes a sweep fail before the call that it cannot satisfy, so a retry does not.
        sweep.keeps_needed_values = !sweep.is_complete && effort <= 1;
        if sweep.advance_sweep(INITIAL_WIDTH.saturating_mul(4usize.saturating_pow(effort)), |_| true) {
            if sweep.step > stuck_at + CHECKPOINT_STEPS {
                effort = 0;
            }
            continue;
        }
        stuck_at = stuck_at.max(sweep.step);
        if sweep.is_complete || effort > 1 {
            let refutation = match sweep.is_complete {
                true => Some(windows::build_refutation::<S>(index, sweep.step)),
                false => windows::refute_near_step::<S>(index, stuck_at, effort, &mut window_work),
            };
            // Copying a path takes time in proportion to its length, so an easy retry copies only a much longer one.
            if sweep.step > best.1 + if refutation.is_some() || effort > 2 { 0 } else { best.1 / 4 } {
                best = (sweep.get_best_path(), sweep.step);
            }
            if let Some(refutation) = refutation {
                return SearchResult::Refuted(refutation, Some(prefix(&best)));
            }
        }
        effort += 1;
        let back_to = sweep.step.saturating_sub(4usize.saturating_pow(effort).saturating_mul(2));
        checkpoints.truncate(checkpoints.partition_point(|checkpoint| checkpoint.step <= back_to));
        sweep.restore_checkpoint(checkpoints.last().expect("the first step has a checkpoint"));
    }
    SearchResult::Order(reconstruct_order(index, &sweep.get_best_path(), index.step_count()))
}

/// Creates a local search of the calls in the order of their invocations.
fn create_local_search(index: &SweepIndex) -> LocalSearch<'static> {
    let calls = index.timeline.invocations.iter().map(|&call_index| {
        let call = index.get_call(call_index);
        let [read, write] =
            [call.op.get_required_value(), call.op.get_written_value()].map(|value| value.unwrap_or(NO_VALUE));
        call.with_op([Access { register: 0, read, write }].into())
    });
    LocalSearch::new(calls.collect(), &[0], None, u64::MAX)
}

fn restore_call_indexes(index: &SweepIndex, positions: Vec<usize>) -> Vec<usize> {
    positions.into_iter().map(|position| index.timeline.invocations[position] as usize).collect()
}

/// Expands `links` into the order of the first `steps` steps, with the reads and overwritten writes that they imply.
fn reconstruct_order(index: &SweepIndex, links: &[PathLink], steps: usize) -> Vec<usize> {
    let mut is_linked = vec![false; index.calls.len()];
    for link in links {
        if let Source::Pending(call_index) = link.source {
            is_linked[call_index as usize] = true;
        }
    }
    let (mut order, mut waiting, mut value) = (Vec::with_capacity(index.calls.len()), Vec::<u32>::new(), 0);
    let mut pool_uses = vec![0; index.pools.len()];
    let mut links = links.iter().peekable();
    for step in 0..steps {
        let invoked = index.timeline.get_new_calls(step).iter();
        for &call_index in invoked
            .filter(|&&call_index| index.get_call(call_index).returned.is_some() && !is_linked[call_index as usize])
        {
            let op = index.get_call(call_index).op;
            if op.get_written_value().is_none() && op.get_resulting_value() == value {
                order.push(call_index)
            } else {
                waiting.push(call_index)
            }
        }
        while let Some(link) = links.next_if(|link| link.step as usize == step) {
            let call_index = match link.source {
                Source::Pending(call_index) => call_index,
                Source::Pool(pool) => {
                    index.pools[pool as usize].calls[(pool_uses[pool as usize], pool_uses[pool as usize] += 1).0]
                }
                Source::Assumed => unreachable!("a sweep from the first step knows the value"),
            };
            let op = index.get_call(call_index).op;
            value = op.get_resulting_value();
            order.extend(waiting.extract_if(.., |hidden| {
                op.get_required_value().is_none() && index.get_call(*hidden).op.get_required_value().is_none()
            }));
            order.push(call_index);
            order.extend(waiting.extract_if(.., |read| {
                index.get_call(*read).op.get_written_value().is_none()
                    && index.get_call(*read).op.get_resulting_value() == value
            }));
        }
    }
    order.into_iter().map(|call_index| call_index as usize).collect()
}
