//! Orders each key's chains so that the graph stays acyclic, or proves that no such order exists.
//!
//! The search maintains one topological order of all vertices, starting close to the history's order. Where two chains
//! of a key overlap in it, one must go first. If one direction closes a cycle, the other is *forced*, and its edges
//! may force more. If neither does, the search makes a choice. If both do, it undoes the latest choice that those
//! cycles depend on, and forces the opposite. The other choices stay (Ginsberg, *Dynamic Backtracking*, JAIR 1993). If they depend on no choice, the cycles are the proof. Removing
//! edges keeps the order valid, so little work is lost. `sources` makes the choices for ambiguous reads in the same way.

mod order;
mod sources;
mod stale_keys;

use super::repeated_values::SourceChoices;

use super::dependencies::Chain;
use super::level::{BaseLevel, Level};
use crate::graph::{self, Edge, EdgeKind, Graph, NONE};
use crate::{Limits, StopReason};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use order::DynamicOrder;
use smallvec::SmallVec;
use stale_keys::StaleKeys;
use std::ops::Range;
use std::rc::Rc;

/// The number of steps between two checks of the limits.
const STEPS_PER_LIMIT_CHECK: usize = 1 << 16;

/// The work budget for each vertex at the lowest effort. An ambiguous read counts as two. The budget quadruples with each level of effort.
const WORK_PER_VERTEX: usize = 300;
/// The constant part of that budget.
const MIN_WORK: usize = 2_000_000;

/// One answer to a question that the search has to decide. The indexes of reads are those of [`SourceChoices`].
#[derive(Clone, Copy)]
enum Literal {
    /// The first chain precedes the second.
    ChainOrder([u32; 2]),
    /// Whether `read` observed `writer`.
    Source { read: u32, writer: u32, holds: bool },
    /// Whether `other` wrote the key before `writer`, which `read` observed. Otherwise it did so after the read.
    OtherWrite { read: u32, writer: u32, other: u32, is_earlier: bool },
}

/// What a conflict or an assignment depends on.
#[derive(Clone, Default)]
struct Cause {
    /// The trail indexes of the choices, in ascending order.
    choices: Vec<u32>,
    /// The weakest level under which it holds.
    level: Level,
    /// If it involves an ambiguous read, a cycle that one choice of sources has.
    example: Option<Rc<[Edge]>>,
}

/// The reason why a literal cannot hold.
#[derive(Clone, Default)]
struct Conflict {
    cause: Cause,
    /// The edges of the cycle, or none if the conflict was derived from others.
    cycle: Vec<CycleEdge>,
}

/// An edge of a conflict's cycle.
#[derive(Clone, Copy)]
struct CycleEdge {
    edge: Edge,
    /// The index in `Search::facts` of the chain order that created the edge, or `NONE`.
    fact: u32,
}

/// An entry of the trail.
struct Assignment {
    literal: Literal,
    cause: Cause,
    fact: u32,
    /// The indexes of its edges among the added edges.
    edges: Range<u32>,
}

/// A question for which both answers close a cycle.
pub(super) struct Contradiction {
    pub level: Level,
    pub cycle: Vec<Edge>,
    /// Each forced write order in `cycle`, with the cycle that the opposite order closes, if that is a single cycle.
    pub forced: Vec<([Chain; 2], Vec<Edge>)>,
    /// Whether `cycle` assumes the source of an ambiguous read.
    pub is_ambiguous: bool,
}

/// The amount of work after which a search stops without a result.
#[derive(Clone, Copy)]
pub(super) struct SearchBudget {
    pub effort: u32,
    /// Whether one contradiction is enough. Otherwise the search continues briefly, to find more.
    pub stops_at_contradiction: bool,
}

pub(super) enum SearchResult {
    /// A topological order of all vertices.
    Order(Vec<u32>),
    /// The contradictions that were found. The list is empty only if the budget was exhausted.
    Contradictions(Vec<Contradiction>),
}

