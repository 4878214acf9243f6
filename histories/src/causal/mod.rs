//! Checks causal consistency and convergence of registers whose writes are unique. Each process is a session.
//!
//! One operation *precedes* another if a chain of session-order and reads-from edges leads from it to the other. If a
//! write of a key precedes a read that returned another value, the write of that value must have overwritten it. The
//! history is valid if those forced write orders and the precedence have no cycle (Bouajjani, Enea, Guerraoui and
//! Hamza, *On Verifying Causal Consistency*, POPL 2017).
//!
//! Precedence is computed with vector clocks, for a few sessions at a time to save memory, or by `key_clocks` if
//! there are many sessions. An indeterminate write counts if it was read, and it ends its session.

mod explain;
mod key_clocks;

use crate::graph::{self, Edge, EdgeKind, EdgeList, Graph, NONE, PathFinder};
use crate::history::parse::entry::Function;
use crate::key_history::KeyHistory;
use crate::{AnomalyKind, Error, History, Limits, Operation, Outcome, Report, StopReason, UndecidedKey, Value};
use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;

/// The number of sessions or keys whose vector clock entries are computed in one pass.
const CLOCK_WIDTH: usize = 16;

/// The number of anomalies of each kind that are explained, and the number of faulty reads that are classified.
const MAX_EXAMPLES: usize = 3;
const MAX_CLASSIFIED_READS: usize = 1000;

/// A read or a write. A compare-and-set is a read followed by a write.
struct Access<'a> {
    operation: &'a Operation,
    key: u32,
    value: Value,
    is_write: bool,
    /// For a read, the index of the write that it observed, or `NONE` for the initial value.
    source: u32,
    session: u32,
}

struct CausalChecker<'a> {
    history: &'a History,
    keys: &'a [(Value, KeyHistory<'a>)],
    accesses: Vec<Access<'a>>,
    report: &'a mut Report,
}

/// Adds the anomalies and undecided keys to `report`. The caller sets the verdict.
pub(crate) fn check_causal(
    history: &History,
    keys: &[(Value, KeyHistory)],
    limits: &Limits,
    report: &mut Report,
) -> Result<(), Error> {
    let mut sessions = CausalChecker { history, keys, accesses: Vec::new(), report };
    let mut edges = sessions.build_precedence_edges()?;
    let result = sessions.find_anomalies(&mut edges, limits);
    report.undecided.extend(result.err().map(|reason| UndecidedKey { key: None, reason }));
    Ok(())
}

/// Returns the accesses of `key` that may have taken effect, and its failed writes.
fn list_accesses<'a>(key: &KeyHistory<'a>, index: u32) -> Result<Vec<Access<'a>>, Error> {
    let mut accesses = Vec::new();
    for operation in key.iter() {
        let mut add = |is_write, value| {
            accesses.push(Access { operation, key: index, value, is_write, source: NONE, session: NONE })
        };
        match operation.function {
            Function::Read if operation.outcome == Outcome::Ok => add(false, key.get_output(operation)?),
            Function::Read => {}
            Function::Write | Function::Delete => add(true, key.get_written_value(operation)?),
            _ => {
                let [old, new] = key.get_cas_values(operation)?;
                add(false, old);
                add(true, new);
            }
        }
    }
    Ok(accesses)
}

impl<'a> CausalChecker<'a> {
    /// Collects the accesses, and returns the edges of the precedence relation.
    fn build_precedence_edges(&mut self) -> Result<EdgeList, Error> {
        let all: Vec<_> =
            self.keys.par_iter().enumerate().map(|(index, (_, key))| list_accesses(key, index as u32)).collect();
        self.accesses = all.into_iter().flatten_ok().try_collect()?;
        self.accesses.par_sort_by_key(|access| access.operation.offsets[0]);
        let has_taken_effect = self.find_sources()?;
        let (mut edges, mut last, mut sessions) = (EdgeList::new(self.accesses.len()), HashMap::default(), 0..);
        for (access, index) in self.accesses.iter_mut().zip(0..).filter(|(_, index)| has_taken_effect[*index as usize])
        {
            let (before, session) = last.entry(access.operation.process).or_insert((NONE, None));
            let is_ok = access.operation.outcome == Outcome::Ok;
            let is_second_half =
                access.is_write && access.operation.function == Function::Cas && has_taken_effect[index as usize - 1];
            for (from, kind) in
                [(if is_second_half { index - 1 } else { *before }, EdgeKind::Process), (access.source, EdgeKind::Wr)]
            {
                edges.edges.extend((from != NONE).then_some(Edge { from, to: index, cause: NONE, kind }));
            }
            if access.is_write {
                access.session = session.take().or_else(|| sessions.next()).expect("there is always another");
                *session = is_ok.then_some(access.session);
            }
            *before = if is_ok { index } else { *before };
        }
        Ok(edges)
    }

