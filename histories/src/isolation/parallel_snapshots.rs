//! Decides parallel snapshot isolation, under which a transaction also observes the earlier writers of the keys that it writes.
//!
//! Each forced write order may force more. Once none does, the remaining orders are taken from one topological order. If that
//! violates the level, the search branches on one of the orders that it assumed.

use super::visibility::{ForcedOrder, Visibility};
use crate::graph::{self, Edge, EdgeKind, EdgeList, Graph, NONE, PathFinder};
use crate::{Limits, StopReason};
use itertools::Itertools;

/// The kind that marks an assumed write order. The graph has no real-time edges of its own.
const ASSUMED: EdgeKind = EdgeKind::Realtime;

pub(super) enum Decision {
    Valid,
    /// The edges and the forced orders of the first contradiction, and whether that depends on a choice.
    Invalid(EdgeList, Vec<ForcedOrder>, bool),
    /// The budget of choices was exhausted.
    Undecided,
}

pub(super) struct SnapshotSearch<'a> {
    pub visibility: &'a Visibility<'a>,
    pub edge_list: EdgeList,
    /// An estimate of when each transaction took effect.
    pub ranks: Vec<u32>,
    pub limits: &'a Limits,
}

impl SnapshotSearch<'_> {
    /// Adds the forced orders to the graph and to `forced`. Returns a topological order, or `None` if they contradict the graph.
    fn propagate_orders(&mut self, forced: &mut Vec<ForcedOrder>) -> Result<Option<Vec<u32>>, StopReason> {
        loop {
            let graph = Graph::new(&self.edge_list, false, |_| true);
            let Some(order) = graph.sort_topologically(|node| self.ranks[node as usize]) else { return Ok(None) };
            let found = self.visibility.find_transitive_orders(&graph, &order, false, self.limits)?;
            forced.extend(&found);
            if found.is_empty() || found.iter().any(|forced| forced.later == NONE) {
                return Ok(found.is_empty().then_some(order));
            }
            self.edge_list.edges.extend(found.into_iter().map(ForcedOrder::to_edge));
        }
    }

    /// Orders the writers of each key as in `order`. If that violates the level, returns an assumed order that the violation needs.
    fn find_doubtful_order(&mut self, order: &[u32]) -> Result<Option<Edge>, StopReason> {
        let (positions, edge_count) = (graph::invert_permutation(order), self.edge_list.edges.len());
        for key in 0..self.visibility.keys.len() as u32 {
            let writers = self.visibility.iter_writers(key).sorted_by_key(|&writer| positions[writer as usize]);
            writers.tuple_windows().for_each(|(earlier, later)| self.edge_list.add_edge(earlier, later, ASSUMED, key));
        }
        let (graph, edges) = (Graph::new(&self.edge_list, false, |_| true), &self.edge_list.edges);
        let violations = self.visibility.find_transitive_orders(&graph, order, false, self.limits)?;
        let doubtful = violations.iter().min_by_key(|forced| positions[forced.reader as usize]).map(|forced| {
            let is_assumed = |index: u32| index as usize >= edge_count;
            let list_arcs = |node| graph.get_arcs(node).iter().map(|&arc| (arc, is_assumed(arc.edge_index)));
            let path = PathFinder::new(order.len()).find_path([forced.earlier, forced.reader], u32::MAX - 1, list_arcs);
            let index =
                path.into_iter().flatten().find(|&index| is_assumed(index)).expect("the other edges force nothing new");
            Edge { kind: EdgeKind::WwForced, ..edges[index as usize] }
        });
        self.edge_list.edges.truncate(edge_count);
        Ok(doubtful)
    }

    /// Runs the search, with at most `max_choices` choices.
    pub fn run_search(mut self, max_choices: usize) -> Result<Decision, StopReason> {
        // For each choice whose opposite has not been tried, the number of edges before it and that opposite.
        let mut alternatives = Vec::new();
        let (mut forced, mut first_contradiction, mut choice_count) = (Vec::new(), None, 0);
        while choice_count <= max_choices {
            self.limits.check_limits(size_of_val(&forced[..]))?;
            if let Some(order) = self.propagate_orders(&mut forced)? {
                let Some(edge) = self.find_doubtful_order(&order)? else { return Ok(Decision::Valid) };
                alternatives.push((self.edge_list.edges.len(), forced.len(), edge));
                self.edge_list.edges.push(Edge { from: edge.to, to: edge.from, ..edge });
                choice_count += 1;
                continue;
            }
            let contradiction = first_contradiction
                .take()
                .unwrap_or_else(|| Decision::Invalid(self.edge_list.clone(), forced.clone(), choice_count > 0));
            let Some((edge_count, forced_count, edge)) = alternatives.pop() else { return Ok(contradiction) };
            first_contradiction = Some(contradiction);
            forced.truncate(forced_count);
            self.edge_list.edges.splice(edge_count.., [edge]);
        }
        Ok(Decision::Undecided)
    }
}
