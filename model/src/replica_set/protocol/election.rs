//! Terms and votes.

use crate::config::MemberSet;
use crate::config::topology::MemberKind;
use crate::mutation::Mutation;
use crate::replica_set::{
    ConfigId, EffectSink, Feature, HandlerContext, Member, Message, ObserverEvent, OpTime, Payload, Protocol, Role,
    Settings, Term, VoteRejection,
};
use stateright::actor::Id;
use std::collections::{BTreeMap, BTreeSet};

impl<P: Payload> Member<P> {
    /// Returns the reason to reject a candidate with `term`, last optime `last` and `config`, in an election or a dry
    /// run, or `None` if there is none.
    pub(crate) fn find_vote_rejection(
        &self,
        settings: &Settings,
        term: Term,
        last: OpTime,
        config: ConfigId,
    ) -> Option<VoteRejection> {
        // An arbiter has no entries, and compares the newest commit point that it has heard of instead.
        let own_last = if self.has_data() { self.oplog.get_last_optime() } else { self.commit_point };
        if term < self.term {
            Some(VoteRejection::OlderTerm)
        } else if self.config.id.is_newer_than(config, settings) && !settings.has_mutation(Mutation::VoteIgnoresConfig)
        {
            Some(VoteRejection::OlderConfig)
        } else if last < own_last && !settings.has_mutation(Mutation::VoteIgnoresOplog) {
            // Every vote majority intersects every commit majority, so this check preserves committed entries.
            Some(VoteRejection::OlderOplog)
        } else {
            None
        }
    }
}

impl<P: Payload, O: EffectSink<P>> HandlerContext<'_, P, O> {
    /// Steps down and adopts `term` if it is higher than the member's term.
    pub(crate) fn observe_term(&mut self, term: Term) {
        if term > self.member.term {
            self.step_down();
            self.member.term = term;
            self.member.source_primary = None;
            if !self.settings.has_feature(Feature::Journal) {
                self.save_durable_state();
            }
        }
    }

    pub(crate) fn step_down(&mut self) {
        (self.member.role, self.member.config_acks) = (Role::Secondary, MemberSet::default());
        if !self.settings.has_feature(Feature::Gossip) {
            self.member.commit_point = OpTime::default();
        }
        // The next primary may lack the pending writes, so its commits do not imply that those writes are committed.
        if !self.settings.has_mutation(Mutation::AckAcrossTerms) && !self.member.waiters.is_empty() {
            self.interrupt_clients();
        }
    }

    pub(crate) fn start_election(&mut self) {
        if self.get_member_kind() != MemberKind::Electable || self.member.is_primary() || !self.member.has_data() {
            return;
        }
        let term = self.member.term.0 + 1;
        self.observe_term(if self.settings.protocol.has_terms() { Term(term) } else { self.find_own_term(term) });
        self.cast_vote();
        self.member.role = Role::Candidate { votes: BTreeSet::new() };
        self.count_votes();
    }

    /// Returns the first term from `min_term` that no other member uses. In a protocol without terms, the term number
    /// models the wall-clock time, which orders entries and distinguishes those of different members.
    fn find_own_term(&self, min_term: u32) -> Term {
        let members = self.settings.topology.kinds().len() as u32;
        Term(min_term + (usize::from(self.id) as u32 + 1 + members - min_term % members) % members)
    }

    /// Advances a primary's term to the wall time `seconds`, with no election. So a deposed primary's later entries
    /// are newer than a majority write of its successor.
    #[cold]
    pub(crate) fn follow_wall_clock(&mut self, seconds: u32) {
        let term = self.find_own_term(seconds * self.settings.topology.kinds().len() as u32);
        if self.member.is_writable() && term > self.member.term {
            self.member.term = term;
            self.write_no_op();
        }
    }

    pub(crate) fn request_vote(&mut self, voter: Id) {
        if matches!(&self.member.role, Role::Candidate { votes } if !votes.contains(&voter)) {
            let Member { term, ref oplog, config, .. } = *self.member;
            self.out
                .send_message(voter, Message::RequestVote { term, last: oplog.get_last_optime(), config: config.id });
        }
    }

    pub(crate) fn on_request_vote(&mut self, candidate: Id, term: Term, last: OpTime, config: ConfigId) {
        // A candidate with another config may count the vote of a member that is non-voting in its own.
        let kind = self.get_member_kind();
        if kind == MemberKind::Removed || !kind.is_voter() && config == self.member.config.id {
            return;
        }
        self.observe_term(term);
        let has_voted = (term == self.member.last_vote).then_some(VoteRejection::AlreadyVoted);
        let rejection = self.member.find_vote_rejection(self.settings, term, last, config).or(has_voted);
        if rejection.is_none() {
            self.cast_vote();
        }
        self.out.send_message(candidate, Message::Vote { term: self.member.term, rejection });
    }

    pub(crate) fn on_vote(&mut self, voter: Id, term: Term, rejection: Option<VoteRejection>) {
        self.observe_term(term);
        if let Role::Candidate { votes } = &mut self.member.role
            && rejection.is_none()
            && term == self.member.term
            && self.member.config.members.get_voters().contains(voter)
        {
            votes.insert(voter);
            self.count_votes();
        }
    }

    fn cast_vote(&mut self) {
        self.member.last_vote = self.member.term;
        self.save_durable_state();
    }

    fn count_votes(&mut self) {
        let is_primary_backup = self.settings.protocol == Protocol::PrimaryBackup;
        let required_votes = if is_primary_backup { 1 } else { self.member.config.members.get_vote_majority() };
        if matches!(&self.member.role, Role::Candidate { votes } if votes.len() + 1 >= required_votes) {
            self.member.role = Role::Primary { positions: BTreeMap::new() };
            self.emit_event(ObserverEvent::Elected(self.member.term));
        }
    }
}
