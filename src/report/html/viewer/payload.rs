//! Encodes a history for the viewer, as three sections that are each compressed. `script/decode.js` reads them.
//!
//! - `numbers` has one column after another. Each number is a zigzag varint of its difference from the previous one.
//! - `texts` has a line for each operation: its input, its output, its keys and its other fields, separated by tabs.
//! - `summary` is JSON, with the names that the numbers refer to, the faults and the violations.

use crate::report::html::time_scale::find_operation_index;
use crate::report::selection::select_indexes;
use flate2::Compression;
use flate2::write::DeflateEncoder;
use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::{Value as Json, json};
use splitvote_histories::{Anomaly, AnomalyKind, History, Operation, Report, Value};
use std::fmt::Write as _;
use std::io::Write as _;

/// The maximum size of the compressed sections. Base64 makes them a third larger.
const MAX_COMPRESSED_BYTES: usize = 13_500_000;
const MAX_OPERATIONS: usize = 2_000_000;

/// The maximum size of the part of a history's text that is embedded.
const MAX_SOURCE_BYTES: usize = 400_000_000;

/// The maximum number of bytes of one value.
const MAX_VALUE_BYTES: usize = 1 << 20;

/// The number of operations that one thread encodes at a time.
const CHUNK_LENGTH: usize = 1 << 13;

/// The fields that have a column of their own, or that only repeat the order of the file.
const SEPARATE_FIELDS: [&str; 7] = ["type", "process", "f", "value", "key", "time", "index"];

pub struct Payload {
    /// The sorted indexes of the embedded operations.
    pub indexes: Vec<usize>,
    /// The name and the compressed bytes of each section.
    pub sections: Vec<(&'static str, Vec<u8>)>,
}

/// What is parsed from an operation's entries, apart from its line of `texts`.
struct Row {
    lines: [usize; 2],
    microseconds: [Option<i64>; 2],
    /// The process, the function, and the independent key.
    names: [Value; 3],
}

/// Returns the keys that the steps of a transaction or a poll name.
fn list_step_keys(value: &Value) -> impl Iterator<Item = &Value> {
    let steps = value.as_items().unwrap_or_default().iter().filter_map(|step| match step.as_items()? {
        [function, Value::Map(entries)] if function.name().is_some() => {
            Some(entries.iter().map(|(key, _)| key).collect())
        }
        [function, key, ..] if function.name().is_some() => Some(vec![key]),
        _ => None,
    });
    steps.flatten()
}

/// Parses `operation`, and appends its line to `texts`. No value has more than `max_bytes`.
fn encode_operation(
    history: &History,
    operation: &Operation,
    (has_keys, max_bytes): (bool, usize),
    texts: &mut String,
) -> Row {
    let entries = history.parse_operation(operation);
    let get_field = |name| entries.iter().rev().find_map(|entry| entry.get_field(name)).cloned().unwrap_or_default();
    let key = has_keys.then(|| history.get_independent_key(operation)).flatten();
    let is_paired = key.is_some() && get_field("key") == Value::Nil;
    let values = entries.each_ref().map(|entry| match entry.get_field("value").unwrap_or(&Value::Nil) {
        value
            if let Some([first, inner]) = value.as_pair()
                && is_paired
                && Some(first) == key.as_ref() =>
        {
            inner
        }
        value => value,
    });
    let append_value = |texts: &mut String, value: &Value| {
        let start = texts.len();
        _ = write!(texts, "{value}");
        if texts.len() - start > max_bytes {
            texts.replace_range(texts.floor_char_boundary(start + max_bytes).., "... (cut)");
        }
    };
    append_value(texts, values[0]);
    texts.push('\t');
    if values[1] != values[0] {
        append_value(texts, values[1]);
    }
    texts.push('\t');
    let step_keys = values.into_iter().flat_map(list_step_keys).filter(|_| key.is_none()).unique();
    step_keys.for_each(|key| _ = write!(texts, "\u{1f}{}", key.format_label()));
    texts.push('\t');
    let fields = entries.iter().rev().flat_map(|entry| if let Value::Map(fields) = entry { &fields[..] } else { &[] });
    let others = fields.filter(|(name, _)| name.name().is_none_or(|name| !SEPARATE_FIELDS.contains(&name)));
    for (name, value) in others.unique_by(|(name, _)| name) {
        _ = write!(texts, "\u{1f}{}\u{1e}", name.format_label());
        append_value(texts, value);
    }
    texts.push('\n');
    let microseconds = entries.each_ref().map(|entry| match entry.get_field("time") {
        Some(Value::Int(nanoseconds)) => Some(nanoseconds / 1_000),
        _ => None,
    });
    let names = [get_field("process"), get_field("f"), key.unwrap_or_default()];
    Row { lines: history.get_line_numbers(operation), microseconds, names }
}

fn append_column(bytes: &mut Vec<u8>, numbers: impl Iterator<Item = i64>) {
    let mut previous = 0i64;
    for number in numbers {
        let difference = number - std::mem::replace(&mut previous, number);
        let mut rest = (difference << 1 ^ difference >> 63).cast_unsigned();
        while rest >= 0x80 {
            bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        bytes.push(rest as u8);
    }
}

fn compress_bytes<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(3));
    let result = parts.into_iter().try_for_each(|part| encoder.write_all(part));
    result.and_then(|()| encoder.finish()).expect("a vector accepts every write")
}

