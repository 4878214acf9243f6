//! A client and its driver. The client performs one operation at a time: it selects a server, sends the request, and
//! retries once after a closed connection or a change of primary.
//!
//! In a causally consistent session it records the latest `operationTime` of any response, and a read requests data
//! from no earlier time. With routers or transactions, it also gossips the latest cluster time of any response.
//!
//! A write has definitely failed only if no server was selected or the selected server was not primary. After any
//! other error, and after any error of a retry, its outcome is indeterminate.

mod monitor;
mod transactions;

pub use super::server_selection::{
    HEARTBEAT_FREQUENCY, LOCAL_THRESHOLD, MIN_HEARTBEAT_FREQUENCY, ReadPreference, ReadPreferenceMode,
    ServerDescription, ServerIndexes, ServerType, filter_by_latency_window,
};
pub(super) use monitor::Monitor;

use super::message::{Request, SessionTimes};
use super::node::{Timer, set_timer};
use super::{
    ActorCommand, ClientCall, Cluster, Completion, Error, Event, Msg, Node, Operation, OperationOptions,
    OperationResult, Workload,
};
use crate::transactions::Timestamp;
use splitvote_checker::actors::OBSERVER;
use splitvote_checker::simulation::{MILLISECOND, Micros};
use splitvote_histories::Outcome;
use stateright::actor::{Id, Out};
use transactions::TransactionProgress;

/// The read preference that selects the server for a write.
static PRIMARY: ReadPreference =
    ReadPreference { mode: ReadPreferenceMode::Primary, tag_sets: Vec::new(), max_staleness: None };

/// The read preference of every operation in a sharded cluster, which selects any router.
static ROUTER: ReadPreference =
    ReadPreference { mode: ReadPreferenceMode::Nearest, tag_sets: Vec::new(), max_staleness: None };

/// One client's state.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Client {
    pub(super) now: Micros,
    session: u8,
    has_routers: bool,
    /// The `operationTime` of the client's causally consistent session, if it has one.
    operation_time: Option<Timestamp>,
    cluster_time: Timestamp,
    monitor: Monitor,
    pending: Option<PendingOperation>,
    transaction: TransactionProgress,
    attempt_count: u32,
    /// The session's last `txnNumber`, which each operation and each rerun of a transaction increments.
    txn_number: u32,
}

/// The operation in progress.
#[derive(Clone, Debug, PartialEq, Hash)]
struct PendingOperation {
    operation: Operation,
    /// The server that has the request, or `None` during server selection.
    selected_server: Option<Id>,
    /// `(server, error)` of the first attempt, if it failed.
    first_failure: Option<(Id, Error)>,
}

/// The context of one client handler call.
pub(super) struct ClientContext<'a> {
    pub defaults: &'a OperationOptions,
    pub client: &'a mut Client,
    pub out: &'a mut Out<Node>,
}

impl Client {
    pub(super) fn new(cluster: &Cluster, id: Id) -> Self {
        let (session, has_routers) =
            ((usize::from(id) + 1 - cluster.get_first_client_id()) as u8, cluster.sharding.is_some());
        let mut monitor =
            if has_routers { Monitor::for_routers(cluster) } else { Monitor::for_replica_set(cluster, 0) };
        (monitor.heartbeat_frequency, monitor.local_threshold) = (cluster.heartbeat_frequency, cluster.local_threshold);
        let time = (cluster.workload == Workload::Causal).then_some(0);
        Client {
            now: 0,
            session,
            has_routers,
            operation_time: time,
            monitor,
            cluster_time: 0,
            pending: None,
            transaction: TransactionProgress::default(),
            attempt_count: 0,
            txn_number: 0,
        }
    }

    /// Returns whether an operation is in progress.
    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    /// Returns a server for `preference`, other than `deprioritized` if possible. `choice` selects among equally
    /// suitable servers.
    #[inline]
    fn find_suitable_server(&self, preference: &ReadPreference, deprioritized: Option<Id>, choice: u8) -> Option<Id> {
        let (monitor, preference) = (&self.monitor, if self.has_routers { &ROUTER } else { preference });
        let deprioritized = deprioritized.map(|member| usize::from(member) - monitor.first_server_id);
        let suitable =
            preference.find_suitable_servers(&monitor.servers, deprioritized.as_slice(), monitor.heartbeat_frequency);
        let window = filter_by_latency_window(&monitor.servers, suitable, monitor.local_threshold);
        Some(Id::from(monitor.first_server_id + window[usize::from(choice).checked_rem(window.len())?]))
    }

    /// Returns whether the client waits for the response to its request with the number `attempt`.
    fn is_waiting_for(&self, attempt: u32) -> bool {
        attempt == self.attempt_count && self.pending.as_ref().is_some_and(|pending| pending.selected_server.is_some())
    }
}

