//! Fetching entries from a sync source, rolling back toward one, and a new primary's catch-up.

use crate::mutation::Mutation;
use crate::replica_set::{
    Branch, EffectSink, Entry, HandlerContext, Index, Message, ObserverEvent, OpTime, Payload, Protocol, PullReply,
    PullResult, Settings,
};
use smallvec::SmallVec;
use stateright::actor::Id;

impl Settings {
    /// Returns whether a member whose last entry is `own` may sync from one whose last entry is `source`. A longer
    /// oplog that ends in an older term is on an abandoned branch.
    #[inline]
    pub(crate) fn is_source_ahead(&self, source: OpTime, own: OpTime) -> bool {
        source > own || source.index > own.index && self.has_mutation(Mutation::SyncFromOlderTerm)
    }
}

impl<P: Payload, O: EffectSink<P>> HandlerContext<'_, P, O> {
    /// Returns whether the member may pull entries. Candidates may, and so may a primary until it writes in its own
    /// term.
    fn can_pull(&self) -> bool {
        self.can_serve_entries() && !self.member.is_writable()
    }

    /// Returns whether the member's config lists it as data-bearing, and it is not in initial sync.
    #[inline]
    pub(super) fn can_serve_entries(&self) -> bool {
        self.member.config.members.get_data_bearing().contains(self.id) && self.member.has_data()
    }

    pub(crate) fn send_pull_request(&mut self, source: Id, batch_size: Option<Index>) {
        if self.can_pull() {
            self.out
                .send_message(source, Message::PullEntries { after: self.member.oplog.get_last_optime(), batch_size });
        }
    }

    /// Ends catch-up. The no-op gives the primary an entry that it may commit.
    pub(crate) fn end_catch_up(&mut self) {
        if self.member.is_primary() && !self.member.is_writable() {
            if self.settings.has_dynamic_config() {
                self.bump_config_term();
            }
            self.write_no_op();
        }
    }

    pub(crate) fn on_pull_entries(&mut self, puller: Id, after: OpTime, batch_size: Option<Index>) {
        let oplog = &self.member.oplog;
        let last = oplog.get_last_optime();
        if !self.can_serve_entries() || last != after && !self.settings.is_source_ahead(last, after) {
            return;
        }
        // A puller that is behind the oldest entry may be on the same branch, so it must not roll back.
        let result = if after < oplog.get_base_optime() {
            let rolls_back = after.index > 0 && self.settings.has_mutation(Mutation::TooStaleRollsBack);
            if rolls_back { PullResult::Diverged(Branch::default()) } else { PullResult::TooStale }
        } else if oplog.contains(after) {
            let entries = oplog.get_entries_after(after.index).iter().take(batch_size.unwrap_or(Index::MAX) as usize);
            PullResult::Entries { entries: entries.cloned().collect(), commit_point: self.get_gossiped_commit_point() }
        } else {
            PullResult::Diverged(oplog.get_branch(last.index))
        };
        let reply = PullReply { after, term: self.member.term, from_primary: self.member.is_primary(), result };
        self.out.send_message(puller, Message::PullReply(reply));
    }

    pub(crate) fn on_pull_reply(&mut self, source: Id, reply: PullReply<P>) {
        if !self.can_pull() || reply.after != self.member.oplog.get_last_optime() {
            return;
        }
        // MongoDB does not check the source's role or term, which is the only difference from Raft.
        let is_raft = self.settings.protocol == Protocol::Raft;
        if is_raft && !(reply.from_primary && reply.term >= self.member.term) {
            return;
        }
        self.observe_term(reply.term);
        match reply.result {
            PullResult::Entries { entries, commit_point } => {
                let ignores_commit_point = self.settings.has_mutation(Mutation::CommitPointOnlyFromHeartbeat)
                    || entries.is_empty() && self.settings.has_mutation(Mutation::CommitPointOnlyFromNewerSource);
                self.append_pulled_entries(entries, reply.from_primary);
                if !ignores_commit_point {
                    self.learn_commit_point_from_source(commit_point);
                }
                self.member.source_primary = is_raft.then_some(source);
            }
            PullResult::Diverged(branch) => self.roll_back(&branch),
            PullResult::TooStale => self.emit_event(ObserverEvent::TooStale),
        }
    }

    fn append_pulled_entries(&mut self, entries: SmallVec<Entry<P>, 1>, from_primary: bool) {
        if entries.is_empty() {
            return;
        }
        self.append_entries(entries);
        if !from_primary {
            self.emit_event(ObserverEvent::ChainedPull);
        }
        if self.member.is_primary() {
            self.emit_event(ObserverEvent::CaughtUp);
        }
    }

    /// Removes the entries after the common point with the `source` branch.
    fn roll_back(&mut self, source: &Branch) {
        // A primary abandons a catch-up that needs a rollback, because it was elected on the basis of its current
        // entries.
        if self.member.is_primary() || self.settings.has_mutation(Mutation::NoRollback) {
            return;
        }
        let oplog = &self.member.oplog;
        let common = oplog.get_branch(oplog.get_last_optime().index).find_common_point(source);
        if common < self.member.commit_point || common.index < oplog.get_oldest_version_index() {
            return self.stop_on_assertion();
        }
        let first_lost = oplog.get_optime(common.index + 1).expect("a diverged oplog goes past the common point");
        // A candidate's votes were granted for its oplog before the rollback, so they no longer count.
        self.step_down();
        self.truncate_oplog(common.index);
        self.emit_event(ObserverEvent::RolledBack(first_lost));
    }
}
