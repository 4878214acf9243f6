//! The script interpreter, which runs a script's lines on any model.

use super::cycle::{self, CYCLE, REPEAT};
use super::expectation::Expectation;
use crate::liveness::LivenessProperty;
use crate::script::{Divergence, Line, MAX_ENTRIES, ScriptError, Snapshot, SyntaxError, Trace, TraceStep, Violation};
use splitvote_checker::trace::TraceMessage;

use splitvote_checker::liveness::{Liveness, ObservedState};

/// A model that scripts can run on.
pub(crate) trait ScriptModel {
    type Command;
    /// The state on which liveness properties are evaluated.
    type State: PartialEq;

    fn list_properties(&self) -> Vec<&'static str>;
    fn list_witnesses(&self) -> &'static [&'static str];
    fn get_member_snapshots(&self) -> Vec<Snapshot>;
    /// Returns one line of text for each actor that is not a replica set's member.
    fn describe_other_actors(&self) -> Vec<String> {
        Vec::new()
    }
    fn parse_command(&mut self, text: &str) -> Result<Self::Command, SyntaxError>;

    /// Runs `command`, or returns the reason why it is not enabled.
    fn run_command(&mut self, command: &Self::Command) -> Result<StepResult, DisabledStep>;

    fn build_liveness(&self) -> Liveness<Self::State> {
        Liveness::new()
    }
    /// Returns the current state, and the fairness groups that are enabled in it.
    fn observe_state(&self) -> (Self::State, Vec<&'static str>);
    /// Describes why the current state does not satisfy `property`, or returns `None` if it does.
    fn describe_liveness_violation(&self, _property: LivenessProperty) -> Option<String> {
        None
    }
}

/// The reason why a step is not enabled.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DisabledStep {
    /// The action's precondition is false, as the text explains.
    #[error("{0}")]
    Precondition(String),
    #[error("no message is held as {0}")]
    NotHeld(String),
    #[error("another message is already held as {0}")]
    LabelInUse(String),
    /// The step loses or holds its `message` or `reply`, but sends none.
    #[error("no {0} is sent")]
    NotSent(String),
}

/// The result of one step.
#[derive(Default)]
pub(crate) struct StepResult {
    pub text: String,
    pub messages: Vec<TraceMessage>,
    /// `(property, explanation)` of each violated property.
    pub violations: Vec<(&'static str, String)>,
    pub witnesses: Vec<&'static str>,
    /// The step's fairness group.
    pub group: Option<&'static str>,
}

enum Instruction<Command> {
    Run(Command),
    Expect(Expectation),
    Cycle,
    Repeat,
}

/// Returns whether `line` is a step, an expectation or a cycle's marker, and so follows the header.
pub(crate) fn is_step_or_expectation(line: &Line) -> bool {
    ["expect", "deliver", CYCLE, REPEAT].contains(&line.split_keyword().0) || line.begins_with_actor()
}

pub(crate) fn run_script<S: ScriptModel>(mut model: S, lines: &[Line]) -> Result<Trace, ScriptError> {
    let instructions = parse_instructions(&mut model, lines)?;
    let mut trace = Trace { initial_members: model.get_member_snapshots(), ..Trace::default() };
    let mut violations: Vec<Violation> = Vec::new();
    let (has_cycle, mut behaviour) = (cycle::validate_cycle(lines)?, Vec::new());
    let observe_state = |model: &S, group: Option<&'static str>| {
        let (state, enabled_groups) = has_cycle.then(|| model.observe_state())?;
        Some(ObservedState { state, taken_groups: Vec::from_iter(group), enabled_groups })
    };
    behaviour.extend(observe_state(&model, None));
    for (line, instruction) in lines.iter().zip(&instructions) {
        let step = trace.steps.len() + usize::from(matches!(instruction, Instruction::Run(_)));
        let diverge = |message| Divergence { step, line: line.number, cause: message };
        let result = match instruction {
            Instruction::Expect(expectation) => {
                let members = trace.steps.last().map_or(&trace.initial_members, |trace_step| &trace_step.members);
                let mismatch = expectation.describe_mismatch(members, &violations, &trace.witnesses);
                trace.departure = trace.departure.or(mismatch.map(diverge));
                continue;
            }
            Instruction::Cycle => {
                trace.cycle_start = Some(step);
                continue;
            }
            Instruction::Repeat => {
                let start = trace.cycle_start.expect("`cycle` precedes `repeat`");
                let describe = |property| model.describe_liveness_violation(property);
                match cycle::find_violations(&model.build_liveness(), &behaviour, start, describe) {
                    Ok(found) => violations.extend(found),
                    Err(error) => drop(trace.departure.get_or_insert(diverge(error.to_string()))),
                }
                continue;
            }
            Instruction::Run(command) => match model.run_command(command) {
                Ok(result) => result,
                Err(message) => {
                    trace.departure.get_or_insert(diverge(format!("`{}` is not enabled: {message}", line.text)));
                    break;
                }
            },
        };
        behaviour.extend(observe_state(&model, result.group));
        let members = model.get_member_snapshots();
        if members.iter().any(|member| member.oplog.len() > MAX_ENTRIES) {
            return Err(line.build_error(format!("a script's oplogs must have at most {MAX_ENTRIES} entries")));
        }
        trace.steps.push(TraceStep {
            command: line.text.clone(),
            text: result.text,
            members,
            messages: result.messages,
            other_actors: model.describe_other_actors(),
            has_rollback: result.witnesses.contains(&"rollback"),
        });
        for (property, explanation) in result.violations {
            if violations.iter().all(|known| known.property != property) {
                violations.push(Violation { property, step, explanation, cycle_start: None });
            }
        }
        trace.witnesses.extend(result.witnesses);
        trace.witnesses.sort_unstable();
        trace.witnesses.dedup();
    }
    let expected = instructions.iter().rev().find_map(|instruction| match instruction {
        Instruction::Expect(Expectation::Violation(name)) => {
            violations.iter().find(|violation| violation.property == name)
        }
        _ => None,
    });
    trace.step_count = trace.steps.len();
    trace.final_actor_states = model.describe_other_actors();
    trace.violation = expected.or(violations.first()).cloned();
    Ok(trace)
}

/// Parses all `lines` before any is run, so that an earlier divergence cannot hide a syntax error.
fn parse_instructions<S: ScriptModel>(
    model: &mut S,
    lines: &[Line],
) -> Result<Vec<Instruction<S::Command>>, ScriptError> {
    let (members, liveness_properties) = (model.get_member_snapshots().len(), model.build_liveness().list_properties());
    let properties = [model.list_properties(), liveness_properties.clone()].concat();
    let instructions = lines.iter().map(|line| {
        let instruction = match line.split_keyword() {
            ("expect", rest) => {
                Expectation::parse(rest, members, &properties, model.list_witnesses()).map(Instruction::Expect)
            }
            (CYCLE | REPEAT, _) if liveness_properties.is_empty() => Err(SyntaxError::Grammar(
                "a cycle needs liveness properties, and this model has none with these settings".into(),
            )),
            (CYCLE, _) => Ok(Instruction::Cycle),
            (REPEAT, _) => Ok(Instruction::Repeat),
            _ if is_step_or_expectation(line) => model.parse_command(&line.text).map(Instruction::Run),
            (token, _) => Err(SyntaxError::Grammar(format!(
                "{token:?} does not begin a step or an expectation; settings must precede the first step"
            ))),
        };
        instruction.map_err(|error| line.build_error(error))
    });
    instructions.collect()
}
