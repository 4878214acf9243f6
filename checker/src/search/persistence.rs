//! Resumes a search from its checkpoint, saves it, and spills it.
//!
//! Spilling is delayed duplicate detection. The queue and the visited set are emptied, because the checkpoint's logs
//! have every link and fingerprint. Successors that are new to the visited set then wait in order, until one
//! sequential scan of the log shows which of them are old. States are therefore numbered as in a search that never
//! spilled.

use super::expansion::{AcceptedChunk, ChunkExpansion, Expander};
use super::fingerprint_filter::FingerprintFilter;
use super::parent_links::ParentLink;
use super::visited_set::VisitedSet;
use super::{FindingPath, Search, SearchError, StateSpace, build_regeneration_error};
use crate::checkpoint::{CheckpointFiles, Log, SearchProgress};
use crate::memory::{self, MemoryUsage};
use crate::{Checkpoint, CheckpointError, StopReason};
use fixedbitset::FixedBitSet;
use rayon::prelude::*;
use std::collections::VecDeque;
use std::sync::Mutex;

/// Emptying a visited set below this size would free too little memory to continue.
const MIN_SPILLED_BYTES: u64 = 1 << 20;

/// The shares of the free memory that a spilling search gives to the waiting successors and to the visited set. Both
/// hold about the same number of states, and the number of scans is inversely proportional to that.
const WAITING_MEMORY_PERCENT: u64 = 39;
const VISITED_MEMORY_PERCENT: u64 = 32;

/// The number of fingerprints that are sorted together, and the number of high bits that they are sorted by.
const FINGERPRINTS_PER_SORT: usize = 1 << 17;
const SORTED_BITS: u32 = 6;

fn iter_fingerprints(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes))
}

/// Sorts the fingerprints of `chunks`, across all of them, by their high bits. Later scans of that part of the log then
/// read their filter sequentially.
fn sort_fingerprints(chunks: &mut [AcceptedChunk]) {
    let get_bucket = |fingerprint: u64| (fingerprint >> (u64::BITS - SORTED_BITS)) as usize;
    let iter_fingerprints = || chunks.iter().flat_map(|chunk| &chunk.fingerprints);
    let mut offsets = [0; 1 << SORTED_BITS];
    iter_fingerprints().for_each(|&fingerprint| offsets[get_bucket(fingerprint)] += 1);
    let mut sorted = vec![0; offsets.iter_mut().fold(0, |sum, count| sum + std::mem::replace(count, sum))];
    for &fingerprint in iter_fingerprints() {
        sorted[offsets[get_bucket(fingerprint)]] = fingerprint;
        offsets[get_bucket(fingerprint)] += 1;
    }
    chunks
        .iter_mut()
        .flat_map(|chunk| &mut chunk.fingerprints)
        .zip(sorted)
        .for_each(|(slot, fingerprint)| *slot = fingerprint);
}

/// Returns a bit for each slot of `visited`, which is set if its fingerprint passes `filter` and is in `log`. Each thread
/// scans a share of the blocks.
fn find_logged_slots(
    log: &mut Log,
    filter: &FingerprintFilter,
    visited: &VisitedSet,
) -> Result<FixedBitSet, CheckpointError> {
    let readers: Vec<_> = (0..rayon::current_num_threads()).map(|_| log.open_reader()).collect::<Result<_, _>>()?;
    let (thread_count, logged) = (readers.len(), Mutex::new(FixedBitSet::with_capacity(visited.get_slot_bound())));
    readers.into_par_iter().enumerate().try_for_each(|(thread, mut reader)| {
        for range in log.iter_block_ranges().skip(thread).step_by(thread_count) {
            let passed = filter.select_fingerprints(iter_fingerprints(reader.read_range(range)?));
            let slots: Vec<_> = visited.find_slots(&passed).flatten().collect();
            logged.lock().expect("no thread panics while it holds the lock").extend(slots);
        }
        Ok::<_, CheckpointError>(())
    })?;
    Ok(logged.into_inner().expect("no thread has panicked"))
}

