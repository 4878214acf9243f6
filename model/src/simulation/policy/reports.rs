//! Sends a member's position to its sync source, and forwards the positions of the members that sync from it.
//!
//! A member has at most one message of reports in flight. Until that is acknowledged, it keeps only the highest position
//! of each member. The limit also applies across a change of sync source, so after a source fails silently, a primary
//! learns the member's position only from heartbeats until the message times out.

use super::{PeerMessage, Policy, PolicyIo, TimestampedPayload};
use crate::replica_set::{Action, Message, PositionReport, Protocol};
use smallvec::SmallVec;
use splitvote_checker::simulation::{Micros, SECOND};
use stateright::actor::Id;

/// The timeout for an acknowledgement: `syncSourceFeedbackNetworkTimeoutSecs`.
const REPORT_TIMEOUT: Micros = 30 * SECOND;

/// `(hop_count, report)` for each member whose position is reported.
pub type ReportList = SmallVec<(u8, PositionReport), 1>;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct Reporter {
    /// `(recipient, serial)` of the message in flight.
    in_flight: Option<(Id, u32)>,
    /// The time at which the last message was sent.
    sent_at: Micros,
    /// Whether the next message includes the member's own position.
    is_own_report_due: bool,
    /// The reports that wait to be forwarded.
    queue: ReportList,
}

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    #[inline]
    pub(super) fn send_position_report(&mut self) {
        self.replica.reporter.is_own_report_due = true;
        self.flush_reports();
    }

    /// Sends the reports that are due to the sync source, unless a message is in flight. Without a source they are
    /// dropped.
    #[inline]
    fn flush_reports(&mut self) {
        let reporter = &mut self.replica.reporter;
        if reporter.in_flight.is_some() || !reporter.is_own_report_due && reporter.queue.is_empty() {
            return;
        }
        let (is_own_due, mut reports) =
            (std::mem::take(&mut reporter.is_own_report_due), std::mem::take(&mut reporter.queue));
        let Some(to) = self.replica.get_sync_source() else { return };
        if is_own_due
            && let Some(Message::UpdatePosition(report)) =
                self.capture_action_message(Action::ReportPosition { to, forward_to: None })
        {
            reports.push((0, report));
        }
        if !reports.is_empty() {
            let serial = self.cluster.timing.merges_reports.then(|| self.allocate_serial());
            (self.replica.reporter.in_flight, self.replica.reporter.sent_at) =
                (serial.map(|serial| (to, serial)), self.get_monotonic_time());
            self.io.send_message(to, PeerMessage::Reports(serial, reports));
        }
    }

    /// Handles `reports`, and forwards them to the sync source. More hops than there are members means that the chain is
    /// a cycle.
    #[inline]
    pub(super) fn on_reports(&mut self, from: Id, serial: Option<u32>, reports: &[(u8, PositionReport)]) {
        for &(hop_count, report) in reports {
            if report.member == self.id {
                continue;
            }
            self.record_liveness(report.member);
            let may_forward = usize::from(hop_count) < self.cluster.count_members()
                && self.cluster.settings.protocol != Protocol::Raft;
            let forward_to = self.replica.get_sync_source().filter(|_| may_forward);
            let report = Message::UpdatePosition(PositionReport { forward_to, ..report });
            if let Some(Message::UpdatePosition(forwarded)) = self.capture_response(from, report) {
                self.enqueue_report(hop_count + 1, forwarded);
            }
        }
        if let Some(serial) = serial {
            self.io.send_message(from, PeerMessage::ReportsAcknowledged(serial));
        }
        self.flush_reports();
    }

    fn enqueue_report(&mut self, hop_count: u8, report: PositionReport) {
        let queue = &mut self.replica.reporter.queue;
        match queue.iter_mut().find(|(_, queued)| queued.member == report.member) {
            Some((_, queued)) if queued.position > report.position => {}
            Some(queued) => *queued = (hop_count, report),
            None => queue.push((hop_count, report)),
        }
    }

    #[inline]
    pub(super) fn on_reports_acknowledged(&mut self, from: Id, serial: u32) {
        if self.replica.reporter.in_flight.take_if(|in_flight| *in_flight == (from, serial)).is_some() {
            self.flush_reports();
        }
    }

    /// Abandons the message in flight if it was sent to `peer` before the time `sent_before`, and reports again.
    #[inline]
    pub(super) fn abandon_reports_to(&mut self, peer: Id, sent_before: Micros) {
        let Reporter { in_flight, sent_at, .. } = &mut self.replica.reporter;
        if in_flight.take_if(|(recipient, _)| *recipient == peer && *sent_at < sent_before).is_some() {
            self.send_position_report();
        }
    }

    /// Times out the message in flight, or sends a keep-alive report after half an election timeout without one. The
    /// heartbeat timers call this, so it needs no timer of its own.
    pub(super) fn check_report_deadlines(&mut self) {
        let Reporter { in_flight, sent_at, .. } = self.replica.reporter;
        let interval = if in_flight.is_some() { REPORT_TIMEOUT } else { self.get_await_data_timeout() };
        if self.cluster.timing.merges_reports && self.get_monotonic_time() > sent_at + interval {
            self.replica.reporter.in_flight = None;
            self.send_position_report();
        }
    }
}
