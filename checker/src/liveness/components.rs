//! Finds the sets of states in which a fair behaviour can stay forever.
//!
//! A behaviour that visits every state and edge of a strongly connected component is the fairest one in it. If that
//! behaviour starves a weakly fair group, so does every other. If it starves a strongly fair group, a fair behaviour
//! must avoid the states that enable the group, so those are removed and the rest is decomposed again.

use super::fairness::{CycleSummary, FairnessMasks};
use super::graph::{Edge, Graph, STATES_PER_POLL};
use crate::StopReason;
use crate::limits::LimitMonitor;

/// The component of a node that is in no fair component.
pub(super) const NO_COMPONENT: u32 = 0;

const UNVISITED: u32 = 0;

/// The state of Tarjan's algorithm, which runs on one subgraph after another.
struct Decomposition<'a> {
    graph: &'a Graph,
    masks: FairnessMasks,
    monitor: &'a LimitMonitor<'a>,
    /// For each node, the id of its subgraph or of its fair component.
    components: Vec<u32>,
    last_id: u32,
    /// For each node, the lowest 1-based stack position that it is known to reach.
    low_links: Vec<u32>,
    /// The id and the nodes of each subgraph that has yet to be decomposed.
    subgraphs: Vec<(u32, Vec<u32>)>,
    visit_count: usize,
}

/// Returns, for each node, the id of its fair component in the subgraph of `nodes`, or [`NO_COMPONENT`].
pub(super) fn find_fair_components(
    graph: &Graph,
    nodes: Vec<u32>,
    masks: FairnessMasks,
    monitor: &LimitMonitor,
) -> Result<Vec<u32>, StopReason> {
    let (components, low_links) = (vec![NO_COMPONENT; graph.nodes.len()], vec![UNVISITED; graph.nodes.len()]);
    let mut decomposition = Decomposition {
        graph,
        masks,
        monitor,
        components,
        last_id: NO_COMPONENT,
        low_links,
        subgraphs: Vec::new(),
        visit_count: 0,
    };
    decomposition.add_subgraph(nodes);
    while let Some((id, nodes)) = decomposition.subgraphs.pop() {
        nodes.into_iter().try_for_each(|root| decomposition.search_from(root, id))?;
    }
    Ok(decomposition.components)
}

/// Returns whether a cycle in `component` may use `edge`.
pub(super) fn is_cycle_edge(edge: &Edge, components: &[u32], component: u32, masks: FairnessMasks) -> bool {
    edge.groups & masks.finite == 0 && components[edge.target as usize] == component
}

impl Decomposition<'_> {
    fn assign_new_id(&mut self, nodes: &[u32]) -> u32 {
        self.last_id += 1;
        for &node in nodes {
            (self.components[node as usize], self.low_links[node as usize]) = (self.last_id, UNVISITED);
        }
        self.last_id
    }

    fn add_subgraph(&mut self, nodes: Vec<u32>) {
        if !nodes.is_empty() {
            let id = self.assign_new_id(&nodes);
            self.subgraphs.push((id, nodes));
        }
    }

    /// Classifies every component of the subgraph `id` that `root` reaches. A classified node leaves that subgraph.
    fn search_from(&mut self, root: u32, id: u32) -> Result<(), StopReason> {
        let (graph, mut stack, mut frames) = (self.graph, Vec::new(), Vec::new());
        let mut next_node = Some(root).filter(|&root| self.components[root as usize] == id);
        loop {
            if let Some(node) = next_node.take() {
                self.visit_count += 1;
                if self.visit_count.is_multiple_of(STATES_PER_POLL) {
                    self.monitor.poll_limits()?;
                }
                stack.push(node);
                self.low_links[node as usize] = stack.len() as u32;
                frames.push((node, stack.len() as u32, graph.get_edges(node)));
            }
            let Some((node, position, edges)) = frames.last_mut() else { return Ok(()) };
            match edges.first() {
                Some(edge) if !is_cycle_edge(edge, &self.components, id, self.masks) => *edges = &edges[1..],
                // The edge is examined again after the search of its target.
                Some(edge) if self.low_links[edge.target as usize] == UNVISITED => next_node = Some(edge.target),
                Some(edge) => {
                    let reached = self.low_links[edge.target as usize];
                    self.low_links[*node as usize] = self.low_links[*node as usize].min(reached);
                    *edges = &edges[1..];
                }
                None => {
                    if self.low_links[*node as usize] == *position {
                        self.classify_component(&stack[*position as usize - 1..]);
                        stack.truncate(*position as usize - 1);
                    }
                    frames.pop();
                }
            }
        }
    }

    fn classify_component(&mut self, nodes: &[u32]) {
        let (id, graph, masks) = (self.assign_new_id(nodes), self.graph, self.masks);
        let summary = CycleSummary::from_states(nodes.iter().map(|&node| {
            let edges = graph.get_edges(node).iter().filter(|edge| is_cycle_edge(edge, &self.components, id, masks));
            (graph.nodes[node as usize].enabled, edges.fold(0, |taken, edge| taken | edge.groups))
        }));
        let starved = summary.find_starved_groups(masks);
        if starved != 0 {
            nodes.iter().for_each(|&node| self.components[node as usize] = NO_COMPONENT);
            let remaining = nodes.iter().copied().filter(|&node| graph.nodes[node as usize].enabled & starved == 0);
            self.add_subgraph(remaining.collect());
        }
    }
}
