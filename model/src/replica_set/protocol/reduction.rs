//! State-space reduction: clears votes, acknowledgements and reported positions that can no longer affect behaviour.
//!
//! States that differ only in these dead variables are equivalent, and merging them makes a search far smaller. A test
//! checks that the members reach the same states with and without the reduction.

use crate::config::MemberSet;
use crate::replica_set::{
    EffectSink, Extension, Feature, HandlerContext, Index, Payload, Position, RequestKind, Role, Term, WriteConcern,
    WriteMode,
};
use stateright::actor::Id;

impl<P: Payload, O: EffectSink<P>> HandlerContext<'_, P, O> {
    /// Clears the dead variables of a search in which no config has more than `max_config_versions` versions.
    pub(crate) fn clear_dead_variables(&mut self, max_config_versions: u32) {
        // A vote in an earlier term only determines the term in which the member restarts. With the journal feature
        // disabled, the term is stored, so that vote is a dead variable.
        if !self.settings.has_feature(Feature::Journal) && (Term(1)..self.member.term).contains(&self.member.last_vote)
        {
            self.member.last_vote = Term(0);
            self.save_durable_state();
        }
        if let Role::Primary { positions } = &self.member.role {
            // A forced config can supersede one that has more versions.
            let is_last_config = self.member.config.id.count_versions() >= max_config_versions
                && !self.settings.has_extension(Extension::ForceReconfig);
            let may_reconfig = self.settings.has_extension(Extension::Reconfig) && !is_last_config;
            let kept = positions
                .iter()
                .map(|(&member, &position)| (member, self.normalize_position(member, position, may_reconfig)));
            self.member.role =
                Role::Primary { positions: kept.filter(|(_, kept)| *kept != Position::default()).collect() };
            let voters = self.member.config.members.get_voters() - self.id.into();
            self.member.config_acks = match may_reconfig {
                false => MemberSet::default(),
                true if self.member.is_config_committed(self.settings, self.id) => voters,
                true => self.member.config_acks & voters,
            };
        }
    }

    fn normalize_position(&self, member: Id, position: Position<Index>, may_reconfig: bool) -> Position<Index> {
        let may_vote = self.settings.can_reconfig() || self.member.config.members.get_voters().contains(member);
        let is_for_reconfig = |index| may_reconfig && index >= self.member.get_oplog_commitment_index();
        let for_commit =
            |index| if may_vote && self.is_committable(index) || is_for_reconfig(index) { index } else { 0 };
        let for_client = |index| if self.has_potential_waiter(index) { index } else { 0 };
        let mut kept = Position::default();
        if self.settings.commits_on_journaled() {
            kept.journaled = for_commit(position.journaled);
        } else {
            kept.written = for_commit(position.written);
        }
        let clients_count_journals = match self.settings.write_concern {
            WriteConcern::Members(0 | 1) => false,
            WriteConcern::Members(_) | WriteConcern::TagMode => {
                kept.applied = for_client(position.applied);
                self.settings.journal
            }
            WriteConcern::Majority => self.waits_for_journals(self.settings.get_write_concern_options()),
        };
        if clients_count_journals {
            kept.journaled = kept.journaled.max(for_client(position.journaled));
        }
        kept
    }

    /// Returns whether a write waits, or could later wait, for an entry up to `index`. A later write creates a later
    /// entry, unless it changes nothing.
    fn has_potential_waiter(&self, index: Index) -> bool {
        let may_wait_for_last = self.settings.writes == WriteMode::Plain && self.settings.has_feature(Feature::Clients);
        (may_wait_for_last && index == self.member.oplog.get_last_optime().index)
            || self
                .member
                .waiters
                .iter()
                .any(|waiter| waiter.request != RequestKind::Read && waiter.optime.index <= index)
    }
}