pub(super) struct Search<'a> {
    graph: &'a Graph<'a>,
    chains: &'a [Chain],
    order: DynamicOrder<'a>,
    /// All chains, with each key's chains in their currently assumed order. `ranks` has each chain's index in this
    /// list.
    chain_order: Vec<u32>,
    ranks: Vec<u32>,
    /// The chains that must be compared with their neighbours in `chain_order`.
    dirty: Vec<u32>,
    is_dirty: Vec<bool>,
    /// For each node, the head of a linked list in `bounded` of the chains that it delimits. An item is `[chain,
    /// next_index]`.
    bounds: Vec<u32>,
    bounded: Vec<[u32; 2]>,
    /// All assignments so far. One that has been undone is `None`.
    trail: Vec<Option<Assignment>>,
    /// For each choice that holds, the trail indexes of the assignments that depend on it, which may have been undone.
    dependents: HashMap<u32, Vec<u32>>,
    /// Each edge that was added, with the trail index of its assignment.
    added_edges: Vec<(Edge, u32)>,
    /// The orders that depend on no choice, each with the cycle that the opposite order closes.
    facts: Vec<([u32; 2], Vec<Edge>)>,
    /// The pairs that have no valid order. They are skipped, so that further contradictions can be found.
    contradictory_pairs: HashSet<[u32; 2]>,
    contradictions: Vec<Contradiction>,
    /// The weakest level that the search's own inferences need.
    base_level: Level,
    sources: SourceChoices<'a>,
    /// For each ambiguous read, the trail index of its source, or `NONE`.
    source_assignments: Vec<u32>,
    /// The trail index of each `[read, writer]` that is excluded.
    exclusions: HashMap<[u32; 2], u32>,
    /// The ambiguous reads that the order did not satisfy when they were last checked, the earliest last.
    wrong_reads: Vec<u32>,
    stale_keys: StaleKeys,
    contradictory_reads: HashSet<u32>,
}

impl Literal {
    fn negate(self) -> Literal {
        match self {
            Literal::ChainOrder([first, second]) => Literal::ChainOrder([second, first]),
            Literal::Source { read, writer, holds } => Literal::Source { read, writer, holds: !holds },
            Literal::OtherWrite { read, writer, other, is_earlier } => {
                Literal::OtherWrite { read, writer, other, is_earlier: !is_earlier }
            }
        }
    }
}

impl Conflict {
    fn merge_cause(&mut self, other: &Cause) {
        let cause = &mut self.cause;
        if !other.choices.is_empty() {
            cause.choices = cause.choices.iter().merge(&other.choices).dedup().copied().collect();
        }
        (cause.level, cause.example) = (cause.level.join(other.level), cause.example.take().or(other.example.clone()));
    }
}

impl<'a> Search<'a> {
    /// Creates a search that starts from `order`, which must be a topological order of `graph`.
    pub fn new(graph: &'a Graph<'a>, chains: &'a [Chain], sources: SourceChoices<'a>, order: Vec<u32>) -> Self {
        let order = DynamicOrder::new(graph, order, !sources.reads.is_empty());
        let positions = &order.positions;
        let begins = |&chain: &u32| positions[graph.get_commit_vertex(chains[chain as usize].head) as usize];
        let mut chain_order = (0..chains.len() as u32).collect_vec();
        chain_order
            .chunk_by_mut(|&a, &b| chains[a as usize].key == chains[b as usize].key)
            .for_each(|key| key.sort_by_key(begins));
        let mut dirty = chain_order.clone();
        dirty.sort_by_cached_key(|chain| std::cmp::Reverse(begins(chain)));
        let (mut bounds, mut bounded) = (vec![NONE; graph.edge_list.node_count as usize], Vec::new());
        for (chain, number) in chains.iter().zip(0..) {
            for node in [chain.head, chain.tail, chain.readers].into_iter().dedup().filter(|&node| node != NONE) {
                let next = std::mem::replace(&mut bounds[node as usize], bounded.len() as u32);
                bounded.push([number, next]);
            }
        }
        Search {
            graph,
            chains,
            order,
            ranks: graph::invert_permutation(&chain_order),
            chain_order,
            dirty,
            is_dirty: vec![true; chains.len()],
            bounds,
            bounded,
            trail: Vec::new(),
            dependents: HashMap::default(),
            added_edges: Vec::new(),
            facts: Vec::new(),
            contradictory_pairs: HashSet::default(),
            contradictions: Vec::new(),
            base_level: Level::default(),
            source_assignments: vec![NONE; sources.reads.len()],
            stale_keys: StaleKeys::new(&sources, graph.edge_list.node_count as usize),
            sources,
            exclusions: HashMap::default(),
            wrong_reads: Vec::new(),
            contradictory_reads: HashSet::default(),
        }
    }

