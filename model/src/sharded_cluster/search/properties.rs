//! The safety properties of a sharded cluster.

use super::observer::Anomaly;
use super::{ObserverState, SingleNodeShard, State};
use crate::sharded_cluster::{Layout, ShardingWitness};
use itertools::Itertools;
use splitvote_shard_keys::{RoutingTable, Shard};
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// A safety property.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Property {
    /// The config server's ranges cover every key once.
    RangesTile,
    /// Only the owner in the config server's table accepts a key's writes, and that owner has recorded its ownership
    /// or is in a migration that will record it.
    OneOwner,
    /// No shard may delete a key that it owns as an orphan.
    OnlyOrphansDeleted,
    /// A key's owner has the value of the last acknowledged write.
    AcknowledgedWriteSurvives,
    /// No retry applies a write again.
    WriteAppliedOnce,
    /// A read by key sees the last acknowledged write.
    NoStaleRead,
    /// A scatter read returns no document twice, every document that existed throughout it, and none that never
    /// existed during it.
    ScatterReadExactlyOnce,
}

fn format_value(value: Option<i32>) -> String {
    value.map_or("nothing".into(), |value| value.to_string())
}

fn describe_range_gap(layout: &Layout, table: &RoutingTable) -> Option<String> {
    let starts = table.ranges().map(|(min, _)| min.clone()).chain([layout.get_lower_bound(layout.buckets)]);
    let ends = [layout.get_lower_bound(0)].into_iter().chain(table.ranges().map(|(_, range)| range.max.clone()));
    let (start, end) = starts.zip_eq(ends).find(|(start, end)| start != end)?;
    Some(format!("The ranges do not tile the keys: one ends at {end}, and the next begins at {start}."))
}

impl Property {
    /// Returns whether checking the property needs the observer's history variables as well as the actors' states.
    pub fn needs_observer(self) -> bool {
        !matches!(self, Property::RangesTile | Property::OneOwner | Property::OnlyOrphansDeleted)
    }

    /// Returns the witness that a search must reach to have exercised this property.
    pub fn get_coverage_witness(self) -> ShardingWitness {
        match self {
            Property::RangesTile | Property::OneOwner | Property::OnlyOrphansDeleted => ShardingWitness::TableChange,
            Property::AcknowledgedWriteSurvives => ShardingWitness::MigrationAfterWrite,
            Property::WriteAppliedOnce => ShardingWitness::RetryDeduplicated,
            Property::NoStaleRead => ShardingWitness::ServedRead,
            Property::ScatterReadExactlyOnce => ShardingWitness::ScatterReadAfterMigration,
        }
    }

    /// Describes the violation of this property by `states` and `observer`, or returns `None` if the property holds.
    pub fn describe_violation(self, layout: &Layout, states: &[&State], observer: &ObserverState) -> Option<String> {
        let State::Config(config) = states[layout.shards] else { unreachable!("the config server follows the shards") };
        let shard = |Shard(index)| -> &SingleNodeShard {
            let State::Shard(shard) = states[index] else { unreachable!("the shards come first") };
            shard
        };
        let mut owners = (0..layout.buckets).map(|key| (key, layout.get_owner(&config.table, key)));
        match (self, observer.anomaly) {
            (Property::RangesTile, _) => describe_range_gap(layout, &config.table),
            (Property::OneOwner, _) => owners.find_map(|(key, owner)| {
                let disagrees_with_table = |&candidate: &Shard| match shard(candidate) {
                    SingleNodeShard { metadata, .. } if candidate == owner => !metadata.ownership.buckets.contains(key) && metadata.active_migration.is_none(),
                    SingleNodeShard { metadata, progress, .. } => metadata.ownership.buckets.contains(key) && !progress.is_blocked(layout, metadata, true),
                };
                let disagreeing_shard = layout.iter_shards().filter(disagrees_with_table).max_by_key(|&candidate| candidate != owner)?;
                let reason = if disagreeing_shard == owner { "will never learn that" } else { "also accepts writes to it" };
                Some(format!("The config server gives key {key} to {owner}, but {disagreeing_shard} {reason}."))
            }),
            (Property::OnlyOrphansDeleted, _) => {
                let (key, owner) = owners.find(|&(key, owner)| shard(owner).metadata.orphans.contains(key))?;
                Some(format!("{owner} owns key {key}, and is about to delete it as an orphan."))
            }
            (Property::AcknowledgedWriteSurvives, _) => owners.find_map(|(key, owner)| {
                let [actual, expected] = [shard(owner).documents.get(&key.into()).copied(), observer.values[usize::from(key)]];
                (actual != expected).then(|| {
                    let [actual, expected] = [actual, expected].map(format_value);
                    format!("An acknowledged write is lost: it left {expected} in key {key}, but the owner, {owner}, holds {actual}.")
                })
            }),
            (Property::WriteAppliedOnce, Some(Anomaly::AppliedTwice(router, call))) => {
                Some(format!("The {} through r{router} has been applied twice.", call.format_description()))
            }
            (Property::NoStaleRead, Some(Anomaly::StaleRead(key, served, expected))) => {
                Some(format!("A read of key {key} found {}, but the acknowledged writes leave {} in it.", format_value(served), format_value(expected)))
            }
            (Property::ScatterReadExactlyOnce, Some(anomaly)) => match anomaly {
                Anomaly::Duplicated(key) => Some(format!("The scatter read returned key {key} twice.")),
                Anomaly::Missed(key) => Some(format!("The scatter read missed key {key}, which existed throughout the read.")),
                Anomaly::Resurrected(key) => Some(format!("The scatter read returned key {key}, which was deleted before it began.")),
                Anomaly::AppliedTwice(..) | Anomaly::StaleRead(..) => None,
            },
            (Property::WriteAppliedOnce | Property::NoStaleRead | Property::ScatterReadExactlyOnce, _) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sharded_cluster::{ConfigServer, InitialPlacement};
    use splitvote_shard_keys::Range;
    use std::sync::Arc;

    /// Checks `ranges-tile` on a table of three buckets, whose ranges have these `[min, max)` bounds.
    fn check_tiling(bounds: &[[u8; 2]]) -> Option<String> {
        let layout =
            Layout { shards: 2, routers: 1, buckets: 3, start: InitialPlacement::SingleShard, mutations: [].into() };
        let template = layout.build_initial_table().find_range(&layout.get_lower_bound(0)).1.clone();
        let ranges = bounds.iter().map(|&[min, max]| {
            (layout.get_lower_bound(min), Range { max: layout.get_lower_bound(max), ..template.clone() })
        });
        let config =
            State::Config(ConfigServer { table: Arc::new(RoutingTable::from_ranges(ranges)), migration_count: 0 });
        let shard = State::Shard(SingleNodeShard::default());
        Property::RangesTile.describe_violation(&layout, &[&shard, &shard, &config], &ObserverState::new(&layout))
    }

    #[test]
    fn ranges_tile_fails_on_a_gap_an_overlap_or_a_missing_end() {
        assert_eq!(check_tiling(&[[0, 1], [1, 3]]), None);
        assert!(check_tiling(&[[0, 1], [2, 3]]).is_some_and(|explanation| explanation.contains("do not tile")));
        for bounds in [&[[0, 2], [1, 3]][..], &[[1, 3]], &[[0, 2]], &[]] {
            assert!(check_tiling(bounds).is_some(), "{bounds:?}");
        }
    }
}
