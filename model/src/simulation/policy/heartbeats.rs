//! Heartbeats, and each member's view of its peers.
//!
//! Each member sends a heartbeat to each peer, and sends the next an interval after the reply. A peer is down when a
//! heartbeat and its retries fail or time out, or when no message has come from it for an election timeout.

use super::{PeerMessage, Policy, PolicyIo, PolicyTimer, TimestampedPayload};
use crate::replica_set::{Action, Config, Index, Message, OpTime, PositionReport, Term};
use splitvote_checker::simulation::Micros;
use stateright::actor::Id;

/// The protocol's heartbeat data, and whether its sender is primary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct HeartbeatData {
    pub term: Term,
    commit_point: OpTime,
    pub is_primary: bool,
}

/// A member's status in a heartbeat reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemberStatus {
    pub heartbeat: HeartbeatData,
    pub last_optime: OpTime,
    /// The wall time at which the entry at `last_optime` was written.
    pub wall_time_millis: i32,
    pub source: Option<Id>,
    pub is_frozen: bool,
    /// Whether the member is a primary or a secondary.
    pub is_readable: bool,
    has_data: bool,
    /// The index of the member's newest entry that is committed, applied and journaled.
    pub stable_index: Index,
    report: Option<PositionReport>,
}

/// A member's view of one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(super) struct PeerView {
    pub status: MemberStatus,
    pub ping: Micros,
    /// The time of the peer's last message, plus an election timeout.
    pub alive_until: Micros,
    /// The time until which the peer is not selected as a sync source, since its oplog starts too late.
    pub denylisted_until: Micros,
    /// Whether the last heartbeat got a reply.
    is_responsive: bool,
    /// Whether the last reply arrived after this member's election.
    pub is_fresh: bool,
    /// `(serial, sent_at)` of the heartbeat in flight.
    pending_heartbeat: Option<(u32, Micros)>,
    /// The time at which the heartbeat in flight and its retries time out.
    heartbeat_deadline: Micros,
    /// The number of retries of the heartbeat in flight.
    retry_count: u8,
    /// The time until which this member's catch-up waits for the heartbeat in flight.
    pub awaited_until: Micros,
    /// The time at which the last heartbeat that got a reply was sent.
    pub acknowledged_at: Micros,
}

