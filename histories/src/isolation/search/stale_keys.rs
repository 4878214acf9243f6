//! Tracks the keys whose ambiguous reads must be checked again because the order has changed.
//!
//! A change of the order reverses only pairs of which one vertex has moved. So a read of the latest write is unaffected
//! unless its reader or a writer of its key has moved.

use crate::isolation::repeated_values::SourceChoices;
use std::ops::Range;

pub(super) struct StaleKeys {
    /// The range of each key's reads in [`SourceChoices::reads`].
    read_ranges: Vec<Range<u32>>,
    /// For each of those ranges, whether it is stale.
    is_stale: Vec<bool>,
    /// The indexes of the ranges that have a read of any earlier write. They are always stale.
    untracked: Vec<u32>,
    /// `[node, index of range]` for each reader and writer of the other keys.
    memberships: Vec<[u32; 2]>,
    /// For each node, whether it has moved since the last call of `take_read_ranges`.
    has_moved: Vec<bool>,
}

impl StaleKeys {
    /// Creates the tracker of a graph with `node_count` nodes, with every key stale.
    pub fn new(sources: &SourceChoices, node_count: usize) -> Self {
        let (mut read_ranges, mut untracked, mut memberships) = (Vec::<Range<u32>>::new(), Vec::new(), Vec::new());
        for (reads, index) in sources.reads.chunk_by(|left, right| left.0.key == right.0.key).zip(0..) {
            let start = read_ranges.last().map_or(0, |range| range.end);
            read_ranges.push(start..start + reads.len() as u32);
            if reads.iter().all(|&(_, must_be_latest)| must_be_latest) {
                let writers = sources.writers[&reads[0].0.key].iter().copied();
                memberships.extend(writers.chain(reads.iter().map(|(read, _)| read.reader)).map(|node| [node, index]));
            } else {
                untracked.push(index);
            }
        }
        let (is_stale, has_moved) = (vec![true; read_ranges.len()], vec![false; node_count]);
        StaleKeys { read_ranges, is_stale, untracked, memberships, has_moved }
    }

    #[inline]
    pub fn record_move(&mut self, node: u32) {
        self.has_moved[node as usize] = true;
    }

    /// Returns the range of reads of each stale key, and marks the keys as checked.
    pub fn take_read_ranges(&mut self) -> Vec<Range<u32>> {
        for &[node, index] in &self.memberships {
            self.is_stale[index as usize] |= self.has_moved[node as usize];
        }
        self.untracked.iter().for_each(|&index| self.is_stale[index as usize] = true);
        self.has_moved.fill(false);
        let ranges = self.read_ranges.iter().zip(&mut self.is_stale);
        ranges.filter_map(|(range, is_stale)| std::mem::take(is_stale).then(|| range.clone())).collect()
    }
}
