//! A `mongod`: a member with its documents, serving clients.
//!
//! The protocol logic determines a request's snapshot and when its response may be sent. This module converts requests
//! to the protocol's actions, and the protocol's events to responses.

mod initial_sync;
mod migrator;
mod transactions;

use super::document_store::{DocumentStore, OplogPayload};
use super::policy::{Policy, Replica, get_wall_time_millis};
use crate::config::MemberSet;
use crate::mutation::Mutation;
use crate::replica_set;
use crate::replica_set::{
    Action, ClientRequest, Index, LinearizableReadMode, Member, ObserverEvent, OpTime, Protocol, ReadConcern, Term,
    Waiter, WriteConcernOptions, WriteMode,
};
use crate::sharded_cluster::{OplogOperation, ShardMetadata};
use crate::simulation::message::{HelloReply, Request, SessionTimes};
use crate::simulation::node::{MemberIo, Timer, set_timer};
use crate::simulation::{
    ActorCommand, AdminCommand, ClientCall, Cluster, Error, Event, Msg, OperationResult, Traffic, Workload,
};
use crate::transactions::Timestamp;
use initial_sync::CloneProgress;
use migrator::Migrator;
use splitvote_checker::actors::OBSERVER;
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use transactions::TransactionServer;

/// One server's state.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Server {
    pub(crate) replica: Replica<OplogPayload>,
    pub(crate) documents: DocumentStore,
    pub(crate) migrator: Migrator,
    /// The index of the member's replica set.
    pub(crate) replica_set_index: usize,
    /// The actor id of the first member of the member's replica set.
    pub(crate) first_member_id: usize,
    /// The traffic from `remote_members`, which is a statistic and so survives a crash.
    pub(crate) remote_traffic: Traffic,
    /// The members in other data centres.
    remote_members: MemberSet,
    clone_progress: CloneProgress,
    transactions: Box<TransactionServer>,
    pending: Vec<PendingResponse>,
    /// `(client, request)` of each read that waits for its `afterClusterTime`.
    deferred_reads: Vec<(Id, Request)>,
    rollback_file: Vec<u32>,
}

/// A request whose response waits for its read or write concern.
#[derive(Clone, Debug, PartialEq, Hash)]
struct PendingResponse {
    /// The client, or its router.
    client: Id,
    session: u8,
    attempt: u32,
    waiter: Waiter,
    result: OperationResult,
    has_timeout: bool,
}

/// The context of one server handler call.
pub(crate) struct ServerContext<'a> {
    pub cluster: &'a Cluster,
    /// The member's index in its replica set.
    pub id: Id,
    pub server: &'a mut Server,
    pub io: MemberIo<'a>,
}

impl Server {
    pub(crate) fn new(cluster: &Cluster, id: Id) -> Self {
        let replica_set_index = cluster.get_replica_set_index(id);
        let ownership = cluster
            .sharding
            .as_ref()
            .map(|layout| layout.get_ownership(&layout.build_initial_table(), Shard(replica_set_index)));
        let documents =
            DocumentStore::new(ownership.map(|ownership| ShardMetadata { ownership, ..ShardMetadata::default() }));
        let (first_member_id, (migrator, pending, deferred_reads, rollback_file)) =
            (cluster.get_member_ids(replica_set_index).start, Default::default());
        Server {
            replica: Replica::new(cluster, cluster.get_member_index(id)),
            remote_traffic: Traffic::default(),
            remote_members: cluster.list_remote_members(id),
            clone_progress: CloneProgress::default(),
            transactions: Box::default(),
            documents,
            migrator,
            replica_set_index,
            first_member_id,
            pending,
            deferred_reads,
            rollback_file,
        }
    }

    /// Discards the state that a crash loses. Recovery replays the journal, so the documents reflect the journaled
    /// entries.
    pub(crate) fn discard_volatile_state(&mut self, cluster: &Cluster) {
        self.replica.discard_volatile_state(cluster);
        self.pending.clear();
        self.deferred_reads.clear();
        (self.migrator, self.clone_progress, self.transactions) = Default::default();
        self.documents.revert_entries(self.get_member().oplog.get_last_optime().index);
        self.store_versions(cluster);
    }

    /// Adds the versions of the applied entries to the documents. If entries are applied only after their commit, it
    /// adds those of all entries: a read still sees only the applied ones, but a write is evaluated at its position in
    /// the oplog.
    #[inline(always)]
    fn store_versions(&mut self, cluster: &Cluster) {
        let member = &self.replica.member;
        let index = if cluster.settings.applies_speculatively() {
            member.applied
        } else {
            member.oplog.get_last_optime().index
        };
        self.documents.apply_entries(&member.oplog, index);
    }

