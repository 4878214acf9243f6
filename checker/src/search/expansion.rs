//! Expands one chunk of parents into the successors that may be new.

use super::StateSpace;
use super::parent_links::ParentLink;
use super::regeneration::Regenerator;
use super::successor_filter::SuccessorFilter;
use super::visited_set::{RecentHashCache, VisitedSet};
use crate::PanicError;
use crate::panics;
use crate::property_set::{OUTSIDE_BOUNDARY, PropertyMask, STEP_OVERFLOW};
use std::ops::Range;

/// The candidate index that marks the fingerprint of a state that a candidate covers.
pub(super) const COVERED: u32 = u32::MAX;

/// The successors of one chunk of parents, in generation order.
#[repr(align(128))]
pub(super) struct ChunkExpansion<State> {
    /// Successors that were not found in the visited set. The list may contain duplicates.
    pub candidates: Vec<(ParentLink, State)>,
    /// For each shard of the visited set, `(fingerprint, index in candidates)` of its candidates.
    pub by_shard: Vec<Vec<(u64, u32)>>,
    /// For each candidate, whether it is outside the boundary. Such a candidate is not in `by_shard`.
    pub is_outside_boundary: Vec<bool>,
    pub discoveries: Vec<Discovery>,
}

/// The indexes of a chunk's parents, or `None` if its successors are the initial states.
pub(super) type ParentRange = Option<Range<u64>>;

/// The result of inserting one chunk's candidates into the visited set.
pub(super) struct InsertionResult {
    /// For each candidate, whether it is a duplicate or is outside the boundary.
    pub is_rejected: Vec<bool>,
    /// The fingerprints of the new states that the candidates cover.
    pub covered: Vec<u64>,
}

/// The successors of one chunk of parents that are new to the visited set, in generation order.
pub(super) struct AcceptedChunk {
    pub parents: ParentRange,
    pub links: Vec<ParentLink>,
    /// The number of new states that those of `links` cover.
    pub covered_count: usize,
    /// If the search has a checkpoint, the fingerprints of the covered states, and then one for each of `links`.
    pub fingerprints: Vec<u64>,
    pub discoveries: Vec<Discovery>,
}

impl AcceptedChunk {
    /// Returns whether a successor panicked, or discovered one of the properties in `mask`.
    pub fn has_discovery(&self, mask: PropertyMask) -> bool {
        self.discoveries.iter().any(|discovery| !discovery.result.as_ref().is_ok_and(|found| found & mask == 0))
    }

    /// Removes the states whose fingerprints are marked in `is_removed`.
    pub fn remove_states(&mut self, is_removed: &[bool]) {
        /// Most marks are unpredictable, so each item is written, and only the count depends on its mark.
        fn remove_marked<T: Copy>(items: &mut Vec<T>, is_removed: &[bool]) {
            let mut kept = 0;
            for (index, &is_removed) in is_removed.iter().enumerate() {
                items[kept] = items[index];
                kept += usize::from(!is_removed);
            }
            items.truncate(kept);
        }
        remove_marked(&mut self.links, &is_removed[self.covered_count..]);
        remove_marked(&mut self.fingerprints, is_removed);
        self.covered_count = self.fingerprints.len() - self.links.len();
    }
}

/// A successor that violated a property, reached a witness, or panicked.
pub(super) struct Discovery {
    pub link: ParentLink,
    pub result: Result<PropertyMask, PanicError>,
}

/// One thread's expansion buffers. The alignment prevents false sharing between threads.
#[repr(align(128))]
pub(super) struct Expander<S: StateSpace> {
    pub worker: S::Worker,
    pub regenerator: Regenerator<S::State>,
    recent: RecentHashCache,
}

/// Sorts `discoveries` in search order. This function is not generic, so the sort is compiled only once.
#[inline(never)]
fn sort_discoveries(discoveries: &mut [Discovery]) {
    discoveries.sort_by_key(|discovery| discovery.link);
}

impl<State> ChunkExpansion<State> {
    pub fn new(visited: &VisitedSet) -> Self {
        let by_shard = vec![Vec::new(); visited.shards.len()];
        ChunkExpansion { candidates: Vec::new(), by_shard, is_outside_boundary: Vec::new(), discoveries: Vec::new() }
    }

    pub fn count_bytes(&self) -> usize {
        let fingerprint_count: usize = self.by_shard.iter().map(Vec::capacity).sum();
        self.candidates.capacity() * size_of::<(ParentLink, State)>() + fingerprint_count * size_of::<(u64, u32)>()
    }

    /// Adds the successors in `filter` that may be new, and the fingerprints of the states that they cover.
    fn add_candidates<S: StateSpace<State = State>>(
        &mut self,
        space: &S,
        worker: &S::Worker,
        visited: &VisitedSet,
        filter: &mut SuccessorFilter<S>,
    ) {
        filter.drain_candidates(worker, |fingerprint, link, state| {
            self.by_shard[visited.get_shard_index(fingerprint)].push((fingerprint, self.candidates.len() as u32));
            space.generate_covered_fingerprints(worker, &state, |covered| {
                self.by_shard[visited.get_shard_index(covered)].push((covered, COVERED));
            });
            self.candidates.push((link, state));
        });
    }

