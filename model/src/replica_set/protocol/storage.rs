//! A member's written, journaled and applied positions, and the effect of a crash on them.

use crate::mutation::Mutation;
use crate::replica_set::{
    DurableState, EffectSink, Entry, Feature, HandlerContext, Index, Member, ObserverEvent, OpTime, Oplog, Payload,
    Settings, Term,
};

impl<P: Payload, O: EffectSink<P>> HandlerContext<'_, P, O> {
    /// Appends an entry of the member's term with `payload`, and returns its optime. A primary applies what it can as
    /// it writes.
    pub(crate) fn write_entry(&mut self, payload: P) -> OpTime {
        self.append_entries([Entry { term: self.member.term, payload }]);
        self.apply_all_entries();
        self.member.oplog.get_last_optime()
    }

    pub(crate) fn write_no_op(&mut self) -> OpTime {
        self.write_entry(self.out.create_no_op(&self.member.oplog))
    }

    pub(crate) fn append_entries(&mut self, entries: impl IntoIterator<Item = Entry<P>>) {
        self.member.oplog.extend(entries);
        if !self.settings.has_apply_step() {
            self.apply_all_entries();
        }
        if !self.settings.has_feature(Feature::Journal) {
            self.flush_journal();
        }
    }

    pub(crate) fn truncate_oplog(&mut self, index: Index) {
        self.member.oplog.truncate(index);
        self.member.journaled = self.member.journaled.min(index);
        self.member.applied = self.member.applied.min(index);
        self.member.rollback_id = self.member.rollback_id.to_next();
        self.save_durable_state();
    }

    /// Removes the entries before `index`, unless a crash or a rollback could need them.
    #[cold]
    pub(crate) fn remove_old_entries(&mut self, index: Index) {
        if (self.member.oplog.get_base_optime().index.max(1) + 1..=self.member.get_stable_index()).contains(&index) {
            self.member.oplog.remove_entries_before(index);
            self.save_durable_state();
            self.emit_event(ObserverEvent::OldEntriesRemoved(index));
        }
    }

    pub(crate) fn flush_journal(&mut self) {
        self.flush_up_to(Index::MAX);
    }

    pub(crate) fn flush_next_entry(&mut self) {
        self.flush_up_to(self.member.journaled + 1);
    }

    #[inline]
    fn flush_up_to(&mut self, index: Index) {
        let index = index.min(self.member.oplog.get_last_optime().index);
        if self.member.journaled < index {
            self.member.journaled = index;
            self.save_durable_state();
        }
    }

    pub(crate) fn apply_next_entry(&mut self) {
        self.member.applied = self.member.get_applicable_index(self.settings).min(self.member.applied + 1);
    }

    #[inline]
    pub(crate) fn apply_all_entries(&mut self) {
        self.member.applied = self.member.get_applicable_index(self.settings);
    }

    pub(crate) fn save_durable_state(&mut self) {
        self.out.save_durable_state(|| {
            self.member.build_durable_state(self.settings, self.member.oplog.clone(), self.member.journaled)
        });
    }

    /// Restarts the member after a fatal assertion. The process exits but the machine stays up, so unjournaled entries
    /// survive.
    pub(crate) fn stop_on_assertion(&mut self) {
        let journaled = self.member.journaled;
        self.member.restart_with_entries(self.settings, self.member.oplog.get_last_optime().index);
        self.member.journaled = journaled;
        self.save_durable_state();
        self.emit_event(ObserverEvent::FatalAssertion);
        self.interrupt_clients();
    }
}

impl<P: Payload> Member<P> {
    /// Discards all state that is not durable, without copying the oplog.
    pub(crate) fn discard_volatile_state(&mut self, settings: &Settings) {
        self.restart_with_entries(settings, self.journaled);
    }

    fn restart_with_entries(&mut self, settings: &Settings, entry_count: Index) {
        let oplog = std::mem::take(&mut self.oplog);
        *self = Member::from_durable_state(self.build_durable_state(settings, oplog, entry_count), settings);
    }

    /// Builds the member's durable state with the first `entry_count` entries of `oplog`.
    fn build_durable_state(&self, settings: &Settings, mut oplog: Oplog<P>, entry_count: Index) -> DurableState<P> {
        // A member that lost its vote record could vote twice in the same term.
        let last_vote = if settings.has_mutation(Mutation::VoteNotDurable) { Term(0) } else { self.last_vote };
        let term = if settings.has_feature(Feature::Journal) { Term(0) } else { self.term };
        oplog.truncate(entry_count);
        DurableState {
            term,
            last_vote,
            oplog,
            config: self.config,
            has_data: self.has_data(),
            rollback_id: self.rollback_id,
        }
    }
}
