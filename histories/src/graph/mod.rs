//! The dependency graph of transactions, or of a causal history's operations.
//!
//! The first nodes are *real*. The others are hubs, which connect many predecessors to many successors with few edges.
//! A hub represents an instant of real time, or the completion of all reads of a version.
//!
//! In a *split* graph, each real node has a start vertex and a commit vertex. An anti-dependency leads from a start to
//! a commit, and any other edge from a commit to a start. The cycles of a split graph are those with no two adjacent
//! anti-dependencies, which are the ones that snapshot isolation forbids.

mod cycles;

pub(crate) use cycles::PathFinder;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(crate) const NONE: u32 = u32::MAX;

/// The reason why one node precedes another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum EdgeKind {
    /// A read shows the two committed writes in this order.
    Ww,
    /// The writes are in this order if no read was dirty.
    WwIfClean,
    Wr,
    /// The writes are in this order under snapshot isolation or causal consistency.
    WwForced,
    Rw,
    Process,
    Realtime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Edge {
    pub from: u32,
    pub to: u32,
    /// The key that implies the edge. In a causal history, the cause is the read that implies the edge.
    pub cause: u32,
    pub kind: EdgeKind,
}

/// A list of edges, with the number of real nodes and of all nodes.
#[derive(Clone, Default)]
pub(crate) struct EdgeList {
    pub edges: Vec<Edge>,
    pub real_node_count: u32,
    pub node_count: u32,
}

/// A subset of an [`EdgeList`], as adjacency lists.
pub(crate) struct Graph<'a> {
    pub edge_list: &'a EdgeList,
    pub is_split: bool,
    /// The kinds of edge that order only the two commits.
    commit_edge_kinds: &'static [EdgeKind],
    starts: Vec<u32>,
    arcs: Vec<Adjacency>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Adjacency {
    pub to: u32,
    /// The index of the edge, or `NONE` for the arc from a start vertex to its own commit vertex.
    pub edge_index: u32,
}

impl EdgeList {
    pub fn new(real: usize) -> Self {
        EdgeList { edges: Vec::new(), real_node_count: real as u32, node_count: real as u32 }
    }

    pub fn add_hub(&mut self) -> u32 {
        self.node_count += 1;
        self.node_count - 1
    }

    #[inline]
    pub fn add_edge(&mut self, from: u32, to: u32, kind: EdgeKind, cause: u32) {
        self.edges.push(Edge { from, to, cause, kind });
    }

    /// Returns the edges of `path`, with each run of edges through hubs merged into one.
    pub fn contract_hubs(&self, path: impl IntoIterator<Item = Edge>) -> Vec<Edge> {
        let mut edges: Vec<Edge> = Vec::new();
        for edge in path {
            match edges.last_mut() {
                Some(last) if last.to >= self.real_node_count => last.to = edge.to,
                _ => edges.push(edge),
            }
        }
        // A cycle may begin at a hub.
        if edges.len() > 1 && edges[0].from >= self.real_node_count {
            edges[0].from = edges.pop().expect("there are several").from;
        }
        edges
    }
}

impl<'a> Graph<'a> {
    pub fn new(edge_list: &'a EdgeList, is_split: bool, keeps: impl Fn(&Edge) -> bool) -> Self {
        Graph::build_arcs(edge_list, is_split, &[], keeps)
    }

    /// Creates a split graph in which two writers of a key may be concurrent.
    pub fn with_overlapping_writers(edge_list: &'a EdgeList) -> Self {
        Graph::build_arcs(edge_list, true, &[EdgeKind::Ww, EdgeKind::WwIfClean, EdgeKind::WwForced], |_| true)
    }

    /// Creates a split graph in which real time orders the commits, but not the starts.
    pub fn with_stale_snapshots(edge_list: &'a EdgeList, keeps: impl Fn(&Edge) -> bool) -> Self {
        Graph::build_arcs(edge_list, true, &[EdgeKind::Realtime], keeps)
    }

    fn build_arcs(
        edge_list: &'a EdgeList,
        is_split: bool,
        commit_edge_kinds: &'static [EdgeKind],
        keeps: impl Fn(&Edge) -> bool,
    ) -> Self {
        let mut graph = Graph { edge_list, is_split, commit_edge_kinds, starts: Vec::new(), arcs: Vec::new() };
        let own = (0..if is_split { edge_list.real_node_count } else { 0 })
            .map(|node| ([node, graph.get_commit_vertex(node)], NONE));
        let all = edge_list
            .edges
            .iter()
            .zip(0..)
            .filter(|(edge_or_index, _)| keeps(edge_or_index))
            .map(|(edge_or_index, index)| (graph.get_endpoints(edge_or_index), index));
        let vertex_count = edge_list.node_count + if is_split { edge_list.real_node_count } else { 0 };
        (graph.starts, graph.arcs) = index_arcs(vertex_count as usize, own.chain(all));
        graph
    }

    /// Returns the graph with the same vertices, in which each arc leads the other way.
    pub fn reverse_arcs(&self) -> Self {
        let arcs = (0..self.vertex_count() as u32)
            .flat_map(|from| self.get_arcs(from).iter().map(move |arc| ([arc.to, from], arc.edge_index)));
        let (starts, arcs) = index_arcs(self.vertex_count(), arcs);
        Graph { starts, arcs, ..*self }
    }

