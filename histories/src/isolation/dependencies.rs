//! Infers the edges that follow from the versions of each key, and the write orders that remain undetermined.
//!
//! An indeterminate transaction counts as committed if a read may have observed one of its writes. Otherwise it is
//! omitted. Neither excludes a valid order, because such a transaction can be the last.
//!
//! Under snapshot isolation, a transaction that reads and writes a key directly follows the version that it read.
//! Together with the lists, this joins a key's versions into *chains*. The initial version's chain comes first.

use super::level::{BaseLevel, Guarantees, Level};
use super::repeated_values::{AmbiguousRead, SourceChoices};
use super::transactions::Transactions;
use super::versions::{INITIAL, NonCycleAnomaly, VersionRead, Versions};
use crate::graph::{Edge, EdgeKind, EdgeList, NONE};
use crate::{AnomalyKind, CycleOrder, Outcome};
use foldhash::HashMap;
use itertools::Itertools;

/// Consecutive versions of one key, with no other version between them.
#[derive(Clone, Copy)]
pub(super) struct Chain {
    pub key: u32,
    /// The writer of the first version. `tail` is the writer of the last version.
    pub head: u32,
    pub tail: u32,
    /// The reader of the last version, a hub that follows all its readers, or `NONE`.
    pub readers: u32,
}

/// The rule by which versions are joined into chains, and by which readers precede later versions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChainRule {
    /// No chains are built.
    None,
    /// A write directly follows the version that its transaction read. Other readers precede nothing.
    Cursor,
    /// Only lists join versions. Each reader precedes the later versions.
    Prefix,
    /// Both of those hold.
    Snapshot,
}

pub(super) struct Dependencies {
    pub rule: ChainRule,
    /// The write orders of registers that follow from a read before a write. They add nothing above read uncommitted.
    pub register_orders: Vec<Edge>,
    pub edge_list: EdgeList,
    pub is_committed: Vec<bool>,
    /// The chains whose order is undetermined, grouped by key.
    pub chains: Vec<Chain>,
    pub anomalies: Vec<NonCycleAnomaly>,
    pub ambiguous_reads: Vec<AmbiguousRead>,
    ambiguous_dirty_reads: Vec<AmbiguousRead>,
    /// The committed writers of each key that has ambiguous reads.
    writers: HashMap<u32, Vec<u32>>,
}

impl Dependencies {
    /// Creates the dependencies of no keys.
    pub fn new(transactions: &Transactions, rule: ChainRule) -> Self {
        let outcomes = (0..transactions.len() as u32).map(|transaction| transactions.get_outcome(transaction));
        Dependencies {
            rule,
            register_orders: Vec::new(),
            edge_list: EdgeList::new(transactions.len()),
            is_committed: outcomes.map(|outcome| outcome == Outcome::Ok).collect(),
            chains: Vec::new(),
            anomalies: Vec::new(),
            ambiguous_reads: Vec::new(),
            ambiguous_dirty_reads: Vec::new(),
            writers: HashMap::default(),
        }
    }

    pub fn from_versions(transactions: &Transactions, keys: &[Versions], rule: ChainRule) -> Self {
        let mut dependencies = Dependencies::new(transactions, rule);
        dependencies.add_keys(transactions, 0, keys);
        dependencies
    }

    /// Adds the `keys` from `first_key` on. If there are indeterminate transactions, all keys must be added at once.
    pub fn add_keys(&mut self, transactions: &Transactions, first_key: u32, keys: &[Versions]) {
        for key in keys.iter().filter(|_| transactions.has_indeterminate_outcomes) {
            let versions = key.orders.iter().flatten().chain(key.reads.iter().map(|read| &read.version));
            let source_lists =
                key.ambiguous_reads.iter().map(|read| &read.sources).unique_by(|sources| sources.as_ptr());
            let writers = versions.map(|&version| key.writers[version as usize].0);
            for writer in
                writers.chain(source_lists.flat_map(|sources| sources.iter().copied())).filter(|&writer| writer != NONE)
            {
                self.is_committed[writer as usize] = transactions.get_outcome(writer) != Outcome::Fail;
            }
        }
        for (versions, key) in keys.iter().zip(first_key..) {
            self.anomalies.extend(&versions.anomalies);
            self.ambiguous_reads.extend_from_slice(&versions.ambiguous_reads);
            self.ambiguous_dirty_reads.extend_from_slice(&versions.ambiguous_dirty_reads);
            if !versions.ambiguous_reads.is_empty() {
                let writers = versions.writers[1..].iter().map(|&(writer, _)| writer);
                self.writers.insert(key, writers.filter(|&writer| self.is_committed[writer as usize]).collect());
            }
            self.add_observed_edges(transactions, key, versions);
            if self.rule != ChainRule::None && !versions.is_interleaved {
                self.add_chains(key, versions);
            }
        }
    }

