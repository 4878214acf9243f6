//! The search specialised to one delayed message, which never stores a state that includes the message.
//!
//! A held message has no effect until it is delivered. So there is one record for each *tuple* (the actors' states and
//! the observer), and a bit for each message that may be held at that tuple. The steps between tuples are computed
//! once and stored. A message's bits then propagate along those steps from wherever it was sent, and it is delivered
//! at each tuple that it reaches. That may produce new tuples and new held messages, so the two phases alternate until
//! a fixed point.
//!
//! Messages propagate independently of each other, so threads process different messages in parallel.

use super::interner::{ComponentId, ComponentInfo, EMPTY_ID};
use super::packed::PackedSpace;
use super::stepper::{PackedState, SuccessorGenerator};
use super::symmetry::{Colours, Renaming};
use crate::limits::LimitMonitor;
use crate::property_set::{PropertyMask, PropertySet};
use crate::search::StateSpace;
use crate::{Finding, Outcome, StopReason, Verdict, panics};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;
use std::sync::Mutex;

/// The number of tuples expanded between two checks of the memory limit.
const BATCH_SIZE: usize = 1 << 13;

/// The number of messages that each thread propagates before the results are merged, which bounds their memory.
const MESSAGES_PER_THREAD: usize = 12;

/// The number of held messages that a thread delivers between two polls of the limits.
const DELIVERIES_PER_POLL: usize = 1 << 10;

/// Searches `space` with one delayed message. A finding is returned as the error, since building its trace requires the
/// general search.
pub(super) fn run_search<const W: usize, T>(
    space: &PackedSpace<'_, W>,
    properties: PropertySet,
    monitor: &LimitMonitor,
) -> Result<Outcome<T>, Finding> {
    let generators = (0..rayon::current_num_threads()).map(|_| Mutex::new(space.create_worker())).collect();
    let mut search = Search {
        space,
        monitor,
        properties,
        generators,
        graph: TupleGraph::default(),
        reachability: IndexMap::default(),
    };
    let verdict = match search.explore_states() {
        Ok(()) => Verdict::Valid,
        Err(EarlyExit::Limit(stop)) => Verdict::Unknown(stop),
        Err(EarlyExit::Finding(finding)) => return Err(finding),
    };
    let (states, witnesses) = (search.graph.tuples.len() as u64, search.properties.list_witnesses());
    Ok(Outcome { states, witnesses, elapsed: monitor.elapsed(), ..Outcome::from_verdict(verdict) })
}

enum EarlyExit {
    Finding(Finding),
    Limit(StopReason),
}

/// The tuples, one of each symmetry class, and the steps between them.
#[derive(Default)]
struct TupleGraph<const W: usize> {
    /// `(tuple, renaming)` by fingerprint, where the fingerprint was computed under that renaming.
    tuples: IndexMap<u64, (PackedState<W>, Renaming), RandomState>,
    /// The outgoing edges of each tuple that has been expanded.
    edges: Vec<Box<[Edge]>>,
    renamings: IndexSet<Renaming, RandomState>,
}

/// A step's target tuple, and the renaming that maps the step's final state to that stored tuple.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    tuple: u32,
    renaming: u32,
}

/// The final state of a step, and the message that it leaves held, if any.
struct Successor<const W: usize> {
    tuple: PackedState<W>,
    fingerprint: u64,
    renaming: Renaming,
    held: ComponentId,
    /// The edge to the tuple, if the tuple and renaming were already in the graph when the step was generated.
    edge: Option<Edge>,
}

/// The tuples at which one message, or one of its renamings (its *variants*), may be the held message.
struct DelayedMessageReachability {
    first: ComponentId,
    /// Each variant's colours. `by_colours` maps each colouring back to its variant.
    variants: Vec<Colours>,
    by_colours: HashMap<Colours, u32>,
    /// For each renaming, what each variant becomes. Rows are filled when first needed.
    renamed_variants: Vec<Box<[u32]>>,
    /// A bit for each tuple and variant.
    reached: Vec<u64>,
    /// `(edge, variant)` for each step that newly holds a variant and has not been propagated yet.
    sources: Vec<(Edge, u32)>,
}

struct Search<'a, 's, const W: usize> {
    space: &'s PackedSpace<'a, W>,
    monitor: &'s LimitMonitor<'s>,
    properties: PropertySet,
    generators: Vec<Mutex<SuccessorGenerator<'a, W>>>,
    graph: TupleGraph<W>,
    /// The reachability of each held message, keyed by its orbit.
    reachability: IndexMap<ComponentId, DelayedMessageReachability, RandomState>,
}

