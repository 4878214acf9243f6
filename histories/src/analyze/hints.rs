//! Suggests the mistakes in a test that most often look like violations.

use crate::history::parse::entry::Function;
use crate::{AnomalyKind, History, Model, Operation, Report, Settings, Value};
use foldhash::HashSet;

/// The maximum number of operations whose values are searched for another spelling.
const MAX_SEARCHED_OPERATIONS: usize = 20_000;

/// Calls `visit` with each value within `value` that is not a collection.
fn visit_scalars(value: Value, visit: &mut impl FnMut(Value)) {
    match value {
        Value::List(items) | Value::Set(items) => items.into_iter().for_each(|item| visit_scalars(item, visit)),
        Value::Map(fields) => fields.into_iter().for_each(|(_, item)| visit_scalars(item, visit)),
        scalar => visit(scalar),
    }
}

/// Returns the spelling that `4`, `4.0`, `"4"` and `:4` share.
fn normalize_scalar(value: &Value) -> String {
    let label = value.format_label();
    label.strip_suffix(".0").map_or_else(|| label.clone(), String::from)
}

/// Describes a value that one of `readers` returned, and that operations were given only with another type.
fn find_type_mismatch<'a>(history: &History, readers: impl Iterator<Item = &'a Operation> + Clone) -> Option<String> {
    let operations = history.operations();
    let end =
        operations.partition_point(|operation| readers.clone().any(|reader| operation.offsets[0] <= reader.offsets[1]));
    let mut given = HashSet::default();
    for operation in
        operations[..end].iter().rev().take(MAX_SEARCHED_OPERATIONS).filter(|operation| !operation.function.is_read())
    {
        visit_scalars(history.input(operation).unwrap_or_default(), &mut |scalar| _ = given.insert(scalar));
    }
    let mut returned = Vec::new();
    readers.for_each(|reader| {
        let value = if reader.function == Function::Contains { history.input(reader) } else { history.output(reader) };
        visit_scalars(value.unwrap_or_default(), &mut |scalar| returned.push(scalar))
    });
    let spellings: foldhash::HashMap<_, _> = given.iter().map(|value| (normalize_scalar(value), value)).collect();
    let (read, written) = returned
        .iter()
        .filter(|value| !given.contains(value))
        .find_map(|value| Some((value, spellings.get(&normalize_scalar(value))?)))?;
    Some(format!(
        "Hint: {} was read, and {} was written. They differ only in type, so check how the test's client converts values.",
        read.format_truncated(),
        written.format_truncated()
    ))
}

/// Returns the hint that applies to the anomalies of `report`, if any does.
pub(super) fn find_hint(history: &History, settings: &Settings, report: &Report) -> Option<String> {
    let suspect = report.anomalies.iter().find(|anomaly| {
        use AnomalyKind::*;
        matches!(
            anomaly.kind,
            NeverWrittenRead | GarbageRead | WrongEcho | NotLinearizable | OutOfBounds | ImpossibleSum
        )
    })?;
    let operations = history.operations();
    let find_operation = |evidence: &crate::Evidence| {
        operations.get(operations.partition_point(|operation| operation.invoked() < evidence.offset))
    };
    let readers =
        suspect.operations.iter().filter_map(find_operation).filter(|operation| operation.acknowledged().is_some());
    find_type_mismatch(history, readers.clone()).or_else(|| {
        let has_initial_value = !matches!(
            report.model,
            Model::ListAppend
                | Model::Echo
                | Model::Kafka
                | Model::Comments
                | Model::Etcd
                | Model::OwnerAwareMutex
                | Model::ReentrantMutex
        );
        let is_at_start = match &suspect.prefix {
            Some(prefix) => prefix.order.iter().all(|&index| operations[index].function.is_read()),
            None => false,
        };
        let first_read =
            operations.iter().find(|operation| operation.function.is_read() && operation.acknowledged().is_some());
        let is_first_read =
            readers.into_iter().any(|reader| first_read.is_some_and(|first| first.offsets == reader.offsets));
        let is_unwritten = matches!(suspect.kind, AnomalyKind::NeverWrittenRead | AnomalyKind::GarbageRead);
        (has_initial_value
            && settings.initial.is_none()
            && (is_unwritten || is_at_start || is_first_read)
            && !suspect.explanation.contains("--initial"))
        .then(|| "Hint: objects start as nil, empty or 0. If this test's do not, give --initial.".into())
    })
}