impl<S: StateSpace> Search<'_, S> {
    /// Opens `checkpoint`, and restores the progress that it has.
    pub(super) fn resume_search(&mut self, checkpoint: &Checkpoint) -> Result<(), SearchError> {
        let (mut files, SearchProgress { expanded_count, discovered }) = CheckpointFiles::open(checkpoint)?;
        self.parent_links.load_index(&mut files.links)?;
        self.properties.undiscovered &= !discovered;
        let state_count = self.parent_links.len();
        let end = files.fingerprints.get_length();
        (self.expanded_count, self.resumed_count, self.queue_start) = (expanded_count, end / 8, state_count);
        self.covered_count = self.resumed_count - state_count;
        let mut fingerprints = files.fingerprints.open_reader()?;
        let last_fingerprint = fingerprints.read_range(end.saturating_sub(8)..end)?;
        let links = (&self.parent_links, &mut files.links.open_reader()?);
        self.files = Some(files);
        // A model that has changed under the same identity would almost certainly generate another last state.
        let Expander { regenerator, worker, .. } = &mut self.expanders[0];
        let last =
            regenerator.regenerate_states(state_count.saturating_sub(1)..state_count, (self.space, worker), links)?;
        let is_expected =
            |last| self.space.compute_fingerprint(worker, last, S::hash_state(last)).to_le_bytes() == last_fingerprint;
        if !last.as_ref().is_some_and(|last| last.iter().all(is_expected)) {
            return Err(build_regeneration_error(self.space, self.monitor));
        }
        if expanded_count < self.get_expansion_end() { self.load_visited_set() } else { Ok(()) }
    }

    /// Inserts the logged fingerprints into the visited set, or starts to spill if they do not fit.
    fn load_visited_set(&mut self) -> Result<(), SearchError> {
        // Fingerprints are uniformly distributed, so each shard gets about the same number.
        let shard_len = (self.count_states() as usize).div_ceil(self.visited.shards.len());
        let growth = self.visited.shards.iter().map(|shard| shard.get_growth_bytes(shard_len)).sum::<u64>();
        if !self.has_memory_with_headroom(growth) {
            return self.start_spilling();
        }
        self.visited.shards.iter_mut().try_for_each(|shard| shard.reserve(shard_len))?;
        let log = &mut self.files.as_mut().expect("the checkpoint is open").fingerprints;
        let mut reader = log.open_reader()?;
        for range in log.iter_block_ranges() {
            self.monitor.check_time()?;
            self.visited.insert_all(&Vec::from_iter(iter_fingerprints(reader.read_range(range)?)))?;
        }
        Ok(())
    }

    fn has_memory_with_headroom(&self, bytes: u64) -> bool {
        self.monitor.has_memory_for(bytes + MemoryUsage::measure().resident_bytes / 4)
    }

    /// Frees the queue, and divides the free memory between an empty visited set and the waiting successors.
    fn start_spilling(&mut self) -> Result<(), SearchError> {
        (self.queue_start, self.queue) = (u64::MAX, VecDeque::new());
        self.visited.replace_tables(0)?;
        memory::release_free_memory();
        let mut free_bytes = self.monitor.get_memory_limit().saturating_sub(MemoryUsage::measure().resident_bytes);
        // A limit on the address space can allow less than the memory limit does.
        while free_bytes > 0 && !self.monitor.has_memory_for(free_bytes * 3 / 4) {
            free_bytes /= 2;
        }
        let waiting_bytes = (free_bytes * WAITING_MEMORY_PERCENT / 100) as usize;
        self.spill_capacity = Some(waiting_bytes / (size_of::<ParentLink>() + size_of::<u64>()));
        Ok(self.visited.replace_tables(free_bytes * VISITED_MEMORY_PERCENT / 100)?)
    }

    /// Empties the visited set if the search has a checkpoint, and cannot allocate `growth_bytes`.
    pub(super) fn spill_if_needed(&mut self, growth_bytes: u64) -> Result<(), SearchError> {
        if self.spill_capacity.is_none() {
            let must_spill = self.files.is_some() && !self.has_memory_with_headroom(growth_bytes);
            return if must_spill { self.start_spilling() } else { Ok(()) };
        }
        let is_near_limit = || !self.monitor.has_memory_for(self.monitor.get_memory_limit() / 16);
        if self.visited.count_bytes() >= MIN_SPILLED_BYTES && (growth_bytes > 0 || is_near_limit()) {
            // Only a finding has a result, and a finding never waits.
            self.commit_waiting_chunks()?;
            if growth_bytes == 0 {
                return self.start_spilling();
            }
            self.visited.clear();
        }
        Ok(())
    }

    /// Explores the states. If the search has a checkpoint and exceeds the memory limit within a batch, it frees all that
    /// it can and repeats that batch, for as long as it makes progress.
    pub(super) fn explore_within_memory_limit(&mut self) -> Result<Option<FindingPath>, SearchError> {
        let mut expanded_at_retry = None;
        loop {
            let result = self.explore_states();
            if self.files.is_none() || !matches!(result, Err(SearchError::Stopped(StopReason::MemoryLimit))) {
                return result;
            }
            self.commit_waiting_chunks()?;
            if expanded_at_retry.replace(self.expanded_count) == Some(self.expanded_count) {
                return result;
            }
            // The expanders' caches have successors of the abandoned batch, which must be generated again.
            self.expanders.fill_with(|| Expander::new(self.space));
            self.expansions =
                (0..self.expansions.len().div_ceil(2)).map(|_| ChunkExpansion::new(&self.visited)).collect();
            self.start_spilling()?;
            self.monitor.repeat_memory_poll();
        }
    }

    /// Halves the batch if the search has a checkpoint, and the batch's buffers take a sixth of the memory limit.
    pub(super) fn limit_batch_size(&mut self) {
        let count_bytes = || self.expansions.iter().map(ChunkExpansion::count_bytes).sum::<usize>() as u64;
        if self.files.is_some() && count_bytes() > self.monitor.get_memory_limit() / 6 {
            self.expansions.truncate(self.expansions.len().div_ceil(2));
        }
    }

    /// Removes the waiting successors that are in the log, and commits the others.
    pub(super) fn commit_waiting_chunks(&mut self) -> Result<Option<FindingPath>, SearchError> {
        let mut chunks = std::mem::take(&mut self.waiting);
        if let Some(files) = self.files.as_mut().filter(|_| !chunks.is_empty()) {
            let filter = FingerprintFilter::new(chunks.iter().map(|chunk| &chunk.fingerprints[..]));
            let (logged, visited) =
                (find_logged_slots(&mut files.fingerprints, &filter, &self.visited)?, &self.visited);
            drop(filter);
            chunks.par_iter_mut().for_each(|chunk| {
                let slots = visited.find_slots(&chunk.fingerprints);
                let is_old: Vec<_> =
                    slots.map(|slot| logged[slot.expect("a waiting state is in the visited set")]).collect();
                chunk.remove_states(&is_old);
            });
            // A resumed search checks the last fingerprint, so that one keeps its position.
            let last = chunks.iter().rposition(|chunk| !chunk.fingerprints.is_empty()).unwrap_or(0);
            let fingerprint_count: usize = chunks.iter().map(|chunk| chunk.fingerprints.len()).sum();
            let chunks_per_sort = (FINGERPRINTS_PER_SORT * chunks.len()).div_ceil(fingerprint_count.max(1));
            chunks[..last].par_chunks_mut(chunks_per_sort).for_each(sort_fingerprints);
        }
        chunks.into_iter().map(|chunk| self.commit_chunk(chunk)).find_map(Result::transpose).transpose()
    }

    /// Returns whether the waiting successors must be committed now.
    pub(super) fn is_commit_due(&self) -> bool {
        let waiting_count = self.waiting.iter().map(|chunk| chunk.fingerprints.len()).sum();
        let has_discovery = |chunk: &AcceptedChunk| chunk.has_discovery(self.properties.undiscovered);
        self.spill_capacity.is_some_and(|capacity| capacity <= waiting_count) || self.waiting.iter().any(has_discovery)
    }

    /// Saves the committed progress, if the search has a checkpoint.
    pub(super) fn save_checkpoint(&mut self) -> Result<(), SearchError> {
        let progress =
            SearchProgress { expanded_count: self.expanded_count, discovered: !self.properties.undiscovered };
        Ok(self.files.as_mut().map_or(Ok(()), |files| files.save_progress(progress))?)
    }

    /// Saves the progress of a search whose result is `result`, unless it has a finding or is inconsistent.
    pub(super) fn save_at_end(&mut self, result: &Result<Option<FindingPath>, SearchError>) -> Result<(), SearchError> {
        use StopReason::{Interrupted, MemoryLimit, TimeLimit};
        if let Ok(None) | Err(SearchError::Stopped(Interrupted | MemoryLimit | TimeLimit)) = result {
            self.commit_waiting_chunks()?;
            self.save_checkpoint()?;
        }
        Ok(())
    }
}
