//! The part of a trace that only a timed script has: its events, timelines and client history.

use crate::simulation::{MemberSnapshot, TimelineEntry};
use serde::Serialize;
use splitvote_checker::simulation::Micros;
use splitvote_histories::{Anomaly, Recorder, Report};

/// The data that the simulation of a timed script recorded.
#[derive(Debug)]
#[non_exhaustive]
pub struct SimulationRecord {
    /// The steps and the events that followed them, in order.
    pub events: Vec<TraceEvent>,
    /// The members' states at the end of the run.
    pub members: Vec<MemberSnapshot>,
    /// The number of clients.
    pub clients: usize,
    /// Each member's timeline, if events were recorded.
    pub timelines: Vec<Vec<TimelineEntry>>,
    /// The time at which the run ended.
    pub ended_at: Micros,
    /// The clients' history.
    pub recorder: Recorder,
    /// The analyser's report on the history, unless an invariant violation ended the run first.
    pub report: Option<Report>,
    /// If the history violates a property, its anomalies as checked against the oplog. The first one shows the
    /// violation.
    pub anomalies: Vec<Anomaly>,
    /// `(step_number, condition)` for each condition that became true in that step, in a script's syntax.
    pub(super) expectations: Vec<(usize, String)>,
}

/// One event of a simulation.
#[derive(Clone, Debug, Serialize)]
pub struct TraceEvent {
    /// The simulated time of the event, unaffected by clock faults.
    pub seconds: f64,
    /// The 1-based number of the step that was running.
    pub step: usize,
    /// Whether the event is the step itself, and not a consequence of it.
    pub is_step: bool,
    /// A one-sentence description of the event.
    pub text: String,
    /// The index of the member whose milestone the event is, if it is one.
    #[serde(skip)]
    pub milestone: Option<(usize, Milestone)>,
}

/// A kind of event that a report highlights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Milestone {
    /// A member becomes primary.
    Election,
    /// A primary advances its commit point.
    Commit,
    /// A member rolls back entries.
    Rollback,
}
