//! The saved form of a counterexample, and the matching of its steps with a model's.

use super::Divergence;
use super::debug_text::normalize_text;
use crate::fuzz::Plan;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Debug};

/// The value of a script's `format` field.
const FORMAT: &str = "splitvote protocol script 1";

/// The maximum number of enabled steps that a divergence lists.
const MAX_LISTED_STEPS: usize = 8;

/// The command type of a plan that has no commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoCommand {}

/// The inputs that reproduce one behaviour. It displays as its plan, or as its steps if it has no plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Script {
    format: String,
    /// The command-line options that built the model.
    pub arguments: Vec<String>,
    /// The property that the behaviour violated when it was saved.
    pub property: Option<String>,
    /// The index of the model's initial state.
    pub initial_state: usize,
    /// The latencies, random values and faults of a simulated run, which determine all of its steps.
    pub plan: Option<Plan<NoCommand>>,
    /// The input of each step. With a `plan`, these are its first steps, and serve only to locate a divergence.
    pub steps: Vec<String>,
}

/// The reason why a script cannot be read or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScriptError {
    /// The text is not the JSON of a script. The message has the line.
    #[error("not a script that --save wrote: {0}")]
    Syntax(serde_json::Error),
    /// The script has the given format, which this release lacks.
    #[error("format must be {FORMAT:?}, got {0:?}")]
    Format(String),
    /// The script's plan is malformed, or does not fit the model.
    #[error("the plan cannot be run: {0}")]
    Plan(String),
}

impl Script {
    pub(crate) fn from_steps(steps: Vec<String>) -> Self {
        Script { format: FORMAT.into(), arguments: Vec::new(), property: None, initial_state: 0, plan: None, steps }
    }

    /// Parses the `text` that [`to_json`](Self::to_json) returns.
    pub fn parse(text: &str) -> Result<Self, ScriptError> {
        #[derive(Deserialize)]
        struct Header {
            format: String,
        }
        let Header { format } = serde_json::from_str(text).map_err(ScriptError::Syntax)?;
        if format == FORMAT {
            serde_json::from_str(text).map_err(ScriptError::Syntax)
        } else {
            Err(ScriptError::Format(format))
        }
    }

    /// Returns the text of the script's file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a script has only string keys") + "\n"
    }
}

impl fmt::Display for Script {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.plan {
            Some(plan) => write!(formatter, "{plan}"),
            None => formatter.write_str(&self.steps.join("\n")),
        }
    }
}

/// The name of a step in a script: a fixed prefix, and the `Debug` text of a value.
pub(crate) struct StepName {
    prefix: String,
    value: String,
}

impl StepName {
    pub fn new(prefix: String, value: Option<&dyn Debug>) -> Self {
        StepName { prefix, value: value.map(|value| format!("{value:?}")).unwrap_or_default() }
    }

    /// Returns whether this is the `saved` step, except for fields that have been added since.
    pub fn matches_step(&self, saved: &str) -> bool {
        let has_field = |name: &str| saved.contains(&format!(" {name}: "));
        saved.strip_prefix(&self.prefix).is_some_and(|value| value == normalize_text(&self.value, &has_field, 0))
    }
}

impl fmt::Display for StepName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.prefix, normalize_text(&self.value, &|_| true, 0))
    }
}

/// Returns the index of the `saved` step, whose number is `step`, among the `enabled` steps.
pub(crate) fn find_step(saved: &str, step: usize, enabled: &[StepName]) -> Result<usize, Divergence> {
    let matching = enabled.iter().positions(|name| name.matches_step(saved)).collect_vec();
    let exact = matching.iter().find(|&&index| enabled[index].to_string() == saved);
    exact.or(matching.first()).copied().ok_or_else(|| {
        let count_shared = |name: &String| name.bytes().zip(saved.bytes()).take_while(|(a, b)| a == b).count();
        let nearest = enabled
            .iter()
            .map(StepName::to_string)
            .unique()
            .sorted_by_key(|name| std::cmp::Reverse(count_shared(name)));
        let cause = match nearest.take(MAX_LISTED_STEPS).join("\n  ") {
            list if list.is_empty() => format!("`{saved}` is not enabled, nor is any other step."),
            list => format!("`{saved}` is not enabled. The most similar enabled steps are:\n  {list}"),
        };
        Divergence { step, cause }
    })
}
