//! Scripts of a simulation, whose steps partition links, wait, run client operations and check expectations.
//!
//! A timed script has no seed. It specifies every latency and every random value that its run depends on, so its
//! meaning does not depend on how the fuzzer generates runs.

mod conditions;
mod describe;
mod header;
mod interpreter;
mod literals;
mod operations;
mod steps;

pub use super::simulation_record::{Milestone, SimulationRecord, TraceEvent};
pub use interpreter::{ReplayOptions, record_fault};
pub use literals::{DurationLiteral, format_tags, parse_data_centre_latency, parse_tags};
pub use steps::format_action;

use super::{Line, MAGIC, ScriptError, Trace, VERSION};
use crate::simulation::{ActorCommand, ClientCall, Cluster, MAX_DURATION, Operation, Workload};
use conditions::Condition;
use header::Header;
use itertools::Itertools;
use splitvote_checker::fuzz::Plan;
use splitvote_checker::simulation::{Action, Micros, SimulationConfig};
use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;

/// The names of the models in a timed script's header.
const MODELS: [&str; 2] = ["timed-replica-set", "timed-sharding"];

/// Returns whether the second of a script's `lines` names a timed model.
pub(super) fn has_timed_model(lines: &[Line]) -> bool {
    lines.get(1).is_some_and(|line| MODELS.map(|name| ("model", name)).contains(&line.split_keyword()))
}

fn get_model_name(cluster: &Cluster) -> &'static str {
    MODELS[usize::from(cluster.sharding.is_some())]
}

/// A simulated cluster and the steps to run on it.
#[derive(Clone, Debug)]
pub struct TimedScript {
    /// The cluster and its clients.
    pub cluster: Arc<Cluster>,
    simulation_config: SimulationConfig,
    /// `(line_number, step)` pairs. The line number is 0 for a step that was not parsed from text.
    steps: Vec<(usize, Step)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Action(Action<ActorCommand>),
    Wait(Micros),
    /// Wait until the condition is true, for at most this long.
    Await(Condition, Micros),
    Expect(Condition),
    Finish,
}

impl TimedScript {
    /// Parses `text`, whose model must be a timed one.
    pub fn parse(text: &str) -> Result<Self, ScriptError> {
        let lines = Line::parse_all(text)?;
        if !has_timed_model(&lines) {
            let line = lines.get(1).unwrap_or(&lines[0]);
            return Err(line.build_error(format!("model must be {}, got {:?}", MODELS.join(" or "), line.text)));
        }
        TimedScript::from_lines(&lines)
    }

    /// Parses `lines`, of which the first has the format version.
    pub(super) fn from_lines(lines: &[Line]) -> Result<Self, ScriptError> {
        let (version, lines) = (lines[0].parse_version().unwrap_or(VERSION), &lines[1..]);
        let (header, steps) = lines.split_at(lines.iter().take_while(|line| !steps::is_step(line)).count());
        let Header { cluster, simulation_config } = Header::parse(header, version)?;
        let (mut waited, mut written) = (0, HashSet::new());
        let steps = steps.iter().map(|line| {
            let step = Step::parse(line, &cluster).map_err(|error| line.build_error(error))?;
            if let Step::Action(Action::Command(_, ActorCommand::Operation(Operation { call, .. }))) = step {
                let repeated_write = match (cluster.workload, call) {
                    (Workload::Causal, ClientCall::Write { key, value }) => Some((key, value)).filter(|&write| !written.insert(write)),
                    (_, ClientCall::Transaction(transaction)) => {
                        transaction.iter_appends().map(|(key, element)| (key, element.into())).find(|&write| !written.insert(write))
                    }
                    _ => None,
                };
                if let Some((key, value)) = repeated_write {
                    let workload = cluster.workload;
                    return Err(line.build_error(format!(
                        "in the {workload} workload, each write of a key must have a unique value, got {value} twice for key {key}"
                    )));
                }
            }
            waited += if let Step::Wait(time) | Step::Await(_, time) = step { time } else { 0 };
            if waited > 2 * MAX_DURATION {
                return Err(line.build_error("a script's waits must total at most two days"));
            }
            Ok((line.number, step))
        });
        Ok(TimedScript { steps: steps.try_collect()?, cluster: Arc::new(cluster), simulation_config })
    }

