//! The result of `run`.

use super::{CommandReport, SharedTrace, format_steps};
use crate::StopReason;
use crate::cli::output::status::Status;
use crate::cli::view::describe_violation;
use serde_json::json;

/// The verdict on one run of a script.
pub enum ReplayVerdict<'a> {
    /// Every step ran, and no property was violated.
    Valid,
    /// A property was violated.
    Violated {
        /// The property's name, or `panic`.
        property: &'a str,
        /// The step or the time of the violation, as in "at step 3".
        location: String,
    },
    /// A limit ended the run.
    Stopped(StopReason),
    /// The step with this 1-based number diverged from the script.
    Diverged(usize),
}

/// The run of one script.
pub struct ReplaySummary<'a> {
    /// The verdict.
    pub verdict: ReplayVerdict<'a>,
    /// The steps that ran, unless a limit discarded them.
    pub trace: Option<SharedTrace<'a>>,
}

impl<'a> CommandReport<'a> {
    /// Creates the result of running the script in `file`.
    pub fn from_replay(file: &'a str, ReplaySummary { verdict, trace }: ReplaySummary<'a>) -> Self {
        let step_count = trace.as_ref().map(|trace| trace.count_steps());
        let (status, summary) = match verdict {
            ReplayVerdict::Valid => {
                (Status::Valid, format!("no property is violated in its {}", format_steps(step_count.unwrap_or(0))))
            }
            ReplayVerdict::Violated { property, location } => {
                (Status::Invalid, format!("{} {location}", describe_violation(property)))
            }
            ReplayVerdict::Stopped(stop) => (Status::Unknown, stop.to_string()),
            ReplayVerdict::Diverged(step) => {
                (Status::Unknown, format!("the script no longer reproduces at step {step}"))
            }
        };
        let reason = (status == Status::Unknown).then(|| summary.clone());
        CommandReport::new(file, (status, format!("{status}: {summary}")), trace)
            .with_fields(move || json!({ "file": file, "reason": reason, "steps_taken": step_count }))
    }
}
