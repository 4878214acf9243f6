//! The result of `conform`. Its text is Markdown tables of the anomalies, the failover times and the reconfigs.

use itertools::Itertools;
use serde::Serialize;
use splitvote_checker::cli::{Status, TextReport, View, format_count};
use splitvote_histories::Verdict;
use splitvote_live::conformance::{
    AnomalyKindSet, Comparison, ConformanceResult, ConformanceRunner, FailoverTimes, LOGS_SOURCE, WORKLOADS,
};
use std::path::Path;

#[derive(Serialize)]
pub struct ConformanceReport<'a> {
    verdict: Verdict,
    server_version: &'a str,
    seed: u64,
    rows: Vec<ComparisonRow>,
    failovers: Vec<FailoverRow<'a>>,
    reconfigs: Vec<ReconfigRow<'a>>,
    /// The directory of the logs and histories, if it is kept.
    #[serde(rename = "kept")]
    kept_directory: Option<String>,
    #[serde(skip)]
    result: &'a ConformanceResult,
}

#[derive(Serialize)]
struct ComparisonRow {
    row: u64,
    members: String,
    write_concern: String,
    read_concern: String,
    read_preference: String,
    writes: String,
    operator_action: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shards: Option<usize>,
    /// The row's only workload, unless it runs both the register and the set.
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<String>,
    #[serde(rename = "seen")]
    observed: Vec<WorkloadAnomaly>,
    predicted: Vec<WorkloadAnomaly>,
    misses: Vec<WorkloadAnomaly>,
    exercised: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct WorkloadAnomaly {
    workload: String,
    kind: String,
}

#[derive(Serialize)]
struct FailoverRow<'a> {
    #[serde(rename = "mishap")]
    failure_mode: String,
    server_seconds: &'a [Option<f64>],
    model_seconds: &'a [Option<f64>],
}

#[derive(Serialize)]
struct ReconfigRow<'a> {
    forced: bool,
    server_code: u32,
    server_message: &'a str,
    model_code: u32,
    /// The current and the proposed config, if the codes differ.
    configs: Option<&'a [String; 2]>,
}

/// Formats a table of how often the server and the audit gave each pair of codes.
fn format_reconfig_table(rows: &[ReconfigRow]) -> String {
    let counts = rows.iter().counts_by(|row| (row.server_code, row.model_code)).into_iter().sorted();
    let mut lines = counts.map(|((server, model), count)| {
        format!("| {server} | {}{model} | {count} |", if server == model { "" } else { "MISS: " })
    });
    format!("| The server's code, or 0 | The audit's | Reconfigs |\n|--:|--:|--:|\n{}", lines.join("\n"))
}

/// Formats the median and the range of `trials`, and counts those that did not recover.
fn format_durations(trials: &[Option<f64>]) -> String {
    let times = trials.iter().flatten().copied().sorted_by(f64::total_cmp).collect_vec();
    let summary = times.first().zip(times.last()).map(|(min, max)| {
        let median = (times[times.len() / 2] + times[(times.len() - 1) / 2]) / 2.0;
        format!("{median:.1} ({min:.1} to {max:.1})")
    });
    let failures = (times.len() < trials.len()).then(|| format!("{} did not recover", trials.len() - times.len()));
    summary.into_iter().chain(failures).join(", ")
}

impl ComparisonRow {
    fn new(comparison: &Comparison) -> Self {
        let list_anomalies = |kinds: &AnomalyKindSet| {
            kinds.iter().cloned().map(|(workload, kind)| WorkloadAnomaly { workload, kind }).collect()
        };
        let (cluster, settings) = (&comparison.cluster, &comparison.cluster.settings);
        ComparisonRow {
            row: comparison.row,
            members: settings.topology.to_string(),
            write_concern: settings.format_write_concern(),
            read_concern: settings.read_concern.to_string(),
            read_preference: comparison.cluster.read_preference.mode.to_string(),
            writes: settings.writes.to_string(),
            operator_action: comparison.operator_action.map(|kind| kind.to_string()),
            shards: cluster.sharding.as_ref().map(|layout| layout.shards),
            workload: (!WORKLOADS.contains(&cluster.workload)).then(|| cluster.workload.to_string()),
            observed: list_anomalies(&comparison.observed),
            predicted: list_anomalies(&comparison.predicted),
            misses: list_anomalies(&comparison.find_unpredicted_anomalies()),
            exercised: comparison.is_exercised,
        }
    }

