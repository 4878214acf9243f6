//! Checks linearizability of queues, stacks and priority queues.

use super::total_queue::{get_initial_elements, list_returned_elements};
use crate::decision::KeySearch;
use crate::history::parse::entry::Function;
use crate::key_history::{Calls, KeyHistory, KeyResult, ValueInterner};
use crate::linearize::container::drains::DrainedCalls;
use crate::linearize::container::{Cause, Container, Discipline, Op, Refutation};
use crate::linearize::{self, Call};
use crate::{Anomaly, AnomalyKind, Error, Operation, Outcome, Value};
use itertools::Itertools;
use std::ops::Range;

/// The number of low bits of a call's time that order the removals within one drain.
const DRAIN_BITS: u32 = 28;

/// The maximum number of operations, and of elements of the state, that an explanation shows.
const MAX_SHOWN: usize = 12;

/// The order in which a container's elements come out.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Fifo,
    Lifo,
    LowestFirst,
    HighestFirst,
}

pub(super) fn check_fifo_queue(key: &KeyHistory) -> Result<KeyResult, Error> {
    check_container(key, Order::Fifo)
}

pub(super) fn check_stack(key: &KeyHistory) -> Result<KeyResult, Error> {
    check_container(key, Order::Lifo)
}

pub(super) fn check_min_priority_queue(key: &KeyHistory) -> Result<KeyResult, Error> {
    check_container(key, Order::LowestFirst)
}

pub(super) fn check_max_priority_queue(key: &KeyHistory) -> Result<KeyResult, Error> {
    check_container(key, Order::HighestFirst)
}

/// Converts the operations of `key`. A drain becomes a removal of each element, and one that finds nothing.
fn build_calls<'a>(key: &KeyHistory<'a>, values: &mut ValueInterner) -> Result<Calls<'a, Op>, Error> {
    let capacity = key.operations.len();
    let mut calls = Calls { calls: Vec::with_capacity(capacity), operations: Vec::with_capacity(capacity) };
    let (mut previous_end, mut unknown_drain) = (0, None);
    let is_relevant = |operation: &&Operation| {
        !key.has_failed(operation) && (operation.outcome == Outcome::Ok || !operation.function.is_read())
    };
    let mut operations = key.iter().filter(is_relevant).peekable();
    while let Some(operation) = operations.next() {
        let (invoked, returned) =
            (operation.invoked() << DRAIN_BITS, operation.acknowledged().map(|time| time << DRAIN_BITS));
        let mut add_call = |op, invoked, returned| {
            calls.calls.push(Call { op, invoked, returned });
            calls.operations.push(operation);
        };
        match (operation.function, returned) {
            (Function::Enqueue | Function::Push | Function::Insert, _) => {
                add_call(Op::Add(values.intern(key.get_input(operation)?)), invoked, returned);
            }
            (Function::Drain, Some(end)) => {
                // If nothing overlaps a drain, times alone can give the order of its removals.
                let is_alone =
                    previous_end < invoked && operations.peek().is_none_or(|next| end < next.invoked() << DRAIN_BITS);
                let elements =
                    list_returned_elements(key, operation)?.into_iter().map(|element| Some(values.intern(element)));
                for (element, time) in elements.chain([None]).zip(invoked..) {
                    add_call(
                        Op::Remove(element),
                        if is_alone { time } else { invoked },
                        Some(if is_alone { time } else { end }),
                    );
                }
            }
            (Function::Drain, None) => _ = unknown_drain.get_or_insert(operation),
            (_, None) => add_call(Op::RemoveUnknown, invoked, None),
            (function, Some(_)) => {
                let result = list_returned_elements(key, operation)?.pop().map(|element| values.intern(element));
                add_call(
                    if function == Function::Peek { Op::Peek(result) } else { Op::Remove(result) },
                    invoked,
                    returned,
                );
            }
        }
        previous_end = previous_end.max(returned.unwrap_or(0));
    }
    if let Some(drain) = unknown_drain {
        let add_count = calls.calls.iter().filter(|call| matches!(call.op, Op::Add(_))).count();
        let (invoked, count) = (drain.invoked() << DRAIN_BITS, add_count + get_initial_elements(key)?.len());
        let index = calls.calls.partition_point(|call| call.invoked < invoked);
        calls
            .calls
            .splice(index..index, std::iter::repeat_n(Call { op: Op::RemoveUnknown, invoked, returned: None }, count));
        calls.operations.splice(index..index, std::iter::repeat_n(drain, count));
    }
    Ok(calls)
}

/// Renumbers the values so that a higher id has a higher priority, and returns them in that order.
fn sort_by_priority(values: Vec<Value>, order: Order, calls: &mut [Call<Op>], initial: &mut [u32]) -> Vec<Value> {
    let mut sorted = values.into_iter().zip(0u32..).collect_vec();
    sorted.sort_unstable_by(|(left, _), (right, _)| left.compare_naturally(right));
    if order == Order::LowestFirst {
        sorted.reverse();
    }
    let new_ids = crate::graph::invert_permutation(&sorted.iter().map(|&(_, id)| id).collect_vec());
    let ids = calls.iter_mut().filter_map(|call| match &mut call.op {
        Op::Add(id) | Op::Remove(Some(id)) | Op::Peek(Some(id)) => Some(id),
        _ => None,
    });
    ids.chain(initial).for_each(|id| *id = new_ids[*id as usize]);
    sorted.into_iter().map(|(value, _)| value).collect()
}

