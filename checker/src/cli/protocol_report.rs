//! Builds the result of `check`, `fuzz` or `run` on a [`Protocol`], with the default wording of traces.

use super::html;
use super::report::{CampaignFailure, CampaignSummary, CommandReport, ReplaySummary, ReplayVerdict};
use super::report::{SearchSummary, SharedTrace, TraceView};
use super::view::{LabelledLine, describe_witnesses, format_count};
use crate::protocol::{Counterexample, FuzzOutcome, Protocol};
use crate::trace::{Script, TraceReport};
use crate::{Options, Outcome, StopReason, Verdict};
use itertools::Itertools;
use maud::Html;
use serde_json::{Value, json};
use stateright::Expectation;
use std::rc::Rc;

impl TraceView for &TraceReport {
    fn count_steps(&self) -> usize {
        TraceReport::count_steps(self)
    }

    fn get_violated_property(&self) -> Option<&str> {
        self.violation.as_ref().map(|violation| violation.property.as_str())
    }

    fn serialize_violation(&self) -> Value {
        self.violation.as_ref().map_or(Value::Null, |violation| {
            json!({
                "property": violation.property, "explanation": violation.explanation, "actors": self.actors,
                "initial_states": self.initial_states, "omitted_step_count": self.omitted_step_count, "steps": self.steps,
            })
        })
    }

    fn render_text(&self) -> String {
        self.to_string()
    }

    fn render_figures(&self) -> Html {
        html::render_trace(self)
    }

    fn get_history(&self) -> Option<&str> {
        self.history.as_deref()
    }
}

fn view_trace(trace: &TraceReport) -> SharedTrace<'_> {
    Rc::new(trace)
}

fn list_property_names(protocol: &impl Protocol, expectation: Expectation) -> Vec<&'static str> {
    protocol.list_properties().into_iter().filter(|(_, other)| *other == expectation).map(|(name, _)| name).collect()
}

/// Returns a line with `label` and `names`, unless there are no names.
fn describe_names(label: &'static str, names: &[&str], suffix: &str) -> Option<LabelledLine> {
    (!names.is_empty()).then(|| (label, names.join(", ") + suffix))
}

/// Completes the `report` of a search or a campaign with that `verdict` and those `witnesses`. A pass becomes unknown
/// if it has checked nothing, or has not reached a `sometimes` property.
fn complete_report<'a>(
    mut report: CommandReport<'a>,
    (protocol, arguments): (&impl Protocol, &'a [String]),
    verdict: &'a Verdict<Counterexample>,
    witnesses: &[(&'static str, bool)],
) -> CommandReport<'a> {
    match verdict {
        Verdict::Found(_, counterexample) => report.with_script(move || {
            let mut script = counterexample.script.clone();
            script.arguments = arguments.into();
            Some(script.to_json())
        }),
        Verdict::Untraced(..) => report,
        Verdict::Valid | Verdict::Unknown(_) => {
            let unchecked = list_property_names(protocol, Expectation::Eventually);
            report.scope.extend(describe_names("not checked", &unchecked, "; --property selects the others"));
            let unreached = witnesses.iter().filter(|(_, is_reached)| !is_reached).map(|(name, _)| name).join(", ");
            report
                .with_unknown_reason(
                    (!unreached.is_empty()).then(|| format!("no violation, but never reached: {unreached}")),
                )
                .with_unknown_reason(
                    protocol.list_properties().is_empty().then(|| "there is no property to check".into()),
                )
        }
    }
}

/// Builds the result of a search. `arguments` are the model's options, which a saved script records.
pub(super) fn build_check_report<'a>(
    title: &str,
    (protocol, arguments): (&impl Protocol, &'a [String]),
    outcome: &'a Outcome<Counterexample>,
    options: &Options,
) -> CommandReport<'a> {
    let delayed = outcome
        .delayed
        .map(|count| format!("up to {} at once", format_count(count as u64, "delayed message", "delayed messages")));
    let bounds = delayed.into_iter().chain([protocol.describe_faults()]).join("; ");
    let invariants = list_property_names(protocol, Expectation::Always);
    let summary = SearchSummary::from_outcome(outcome, invariants, bounds, options.thread_count());
    let report = CommandReport::from_searches(title, summary, |found| view_trace(&found.trace))
        .with_fields(|| json!({ "bounds": { "delayed": outcome.delayed, "max_depth": outcome.max_depth } }));
    complete_report(report, (protocol, arguments), &outcome.verdict, &outcome.witnesses)
}

