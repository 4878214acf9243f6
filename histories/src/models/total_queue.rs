//! Checks that a queue loses, duplicates and invents no element. The order of the elements is not checked.

use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult, ValueInterner, describe_elements};
use crate::{Anomaly, AnomalyKind, Error, Operation, Outcome, SetCounts, Value};
use itertools::Itertools;
use smallvec::SmallVec;

/// The operations on one value, which may be enqueued several times.
#[derive(Clone, Copy, Default)]
struct Element<'a> {
    /// The number of enqueues that may have taken effect.
    attempt_count: u32,
    acknowledged_count: u32,
    /// The number of enqueues that were acknowledged before the queue was last emptied.
    due_count: u32,
    dequeue_count: u32,
    /// The first enqueue, unless that failed and a later one did not.
    enqueue: Option<&'a Operation>,
    /// The first and the last operation that returned the value.
    dequeues: [Option<&'a Operation>; 2],
}

pub(super) fn get_initial_elements<'a>(key: &KeyHistory<'a>) -> Result<&'a [Value], Error> {
    let Some(initial) = &key.settings.initial else { return Ok(&[]) };
    initial.as_items().ok_or_else(|| Error::from_initial_value("a collection", "a list of its elements", initial))
}

/// Returns the elements that an acknowledged removal, peek or drain returned. Nil and `:empty` denote none.
#[inline]
pub(super) fn list_returned_elements(key: &KeyHistory, operation: &Operation) -> Result<SmallVec<Value, 1>, Error> {
    Ok(match key.get_output(operation)? {
        Value::Nil => SmallVec::new(),
        Value::Keyword(name) if &*name == "empty" => SmallVec::new(),
        element if operation.function != Function::Drain => SmallVec::from([element]),
        Value::List(elements) | Value::Set(elements) => elements.into_iter().collect(),
        other => return Err(key.build_type_error(operation, "a list of elements", &other)),
    })
}

/// Returns the last successful drain. Without one, returns the last operation if that is a dequeue that found nothing.
fn find_final_drain<'a>(key: &KeyHistory<'a>) -> Option<&'a Operation> {
    let mut successes = key.iter().rev().filter(|operation| operation.outcome == Outcome::Ok);
    let is_empty_dequeue = |last: &&Operation| {
        last.function == Function::Dequeue
            && list_returned_elements(key, last).is_ok_and(|elements| elements.is_empty())
    };
    successes
        .clone()
        .find(|operation| operation.function == Function::Drain)
        .or(successes.next().filter(is_empty_dequeue))
}

