//! Parallel breadth-first search that visits states in exactly the order of a sequential one.
//!
//! The queue is processed in batches of chunks, in three phases:
//!
//! 1. Threads expand chunks, and keep the successors that are not in the visited set, which is read-only in this
//!    phase.
//! 2. Each thread takes shards of the visited set and inserts those successors in chunk order, so the first copy of a
//!    state is always the one that is kept.
//! 3. The new states are appended to the queue, in order.
//!
//! No result depends on a race, so counts and traces are the same on any number of threads.

mod expansion;
mod fingerprint_filter;
mod parent_links;
mod persistence;
mod regeneration;
mod successor_filter;
mod visited_set;

use crate::checkpoint::CheckpointFiles;
use crate::limits::LimitMonitor;
use crate::property_set::{PropertyMask, PropertySet};
use crate::{Checkpoint, CheckpointError, Finding, Outcome, StopReason, Verdict, panics};
use expansion::{AcceptedChunk, COVERED, ChunkExpansion, Expander, InsertionResult, ParentRange};
use parent_links::{CHUNK_SIZE, ParentLinks};
use rayon::prelude::*;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;
use visited_set::{Shard, VisitedSet};

const CHUNKS_PER_THREAD: usize = 24;

/// With a checkpoint, a batch has at most one chunk for this many bytes of the memory limit. The search can then spill
/// before one batch exceeds that limit.
const LIMIT_BYTES_PER_CHUNK: u64 = 4_000_000;

/// The number of states that a thread expands between two polls of the limits.
const PARENTS_PER_POLL: usize = 128;

/// A state graph to search.
pub(crate) trait StateSpace: Sync {
    type State: Send + Sync;
    /// The thread-local data of one search thread.
    type Worker: Send;

    /// Whether checking a state and covering others costs more than a cache miss, so that it pays to look beyond a
    /// successor's home bucket first.
    const HAS_COSTLY_CANDIDATES: bool = false;

    fn create_worker(&self) -> Self::Worker;

    /// Calls `emit` with each successor of `parent`, or with each initial state if it is `None`, always in the same
    /// order. The second argument of `emit` is the mask of witnesses that the step itself reached.
    fn generate_successors(
        &self,
        worker: &mut Self::Worker,
        parent: Option<&Self::State>,
        emit: impl FnMut(Self::State, PropertyMask),
    );

    /// Returns the limit at which `generate_successors` has unwound, if it has.
    fn get_stop_reason(&self) -> Option<StopReason> {
        None
    }

    /// Returns the hash of `state`, without symmetry reduction.
    fn hash_state(state: &Self::State) -> u64;

    /// Returns a hash that all states symmetric to `state` share. `hash` is the result of `hash_state`.
    fn compute_fingerprint(&self, worker: &Self::Worker, state: &Self::State, hash: u64) -> u64;

    /// Calls `emit` with the fingerprint of each reachable state that needs no expansion and no check once `state` has
    /// had them.
    fn generate_covered_fingerprints(&self, _worker: &Self::Worker, _state: &Self::State, _emit: impl FnMut(u64)) {}

    /// Returns the properties in `undiscovered` that `state` violates or witnesses, or `OUTSIDE_BOUNDARY`.
    fn check_properties(&self, worker: &Self::Worker, state: &Self::State, undiscovered: PropertyMask) -> PropertyMask;
}

/// The path from an initial state to a finding.
pub(crate) struct StatePath<State> {
    pub states: Vec<State>,
    /// For each step, the index of the successor that it took.
    pub ordinals: Vec<u32>,
}

/// Hashes `value` with the fixed-seed hasher that fingerprints use.
#[inline]
pub(crate) fn hash_value(value: &impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::with_seed(0), value)
}

/// Searches `space` on the current thread pool.
pub(crate) fn run_search<S: StateSpace>(
    space: &S,
    properties: PropertySet,
    monitor: &LimitMonitor,
) -> Outcome<StatePath<S::State>> {
    run_search_with_checkpoint(space, properties, monitor, monitor.options.checkpoint.as_ref())
}

