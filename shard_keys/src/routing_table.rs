//! The routing table: ranges `[min, max)` that partition the key space, each with a shard and a version.
//!
//! A split or a merge increments the minor version. A move increments the major version, of the range that moves and
//! of one that stays, so that the donor's shard version increases and stale routers detect the change.

use crate::{Key, KeyPattern};
use bson::RawBsonRef;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Bound;

/// The maximum number of shards.
pub const MAX_SHARDS: usize = 1000;

/// The default size at which the balancer splits a range.
pub const DEFAULT_RANGE_BYTES: u64 = 128 << 20;

/// A shard, identified by its index in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard(pub usize);

/// A range's version, which the server stores as `lastmod`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The major version, which each move increments.
    pub major: u32,
    /// The minor version, which any change other than a move increments.
    pub minor: u32,
}

/// A range of the table, which is stored under its minimum key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Range {
    /// The exclusive upper bound, which is the minimum key of the next range.
    pub max: Key,
    /// The shard that owns the range.
    pub shard: Shard,
    /// The version of the range's last change.
    pub version: Version,
    /// Whether the balancer has marked the range as too large to move.
    pub is_jumbo: bool,
}

/// One collection's ranges.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RoutingTable {
    ranges: BTreeMap<Key, Range>,
    /// `(owner, minimum key)` for each range.
    owned: BTreeSet<(Shard, Key)>,
    version: Version,
}

/// The reason why the server would reject a change to the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RoutingTableError {
    /// Split points must be ascending, and strictly inside one range.
    #[error("the keys are not strictly inside one range")]
    NotInside,
    /// The keys to move must be all or part of one range.
    #[error("the keys are not within one range")]
    NotWithin,
    /// The destination shard already owns the range.
    #[error("that shard already owns the range")]
    SameShard,
    /// A merge must cover two or more whole ranges on one shard.
    #[error("the keys are not the bounds of several ranges on one shard")]
    NotMergeable,
}

impl RoutingTable {
    /// Creates the table of a newly sharded collection. An empty collection whose key starts with its hashed field gets
    /// one range on each shard. Any other collection gets a single range on the first shard.
    pub fn new(pattern: &KeyPattern, shards: usize, is_empty: bool) -> RoutingTable {
        let count = if is_empty && pattern.fields()[0].is_hashed { shards as i64 } else { 1 };
        // The server divides the hashes from 0 outward, and rounds the step size down.
        let step = (i64::MAX / count).wrapping_mul(2);
        let point = |index: i64| (i128::from(step) * i128::from(2 * index - count) / 2) as i64;
        let points = (1..count).map(|index| pattern.pad_key(Key::from_integer(point(index)), 1, RawBsonRef::MinKey));
        let bounds: Vec<_> = [pattern.get_min_key()].into_iter().chain(points).chain([pattern.get_max_key()]).collect();
        RoutingTable::from_ranges(bounds.windows(2).zip(0..).map(|(pair, minor)| {
            let (shard, version) = (Shard(minor as usize), Version { major: 1, minor });
            (pair[0].clone(), Range { max: pair[1].clone(), shard, version, is_jumbo: false })
        }))
    }

    /// Creates a table from `ranges`, which must partition the key space.
    pub fn from_ranges(ranges: impl Iterator<Item = (Key, Range)>) -> RoutingTable {
        let ranges: BTreeMap<_, _> = ranges.collect();
        let owned = ranges.iter().map(|(min, range)| (range.shard, min.clone())).collect();
        RoutingTable { version: ranges.values().map(|range| range.version).max().unwrap_or_default(), owned, ranges }
    }

    /// Returns `(minimum key, range)` for each range, in order.
    pub fn ranges(&self) -> impl ExactSizeIterator<Item = (&Key, &Range)> {
        self.ranges.iter()
    }

    /// Returns `(minimum key, range)` for the range that contains `key`.
    #[inline]
    pub fn find_range(&self, key: &Key) -> (&Key, &Range) {
        self.ranges.range(..=key).next_back().expect("the first range starts at the minimum key")
    }

    /// Returns the ranges that contain any key from `low` to `high` inclusive, in descending order.
    pub fn find_overlapping_ranges(&self, low: &Key, high: &Key) -> impl Iterator<Item = &Range> {
        let mut is_past = false;
        self.ranges
            .range(..=high)
            .rev()
            .take_while(move |(min, _)| !std::mem::replace(&mut is_past, *min <= low))
            .map(|(_, range)| range)
    }

    /// Returns the minimum keys of the ranges that `shard` owns, in order.
    pub fn iter_owned_keys(&self, shard: Shard) -> impl Iterator<Item = &Key> {
        self.owned.range((shard, Key::default())..(Shard(shard.0 + 1), Key::default())).map(|(_, min)| min)
    }

    /// Returns the collection version, which is the highest version of any range.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Returns the highest version of the ranges of `shard`, or `None` if it has none.
    pub fn get_shard_version(&self, shard: Shard) -> Option<Version> {
        self.iter_owned_keys(shard).map(|min| self.ranges[min].version).max()
    }