    /// Formats the anomalies of `workload`, and marks those that only the model or only the server showed.
    fn format_cell(&self, workload: &str) -> String {
        let anomalies =
            self.observed.iter().merge(&self.predicted).dedup().filter(|anomaly| anomaly.workload == workload);
        let mut labels =
            anomalies.map(|anomaly| match (self.observed.contains(anomaly), self.misses.contains(anomaly)) {
                (false, _) => format!("({})", anomaly.kind),
                (true, true) => format!("MISS: {}", anomaly.kind),
                (true, false) => anomaly.kind.clone(),
            });
        Some(labels.join(", ")).filter(|text| !text.is_empty()).unwrap_or("none".into())
    }

    fn format_row(&self) -> String {
        let ComparisonRow { row, members, write_concern, read_concern, read_preference, writes, .. } = self;
        if let Some(workload) = &self.workload {
            let shards = self.shards.map(|count| format!("{count} shards of ")).unwrap_or_default();
            let cells = [workload, LOGS_SOURCE].map(|source| self.format_cell(source)).join(" | ");
            return format!("| {row} | {shards}{members} | {write_concern} | {read_concern} | {workload} | {cells} |");
        }
        let sources = WORKLOADS.iter().map(ToString::to_string).chain([LOGS_SOURCE.into()]);
        let cells = sources.map(|source| self.format_cell(&source)).join(" | ");
        let action = self.operator_action.as_ref().map(|action| format!(", {action}")).unwrap_or_default();
        format!(
            "| {row} | {members}{action} | {write_concern} | {read_concern}, {read_preference} | {writes} | {cells} |"
        )
    }
}

impl<'a> ConformanceReport<'a> {
    pub fn new(runner: &'a ConformanceRunner, result: &'a ConformanceResult, kept_directory: Option<&Path>) -> Self {
        let failovers =
            result.failovers.iter().map(|FailoverTimes { failure_mode, server_seconds, model_seconds, .. }| {
                FailoverRow { failure_mode: failure_mode.to_string(), server_seconds, model_seconds }
            });
        let reconfigs = result.reconfigs.iter().map(|reconfig| ReconfigRow {
            forced: reconfig.is_forced,
            server_code: reconfig.observed.0,
            server_message: &reconfig.observed.1,
            model_code: reconfig.predicted_code,
            configs: reconfig.is_mismatch().then_some(&reconfig.configs),
        });
        ConformanceReport {
            verdict: result.get_verdict(),
            server_version: &runner.program.version,
            seed: runner.seed,
            rows: result.comparisons.iter().map(ComparisonRow::new).collect(),
            failovers: failovers.collect(),
            reconfigs: reconfigs.collect(),
            kept_directory: kept_directory.map(|directory| directory.display().to_string()),
            result,
        }
    }
}

impl View for ConformanceReport<'_> {
    fn get_status(&self) -> Option<Status> {
        Some(self.verdict.into())
    }

    fn render_text(&self) -> TextReport {
        let headline = format!(
            "conformance: {}: {} in {} (MongoDB {}, seed {})",
            self.verdict,
            format_count(self.result.count_misses() as u64, "miss", "misses"),
            format_count(self.rows.len() as u64, "row", "rows"),
            self.server_version,
            self.seed
        );
        let (mut scope, mut details) = (Vec::new(), Vec::new());
        if let rows @ [_, ..] = &self.result.list_unexercised_rows()[..] {
            let rows = rows.iter().join(",");
            scope.push(format!("A real run never had two primaries, its operator action or a migration, or had no verdict. Repeat it with --rows {rows}"));
        }
        scope.extend(
            self.kept_directory.iter().map(|directory| format!("The logs and the histories are kept in {directory}.")),
        );
        if !self.rows.is_empty() {
            details.push(
                "An anomaly in parentheses occurred only in the model, and an unmarked one on the server too.".into(),
            );
        }
        for rows in self.rows.chunk_by(|left, right| left.workload.is_some() == right.workload.is_some()) {
            let header = match rows[0].workload {
                None => "Writes | Register | Set | Logs |\n|--:|---",
                Some(_) => "Workload | History | Logs |\n|--:",
            };
            let rows = rows.iter().map(ComparisonRow::format_row).join("\n");
            details.push(format!("| Row | Members | w | Reads | {header}|---|---|---|---|---|---|\n{rows}"));
        }
        if let Some(first) = self.failovers.first() {
            let rows = self.failovers.iter().map(|row| {
                let [server, model] = [row.server_seconds, row.model_seconds].map(format_durations);
                format!("| {} | {server} | {model} |", row.failure_mode)
            });
            details.push("Seconds to the first majority write on another member: the median and the range.".into());
            details.push(format!(
                "| The primary | Server, {} runs | Model, {} runs |\n|---|--:|--:|\n{}",
                first.server_seconds.len(),
                first.model_seconds.len(),
                rows.format("\n")
            ));
        }
        details.extend((!self.reconfigs.is_empty()).then(|| format_reconfig_table(&self.reconfigs)));
        TextReport { headline, scope, details }
    }
}
