//! Infers write orders from what each transaction has observed. If a transaction observes a writer of a key, and reads another
//! version of that key, that version is the later one (Biswas and Enea, *On the Complexity of Checking Transactional
//! Consistency*, OOPSLA 2019). The levels differ in which writers count as observed.

use super::transactions::Transactions;
use super::versions::{INITIAL, VersionRead, Versions};
use crate::graph::{self, Edge, EdgeKind, EdgeList, Graph, NONE};
use crate::{Limits, Outcome, StopReason};
use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;

/// The number of paths whose vector clock entries are computed in one pass.
const PATHS_PER_PASS: usize = 32;

type Clock = [u32; PATHS_PER_PASS];

/// A write order that one read implies.
#[derive(Clone, Copy)]
pub(super) struct ForcedOrder {
    pub key: u32,
    /// The writer that `reader` has observed.
    pub earlier: u32,
    /// The writer of the version that `reader` read, or `NONE` for the initial version, which nothing can precede.
    pub later: u32,
    pub reader: u32,
}

impl ForcedOrder {
    pub fn to_edge(self) -> Edge {
        Edge { from: self.earlier, to: self.later, cause: self.key, kind: EdgeKind::WwForced }
    }
}

pub(super) struct Visibility<'a> {
    pub transactions: &'a Transactions<'a>,
    pub keys: &'a [Versions],
    pub is_committed: &'a [bool],
}

/// The items of each transaction, stored consecutively.
struct ByTransaction<T> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T: Copy + Default> ByTransaction<T> {
    /// Groups `(transaction, item)` pairs, and keeps the order within each group.
    fn new(transaction_count: usize, pairs: impl Iterator<Item = (u32, T)> + Clone) -> Self {
        let mut starts = vec![0u32; transaction_count + 2];
        pairs.clone().for_each(|(transaction, _)| starts[transaction as usize + 2] += 1);
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut items = vec![T::default(); starts[transaction_count + 1] as usize];
        pairs.for_each(|(transaction, item)| {
            items[starts[transaction as usize + 1] as usize] = item;
            starts[transaction as usize + 1] += 1;
        });
        ByTransaction { starts, items }
    }

    fn get_items(&self, transaction: u32) -> &[T] {
        &self.items[self.starts[transaction as usize] as usize..self.starts[transaction as usize + 1] as usize]
    }
}

/// A read, as its transaction sees it.
#[derive(Clone, Copy, Default)]
struct KeyRead {
    key: u32,
    version: u32,
    writer: u32,
    /// The first and the last step that read this version.
    steps: [u32; 2],
}