    /// Returns the timestamp that the snapshot of the read `request` must reach, if it has not. That is its
    /// `afterClusterTime`, or the later time at which the shard received a range: a copied document has the timestamp
    /// of its copy.
    #[inline]
    fn find_awaited_timestamp(&self, cluster: &Cluster, request: &Request) -> Option<Timestamp> {
        let (member, after) = (self.get_member(), request.times.operation_time);
        if after == 0 && !cluster.holds_majority_reads
            || !request.call.is_read()
            || !request.secondary_ok && !self.can_accept_writes()
        {
            return None;
        }
        let awaited = if after > 0 { after.max(self.documents.get_arrival_time()) } else { 0 };
        let is_stale = match request.read_concern {
            ReadConcern::Local => self.replica.get_entry_timestamp(member.applied) < awaited,
            ReadConcern::Majority | ReadConcern::Snapshot => {
                self.get_majority_timestamp() < awaited
                    || cluster.holds_majority_reads && member.is_primary() && member.commit_point.term < member.term
            }
            ReadConcern::Available | ReadConcern::Linearizable => false,
        };
        is_stale.then_some(awaited)
    }

    /// Returns the timestamp of the last entry that a majority read sees.
    fn get_majority_timestamp(&self) -> Timestamp {
        self.replica.get_entry_timestamp(self.get_member().get_majority_snapshot_index())
    }

    /// Returns whether the member has a prepared transaction, or the record of a two-phase commit.
    pub(crate) fn has_unfinished_commit(&self) -> bool {
        let table = &self.documents.lists.table;
        table.iter_prepared().next().is_some() || !table.coordinators.is_empty()
    }

    /// Returns the member's protocol state.
    #[inline]
    pub fn get_member(&self) -> &Member<OplogPayload> {
        &self.replica.member
    }

    /// Returns whether the server is a primary that accepts writes.
    pub fn can_accept_writes(&self) -> bool {
        self.replica.can_accept_writes()
    }

    /// Returns whether no member that is ahead of this one still has its last entry.
    pub fn is_too_stale(&self) -> bool {
        self.replica.is_too_stale
    }

    /// Returns the code of the member's last `replSetReconfig`, which is 0 for success, or `None` until it returns.
    pub fn get_reconfig_code(&self) -> Option<u32> {
        self.replica.get_reconfig_code()
    }

    /// Returns the shard metadata, which is empty unless the server is a shard's member.
    pub fn get_metadata(&self) -> ShardMetadata {
        self.documents.get_metadata()
    }

    /// Returns the index of the member's sync source in its replica set.
    pub fn get_sync_source(&self) -> Option<Id> {
        self.replica.get_sync_source()
    }

    /// Returns the value that a local read of `key` would return.
    pub fn get_value(&self, key: u32) -> Option<i32> {
        self.documents.read_value(key, self.get_member().applied)
    }

    /// Returns `(key, value)` for each document.
    pub fn iter_documents(&self) -> impl Iterator<Item = (u32, i32)> {
        self.documents.read_all(Index::MAX)
    }

    /// Returns the keys whose documents the last rollback saved. These are not the lost writes: a crash saves nothing,
    /// and the file may include a write that was never acknowledged.
    pub fn rollback_file(&self) -> &[u32] {
        &self.rollback_file
    }
}

impl<'a> ServerContext<'a> {
    #[inline(always)]
    pub fn create_policy_context(&mut self) -> Policy<'_, OplogPayload, MemberIo<'a>> {
        Policy { cluster: self.cluster, id: self.id, replica: &mut self.server.replica, io: &mut self.io }
    }

    pub fn start_timers(&mut self, is_new_replica_set: bool) {
        self.create_policy_context().start_timers(is_new_replica_set);
        self.schedule_initial_sync();
    }

