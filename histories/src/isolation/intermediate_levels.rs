//! Checks the levels between read committed and snapshot isolation.

use super::attempts::Assumption;
use super::dependencies::{ChainRule, Dependencies};
use super::level::{BaseLevel, Guarantees, Level};
use super::parallel_snapshots::{Decision, SnapshotSearch};
use super::search::{Search, SearchBudget, SearchResult};
use super::visibility::{ForcedOrder, Visibility};
use super::{IsolationChecker, MAX_EXAMPLES, replay};
use crate::graph::{Edge, EdgeKind, EdgeList, Graph, NONE, PathFinder};
use crate::{Anomaly, AnomalyKind, CycleOrder, CycleShape, StopReason, Verdict};
use itertools::Itertools;

/// With more processes than this, finding a snapshot-isolated order is usually faster than computing vector clocks.
const MAX_CLOCK_PROCESSES: usize = 256;

/// The number of choices that a search for parallel snapshots may make at the lowest effort. It quadruples with each level.
const BASE_CHOICE_COUNT: usize = 16;

const CHOICE_REMARK: &str = "\nThat assumes one order of some writes. Every other order has such a cycle too.";

/// The result of checking a level.
pub(super) enum Finding {
    Valid,
    /// The number of violations, and examples. There may be none if the history is not even read committed.
    Violations(usize, Vec<Anomaly>),
    Undecided,
}

/// Returns a shortest cycle of each component of `graph` that has a cycle through an inferred edge.
fn find_cycles(graph: &Graph) -> Vec<Vec<Edge>> {
    let (components, mut paths) = (graph.find_components(), PathFinder::new(graph.vertex_count()));
    let get_components = |edge: &Edge| graph.get_endpoints(edge).map(|vertex| components[vertex as usize]);
    let inferred = graph.edge_list.edges.iter().filter(|edge| matches!(edge.kind, EdgeKind::Rw | EdgeKind::WwForced));
    let seeds = inferred
        .filter(|edge| get_components(edge).iter().all_equal())
        .copied()
        .sorted_by_key(get_components)
        .collect_vec();
    let by_component = seeds.chunk_by(|left, right| get_components(left) == get_components(right));
    by_component
        .map(|seeds| paths.find_shortest_cycle(graph, &components, seeds.iter().copied()))
        .sorted_by_key(Vec::len)
        .collect()
}

