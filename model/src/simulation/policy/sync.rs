//! Selects a sync source, and keeps a fetch open on it.
//!
//! A member keeps its source while the source responds, so chains form when the primary is unreachable or distant.

use super::heartbeats::MemberStatus;
use super::oplog_server::FetchRequest;
use super::{PeerMessage, Policy, PolicyIo, PolicyTimer, TimestampedPayload, get_wall_time_millis};
use crate::replica_set::{Action, Branch, Index, Message, ObserverEvent, OpTime, Protocol, PullReply, PullResult};
use crate::simulation::Event;
use splitvote_checker::simulation::{MILLISECOND, Micros, SECOND};
use stateright::actor::Id;

/// The maximum number of entries in a batch.
const MAX_BATCH_SIZE: Index = 1000;

/// `oplogNetworkTimeoutBufferSeconds`: the margin of the socket timeout over the source's own time limit.
const NETWORK_TIMEOUT_BUFFER: Micros = 5 * SECOND;

/// The timeout for a sync source to reopen a cursor: `oplogRetriedFindMaxSeconds`.
const FIND_TIMEOUT: Micros = 2 * SECOND;

/// The maximum replication lag of a sync source: `maxSyncSourceLagSecs`.
const MAX_SYNC_SOURCE_LAG: Micros = 30 * SECOND;

/// `changeSyncSourceThresholdMillis`: the primary is preferred unless its ping exceeds another source's by more than
/// this.
const PING_THRESHOLD: Micros = 5 * MILLISECOND;

/// The time for which a source whose oldest entry is too new is not selected again.
const TOO_STALE_DENYLIST_DURATION: Micros = 60 * SECOND;

/// The time until a member retries a source with which it has found no common point.
const FAILED_ROLLBACK_DELAY: Micros = 10 * SECOND;

/// The interval between a delayed member's fetches.
const DELAYED_FETCH_INTERVAL: Micros = SECOND;

