//! The observer of a timed run: it checks invariants, records the clients' history, and collects statistics.

use super::invariant_checker::InvariantChecker;
use super::lost_appends::LostAppendChecker;
use super::segments::SegmentedHistory;
use super::write_log::{WriteEntry, WriteLog};
use crate::operation::{List, Transaction, explain_unrepeatable_read};
use crate::replica_set::properties::{Property, Violation};
use crate::replica_set::{ObserverEvent, OpTime, Term};
use crate::sharded_cluster;
use crate::sharded_cluster::PreviousOwners;
use crate::simulation::{
    ClientCall, Cluster, Completion, ElectionReason, Error, Event, Msg, Node, NodeState, OperationResult,
    REPEATABLE_READS, RunStats, StepDownReason, Timelines, Witness, Workload,
};
use crate::transactions::TransactionEvent;
use splitvote_checker::simulation::{Failure, InvariantMonitor, Micros, SECOND, Simulator};
use splitvote_histories::{Anomaly, Invocation, Limits, Notation, Operation, Outcome, Recorder, Report};
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A running simulation of a cluster, with its clients and its observer.
pub type System<'a> = Simulator<'a, Node, Observer>;

/// The threshold above which a write's wait for an acknowledgement counts as an outage.
const MIN_OUTAGE: Micros = SECOND;

/// The recorded state of one run.
pub struct Observer {
    /// The clients' history.
    pub recorder: Recorder,
    /// `(time, actor, event)` for all but the most frequent events, if a trace is requested.
    pub event_log: Option<Vec<(Micros, Id, Event)>>,
    /// The members' snapshots over time, if a report is requested.
    pub timelines: Option<Timelines>,
    /// The analyser's limits. Each history also gets a timeout of its own.
    pub limits: Limits,
    /// The analyser's last report, which is based on the history alone.
    pub report: Option<Report>,
    /// If the history violates a property, its anomalies as checked against the oplog. The first one
    /// shows the violation.
    pub anomalies: Vec<Anomaly>,
    /// The kind of recovery requirement that was violated, if any.
    pub(crate) recovery_failure: Option<&'static str>,
    pub(crate) write_log: WriteLog,
    pub(crate) lost_appends: LostAppendChecker,
    /// In a streamed run, the segments that replace `recorder` and `write_log`.
    pub(crate) segments: Option<SegmentedHistory>,
    pub(crate) cluster: Arc<Cluster>,
    /// The invariant checker of each replica set.
    pub(crate) invariant_checkers: Vec<InvariantChecker>,
    /// The keys of the registers or lists that may have been written.
    pub(crate) written_keys: BTreeSet<u32>,
    /// Whether the final reads have all succeeded, and no operation has begun since.
    pub(crate) has_final_reads: bool,
    sessions: Vec<Session>,
    stats: RunStats,
    /// The display name of each actor that is not a client.
    names: Vec<String>,
    /// For each replica set, the latest term in which a member started an election.
    last_election_terms: Vec<Term>,
    previous_owners: PreviousOwners,
    /// The invocation time of the first write since the last acknowledgement.
    unacknowledged_since: Option<Micros>,
    is_workload_over: bool,
    /// Whether any write has been acknowledged to a client.
    has_acknowledged: bool,
}

/// One client's state in the history.
struct Session {
    process: u32,
    /// `(invocation, call, start_time)` of the pending operation. A read of a closed segment has no invocation.
    open: Option<(Option<Invocation>, ClientCall, Micros)>,
    /// The index in the history of the client's last invoked operation.
    operation_index: u32,
    last_completion: Option<Completion>,
}

