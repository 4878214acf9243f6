//! Checks a counter. By default, a read must equal the sum of the adds that were acknowledged before
//! it was invoked and of some subset of the other adds that were invoked before it completed.

use super::subset_sum::SubsetSum;
use crate::decision::KeySearch;
use crate::history::parse::entry::Function;
use crate::key_history::{Calls, KeyHistory, KeyResult};
use crate::linearize::counter_search::{CounterOp, CounterSearch};
use crate::linearize::{self, Call, Heuristics, OrderSearch, Sequential};
use crate::{Anomaly, AnomalyKind, Error, Operation, StopReason, Value};
use itertools::Itertools;
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Op {
    Add(i128),
    Read(i128),
}

/// The sequential specification of a counter. A state is the sum, or `UNKNOWN_SUM`.
struct Counter {
    initial: i128,
    /// Whether some add is negative, and whether some add is positive.
    has_sign: [bool; 2],
}

/// No sum of fewer than 2^32 amounts of 64 bits reaches this value.
const UNKNOWN_SUM: i128 = i128::MIN;

impl Sequential for Counter {
    type State = i128;
    type Op = Op;

    fn initial(&self) -> i128 {
        self.initial
    }

    fn step(&self, &sum: &i128, op: &Op) -> Option<i128> {
        match *op {
            Op::Add(_) if sum == UNKNOWN_SUM => Some(sum),
            Op::Add(amount) => Some(sum + amount),
            Op::Read(seen) => (seen == sum || sum == UNKNOWN_SUM).then_some(seen),
        }
    }

    fn is_read_only(&self, op: &Op) -> bool {
        matches!(op, Op::Read(_))
    }

    fn is_dead_end(&self, &sum: &i128, op: &Op) -> bool {
        matches!(*op, Op::Read(seen) if seen != sum && sum != UNKNOWN_SUM && !self.has_sign[usize::from(seen > sum)])
    }

    fn build_unknown_state(&self) -> Option<i128> {
        Some(UNKNOWN_SUM)
    }
}

impl Heuristics for (&Counter, &[Call<Op>]) {
    fn create_search(&self, until: u64) -> Option<Box<dyn OrderSearch + '_>> {
        let (&Counter { initial, has_sign: [has_negative, _] }, calls) = *self;
        let to_magnitude = |amount: i128| u64::try_from(if has_negative { -amount } else { amount }).ok();
        let calls = calls.iter().map(|call| match call.op {
            Op::Add(amount) => Some(call.with_op(CounterOp::Add(to_magnitude(amount)?))),
            Op::Read(seen) => Some(call.with_op(CounterOp::Read(to_magnitude(seen - initial)?))),
        });
        Some(Box::new(CounterSearch::new(&calls.collect::<Option<Vec<_>>>()?, until)?))
    }
}

pub(super) fn get_initial_sum(key: &KeyHistory) -> Result<i128, Error> {
    match key.settings.initial {
        None => Ok(0),
        Some(Value::Int(initial)) => Ok(initial.into()),
        Some(ref initial) => Err(Error::from_initial_value("a counter", "an integer", initial)),
    }
}

/// Returns the amount of an `add` or an `inc`. An `inc` without one adds 1.
pub(super) fn get_amount(key: &KeyHistory, operation: &Operation) -> Result<i64, Error> {
    match if operation.function == Function::Inc {
        key.get_invocation_value(operation)
    } else {
        key.get_input(operation)
    }? {
        Value::Nil if operation.function == Function::Inc => Ok(1),
        Value::Int(amount) => Ok(amount),
        other => Err(key.build_type_error(operation, "an integer", &other)),
    }
}

