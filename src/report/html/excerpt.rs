//! Renders a few operations of a simulation's history as its clients' lanes.

use super::time_scale::{find_operation_index, truncate_label};
use crate::report::timed_trace::format_client_operation;
use itertools::Itertools;
use maud::{Html, html};
use splitvote_checker::cli::html::lanes::{Bar, Lane};
use splitvote_histories::{Evidence, Operation, Outcome, Value};
use splitvote_model::script::timed::SimulationRecord;
use std::collections::BTreeMap;

/// The maximum number of operations that are not marked.
const MAX_EXCERPT_OPERATIONS: usize = 200;

/// A subset of a history's operations, with the name of each one's client.
pub struct Excerpt(Vec<(String, Bar)>);

impl Excerpt {
    /// Selects the `marked` operations, and those that were invoked in one of the `intervals` of seconds.
    pub fn new(record: &SimulationRecord, intervals: &[[f64; 2]], marked: &[Evidence]) -> Self {
        let history = record.recorder.history();
        let get_start = |operation: &Operation| history.evidence(operation, &Value::Nil).invoked_seconds.unwrap_or(0.0);
        let (all, has_keys) = (history.operations(), record.report.as_ref().is_some_and(|report| report.independent));
        let within = intervals.iter().flat_map(|&[from, to]| {
            all.partition_point(|operation| get_start(operation) < from)
                ..all.partition_point(|operation| get_start(operation) <= to)
        });
        let marked = marked.iter().map(|operation| find_operation_index(history, operation.offset)).collect_vec();
        let indexes = within.rev().take(MAX_EXCERPT_OPERATIONS).chain(marked.iter().copied()).sorted().dedup();
        let bars = indexes.map(|index| {
            let (evidence, is_marked) = (history.build_evidence(&all[index]), marked.contains(&index));
            let sign = match evidence.outcome {
                Outcome::Ok => "",
                Outcome::Fail => "✗ ",
                Outcome::Info | Outcome::Unfinished => "? ",
            };
            let cells = format_client_operation(record, &evidence);
            let bar = Bar {
                span: [evidence.invoked_seconds, evidence.completed_seconds]
                    .map(|seconds| seconds.unwrap_or(f64::INFINITY)),
                class: format!("op {}{}", evidence.outcome, if is_marked { " marked" } else { "" }),
                label: truncate_label(&format!(
                    "{}{sign}{} {}",
                    if is_marked { "▶ " } else { "" },
                    evidence.f,
                    evidence.value
                )),
                details: truncate_label(cells.join("\n").trim_start()),
                key: history.get_independent_key(&all[index]).filter(|_| has_keys).map(|key| key.format_truncated()),
            };
            (cells[1].clone(), bar)
        });
        Excerpt(bars.collect())
    }

    /// Builds one lane for each client.
    pub fn into_lanes(self) -> Vec<Lane> {
        let mut lanes = BTreeMap::<_, Vec<Bar>>::new();
        self.0.into_iter().for_each(|(client, bar)| lanes.entry((client.len(), client)).or_default().push(bar));
        lanes.into_iter().map(|((_, client), bars)| (client, bars)).collect()
    }

    /// Renders the key filter and the explanation of the symbols.
    pub fn render_legend(&self) -> Html {
        let keys = self.0.iter().filter_map(|(_, bar)| bar.key.as_ref()).sorted_by_key(|key| (key.len(), *key));
        let keys = keys.dedup().collect_vec();
        html! {
            p.hint {
                @if keys.len() > 1 {
                    label { "Key " select.keys { option { "all" } @for key in keys { option value=(key) { (key) } } } } " "
                }
                "▶ is part of the violation, ✗ failed, and ? has no known outcome. Hover for details. "
                "The time axis shows order, not duration, and skips what is far from the violation."
            }
        }
    }
}
