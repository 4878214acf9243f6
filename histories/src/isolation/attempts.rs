//! Searches for an order at read committed, snapshot isolation or serializability, and replays it.
//!
//! Most databases stay close to real time or to the order of each process. Assuming either leaves few choices, and an order
//! that is found under an assumption is still valid. So the stronger problems are tried first.

use super::level::{BaseLevel, Level};
use super::search::{Search, SearchBudget, SearchResult};
use super::{IsolationChecker, replay};
use crate::graph::{Edge, EdgeKind, Graph};
use crate::{CycleOrder, Outcome, StopReason};
use itertools::Itertools;
use rayon::prelude::*;

/// An extra constraint that a search assumes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Assumption {
    /// A transaction that writes starts after those that were acknowledged before its invocation.
    RealtimeForWriters,
    /// It commits after them, but its snapshot may be older.
    RealtimeForCommits,
    Nothing,
}

impl IsolationChecker<'_> {
    /// Searches with `effort` for an order of a problem that is stronger than `level`. Returns whether it found one.
    pub(super) fn try_stronger_problems(&mut self, level: Level, effort: u32) -> Result<bool, StopReason> {
        let mut attempts = Vec::new();
        for base in [level.base, BaseLevel::Serial] {
            let [realtime, session, plain] = [CycleOrder::Realtime, level.order.max(CycleOrder::Process), level.order]
                .map(|order| Level::new(base, order));
            attempts.push((realtime, Assumption::Nothing));
            if level.order != CycleOrder::Realtime && self.has_real_time() {
                attempts.push((plain, Assumption::RealtimeForWriters));
                attempts.extend((base == BaseLevel::Snapshot).then_some((plain, Assumption::RealtimeForCommits)));
            }
            attempts.extend([session, plain].map(|tried| (tried, Assumption::Nothing)));
            if base == BaseLevel::Serial || effort == 0 {
                break;
            }
        }
        for attempt in attempts.into_iter().dedup().filter(|&attempt| attempt != (level, Assumption::Nothing)) {
            if self.try_problem(attempt, effort)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Searches with `effort` for an order at a level under an assumption. Returns whether it found one.
    pub(super) fn try_problem(&mut self, attempt: (Level, Assumption), effort: u32) -> Result<bool, StopReason> {
        let (level, assumption) = attempt;
        if self.get_verdict(level).is_some()
            || self.failed_attempts.contains(&attempt)
            || self.dependencies.anomalies.iter().any(|anomaly| level.implies(anomaly.get_weakest_level()))
            || level.order == CycleOrder::Realtime && !self.has_real_time()
        {
            return Ok(false);
        }
        self.add_order(level.order);
        self.add_order(if assumption == Assumption::Nothing { level.order } else { CycleOrder::Realtime });
        match self.search_order(level, assumption, SearchBudget { effort, stops_at_contradiction: true })? {
            Some(SearchResult::Order(_)) => self.passed.push(level),
            Some(SearchResult::Contradictions(found)) if found.is_empty() => {}
            _ => self.failed_attempts.push(attempt),
        }
        Ok(self.passed.last() == Some(&level))
    }

    /// Searches for an order at `level`, and replays it if one is found. Returns `None` if the certain edges have a cycle.
    pub(super) fn search_order(
        &self,
        level: Level,
        assumption: Assumption,
        budget: SearchBudget,
    ) -> Result<Option<SearchResult>, StopReason> {
        let (transactions, dependencies) = (self.transactions, &self.dependencies);
        let chains = if level.base >= BaseLevel::Snapshot { &dependencies.chains[..] } else { &[] };
        let (edge_list, sources) = (&dependencies.edge_list, dependencies.list_source_choices(level));
        let has_choices = !chains.is_empty() || !sources.reads.is_empty();
        let ranks = if has_choices || assumption != Assumption::Nothing { self.estimate_ranks() } else { Vec::new() };
        let keeps = |edge: &Edge| match edge.kind {
            EdgeKind::Realtime if assumption != Assumption::Nothing => {
                edge.to >= edge_list.real_node_count || ranks[edge.to as usize] > 0
            }
            // Real time implies the order of each process.
            EdgeKind::Process => level.order == CycleOrder::Process,
            kind => level.implies(Level::from_edge_kind(kind)),
        };
        let graph = match assumption {
            Assumption::RealtimeForCommits => Graph::with_stale_snapshots(edge_list, keeps),
            _ => Graph::new(edge_list, level.base == BaseLevel::Snapshot, keeps),
        };
        let get_rank = |vertex: u32| {
            if ranks.is_empty() { vertex } else { ranks.get(graph.get_node(vertex) as usize).copied().unwrap_or(0) }
        };
        let Some(mut order) = graph.sort_topologically(get_rank) else { return Ok(None) };
        // Without times, sessions drift apart in the history's order, the further the longer it is. Their dependencies
        // do not, but ambiguous reads leave too few of those.
        if has_choices && sources.reads.is_empty() && level.order == CycleOrder::Process && !self.has_real_time() {
            let ranks = graph.rank_by_depth(&order);
            order = graph.sort_topologically(|vertex| ranks[vertex as usize]).expect("the graph has no cycle");
        }
        let result = match has_choices {
            true => Search::new(&graph, chains, sources, order).run(level.base, self.limits, budget)?,
            false => SearchResult::Order(order),
        };
        if let SearchResult::Order(order) = &result {
            assert!(
                replay::is_valid_order(transactions, &dependencies.is_committed, &graph, order, level),
                "the order that was found does not replay"
            );
        }
        Ok(Some(result))
    }

    /// Returns an estimate of when each transaction took effect. A read-only transaction gets 0, because reading early
    /// never adds a conflict. An indeterminate transaction is ranked just before the first transaction that depends on
    /// it.
    pub(super) fn estimate_ranks(&self) -> Vec<u32> {
        let (transactions, scale) = (self.transactions, self.transactions.history.text().len() / (1 << 30) + 1);
        let middle = |item: u32| {
            let operation = transactions.get_operation(item);
            (operation.offsets[0].midpoint(operation.acknowledged().map_or(operation.offsets[0], |end| end as usize))
                / scale) as u32
                + 1
        };
        let rank = |item: u32| match transactions.get_outcome(item) {
            Outcome::Ok if transactions.iter_steps(item).all(|(_, step)| step.get_written_value().is_none()) => 0,
            Outcome::Ok | Outcome::Fail => middle(item),
            Outcome::Info | Outcome::Unfinished => {
                if self.dependencies.is_committed[item as usize] {
                    u32::MAX
                } else {
                    1
                }
            }
        };
        let mut ranks: Vec<_> = (0..transactions.len() as u32).into_par_iter().map(rank).collect();
        for edge in self
            .dependencies
            .edge_list
            .edges
            .iter()
            .filter(|edge| edge.kind <= EdgeKind::Wr && transactions.get_outcome(edge.from) != Outcome::Ok)
        {
            ranks[edge.from as usize] = ranks[edge.from as usize].min(middle(edge.to).midpoint(middle(edge.from)));
        }
        ranks
    }
}
