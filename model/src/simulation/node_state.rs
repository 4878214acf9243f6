//! The state of any actor of a simulation.

use super::Server;
use super::Traffic;
use super::driver::Client;
use super::sharding::{ConfigServerNode, Mongos};
use splitvote_shard_keys::RoutingTable;
use std::borrow::Cow;

/// A node's state.
#[derive(Clone, Debug, PartialEq, Hash)]
#[allow(clippy::large_enum_variant, reason = "actors are few, and boxing would add an indirection to each event")]
pub enum NodeState {
    /// The state of a member.
    Server(Server),
    /// The state of a client.
    Client(Client),
    /// The state of a router.
    Router(Mongos),
    /// The state of the config server.
    Config(ConfigServerNode),
}

impl NodeState {
    /// Returns the traffic that the members among `states` have received from other data centres.
    pub(crate) fn sum_remote_traffic(states: &[Cow<NodeState>]) -> Traffic {
        let mut total = Traffic::default();
        for state in states {
            if let NodeState::Server(server) = &**state {
                total += server.remote_traffic;
            }
        }
        total
    }

    /// Returns a member's state. Panics if the node is not a member.
    #[inline]
    pub fn as_server(&self) -> &Server {
        let NodeState::Server(server) = self else { panic!("only a member is a server") };
        server
    }

    /// Returns the config server's routing table. Panics if the node is not the config server.
    pub fn get_routing_table(&self) -> &RoutingTable {
        let NodeState::Config(config) = self else { panic!("only the config server has the table") };
        &config.core.table
    }

    /// Returns whether the node is a client with an operation in progress.
    pub fn is_busy(&self) -> bool {
        matches!(self, NodeState::Client(client) if client.is_busy())
    }
}
