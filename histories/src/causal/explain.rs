//! Classifies which session guarantee was violated, and describes the chain of reads and writes that proves it.

use super::{Access, CausalChecker, MAX_EXAMPLES};
use crate::graph::{Edge, EdgeKind, Graph, NONE, PathFinder};
use crate::{Anomaly, AnomalyKind, Outcome};
use itertools::Itertools;

impl CausalChecker<'_> {
    pub(super) fn get_line_number(&self, access: u32) -> usize {
        self.history.get_line_number(self.accesses[access as usize].operation.offsets[0])
    }

    pub(super) fn describe_access(&self, access: u32) -> String {
        let Access { key, ref value, is_write, operation, .. } = self.accesses[access as usize];
        let (key, citation) = (&self.keys[key as usize].0, self.history.cite_entry(operation.offsets[0]));
        let key = if self.report.independent {
            format!(" {} key {}", if is_write { "to" } else { "from" }, key.format_truncated())
        } else {
            String::new()
        };
        format!("the {} of {}{key} {citation}", if is_write { "write" } else { "read" }, value.format_truncated())
    }

    pub(super) fn add_anomaly(&mut self, kind: AnomalyKind, accesses: &[u32], explain: impl FnOnce(&Self) -> String) {
        let count = self.report.counts.entry(kind).or_default();
        *count += 1;
        if *count <= MAX_EXAMPLES {
            let shown = accesses
                .iter()
                .map(|&item| &self.accesses[item as usize])
                .unique_by(|access| access.operation.offsets[0]);
            let evidence =
                shown.map(|access| self.keys[access.key as usize].1.build_evidence(access.operation)).collect();
            self.report.anomalies.push(Anomaly::new(kind, explain(self), evidence));
        }
    }

    /// Merges consecutive session-order `edges`, and returns the accesses involved with a sentence for each edge.
    fn describe_path(&self, edges: &[Edge]) -> (Vec<u32>, String) {
        let joined = edges.iter().copied().coalesce(|item, next| match (item.kind, next.kind) {
            (EdgeKind::Process, EdgeKind::Process) => Ok(Edge { to: next.to, ..item }),
            _ => Err((item, next)),
        });
        let joined = joined.collect_vec();
        let sentence = |edge: &Edge| match (edge.kind, self.describe_access(edge.from), self.describe_access(edge.to)) {
            (EdgeKind::Process, from, to) => format!("In one session, {from} came before {to}.\n"),
            (EdgeKind::Wr, from, to) => format!("Then {to} saw {from}.\n"),
            (_, from, to) => {
                format!("Since {from} precedes {}, {to} must have replaced it.\n", self.describe_access(edge.cause))
            }
        };
        let accesses = joined.iter().flat_map(|edge| [edge.from, edge.to, edge.cause]).filter(|&item| item != NONE);
        (accesses.collect(), joined.iter().map(sentence).collect())
    }

    /// Adds the anomaly for a read that returned an overwritten value. `older` is the path from the observed write to
    /// the newer one, and `known` is the path from the newer write to the read.
    pub(super) fn add_session_violation(&mut self, write_order: &Edge, older: &[Edge], known: &[Edge]) {
        let [write, read] =
            [write_order.from, write_order.cause].map(|access| self.accesses[access as usize].operation);
        let kind = match (known.iter().filter(|edge| edge.kind == EdgeKind::Wr).count(), known[0].kind) {
            _ if write.process == read.process && write.outcome == Outcome::Ok => AnomalyKind::ReadYourWrites,
            (1, EdgeKind::Wr) => AnomalyKind::MonotonicReads,
            (_, EdgeKind::Wr) => AnomalyKind::WritesFollowReads,
            _ => AnomalyKind::MonotonicWrites,
        };
        let [(mut accesses, first), (more, second)] = [older, known].map(|edges| self.describe_path(edges));
        accesses.extend(more);
        self.add_anomaly(kind, &accesses, |this| {
            format!(
                "{first}{second}So that read should have seen {}, or a later one, and not what came before.",
                this.describe_access(write_order.from)
            )
        });
    }

    /// Adds an anomaly for each strongly connected component that has an edge of kind `seed`, except the `explained`
    /// components.
    pub(super) fn add_cycles(&mut self, graph: &Graph, seed: EdgeKind, kind: AnomalyKind, explained: &[u32]) {
        let (components, mut paths) = (graph.find_components(), PathFinder::new(graph.vertex_count()));
        let component = |edge: &Edge| components[edge.from as usize];
        let is_seed = |edge: &&Edge| {
            edge.kind == seed
                && component(edge) == components[edge.to as usize]
                && !explained.contains(&component(edge))
        };
        let seeds = graph.edge_list.edges.iter().filter(is_seed).copied().sorted_by_key(component).collect_vec();
        for seeds in seeds.chunk_by(|a, b| component(a) == component(b)) {
            let (accesses, sentences) =
                self.describe_path(&paths.find_shortest_cycle(graph, &components, seeds.iter().copied()));
            self.add_anomaly(kind, &accesses, |_| format!("{sentences}No one order of the writes has all that."));
        }
    }
}