impl PeerView {
    /// Returns whether a heartbeat is in flight at `now`, and has taken less than the last round trip plus `grace`.
    pub fn is_reply_expected_within_grace(&self, now: Micros, grace: Micros) -> bool {
        self.pending_heartbeat.is_some_and(|(_, sent_at)| now < sent_at + self.ping + grace)
    }
}

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    pub(super) fn get_view(&self, peer: Id) -> &PeerView {
        &self.replica.views[usize::from(peer)]
    }

    pub(super) fn get_view_mut(&mut self, peer: Id) -> &mut PeerView {
        &mut self.replica.views[usize::from(peer)]
    }

    #[inline]
    pub(super) fn is_up(&self, peer: Id) -> bool {
        self.get_view(peer).is_responsive && self.get_monotonic_time() < self.get_view(peer).alive_until
    }

    pub(super) fn iter_live_peers(&self) -> impl Iterator<Item = (Id, &PeerView)> {
        self.iter_peers().filter(|&peer| self.is_up(peer)).map(|peer| (peer, self.get_view(peer)))
    }

    /// Returns a peer that is up, is primary, and is not known to be in an older term.
    pub(super) fn find_known_primary(&self) -> Option<Id> {
        let is_current_primary = |heartbeat: HeartbeatData| {
            heartbeat.is_primary && (heartbeat.term >= self.replica.member.term || !self.cluster.has_terms())
        };
        self.iter_live_peers().find(|(_, view)| is_current_primary(view.status.heartbeat)).map(|(peer, _)| peer)
    }

    /// Returns the status of the live peer with the newest entry.
    pub(super) fn find_freshest_status(&self) -> MemberStatus {
        self.iter_live_peers()
            .map(|(_, view)| &view.status)
            .max_by_key(|status| status.last_optime)
            .copied()
            .unwrap_or_default()
    }

    #[inline]
    pub(super) fn record_liveness(&mut self, peer: Id) {
        self.get_view_mut(peer).alive_until = self.get_monotonic_time() + self.cluster.timing.election_timeout;
    }

    /// Returns the protocol's heartbeat to `peer`, and the config that it carries.
    fn build_heartbeat(&mut self, peer: Id) -> (HeartbeatData, Option<Box<Config>>) {
        let Some(Message::Heartbeat { term, commit_point, config }) =
            self.capture_action_message(Action::Heartbeat(peer))
        else {
            unreachable!("any member may send a heartbeat")
        };
        (HeartbeatData { term, commit_point, is_primary: self.replica.member.is_primary() }, config)
    }

    fn apply_heartbeat(
        &mut self,
        from: Id,
        HeartbeatData { term, commit_point, .. }: HeartbeatData,
        config: Option<Box<Config>>,
    ) {
        self.record_liveness(from);
        self.deliver_to_core(from, Message::Heartbeat { term, commit_point, config });
    }

    /// Sends a heartbeat to `peer`, unless the config no longer lists both members.
    pub(super) fn send_heartbeat(&mut self, peer: Id) {
        if !self.get_peers().contains(peer) {
            return;
        }
        let (serial, (heartbeat, config)) = (self.allocate_serial(), self.build_heartbeat(peer));
        let (now, timing, view) =
            (self.get_monotonic_time(), &self.cluster.timing, &mut self.replica.views[usize::from(peer)]);
        // A heartbeat that replaces one in flight is a retry, and has only the rest of its timeout.
        if view.pending_heartbeat.replace((serial, now)).is_none() || timing.heartbeat_retries == 0 {
            (view.heartbeat_deadline, view.retry_count) = (now + timing.heartbeat_timeout, 0);
        }
        self.io.send_message(peer, PeerMessage::Heartbeat(serial, heartbeat, config));
        self.io.set_timer(PolicyTimer::Heartbeat(peer), view.heartbeat_deadline.saturating_sub(now), 0);
    }

    /// Sends a heartbeat to `peer` ahead of schedule, unless one is in flight.
    pub(super) fn send_immediate_heartbeat(&mut self, peer: Id) {
        if self.get_view(peer).pending_heartbeat.is_none() {
            self.send_heartbeat(peer);
        }
    }

    pub(super) fn on_heartbeat_timer(&mut self, peer: Id) {
        self.check_report_deadlines();
        match self.get_view(peer).pending_heartbeat {
            Some(_) => self.mark_down(peer),
            None => self.send_heartbeat(peer),
        }
    }

    /// Handles a closed connection to `peer`, which fails any heartbeat in flight.
    pub(super) fn on_heartbeat_failed(&mut self, peer: Id) {
        let (now, view) = (self.get_monotonic_time(), *self.get_view(peer));
        match view.pending_heartbeat {
            // One reset can fail several messages at once, but not the retry that it has just caused.
            Some((_, sent_at)) if sent_at == now && view.retry_count > 0 => {}
            Some(_) if view.retry_count < self.cluster.timing.heartbeat_retries => {
                self.get_view_mut(peer).retry_count += 1;
                self.send_heartbeat(peer);
            }
            _ => self.mark_down(peer),
        }
    }

    fn mark_down(&mut self, peer: Id) {
        let view = self.get_view_mut(peer);
        (view.is_responsive, view.awaited_until) = (false, 0);
        if view.pending_heartbeat.take().is_some() {
            self.schedule_heartbeat(peer);
        }
    }

    /// Schedules the next heartbeat to `peer`. A secondary with no sync source sends heartbeats four times as often.
    fn schedule_heartbeat(&mut self, peer: Id) {
        let timing = &self.cluster.timing;
        let needs_sync_source = self.get_member_kind(self.id).is_data_bearing()
            && self.replica.source.is_none()
            && !self.replica.member.is_primary();
        let interval = timing.heartbeat_interval / if needs_sync_source { 4 } else { 1 };
        self.io.set_timer(PolicyTimer::Heartbeat(peer), interval.min(timing.election_timeout / 2), 0);
    }

    pub(super) fn on_heartbeat(
        &mut self,
        from: Id,
        serial: u32,
        heartbeat: HeartbeatData,
        config: Option<Box<Config>>,
    ) {
        self.apply_heartbeat(from, heartbeat, config);
        if heartbeat.is_primary && heartbeat.term == self.replica.member.term {
            self.grant_vote_lease();
        }
        self.handle_config_change();
        let report = match self.capture_action_message(Action::ReportPosition { to: from, forward_to: None }) {
            Some(Message::UpdatePosition(report)) => Some(report),
            _ => None,
        };
        let (last, (own_heartbeat, own_config)) = (self.get_last_optime(), self.build_heartbeat(from));
        let status = MemberStatus {
            heartbeat: own_heartbeat,
            last_optime: last,
            wall_time_millis: self.replica.get_entry_wall_time(last.index),
            source: self.replica.get_sync_source(),
            is_frozen: self.is_frozen(),
            is_readable: self.replica.is_readable(self.id),
            has_data: self.replica.member.has_data(),
            stable_index: self.replica.member.get_stable_index(),
            report,
        };
        self.io.send_message(from, PeerMessage::HeartbeatReply(serial, Box::new(status), own_config));
        // A heartbeat from a new primary triggers an immediate heartbeat to it, to get its status.
        if heartbeat.is_primary && heartbeat.term == self.replica.member.term && self.find_known_primary() != Some(from)
        {
            self.send_immediate_heartbeat(from);
        }
    }

    pub(super) fn on_heartbeat_reply(
        &mut self,
        from: Id,
        serial: u32,
        status: MemberStatus,
        config: Option<Box<Config>>,
    ) {
        let Some((_, sent_at)) =
            self.get_view_mut(from).pending_heartbeat.take_if(|(pending_serial, _)| *pending_serial == serial)
        else {
            return;
        };
        self.apply_heartbeat(from, status.heartbeat, config);
        if let Some(report) = status.report.filter(|_| self.replica.member.is_primary()) {
            self.deliver_to_core(from, Message::UpdatePosition(report));
        }
        let (ping, view) = (self.get_monotonic_time() - sent_at, self.get_view_mut(from));
        *view = PeerView {
            status,
            ping,
            is_responsive: true,
            is_fresh: true,
            awaited_until: 0,
            acknowledged_at: sent_at,
            ..*view
        };
        // The simulated network does not retransmit. A later round trip shows that TCP would have done so by now.
        self.abandon_reports_to(from, sent_at);
        let (last, wall_millis) = self.replica.max_peer_progress;
        self.replica.max_peer_progress = (last.max(status.last_optime), wall_millis.max(status.wall_time_millis));
        self.handle_term_change();
        if self.handle_config_change() {
            return;
        }
        self.update_election_timers(from);
        self.update_sync_source(from);
        self.schedule_heartbeat(from);
        if status.has_data {
            self.try_remove_newly_added(from);
        }
    }
}
