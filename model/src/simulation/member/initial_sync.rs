//! Schedules the steps of an initial sync, and clones the documents between its begin and stop points.
//!
//! The documents are cloned in batches, each from the source's data at another time. The intervals are this project's
//! own, and far shorter than a real clone, so that faults overlap a sync within a one-minute run.

use super::ServerContext;
use crate::replica_set::{Action, InitialSyncState, Message};
use crate::simulation::document_store::{ClonedData, DocumentStore, OplogPayload};
use crate::simulation::message::InitialSyncMessage;
use crate::simulation::node::{Timer, set_timer};
use crate::simulation::policy::PolicyIo;
use crate::simulation::{Event, Msg, Workload};
use itertools::Itertools;
use splitvote_checker::simulation::{MILLISECOND, Micros};
use stateright::actor::Id;

/// The interval between two requests. A request that has no response by then is sent again.
const REQUEST_INTERVAL: Micros = 500 * MILLISECOND;

/// The number of batches of a clone. A key is in the batch whose index is the key modulo this number.
const BATCH_COUNT: u32 = 16;

/// The progress of the current attempt.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct CloneProgress {
    /// The serial number of the current step, if its request has been sent. Responses to other steps are dropped.
    serial: Option<u32>,
    received_batch_count: u32,
    data: ClonedData,
}

impl ServerContext<'_> {
    pub(super) fn schedule_initial_sync(&mut self) {
        if !self.server.get_member().has_data() && self.cluster.settings.has_dynamic_config() {
            set_timer(self.io.out, Timer::InitialSync, REQUEST_INTERVAL);
        }
    }

    #[cold]
    pub(super) fn restart_without_data(&mut self) {
        self.create_policy_context().restart_without_data();
        (self.server.documents, self.server.clone_progress, self.server.deferred_reads) = Default::default();
        self.schedule_initial_sync();
    }

    /// Sends the request of the current step: for the begin point, for a batch, or for the stop point.
    #[cold]
    pub(in crate::simulation) fn on_initial_sync_timer(&mut self) {
        self.schedule_initial_sync();
        let (state, batch) = (self.server.get_member().initial_sync, self.server.clone_progress.received_batch_count);
        let mut policy = self.create_policy_context();
        let (source, action) = match state {
            InitialSyncState::Pending if let Some(source) = policy.find_initial_sync_source() => {
                (source, Some(Action::BeginInitialSync(source)))
            }
            InitialSyncState::Cloning(attempt) => {
                (attempt.source, (batch == BATCH_COUNT).then_some(Action::FinishInitialSync))
            }
            InitialSyncState::Pending | InitialSyncState::Complete => return,
        };
        let request = match action {
            Some(action) => policy.capture_action_message(action).map(InitialSyncMessage::Core),
            None => Some(InitialSyncMessage::CloneRequest(batch)),
        };
        let next_serial = policy.allocate_serial();
        if let Some(request) = request {
            let serial = *self.server.clone_progress.serial.get_or_insert(next_serial);
            self.io.out.send(source, Msg::InitialSync(serial, Box::new(request)));
        }
    }

    /// Handles `message` from `sender`. Only a single replica set has initial syncs, so an actor's id is its index.
    #[cold]
    pub(super) fn on_initial_sync_message(&mut self, sender: Id, serial: u32, message: InitialSyncMessage) {
        let response = match message {
            InitialSyncMessage::Core(request @ Message::InitialSyncRequest { .. }) => {
                self.create_policy_context().capture_response(sender, request).map(InitialSyncMessage::Core)
            }
            InitialSyncMessage::CloneRequest(batch) => {
                let documents =
                    self.server.iter_documents().filter(|(key, _)| key % BATCH_COUNT == batch).collect_vec();
                let retryable_writes = self.server.documents.list_retryable_writes().collect();
                let table = &self.server.documents.lists.table;
                let lists = (self.cluster.workload == Workload::ListAppend)
                    .then(|| table.build_copy(documents.iter().map(|&(key, _)| key)));
                let transaction_entries = table.copy_sessions().chain(lists).collect();
                Some(InitialSyncMessage::CloneReply(ClonedData { documents, retryable_writes, transaction_entries }))
            }
            _ if self.server.clone_progress.serial != Some(serial) => None,
            InitialSyncMessage::CloneReply(batch) => {
                let progress = &mut self.server.clone_progress;
                (progress.serial, progress.received_batch_count) = (None, progress.received_batch_count + 1);
                progress.data.documents.extend(batch.documents);
                progress.data.retryable_writes.extend(batch.retryable_writes);
                progress.data.transaction_entries.extend(batch.transaction_entries);
                None
            }
            InitialSyncMessage::Core(reply) => return self.on_initial_sync_reply(sender, reply),
        };
        if let Some(response) = response {
            self.io.out.send(sender, Msg::InitialSync(serial, Box::new(response)));
        }
    }

    fn on_initial_sync_reply(&mut self, source: Id, reply: Message<OplogPayload>) {
        let before = self.server.get_member().initial_sync;
        self.create_policy_context().deliver_to_core(source, reply);
        match (before, self.server.get_member().initial_sync) {
            (_, after) if after == before => return,
            (InitialSyncState::Cloning(attempt), InitialSyncState::Complete) => {
                self.server.documents = DocumentStore::from_clone(&self.server.clone_progress.data, attempt.begin.index)
            }
            (_, InitialSyncState::Cloning(_)) => self.io.emit_event(Event::InitialSyncStarted(source)),
            _ => {}
        }
        self.server.clone_progress = CloneProgress::default();
    }
}
