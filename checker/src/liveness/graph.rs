//! Builds the graph of a model's reachable states.

use super::GroupMask;
use crate::StopReason;
use crate::limits::LimitMonitor;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use std::hash::Hash;

/// The number of states that are processed between two polls of the limits.
pub(super) const STATES_PER_POLL: usize = 256;

/// The result of an action, or `None` if that is outside the boundary, and the action's groups.
pub(crate) type Successor<State> = (Option<State>, GroupMask);

/// A model whose actions belong to groups. `View` is the type on which its properties are evaluated.
pub(crate) trait GraphSource<View> {
    type State: Clone + Eq + Hash;

    fn list_initial_states(&mut self) -> Vec<Self::State>;

    /// Appends the result of every action in `state` to `successors`.
    fn expand_state(
        &mut self,
        state: &Self::State,
        successors: &mut Vec<Successor<Self::State>>,
    ) -> Result<(), StopReason>;

    /// Calls `evaluate` with the view of `state`.
    fn evaluate_state<T>(&self, state: &Self::State, evaluate: impl FnOnce(&View) -> T) -> T;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edge {
    pub target: u32,
    pub groups: GroupMask,
}

/// For each clause of the specification, a bit that says whether a state satisfies its trigger, and its goal.
#[derive(Clone, Copy, Default)]
pub(super) struct Conditions {
    pub triggers: u32,
    pub goals: u32,
}

impl Conditions {
    /// Returns the clauses whose goals are outstanding in this state, if `pending` were outstanding before it.
    pub fn update_pending(self, pending: u32) -> u32 {
        (pending | self.triggers) & !self.goals
    }
}

pub(super) struct Node {
    /// The index in `Graph::edges` after the node's last edge.
    edges_end: usize,
    pub enabled: GroupMask,
    pub conditions: Conditions,
}

/// The reachable states in breadth-first order, and the steps that change a state.
#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    edges: Vec<Edge>,
    pub initial_count: usize,
}

impl Graph {
    /// Explores `source`, and stores its states in `states`. `evaluate` gets each state, and whether it is initial.
    pub fn build<View, S: GraphSource<View>>(
        source: &mut S,
        states: &mut IndexSet<S::State, RandomState>,
        evaluate: impl Fn(&View, bool) -> Conditions,
        monitor: &LimitMonitor,
    ) -> Result<Graph, StopReason> {
        states.extend(source.list_initial_states());
        let mut graph = Graph { initial_count: states.len(), ..Graph::default() };
        let (mut successors, mut edges) = (Vec::new(), Vec::new());
        while let Some(state) = states.get_index(graph.nodes.len()).cloned() {
            if graph.nodes.len().is_multiple_of(STATES_PER_POLL) {
                monitor.poll_limits()?;
                monitor.report_progress(states.len() as u64, None);
            }
            source.expand_state(&state, &mut successors)?;
            if states.capacity() - states.len() < successors.len() {
                // Growing the table copies its indexes, of 9 bytes each, to one of twice the size.
                monitor.reserve_memory(states.len() as u64 * 21, || states.reserve(successors.len()))?;
            }
            let mut enabled = 0;
            for (next, groups) in successors.drain(..).filter(|(next, _)| next.as_ref() != Some(&state)) {
                enabled |= groups;
                edges.extend(next.map(|next| Edge { target: states.insert_full(next).0 as u32, groups }));
            }
            if states.len() >= (u32::MAX / 2) as usize {
                return Err(StopReason::Unsupported("liveness in more than 2^31 states"));
            }
            edges.sort_unstable();
            edges.dedup();
            graph.edges.append(&mut edges);
            let conditions =
                source.evaluate_state(&state, |view| evaluate(view, graph.nodes.len() < graph.initial_count));
            graph.nodes.push(Node { edges_end: graph.edges.len(), enabled, conditions });
        }
        Ok(graph)
    }

    #[inline]
    pub fn get_edges(&self, node: u32) -> &[Edge] {
        let start = node.checked_sub(1).map_or(0, |previous| self.nodes[previous as usize].edges_end);
        &self.edges[start..self.nodes[node as usize].edges_end]
    }
}
