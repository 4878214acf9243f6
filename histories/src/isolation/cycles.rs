//! Finds cycles of each kind among the certain edges.
//!
//! The graph is examined in layers, from the edges that the weakest level counts to all that the requested level
//! counts. An edge that lies on a cycle in one layer and in no lower layer is the seed of a new kind. Each component
//! with such seeds yields a shortest cycle through any of them.

use super::level::{BaseLevel, Level};
use crate::CycleOrder;
use crate::graph::{Edge, EdgeKind, EdgeList, Graph, NONE, PathFinder};
use itertools::Itertools;

/// For each layer: its base level, the last edge kind that it includes, and the edge kinds that seed its cycles.
const LAYERS: [(BaseLevel, EdgeKind, &[EdgeKind]); 5] = [
    (BaseLevel::Uncommitted, EdgeKind::Ww, &[EdgeKind::Ww]),
    (BaseLevel::Committed, EdgeKind::WwIfClean, &[EdgeKind::WwIfClean]),
    (BaseLevel::Committed, EdgeKind::Wr, &[EdgeKind::Wr]),
    (BaseLevel::Snapshot, EdgeKind::Rw, &[EdgeKind::Rw, EdgeKind::WwForced]),
    (BaseLevel::Serial, EdgeKind::Rw, &[EdgeKind::Rw]),
];

/// Returns cycles that `level` forbids, with their hubs contracted. The result is empty only if there is none.
pub(super) fn find_forbidden_cycles(edge_list: &EdgeList, level: Level) -> Vec<Vec<Edge>> {
    // Every cycle of a layer lies within one strongly connected component of the graph of all layers.
    let whole = Graph::new(edge_list, false, |edge| level.implies(Level::from_edge_kind(edge.kind))).find_components();
    let is_in_component = |edge: &&Edge| {
        whole[edge.from as usize] == whole[edge.to as usize] && level.implies(Level::from_edge_kind(edge.kind))
    };
    let edge_list = EdgeList { edges: edge_list.edges.iter().filter(is_in_component).copied().collect(), ..*edge_list };
    let (mut cycles, mut is_explained) = (Vec::new(), vec![false; edge_list.edges.len()]);
    let mut paths = PathFinder::new((edge_list.node_count + edge_list.real_node_count) as usize);
    let orders = [
        (CycleOrder::None, None),
        (CycleOrder::Process, Some(EdgeKind::Process)),
        (CycleOrder::Realtime, Some(EdgeKind::Realtime)),
    ];
    for ((order, ordering), (base, last, seeds)) in orders.into_iter().cartesian_product(LAYERS) {
        if !level.implies(Level::new(base, order)) {
            continue;
        }
        let graph = Graph::new(&edge_list, base == BaseLevel::Snapshot, |edge| {
            edge.kind <= last || Some(edge.kind) == ordering
        });
        let components = graph.find_components();
        let component = |edge: &Edge| {
            let [from, to] = graph.get_endpoints(edge).map(|vertex| components[vertex as usize]);
            if from == to { from } else { NONE }
        };
        let is_seed = |(edge, is_explained): &(&Edge, &mut bool)| {
            seeds.contains(&edge.kind) && !**is_explained && component(edge) != NONE
        };
        let found = edge_list
            .edges
            .iter()
            .zip(&mut is_explained)
            .filter(is_seed)
            .update(|(_, is_explained)| **is_explained = true);
        let found = found
            .map(|(&edge, _)| edge)
            .sorted_by_key(|edge| (component(edge), std::cmp::Reverse(edge.kind)))
            .collect_vec();
        for seeds in found.chunk_by(|a, b| component(a) == component(b)) {
            cycles.push(extract_simple_cycle(paths.find_shortest_cycle(&graph, &components, seeds.iter().copied())));
        }
    }
    let edges = |cycle: &Vec<Edge>| cycle.iter().map(|edge| (edge.from, edge.to, edge.kind)).sorted().collect_vec();
    cycles.into_iter().unique_by(edges).collect()
}

/// Reduces `cycle` to a simple cycle. A cycle in a split graph may visit a transaction's start and its commit
/// separately. It then consists of two cycles, one of which is forbidden on its own.
fn extract_simple_cycle(mut cycle: Vec<Edge>) -> Vec<Edge> {
    while let Some(twice) = cycle.iter().map(|edge| edge.from).duplicates().next() {
        let (first, second) =
            cycle.iter().positions(|edge| edge.from == twice).next_tuple().expect("it is there twice");
        let inner = cycle.drain(first..second).collect_vec();
        if Level::from_cycle(&inner).base <= Level::from_cycle(&cycle).base {
            cycle = inner;
        }
    }
    cycle
}
