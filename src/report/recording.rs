//! The result of `record`: the analysis of the history, with the settings and statistics of the recording.

use super::analysis::AnalysisReport;
use super::model_summary;
use super::model_summary::ModelSummary;
use indicatif::HumanCount;
use itertools::Itertools;
use maud::Html;
use serde::Serialize;
use splitvote_checker::cli::{Status, TextReport, View, format_count};
use splitvote_checker::simulation::to_seconds;
use splitvote_histories::Verdict;
use splitvote_live::logs::Logs;
use splitvote_live::{RecordingResult, Schedule, WorkloadStats};
use splitvote_model::script::timed::DurationLiteral;
use splitvote_model::simulation::Cluster;
use std::path::Path;

#[derive(Serialize)]
pub struct RecordingReport<'a> {
    #[serde(flatten)]
    analysis: AnalysisReport<'a>,
    recording: RecordingSummary<'a>,
}

/// The requested settings of a recording.
pub struct RecordingSettings<'a> {
    pub cluster: &'a Cluster,
    pub schedule: &'a Schedule,
    /// The connection string of an existing deployment, without its credentials.
    pub redacted_uri: Option<&'a str>,
}

#[derive(Serialize)]
struct RecordingSummary<'a> {
    server_version: &'a str,
    uri: Option<&'a str>,
    database: &'a str,
    #[serde(rename = "troubles")]
    warnings: &'a [String],
    members: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shards: Option<usize>,
    workload: String,
    write_concern: String,
    read_concern: String,
    read_preference: String,
    faults: Vec<String>,
    seed: u64,
    duration_seconds: f64,
    #[serde(rename = "figures")]
    stats: &'a WorkloadStats,
    /// The number of elections during the recording, or `None` without logs.
    #[serde(rename = "failovers")]
    failover_count: Option<usize>,
    unexercised: Vec<String>,
    #[serde(rename = "shortfall")]
    incomplete_reason: Option<&'a str>,
    #[serde(rename = "kept")]
    kept_directory: Option<String>,
}

impl<'a> RecordingReport<'a> {
    /// Adds the summary of a recording to its `analysis`, both as fields and as notes.
    pub fn new(
        mut analysis: AnalysisReport<'a>,
        settings: &'a RecordingSettings,
        result: &'a RecordingResult,
        logs: &[Logs],
        kept_directory: Option<&Path>,
    ) -> Self {
        let RecordingSettings { cluster, schedule, redacted_uri } = settings;
        let recording = RecordingSummary {
            server_version: &result.version,
            uri: *redacted_uri,
            database: &result.database,
            warnings: &result.warnings,
            members: redacted_uri.is_none().then(|| cluster.settings.topology.to_string()),
            shards: cluster.sharding.as_ref().map(|layout| layout.shards),
            workload: cluster.workload.to_string(),
            write_concern: cluster.settings.format_write_concern(),
            read_concern: cluster.settings.read_concern.to_string(),
            read_preference: cluster.read_preference.mode.to_string(),
            faults: schedule.faults.iter().map(ToString::to_string).collect(),
            seed: schedule.seed,
            duration_seconds: to_seconds(schedule.duration),
            stats: &result.stats,
            failover_count: logs.iter().map(Logs::count_failovers).reduce(|sum, count| sum + count),
            unexercised: result.list_unexercised_conditions(cluster, &schedule.faults, logs),
            incomplete_reason: result.incomplete_reason,
            kept_directory: kept_directory.map(|directory| directory.display().to_string()),
        };
        analysis.report.notes.extend(recording.format_notes(settings, analysis.report.verdict));
        RecordingReport { analysis, recording }
    }
}

impl RecordingSummary<'_> {
    fn format_notes(
        &self,
        RecordingSettings { cluster, schedule, .. }: &RecordingSettings,
        verdict: Verdict,
    ) -> Vec<String> {
        let stats = self.stats;
        let settings = ModelSummary::from_cluster(cluster, &[]).description;
        let (members, concerns) = settings.split_once(", ").unwrap_or_default();
        let deployment = match self.uri {
            Some(uri) => format!("at {}", uri.escape_debug()),
            None => format!(
                "with {members} and an election timeout of {}",
                DurationLiteral(cluster.timing.election_timeout)
            ),
        };
        let faults = if stats.faults.is_empty() {
            "none".into()
        } else {
            stats.faults.iter().unique_by(|&&kind| kind as u8).join(", ")
        };
        let failovers = match self.failover_count {
            Some(count) => format_count(count as u64, "failover", "failovers"),
            None => format!("{} acknowledged writes", format_count(stats.writers.len() as u64, "server", "servers")),
        };
        let migrations =
            stats.migrations.map(|count| format!(" and {}", format_count(count, "migration", "migrations")));
        let failovers = failovers + &migrations.unwrap_or_default();
        let [ok, fail, info] = [stats.ok, stats.fail, stats.info].map(HumanCount);
        let mut notes = vec![
            format!("Server: MongoDB {} {deployment}.", self.server_version),
            format!("Clients: {}, {concerns}.", model_summary::describe_clients(cluster, schedule.rate)),
            format!("Faults: {faults}, in {:.0} s from the seed {}; {failovers}.", stats.seconds, self.seed),
            format!(
                "Operations that ended before the final reads: {ok} succeeded, {fail} failed, {info} of unknown outcome."
            ),
        ];
        if verdict == Verdict::Valid && !self.unexercised.is_empty() {
            notes.push(format!("Not every anomaly could have occurred: {}.", self.unexercised.join("; ")));
        }
        notes.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}.")));
        let kept_files = if self.uri.is_none() { "The members' logs are" } else { "The history is" };
        notes.extend(self.kept_directory.iter().map(|directory| format!("{kept_files} kept in {directory}.")));
        notes
    }
}

impl View for RecordingReport<'_> {
    fn get_status(&self) -> Option<Status> {
        self.analysis.get_status()
    }

    fn render_text(&self) -> TextReport {
        self.analysis.render_text()
    }

    fn render_figures(&self) -> Html {
        self.analysis.render_figures()
    }
}
