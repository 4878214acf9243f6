//! Analyses the reads of one key: which write each observed, and which anomalies need no cycle.
//!
//! A *version* is everything that one transaction wrote to the key. A value identifies its version unless a register
//! receives it twice, and a list gives the order of all versions in it.

use super::level::{BaseLevel, CURSOR_STABILITY, Level, READ_ATOMIC};
use super::repeated_values::{AmbiguousRead, ValueWrites, find_repeated_values};
use super::transactions::{Step, Transactions};
use crate::graph::NONE;
use crate::history::Timing;
use crate::{AnomalyKind, CycleOrder, Error, Outcome};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;

/// The version before any write.
pub(super) const INITIAL: u32 = 0;

/// An anomaly that is visible without a dependency cycle.
#[derive(Clone, Copy)]
pub(super) struct NonCycleAnomaly {
    pub kind: AnomalyKind,
    pub key: u32,
    pub reader: u32,
    /// The other transaction, or `NONE`.
    pub other: u32,
    /// The offending value, if there is one.
    pub value: Option<i64>,
}

#[derive(Default)]
pub(super) struct Versions {
    /// For each version, its transaction and the number of values in it.
    pub writers: Vec<(u32, u32)>,
    /// The reads of versions that other transactions wrote.
    pub reads: Vec<VersionRead>,
    /// The version order of the longest list, followed by that of each list that is not a prefix of the longest.
    pub orders: Vec<Vec<u32>>,
    /// The versions whose last value is in the longest list.
    pub complete_versions: Vec<u32>,
    /// Whether some list has one transaction's appends separated or out of order. That violates read committed, and
    /// leaves no version order to infer edges from.
    pub is_interleaved: bool,
    pub anomalies: Vec<NonCycleAnomaly>,
    /// Whether the key has some value twice.
    pub has_repeated_value: bool,
    /// The reads that may have observed several committed versions. They are not in `reads`.
    pub ambiguous_reads: Vec<AmbiguousRead>,
    /// The reads of repeated values that precede a write of their own, with the sources that read uncommitted allows.
    pub ambiguous_dirty_reads: Vec<AmbiguousRead>,
}

impl Versions {
    /// Returns the version that `writer` wrote, if it wrote the key.
    pub fn find_version(&self, writer: u32) -> Option<u32> {
        self.writers[1..].binary_search_by_key(&writer, |&(other, _)| other).ok().map(|index| index as u32 + 1)
    }
}

#[derive(Clone, Copy)]
pub(super) struct VersionRead {
    pub reader: u32,
    pub version: u32,
    /// The reader's own version of the key, or `NONE`.
    pub own: u32,
    /// Whether the version is the one that the reader's snapshot must contain.
    pub is_snapshot: bool,
    /// Whether the reader writes the key in a later step.
    pub precedes_write: bool,
    /// The numbers of the first and the last step that returned this.
    pub steps: [u32; 2],
}

/// For each value, its version and its index within that version.
pub(super) type ValueSourceMap = HashMap<i64, (u32, u32)>;

struct VersionAnalyzer<'a> {
    transactions: &'a Transactions<'a>,
    key: u32,
    sources: &'a ValueSourceMap,
    versions: Versions,
}

/// The state of one transaction's accesses to the key so far.
struct ReaderState {
    transaction: u32,
    own: u32,
    written: u32,
    /// The other transactions' writes that the first read observed, as a version or as the length of a list.
    snapshot: Option<u32>,
    /// The index in `Versions::reads` of that read.
    snapshot_index: usize,
    /// The number of the current step.
    step: u32,
}

impl NonCycleAnomaly {
    /// Returns the weakest level that forbids the anomaly. As in Elle, read committed allows internal anomalies.
    pub fn get_weakest_level(&self) -> Level {
        match self.kind {
            AnomalyKind::GarbageRead | AnomalyKind::DuplicateElements | AnomalyKind::ReorderedAppends => {
                Level::from_base(BaseLevel::Uncommitted)
            }
            AnomalyKind::Internal => READ_ATOMIC,
            AnomalyKind::LostUpdate => CURSOR_STABILITY,
            AnomalyKind::LostWrite => Level::new(BaseLevel::Snapshot, CycleOrder::Realtime),
            _ => Level::from_base(BaseLevel::Committed),
        }
    }
}

