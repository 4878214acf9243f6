//! The execution trace of a script, as data for a terminal, JSON or a test.

use super::simulation_record::SimulationRecord;
use crate::replica_set::{ConfigSnapshot, MemberRole};
use serde::Serialize;
use splitvote_checker::StopReason;
use splitvote_checker::trace::TraceMessage;

/// The execution trace of a script of any model.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Trace {
    /// The number of steps that were run.
    pub step_count: usize,
    /// The members before the first of `steps`.
    pub initial_members: Vec<Snapshot>,
    /// The steps of an untimed script. A timed script's steps are among the events of `simulation`.
    pub steps: Vec<TraceStep>,
    /// The number of steps before the script's `cycle` line, if the run reached one.
    pub cycle_start: Option<usize>,
    /// A line for the final state of each shard or config server that is modelled as a single node.
    pub final_actor_states: Vec<String>,
    /// The events, timelines and client history of a timed script.
    pub simulation: Option<SimulationRecord>,
    /// The violation that the script expects, if it happened; otherwise the first.
    pub violation: Option<Violation>,
    /// The witnesses that were reached.
    pub witnesses: Vec<&'static str>,
    /// The first divergence of the run from the script, if any.
    pub departure: Option<Divergence>,
    /// The limit that ended the run before it had a verdict.
    pub stop: Option<StopReason>,
}

/// The verdict on one run of a script.
#[derive(Clone, Copy, Debug)]
pub enum TraceVerdict<'a> {
    /// Every step ran as the script expects, and no property was violated.
    Valid,
    /// A property was violated, whether or not the script expects that.
    Violated(&'a Violation),
    /// A limit ended the run, so the verdict is unknown.
    Stopped(StopReason),
    /// The run diverged from the script without a violation, so the verdict is unknown.
    Diverged(&'a Divergence),
}

impl Trace {
    /// Returns the verdict. A violation takes precedence over a limit, and a limit over a divergence.
    pub fn get_verdict(&self) -> TraceVerdict<'_> {
        match (&self.violation, self.stop, &self.departure) {
            (Some(violation), ..) => TraceVerdict::Violated(violation),
            (None, Some(stop), _) => TraceVerdict::Stopped(stop),
            (None, None, Some(divergence)) => TraceVerdict::Diverged(divergence),
            (None, None, None) => TraceVerdict::Valid,
        }
    }

    /// Returns whether the run has no violation and its client history has no observation that could have failed the
    /// check.
    pub fn history_lacks_evidence(&self) -> bool {
        let report = self.simulation.as_ref().and_then(|record| record.report.as_ref());
        self.violation.is_none() && report.is_some_and(|report| report.lacks_evidence())
    }
}

/// A trace, with the text of a script that reproduces it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Counterexample {
    /// The result of running `script`.
    pub trace: Trace,
    /// The script's text, with comments and expectations.
    pub script: String,
}

/// One step of a trace.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TraceStep {
    /// The step's text in the script.
    pub command: String,
    /// A one-sentence description of the step.
    pub text: String,
    /// The members' states after the step.
    pub members: Vec<Snapshot>,
    /// The messages that were delivered, lost or delayed in the step, in order.
    pub messages: Vec<TraceMessage>,
    /// The state after the step of each actor that is not a replica set's member, as one line.
    #[serde(skip)]
    pub other_actors: Vec<String>,
    /// Whether a member rolled back entries in the step.
    #[serde(skip)]
    pub has_rollback: bool,
}

/// The displayed state of one member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The member's role.
    pub role: MemberRole,
    /// The member's term.
    pub term: u32,
    /// The term of each oplog entry.
    pub oplog: Vec<u32>,
    /// The number of journaled entries.
    pub journaled: u32,
    /// The index of the member's commit point.
    pub committed: u32,
    /// The index of the oldest stored entry, if that is not entry 1. `oplog` includes the terms of the earlier ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_entry: Option<u32>,
    /// The member's config, if configs can change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<ConfigSnapshot>,
}

/// A property that did not hold, or a panic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The property's name, or `panic`.
    pub property: &'static str,
    /// The 1-based step after which the property first failed.
    pub step: usize,
    /// A description of the violation.
    pub explanation: String,
    /// For a liveness property, the 0-based index of the step that follows the last one. If that is the number of steps,
    /// the last state lasts forever.
    pub cycle_start: Option<usize>,
}

/// A step that was not enabled, or an expectation that was not met.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// The 1-based step, or 0 before the first step.
    pub step: usize,
    /// The line number in the script.
    pub line: usize,
    /// A description of the divergence.
    pub cause: String,
}
