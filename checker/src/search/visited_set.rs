//! Sets of 64-bit fingerprints: the visited set of a search, and a per-thread cache of recent hashes.

use crate::StopReason;
use crate::prefetch::prefetch;
use memmap2::MmapMut;
use rayon::prelude::*;
use std::collections::VecDeque;

/// A hash table bucket of one cache line, whose slots are filled from index 0.
type Bucket = [u64; BUCKET_SLOTS];

const BUCKET_SLOTS: usize = 8;
const EMPTY: u64 = 0;
const INITIAL_CAPACITY: usize = 1 << 9;
const HUGE_PAGE_SLOTS: usize = (2 << 20) / size_of::<u64>();

/// Without a memory limit, the set doubles up to this many slots, or 128 MiB. It then grows by a third, which costs more copies.
const MAX_DOUBLED_SLOTS: usize = 1 << 24;

/// The number of accesses by which the prefetch of a bucket precedes its use.
const PREFETCH_DISTANCE: usize = 20;

/// The fingerprints of all visited states. Either all threads read it, or each thread writes to its own shards, so the
/// set needs no locks or atomics. Shards grow one at a time, which keeps peak memory low.
pub(super) struct VisitedSet {
    pub shards: Vec<Shard>,
}

/// An open-addressing table, ordered by the fingerprints' high bits so that growing it is a
/// sequential copy.
pub(super) struct Shard {
    memory: MmapMut,
    len: usize,
    growth: GrowthPolicy,
}

/// How a shard rounds up its capacity.
#[derive(Clone, Copy)]
struct GrowthPolicy {
    /// The capacity up to which the table doubles.
    max_doubled_slots: usize,
    /// The capacity from which the table is rounded up to whole huge pages.
    min_rounded_slots: usize,
}

/// A fingerprint, and the bucket in which it is unless that bucket was full.
#[derive(Clone, Copy)]
pub(super) struct HomeBucket<'a> {
    bucket: &'a Bucket,
    pub fingerprint: u64,
}

impl HomeBucket<'_> {
    #[inline]
    pub fn prefetch(self) {
        prefetch(self.bucket);
    }

    /// Returns whether the bucket has the fingerprint, without branching.
    #[inline]
    pub fn has_fingerprint(self) -> bool {
        contains_fingerprint(self.bucket, self.fingerprint)
    }
}

impl VisitedSet {
    pub fn new(threads: usize, memory_limit: Option<u64>) -> Result<Self, StopReason> {
        let count = (4 * threads).next_power_of_two().max(8);
        // Rounding early saves regrowth and page faults, but a low limit cannot afford a few huge pages for each shard.
        let is_limit_low =
            memory_limit.is_some_and(|limit| limit < (8 * count * HUGE_PAGE_SLOTS * size_of::<u64>()) as u64);
        let min_rounded_slots = if is_limit_low { 4 * HUGE_PAGE_SLOTS } else { HUGE_PAGE_SLOTS / 8 };
        let max_doubled_slots = if memory_limit.is_some() { HUGE_PAGE_SLOTS / 8 } else { MAX_DOUBLED_SLOTS / count };
        let growth = GrowthPolicy { max_doubled_slots, min_rounded_slots };
        let shards = (0..count).map(|_| Shard::new(INITIAL_CAPACITY, growth)).collect::<Result<_, _>>()?;
        Ok(VisitedSet { shards })
    }

    /// Removes every fingerprint, and keeps the memory.
    pub fn clear(&mut self) {
        self.shards.par_iter_mut().for_each(|shard| {
            shard.memory.fill(0);
            shard.len = 0;
        });
    }

    /// Replaces the tables by empty ones of about `total_bytes` together.
    pub fn replace_tables(&mut self, total_bytes: u64) -> Result<(), StopReason> {
        let slots = total_bytes as usize / size_of::<u64>() / self.shards.len();
        let capacity = (slots - slots % INITIAL_CAPACITY).max(INITIAL_CAPACITY);
        self.shards.iter_mut().try_for_each(|shard| Shard::new(capacity, shard.growth).map(|empty| *shard = empty))
    }

