//! A hash table from a pair of component ids to a range of indexes, whose slots can be prefetched.

use super::interner::{ComponentId, EMPTY_ID};
use crate::prefetch::prefetch;

const INITIAL_CAPACITY: usize = 1 << 6;

/// A key, then the start and the end of its range. The key of a free slot starts with [`EMPTY_ID`].
type Slot = ([ComponentId; 2], (u32, u32));

const FREE_SLOT: Slot = ([EMPTY_ID; 2], (0, 0));

/// An open-addressing table whose capacity is a power of two. A lookup usually reads one cache line.
pub(super) struct PairTable {
    slots: Vec<Slot>,
    len: usize,
}

impl PairTable {
    pub fn new() -> Self {
        PairTable { slots: vec![FREE_SLOT; INITIAL_CAPACITY], len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Removes every pair, and keeps the memory.
    pub fn clear(&mut self) {
        self.slots.fill(FREE_SLOT);
        self.len = 0;
    }

    #[inline]
    fn get_home_index(&self, key: [ComponentId; 2]) -> usize {
        crate::search::hash_value(&(key[0], key[1])) as usize & (self.slots.len() - 1)
    }

    #[inline]
    pub fn prefetch_slot(&self, key: [ComponentId; 2]) {
        prefetch(self.slots.as_ptr().wrapping_add(self.get_home_index(key)));
    }

    /// Returns the index of the slot that has `key`, or of the free slot in which it belongs.
    #[inline]
    fn find_slot(&self, key: [ComponentId; 2]) -> usize {
        let mut index = self.get_home_index(key);
        while self.slots[index].0 != key && self.slots[index].0[0] != EMPTY_ID {
            index = (index + 1) & (self.slots.len() - 1);
        }
        index
    }

    #[inline]
    pub fn get(&self, key: [ComponentId; 2]) -> Option<(u32, u32)> {
        let (found, range) = self.slots[self.find_slot(key)];
        (found == key).then_some(range)
    }

    /// Inserts `key`, which must not be in the table.
    pub fn insert(&mut self, key: [ComponentId; 2], range: (u32, u32)) {
        if self.len >= self.slots.len() / 2 {
            let old = std::mem::replace(self, PairTable { slots: vec![FREE_SLOT; 4 * self.len], len: 0 });
            old.slots.into_iter().filter(|slot| *slot != FREE_SLOT).for_each(|(key, range)| self.insert(key, range));
        }
        let index = self.find_slot(key);
        self.slots[index] = (key, range);
        self.len += 1;
    }
}
