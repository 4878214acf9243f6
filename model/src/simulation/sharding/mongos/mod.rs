//! A router. It monitors each shard as a driver does, and retries a request through StaleConfig and failovers until it
//! gets a result or its client sends another request.
//!
//! It retries a write with an indeterminate outcome only if the write is retryable. A compare-and-set that then finds
//! another value has not definitely failed, so the client gets the earlier error.

mod transactions;

use super::{emit_event, send_message};
use crate::sharded_cluster::{Destination, Message, PlacementHistory, Router, ShardingEvent};
use crate::simulation::driver::Monitor;
use crate::simulation::message::{HelloReply, Request, SessionTimes};
use crate::simulation::node::{Timer, set_timer};
use crate::simulation::{Cluster, Error, Msg, Node, OperationResult};
use crate::transactions::Timestamp;
use splitvote_checker::simulation::{MILLISECOND, Micros};
use splitvote_shard_keys::Shard;
use stateright::actor::{Id, Out};
use std::collections::BTreeMap;
use std::sync::Arc;
use transactions::RoutedTransaction;

/// The backoff after a request's second rejection. It doubles up to `MAX_BACKOFF`.
const INITIAL_BACKOFF: Micros = 2 * MILLISECOND;

/// The maximum backoff, which is also the delay before the routing table is requested again.
const MAX_BACKOFF: Micros = 500 * MILLISECOND;

/// A router's state.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Mongos {
    pub(in crate::simulation) now: Micros,
    core: Router,
    /// The earlier owners of the ranges in the routing table.
    placement_history: Arc<PlacementHistory>,
    cluster_time: Timestamp,
    /// The latest transaction of each session.
    transactions: BTreeMap<u8, RoutedTransaction>,
    /// The server monitor of each shard.
    monitors: Vec<Monitor>,
    /// The requests in progress, by session id.
    requests: BTreeMap<u8, RoutedRequest>,
    attempt_count: u32,
    /// The earliest time at which the routing table may be requested again.
    next_refresh_at: Micros,
    /// The version of the last routing table for which an event was emitted.
    last_reported_version: u32,
}

/// A client's request, with its retry state.
#[derive(Clone, Debug, PartialEq, Hash)]
struct RoutedRequest {
    client: Id,
    request: Request,
    pending_attempts: Vec<Attempt>,
    /// The error of an earlier attempt that may still take effect.
    indeterminate_error: Option<Error>,
    was_stale: bool,
    rejection_count: u32,
    backoff_until: Micros,
}

/// An attempt that is in flight.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
struct Attempt {
    attempt: u32,
    member: Id,
    target: (Shard, u32),
}

/// The context of one router handler call.
pub(in crate::simulation) struct RouterContext<'a> {
    pub cluster: &'a Cluster,
    pub mongos: &'a mut Mongos,
    pub out: &'a mut Out<Node>,
}

impl Mongos {
    pub(in crate::simulation) fn new(cluster: &Cluster) -> Self {
        let monitors = (0..cluster.count_replica_sets())
            .map(|replica_set| Monitor::for_replica_set(cluster, replica_set))
            .collect();
        Mongos { monitors, ..Mongos::default() }
    }

    /// Discards all state in a crash. A new process has new connections, so no old response reaches it.
    pub(in crate::simulation) fn discard_volatile_state(&mut self, cluster: &Cluster) {
        *self = Mongos { attempt_count: self.attempt_count, ..Mongos::new(cluster) };
    }
}