impl<'a, const W: usize> Search<'a, '_, W> {
    fn explore_states(&mut self) -> Result<(), EarlyExit> {
        let start = self.with_generator(|generator| {
            let tuple = generator.build_initial_state();
            Ok(self.build_successor(generator, tuple))
        })?;
        self.insert_successor(&start);
        loop {
            while self.graph.edges.len() < self.graph.tuples.len() {
                self.expand_tuples()?;
            }
            if self.reachability.values().all(|reachability| reachability.sources.is_empty()) {
                return Ok(());
            }
            self.propagate_messages()?;
        }
    }

    fn with_generator<T>(
        &self,
        job: impl FnOnce(&mut SuccessorGenerator<'a, W>) -> Result<T, StopReason>,
    ) -> Result<T, EarlyExit> {
        let mut generator =
            self.generators[rayon::current_thread_index().unwrap_or(0)].lock().expect("panics are caught");
        panics::catch_panic(|| job(&mut generator))
            .map_err(|error| EarlyExit::Finding(Finding::Panic(error.0)))?
            .map_err(EarlyExit::Limit)
    }

    fn build_successor(&self, generator: &SuccessorGenerator<'a, W>, mut tuple: PackedState<W>) -> Successor<W> {
        let held = std::mem::replace(&mut tuple[self.space.system.actor_count + 1], EMPTY_ID);
        let (fingerprint, renaming) = self.space.canonicalize_state(generator, &tuple);
        let edge = self.graph.tuples.get_full(&fingerprint).and_then(|(tuple, _, &(_, stored))| {
            let renaming = self.graph.renamings.get_index_of(&renaming.compose_with_inverse(stored))?;
            Some(Edge { tuple: tuple as u32, renaming: renaming as u32 })
        });
        Successor { tuple, fingerprint, renaming, held, edge }
    }

    /// Checks the properties of the next batch of tuples, and stores their outgoing edges.
    fn expand_tuples(&mut self) -> Result<(), EarlyExit> {
        let first = self.graph.edges.len();
        let batch = (first..self.graph.tuples.len().min(first + BATCH_SIZE)).into_par_iter();
        let expanded: Vec<_> = batch
            .with_min_len(64)
            .map(|tuple_index| {
                self.with_generator(|generator| {
                    self.monitor.poll_limits()?;
                    let tuple = self.graph.tuples[tuple_index].0;
                    let (mut ends, mut mask) = (Vec::new(), 0);
                    generator.expand_actions(&tuple, &mut |end, step_mask| {
                        ends.push(end);
                        mask |= step_mask;
                    });
                    mask |= self.space.check_properties(generator, &tuple, self.properties.undiscovered);
                    Ok((ends.into_iter().map(|end| self.build_successor(generator, end)).collect::<Vec<_>>(), mask))
                })
            })
            .collect();
        // A finding is certain even if a limit stopped the rest of its batch.
        expanded.iter().flatten().try_for_each(|&(_, mask)| self.record_discoveries(mask))?;
        let expanded = expanded.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.check_memory(&expanded)?;
        for (successors, _) in expanded {
            let mut edges: Vec<_> = successors.iter().map(|successor| self.insert_successor(successor)).collect();
            edges.sort_unstable();
            edges.dedup();
            self.graph.edges.push(edges.into());
        }
        self.monitor.report_progress(self.graph.tuples.len() as u64, None);
        Ok(())
    }

    /// Checks that the limits allow storing `results`, which may double the table of tuples.
    fn check_memory(&self, results: &[(Vec<Successor<W>>, PropertyMask)]) -> Result<(), EarlyExit> {
        let tuples = &self.graph.tuples;
        let new_count =
            results.iter().flat_map(|(successors, _)| successors).filter(|successor| successor.edge.is_none()).count();
        let added_slots = if tuples.len() + new_count > tuples.capacity() { tuples.capacity() } else { 0 };
        // A table slot needs the entry and its hash, plus its share of the old and the new index table.
        let slot_bytes = size_of::<(u64, PackedState<W>, Renaming)>() + 3 * size_of::<usize>();
        self.monitor.check_limits((added_slots * slot_bytes) as u64).map_err(EarlyExit::Limit)
    }

    /// Propagates a batch of messages from their new sources, and delivers each at the tuples that it newly reaches.
    fn propagate_messages(&mut self) -> Result<(), EarlyExit> {
        let mut reachability_by_orbit = std::mem::take(&mut self.reachability);
        let active = reachability_by_orbit.values_mut().filter(|reachability| !reachability.sources.is_empty());
        let active: Vec<_> = active.take(MESSAGES_PER_THREAD * self.generators.len()).collect();
        let held_slot = self.space.system.actor_count + 1;
        let delivered: Vec<_> = active
            .into_par_iter()
            .with_max_len(1)
            .map(|reachability| {
                self.with_generator(|generator| {
                    self.monitor.check_limits(reachability.count_bits(&self.graph) as u64 / 8)?;
                    self.monitor.report_progress(self.graph.tuples.len() as u64, None);
                    let (mut new_successors, mut ends, mut mask) = (Vec::new(), Vec::new(), 0);
                    for (index, (tuple_index, message)) in
                        reachability.propagate_sources(&self.graph).into_iter().enumerate()
                    {
                        if index.is_multiple_of(DELIVERIES_PER_POLL) {
                            self.monitor.poll_limits()?;
                        }
                        let mut state = self.graph.tuples[tuple_index as usize].0;
                        state[held_slot] = message;
                        generator.expand_held_messages(&state, &mut |end, step_mask| {
                            ends.push(end);
                            mask |= step_mask;
                        });
                        let successors = ends.drain(..).map(|end| self.build_successor(generator, end));
                        new_successors.extend(
                            successors.filter(|candidate| candidate.held != EMPTY_ID || candidate.edge.is_none()),
                        );
                    }
                    Ok((new_successors, mask))
                })
            })
            .collect::<Result<_, _>>()?;
        self.reachability = reachability_by_orbit;
        self.check_memory(&delivered)?;
        for (successors, mask) in delivered {
            self.record_discoveries(mask)?;
            for successor in &successors {
                self.insert_successor(successor);
            }
        }
        Ok(())
    }

    fn record_discoveries(&mut self, mask: PropertyMask) -> Result<(), EarlyExit> {
        self.properties
            .record_discoveries(mask)
            .map_err(EarlyExit::Limit)?
            .map_or(Ok(()), |finding| Err(EarlyExit::Finding(finding)))
    }

    /// Stores the tuple of `successor` if it is new, records its held message as a source, and returns the edge to it.
    fn insert_successor(&mut self, successor: &Successor<W>) -> Edge {
        let edge = successor.edge.unwrap_or_else(|| {
            let entry = self.graph.tuples.entry(successor.fingerprint);
            let tuple = entry.index() as u32;
            let (_, stored) = *entry.or_insert((successor.tuple, successor.renaming));
            Edge {
                tuple,
                renaming: self.graph.renamings.insert_full(successor.renaming.compose_with_inverse(stored)).0 as u32,
            }
        });
        if successor.held != EMPTY_ID {
            let components = self.space.system.components;
            let info = components.get_component_info(successor.held);
            let reachability = self.reachability.entry(info.orbit).or_insert_with(|| {
                DelayedMessageReachability::new(
                    info.orbit,
                    (info.orbit..info.orbit + info.orbit_size).map(|id| components.get_component_info(id)),
                )
            });
            reachability.sources.push((edge, successor.held - info.orbit));
        }
        edge
    }
}

