//! Keeps a topological order of a graph while edges are added to it and removed from it.

use crate::graph::{self, Adjacency, Graph, NONE, PathFinder};
use itertools::Itertools;

/// An edge that was added, as a node in the linked lists of the added edges of its two vertices.
struct AddedArc {
    /// The source and the target.
    ends: [u32; 2],
    /// The previous added edge that leaves the source, and that which enters the target.
    earlier: [u32; 2],
    /// Whether a shortest path avoids the edge if it can.
    is_costly: bool,
}

pub(super) struct DynamicOrder<'a> {
    graph: &'a Graph<'a>,
    /// The same graph with its arcs reversed, if a new edge moves both of its ends.
    reversed: Option<Graph<'a>>,
    pub vertices: Vec<u32>,
    pub positions: Vec<u32>,
    added_arcs: Vec<AddedArc>,
    /// For each vertex, the last added edge that leaves it, and the last that enters it.
    last_added_arcs: Vec<[u32; 2]>,
    paths: PathFinder,
}

impl<'a> DynamicOrder<'a> {
    /// Starts from the topological order `vertices`. A new edge moves only its target later, unless `moves_both_ends`. That
    /// reverses fewer pairs of vertices.
    pub fn new(graph: &'a Graph<'a>, vertices: Vec<u32>, moves_both_ends: bool) -> Self {
        DynamicOrder {
            graph,
            reversed: moves_both_ends.then(|| graph.reverse_arcs()),
            positions: graph::invert_permutation(&vertices),
            added_arcs: Vec::new(),
            last_added_arcs: vec![[NONE; 2]; vertices.len()],
            paths: PathFinder::new(vertices.len()),
            vertices,
        }
    }

    /// Returns the number of basic operations so far.
    pub fn get_work(&self) -> usize {
        self.paths.step_count
    }

    #[inline]
    pub fn add_work(&mut self, work: usize) {
        self.paths.step_count += work;
    }

    /// Searches from `from` for `to`, through vertices at `positions`. It follows the edges backwards if `DIRECTION` is 1.
    fn search_paths<const DIRECTION: usize>(
        &mut self,
        [from, to]: [u32; 2],
        [first, last]: [u32; 2],
    ) -> Option<Vec<u32>> {
        let graph = self.reversed.as_ref().filter(|_| DIRECTION == 1).unwrap_or(self.graph);
        let (positions, added_arcs, last_added_arcs) =
            (&self.positions[..], &self.added_arcs[..], &self.last_added_arcs[..]);
        let first_added_index = graph.edge_list.edges.len() as u32;
        let list_arcs = move |vertex: u32| {
            let get_arc = move |index: u32| Some((index, added_arcs.get(index as usize)?));
            let added = std::iter::successors(get_arc(last_added_arcs[vertex as usize][DIRECTION]), move |(_, arc)| {
                get_arc(arc.earlier[DIRECTION])
            });
            let added = added.map(move |(index, arc)| {
                (Adjacency { to: arc.ends[1 - DIRECTION], edge_index: first_added_index + index }, arc.is_costly)
            });
            let arcs = graph.get_arcs(vertex).iter().map(|&arc| (arc, false)).chain(added);
            arcs.filter(move |(arc, _)| (first..=last).contains(&positions[arc.to as usize]))
        };
        self.paths.step_count += graph.get_arcs(from).len() / 16;
        self.paths.find_path([from, to], u32::MAX - 1, list_arcs)
    }

    /// Returns the edge indexes of a path from `from` to `to`, with the fewest costly edges. The indexes of the added edges
    /// follow those of the graph's.
    pub fn find_path(&mut self, [from, to]: [u32; 2]) -> Option<Vec<u32>> {
        let range = [from, to].map(|vertex| self.positions[vertex as usize]);
        (range[0] < range[1]).then(|| self.search_paths::<0>([from, to], range))?
    }

    /// Adds an edge that closes no cycle. Returns the vertices that had to move, in their order.
    pub fn add_edge(&mut self, ends @ [from, to]: [u32; 2], is_costly: bool) -> Vec<u32> {
        let [end, start] = ends.map(|vertex| self.positions[vertex as usize]);
        let mut moved = Vec::new();
        if start < end {
            // The ancestors of `from` after the middle, and the descendants of `to` up to it, meet in the middle.
            let middle = if self.reversed.is_some() { start.midpoint(end) } else { end };
            if middle < end {
                self.search_paths::<1>([from, NONE], [middle + 1, end]);
                moved.extend(&self.paths.reached);
            }
            moved.sort_unstable_by_key(|&vertex| self.positions[vertex as usize]);
            let ancestor_count = moved.len();
            self.search_paths::<0>([to, NONE], [start, middle]);
            moved.extend(&self.paths.reached);
            moved[ancestor_count..].sort_unstable_by_key(|&vertex| self.positions[vertex as usize]);
            moved.iter().for_each(|&vertex| self.positions[vertex as usize] = NONE);
            let iter_others = |range: std::ops::Range<u32>| {
                let vertices = self.vertices[range.start as usize..range.end as usize].iter();
                vertices.filter(|&&vertex| self.positions[vertex as usize] != NONE)
            };
            let vertices = iter_others(start..middle + 1).chain(&moved).chain(iter_others(middle + 1..end + 1));
            for (vertex, position) in vertices.copied().collect_vec().into_iter().zip(start..) {
                (self.vertices[position as usize], self.positions[vertex as usize]) = (vertex, position);
            }
            self.paths.step_count += (end - start) as usize / 8;
        }
        let index = self.added_arcs.len() as u32;
        let earlier = [0, 1].map(|side| std::mem::replace(&mut self.last_added_arcs[ends[side] as usize][side], index));
        self.added_arcs.push(AddedArc { ends, earlier, is_costly });
        moved
    }

    /// Removes the added edge at `index`. The order stays valid.
    pub fn remove_edge(&mut self, index: u32) {
        let AddedArc { ends, earlier, .. } = self.added_arcs[index as usize];
        for side in [0, 1] {
            let mut link = self.last_added_arcs[ends[side] as usize][side];
            if link == index {
                self.last_added_arcs[ends[side] as usize][side] = earlier[side];
                continue;
            }
            while self.added_arcs[link as usize].earlier[side] != index {
                link = self.added_arcs[link as usize].earlier[side];
            }
            self.added_arcs[link as usize].earlier[side] = earlier[side];
        }
    }
}
