//! Discards the successors that were generated recently or are in the visited set, in batches whose cache misses overlap.

use super::StateSpace;
use super::parent_links::ParentLink;
use super::visited_set::{HomeBucket, RecentHashCache, VisitedSet};

/// The number of successors whose buckets are prefetched together. The generation of the next ones hides the latency.
const PREFETCH_BATCH_SIZE: usize = 32;

/// The number of successors that are generated before their buckets are read.
const LOOKUP_BATCH_SIZE: usize = 256;

pub(super) struct SuccessorFilter<'a, S: StateSpace> {
    space: &'a S,
    visited: &'a VisitedSet,
    recent: &'a mut RecentHashCache,
    /// `(hash, link, state)` of each successor that has not been looked up in the visited set yet.
    pending: Vec<(u64, ParentLink, S::State)>,
    /// The number of leading successors in `pending` that have been looked up in `recent`.
    prefetched_count: usize,
    /// The bucket and the index in `pending` of each of those that may still be new.
    prefetched: Vec<(HomeBucket<'a>, usize)>,
}

/// Returns the indexes of those of up to 64 `items` that satisfy `predicate`. The tests have no branch and no store that
/// depends on an earlier result, so their cache misses overlap.
#[inline(always)]
fn select_indexes<T, F: FnMut(&T) -> bool>(items: &[T], mut predicate: F) -> impl Iterator<Item = usize> + use<T, F> {
    let reversed = items.iter().fold(0u64, |mask, item| mask << 1 | u64::from(predicate(item)));
    let mut mask = reversed.reverse_bits().unbounded_shr(u64::BITS - items.len() as u32);
    std::iter::from_fn(move || {
        let index = mask.lowest_one()?;
        mask &= mask - 1;
        Some(index as usize)
    })
}

impl<'a, S: StateSpace> SuccessorFilter<'a, S> {
    pub fn new(space: &'a S, visited: &'a VisitedSet, recent: &'a mut RecentHashCache) -> Self {
        let (pending, prefetched) = (Vec::with_capacity(2 * LOOKUP_BATCH_SIZE), Vec::with_capacity(LOOKUP_BATCH_SIZE));
        SuccessorFilter { space, visited, recent, pending, prefetched_count: 0, prefetched }
    }

    #[inline(always)]
    pub fn add_successor(&mut self, link: ParentLink, state: S::State) {
        self.pending.push((S::hash_state(&state), link, state));
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Prefetches the buckets of the latest successors if there are enough, or returns true if a lookup is due first.
    #[inline]
    pub fn advance(&mut self, worker: &S::Worker) -> bool {
        if self.pending.len() >= self.prefetched_count + PREFETCH_BATCH_SIZE {
            if self.prefetched_count >= LOOKUP_BATCH_SIZE {
                return true;
            }
            self.prefetch_pending(worker);
        }
        false
    }

    fn prefetch_pending(&mut self, worker: &S::Worker) {
        let (start, first_new) = (self.prefetched_count, self.prefetched.len());
        for (group, first) in self.pending[start..].chunks(64).zip((start..).step_by(64)) {
            for index in select_indexes(group, |(hash, ..)| self.recent.insert(*hash)) {
                let (hash, _, state) = &group[index];
                let bucket = self.visited.get_home_bucket(self.space.compute_fingerprint(worker, state, *hash));
                self.prefetched.push((bucket, first + index));
            }
        }
        // A prefetch waits for its address translation, and translations overlap only within a tight loop.
        self.prefetched[first_new..].iter().for_each(|(bucket, _)| bucket.prefetch());
        self.prefetched_count = self.pending.len();
    }

    /// Removes the successors that have been prefetched, and calls `on_candidate` with `(fingerprint, link, state)` of each that
    /// may be new, in order. Then prefetches the others.
    #[inline]
    pub fn drain_candidates(&mut self, worker: &S::Worker, mut on_candidate: impl FnMut(u64, ParentLink, S::State)) {
        let mut remaining = Vec::with_capacity(2 * LOOKUP_BATCH_SIZE);
        remaining.extend(self.pending.drain(self.prefetched_count..));
        // Unlike `Drain`, the vector's own iterator skips items without reading them.
        let (mut pending, mut next_index) = (std::mem::replace(&mut self.pending, remaining).into_iter(), 0);
        for group in self.prefetched.chunks(64) {
            for (bucket, index) in
                select_indexes(group, |(bucket, _)| !bucket.has_fingerprint()).map(|index| group[index])
            {
                if !(S::HAS_COSTLY_CANDIDATES && self.visited.contains(bucket.fingerprint)) {
                    let (_, link, state) = pending.nth(index - next_index).expect("the indexes ascend");
                    next_index = index + 1;
                    on_candidate(bucket.fingerprint, link, state);
                }
            }
        }
        self.prefetched.clear();
        self.prefetched_count = 0;
        self.prefetch_pending(worker);
    }
}