impl Observer {
    /// Creates the observer of a new run of `cluster`, whose history is written in `notation`.
    pub fn new(cluster: &Arc<Cluster>, notation: Notation) -> Self {
        let session = |process| Session { process, open: None, operation_index: 0, last_completion: None };
        Observer {
            recorder: Recorder::new(notation).with_time_citations(),
            event_log: None,
            timelines: None,
            has_final_reads: false,
            limits: Limits::default(),
            report: None,
            anomalies: Vec::new(),
            recovery_failure: None,
            write_log: WriteLog::default(),
            lost_appends: LostAppendChecker::default(),
            segments: None,
            cluster: cluster.clone(),
            invariant_checkers: (0..cluster.count_replica_sets())
                .map(|_| InvariantChecker::new(cluster.count_members()))
                .collect(),
            written_keys: BTreeSet::new(),
            sessions: (0..cluster.clients as u32).map(session).collect(),
            stats: RunStats::default(),
            names: (0..cluster.get_first_client_id())
                .map(|member| cluster.format_actor_name(member.into()).to_string())
                .collect(),
            last_election_terms: vec![Term(0); cluster.count_replica_sets()],
            previous_owners: PreviousOwners::default(),
            unacknowledged_since: None,
            is_workload_over: false,
            has_acknowledged: false,
        }
    }

    /// Returns the completion of the last operation of `client`.
    pub fn get_last_completion(&self, client: Id) -> Option<&Completion> {
        self.sessions[usize::from(client) - self.names.len()].last_completion.as_ref()
    }

    pub(crate) fn has_succeeded(&self, client: usize) -> bool {
        self.get_last_completion(client.into()).is_some_and(|last| last.outcome == Outcome::Ok)
    }

    /// Returns the statistics so far.
    pub fn get_stats(&self) -> &RunStats {
        &self.stats
    }

    /// Returns the statistics of a run that ends at `now`.
    pub fn into_stats(mut self, now: Micros) -> RunStats {
        self.end_workload(now);
        // The set workload is checked for one anomaly class only after its final read.
        let lacks_final_read = self.cluster.only_anomaly.is_some_and(|class| class.get_workload() == Workload::Set)
            && !self.has_final_reads;
        let lacks_evidence = lacks_final_read
            || self.report.as_ref().is_some_and(Report::lacks_evidence)
            || self.segments.as_ref().is_some_and(|history| !history.has_evidence());
        let (lost_writes, runs_without_evidence) =
            ((self.count_lost_writes() + self.lost_appends.count_lost_appends()) as u64, lacks_evidence.into());
        RunStats { lost_writes, runs_without_evidence, ..self.stats }
    }

    /// Returns the acknowledged writes that the oplog lost, in order of invocation.
    pub(crate) fn list_lost_writes(&self) -> Vec<&Operation> {
        self.write_log.list_lost_writes(&self.invariant_checkers, self.recorder.history())
    }

    fn get_session_mut(&mut self, client: Id) -> &mut Session {
        &mut self.sessions[usize::from(client) - self.names.len()]
    }

    /// Returns the recorder and the write log for `call` at time `now`, or `None` for a read of a closed segment.
    #[inline]
    fn select_history(
        &mut self,
        call: ClientCall,
        now: Micros,
    ) -> Result<Option<(&mut Recorder, &mut WriteLog)>, Failure> {
        let Some(segments) = &mut self.segments else { return Ok(Some((&mut self.recorder, &mut self.write_log))) };
        Ok(segments.use_segment(call, now)?.map(|segment| (&mut segment.recorder, &mut segment.write_log)))
    }

    fn on_invoked(&mut self, now: Micros, client: Id, call: ClientCall) -> Result<(), Failure> {
        self.has_final_reads = false;
        if self.segments.is_some() && !self.is_workload_over {
            self.close_idle_segment(now)?;
        }
        let (process, mut operation_index) = (self.get_session_mut(client).process, 0);
        let invocation = self.select_history(call, now)?.map(|(recorder, _)| {
            operation_index = recorder.history().operations().len() as u32;
            call.with_value(None, |value| recorder.invoke(now * 1000, process, call.get_function_name(), value))
        });
        let session = self.get_session_mut(client);
        (session.open, session.operation_index) = (Some((invocation, call, now)), operation_index);
        if !call.is_read() && self.cluster.settings.get_write_concern_options().is_acknowledged() {
            self.unacknowledged_since.get_or_insert(now);
        }
        Ok(())
    }