    #[inline(always)]
    pub fn on_msg(&mut self, from: Id, message: Msg) {
        match message {
            Msg::Peer(message) => {
                let from = Id::from(usize::from(from) - self.io.first_member_id);
                if self.server.remote_members.contains(from) {
                    self.server.remote_traffic += Traffic { messages: 1, entries: message.count_entries() as u64 };
                }
                self.create_policy_context().on_peer_message(from, message)
            }
            Msg::Sharding(sharding) => {
                self.server.replica.advance_cluster_time(sharding.cluster_time);
                self.run_sharding_handler(|context| context.on_message(&sharding.message))
            }
            Msg::TransactionRequest(request) => self.on_transaction_request(from, request),
            Msg::TransactionReply(reply) => self.on_transaction_reply(from, &reply),
            Msg::InitialSync(serial, message) => self.on_initial_sync_message(from, serial, *message),
            Msg::StatsRequest => self.send_shard_stats(from),
            Msg::Request(request) => self.on_request(from, request),
            Msg::Hello(sent_at) => {
                let (replica, member) = (&self.server.replica, self.server.get_member());
                let term = if self.cluster.settings.protocol == Protocol::Pv0 { Term(0) } else { member.term };
                let primary_term = replica.can_accept_writes().then_some(term);
                self.io.out.send(
                    from,
                    Msg::HelloReply(HelloReply {
                        sent_at,
                        primary_term,
                        is_readable: replica.is_readable(self.id),
                        last_write_millis: replica.get_entry_wall_time(member.applied),
                    }),
                );
            }
            Msg::Command(ActorCommand::Reconfig(command)) => self.create_policy_context().on_reconfig_command(command),
            Msg::Command(ActorCommand::Admin(AdminCommand::Resync)) => self.restart_without_data(),
            Msg::Command(ActorCommand::Admin(command)) => self.create_policy_context().on_command(command),
            Msg::Reply(..)
            | Msg::HelloReply(_)
            | Msg::StatsReply(_)
            | Msg::Command(ActorCommand::Operation(_))
            | Msg::Event(_) => {}
        }
    }

    /// Fails the pending write of `session` at its `wtimeout`. The write is not undone, and may still be committed.
    pub fn on_write_timeout(&mut self, session: u8) {
        while let Some(PendingResponse { client, attempt, .. }) =
            self.cancel_pending_response(|pending| pending.session == session && pending.has_timeout)
        {
            self.io.out.send(client, Msg::Reply(attempt, Err(Error::WriteConcernFailed), SessionTimes::default()));
        }
        self.server.transactions.on_write_timeout(session, self.io.out);
    }

    /// Removes and returns the first pending response that matches `predicate`.
    fn cancel_pending_response(&mut self, predicate: impl Fn(&PendingResponse) -> bool) -> Option<PendingResponse> {
        let pending = self.server.pending.remove(self.server.pending.iter().position(predicate)?);
        if self.server.pending.iter().all(|other| other.waiter != pending.waiter) {
            self.create_policy_context().perform_action(Action::CancelWaiter(pending.waiter));
        }
        Some(pending)
    }

    /// Returns false if a shard rejects a request with `shard_version` with StaleConfig. A member that is not primary
    /// returns a not-primary error instead.
    fn can_serve(&self, shard_version: u32, is_write: bool) -> bool {
        let layout = self.cluster.sharding.as_ref().filter(|_| self.server.can_accept_writes());
        layout.is_none_or(|layout| {
            self.server.migrator.progress.can_serve(layout, &self.server.get_metadata(), shard_version, is_write)
        })
    }

    /// Appends an entry for `operation` with `concern`, and applies it.
    pub fn append_entry(&mut self, operation: OplogOperation, concern: WriteConcernOptions) {
        let wall_time_millis = get_wall_time_millis(&self.server.replica.clock);
        if self.cluster.settings.protocol == Protocol::Pv0 {
            self.create_policy_context().perform_action(Action::FollowWallClock(wall_time_millis.max(0) as u32 / 1000));
        }
        let payload =
            OplogPayload { wall_time_millis, timestamp: self.server.replica.get_cluster_time() + 1, operation };
        self.create_policy_context().perform_action(Action::Serve(ClientRequest::Write(payload, concern)));
        self.server.store_versions(self.cluster);
    }

    fn on_request(&mut self, client: Id, request: Request) {
        // A client sends a new request only after closing the connection of its last one.
        let session = request.session;
        self.cancel_pending_response(|pending| {
            (pending.client, pending.session) == (client, session) && pending.attempt < request.attempt
        });
        self.server
            .deferred_reads
            .retain(|(_, deferred)| deferred.session != session || deferred.attempt > request.attempt);
        self.server.replica.advance_cluster_time(request.times.cluster_time);
        if let Some(awaited) = self.server.find_awaited_timestamp(self.cluster, &request) {
            // The time may be that of another shard's entry, which no entry of an idle shard would ever reach.
            if self.cluster.sharding.is_some()
                && self.server.replica.get_entry_timestamp(self.server.get_member().applied) < awaited
            {
                self.create_policy_context().write_no_op();
            }
            self.io.out.send(*OBSERVER, Msg::Event(Event::ReadDeferred(awaited)));
            return self.server.deferred_reads.push((client, request));
        }
        let outcome = match request.call.is_read() {
            is_read if request.is_versioned() && !self.can_serve(request.shard_version, !is_read) => {
                Err(Error::StaleConfig)
            }
            true => self.execute_read(&request),
            false => self.execute_write(&request),
        };
        match outcome {
            Ok(Some((waiter, result))) => {
                let timeout = request.write_timeout.filter(|_| !request.call.is_read());
                self.server.pending.push(PendingResponse {
                    client,
                    session,
                    attempt: request.attempt,
                    waiter,
                    result,
                    has_timeout: timeout.is_some(),
                });
                if let Some(timeout) = timeout {
                    set_timer(self.io.out, Timer::WriteTimeout(session), timeout);
                }
            }
            Ok(None) => {}
            Err(error) => self.io.out.send(client, Msg::Reply(request.attempt, Err(error), SessionTimes::default())),
        }
    }

