//! Tests that a timed run performs only the protocol's steps, and that its invariant checker agrees with a check's
//! properties.
//!
//! Every input that the policy passed to the protocol logic is replayed on the untimed actors of a search. Those actors
//! save durable state and restart from it, and are checked with the slow, whole-state properties.

use crate::mutation::Mutation;
use crate::replica_set::properties::{ObserverState, Property};
use crate::replica_set::search::{ReplicaSet, build_observed_system};
use crate::replica_set::{
    Action, ClientRequest, Entry, HandlerInput, InitialSyncReply, MemberActor, Message, Oplog, PositionReport,
    PullReply, PullResult, Settings,
};
use crate::simulation::document_store::OplogPayload;
use crate::simulation::{ActorCommand, Cluster, ClusterFuzzTarget, FaultKind, Msg, Node, NodeState, Observer};
use splitvote_checker::actors::{Input, SystemState};
use splitvote_checker::fuzz::{Campaign, FuzzTarget, Plan, Random, TargetSimulator};
use splitvote_checker::simulation::{Failure, InvariantMonitor, Micros, RunError, SECOND};
use stateright::actor::Id;
use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use strum::VariantArray;

struct DifferentialTarget(ClusterFuzzTarget);

struct DifferentialMonitor {
    observer: Observer,
    system: ReplicaSet,
    system_state: SystemState<MemberActor<()>, ObserverState>,
    /// The number of inputs of each member's trace that have been replayed.
    replayed_counts: Vec<usize>,
    sent: HashSet<(Id, Id, Message<()>)>,
    /// The violation that the invariant checker found in the handler that is being replayed.
    violation: Option<Failure>,
}

fn strip_action_payload(action: Action<OplogPayload>) -> Action<()> {
    match action {
        Action::Serve(ClientRequest::Write(_, concern)) => Action::Serve(ClientRequest::Write((), concern)),
        Action::Serve(ClientRequest::Unchanged(concern)) => Action::Serve(ClientRequest::Unchanged(concern)),
        Action::Serve(ClientRequest::Read(concern, mode)) => Action::Serve(ClientRequest::Read(concern, mode)),
        Action::StartElection => Action::StartElection,
        Action::RequestVote(voter) => Action::RequestVote(voter),
        Action::EndCatchUp => Action::EndCatchUp,
        Action::Pull { source, batch_size } => Action::Pull { source, batch_size },
        Action::Flush => Action::Flush,
        Action::Apply => Action::Apply,
        Action::ReportPosition { to, forward_to } => Action::ReportPosition { to, forward_to },
        Action::Heartbeat(peer) => Action::Heartbeat(peer),
        Action::StepDown => Action::StepDown,
        Action::FlushNextEntry => Action::FlushNextEntry,
        Action::CancelWaiter(waiter) => Action::CancelWaiter(waiter),
        Action::Reconfig(request) => Action::Reconfig(request),
        Action::RemoveNewlyAdded(member) => Action::RemoveNewlyAdded(member),
        Action::Resync => Action::Resync,
        Action::BeginInitialSync(source) => Action::BeginInitialSync(source),
        Action::FinishInitialSync => Action::FinishInitialSync,
        Action::RemoveOldEntries(index) => Action::RemoveOldEntries(index),
        other => panic!("the policy never performs {other:?}"),
    }
}

fn strip_message_payload(message: Message<OplogPayload>) -> Message<()> {
    match message {
        Message::PullReply(PullReply { after, term, from_primary, result }) => {
            let result = match result {
                PullResult::TooStale => PullResult::TooStale,
                PullResult::Diverged(branch) => PullResult::Diverged(branch),
                PullResult::Entries { entries, commit_point } => PullResult::Entries {
                    entries: entries.iter().map(|entry| Entry { term: entry.term, payload: () }).collect(),
                    commit_point,
                },
            };
            Message::PullReply(PullReply { after, term, from_primary, result })
        }
        Message::RequestVote { term, last, config } => Message::RequestVote { term, last, config },
        Message::Vote { term, rejection } => Message::Vote { term, rejection },
        Message::PullEntries { after, batch_size } => Message::PullEntries { after, batch_size },
        Message::UpdatePosition(report) => Message::UpdatePosition(report),
        Message::Heartbeat { term, commit_point, config } => Message::Heartbeat { term, commit_point, config },
        Message::InitialSyncRequest { begin } => Message::InitialSyncRequest { begin },
        Message::InitialSyncReply(term, reply) => Message::InitialSyncReply(
            term,
            Box::new(match *reply {
                InitialSyncReply::Begin { rollback_id, begin } => InitialSyncReply::Begin { rollback_id, begin },
                InitialSyncReply::Stop { rollback_id, begin, oplog } => {
                    InitialSyncReply::Stop { rollback_id, begin, oplog: oplog.map(Oplog::strip_payloads) }
                }
            }),
        ),
        Message::Event(event) => Message::Event(event),
    }
}

