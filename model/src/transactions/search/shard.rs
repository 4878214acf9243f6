//! A shard as a single node.
//!
//! Only the entries whose timestamps become those of versions advance the shard's clock. Otherwise each repeated
//! command would write a no-op with a new timestamp, and the state space would be infinite.

use super::layout::{Layout, Msg, NodeAction, get_transaction_id};
use crate::transactions::{
    Command, Participant, ParticipantIo, Response, Timestamp, TransactionEntry, TransactionEvent, TransactionTable,
    VolatileState,
};
use splitvote_checker::actors::OBSERVER;
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use std::collections::BTreeMap;

/// The result of an oplog prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReplicatedState {
    pub table: TransactionTable,
    last_timestamp: Timestamp,
}

/// A shard modelled as one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SingleNodeShard {
    /// The state after all entries.
    pub current: ReplicatedState,
    /// The state after the majority-committed entries.
    committed: ReplicatedState,
    cluster_time: Timestamp,
    volatile: VolatileState,
    /// The statement of each session that waits for a prepared transaction.
    blocked: BTreeMap<u8, Command>,
}

/// The context of one handler call.
pub(super) struct ShardContext<'a> {
    pub layout: &'a Layout,
    pub shard: &'a mut SingleNodeShard,
    pub sent: &'a mut Vec<(Id, Msg)>,
}

impl SingleNodeShard {
    /// Returns the state after a failover.
    pub(super) fn to_durable_state(&self) -> Self {
        let (current, cluster_time) = (self.committed.clone(), self.committed.last_timestamp);
        SingleNodeShard { current, committed: self.committed.clone(), cluster_time, ..Self::default() }
    }

    /// Returns the events of a new primary with this state.
    pub(super) fn list_recovery_events(&self) -> impl Iterator<Item = TransactionEvent> {
        self.current.table.coordinators.keys().map(|id| TransactionEvent::CoordinatorResumed(id.session))
    }
}

impl ParticipantIo for ShardContext<'_> {
    fn get_table(&self) -> &TransactionTable {
        &self.shard.current.table
    }

    fn get_last_timestamp(&self) -> Timestamp {
        self.shard.current.last_timestamp
    }

    fn get_arrival_time(&self, _: u32) -> Option<Timestamp> {
        Some(0)
    }

    fn write_transaction_entry(&mut self, entry: Option<TransactionEntry>) {
        let SingleNodeShard { current, cluster_time, .. } = self.shard;
        *cluster_time += u32::from(matches!(entry, Some(TransactionEntry::Commit(..) | TransactionEntry::Prepare(..))));
        current.last_timestamp = *cluster_time;
        if let Some(entry) = entry {
            // A search commits all entries at once, so it needs no timestamp for any other record.
            let is_needed = matches!(entry, TransactionEntry::Commit(..) | TransactionEntry::Prepare(..));
            current.table.apply_entry(&entry, if is_needed { *cluster_time } else { 0 });
        }
    }

    fn emit_transaction_event(&mut self, event: TransactionEvent) {
        self.sent.push((*OBSERVER, Msg::Event(event)));
    }
}

impl ShardContext<'_> {
    fn run_handler<T>(&mut self, handler: impl FnOnce(&mut Participant<Self>) -> T) -> T {
        let mut state = std::mem::take(&mut self.shard.volatile);
        let result = handler(&mut Participant { mutations: &self.layout.mutations, state: &mut state, io: self });
        self.shard.volatile = state;
        result
    }

    /// Sends `message` to `recipient`, after majority-committing all entries if `waits_for` is set.
    fn send_message(&mut self, recipient: Id, message: Msg, waits_for: Option<Timestamp>) {
        if waits_for.is_some() {
            self.shard.committed = self.shard.current.clone();
        }
        self.sent.push((recipient, message));
    }

    /// Handles `command` from `sender`. A command other than a statement is dropped if it must wait, since its sender
    /// may repeat it in any later state.
    fn handle_command(&mut self, sender: Id, session: u8, command: Command) {
        match self.run_handler(|participant| participant.handle_command(get_transaction_id(session), command)) {
            Some(Response { result, waits_for }) => {
                self.send_message(sender, Msg::Response(session, result, self.shard.cluster_time), waits_for)
            }
            None if matches!(command, Command::Execute(..)) => drop(self.shard.blocked.insert(session, command)),
            None => {}
        }
    }

    pub fn on_message(&mut self, sender: Id, message: Msg) {
        let (Msg::Request(.., cluster_time) | Msg::Response(.., cluster_time)) = message else { return };
        self.shard.cluster_time = self.shard.cluster_time.max(cluster_time);
        match message {
            Msg::Request(session, command, _) => self.handle_command(sender, session, command),
            Msg::Response(session, result, _) => self.run_handler(|coordinator| {
                coordinator.on_participant_reply(get_transaction_id(session), Shard(sender.into()), &result)
            }),
            Msg::Event(_) | Msg::Witness(_) => {}
        }
    }

    pub fn perform_action(&mut self, action: NodeAction) {
        match action {
            NodeAction::Resume(session) if let Some(command) = self.shard.blocked.remove(&session) => {
                self.handle_command(self.layout.get_router_id(session), session, command)
            }
            NodeAction::Expire(session) if self.shard.volatile.abort_transaction(get_transaction_id(session)) => {
                self.shard.blocked.remove(&session);
                self.emit_transaction_event(TransactionEvent::Expired(session));
            }
            NodeAction::Coordinate(session, shard) => {
                let request = (self.shard.volatile.iter_coordinator_requests(self.get_table(), &self.layout.mutations))
                    .find(|request| request.id.session == session && request.recipients.contains(shard));
                if let Some(request) = request {
                    let message = Msg::Request(session, request.command, self.shard.cluster_time);
                    self.send_message(shard.0.into(), message, request.waits_for);
                }
            }
            _ => {}
        }
    }
}
