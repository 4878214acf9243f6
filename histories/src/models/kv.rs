//! Checks strings under keys, with `get`, `put`, `append`, `cas` and `delete`. A missing key reads as nil or as "".
//!
//! Appends can be ordered in factorially many ways, and nearly all of them give a string that is not a prefix of any
//! `get`'s result. The search merges all those strings into one state.

use super::append_alternatives::{StringCalls, StringOp};
use super::register;
use crate::decision::KeySearch;
use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult};
use crate::linearize::{self, Decision, Sequential};
use crate::{Error, Value};
use rayon::prelude::*;

/// The sequential specification on whole strings, with the initial string. It replays the order that the search finds.
struct StringModel<'a>(&'a str);

impl Sequential for StringModel<'_> {
    type State = String;
    type Op = StringOp;

    fn initial(&self) -> String {
        self.0.into()
    }

    fn step(&self, text: &String, op: &StringOp) -> Option<String> {
        self.step_owned(text.clone(), op)
    }

    fn step_owned(&self, text: String, op: &StringOp) -> Option<String> {
        op.expected.as_ref().is_none_or(|expected| **expected == text).then(|| match &op.written {
            None => text,
            Some((suffix, true)) => text + suffix,
            Some((new, false)) => new.to_string(),
        })
    }
}

/// The sequential specification that the search uses, whose state is a prefix of the strings that were read.
struct PrefixModel<'a> {
    initial: &'a str,
    /// The strings that some get or cas expects, sorted.
    seen: Vec<&'a str>,
}

/// The common prefix of `length` bytes of the strings `seen[first..end]`. All fields are zero if no string has the
/// prefix.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Prefix {
    first: usize,
    end: usize,
    length: usize,
}

/// The state that stands for any string.
const UNKNOWN_PREFIX: Prefix = Prefix { first: 0, end: 0, length: usize::MAX };

impl PrefixModel<'_> {
    fn find_prefix(&self, text: &str) -> Prefix {
        self.extend_prefix(Prefix { first: 0, end: self.seen.len(), length: 0 }, text)
    }

    fn extend_prefix(&self, prefix: Prefix, suffix: &str) -> Prefix {
        let (range, suffix) = (&self.seen[prefix.first..prefix.end], suffix.as_bytes());
        let before = range.partition_point(|seen| &seen.as_bytes()[prefix.length..] < suffix);
        let count = range[before..].partition_point(|seen| seen.as_bytes()[prefix.length..].starts_with(suffix));
        let first = prefix.first + before;
        if count == 0 {
            Prefix::default()
        } else {
            Prefix { first, end: first + count, length: prefix.length + suffix.len() }
        }
    }
}

impl Sequential for PrefixModel<'_> {
    type State = Prefix;
    type Op = StringOp;

    fn initial(&self) -> Prefix {
        self.find_prefix(self.initial)
    }

    fn step(&self, &prefix: &Prefix, op: &StringOp) -> Option<Prefix> {
        let prefix = match (&op.expected, &op.written) {
            (Some(expected), _) if prefix == UNKNOWN_PREFIX => self.find_prefix(expected),
            (None, Some((_, true))) if prefix == UNKNOWN_PREFIX => return Some(prefix),
            _ => prefix,
        };
        let is_whole = |text: &str| prefix.end > 0 && text.len() == prefix.length && self.seen[prefix.first] == text;
        op.expected.as_deref().is_none_or(is_whole).then_some(())?;
        let next = match &op.written {
            None => return Some(prefix),
            Some((suffix, true)) => self.extend_prefix(prefix, suffix),
            Some((new, false)) => self.find_prefix(new),
        };
        // An unacknowledged write whose result no get observed cannot explain any result, so it is treated as not
        // applied.
        (op.is_acknowledged || next.end > 0).then_some(next)
    }

    fn is_read_only(&self, op: &StringOp) -> bool {
        op.written.is_none()
    }

    fn build_unknown_state(&self) -> Option<Prefix> {
        Some(UNKNOWN_PREFIX)
    }
}

pub(crate) fn check_kv(key: &KeyHistory) -> Result<KeyResult, Error> {
    let normalize = |value| if value == Value::Nil { Value::Text("".into()) } else { value };
    let initial = normalize(key.settings.initial.clone().unwrap_or_default());
    if key.iter().all(|operation| operation.function != Function::Append) {
        return register::check_normalized_register(key, initial, normalize);
    }
    let Value::Text(initial) = initial else {
        return Err(Error::from_initial_value("a key with appends", "a string", &initial));
    };
    let calls = key.build_calls(|operation| {
        let to_text = |value| match normalize(value) {
            Value::Text(text) => Ok(text),
            other => Err(key.build_type_error(operation, "a string, since its key is appended to", &other)),
        };
        let (expected, written) = match operation.function {
            Function::Get | Function::Read => (Some(key.get_output(operation)?), None),
            Function::Cas => key.get_cas_values(operation).map(|[old, new]| (Some(old), Some(new)))?,
            _ => (None, Some(key.get_written_value(operation)?)),
        };
        Ok(StringOp {
            expected: expected.map(to_text).transpose()?,
            written: written.map(to_text).transpose()?.map(|text| (text, operation.function == Function::Append)),
            is_acknowledged: operation.acknowledged().is_some(),
        })
    })?;
    let seen = calls.calls.iter().filter_map(|call| call.op.expected.as_deref());
    let mut seen: Vec<_> = seen.collect();
    seen.par_sort_unstable();
    seen.dedup();
    let model = PrefixModel { initial: &initial, seen };
    let heuristics = StringCalls::new(&calls.calls, &initial);
    let decision = linearize::check_with_heuristics(&model, &calls.calls, &heuristics, &key.settings.limits);
    if let Decision::Linearizable(order) = &decision {
        assert!(
            linearize::is_linearization(&StringModel(&initial), &calls.calls, order, u64::MAX),
            "the order does not replay on whole strings"
        );
    }
    let describe_state = |text: &<StringModel as Sequential>::State, op: &StringOp| {
        let seen = op.expected.as_deref().unwrap_or_default();
        let shared: usize = text
            .chars()
            .zip(seen.chars())
            .take_while(|(expected, actual)| expected == actual)
            .map(|(character, _)| character.len_utf8())
            .sum();
        let [expected, actual] =
            [&text[shared..], &seen[shared..]].map(|rest| Value::Text(rest.into()).format_truncated());
        format!("the same first {shared} bytes, but then {expected} where it has {actual}")
    };
    Ok(KeySearch { key, model: &StringModel(&initial), calls: &calls, describe_state: &describe_state }
        .convert_decision(decision))
}