    pub fn count_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.memory.len() as u64).sum()
    }

    /// Returns an upper bound of the slots that `find_slots` returns.
    pub fn get_slot_bound(&self) -> usize {
        self.shards.iter().map(|shard| shard.slots().len()).max().unwrap_or(0) * self.shards.len()
    }

    /// Returns, for each of `fingerprints` that is in the set, a slot number that no other has.
    pub fn find_slots(&self, fingerprints: &[u64]) -> impl Iterator<Item = Option<usize>> {
        fingerprints.iter().enumerate().map(|(offset, &fingerprint)| {
            if let Some(&later) = fingerprints.get(offset + PREFETCH_DISTANCE) {
                self.get_shard(later).prefetch_bucket(later);
            }
            let slot = self.get_shard(fingerprint).find_slot(fingerprint)?;
            Some(slot * self.shards.len() + self.get_shard_index(fingerprint))
        })
    }

    /// Inserts `fingerprints` on the current thread.
    pub fn insert_all(&mut self, fingerprints: &[u64]) -> Result<(), StopReason> {
        for group in fingerprints.chunks(64) {
            group.iter().for_each(|&fingerprint| self.get_shard(fingerprint).prefetch_bucket(fingerprint));
            for &fingerprint in group {
                let index = self.get_shard_index(fingerprint);
                self.shards[index].reserve(1)?;
                self.shards[index].insert(fingerprint);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn get_home_bucket(&self, fingerprint: u64) -> HomeBucket<'_> {
        let shard = self.get_shard(fingerprint);
        HomeBucket { bucket: &shard.buckets()[shard.get_bucket_index(fingerprint)], fingerprint }
    }

    #[inline]
    pub fn contains(&self, fingerprint: u64) -> bool {
        self.get_shard(fingerprint).find_slot(fingerprint).is_some()
    }

    #[inline]
    pub fn get_shard_index(&self, fingerprint: u64) -> usize {
        fingerprint as usize & (self.shards.len() - 1)
    }

    #[inline]
    fn get_shard(&self, fingerprint: u64) -> &Shard {
        &self.shards[self.get_shard_index(fingerprint)]
    }
}

impl Shard {
    fn new(capacity: usize, growth: GrowthPolicy) -> Result<Self, StopReason> {
        let memory = MmapMut::map_anon(capacity * size_of::<u64>()).map_err(|_| StopReason::MemoryLimit)?;
        // Random probes of small pages miss the TLB every time. If `advise` fails, only performance is affected.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Shard { memory, len: 0, growth })
    }

    #[inline]
    fn buckets(&self) -> &[Bucket] {
        bytemuck::cast_slice(&self.memory)
    }

    fn slots(&self) -> &[u64] {
        self.buckets().as_flattened()
    }

    #[inline]
    fn get_bucket_index(&self, fingerprint: u64) -> usize {
        compute_bucket_index(fingerprint, self.buckets().len())
    }

    /// Starts loading the fingerprint's bucket, so that several cache misses overlap.
    #[inline]
    fn prefetch_bucket(&self, fingerprint: u64) {
        prefetch(self.buckets().as_ptr().wrapping_add(self.get_bucket_index(fingerprint)));
    }

    /// Returns the index of the slot that has `fingerprint`, if there is one.
    #[inline]
    fn find_slot(&self, fingerprint: u64) -> Option<usize> {
        let (buckets, mut index) = (self.buckets(), self.get_bucket_index(fingerprint));
        loop {
            let bucket @ &[.., last] = &buckets[index];
            let matches = bucket.iter().rfold(0u32, |mask, &slot| mask << 1 | u32::from(slot == fingerprint.max(1)));
            if matches != 0 || last == EMPTY {
                return (matches != 0).then(|| index * bucket.len() + matches.trailing_zeros() as usize);
            }
            index = if index + 1 == buckets.len() { 0 } else { index + 1 };
        }
    }

    /// Inserts `fingerprint` into the bucket with `index`, and returns whether it is new. Returns the index of the next
    /// bucket as the error if this one is full.
    #[inline(always)]
    fn insert_into_bucket(&mut self, index: usize, fingerprint: u64) -> Result<bool, usize> {
        let buckets: &mut [Bucket] = bytemuck::cast_slice_mut(&mut self.memory);
        let (next_index, bucket) = (if index + 1 == buckets.len() { 0 } else { index + 1 }, &mut buckets[index]);
        if contains_fingerprint(bucket, fingerprint) {
            return Ok(false);
        }
        let filled = count_fingerprints(bucket);
        *bucket.get_mut(filled).ok_or(next_index)? = fingerprint.max(1);
        self.len += 1;
        Ok(true)
    }

    /// Inserts `fingerprint`. Capacity must have been reserved.
    #[inline]
    fn insert(&mut self, fingerprint: u64) {
        let mut index = self.get_bucket_index(fingerprint);
        while let Err(next_index) = self.insert_into_bucket(index, fingerprint) {
            index = next_index;
        }
    }

    /// Inserts each `(fingerprint, tag)` of `entries`, and passes it to `on_result` with whether it was new. Capacity must
    /// have been reserved.
    ///
    /// An entry whose bucket is full goes to the back of a queue while the next bucket is prefetched. Results are therefore
    /// reordered, except those of equal fingerprints, which visit the same buckets.
    #[inline]
    pub fn insert_each<T>(&mut self, entries: impl Iterator<Item = (u64, T)>, mut on_result: impl FnMut(u64, T, bool)) {
        let (mut entries, mut queue) = (entries.fuse(), VecDeque::with_capacity(2 * PREFETCH_DISTANCE));
        loop {
            while queue.len() < PREFETCH_DISTANCE
                && let Some((fingerprint, tag)) = entries.next()
            {
                self.prefetch_bucket(fingerprint);
                queue.push_back((self.get_bucket_index(fingerprint), fingerprint, tag));
            }
            let Some((index, fingerprint, tag)) = queue.pop_front() else { return };
            match self.insert_into_bucket(index, fingerprint) {
                Ok(is_new) => on_result(fingerprint, tag, is_new),
                Err(next_index) => {
                    prefetch(self.buckets().as_ptr().wrapping_add(next_index));
                    queue.push_back((next_index, fingerprint, tag));
                }
            }
        }
    }

    /// Returns the capacity needed to insert `additional` fingerprints, or `None` if the current capacity is enough.
    fn get_required_capacity(&self, additional: usize) -> Option<usize> {
        let required = self.len + additional;
        (required > self.slots().len() / 5 * 4).then(|| match required / 3 * 5 {
            slots if slots < self.growth.max_doubled_slots.min(self.growth.min_rounded_slots) => {
                slots.next_power_of_two()
            }
            slots if slots < self.growth.max_doubled_slots => slots.next_power_of_two().max(HUGE_PAGE_SLOTS),
            slots if slots < self.growth.min_rounded_slots => slots.next_multiple_of(INITIAL_CAPACITY),
            slots => slots.next_multiple_of(HUGE_PAGE_SLOTS),
        })
    }

    /// Returns the bytes that reserving capacity for `additional` fingerprints would allocate.
    pub fn get_growth_bytes(&self, additional: usize) -> u64 {
        self.get_required_capacity(additional).map_or(0, |slots| (slots * size_of::<u64>()) as u64)
    }

    pub fn reserve(&mut self, additional: usize) -> Result<(), StopReason> {
        if let Some(capacity) = self.get_required_capacity(additional) {
            let old = std::mem::replace(self, Shard::new(capacity, self.growth)?);
            let (buckets, mut lengths): (&mut [Bucket], _) =
                (bytemuck::cast_slice_mut(&mut self.memory), vec![0u8; capacity / BUCKET_SLOTS]);
            // The fingerprints are distinct, so the new buckets need not be read.
            for &fingerprint in old.buckets().iter().flat_map(|bucket| &bucket[..count_fingerprints(bucket)]) {
                let mut index = compute_bucket_index(fingerprint, buckets.len());
                while usize::from(lengths[index]) == BUCKET_SLOTS {
                    index = if index + 1 == buckets.len() { 0 } else { index + 1 };
                }
                buckets[index][usize::from(lengths[index])] = fingerprint;
                lengths[index] += 1;
            }
            self.len = old.len;
        }
        Ok(())
    }
}

#[inline]
fn compute_bucket_index(fingerprint: u64, bucket_count: usize) -> usize {
    ((u128::from(fingerprint) * bucket_count as u128) >> 64) as usize
}

#[inline]
fn count_fingerprints(bucket: &Bucket) -> usize {
    bucket.iter().map(|&slot| usize::from(slot != EMPTY)).sum()
}

#[inline]
fn contains_fingerprint(bucket: &Bucket, fingerprint: u64) -> bool {
    bucket.iter().fold(false, |found, &slot| found | (slot == fingerprint.max(1)))
}

/// A direct-mapped cache of the hashes that one thread generated recently. Most successors duplicate those of a nearby
/// parent, and this cache filters them without leaving the CPU cache.
pub(super) struct RecentHashCache(Box<[u64; Self::SLOTS]>);

impl RecentHashCache {
    const SLOTS: usize = 1 << 13;

    pub fn new() -> Self {
        // Each slot starts with a value that maps to a different slot, so it matches no hash.
        let slots: Box<[u64]> = (0..Self::SLOTS as u64).map(|slot| !slot).collect();
        RecentHashCache(slots.try_into().expect("the length is SLOTS"))
    }

    /// Inserts `hash`, and returns false only if it was inserted before.
    #[inline]
    pub fn insert(&mut self, hash: u64) -> bool {
        std::mem::replace(&mut self.0[hash as usize % Self::SLOTS], hash) != hash
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::hash_value;
    use std::collections::HashSet;

    #[test]
    fn the_first_copy_of_a_fingerprint_is_new_and_survives_growth_however_far_it_overflows() {
        // Every fingerprint has one of the last four home buckets, so most overflow and some wrap around.
        let fingerprints = (0..1000u64).map(|index| hash_value(&(hash_value(&index) % 300)) | 0xF << 60);
        let (mut shard, mut results) = (VisitedSet::new(1, None).unwrap().shards.remove(0), vec![None; 1000]);
        shard.insert_each(fingerprints.clone().zip(0..), |_, index: usize, is_new| results[index] = Some(is_new));
        let mut oracle = HashSet::new();
        assert_eq!(results, Vec::from_iter(fingerprints.map(|fingerprint| Some(oracle.insert(fingerprint)))));
        shard.reserve(INITIAL_CAPACITY).unwrap();
        assert!(oracle.iter().all(|&fingerprint| shard.find_slot(fingerprint).is_some()));
        assert_eq!(shard.len, oracle.len());
    }
}
