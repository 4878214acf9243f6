//! A primary's timers: the end of catch-up, no-ops, and stepping down.

use super::{PeerMessage, Policy, PolicyIo, PolicyTimer, Replica, TimestampedPayload, get_wall_time_millis};
use crate::config::topology::MemberKind;
use crate::mutation::Mutation;
use crate::replica_set::{Action, ClientRequest, Index, LinearizableReadMode, Protocol, Role, WriteConcernOptions};
use crate::simulation::{Event, StepDownReason};
use itertools::Itertools;
use splitvote_checker::simulation::{MILLISECOND, Micros, NEVER, SECOND};
use stateright::actor::Id;

/// The interval between an idle primary's no-op writes: `periodicNoopIntervalSecs`.
const IDLE_WRITE_PERIOD: Micros = 10 * SECOND;

/// The time that `replSetStepDown` waits for a secondary to catch up: `secondaryCatchUpPeriodSecs`.
const STEP_DOWN_TIMEOUT: Micros = 10 * SECOND;

/// The time that a piggybacking read waits for a write before the primary writes a no-op instead.
const PIGGYBACK_TIMEOUT: Micros = 25 * MILLISECOND;

/// The interval at which a primary in catch-up checks for peers that have stopped responding.
const CATCH_UP_POLL_INTERVAL: Micros = 100 * MILLISECOND;

/// A primary's timer state for one term.
#[derive(Clone, Debug, PartialEq, Hash)]
pub(super) struct PrimaryState {
    pub elected_at: Micros,
    /// Whether the primary still tries to fetch entries that its peers have.
    is_catching_up: bool,
    /// `(oplog_length, next_check_time)`: the length at the last idleness check, and the time of the next check.
    idle_check: (Index, Micros),
    /// `(index, deadline)` of the entry that piggybacking reads wait for.
    piggyback: Option<(Index, Micros)>,
    /// `(freeze_duration, deadline)` of a `replSetStepDown` that is waiting.
    pending_step_down: Option<(Micros, Micros)>,
}

