//! Simulates the balancer on a collection that was sharded with existing data, until no range moves.
//!
//! In each round a shard takes part in at most one migration. Ranges in the wrong zone move first. Then, zone by zone,
//! the most loaded shard donates its lowest range to the least loaded while they differ by three range sizes. A range
//! is split to just under one range size before it moves. One that cannot be split and exceeds two range sizes is
//! jumbo and does not move.
//!
//! Among equally loaded recipients the server picks one at random, and this module picks the first.

use crate::distribution::KeyDistribution;
use crate::{Key, KeyStatistics, RoutingTable, Shard, Zones};
use indexmap::IndexSet;
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub use crate::distribution::DataSize;

/// The threshold, in range sizes, below which a load difference between shards counts as balanced.
const IMBALANCE_THRESHOLD: u64 = 3;

/// A range cannot be moved if it has more documents than this many full ranges.
pub(super) const JUMBO_FACTOR: u64 = 2;

/// A migration of a range, or its marking as jumbo.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The 1-based balancer round.
    pub round: usize,
    /// The range's bounds.
    pub bounds: [Key; 2],
    /// The range's data size.
    pub size: DataSize,
    /// The donor shard.
    pub from: Shard,
    /// The recipient shard, or `None` if the range was marked as jumbo.
    pub to: Option<Shard>,
    /// Whether the range was moved because it was outside its zone, rather than to balance load.
    pub is_for_zone: bool,
}

/// The final state of the balancer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BalanceResult {
    /// The balancer's events, in order.
    pub events: Vec<Event>,
    /// The final routing table.
    pub table: RoutingTable,
    /// The data size of each range of `table`, in order.
    pub range_sizes: Vec<DataSize>,
    /// The data size of each shard.
    pub loads: Vec<DataSize>,
}

struct Balancer<'a> {
    distribution: KeyDistribution<'a>,
    end: Key,
    zones: &'a Zones,
    range_bytes: u64,
    table: RoutingTable,
    loads: Vec<DataSize>,
    /// The distinct shard lists of the zones. The cost of a round depends on their number, not on the number of zones.
    groups: Vec<Vec<Shard>>,
    /// Each zone's index in `groups`. The keys outside all zones count as one more zone, which has every shard.
    group_by_zone: Vec<usize>,
    /// For each `(group, shard)`, the `(zone, minimum key)` of its non-jumbo ranges. Ranges outside their zone are all
    /// listed under zone 0, since they move in key order.
    movable: BTreeMap<(usize, Shard), BTreeSet<(usize, Key)>>,
    /// The shards that are not in a migration in this round.
    free: BTreeSet<Shard>,
    round: usize,
    events: Vec<Event>,
}

/// Runs the balancer until no range moves. The shards in `table` and `zones` must have indices below `shards`.
pub fn simulate_balancer(
    statistics: &KeyStatistics,
    mut table: RoutingTable,
    shards: usize,
    zones: &Zones,
    range_bytes: u64,
) -> BalanceResult {
    let mut boundaries = zones.iter_boundaries().peekable();
    for (min, max) in table.ranges().map(|(min, range)| (min.clone(), range.max.clone())).collect::<Vec<_>>() {
        let inside: Vec<_> = std::iter::from_fn(|| boundaries.next_if(|boundary| **boundary < max))
            .filter(|boundary| **boundary > min)
            .cloned()
            .collect();
        if !inside.is_empty() {
            table.split_range(&inside).expect("they are inside");
        }
    }
    let (distribution, end) =
        (KeyDistribution::from_statistics(statistics, std::iter::empty()), statistics.pattern.get_max_key());
    let (movable, free, events) = Default::default();
    let (loads, mut groups) = (vec![DataSize::default(); shards], IndexSet::new());
    let lists = zones.zones.iter().map(|zone| zone.shards.clone()).chain([(0..shards).map(Shard).collect()]);
    let group_by_zone = lists.map(|list| groups.insert_full(list).0).collect();
    let groups = groups.into_iter().collect();
    let mut balancer = Balancer {
        distribution,
        end,
        zones,
        range_bytes,
        table: table.clone(),
        loads,
        groups,
        group_by_zone,
        movable,
        free,
        round: 0,
        events,
    };
    for (min, range) in table.ranges() {
        let size = balancer.distribution.get_span_size(&balancer.get_span(min, &range.max));
        balancer.loads[range.shard.0] += size;
        if !range.is_jumbo {
            balancer.set_movable(range.shard, min, true);
        }
    }
    while balancer.run_round() {}
    let range_sizes = balancer
        .table
        .ranges()
        .map(|(min, range)| balancer.distribution.get_span_size(&balancer.get_span(min, &range.max)))
        .collect();
    BalanceResult { events: balancer.events, table: balancer.table, range_sizes, loads: balancer.loads }
}

