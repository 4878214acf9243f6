//! A driver's server monitor. It checks each visible server every `heartbeatFrequencyMS`, and twice a second while an
//! operation finds no suitable server.

use super::{HEARTBEAT_FREQUENCY, LOCAL_THRESHOLD, MIN_HEARTBEAT_FREQUENCY, ServerDescription, ServerType};
use crate::replica_set::Term;
use crate::simulation::message::HelloReply;
use crate::simulation::node::{Timer, set_timer};
use crate::simulation::{Cluster, Msg, Node};
use splitvote_checker::simulation::{MILLISECOND, Micros, SECOND};
use stateright::actor::{Id, Out};
use std::sync::Arc;

/// The timeout of a server check: `connectTimeoutMS`.
const CHECK_TIMEOUT: Micros = 10 * SECOND;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Monitor {
    /// The actor id of the first server. The other servers have consecutive ids.
    pub first_server_id: usize,
    /// The description of each server. Hidden members and arbiters stay unknown.
    pub servers: Vec<ServerDescription>,
    checks: Vec<CheckState>,
    /// The highest `electionId` that a primary has reported.
    highest_term: Term,
    /// The interval between two checks of a server: `heartbeatFrequencyMS`.
    pub heartbeat_frequency: Micros,
    /// The width of the latency window in server selection: `localThresholdMS`.
    pub local_threshold: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum CheckState {
    Disabled,
    InProgressSince(Micros),
    EndedAt(Micros),
}

impl Monitor {
    /// Creates a monitor of the members of the replica set with index `replica_set`.
    pub fn for_replica_set(cluster: &Cluster, replica_set: usize) -> Self {
        let tags = cluster.member_options.iter().map(|options| Arc::new(options.tags.clone()));
        let check = |member: usize| {
            if cluster.is_visible(member.into()) { CheckState::EndedAt(0) } else { CheckState::Disabled }
        };
        Monitor {
            first_server_id: cluster.get_member_ids(replica_set).start,
            servers: tags.map(|tags| ServerDescription { tags, ..ServerDescription::default() }).collect(),
            checks: (0..cluster.count_members()).map(check).collect(),
            highest_term: Term(0),
            heartbeat_frequency: HEARTBEAT_FREQUENCY,
            local_threshold: LOCAL_THRESHOLD,
        }
    }

    /// Creates a monitor of a sharded cluster's routers. None is a primary, and all are equally suitable.
    pub fn for_routers(cluster: &Cluster) -> Self {
        let (first, count) = (cluster.get_router_ids().start, cluster.get_router_ids().len());
        let (servers, checks) = (vec![ServerDescription::default(); count], vec![CheckState::EndedAt(0); count]);
        Monitor {
            first_server_id: first,
            servers,
            checks,
            highest_term: Term(0),
            heartbeat_frequency: HEARTBEAT_FREQUENCY,
            local_threshold: LOCAL_THRESHOLD,
        }
    }

    fn get_server_index(&self, server: Id) -> usize {
        usize::from(server) - self.first_server_id
    }

    /// Returns whether `actor` is one of the monitored servers.
    pub fn is_monitored(&self, actor: Id) -> bool {
        (self.first_server_id..self.first_server_id + self.servers.len()).contains(&actor.into())
    }

    pub fn find_primary(&self) -> Option<Id> {
        self.servers
            .iter()
            .position(|server| server.server_type == ServerType::Primary)
            .map(|index| (self.first_server_id + index).into())
    }

    pub fn start_checks(&mut self, now: Micros, out: &mut Out<Node>) {
        for index in 0..self.checks.len() {
            self.handle_check_timer((self.first_server_id + index).into(), now, out);
        }
    }

    /// Reschedules every idle server's check for as soon as `minHeartbeatFrequencyMS` allows.
    pub fn request_immediate_checks(&self, now: Micros, out: &mut Out<Node>) {
        for (check, server) in self.checks.iter().zip(self.first_server_id..) {
            if let CheckState::EndedAt(time) = check {
                set_timer(out, Timer::Check(server.into()), (time + MIN_HEARTBEAT_FREQUENCY).saturating_sub(now));
            }
        }
    }

    /// Handles the check timer of `server`. Returns true if a check has timed out, and otherwise starts a check.
    pub fn handle_check_timer(&mut self, server: Id, now: Micros, out: &mut Out<Node>) -> bool {
        let index = self.get_server_index(server);
        let CheckState::EndedAt(_) = self.checks[index] else { return self.checks[index] != CheckState::Disabled };
        self.checks[index] = CheckState::InProgressSince(now);
        out.send(server, Msg::Hello(now));
        set_timer(out, Timer::Check(server), CHECK_TIMEOUT);
        false
    }

    /// Ends the check of `server`, if one is in progress, and schedules the next, sooner if `is_selecting`.
    pub fn end_check(&mut self, server: Id, now: Micros, is_selecting: bool, out: &mut Out<Node>) {
        let index = self.get_server_index(server);
        if let CheckState::InProgressSince(_) = self.checks[index] {
            self.checks[index] = CheckState::EndedAt(now);
            set_timer(
                out,
                Timer::Check(server),
                if is_selecting { MIN_HEARTBEAT_FREQUENCY } else { self.heartbeat_frequency },
            );
        }
    }

    pub fn mark_unknown(&mut self, server: Id) {
        let index = self.get_server_index(server);
        (self.servers[index].server_type, self.servers[index].round_trip_time) = (ServerType::Other, None);
    }

    /// Updates the description of `server` if `reply` belongs to the check in progress, and returns whether it does.
    pub fn handle_hello_reply(&mut self, server: Id, reply: HelloReply, now: Micros) -> bool {
        let index = self.get_server_index(server);
        if self.checks[index] != CheckState::InProgressSince(reply.sent_at) {
            return false;
        }
        let server_type = match reply.primary_term {
            None if reply.is_readable => ServerType::Secondary,
            None => ServerType::Other,
            Some(term) if term < self.highest_term => ServerType::Other,
            Some(term) => {
                self.highest_term = term;
                let others = self.servers.iter_mut().filter(|server| server.server_type == ServerType::Primary);
                others.for_each(|server| server.server_type = ServerType::Other);
                ServerType::Primary
            }
        };
        let server = &mut self.servers[index];
        server.add_round_trip(now - reply.sent_at);
        (server.server_type, server.last_write_millis) = (server_type, reply.last_write_millis.into());
        server.updated_millis = (now / MILLISECOND) as i64;
        true
    }
}
