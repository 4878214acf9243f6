//! Selects the ranges that a simulated cluster migrates, by running the balancer of `shard balance` on the document
//! count of each bucket.

use super::layout::PATTERN;
use super::{Buckets, Layout, MAX_BUCKETS};
use splitvote_shard_keys::{KeyStatistics, RoutingTable, Shard, Zone, Zones, balancer};
use std::ops::Range;

/// The document count of each bucket.
pub type BucketSizes = [u32; MAX_BUCKETS as usize];

/// Returns `(name, buckets, shards)` for each zone of `layout`. The first two buckets belong on the first shard, and
/// the last three on any other.
pub fn build_zones(layout: &Layout) -> [(&'static str, Range<u8>, Range<usize>); 2] {
    [("first", 0..2, 0..1), ("last", layout.buckets - 3..layout.buckets, 1..layout.shards)]
}

/// Returns `(buckets, recipient)` for each migration of the balancer's next round. The list is empty once `table` is
/// balanced for `sizes`.
pub fn plan_next_migrations(layout: &Layout, table: &RoutingTable, sizes: &BucketSizes) -> Vec<(Buckets, Shard)> {
    let zones = Zones::from_ranges(build_zones(layout).map(|(name, buckets, shards)| {
        let zone = Zone { name: name.into(), shards: shards.map(Shard).collect() };
        (zone, layout.get_range_bounds(buckets.collect()))
    }));
    let counts = (0..layout.buckets).map(|bucket| (layout.get_lower_bound(bucket), sizes[usize::from(bucket)]));
    let statistics = KeyStatistics::from_counts(&PATTERN, counts);
    // With this `range_size` no bucket is a jumbo range, however large the data grows.
    let range_size = sizes.iter().fold(1, |max_size, &size| max_size.max(size.into()));
    let events = balancer::simulate_balancer(&statistics, table.clone(), layout.shards, &zones, range_size).events;
    let moves = events.iter().take_while(|event| event.round == 1).filter_map(|event| {
        let [min, max] = &event.bounds;
        Some((
            (0..layout.buckets).filter(|&bucket| (min..max).contains(&&layout.get_lower_bound(bucket))).collect(),
            event.to?,
        ))
    });
    moves.collect()
}
