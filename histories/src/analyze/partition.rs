//! Partitions a history's operations by key.

use crate::history::PRELOAD_BATCH_SIZE;
use crate::{Error, History, Operation, Outcome, Setting, Value};
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rayon::prelude::*;

/// The location of an operation's key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keying {
    None,
    /// The key is the first item of the operation's value.
    Pair,
    /// The key is the operation's `:key` field.
    Field,
}

/// Returns each key with the indexes of its operations, in the order of the keys' first invocations.
pub(super) fn partition_by_key(history: &History, keying: Keying) -> Result<Vec<(Value, Vec<u32>)>, Error> {
    const CHUNK_LENGTH: usize = 1 << 14;
    let operations = history.operations();
    if keying == Keying::None {
        return Ok(vec![(Value::Nil, (0..operations.len() as u32).collect())]);
    }
    let chunks = operations.par_chunks(CHUNK_LENGTH).enumerate().map(|(chunk, operations)| {
        let mut keys = IndexMap::<Value, Vec<u32>, RandomState>::default();
        let batches = operations.chunks(PRELOAD_BATCH_SIZE).inspect(|batch| history.preload_values(batch.iter()));
        for (operation, index) in batches.flatten().zip((chunk * CHUNK_LENGTH) as u32..) {
            let key = match keying {
                Keying::Field => get_key_from_field(history, operation)?,
                _ => get_key_from_pair(history, operation)?,
            };
            match (key, keys.last_mut()) {
                (Some(key), Some((last_key, indexes))) if key == *last_key => indexes.push(index),
                (key, _) => key.into_iter().for_each(|key| keys.entry(key).or_default().push(index)),
            }
        }
        Ok(keys)
    });
    let mut keys = IndexMap::<Value, Vec<u32>, RandomState>::default();
    for chunk in chunks.collect::<Vec<Result<_, Error>>>() {
        chunk?.into_iter().for_each(|(key, indexes)| keys.entry(key).or_default().extend(indexes));
    }
    Ok(keys.into_iter().collect())
}

/// Returns whether `operation` is a read without a result, which constrains nothing and so needs no key.
fn is_unacknowledged_read(operation: &Operation) -> bool {
    operation.outcome != Outcome::Ok && operation.function.is_read()
}

fn get_key_from_field(history: &History, operation: &Operation) -> Result<Option<Value>, Error> {
    match history.parse_key_field(operation)? {
        Value::Nil if is_unacknowledged_read(operation) => Ok(None),
        Value::Nil => Err(history
            .build_error_at(operation.offsets[0], "this operation has no `key`, although others have")
            .with_setting(Setting::Independent)),
        key => Ok(Some(key)),
    }
}

#[inline]
fn get_key_from_pair(history: &History, operation: &Operation) -> Result<Option<Value>, Error> {
    match history.peek_first_number(operation, 0) {
        Some(key) if operation.outcome != Outcome::Ok || history.peek_first_number(operation, 1) == Some(key) => {
            Ok(Some(Value::Int(key)))
        }
        _ => parse_key_from_pair(history, operation),
    }
}

fn parse_key_from_pair(history: &History, operation: &Operation) -> Result<Option<Value>, Error> {
    // A completion's value must be a pair only if a checker uses it, and the code that uses it validates that.
    let completed_key =
        if operation.outcome == Outcome::Ok { history.parse_pair_item(operation, 1, 0).ok().flatten() } else { None };
    match (history.parse_pair_item(operation, 0, 0)?, completed_key) {
        (Some(invoked_key), Some(completed_key)) if invoked_key != completed_key => {
            let message = format!(
                "this completion is for key {}, but its invocation for key {}",
                completed_key.format_truncated(),
                invoked_key.format_truncated()
            );
            Err(history.build_error_at(operation.offsets[1], message))
        }
        (None, None) if !is_unacknowledged_read(operation) => Err(history
            .build_error_at(operation.offsets[0], "with independent keys a value is a [key value] pair, not nil")),
        (invoked_key, completed_key) => Ok(invoked_key.or(completed_key)),
    }
}
