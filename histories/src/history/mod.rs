//! A parsed history. It keeps its text and parses values from it on demand, so that an operation takes only 40 bytes.

pub(crate) mod evidence;
mod faults;
pub(super) mod parse;
pub(super) mod recorder;
pub(crate) mod records;
pub(super) mod time_order;

use crate::{Error, Value};
use faults::FaultTimeline;
use parse::dialect::Dialect;
use parse::entry::Function;
use parse::scanner::{ScanResult, Scanner};
use parse::timestamp::Timestamp;
use parse::{Format, builder, text_format};
use records::Records;
use serde::Serialize;
use std::sync::OnceLock;

/// The distance in bytes between the offsets whose line numbers are cached.
const LINE_INDEX_INTERVAL: usize = 1 << 12;

/// The number of operations to pass to `History::preload_values` at a time.
pub(crate) const PRELOAD_BATCH_SIZE: usize = 128;

/// The clients' operations of one run, and its faults.
#[derive(Debug)]
pub struct History {
    text: String,
    /// The records of a format of integers, which take the place of the text.
    pub(crate) records: Option<Records>,
    format: Format,
    operations: Vec<Operation>,
    pub(crate) nemesis_offsets: Vec<usize>,
    /// Messages for the user about how the file was parsed.
    pub(crate) notes: Vec<String>,
    pub(crate) truncation: Option<Truncation>,
    /// The offsets of two entries whose `:time` contradicts their order in the file.
    pub(crate) order_conflict: Option<[usize; 2]>,
    /// If the entries were sorted or selected, the offset of each in `text` and its line in the original file.
    pub(crate) source_lines: Vec<(usize, usize)>,
    pub(crate) timing: Timing,
    /// The name of the model that the file's format implies, if it implies one.
    pub(crate) model_name: Option<&'static str>,
    /// Whether explanations cite an entry by its time, because the history is not in a file.
    cites_times: bool,
    line_index: OnceLock<Vec<usize>>,
    faults: OnceLock<FaultTimeline>,
}

/// The source of a history's real-time order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Timing {
    /// The positions of the entries, unless their timestamps contradict those.
    Positions,
    /// The timestamps alone.
    Timestamps,
    /// None: only each process's order is known.
    Missing,
}

/// Evidence that the writer of a file was killed during its last record.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Truncation {
    /// The record on `line` is incomplete and was omitted, or the enclosing list is not closed.
    Certain { line: usize },
    /// The entry at `offset` was parsed, but it is a text line without a newline.
    Possible { offset: usize },
}

/// An invocation and its completion.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// The byte offsets of the invocation and of the completion.
    pub(crate) offsets: [usize; 2],
    /// The offset of each entry's `:value` within that entry, or 0 if the entry has no `:value`.
    pub(crate) value_offsets: [u32; 2],
    /// The offset of the `:key` within the entry that `key_entry_index` selects, or 0 if there is no `:key`.
    pub(crate) key_offset: u32,
    /// An id that all operations of one process share.
    pub(crate) process: u32,
    pub(crate) key_entry_index: u8,
    pub(crate) function: Function,
    pub(crate) outcome: Outcome,
}

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// The operation took effect.
    Ok,
    /// The operation did not take effect.
    Fail,
    /// The client does not know whether the operation took effect.
    Info,
    /// The history has no completion for the operation.
    Unfinished,
}

/// An entry of the nemesis that changes which faults are active.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FaultChange {
    /// The byte offset of the entry, which is comparable with [`Operation::invoked`].
    pub offset: u64,
    /// The entry's `:time` in seconds, assuming that it is given in nanoseconds.
    pub seconds: Option<f64>,
    /// A description of the faults that are active after the entry.
    pub faults: Option<String>,
}

fn get_entry_seconds(entry: &Value) -> Option<f64> {
    if let Some(&Value::Int(nanoseconds)) = entry.get_field("time") { Some(nanoseconds as f64 / 1e9) } else { None }
}

impl Operation {
    /// Returns how the operation ended.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Returns the logical time of the invocation, which is its byte offset if the history has a text.
    pub fn invoked(&self) -> u64 {
        self.offsets[0] as u64
    }