/// Searches `space` as [`run_search`] does, with `checkpoint` instead of the one in the options.
pub(crate) fn run_search_with_checkpoint<S: StateSpace>(
    space: &S,
    properties: PropertySet,
    monitor: &LimitMonitor,
    checkpoint: Option<&Checkpoint>,
) -> Outcome<StatePath<S::State>> {
    let threads = rayon::current_num_threads();
    let visited = match VisitedSet::new(threads, monitor.options.memory_limit) {
        Ok(visited) => visited,
        Err(stop) => return Outcome::from_stop_reason(stop),
    };
    let max_chunks = match monitor.options.checkpoint {
        Some(_) => (monitor.get_memory_limit() / LIMIT_BYTES_PER_CHUNK).max(1) as usize,
        None => usize::MAX,
    };
    let mut search = Search {
        space,
        monitor,
        properties,
        expanders: (0..threads).map(|_| Expander::new(space)).collect(),
        expansions: (0..max_chunks.min(threads * CHUNKS_PER_THREAD)).map(|_| ChunkExpansion::new(&visited)).collect(),
        visited,
        parent_links: ParentLinks::default(),
        queue: VecDeque::new(),
        expanded_count: 0,
        queue_start: 0,
        dequeued_count: 0,
        files: None,
        resumed_count: 0,
        covered_count: 0,
        spill_capacity: None,
        waiting: Vec::new(),
    };
    let resumed = checkpoint.iter().try_for_each(|checkpoint| search.resume_search(checkpoint));
    let result = resumed.and_then(|()| {
        let result = search.explore_within_memory_limit();
        search.save_at_end(&result).and(result)
    });
    let mut checkpoint_error = None;
    let verdict = match result {
        Ok(None) if search.count_states() == 0 => Verdict::Unknown(StopReason::NoInitialState),
        Ok(None) => search.properties.require_all_checked().map_or_else(Verdict::Unknown, |()| Verdict::Valid),
        Ok(Some((finding, path))) => Verdict::Found(finding, search.rebuild_path(&path)),
        Err(SearchError::Stopped(stop)) => Verdict::Unknown(stop),
        Err(SearchError::Checkpoint(error)) => {
            checkpoint_error = Some(error);
            Verdict::Unknown(StopReason::CheckpointFailed)
        }
    };
    Outcome {
        depth: match &verdict {
            Verdict::Found(_, route) => route.ordinals.len().checked_sub(1),
            _ => search.get_checked_depth(),
        },
        verdict,
        delayed: None,
        max_depth: monitor.options.max_depth,
        states: search.count_states(),
        witnesses: search.properties.list_witnesses(),
        coverage: Vec::new(),
        elapsed: monitor.elapsed(),
        resumed_states: search.resumed_count,
        checkpoint_error,
    }
}

struct Search<'a, S: StateSpace> {
    space: &'a S,
    monitor: &'a LimitMonitor<'a>,
    properties: PropertySet,
    expanders: Vec<Expander<S>>,
    expansions: Vec<ChunkExpansion<S::State>>,
    visited: VisitedSet,
    parent_links: ParentLinks,
    /// Chunks of states that wait to be expanded.
    queue: VecDeque<Vec<S::State>>,
    /// The index of the first state that was added to `queue`. Earlier states are regenerated when they are expanded.
    queue_start: u64,
    /// The index of the next state to expand.
    dequeued_count: u64,
    /// The number of states whose successors have been committed.
    expanded_count: u64,
    files: Option<CheckpointFiles>,
    resumed_count: u64,
    /// The number of states that were visited without being numbered, because an earlier state covers them.
    covered_count: u64,
    /// Once the search has spilled, the number of successors that may wait for a scan of the checkpoint's log.
    spill_capacity: Option<usize>,
    waiting: Vec<AcceptedChunk>,
}

enum SearchError {
    Stopped(StopReason),
    Checkpoint(CheckpointError),
}

impl From<StopReason> for SearchError {
    fn from(stop: StopReason) -> Self {
        SearchError::Stopped(stop)
    }
}

impl From<CheckpointError> for SearchError {
    fn from(error: CheckpointError) -> Self {
        SearchError::Checkpoint(error)
    }
}