impl<P: TimestampedPayload> Replica<P> {
    /// Returns whether the member is a primary that has ended catch-up and is not stepping down.
    #[inline]
    pub fn can_accept_writes(&self) -> bool {
        self.member.is_writable()
            && self.primary_state.as_ref().is_some_and(|primary| primary.pending_step_down.is_none())
    }
}

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    #[inline]
    pub(super) fn handle_role_change(&mut self) {
        match (self.replica.member.is_primary(), &self.replica.primary_state) {
            (false, None) => {}
            (false, Some(_)) if self.get_member_kind(self.id) != MemberKind::Electable => {
                self.step_down(StepDownReason::NotElectable)
            }
            (false, Some(_)) => self.step_down(StepDownReason::LaterTerm(self.replica.member.term)),
            (true, None) => self.become_primary(),
            (true, Some(_)) if !self.replica.member.is_writable() => self.try_end_catch_up(),
            (true, Some(PrimaryState { pending_step_down: Some((freeze, _)), .. })) => {
                self.try_complete_step_down(*freeze)
            }
            (true, Some(_)) => {}
        }
    }

    fn become_primary(&mut self) {
        let now = self.get_monotonic_time();
        self.replica.source = None;
        let is_catching_up = !matches!(self.cluster.settings.protocol, Protocol::Raft | Protocol::Pv0);
        self.replica.primary_state = Some(PrimaryState {
            elected_at: now,
            is_catching_up,
            idle_check: (0, now),
            piggyback: None,
            pending_step_down: None,
        });
        for peer in self.iter_peers() {
            let (waits_for_all, view) = (self.cluster.timing.catch_up_waits_for_all, self.get_view_mut(peer));
            // A primary marks a member down when its liveness expires, but not one whose liveness expired earlier.
            let liveness_deadline = if now < view.alive_until { view.alive_until } else { NEVER };
            (view.is_fresh, view.awaited_until) = (false, if waits_for_all { liveness_deadline } else { 0 });
            self.send_heartbeat(peer);
        }
        self.try_end_catch_up();
        self.set_primary_timer();
    }

    fn step_down(&mut self, reason: StepDownReason) {
        self.perform_action(Action::StepDown);
        self.replica.primary_state = None;
        self.postpone_election();
        self.io.emit_event(Event::SteppedDown(reason));
        self.iter_peers().for_each(|peer| self.send_immediate_heartbeat(peer));
    }

    pub(super) fn abort_catch_up(&mut self) {
        self.replica.primary_state.iter_mut().for_each(|primary| primary.is_catching_up = false);
    }

    /// Ends catch-up if a heartbeat to every peer has succeeded or failed and none has a newer entry, or if catch-up was
    /// aborted or timed out.
    fn try_end_catch_up(&mut self) {
        let Some(primary) = &self.replica.primary_state else { return };
        let (timing, now) = (&self.cluster.timing, self.get_monotonic_time());
        let waited = now - primary.elected_at;
        let is_caught_up = self.iter_peers().all(|peer| now >= self.get_view(peer).awaited_until)
            && self
                .iter_live_peers()
                .all(|(_, view)| view.is_fresh && view.status.last_optime <= self.get_last_optime());
        if (is_caught_up || !primary.is_catching_up || timing.catch_up_timeout.is_some_and(|timeout| waited >= timeout))
            && self.replica.member.applied == self.replica.member.get_applicable_index(&self.cluster.settings)
            && waited >= self.get_lease_wait()
        {
            self.replica.source = None;
            self.perform_action(Action::EndCatchUp);
            self.io.emit_event(Event::CatchUpEnded(self.replica.member.term));
            self.handle_config_change();
        }
    }

    /// Returns the time at which the primary will have had no contact with a majority for an election timeout.
    fn get_quorum_deadline(&self) -> Micros {
        let settings = &self.cluster.settings;
        if settings.has_mutation(Mutation::NoCheckQuorum) || !self.cluster.has_votes() {
            return NEVER;
        }
        let voters = self.iter_peers().filter(|&peer| self.get_member_kind(peer).is_voter());
        let alive = voters.map(|peer| self.get_view(peer).alive_until).chain([NEVER]);
        alive.sorted_unstable().nth_back(self.get_membership().get_vote_majority() - 1).unwrap_or(0)
    }

    pub(super) fn set_primary_timer(&mut self) {
        let Some(primary) = &self.replica.primary_state else { return };
        let next_check = if self.replica.member.is_writable() {
            primary.idle_check.1
        } else {
            self.get_monotonic_time() + CATCH_UP_POLL_INTERVAL
        };
        let deadlines = primary
            .piggyback
            .map(|(_, deadline)| deadline)
            .into_iter()
            .chain(primary.pending_step_down.map(|(_, deadline)| deadline));
        let deadline = deadlines.fold(next_check.min(self.get_quorum_deadline()), Micros::min);
        self.io.set_timer(PolicyTimer::Primary, deadline.saturating_sub(self.get_monotonic_time()), 0);
    }

    pub(super) fn on_primary_timer(&mut self) {
        let (now, entries, quorum_deadline) =
            (self.get_monotonic_time(), self.get_last_optime().index, self.get_quorum_deadline());
        let Some(primary) = &mut self.replica.primary_state else { return };
        if now >= quorum_deadline {
            return self.step_down(StepDownReason::NoMajority);
        }
        if primary.pending_step_down.take_if(|(_, deadline)| now >= *deadline).is_some() {
            self.io.emit_event(Event::StepDownFailed);
        }
        let is_awaited =
            primary.piggyback.take_if(|(_, deadline)| now >= *deadline).is_some_and(|(index, _)| index > entries);
        let is_idle = now >= primary.idle_check.1 && primary.idle_check.0 == entries;
        let should_write =
            (is_awaited || is_idle && primary.pending_step_down.is_none()) && self.replica.member.is_writable();
        if now >= primary.idle_check.1 {
            primary.idle_check = (entries + Index::from(should_write), now + IDLE_WRITE_PERIOD);
        }
        if should_write {
            self.write_no_op();
        }
        self.set_primary_timer();
    }

    /// Writes a no-op, if the member is a writable primary.
    pub fn write_no_op(&mut self) {
        let no_op = P::create_no_op(get_wall_time_millis(&self.replica.clock), self.replica.get_cluster_time() + 1);
        self.perform_action(Action::Serve(ClientRequest::Write(no_op, WriteConcernOptions::UNACKNOWLEDGED)));
    }

    /// Selects the mode of a linearizable read that starts now. Without a valid lease, the read writes a no-op.
    pub fn select_read_mode(&mut self) -> LinearizableReadMode {
        let mode = self.cluster.settings.linearizable_reads;
        match mode {
            LinearizableReadMode::NoOp => {}
            LinearizableReadMode::Lease | LinearizableReadMode::VoteLease => {
                if !self.has_lease() {
                    return LinearizableReadMode::NoOp;
                }
                self.io.emit_event(Event::LeaseRead);
            }
            LinearizableReadMode::Piggyback => {
                let (next, deadline) =
                    (self.get_last_optime().index + 1, self.get_monotonic_time() + PIGGYBACK_TIMEOUT);
                if let Some(primary) = &mut self.replica.primary_state
                    && primary.piggyback.is_none_or(|(index, _)| index < next)
                {
                    primary.piggyback = Some((next, deadline));
                    self.set_primary_timer();
                }
            }
        }
        mode
    }

    pub(super) fn begin_step_down(&mut self, freeze: Micros) {
        let (deadline, can_accept_writes) =
            (self.get_monotonic_time() + STEP_DOWN_TIMEOUT, self.replica.can_accept_writes());
        if let Some(primary) = self.replica.primary_state.as_mut().filter(|_| can_accept_writes) {
            primary.pending_step_down = Some((freeze, deadline));
            self.set_primary_timer();
        }
    }

    /// Completes a pending step-down once a majority, including an electable member, has applied all of the primary's
    /// entries. The member then starts no election for `freeze`.
    fn try_complete_step_down(&mut self, freeze: Micros) {
        let Role::Primary { positions } = &self.replica.member.role else { return };
        let caught_up = positions.iter().filter(|(_, position)| position.applied >= self.get_last_optime().index);
        let voters =
            caught_up.map(|(&peer, _)| peer).filter(|&peer| self.get_member_kind(peer).is_voter()).collect_vec();
        let is_electable =
            |&&peer: &&Id| self.get_member_kind(peer) == MemberKind::Electable && !self.get_view(peer).status.is_frozen;
        let priority = |peer: &Id| self.get_priority(*peer);
        let handoff_target = voters.iter().filter(is_electable).min_by(|a, b| priority(b).total_cmp(&priority(a)));
        if let Some(&handoff_target) =
            handoff_target.filter(|_| voters.len() + 1 >= self.get_membership().get_write_majority())
        {
            self.freeze_elections(freeze);
            self.step_down(StepDownReason::Handoff(handoff_target));
            self.io.send_message(handoff_target, PeerMessage::Handoff);
        }
    }
}
