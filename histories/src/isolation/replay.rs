//! Executes the transactions in an order that the search found, and checks their reads. It uses only that order and
//! the set of committed transactions, so a pass does not rely on the inferred edges.

use super::level::{BaseLevel, Guarantees, Level};
use super::transactions::{Step, Transactions};
use crate::graph::{self, Graph};
use crate::{CycleOrder, Outcome};
use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;

/// The committed writes of one key. Its buffers are reused for the next key.
#[derive(Default)]
struct KeyLog {
    /// `(commit position, number in the key's own order, start position, value)` for each write, sorted.
    writes: Vec<(u32, u32, u32, i64)>,
    values: Vec<i64>,
    /// For each transaction's last value, the length of the log at its earliest commit.
    lengths: HashMap<i64, usize>,
}

/// Returns whether the history satisfies `level` when the vertices of `graph` occur in `order`.
pub(super) fn is_valid_order(
    transactions: &Transactions,
    is_committed: &[bool],
    graph: &Graph,
    order: &[u32],
    level: Level,
) -> bool {
    let positions = graph::invert_permutation(order);
    let matches_outcome = |transaction: u32| match transactions.get_outcome(transaction) {
        Outcome::Ok => is_committed[transaction as usize],
        Outcome::Fail => !is_committed[transaction as usize],
        Outcome::Info | Outcome::Unfinished => true,
    };
    let each_key = || (0..transactions.key_count() as u32).into_par_iter();
    let span =
        |transaction: u32| [transaction, graph.get_commit_vertex(transaction)].map(|vertex| positions[vertex as usize]);
    (0..transactions.len() as u32).all(matches_outcome)
        && respects_order(transactions, is_committed, span, level.order)
        && each_key()
            .map_init(KeyLog::default, |log, key| match level.base {
                BaseLevel::Uncommitted => has_no_dirty_write(transactions, key, &positions),
                _ => are_reads_consistent(transactions, is_committed, (key, log), span, level),
            })
            .all(|is_valid| is_valid)
}

fn respects_order(
    transactions: &Transactions,
    is_committed: &[bool],
    span: impl Fn(u32) -> [u32; 2],
    order: CycleOrder,
) -> bool {
    let committed = (0..transactions.len() as u32).filter(|&transaction| is_committed[transaction as usize]);
    let is_ok = |&transaction: &u32| transactions.get_outcome(transaction) == Outcome::Ok;
    let (mut ends, mut latest) = (Vec::new(), HashMap::default());
    if order == CycleOrder::Realtime {
        ends = committed
            .clone()
            .filter(is_ok)
            .map(|transaction| (transactions.get_operation(transaction).offsets[1], transaction))
            .sorted()
            .rev()
            .collect();
    }
    committed.filter(|_| order != CycleOrder::None).all(|transaction| {
        let operation = transactions.get_operation(transaction);
        let latest = latest.entry(if order == CycleOrder::Process { operation.process } else { 0 }).or_insert(None);
        while let Some((_, ended)) = ends.pop_if(|(end, _)| *end < operation.offsets[0]) {
            *latest = (*latest).max(Some(span(ended)[1]));
        }
        let follows = *latest < Some(span(transaction)[0]);
        if order == CycleOrder::Process && is_ok(&transaction) {
            *latest = Some(span(transaction)[1]);
        }
        follows
    })
}

/// Returns whether every list of `key` has the acknowledged transactions' appends in the order of `positions`.
fn has_no_dirty_write(transactions: &Transactions, key: u32, positions: &[u32]) -> bool {
    let acknowledged = transactions
        .iter_accesses(key)
        .filter(|(transaction, _)| transactions.get_outcome(*transaction) == Outcome::Ok);
    let writes = acknowledged.flat_map(|(transaction, steps)| {
        steps.filter_map(Step::get_written_value).map(move |value| (value, positions[transaction as usize]))
    });
    let writes: HashMap<_, _> = writes.collect();
    let is_in_order =
        |step| matches!(step, Step::Read(list) if list.iter().filter_map(|value| writes.get(value)).is_sorted());
    transactions
        .iter_accesses(key)
        .flat_map(|(_, steps)| steps)
        .all(|step| step.get_written_value().is_some() || is_in_order(step))
}

/// Returns whether all reads of `key` are consistent with its log, which is its committed writes in commit order. From
/// prefix consistency up, a transaction reads the log as of its start; below, it may read the log as of any earlier commit.
fn are_reads_consistent(
    transactions: &Transactions,
    is_committed: &[bool],
    (key, KeyLog { writes, values: log, lengths }): (u32, &mut KeyLog),
    span: impl Fn(u32) -> [u32; 2],
    level: Level,
) -> bool {
    let (has_snapshots, initial) = (level.has_any(Guarantees::PREFIX), &transactions.initial_value);
    let committed = transactions.iter_accesses(key).filter(|(transaction, _)| is_committed[*transaction as usize]);
    writes.clear();
    for (transaction, steps) in committed.clone() {
        for value in steps.filter_map(Step::get_written_value) {
            let [start, commit] = span(transaction);
            writes.push((commit, writes.len() as u32, start, value));
        }
    }
    writes.sort_unstable_by_key(|&(commit, number, ..)| u64::from(commit) << 32 | u64::from(number));
    log.splice(.., writes.iter().map(|write| write.3));
    let is_conflict = |[earlier, later]: &[(u32, u32, u32, i64); 2]| earlier.0 != later.0 && earlier.0 > later.2;
    if level.has_any(Guarantees::NO_CONFLICT) && writes.array_windows().any(is_conflict) {
        return false;
    }
    // Clearing a table takes time in proportion to its capacity.
    if lengths.capacity() > 1 << 10 {
        *lengths = HashMap::default()
    } else {
        lengths.clear()
    }
    let is_commit_end = |&length: &usize| writes.get(length).is_none_or(|next| next.0 != writes[length - 1].0);
    let commit_ends = (1..=if has_snapshots { 0 } else { log.len() }).rev().filter(is_commit_end);
    lengths.extend(commit_ends.map(|length| (log[length - 1], length)));
    let mut own = Vec::new();
    committed.into_iter().all(|(transaction, mut steps)| {
        let start = span(transaction)[0];
        let get_snapshot = || &log[..writes.partition_point(|write| write.0 < start)];
        let is_past = |value: &i64| lengths.get(value).is_some_and(|&length| writes[length - 1].0 < start);
        own.clear();
        steps.all(|step| match (step, transactions.are_lists, has_snapshots) {
            (Step::Write(value), ..) => (own.push(value), true).1,
            (Step::Read(list), true, true) => list.strip_prefix(get_snapshot()) == Some(&own[..]),
            (Step::Read(value), false, true) => {
                value.last().unwrap_or(initial) == own.last().or(get_snapshot().last()).unwrap_or(initial)
            }
            (Step::Read(list), true, false) => {
                let is_old = list.len() <= get_snapshot().len();
                log.starts_with(list)
                    && if is_old {
                        list.last().is_none_or(is_past)
                    } else {
                        list.len() <= get_snapshot().len() + own.len()
                    }
            }
            (Step::Read(value), false, false) => value.iter().all(|value| is_past(value) || own.contains(value)),
        })
    })
}