    /// Runs the search at a level with the given `base`.
    pub fn run(mut self, base: BaseLevel, limits: &Limits, budget: SearchBudget) -> Result<SearchResult, StopReason> {
        self.base_level = Level::from_base(base.min(BaseLevel::Snapshot));
        let (base_work, mut next_limit_check) =
            (MIN_WORK + WORK_PER_VERTEX * (self.order.vertices.len() + 2 * self.sources.reads.len()), 0);
        let mut until = base_work.saturating_mul(4usize.saturating_pow(budget.effort));
        loop {
            if let Some(chain) = self.dirty.pop() {
                self.is_dirty[chain as usize] = false;
                let rank = self.ranks[chain as usize] as usize;
                for rank in [rank.wrapping_sub(1), rank] {
                    self.compare_neighbours(rank);
                }
            } else if let Some(&read) = self.wrong_reads.last() {
                if !self.repair_read(read) {
                    self.wrong_reads.pop();
                }
            } else if !self.queue_wrong_reads() {
                break;
            }
            self.order.add_work(1);
            if !self.contradictions.is_empty() {
                until =
                    until.min(if budget.stops_at_contradiction { 0 } else { self.order.get_work() + base_work / 10 });
            }
            if self.order.get_work() > until {
                return Ok(SearchResult::Contradictions(self.contradictions));
            } else if self.order.get_work() > next_limit_check {
                next_limit_check = self.order.get_work() + STEPS_PER_LIMIT_CHECK;
                match limits.check_limits(200 * (self.trail.len() + self.facts.len())) {
                    Err(stop) if self.contradictions.is_empty() => return Err(stop),
                    Err(_) => break,
                    Ok(()) => {}
                }
            }
        }
        Ok(if self.contradictions.is_empty() {
            SearchResult::Order(self.order.vertices)
        } else {
            SearchResult::Contradictions(self.contradictions)
        })
    }

    fn mark_dirty(&mut self, chain: u32) {
        if !std::mem::replace(&mut self.is_dirty[chain as usize], true) {
            self.dirty.push(chain);
        }
    }

    /// Returns the edges that put `pair[0]` before `pair[1]`. In a graph that is not split, readers already follow
    /// their writer.
    #[inline]
    fn list_order_edges(&self, pair: [u32; 2]) -> impl Iterator<Item = Edge> + use<> {
        let [Chain { key, tail, readers, .. }, Chain { head, .. }] = pair.map(|chain| self.chains[chain as usize]);
        let writes = (self.graph.is_split || readers == NONE).then_some((tail, EdgeKind::WwForced));
        let both = (readers != NONE).then_some((readers, EdgeKind::Rw)).into_iter().chain(writes);
        both.map(move |(from, kind)| Edge { from, to: head, cause: key, kind })
    }

    /// Returns the edges that `literal` adds.
    fn list_edges(&self, literal: Literal) -> SmallVec<Edge, 2> {
        let build_edge =
            |read: u32, from, to, kind| Edge { from, to, cause: self.sources.reads[read as usize].0.key, kind };
        let get_reader = |read: u32| self.sources.reads[read as usize].0.reader;
        SmallVec::from([match literal {
            Literal::ChainOrder(pair) => return self.list_order_edges(pair).collect(),
            Literal::Source { writer, holds, .. } if writer == NONE || !holds => return SmallVec::new(),
            Literal::Source { read, writer, .. } => build_edge(read, writer, get_reader(read), self.sources.edge_kind),
            Literal::OtherWrite { read, writer, other, is_earlier: true } => {
                build_edge(read, other, writer, EdgeKind::WwForced)
            }
            Literal::OtherWrite { read, other, .. } => build_edge(read, get_reader(read), other, EdgeKind::Rw),
        }])
    }

    /// Returns the number of positions by which the current order violates `pair`, which is negative if the order
    /// satisfies `pair`.
    #[inline]
    fn measure_overlap(&self, pair: [u32; 2]) -> i64 {
        let positions = self
            .list_order_edges(pair)
            .map(|edge| self.graph.get_endpoints(&edge).map(|vertex| i64::from(self.order.positions[vertex as usize])));
        positions.map(|[from, to]| from - to).max().unwrap_or(0)
    }