    pub fn vertex_count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Returns the commit vertex of `node`. The start vertex has the same index as the node.
    #[inline]
    pub fn get_commit_vertex(&self, node: u32) -> u32 {
        if self.is_split && node < self.edge_list.real_node_count { self.edge_list.node_count + node } else { node }
    }

    #[inline]
    pub fn get_node(&self, vertex: u32) -> u32 {
        vertex.checked_sub(self.edge_list.node_count).unwrap_or(vertex)
    }

    /// Returns the source and target vertices of `edge`.
    #[inline]
    pub fn get_endpoints(&self, edge: &Edge) -> [u32; 2] {
        if edge.kind == EdgeKind::Rw {
            [edge.from, self.get_commit_vertex(edge.to)]
        } else if self.commit_edge_kinds.contains(&edge.kind) {
            [edge.from, edge.to].map(|node| self.get_commit_vertex(node))
        } else {
            [self.get_commit_vertex(edge.from), edge.to]
        }
    }

    #[inline]
    pub fn get_arcs(&self, vertex: u32) -> &[Adjacency] {
        &self.arcs[self.starts[vertex as usize] as usize..self.starts[vertex as usize + 1] as usize]
    }

    pub fn is_acyclic(&self) -> bool {
        self.sort_topologically(|vertex| vertex).is_some()
    }

    /// Returns a topological order of all vertices, or `None` if there is a cycle. Among the vertices that could come
    /// next, it takes the one with the lowest `rank`.
    pub fn sort_topologically(&self, rank: impl Fn(u32) -> u32) -> Option<Vec<u32>> {
        let mut in_degrees = vec![0u32; self.vertex_count()];
        self.arcs.iter().for_each(|arc| in_degrees[arc.to as usize] += 1);
        let entry = |vertex: u32| Reverse(u64::from(rank(vertex)) << 32 | u64::from(vertex));
        // Sorting the many vertices without predecessors keeps the heap small.
        let mut free: Vec<_> =
            (0..self.vertex_count() as u32).filter(|&vertex| in_degrees[vertex as usize] == 0).map(entry).collect();
        free.sort_unstable();
        let (mut freed, mut order) = (BinaryHeap::new(), Vec::with_capacity(self.vertex_count()));
        while let Some(Reverse(next)) = if free.last() > freed.peek() { free.pop() } else { freed.pop() } {
            order.push(next as u32);
            for arc in self.get_arcs(next as u32) {
                in_degrees[arc.to as usize] -= 1;
                if in_degrees[arc.to as usize] == 0 {
                    freed.push(entry(arc.to));
                }
            }
        }
        (order.len() == self.vertex_count()).then_some(order)
    }

    /// Ranks each real node midway between its earliest and its latest step in a schedule in which each takes one step.
    /// A hub gets 0. `order` must be a topological order.
    pub fn rank_by_depth(&self, order: &[u32]) -> Vec<u32> {
        let count_steps = |vertex: u32| u32::from(self.get_node(vertex) < self.edge_list.real_node_count);
        let (mut depths, mut heights) = (vec![0; order.len()], vec![0; order.len()]);
        for &vertex in order {
            let depth = depths[vertex as usize] + count_steps(vertex);
            self.get_arcs(vertex).iter().for_each(|arc| depths[arc.to as usize] = depth.max(depths[arc.to as usize]));
        }
        for &vertex in order.iter().rev() {
            let height = self.get_arcs(vertex).iter().map(|arc| heights[arc.to as usize]).max().unwrap_or(0);
            heights[vertex as usize] = height + count_steps(vertex);
        }
        let max_height = heights.iter().copied().max().unwrap_or(0);
        let get_rank = |vertex: u32| depths[vertex as usize] + max_height - heights[vertex as usize];
        (0..order.len() as u32).map(|vertex| count_steps(vertex) * get_rank(vertex)).collect()
    }
}

/// Groups `(ends, edge index)` items by their source. Returns where each vertex's arcs start, and the arcs.
fn index_arcs(vertex_count: usize, items: impl Iterator<Item = ([u32; 2], u32)> + Clone) -> (Vec<u32>, Vec<Adjacency>) {
    let mut starts = vec![0; vertex_count + 2];
    items.clone().for_each(|([from, _], _)| starts[from as usize + 2] += 1);
    (1..starts.len()).for_each(|vertex| starts[vertex] += starts[vertex - 1]);
    let mut arcs = vec![Adjacency::default(); starts.pop().unwrap_or(0) as usize];
    items.for_each(|([from, to], edge_index)| {
        arcs[starts[from as usize + 1] as usize] = Adjacency { to, edge_index };
        starts[from as usize + 1] += 1;
    });
    (starts, arcs)
}

/// Returns the index of each vertex in `order`.
pub(crate) fn invert_permutation(order: &[u32]) -> Vec<u32> {
    let mut positions = vec![0; order.len()];
    order.iter().zip(0..).for_each(|(&vertex, index)| positions[vertex as usize] = index);
    positions
}
