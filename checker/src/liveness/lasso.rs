//! Finds a counterexample: a shortest prefix to a fair component, and a fair cycle in that component.

use super::components::{NO_COMPONENT, find_fair_components, is_cycle_edge};
use super::fairness::{CycleSummary, FairnessMasks};
use super::graph::{Edge, Graph};
use crate::limits::LimitMonitor;
use crate::{StopReason, Trace};
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use std::hash::Hash;

/// An upper estimate of the bytes per node that the decomposition and the path searches allocate.
const ANALYSIS_BYTES_PER_NODE: u64 = 64;

/// An infinite behaviour: a prefix, followed by a cycle that repeats forever.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lasso<State, Action> {
    /// The prefix and one iteration of the cycle. The last state equals the state at `cycle_start`.
    pub trace: Trace<State, Action>,
    /// The index of the cycle's first action. If it is the number of actions, the last state stutters forever.
    pub cycle_start: usize,
}

/// A lasso as edges of a graph. The first edge leads to the initial state.
pub(super) struct EdgeLasso {
    pub edges: Vec<Edge>,
    pub cycle_start: usize,
}

/// Returns the edges of a shortest path that begins with one of `first` and ends with an edge that satisfies `is_last`.
/// Each edge is paired with the vertex that it leads to.
fn find_shortest_path<V: Copy + Eq + Hash, I: Iterator<Item = (V, Edge)>>(
    first: impl Iterator<Item = (V, Edge)>,
    list_edges: impl Fn(V) -> I,
    is_last: impl Fn(V, Edge) -> bool,
    monitor: &LimitMonitor,
) -> Result<Option<Vec<Edge>>, StopReason> {
    let mut parents = IndexMap::<V, (Option<usize>, Edge), RandomState>::default();
    let (mut edges, mut parent) = (Vec::from_iter(first), None::<usize>);
    loop {
        for (vertex, edge) in edges.drain(..) {
            if is_last(vertex, edge) {
                let links = std::iter::successors(Some((parent, edge)), |(index, _)| index.map(|index| parents[index]));
                let mut path: Vec<_> = links.map(|(_, edge)| edge).collect();
                path.reverse();
                return Ok(Some(path));
            }
            parents.entry(vertex).or_insert((parent, edge));
        }
        let index = *parent.insert(parent.map_or(0, |index| index + 1));
        let Some((&vertex, _)) = parents.get_index(index) else { return Ok(None) };
        monitor.check_time()?;
        edges.extend(list_edges(vertex));
    }
}

/// Returns a fair lasso that satisfies the trigger of the clause with index `clause`, and from then on never its goal.
pub(super) fn find_lasso(
    graph: &Graph,
    clause: usize,
    masks: FairnessMasks,
    monitor: &LimitMonitor,
) -> Result<Option<EdgeLasso>, StopReason> {
    monitor.check_limits(graph.nodes.len() as u64 * ANALYSIS_BYTES_PER_NODE)?;
    let (bit, get_conditions) = (1 << clause, |node: u32| graph.nodes[node as usize].conditions);
    let unsatisfied = (0..graph.nodes.len() as u32).filter(|&node| get_conditions(node).goals & bit == 0);
    let components = find_fair_components(graph, unsatisfied.collect(), masks, monitor)?;
    if components.iter().all(|&component| component == NO_COMPONENT) {
        return Ok(None);
    }
    // A vertex is a node, and `bit` if the goal is outstanding there.
    let follow_edge =
        |pending, edge: Edge| ((edge.target, get_conditions(edge.target).update_pending(pending) & bit), edge);
    let prefix = find_shortest_path(
        (0..graph.initial_count as u32).map(|target| follow_edge(0, Edge { target, groups: 0 })),
        |(node, pending)| graph.get_edges(node).iter().map(move |&edge| follow_edge(pending, edge)),
        |(node, pending), _| pending != 0 && components[node as usize] != NO_COMPONENT,
        monitor,
    )?;
    let Some(mut edges) = prefix else { return Ok(None) };
    let cycle_start = edges.len() - 1;
    edges.extend(build_fair_cycle(graph, &components, edges[cycle_start].target, masks, monitor)?);
    Ok(Some(EdgeLasso { edges, cycle_start }))
}

/// Returns a fair cycle through `start`, within its component. The cycle is empty if `start` can stutter forever.
fn build_fair_cycle(
    graph: &Graph,
    components: &[u32],
    start: u32,
    masks: FairnessMasks,
    monitor: &LimitMonitor,
) -> Result<Vec<Edge>, StopReason> {
    let get_enabled = |node: u32| graph.nodes[node as usize].enabled;
    let list_edges = |node| {
        let edges = graph.get_edges(node).iter();
        let edges = edges.filter(|edge| is_cycle_edge(edge, components, components[start as usize], masks));
        edges.map(|&edge| (edge.target, edge))
    };
    let find_path = |from, is_last: &dyn Fn(u32, Edge) -> bool| {
        find_shortest_path(list_edges(from), list_edges, is_last, monitor)
            .map(|path| path.expect("a fair component is strongly connected, and starves no group"))
    };
    let mut cycle: Vec<Edge> = Vec::new();
    loop {
        let states = cycle.iter().map(|edge| (get_enabled(edge.target), edge.groups));
        let starved = CycleSummary::from_states(states.chain([(get_enabled(start), 0)])).find_starved_groups(masks);
        let end = cycle.last().map_or(start, |edge| edge.target);
        cycle.extend(match starved {
            0 if end == start => return Ok(cycle),
            0 => find_path(end, &|node, _| node == start)?,
            _ => find_path(end, &|node, edge| (edge.groups | !get_enabled(node) & masks.weak) & starved != 0)?,
        });
    }
}