    /// Links each read to the write that it observed, and returns for each access whether it took effect.
    fn find_sources(&mut self) -> Result<Vec<bool>, Error> {
        let initial = self.keys.first().and_then(|(_, key)| key.settings.initial.clone()).unwrap_or_default();
        let mut writes = HashMap::default();
        for (write, index) in self.accesses.iter().zip(0u32..).filter(|(access, _)| access.is_write) {
            let is_void = |index: u32| self.accesses[index as usize].operation.outcome == Outcome::Fail;
            let first = *writes
                .entry((write.key, &write.value))
                .and_modify(|first| *first = if is_void(*first) { index } else { *first })
                .or_insert(index);
            if (first != index || write.value == initial) && !is_void(index) {
                let other = if first == index {
                    "is the initial value".into()
                } else {
                    format!("is also written on line {}", self.get_line_number(first))
                };
                let message = format!(
                    "{} {other}, but causal consistency can be checked only if each write of a key has a unique value",
                    write.value.format_truncated()
                );
                return Err(self.history.build_error_at(write.operation.offsets[0], message));
            }
        }
        let source = |access: &Access| {
            writes.get(&(access.key, &access.value)).copied().filter(|_| !access.is_write && access.value != initial)
        };
        let sources = self.accesses.iter().map(source).collect_vec();
        let mut has_taken_effect =
            self.accesses.iter().map(|access| access.operation.outcome == Outcome::Ok).collect_vec();
        let mut reads = (0..has_taken_effect.len())
            .rev()
            .filter(|&item| has_taken_effect[item] && !self.accesses[item].is_write)
            .collect_vec();
        while let Some(read) = reads.pop() {
            match sources[read].map(|write| (write, self.accesses[write as usize].operation)) {
                None if self.accesses[read].value == initial => {}
                None => self.add_anomaly(AnomalyKind::NeverWrittenRead, &[read as u32], |this| {
                    format!("Nothing wrote what {} found.", this.describe_access(read as u32))
                }),
                Some((write, operation)) if operation.outcome == Outcome::Fail => {
                    let explain = |this: &Self| {
                        format!(
                            "Only {} wrote what {} found, and it failed.",
                            this.describe_access(write),
                            this.describe_access(read as u32)
                        )
                    };
                    self.add_anomaly(AnomalyKind::FailedWriteRead, &[write, read as u32], explain);
                }
                Some((write, operation)) => {
                    self.accesses[read].source = write;
                    if !std::mem::replace(&mut has_taken_effect[write as usize], true)
                        && operation.function == Function::Cas
                    {
                        has_taken_effect[write as usize - 1] = true;
                        reads.push(write as usize - 1);
                    }
                    continue;
                }
            }
            has_taken_effect[read] &= self.accesses[read].value == initial;
        }
        Ok(has_taken_effect)
    }

    fn find_anomalies(&mut self, edges: &mut EdgeList, limits: &Limits) -> Result<(), StopReason> {
        let precedence = Graph::new(edges, false, |_| true);
        let Some(order) = precedence.sort_topologically(|access| access) else {
            self.add_cycles(&precedence, EdgeKind::Wr, AnomalyKind::CausalCycle, &[]);
            return Ok(());
        };
        let session_count = self.accesses.iter().map(|access| access.session.wrapping_add(1)).max().unwrap_or(0);
        let session_work = session_count as usize / CLOCK_WIDTH * order.len();
        let forced = match key_clocks::infer_write_orders(&self.accesses, &precedence, session_work, limits)? {
            Some(forced) => forced,
            None => self.infer_write_orders(&precedence, &order, limits)?,
        };
        let (from_the_start, write_orders): (Vec<_>, Vec<_>) = forced.into_iter().partition(|item| item.to == NONE);
        edges.edges.extend(&write_orders);
        let (whole, precedence) =
            (Graph::new(edges, false, |_| true), Graph::new(edges, false, |edge| edge.kind != EdgeKind::WwForced));
        let (components, positions, mut paths) =
            (whole.find_components(), graph::invert_permutation(&order), PathFinder::new(order.len()));
        let component = |access: u32| components[access as usize];
        let suspects =
            from_the_start.iter().chain(write_orders.iter().filter(|edge| component(edge.from) == component(edge.to)));
        let (mut explained, mut named, is_all_named) =
            (Vec::new(), NONE, suspects.clone().count() <= MAX_CLASSIFIED_READS);
        for edge in suspects.sorted_by_key(|edge| (edge.cause, std::cmp::Reverse(edge.from))).take(MAX_CLASSIFIED_READS)
        {
            let mut path = |ends: [u32; 2]| {
                paths.find_shortest_path(&precedence, ends, u32::MAX - 1, |item| {
                    positions[item as usize] <= positions[ends[1] as usize]
                })
            };
            if edge.cause != named
                && let Some(older) = if edge.to == NONE { Some(Vec::new()) } else { path([edge.to, edge.from]) }
            {
                self.add_session_violation(
                    edge,
                    &older,
                    &path([edge.from, edge.cause]).expect("the write precedes the read"),
                );
                explained.extend((edge.to != NONE).then(|| component(edge.to)));
                named = edge.cause;
            }
        }
        if is_all_named || self.report.anomalies.is_empty() {
            self.add_cycles(&whole, EdgeKind::WwForced, AnomalyKind::CausalDivergence, &explained);
        }
        Ok(())
    }

