//! Decides when a member starts an election, and how it responds to a candidate.
//!
//! A member starts an election after an election timeout without contact with a primary, or to take over from one. It
//! first holds a dry run in its current term, so that a member that cannot win does not force a step-down.

use super::{PeerMessage, Policy, PolicyIo, PolicyTimer, TimestampedPayload};
use crate::config::topology::MemberKind;
use crate::mutation::Mutation;
use crate::replica_set::{Action, ConfigId, Message, OpTime, Role, Term, VoteRejection};
use crate::simulation::{ElectionReason, Event};
use splitvote_checker::simulation::{Micros, SECOND};
use stateright::actor::Id;

/// The maximum lag of a member that starts a priority takeover: `priorityTakeoverFreshnessWindowSeconds`.
const FRESHNESS_WINDOW_MILLIS: i32 = 2000;

/// In the primary-backup protocol, a primary that is unreachable for this long is assumed to have failed.
const PRIMARY_BACKUP_TIMEOUT: Micros = 30 * SECOND;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct ElectionState {
    /// The term to which the other fields apply.
    term: Term,
    /// The time at which the election timeout expires. The timer is rescheduled only when it fires.
    deadline: Micros,
    /// The `deadline` whose random offset has already elapsed.
    offset_deadline: Micros,
    dry_run: Option<DryRun>,
    takeover: Option<ElectionReason>,
    frozen_until: Micros,
    /// Whether the member received `replSetInitiate`, and so starts an election as soon as it sees a majority.
    is_initiator: bool,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct DryRun {
    round: u32,
    reason: ElectionReason,
    granted: Vec<Id>,
}

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    pub(super) fn start_election_timer(&mut self, is_new_replica_set: bool) {
        let is_electable = self.get_member_kind(self.id) == MemberKind::Electable;
        if is_electable || self.cluster.settings.has_dynamic_config() {
            self.postpone_election();
            self.io.set_timer(PolicyTimer::Election, self.get_election_timeout(), 0);
            let outranks = |peer| (self.get_priority(peer), self.id) > (self.get_priority(self.id), peer);
            self.replica.election.is_initiator = is_new_replica_set && is_electable && !self.iter_peers().any(outranks);
            self.try_initial_election();
        }
    }

    fn try_initial_election(&mut self) {
        if self.replica.election.is_initiator && self.can_reach_majority() {
            self.replica.election.is_initiator = false;
            self.try_start_election(ElectionReason::Initiation);
        }
    }

    /// Returns the priority of `member`. A member that a reconfig has made electable has the default priority.
    pub(super) fn get_priority(&self, member: Id) -> f64 {
        match self.cluster.get_member_options(member).priority {
            _ if self.get_member_kind(member) != MemberKind::Electable => 0.0,
            0.0 => 1.0,
            priority => priority,
        }
    }

    pub(super) fn cancel_dry_run(&mut self) {
        self.replica.election.dry_run = None;
    }

    fn get_election_timeout(&self) -> Micros {
        if self.cluster.has_votes() { self.cluster.timing.election_timeout } else { PRIMARY_BACKUP_TIMEOUT }
    }

    fn get_max_election_offset(&self) -> Micros {
        let has_jitter = !self.cluster.settings.has_mutation(Mutation::NoElectionJitter);
        let timing = &self.cluster.timing;
        if has_jitter { timing.election_timeout * Micros::from(timing.election_jitter_percent) / 100 } else { 0 }
    }

    #[inline]
    pub(super) fn postpone_election(&mut self) {
        self.replica.election.deadline = self.get_monotonic_time() + self.get_election_timeout();
    }

    pub(super) fn freeze_elections(&mut self, time: Micros) {
        self.replica.election.frozen_until = self.get_monotonic_time() + time;
    }

    pub(super) fn is_frozen(&self) -> bool {
        self.get_monotonic_time() < self.replica.election.frozen_until
    }

    /// Resets the election state if the member's term has changed.
    #[inline]
    pub(super) fn handle_term_change(&mut self) {
        let (term, election) = (self.replica.member.term, &mut self.replica.election);
        if election.term != term {
            *election = ElectionState { term, frozen_until: election.frozen_until, ..ElectionState::default() };
            self.postpone_election();
        }
    }

    pub(super) fn on_election_timer(&mut self) {
        let (now, deadline) = (self.get_monotonic_time(), self.replica.election.deadline);
        if now < deadline {
            return self.io.set_timer(PolicyTimer::Election, deadline - now, 0);
        }
        if self.replica.election.offset_deadline != deadline && !self.replica.member.is_primary() {
            self.replica.election.offset_deadline = deadline;
            return self.io.set_timer(PolicyTimer::Election, 0, self.get_max_election_offset());
        }
        self.postpone_election();
        self.io.set_timer(PolicyTimer::Election, self.get_election_timeout(), 0);
        if matches!(self.replica.member.role, Role::Candidate { .. }) {
            self.perform_action(Action::StepDown);
        }
        // With no voters to reject it, a member must itself defer to a peer with a newer oplog.
        let is_fresher = |(peer, view): (Id, &super::heartbeats::PeerView)| {
            self.get_member_kind(peer) == MemberKind::Electable && view.status.last_optime > self.get_last_optime()
        };
        if self.cluster.has_votes() || !self.iter_live_peers().any(is_fresher) {
            self.try_start_election(ElectionReason::Timeout);
        }
    }

    fn can_reach_majority(&self) -> bool {
        let voters = self.iter_live_peers().filter(|(peer, _)| self.get_member_kind(*peer).is_voter()).count();
        voters + 1 >= self.get_membership().get_vote_majority()
    }

    pub(super) fn try_start_election(&mut self, reason: ElectionReason) {
        if self.get_member_kind(self.id) != MemberKind::Electable
            || self.replica.member.is_primary()
            || self.is_frozen()
            || !self.replica.is_readable(self.id)
        {
            return;
        }
        if let Some(delay @ 1..) = self.replica.refuses_votes_until.checked_sub(self.get_monotonic_time()) {
            // The old primary sends no more heartbeats after a handoff, so the election follows once its lease expires.
            if reason == ElectionReason::Handoff {
                self.replica.election.deadline = self.replica.refuses_votes_until;
                self.io.set_timer(PolicyTimer::Election, delay, 0);
            }
            return;
        }
        if !self.cluster.has_votes() || self.cluster.settings.has_mutation(Mutation::NoDryRun) {
            return self.start_election(reason);
        }
        if !self.can_reach_majority() {
            return;
        }
        // A handoff needs no dry run, because the old primary has just confirmed that this member is caught up.
        if reason == ElectionReason::Handoff {
            return self.start_election(reason);
        }
        let (round, term, last) = (self.allocate_serial(), self.replica.member.term, self.get_last_optime());
        self.io.emit_event(Event::DryRunStarted(reason));
        self.replica.election.dry_run = Some(DryRun { round, reason, granted: Vec::new() });
        for voter in self.iter_peers() {
            if self.get_member_kind(voter).is_voter() {
                self.io.send_message(
                    voter,
                    PeerMessage::DryRun { round, term, last, config: self.replica.member.config.id },
                );
            }
        }
        self.on_dry_run_granted(self.id, round);
    }

    /// Handles a dry-run vote request from `candidate`. A data-bearing member grants it even while it has a healthy
    /// primary.
    pub(super) fn on_dry_run(&mut self, candidate: Id, round: u32, term: Term, last: OpTime, config: ConfigId) {
        match self.replica.member.find_vote_rejection(&self.cluster.settings, term, last, config) {
            _ if self.get_member_kind(self.id) == MemberKind::Removed => {}
            None if self.check_arbiter_veto(candidate) || self.check_vote_lease(candidate) => {}
            None => self.io.send_message(candidate, PeerMessage::DryRunGranted(round)),
            Some(rejection) => {
                self.io.emit_event(Event::DryRunRejected(candidate));
                if rejection == VoteRejection::OlderTerm
                    && let Some(heartbeat) = self.capture_action_message(Action::Heartbeat(candidate))
                {
                    self.io.send_message(candidate, PeerMessage::Core(heartbeat));
                }
            }
        }
    }

    pub(super) fn on_dry_run_granted(&mut self, voter: Id, round: u32) {
        let (needed, dry_run) = (self.get_membership().get_vote_majority(), &mut self.replica.election.dry_run);
        if let Some(run) = dry_run.as_mut().filter(|run| run.round == round && !run.granted.contains(&voter)) {
            run.granted.push(voter);
        }
        if let Some(run) = dry_run.take_if(|run| run.granted.len() >= needed) {
            self.start_election(run.reason);
        }
    }

    fn start_election(&mut self, reason: ElectionReason) {
        // The member may have granted a lease during its dry run.
        if self.replica.member.is_primary() || self.get_monotonic_time() < self.replica.refuses_votes_until {
            return;
        }
        self.perform_action(Action::StartElection);
        self.io.emit_event(Event::ElectionStarted(self.replica.member.term, reason));
        for voter in self.iter_peers() {
            if self.get_member_kind(voter).is_voter()
                && let Some(request) = self.capture_action_message(Action::RequestVote(voter))
            {
                self.io.send_message(voter, PeerMessage::Core(request));
            }
        }
    }

    /// Returns whether this member is an arbiter that vetoes `candidate`, and emits an event if so. An arbiter has no
    /// oplog to compare, so it would alternately elect two members that cannot reach each other. It therefore supports
    /// a primary that it can reach.
    fn check_arbiter_veto(&mut self, candidate: Id) -> bool {
        let has_priority_over_candidate =
            |primary| primary != candidate && self.get_priority(primary) >= self.get_priority(candidate);
        let vetoes = self.get_member_kind(self.id) == MemberKind::Arbiter
            && self.find_known_primary().is_some_and(has_priority_over_candidate);
        if vetoes {
            self.io.emit_event(Event::Vetoed(candidate));
        }
        vetoes
    }

    pub(super) fn on_election_message(&mut self, from: Id, message: Message<P>) {
        self.record_liveness(from);
        if matches!(message, Message::RequestVote { .. })
            && (self.check_arbiter_veto(from) || self.check_vote_lease(from))
        {
            return;
        }
        if let Some(response) = self.capture_response(from, message) {
            if let Message::Vote { term, rejection: None } = response {
                self.io.emit_event(Event::Voted(from, term));
                self.record_vote();
            }
            self.io.send_message(from, PeerMessage::Core(response));
        }
        self.handle_config_change();
    }

    /// Updates the election and takeover timers after a heartbeat reply from `peer`.
    pub(super) fn update_election_timers(&mut self, peer: Id) {
        self.try_initial_election();
        if self.find_known_primary() != Some(peer) {
            return;
        }
        self.postpone_election();
        let timing = &self.cluster.timing;
        let reason = self.find_takeover_reason();
        // A priority takeover replaces a catch-up takeover that is no longer possible.
        let is_replaced = timing.prefers_catch_up_takeover
            && (self.replica.election.takeover, reason)
                == (Some(ElectionReason::CatchUpTakeover), Some(ElectionReason::PriorityTakeover));
        if self.replica.election.takeover.is_none() || is_replaced {
            self.replica.election.takeover = reason;
            match (reason, timing.catch_up_takeover_delay) {
                (None, _) => {}
                (Some(ElectionReason::CatchUpTakeover), Some(delay)) => {
                    self.io.set_timer(PolicyTimer::Takeover, delay, 0)
                }
                (Some(_), _) => {
                    let rank = self.get_priority_rank();
                    self.io.set_timer(
                        PolicyTimer::Takeover,
                        (rank as u64 + 1) * timing.election_timeout,
                        self.get_max_election_offset(),
                    );
                }
            }
        }
    }

    fn find_takeover_reason(&self) -> Option<ElectionReason> {
        let primary = self
            .find_known_primary()
            .filter(|_| self.get_member_kind(self.id) == MemberKind::Electable && self.cluster.has_terms())?;
        let status = self.get_view(primary).status;
        // An entry of the primary's term shows that its catch-up is over, whatever its last heartbeat reported.
        let is_catching_up =
            self.get_last_optime().term < status.heartbeat.term && status.last_optime < self.get_last_optime();
        let timing = &self.cluster.timing;
        let may_take_over_catch_up = is_catching_up
            && timing.catch_up_takeover_delay.is_some()
            && self.find_freshest_status().last_optime <= self.get_last_optime();
        let prefers_catch_up =
            may_take_over_catch_up && timing.prefers_catch_up_takeover && self.get_priority_rank() > 0;
        if self.get_priority(primary) < self.get_priority(self.id) && !prefers_catch_up {
            Some(ElectionReason::PriorityTakeover)
        } else {
            may_take_over_catch_up.then_some(ElectionReason::CatchUpTakeover)
        }
    }

    /// Returns the number of members with a higher priority than this one.
    fn get_priority_rank(&self) -> usize {
        self.iter_peers().filter(|&peer| self.get_priority(peer) > self.get_priority(self.id)).count()
    }

    pub(super) fn on_takeover_timer(&mut self) {
        let (freshest, own_wall_time) =
            (self.find_freshest_status(), self.replica.get_entry_wall_time(self.get_last_optime().index));
        let is_caught_up = freshest.last_optime <= self.get_last_optime()
            || freshest.last_optime.term == self.get_last_optime().term
                && freshest.wall_time_millis.saturating_sub(own_wall_time) <= FRESHNESS_WINDOW_MILLIS;
        if let Some(reason) = self.replica.election.takeover.take()
            && is_caught_up
            && self.find_takeover_reason() == Some(reason)
        {
            self.try_start_election(reason);
        }
    }
}
