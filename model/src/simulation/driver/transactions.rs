//! A client's transaction, as a driver's `withTransaction` runs it: until the operation's timeout, it runs the whole
//! transaction again after a transient error, and retries a commit whose result is unknown. Without retries, it only
//! retries the commit once, as `commitTransaction` does.
//!
//! The statements and the first commit go to one router. A retried commit may go to any, and uses `w: "majority"`.

use super::{ClientContext, PRIMARY};
use crate::operation::{ClientCall, Error, OperationResult};
use crate::replica_set::WriteConcernOptions;
use crate::simulation::message::TransactionRequest;
use crate::simulation::node::{Timer, set_timer};
use crate::simulation::{Event, Msg};
use crate::transactions::{ClientProgress, ClientTransaction, Command, Reply, TransactionEvent, TransactionId};
use splitvote_checker::actors::OBSERVER;
use splitvote_checker::simulation::{MILLISECOND, Micros};
use splitvote_shard_keys::Shard;
use stateright::actor::Id;

/// The delay before the second retry. It doubles up to `MAX_BACKOFF`.
const INITIAL_BACKOFF: Micros = 5 * MILLISECOND;
const MAX_BACKOFF: Micros = 500 * MILLISECOND;

/// The progress of the client's operation, if that is a transaction.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct TransactionProgress {
    pub core: ClientTransaction,
    /// The server of the current attempt's statements.
    pinned_server: Option<Id>,
    /// The number of times that the transaction or its commit has been retried.
    retry_count: u32,
    /// Whether the client waits for its timer before the next command.
    pub is_paused: bool,
}

impl ClientContext<'_> {
    fn get_transaction_id(&self) -> TransactionId {
        TransactionId { session: self.client.session, number: self.client.txn_number }
    }

    /// Sends the transaction's next statement or its commit, and returns whether there was a suitable server.
    pub(super) fn try_send_command(&mut self) -> bool {
        let (id, client) = (self.get_transaction_id(), &mut *self.client);
        let Some(pending) = &client.pending else { return false };
        let ClientCall::Transaction(transaction) = pending.operation.call else { return false };
        let (options, progress) = (pending.operation.options.as_deref().unwrap_or(self.defaults), &client.transaction);
        let choice = pending.operation.server_choice.rotate_right(progress.retry_count);
        let pinned = options.direct_member.or(progress.pinned_server.filter(|_| client.has_routers));
        let Some(server) = pinned.or_else(|| client.find_suitable_server(&PRIMARY, None, choice)) else { return false };

        let core = &mut client.transaction.core;
        let concern = if core.may_be_committed { WriteConcernOptions::MAJORITY } else { options.concern };
        let command = match transaction.iter_statements().nth(core.lists.len()) {
            Some(statement) => core.build_statement(statement, options.read_concern),
            None => core.begin_commit(),
        };
        client.attempt_count += 1;
        let (attempt, write_timeout) = (client.attempt_count, options.write_timeout);
        let request = TransactionRequest {
            attempt,
            concern,
            write_timeout,
            ..TransactionRequest::new(id, command, client.cluster_time)
        };
        client.transaction.pinned_server = Some(server);
        client.pending.iter_mut().for_each(|pending| pending.selected_server = Some(server));
        self.out.send(server, Msg::TransactionRequest(request));
        true
    }

    /// Handles the `result` of the last command, which `server` returned with the recovery `token`.
    pub(super) fn on_command_result(&mut self, server: Id, result: Result<Reply, Error>, token: Option<Shard>) {
        let (Some(pending), progress) = (&mut self.client.pending, &mut self.client.transaction) else { return };
        if result.as_ref().is_err_and(|error| error.is_server_unavailable()) && !self.client.has_routers {
            self.client.monitor.mark_unknown(server);
        }
        let retries = pending.operation.options.as_deref().unwrap_or(self.defaults).retries;
        let (error, event) = match progress.core.on_reply(result, token) {
            ClientProgress::Executed => {
                let interval = Micros::from(pending.operation.statement_interval_millis) * MILLISECOND;
                return self.schedule_next_command(interval);
            }
            ClientProgress::Committed => {
                let lists = std::mem::take(&mut progress.core.lists);
                return self.complete_operation(Ok(OperationResult::Lists(lists.into())));
            }
            ClientProgress::Aborted(error) if retries => {
                progress.core = ClientTransaction::default();
                self.client.txn_number += 1;
                (error, TransactionEvent::Restarted(error))
            }
            ClientProgress::CommitUnknown(error) if retries || progress.retry_count == 0 => {
                (error, TransactionEvent::CommitRetried(error))
            }
            ClientProgress::Aborted(error) | ClientProgress::CommitUnknown(error) => {
                return self.complete_operation(Err(error));
            }
        };
        let backoff = progress.retry_count.checked_sub(1).map_or(0, |exponent| INITIAL_BACKOFF << exponent.min(16));
        (progress.pinned_server, pending.first_failure) = (None, pending.first_failure.or(Some((server, error))));
        progress.retry_count += 1;
        self.out.send(*OBSERVER, Msg::Event(Event::Transaction(event)));
        self.schedule_next_command(backoff.min(MAX_BACKOFF));
    }

    fn schedule_next_command(&mut self, delay: Micros) {
        self.client.pending.iter_mut().for_each(|pending| pending.selected_server = None);
        self.client.transaction.is_paused = delay > 0;
        if delay > 0 { set_timer(self.out, Timer::Resume, delay) } else { self.select_server() }
    }

    pub(in crate::simulation) fn on_resume_timer(&mut self) {
        if std::mem::take(&mut self.client.transaction.is_paused) {
            self.select_server();
        }
    }

    /// Aborts the transaction at the operation's timeout, unless its commit has been sent.
    pub(super) fn abandon_transaction(&mut self) {
        let progress = &self.client.transaction;
        if let Some(server) = progress.pinned_server.filter(|_| !progress.core.may_be_committed) {
            self.client.attempt_count += 1;
            let request = TransactionRequest::new(self.get_transaction_id(), Command::Abort, self.client.cluster_time);
            self.out.send(
                server,
                Msg::TransactionRequest(TransactionRequest { attempt: self.client.attempt_count, ..request }),
            );
        }
    }
}