    /// Returns the ambiguous reads that constrain the order at `level`.
    pub fn list_source_choices(&self, level: Level) -> SourceChoices<'_> {
        let is_dirty = level.base == BaseLevel::Uncommitted;
        let reads = if is_dirty { &self.ambiguous_dirty_reads } else { &self.ambiguous_reads };
        let must_be_latest = |read: &AmbiguousRead| {
            read.is_snapshot
                && (level.has_any(Guarantees::PREFIX) || read.is_update && level.has_any(Guarantees::NO_LOST_UPDATE))
        };
        SourceChoices {
            reads: reads.iter().map(|read| (read, must_be_latest(read))).collect(),
            writers: &self.writers,
            edge_kind: if is_dirty { EdgeKind::Ww } else { EdgeKind::Wr },
        }
    }

    /// Returns the transaction that wrote `version`, if it is committed.
    #[inline]
    fn get_committed_writer(&self, versions: &Versions, version: u32) -> Option<u32> {
        Some(versions.writers[version as usize].0)
            .filter(|&writer| writer != NONE && self.is_committed[writer as usize])
    }

    fn add_observed_edges(&mut self, transactions: &Transactions, key: u32, versions: &Versions) {
        for read in &versions.reads {
            self.get_committed_writer(versions, read.version)
                .inspect(|&writer| self.edge_list.add_edge(writer, read.reader, EdgeKind::Wr, key));
            let writer = versions.writers[read.version as usize].0;
            if read.precedes_write
                && !transactions.are_lists
                && writer != NONE
                && transactions.get_outcome(writer) == Outcome::Ok
            {
                self.register_orders.push(Edge { from: writer, to: read.reader, cause: key, kind: EdgeKind::Ww });
            }
        }
        for (order, is_longest) in versions.orders.iter().zip([true].into_iter().chain(std::iter::repeat(false))) {
            let (mut last, mut last_ok) = (None, None);
            for writer in order.iter().filter_map(|&version| self.get_committed_writer(versions, version)).collect_vec()
            {
                let from_ok =
                    if transactions.get_outcome(writer) == Outcome::Ok { last_ok.replace(writer) } else { None };
                from_ok
                    .filter(|&from| from != writer)
                    .inspect(|&from| self.edge_list.add_edge(from, writer, EdgeKind::Ww, key));
                let from = last.replace(writer).filter(|&from| Some(from) != from_ok && from != writer && is_longest);
                from.inspect(|&from| self.edge_list.add_edge(from, writer, EdgeKind::WwIfClean, key));
            }
            // A version that the longest list lacks was appended after that list.
            if let Some(last) = last.filter(|_| is_longest) {
                let mut is_whole = vec![false; versions.writers.len()];
                versions.complete_versions.iter().for_each(|&version| is_whole[version as usize] = true);
                for version in is_whole.into_iter().positions(|is_whole| !is_whole) {
                    let later = self.get_committed_writer(versions, version as u32).filter(|&writer| writer != last);
                    later.inspect(|&writer| self.edge_list.add_edge(last, writer, EdgeKind::WwIfClean, key));
                }
            }
        }
    }

    /// Returns the direct successor of each version, and whether each version starts a chain.
    fn find_successors(&mut self, key: u32, versions: &Versions) -> (Vec<u32>, Vec<bool>) {
        let count = versions.writers.len();
        let (mut next, mut is_head, mut updater) = (vec![NONE; count], vec![true; count], vec![NONE; count]);
        let listed = versions
            .orders
            .iter()
            .take(1)
            .flatten()
            .copied()
            .filter(|&version| self.get_committed_writer(versions, version).is_some());
        let mut follow = |version: u32, later: u32| {
            if next[version as usize] == NONE && std::mem::take(&mut is_head[later as usize]) {
                next[version as usize] = later;
            }
        };
        [INITIAL].into_iter().chain(listed).tuple_windows().for_each(|(version, later)| follow(version, later));
        for &VersionRead { reader, version, own, .. } in
            versions.reads.iter().filter(|read| read.is_snapshot && read.own != NONE && self.rule != ChainRule::Prefix)
        {
            match std::mem::replace(&mut updater[version as usize], reader) {
                NONE => follow(version, own),
                other => self.anomalies.push(NonCycleAnomaly {
                    kind: AnomalyKind::LostUpdate,
                    key,
                    reader,
                    other,
                    value: None,
                }),
            }
        }
        (next, is_head)
    }

    fn add_chains(&mut self, key: u32, versions: &Versions) {
        let (next, is_head) = self.find_successors(key, versions);
        let mut readers = vec![NONE; next.len()];
        let is_relevant =
            |read: &&VersionRead| read.is_snapshot && (read.own != NONE || self.rule != ChainRule::Cursor);
        for &VersionRead { reader, version, own, .. } in versions.reads.iter().filter(is_relevant) {
            match (next[version as usize], &mut readers[version as usize]) {
                (NONE, _) if own != NONE && self.rule != ChainRule::Prefix => {}
                (NONE, readers @ &mut NONE) => *readers = reader,
                (NONE, readers) => {
                    if *readers < self.edge_list.real_node_count {
                        let (first, hub) = (*readers, self.edge_list.add_hub());
                        self.edge_list.add_edge(first, hub, EdgeKind::Rw, key);
                        *readers = hub;
                    }
                    self.edge_list.add_edge(reader, *readers, EdgeKind::Rw, key);
                }
                (later, _) if later == own => {}
                (later, _) => self.edge_list.add_edge(reader, versions.writers[later as usize].0, EdgeKind::Rw, key),
            }
        }
        let chain = |head: usize| {
            let later =
                |&version: &usize| Some(next[version]).filter(|&later| later != NONE).map(|later| later as usize);
            let tail = std::iter::successors(Some(head), later).last().unwrap_or(head);
            Chain { key, head: versions.writers[head].0, tail: versions.writers[tail].0, readers: readers[tail] }
        };
        let (first, start) = (chain(INITIAL as usize), self.chains.len());
        for head in
            (1..next.len()).filter(|&head| is_head[head] && self.is_committed[versions.writers[head].0 as usize])
        {
            let chain = chain(head);
            for (from, kind) in [(first.tail, EdgeKind::WwForced), (first.readers, EdgeKind::Rw)]
                .into_iter()
                .filter(|edge| edge.0 != NONE)
            {
                self.edge_list.add_edge(from, chain.head, kind, key);
            }
            self.chains.push(chain);
        }
        if self.chains.len() == start + 1 {
            self.chains.pop();
        }
    }

    /// Adds the edges of `order`. An acknowledged transaction precedes the next one of its process and, under
    /// `Realtime`, every transaction invoked after its acknowledgement.
    pub fn add_order_edges(&mut self, transactions: &Transactions, order: CycleOrder) {
        let committed = (0..transactions.len() as u32).filter(|&transaction| self.is_committed[transaction as usize]);
        let (edge_list, is_ok) =
            (&mut self.edge_list, |&transaction: &u32| transactions.get_outcome(transaction) == Outcome::Ok);
        if order == CycleOrder::Process {
            let mut last = HashMap::default();
            for transaction in committed {
                let process = transactions.get_operation(transaction).process;
                let before =
                    if is_ok(&transaction) { last.insert(process, transaction) } else { last.get(&process).copied() };
                before.inspect(|&before| edge_list.add_edge(before, transaction, EdgeKind::Process, NONE));
            }
            return;
        }
        let ends = committed
            .clone()
            .filter(is_ok)
            .map(|transaction| (transactions.get_operation(transaction).offsets[1], transaction));
        let (mut ends, mut time_hub) = (ends.sorted().peekable(), None);
        for transaction in committed {
            let mut ended = ends
                .peeking_take_while(|&(end, _)| end < transactions.get_operation(transaction).offsets[0])
                .peekable();
            if ended.peek().is_some() {
                let hub = edge_list.add_hub();
                ended
                    .map(|(_, before)| before)
                    .chain(time_hub.replace(hub))
                    .for_each(|from| edge_list.add_edge(from, hub, EdgeKind::Realtime, NONE));
            }
            time_hub.inspect(|&time_hub| edge_list.add_edge(time_hub, transaction, EdgeKind::Realtime, NONE));
        }
    }
}
