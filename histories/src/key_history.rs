//! The sub-history of one key, and the operations on it that all models share.

use crate::coverage::{Access, Coverage};
use crate::history::PRELOAD_BATCH_SIZE;
use crate::history::parse::entry::Function;
use crate::integer_interner::IntegerInterner;
use crate::linearize::Call;
use crate::settings::Settings;
use crate::{Anomaly, AnomalyKind, Error, Evidence, History, Operation, Outcome, SetCounts, StopReason, Value};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use itertools::Itertools;
use std::hash::BuildHasher;

/// The maximum number of elements that one explanation lists.
const MAX_LISTED_ELEMENTS: usize = 6;

/// The number of a history's last operations that are searched for a final read.
const FINAL_READ_SAMPLE_SIZE: usize = 100;

/// Substrings of the error messages of operations that may have taken effect.
const TIMEOUT_SUBSTRINGS: [&str; 6] = ["timeout", "timed out", "timed-out", "timedout", "deadline", "indeterminate"];

#[derive(Clone, Copy)]
pub(crate) struct KeyHistory<'a> {
    pub history: &'a History,
    pub settings: &'a Settings,
    /// Indexes into the history's operations, in ascending order.
    pub operations: &'a [u32],
    /// Whether each value is a `[key value]` pair.
    pub is_paired: bool,
    /// A failure that looks like a timeout counts as indeterminate if it was invoked before this offset.
    pub indeterminate_before_offset: usize,
}

/// The result of checking one key.
#[derive(Default)]
pub(crate) struct KeyResult {
    pub anomalies: Vec<Anomaly>,
    pub warnings: Vec<Anomaly>,
    pub stop: Option<StopReason>,
    pub set_counts: SetCounts,
    pub lost_elements: Vec<Value>,
    /// The key's coverage, if the model needs a different rule from [`KeyHistory::measure_coverage`].
    pub coverage: Option<Coverage>,
    pub note: Option<String>,
    /// The linearization that a search found, as indexes into the history's operations.
    pub order: Option<Vec<u32>>,
}

/// The calls of a key, with the operation that each was built from.
pub(crate) struct Calls<'a, Op> {
    pub calls: Vec<Call<Op>>,
    pub operations: Vec<&'a Operation>,
}

/// Assigns consecutive ids to values, starting from 0.
#[derive(Default)]
pub(crate) struct ValueInterner {
    /// The value of each id.
    pub values: Vec<Value>,
    integer_ids: IntegerInterner,
    other_ids: HashTable<u32>,
    hasher: RandomState,
}

impl ValueInterner {
    #[inline]
    pub fn intern(&mut self, value: Value) -> u32 {
        let (values, next_id) = (&self.values, self.values.len() as u32);
        let id = match value {
            Value::Int(integer) => self.integer_ids.intern(integer, || next_id),
            _ => {
                let (is_equal, hash) = (|&id: &u32| values[id as usize] == value, self.hasher.hash_one(&value));
                *self
                    .other_ids
                    .entry(hash, is_equal, |&id| self.hasher.hash_one(&values[id as usize]))
                    .or_insert(next_id)
                    .get()
            }
        };
        self.values.extend((id == next_id).then_some(value));
        id
    }

    pub fn find_id(&self, value: &Value) -> Option<u32> {
        match *value {
            Value::Int(integer) => self.integer_ids.find_id(integer),
            _ => self.other_ids.find(self.hasher.hash_one(value), |&id| self.values[id as usize] == *value).copied(),
        }
    }

    pub fn get_value(&self, id: u32) -> &Value {
        &self.values[id as usize]
    }

    /// Interns `value`, and returns its item in `items`, which is indexed by id.
    #[inline]
    pub fn get_entry<'a, T: Clone + Default>(&mut self, items: &'a mut Vec<T>, value: Value) -> &'a mut T {
        let id = self.intern(value);
        items.resize(self.values.len(), T::default());
        &mut items[id as usize]
    }
}