    /// Builds the script of `plan`, whose faults must have fixed times, and which expects `violation`.
    pub fn from_plan(cluster: &Cluster, plan: Plan<ActorCommand>, violation: Option<&'static str>) -> Self {
        let commands =
            plan.commands.into_iter().map(|command| (command.at, Some(Action::Command(command.to, command.command))));
        let faults = plan.faults.into_iter().map(|fault| (fault.at, Some(fault.action)));
        let actions = commands.merge_by(faults, |command, fault| command.0 <= fault.0).chain([(plan.duration, None)]);
        let (mut steps, mut now) = (Vec::new(), 0);
        for (at, action) in actions {
            steps.extend((at > now).then(|| Step::Wait(at - now)));
            steps.extend(action.map(Step::Action));
            now = at;
        }
        steps.extend(plan.heals.then_some(Step::Finish));
        steps.extend(violation.map(|name| Step::Expect(Condition::Violation(Some(name)))));
        let steps = steps.into_iter().map(|step| (0, step)).collect();
        TimedScript { cluster: Arc::new(cluster.clone()), simulation_config: plan.config, steps }
    }

    /// Returns the same steps on a cluster that has no mutations.
    pub fn without_mutations(mut self) -> Self {
        let cluster = Arc::make_mut(&mut self.cluster);
        cluster.settings.mutations.clear();
        cluster.sharding.iter_mut().for_each(|layout| layout.mutations.clear());
        self
    }

    /// Formats a script that has a header and no steps.
    pub fn format_header(cluster: &Cluster, simulation_config: &SimulationConfig) -> String {
        format!(
            "{MAGIC} {VERSION}\n{}\n",
            Header { cluster: cluster.clone(), simulation_config: simulation_config.clone() }
        )
    }

    /// Returns the name of the script's model.
    pub fn get_model_name(&self) -> &'static str {
        get_model_name(&self.cluster)
    }

    /// Iterates over `(step_number, line_number, step)`. An expectation has the number of the step before it.
    fn iter_numbered_steps(&self) -> impl Iterator<Item = (usize, usize, &Step)> {
        self.steps.iter().scan(0, |number, (line, step)| {
            *number += usize::from(!matches!(step, Step::Expect(_)));
            Some((*number, *line, step))
        })
    }

    /// Returns `(operation_count, fault_count)`. An action that ends a fault is not counted.
    pub fn count_operations_and_faults(&self) -> (usize, usize) {
        let actions = || {
            self.steps.iter().filter_map(|(_, step)| if let Step::Action(action) = step { Some(action) } else { None })
        };
        let operations =
            actions().filter(|action| matches!(action, Action::Command(_, ActorCommand::Operation(_)))).count();
        (operations, actions().filter(|action| !steps::is_recovery_action(action)).count() - operations)
    }

    /// Formats the script with the events of `trace` as comments and its significant changes as expectations, so that
    /// a later run can report where it first diverges.
    pub fn format_with_trace(&self, trace: &Trace) -> String {
        let mut text = Self::format_header(&self.cluster, &self.simulation_config);
        let mut events =
            trace.simulation.iter().flat_map(|record| &record.events).filter(|candidate| !candidate.is_step).peekable();
        let mut expectations = trace.simulation.iter().flat_map(|record| &record.expectations).peekable();
        for (number, _, step) in self.iter_numbered_steps() {
            let _ = writeln!(text, "{}", step.format_step(&self.cluster));
            for event in events.peeking_take_while(|candidate| candidate.step == number) {
                let _ = writeln!(text, "  # {:.4} s: {}", event.seconds, event.text);
            }
            for (_, condition) in expectations.peeking_take_while(|(step, _)| *step == number) {
                let _ = writeln!(text, "  expect {condition}");
            }
        }
        text
    }
}
