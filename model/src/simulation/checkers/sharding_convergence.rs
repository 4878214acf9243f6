//! The convergence condition of a healed sharded cluster: no migration, no orphan, and nothing to balance.

use crate::sharded_cluster::balancer::build_zones;
use crate::simulation::message::ShardStats;
use crate::simulation::sharding::plan_migrations;
use crate::simulation::{Cluster, System};

/// Describes why the sharded `cluster` has not converged, or returns `None` if it has. Each shard must already have
/// one primary.
pub fn describe_unconverged_sharding(cluster: &Cluster, system: &System) -> Option<String> {
    let (layout, table) = (cluster.sharding.as_ref()?, system.states()[cluster.count_mongods()].get_routing_table());
    let mut shard_stats = Vec::new();
    for shard in layout.iter_shards() {
        let primary = cluster
            .get_member_ids(shard.0)
            .map(|member| system.states()[member].as_server())
            .find(|server| server.can_accept_writes())?;
        let (metadata, expected) = (primary.get_metadata(), layout.get_ownership(table, shard));
        if metadata.active_migration.is_some() || metadata.ownership != expected {
            return Some(format!(
                "{shard} {}, and cfg {}",
                metadata.describe("bucket"),
                layout.describe_table(table, "bucket")
            ));
        }
        if let Some((key, _)) =
            primary.iter_documents().find(|&(key, _)| !expected.buckets.contains(layout.get_bucket(key)))
        {
            return Some(format!("{shard} still has an orphan with the key {key}"));
        }
        if primary.has_unfinished_commit() {
            return Some(format!("{shard} still has a prepared transaction or a coordinator"));
        }
        shard_stats.push(ShardStats { metadata, bucket_sizes: primary.documents.get_bucket_sizes() });
    }
    for (name, mut buckets, shards) in build_zones(layout) {
        if let Some(bucket) = buckets.find(|&bucket| !shards.contains(&layout.get_owner(table, bucket).0)) {
            return Some(format!("bucket {bucket} is on {}, outside the zone {name}", layout.get_owner(table, bucket)));
        }
    }
    let (buckets, to) = plan_migrations(layout, table, &shard_stats).pop()?;
    Some(format!("the balancer still plans to move {} to {to}", buckets.format_list("bucket")))
}
