//! Builds a history from the records of a format that has no separate invocations and completions.
//!
//! Each entry is written as the list `[f value process time key {other fields}]`, without trailing items that are missing. As
//! in a parsed history, its offset is its logical time, and its values are parsed on demand.

use super::Format;
use super::dialect::Dialect;
use super::entry::Function;
use super::scanner::Scanner;
use super::timestamp::Timestamp;
use crate::history::Timing;
use crate::{History, Operation, Outcome, Value};

/// The texts of an entry's fields. A missing field is empty.
#[derive(Clone, Copy, Default)]
pub(super) struct EntryFields<'a> {
    pub function: &'a str,
    pub value: &'a str,
    pub process: &'a str,
    pub time: &'a str,
    pub key: &'a str,
    /// A map of any other fields.
    pub others: &'a str,
}

pub(super) struct HistoryBuilder {
    dialect: Dialect,
    text: String,
    operations: Vec<Operation>,
    source_lines: Vec<(usize, usize)>,
}

impl HistoryBuilder {
    /// Creates a builder with capacity for `text_bytes` of entries, whose fields are written in `dialect`.
    pub fn new(dialect: Dialect, text_bytes: usize) -> Self {
        HistoryBuilder {
            dialect,
            text: String::with_capacity(text_bytes),
            operations: Vec::new(),
            source_lines: Vec::new(),
        }
    }

    /// Appends an entry for the record on `line`. Returns its offset, and the relative offsets of its value and its key.
    #[inline]
    fn write_entry(&mut self, line: usize, fields: EntryFields) -> (usize, u32, u32) {
        let items = [fields.function, fields.value, fields.process, fields.time, fields.key, fields.others];
        let (start, mut offsets) = (self.text.len(), [0; 6]);
        let item_count = items.iter().rposition(|item| !item.is_empty()).map_or(1, |last| last + 1);
        let nil = if self.dialect == Dialect::Json { "null" } else { "nil" };
        for (index, (item, offset)) in items[..item_count].iter().zip(&mut offsets).enumerate() {
            self.text.push(if index == 0 { '[' } else { ' ' });
            *offset = if item.is_empty() { 0 } else { (self.text.len() - start) as u32 };
            self.text.push_str(if item.is_empty() { nil } else { item });
        }
        self.text.push(']');
        self.source_lines.push((start, line));
        (start, offsets[1], offsets[4])
    }

    /// Adds an invocation by the process with the id `process`, and returns the index of its operation.
    #[inline]
    pub fn add_invocation(&mut self, line: usize, process: u32, function: Function, fields: EntryFields) -> usize {
        let (offset, value_offset, key_offset) = self.write_entry(line, fields);
        self.operations.push(Operation {
            offsets: [offset, usize::MAX],
            value_offsets: [value_offset, 0],
            key_offset,
            process,
            key_entry_index: 0,
            function,
            outcome: Outcome::Unfinished,
        });
        self.operations.len() - 1
    }

    /// Completes the operation with `index`.
    #[inline]
    pub fn add_completion(&mut self, index: usize, line: usize, outcome: Outcome, fields: EntryFields) {
        let (offset, value_offset, _) = self.write_entry(line, fields);
        let operation = &mut self.operations[index];
        (operation.offsets[1], operation.value_offsets[1], operation.outcome) = (offset, value_offset, outcome);
    }

    /// Returns the history. `model_name` is the model that its format implies, if any.
    pub fn finish(self, timing: Timing, model_name: Option<&'static str>) -> History {
        let history = History::new(self.text, Format::Converted(self.dialect), self.operations, Vec::new());
        History { source_lines: self.source_lines, timing, model_name, ..history }
    }
}

/// Parses the entry at the position of `scanner` into the equivalent map.
pub(crate) fn parse_entry_as_map(mut scanner: Scanner) -> Value {
    let Ok(Value::List(items)) = scanner.scan_value() else { return Value::Nil };
    let mut fields = Vec::new();
    for (name, item) in ["f", "value", "process", "", "key", "others"].into_iter().zip(items) {
        match (name, item) {
            ("others", Value::Map(others)) => fields.extend(others),
            ("", _) | (_, Value::Nil) => {}
            (name, item) => fields.push((Value::Keyword(name.into()), item)),
        }
    }
    fields.sort();
    Value::Map(fields.into())
}

/// Returns a scanner at the item with `index` of the entry at the position of `scanner`, if the entry has that item.
fn find_item(mut scanner: Scanner<'_>, index: usize) -> Option<Scanner<'_>> {
    scanner.consume_list_start().ok()?;
    (0..index).try_for_each(|_| scanner.skip_value()).ok()?;
    (scanner.peek().ok()? != Some(b']')).then_some(scanner)
}

/// Parses the time of the entry at the position of `scanner`.
pub(crate) fn parse_timestamp(scanner: Scanner) -> Option<Timestamp> {
    Timestamp::scan(&mut find_item(scanner, 3)?).ok()?
}
