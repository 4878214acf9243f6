//! Describes an operation for an explanation, with its line numbers, times and other fields.

use super::get_entry_seconds;
use crate::{History, Operation, Outcome, Value};
use serde::Serialize;
use std::collections::BTreeMap;

/// The names of the entry fields that [`Evidence`] stores separately, or that only repeat the order of the file.
const KNOWN_FIELDS: [&str; 9] = ["type", "process", "f", "value", "key", "time", "index", "node", "error"];

/// The description of an operation in an explanation.
#[derive(Clone, Debug, Serialize)]
pub struct Evidence {
    /// The operation's [`invoked`](crate::Operation::invoked) offset, which distinguishes it from others on its line.
    #[serde(skip)]
    pub offset: u64,
    /// The line of the invocation.
    pub line: usize,
    /// The line of the completion.
    pub completion_line: Option<usize>,
    /// The `:process` field.
    pub process: Option<String>,
    /// The `:f` field.
    pub f: String,
    /// The value that was written or read, as EDN, truncated if it is long.
    pub value: String,
    /// How the operation ended.
    pub outcome: Outcome,
    /// The invocation's `:time` in seconds, assuming that it is given in nanoseconds.
    pub invoked_seconds: Option<f64>,
    /// The completion's `:time` in seconds.
    pub completed_seconds: Option<f64>,
    /// The `:node` field.
    pub node: Option<String>,
    /// The `:error` field.
    pub error: Option<String>,
    /// The faults that were active during the operation.
    pub fault: Option<String>,
    /// All other fields, by name. The completion's value takes precedence over the invocation's.
    pub extra: BTreeMap<String, String>,
}

impl History {
    /// Cites the entries at the offsets `first` to `last`, as in "on line 7" or "from 1.2500 to 1.7500 s".
    pub(crate) fn cite_entries(&self, [first, last]: [usize; 2]) -> String {
        let get_seconds = |offset| self.cites_times.then(|| get_entry_seconds(&self.parse_entry(offset))).flatten();
        match ([first, last].map(get_seconds), [first, last].map(|offset| self.get_line_number(offset))) {
            ([Some(start), Some(end)], _) if start == end => format!("at {start:.4} s"),
            ([Some(start), Some(end)], _) => format!("from {start:.4} to {end:.4} s"),
            (_, [start, end]) if start == end => format!("on line {start}"),
            (_, [start, end]) => format!("on lines {start} to {end}"),
        }
    }

    pub(crate) fn cite_entry(&self, offset: usize) -> String {
        self.cite_entries([offset; 2])
    }

    /// Builds the description of `operation` for an explanation, showing `value` as its value.
    pub fn evidence(&self, operation: &Operation, value: &Value) -> Evidence {
        let (invocation, completion) = (
            self.parse_entry(operation.offsets[0]),
            operation.get_completion_offset().map(|offset| self.parse_entry(offset)),
        );
        let field = |name| {
            completion
                .iter()
                .chain([&invocation])
                .find_map(|entry| entry.get_field(name))
                .filter(|value| **value != Value::Nil)
        };
        let entries = [&invocation].into_iter().chain(&completion);
        let fields = entries.flat_map(|entry| if let Value::Map(fields) = entry { &fields[..] } else { &[] });
        let extra = fields.filter(|(name, _)| name.name().is_none_or(|name| !KNOWN_FIELDS.contains(&name)));
        Evidence {
            extra: extra.map(|(name, value)| (name.format_label(), value.format_label())).collect(),
            offset: operation.invoked(),
            line: self.get_line_number(operation.offsets[0]),
            completion_line: operation.get_completion_offset().map(|offset| self.get_line_number(offset)),
            process: field("process").map(Value::format_label),
            f: field("f").map(Value::format_label).unwrap_or_default(),
            value: value.format_truncated(),
            outcome: operation.outcome,
            invoked_seconds: get_entry_seconds(&invocation),
            completed_seconds: completion.as_ref().and_then(get_entry_seconds),
            node: field("node").map(Value::format_label),
            error: field("error").map(Value::format_label),
            fault: self.describe_active_faults(operation),
        }
    }

    /// Builds the description of `operation` with its result as the value, or its input if it has no result.
    pub fn build_evidence(&self, operation: &Operation) -> Evidence {
        let result =
            self.output(operation).ok().filter(|value| operation.outcome == Outcome::Ok && *value != Value::Nil);
        self.evidence(operation, &result.or_else(|| self.input(operation).ok()).unwrap_or_default())
    }
}
