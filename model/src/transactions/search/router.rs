//! A router with its client, which runs one transaction. The client survives the router's crash.
//!
//! The client may retry its commit at any time, as it does after a timeout or a closed connection. It never runs the
//! transaction again: the property that a reported abort is true shows that doing so would be safe.

use super::layout::{Layout, Msg, NodeAction};
use crate::operation::{Error, List, Statement};
use crate::transactions::{
    ClientProgress, ClientTransaction, Command, Reply, RouterTransaction, Timestamp, TransactionEvent,
    TransactionWitness,
};
use itertools::Itertools;
use splitvote_checker::actors::OBSERVER;
use splitvote_shard_keys::Shard;
use stateright::actor::Id;

/// The number of elements that are reserved for each session. Session 2 appends 21, 22 and so on.
const ELEMENTS_PER_SESSION: u8 = 10;

/// What a client has been told about its transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Outcome {
    #[default]
    Unknown,
    Committed,
    Aborted,
}

/// A router and its client.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RouterWithClient {
    /// The client's 1-based session id.
    pub session: u8,
    /// The statements that the client has sent.
    pub statements: Vec<Statement>,
    pub outcome: Outcome,
    client: ClientTransaction,
    /// The router's state, which its crash loses.
    router: RouterTransaction,
    cluster_time: Timestamp,
}

impl RouterWithClient {
    pub(super) fn new(session: u8) -> Self {
        RouterWithClient { session, ..Self::default() }
    }

    pub(super) fn to_durable_state(&self) -> Self {
        RouterWithClient { router: RouterTransaction::default(), ..self.clone() }
    }

    /// Returns the list after each statement that has its reply.
    pub fn get_lists(&self) -> &[List] {
        &self.client.lists
    }

    pub(super) fn is_within_bounds(&self, max_statements: usize, max_start_time: Timestamp) -> bool {
        self.statements.len() <= max_statements && (!self.statements.is_empty() || self.cluster_time <= max_start_time)
    }

    /// Returns whether the client has the replies to all of its statements, and no outcome.
    fn is_ready(&self) -> bool {
        self.outcome == Outcome::Unknown && self.statements.len() == self.client.lists.len()
    }

    pub(super) fn perform_action(&mut self, layout: &Layout, action: NodeAction, sent: &mut Vec<(Id, Msg)>) {
        match action {
            _ if !self.is_ready() => {}
            NodeAction::AdvanceTime if self.statements.is_empty() => self.cluster_time += 1,
            NodeAction::Read(key) | NodeAction::Append(key)
                if !self.client.may_be_committed && self.statements.len() + 1 < ELEMENTS_PER_SESSION.into() =>
            {
                let element = self.session * ELEMENTS_PER_SESSION + self.statements.len() as u8 + 1;
                let element = (action == NodeAction::Append(key)).then_some(element);
                self.send_statement(layout, Statement { key: key.into(), element }, sent)
            }
            NodeAction::Commit if !self.statements.is_empty() => {
                let Command::Commit(token) = self.client.begin_commit() else { unreachable!("the client commits") };
                match self.router.begin_commit(token, &layout.mutations) {
                    Ok(protocol) => {
                        sent.push((*OBSERVER, Msg::Event(TransactionEvent::CommitStarted(self.session, protocol))))
                    }
                    Err(error) => self.reply_to_client(Err(error), sent),
                }
            }
            NodeAction::Send(shard) => {
                let request = self.router.get_commit_request().filter(|(_, recipients)| recipients.contains(shard));
                sent.extend(request.map(|(command, _)| (shard.0.into(), self.build_request(command))));
            }
            _ => {}
        }
    }

    fn build_request(&self, command: Command) -> Msg {
        Msg::Request(self.session, command, self.cluster_time)
    }

    fn send_statement(&mut self, layout: &Layout, statement: Statement, sent: &mut Vec<(Id, Msg)>) {
        if let Command::Execute(_, Some(start)) = self.client.build_statement(statement, layout.read_concern) {
            self.router = RouterTransaction::new(start.read_concern, self.cluster_time);
        }
        if self.router.start.is_some() {
            let shard = layout.get_owner(statement.key);
            let command = self.router.route_statement(statement, shard);
            self.statements.push(statement);
            sent.push((shard.0.into(), self.build_request(command)));
        }
    }

    pub(super) fn on_message(&mut self, sender: Id, message: Msg, sent: &mut Vec<(Id, Msg)>) {
        let Msg::Response(_, result, cluster_time) = message else { return };
        let is_committing = self.client.may_be_committed;
        if self.outcome != Outcome::Unknown || !is_committing && self.router.start.is_none() {
            return;
        }
        self.cluster_time = self.cluster_time.max(cluster_time);
        let result =
            if is_committing { self.router.on_commit_reply(Shard(sender.into()), result) } else { Some(result) };
        result.into_iter().for_each(|result| self.reply_to_client(result, sent));
    }

    fn reply_to_client(&mut self, result: Result<Reply, Error>, sent: &mut Vec<(Id, Msg)>) {
        let (outcome, lists) = match self.client.on_reply(result, self.router.recovery_shard) {
            ClientProgress::Executed | ClientProgress::CommitUnknown(_) => return,
            ClientProgress::Committed => {
                sent.extend(self.list_witnesses().map(|witness| (*OBSERVER, Msg::Witness(witness.into()))));
                (Outcome::Committed, std::mem::take(&mut self.client.lists))
            }
            ClientProgress::Aborted(_) => (Outcome::Aborted, Vec::new()),
        };
        // Only the properties use the state of a transaction that has ended, so everything else is cleared.
        let (mut client, statements) = (ClientTransaction::default(), std::mem::take(&mut self.statements));
        client.lists = lists;
        *self = RouterWithClient { statements, outcome, client, ..Self::new(self.session) };
    }

    /// Returns the witnesses that this transaction satisfies once it is acknowledged.
    fn list_witnesses(&self) -> impl Iterator<Item = TransactionWitness> + use<> {
        let statements = &self.statements;
        let is_repeated_read = |[earlier, later]: [&Statement; 2]| earlier.key == later.key && later.element.is_none();
        let conditions = [
            (TransactionWitness::AcknowledgedWrite, statements.iter().any(|statement| statement.element.is_some())),
            (
                TransactionWitness::DependentRead,
                self.client.lists.iter().flatten().any(|element| element / ELEMENTS_PER_SESSION != self.session),
            ),
            (TransactionWitness::RepeatedRead, statements.iter().array_combinations().any(is_repeated_read)),
        ];
        conditions.into_iter().filter_map(|(witness, is_reached)| is_reached.then_some(witness))
    }
}