/// Returns the range of calls of each drain that overlaps another operation. Only such calls have equal times.
fn find_overlapped_drains(calls: &[Call<Op>]) -> Vec<Range<usize>> {
    let runs = calls.chunk_by(|left, right| left.invoked == right.invoked && left.returned.is_some());
    runs.filter(|run| run.len() > 1).filter_map(|run| calls.subslice_range(run).map(Into::into)).collect()
}

fn check_container(key: &KeyHistory, order: Order) -> Result<KeyResult, Error> {
    let mut values = ValueInterner::default();
    let mut initial = get_initial_elements(key)?.iter().map(|element| values.intern(element.clone())).collect_vec();
    let mut calls = build_calls(key, &mut values)?;
    let values = values.values;
    let (discipline, values) = match order {
        Order::Fifo => (Discipline::Fifo, values),
        Order::Lifo => (Discipline::Lifo, values),
        _ => (Discipline::Priority, sort_by_priority(values, order, &mut calls.calls, &mut initial)),
    };
    let container = Container { discipline, initial };
    let drained =
        DrainedCalls { container: &container, calls: &calls.calls, drains: find_overlapped_drains(&calls.calls) };
    if let Some(result) = drained.run_monitors(values.len()) {
        let anomaly = result.err().map(|refutation| explain_refutation(key, (&calls, &values), order, &refutation));
        return Ok(KeyResult { anomalies: anomaly.into_iter().collect(), ..KeyResult::default() });
    }
    let describe_state = |state: &<Container as linearize::Sequential>::State, _: &Op| {
        let next = Value::List(state.iter().take(MAX_SHOWN).map(|&id| values[id as usize].clone()).collect());
        format!("{} to come out next", next.format_truncated())
    };
    let search = KeySearch { key, model: &container, calls: &calls, describe_state: &describe_state };
    Ok(search.convert_decision(drained.search_order(&key.settings.limits)))
}

fn get_value_id(op: Op) -> Option<u32> {
    match op {
        Op::Add(id) => Some(id),
        Op::Remove(id) | Op::Peek(id) => id,
        Op::RemoveUnknown => None,
    }
}

fn explain_refutation(
    key: &KeyHistory,
    (calls, values): (&Calls<Op>, &[Value]),
    order: Order,
    refutation: &Refutation,
) -> Anomaly {
    let (culprit, result) = (calls.operations[refutation.culprit], get_value_id(calls.calls[refutation.culprit].op));
    let format_value = |id: u32| values[id as usize].format_truncated();
    let observation = result.map_or("found nothing".into(), |id| format!("returned {}", format_value(id)));
    let is_failed_add = |operation: &&Operation| {
        let has_result = |input| result.is_some_and(|id| values[id as usize] == input);
        key.has_failed(operation)
            && !operation.function.returns_element()
            && key.get_input(operation).is_ok_and(has_result)
    };
    let failed_add = key.iter().take_while(|operation| operation.offsets[0] < culprit.offsets[1]).find(is_failed_add);
    let (kind, reason) = match refutation.cause {
        Cause::NeverAdded if failed_add.is_some() => (AnomalyKind::FailedWriteRead, "although its add failed".into()),
        Cause::NeverAdded => (AnomalyKind::NeverWrittenRead, "which had not been added".into()),
        Cause::AlreadyRemoved => (AnomalyKind::Duplicate, "which another operation had removed".into()),
        Cause::Blocked(blocker) => {
            let relation = match order {
                _ if result.is_none() => "had been added",
                Order::Fifo => "was added before it",
                Order::Lifo => "was added on top of it",
                Order::LowestFirst => "is lower, had been added",
                Order::HighestFirst => "is higher, had been added",
            };
            (
                AnomalyKind::NotLinearizable,
                format!("but {} {relation} and could not have been removed yet", format_value(blocker)),
            )
        }
        Cause::NoOrder => {
            let others =
                refutation.values.iter().filter(|&&id| Some(id) != result).map(|&id| format_value(id)).join(", ");
            let examples = if others.is_empty() { others } else { format!(", such as {others},") };
            (
                AnomalyKind::NotLinearizable,
                format!("but in every order some element{examples} would have come out instead"),
            )
        }
    };
    let is_shown = |op: Op| get_value_id(op).is_some_and(|id| Some(id) == result || refutation.values.contains(&id));
    let related = calls
        .calls
        .iter()
        .zip(&calls.operations)
        .filter(|(call, _)| is_shown(call.op))
        .map(|(_, &operation)| operation);
    let line = key.history.get_line_number(culprit.offsets[1]);
    let explanation = format!("The {} on line {line} {observation}, {reason}.", culprit.function);
    key.build_anomaly(kind, explanation, [culprit].into_iter().chain(failed_add).chain(related).take(MAX_SHOWN))
}