pub(super) fn check_total_queue(key: &KeyHistory) -> Result<KeyResult, Error> {
    let (mut values, mut elements) = (ValueInterner::default(), Vec::<Element>::new());
    let (drain, mut unknown_count) = (find_final_drain(key), 0usize);
    for value in get_initial_elements(key)? {
        let element = values.get_entry(&mut elements, value.clone());
        element.attempt_count += 1;
        element.due_count += u32::from(drain.is_some());
    }
    for operation in key.iter() {
        match (operation.function, operation.acknowledged()) {
            (Function::Enqueue, acknowledged) => {
                let element = values.get_entry(&mut elements, key.get_input(operation)?);
                element.enqueue = element.enqueue.filter(|_| element.attempt_count > 0).or(Some(operation));
                element.attempt_count += u32::from(!key.has_failed(operation));
                element.acknowledged_count += u32::from(acknowledged.is_some());
                element.due_count +=
                    u32::from(acknowledged.zip(drain).is_some_and(|(time, drain)| time < drain.invoked()));
            }
            (function, Some(_)) => {
                for value in list_returned_elements(key, operation)? {
                    let element = values.get_entry(&mut elements, value);
                    element.dequeue_count += u32::from(function != Function::Peek);
                    element.dequeues = [element.dequeues[0].or(Some(operation)), Some(operation)];
                }
            }
            (Function::Peek, None) => {}
            _ if key.has_failed(operation) || drain.is_some_and(|drain| drain.offsets[1] < operation.offsets[0]) => {}
            (function, None) => {
                unknown_count = unknown_count.saturating_add(if function == Function::Drain { usize::MAX } else { 1 })
            }
        }
    }
    let is_early = |element: &Element| {
        let pair = element.enqueue.zip(element.dequeues[0]).filter(|_| key.settings.initial.is_none());
        pair.is_some_and(|(enqueue, dequeue)| dequeue.offsets[1] < enqueue.offsets[0])
    };
    let is_unexpected =
        |element: &Element| element.dequeues[0].is_some() && (element.attempt_count == 0 || is_early(element));
    let is_duplicated = |element: &Element| element.attempt_count > 0 && element.dequeue_count > element.attempt_count;
    let build_anomaly = |kind, description: &str, is_selected: &dyn Fn(&Element) -> bool| {
        let ids = elements.iter().positions(is_selected).collect_vec();
        let Element { enqueue, dequeues: [first, last], .. } = elements[*ids.first()?];
        let explanation = describe_elements(ids.iter().map(|&id| values.get_value(id as u32)), description);
        let operations = [enqueue, first, last, drain.filter(|_| kind == AnomalyKind::LostWrite)];
        Some(Anomaly { count: ids.len(), ..key.build_anomaly(kind, explanation, operations.into_iter().flatten()) })
    };
    let sum = |count: &dyn Fn(&Element) -> u32| elements.iter().map(|element| count(element) as usize).sum::<usize>();
    let missing_count = sum(&|element| element.due_count.saturating_sub(element.dequeue_count));
    let is_lost = missing_count > unknown_count;
    let description = match unknown_count {
        0 => "acknowledged before the queue was emptied, and never dequeued",
        _ if is_lost => {
            "acknowledged and never dequeued, which is more than the dequeues of unknown outcome could have taken"
        }
        _ => "acknowledged and never returned, but dequeues of unknown outcome could have taken as many",
    };
    let missing =
        build_anomaly(AnomalyKind::LostWrite, description, &|element| element.dequeue_count < element.due_count);
    let (lost, warning) = if is_lost { (missing, None) } else { (None, missing) };
    let has_failed = |element: &Element| element.attempt_count == 0 && element.enqueue.is_some();
    let anomalies = [
        lost,
        build_anomaly(AnomalyKind::FailedWriteRead, "returned although the enqueue failed", &|element| {
            is_unexpected(element) && has_failed(element)
        }),
        build_anomaly(AnomalyKind::NeverWrittenRead, "returned without having been enqueued", &|element| {
            is_unexpected(element) && !has_failed(element)
        }),
        build_anomaly(AnomalyKind::Duplicate, "dequeued more often than enqueued", &is_duplicated),
    ];
    let lost_count = if is_lost { missing_count } else { 0 };
    let set_counts = SetCounts {
        acknowledged: sum(&|element| element.acknowledged_count),
        lost: lost_count,
        stale: 0,
        duplicated: sum(&|element| is_duplicated(element).into()),
        unexpected: sum(&|element| is_unexpected(element).into()),
        recovered: sum(&|element| {
            element.dequeue_count.min(element.attempt_count).saturating_sub(element.acknowledged_count)
        }),
        unread: sum(&|element| element.acknowledged_count.saturating_sub(element.dequeue_count))
            .saturating_sub(lost_count),
    };
    let lost_elements =
        elements.iter().zip(&values.values).filter(|(element, _)| is_lost && element.dequeue_count < element.due_count);
    let is_undrained = drain.is_none() && set_counts.unread > 0;
    Ok(KeyResult {
        anomalies: anomalies.into_iter().flatten().collect(),
        warnings: warning.into_iter().collect(),
        set_counts,
        lost_elements: lost_elements.map(|(_, value)| value.clone()).collect(),
        note: is_undrained
            .then(|| "Not tested: the queue was not drained, so the elements that remain may have been lost.".into()),
        ..KeyResult::default()
    })
}
