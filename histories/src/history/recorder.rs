//! Records a history incrementally, in a format that Jepsen's tools and this crate parse.

use super::parse::Format;
use super::parse::dialect::Dialect;
use super::parse::entry::Function;
use crate::{History, Operation, Outcome};

/// The syntax of a recorded history, which has one map on each line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notation {
    /// JSON lines.
    Json,
    /// EDN, as in Jepsen's `history.edn`.
    Edn,
}

/// A value to record in a history entry.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Datum<'a> {
    /// `nil` or `null`.
    Nil,
    /// An integer.
    Int(i64),
    /// A string.
    Text(&'a str),
    /// A plain name such as `append`: a keyword in EDN, and a string in JSON.
    Name(&'a str),
    /// A vector or array.
    List(&'a [Datum<'a>]),
}

/// An operation that has been invoked.
#[derive(Clone, Copy, Debug)]
pub struct Invocation {
    index: usize,
    process: u32,
    function: &'static str,
}

/// A history that is being recorded. It can be checked at any time without being parsed.
///
/// ```
/// use splitvote_histories::{Datum, Notation, Outcome, Recorder, Settings, Verdict, analyze};
///
/// let mut recorder = Recorder::new(Notation::Edn);
/// let write = recorder.invoke(0, 7, "write", Datum::Int(1));
/// recorder.complete(500, write, Outcome::Ok, Datum::Int(1), &[("node", "n1")]);
/// let read = recorder.invoke(600, 7, "read", Datum::Nil);
/// recorder.complete(900, read, Outcome::Ok, Datum::Int(1), &[]);
/// assert!(recorder.history().text().starts_with("{:type :invoke, :f :write, :value 1, :process 7, :time 0}\n"));
/// assert_eq!(analyze(recorder.history(), &Settings::default())?.verdict, Verdict::Valid);
/// # Ok::<(), splitvote_histories::Error>(())
/// ```
#[derive(Debug)]
pub struct Recorder {
    history: History,
    notation: Notation,
}

impl Recorder {
    /// Creates a recorder with an empty history.
    pub fn new(notation: Notation) -> Self {
        let dialect = if notation == Notation::Json { Dialect::Json } else { Dialect::Edn };
        Recorder { history: History::new(String::new(), Format::Maps(dialect), Vec::new(), Vec::new()), notation }
    }

    /// Makes explanations cite times instead of lines, and name a fault by its value alone. This suits a history that may
    /// never be written to a file.
    #[must_use]
    pub fn with_time_citations(mut self) -> Self {
        self.history.cites_times = true;
        self
    }

    /// Returns the history recorded so far.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// Records that `process` invoked `function` with `value` at time `nanos`. After an `info` completion, a client
    /// must continue under a new process number. `function` must be a plain name such as `cas`.
    #[inline]
    pub fn invoke(&mut self, nanos: u64, process: u32, function: &'static str, value: Datum) -> Invocation {
        let (offset, value) = self.append_entry(nanos, Some(process), "invoke", function, value, &[]);
        let operations = self.history.prepare_append().1;
        operations.push(Operation {
            offsets: [offset, usize::MAX],
            value_offsets: [value, 0],
            key_offset: 0,
            process,
            key_entry_index: 0,
            function: Function::from_name(function),
            outcome: Outcome::Unfinished,
        });
        Invocation { index: operations.len() - 1, process, function }
    }

    /// Records the `outcome` of `invocation`, with `extra_fields` such as `node` and `error`.
    #[inline]
    pub fn complete(
        &mut self,
        nanos: u64,
        invocation: Invocation,
        outcome: Outcome,
        value: Datum,
        extra_fields: &[(&str, &str)],
    ) {
        let kind = match outcome {
            Outcome::Ok => "ok",
            Outcome::Fail => "fail",
            Outcome::Info => "info",
            Outcome::Unfinished => return,
        };
        let (offset, value) =
            self.append_entry(nanos, Some(invocation.process), kind, invocation.function, value, extra_fields);
        let operation = &mut self.history.prepare_append().1[invocation.index];
        (operation.offsets[1], operation.value_offsets[1], operation.outcome) = (offset, value, outcome);
    }

    /// Records the start or end of a fault as two entries, as Jepsen's nemesis does.
    pub fn record_nemesis_action(&mut self, nanos: u64, function: &str, value: Datum) {
        for _ in 0..2 {
            let (offset, _) = self.append_entry(nanos, None, "info", function, value, &[]);
            self.history.nemesis_offsets.push(offset);
        }
    }

    /// Appends an entry, and returns its offset in the text and the offset of its value within the entry.
    #[inline(always)]
    fn append_entry(
        &mut self,
        nanos: u64,
        process: Option<u32>,
        kind: &str,
        function: &str,
        value: Datum,
        extra_fields: &[(&str, &str)],
    ) -> (usize, u32) {
        let (is_json, text) = (self.notation == Notation::Json, self.history.prepare_append().0);
        let push_token = |text: &mut String, json, edn| if is_json { text.push_str(json) } else { text.push_str(edn) };
        let offset = text.len();
        push_token(text, "{\"type\":\"", "{:type :");
        text.push_str(kind);
        push_token(text, "\",\"f\":\"", ", :f :");
        text.push_str(function);
        push_token(text, "\",\"value\":", ", :value ");
        let value_offset = text.len() - offset;
        write_datum(text, is_json, value);
        push_token(text, ",\"process\":", ", :process ");
        match process {
            Some(process) => text.push_str(itoa::Buffer::new().format(process)),
            None => push_token(text, "\"nemesis\"", ":nemesis"),
        }
        push_token(text, ",\"time\":", ", :time ");
        text.push_str(itoa::Buffer::new().format(nanos));
        for (name, content) in extra_fields {
            push_token(text, ",\"", ", :");
            text.push_str(name);
            push_token(text, "\":", " ");
            write_datum(text, is_json, Datum::Text(content));
        }
        text.push_str("}\n");
        (offset, value_offset as u32)
    }
}

fn write_datum(text: &mut String, is_json: bool, value: Datum) {
    match value {
        Datum::Nil => text.push_str(if is_json { "null" } else { "nil" }),
        Datum::Int(number) => text.push_str(itoa::Buffer::new().format(number)),
        Datum::Name(name) if is_json => write_datum(text, is_json, Datum::Text(name)),
        Datum::Name(name) => text.extend([":", name]),
        Datum::Text(content) if content.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            text.push('"');
            text.push_str(content);
            text.push('"');
        }
        // JSON's string escapes are all valid in Clojure.
        Datum::Text(content) => text.push_str(&serde_json::Value::from(content).to_string()),
        Datum::List(items) => {
            text.push('[');
            for (index, &item) in items.iter().enumerate() {
                if index > 0 {
                    text.push(if is_json { ',' } else { ' ' });
                }
                write_datum(text, is_json, item);
            }
            text.push(']');
        }
    }
}
