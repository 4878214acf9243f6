//! Parses fastlin's format: a line such as `# queue`, then `METHOD VALUE START END` for each operation.

use super::entry::Function;
use super::numeric_lines::{scan_lines, scan_number};
use crate::history::records::{Method, MethodResult, RecordTable, Records};
use crate::history::{Timing, Truncation};
use crate::{Error, History, Operation, Outcome};
use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};

/// Returns the name of the model that the first line of `text` declares, if the text has this format.
pub(super) fn find_model_name(text: &str) -> Option<&'static str> {
    match text.trim_start().strip_prefix('#')?.lines().next()?.trim() {
        "set" => Some("mutable-set"),
        "stack" => Some("stack"),
        "queue" => Some("fifo-queue"),
        "priorityqueue" => Some("max-priority-queue"),
        _ => None,
    }
}

const METHODS: [Method; 10] = [
    Method { name: "push", function_name: "push", result: MethodResult::Nothing },
    Method { name: "pop", function_name: "pop", result: MethodResult::Element },
    Method { name: "peek", function_name: "peek", result: MethodResult::Element },
    Method { name: "enq", function_name: "enq", result: MethodResult::Nothing },
    Method { name: "deq", function_name: "deq", result: MethodResult::Element },
    Method { name: "poll", function_name: "poll", result: MethodResult::Element },
    Method { name: "insert", function_name: "insert", result: MethodResult::Flag(true) },
    Method { name: "remove", function_name: "remove", result: MethodResult::Flag(true) },
    Method { name: "contains_true", function_name: "contains", result: MethodResult::Flag(true) },
    Method { name: "contains_false", function_name: "contains", result: MethodResult::Flag(false) },
];

struct Record {
    start: u64,
    end: u64,
    value: i64,
    line: u32,
    /// An index into `METHODS`.
    method: u8,
}

#[inline]
fn scan_record(rest: &mut &[u8], line: usize) -> Option<Record> {
    let name = rest.split_off(..rest.iter().position(u8::is_ascii_whitespace)?)?;
    let method = METHODS.iter().position(|method| method.name.as_bytes() == name)? as u8;
    let mut scan_column = || rest.first().is_some_and(u8::is_ascii_whitespace).then(|| scan_number(rest))?;
    let (value, start, end) = (scan_column()?, scan_column()?.try_into().ok()?, scan_column()?.try_into().ok()?);
    (start <= end).then_some(Record { start, end, value, line: line as u32, method })
}

/// Returns the operations of `records`, which are sorted by start.
fn build_operations(records: &[Record]) -> Vec<Operation> {
    let functions = METHODS.map(|method| Function::from_name(method.function_name));
    let (mut operations, mut pending) = (Vec::<Operation>::with_capacity(records.len()), BinaryHeap::new());
    let (mut offsets, mut simultaneous) = (0.., records.chunk_by(|left, right| left.start == right.start));
    loop {
        let next = simultaneous.next();
        // As in fastlin, an operation that ends at some time precedes one that starts then.
        let has_ended = |&Reverse((end, _)): &Reverse<(u64, usize)>| next.is_none_or(|next| end <= next[0].start);
        while let Some(first) = pending.peek_mut().filter(|first| has_ended(first)) {
            operations[PeekMut::pop(first).0.1].offsets[1] = offsets.next().unwrap_or_default();
        }
        let Some(next) = next else { return operations };
        for (record, offset) in next.iter().zip(&mut offsets) {
            pending.push(Reverse((record.end, operations.len())));
            operations.push(Operation {
                offsets: [offset, usize::MAX],
                value_offsets: Records::get_value_offsets(operations.len()),
                key_offset: 0,
                process: record.line,
                key_entry_index: 0,
                function: functions[usize::from(record.method)],
                outcome: Outcome::Ok,
            });
        }
    }
}

pub(super) fn parse_history(text: String, model_name: &'static str) -> Result<History, Error> {
    let mut records = Vec::with_capacity(memchr::memchr_iter(b'\n', text.as_bytes()).count());
    let mut is_header = true;
    let result = scan_lines(&text, |rest, line| match std::mem::take(&mut is_header) {
        true => rest.split_off(..memchr::memchr(b'\n', rest).unwrap_or(rest.len())).map(drop),
        false => scan_record(rest, line).map(|record| records.push(record)),
    });
    let cause = "expected a method, an integer, a start time and an end time that is not earlier";
    result.map_err(|line| Error::at_line(line, cause))?;
    // Without a newline, the last end time may have lost digits. That matters only if some operation starts after it.
    let last = records.last().filter(|_| text.ends_with(|character: char| character.is_ascii_digit()));
    let doubtful_line = last.filter(|last| records.iter().any(|other| other.start >= last.end)).map(|last| last.line);
    drop(text);
    records.sort_by_key(|record| record.start);
    let operations = build_operations(&records);
    let (method_indexes, elements) = records.iter().map(|record| (record.method, record.value)).unzip();
    let table = RecordTable::Elements { methods: &METHODS, method_indexes, elements };
    let records = Records::new(records.iter().map(|record| record.line).collect(), table);
    let doubtful = doubtful_line.and_then(|line| operations.iter().find(|operation| operation.process == line));
    let truncation = doubtful.map(|operation| Truncation::Possible { offset: operation.offsets[1] });
    Ok(History { truncation, ..History::from_records(records, operations, Timing::Positions, model_name) })
}