/// Analyses the versions of `key`. `sources` is a scratch buffer.
pub(super) fn analyze_versions(
    transactions: &Transactions,
    key: u32,
    sources: &mut ValueSourceMap,
) -> Result<Versions, Error> {
    let [read_count, write_count] = transactions.count_steps(key);
    let (mut writers, mut has_repeated_value) = (Vec::with_capacity(write_count + 1), false);
    writers.push((NONE, 0));
    // Clearing a table takes time in proportion to its capacity.
    if sources.capacity() > 1 << 10 {
        *sources = ValueSourceMap::default()
    } else {
        sources.clear()
    }
    for (transaction, steps) in transactions.iter_accesses(key) {
        let (version, mut count) = (writers.len() as u32, 0);
        for value in steps.filter_map(Step::get_written_value) {
            let earlier = sources.insert(value, (version, count));
            has_repeated_value |= earlier.is_some() || value == transactions.initial_value && !transactions.are_lists;
            if let Some((first, _)) = earlier.filter(|_| transactions.are_lists) {
                let line =
                    transactions.get_line_number(writers.get(first as usize).map_or(transaction, |writer| writer.0));
                let (value, key) = (transactions.decode_value(value).format_truncated(), transactions.format_key(key));
                let message = format!(
                    "{value} is appended to key {key} here and on line {line}, but each append to a key needs a unique value"
                );
                return Err(transactions
                    .history
                    .build_error_at(transactions.get_operation(transaction).offsets[0], message));
            }
            count += 1;
        }
        writers.extend((count > 0).then_some((transaction, count)));
    }
    let repeated_values = has_repeated_value.then(|| find_repeated_values(transactions, key, &writers));
    let versions =
        Versions { writers, reads: Vec::with_capacity(read_count), has_repeated_value, ..Versions::default() };
    let mut analyzer = VersionAnalyzer { transactions, key, sources, versions };
    let reads = transactions.iter_accesses(key).flat_map(|(reader, steps)| {
        steps.filter_map(move |step| if let Step::Read(list) = step { Some((reader, list)) } else { None })
    });
    let longest =
        transactions.are_lists.then(|| reads.clone().min_by_key(|(_, list)| std::cmp::Reverse(list.len()))).flatten();
    let longest_read = longest.map(|(reader, list)| (reader, list, analyzer.analyze_list(reader, list)));
    if transactions.are_lists && transactions.history.timing == Timing::Positions {
        reads.last().into_iter().for_each(|(reader, list)| analyzer.find_lost_append(reader, list));
    }
    let (mut next_own, mut step_numbers) = (1, transactions.iter_step_numbers(key));
    for (transaction, steps) in transactions.iter_accesses(key) {
        let writes = analyzer.versions.writers.get(next_own as usize).is_some_and(|writer| writer.0 == transaction);
        let mut reader = ReaderState {
            transaction,
            own: if writes { next_own } else { NONE },
            written: 0,
            snapshot: None,
            snapshot_index: 0,
            step: 0,
        };
        next_own += u32::from(writes);
        for (step, number) in steps.zip(&mut step_numbers) {
            reader.step = number;
            match (step, &longest_read) {
                (Step::Write(_), _) => reader.written += 1,
                (Step::Read(value), None) => {
                    let value = value.first().copied();
                    match repeated_values.as_ref().and_then(|all| all.get(&value.unwrap_or(transactions.initial_value)))
                    {
                        Some(writes) => analyzer.handle_repeated_value_read(&mut reader, value, writes),
                        None => {
                            let source =
                                value.map_or(Some((INITIAL, 0)), |value| analyzer.find_source(transaction, value));
                            analyzer.handle_register_read(&mut reader, value, source);
                        }
                    }
                }
                (Step::Read(list), Some((_, longest, sources))) if longest.starts_with(list) => {
                    analyzer.handle_list_read(&mut reader, list, sources)
                }
                (Step::Read(list), Some((other, longest, _))) => {
                    let differing =
                        list.iter().zip(*longest).find(|(ours, theirs)| ours != theirs).map(|(&ours, _)| ours);
                    analyzer.add_anomaly(AnomalyKind::IncompatibleOrder, transaction, *other, differing);
                    analyzer.analyze_list(transaction, list);
                }
            }
        }
    }
    Ok(analyzer.versions)
}