impl KeyResult {
    pub fn from_anomalies(anomalies: impl IntoIterator<Item = Anomaly>, coverage: Coverage) -> Self {
        KeyResult { anomalies: anomalies.into_iter().collect(), coverage: Some(coverage), ..KeyResult::default() }
    }
}

/// Describes `elements` as in "3 elements were `description`: 4, 7, 9."
pub(crate) fn describe_elements<'a>(elements: impl ExactSizeIterator<Item = &'a Value>, description: &str) -> String {
    let count = elements.len();
    let listed = elements.take(MAX_LISTED_ELEMENTS).map(Value::format_truncated).join(", ");
    let more =
        if count > MAX_LISTED_ELEMENTS { format!(" and {} more", count - MAX_LISTED_ELEMENTS) } else { String::new() };
    let subject = if count == 1 { "1 element was".into() } else { format!("{count} elements were") };
    format!("{subject} {description}: {listed}{more}.")
}

impl<'a> KeyHistory<'a> {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &'a Operation> + Clone + use<'a> {
        let history = self.history;
        self.operations.iter().map(|&index| &history.operations()[index as usize])
    }

    pub fn iter_acknowledged(&self) -> impl Iterator<Item = &'a Operation> + use<'a> {
        self.iter().filter(|operation| operation.outcome == Outcome::Ok)
    }

    /// Returns the line of the completion of `operation`, or of its invocation if it has none.
    pub fn get_completion_line(&self, operation: &Operation) -> usize {
        self.history.get_line_number(operation.get_completion_offset().unwrap_or(operation.offsets[0]))
    }

    /// Returns the value of the invocation, or nil.
    #[inline]
    pub fn get_invocation_value(&self, operation: &Operation) -> Result<Value, Error> {
        if self.is_paired {
            Ok(self.history.parse_pair_item(operation, 0, 1)?.unwrap_or_default())
        } else {
            self.history.input(operation)
        }
    }

    /// Returns the elements that a read of a collection returned. Nil is the empty collection.
    pub fn get_output_items(&self, read: &Operation) -> Result<Vec<Value>, Error> {
        match self.get_output(read)? {
            Value::Nil => Ok(Vec::new()),
            Value::List(values) | Value::Set(values) => Ok(values.into_vec()),
            other => Err(self.build_type_error(read, "a list or a set", &other)),
        }
    }

