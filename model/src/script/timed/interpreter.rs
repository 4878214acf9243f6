//! The interpreter of timed scripts.

use super::conditions::{ClientCondition, Condition, MemberCondition, get_member_role};
use super::describe::TraceBuilder;
use super::literals::DurationLiteral;
use super::steps::is_recovery_action;
use super::{SimulationRecord, Step, TimedScript, describe};
use crate::replica_set::MemberRole;
use crate::script::{Divergence, Trace, Violation};
use crate::simulation::{
    ActorCommand, AdminCommand, Cluster, MemberSnapshot, Node, Observer, System, Timelines, Witness, finish_run,
};
use splitvote_checker::simulation::{Action, RunError, Simulator};
use splitvote_checker::{Options, StopReason};
use splitvote_histories::{Datum, Limits, Notation, Recorder};
use stateright::actor::Id;
use strum::VariantArray;

/// The memory that a caller needs to render one line of the trace as a script and as JSON.
const RENDERING_BYTES_PER_LINE: u64 = 1024;

/// The options of a timed script's run.
#[derive(Clone, Debug)]
pub struct ReplayOptions {
    /// The notation in which the history is written.
    pub notation: Notation,
    /// Whether to record the run's events and timelines, which are large for a long run.
    pub records_events: bool,
    /// The analyser's limits. Their interrupt flag also ends the run.
    pub limits: Limits,
}

impl Default for ReplayOptions {
    fn default() -> Self {
        ReplayOptions { notation: Notation::Json, records_events: true, limits: Limits::default() }
    }
}

struct Interpreter<'a> {
    cluster: &'a Cluster,
    system: System<'a>,
    error: Option<RunError>,
    /// The length of the history's text when it was last checked.
    checked_history_length: Option<usize>,
}

impl TimedScript {
    /// Runs the steps until one violates a property, and then checks the history. The default memory limit applies.
    pub fn run_script(&self, replay_options: &ReplayOptions) -> Trace {
        self.run_with_limits(
            replay_options,
            &Options { interrupt: replay_options.limits.interrupt.clone(), ..Options::default() },
        )
    }

    /// Runs the steps as [`run_script`](Self::run_script) does, but stops at the limits of `options`.
    pub fn run_with_limits(&self, replay_options: &ReplayOptions, options: &Options) -> Trace {
        let (cluster, nodes) = (&*self.cluster, Node::create_all(&self.cluster));
        let mut observer = Observer::new(&self.cluster, replay_options.notation);
        (observer.event_log, observer.limits) =
            (replay_options.records_events.then(Vec::new), replay_options.limits.clone());
        observer.timelines = replay_options.records_events.then(|| Timelines::new(cluster));
        let check_limits = options.monitor_limits();
        let system = Simulator::new(&nodes, observer, &self.simulation_config, &check_limits);
        let mut interpreter = Interpreter { cluster, system, error: None, checked_history_length: None };
        let (mut builder, mut expectations, mut departure, mut steps_run) =
            (TraceBuilder::new(cluster), Vec::new(), None, 0);
        let mut known = interpreter.collect_expectations();
        for (number, line, step) in self.iter_numbered_steps() {
            if interpreter.error.is_some() && !matches!(step, Step::Expect(Condition::Violation(_))) {
                continue;
            }
            steps_run = if interpreter.error.is_some() { steps_run } else { number };
            if replay_options.records_events {
                builder.add_step(
                    number,
                    interpreter.system.now(),
                    describe::describe_step(step, cluster, &interpreter.system),
                );
            }
            let mismatch = interpreter.run_step(step);
            // An expectation that the run did not reach because of a limit is not a divergence.
            let mismatch = mismatch.filter(|_| !matches!(interpreter.error, Some(RunError::Stopped(_))));
            departure = departure.or(mismatch.map(|cause| Divergence { step: number, line, cause }));
            interpreter.record_snapshots();
            if let Some(log) = &mut interpreter.system.monitor.event_log {
                builder.add_events(number, matches!(step, Step::Action(_)), log.drain(..));
                let now = interpreter.collect_expectations();
                let is_changed = |(now, before): &(&Option<Condition>, &Option<Condition>)| {
                    now != before && matches!(step, Step::Wait(_))
                };
                let changes = now.iter().zip(&known).filter(is_changed).filter_map(|(now, _)| now.clone());
                expectations.extend(
                    changes
                        .filter(|_| interpreter.error.is_none())
                        .map(|condition| (number, condition.format_condition(cluster))),
                );
                known = now;
            }
        }
        interpreter.check_history();
        let Interpreter { mut system, error, .. } = interpreter;
        let mut events = builder.into_events();
        let error = if options.has_memory_for(events.len() as u64 * RENDERING_BYTES_PER_LINE) {
            error
        } else {
            (events, system.monitor.anomalies) = Default::default();
            Some(RunError::Stopped(StopReason::MemoryLimit))
        };
        let (violation, stop) = match error {
            Some(RunError::Failed(failure)) => (
                Some(Violation {
                    cycle_start: None,
                    property: failure.property,
                    step: steps_run,
                    explanation: failure.explanation,
                }),
                None,
            ),
            Some(RunError::Stopped(stop)) => (None, Some(stop)),
            None => (None, None),
        };
        let routing_table = cluster.sharding.as_ref().map(|layout| {
            layout.describe_table(system.states()[cluster.count_mongods()].get_routing_table(), "bucket")
        });
        let witnesses =
            Witness::VARIANTS.iter().filter(|&&witness| system.monitor.get_stats().count_runs_with(witness) > 0);
        let witnesses = witnesses.map(Into::into).collect();
        let record = SimulationRecord {
            events,
            members: (0..cluster.count_mongods())
                .map(|id| {
                    MemberSnapshot::from_server(
                        cluster,
                        id.into(),
                        system.states()[id].as_server(),
                        system.is_crashed(id.into()),
                    )
                })
                .collect(),
            clients: cluster.clients,
            ended_at: system.now(),
            timelines: system.monitor.timelines.map(Timelines::into_entries).unwrap_or_default(),
            recorder: system.monitor.recorder,
            report: system.monitor.report,
            anomalies: system.monitor.anomalies,
            expectations,
        };
        Trace {
            step_count: steps_run,
            final_actor_states: routing_table.into_iter().map(|table| format!("cfg {table}")).collect(),
            simulation: Some(record),
            violation,
            witnesses,
            departure,
            stop,
            ..Trace::default()
        }
    }
}