/// Returns `message` without a position report's forwarding target, which the recipient's policy chooses.
fn clear_forwarding_target(message: &Message<()>) -> Message<()> {
    match *message {
        Message::UpdatePosition(report) => Message::UpdatePosition(PositionReport { forward_to: None, ..report }),
        ref other => other.clone(),
    }
}

impl DifferentialMonitor {
    /// Replays the new inputs in the `trace` of member `id` on the untimed actors, and returns the properties that are
    /// violated.
    fn replay_trace(&mut self, id: Id, trace: &[Option<HandlerInput<OplogPayload>>]) -> Vec<&'static str> {
        let mut failed = Vec::new();
        for core_input in &trace[std::mem::replace(&mut self.replayed_counts[usize::from(id)], trace.len())..] {
            let input = match core_input.clone() {
                None => Input::Crash,
                Some(HandlerInput::Action(action)) => Input::Timeout(strip_action_payload(action)),
                Some(HandlerInput::Message(from, message)) => {
                    let message = strip_message_payload(message);
                    assert!(
                        self.sent.contains(&(from, id, clear_forwarding_target(&message))),
                        "no core sent {message:?}"
                    );
                    Input::Message(from, message)
                }
            };
            let handled = self.system.handle_input(&mut self.system_state, id, &input).unwrap();
            self.sent.extend(
                handled
                    .sent
                    .iter()
                    .map(|envelope| (envelope.src, envelope.dst, clear_forwarding_target(&envelope.msg))),
            );
            let (members, observer) = (self.system_state.states(), self.system_state.observer());
            let invariants =
                Property::VARIANTS[..5].iter().filter(|property| property.find_violation(&members, observer).is_some());
            failed.extend(invariants.map(<&str>::from));
        }
        failed
    }
}

impl InvariantMonitor<Node> for DifferentialMonitor {
    fn on_event(&mut self, now: Micros, states: &[Cow<NodeState>], from: Id, event: Msg) -> Result<(), Failure> {
        self.violation = self.violation.take().or(self.observer.on_event(now, states, from, event).err());
        Ok(())
    }

    fn check_step(&mut self, now: Micros, states: &[Cow<NodeState>], actor: Id) -> Result<(), Failure> {
        let found = self.violation.take().or(self.observer.check_step(now, states, actor).err());
        let NodeState::Server(server) = &*states[usize::from(actor)] else { return Ok(()) };
        let failed = self.replay_trace(actor, &server.replica.trace);
        let (timed, untimed) = (server.get_member(), self.system_state.states()[usize::from(actor)]);
        assert_eq!(
            (
                timed.term,
                timed.last_vote,
                &timed.role,
                timed.oplog.get_term_ends(),
                timed.get_position(),
                timed.commit_point,
                &timed.waiters
            ),
            (
                untimed.term,
                untimed.last_vote,
                &untimed.role,
                untimed.oplog.get_term_ends(),
                untimed.get_position(),
                untimed.commit_point,
                &untimed.waiters
            ),
        );
        assert_eq!(
            (timed.config, timed.config_acks, timed.initial_sync, timed.oplog.get_base_optime()),
            (untimed.config, untimed.config_acks, untimed.initial_sync, untimed.oplog.get_base_optime())
        );
        match found {
            None => assert!(failed.is_empty(), "the invariant checker misses {failed:?}"),
            // The invariant checker also reports a term's second election after the first primary has stepped down.
            Some(Failure { property: "one-primary-per-term", .. }) => {}
            Some(Failure { property, .. }) => assert!(failed.contains(&property), "{property} is not among {failed:?}"),
        }
        found.map_or(Ok(()), Err)
    }
}