    /// Logs the oplog entry at `optime` for a write of `session`. A request can arrive after its client has started
    /// another operation, so `call` may not be the client's pending operation.
    fn on_appended(
        &mut self,
        now: Micros,
        member: Id,
        session: u8,
        call: ClientCall,
        optime: OpTime,
    ) -> Result<(), Failure> {
        let session = &self.sessions[usize::from(session) - 1];
        let is_open = session.open.is_some_and(|(_, open_call, _)| open_call == call);
        let entry = WriteEntry {
            optime,
            replica_set_index: self.cluster.get_replica_set_index(member) as u8,
            key: call.get_key().expect("a write has a key"),
            value: call.get_written_value(),
            operation_index: is_open.then_some(session.operation_index),
        };
        self.select_history(call, now)?.expect("a write is recorded").1.add_entry(entry);
        Ok(())
    }

    fn on_completed(&mut self, now: Micros, client: Id, completion: &Completion) -> Result<(), Failure> {
        let (&Completion { outcome, ref result, member }, clients) = (completion, self.sessions.len() as u32);
        let session = self.get_session_mut(client);
        let (invocation, call, invoked_at) = session.open.take().expect("an operation begins before it ends");
        session.last_completion = Some(completion.clone());
        session.process += if outcome == Outcome::Info { clients } else { 0 };
        let error = match result {
            Ok(response) => (*response == OperationResult::Mismatch).then_some("NoMatch"),
            Err(error) => Some(error.into()),
        };
        // The names are moved out while the recorder, which is selected from all of `self`, is borrowed.
        let names = std::mem::take(&mut self.names);
        let node = member.map(|member| ("node", names[usize::from(member)].as_str()));
        let extra_fields: smallvec::SmallVec<_, 2> =
            node.into_iter().chain(error.map(|error| ("error", error))).collect();
        if let (Some(invocation), Ok(Some((recorder, _)))) = (invocation, self.select_history(call, now)) {
            call.with_value(result.as_ref().ok(), |value| {
                recorder.complete(now * 1000, invocation, outcome, value, &extra_fields)
            });
        }
        drop(extra_fields);
        self.names = names;
        if let (None, Some(segments), Ok(result)) = (invocation, &self.segments, result) {
            segments.check_closed_read(call, result)?;
        }
        match outcome {
            Outcome::Ok => {
                self.stats.ok += 1;
                self.has_acknowledged |= !call.is_read();
                self.stats.latencies += now - invoked_at;
            }
            Outcome::Fail => self.stats.failed += 1,
            Outcome::Info | Outcome::Unfinished => self.stats.unknown += 1,
        }
        if call.has_read() && !self.is_workload_over {
            *if outcome == Outcome::Ok { &mut self.stats.reads_served } else { &mut self.stats.reads_failed } += 1;
        }
        if outcome != Outcome::Fail && self.cluster.workload != Workload::Set {
            self.written_keys.extend(call.iter_written_keys());
        }
        match result {
            Ok(OperationResult::Lists(lists)) if let ClientCall::Transaction(transaction) = call => {
                return self.on_committed(now, client, transaction, lists);
            }
            Ok(OperationResult::Done | OperationResult::Mismatch) => self.end_outage(now),
            Err(Error::WriteConcernFailed) => self.stats.record_witness(Witness::WriteTimeout),
            _ => {}
        }
        Ok(())
    }

    /// Handles the acknowledgement of the `transaction` of `client`, whose statements returned `lists`.
    fn on_committed(
        &mut self,
        now: Micros,
        client: Id,
        transaction: Transaction,
        lists: &[List],
    ) -> Result<(), Failure> {
        if transaction.iter_appends().next().is_some() {
            let index = self.get_session_mut(client).operation_index as usize;
            self.lost_appends.record_appends(transaction, index);
            self.stats.record_witness(Witness::AcknowledgedWrite);
            self.end_outage(now);
        }
        let Some(explanation) = explain_unrepeatable_read(transaction.iter_statements(), lists) else { return Ok(()) };
        let explanation =
            format!("The transaction `{transaction}` of {} {explanation}.", self.cluster.format_actor_name(client));
        Err(Failure { property: REPEATABLE_READS, explanation })
    }