impl Interpreter<'_> {
    /// Runs `step`, and returns a message if its expectation or awaited condition is not met.
    fn run_step(&mut self, step: &Step) -> Option<String> {
        let (cluster, system) = (self.cluster, &mut self.system);
        let now = system.now();
        let result = match step {
            Step::Action(action) => {
                let (nanos, description) = (system.now() * 1000, describe::describe_step(step, cluster, system));
                record_fault(&mut system.monitor.recorder, nanos, action, &description.unwrap_or_default());
                system.apply_action(action)
            }
            Step::Wait(time) => system.run_until(now + time).map(drop),
            Step::Await(condition, time) => system
                .run_until_condition(now + time, |system| {
                    condition.get_actual_condition(cluster, system, None) == *condition
                })
                .map(drop),
            Step::Expect(Condition::Violation(_)) => {
                self.check_history();
                Ok(())
            }
            Step::Expect(_) => Ok(()),
            Step::Finish => {
                let nanos = system.now() * 1000;
                record_fault(&mut system.monitor.recorder, nanos, &Action::Heal, "everything is healed");
                let result = finish_run(system);
                self.checked_history_length = Some(system.monitor.recorder.history().text().len());
                result
            }
        };
        self.error = self.error.take().or(result.err());
        let (condition, timeout_suffix) = match step {
            Step::Expect(condition) => (condition, String::new()),
            Step::Await(condition, time) => (condition, format!(" within {}", DurationLiteral(*time))),
            _ => return None,
        };
        let violation = if let Some(RunError::Failed(failure)) = &self.error { Some(failure.property) } else { None };
        let actual = condition.get_actual_condition(cluster, &self.system, violation);
        (actual != *condition).then(|| {
            format!(
                "expected {}{timeout_suffix}, but found {}",
                condition.format_condition(cluster),
                actual.format_condition(cluster)
            )
        })
    }

    /// Records a snapshot of every member. A crash runs no handler, so the observer would otherwise miss it.
    fn record_snapshots(&mut self) {
        let system = &mut self.system;
        let Some(mut timelines) = system.monitor.timelines.take() else { return };
        for id in (0..self.cluster.count_mongods()).map(Id::from) {
            timelines.record_snapshot(
                self.cluster,
                system.now(),
                id,
                system.states()[usize::from(id)].as_server(),
                system.is_crashed(id),
            );
        }
        system.monitor.timelines = Some(timelines);
    }

    fn check_history(&mut self) {
        let length = self.system.monitor.recorder.history().text().len();
        if self.error.is_none() && self.checked_history_length.replace(length) != Some(length) {
            self.error = self.system.monitor.check_history().err();
        }
    }

    /// Returns a condition for each member that is primary, and for each client whose last operation has an outcome;
    /// other actors get `None`.
    fn collect_expectations(&self) -> Vec<Option<Condition>> {
        let actors = (0..self.cluster.count_mongods())
            .chain(self.cluster.get_first_client_id()..self.cluster.count_actors())
            .map(Id::from);
        let get_expectation = |actor: Id| match usize::from(actor) < self.cluster.count_mongods() {
            true => Some(get_member_role(self.cluster, &self.system, actor))
                .filter(|&role| role == MemberRole::Primary)
                .map(|role| Condition::Member(actor, MemberCondition::Role(role))),
            false => Some(ClientCondition::Waiting.get_actual_condition(&self.system, actor))
                .filter(|condition| matches!(condition, ClientCondition::Outcome(_)))
                .map(|condition| Condition::Client(actor, condition)),
        };
        actors.map(get_expectation).collect()
    }
}

/// Adds the fault `action` to the history in `recorder`, under a name that follows Jepsen's conventions, with
/// `description` as its value.
pub fn record_fault(recorder: &mut Recorder, nanos: u64, action: &Action<ActorCommand>, description: &str) {
    let select_name = |begins, ends| if is_recovery_action(action) { ends } else { begins };
    let function = match action {
        Action::Command(_, ActorCommand::Operation(_)) => return,
        Action::SetLinkState(..) => select_name("start-network", "stop-network"),
        Action::Crash(_) | Action::Restart(_) => select_name("crash", "restart"),
        Action::Pause(_) | Action::Resume(_) => select_name("pause", "resume"),
        Action::Clock { .. } => select_name("skew-clock", "reset-clock"),
        Action::Command(_, ActorCommand::Admin(AdminCommand::SetDiskLatency { .. })) => {
            select_name("start-slow-disk", "stop-slow-disk")
        }
        Action::Command(_, ActorCommand::Admin(_) | ActorCommand::Reconfig(_)) => "command",
        Action::Heal => "recover",
    };
    recorder.record_nemesis_action(nanos, function, Datum::Text(description));
}
