//! The [sharding protocol](crate::sharded_cluster) in a simulation, with a replica set for each shard.
//!
//! | Module | Responsibility |
//! |---|---|
//! | `mongos` | A router: primary discovery and retries |
//! | `config_server` | The config server and its balancer |
//! | `workload` | Random migrations, and faults on the config server and the routers |
//!
//! A sharding message goes to every electable member of its shard, and any member that considers itself primary
//! handles it. That replaces primary discovery, and also exposes the protocol to stale primaries.

mod config_server;
mod mongos;
mod workload;

pub use config_server::ConfigServerNode;
pub(super) use config_server::plan_migrations;
pub use mongos::Mongos;
pub(super) use mongos::RouterContext;
pub(super) use workload::{add_faults, add_migrations};

use super::{Cluster, Event, Msg, Node};
use crate::config::topology::MemberKind;
use crate::sharded_cluster::{Destination, ShardingEvent};
use splitvote_checker::actors::OBSERVER;
use stateright::actor::Out;

pub(super) fn send_message(cluster: &Cluster, out: &mut Out<Node>, to: Destination, message: Msg) {
    let Destination::Shard(shard) = to else { return out.send(cluster.get_config_server_id(), message) };
    for member in cluster.settings.topology.filter_members(|kind| kind == MemberKind::Electable) {
        out.send((cluster.get_member_ids(shard.0).start + usize::from(member)).into(), message.clone());
    }
}

pub(super) fn emit_event(out: &mut Out<Node>, event: ShardingEvent) {
    out.send(*OBSERVER, Msg::Event(Event::Sharding(event)));
}