impl ClientContext<'_> {
    pub fn start_monitoring(&mut self) {
        self.client.monitor.start_checks(self.client.now, self.out);
    }

    pub fn on_check_timer(&mut self, server: Id) {
        if self.client.monitor.handle_check_timer(server, self.client.now, self.out) {
            self.on_closed(server);
        }
    }

    fn end_check(&mut self, server: Id) {
        self.client.monitor.end_check(server, self.client.now, self.is_selecting(), self.out);
    }

    fn is_selecting(&self) -> bool {
        self.client.pending.as_ref().is_some_and(|pending| pending.selected_server.is_none())
            && !self.client.transaction.is_paused
    }

    #[inline]
    pub fn on_msg(&mut self, from: Id, message: Msg) {
        match message {
            Msg::Command(ActorCommand::Operation(operation)) if !self.client.is_busy() => {
                self.out.send(*OBSERVER, Msg::Event(Event::Invoked(operation.call)));
                set_timer(self.out, Timer::Deadline, Micros::from(operation.timeout_millis) * MILLISECOND);
                self.client.txn_number += 1;
                self.client.pending = Some(PendingOperation { operation, selected_server: None, first_failure: None });
                self.select_server();
            }
            Msg::TransactionReply(reply) if self.client.is_waiting_for(reply.attempt) => {
                self.client.cluster_time = self.client.cluster_time.max(reply.cluster_time);
                self.on_command_result(from, reply.result, reply.recovery_shard);
            }
            Msg::Reply(attempt, result, times) if attempt == self.client.attempt_count && !self.is_selecting() => {
                match result {
                    Ok(response) => {
                        let client = &mut *self.client;
                        client.operation_time = client.operation_time.map(|known| known.max(times.operation_time));
                        if client.has_routers {
                            client.cluster_time = client.cluster_time.max(times.cluster_time);
                        }
                        self.complete_operation(Ok(response))
                    }
                    Err(error) => self.on_error(from, error),
                }
            }
            Msg::HelloReply(reply) if self.client.monitor.handle_hello_reply(from, reply, self.client.now) => {
                if self.is_selecting() {
                    self.try_send_request();
                }
                self.end_check(from);
            }
            _ => {}
        }
    }

    pub fn on_closed(&mut self, member: Id) {
        if !self.client.monitor.is_monitored(member) {
            return;
        }
        self.client.monitor.mark_unknown(member);
        self.end_check(member);
        if self.client.pending.as_ref().is_some_and(|pending| pending.selected_server == Some(member)) {
            self.on_error(member, Error::NetworkError);
        }
    }

    /// Fails the pending operation at its deadline. A retry that found no server reports the first attempt's error.
    pub fn on_deadline(&mut self) {
        let Some(pending) = &self.client.pending else { return };
        let unsent = pending.first_failure.map_or(Error::ServerSelectionTimeout, |(_, error)| error);
        let error = if pending.selected_server.is_some() || self.client.transaction.is_paused {
            Error::Timeout
        } else {
            unsent
        };
        self.abandon_transaction();
        self.complete_operation(Err(error));
    }

    fn select_server(&mut self) {
        if !self.try_send_request() {
            self.client.monitor.request_immediate_checks(self.client.now, self.out);
        }
    }

    fn try_send_request(&mut self) -> bool {
        let client = &mut *self.client;
        let Some(PendingOperation { operation, first_failure, .. }) = &client.pending else { return false };
        let (call, options) = (operation.call, operation.options.as_deref().unwrap_or(self.defaults));
        if matches!(call, ClientCall::Transaction(_)) {
            return self.try_send_command();
        }
        let preference = if call.is_read() { &options.read_preference } else { &PRIMARY };
        let select = || client.find_suitable_server(preference, first_failure.unzip().0, operation.server_choice);
        let Some(member) = options.direct_member.or_else(select) else { return false };
        let is_acknowledged = call.is_read() || options.concern.is_acknowledged();
        client.attempt_count += 1;
        let request = Request {
            attempt: client.attempt_count,
            session: client.session,
            shard_version: 0,
            times: SessionTimes {
                operation_time: client.operation_time.unwrap_or(0),
                cluster_time: client.cluster_time,
            },
            txn_number: if options.retries && is_acknowledged { client.txn_number } else { 0 },
            call,
            concern: options.concern,
            write_timeout: options.write_timeout,
            read_concern: options.read_concern,
            secondary_ok: preference.mode != ReadPreferenceMode::Primary || options.direct_member.is_some(),
        };
        client.pending.iter_mut().for_each(|pending| pending.selected_server = Some(member));
        self.out.send(member, Msg::Request(request));
        if !is_acknowledged {
            self.complete_operation(Err(Error::Unacknowledged));
        }
        true
    }

    fn on_error(&mut self, member: Id, error: Error) {
        let has_changed = !matches!(error, Error::WriteConcernFailed | Error::ReadConcernMajorityNotAvailableYet);
        if has_changed {
            self.client.monitor.mark_unknown(member);
        }
        let Some(pending) = &mut self.client.pending else { return };
        if matches!(pending.operation.call, ClientCall::Transaction(_)) {
            return self.on_command_result(member, Err(error), None);
        }
        let retries = pending.operation.options.as_deref().unwrap_or(self.defaults).retries;
        if retries && error != Error::WriteConcernFailed && pending.first_failure.is_none() {
            (pending.selected_server, pending.first_failure) = (None, Some((member, error)));
            self.select_server();
        } else {
            self.complete_operation(Err(error));
        }
    }

    fn complete_operation(&mut self, result: Result<OperationResult, Error>) {
        let Some(PendingOperation { operation, selected_server, first_failure }) = self.client.pending.take() else {
            return;
        };
        let may_be_committed = std::mem::take(&mut self.client.transaction).core.may_be_committed;
        let was_retried = selected_server.is_some() && first_failure.is_some();
        let outcome = match result {
            // An attempt that got no response may still be in flight.
            Ok(OperationResult::Mismatch) if first_failure.is_some_and(|(_, error)| !error.is_definite_failure()) => {
                Outcome::Info
            }
            Ok(OperationResult::Mismatch) => Outcome::Fail,
            Ok(_) => Outcome::Ok,
            Err(_) if matches!(operation.call, ClientCall::Transaction(_)) && !may_be_committed => Outcome::Fail,
            Err(_) if may_be_committed && !operation.call.is_read() => Outcome::Info,
            Err(error) if operation.call.is_read() || error.is_definite_failure() && !was_retried => Outcome::Fail,
            Err(_) => Outcome::Info,
        };
        let member = selected_server.or(first_failure.map(|(member, _)| member));
        self.out.send(*OBSERVER, Msg::Event(Event::Completed(Completion { outcome, result, member })));
    }
}