impl VersionAnalyzer<'_> {
    #[cold]
    fn add_anomaly(&mut self, kind: AnomalyKind, reader: u32, other: u32, value: Option<i64>) {
        if self.versions.anomalies.last().is_none_or(|last| (last.kind, last.reader) != (kind, reader)) {
            self.versions.anomalies.push(NonCycleAnomaly { kind, key: self.key, reader, other, value });
        }
    }

    /// Returns the version that contains `value` and the value's index in that version, or `None` if no transaction
    /// wrote it.
    #[inline]
    fn find_source(&mut self, reader: u32, value: i64) -> Option<(u32, u32)> {
        self.check_source(reader, value, self.sources.get(&value).copied())
    }

    /// Records the anomaly if `source` is missing or has failed, and returns it.
    #[inline]
    fn check_source(&mut self, reader: u32, value: i64, source: Option<(u32, u32)>) -> Option<(u32, u32)> {
        match source.map(|(version, _)| self.versions.writers[version as usize].0) {
            None => self.add_anomaly(AnomalyKind::GarbageRead, reader, NONE, Some(value)),
            Some(writer) if self.transactions.get_outcome(writer) == Outcome::Fail => {
                self.add_anomaly(AnomalyKind::G1a, reader, writer, Some(value))
            }
            Some(_) => {}
        }
        source
    }

    /// Records the first append that was acknowledged before `reader` began, and that its final `list` lacks.
    fn find_lost_append(&mut self, reader: u32, list: &[i64]) {
        let (transactions, mut is_present) = (self.transactions, vec![false; self.versions.writers.len()]);
        list.iter()
            .filter_map(|value| self.sources.get(value))
            .for_each(|&(version, _)| is_present[version as usize] = true);
        let is_due = |writer: u32| {
            transactions
                .get_operation(writer)
                .acknowledged()
                .is_some_and(|time| time < transactions.get_operation(reader).invoked())
        };
        let lost = self
            .versions
            .writers
            .iter()
            .zip(is_present)
            .skip(1)
            .find(|&(&(writer, _), is_present)| !is_present && is_due(writer));
        if let Some((&(writer, _), _)) = lost {
            self.add_anomaly(AnomalyKind::LostWrite, reader, writer, None);
        }
    }

    /// Records the order of the versions in `list`, and returns each element's source.
    fn analyze_list(&mut self, reader: u32, list: &[i64]) -> Vec<Option<(u32, u32)>> {
        let sources: Vec<_> = list.iter().map(|&value| self.find_source(reader, value)).collect();
        let (mut visited, mut order) = (HashSet::with_capacity_and_hasher(list.len(), Default::default()), Vec::new());
        for (&value, &source) in list.iter().zip(&sources) {
            let Some((version, index)) = source else { continue };
            let (writer, count) = self.versions.writers[version as usize];
            if !visited.insert((version, index)) {
                self.add_anomaly(AnomalyKind::DuplicateElements, reader, writer, Some(value));
                continue;
            } else if index > 0 && !visited.contains(&(version, index - 1)) {
                self.add_anomaly(AnomalyKind::ReorderedAppends, reader, writer, Some(value));
            }
            self.versions.is_interleaved |= index > 0 && order.last() != Some(&version);
            order.extend((order.last() != Some(&version)).then_some(version));
            self.versions
                .complete_versions
                .extend((self.versions.orders.is_empty() && index + 1 == count).then_some(version));
        }
        self.versions.orders.push(order);
        sources
    }

    /// Records that `reader` observed other transactions' writes up to the given version and index. `is_consistent`
    /// says whether the read agrees with its own writes, and `view` is equal for two reads of the same state.
    #[inline]
    fn record_read(
        &mut self,
        reader: &mut ReaderState,
        (version, index): (u32, u32),
        value: Option<i64>,
        view: u32,
        is_consistent: bool,
    ) {
        let (writer, count) = self.versions.writers[version as usize];
        if index + 1 < count && !self.versions.is_interleaved {
            self.add_anomaly(AnomalyKind::G1b, reader.transaction, writer, value);
        }
        let is_snapshot = is_consistent && reader.snapshot.is_none();
        if !is_consistent || *reader.snapshot.get_or_insert(view) != view {
            self.add_anomaly(AnomalyKind::Internal, reader.transaction, NONE, None);
        } else if !is_snapshot {
            self.versions.reads[reader.snapshot_index].steps[1] = reader.step;
            return;
        } else {
            reader.snapshot_index = self.versions.reads.len();
        }
        let precedes_write =
            self.versions.writers.get(reader.own as usize).is_some_and(|&(_, count)| reader.written < count);
        let (own, steps) = (reader.own, [reader.step; 2]);
        self.versions.reads.push(VersionRead {
            reader: reader.transaction,
            version,
            own,
            is_snapshot,
            precedes_write,
            steps,
        });
    }

    #[inline]
    fn handle_register_read(&mut self, reader: &mut ReaderState, value: Option<i64>, source: Option<(u32, u32)>) {
        match source {
            None => {}
            Some((version, index)) if version != reader.own => {
                self.record_read(reader, (version, index), value, version, reader.written == 0)
            }
            Some((_, index)) if index >= reader.written => {
                self.add_anomaly(AnomalyKind::FutureRead, reader.transaction, NONE, value)
            }
            Some((_, index)) if index + 1 < reader.written => {
                self.add_anomaly(AnomalyKind::Internal, reader.transaction, NONE, None)
            }
            Some(_) => {}
        }
    }

    /// Handles a register's read of `value`, which it received through each of `writes`.
    fn handle_repeated_value_read(&mut self, reader: &mut ReaderState, value: Option<i64>, writes: &ValueWrites) {
        let (transaction, own) = (reader.transaction, (reader.own, reader.written));
        let own_write = writes.writes[..writes.writes.partition_point(|&write| write < own)].last();
        if let Some(&own_write) = own_write.filter(|write| write.0 == reader.own) {
            return self.handle_register_read(reader, value, Some(own_write));
        }
        let read = AmbiguousRead {
            key: self.key,
            reader: transaction,
            step: reader.step,
            sources: writes.sources.clone(),
            is_snapshot: reader.written == 0 && reader.snapshot.is_none(),
            is_update: reader.own != NONE,
        };
        let precedes_write = self.versions.writers.get(reader.own as usize).is_some_and(|own| reader.written < own.1);
        if precedes_write
            && !writes.dirty_sources.is_empty()
            && writes.dirty_sources.binary_search(&transaction).is_err()
        {
            self.versions.ambiguous_dirty_reads.push(AmbiguousRead { sources: writes.dirty_sources.clone(), ..read });
        }
        let source = match read.iter_sources().take(2).collect_vec()[..] {
            [NONE] => (INITIAL, 0),
            [writer] => {
                let version = self.versions.find_version(writer).expect("a source wrote the key");
                (version, self.versions.writers[version as usize].1 - 1)
            }
            [] => *writes.writes.iter().find(|write| write.0 != reader.own).unwrap_or(&writes.writes[0]),
            _ => {
                if reader.written > 0 || *reader.snapshot.get_or_insert(writes.id) != writes.id {
                    self.add_anomaly(AnomalyKind::Internal, transaction, NONE, None);
                }
                return self.versions.ambiguous_reads.push(read);
            }
        };
        if let Some(value) = value {
            self.check_source(transaction, value, Some(source));
        }
        let read_count = self.versions.reads.len();
        self.handle_register_read(reader, value, Some(source));
        self.versions.reads[read_count..].iter_mut().for_each(|read| read.precedes_write = false);
    }

    /// Handles a read of `list`, which is a prefix of the list whose elements have `sources`.
    #[inline]
    fn handle_list_read(&mut self, reader: &mut ReaderState, list: &[i64], sources: &[Option<(u32, u32)>]) {
        let (sources, own) = (&sources[..list.len()], reader.own);
        let is_unwritten = |source: &Option<(u32, u32)>| {
            source.is_some_and(|(version, index)| version == own && index >= reader.written)
        };
        if let Some(early) = (own != NONE).then(|| sources.iter().position(is_unwritten)).flatten() {
            return self.add_anomaly(AnomalyKind::FutureRead, reader.transaction, NONE, Some(list[early]));
        }
        let last = sources.iter().rposition(|source| source.is_none_or(|(version, _)| version != own));
        let others = last.map_or(0, |last| last + 1);
        if let Some(source) = last.map_or(Some((INITIAL, 0)), |last| sources[last]) {
            self.record_read(
                reader,
                source,
                last.map(|last| list[last]),
                others as u32,
                list.len() - others == reader.written as usize,
            );
        }
    }
}