/// Returns each operation's position from 1 in the order that was found for its key, or 0.
fn list_order_positions(report: &Report, operation_count: usize) -> Vec<i64> {
    let mut positions = vec![0; operation_count];
    let prefixes = report.anomalies.iter().filter_map(|anomaly| anomaly.prefix.as_ref());
    let prefixes = prefixes.map(|prefix| prefix.order.iter().map(|&index| index as u32).collect_vec()).collect_vec();
    for order in report.orders.iter().chain(&prefixes) {
        order.iter().zip(1..).for_each(|(&index, position)| positions[index as usize] = position);
    }
    positions
}

/// Describes `anomaly` by the positions of its operations among the embedded `indexes`.
fn summarize_anomaly(history: &History, anomaly: &Anomaly, indexes: &[usize]) -> Json {
    let find_position = |offset| indexes.binary_search(&find_operation_index(history, offset)).ok();
    let evidence = anomaly.operations.iter().filter_map(|evidence| {
        Some((find_position(evidence.offset)?, super::violations::find_cycle_name(anomaly, evidence)))
    });
    let remaining = anomaly.prefix.iter().flat_map(|prefix| &prefix.remaining);
    json!({
        "evidence": evidence.collect_vec(),
        "writes": anomaly.adds.iter().filter_map(|&offset| find_position(offset)).collect_vec(),
        "key": anomaly.key,
        "isLost": anomaly.kind == AnomalyKind::LostWrite,
        "remaining": remaining.filter_map(|item| Some((find_position(item.offset)?, &item.explanation))).collect_vec(),
    })
}

impl Payload {
    /// Encodes as much of `history` as fits, around the violations in `report`.
    pub fn new(history: &History, report: &Report) -> Payload {
        let count = history.operations().len();
        let anomalies = super::violations::iter_rendered_anomalies(report);
        let evidence =
            anomalies.flat_map(|anomaly| anomaly.operations.iter().take(super::violations::MAX_EVIDENCE_ROWS));
        let mut anchors =
            evidence.map(|item| find_operation_index(history, item.offset)).sorted().dedup().collect_vec();
        anchors.extend(anchors.is_empty().then_some(0));
        let source_share = 1f64.min(MAX_SOURCE_BYTES as f64 / history.text().len() as f64);
        let (mut capacity, mut max_bytes) =
            (MAX_OPERATIONS.min((count as f64 * source_share) as usize), MAX_VALUE_BYTES);
        loop {
            let payload = Payload::from_indexes(history, report, select_indexes(&anchors, capacity, count), max_bytes);
            let size: usize = payload.sections.iter().map(|(_, bytes)| bytes.len()).sum();
            if size <= MAX_COMPRESSED_BYTES || max_bytes == 0 {
                return payload;
            }
            max_bytes /= if capacity <= anchors.len() { 4 } else { 1 };
            capacity = (0.9 * capacity as f64 * MAX_COMPRESSED_BYTES as f64 / size as f64) as usize;
        }
    }