    /// Returns the forced write orders. For each read, an edge leads from each session's last preceding write of the
    /// key to the write that was observed, unless precedence already orders them. If there are very many, edges
    /// implied by the session's previous read are omitted, which can change an anomaly's kind but not the verdict.
    fn infer_write_orders(&self, precedence: &Graph, order: &[u32], limits: &Limits) -> Result<Vec<Edge>, StopReason> {
        let accesses = &self.accesses[..];
        let writes = accesses.iter().zip(0u32..).filter(|(access, _)| access.session != NONE);
        let writes = writes.map(|(access, index)| (access.session, access.key, index)).sorted_unstable().collect_vec();
        let passes = writes.chunk_by(|a, b| a.0 as usize / CLOCK_WIDTH == b.0 as usize / CLOCK_WIDTH).collect_vec();
        let (earlier_reads, edge_budget) =
            (self.find_previous_reads(), (4 * accesses.len() + (1 << 20)) / passes.len().max(1));
        let allocate_clocks = || vec![[0u32; CLOCK_WIDTH]; accesses.len()];
        let found = passes.par_iter().map_init(allocate_clocks, |clocks, writes| {
            limits.check_limits(0)?;
            let by_key = writes.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)).into_group_map_by(|run| run[0].1);
            let by_key: HashMap<_, _> = by_key.into_iter().collect();
            clocks.fill([0; CLOCK_WIDTH]);
            writes
                .iter()
                .for_each(|&(session, _, write)| clocks[write as usize][session as usize % CLOCK_WIDTH] = write + 1);
            let mut write_orders = Vec::new();
            for &index in order {
                let (clock, access) = (clocks[index as usize], &accesses[index as usize]);
                if clock == [0; CLOCK_WIDTH] {
                    continue;
                }
                for arc in precedence.get_arcs(index) {
                    clocks[arc.to as usize].iter_mut().zip(clock).for_each(|(later, known)| *later = known.max(*later));
                }
                for run in by_key.get(&access.key).filter(|_| !access.is_write).into_iter().flatten() {
                    let column = run[0].0 as usize % CLOCK_WIDTH;
                    let knowledge = |access: u32| clocks.get(access as usize).map_or(0, |clock| clock[column]);
                    // The writes that preceded the earlier read were overwritten by its value, so only the session that
                    // wrote that value is relevant.
                    let is_elsewhere = |&read: &u32| {
                        read != NONE && accesses[accesses[read as usize].source as usize].session != run[0].0
                    };
                    let is_over_budget = write_orders.len() > edge_budget && access.source != NONE;
                    let earlier =
                        is_over_budget.then(|| earlier_reads[index as usize]).filter(is_elsewhere).unwrap_or(NONE);
                    let known = knowledge(access.source).max(knowledge(earlier));
                    let last = run[..run.partition_point(|write| write.2 < clock[column])]
                        .last()
                        .filter(|write| write.2 >= known);
                    write_orders.extend(last.map(|write| Edge {
                        from: write.2,
                        to: access.source,
                        cause: index,
                        kind: EdgeKind::WwForced,
                    }));
                }
            }
            limits.check_limits(write_orders.len() * passes.len() * size_of::<Edge>() / 2).map(|()| write_orders)
        });
        Ok(found.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Returns, for each access, the previous acknowledged read of a write to the same key in its session.
    fn find_previous_reads(&self) -> Vec<u32> {
        let mut last = HashMap::default();
        let earlier = self.accesses.iter().zip(0..).map(|(access, index)| {
            let last = last.entry((access.operation.process, access.key)).or_insert(NONE);
            let counts = access.source != NONE && access.operation.outcome == Outcome::Ok;
            std::mem::replace(last, if counts { index } else { *last })
        });
        earlier.collect()
    }
}