/// The indexes of consecutive states, and the states unless they must be regenerated.
type IndexedChunk<State> = (Range<u64>, Option<Vec<State>>);

/// Values with the indexes of their chunks in a batch.
type ByChunk<T> = Vec<(u32, T)>;

/// A finding and the ordinals of the successors that lead to it.
type FindingPath = (Finding, Vec<u32>);

impl<S: StateSpace> Search<'_, S> {
    fn explore_states(&mut self) -> Result<Option<FindingPath>, SearchError> {
        self.dequeued_count = self.expanded_count;
        let mut found = None;
        if self.parent_links.len() == 0 {
            let (root, undiscovered) = (std::iter::once(None), self.properties.undiscovered);
            self.expanders[0].expand_chunk(self.space, &self.visited, undiscovered, root, &mut self.expansions[0]);
            found = self.accept_expansions(vec![None])?;
        }
        while found.is_none() {
            let batch: Vec<_> = (0..self.expansions.len()).map_while(|_| self.dequeue_chunk()).collect();
            if !batch.is_empty() {
                let parents = batch.iter().map(|(indexes, _)| Some(indexes.clone())).collect();
                self.expand_batch(batch)?;
                found = self.accept_expansions(parents)?;
            } else if self.waiting.is_empty() {
                break;
            } else {
                found = self.commit_waiting_chunks()?;
            }
            self.limit_batch_size();
            if found.is_none() && self.files.as_ref().is_some_and(CheckpointFiles::is_save_due) {
                self.save_checkpoint()?;
            }
            self.monitor.report_progress(self.count_states(), self.get_checked_depth());
        }
        Ok(found)
    }

    fn count_states(&self) -> u64 {
        self.parent_links.len() + self.covered_count
    }

    /// Returns the index after the last known state that is less deep than the maximum depth.
    fn get_expansion_end(&self) -> u64 {
        let max_depth = self.monitor.options.max_depth;
        max_depth.and_then(|depth| self.parent_links.get_level_start(depth)).unwrap_or(self.parent_links.len())
    }

    /// Returns the next chunk of states to expand, with the states' indexes.
    fn dequeue_chunk(&mut self) -> Option<IndexedChunk<S::State>> {
        let (first, end) = (self.dequeued_count, self.get_expansion_end());
        if first >= end {
            return None;
        }
        if first < self.queue_start {
            self.dequeued_count = end.min(self.queue_start).min(first + CHUNK_SIZE as u64);
            return Some((first..self.dequeued_count, None));
        }
        let mut chunk = self.queue.pop_front().expect("the queue has every state from queue_start");
        chunk.truncate((end - first) as usize);
        self.dequeued_count += chunk.len() as u64;
        Some((first..self.dequeued_count, Some(chunk)))
    }

    /// Returns the depth up to which every state has been found and checked.
    fn get_checked_depth(&self) -> Option<usize> {
        let last = self.parent_links.len().checked_sub(1)?;
        Some(self.parent_links.get_depth(self.expanded_count.min(last)))
    }

    fn expand_batch(&mut self, batch: Vec<IndexedChunk<S::State>>) -> Result<(), SearchError> {
        let (threads, active_threads) = (self.expanders.len(), self.expanders.len().min(batch.len()));
        let mut files = self.files.as_mut().filter(|_| batch[0].1.is_none());
        let readers = (0..active_threads).map(|_| files.as_mut().map(|files| files.links.open_reader()).transpose());
        let readers: Vec<_> = readers.collect::<Result<_, _>>()?;
        let work = Mutex::new(batch.into_iter().zip(&mut self.expansions));
        // Adjacent chunks share successors, so a thread takes many consecutive chunks while many remain.
        let take_chunks = || {
            let mut work = work.lock().expect("no thread panics while it holds the lock");
            let chunk_count = work.len().div_ceil(threads + 1);
            (chunk_count > 0).then(|| work.by_ref().take(chunk_count).collect::<Vec<_>>())
        };
        self.expanders.par_iter_mut().zip(readers).try_for_each(|(expander, mut reader)| {
            for ((indexes, chunk), expansion) in std::iter::from_fn(take_chunks).flatten() {
                let chunk = match chunk {
                    Some(chunk) => chunk,
                    None => {
                        let links = (&self.parent_links, reader.as_mut().expect("the checkpoint is open"));
                        let states = expander.regenerator.regenerate_states(
                            indexes,
                            (self.space, &mut expander.worker),
                            links,
                        )?;
                        states.ok_or_else(|| build_regeneration_error(self.space, self.monitor))?
                    }
                };
                let mut limit_status = Ok(());
                let slices = chunk.chunks(PARENTS_PER_POLL).take_while(|_| {
                    limit_status = self.monitor.poll_limits();
                    limit_status.is_ok()
                });
                expander.expand_chunk(
                    self.space,
                    &self.visited,
                    self.properties.undiscovered,
                    slices.flatten().map(Some),
                    expansion,
                );
                limit_status?;
            }
            Ok(())
        })
    }

    /// Adds the new states of a batch to the visited set, and commits them up to the first finding, unless they must
    /// wait because the search has spilled. `parents` has the indexes of each chunk's parents.
    fn accept_expansions(&mut self, parents: Vec<ParentRange>) -> Result<Option<FindingPath>, SearchError> {
        // A limit can unwind an expansion, which must not be taken for a panic of the model.
        self.space.get_stop_reason().map_or(Ok(()), Err)?;
        self.spill_if_needed(self.estimate_growth_bytes(parents.len()))?;
        self.monitor.check_limits(self.estimate_growth_bytes(parents.len()))?;
        for (index, (insertion, parents)) in self.insert_candidates(parents.len())?.into_iter().zip(parents).enumerate()
        {
            let has_spilled = self.spill_capacity.is_some();
            let chunk = self.expansions[index].accept_candidates(parents, insertion, self.files.is_some(), |state| {
                if !has_spilled {
                    enqueue_state(&mut self.queue, state);
                }
            });
            if has_spilled {
                self.waiting.push(chunk);
            } else if let Some(found) = self.commit_chunk(chunk)? {
                return Ok(Some(found));
            }
        }
        if self.is_commit_due() { self.commit_waiting_chunks() } else { Ok(None) }
    }

    /// Numbers the states of `chunk` up to the first finding.
    fn commit_chunk(&mut self, mut chunk: AcceptedChunk) -> Result<Option<FindingPath>, SearchError> {
        let mut end = None;
        for discovery in chunk.discoveries.drain(..) {
            let finding = match discovery.result {
                Ok(mask) => self.properties.record_discoveries(mask)?,
                Err(error) => Some(Finding::Panic(error.0)),
            };
            if let Some(finding) = finding {
                chunk.links.retain(|link| *link <= discovery.link);
                end = Some((finding, discovery.link));
                break;
            }
        }
        let first_parent = chunk.parents.as_ref().map(|parents| parents.start);
        self.parent_links.extend(first_parent, &chunk.links, self.files.as_mut().map(|files| &mut files.links))?;
        if let Some((finding, link)) = end {
            let mut reader = self.files.as_mut().map(|files| files.links.open_reader()).transpose()?;
            return Ok(Some((finding, self.parent_links.get_path(first_parent, link, reader.as_mut())?)));
        }
        if let Some(files) = &mut self.files {
            let bytes: Vec<_> = chunk.fingerprints.iter().map(|fingerprint| fingerprint.to_le_bytes()).collect();
            files.fingerprints.append_bytes(bytes.as_flattened())?;
        }
        self.covered_count += chunk.covered_count as u64;
        self.expanded_count = chunk.parents.as_ref().map_or(0, |parents| parents.end);
        Ok(None)
    }

    /// Returns the bytes that the visited set needs for the candidates of the first `chunk_count` expansions.
    fn estimate_growth_bytes(&self, chunk_count: usize) -> u64 {
        let shards = self.visited.shards.iter().enumerate();
        let growth = shards
            .map(|(index, shard)| shard.get_growth_bytes(count_candidates(&self.expansions[..chunk_count], index)));
        // Each shard frees its old table as soon as it is copied. That table is at least half the size of the new one,
        // so only part of the growth is needed.
        growth.sum::<u64>() / 4 * 3
    }

    /// Inserts the candidates of the first `chunk_count` expansions into the visited set, and returns the result of each.
    fn insert_candidates(&mut self, chunk_count: usize) -> Result<Vec<InsertionResult>, StopReason> {
        let expansions = &self.expansions[..chunk_count];
        let shards = self.visited.shards.par_iter_mut().enumerate();
        let shard_results: Vec<_> = shards
            .with_min_len(if chunk_count == 1 { usize::MAX } else { 1 })
            .map(|(shard_index, shard)| {
                shard.reserve(count_candidates(expansions, shard_index))?;
                let chunks: Vec<_> = expansions.iter().map(|expansion| &expansion.by_shard[shard_index][..]).collect();
                Ok(insert_fingerprints(shard, &chunks))
            })
            .collect::<Result<_, StopReason>>()?;
        let build_result = |expansion: &ChunkExpansion<_>| InsertionResult {
            is_rejected: expansion.is_outside_boundary.clone(),
            covered: Vec::new(),
        };
        let mut results: Vec<_> = expansions.iter().map(build_result).collect();
        for (duplicates, covered) in shard_results {
            duplicates
                .into_iter()
                .for_each(|(chunk, index)| results[chunk as usize].is_rejected[index as usize] = true);
            covered.into_iter().for_each(|(chunk, fingerprint)| results[chunk as usize].covered.push(fingerprint));
        }
        Ok(results)
    }

    fn rebuild_path(&mut self, path: &[u32]) -> StatePath<S::State> {
        let worker = &mut self.expanders[0].worker;
        let mut states = Vec::new();
        for &ordinal in path {
            let mut successors = Vec::new();
            // The last step may panic, in which case it has no resulting state.
            let _ = panics::catch_panic(|| {
                self.space.generate_successors(worker, states.last(), |state, _| successors.push(state))
            });
            states.extend(successors.into_iter().nth(ordinal as usize));
        }
        StatePath { states, ordinals: path[1..].to_vec() }
    }
}

