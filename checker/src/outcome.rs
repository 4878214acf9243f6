//! The result types of a search.

use crate::CheckpointError;
use indexmap::IndexMap;
use std::fmt;
use std::time::Duration;

/// The result of a search. `T` is the type of its traces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// Whether the properties hold.
    pub verdict: Verdict<T>,
    /// The number of distinct states found. Symmetric states count once.
    pub states: u64,
    /// The number of steps up to which every behaviour was checked, or `None` if the search does not track depth.
    pub depth: Option<usize>,
    /// For a system of actors, the number of messages that could be delayed at once. A pass covers no more.
    pub delayed: Option<usize>,
    /// The [maximum depth](crate::Options::max_depth) that the search had. A pass covers no longer behaviour.
    pub max_depth: Option<usize>,
    /// Each `sometimes` property, and whether it was reached.
    pub witnesses: Vec<(&'static str, bool)>,
    /// Each `always` property, and whether the search exercised it. Empty until
    /// [`with_coverage`](Self::with_coverage) fills it in.
    pub coverage: Vec<(&'static str, bool)>,
    /// The search's wall-clock duration.
    pub elapsed: Duration,
    /// The number of `states` that the search's checkpoint already had.
    pub resumed_states: u64,
    /// The cause of [`StopReason::CheckpointFailed`].
    pub checkpoint_error: Option<CheckpointError>,
}

/// The verdict of a search. `T` is the type of its traces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict<T> {
    /// Every reachable state was checked, and all properties hold.
    Valid,
    /// The search ended at a finding, which the trace leads to.
    Found(Finding, T),
    /// The finding is certain, but a limit stopped the second search that builds its trace. This happens only after
    /// a reduced search, with one delayed message or a lazy timer.
    Untraced(Finding, StopReason),
    /// The search stopped before it reached a verdict.
    Unknown(StopReason),
}

/// The violation, panic or goal at the end of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The named `always` or temporal property does not hold.
    Violation(&'static str),
    /// The model panicked with the given message.
    Panic(String),
    /// The [goal](crate::Options::goal) was reached.
    Goal(&'static str),
}

/// The reason why a search stopped without a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The time limit expired.
    TimeLimit,
    /// Continuing would have exceeded the memory limit.
    MemoryLimit,
    /// The caller set the interrupt flag.
    Interrupted,
    /// The checkpoint could not be resumed or saved.
    CheckpointFailed,
    /// The model has no initial state inside its boundary, so nothing was checked.
    NoInitialState,
    /// Every run passed, but no fault overlapped any activity of the actors.
    NoFaultOverlap,
    /// The model needs the named feature, which this engine does not support.
    Unsupported(&'static str),
}

/// A path through a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace<State, Action> {
    /// The initial state, then the state after each action. An action that panicked has no resulting state.
    pub states: Vec<State>,
    /// The actions, in order.
    pub actions: Vec<Action>,
}

impl<T> Outcome<T> {
    /// Returns an upper bound on the probability that two states shared a 64-bit fingerprint, so that one of them was
    /// never checked.
    pub fn estimate_collision_probability(&self) -> f64 {
        let states = self.states as f64;
        states * states / 2f64.powi(65)
    }

    /// Returns the `sometimes` properties that no state satisfied. A valid verdict does not include them.
    pub fn list_unreached_witnesses(&self) -> Vec<&'static str> {
        self.witnesses.iter().filter(|(_, is_reached)| !is_reached).map(|&(name, _)| name).collect()
    }

    /// Converts the trace, if there is one.
    pub fn map_trace<U>(self, convert: impl FnOnce(&Finding, T) -> U) -> Outcome<U> {
        self.map_finding(|finding, trace| {
            let trace = convert(&finding, trace);
            Verdict::Found(finding, trace)
        })
    }

    /// Replaces a finding and its trace by the verdict that `convert` returns.
    pub(crate) fn map_finding<U>(self, convert: impl FnOnce(Finding, T) -> Verdict<U>) -> Outcome<U> {
        let verdict = match self.verdict {
            Verdict::Valid => Verdict::Valid,
            Verdict::Unknown(stop) => Verdict::Unknown(stop),
            Verdict::Untraced(finding, stop) => Verdict::Untraced(finding, stop),
            Verdict::Found(finding, trace) => convert(finding, trace),
        };
        let Outcome {
            states,
            depth,
            witnesses,
            coverage,
            elapsed,
            resumed_states,
            checkpoint_error,
            delayed,
            max_depth,
            ..
        } = self;
        Outcome {
            verdict,
            states,
            depth,
            delayed,
            max_depth,
            witnesses,
            coverage,
            elapsed,
            resumed_states,
            checkpoint_error,
        }
    }

    /// Records which properties the search exercised. Each of `requirements` is a property and the
    /// witnesses without which no state could have violated it. A violated property counts as exercised.
    pub fn with_coverage<W: IntoIterator<Item: Into<&'static str>>>(
        self,
        requirements: impl IntoIterator<Item = (&'static str, W)>,
    ) -> Self {
        let finding = match &self.verdict {
            Verdict::Found(finding, _) | Verdict::Untraced(finding, _) => Some(finding),
            Verdict::Valid | Verdict::Unknown(_) => None,
        };
        let coverage = requirements.into_iter().map(|(property, witnesses)| {
            let is_reached = witnesses.into_iter().all(|witness| self.witnesses.contains(&(witness.into(), true)));
            (property, is_reached || finding == Some(&Finding::Violation(property)))
        });
        Outcome { coverage: coverage.collect(), ..self }
    }

    /// Creates the outcome of a search that could not start because of `reason`.
    pub(crate) fn from_stop_reason(reason: StopReason) -> Self {
        Self::from_verdict(Verdict::Unknown(reason))
    }

    /// Creates an outcome with `verdict` and no statistics.
    pub(crate) fn from_verdict(verdict: Verdict<T>) -> Self {
        Outcome {
            verdict,
            states: 0,
            depth: None,
            delayed: None,
            max_depth: None,
            witnesses: Vec::new(),
            coverage: Vec::new(),
            elapsed: Duration::ZERO,
            resumed_states: 0,
            checkpoint_error: None,
        }
    }
}

/// Returns the properties that some of `outcomes` checked and none exercised. A passing verdict is no evidence that
/// those properties hold.
pub fn list_unexercised_properties<'a, T: 'a>(outcomes: impl IntoIterator<Item = &'a Outcome<T>>) -> Vec<&'static str> {
    let mut coverage = IndexMap::<_, bool>::new();
    for &(property, is_exercised) in outcomes.into_iter().flat_map(|outcome| &outcome.coverage) {
        *coverage.entry(property).or_default() |= is_exercised;
    }
    coverage.into_iter().filter(|&(_, is_exercised)| !is_exercised).map(|(property, _)| property).collect()
}

impl Finding {
    /// Returns the property's name, or `panic`.
    pub fn name(&self) -> &'static str {
        match self {
            Finding::Violation(name) | Finding::Goal(name) => name,
            Finding::Panic(_) => "panic",
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            StopReason::TimeLimit => f.write_str("the time limit ran out"),
            StopReason::MemoryLimit => f.write_str("the memory limit was reached"),
            StopReason::Interrupted => f.write_str("the search was interrupted"),
            StopReason::CheckpointFailed => f.write_str("the checkpoint could not be used"),
            StopReason::NoInitialState => f.write_str("the model has no initial state inside its boundary"),
            StopReason::NoFaultOverlap => f.write_str("no fault overlapped any activity of the actors"),
            StopReason::Unsupported(feature) => write!(f, "this engine cannot handle {feature}"),
        }
    }
}
