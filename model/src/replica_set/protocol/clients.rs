//! Client writes and reads, and the conditions under which each gets its response.

use crate::mutation::Mutation;
use crate::replica_set::{
    ClientRequest, EffectSink, Feature, HandlerContext, Index, LinearizableReadMode, ObserverEvent, OpTime, Payload,
    Position, ReadConcern, RequestKind, Role, Waiter, WriteConcern, WriteConcernOptions, WriteMode,
};

impl<P: Payload, O: EffectSink<P>> HandlerContext<'_, P, O> {
    /// Serves a write of `payload` with the write concern of the settings.
    pub(crate) fn handle_write(&mut self, payload: P) {
        let concern = if self.settings.has_feature(Feature::Clients) {
            self.settings.get_write_concern_options()
        } else {
            WriteConcernOptions::UNACKNOWLEDGED
        };
        self.serve_request(ClientRequest::Write(payload, concern));
    }

    pub(crate) fn handle_unchanged_write(&mut self) {
        if self.settings.has_feature(Feature::Clients) && self.settings.writes == WriteMode::Plain {
            self.serve_request(ClientRequest::Unchanged(self.settings.get_write_concern_options()));
        }
    }

    pub(crate) fn handle_read(&mut self) {
        if self.settings.has_feature(Feature::Clients) && self.member.is_writable() {
            self.serve_request(ClientRequest::Read(self.settings.read_concern, self.settings.linearizable_reads));
        }
    }

    pub(crate) fn serve_request(&mut self, request: ClientRequest<P>) {
        let is_writable = self.member.is_writable();
        match request {
            ClientRequest::Write(payload, concern) if is_writable => {
                let optime = self.write_entry(payload);
                if concern.is_acknowledged() {
                    self.member.waiters.insert(Waiter { optime, request: RequestKind::Write, concern });
                }
            }
            // A write that changes nothing creates no entry, and waits only for the last existing one. That entry may
            // have been committed long ago, so nothing shows that this member is still the newest primary.
            ClientRequest::Unchanged(concern) if is_writable && concern.is_acknowledged() => {
                let waiter = Waiter {
                    optime: self.member.oplog.get_last_optime(),
                    request: RequestKind::UnchangedWrite,
                    concern,
                };
                self.emit_event(ObserverEvent::SnapshotRead(waiter, self.get_prefix(waiter.optime.index)));
                self.member.waiters.insert(waiter);
            }
            ClientRequest::Read(ReadConcern::Linearizable, mode) if is_writable => self.serve_linearizable_read(mode),
            ClientRequest::Read(ReadConcern::Local | ReadConcern::Available, _) => {
                self.serve_immediate_read(self.member.applied)
            }
            // Without a committed snapshot, as after a restart, the server makes the read wait. That needs
            // no state here, since a search also tries the same read at every later step.
            ClientRequest::Read(ReadConcern::Majority | ReadConcern::Snapshot, _)
                if self.member.has_committed_snapshot() =>
            {
                self.serve_immediate_read(self.member.get_majority_snapshot_index())
            }
            ClientRequest::Write(..) | ClientRequest::Unchanged(_) | ClientRequest::Read(..) => {}
        }
    }

    fn serve_immediate_read(&mut self, index: Index) {
        let waiter = Waiter::for_read(self.member.oplog.get_optime(index).expect("applied entries are in the oplog"));
        self.emit_event(ObserverEvent::SnapshotRead(waiter, self.get_prefix(index)));
        self.emit_event(ObserverEvent::Responded(waiter));
    }

    /// Serves a linearizable read as `mode` specifies. Committing an entry that is written after the read proves that
    /// no newer primary had been elected at the time of the read. An entry that is already replicating proves nothing:
    /// its copies may have been reported before that election.
    fn serve_linearizable_read(&mut self, mode: LinearizableReadMode) {
        let last = self.member.oplog.get_last_optime();
        if self.settings.has_mutation(Mutation::LocalLinearizableRead) {
            return self.serve_immediate_read(self.member.applied);
        }
        let waiter = Waiter::for_read(match mode {
            LinearizableReadMode::NoOp => self.write_no_op(),
            LinearizableReadMode::Piggyback => OpTime { index: last.index + 1, ..last },
            // Under a lease no other primary commits, so this snapshot includes every majority write.
            LinearizableReadMode::Lease | LinearizableReadMode::VoteLease => {
                return self.serve_immediate_read(self.member.get_majority_snapshot_index());
            }
        });
        // The read takes effect after the last entry, which is applied by the time of the response.
        self.emit_event(ObserverEvent::SnapshotRead(waiter, self.get_prefix(last.index)));
        self.member.waiters.insert(waiter);
    }

    pub(crate) fn respond_to_waiters(&mut self) {
        while let Some(waiter) = self.member.waiters.iter().copied().find(|&waiter| self.is_satisfied(waiter)) {
            self.member.waiters.remove(&waiter);
            self.emit_event(ObserverEvent::Responded(waiter));
        }
    }

    pub(crate) fn interrupt_clients(&mut self) {
        self.member.waiters.clear();
        if self.settings.has_feature(Feature::Clients) {
            self.emit_event(ObserverEvent::Interrupted);
        }
    }

    fn is_satisfied(&self, waiter: Waiter) -> bool {
        let is_committed = self.member.commit_point >= waiter.optime;
        // The primary's own copy of the entry is required, regardless of how many other members have a copy.
        let members = &self.member.config.members;
        let is_replicated_to = |count: u8, get_index: &dyn Fn(Position<Index>) -> Index| {
            self.member
                .find_index_reached_by(count.into(), members.get_data_bearing(), get_index)
                .min(get_index(self.member.get_position()))
                >= waiter.optime.index
        };
        match waiter.concern.copies {
            WriteConcern::Majority if self.waits_for_journals(waiter.concern) => {
                let (count, voters) = (members.get_write_majority(), members.get_writable_voters());
                is_committed
                    && self.member.find_index_reached_by(count, voters, |position| position.journaled)
                        >= waiter.optime.index
            }
            WriteConcern::Majority => is_committed,
            WriteConcern::Members(count) if waiter.concern.journal => {
                is_replicated_to(count, &|position| position.applied.min(position.journaled))
            }
            WriteConcern::Members(count) => is_replicated_to(count, &|position| position.applied),
            WriteConcern::TagMode => self.is_tag_mode_satisfied(waiter),
        }
    }

    #[cold]
    fn is_tag_mode_satisfied(&self, waiter: Waiter) -> bool {
        let Role::Primary { positions } = &self.member.role else { return false };
        let has_entry = |position: &Position<Index>| {
            position.applied >= waiter.optime.index
                && (!waiter.concern.journal || position.journaled >= waiter.optime.index)
        };
        let members = positions.iter().filter(|(_, position)| has_entry(position)).map(|(&member, _)| member);
        has_entry(&self.member.get_position())
            && self
                .settings
                .tag_mode
                .as_ref()
                .is_some_and(|mode| mode.is_satisfied_by(members.chain([self.id]).collect()))
    }

    /// Returns whether the `majority` write concern also waits for journaling. With
    /// `writeConcernMajorityJournalDefault: false`, `j: true` requires more than a commit.
    pub(crate) fn waits_for_journals(&self, majority: WriteConcernOptions) -> bool {
        majority.journal && !self.settings.majority_journal
    }
}
