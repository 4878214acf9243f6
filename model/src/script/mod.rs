//! Scripts: a model's setup and a sequence of steps, as text that people read and edit.
//!
//! A counterexample is a script, and so is a scenario test. Running a script calls the real handlers again, checks
//! every property after each, and records what happened as a [`Trace`]. A script of a simulation is a [`TimedScript`].
//!
//! ```
//! use splitvote_model::script::Script;
//!
//! let script = Script::parse(
//!     "splitvote script 2
//!      model replica-set
//!      members PSS
//!      n1 stand
//!      n1 ask-vote n2
//!      expect n1 primary",
//! )?;
//! let trace = script.play()?;
//! assert!(trace.violation.is_none() && trace.departure.is_none());
//! # Ok::<(), splitvote_model::script::ScriptError>(())
//! ```

mod simulation_record;
mod syntax;
pub mod timed;
mod trace;
mod untimed;

pub use syntax::error::SyntaxError;
pub use syntax::header::ModelSettings;
pub(crate) use syntax::header::{select_variants_or_all, validate_property};
pub use trace::{Counterexample, Divergence, Snapshot, Trace, TraceStep, TraceVerdict, Violation};
pub(crate) use untimed::raft_mongo::build_raft_mongo_script;
pub(crate) use untimed::raft_reconfig::build_raft_reconfig_script;
pub(crate) use untimed::replica_set::{
    build_replica_set_lasso, build_replica_set_script, build_replica_set_system, build_violation_script,
};
pub(crate) use untimed::sharding::{build_sharding_lasso, build_sharding_script};
pub(crate) use untimed::transactions::build_transactions_script;

use itertools::Itertools;
use splitvote_checker::Finding;
use std::fmt::Display;
use timed::{ReplayOptions, TimedScript};
use untimed::actor_steps::ActorRunner;
use untimed::cycle::{CYCLE, REPEAT};

/// The script format version that is written. Every earlier version can still be parsed.
pub const VERSION: u32 = 2;

/// The maximum number of lines, not counting blank lines and comments.
pub const MAX_LINES: usize = 100_000;

/// The maximum oplog length that a script may reach.
pub const MAX_ENTRIES: usize = 100;

const MAGIC: &str = "splitvote script";

/// A model's setup and the steps to run on the model.
#[derive(Clone, Debug)]
pub struct Script {
    /// The model and its settings.
    pub setup: ModelSettings,
    /// The lines that contain steps and expectations.
    lines: Vec<Line>,
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    number: usize,
    /// The line without its comment, and with single spaces.
    text: String,
}

/// An error in a script's text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
#[non_exhaustive]
pub struct ScriptError {
    /// The 1-based line number.
    pub line: usize,
    /// The error message.
    pub message: String,
}

impl Line {
    /// Splits `text` into its non-empty lines, and checks that the first declares a supported version.
    fn parse_all(text: &str) -> Result<Vec<Line>, ScriptError> {
        let lines = text.lines().flat_map(|line| line.split('\r')).zip(1..).map(|(line, number)| {
            let before_comment = line.split_once('#').map_or(line, |(before, _)| before);
            Line { number, text: before_comment.split_whitespace().join(" ") }
        });
        let lines = lines.filter(|line| !line.text.is_empty()).take(MAX_LINES + 1).collect_vec();
        let start = format!("a script must begin with the line `{MAGIC} {VERSION}`");
        let first =
            lines.first().ok_or_else(|| ScriptError { line: 1, message: format!("the file is empty; {start}") })?;
        match first.parse_version() {
            Some(1..=VERSION) => {}
            Some(version) => {
                return Err(
                    first.build_error(format!("the script format must be between 1 and {VERSION}, got {version}"))
                );
            }
            None => return Err(first.build_error(start)),
        }
        if let Some(line) = lines.get(MAX_LINES) {
            return Err(line.build_error(format!("a script must have at most {MAX_LINES} lines")));
        }
        Ok(lines)
    }

    /// Returns the format version, if this is a script's first line.
    fn parse_version(&self) -> Option<u32> {
        self.text.strip_prefix(MAGIC)?.trim().parse().ok()
    }

    fn build_error(&self, message: impl Display) -> ScriptError {
        // The message may quote the line, which can be arbitrarily long.
        ScriptError { line: self.number, message: message.to_string().chars().take(400).collect() }
    }

    /// Returns whether the line's first token is an actor's name, such as `n1`, `s2n1` or `cfg`.
    fn begins_with_actor(&self) -> bool {
        let word = self.split_keyword().0.trim_end_matches(',');
        word == "cfg" || word.strip_prefix(['n', 'c', 's', 'r']).is_some_and(|rest| rest.starts_with(char::is_numeric))
    }

    /// Returns `(first_token, rest)` of the line.
    fn split_keyword(&self) -> (&str, &str) {
        self.text.split_once(' ').unwrap_or((&self.text, ""))
    }
}

/// A timed or an untimed script.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AnyScript {
    /// A script that specifies the members' actions itself.
    Untimed(Script),
    /// A script of a simulation.
    Timed(TimedScript),
}

impl AnyScript {
    /// Parses `text` as a timed or an untimed script, depending on its `model` line.
    pub fn parse(text: &str) -> Result<AnyScript, ScriptError> {
        let lines = Line::parse_all(text)?;
        if timed::has_timed_model(&lines) {
            TimedScript::from_lines(&lines).map(AnyScript::Timed)
        } else {
            Script::from_lines(lines).map(AnyScript::Untimed)
        }
    }