pub(crate) fn check_counter(key: &KeyHistory) -> Result<KeyResult, Error> {
    let initial = get_initial_sum(key)?;
    let calls = key.build_calls(|operation| {
        if operation.function != Function::Read {
            return get_amount(key, operation).map(|amount| Op::Add(amount.into()));
        }
        match key.get_output(operation)? {
            Value::Int(seen) => Ok(Op::Read(seen.into())),
            // A nil read means that the counter does not exist yet, which counts as 0.
            Value::Nil => Ok(Op::Read(0)),
            other => Err(key.build_type_error(operation, "an integer", &other)),
        }
    })?;
    let anomalies = find_out_of_bounds_reads(key, &calls, initial);
    if !anomalies.is_empty() {
        let note = key.has_final_read().then(|| {
            "This history has final reads. If its counter is only eventually consistent, its model is pn-counter."
                .into()
        });
        return Ok(KeyResult { anomalies, note, ..KeyResult::default() });
    }
    if key.settings.consistency.is_none() {
        return Ok(check_sums(key, &calls, initial));
    }
    let has_sign = [-1, 1]
        .map(|sign| calls.calls.iter().any(|call| matches!(call.op, Op::Add(amount) if amount.signum() == sign)));
    let counter = Counter { initial, has_sign };
    let decision =
        linearize::check_with_heuristics(&counter, &calls.calls, &(&counter, &calls.calls[..]), &key.settings.limits);
    Ok(KeySearch { key, model: &counter, calls: &calls, describe_state: &|sum, _| sum.to_string() }
        .convert_decision(decision))
}

/// Prefix sums of the negative and of the positive adds, as `(time, call_index, [negative, positive])` in order of
/// time.
struct PrefixSums(Vec<(u64, usize, [i128; 2])>);

impl PrefixSums {
    fn from_calls(calls: &Calls<Op>, time: impl Fn(&Call<Op>) -> Option<u64>) -> PrefixSums {
        let adds = calls.calls.iter().enumerate().filter_map(|(index, call)| match call.op {
            Op::Add(amount) => Some((time(call)?, index, [amount.min(0), amount.max(0)])),
            Op::Read(_) => None,
        });
        let mut adds: Vec<_> = adds.collect();
        adds.sort_by_key(|&(time, ..)| time);
        for position in 1..adds.len() {
            adds[position].2 = [0, 1].map(|sign| adds[position].2[sign] + adds[position - 1].2[sign]);
        }
        PrefixSums(adds)
    }

    /// Returns the index of the last add before `time`, and the sums up to and including it.
    fn get_sums_before(&self, time: u64) -> (Option<usize>, [i128; 2]) {
        self.0[..self.0.partition_point(|&(at, ..)| at < time)]
            .last()
            .map_or((None, [0; 2]), |&(_, index, totals)| (Some(index), totals))
    }
}

fn find_out_of_bounds_reads(key: &KeyHistory, calls: &Calls<Op>, initial: i128) -> Vec<Anomaly> {
    let (begun, acknowledged) =
        (PrefixSums::from_calls(calls, |call| Some(call.invoked)), PrefixSums::from_calls(calls, |call| call.returned));
    let mut wrong = calls.calls.iter().enumerate().filter_map(|(index, call)| {
        let Op::Read(seen) = call.op else { return None };
        let ((last_certain, certain), (_, possible)) =
            (acknowledged.get_sums_before(call.invoked), begun.get_sums_before(call.get_deadline()));
        let bounds = initial + possible[0] + certain[1]..=initial + certain[0] + possible[1];
        (!bounds.contains(&seen)).then_some((index, seen, bounds, last_certain))
    });
    let Some((index, seen, bounds, last_certain)) = wrong.next() else { return Vec::new() };
    let count = 1 + wrong.count();
    let others = if count > 1 { format!(" In all, {count} reads are out of bounds.") } else { String::new() };
    let explanation = format!(
        "The read on line {} found {seen}, but the adds acknowledged before it began, with any of those still open, allow only {} to {}.{others}",
        key.history.get_line_number(calls.operations[index].offsets[1]),
        bounds.start(),
        bounds.end(),
    );
    let operations =
        last_certain.into_iter().chain([index]).map(|index| key.build_evidence(calls.operations[index])).collect();
    vec![Anomaly { count, ..Anomaly::new(AnomalyKind::OutOfBounds, explanation, operations) }]
}