/// Returns the reason why `space` did not generate the states that a checkpoint's links name.
fn build_regeneration_error(space: &impl StateSpace, monitor: &LimitMonitor) -> SearchError {
    let directory = monitor.options.checkpoint.as_ref().expect("only a checkpoint has such links").directory.clone();
    space.get_stop_reason().map_or(CheckpointError::OtherSearch(directory).into(), Into::into)
}

fn count_candidates<State>(expansions: &[ChunkExpansion<State>], shard_index: usize) -> usize {
    expansions.iter().map(|expansion| expansion.by_shard[shard_index].len()).sum()
}

/// Inserts each chunk's fingerprints into `shard`, and returns `(chunk index, candidate index)` for the candidates that
/// were already present, and `(chunk index, fingerprint)` for the covered states that were not.
fn insert_fingerprints(shard: &mut Shard, chunks: &[&[(u64, u32)]]) -> (ByChunk<u32>, ByChunk<u64>) {
    let (mut duplicates, mut covered) = (Vec::new(), Vec::new());
    let entries = chunks.iter().zip(0u32..).flat_map(|(fingerprints, chunk)| {
        fingerprints.iter().map(move |&(fingerprint, index)| (fingerprint, (chunk, index)))
    });
    shard.insert_each(entries, |fingerprint, (chunk, index), is_new| {
        if index == COVERED {
            covered.extend(is_new.then_some((chunk, fingerprint)));
        } else if !is_new {
            duplicates.push((chunk, index));
        }
    });
    (duplicates, covered)
}

#[inline]
fn enqueue_state<State>(queue: &mut VecDeque<Vec<State>>, state: State) {
    match queue.back_mut() {
        Some(chunk) if chunk.len() < CHUNK_SIZE => chunk.push(state),
        _ => {
            let mut chunk = Vec::with_capacity(CHUNK_SIZE);
            chunk.push(state);
            queue.push_back(chunk);
        }
    }
}
