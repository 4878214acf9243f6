//! Adds the settings, the searches and the fairness assumptions of a built-in model to the result of `check`.

use super::bounds::{describe_bounds, format_table_header, format_table_row};
use super::model_summary::ModelSummary;
use super::trace_view::view_trace;
use itertools::Itertools;
use maud::html;
use serde_json::{Value, json};
use splitvote_checker::cli::{CommandReport, SearchSummary};
use splitvote_checker::liveness::Fairness;
use splitvote_histories::Verdict;
use splitvote_model::Engine;
use splitvote_model::check::{Check, SearchResult};
use splitvote_model::script::Counterexample;
use std::collections::BTreeMap;

const REDUCED_BOUNDS_NOTE: &str = "the default bounds are lower for a cluster of this size; a violation that needs more terms, entries or delayed messages is not found";

/// Returns the names of the groups of actions that have each kind of assumption.
fn group_by_fairness(check: &Check) -> BTreeMap<&'static str, Vec<&'static str>> {
    let get_key = |fairness| match fairness {
        Fairness::Weak => "weak",
        Fairness::Strong => "strong",
        Fairness::Finite => "finite",
    };
    check
        .get_fairness()
        .iter()
        .map(|&(name, fairness)| (get_key(fairness), name))
        .into_group_map()
        .into_iter()
        .collect()
}

fn summarize_searches<'a>(
    check: &'a Check,
    last: &'a SearchResult,
    threads: usize,
) -> SearchSummary<'a, Counterexample> {
    let (search_count, fairness) = (check.get_results().len(), group_by_fairness(check));
    let bounds = match check.get_verdict() {
        Some(Verdict::Valid) if search_count > 1 => "those of the searches above".into(),
        _ => describe_bounds(&last.bounds),
    };
    let assumptions = fairness.iter().rev().map(|(&kind, groups)| match kind {
        "finite" => ("assumed", format!("these eventually stop: {}", groups.join("; "))),
        _ => ("assumed", format!("{kind} fairness for each of: {}", groups.join(", "))),
    });
    SearchSummary {
        last_outcome: &last.outcome,
        search_count,
        bounds: bounds + last.bounds.delayed.map_or("", |_| "; any number of crashes and lost messages"),
        assumptions: assumptions.collect(),
        method: match check.get_engine() {
            Engine::Stateright => ", with stateright's checker",
            _ if fairness.is_empty() => "",
            _ => ", with no symmetry reduction for liveness",
        },
        properties: check.list_properties(),
        unexercised_properties: check.list_unexercised_properties(),
        witnesses: check.list_witnesses(),
        states: check.count_states(),
        resumed_states: check.count_resumed_states(),
        elapsed: check.get_elapsed(),
        threads: if check.checks_safety() { threads } else { 1 },
        collision_chance: check.checks_safety().then(|| check.estimate_collision_probability()),
    }
}

fn build_fields(model: &str, check: &Check, last: &SearchResult) -> Value {
    let searches = check.get_results().iter().map(|result| {
        json!({
            "verdict": result.get_verdict(), "bounds": result.bounds, "properties": result.properties,
            "states": result.outcome.states, "depth": result.outcome.depth, "seconds": result.outcome.elapsed.as_secs_f64(),
        })
    });
    let witness_steps =
        check.get_counterexample().filter(|_| check.get_verdict().is_none()).map(|found| &found.trace.steps);
    let mut fields = json!({
        "model": model,
        "bounds": last.bounds,
        "symmetry": check.uses_symmetry(),
        "engine": check.get_engine().to_string(),
        "rungs": searches.collect_vec(),
        "witness": check.get_requested_witness().map(|name| json!({ "name": name, "steps": witness_steps })),
    });
    if !check.get_fairness().is_empty() {
        fields["fairness"] = json!(group_by_fairness(check));
    }
    fields
}

/// Builds the result of the finished `check`, which searched `model` with `threads` threads.
pub fn build_check_report<'a>(
    model: &'static str,
    summary: &'a ModelSummary,
    check: &'a Check,
    threads: usize,
) -> CommandReport<'a> {
    let last = check.get_results().last().expect("a check that has ended has a result");
    let reduced_note = check.has_reduced_bounds().then(|| ("reduced", REDUCED_BOUNDS_NOTE.into()));
    let mut report =
        CommandReport::from_searches(model, summarize_searches(check, last, threads), |found| view_trace(&found.trace))
            .with_settings(summary.describe_settings().chain(reduced_note))
            .with_fields(move || summary)
            .with_fields(move || build_fields(model, check, last));
    if check.count_searches() > 1 {
        report.figures = html! {
            pre {
                (format_table_header(&summary.description, &last.bounds))
                @for result in check.get_results() { "\n" (format_table_row(result)) }
            }
        };
    }
    match check.get_counterexample() {
        Some(counterexample) => report.with_script(|| Some(counterexample.script.clone())),
        None => report,
    }
}
