//! Advances a primary's commit point, and propagates the commit point to the other members.

use crate::config::MemberSet;
use crate::config::topology::MemberKind;
use crate::mutation::Mutation;
use crate::replica_set::{
    EffectSink, Feature, HandlerContext, Index, Member, Message, ObserverEvent, OpTime, Payload, Position,
    PositionReport, Protocol, Role, Settings, Term,
};
use smallvec::SmallVec;
use stateright::actor::Id;

impl Settings {
    /// Returns whether a copy must be journaled to count toward a commit, so that no crash removes it from the
    /// majority.
    pub(crate) fn commits_on_journaled(&self) -> bool {
        self.majority_journal && !self.has_mutation(Mutation::MajorityCountsUnjournaled)
    }
}

impl<P: Payload> Member<P> {
    /// Returns the highest index that `count` members have reached, according to the primary's positions. Only the
    /// primary and `counted_members` count, and `get_index` selects the field of each position.
    #[inline]
    pub(crate) fn find_index_reached_by(
        &self,
        count: usize,
        counted_members: MemberSet,
        get_index: impl Fn(Position<Index>) -> Index,
    ) -> Index {
        let Role::Primary { positions } = &self.role else { return 0 };
        let mut indexes = SmallVec::<_, 8>::new();
        indexes.push(get_index(self.get_position()));
        for (&member, &position) in positions {
            if counted_members.contains(member) {
                indexes.push(get_index(position));
            }
        }
        indexes.sort_unstable();
        indexes.len().checked_sub(count).map_or(0, |rank| indexes[rank])
    }

    /// Returns the highest index that a write majority of the primary's config has reached.
    #[inline]
    pub(crate) fn find_majority_index(&self, settings: &Settings) -> Index {
        // In the primary-backup protocol, which predates terms, the primary alone commits an entry.
        let (members, is_primary_backup) = (&self.config.members, settings.protocol == Protocol::PrimaryBackup);
        let copy_count = if is_primary_backup { 1 } else { members.get_write_majority() };
        let counts_journaled = settings.commits_on_journaled();
        self.find_index_reached_by(copy_count, members.get_writable_voters(), |position| {
            if counts_journaled { position.journaled } else { position.written }
        })
    }
}

impl<P: Payload, O: EffectSink<P>> HandlerContext<'_, P, O> {
    pub(crate) fn send_position_report(&mut self, to: Id, forward_to: Option<Id>) {
        let member = &*self.member;
        let is_allowed = match self.settings.protocol {
            Protocol::Pv1 | Protocol::Pv0 | Protocol::PrimaryBackup => true,
            Protocol::Raft => member.source_primary == Some(to) && forward_to.is_none(),
        };
        if is_allowed
            && self.get_member_kind().is_data_bearing()
            && !member.is_primary()
            && member.oplog.get_last_optime().index > 0
        {
            let position =
                member.get_position().map(|index| member.oplog.get_optime(index).expect("a position is in the oplog"));
            self.out.send_message(
                to,
                Message::UpdatePosition(PositionReport { member: self.id, term: member.term, position, forward_to }),
            );
        }
    }

    /// Records or forwards `report`. A position counts toward a commit only if its sender had not yet moved to a later
    /// term. Pulling never checks terms, so a stale primary must learn of the newer term in this handler.
    pub(crate) fn on_update_position(&mut self, report: PositionReport) {
        if !self.settings.has_mutation(Mutation::UpdatePositionWithoutTerm) {
            self.observe_term(report.term);
        }
        let (listed, member) = (self.member.config.members.get_listed(), &mut *self.member);
        if !listed.contains(report.member) || !listed.contains(self.id) {
            return;
        }
        if let Role::Primary { positions } = &mut member.role {
            let shared = report.position.map(|optime| if member.oplog.contains(optime) { optime.index } else { 0 });
            positions.entry(report.member).or_default().advance_to(shared);
        } else if let Some(forward_to) = report.forward_to {
            self.out.send_message(
                forward_to,
                Message::UpdatePosition(PositionReport { term: member.term, forward_to: None, ..report }),
            );
        }
    }

    /// Returns whether enough copies of the entry at `index` would advance the commit point. Copies of an earlier
    /// term's entry prove nothing: a member with a newer last entry can still be elected.
    pub(crate) fn is_committable(&self, index: Index) -> bool {
        self.member.oplog.get_optime(index).is_some_and(|optime| {
            optime > self.member.commit_point
                && (optime.term == self.member.term || self.settings.has_mutation(Mutation::CommitEarlierTerm))
        })
    }

    pub(crate) fn advance_commit_point(&mut self) {
        let index = self.member.find_majority_index(self.settings);
        if self.is_committable(index) {
            self.member.commit_point =
                self.member.oplog.get_optime(index).expect("a committable index is in the oplog");
            self.emit_event(ObserverEvent::Committed(self.member.term, self.get_prefix(index)));
        }
    }

    pub(crate) fn get_gossiped_commit_point(&self) -> OpTime {
        if self.settings.has_feature(Feature::Gossip) { self.member.commit_point } else { OpTime::default() }
    }

    pub(crate) fn send_heartbeat(&mut self, peer: Id) {
        let (term, commit_point) = (self.member.term, self.get_gossiped_commit_point());
        let config = self.settings.has_dynamic_config().then(|| Box::new(self.member.config));
        self.out.send_message(peer, Message::Heartbeat { term, commit_point, config });
    }

    /// Handles a heartbeat's `term` and `commit_point`. Entries of one term are on one branch, so a commit point of
    /// the member's last term identifies its committed entries. A commit point of another term may be on another
    /// branch.
    pub(crate) fn on_heartbeat(&mut self, term: Term, commit_point: OpTime) {
        self.observe_term(term);
        if self.settings.has_dynamic_config() && self.get_member_kind() == MemberKind::Arbiter {
            // An arbiter adopts every commit point, so that it can reject a candidate that lacks committed entries.
            // With a static config, another voter of each majority has those entries, so the rule is omitted.
            if !self.member.has_data() {
                self.member.commit_point = self.member.commit_point.max(commit_point);
            }
        } else if (commit_point.term == self.member.oplog.get_last_optime().term
            || self.settings.has_mutation(Mutation::CommitPointFromAnyHeartbeat))
            && !self.settings.has_mutation(Mutation::CommitPointOnlyFromSource)
            && !self.settings.has_mutation(Mutation::CommitPointOnlyFromNewerSource)
        {
            self.learn_commit_point(commit_point);
        }
    }

    /// Adopts the sync source's `commit_point`. The member's oplog is a prefix of the source's, so all of it up to
    /// that point is committed. Its next entries may come from another source, so a commit point of another term is
    /// clamped to its last entry.
    pub(crate) fn learn_commit_point_from_source(&mut self, commit_point: OpTime) {
        let last = self.member.oplog.get_last_optime();
        if commit_point.term == last.term || self.settings.has_mutation(Mutation::CommitPointNotClamped) {
            self.learn_commit_point(commit_point);
        } else {
            self.learn_commit_point(commit_point.min(last));
        }
    }

    /// Advances a data-bearing non-primary member's commit point to `commit_point`. A primary advances its own only by
    /// committing an entry of its term.
    fn learn_commit_point(&mut self, commit_point: OpTime) {
        if self.get_member_kind().is_data_bearing() && self.member.has_data() && !self.member.is_primary() {
            self.member.commit_point = self.member.commit_point.max(commit_point);
        }
    }
}