    /// Returns the logical time of the completion, if the outcome is `ok`.
    pub fn acknowledged(&self) -> Option<u64> {
        (self.outcome == Outcome::Ok).then_some(self.offsets[1] as u64)
    }

    /// Returns the logical time of the completion, whatever the outcome.
    pub fn completed(&self) -> Option<u64> {
        self.get_completion_offset().map(|offset| offset as u64)
    }

    pub(crate) fn get_completion_offset(&self) -> Option<usize> {
        (self.outcome != Outcome::Unfinished).then_some(self.offsets[1])
    }
}

impl History {
    pub(crate) fn new(text: String, format: Format, operations: Vec<Operation>, nemesis: Vec<usize>) -> Self {
        History {
            text,
            records: None,
            format,
            operations,
            nemesis_offsets: nemesis,
            notes: Vec::new(),
            truncation: None,
            order_conflict: None,
            source_lines: Vec::new(),
            timing: Timing::Positions,
            model_name: None,
            cites_times: false,
            line_index: OnceLock::new(),
            faults: OnceLock::new(),
        }
    }

    /// Creates a history of `records`, whose format implies the model `model_name`.
    pub(crate) fn from_records(
        records: Records,
        operations: Vec<Operation>,
        timing: Timing,
        model_name: &'static str,
    ) -> Self {
        let history = History::new(String::new(), Format::Maps(Dialect::Edn), operations, Vec::new());
        History { records: Some(records), timing, model_name: Some(model_name), ..history }
    }

    /// Builds another interpretation of the same file, which keeps its format and notes.
    pub(crate) fn derive_history(&self, text: String, operations: Vec<Operation>, nemesis: Vec<usize>) -> History {
        History {
            records: self.records.clone(),
            notes: self.notes.clone(),
            timing: self.timing,
            model_name: self.model_name,
            cites_times: self.cites_times,
            ..History::new(text, self.format, operations, nemesis)
        }
    }

    /// Returns this history without its last entry, which starts at `offset`.
    pub(crate) fn remove_last_entry(&self, offset: usize) -> History {
        let earlier = self.operations.iter().filter(|operation| operation.offsets[0] != offset);
        let operations = earlier.map(|&operation| match operation.offsets {
            [invoked, completed] if completed == offset => Operation {
                offsets: [invoked, usize::MAX],
                value_offsets: [operation.value_offsets[0], 0],
                outcome: Outcome::Unfinished,
                ..operation
            },
            _ => operation,
        });
        self.derive_history(
            self.text.get(..offset).unwrap_or_default().into(),
            operations.collect(),
            self.nemesis_offsets.clone(),
        )
    }

    /// Invalidates the caches, and returns the text and the operations for appending.
    #[inline]
    pub(crate) fn prepare_append(&mut self) -> (&mut String, &mut Vec<Operation>) {
        self.line_index.take();
        self.faults.take();
        (&mut self.text, &mut self.operations)
    }

    /// Returns the text that the history was parsed from or recorded as. It is empty for a format of integers.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the clients' operations, in the order of their invocations.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// Returns the `:f` of `operation`, or nil.
    pub fn function(&self, operation: &Operation) -> Value {
        self.get_field(operation, "f").unwrap_or_default()
    }

    /// Returns the value of the invocation of `operation`, or nil.
    pub fn input(&self, operation: &Operation) -> Result<Value, Error> {
        self.parse_value_at(operation.offsets[0], operation.value_offsets[0])
    }

    /// Returns the value of the completion of `operation`, or nil.
    pub fn output(&self, operation: &Operation) -> Result<Value, Error> {
        self.parse_value_at(operation.offsets[1], operation.value_offsets[1])
    }

    /// Returns the field `name` of the completion of `operation`, or else of its invocation.
    pub fn get_field(&self, operation: &Operation, name: &str) -> Option<Value> {
        let mut entries = operation.get_completion_offset().into_iter().chain([operation.offsets[0]]);
        entries.find_map(|offset| self.parse_field(offset, name))
    }

