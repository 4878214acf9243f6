//! The config server. All of its state is durable.

use crate::mutation::Mutation;
use crate::sharded_cluster::{Buckets, Layout, Message, Migration, ShardingEvent};
use splitvote_shard_keys::{RoutingTable, Shard};
use std::sync::Arc;

/// The config server's state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConfigServer {
    /// The authoritative routing table.
    pub table: Arc<RoutingTable>,
    /// The number of migrations that the config server has requested.
    pub migration_count: u32,
}

impl ConfigServer {
    /// Creates the config server's state before any migration.
    pub fn new(layout: &Layout) -> Self {
        ConfigServer { table: Arc::new(layout.build_initial_table()), migration_count: 0 }
    }

    /// Creates a migration of `buckets` to shard `to`, or returns `None` unless they are in one range on another
    /// shard.
    pub fn create_migration(&mut self, layout: &Layout, buckets: Buckets, to: Shard) -> Option<Migration> {
        let [min, max] = layout.get_range_bounds(buckets);
        let range = Some(self.table.find_range(&min).1).filter(|range| range.shard != to && max <= range.max)?;
        let (since, shards) = (self.table.version().major, [range.shard.0 as u8, to.0 as u8]);
        self.migration_count += 1;
        Some(Migration { number: self.migration_count, base_version: since, buckets, shards })
    }

    /// Handles `message`, and returns `(reply, event)`, or `None` if the message is not for the config server.
    pub fn on_message(&mut self, layout: &Layout, message: &Message) -> Option<(Message, Option<ShardingEvent>)> {
        Some(match *message {
            Message::Commit(migration) => {
                (Message::OutcomeDecided(migration.number), self.commit_migration(layout, migration))
            }
            Message::Fence(migration) => {
                (Message::OutcomeDecided(migration.number), self.fence_migration(layout, migration))
            }
            Message::Reread(number, shard) => {
                (Message::Ownership(number, layout.get_ownership(&self.table, shard)), None)
            }
            Message::Refresh => (Message::Table(self.table.clone()), None),
            _ => return None,
        })
    }

    /// Returns whether the range's version is unchanged since `migration` was created.
    fn is_range_unchanged(&self, layout: &Layout, migration: Migration) -> bool {
        self.table.find_range(&layout.get_range_bounds(migration.buckets)[0]).1.version.major <= migration.base_version
    }

    /// Commits `migration` if its range is unchanged. The commit also increments the version of the ranges that the
    /// donor keeps, since only a new donor version stops a router with the old table from sending it requests for the
    /// moved range.
    fn commit_migration(&mut self, layout: &Layout, migration: Migration) -> Option<ShardingEvent> {
        let [min, max] = layout.get_range_bounds(migration.buckets);
        if !self.is_range_unchanged(layout, migration) {
            let is_repeat = self.table.find_range(&min).1.shard == migration.get_recipient();
            return (!is_repeat).then_some(ShardingEvent::CommitRejected(migration));
        }
        let bumps_donor_version = !layout.has_mutation(Mutation::NoDonorVersionBump);
        let moved =
            Arc::make_mut(&mut self.table).commit_migration(&min, &max, migration.get_recipient(), bumps_donor_version);
        Some(moved.map_or(ShardingEvent::CommitRejected(migration), |()| ShardingEvent::Committed(migration)))
    }

    fn fence_migration(&mut self, layout: &Layout, migration: Migration) -> Option<ShardingEvent> {
        self.is_range_unchanged(layout, migration).then(|| {
            Arc::make_mut(&mut self.table).bump_major_version(&layout.get_range_bounds(migration.buckets)[0]);
            ShardingEvent::Fenced(migration)
        })
    }
}