impl RouterContext<'_> {
    pub fn start_monitoring(&mut self) {
        self.mongos.monitors.iter_mut().for_each(|monitor| monitor.start_checks(self.mongos.now, self.out));
    }

    pub fn on_msg(&mut self, from: Id, message: Msg) {
        match message {
            Msg::Hello(sent_at) => self.out.send(
                from,
                Msg::HelloReply(HelloReply { sent_at, primary_term: None, is_readable: true, last_write_millis: 0 }),
            ),
            Msg::HelloReply(reply) => self.on_hello_reply(from, reply),
            Msg::Request(request) => self.on_request(from, request),
            Msg::Reply(attempt, result, times) => {
                self.advance_cluster_time(times.cluster_time);
                self.complete_attempts(|pending| pending.attempt == attempt, result, times.operation_time)
            }
            Msg::TransactionRequest(request) => self.on_transaction_request(from, request),
            Msg::TransactionReply(reply) => {
                self.advance_cluster_time(reply.cluster_time);
                self.complete_transaction_attempt(
                    reply.id.session,
                    |pending| pending.attempt == reply.attempt,
                    reply.result,
                )
            }
            Msg::Sharding(reply) => {
                self.advance_cluster_time(reply.cluster_time);
                if let Message::Table(table) = reply.message
                    && let Some(event @ ShardingEvent::Refreshed(version)) = self.mongos.core.on_table(table)
                {
                    (self.mongos.next_refresh_at, self.mongos.placement_history) =
                        (0, reply.placement_history.unwrap_or_default());
                    if std::mem::replace(&mut self.mongos.last_reported_version, version) != version {
                        emit_event(self.out, event);
                    }
                }
            }
            _ => {}
        }
    }

    fn advance_cluster_time(&mut self, time: Timestamp) {
        self.mongos.cluster_time = self.mongos.cluster_time.max(time);
    }

    /// Fails the attempts that match `predicate`, as their connections are closed.
    fn fail_attempts(&mut self, predicate: impl Fn(&Attempt) -> bool) {
        self.complete_attempts(&predicate, Err(Error::NetworkError), 0);
        for session in self.mongos.transactions.keys().copied().collect::<Vec<_>>() {
            self.complete_transaction_attempt(session, &predicate, Err(Error::NetworkError));
        }
    }

    pub fn on_check_timer(&mut self, member: Id) {
        if self.mongos.monitors[self.cluster.get_replica_set_index(member)].handle_check_timer(
            member,
            self.mongos.now,
            self.out,
        ) {
            self.on_closed(member);
        }
    }

    pub fn on_closed(&mut self, member: Id) {
        if usize::from(member) < self.cluster.count_mongods() {
            let monitor = &mut self.mongos.monitors[self.cluster.get_replica_set_index(member)];
            monitor.mark_unknown(member);
            monitor.end_check(member, self.mongos.now, monitor.find_primary().is_none(), self.out);
            self.fail_attempts(|pending| pending.member == member);
        }
    }

    fn on_hello_reply(&mut self, member: Id, reply: HelloReply) {
        let (now, shard) = (self.mongos.now, Shard(self.cluster.get_replica_set_index(member)));
        let monitor = &mut self.mongos.monitors[shard.0];
        if monitor.handle_hello_reply(member, reply, now) {
            monitor.end_check(member, now, monitor.find_primary().is_none(), self.out);
            if let Some(primary) = monitor.find_primary() {
                self.fail_attempts(|pending| pending.target.0 == shard && pending.member != primary);
            }
        }
    }

    fn on_request(&mut self, client: Id, request: Request) {
        self.advance_cluster_time(request.times.cluster_time);
        if self.mongos.requests.get(&request.session).is_none_or(|routed| routed.request.attempt < request.attempt) {
            self.mongos.core.start_request(request.session, request.call);
            let routed = RoutedRequest {
                client,
                request,
                pending_attempts: Vec::new(),
                indeterminate_error: None,
                was_stale: false,
                rejection_count: 0,
                backoff_until: 0,
            };
            self.mongos.requests.insert(routed.request.session, routed);
        }
    }

    /// Completes each request's first attempt that matches `predicate`, with `result` and `operation_time`.
    fn complete_attempts(
        &mut self,
        predicate: impl Fn(&Attempt) -> bool,
        result: Result<OperationResult, Error>,
        operation_time: Timestamp,
    ) {
        let requests = self.mongos.requests.iter_mut();
        let ended = requests.filter_map(|(&session, routed)| {
            Some((session, routed.pending_attempts.remove(routed.pending_attempts.iter().position(&predicate)?)))
        });
        for (session, pending) in ended.collect::<Vec<_>>() {
            if let Some(result) = self.handle_attempt_result(session, pending, result.clone())
                && let Some(routed) = self.mongos.requests.remove(&session)
            {
                self.mongos.core.cancel_request(session);
                let times = SessionTimes { operation_time, cluster_time: self.mongos.cluster_time };
                self.out.send(routed.client, Msg::Reply(routed.request.attempt, result, times));
            }
        }
    }

    /// Handles the `result` of an attempt of `session`. Returns the client's result, or `None` if the request
    /// continues.
    fn handle_attempt_result(
        &mut self,
        session: u8,
        pending: Attempt,
        result: Result<OperationResult, Error>,
    ) -> Option<Result<OperationResult, Error>> {
        let Mongos { core, requests, monitors, now, .. } = self.mongos;
        let routed = requests.get_mut(&session)?;
        match result {
            Ok(OperationResult::Mismatch) if let Some(error) = routed.indeterminate_error => return Some(Err(error)),
            Ok(response) => {
                let (response, retried) =
                    core.on_response(self.cluster.get_layout(), session, pending.target, response)?;
                retried.into_iter().for_each(|event| emit_event(self.out, event));
                return Some(Ok(response));
            }
            Err(Error::WriteConcernFailed) => return Some(result),
            Err(Error::StaleConfig) => {
                core.on_stale_config(Some(session), pending.target);
                (!std::mem::replace(&mut routed.was_stale, true))
                    .then(|| emit_event(self.out, ShardingEvent::StaleConfig(pending.target.0)));
            }
            Err(error) => {
                monitors[pending.target.0.0].mark_unknown(pending.member);
                routed.indeterminate_error =
                    routed.indeterminate_error.or(Some(error).filter(|error| !error.is_definite_failure()));
                if routed.indeterminate_error.is_some()
                    && routed.request.txn_number == 0
                    && !routed.request.call.is_read()
                {
                    return Some(result);
                }
            }
        }
        routed.backoff_until = *now
            + routed
                .rejection_count
                .checked_sub(1)
                .map_or(0, |exponent| MAX_BACKOFF.min(INITIAL_BACKOFF << exponent.min(16)));
        routed.rejection_count += 1;
        None
    }

    /// Ends a handler: sends every request that can be sent, and sets the timer for the others.
    pub fn finish_step(&mut self) {
        let needs_table = !self.mongos.transactions.is_empty() && self.send_transaction_commands();
        let Mongos { core, requests, monitors, attempt_count: attempts, next_refresh_at, now, cluster_time, .. } =
            self.mongos;
        let (now, cluster_time, mut deadline) = (*now, *cluster_time, None::<Micros>);
        let mut wake_at = |time: Micros| deadline = Some(deadline.map_or(time, |deadline| deadline.min(time)));
        // Requests the routing table unless a request is in flight, and returns the time of the next request.
        let mut request_table = |out: &mut Out<Node>| {
            if *next_refresh_at <= now {
                *next_refresh_at = now + MAX_BACKOFF;
                send_message(
                    self.cluster,
                    out,
                    Destination::Config,
                    Msg::from_sharding(Message::Refresh, cluster_time),
                );
            }
            *next_refresh_at
        };
        if needs_table {
            wake_at(request_table(self.out));
        }
        for (&session, routed) in requests {
            if routed.backoff_until > now {
                wake_at(routed.backoff_until);
                continue;
            }
            if !core.has_table() {
                wake_at(request_table(self.out));
            }
            // A write is in flight to only one shard at a time.
            let is_write = !routed.request.call.is_read();
            for target @ (shard, version) in core.list_pending_targets(self.cluster.get_layout(), session) {
                match monitors[shard.0].find_primary() {
                    _ if routed.pending_attempts.iter().any(|pending| is_write || pending.target.0 == shard) => {}
                    None => monitors[shard.0].request_immediate_checks(now, self.out),
                    Some(member) => {
                        *attempts += 1;
                        routed.pending_attempts.push(Attempt { attempt: *attempts, member, target });
                        self.out.send(
                            member,
                            Msg::Request(Request {
                                attempt: *attempts,
                                shard_version: version,
                                times: SessionTimes { cluster_time, ..routed.request.times },
                                ..routed.request.clone()
                            }),
                        );
                    }
                }
            }
        }
        deadline.into_iter().for_each(|deadline| set_timer(self.out, Timer::Resume, deadline - now));
    }
}