    /// Builds an anomaly whose evidence is `operations`, without repetitions.
    pub fn build_anomaly<'o>(
        &self,
        kind: AnomalyKind,
        explanation: String,
        operations: impl IntoIterator<Item = &'o Operation>,
    ) -> Anomaly {
        let operations = operations.into_iter().unique_by(|operation| operation.offsets);
        Anomaly::new(kind, explanation, operations.map(|operation| self.build_evidence(operation)).collect())
    }

    /// Builds one anomaly that counts `cases`, if there are any. `explain` returns the first one's explanation and evidence.
    pub fn build_anomaly_for_first<'o, T>(
        &self,
        kind: AnomalyKind,
        cases: &[T],
        explain: impl FnOnce(&T) -> (String, Vec<&'o Operation>),
    ) -> Option<Anomaly> {
        let ((explanation, operations), count) = (explain(cases.first()?), cases.len());
        let total = if count > 1 { format!(" In all, there are {count} such cases.") } else { String::new() };
        Some(Anomaly { count, ..self.build_anomaly(kind, explanation + &total, operations) })
    }

    /// Returns whether `operation` is known not to have taken effect.
    pub fn has_failed(&self, operation: &Operation) -> bool {
        operation.outcome == Outcome::Fail
            && !(operation.offsets[0] < self.indeterminate_before_offset && self.is_failed_with_timeout(operation))
    }

    /// Returns whether `operation` is a write that failed with an error that looks like a timeout.
    pub fn is_failed_with_timeout(&self, operation: &Operation) -> bool {
        operation.outcome == Outcome::Fail && !operation.function.is_read() && {
            let entry = self.history.parse_entry(operation.offsets[1]);
            let errors = ["error", "exception"]
                .iter()
                .filter_map(|name| entry.get_field(name))
                .chain(entry.get_field("value").filter(|value| matches!(value, Value::Keyword(_))));
            errors
                .map(|value| value.to_string().to_lowercase())
                .any(|text| TIMEOUT_SUBSTRINGS.iter().any(|substring| text.contains(substring)))
        }
    }

    /// Returns the value of the invocation, or that of the acknowledgement if the invocation's is nil.
    #[inline]
    pub fn get_input(&self, operation: &Operation) -> Result<Value, Error> {
        if operation.value_offsets == [0, 0] {
            return Err(self
                .history
                .build_error_at(operation.offsets[0], format!("this {} has no `value`", operation.function)));
        }
        let value = self.get_invocation_value(operation)?;
        if matches!(value, Value::Nil) && operation.outcome == Outcome::Ok {
            self.get_output(operation)
        } else {
            Ok(value)
        }
    }

    /// Returns the value of a write or put. As in Knossos, an acknowledged write has the value of its
    /// completion, unless that is nil or only a status such as `true` or `:ok`.
    #[inline]
    pub fn get_written_value(&self, operation: &Operation) -> Result<Value, Error> {
        if operation.function == Function::Delete {
            return Ok(Value::Nil);
        }
        let has_result = operation.function == Function::Write && operation.outcome == Outcome::Ok;
        let is_status = |value: &Value| {
            *value == Value::Bool(true) || value.name().is_some_and(|name| name.eq_ignore_ascii_case("ok"))
        };
        match if has_result { self.get_output(operation) } else { Ok(Value::Nil) } {
            Ok(value) if value != Value::Nil && !is_status(&value) => Ok(value),
            // With independent keys, a client may return its status without the key.
            Err(error) if !is_status(&self.history.output(operation)?) => Err(error),
            _ => self.get_input(operation),
        }
    }

    /// Returns the `[old new]` values of a cas: those of its acknowledgement, or those of its
    /// invocation if it has no acknowledgement or that only says `true`.
    #[inline]
    pub fn get_cas_values(&self, operation: &Operation) -> Result<[Value; 2], Error> {
        let (value, offset) = match self.get_conditional_result(operation)? {
            Value::Nil | Value::Bool(true) => (self.get_input(operation)?, operation.offsets[0]),
            result => (result, operation.offsets[1]),
        };
        match value {
            Value::List(mut pair) if pair.len() == 2 => Ok([0, 1].map(|index| std::mem::take(&mut pair[index]))),
            other => Err(self.history.build_error_at(
                offset,
                format!("the value of this cas should be an [old new] pair, not {}", other.format_truncated()),
            )),
        }
    }

    /// Returns the value that a cas, acquire or release was acknowledged with, or nil. Returns an error if the value is
    /// `false`, which contradicts the `ok`.
    #[inline]
    pub fn get_conditional_result(&self, operation: &Operation) -> Result<Value, Error> {
        if operation.outcome != Outcome::Ok {
            return Ok(Value::Nil);
        }
        // With independent keys, a client may return its flag without the key.
        match self.get_output(operation).or_else(|_| self.history.output(operation))? {
            Value::Bool(false) => Err(self.history.build_error_at(
                operation.offsets[1],
                format!(
                    "this {} is `ok` but its value is false; if it did not take effect, record it as `fail`",
                    operation.function
                ),
            )),
            result => Ok(result),
        }
    }

    /// Returns whether `operation` is a successful read that one of its entries marks with `:final? true`.
    pub fn is_final_read(&self, operation: &Operation) -> bool {
        let is_marked = |&offset: &usize| self.history.parse_field(offset, "final?") == Some(Value::Bool(true));
        operation.function == Function::Read
            && operation.outcome == Outcome::Ok
            && operation.offsets.iter().any(is_marked)
    }

    /// Returns whether one of the last operations is a successful read that is marked as final.
    pub fn has_final_read(&self) -> bool {
        self.iter().tail(FINAL_READ_SAMPLE_SIZE).any(|operation| self.is_final_read(operation))
    }

    /// Returns whether the last operation to be invoked is a read that did not succeed.
    pub fn has_failed_final_read(&self) -> bool {
        let last = self.operations.last().map(|&index| &self.history.operations()[index as usize]);
        last.is_some_and(|operation| operation.function == Function::Read && operation.outcome != Outcome::Ok)
    }

    /// Measures which of the key's writes its reads could have observed.
    pub fn measure_coverage(&self) -> Coverage {
        Coverage::measure_key(self.iter().map(|operation| match operation.function {
            function if function.is_read() || function.returns_element() || function == Function::Drain => {
                (operation, Access::Read)
            }
            Function::Cas | Function::Acquire | Function::Release => (operation, Access::ConditionalWrite),
            _ => (operation, Access::Write),
        }))
    }

    /// Returns the value of the completion. An acknowledged read must have a `:value`, even if that is nil.
    #[inline]
    pub fn get_output(&self, operation: &Operation) -> Result<Value, Error> {
        if operation.value_offsets[1] == 0 && operation.outcome == Outcome::Ok && operation.function.is_read() {
            let message =
                format!("this {} is `ok` but has no `value`; if it found nothing, record nil", operation.function);
            return Err(self.history.build_error_at(operation.offsets[1], message));
        }
        if self.is_paired {
            Ok(self.history.parse_pair_item(operation, 1, 1)?.unwrap_or_default())
        } else {
            self.history.output(operation)
        }
    }

    /// Builds the error for an `operation` whose value is `found` but should be `expected`.
    pub fn build_type_error(&self, operation: &Operation, expected: &str, found: &Value) -> Error {
        let offset = if operation.function.is_read() { operation.get_completion_offset() } else { None };
        self.history.build_error_at(
            offset.unwrap_or(operation.offsets[0]),
            format!("the value of this {} should be {expected}, not {}", operation.function, found.format_truncated()),
        )
    }

    pub fn build_evidence(&self, operation: &Operation) -> Evidence {
        let value = match operation.function {
            Function::Write => self.get_written_value(operation),
            Function::Cas => self.get_cas_values(operation).map(|pair| Value::List(pair.into())),
            Function::Put | Function::Append | Function::Add | Function::Broadcast | Function::Remove => {
                self.get_input(operation)
            }
            Function::Enqueue | Function::Push | Function::Insert => self.get_input(operation),
            _ if operation.outcome == Outcome::Ok => self.get_output(operation),
            _ => self.get_input(operation),
        };
        let value = match (self.get_input(operation), value.unwrap_or_default(), self.get_output(operation)) {
            (Ok(element), _, Ok(result @ Value::Bool(_)))
                if matches!(
                    operation.function,
                    Function::Add | Function::Insert | Function::Remove | Function::Contains
                ) && element != result =>
            {
                Value::List([element, result].into())
            }
            (_, value, _) => value,
        };
        self.history.evidence(operation, &value)
    }

    /// Returns whether `operation` is acknowledged, or is a write that may have taken effect.
    #[inline]
    pub fn may_take_effect(&self, operation: &Operation) -> bool {
        operation.outcome == Outcome::Ok || !(operation.function.is_read() || self.has_failed(operation))
    }

    /// Converts each operation that may have taken effect with `decode`. Unacknowledged reads are omitted.
    pub fn build_calls<Op>(
        &self,
        mut decode: impl FnMut(&Operation) -> Result<Op, Error>,
    ) -> Result<Calls<'a, Op>, Error> {
        let mut calls = Calls {
            calls: Vec::with_capacity(self.operations.len()),
            operations: Vec::with_capacity(self.operations.len()),
        };
        for (position, operation) in self.iter().enumerate() {
            if position.is_multiple_of(PRELOAD_BATCH_SIZE) {
                self.history.preload_values(
                    KeyHistory { operations: &self.operations[position..], ..*self }.iter().take(PRELOAD_BATCH_SIZE),
                );
            }
            if self.may_take_effect(operation) {
                let (invoked, returned) = (operation.invoked(), operation.acknowledged());
                calls.calls.push(Call { op: decode(operation)?, invoked, returned });
                calls.operations.push(operation);
            }
        }
        Ok(calls)
    }
}