    /// Checks the last operation of `client`, which was a successful final `read`, for lost appends.
    pub(crate) fn check_final_read(&mut self, client: usize, read: ClientCall) {
        let Session { last_completion, operation_index, .. } = &self.sessions[client - self.names.len()];
        if let (Some(key), Some(Completion { result: Ok(OperationResult::Lists(lists)), .. })) =
            (read.get_key(), last_completion)
        {
            self.lost_appends.check_final_read(self.recorder.history(), key, &lists[0], *operation_index as usize);
        }
    }

    /// Marks the end of the workload at `now`. Any outage ends too, since no later write would show when the outage
    /// ends.
    pub(crate) fn end_workload(&mut self, now: Micros) {
        if !std::mem::replace(&mut self.is_workload_over, true) {
            self.end_outage(now);
            self.stats.workload_duration = now;
        }
    }

    fn end_outage(&mut self, now: Micros) {
        if let Some(outage) =
            self.unacknowledged_since.take().map(|since| now - since).filter(|&time| time > MIN_OUTAGE)
        {
            self.stats.outages += outage;
            self.stats.unavailable += outage;
        }
    }

    fn on_core_event(
        &mut self,
        states: &[Cow<NodeState>],
        from: Id,
        event: &ObserverEvent<OpTime>,
    ) -> Result<(), (Property, Violation)> {
        let server = states[usize::from(from)].as_server();
        let (servers, from) = (
            &states[self.cluster.get_member_ids(server.replica_set_index)],
            Id::from(usize::from(from) - server.first_member_id),
        );
        let (checker, stats) = (&mut self.invariant_checkers[server.replica_set_index], &mut self.stats);
        match *event {
            ObserverEvent::Committed(term, entry) => return checker.on_committed(servers, from, term, entry),
            ObserverEvent::Responded(_) => stats.record_witness(Witness::AcknowledgedWrite),
            ObserverEvent::Elected(term) => {
                stats.elections += 1;
                let has_committed = checker.get_last_commit().index > 0;
                // A re-election counts as a failover, since a replica set with one electable member can have no other
                // kind.
                stats.acknowledged_failovers |= u64::from(has_committed && self.has_acknowledged);
                if has_committed && Witness::Failover.is_possible(&self.cluster, &[]) {
                    stats.record_witness(Witness::Failover);
                }
                if servers.iter().filter(|state| state.as_server().get_member().is_primary()).count() > 1 {
                    stats.record_witness(Witness::TwoPrimaries);
                }
                if server.get_member().config.id.version > 1 {
                    stats.record_witness(Witness::ElectionAfterReconfig);
                }
                return checker.on_elected(from, servers[usize::from(from)].as_server().get_member(), term);
            }
            ObserverEvent::RolledBack(first) => {
                stats.rollbacks += 1;
                stats.record_witness(Witness::Rollback);
                if checker.is_committed(first) && self.cluster.has_terms() {
                    stats.record_witness(Witness::CommittedCopyRolledBack);
                }
            }
            ObserverEvent::ChainedPull => stats.record_witness(Witness::ChainedPull),
            ObserverEvent::CaughtUp => stats.record_witness(Witness::CatchUp),
            ObserverEvent::Reconfigured { is_forced: false } => stats.record_witness(Witness::Reconfig),
            ObserverEvent::Reconfigured { is_forced: true } => stats.record_witness(Witness::ForcedReconfig),
            ObserverEvent::InitialSyncCompleted(_) => stats.record_witness(Witness::InitialSync),
            ObserverEvent::InitialSyncFailed => stats.record_witness(Witness::InitialSyncRestart),
            ObserverEvent::OldEntriesRemoved(_)
            | ObserverEvent::TooStale
            | ObserverEvent::FatalAssertion
            | ObserverEvent::SnapshotRead(..)
            | ObserverEvent::Interrupted => {}
        }
        Ok(())
    }