    /// Returns the name of the script's model.
    pub fn get_model_name(&self) -> &'static str {
        match self {
            AnyScript::Untimed(script) => script.setup.get_model_name(),
            AnyScript::Timed(script) => script.get_model_name(),
        }
    }

    /// Runs the steps. Only a timed script uses `options`.
    pub fn run_script(&self, options: &ReplayOptions) -> Result<Trace, ScriptError> {
        match self {
            AnyScript::Untimed(script) => script.play(),
            AnyScript::Timed(script) => Ok(script.run_script(options)),
        }
    }

    /// Runs a script that a search or a campaign generated, and returns its trace and its text.
    ///
    /// # Panics
    ///
    /// If the run diverges from the script, which is a bug in the model.
    pub fn replay_counterexample(&self) -> Counterexample {
        let trace = self.run_script(&ReplayOptions::default()).expect("a generated script is valid");
        self.build_counterexample(trace)
    }

    /// Pairs `trace`, the result of running this generated script, with the script's text.
    pub(crate) fn build_counterexample(&self, trace: Trace) -> Counterexample {
        assert!(trace.departure.is_none(), "a generated script does not replay: {:?}", trace.departure);
        let script = match self {
            AnyScript::Untimed(script) => script.text(&trace),
            AnyScript::Timed(script) => script.format_with_trace(&trace),
        };
        Counterexample { trace, script }
    }
}

impl Script {
    /// Parses the version and setup in `text`. The steps are parsed by [`play`](Self::play).
    pub fn parse(text: &str) -> Result<Script, ScriptError> {
        Script::from_lines(Line::parse_all(text)?)
    }

    fn from_lines(mut lines: Vec<Line>) -> Result<Script, ScriptError> {
        let header = lines[1..].iter().take_while(|line| !untimed::interpreter::is_step_or_expectation(line)).count();
        let steps = lines.split_off(1 + header);
        Ok(Script { setup: ModelSettings::parse(&lines[0], &lines[1..])?, lines: steps })
    }

    /// Runs the steps. Fails only for a line that cannot be parsed or that exceeds a limit; a step whose result
    /// differs from the script is reported as the trace's [`Divergence`].
    pub fn play(&self) -> Result<Trace, ScriptError> {
        match &self.setup {
            ModelSettings::ReplicaSet { settings, properties } => untimed::interpreter::run_script(
                ActorRunner::new(untimed::replica_set::ReplicaSetScriptModel(settings, properties)),
                &self.lines,
            ),
            ModelSettings::Sharding { layout, properties } => untimed::interpreter::run_script(
                ActorRunner::new(untimed::sharding::ShardingScriptModel(layout, properties)),
                &self.lines,
            ),
            ModelSettings::Transactions { layout, properties } => untimed::interpreter::run_script(
                ActorRunner::new(untimed::transactions::TransactionsScriptModel(layout, properties)),
                &self.lines,
            ),
            ModelSettings::RaftReconfig { members, first_config, mutations, properties } => {
                untimed::interpreter::run_script(
                    untimed::raft_reconfig::RaftReconfigScriptModel::new(*members, first_config, mutations, properties),
                    &self.lines,
                )
            }
            ModelSettings::RaftMongo { members, mutations, properties } => untimed::interpreter::run_script(
                untimed::raft_mongo::RaftMongoScriptModel::new(*members, mutations, properties),
                &self.lines,
            ),
        }
    }

    /// Formats the script with `trace`, the result of running it. Each step's description is a comment beside it, and
    /// its significant changes become expectations, so that a later run can report where it first diverges.
    pub fn text(&self, trace: &Trace) -> String {
        let mut text = format!("{MAGIC} {VERSION}\n{}\n", self.setup);
        let width = trace.steps.iter().map(|step| step.command.len()).max().unwrap_or(0);
        let mut before = &trace.initial_members;
        for (index, step) in trace.steps.iter().enumerate() {
            text.extend((trace.cycle_start == Some(index)).then(|| format!("{CYCLE}\n")));
            text += &format!("{:width$}  # {}\n", step.command, step.text);
            text.extend(
                untimed::expectation::collect_expectations(before, &step.members)
                    .map(|expected| format!("  expect {expected}\n")),
            );
            before = &step.members;
        }
        text.extend((trace.cycle_start == Some(trace.steps.len())).then(|| format!("{CYCLE}\n")));
        text.extend(trace.cycle_start.map(|_| format!("{REPEAT}\n")));
        let closing = self.lines.iter().rev().take_while(|line| line.split_keyword().0 == "expect").collect_vec();
        text.extend(closing.iter().rev().map(|line| format!("\n{}\n", line.text)));
        text
    }

    /// Makes the steps from index `cycle_start` repeat forever, in a script from [`Script::from_finding`].
    pub(crate) fn with_cycle(mut self, cycle_start: usize) -> Script {
        self.lines.insert(self.lines.len() - 1, Line { number: 0, text: REPEAT.into() });
        self.lines.insert(cycle_start, Line { number: 0, text: CYCLE.into() });
        self.lines.iter_mut().zip(1..).for_each(|(line, number)| line.number = number);
        self
    }

    /// Builds a script of a search's `steps` that expects `finding`.
    fn from_finding(setup: ModelSettings, steps: impl Iterator<Item = String>, finding: &Finding) -> Script {
        let keyword = if matches!(finding, Finding::Goal(_)) { "witness" } else { "violation" };
        let lines = steps.chain([format!("expect {keyword} {}", finding.name())]);
        Script { setup, lines: lines.zip(1..).map(|(text, number)| Line { number, text }).collect() }
    }
}
