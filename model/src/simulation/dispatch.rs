//! Dispatches a node's inputs to its member, client, router or config server.

use super::driver::{Client, ClientContext};
use super::member::ServerContext;
use super::node::{MemberIo, Timer};
use super::sharding::{ConfigServerNode, Mongos, RouterContext};
use super::{Msg, Node, NodeState, Server};
use splitvote_checker::simulation::{Clock, Micros, Timed, to_owned_mut};
use stateright::actor::{Actor, Id, Out};
use std::borrow::Cow;

impl Node {
    #[inline(always)]
    fn run_server_handler(
        &self,
        id: Id,
        server: &mut Server,
        out: &mut Out<Self>,
        handler: impl FnOnce(&mut ServerContext),
    ) {
        let (id, io) = (
            Id::from(usize::from(id) - server.first_member_id),
            MemberIo { out, first_member_id: server.first_member_id },
        );
        let mut server_context = ServerContext { cluster: &self.cluster, id, server, io };
        handler(&mut server_context);
        server_context.finish_step();
    }

    #[inline(always)]
    fn create_client_context<'a>(&'a self, client: &'a mut Client, out: &'a mut Out<Self>) -> ClientContext<'a> {
        ClientContext { defaults: &self.defaults, client, out }
    }

    #[inline(never)]
    fn run_router_handler(&self, mongos: &mut Mongos, out: &mut Out<Self>, handler: impl FnOnce(&mut RouterContext)) {
        let mut router_context = RouterContext { cluster: &self.cluster, mongos, out };
        handler(&mut router_context);
        router_context.finish_step();
    }

    fn start_node(&self, id: Id, state: &mut NodeState, is_new: bool, out: &mut Out<Self>) {
        match state {
            NodeState::Server(server) => {
                self.run_server_handler(id, server, out, |server_context| server_context.start_timers(is_new))
            }
            NodeState::Client(client) => self.create_client_context(client, out).start_monitoring(),
            NodeState::Router(mongos) => {
                self.run_router_handler(mongos, out, |router_context| router_context.start_monitoring())
            }
            NodeState::Config(config) => config.start_round(out),
        }
    }
}

impl Actor for Node {
    type Msg = Msg;
    type Timer = Timer;
    type State = NodeState;
    type Storage = ();
    type Random = ();

    fn on_start(&self, id: Id, _: &Option<()>, out: &mut Out<Self>) -> NodeState {
        let cluster = &*self.cluster;
        let mut state = match usize::from(id) {
            index if index < cluster.count_mongods() => NodeState::Server(Server::new(cluster, id)),
            index if index >= cluster.get_first_client_id() => NodeState::Client(Client::new(cluster, id)),
            _ if id == cluster.get_config_server_id() => NodeState::Config(ConfigServerNode::new(cluster.get_layout())),
            _ => NodeState::Router(Mongos::new(cluster)),
        };
        self.start_node(id, &mut state, true, out);
        state
    }

    #[inline(always)]
    fn on_msg(&self, id: Id, state: &mut Cow<NodeState>, from: Id, message: Msg, out: &mut Out<Self>) {
        match to_owned_mut(state) {
            NodeState::Server(server) => {
                self.run_server_handler(id, server, out, |server_context| server_context.on_msg(from, message))
            }
            NodeState::Client(client) => self.create_client_context(client, out).on_msg(from, message),
            NodeState::Router(mongos) => {
                self.run_router_handler(mongos, out, |router_context| router_context.on_msg(from, message))
            }
            NodeState::Config(config) => config.on_msg(&self.cluster, from, message, out),
        }
    }

    #[inline]
    fn on_timeout(&self, id: Id, state: &mut Cow<NodeState>, &timer: &Timer, out: &mut Out<Self>) {
        match (to_owned_mut(state), timer) {
            (NodeState::Server(server), _) => self.run_server_handler(id, server, out, |server_context| match timer {
                Timer::Policy(policy_timer) => server_context.create_policy_context().on_timer(policy_timer),
                Timer::WriteTimeout(session) => server_context.on_write_timeout(session),
                Timer::InitialSync => server_context.on_initial_sync_timer(),
                Timer::Migration => server_context.on_migration_timer(),
                Timer::RangeDeleter => server_context.on_range_deleter_timer(),
                Timer::Coordinator => server_context.on_coordinator_timer(),
                Timer::TransactionExpiry => server_context.on_expiry_timer(),
                Timer::Check(_) | Timer::Deadline | Timer::Resume | Timer::Balancer => {
                    unreachable!("a member sets no client or router timer")
                }
            }),
            (NodeState::Client(client), Timer::Check(server)) => {
                self.create_client_context(client, out).on_check_timer(server)
            }
            (NodeState::Client(client), Timer::Resume) => self.create_client_context(client, out).on_resume_timer(),
            (NodeState::Client(client), _) => self.create_client_context(client, out).on_deadline(),
            (NodeState::Router(mongos), Timer::Check(member)) => {
                self.run_router_handler(mongos, out, |router_context| router_context.on_check_timer(member))
            }
            (NodeState::Router(mongos), _) => self.run_router_handler(mongos, out, |_| {}),
            (NodeState::Config(config), _) => config.on_balancer_timer(&self.cluster, out),
        }
    }
}

impl Timed for Node {
    /// A node sets a timer with no delay when its deadline has passed.
    const MODEL_TIMEOUT: std::ops::Range<u64> = 0..0;

    #[inline]
    fn update_clock(&self, state: &mut NodeState, clock: Clock) {
        match state {
            NodeState::Server(server) => server.replica.clock = clock,
            NodeState::Client(client) => client.now = clock.steady,
            NodeState::Router(mongos) => mongos.now = clock.steady,
            NodeState::Config(_) => {}
        }
    }

    fn get_trigger_name(message: &Msg) -> Option<&'static str> {
        if let Msg::Event(event) = message { event.get_trigger_name() } else { None }
    }

    fn get_link_latency(&self, id: Id, peer: Id) -> Micros {
        self.cluster.get_data_centre_latency(id, peer)
    }

    fn on_closed(&self, id: Id, state: &mut NodeState, peer: Id, out: &mut Out<Self>) {
        match state {
            NodeState::Server(server) => {
                if let Some(peer) = usize::from(peer)
                    .checked_sub(server.first_member_id)
                    .filter(|&peer| peer < self.cluster.count_members())
                {
                    self.run_server_handler(id, server, out, |server_context| {
                        server_context.create_policy_context().on_closed(peer.into())
                    });
                }
            }
            NodeState::Client(client) => self.create_client_context(client, out).on_closed(peer),
            NodeState::Router(mongos) => {
                self.run_router_handler(mongos, out, |router_context| router_context.on_closed(peer))
            }
            NodeState::Config(_) => {}
        }
    }

    fn on_crash(&self, state: &mut NodeState) {
        match state {
            NodeState::Server(server) => server.discard_volatile_state(&self.cluster),
            NodeState::Router(mongos) => mongos.discard_volatile_state(&self.cluster),
            NodeState::Config(_) => {}
            NodeState::Client(_) => panic!("clients do not crash"),
        }
    }

    fn on_restart(&self, id: Id, state: &mut NodeState, _: &Option<()>, out: &mut Out<Self>) {
        self.start_node(id, state, false, out);
    }
}
