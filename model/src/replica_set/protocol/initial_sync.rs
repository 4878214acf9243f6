//! Initial sync, and the resync that makes a member need one.
//!
//! A member with no data records its source's rollback id and *begin point*, clones the documents at no single point in
//! time, and then applies the entries from the begin point to the source's *stop point*. The result equals the source's
//! data at the stop point only if the source did not roll back in between. Until then the member's oplog is empty, so
//! it reports no position, and it votes for any candidate's oplog.

use crate::mutation::Mutation;
use crate::replica_set::{
    DurableState, EffectSink, HandlerContext, InitialSyncAttempt, InitialSyncReply, InitialSyncState, Member, Message,
    ObserverEvent, OpTime, Payload,
};
use stateright::actor::Id;

impl<P: Payload, O: EffectSink<P>> HandlerContext<'_, P, O> {
    /// Restarts the member with an empty data directory, so it has no config, no entries and no record of its vote.
    #[cold]
    pub(crate) fn wipe_data(&mut self) {
        let rollback_id = self.member.rollback_id;
        *self.member =
            Member::from_durable_state(DurableState { rollback_id, ..DurableState::default() }, self.settings);
        self.save_durable_state();
        self.interrupt_clients();
    }

    fn is_in_initial_sync(&self) -> bool {
        !self.member.has_data() && self.get_member_kind().is_data_bearing()
    }

    #[cold]
    pub(crate) fn request_begin_point(&mut self, source: Id) {
        if self.is_in_initial_sync() {
            self.out.send_message(source, Message::InitialSyncRequest { begin: None });
        }
    }

    #[cold]
    pub(crate) fn request_stop_point(&mut self) {
        if let InitialSyncState::Cloning(InitialSyncAttempt { source, begin, .. }) = self.member.initial_sync {
            self.out.send_message(source, Message::InitialSyncRequest { begin: Some(begin) });
        }
    }

    /// Sends `requester` a begin point, or the entries from `begin` on if it has one.
    #[cold]
    pub(crate) fn on_initial_sync_request(&mut self, requester: Id, begin: Option<OpTime>) {
        let (rollback_id, applied) = (self.member.rollback_id.value, self.member.applied);
        let reply = match begin {
            None if !self.can_serve_entries() => return,
            None => {
                self.member.rollback_id.is_sent = true;
                self.save_durable_state();
                let begin = self.member.oplog.get_optime(applied).expect("applied entries are in the oplog");
                InitialSyncReply::Begin { rollback_id, begin }
            }
            Some(begin) => {
                let oplog = self.member.oplog.copy_range(begin, applied).filter(|_| self.can_serve_entries());
                InitialSyncReply::Stop { rollback_id, begin, oplog }
            }
        };
        self.out.send_message(requester, Message::InitialSyncReply(self.member.term, Box::new(reply)));
    }

    #[cold]
    pub(crate) fn on_initial_sync_reply(&mut self, source: Id, reply: InitialSyncReply<P>) {
        match (reply, self.member.initial_sync) {
            _ if !self.is_in_initial_sync() => {}
            (InitialSyncReply::Begin { rollback_id, begin }, _) => {
                self.member.initial_sync = InitialSyncState::Cloning(InitialSyncAttempt { source, rollback_id, begin })
            }
            (InitialSyncReply::Stop { rollback_id, begin, oplog }, InitialSyncState::Cloning(attempt))
                if (attempt.source, attempt.begin) == (source, begin) =>
            {
                // The clone may have documents that a rollback has since reverted on the source.
                let is_clone_valid = rollback_id == attempt.rollback_id
                    || self.settings.has_mutation(Mutation::InitialSyncIgnoresRollback);
                let Some(oplog) = oplog.filter(|_| is_clone_valid) else {
                    self.member.initial_sync = InitialSyncState::Pending;
                    return self.emit_event(ObserverEvent::InitialSyncFailed);
                };
                let (member, stop) = (&mut *self.member, oplog.get_last_optime());
                (member.oplog, member.journaled, member.applied) = (oplog, stop.index, stop.index);
                (member.initial_sync, member.commit_point) = (InitialSyncState::Complete, OpTime::default());
                self.save_durable_state();
                self.emit_event(ObserverEvent::InitialSyncCompleted(stop));
            }
            (InitialSyncReply::Stop { .. }, _) => {}
        }
    }
}
