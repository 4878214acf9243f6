//! Serves oplog fetch requests. A fetch that finds no new entry waits for one, for up to half an election timeout.

use super::{PeerMessage, Policy, PolicyIo, PolicyTimer, TimestampedPayload};
use crate::replica_set::{Index, Message, OpTime};
use splitvote_checker::simulation::{MILLISECOND, Micros, NEVER};
use stateright::actor::Id;

/// The time for which a commit point update is delayed, so that it can be sent together with a new entry. MongoDB sends
/// the update immediately. The delay only postpones a message, and removes a third of the events of a run under load.
const COMMIT_NOTIFICATION_DELAY: Micros = 50 * MILLISECOND;

/// The protocol's pull request, with the data that determines when to respond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FetchRequest {
    pub serial: u32,
    pub after: OpTime,
    pub batch_size: Index,
    /// The source's commit point as the puller last saw it.
    pub commit_point: OpTime,
    /// For a delayed member, the latest wall time of the entries to return.
    pub max_wall_time: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct OplogServer {
    /// The member's rollback id, by which a puller detects that its sync source has rolled back.
    pub rollback_id: u32,
    /// `(puller, request, deadline)` of each fetch that waits for new entries.
    waiting: Vec<(Id, FetchRequest, Micros)>,
    /// `(last_optime, commit_point)` at the last check for changes.
    last_head: (OpTime, OpTime),
    timer_deadline: Option<Micros>,
}

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    pub(super) fn get_await_data_timeout(&self) -> Micros {
        self.cluster.timing.election_timeout / 2
    }

    #[inline]
    fn get_oplog_head(&self) -> (OpTime, OpTime) {
        let commit_point = if self.cluster.has_terms() { self.replica.member.commit_point } else { OpTime::default() };
        (self.get_last_optime(), commit_point)
    }

    #[inline]
    pub(super) fn on_fetch(&mut self, puller: Id, fetch: FetchRequest) {
        let (last, commit_point) = self.get_oplog_head();
        if fetch.after != last || fetch.batch_size == 0 || fetch.max_wall_time.is_some() {
            return self.respond_to_fetch(puller, fetch);
        }
        let timeout =
            if fetch.commit_point == commit_point { self.get_await_data_timeout() } else { COMMIT_NOTIFICATION_DELAY };
        let (deadline, server) = (self.get_monotonic_time() + timeout, &mut self.replica.oplog_server);
        server.waiting.retain(|(other, ..)| *other != puller);
        server.waiting.push((puller, fetch, deadline));
        self.schedule_fetch_wakeup(deadline);
    }

    #[inline]
    fn schedule_fetch_wakeup(&mut self, deadline: Micros) {
        if self.replica.oplog_server.timer_deadline.is_none_or(|timer_deadline| deadline < timer_deadline) {
            self.replica.oplog_server.timer_deadline = Some(deadline);
            self.io.set_timer(PolicyTimer::AwaitData, deadline - self.get_monotonic_time(), 0);
        }
    }

    #[inline]
    fn respond_to_fetch(
        &mut self,
        puller: Id,
        FetchRequest { serial, after, batch_size: mut batch, max_wall_time: written_by, .. }: FetchRequest,
    ) {
        if let Some(time) = written_by {
            let next = self.replica.member.oplog.get_entries_after(after.index).iter().take(batch as usize);
            batch = next.take_while(|entry| entry.payload.get_wall_time_millis() <= time).count() as Index;
        }
        let response = match self.capture_response(puller, Message::PullEntries { after, batch_size: Some(batch) }) {
            Some(Message::PullReply(reply)) => {
                let knows_primary = reply.from_primary || self.find_known_primary().is_some();
                PeerMessage::Batch { serial, rollback_id: self.replica.oplog_server.rollback_id, knows_primary, reply }
            }
            _ => PeerMessage::CursorNotFound(serial),
        };
        self.io.send_message(puller, response);
    }

    #[inline]
    pub(super) fn wake_fetches(&mut self) {
        let head = self.get_oplog_head();
        let (last, commit_point) = std::mem::replace(&mut self.replica.oplog_server.last_head, head);
        if last != head.0 {
            self.respond_to_expired_fetches(NEVER);
        } else if commit_point != head.1 && !self.replica.oplog_server.waiting.is_empty() {
            let notify_at = self.get_monotonic_time() + COMMIT_NOTIFICATION_DELAY;
            self.replica
                .oplog_server
                .waiting
                .iter_mut()
                .for_each(|(.., deadline)| *deadline = notify_at.min(*deadline));
            self.schedule_fetch_wakeup(notify_at);
        }
    }

    /// Responds to the waiting fetches whose deadline is at or before `time`.
    fn respond_to_expired_fetches(&mut self, time: Micros) {
        for index in 0..self.replica.oplog_server.waiting.len() {
            let (puller, fetch, deadline) = self.replica.oplog_server.waiting[index];
            if deadline <= time {
                self.respond_to_fetch(puller, fetch);
            }
        }
        self.replica.oplog_server.waiting.retain(|&(.., deadline)| deadline > time);
    }

    pub(super) fn on_await_data_timer(&mut self) {
        self.respond_to_expired_fetches(self.get_monotonic_time());
        self.replica.oplog_server.timer_deadline = None;
        if let Some(deadline) = self.replica.oplog_server.waiting.iter().map(|&(.., deadline)| deadline).min() {
            self.schedule_fetch_wakeup(deadline);
        }
    }

    /// Closes all cursors after a rollback, since the entries that they returned may be on another branch.
    pub(super) fn close_cursors(&mut self) {
        self.replica.oplog_server.rollback_id += 1;
        for (puller, fetch, _) in self.replica.oplog_server.waiting.drain(..) {
            self.io.send_message(puller, PeerMessage::CursorNotFound(fetch.serial));
        }
    }
}
