//! Renders the index of a history's violations, and a section for each, of which the viewer shows one at a time.

use crate::report::history::{format_explanation, format_operation, format_title};
use crate::report::html::cycle;
use crate::report::html::time_scale::{find_operation_index, truncate_label};
use maud::{Html, html};
use splitvote_checker::cli::format_count;
use splitvote_histories::{Anomaly, Evidence, History, Prefix, Report, Value};

/// The maximum number of violations and warnings in the index.
const MAX_RENDERED_ANOMALIES: usize = 500;

/// The maximum number of rows of evidence for one violation.
pub const MAX_EVIDENCE_ROWS: usize = 24;

/// The maximum number of bytes of the transactions in the evidence of all violations together, beyond the first 80 of each.
const MAX_TRANSACTION_BYTES: usize = 500_000;

pub fn iter_rendered_anomalies(report: &Report) -> impl Iterator<Item = &Anomaly> + Clone {
    report.anomalies.iter().chain(&report.warnings).take(MAX_RENDERED_ANOMALIES)
}

/// Returns the name that the cycle of `anomaly` gives the transaction in `evidence`, such as `T2`.
pub fn find_cycle_name(anomaly: &Anomaly, evidence: &Evidence) -> Option<String> {
    anomaly.cycle.iter().position(|edge| edge.from == evidence.line).map(|index| format!("T{}", index + 1))
}

struct SectionRenderer<'a> {
    history: &'a History,
    /// The indexes of the embedded operations.
    indexes: &'a [usize],
    /// The maximum size of a transaction that is shown whole.
    max_transaction_bytes: usize,
}

impl SectionRenderer<'_> {
    /// Renders a row that leads to the operation which was invoked at `offset`.
    fn render_row(&self, offset: u64, cells: impl IntoIterator<Item = String>) -> Html {
        let position = self.indexes.binary_search(&find_operation_index(self.history, offset)).ok();
        html! { tr data-operation=[position] tabindex=[position.map(|_| 0)] { @for cell in cells { td { (cell) } } } }
    }

    fn render_evidence(&self, anomaly: &Anomaly, evidence: &Evidence) -> Html {
        let operation = &self.history.operations()[find_operation_index(self.history, evidence.offset)];
        let [lines, process, function, value, details] =
            format_operation(evidence, None).map(|cell| truncate_label(&cell));
        let values = [self.history.output(operation), self.history.input(operation)].into_iter().flatten();
        let whole =
            values.filter(|value| evidence.f == "txn" && *value != Value::Nil).map(|value| value.to_string()).next();
        let value = whole.filter(|text| text.len() <= self.max_transaction_bytes).unwrap_or(value);
        let name = find_cycle_name(anomaly, evidence).unwrap_or_default();
        self.render_row(evidence.offset, [name, lines, process, function, value, details])
    }

    fn render_prefix(&self, prefix: &Prefix) -> Html {
        let rows = prefix.remaining.iter().take(MAX_EVIDENCE_ROWS).map(|remaining| {
            let operation = &self.history.operations()[find_operation_index(self.history, remaining.offset)];
            let [lines, process, function, value, _] = format_operation(&self.history.build_evidence(operation), None);
            self.render_row(
                remaining.offset,
                [String::new(), lines, process, function, value, remaining.explanation.clone()],
            )
        });
        html! {
            details.prefix {
                summary {
                    @if prefix.is_longest { "The longest linearizable prefix" } @else { "A linearizable prefix" }
                    " ends before line " (prefix.before_line) ", and has "
                    (format_count(prefix.operations as u64, "operation", "operations")) "."
                    @if !prefix.remaining.is_empty() { " Why does no other come next?" }
                }
                table.evidence { @for row in rows { (row) } }
                p.hint { "The timeline shows its order. An operation that is invoked after line " (prefix.before_line) " must follow the one that ends there." }
            }
        }
    }

    fn render_section(&self, anomaly: &Anomaly) -> Html {
        html! {
            p.explanation { (format_explanation(anomaly)) }
            .cited {
                (cycle::render_cycle(anomaly))
                table.evidence { @for evidence in anomaly.operations.iter().take(MAX_EVIDENCE_ROWS) { (self.render_evidence(anomaly, evidence)) } }
            }
            @if let Some(prefix) = &anomaly.prefix { (self.render_prefix(prefix)) }
        }
    }
}

/// Renders the violations and the warnings of `report`. `indexes` are those of the embedded operations.
pub fn render_violations(history: &History, report: &Report, indexes: &[usize]) -> Html {
    let (anomalies, total_count) = (iter_rendered_anomalies(report), report.anomalies.len() + report.warnings.len());
    let row_count: usize = anomalies.clone().map(|anomaly| anomaly.operations.len().min(MAX_EVIDENCE_ROWS)).sum();
    let renderer =
        SectionRenderer { history, indexes, max_transaction_bytes: MAX_TRANSACTION_BYTES / row_count.max(1) };
    html! {
        @if total_count > 0 {
            section.violations {
                div {
                    .controls {
                        button name="previous-violation" type="button" { "← Previous" }
                        button name="next-violation" type="button" { "Next →" }
                        output.hint name="violation-number" {}
                    }
                    ol.index aria-label="The violations" {
                        @for (index, anomaly) in anomalies.clone().enumerate() {
                            li { button type="button" {
                                (format_title(anomaly))
                                @if index >= report.anomalies.len() { ", which is only a warning" }
                                @if let Some(line) = anomaly.lines.first() { span.hint { " line " (line) } }
                            } }
                        }
                    }
                    @if total_count > MAX_RENDERED_ANOMALIES {
                        p.hint { (total_count - MAX_RENDERED_ANOMALIES) " more are marked on the timeline, and --json lists them." }
                    }
                }
                @for (index, anomaly) in anomalies.enumerate() { article.violation hidden[index > 0] { (renderer.render_section(anomaly)) } }
            }
        }
    }
}