    fn from_indexes(history: &History, report: &Report, indexes: Vec<usize>, max_bytes: usize) -> Payload {
        let operations = indexes.iter().map(|&index| &history.operations()[index]).collect_vec();
        let chunks = operations.par_chunks(CHUNK_LENGTH).map(|operations| {
            let (mut texts, settings) = (String::new(), (report.independent, max_bytes));
            let rows = operations.iter().map(|operation| encode_operation(history, operation, settings, &mut texts));
            (rows.collect_vec(), texts)
        });
        let (rows, texts): (Vec<_>, Vec<_>) = chunks.unzip();
        let rows = rows.iter().flatten().collect_vec();
        let encode_numbers = || {
            let offsets =
                operations.iter().flat_map(|operation| operation.completed().into_iter().chain([operation.invoked()]));
            let offsets = offsets.sorted().collect_vec();
            let get_rank = |offset: u64| offsets.partition_point(|&other| other < offset) as i64;
            let (mut bytes, positions) = (Vec::new(), list_order_positions(report, history.operations().len()));
            let start_ranks = operations.iter().map(|operation| get_rank(operation.invoked())).collect_vec();
            let has_times = rows.iter().all(|row| row.microseconds[0].is_some());
            let get_start = |row: &Row| row.microseconds[0].filter(|_| has_times).unwrap_or(0);
            let get_column: [&dyn Fn(usize) -> i64; 9] = [
                &|row| indexes[row] as i64,
                &|row| start_ranks[row],
                &|row| operations[row].completed().map_or(0, |offset| get_rank(offset) - start_ranks[row]),
                &|row| rows[row].lines[0] as i64,
                &|row| rows[row].lines[1] as i64 - rows[row].lines[0] as i64,
                &|row| get_start(rows[row]),
                &|row| rows[row].microseconds[1].filter(|_| has_times).map_or(0, |end| end - get_start(rows[row])),
                &|row| operations[row].outcome() as i64,
                &|row| positions[indexes[row]],
            ];
            get_column.iter().for_each(|get_number| append_column(&mut bytes, (0..rows.len()).map(get_number)));
            let names = [0, 1, 2].map(|column| {
                let (mut ids, mut names) = (HashMap::default(), Vec::new());
                let mut add_name = |name: &Value| {
                    names.push((*name != Value::Nil).then(|| name.format_label()));
                    names.len() as i64 - 1
                };
                let values = rows.iter().map(|row| &row.names[column]);
                append_column(&mut bytes, values.map(|name| *ids.entry(name).or_insert_with(|| add_name(name))));
                names
            });
            let changes = history.list_fault_changes().into_iter();
            let summary = json!({
                "count": rows.len(),
                "totalCount": history.operations().len(),
                "hasTimes": has_times,
                "names": names,
                "faultChanges": changes.map(|change| (get_rank(change.offset), change.seconds, change.faults)).collect_vec(),
                "violations": report.anomalies.iter().chain(&report.warnings).map(|anomaly| summarize_anomaly(history, anomaly, &indexes)).collect_vec(),
            });
            [compress_bytes([&bytes[..]]), compress_bytes([summary.to_string().as_bytes()])]
        };
        let ([numbers, summary], texts) =
            rayon::join(encode_numbers, || compress_bytes(texts.iter().map(String::as_bytes)));
        Payload { indexes, sections: vec![("numbers", numbers), ("texts", texts), ("summary", summary)] }
    }
}
