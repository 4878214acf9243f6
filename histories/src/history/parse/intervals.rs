//! Parses one record for each operation, with its start and end times. That includes Porcupine's operations, and those in
//! etcd's robustness reports.

use super::builder::{EntryFields, HistoryBuilder};
use super::dialect::Dialect;
use super::entry::Function;
use super::scanner::{ScanResult, Scanner, build_syntax_error};
use super::timestamp::Timestamp;
use crate::history::Timing;
use crate::{History, Outcome, Value};
use foldhash::HashMap;

/// The operations that the numbers 0, 1 and 2 denote in Porcupine's key-value model.
const NUMBERED_FUNCTIONS: [&str; 3] = ["\"get\"", "\"put\"", "\"append\""];

/// The texts of a record's fields. A missing field is empty.
#[derive(Default)]
struct Record<'a> {
    process: &'a str,
    function: &'a str,
    outcome: &'a str,
    key: &'a str,
    value: &'a str,
    input: &'a str,
    output: &'a str,
    start: &'a str,
    end: &'a str,
    /// Whether the record has a field that only etcd's requests have.
    is_etcd_request: bool,
    has_error: bool,
}

/// Consumes a map. Appends the text of each field that an explanation should show to `others`.
fn scan_record<'a>(scanner: &mut Scanner<'a>, others: &mut String) -> ScanResult<Record<'a>> {
    let (mut record, start) = (Record::default(), scanner.offset);
    scanner.scan_fields(|name, field, value| {
        let mut buffer = [0; 16];
        let lowercase = buffer.get_mut(..name.len()).unwrap_or_default();
        lowercase.iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte.to_ascii_lowercase());
        let (slot, is_shown) = match &*lowercase {
            b"process" | b"client" | b"clientid" | b"client_id" | b"thread" => (Some(&mut record.process), false),
            b"f" | b"op" | b"operation" | b"method" => (Some(&mut record.function), false),
            b"type" | b"status" | b"outcome" => (Some(&mut record.outcome), false),
            b"key" => (Some(&mut record.key), false),
            b"value" => (Some(&mut record.value), false),
            b"input" => (Some(&mut record.input), false),
            b"output" | b"result" => (Some(&mut record.output), false),
            b"start" | b"call" | b"start_time" | b"start-time" => (Some(&mut record.start), true),
            b"end" | b"return" | b"end_time" | b"end-time" => (Some(&mut record.end), true),
            name => {
                record.is_etcd_request |= name == b"leasegrant";
                record.has_error |=
                    matches!(name, b"error" | b"err") && !["null", "nil", "false", "0", "\"\""].contains(&value);
                (None, name != b"metadata" && name != b"time")
            }
        };
        others.extend([field, " "].into_iter().filter(|_| is_shown));
        match slot.map(|slot| std::mem::replace(slot, value)) {
            Some(earlier) if !earlier.is_empty() => {
                build_syntax_error(start, format!("`{name}` repeats a field that this operation already has"))
            }
            _ => Ok(()),
        }
    })?;
    Ok(record)
}

/// Returns the text of a keyword or of a string without escapes.
fn get_name(text: &str) -> &str {
    text.trim_start_matches(':').trim_matches('"')
}

/// Returns whether the first record of `text` has a start time and an end time, and is not an invocation.
pub(super) fn has_intervals(text: &str, dialect: Dialect) -> bool {
    let mut scanner = Scanner::new(text, 0, dialect);
    let record = scanner.consume_list_start().and_then(|_| scan_record(&mut scanner, &mut String::new()));
    record.is_ok_and(|record| !record.start.is_empty() && get_name(record.outcome) != "invoke")
}

