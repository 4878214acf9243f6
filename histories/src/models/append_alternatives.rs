//! Expresses the operations on a string as accesses to a register, for the local search.
//!
//! By default an append writes a value that nothing reads. For each string that is needed and that ends with the append's
//! suffix, it may instead change the register from the rest of that string to the whole. The reads thereby fix the order
//! of the appends that they show.

use crate::linearize::local_search::{Access, Alternatives, LocalSearch, NO_VALUE, Transaction};
use crate::linearize::{Call, Heuristics, OrderSearch};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use itertools::Itertools;
use std::cell::OnceCell;

/// The id of the initial string.
const INITIAL_VALUE: u32 = 0;

/// The value that stands for any string that nothing reads.
const UNREAD_VALUE: u32 = NO_VALUE - 1;

/// An operation on a string.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct StringOp {
    /// The string that a get or a cas found.
    pub expected: Option<Box<str>>,
    /// The string that is written, and whether it is appended.
    pub written: Option<(Box<str>, bool)>,
    pub is_acknowledged: bool,
}

/// The calls on a string that starts as `initial`.
pub(super) struct StringCalls<'a> {
    calls: &'a [Call<StringOp>],
    initial: &'a str,
    converted: OnceCell<(Vec<Call<Transaction>>, Alternatives)>,
}

impl<'a> StringCalls<'a> {
    pub fn new(calls: &'a [Call<StringOp>], initial: &'a str) -> Self {
        StringCalls { calls, initial, converted: OnceCell::new() }
    }
}

impl Heuristics for StringCalls<'_> {
    fn create_search(&self, until: u64) -> Option<Box<dyn OrderSearch + '_>> {
        let (calls, alternatives) = self.converted.get_or_init(|| convert_calls(self.calls, self.initial));
        Some(Box::new(LocalSearch::new(calls.clone(), &[INITIAL_VALUE], Some(alternatives), until)))
    }
}

fn convert_calls(calls: &[Call<StringOp>], initial: &str) -> (Vec<Call<Transaction>>, Alternatives) {
    let mut strings = IndexSet::<&str, RandomState>::from_iter([initial]);
    strings.extend(calls.iter().filter_map(|call| call.op.expected.as_deref()));
    let (mut suffixes, mut alternatives) = (IndexSet::<&str, RandomState>::default(), Alternatives::default());
    alternatives.groups.extend(calls.iter().map(|call| match &call.op.written {
        Some((suffix, true)) if !suffix.is_empty() => suffixes.insert_full(suffix).0 as u32,
        _ => NO_VALUE,
    }));
    let (suffix_lengths, mut value) = (suffixes.iter().map(|suffix| suffix.len()).unique().collect_vec(), 0);
    while let Some(&text) = strings.get_index(value as usize) {
        let splits = suffix_lengths.iter().filter_map(|&length| text.split_at_checked(text.len().checked_sub(length)?));
        for (rest, group) in splits.filter_map(|(rest, suffix)| Some((rest, suffixes.get_index_of(suffix)?))) {
            alternatives.producers.entry(value).or_default().push((group as u32, strings.insert_full(rest).0 as u32));
        }
        value += 1;
    }
    let get_value = |text: &str| strings.get_index_of(text).map_or(UNREAD_VALUE, |index| index as u32);
    let calls = calls.iter().map(|call @ Call { op, .. }| {
        let write = match &op.written {
            Some((suffix, true)) if !suffix.is_empty() => UNREAD_VALUE,
            Some((text, false)) => get_value(text),
            _ => NO_VALUE,
        };
        let access = Access { register: 0, read: op.expected.as_deref().map_or(NO_VALUE, get_value), write };
        call.with_op([access].into())
    });
    (calls.collect(), alternatives)
}