impl DelayedMessageReachability {
    fn new(first: ComponentId, infos: impl Iterator<Item = ComponentInfo>) -> Self {
        let (mut variants, mut by_colours) = (Vec::new(), HashMap::default());
        for (info, variant) in infos.zip(0..) {
            variants.push(info.colours);
            by_colours.extend(info.aliases.into_iter().chain([info.colours]).map(|colours| (colours, variant)));
        }
        DelayedMessageReachability {
            first,
            variants,
            by_colours,
            renamed_variants: Vec::new(),
            reached: Vec::new(),
            sources: Vec::new(),
        }
    }

    fn count_bits<const W: usize>(&self, graph: &TupleGraph<W>) -> usize {
        graph.tuples.len() * self.variants.len()
    }

    /// Marks everything reachable from `sources`, and returns each newly reached `(tuple index, message)`.
    fn propagate_sources<const W: usize>(&mut self, graph: &TupleGraph<W>) -> Vec<(u32, ComponentId)> {
        self.reached.resize(self.count_bits(graph).div_ceil(64), 0);
        self.renamed_variants.resize(graph.renamings.len(), Box::default());
        let mut found = Vec::new();
        for (edge, variant) in std::mem::take(&mut self.sources) {
            self.traverse_edge(graph, edge, variant, &mut found);
        }
        let mut next = 0;
        while let Some(&(tuple, message)) = found.get(next) {
            for &edge in &graph.edges[tuple as usize] {
                self.traverse_edge(graph, edge, message - self.first, &mut found);
            }
            next += 1;
        }
        found
    }

    #[inline]
    fn traverse_edge<const W: usize>(
        &mut self,
        graph: &TupleGraph<W>,
        edge: Edge,
        variant: u32,
        found: &mut Vec<(u32, ComponentId)>,
    ) {
        let renamed_variants = &mut self.renamed_variants[edge.renaming as usize];
        if renamed_variants.is_empty() {
            let renamed =
                self.variants.iter().map(|colours| colours.apply_renaming(graph.renamings[edge.renaming as usize]));
            *renamed_variants = renamed.map(|colours| self.by_colours[&colours]).collect();
        }
        let variant = renamed_variants[variant as usize];
        let bit = edge.tuple as usize * self.variants.len() + variant as usize;
        let word = &mut self.reached[bit / 64];
        if *word & 1 << (bit % 64) == 0 {
            *word |= 1 << (bit % 64);
            found.push((edge.tuple, self.first + variant));
        }
    }
}
