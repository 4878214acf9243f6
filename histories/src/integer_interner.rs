//! Assigns consecutive ids to integers. Most keys and elements are small numbers, which index a table without hashing.

use foldhash::HashMap;

const NO_ID: u32 = u32::MAX;

/// The table may have this many entries, and a few more for each distinct integer.
const MIN_TABLE_LENGTH: usize = 1 << 10;
const ENTRIES_PER_INTEGER: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct IntegerInterner {
    /// The id of each small integer that has been looked up since the table reached it, or `NO_ID`.
    table: Vec<u32>,
    /// The ids of the integers that were beyond the table when they first occurred.
    others: HashMap<i64, u32>,
    count: usize,
}

impl IntegerInterner {
    /// Returns the id of `integer`. If it has none, `create_id` is called for one.
    #[inline]
    pub fn intern(&mut self, integer: i64, create_id: impl FnOnce() -> u32) -> u32 {
        match self.table.get(integer as usize) {
            Some(&id) if id != NO_ID && usize::try_from(integer).is_ok() => id,
            _ => self.intern_missing(integer, create_id),
        }
    }

    fn intern_missing(&mut self, integer: i64, create_id: impl FnOnce() -> u32) -> u32 {
        let max_length = MIN_TABLE_LENGTH + ENTRIES_PER_INTEGER * self.count;
        let create_id = || (self.count += 1, create_id()).1;
        let Some(index) = usize::try_from(integer).ok().filter(|&index| index < max_length) else {
            return *self.others.entry(integer).or_insert_with(create_id);
        };
        self.table.resize(self.table.len().max(index + 1), NO_ID);
        self.table[index] = self.others.get(&integer).copied().unwrap_or_else(create_id);
        self.table[index]
    }

    pub fn find_id(&self, integer: i64) -> Option<u32> {
        let id = usize::try_from(integer).ok().and_then(|index| self.table.get(index)).filter(|&&id| id != NO_ID);
        id.or_else(|| self.others.get(&integer)).copied()
    }

    /// Returns the index of `integer` in `integers`, to which it is appended if it is new.
    #[inline]
    pub fn intern_into(&mut self, integer: i64, integers: &mut Vec<i64>) -> u32 {
        self.intern(integer, || (integers.push(integer), integers.len() as u32 - 1).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn ids_equal_those_of_an_index_set() {
        let (mut rng, mut expected) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), indexmap::IndexSet::new());
        let (mut interner, mut integers) = (IntegerInterner::default(), Vec::new());
        for _ in 0..50_000 {
            let integer = rng.random_range(-20..20_000) << [0, 0, 0, 32][rng.random_range(0..4)];
            assert_eq!(interner.intern_into(integer, &mut integers) as usize, expected.insert_full(integer).0);
        }
    }
}