    /// Passes `request`, which reads the data, to the protocol logic, and returns `(waiter, snapshot_optime)`.
    fn read_snapshot(&mut self, request: ClientRequest<OplogPayload>) -> Option<(Waiter, OpTime)> {
        self.create_policy_context().perform_action(Action::Serve(request));
        self.server.replica.pending_events.iter().find_map(|event| match *event {
            ObserverEvent::SnapshotRead(waiter, snapshot) => Some((waiter, snapshot)),
            _ => None,
        })
    }

    fn execute_read(&mut self, request: &Request) -> Result<Option<(Waiter, OperationResult)>, Error> {
        let (can_accept_writes, concern) = (self.server.can_accept_writes(), request.read_concern);
        let mode = match concern {
            _ if !can_accept_writes && !self.server.replica.is_readable(self.id) => {
                return Err(Error::NotPrimaryOrSecondary);
            }
            ReadConcern::Linearizable if can_accept_writes => self.create_policy_context().select_read_mode(),
            ReadConcern::Linearizable => return Err(Error::NotWritablePrimary),
            _ if !can_accept_writes && !request.secondary_ok => return Err(Error::NotPrimaryNoSecondaryOk),
            ReadConcern::Majority | ReadConcern::Snapshot if !self.server.get_member().has_committed_snapshot() => {
                return Err(Error::ReadConcernMajorityNotAvailableYet);
            }
            _ => LinearizableReadMode::NoOp,
        };
        let (waiter, snapshot) =
            self.read_snapshot(ClientRequest::Read(concern, mode)).expect("a readable member takes a snapshot");
        let (documents, layout) =
            (&self.server.documents, self.cluster.sharding.as_ref().filter(|_| request.is_versioned()));
        let filter = layout.map(|layout| (layout, documents.get_metadata()));
        let is_visible = |key: u32| filter.is_none_or(|(layout, metadata)| metadata.is_visible(layout, key));
        let result = match request.call {
            ClientCall::Read { key } => {
                OperationResult::Value(documents.read_value(key, snapshot.index).filter(|_| is_visible(key)))
            }
            _ => OperationResult::Elements(
                documents.read_all(snapshot.index).map(|(key, _)| key).filter(|&key| is_visible(key)).collect(),
            ),
        };
        Ok(Some((waiter, result)))
    }

    fn execute_write(&mut self, request: &Request) -> Result<Option<(Waiter, OperationResult)>, Error> {
        if !self.server.can_accept_writes() {
            return Err(Error::NotWritablePrimary);
        }
        let (settings, &Request { session, txn_number, call, concern, .. }) = (&self.cluster.settings, request);
        let (key, value) = (call.get_key().expect("a write has a key"), call.get_written_value());
        let (actual, expected) = (
            self.server.documents.read_value(key, Index::MAX),
            if let ClientCall::Cas { old, .. } = call { Some(old) } else { None },
        );
        let last_txn_number = self.server.documents.get_last_txn_number(session);
        let unchanged = if (1..last_txn_number).contains(&txn_number) {
            // The client has started a later write, and no longer waits for a response to this one.
            return Ok(None);
        } else if txn_number > 0
            && txn_number == last_txn_number
            && !settings.has_mutation(Mutation::RetryNotDeduplicated)
        {
            self.io.out.send(*OBSERVER, Msg::Event(Event::Deduplicated));
            Some(OperationResult::Done)
        } else if expected.is_some() && expected != actual {
            Some(OperationResult::Mismatch)
        } else {
            (settings.writes == WriteMode::Plain && actual == value).then_some(OperationResult::Done)
        };
        if let Some(result) = unchanged {
            return Ok(self.read_snapshot(ClientRequest::Unchanged(concern)).map(|(waiter, _)| (waiter, result)));
        }
        self.append_entry(OplogOperation::Write { session, txn_number, key, value }, concern);
        self.run_sharding_handler(|context| context.on_write(key));
        let waiter = Waiter {
            optime: self.server.get_member().oplog.get_last_optime(),
            request: replica_set::RequestKind::Write,
            concern,
        };
        self.io.out.send(*OBSERVER, Msg::Event(Event::Appended { session, call, optime: waiter.optime }));
        Ok(concern.is_acknowledged().then_some((waiter, OperationResult::Done)))
    }