impl Visibility<'_> {
    /// Returns the committed writers of `key`.
    pub fn iter_writers(&self, key: u32) -> impl Iterator<Item = u32> + Clone {
        self.keys[key as usize].writers[1..]
            .iter()
            .map(|&(writer, _)| writer)
            .filter(|&writer| self.is_committed[writer as usize])
    }

    /// Returns the writers of the elements that precede those of the version in a list that `read` returned.
    fn iter_earlier_appenders(&self, read: KeyRead) -> impl Iterator<Item = u32> {
        let versions = &self.keys[read.key as usize];
        let order = versions.orders.first().filter(|_| read.version != INITIAL).into_iter().flatten();
        order.take_while(move |&&version| version != read.version).map(|&version| versions.writers[version as usize].0)
    }

    /// Adds edges through hubs from the writer of each element of a list to each transaction that read the element.
    pub fn add_list_edges(&self, edge_list: &mut EdgeList) {
        for (versions, key) in self.keys.iter().zip(0..).filter(|_| self.transactions.are_lists) {
            let (mut hubs, mut previous) = (vec![NONE; versions.writers.len()], None);
            for &version in versions.orders.iter().take(1).flatten() {
                let hub = edge_list.add_hub();
                let sources = [versions.writers[version as usize].0].into_iter().chain(previous.replace(hub));
                sources.for_each(|source| edge_list.add_edge(source, hub, EdgeKind::Wr, key));
                hubs[version as usize] = hub;
            }
            let reads = versions.reads.iter().filter(|read| read.is_snapshot && hubs[read.version as usize] != NONE);
            reads.for_each(|read| edge_list.add_edge(hubs[read.version as usize], read.reader, EdgeKind::Wr, key));
        }
    }

    /// Returns the orders that follow if a transaction observes those that it reads from. Unless `is_atomic`, that affects
    /// only its later steps.
    pub fn find_direct_orders(&self, is_atomic: bool) -> Vec<ForcedOrder> {
        let (count, keys) = (self.transactions.len(), self.keys.iter().zip(0u32..));
        let reads = keys.clone().flat_map(|(versions, key)| {
            versions.reads.iter().map(move |&VersionRead { reader, version, steps, .. }| {
                (reader, KeyRead { key, version, writer: versions.writers[version as usize].0, steps })
            })
        });
        let written_keys = keys.flat_map(|(_, key)| self.iter_writers(key).map(move |writer| (writer, key)));
        let (reads, written_keys) =
            rayon::join(|| ByTransaction::new(count, reads), || ByTransaction::new(count, written_keys));
        let find_orders = |(mut orders, mut sources): (Vec<ForcedOrder>, Vec<(u32, u32)>), reader: u32| {
            let reads = reads.get_items(reader);
            sources.clear();
            for &read in reads.iter().filter(|_| reads.len() > 1) {
                sources.extend(
                    self.iter_earlier_appenders(read).chain([read.writer]).map(|writer| (writer, read.steps[0])),
                );
            }
            sources.sort_unstable();
            sources.dedup_by_key(|&mut (writer, _)| writer);
            for &(earlier, step) in sources.iter().filter(|&&(writer, _)| writer != NONE && writer != reader) {
                let mut add_order = |read: &KeyRead| {
                    let is_forced = read.writer != earlier && (is_atomic || step < read.steps[1]);
                    orders.extend(is_forced.then_some(ForcedOrder {
                        key: read.key,
                        earlier,
                        later: read.writer,
                        reader,
                    }));
                };
                match written_keys.get_items(earlier) {
                    keys if keys.len() > reads.len() => {
                        reads.iter().filter(|read| keys.binary_search(&read.key).is_ok()).for_each(add_order)
                    }
                    keys => keys.iter().for_each(|&key| {
                        let rest = &reads[reads.partition_point(|read| read.key < key)..];
                        rest.iter().take_while(|read| read.key == key).for_each(&mut add_order);
                    }),
                }
            }
            (orders, sources)
        };
        (0..count as u32)
            .into_par_iter()
            .fold(Default::default, find_orders)
            .flat_map_iter(|(orders, _)| orders)
            .collect()
    }

    /// Returns the orders that follow if a transaction observes the acknowledged ones before it in its process.
    pub fn find_session_orders(&self) -> Vec<ForcedOrder> {
        let operations = self.transactions.history.operations().iter();
        let sessions = operations.map(|operation| (operation.process, operation.outcome == Outcome::Ok)).collect_vec();
        let (get_process, mut orders) = (|transaction: u32| sessions[transaction as usize].0, Vec::new());
        for (versions, key) in self.keys.iter().zip(0..) {
            let mut writers = self.iter_writers(key).filter(|&writer| sessions[writer as usize].1).peekable();
            let mut last_writers =
                HashMap::with_capacity_and_hasher(versions.writers.len().min(PATHS_PER_PASS), Default::default());
            for &VersionRead { reader, version, .. } in &versions.reads {
                last_writers.extend(
                    writers.peeking_take_while(|&writer| writer < reader).map(|writer| (get_process(writer), writer)),
                );
                let (earlier, later) = (last_writers.get(&get_process(reader)), versions.writers[version as usize].0);
                orders.extend(earlier.filter(|&&earlier| earlier != later).map(|&earlier| ForcedOrder {
                    key,
                    earlier,
                    later,
                    reader,
                }));
            }
        }
        orders
    }

    /// Covers the writers with paths of `graph`, and returns `(path, key, position in order)` for each write, sorted.
    fn cover_writers(&self, graph: &Graph, order: &[u32], positions: &[u32], has_sessions: bool) -> Vec<[u32; 3]> {
        let writes =
            (0..self.keys.len() as u32).flat_map(|key| self.iter_writers(key).map(move |writer| (key, writer)));
        let (mut is_writer, mut paths, mut path_count) = (vec![false; order.len()], vec![NONE; order.len()], 0);
        writes.clone().for_each(|(_, writer)| is_writer[writer as usize] = true);
        for &node in order {
            if paths[node as usize] == NONE && is_writer[node as usize] {
                (paths[node as usize], path_count) = (path_count, path_count + 1);
            }
            let arcs = graph.get_arcs(node).iter().filter(|arc| paths[arc.to as usize] == NONE);
            let successor = match has_sessions {
                true => arcs.rev().find(|arc| graph.edge_list.edges[arc.edge_index as usize].kind == EdgeKind::Process),
                false => arcs.min_by_key(|arc| (!is_writer[arc.to as usize], positions[arc.to as usize])),
            };
            if let Some(arc) = successor {
                paths[arc.to as usize] = paths[node as usize];
            }
        }
        let writes = writes.map(|(key, writer)| [paths[writer as usize], key, positions[writer as usize]]);
        writes
            .sorted_unstable_by_key(|&[path, key, position]| (path as usize / PATHS_PER_PASS, key, path, position))
            .collect()
    }

    /// Returns the orders that follow if a transaction observes all its ancestors in `graph`, except those that the graph already
    /// has. `order` is a topological order. If `has_sessions`, the graph has the edges of each process.
    pub fn find_transitive_orders(
        &self,
        graph: &Graph,
        order: &[u32],
        has_sessions: bool,
        limits: &Limits,
    ) -> Result<Vec<ForcedOrder>, StopReason> {
        let positions = graph::invert_permutation(order);
        let writes = self.cover_writers(graph, order, &positions, has_sessions);
        let passes = writes
            .chunk_by(|left, right| left[0] as usize / PATHS_PER_PASS == right[0] as usize / PATHS_PER_PASS)
            .collect_vec();
        let sort_reads = |versions: &Versions| {
            versions.reads.iter().map(|read| (read.version, read.reader)).sorted_unstable().collect_vec()
        };
        let reads_by_key: Vec<_> = self.keys.par_iter().map(sort_reads).collect();
        let allocate = || (vec![[0; PATHS_PER_PASS]; order.len()], vec![u8::MAX; order.len()]);
        let found = passes.par_iter().map_init(allocate, |(clocks, columns): &mut (Vec<Clock>, Vec<u8>), writes| {
            limits.check_limits(size_of_val(&clocks[..]))?;
            columns.fill(u8::MAX);
            writes.iter().for_each(|&[path, _, position]| {
                columns[order[position as usize] as usize] = (path as usize % PATHS_PER_PASS) as u8
            });
            compute_clocks(graph, order, columns, clocks);
            let mut orders = Vec::new();
            for writes in writes.chunk_by(|left, right| left[1] == right[1]) {
                let (key, runs) = (writes[0][1], writes.chunk_by(|left, right| left[0] == right[0]).collect_vec());
                for reads in reads_by_key[key as usize].chunk_by(|left, right| left.0 == right.0) {
                    let later = self.keys[key as usize].writers[reads[0].0 as usize].0;
                    let mut observed = [0; PATHS_PER_PASS];
                    reads.iter().for_each(|&(_, reader)| merge_clock(&mut observed, &clocks[reader as usize]));
                    let known = if later == NONE {
                        [0; PATHS_PER_PASS]
                    } else {
                        include_node(clocks, columns, later, positions[later as usize])
                    };
                    for run in &runs {
                        let column = run[0][0] as usize % PATHS_PER_PASS;
                        let before = if known[column] < observed[column] {
                            run.partition_point(|write| write[2] < observed[column])
                        } else {
                            0
                        };
                        let Some(&[.., position]) = run[..before].last().filter(|write| write[2] >= known[column])
                        else {
                            continue;
                        };
                        let reader = reads
                            .iter()
                            .map(|&(_, reader)| reader)
                            .find(|&reader| clocks[reader as usize][column] > position);
                        orders.extend(reader.map(|reader| ForcedOrder {
                            key,
                            earlier: order[position as usize],
                            later,
                            reader,
                        }));
                    }
                }
            }
            limits.check_limits(size_of_val(&orders[..]) * passes.len()).map(|()| orders)
        });
        Ok(found.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

#[inline]
fn merge_clock(clock: &mut Clock, other: &Clock) {
    // Positions are below 2^31, and every x86-64 processor compares signed integers in parallel.
    clock
        .iter_mut()
        .zip(other)
        .for_each(|(entry, &other)| *entry = entry.cast_signed().max(other.cast_signed()).cast_unsigned());
}

/// Returns the clock of `node`, which is at `position`, with its own entry.
#[inline]
fn include_node(clocks: &[Clock], columns: &[u8], node: u32, position: u32) -> Clock {
    let mut clock = clocks[node as usize];
    clock.get_mut(usize::from(columns[node as usize])).into_iter().for_each(|entry| *entry = position + 1);
    clock
}

/// Sets each node's entry for a path to 1 more than the position of its last proper ancestor that is a writer on that path.
/// `columns` has the index of each such writer's entry.
fn compute_clocks(graph: &Graph, order: &[u32], columns: &[u8], clocks: &mut [Clock]) {
    clocks.fill([0; PATHS_PER_PASS]);
    for (&node, position) in order.iter().zip(0..).skip_while(|&(&node, _)| columns[node as usize] == u8::MAX) {
        let clock = include_node(clocks, columns, node, position);
        graph.get_arcs(node).iter().for_each(|arc| merge_clock(&mut clocks[arc.to as usize], &clock));
    }
}