    /// Resolves any overlap between the chains at `rank` and `rank + 1` in `chain_order`.
    #[inline]
    fn compare_neighbours(&mut self, rank: usize) {
        let Some(&[a, b]) = self.chain_order.get(rank..).and_then(|rest| rest.first_chunk()) else { return };
        if self.chains[a as usize].key != self.chains[b as usize].key || self.measure_overlap([a, b]) < 0 {
            return;
        }
        if self.measure_overlap([b, a]) < 0 {
            self.chain_order.swap(rank, rank + 1);
            self.ranks.swap(a as usize, b as usize);
        } else if self.contradictory_pairs.contains(&[a.min(b), a.max(b)]) {
            return;
        } else {
            let pair = if self.measure_overlap([a, b]) <= self.measure_overlap([b, a]) { [a, b] } else { [b, a] };
            self.resolve_literal(Literal::ChainOrder(pair));
        }
        self.mark_dirty(a);
        self.mark_dirty(b);
    }

    fn get_assignment(&self, index: u32) -> &Assignment {
        self.trail[index as usize].as_ref().expect("nothing refers to an assignment that was undone")
    }

    /// Returns why `literal` cannot hold, if it cannot.
    fn find_conflict(&mut self, literal: Literal) -> Option<Conflict> {
        match literal {
            Literal::Source { read, writer, holds: false } => return self.find_exclusion_conflict(read, writer),
            Literal::OtherWrite { writer: NONE, is_earlier: true, .. } => return Some(Conflict::default()),
            _ => {}
        }
        let edge_list = self.graph.edge_list;
        let (edge, path) = self.list_edges(literal).into_iter().find_map(|edge| {
            let [from, to] = self.graph.get_endpoints(&edge);
            Some((edge, self.order.find_path([to, from])?))
        })?;
        let mut conflict = Conflict { cause: Cause { level: self.base_level, ..Cause::default() }, cycle: Vec::new() };
        let mut is_ambiguous = !matches!(literal, Literal::ChainOrder(_));
        for index in path {
            let step = match (index as usize).checked_sub(edge_list.edges.len()) {
                None => CycleEdge { edge: edge_list.edges[index as usize], fact: NONE },
                Some(index) => {
                    let assignment = self.get_assignment(self.added_edges[index].1);
                    conflict.merge_cause(&assignment.cause);
                    is_ambiguous |= !matches!(assignment.literal, Literal::ChainOrder(_));
                    CycleEdge { edge: self.added_edges[index].0, fact: assignment.fact }
                }
            };
            conflict.cycle.push(step);
        }
        conflict.cycle.push(CycleEdge { edge, fact: NONE });
        let cycle = self.contract_cycle(&conflict);
        conflict.cause.level = conflict.cause.level.join(Level::from_cycle(&cycle));
        conflict.cause.example = is_ambiguous.then(|| cycle.into()).or(conflict.cause.example);
        Some(conflict)
    }

    fn contract_cycle(&self, conflict: &Conflict) -> Vec<Edge> {
        self.graph.edge_list.contract_hubs(conflict.cycle.iter().map(|step| step.edge))
    }

    /// Assigns `literal`, or its negation if it has a conflict. If both have one, it revises a choice.
    fn resolve_literal(&mut self, mut literal: Literal) {
        let mut conflict = self.find_conflict(literal);
        loop {
            let mut conflicts = [conflict, self.find_conflict(literal.negate())];
            // The question about another write arises only from the choice of the read's source.
            if let Literal::OtherWrite { read, .. } = literal {
                let premise = &self.get_assignment(self.source_assignments[read as usize]).cause;
                conflicts.iter_mut().flatten().for_each(|conflict| conflict.merge_cause(premise));
            }
            let [first, other] = match conflicts {
                [None, conflict] => return self.assign_literal(literal, conflict),
                [conflict, None] => return self.assign_literal(literal.negate(), conflict),
                [Some(first), Some(other)] => [first, other],
            };
            let mut both = Conflict { cause: first.cause.clone(), cycle: Vec::new() };
            both.merge_cause(&other.cause);
            let Some(choice) = both.cause.choices.pop() else {
                return self.record_contradiction(literal, [first, other], both.cause);
            };
            if let Literal::ChainOrder(pair) = literal {
                pair.into_iter().for_each(|chain| self.mark_dirty(chain));
            }
            (literal, conflict) = (self.undo_choice(choice), Some(both));
        }
    }