impl IsolationChecker<'_> {
    /// Searches with `effort` for a proof that `level` holds, or for its anomalies.
    pub(super) fn check_intermediate_level(&mut self, level: Level, effort: u32) -> Result<(), StopReason> {
        let has_search = level.has_any(Guarantees::NO_LOST_UPDATE | Guarantees::PREFIX);
        let has_many_paths = || {
            let processes = self.transactions.history.operations().iter().map(|operation| operation.process);
            level.order == CycleOrder::None || processes.collect::<foldhash::HashSet<_>>().len() > MAX_CLOCK_PROCESSES
        };
        let is_ambiguous = !self.dependencies.ambiguous_reads.is_empty();
        if self.get_verdict(level).is_none()
            && (has_search || is_ambiguous || level.has_any(Guarantees::TRANSITIVE) && has_many_paths())
        {
            self.try_snapshot_isolation(level.order, effort)?;
        }
        if self.get_verdict(level).is_some() {
            return Ok(());
        }
        self.add_order(level.order);
        let finding = if has_search && !level.has_any(Guarantees::NO_CONFLICT) {
            self.search_write_orders(level, effort)?
        } else {
            match self.check_observations(level, effort)? {
                Finding::Valid if is_ambiguous => self.enumerate_sources(level, effort)?,
                finding => finding,
            }
        };
        match finding {
            Finding::Valid => self.passed.push(level),
            Finding::Undecided => {}
            Finding::Violations(count, examples) => {
                let committed = Level::new(BaseLevel::Committed, level.order);
                if self.get_verdict(committed).is_none() {
                    self.decide_levels(&[committed])?;
                }
                if self.get_verdict(committed) == Some(Verdict::Valid) {
                    let (kind, example_count) = (examples[0].kind, examples.len());
                    examples.into_iter().for_each(|anomaly| self.add_anomaly(anomaly.kind, level, || anomaly));
                    *self.report.counts.entry(kind).or_default() += count - example_count;
                }
            }
        }
        Ok(())
    }

    /// Searches with `effort` for an order that satisfies snapshot isolation, which implies every intermediate level.
    fn try_snapshot_isolation(&mut self, order: CycleOrder, effort: u32) -> Result<(), StopReason> {
        if self.dependencies.rule != ChainRule::Snapshot {
            self.dependencies = Dependencies::from_versions(self.transactions, &self.keys, ChainRule::Snapshot);
            self.orders.clear();
        }
        let level = Level::new(BaseLevel::Snapshot, order);
        _ = self.try_stronger_problems(level, effort)? || self.try_problem((level, Assumption::Nothing), effort)?;
        Ok(())
    }

    /// Checks a level that depends on what each transaction observes. Ambiguous reads are ignored.
    pub(super) fn check_observations(&self, level: Level, effort: u32) -> Result<Finding, StopReason> {
        match level.has_any(Guarantees::NO_CONFLICT) {
            true => self.check_parallel_snapshots(level, effort),
            false => self.check_visibility(level),
        }
    }

    fn get_visibility(&self) -> Visibility<'_> {
        Visibility { transactions: self.transactions, keys: &self.keys, is_committed: &self.dependencies.is_committed }
    }

    /// Returns the edges that read committed has under `order`.
    fn copy_certain_edges(&self, order: CycleOrder) -> EdgeList {
        let is_certain =
            |edge: &&Edge| edge.kind <= EdgeKind::Wr || edge.kind == EdgeKind::Process && order == CycleOrder::Process;
        let edges = self.dependencies.edge_list.edges.iter().filter(is_certain).copied().collect();
        EdgeList { edges, ..EdgeList::new(self.transactions.len()) }
    }

    /// Checks a level under which the reads alone determine what each transaction observes.
    fn check_visibility(&self, level: Level) -> Result<Finding, StopReason> {
        let (visibility, mut edge_list) = (self.get_visibility(), self.copy_certain_edges(level.order));
        let has_sessions = level.order == CycleOrder::Process;
        let is_observation = |edge: &Edge| matches!(edge.kind, EdgeKind::Wr | EdgeKind::Process);
        let forced = if level.has_any(Guarantees::TRANSITIVE) {
            visibility.add_list_edges(&mut edge_list);
            let graph = Graph::new(&edge_list, false, is_observation);
            let Some(order) = graph.sort_topologically(|node| node) else {
                return Ok(Finding::Violations(0, Vec::new()));
            };
            visibility.find_transitive_orders(&graph, &order, has_sessions, self.limits)?
        } else {
            let mut forced = visibility.find_direct_orders(level.has_any(Guarantees::ATOMIC));
            forced.extend(has_sessions.then(|| visibility.find_session_orders()).into_iter().flatten());
            forced
        };
        edge_list.edges.extend(forced.iter().filter(|forced| forced.later != NONE).map(|forced| forced.to_edge()));
        if forced.iter().all(|forced| forced.later != NONE) && Graph::new(&edge_list, false, |_| true).is_acyclic() {
            return Ok(Finding::Valid);
        }
        if !level.has_any(Guarantees::TRANSITIVE) {
            visibility.add_list_edges(&mut edge_list);
        }
        let kind = if level.has_any(Guarantees::TRANSITIVE) || has_sessions {
            AnomalyKind::CausalityViolation
        } else {
            AnomalyKind::FracturedRead
        };
        Ok(self.explain_forced_orders((kind, level), &edge_list, &forced, is_observation))
    }

    fn check_parallel_snapshots(&self, level: Level, effort: u32) -> Result<Finding, StopReason> {
        let (edge_list, ranks) = (self.copy_certain_edges(level.order), self.estimate_ranks());
        let search = SnapshotSearch { visibility: &self.get_visibility(), edge_list, ranks, limits: self.limits };
        Ok(match search.run_search(BASE_CHOICE_COUNT.saturating_mul(4usize.saturating_pow(effort)))? {
            Decision::Valid => Finding::Valid,
            Decision::Undecided => Finding::Undecided,
            Decision::Invalid(edge_list, forced, has_choices) => {
                let kind = AnomalyKind::Cycle(CycleShape::GSingle, CycleOrder::None);
                match self.explain_forced_orders((kind, level), &edge_list, &forced, |_| true) {
                    Finding::Violations(_, mut examples) if has_choices => {
                        examples.truncate(1);
                        examples[0].explanation += CHOICE_REMARK;
                        Finding::Violations(1, examples)
                    }
                    finding => finding,
                }
            }
        })
    }

    /// Explains the `forced` orders that precede an initial version, or that close a cycle in `edge_list`. A transaction observes
    /// another through the edges that `is_observation` accepts.
    fn explain_forced_orders(
        &self,
        (kind, level): (AnomalyKind, Level),
        edge_list: &EdgeList,
        forced: &[ForcedOrder],
        is_observation: impl Fn(&Edge) -> bool,
    ) -> Finding {
        let (graph, mut paths) =
            (Graph::new(edge_list, false, is_observation), PathFinder::new(edge_list.node_count as usize));
        let mut find_path = |forced: &ForcedOrder| {
            // An order must not be explained by the orders that were inferred after it.
            let own_index = edge_list.edges.iter().position(|edge| *edge == forced.to_edge()).unwrap_or(usize::MAX);
            let is_earlier =
                |index: u32| (index as usize) < own_index || edge_list.edges[index as usize].kind != EdgeKind::WwForced;
            let list_arcs = |node| {
                graph
                    .get_arcs(node)
                    .iter()
                    .filter(|arc| is_earlier(arc.edge_index))
                    .map(|&arc| (arc, arc.to < edge_list.real_node_count))
            };
            let path = paths.find_path([forced.earlier, forced.reader], u32::MAX - 1, list_arcs).unwrap_or_default();
            let path =
                edge_list.contract_hubs(path.into_iter().map(|index| edge_list.edges[index as usize])).into_iter();
            let is_in_process = |edge: &Edge| edge.kind == EdgeKind::Process;
            path.coalesce(|first, next| {
                if is_in_process(&first) && is_in_process(&next) {
                    Ok(Edge { to: next.to, ..first })
                } else {
                    Err((first, next))
                }
            })
            .collect_vec()
        };
        let stale_reads =
            forced.iter().filter(|forced| forced.later == NONE).unique_by(|forced| forced.reader).collect_vec();
        let cycles = find_cycles(&Graph::new(edge_list, false, |_| true));
        let mut examples = Vec::new();
        for read in stale_reads.iter().take(MAX_EXAMPLES) {
            let mut cycle = find_path(read);
            cycle.push(Edge { from: read.reader, to: read.earlier, cause: read.key, kind: EdgeKind::Rw });
            examples.push(self.transactions.explain_observations((kind, level), &cycle, &[]));
        }
        for cycle in cycles.iter().take(MAX_EXAMPLES - examples.len()) {
            let causes = cycle.iter().filter_map(|edge| forced.iter().find(|forced| forced.to_edge() == *edge));
            let causes = causes.map(|forced| (*forced, find_path(forced))).collect_vec();
            examples.push(self.transactions.explain_observations((kind, level), cycle, &causes));
        }
        Finding::Violations(stale_reads.len() + cycles.len(), examples)
    }

    /// Checks cursor stability or prefix consistency, by a search for the order of each key's writes.
    fn search_write_orders(&self, level: Level, effort: u32) -> Result<Finding, StopReason> {
        let (transactions, is_prefix) = (self.transactions, level.has_any(Guarantees::PREFIX));
        let dependencies = Dependencies::from_versions(
            transactions,
            &self.keys,
            if is_prefix { ChainRule::Prefix } else { ChainRule::Cursor },
        );
        let Dependencies { edge_list, chains, is_committed, .. } = &dependencies;
        let graph =
            if is_prefix { Graph::with_overlapping_writers(edge_list) } else { Graph::new(edge_list, false, |_| true) };
        let classify = |cycle: &[Edge]| match cycle.iter().filter(|edge| edge.kind == EdgeKind::Rw).count() {
            _ if !is_prefix => AnomalyKind::LostUpdate,
            0 | 1 => AnomalyKind::CausalityViolation,
            _ => AnomalyKind::LongFork,
        };
        let ranks = self.estimate_ranks();
        let Some(order) =
            graph.sort_topologically(|vertex| ranks.get(graph.get_node(vertex) as usize).copied().unwrap_or(0))
        else {
            let cycles = find_cycles(&graph);
            let examples = cycles
                .iter()
                .take(MAX_EXAMPLES)
                .map(|cycle| Anomaly { kind: classify(cycle), ..transactions.explain_cycle(cycle, level) });
            return Ok(Finding::Violations(cycles.len(), examples.collect()));
        };
        let search = Search::new(&graph, chains, dependencies.list_source_choices(level), order);
        Ok(match search.run(level.base, self.limits, SearchBudget { effort, stops_at_contradiction: false })? {
            SearchResult::Order(order) => {
                assert!(
                    replay::is_valid_order(transactions, is_committed, &graph, &order, level),
                    "the order that was found does not replay"
                );
                Finding::Valid
            }
            SearchResult::Contradictions(found) if found.is_empty() => Finding::Undecided,
            SearchResult::Contradictions(mut found) => {
                found.iter_mut().for_each(|contradiction| contradiction.level = level);
                let examples = found
                    .iter()
                    .take(MAX_EXAMPLES)
                    .map(|found| Anomaly { kind: classify(&found.cycle), ..transactions.explain_contradiction(found) });
                Finding::Violations(found.len(), examples.collect())
            }
        })
    }
}
