//! The cumulative distribution of a collection's documents by key, and the split points that the server would choose.
//!
//! The server splits by counting documents of the average size, and never between equal keys.

use crate::Key;
use crate::key_statistics::KeyStatistics;
use std::ops::{AddAssign, Range, SubAssign};

/// A document count and its total size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct DataSize {
    /// The number of documents.
    pub documents: u64,
    /// The documents' total BSON size.
    pub bytes: u64,
}

/// The prefix sums of a key's groups. A *span* is a range of group indices.
pub(super) struct KeyDistribution<'a> {
    statistics: &'a KeyStatistics,
    /// The total size of the groups before each index. It has one more entry than there are groups.
    prefix_sums: Vec<DataSize>,
}

impl AddAssign for DataSize {
    fn add_assign(&mut self, other: DataSize) {
        *self = DataSize { documents: self.documents + other.documents, bytes: self.bytes + other.bytes };
    }
}

impl SubAssign for DataSize {
    fn sub_assign(&mut self, other: DataSize) {
        *self = DataSize { documents: self.documents - other.documents, bytes: self.bytes - other.bytes };
    }
}

impl DataSize {
    /// Returns the number of documents of the average size that fit in `range_bytes`.
    pub(super) fn get_documents_per_range(self, range_bytes: u64) -> u64 {
        (range_bytes / (self.bytes / self.documents.max(1)).max(1)).max(1)
    }
}

impl<'a> KeyDistribution<'a> {
    /// Builds the distribution of the documents in `statistics`, except those whose `(key, bytes)` is in `excluded`.
    pub fn from_statistics(statistics: &'a KeyStatistics, excluded: impl Iterator<Item = (Key, u64)>) -> Self {
        let sizes =
            statistics.groups.iter().map(|group| DataSize { documents: group.count.into(), bytes: group.bytes });
        let mut distribution =
            KeyDistribution { statistics, prefix_sums: [DataSize::default()].into_iter().chain(sizes).collect() };
        for (key, bytes) in excluded {
            let index = distribution.find_group_index(&key);
            distribution.prefix_sums[index + 1] -= DataSize { documents: 1, bytes };
        }
        for index in 1..distribution.prefix_sums.len() {
            let earlier = distribution.prefix_sums[index - 1];
            distribution.prefix_sums[index] += earlier;
        }
        distribution
    }

    /// Returns the index of the first group whose key is not less than `key`.
    pub fn find_group_index(&self, key: &Key) -> usize {
        self.statistics.groups.partition_point(|group| self.statistics.get_group_key(group) < &key.0[..])
    }

    pub fn get_key(&self, index: usize) -> Key {
        Key(self.statistics.get_group_key(&self.statistics.groups[index]).into())
    }

    pub fn get_full_span(&self) -> Range<usize> {
        0..self.statistics.groups.len()
    }

    pub fn get_span_size(&self, span: &Range<usize>) -> DataSize {
        let mut size = self.prefix_sums[span.end];
        size -= self.prefix_sums[span.start];
        size
    }

    /// Returns the index of the group that contains the document with `rank`.
    fn find_group_by_rank(&self, rank: u64) -> usize {
        self.prefix_sums.partition_point(|before| before.documents <= rank) - 1
    }

    /// Returns the group index at which to split about `range_documents` documents off the start of `span`, or `None`
    /// if `span` should not be split.
    pub fn find_split_point(&self, span: &Range<usize>, range_documents: u64) -> Option<usize> {
        let [start, end] = [span.start, span.end].map(|index| self.prefix_sums[index].documents);
        // Returns the first rank from `rank` on whose key differs from that of the document at `after`.
        let next = |after: u64, rank: u64| {
            (after < end)
                .then(|| rank.max(self.prefix_sums[self.find_group_by_rank(after) + 1].documents))
                .filter(|&rank| rank < end)
        };
        let first = next(start, start + range_documents - 1)?;
        let (rest, is_last) = (end - 1 - first, next(first, first + range_documents).is_none());
        if !is_last || rest * 5 >= range_documents * 4 {
            return Some(self.find_group_by_rank(first));
        }
        // The last range would be small, so it is either merged with this one or the two are split evenly.
        let adjustment = (range_documents - rest) / 2;
        next(start, start + range_documents - adjustment - 1)
            .filter(|_| rest >= adjustment)
            .map(|rank| self.find_group_by_rank(rank))
    }
}
