//! Decides each isolation level from its definition, by trying every commit order.

use crate::simulated_database::{Step, Transaction};
use itertools::Itertools;
use splitvote_histories::Consistency;
use std::collections::BTreeSet;

pub fn list_writes(steps: &[Step], key: usize) -> Vec<i64> {
    steps
        .iter()
        .filter_map(|step| if let Step::Write(at, value) = *step { (at == key).then_some(value) } else { None })
        .collect()
}

fn build_key_log(order: &[&Transaction], key: usize) -> Vec<i64> {
    order.iter().flat_map(|item| list_writes(&item.steps, key)).collect()
}

/// Returns each known read with its key and the transaction's own earlier writes to that key.
fn list_reads(item: &Transaction) -> impl Iterator<Item = (usize, &[i64], Vec<i64>)> {
    item.steps.iter().enumerate().filter(|_| item.outcome == "ok").filter_map(|(index, step)| match step {
        Step::Read(key, seen) => Some((*key, &seen[..], list_writes(&item.steps[..index], *key))),
        Step::Write(..) => None,
    })
}

/// Returns whether the transaction at `index` in `order` writes a register after reading a later transaction's value in it.
fn overwrites_a_later_write(order: &[&Transaction], index: usize) -> bool {
    list_reads(order[index]).any(|(key, seen, own)| {
        own.len() < list_writes(&order[index].steps, key).len()
            && seen.last().is_some_and(|value| build_key_log(&order[index + 1..], key).contains(value))
    })
}

/// Returns whether `level` requires `earlier` to precede `later`, because of their process or of real time.
fn must_precede(earlier: &Transaction, later: &Transaction, level: Consistency) -> bool {
    let name = level.to_string();
    let applies = if name.contains("session") || name == "causal" {
        earlier.process == later.process
    } else {
        name.starts_with("str")
    };
    applies && earlier.outcome == "ok" && earlier.span[1] < later.span[0]
}

fn write_one_key(first: &Transaction, second: &Transaction) -> bool {
    (0..KEYS).any(|key| [first, second].iter().all(|item| !list_writes(&item.steps, key).is_empty()))
}

/// Returns the indexes in `order` of the other transactions whose writes a read by the one at `index` shows.
fn list_sources(order: &[&Transaction], index: usize, (key, seen): (usize, &[i64]), are_lists: bool) -> Vec<usize> {
    let shown = if are_lists { seen } else { &seen[seen.len().saturating_sub(1)..] };
    (0..index)
        .filter(|&other| list_writes(&order[other].steps, key).iter().any(|value| shown.contains(value)))
        .collect()
}

/// Returns whether the transaction at `index` has cursor stability or a monotonic atomic view, given that it is read committed.
fn are_versions_recent(order: &[&Transaction], index: usize, level: Consistency, are_lists: bool) -> bool {
    let (mut observed, mut cursor_keys) = (Vec::new(), BTreeSet::new());
    list_reads(order[index]).all(|(key, seen, own)| {
        let sources = list_sources(order, index, (key, seen), are_lists);
        let mut missed = (sources.last().map_or(0, |last| last + 1)..index)
            .filter(|&other| !list_writes(&order[other].steps, key).is_empty());
        let is_own_register_value = !are_lists && seen.last().is_some_and(|value| own.contains(value));
        let is_recent = if level == Consistency::CursorStability {
            let is_cursor = if are_lists { seen.ends_with(&own) } else { own.is_empty() } && cursor_keys.insert(key);
            !is_cursor || list_writes(&order[index].steps, key).is_empty() || missed.next().is_none()
        } else {
            is_own_register_value || missed.all(|other| !observed.contains(&other))
        };
        observed.extend(sources);
        is_recent
    })
}