    /// Inserts the range from `min` to `max`, with the next minor version.
    fn insert_with_next_version(&mut self, min: &Key, max: &Key, shard: Shard, is_jumbo: bool) {
        self.version.minor += 1;
        self.insert_range(min, Range { max: max.clone(), shard, version: self.version, is_jumbo });
    }

    fn insert_range(&mut self, min: &Key, range: Range) {
        let shard = range.shard;
        if let Some(old) = self.ranges.insert(min.clone(), range) {
            self.owned.remove(&(old.shard, min.clone()));
        }
        self.owned.insert((shard, min.clone()));
    }

    fn clone_range(&self, key: &Key) -> (Key, Range) {
        let (min, range) = self.find_range(key);
        (min.clone(), range.clone())
    }

    /// Assigns the next minor version to the range that contains `key`.
    pub fn bump_minor_version(&mut self, key: &Key) {
        let (min, range) = self.clone_range(key);
        self.insert_with_next_version(&min, &range.max, range.shard, range.is_jumbo);
    }

    /// Assigns the next major version to the range that contains `key`.
    pub fn bump_major_version(&mut self, key: &Key) {
        let (min, range) = self.clone_range(key);
        self.version = Version { major: self.version.major + 1, minor: 0 };
        self.insert_range(&min, Range { version: self.version, ..range });
    }

    /// Returns this table with `rename` applied to each range's shard.
    pub fn map_shards(&self, rename: impl Fn(Shard) -> Shard) -> RoutingTable {
        let ranges =
            self.ranges().map(|(min, range)| (min.clone(), Range { shard: rename(range.shard), ..range.clone() }));
        RoutingTable { version: self.version, ..RoutingTable::from_ranges(ranges) }
    }

    /// Marks the range that contains `key` as jumbo, without changing its version.
    pub fn mark_jumbo(&mut self, key: &Key) {
        let (min, range) = self.clone_range(key);
        self.insert_range(&min, Range { is_jumbo: true, ..range });
    }

    /// Splits one range at `points`.
    pub fn split_range(&mut self, points: &[Key]) -> Result<(), RoutingTableError> {
        let (min, range) = self.clone_range(points.first().ok_or(RoutingTableError::NotInside)?);
        let bounds: Vec<_> = [&min].into_iter().chain(points).chain([&range.max]).collect();
        if !bounds.is_sorted_by(|a, b| a < b) {
            return Err(RoutingTableError::NotInside);
        }
        bounds.windows(2).for_each(|pair| self.insert_with_next_version(pair[0], pair[1], range.shard, false));
        Ok(())
    }

    /// Merges the ranges from `min` to `max` into one.
    pub fn merge_ranges(&mut self, min: &Key, max: &Key) -> Result<(), RoutingTableError> {
        let first = self.ranges.get(min).filter(|first| first.max < *max).ok_or(RoutingTableError::NotMergeable)?;
        let (shard, rest) = (first.shard, self.ranges.range((Bound::Excluded(min), Bound::Excluded(max))));
        if rest.clone().any(|(_, range)| range.shard != shard)
            || rest.clone().next_back().is_none_or(|(_, last)| last.max != *max)
        {
            return Err(RoutingTableError::NotMergeable);
        }
        for key in rest.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.ranges.remove(&key);
            self.owned.remove(&(shard, key));
        }
        self.insert_with_next_version(min, max, shard, false);
        Ok(())
    }

    /// Moves `[min, max)`, which is all or part of one range.
    pub fn move_range(&mut self, min: &Key, max: &Key, to: Shard) -> Result<(), RoutingTableError> {
        self.commit_migration(min, max, to, true)
    }

    /// Moves `[min, max)` to the shard `to`. If `bumps_donor` is false, the ranges that the donor keeps retain their
    /// versions.
    pub fn commit_migration(
        &mut self,
        min: &Key,
        max: &Key,
        to: Shard,
        bumps_donor: bool,
    ) -> Result<(), RoutingTableError> {
        let (start, range) = self.clone_range(min);
        if min >= max || *max > range.max {
            return Err(RoutingTableError::NotWithin);
        } else if range.shard == to {
            return Err(RoutingTableError::SameShard);
        }
        let control = self.iter_owned_keys(range.shard).find(|&other| *other != start).cloned();
        self.version = Version { major: self.version.major + 1, minor: 0 };
        let is_jumbo = range.is_jumbo && (min, max) == (&start, &range.max);
        self.insert_range(min, Range { max: max.clone(), shard: to, version: self.version, is_jumbo });
        for (low, high) in [(&start, min), (max, &range.max)].into_iter().filter(|(low, high)| low < high) {
            self.insert_range(low, Range { max: high.clone(), is_jumbo: false, ..range.clone() });
            if bumps_donor {
                self.bump_minor_version(low);
            }
        }
        control.filter(|_| bumps_donor).inspect(|control| self.bump_minor_version(control));
        Ok(())
    }
}

/// Formats the shard's name in a modelled cluster. The first shard is `s1`.
impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s{}", self.0 + 1)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}|{}", self.major, self.minor)
    }
}
