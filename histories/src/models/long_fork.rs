//! Checks Jepsen's `long-fork`. Each key is written once, so of two reads of the same keys, one must see all that the other does.

use super::multi_register::get_steps;
use crate::coverage::Coverage;
use crate::key_history::{KeyHistory, KeyResult, ValueInterner};
use crate::{AnomalyKind, Error, Operation, Value};
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use itertools::Itertools;
use smallvec::SmallVec;

/// Sorted ids of keys.
type KeyIds = SmallVec<u32, 4>;

pub(super) fn check_long_fork(key: &KeyHistory) -> Result<KeyResult, Error> {
    let (mut keys, mut writers) = (ValueInterner::default(), Vec::<Option<&Operation>>::new());
    // For each set of keys that is read, the distinct subsets that were found, each with its first read.
    let mut groups = IndexMap::<KeyIds, IndexMap<KeyIds, &Operation, RandomState>, RandomState>::default();
    let mut read_counts = Vec::new();
    for operation in key.iter().filter(|operation| !key.has_failed(operation)) {
        let (mut requested, mut found) = (KeyIds::new(), KeyIds::new());
        for (is_write, name, value) in get_steps(key, operation)? {
            if !is_write {
                requested.push(keys.intern(name));
                found.extend(requested.last().copied().filter(|_| value != Value::Nil));
            } else if let Some(earlier) = keys.get_entry(&mut writers, name).replace(operation) {
                let line = key.history.get_line_number(earlier.offsets[0]);
                let message =
                    format!("this writes the same key as line {line}, but long-fork needs each key to be written once");
                return Err(key.history.build_error_at(operation.offsets[0], message));
            }
        }
        if requested.len() > 1 {
            [&mut requested, &mut found].into_iter().for_each(|ids| ids.sort_unstable());
            let group = groups.entry(requested);
            read_counts.resize(read_counts.len().max(group.index() + 1), 0usize);
            read_counts[group.index()] += 1;
            group.or_default().entry(found).or_insert(operation);
        }
    }
    let find_extra_key =
        |ids: &KeyIds, others: &KeyIds| ids.iter().copied().find(|id| others.binary_search(id).is_err());
    let forks = groups.values().filter_map(|states| {
        let mut pairs = states.iter().sorted_by_key(|(found, _)| found.len()).tuple_windows();
        pairs.find_map(|((fewer, &first), (more, &second))| {
            Some([(first, find_extra_key(fewer, more)?), (second, find_extra_key(more, fewer)?)])
        })
    });
    let anomaly = key.build_anomaly_for_first(AnomalyKind::LongFork, &forks.collect_vec(), |reads| {
        let [first_line, second_line] = reads.map(|(read, _)| key.get_completion_line(read));
        let [first, second] = reads.map(|(_, id)| keys.get_value(id).format_truncated());
        let explanation = format!(
            "The read on line {first_line} saw the write of key {first} but not that of key {second}, and the read on line {second_line} saw the reverse."
        );
        (explanation, reads.iter().flat_map(|&(read, id)| [Some(read), writers.get(id as usize).copied().flatten()]).flatten().collect())
    });
    let observed =
        groups.keys().zip(read_counts).filter(|&(_, read_count)| read_count > 1).flat_map(|(ids, _)| ids).unique();
    let observed_keys =
        observed.filter(|&&id| writers.get(id as usize).is_some_and(Option::is_some) || writers.is_empty()).count();
    Ok(KeyResult::from_anomalies(anomaly, Coverage { keys: keys.values.len(), observed_keys, ..Coverage::default() }))
}