    fn find_witness(&mut self, from: Id, event: &Event) -> Option<Witness> {
        if let Event::ElectionStarted(term, _) = *event
            && std::mem::replace(&mut self.last_election_terms[self.cluster.get_replica_set_index(from)], term) == term
        {
            self.stats.record_witness(Witness::SplitVote);
        }
        Some(match event {
            Event::RollbackFile(1..) => Witness::RollbackFile,
            Event::DryRunRejected(_) => Witness::DryRunRefused,
            Event::SteppedDown(StepDownReason::NoMajority) => Witness::CheckQuorum,
            Event::ElectionStarted(_, ElectionReason::Handoff) => Witness::Handoff,
            Event::ElectionStarted(_, ElectionReason::PriorityTakeover) => Witness::PriorityTakeover,
            Event::ElectionStarted(_, ElectionReason::CatchUpTakeover) => Witness::CatchUpTakeover,
            Event::Vetoed(_) => Witness::ArbiterVeto,
            Event::Deduplicated => Witness::RetryDeduplicated,
            Event::BecameTooStale => Witness::TooStale,
            Event::LeaseRead => Witness::LeaseRead,
            Event::Transaction(TransactionEvent::Conflict { error: Error::MigrationConflict, .. }) => {
                Witness::MigrationConflict
            }
            Event::Transaction(TransactionEvent::Restarted(_)) => Witness::TransactionRetry,
            Event::Transaction(TransactionEvent::CommitRetried(_)) => Witness::CommitRetry,
            Event::Transaction(event) => Witness::from_witness(event.get_witness()?)?,
            Event::ReadDeferred(_) => Witness::CausalWait,
            Event::BalancerMove => Witness::BalancerMove,
            &Event::Sharding(sharding_event) => {
                self.stats.migrations += u64::from(
                    matches!(sharding_event, sharded_cluster::ShardingEvent::Committed(_)) && !self.is_workload_over,
                );
                Witness::from_witness(self.previous_owners.handle_event(sharding_event)?)?
            }
            _ => return None,
        })
    }

    /// Converts a violation in `result` to a failure. Without terms the invariants are not guaranteed, so only the
    /// clients' history is checked.
    #[inline]
    fn report_violation(&self, member: Id, result: Result<(), (Property, Violation)>) -> Result<(), Failure> {
        match result {
            Err((property, violation)) if self.cluster.has_terms() && self.cluster.only_anomaly.is_none() => {
                let shard = self
                    .cluster
                    .sharding
                    .as_ref()
                    .map(|_| format!("In {}: ", Shard(self.cluster.get_replica_set_index(member))));
                Err(Failure {
                    property: property.into(),
                    explanation: format!("{}{violation}", shard.unwrap_or_default()),
                })
            }
            _ => Ok(()),
        }
    }
}

impl InvariantMonitor<Node> for Observer {
    #[inline]
    fn on_event(&mut self, now: Micros, states: &[Cow<NodeState>], from: Id, message: Msg) -> Result<(), Failure> {
        let Msg::Event(event) = message else { return Ok(()) };
        let mut result = Ok(());
        match &event {
            Event::Core(core_event) => result = self.on_core_event(states, from, core_event),
            &Event::Appended { session, call, optime } => self.on_appended(now, from, session, call, optime)?,
            Event::Invoked(call) => self.on_invoked(now, from, *call)?,
            Event::Completed(completion) => self.on_completed(now, from, completion)?,
            other => self.find_witness(from, other).into_iter().for_each(|witness| self.stats.record_witness(witness)),
        }
        if let Some(log) = &mut self.event_log
            && !matches!(
                event,
                Event::Core(ObserverEvent::Responded(_) | ObserverEvent::ChainedPull) | Event::Appended { .. }
            )
        {
            log.push((now, from, event));
        }
        self.report_violation(from, result)
    }

    #[inline(always)]
    fn check_step(&mut self, now: Micros, states: &[Cow<NodeState>], actor: Id) -> Result<(), Failure> {
        let NodeState::Server(server) = &*states[usize::from(actor)] else { return Ok(()) };
        if let Some(timelines) = &mut self.timelines {
            timelines.record_snapshot(&self.cluster, now, actor, server, false);
        }
        let result = self.invariant_checkers[server.replica_set_index]
            .on_step((usize::from(actor) - server.first_member_id).into(), server.get_member());
        self.report_violation(actor, result)
    }
}