impl Balancer<'_> {
    fn get_span(&self, min: &Key, max: &Key) -> Range<usize> {
        self.distribution.find_group_index(min)..if *max == self.end {
            self.distribution.get_full_span().end
        } else {
            self.distribution.find_group_index(max)
        }
    }

    fn set_movable(&mut self, shard: Shard, min: &Key, is_movable: bool) {
        let zone = self.zones.find_zone(min).unwrap_or(self.zones.zones.len());
        let group = self.group_by_zone[zone];
        let entry = (if self.groups[group].contains(&shard) { zone } else { 0 }, min.clone());
        let ranges = self.movable.entry((group, shard)).or_default();
        if is_movable {
            ranges.insert(entry)
        } else {
            ranges.remove(&entry)
        };
    }

    /// Returns the first movable range of `shard` in `group`, in `zone` or a later one.
    fn find_movable_range(&self, group: usize, shard: Shard, zone: usize) -> Option<&(usize, Key)> {
        self.movable.get(&(group, shard))?.range((zone, Key::default())..).next()
    }

    fn find_least_loaded_shard(&self, shards: &[Shard]) -> Option<Shard> {
        shards.iter().copied().filter(|shard| self.free.contains(shard)).min_by_key(|shard| self.loads[shard.0].bytes)
    }

    /// Runs one balancer round, and returns whether it moved or marked a range.
    fn run_round(&mut self) -> bool {
        self.round += 1;
        self.free = (0..self.loads.len()).map(Shard).collect();
        let misplaced = self.movable.iter().filter(|((group, shard), _)| !self.groups[*group].contains(shard));
        let misplaced = misplaced.filter_map(|(&(group, from), ranges)| Some((ranges.first()?.1.clone(), from, group)));
        for (min, from, group) in misplaced.sorted() {
            if let Some(to) = self.find_least_loaded_shard(&self.groups[group]).filter(|_| self.free.contains(&from)) {
                self.migrate_range(&min, to, true);
            }
        }
        let mut first = 0;
        while let Some(zone) = self.find_unbalanced_zone(first) {
            while self.balance_zone(zone) {}
            first = zone + 1;
        }
        self.free.len() < self.loads.len()
    }

    /// Returns `(donors, recipient)` among the free shards of `group`, with the most loaded donor first.
    fn find_imbalance(&self, group: usize) -> Option<(Vec<Shard>, Shard)> {
        let (shards, bytes) = (&self.groups[group], |shard: Shard| self.loads[shard.0].bytes);
        let average = shards.iter().map(|&shard| bytes(shard)).sum::<u64>() / shards.len() as u64;
        let to = self.find_least_loaded_shard(shards).filter(|&to| bytes(to) < average)?;
        let is_overloaded =
            |from: Shard| bytes(from) > average && bytes(from) - bytes(to) >= IMBALANCE_THRESHOLD * self.range_bytes;
        let donors = shards.iter().copied().filter(|&from| self.free.contains(&from) && is_overloaded(from));
        Some((donors.sorted_by_key(|&from| Reverse(bytes(from))).collect(), to))
    }

    /// Returns the first zone from `first` on in which an overloaded shard has a movable range.
    fn find_unbalanced_zone(&self, first: usize) -> Option<usize> {
        let of_group = |group| {
            let (donors, _) = self.find_imbalance(group)?;
            donors.into_iter().filter_map(|from| Some(self.find_movable_range(group, from, first)?.0)).min()
        };
        (0..self.groups.len()).filter_map(of_group).min()
    }

    fn balance_zone(&mut self, zone: usize) -> bool {
        let group = self.group_by_zone[zone];
        let Some((donors, to)) = self.find_imbalance(group) else { return false };
        let ranges = donors
            .into_iter()
            .filter_map(|from| self.find_movable_range(group, from, zone).filter(|range| range.0 == zone));
        ranges.cloned().collect_vec().iter().any(|(_, min)| self.migrate_range(min, to, false))
    }

    /// Moves the first part of the range at `min` to the shard `to`, or marks it as jumbo. Returns whether it did
    /// either.
    fn migrate_range(&mut self, min: &Key, to: Shard, is_for_zone: bool) -> bool {
        let range = self.table.find_range(min).1.clone();
        let (from, span) = (range.shard, self.get_span(min, &range.max));
        let range_documents = self.loads[from.0].get_documents_per_range(self.range_bytes);
        // No range can begin at the maximum key.
        let split_point = self
            .distribution
            .find_split_point(&span, range_documents)
            .filter(|&split_point| self.distribution.get_key(split_point) < range.max);
        let size = self.distribution.get_span_size(&(span.start..split_point.unwrap_or(span.end)));
        let (max, is_jumbo) = (
            split_point.map_or(range.max.clone(), |split_point| self.distribution.get_key(split_point)),
            size.documents > JUMBO_FACTOR * range_documents,
        );
        // Without this check, documents far above the average size could move back and forth forever.
        if !is_for_zone && !is_jumbo && size.bytes >= self.loads[from.0].bytes - self.loads[to.0].bytes {
            return false;
        }
        self.set_movable(from, min, false);
        if split_point.is_some() {
            self.set_movable(from, &max, true);
        }
        if is_jumbo {
            split_point
                .inspect(|_| self.table.split_range(std::slice::from_ref(&max)).expect("a cut is inside its range"));
            self.table.mark_jumbo(min);
        } else {
            self.table.move_range(min, &max, to).expect("it is part of a range on another shard");
            self.set_movable(to, min, true);
            self.loads[from.0] -= size;
            self.loads[to.0] += size;
        }
        self.free.retain(|shard| ![from, to].contains(shard));
        let (round, bounds) = (self.round, [min.clone(), max]);
        self.events.push(Event { round, bounds, size, from, to: (!is_jumbo).then_some(to), is_for_zone });
        true
    }
}