    /// Assigns `literal`. It is forced if its negation has a `conflict`, and is a choice otherwise.
    fn assign_literal(&mut self, literal: Literal, conflict: Option<Conflict>) {
        let mut fact = NONE;
        if let (Literal::ChainOrder(pair), Some(conflict)) = (literal, &conflict)
            && conflict.cause.choices.is_empty()
        {
            fact = self.facts.len() as u32;
            self.facts.push((pair, self.contract_cycle(conflict)));
        }
        let index = self.trail.len() as u32;
        let cause =
            conflict.map_or_else(|| Cause { choices: vec![index], ..Cause::default() }, |conflict| conflict.cause);
        let premise = match literal {
            Literal::OtherWrite { read, .. } => {
                &self.get_assignment(self.source_assignments[read as usize]).cause.choices[..]
            }
            _ => &[],
        };
        for choice in cause.choices.iter().merge(premise).dedup().copied().collect_vec() {
            self.dependents.entry(choice).or_default().push(index);
        }
        let first_edge = self.added_edges.len() as u32;
        for edge in self.list_edges(literal) {
            self.added_edges.push((edge, index));
            for vertex in
                self.order.add_edge(self.graph.get_endpoints(&edge), !cause.choices.is_empty()).into_iter().rev()
            {
                let node = self.graph.get_node(vertex);
                self.stale_keys.record_move(node);
                let mut index = self.bounds[node as usize];
                while let Some(&[chain, next]) = self.bounded.get(index as usize) {
                    self.mark_dirty(chain);
                    index = next;
                }
            }
        }
        match literal {
            Literal::Source { read, holds: true, .. } => self.source_assignments[read as usize] = index,
            Literal::Source { read, writer, .. } => _ = self.exclusions.insert([read, writer], index),
            _ => {}
        }
        self.order.add_work(cause.choices.len() / 4);
        self.trail.push(Some(Assignment { literal, cause, fact, edges: first_edge..self.added_edges.len() as u32 }));
    }

    /// Undoes the choice at the trail index `choice`, and the assignments that depend on it. Returns its literal.
    fn undo_choice(&mut self, choice: u32) -> Literal {
        let (literal, mut indexes) = (self.get_assignment(choice).literal, vec![choice]);
        while let Some(index) = indexes.pop() {
            let Some(assignment) = self.trail[index as usize].take() else { continue };
            assignment.edges.for_each(|edge| self.order.remove_edge(edge));
            match assignment.literal {
                Literal::Source { read, holds: true, .. } => self.source_assignments[read as usize] = NONE,
                Literal::Source { read, writer, .. } => _ = self.exclusions.remove(&[read, writer]),
                _ => {}
            }
            indexes.extend(self.dependents.remove(&index).into_iter().flatten());
            self.order.add_work(1);
        }
        literal
    }

    /// Records that neither `literal` nor its negation is possible. For two chains, it reports one order's cycle, and gives the other cycle as
    /// the reason for that order.
    fn record_contradiction(&mut self, literal: Literal, mut conflicts: [Conflict; 2], cause: Cause) {
        match literal {
            Literal::ChainOrder([first, second]) => {
                self.contradictory_pairs.insert([first.min(second), first.max(second)])
            }
            Literal::Source { read, .. } | Literal::OtherWrite { read, .. } => self.contradictory_reads.insert(read),
        };
        let Cause { level, example, .. } = cause;
        let (Literal::ChainOrder(pair), None) = (literal, &example) else {
            let cycle = example.expect("a conflict of an ambiguous read comes from a cycle").to_vec();
            return self.contradictions.push(Contradiction { level, cycle, forced: Vec::new(), is_ambiguous: true });
        };
        let weight = |conflict: &Conflict| {
            let reads = conflict.cycle.iter().filter(|step| step.edge.kind == EdgeKind::Rw).count();
            (
                !conflict.cycle.is_empty(),
                conflict.cause.level.base,
                reads.min(1),
                std::cmp::Reverse(self.contract_cycle(conflict).len()),
            )
        };
        let shown = usize::from(weight(&conflicts[1]) > weight(&conflicts[0]));
        conflicts.swap(0, shown);
        let [conflict, other] = &conflicts;
        let facts = conflict.cycle.iter().filter_map(|step| self.facts.get(step.fact as usize)).cloned();
        let forced = facts.chain([([pair[shown], pair[1 - shown]], self.contract_cycle(other))]);
        let forced = forced.map(|(pair, cycle)| (pair.map(|chain| self.chains[chain as usize]), cycle)).collect();
        self.contradictions.push(Contradiction {
            level,
            cycle: self.contract_cycle(conflict),
            forced,
            is_ambiguous: false,
        });
    }
}