#[derive(Clone, Debug, PartialEq, Hash)]
pub(super) struct SyncSource {
    pub member: Id,
    /// The serial number of the fetch in flight. A delayed member has none between fetches.
    serial: Option<u32>,
    /// The time at which the fetch times out, or at which a delayed member's next fetch starts. The timer is
    /// rescheduled only when it fires.
    deadline: Micros,
    is_retry: bool,
    /// The source's rollback id in its first response.
    rollback_id: Option<u32>,
    commit_point: OpTime,
    /// The time at which the source was selected, or last returned entries.
    last_progress_at: Micros,
}

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    /// Returns the best sync source among the peers that are ahead. It prefers a peer that is not lagging, hidden,
    /// delayed or a non-voter when this member votes, and then the lowest ping.
    fn find_best_source(&self) -> Option<Id> {
        if self.replica.max_peer_progress.0 <= self.get_last_optime() && self.cluster.settings.mutations.is_empty() {
            return None;
        }
        let (cluster, primary, freshest) = (self.cluster, self.find_known_primary(), self.find_freshest_status());
        let may_chain = cluster.settings.protocol != Protocol::Raft
            && (cluster.timing.chaining || self.replica.member.is_primary());
        let ahead = self.iter_live_peers().filter(|(_, view)| {
            cluster.settings.is_source_ahead(view.status.last_optime, self.get_last_optime())
                && view.status.is_readable
                && view.denylisted_until <= self.get_monotonic_time()
        });
        let best = ahead.filter(|&(peer, _)| may_chain || Some(peer) == primary).min_by_key(|&(peer, view)| {
            let is_lagging = exceeds_max_lag(&view.status, (freshest.last_optime, freshest.wall_time_millis))
                || view.status.last_optime.term < freshest.last_optime.term;
            (
                is_lagging,
                self.is_unsuitable_source(peer),
                view.ping + if Some(peer) == primary { 0 } else { PING_THRESHOLD },
            )
        });
        best.map(|(peer, _)| peer)
    }

    /// Returns the source for an initial sync: the primary, or else the readable peer with the newest entry.
    pub fn find_initial_sync_source(&self) -> Option<Id> {
        let readable = self.iter_live_peers().filter(|(_, view)| view.status.is_readable);
        self.find_known_primary()
            .or_else(|| readable.max_by_key(|(_, view)| view.status.last_optime).map(|(peer, _)| peer))
    }

    /// Drops `source`, whose oldest entry is too new. The member is too stale if no other source is left.
    #[cold]
    fn denylist_source(&mut self, source: Id) {
        self.get_view_mut(source).denylisted_until = self.get_monotonic_time() + TOO_STALE_DENYLIST_DURATION;
        self.drop_source();
        if self.find_best_source().is_none() {
            self.abort_catch_up();
            if !self.replica.member.is_primary() && !std::mem::replace(&mut self.replica.is_too_stale, true) {
                self.io.emit_event(Event::BecameTooStale);
            }
        }
    }

    fn is_unsuitable_source(&self, peer: Id) -> bool {
        let (own_options, peer_options) =
            (self.cluster.get_member_options(self.id), self.cluster.get_member_options(peer));
        peer_options.hidden
            || peer_options.delay > own_options.delay
            || self.get_member_kind(self.id).is_voter() && !self.get_member_kind(peer).is_voter()
    }

    fn is_lagging(&self, status: &MemberStatus) -> bool {
        exceeds_max_lag(status, self.replica.max_peer_progress) && {
            let freshest = self.find_freshest_status();
            exceeds_max_lag(status, (freshest.last_optime, freshest.wall_time_millis))
        }
    }

    /// Returns whether the member should replace its `source` with `candidate`, whose data centre is nearer. MongoDB
    /// compares average ping times, and the data centres' latencies stand for those. Of several members that all sync
    /// from afar, the first keeps its source, so that they do not form a cycle.
    fn is_nearer_source(&self, candidate: Id, source: Id) -> bool {
        let (cluster, status) = (self.cluster, &self.get_view(candidate).status);
        let get_ping = |peer| 2 * cluster.get_data_centre_latency(self.id, peer);
        let is_remote = |upstream| cluster.get_data_centre_latency(candidate, upstream) > 0 && get_ping(upstream) > 0;
        let may_chain =
            || cluster.timing.chaining && cluster.settings.protocol != Protocol::Raft && candidate < self.id;
        get_ping(candidate) + PING_THRESHOLD < get_ping(source)
            && (self.find_known_primary() == Some(candidate) || may_chain() && status.source.is_some_and(is_remote))
            && status.last_optime >= self.get_last_optime()
            && !self.is_unsuitable_source(candidate)
    }

    /// Re-evaluates the sync source after a heartbeat reply from `responder`.
    pub(super) fn update_sync_source(&mut self, responder: Id) {
        if !self.get_member_kind(self.id).is_data_bearing()
            || self.replica.member.is_writable()
            || !self.replica.member.has_data()
        {
            return;
        }
        if let Some(source) = &self.replica.source {
            let (status, may_chain) = (self.get_view(source.member).status, self.cluster.timing.chaining);
            let has_upstream = status.heartbeat.is_primary || status.source.is_some_and(|upstream| upstream != self.id);
            let is_exhausted = !has_upstream && status.last_optime <= self.get_last_optime();
            let is_disallowed = !status.heartbeat.is_primary
                && (self.cluster.settings.protocol == Protocol::Raft
                    || !may_chain && self.find_known_primary().is_some());
            if is_exhausted || is_disallowed {
                self.replica.source = None;
            } else if self.is_nearer_source(responder, source.member) {
                return self.select_source(responder);
            } else if !self.is_lagging(&status)
                && !self.is_unsuitable_source(source.member)
                && self.get_monotonic_time() < source.last_progress_at + MAX_SYNC_SOURCE_LAG
            {
                return;
            }
        }
        let Some(member) = self.find_best_source().filter(|&best| self.replica.get_sync_source() != Some(best)) else {
            return;
        };
        // The primary's status is older than this reply, and the primary may be ahead too.
        if let Some(primary) = self.find_known_primary().filter(|&primary| primary != member && primary != responder) {
            self.send_immediate_heartbeat(primary);
            if self.get_view(primary).is_reply_expected_within_grace(self.get_monotonic_time(), PING_THRESHOLD) {
                return;
            }
        }
        self.select_source(member);
    }

    /// Handles `replSetSyncFrom`. The member keeps `source` as long as it would keep one that it had selected itself.
    pub(super) fn request_sync_source(&mut self, source: Id) {
        let (own_kind, source_kind) = (self.get_member_kind(self.id), self.get_member_kind(source));
        let reason = if self.replica.member.is_primary() || !self.replica.is_readable(self.id) {
            "it is not a secondary"
        } else if source == self.id || !source_kind.is_data_bearing() {
            "the source is not another data-bearing member"
        } else if own_kind.is_voter() && !source_kind.is_voter() {
            "a voter cannot sync from a non-voter"
        } else if !self.is_up(source) {
            "it cannot reach the source"
        } else {
            return self.select_source(source);
        };
        self.io.emit_event(Event::SyncFromRejected(reason));
    }

    fn select_source(&mut self, member: Id) {
        let (commit_point, last_progress_at) = (OpTime::default(), self.get_monotonic_time());
        self.replica.source = Some(SyncSource {
            member,
            serial: None,
            deadline: 0,
            is_retry: false,
            rollback_id: None,
            commit_point,
            last_progress_at,
        });
        self.open_cursor();
    }

    /// Drops the sync source. Its status is out of date, so it is not selected again before its next heartbeat reply.
    pub(super) fn drop_source(&mut self) {
        if let Some(source) = self.replica.source.take() {
            let view = self.get_view_mut(source.member);
            (view.status.last_optime, view.is_fresh) = (OpTime::default(), false);
            self.iter_peers().for_each(|peer| self.send_immediate_heartbeat(peer));
        }
    }

    /// Opens a cursor on the sync source. The first batch shows only whether the source has this member's last entry.
    fn open_cursor(&mut self) {
        self.send_fetch(0, FIND_TIMEOUT + NETWORK_TIMEOUT_BUFFER);
        self.io.set_timer(PolicyTimer::Fetch, FIND_TIMEOUT + NETWORK_TIMEOUT_BUFFER, 0);
    }

    #[inline]
    fn send_get_more(&mut self) {
        self.send_fetch(MAX_BATCH_SIZE, self.get_await_data_timeout() + NETWORK_TIMEOUT_BUFFER);
    }

    #[inline]
    fn send_fetch(&mut self, batch_size: Index, timeout: Micros) {
        let Some(member) = self.replica.get_sync_source() else { return };
        let pull = self.capture_action_message(Action::Pull { source: member, batch_size: Some(batch_size) });
        let (serial, deadline, delay) = (
            self.allocate_serial(),
            self.get_monotonic_time() + timeout,
            self.cluster.get_member_options(self.id).delay,
        );
        let max_wall_time = (delay > 0).then(|| {
            get_wall_time_millis(&self.replica.clock)
                .saturating_sub(i32::try_from(delay / MILLISECOND).unwrap_or(i32::MAX))
        });
        if let (Some(Message::PullEntries { after, .. }), Some(source)) = (pull, &mut self.replica.source) {
            (source.serial, source.deadline) = (Some(serial), deadline);
            self.io.send_message(
                member,
                PeerMessage::Fetch(FetchRequest {
                    serial,
                    after,
                    batch_size,
                    commit_point: source.commit_point,
                    max_wall_time,
                }),
            );
        }
    }

    /// Handles the fetch timer. An unresponsive source is dropped after one timeout, and a second timeout on the
    /// reopened cursor.
    pub(super) fn on_fetch_timer(&mut self) {
        let now = self.get_monotonic_time();
        let Some(source) = &mut self.replica.source else { return };
        if now < source.deadline {
            self.io.set_timer(PolicyTimer::Fetch, source.deadline - now, 0);
        } else if source.serial.is_none() {
            self.send_get_more();
            self.on_fetch_timer();
        } else if !std::mem::replace(&mut source.is_retry, true) {
            self.open_cursor();
        } else {
            self.io.emit_event(Event::SyncSourceTimedOut(source.member));
            self.drop_source();
        }
    }

    fn is_fetch_pending(&self, from: Id, serial: u32) -> bool {
        self.replica.source.as_ref().is_some_and(|source| source.member == from && source.serial == Some(serial))
    }

    pub(super) fn on_cursor_not_found(&mut self, from: Id, serial: u32) {
        if self.is_fetch_pending(from, serial) {
            self.drop_source();
        }
    }

    #[inline]
    pub(super) fn on_batch(
        &mut self,
        from: Id,
        serial: u32,
        rollback_id: u32,
        knows_primary: bool,
        reply: PullReply<P>,
    ) {
        let (before, is_pending, now) =
            (self.get_last_optime(), self.is_fetch_pending(from, serial), self.get_monotonic_time());
        let Some(source) = self.replica.source.as_mut().filter(|_| is_pending) else {
            return self.apply_pull_reply(from, reply);
        };
        if matches!(reply.result, PullResult::TooStale) {
            self.apply_pull_reply(from, reply);
            return self.denylist_source(from);
        }
        if source.rollback_id.is_none() {
            self.io.emit_event(Event::SyncSourceSelected(from));
        }
        if *source.rollback_id.get_or_insert(rollback_id) != rollback_id {
            return self.drop_source();
        }
        let PullResult::Entries { ref entries, commit_point } = reply.result else {
            if matches!(&reply.result, PullResult::Diverged(branch) if *branch == Branch::default()) {
                self.get_view_mut(from).denylisted_until = now + FAILED_ROLLBACK_DELAY;
            }
            self.apply_pull_reply(from, reply);
            // A primary does not roll back, so its catch-up cannot continue.
            self.abort_catch_up();
            return if self.get_last_optime() < before { self.open_cursor() } else { self.drop_source() };
        };
        let has_changes = !entries.is_empty() || commit_point != source.commit_point;
        (source.commit_point, source.is_retry) = (commit_point, false);
        if !entries.is_empty() {
            (source.last_progress_at, self.replica.is_too_stale) = (now, false);
        }
        if self.cluster.get_member_options(self.id).delay > 0 && entries.len() < MAX_BATCH_SIZE as usize {
            (source.serial, source.deadline) = (None, now + DELAYED_FETCH_INTERVAL);
            self.io.set_timer(PolicyTimer::Fetch, DELAYED_FETCH_INTERVAL, 0);
        }
        let is_rejected = self.cluster.settings.protocol == Protocol::Raft && !reply.from_primary;
        self.apply_pull_reply(from, reply);
        if is_rejected {
            return self.drop_source();
        }
        if knows_primary {
            self.postpone_election();
        }
        if !has_changes {
            self.send_position_report();
        }
        if self.is_fetch_pending(from, serial) {
            self.send_get_more();
        }
    }

    #[inline]
    fn apply_pull_reply(&mut self, from: Id, reply: PullReply<P>) {
        self.deliver_to_core(from, Message::PullReply(reply));
        if matches!(self.replica.pending_events.last(), Some(ObserverEvent::RolledBack(_))) {
            self.close_cursors();
        }
    }
}

/// Returns whether the member with `status` is more than the maximum lag behind the entry `last`, which was written at
/// `wall_millis`.
fn exceeds_max_lag(status: &MemberStatus, (last, wall_millis): (OpTime, i32)) -> bool {
    status.last_optime < last
        && i64::from(wall_millis) - i64::from(status.wall_time_millis) > (MAX_SYNC_SOURCE_LAG / MILLISECOND) as i64
}