/// Builds the result of the campaign that started from `seed`.
pub(super) fn build_fuzz_report<'a>(
    title: &str,
    (protocol, arguments): (&impl Protocol, &'a [String]),
    outcome: &'a FuzzOutcome,
    seed: u64,
) -> CommandReport<'a> {
    let (finding, found, stop) = match &outcome.verdict {
        Verdict::Valid => (None, None, None),
        Verdict::Unknown(stop) => (None, None, Some(*stop)),
        Verdict::Untraced(finding, stop) => (Some(finding), None, Some(*stop)),
        Verdict::Found(finding, counterexample) => (Some(finding), Some(counterexample), None),
    };
    let (runs, seconds) = (format_count(outcome.runs, "run", "runs"), outcome.elapsed.as_secs_f64());
    let mut description = vec![
        ("each run", outcome.run_description.clone()),
        ("fuzzed", format!("{runs} in {seconds:.2} s, with --seed {seed}")),
    ];
    if stop == Some(StopReason::NoFaultOverlap) {
        let hint = "no state changed during a fault; start the actors' work from timers, so that it lasts";
        description.push(("hint", hint.into()));
    }
    let invariants = list_property_names(protocol, Expectation::Always);
    let failure = finding.map(|finding| CampaignFailure {
        property: found
            .and_then(|found| found.trace.violation.as_ref())
            .map_or(finding.name(), |found| &found.property),
        run_number: outcome.runs,
        seed: outcome.failing_seed,
        trace: found.map(|found| view_trace(&found.trace)),
    });
    let summary = CampaignSummary {
        seed,
        runs: outcome.runs,
        seconds,
        witnesses: outcome.witnesses.clone(),
        failure,
        reason: stop.map(|stop| stop.to_string()),
        description,
        coverage: describe_names("checked", &invariants, "")
            .into_iter()
            .chain(describe_witnesses(&outcome.witnesses))
            .collect(),
    };
    let plan = found.and_then(|found| found.script.plan.as_ref());
    let report = CommandReport::from_campaign(title, summary)
        .with_fields(move || json!({ "properties": invariants, "failing_seed": outcome.failing_seed, "plan": plan }));
    complete_report(report, (protocol, arguments), &outcome.verdict, &outcome.witnesses)
}

/// Builds the result of replaying `script` from `file`.
pub(super) fn build_replay_report<'a>(
    file: &'a str,
    protocol: &impl Protocol,
    script: &Script,
    result: &'a Result<TraceReport, StopReason>,
) -> CommandReport<'a> {
    let verdict = match result {
        Err(stop) => ReplayVerdict::Stopped(*stop),
        Ok(trace @ TraceReport { violation: Some(violation), .. }) => ReplayVerdict::Violated {
            property: &violation.property,
            location: format!("at step {}", trace.count_steps()),
        },
        Ok(TraceReport { divergence: Some(divergence), .. }) => ReplayVerdict::Diverged(divergence.step),
        Ok(_) => ReplayVerdict::Valid,
    };
    let (trace, invariants) = (result.as_ref().ok(), list_property_names(protocol, Expectation::Always));
    let is_checked = script.property.as_deref().is_none_or(|name| name == "panic" || invariants.contains(&name));
    let mut scope = Vec::new();
    if !matches!(verdict, ReplayVerdict::Violated { .. }) {
        scope.extend(script.property.clone().map(|name| ("saved for", name)));
        scope.extend(describe_names("checked", &invariants, ""));
    }
    let departure = trace.and_then(|trace| trace.divergence.as_ref());
    CommandReport::from_replay(file, ReplaySummary { verdict, trace: trace.map(view_trace) })
        .with_settings(scope)
        .with_fields(move || json!({ "properties": invariants, "witnesses": {}, "departure": departure }))
        .with_unknown_reason((!is_checked).then(|| "the property that the script violated is not checked".into()))
}