/// Reports the reads whose value is not the sum of any subset of the adds. Every read must be within its bounds.
fn check_sums(key: &KeyHistory, calls: &Calls<Op>, initial: i128) -> KeyResult {
    let mut impossible_reads = Vec::new();
    let stop = find_impossible_reads(key, calls, initial, &mut impossible_reads).err();
    let Some(&(index, settled_sum)) = impossible_reads.first() else {
        return KeyResult { stop, ..KeyResult::default() };
    };
    let (evidence, count) = (key.build_evidence(calls.operations[index]), impossible_reads.len());
    let others = if count > 1 { format!(" In all, {count} reads found such a sum.") } else { String::new() };
    let explanation = format!(
        "The read on line {} found {}. The adds acknowledged before it began leave {settled_sum}, \
         and no subset of those still open makes up the difference.{others}",
        key.history.get_line_number(calls.operations[index].offsets[1]),
        evidence.value,
    );
    let anomaly = Anomaly { count, ..Anomaly::new(AnomalyKind::ImpossibleSum, explanation, vec![evidence]) };
    KeyResult { anomalies: vec![anomaly], ..KeyResult::default() }
}

/// Appends `(call_index, settled_sum)` to `impossible_reads` for each read that no subset of the adds
/// gives, where `settled_sum` counts only the adds acknowledged before the read was invoked.
///
/// Omitting a negative add is the same as applying it and then adding its magnitude. A read is therefore possible if it
/// exceeds its lower bound by the sum of some magnitudes.
fn find_impossible_reads(
    key: &KeyHistory,
    calls: &Calls<Op>,
    initial: i128,
    impossible_reads: &mut Vec<(usize, i128)>,
) -> Result<(), StopReason> {
    let get_magnitude = |index: usize| match calls.calls[index].op {
        Op::Add(amount) if amount != 0 => Some(amount.unsigned_abs() as u64),
        _ => None,
    };
    // If every magnitude is 1, every sum within the bounds is possible.
    if (0..calls.calls.len()).filter_map(get_magnitude).all(|magnitude| magnitude == 1) {
        return Ok(());
    }
    let (invoked, acknowledged) =
        (PrefixSums::from_calls(calls, |call| Some(call.invoked)), PrefixSums::from_calls(calls, |call| call.returned));
    let events =
        calls.calls.iter().enumerate().flat_map(|(index, call)| [(Some(call.invoked), index), (call.returned, index)]);
    let events = events.filter_map(|(time, index)| Some((time?, index))).sorted_unstable();
    // The number of pending adds of each magnitude, and `(time, magnitude)` of each acknowledged one.
    let (mut open_adds, mut acknowledged_adds) = (BTreeMap::<u64, u64>::new(), Vec::new());
    let (mut solver, mut concurrent_adds) = (SubsetSum::default(), Vec::new());
    for (time, index) in events {
        let call = &calls.calls[index];
        match (call.op, get_magnitude(index)) {
            (_, Some(magnitude)) if time == call.invoked => *open_adds.entry(magnitude).or_default() += 1,
            (_, Some(magnitude)) => {
                acknowledged_adds.push((time, magnitude));
                if let Some(count @ 2..) = open_adds.remove(&magnitude) {
                    open_adds.insert(magnitude, count - 1);
                }
            }
            (Op::Read(seen), _) if time != call.invoked => {
                let ([settled_negative, settled_positive], [invoked_negative, _]) =
                    (acknowledged.get_sums_before(call.invoked).1, invoked.get_sums_before(time).1);
                let excess = (seen - (initial + invoked_negative + settled_positive)).unsigned_abs();
                let during_read =
                    acknowledged_adds.iter().rev().take_while(|&&(acknowledged, _)| acknowledged > call.invoked);
                concurrent_adds.clear();
                concurrent_adds.extend(during_read.map(|&(_, magnitude)| (magnitude, 1)));
                concurrent_adds.sort_unstable();
                let amounts = open_adds
                    .iter()
                    .map(|(&magnitude, &count)| (magnitude, count))
                    .merge(concurrent_adds.iter().copied());
                let amounts = amounts.coalesce(|left, right| {
                    if left.0 == right.0 { Ok((left.0, left.1 + right.1)) } else { Err((left, right)) }
                });
                if !solver.has_subset(amounts, excess, &key.settings.limits)? {
                    impossible_reads.push((index, initial + settled_negative + settled_positive));
                }
            }
            _ => {}
        }
    }
    Ok(())
}