/// Returns whether each transaction's reads are those of the least set of earlier transactions that `level` makes it observe.
fn are_snapshots_possible(order: &[&Transaction], level: Consistency, are_lists: bool) -> bool {
    let mut snapshots = Vec::<BTreeSet<usize>>::new();
    (0..order.len()).all(|index| {
        let sources =
            list_reads(order[index]).flat_map(|(key, seen, _)| list_sources(order, index, (key, seen), are_lists));
        let is_conflict =
            |other: usize| level == Consistency::ParallelSnapshotIsolation && write_one_key(order[other], order[index]);
        let required =
            (0..index).filter(|&other| must_precede(order[other], order[index], level) || is_conflict(other));
        let mut snapshot: BTreeSet<_> = sources.chain(required).collect();
        match level {
            Consistency::ReadAtomic | Consistency::StrongSessionReadAtomic => {}
            Consistency::Prefix => snapshot.extend(0..snapshot.last().copied().unwrap_or(0)),
            _ => snapshot.extend(snapshot.iter().flat_map(|&other| snapshots[other].clone()).collect_vec()),
        }
        let observed = snapshot.iter().map(|&other| order[other]).collect_vec();
        snapshots.push(snapshot);
        list_reads(order[index]).all(|(key, seen, own)| {
            let expected = [build_key_log(&observed, key), own].concat();
            if are_lists { seen == expected } else { seen.last() == expected.last() }
        })
    })
}

fn has_no_dirty_write(all: &[Transaction], order: &[&Transaction], are_lists: bool) -> bool {
    let acknowledged = order.iter().copied().filter(|item| item.outcome == "ok").collect_vec();
    all.iter().flat_map(list_reads).all(|(key, seen, _)| {
        let is_written = |value: &i64| all.iter().any(|item| list_writes(&item.steps, key).contains(value));
        let is_whole = |item: &Transaction| {
            let own = list_writes(&item.steps, key);
            own.starts_with(&seen.iter().copied().filter(|value| own.contains(value)).collect_vec())
        };
        let owner = |value: &i64| acknowledged.iter().position(|item| list_writes(&item.steps, key).contains(value));
        match are_lists {
            true => {
                seen.iter().all(is_written) && all.iter().all(is_whole) && seen.iter().filter_map(owner).is_sorted()
            }
            false => seen.last().is_none_or(is_written),
        }
    }) && (are_lists || (0..acknowledged.len()).all(|index| !overwrites_a_later_write(&acknowledged, index)))
}

/// Returns whether the transaction at `index` in the commit `order` could have returned its recorded read results.
fn are_reads_possible(order: &[&Transaction], index: usize, level: Consistency, are_lists: bool) -> bool {
    let (item, name) = (order[index], level.to_string());
    let is_same = |seen: &[i64], due: Vec<i64>| if are_lists { seen == due } else { seen.last() == due.last() };
    if level == Consistency::ReadCommitted {
        return list_reads(item).all(|(key, seen, own)| {
            (0..=index).any(|before| is_same(seen, build_key_log(&order[..before], key)))
                || (1..=own.len())
                    .any(|count| is_same(seen, [&build_key_log(&order[..index], key), &own[..count]].concat()))
        });
    }
    (if name.contains("snapshot") { 0 } else { index }..=index).any(|start| {
        !order[start..].iter().any(|other| must_precede(other, item, level))
            && !order[start..index].iter().any(|other| write_one_key(other, item))
            && list_reads(item)
                .all(|(key, seen, own)| is_same(seen, [build_key_log(&order[..start], key), own].concat()))
    })
}

pub fn check_by_brute_force(all: &[Transaction], level: Consistency, are_lists: bool) -> bool {
    let with = |outcome| all.iter().filter(move |item| item.outcome == outcome);
    with("info").powerset().any(|doubtful| {
        let committed = with("ok").chain(doubtful).collect_vec();
        committed.iter().copied().permutations(committed.len()).any(|order| {
            use Consistency::*;
            let holds_for_each = |test: &dyn Fn(usize) -> bool| (0..order.len()).all(test);
            let is_committed = || holds_for_each(&|index| are_reads_possible(&order, index, ReadCommitted, are_lists));
            order.iter().array_combinations().all(|[first, second]| !must_precede(second, first, level))
                && match level {
                    ReadUncommitted | StrongSessionReadUncommitted | StrongReadUncommitted => {
                        has_no_dirty_write(all, &order, are_lists)
                    }
                    ReadCommitted | StrongSessionReadCommitted | StrongReadCommitted => is_committed(),
                    CursorStability | MonotonicAtomicView => {
                        is_committed() && holds_for_each(&|index| are_versions_recent(&order, index, level, are_lists))
                    }
                    ReadAtomic
                    | StrongSessionReadAtomic
                    | CausalCerone
                    | Causal
                    | Prefix
                    | ParallelSnapshotIsolation => is_committed() && are_snapshots_possible(&order, level, are_lists),
                    _ => holds_for_each(&|index| are_reads_possible(&order, index, level, are_lists)),
                }
        })
    })
}

pub const KEYS: usize = 3;