    /// Parses the invocation and the completion of `operation` as maps. A missing completion is nil.
    pub fn parse_operation(&self, operation: &Operation) -> [Value; 2] {
        let completion = operation.get_completion_offset().map(|offset| self.parse_entry(offset));
        [self.parse_entry(operation.offsets[0]), completion.unwrap_or_default()]
    }

    /// Returns the line of the invocation of `operation`, and that of its completion or else its invocation.
    pub fn get_line_numbers(&self, operation: &Operation) -> [usize; 2] {
        let [invoked, _] = operation.offsets;
        [invoked, operation.get_completion_offset().unwrap_or(invoked)].map(|offset| self.get_line_number(offset))
    }

    /// Returns the entries at which the nemesis changed the active faults, in order.
    pub fn list_fault_changes(&self) -> Vec<FaultChange> {
        let changes = self.get_faults().iter_changes().map(|(offset, faults)| FaultChange {
            offset: offset as u64,
            seconds: get_entry_seconds(&self.parse_entry(offset)),
            faults: faults.map(String::from),
        });
        changes.collect()
    }

    /// Returns the independent key of `operation`: its `:key`, or the first item of its value's pair.
    pub fn get_independent_key(&self, operation: &Operation) -> Option<Value> {
        let half = |side| self.parse_pair_item(operation, side, 0).ok().flatten();
        if operation.key_offset != 0 { self.parse_key_field(operation).ok() } else { half(0).or_else(|| half(1)) }
    }

    pub(crate) fn parse_key_field(&self, operation: &Operation) -> Result<Value, Error> {
        self.parse_value_at(operation.offsets[usize::from(operation.key_entry_index)], operation.key_offset)
    }

    /// Describes the faults that were active when `operation` completed, or else when it was invoked.
    pub(crate) fn describe_active_faults(&self, operation: &Operation) -> Option<String> {
        let faults = self.get_faults();
        let at_end = operation.get_completion_offset().and_then(|offset| faults.get_active_at(offset));
        at_end.or_else(|| faults.get_active_at(operation.offsets[0])).map(String::from)
    }

    pub(crate) fn get_faults(&self) -> &FaultTimeline {
        self.faults.get_or_init(|| FaultTimeline::from_history(self))
    }

    #[inline]
    fn parse_value_at(&self, entry: usize, offset: u32) -> Result<Value, Error> {
        if offset == 0 {
            return Ok(Value::Nil);
        } else if let Some(records) = &self.records {
            return Ok(records.build_value(offset));
        }
        let value = Scanner::new(&self.text, entry + offset as usize, self.format.get_dialect()).scan_value();
        value.map_err(|error| self.build_error_at(error.offset, error.message))
    }

    /// Parses the key (`item_index` 0) or the value (`item_index` 1) of a `[key value]` pair in the invocation (`side`
    /// 0) or the completion (`side` 1). Returns `None` if the entry's value is nil.
    #[inline]
    pub(crate) fn parse_pair_item(
        &self,
        operation: &Operation,
        side: usize,
        item_index: usize,
    ) -> Result<Option<Value>, Error> {
        let (entry, offset) = (operation.offsets[side], operation.value_offsets[side]);
        if offset != 0
            && let Ok(Some(value)) =
                Scanner::new(&self.text, entry + offset as usize, self.format.get_dialect()).scan_pair_item(item_index)
        {
            return Ok(Some(value));
        }
        match self.parse_value_at(entry, offset)? {
            Value::Nil => Ok(None),
            value => Err(self.build_error_at(
                entry,
                format!("with independent keys a value is a [key value] pair, not {}", value.format_truncated()),
            )),
        }
    }