impl Record<'_> {
    /// Replaces an input and an output that are maps, as in Porcupine's operations, by the fields that they have.
    fn flatten_arguments(&mut self, dialect: Dialect) {
        let scan = |text| scan_record(&mut Scanner::new(text, 0, dialect), &mut String::new()).ok();
        let Some(input) = (self.function.is_empty() && self.input.starts_with('{')).then(|| scan(self.input)).flatten()
        else {
            return;
        };
        let output = scan(self.output);
        self.is_etcd_request = input.is_etcd_request;
        self.has_error |= output.as_ref().is_some_and(|output| output.has_error);
        if !input.is_etcd_request && !input.function.is_empty() {
            let numbered = input.function.parse().ok().and_then(|number: usize| NUMBERED_FUNCTIONS.get(number));
            self.function = numbered.unwrap_or(&input.function);
            (self.key, self.input) = (input.key, input.value);
            self.output = output.map(|output| output.value).filter(|value| !value.is_empty()).unwrap_or(self.output);
        }
    }

    fn get_outcome(&self, dialect: Dialect) -> Result<Outcome, String> {
        let parse_time = |text| Timestamp::scan(&mut Scanner::new(text, 0, dialect)).ok().flatten();
        let start = parse_time(self.start).ok_or("this operation's start time must be a number or a date")?;
        let is_endless = ["", "null", "nil", "-1"].contains(&self.end);
        let end = if is_endless { Some(Timestamp::MAX) } else { parse_time(self.end) };
        let end = end.ok_or("this operation's end time must be a number, a date or null")?;
        if end < start {
            return Err(format!("this operation ends at {}, before its start at {}", self.end, self.start));
        }
        match get_name(self.outcome).to_ascii_lowercase().as_str() {
            "fail" => Ok(Outcome::Fail),
            "info" | "unknown" | "timeout" => Ok(Outcome::Info),
            "" | "ok" if end == Timestamp::MAX => Ok(Outcome::Info),
            "" if self.has_error => Ok(Outcome::Info),
            "" | "ok" => Ok(Outcome::Ok),
            _ => Err(format!(
                "the outcome {} is not ok, fail or info",
                Value::Text(get_name(self.outcome).into()).format_truncated()
            )),
        }
    }
}

pub(super) fn parse_history(text: &str, dialect: Dialect) -> ScanResult<History> {
    let mut builder = HistoryBuilder::new(dialect, 3 * text.len() / 2);
    let (mut scanner, mut others) = (Scanner::new(text, 0, dialect), String::new());
    let (mut processes, mut is_etcd) = (HashMap::default(), false);
    let (mut line, mut previous_offset) = (1, 0);
    let is_list = scanner.consume_list_start()?;
    for index in 0u32.. {
        if scanner.peek()?.is_none() && !is_list || is_list && scanner.consume_list_end()? {
            break;
        }
        let offset = scanner.offset;
        line += memchr::memchr_iter(b'\n', &text.as_bytes()[std::mem::replace(&mut previous_offset, offset)..offset])
            .count();
        others.replace_range(.., "{");
        let mut record = scan_record(&mut scanner, &mut others)?;
        others.push('}');
        record.flatten_arguments(dialect);
        is_etcd |= record.is_etcd_request;
        let outcome = record.get_outcome(dialect).or_else(|message| build_syntax_error(offset, message))?;
        let Record { process, function, key, value, input, output, start, end, .. } = record;
        let process_id = if process.is_empty() { index } else { *processes.entry(process).or_insert(index) };
        let kind = match function {
            "" => Function::Missing,
            name => Function::from_name(&get_name(name).to_ascii_lowercase()),
        };
        let [input, output] = [input, output].map(|text| if text.is_empty() { value } else { text });
        let fields = EntryFields { function, value: input, process, time: start, key, others: "" };
        let operation = builder.add_invocation(line, process_id, kind, fields);
        let time = if ["null", "nil", "-1"].contains(&end) || outcome == Outcome::Info { start } else { end };
        builder.add_completion(
            operation,
            line,
            outcome,
            EntryFields { value: output, time, key: "", others: &others, ..fields },
        );
    }
    if scanner.peek()?.is_some() {
        return build_syntax_error(scanner.offset, "there is more after the end of the history");
    }
    Ok(builder.finish(Timing::Timestamps, is_etcd.then_some("etcd")))
}