impl FuzzTarget for DifferentialTarget {
    type Actor = Node;
    type Command = ActorCommand;
    type Monitor = DifferentialMonitor;
    type Stats = u64;

    fn actors(&self) -> &[Node] {
        self.0.actors()
    }

    fn server_count(&self) -> usize {
        self.0.server_count()
    }

    fn create_monitor(&self) -> DifferentialMonitor {
        let settings = Arc::new(self.0.cluster().settings.clone());
        let actors = (0..self.server_count()).map(|_| MemberActor {
            settings: settings.clone(),
            enabled_actions: Vec::new(),
            clears_dead_variables: false,
            max_config_versions: u32::MAX,
        });
        let system = build_observed_system(actors, ObserverState::default(), &settings, &[]);
        let (observer, replayed_counts) = (self.0.create_monitor(), vec![0; self.server_count()]);
        DifferentialMonitor {
            observer,
            system_state: system.build_initial_state(),
            system,
            replayed_counts,
            sent: HashSet::new(),
            violation: None,
        }
    }

    fn generate_plan(&self, rng: &mut Random) -> Plan<ActorCommand> {
        self.0.generate_plan(rng)
    }

    fn find_leader(&self, system: &TargetSimulator<Self>) -> Option<Id> {
        system.monitor.system_state.states().iter().position(|member| member.is_primary()).map(Id::from)
    }

    fn collect_stats(&self, system: TargetSimulator<Self>) -> u64 {
        system.monitor.observer.get_stats().rollbacks
    }
}

/// Runs `runs` short differential runs, and returns `(violated_properties, rollback_count)`.
fn run_differential_campaign(members: &str, mutation: Option<Mutation>, runs: u64) -> (HashSet<&'static str>, u64) {
    let mut settings = Settings::new(members.parse().unwrap());
    settings.mutations.extend(mutation);
    run_differential_target(ClusterFuzzTarget::new(Cluster::new(settings), FaultKind::ALL), runs)
}

fn run_differential_target(mut cluster_target: ClusterFuzzTarget, runs: u64) -> (HashSet<&'static str>, u64) {
    (cluster_target.duration, cluster_target.rate) = (20 * SECOND, 5);
    let (target, mut failed, mut rollbacks) = (DifferentialTarget(cluster_target), HashSet::new(), 0);
    for number in 0..runs {
        let run = Campaign { seed: 1, runs: None }.plan(&target, number).run_simulation(&target, &|| Ok(()));
        rollbacks += run.stats;
        if let Some(RunError::Failed(failure)) = run.error {
            assert_ne!(failure.property, "panic", "run {number}: {}", failure.explanation);
            failed.insert(failure.property);
        }
    }
    (failed, rollbacks)
}

#[test]
fn timed_runs_replay_on_the_untimed_core() {
    for members in ["PSS", "PSSNA"] {
        let (failed, rollbacks) = run_differential_campaign(members, None, 100);
        assert!(failed.is_empty() && rollbacks > 10, "{members}: {failed:?}, {rollbacks} rollbacks");
    }
}

#[test]
fn timed_runs_with_operator_actions_replay_on_the_untimed_core() {
    let cluster = Cluster { oplog_size: Some(8), ..Cluster::new(Settings::new("PSAN".parse().unwrap())) };
    let (failed, rollbacks) = run_differential_target(ClusterFuzzTarget::new(cluster, FaultKind::VARIANTS), 300);
    assert!(failed.contains("leader-completeness") && rollbacks > 10, "{failed:?}, {rollbacks} rollbacks");
}

#[test]
fn the_invariant_checker_fails_when_the_properties_do() {
    for (mutation, property) in [
        (Mutation::VoteIgnoresOplog, "leader-completeness"),
        (Mutation::UpdatePositionWithoutTerm, "leader-completeness"),
        (Mutation::VoteNotDurable, "one-primary-per-term"),
        (Mutation::CommitPointFromAnyHeartbeat, "majority-read-is-committed"),
    ] {
        let (failed, _) = run_differential_campaign("PSS", Some(mutation), 200);
        assert!(failed.contains(property), "{mutation}: {failed:?}");
    }
}