    /// Loads the start of the values of `operations` into the CPU cache. The misses overlap, unlike those of parsing.
    #[inline]
    pub(crate) fn preload_values<'a>(&self, operations: impl Iterator<Item = &'a Operation>) {
        let offsets = operations.flat_map(|operation| {
            [0, 1].map(|side| operation.offsets[side].saturating_add(operation.value_offsets[side] as usize))
        });
        std::hint::black_box(offsets.fold(0, |bits, offset| bits | self.text.as_bytes().get(offset).unwrap_or(&0)));
    }

    /// Returns the first item of the value of the invocation (`side` 0) or the completion (`side` 1), if it is in digits.
    #[inline]
    pub(crate) fn peek_first_number(&self, operation: &Operation, side: usize) -> Option<i64> {
        self.open_list(operation, side).ok()??.scan_digits()
    }

    /// Returns a scanner at the first item of the value of the invocation (`side` 0) or the completion (`side` 1), if
    /// that value is a list.
    #[inline]
    pub(crate) fn open_list(&self, operation: &Operation, side: usize) -> ScanResult<Option<Scanner<'_>>> {
        let offset = operation.value_offsets[side] as usize;
        let mut scanner = Scanner::new(&self.text, operation.offsets[side] + offset, self.format.get_dialect());
        Ok((offset != 0 && scanner.consume_list_start()?).then_some(scanner))
    }

    /// Parses the entry at `offset` as a map, or returns nil if it is malformed. Verdicts do not depend on the fields
    /// that only this function parses.
    pub(crate) fn parse_entry(&self, offset: usize) -> Value {
        match self.format {
            _ if let Some(records) = &self.records => records.build_entry(&self.operations, offset),
            Format::Maps(_) => match self.create_scanner(offset).scan_value().unwrap_or_default() {
                Value::Tagged(record) => record.1,
                map => map,
            },
            Format::Converted(_) => builder::parse_entry_as_map(self.create_scanner(offset)),
            Format::Columns | Format::Log => {
                text_format::parse_entry_as_map(self.text[offset..].lines().next().unwrap_or_default())
            }
        }
    }

    /// Parses the field `name` of the entry at `offset`, without building the entry's other values.
    pub(crate) fn parse_field(&self, offset: usize, name: &str) -> Option<Value> {
        let (Format::Maps(dialect), None) = (self.format, &self.records) else {
            return self.parse_entry(offset).get_field(name).cloned();
        };
        let mut text = None;
        let on_field = |other: &str, _, value| {
            text = text.or((other == name).then_some(value));
            Ok(())
        };
        self.create_scanner(offset).scan_fields(on_field).ok()?;
        Scanner::new(text?, 0, dialect).scan_value().ok()
    }

    fn create_scanner(&self, offset: usize) -> Scanner<'_> {
        Scanner::new(&self.text, offset, self.format.get_dialect())
    }

    /// Returns the `:time` of the entry at `offset`, or the clock column of its line in a log.
    pub(crate) fn parse_timestamp(&self, offset: usize) -> Option<Timestamp> {
        match self.format {
            Format::Log => text_format::parse_clock_column(self.text[..offset].rsplit('\n').next()?),
            Format::Converted(_) => builder::parse_timestamp(self.create_scanner(offset)),
            _ => Timestamp::from_value(&self.parse_field(offset, "time")?),
        }
    }

    /// Returns the 1-based line number of the byte at `offset`.
    pub(crate) fn get_line_number(&self, offset: usize) -> usize {
        if let Some(records) = &self.records {
            return records.get_line_number(&self.operations, offset);
        }
        let newlines = |bytes| memchr::memchr_iter(b'\n', bytes).count();
        if let Some(index) = self.source_lines.partition_point(|&(start, _)| start <= offset).checked_sub(1) {
            let (start, line) = self.source_lines[index];
            return line + newlines(&self.text.as_bytes()[start..offset]);
        }
        let marks = self.line_index.get_or_init(|| {
            let counts = self.text.as_bytes().chunks(LINE_INDEX_INTERVAL).map(newlines);
            let totals = counts.scan(1, |line, count| (*line += count, Some(*line)).1);
            [1].into_iter().chain(totals).collect()
        });
        marks[offset / LINE_INDEX_INTERVAL]
            + newlines(&self.text.as_bytes()[offset / LINE_INDEX_INTERVAL * LINE_INDEX_INTERVAL..offset])
    }

    #[cold]
    pub(crate) fn build_error_at(&self, offset: usize, message: impl Into<String>) -> Error {
        let last_offset =
            if self.records.is_some() { 2 * self.operations.len() - 1 } else { self.text.trim_end().len() };
        Error::at_line(self.get_line_number(offset.min(last_offset)), message)
    }
}
