//! Hash-consed persistent arrays of integers, where one id identifies a whole version of an array.
//!
//! An array is a tree with four children per node, and equal nodes are stored once. Changing an item therefore adds
//! only the nodes above it, and two arrays are equal exactly when their ids are.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use std::cell::RefCell;

/// All versions of an array of one length.
pub(crate) struct PersistentArrays {
    nodes: RefCell<IndexSet<[u32; 4], RandomState>>,
    levels: u32,
}

impl PersistentArrays {
    /// Creates the store, and returns it with the version that holds `items`.
    pub fn new(items: Vec<u32>) -> (PersistentArrays, u32) {
        let levels = items.len().max(2).next_power_of_two().ilog2().div_ceil(2);
        let arrays = PersistentArrays { nodes: RefCell::default(), levels };
        let version = arrays.add_version(items);
        (arrays, version)
    }

    /// Returns the version that holds `items`, which are as many as the first version has.
    pub fn add_version(&self, mut items: Vec<u32>) -> u32 {
        for _ in 0..self.levels {
            items.resize(items.len().max(1).next_multiple_of(4), 0);
            items = items.as_chunks().0.iter().map(|&node| self.intern_node(node)).collect();
        }
        items[0]
    }

    pub fn get(&self, version: u32, index: u32) -> u32 {
        let nodes = self.nodes.borrow();
        (0..self.levels).rev().fold(version, |node, level| nodes[node as usize][get_child_index(index, level)])
    }

    /// Returns the version that equals `version` except that it has `item` at `index`.
    pub fn set(&self, version: u32, index: u32, item: u32) -> u32 {
        // Indexes have 32 bits, and each tree level consumes two bits.
        let (mut path, mut below) = ([[0; 4]; 16], version);
        for level in (0..self.levels).rev() {
            path[level as usize] = self.nodes.borrow()[below as usize];
            below = path[level as usize][get_child_index(index, level)];
        }
        (0..self.levels).zip(path).fold(item, |below, (level, mut node)| {
            node[get_child_index(index, level)] = below;
            self.intern_node(node)
        })
    }

    /// Returns an upper estimate of the memory that a new version takes.
    pub fn estimate_version_bytes(&self) -> usize {
        40 * self.levels as usize
    }

    fn intern_node(&self, node: [u32; 4]) -> u32 {
        self.nodes.borrow_mut().insert_full(node).0 as u32
    }
}

fn get_child_index(index: u32, level: u32) -> usize {
    (index >> (2 * level) & 3) as usize
}

#[cfg(test)]
mod tests {
    use super::PersistentArrays;

    #[test]
    fn versions_hold_their_items_and_are_equal_when_those_are() {
        for length in [1, 4, 5, 16, 70] {
            let (arrays, first) = PersistentArrays::new((0..length).collect());
            for index in 0..length {
                let changed = arrays.set(first, index, 99);
                let expected = (0..length).map(|other| if other == index { 99 } else { other });
                assert!((0..length).map(|other| arrays.get(changed, other)).eq(expected));
                assert!(changed != first && arrays.set(changed, index, index) == first);
            }
        }
    }
}