    /// Ends a handler: updates the policy, applies new entries to the documents, and responds to clients.
    #[inline(always)]
    pub fn finish_step(&mut self) {
        self.finish_replica_step();
        if !self.server.deferred_reads.is_empty() {
            self.serve_deferred_reads();
        }
        if self.cluster.workload == Workload::ListAppend && self.finish_transaction_step() {
            self.finish_replica_step();
        }
        if let Some(layout) = &self.cluster.sharding {
            self.finish_shard_step(layout);
        }
    }

    #[inline(never)]
    fn serve_deferred_reads(&mut self) {
        while let Some(index) = self
            .server
            .deferred_reads
            .iter()
            .position(|(_, request)| self.server.find_awaited_timestamp(self.cluster, request).is_none())
        {
            let (client, request) = self.server.deferred_reads.remove(index);
            self.on_request(client, request);
            self.finish_replica_step();
        }
    }

    #[inline(never)]
    fn finish_shard_step(&mut self, layout: &crate::sharded_cluster::Layout) {
        if self.update_migration(layout) {
            self.finish_replica_step();
            self.flush_outbox();
        }
    }

    #[inline(always)]
    fn finish_replica_step(&mut self) {
        self.create_policy_context().finish_step();
        if !self.server.replica.pending_events.is_empty() {
            self.handle_core_events();
        }
        self.server.store_versions(self.cluster);
    }

    fn handle_core_events(&mut self) {
        let Server { replica, documents, pending, rollback_file, transactions, .. } = &mut *self.server;
        let mut events = std::mem::take(&mut replica.pending_events);
        for event in events.drain(..) {
            match event {
                ObserverEvent::Responded(waiter) => {
                    for PendingResponse { client, attempt, result, .. } in
                        pending.extract_if(.., |pending| pending.waiter == waiter)
                    {
                        let operation_time = replica.get_entry_timestamp(waiter.optime.index);
                        let times = SessionTimes { operation_time, cluster_time: replica.get_cluster_time() };
                        self.io.out.send(client, Msg::Reply(attempt, Ok(result), times));
                    }
                    transactions.on_waiter_satisfied(waiter, self.io.out);
                    if waiter.request != replica_set::RequestKind::Write {
                        continue;
                    }
                }
                ObserverEvent::Interrupted => {
                    let hides_error = self.cluster.settings.has_mutation(Mutation::ErrorReportedAsSuccess);
                    for PendingResponse { client, attempt, result, .. } in pending.drain(..) {
                        let is_success = hides_error && result == OperationResult::Done;
                        let result = is_success.then_some(result).ok_or(Error::InterruptedDueToReplStateChange);
                        self.io.out.send(client, Msg::Reply(attempt, result, SessionTimes::default()));
                    }
                    transactions.on_interrupted(self.io.out);
                    continue;
                }
                ObserverEvent::SnapshotRead(..) | ObserverEvent::TooStale => continue,
                ObserverEvent::OldEntriesRemoved(index) => {
                    documents.merge_versions_through(index);
                    continue;
                }
                ObserverEvent::RolledBack(first) if self.cluster.settings.has_mutation(Mutation::RollbackKeepsData) => {
                    documents.resume_at(first.index - 1)
                }
                ObserverEvent::RolledBack(first) if !self.cluster.settings.applies_speculatively() => {
                    documents.revert_entries(first.index - 1);
                }
                ObserverEvent::RolledBack(first) => {
                    *rollback_file = documents.revert_entries(first.index - 1);
                    self.io.out.send(*OBSERVER, Msg::Event(Event::Core(event)));
                    self.io.out.send(*OBSERVER, Msg::Event(Event::RollbackFile(rollback_file.len())));
                    continue;
                }
                ObserverEvent::Elected(_)
                | ObserverEvent::Committed(..)
                | ObserverEvent::ChainedPull
                | ObserverEvent::CaughtUp
                | ObserverEvent::Reconfigured { .. }
                | ObserverEvent::InitialSyncCompleted(_)
                | ObserverEvent::InitialSyncFailed
                | ObserverEvent::FatalAssertion => {}
            }
            self.io.out.send(*OBSERVER, Msg::Event(Event::Core(event)));
        }
        replica.pending_events = events;
    }
}
