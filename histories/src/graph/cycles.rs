//! Strongly connected components, and shortest paths.

use super::{Adjacency, Edge, Graph, NONE};
use std::collections::VecDeque;

impl Graph<'_> {
    /// Returns the id of each vertex's strongly connected component. This is Tarjan's algorithm with an explicit
    /// stack.
    pub fn find_components(&self) -> Vec<u32> {
        let (mut found, mut low, mut components) =
            (vec![0u32; self.vertex_count()], vec![0; self.vertex_count()], vec![NONE; self.vertex_count()]);
        let (mut open, mut path, mut count) = (Vec::new(), Vec::new(), 0);
        for root in 0..self.vertex_count() as u32 {
            path.extend((found[root as usize] == 0).then(|| (root, self.get_arcs(root).iter())));
            while let Some((vertex, arcs)) = path.last_mut() {
                let at = *vertex as usize;
                if found[at] == 0 {
                    count += 1;
                    (found[at], low[at]) = (count, count);
                    open.push(at);
                }
                match arcs.next().map(|arc| arc.to) {
                    Some(to) if found[to as usize] == 0 => path.push((to, self.get_arcs(to).iter())),
                    Some(to) if components[to as usize] == NONE => low[at] = low[at].min(found[to as usize]),
                    Some(_) => {}
                    None => {
                        path.pop();
                        path.last().inspect(|(parent, _)| low[*parent as usize] = low[*parent as usize].min(low[at]));
                        while let Some(member) =
                            open.pop_if(|member| low[at] == found[at] && found[*member] >= found[at])
                        {
                            components[member] = at as u32;
                        }
                    }
                }
            }
        }
        components
    }
}

/// A 0-1 breadth-first search for shortest paths, whose buffers are reused between searches.
pub(crate) struct PathFinder {
    /// For each vertex, `[search_id, cost, previous_vertex, edge_index]` from the last search that reached it.
    visits: Vec<[u32; 4]>,
    search_id: u32,
    queue: VecDeque<(u32, u32)>,
    /// The vertices that the last search reached.
    pub reached: Vec<u32>,
    /// The total number of vertices that all searches have reached.
    pub step_count: usize,
}

impl PathFinder {
    pub fn new(vertex_count: usize) -> Self {
        PathFinder {
            visits: vec![[0; 4]; vertex_count],
            search_id: 0,
            queue: VecDeque::new(),
            reached: Vec::new(),
            step_count: 0,
        }
    }

    /// Returns the edge indexes of a shortest path from `from` to `to` that costs at most `max_cost`. `next` returns
    /// the arcs of a vertex, each with a flag that is true if the arc costs 1.
    #[inline]
    pub fn find_path<I: Iterator<Item = (Adjacency, bool)>>(
        &mut self,
        [from, to]: [u32; 2],
        max_cost: u32,
        next: impl Fn(u32) -> I,
    ) -> Option<Vec<u32>> {
        if self.search_id == u32::MAX {
            *self = PathFinder { step_count: self.step_count, ..PathFinder::new(self.visits.len()) };
        }
        self.search_id += 1;
        self.visits[from as usize] = [self.search_id, 0, NONE, NONE];
        self.reached.clear();
        self.queue.clear();
        self.queue.push_back((from, 0));
        while let Some((vertex, cost)) = self.queue.pop_front() {
            if cost > self.visits[vertex as usize][1] {
                continue;
            }
            self.reached.push(vertex);
            self.step_count += 1;
            if vertex == to {
                let back = std::iter::successors(Some(self.visits[to as usize]), |&[_, _, before, _]| {
                    self.visits.get(before as usize).copied()
                });
                let mut edges: Vec<_> = back.map(|[.., edge]| edge).filter(|&edge| edge != NONE).collect();
                edges.reverse();
                return Some(edges);
            }
            next(vertex).for_each(|(arc, costs)| {
                let (mark, total) = (&mut self.visits[arc.to as usize], cost + u32::from(costs));
                if total <= max_cost && (mark[0] != self.search_id || total < mark[1]) {
                    *mark = [self.search_id, total, vertex, arc.edge_index];
                    if costs { self.queue.push_back((arc.to, total)) } else { self.queue.push_front((arc.to, total)) }
                }
            });
        }
        None
    }

    /// Returns the path with the fewest real nodes, if it has at most `max_cost` of them, using only vertices that
    /// `allows` accepts.
    pub fn find_shortest_path(
        &mut self,
        graph: &Graph,
        ends: [u32; 2],
        max_cost: u32,
        allows: impl Fn(u32) -> bool,
    ) -> Option<Vec<Edge>> {
        let is_step =
            |arc: &Adjacency| arc.edge_index != NONE && graph.get_node(arc.to) < graph.edge_list.real_node_count;
        let next = |vertex| graph.get_arcs(vertex).iter().filter(|arc| allows(arc.to)).map(|arc| (*arc, is_step(arc)));
        Some(
            self.find_path(ends, max_cost, next)?
                .into_iter()
                .map(|edge| graph.edge_list.edges[edge as usize])
                .collect(),
        )
    }

    /// Returns a shortest cycle through any of the edges `seeds`, which lie in one component. In a very large
    /// component, it tries only as many seeds as `MAX_WORK` allows.
    pub fn find_shortest_cycle(
        &mut self,
        graph: &Graph,
        components: &[u32],
        seeds: impl Iterator<Item = Edge>,
    ) -> Vec<Edge> {
        const MAX_WORK: usize = 200_000;
        let (mut best, until) = (Vec::new(), self.step_count + MAX_WORK);
        for seed in seeds {
            let ([from, to], max_cost) = (graph.get_endpoints(&seed), (best.len() as u32).wrapping_sub(1));
            let is_inside = |vertex: u32| components[vertex as usize] == components[from as usize];
            if let Some(path) = self.find_shortest_path(
                graph,
                [to, from],
                max_cost - u32::from(seed.to < graph.edge_list.real_node_count),
                is_inside,
            ) {
                best = graph.edge_list.contract_hubs([seed].into_iter().chain(path));
            }
            if best.len() <= 2 || self.step_count > until {
                break;
            }
        }
        best
    }
}