    /// Moves out the discoveries and the candidates. Calls `on_state` with each candidate that is not rejected.
    #[inline]
    pub fn accept_candidates(
        &mut self,
        parents: ParentRange,
        InsertionResult { is_rejected, covered }: InsertionResult,
        has_checkpoint: bool,
        mut on_state: impl FnMut(State),
    ) -> AcceptedChunk {
        let (duplicates, covered_count) = (&is_rejected[..], covered.len());
        let mut links = Vec::with_capacity(duplicates.iter().filter(|&&is_duplicate| !is_duplicate).count());
        for ((link, state), _) in self.candidates.drain(..).zip(duplicates).filter(|(_, is_duplicate)| !**is_duplicate)
        {
            links.push(link);
            on_state(state);
        }
        let mut fingerprints = Vec::new();
        if has_checkpoint {
            let mut all = vec![0; duplicates.len()];
            let candidates = self.by_shard.iter().flatten().filter(|&&(_, index)| index != COVERED);
            candidates.for_each(|&(fingerprint, index)| all[index as usize] = fingerprint);
            fingerprints.reserve_exact(covered_count + links.len());
            fingerprints.extend(covered);
            fingerprints
                .extend(all.into_iter().zip(duplicates).filter(|(_, is_duplicate)| !**is_duplicate).map(|pair| pair.0));
        }
        AcceptedChunk {
            parents,
            links,
            covered_count,
            fingerprints,
            discoveries: std::mem::take(&mut self.discoveries),
        }
    }
}

impl<S: StateSpace> Expander<S> {
    pub fn new(space: &S) -> Self {
        Expander { worker: space.create_worker(), regenerator: Regenerator::new(), recent: RecentHashCache::new() }
    }

    /// Expands `parents` into `expansion`. A parent of `None` generates the initial states.
    ///
    /// A thread must expand its chunks in search order. Then any successor that `recent` filters out was generated
    /// earlier in that order, and would have been discarded as a duplicate anyway.
    pub fn expand_chunk<'a>(
        &mut self,
        space: &S,
        visited: &VisitedSet,
        undiscovered: PropertyMask,
        parents: impl Iterator<Item = Option<&'a S::State>>,
        expansion: &mut ChunkExpansion<S::State>,
    ) where
        S::State: 'a,
    {
        expansion.by_shard.iter_mut().for_each(Vec::clear);
        let mut filter = SuccessorFilter::new(space, visited, &mut self.recent);
        let mut link = ParentLink::from_parent_offset(0);
        let expanded = panics::catch_panic(|| {
            for (offset, parent) in parents.enumerate() {
                link = ParentLink::from_parent_offset(offset);
                space.generate_successors(&mut self.worker, parent, |state, mask| {
                    if mask & undiscovered != 0 {
                        expansion.discoveries.push(Discovery { link, result: Ok(mask) });
                    }
                    filter.add_successor(link, state);
                    link = link.next();
                });
                if link.count_successors_since(ParentLink::from_parent_offset(offset)) > ParentLink::MAX_SUCCESSORS {
                    expansion
                        .discoveries
                        .push(Discovery { link: ParentLink::from_parent_offset(offset), result: Ok(STEP_OVERFLOW) });
                }
                if filter.advance(&self.worker) {
                    expansion.add_candidates(space, &self.worker, visited, &mut filter);
                }
            }
        });
        if let Err(message) = expanded {
            expansion.discoveries.push(Discovery { link, result: Err(message) });
        }
        while !filter.is_empty() {
            expansion.add_candidates(space, &self.worker, visited, &mut filter);
        }
        self.check_candidates(space, undiscovered, expansion);
        sort_discoveries(&mut expansion.discoveries);
    }

    fn check_candidates(&self, space: &S, undiscovered: PropertyMask, expansion: &mut ChunkExpansion<S::State>) {
        let mut link = ParentLink::from_parent_offset(0);
        expansion.is_outside_boundary.clear();
        expansion.is_outside_boundary.resize(expansion.candidates.len(), false);
        let result = panics::catch_panic(|| {
            for (candidate, is_outside) in expansion.candidates.iter().zip(&mut expansion.is_outside_boundary) {
                link = candidate.0;
                let mask = space.check_properties(&self.worker, &candidate.1, undiscovered);
                if mask == OUTSIDE_BOUNDARY {
                    *is_outside = true;
                } else if mask != 0 {
                    expansion.discoveries.push(Discovery { link, result: Ok(mask) });
                }
            }
        });
        if expansion.is_outside_boundary.contains(&true) {
            let is_kept = |&(_, index): &(u64, u32)| expansion.is_outside_boundary.get(index as usize) != Some(&true);
            expansion.by_shard.iter_mut().for_each(|candidates| candidates.retain(is_kept));
        }
        if let Err(message) = result {
            expansion.discoveries.push(Discovery { link, result: Err(message) });
        }
    }
}
