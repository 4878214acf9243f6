//! The operations of any protocol, with their requests and results.

use crate::fuzz::FaultKind;
use crate::trace::{NoCommand, Script, ScriptError, TraceReport};
use crate::{Finding, Options, Outcome, StopReason, Verdict};
use stateright::Expectation;
use std::time::Duration;

/// The reason why a finding has no trace if the model does not repeat the steps to it.
pub(super) const NOT_REPEATABLE: StopReason = StopReason::Unsupported(
    "steps that do not repeat, as with actions in a `HashSet`'s order or with equal `Debug` text",
);

/// A model or a system of actors, with its properties and its wording.
pub trait Protocol {
    /// Returns the name and the kind of each property.
    fn list_properties(&self) -> Vec<(&'static str, Expectation)>;

    /// Removes the properties whose names `is_kept` rejects.
    fn retain_properties(&mut self, is_kept: &dyn Fn(&str) -> bool);

    /// Sets the number of messages that a search may delay at once.
    fn set_delay_bound(&mut self, messages: usize) -> Result<(), UnsupportedSetting>;

    /// Describes the faults that a search includes.
    fn describe_faults(&self) -> String;

    /// Explores every behaviour within the bounds. A counterexample is a shortest one.
    fn check(&self, options: &Options) -> Outcome<Counterexample>;

    /// Runs random behaviours, and shrinks the first that fails. The result does not depend on the number of threads.
    fn fuzz(&self, request: &FuzzRequest, options: &Options) -> Result<FuzzOutcome, UnsupportedSetting>;

    /// Runs `script` until it violates a property, diverges or ends. The inner error is the limit that stopped it.
    fn replay(&self, script: &Script, options: &Options) -> Result<Result<TraceReport, StopReason>, ScriptError>;
}

/// A setting that does not apply to a protocol. It displays as the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UnsupportedSetting(pub(super) &'static str);

/// A behaviour that violates a property.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Counterexample {
    /// The result of replaying `script`.
    pub trace: TraceReport,
    /// The inputs that reproduce the behaviour.
    pub script: Script,
}

/// The settings of [`Protocol::fuzz`]. The default is 1,000 runs from seed 0.
#[derive(Clone, Debug)]
pub struct FuzzRequest {
    /// The seed of the first run, from which the other runs' seeds are derived.
    pub seed: u64,
    /// The number of runs. If `None`, fuzzing continues until the time limit.
    pub runs: Option<u64>,
    /// Whether a failing run is shrunk.
    pub shrinks: bool,
    /// For actors, the simulated time of each run, instead of the protocol's.
    pub duration: Option<Duration>,
    /// For actors, the kinds of faults, instead of the protocol's.
    pub fault_kinds: Option<Vec<FaultKind<NoCommand>>>,
}

impl Default for FuzzRequest {
    fn default() -> Self {
        FuzzRequest { seed: 0, runs: Some(1000), shrinks: true, duration: None, fault_kinds: None }
    }
}

/// The result of [`Protocol::fuzz`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FuzzOutcome {
    /// Whether every run passed.
    pub verdict: Verdict<Counterexample>,
    /// The number of runs that were checked, including one that failed.
    pub runs: u64,
    /// The seed whose first run is the one that failed.
    pub failing_seed: Option<u64>,
    /// The length and the faults of each run, as a phrase.
    pub run_description: String,
    /// Each `sometimes` property, and whether some run reached it.
    pub witnesses: Vec<(&'static str, bool)>,
    /// The wall-clock duration, without shrinking.
    pub elapsed: Duration,
}

/// Replays `script`, which should lead to `finding`, and returns the verdict with its trace.
pub(super) fn confirm_finding(
    protocol: &impl Protocol,
    finding: Finding,
    mut script: Script,
    options: &Options,
) -> Verdict<Counterexample> {
    let options = Options { memory_limit: options.memory_limit, ..Options::default() };
    match protocol.replay(&script, &options).expect("a generated script is well formed") {
        Ok(trace)
            if trace.divergence.is_none() && (trace.violation.is_some() || matches!(finding, Finding::Goal(_))) =>
        {
            script.property = trace.violation.as_ref().map(|violation| violation.property.clone());
            Verdict::Found(finding, Counterexample { trace, script })
        }
        Ok(_) => Verdict::Untraced(finding, NOT_REPEATABLE),
        Err(stop) => Verdict::Untraced(finding, stop),
    }
}

/// Replaces the script in `outcome` by its counterexample.
pub(super) fn confirm_outcome(
    protocol: &impl Protocol,
    outcome: Outcome<Script>,
    options: &Options,
) -> Outcome<Counterexample> {
    outcome.map_finding(|finding, script| confirm_finding(protocol, finding, script, options))
}
