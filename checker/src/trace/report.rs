//! The steps of one behaviour, as data for a terminal, JSON or HTML.

use super::FieldChange;
use crate::simulation::{Micros, to_seconds};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The maximum number of steps, from the end, that the text of a trace shows.
const MAX_DISPLAYED_STEPS: usize = 200;

/// One behaviour of a model. It displays as a table of its steps, the final states, and its violation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TraceReport {
    /// The names of the actors. A model without actors has one name.
    pub actors: Vec<String>,
    /// Each actor's state before the first of `steps`.
    pub initial_states: Vec<String>,
    /// The number of steps of a long simulation that precede `steps`, and are not kept.
    pub omitted_step_count: usize,
    /// The steps, each of which is one handler call, one action of a model, or one fault.
    pub steps: Vec<TraceStep>,
    /// The property that the last step violates, if any.
    pub violation: Option<Violation>,
    /// The step at which a script stopped matching the model, if any.
    pub divergence: Option<Divergence>,
    /// The clients' history as JSON lines, if the observer records one.
    pub history: Option<String>,
}

/// One step of a trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TraceStep {
    /// The simulated time, if the trace is from a simulation.
    #[serde(rename = "microseconds", default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Micros>,
    /// The index of the actor that takes the step, or `None` for a step of the network or a fault.
    pub actor: Option<usize>,
    /// A description of the step's input.
    pub input: String,
    /// The message that the step delivers.
    pub received: Option<TraceMessage>,
    /// The messages that the actor sends.
    pub messages: Vec<TraceMessage>,
    /// The events that the actor sends to the observer.
    pub events: Vec<String>,
    /// The fields of the actor's state that change.
    pub changes: Vec<FieldChange>,
    /// The actor's state after the step, if it changes.
    pub state: Option<String>,
}

/// One message of a trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceMessage {
    /// The sender's name.
    pub from: String,
    /// The recipient's name.
    pub to: String,
    /// A description of the message.
    pub text: String,
    /// Whether the message is delivered.
    pub arrives: bool,
}

/// A property that does not hold, or a panic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violation {
    /// The property's name, or `panic`.
    pub property: String,
    /// A description of the violation.
    pub explanation: String,
}

/// A step of a script that the model no longer has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Divergence {
    /// The 1-based number of the step.
    pub step: usize,
    /// The script's step, and what the model has instead.
    pub cause: String,
}

impl TraceStep {
    /// Describes the step's messages, events and changes, one in each item.
    pub fn describe_effects(&self) -> Vec<String> {
        let mut recipients = IndexMap::<_, Vec<_>>::new();
        for message in &self.messages {
            let remark = if message.arrives { "" } else { " (not delivered)" };
            recipients.entry(&message.text).or_default().push(format!("{}{remark}", message.to));
        }
        let messages = recipients.iter().map(|(text, recipients)| format!("sends {text} to {}", recipients.join(", ")));
        let events = self.events.iter().map(|event| format!("reports {event}"));
        self.changes.iter().map(FieldChange::to_string).chain(messages).chain(events).collect()
    }
}

impl TraceReport {
    /// Returns the number of steps, including the omitted ones.
    pub fn count_steps(&self) -> usize {
        self.omitted_step_count + self.steps.len()
    }

    /// Returns each actor's state after the first `step_count` of `steps`.
    pub fn get_states_after(&self, step_count: usize) -> Vec<&str> {
        let mut states = self.initial_states.iter().map(String::as_str).collect_vec();
        for (actor, state) in self.steps[..step_count].iter().filter_map(|step| step.actor.zip(step.state.as_ref())) {
            states[actor] = state;
        }
        states
    }
}

impl fmt::Display for TraceReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.actors.iter().map(|name| name.chars().count()).fold("actor".len(), usize::max);
        let has_times = self.steps.iter().any(|step| step.time.is_some());
        let mut write_row = |[number, time, actor, text]: [&str; 4]| {
            let time = if has_times { format!("{time:>10}  ") } else { String::new() };
            writeln!(formatter, "{number:>5}  {time}{actor:width$}  {text}")
        };
        write_row(["step", "seconds", "actor", "what happens"])?;
        let first = self.steps.len().saturating_sub(MAX_DISPLAYED_STEPS);
        if self.omitted_step_count + first > 0 {
            write_row(["", "", "", &format!("({} earlier steps are omitted)", self.omitted_step_count + first)])?;
        }
        for (step, number) in self.steps.iter().zip(self.omitted_step_count + 1..).skip(first) {
            let time = step.time.map(|time| format!("{:.6}", to_seconds(time))).unwrap_or_default();
            write_row([&number.to_string(), &time, step.actor.map_or("", |actor| &self.actors[actor]), &step.input])?;
            step.describe_effects().iter().try_for_each(|effect| write_row(["", "", "", &format!("  {effect}")]))?;
        }
        write!(formatter, "\nThe states now:")?;
        for (name, state) in self.actors.iter().zip(self.get_states_after(self.steps.len())) {
            write!(formatter, "\n  {name:width$}  {state}")?;
        }
        if let Some(Divergence { step, cause }) = &self.divergence {
            write!(formatter, "\n\nStep {step} diverges from the script: {cause}")?;
        }
        self.violation.iter().try_for_each(|violation| write!(formatter, "\n\n{}", violation.explanation))
    }
}
