//! The layout of the single sharded collection. A document's shard key is its *bucket*: its key modulo the number of
//! buckets.

use crate::mutation::Mutation;
use bson::RawBsonRef;
use itertools::Itertools;
use splitvote_shard_keys::{Key, KeyPattern, RoutingTable, Shard};
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// The maximum number of buckets, and of shards.
pub const MAX_BUCKETS: u8 = 12;

pub(super) static PATTERN: LazyLock<KeyPattern> =
    LazyLock::new(|| "{bucket: 1}".parse().expect("the pattern is a valid shard key"));

/// The configuration that all actors of a cluster share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The number of shards.
    pub shards: usize,
    /// The number of routers.
    pub routers: usize,
    /// The number of distinct shard key values.
    pub buckets: u8,
    /// The initial placement of the buckets.
    pub start: InitialPlacement,
    /// The protocol rules that are disabled.
    pub mutations: BTreeSet<Mutation>,
}

/// The initial placement of the buckets on the shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum InitialPlacement {
    /// All buckets are in one range on the first shard, as in a collection that has just been sharded.
    #[strum(serialize = "together")]
    SingleShard,
    /// The buckets are assigned to the shards round-robin.
    #[strum(serialize = "apart")]
    RoundRobin,
}

/// A set of buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Buckets(u16);

/// The buckets and the shard version that a routing table assigns to one shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardOwnership {
    /// The major shard version, which is all that a version check compares. It is 0 if the shard owns no range.
    pub version: u32,
    /// The buckets that the shard owns.
    pub buckets: Buckets,
}

impl Buckets {
    /// Returns whether the set contains `bucket`.
    #[inline]
    pub fn contains(self, bucket: u8) -> bool {
        self.0 >> bucket & 1 == 1
    }

    /// Returns whether the set is empty.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Returns the buckets that are in this set or in `other`.
    pub fn union(self, other: Buckets) -> Buckets {
        Buckets(self.0 | other.0)
    }

    /// Returns the buckets of this set that are not in `other`.
    pub fn difference(self, other: Buckets) -> Buckets {
        Buckets(self.0 & !other.0)
    }

    /// Returns whether this set and `other` share a bucket.
    pub fn intersects(self, other: Buckets) -> bool {
        self.0 & other.0 != 0
    }

    /// Iterates over the buckets in increasing order.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = u8> {
        (0..MAX_BUCKETS).filter(move |&bucket| self.contains(bucket))
    }

    /// Formats the set with `noun` as the name of a bucket, such as "key 1" or "buckets 3, 4".
    pub fn format_list(self, noun: &str) -> String {
        match self.0.count_ones() {
            0 => format!("no {noun}"),
            count => format!("{noun}{} {}", if count > 1 { "s" } else { "" }, self.iter().join(", ")),
        }
    }
}

impl FromIterator<u8> for Buckets {
    fn from_iter<T: IntoIterator<Item = u8>>(buckets: T) -> Self {
        Buckets(buckets.into_iter().fold(0, |bits, bucket| bits | 1 << bucket))
    }
}

impl Layout {
    /// Returns whether `mutation` is enabled.
    pub fn has_mutation(&self, mutation: Mutation) -> bool {
        self.mutations.contains(&mutation)
    }

    /// Returns the shard key value of the document with `key`.
    #[inline]
    pub fn get_bucket(&self, key: u32) -> u8 {
        (key % u32::from(self.buckets)) as u8
    }

    /// Iterates over all shards.
    pub fn iter_shards(&self) -> impl Iterator<Item = Shard> + use<> {
        (0..self.shards).map(Shard)
    }

    /// Returns the lower bound of a range that starts at `bucket`.
    pub(super) fn get_lower_bound(&self, bucket: u8) -> Key {
        let value = match bucket {
            0 => RawBsonRef::MinKey,
            _ if bucket == self.buckets => RawBsonRef::MaxKey,
            _ => RawBsonRef::Int32(bucket.into()),
        };
        Key::from_value(value).expect("an integer, MinKey or MaxKey is a valid key")
    }

    /// Returns the `[min, max]` bounds of the range of contiguous `buckets`.
    pub(super) fn get_range_bounds(&self, buckets: Buckets) -> [Key; 2] {
        let (first, last) = buckets.iter().minmax().into_option().expect("a range has a bucket");
        [self.get_lower_bound(first), self.get_lower_bound(last + 1)]
    }

    /// Builds the routing table before any migration.
    pub fn build_initial_table(&self) -> RoutingTable {
        let mut table = RoutingTable::new(&PATTERN, self.shards, false);
        let assignments =
            (0..self.buckets).zip((0..self.shards).cycle()).filter(|_| self.start == InitialPlacement::RoundRobin);
        for (bucket, shard) in assignments.filter(|&(_, shard)| shard > 0) {
            table
                .move_range(&self.get_lower_bound(bucket), &self.get_lower_bound(bucket + 1), Shard(shard))
                .expect("every bucket starts on the first shard");
        }
        table
    }

    /// Returns the shard that owns `bucket` in `table`.
    pub fn get_owner(&self, table: &RoutingTable, bucket: u8) -> Shard {
        table.find_range(&self.get_lower_bound(bucket)).1.shard
    }

    /// Describes each shard's buckets and version in `table`, with `noun` as the name of a bucket.
    pub fn describe_table(&self, table: &RoutingTable, noun: &str) -> String {
        let owners = self
            .iter_shards()
            .map(|shard| (shard, self.get_ownership(table, shard)))
            .filter(|(_, ownership)| ownership.version > 0);
        let describe = |(shard, ShardOwnership { version, buckets })| {
            format!("{} to {shard} at version {version}", buckets.format_list(noun))
        };
        format!("gives {}", owners.map(describe).join("; "))
    }

    /// Returns the buckets and the version that `table` assigns to `shard`.
    pub fn get_ownership(&self, table: &RoutingTable, shard: Shard) -> ShardOwnership {
        let buckets = (0..self.buckets).filter(|&bucket| self.get_owner(table, bucket) == shard).collect();
        ShardOwnership { version: table.get_shard_version(shard).map_or(0, |version| version.major), buckets }
    }
}
