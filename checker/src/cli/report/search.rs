//! The result of `check`.

use super::{CommandReport, SharedTrace, format_steps};
use crate::cli::output::status::Status;
use crate::cli::view::{LabelledLine, describe_unexercised, describe_violation, describe_witnesses, format_count};
use crate::{Finding, Outcome, StopReason, Verdict, list_unexercised_properties};
use itertools::Itertools;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

/// The totals of a sequence of searches, which ends at the first that does not pass. `T` is the type of their traces.
pub struct SearchSummary<'a, T> {
    /// The outcome of the last search.
    pub last_outcome: &'a Outcome<T>,
    /// The number of searches that ran.
    pub search_count: usize,
    /// The bounds and the faults as a phrase, without the maximum depth.
    pub bounds: String,
    /// The lines that state the fairness assumptions.
    pub assumptions: Vec<LabelledLine>,
    /// A phrase that follows the number of threads, if the method of the search is unusual.
    pub method: &'static str,
    /// The properties that were checked.
    pub properties: Vec<&'static str>,
    /// Those of `properties` that no state could have violated.
    pub unexercised_properties: Vec<&'static str>,
    /// Each witness, and whether some search reached it.
    pub witnesses: Vec<(&'static str, bool)>,
    /// The number of states.
    pub states: u64,
    /// The number of `states` that came from a checkpoint.
    pub resumed_states: u64,
    /// The wall-clock duration.
    pub elapsed: Duration,
    /// The number of threads.
    pub threads: usize,
    /// An upper bound on the probability that a state was skipped, or `None` if no search stored fingerprints.
    pub collision_chance: Option<f64>,
}

impl<'a, T> SearchSummary<'a, T> {
    /// Summarizes one search of `properties` within `bounds`.
    pub fn from_outcome(
        outcome: &'a Outcome<T>,
        properties: Vec<&'static str>,
        bounds: String,
        threads: usize,
    ) -> Self {
        SearchSummary {
            last_outcome: outcome,
            search_count: 1,
            bounds,
            assumptions: Vec::new(),
            method: "",
            properties,
            unexercised_properties: list_unexercised_properties([outcome]),
            witnesses: outcome.witnesses.clone(),
            states: outcome.states,
            resumed_states: outcome.resumed_states,
            elapsed: outcome.elapsed,
            threads,
            collision_chance: Some(outcome.estimate_collision_probability()),
        }
    }

    fn describe_verdict(&self, trace: Option<&SharedTrace>) -> (Status, String) {
        let describe_finding = |finding: &Finding, detail: String| match finding {
            Finding::Goal(name) => (Status::Valid, format!("{name} is reached{detail}")),
            _ => {
                let property = trace.and_then(|trace| trace.get_violated_property()).unwrap_or(finding.name());
                (Status::Invalid, format!("invalid: {}{detail}", describe_violation(property)))
            }
        };
        match &self.last_outcome.verdict {
            Verdict::Valid if self.search_count > 1 => {
                (Status::Valid, format!("valid in all {} searches", self.search_count))
            }
            Verdict::Valid => (Status::Valid, "valid within these bounds".into()),
            Verdict::Unknown(stop) => (Status::Unknown, format!("unknown: {stop}")),
            Verdict::Untraced(finding, stop) => {
                describe_finding(finding, format!(", but there is no trace, because {stop}"))
            }
            Verdict::Found(finding, _) => {
                describe_finding(finding, format!(" in {}", format_steps(trace.map_or(0, |trace| trace.count_steps()))))
            }
        }
    }

    fn describe_search(&self) -> Vec<LabelledLine> {
        let depth =
            self.last_outcome.max_depth.map(|depth| format!("; only behaviours of up to {}", format_steps(depth)));
        let [states, resumed] = [self.states, self.resumed_states].map(|count| format_count(count, "state", "states"));
        let (seconds, threads) = (self.elapsed.as_secs_f64(), format_count(self.threads as u64, "thread", "threads"));
        let mut lines = vec![("bounds", format!("{}{}", self.bounds, depth.unwrap_or_default()))];
        lines.extend(self.assumptions.clone());
        lines.push(("searched", format!("{states} in {seconds:.2} s on {threads}{}", self.method)));
        lines.extend((self.resumed_states > 0).then(|| ("resumed", format!("{resumed} came from the checkpoint"))));
        lines
    }

    /// Describes the coverage of searches that found nothing.
    fn describe_coverage(&self) -> Vec<LabelledLine> {
        let mut lines = Vec::new();
        if let Verdict::Unknown(StopReason::TimeLimit | StopReason::MemoryLimit | StopReason::Interrupted) =
            self.last_outcome.verdict
        {
            let covered = self.last_outcome.depth.map_or("only part of these bounds".into(), |depth| {
                format!("every behaviour of up to {}; longer ones were not all explored", format_steps(depth))
            });
            lines.push(("covered", covered));
        }
        let exercised = self.properties.iter().filter(|name| !self.unexercised_properties.contains(name)).join(", ");
        lines.extend((!exercised.is_empty()).then_some(("checked", exercised)));
        lines.extend(describe_unexercised(&self.unexercised_properties));
        lines.extend(describe_witnesses(&self.witnesses));
        lines.extend(self.collision_chance.map(|chance| {
            let cause = "states are stored as 64-bit fingerprints";
            ("collisions", format!("{cause}; the probability of a collision is at most {chance:.1e}"))
        }));
        lines
    }
}

impl<'a> CommandReport<'a> {
    /// Creates the result of the searches in `summary`. `view_trace` gives a counterexample its wording.
    pub fn from_searches<T>(
        title: &str,
        summary: SearchSummary<'a, T>,
        view_trace: impl FnOnce(&'a T) -> SharedTrace<'a>,
    ) -> Self {
        let (finding, trace, stop) = match &summary.last_outcome.verdict {
            Verdict::Valid => (None, None, None),
            Verdict::Unknown(stop) => (None, None, Some(stop)),
            Verdict::Untraced(finding, stop) => (Some(finding), None, Some(stop)),
            Verdict::Found(finding, counterexample) => (Some(finding), Some(view_trace(counterexample)), None),
        };
        let mut report = CommandReport::new(title, summary.describe_verdict(trace.as_ref()), trace);
        report.scope = summary.describe_search();
        if finding.is_none() {
            report.scope.extend(summary.describe_coverage());
        }
        let mut fields = json!({
            "reason": stop.map(StopReason::to_string),
            "properties": summary.properties,
            "unexercised_properties": summary.unexercised_properties,
            "witnesses": summary.witnesses.iter().copied().collect::<BTreeMap<_, _>>(),
            "states": summary.states,
            "depth": summary.last_outcome.depth,
            "seconds": summary.elapsed.as_secs_f64(),
            "threads": summary.threads,
            "resumed_states": summary.resumed_states,
            "collision_chance": summary.collision_chance.unwrap_or(0.0),
        });
        match (finding, stop) {
            (Some(Finding::Goal(_)), _) => fields["verdict"] = json!(null),
            (Some(finding), Some(_)) => fields["violation"] = json!({ "property": finding.name(), "steps": [] }),
            _ => {}
        }
        report.with_fields(move || fields.clone())
    }
}
