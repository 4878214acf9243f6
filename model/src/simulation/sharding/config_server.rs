//! The config server, modelled as one durable node. Its balancer requests the shards' statistics in one round, and in
//! the next moves ranges if all have responded and none is in a migration.

use super::{emit_event, send_message};
use crate::sharded_cluster::balancer::plan_next_migrations;
use crate::sharded_cluster::{Buckets, ConfigServer, Destination, Layout, Message, PlacementHistory, ShardingEvent};
use crate::simulation::message::{ShardStats, ShardingMessage};
use crate::simulation::node::{Timer, set_timer};
use crate::simulation::{ActorCommand, AdminCommand, Cluster, Event, Msg, Node};
use crate::transactions::Timestamp;
use splitvote_checker::actors::OBSERVER;
use splitvote_checker::simulation::{Micros, SECOND};
use splitvote_shard_keys::{RoutingTable, Shard};
use stateright::actor::{Id, Out};
use std::sync::Arc;

const BALANCER_INTERVAL: Micros = SECOND;

/// The config server's state.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ConfigServerNode {
    /// The durable state.
    pub core: ConfigServer,
    placement_history: Arc<PlacementHistory>,
    cluster_time: Timestamp,
    /// The statistics that each shard has reported in this round.
    shard_stats: Vec<Option<ShardStats>>,
}

/// Returns `(buckets, recipient)` for the balancer's next migrations, given `table` and `shard_stats`.
pub fn plan_migrations(layout: &Layout, table: &RoutingTable, shard_stats: &[ShardStats]) -> Vec<(Buckets, Shard)> {
    let size = |bucket: usize| shard_stats[layout.get_owner(table, bucket as u8).0].bucket_sizes[bucket];
    plan_next_migrations(layout, table, &std::array::from_fn(size))
}

impl ConfigServerNode {
    pub(in crate::simulation) fn new(layout: &Layout) -> Self {
        ConfigServerNode {
            core: ConfigServer::new(layout),
            placement_history: Arc::default(),
            cluster_time: 0,
            shard_stats: vec![None; layout.shards],
        }
    }

    pub(in crate::simulation) fn start_round(&mut self, out: &mut Out<Node>) {
        self.shard_stats.fill(None);
        set_timer(out, Timer::Balancer, BALANCER_INTERVAL);
    }

    pub(in crate::simulation) fn on_msg(&mut self, cluster: &Cluster, from: Id, message: Msg, out: &mut Out<Node>) {
        match message {
            Msg::Sharding(request) => {
                self.cluster_time = self.cluster_time.max(request.cluster_time);
                let Some((message, event)) = self.core.on_message(cluster.get_layout(), &request.message) else {
                    return;
                };
                // The commit's time is above every snapshot that the donor has served, and every entry of the copy.
                if let Some(ShardingEvent::Committed(migration)) = event {
                    self.cluster_time += 1;
                    Arc::make_mut(&mut self.placement_history).record_commit(migration, self.cluster_time);
                }
                event.into_iter().for_each(|event| emit_event(out, event));
                let placement_history = matches!(message, Message::Table(_)).then(|| self.placement_history.clone());
                let reply = ShardingMessage { message, cluster_time: self.cluster_time, placement_history };
                out.send(from, Msg::Sharding(Box::new(reply)));
            }
            Msg::StatsReply(stats) => self.shard_stats[cluster.get_replica_set_index(from)] = Some(*stats),
            Msg::Command(ActorCommand::Admin(AdminCommand::MoveRange(bucket, to))) => {
                self.request_migration(cluster, [bucket].into_iter().collect(), to, out)
            }
            _ => {}
        }
    }

    pub(in crate::simulation) fn on_balancer_timer(&mut self, cluster: &Cluster, out: &mut Out<Node>) {
        let (layout, table) = (cluster.get_layout(), &self.core.table);
        let is_idle = |stats: &ShardStats, shard| {
            stats.metadata.active_migration.is_none() && stats.metadata.ownership == layout.get_ownership(table, shard)
        };
        let shard_stats = self
            .shard_stats
            .iter()
            .zip(layout.iter_shards())
            .map(|(stats, shard)| stats.filter(|stats| is_idle(stats, shard)));
        for (buckets, to) in shard_stats
            .collect::<Option<Vec<_>>>()
            .map(|shard_stats| plan_migrations(layout, table, &shard_stats))
            .unwrap_or_default()
        {
            out.send(*OBSERVER, Msg::Event(Event::BalancerMove));
            self.request_migration(cluster, buckets, to, out);
        }
        layout.iter_shards().for_each(|shard| send_message(cluster, out, Destination::Shard(shard), Msg::StatsRequest));
        self.start_round(out);
    }

    fn request_migration(&mut self, cluster: &Cluster, buckets: Buckets, to: Shard, out: &mut Out<Node>) {
        if let Some(migration) = self.core.create_migration(cluster.get_layout(), buckets, to) {
            emit_event(out, ShardingEvent::Requested(migration));
            send_message(
                cluster,
                out,
                Destination::Shard(migration.get_donor()),
                Msg::from_sharding(Message::MoveRange(migration), self.cluster_time),
            );
        }
    }
}
