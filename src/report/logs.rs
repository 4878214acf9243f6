//! The result of `analyze --logs`: the verdict on the members' elections, followed by their events.

use super::html;
use super::log_time::format_time;
use itertools::Itertools;
use maud::Html;
use serde::Serialize;
use splitvote_checker::cli::{Status, TextReport, View, format_count};
use splitvote_histories::Verdict;
use splitvote_live::logs::{EventKind, Logs};

/// The maximum number of events in the text report.
const MAX_SHOWN_EVENTS: usize = 40;
/// The maximum number of violations in the text report.
const MAX_SHOWN_VIOLATIONS: usize = 5;

/// The result of checking logs without a history.
#[derive(Serialize)]
pub struct LogReport<'a> {
    file: String,
    verdict: Verdict,
    logs: LogSummary<'a>,
}

/// Parsed logs with their own verdict.
#[derive(Serialize)]
pub struct LogSummary<'a> {
    verdict: Verdict,
    #[serde(flatten)]
    pub logs: &'a Logs,
}

impl<'a> LogSummary<'a> {
    pub fn new(logs: &'a Logs) -> Self {
        LogSummary { verdict: logs.verdict(), logs }
    }

    /// Renders the verdict, which follows `title`, and the first violations and events.
    pub fn render_text(&self, title: &str) -> TextReport {
        let logs = self.logs;
        let verdict = match (self.verdict, logs.violations.iter().find(|violation| violation.is_certain)) {
            (_, Some(violation)) => format!("invalid: {} is violated", violation.property),
            (Verdict::Valid, _) => "valid: one primary per term, and one vote per member per term".into(),
            _ if logs.violations.is_empty() => "unknown: the logs show no election, so nothing was tested".into(),
            _ => "unknown: a member may have voted twice".into(),
        };
        let counts = [
            format_count(logs.members.len() as u64, "member", "members"),
            format_count(logs.count_events(EventKind::Election) as u64, "election", "elections"),
            format_count(logs.votes as u64, "vote", "votes"),
            format_count(logs.count_events(EventKind::Rollback) as u64, "rollback", "rollbacks"),
        ];
        let mut lines = logs.notes.clone();
        for violation in
            logs.violations.iter().sorted_by_key(|violation| !violation.is_certain).take(MAX_SHOWN_VIOLATIONS)
        {
            lines.push(format!("{} See {}.", violation.explanation, violation.locations.iter().join(" and ")));
        }
        for election in logs.superseded_elections.iter().take(MAX_SHOWN_VIOLATIONS) {
            lines.push(format!("{} See {}.", election.explanation, election.locations.iter().join(" and ")));
        }
        let events = logs.events.iter().take(MAX_SHOWN_EVENTS);
        let events = events.map(|event| (format_time(logs, event.location.at), event)).collect_vec();
        let width = events.iter().map(|(time, _)| time.len()).max().unwrap_or(0);
        lines.extend(
            events.iter().map(|(time, event)| format!("  {time:>width$}  {} ({})", event.text, event.location)),
        );
        let omitted_count = logs.events.len().saturating_sub(MAX_SHOWN_EVENTS)
            + logs.superseded_elections.len().saturating_sub(MAX_SHOWN_VIOLATIONS)
            + logs.violations.len().saturating_sub(MAX_SHOWN_VIOLATIONS);
        lines.extend((omitted_count > 0).then(|| format!("There are {omitted_count} more. --json gives them all.")));
        TextReport {
            headline: format!("{title}: {verdict} ({})", counts.join(", ")),
            scope: lines,
            details: Vec::new(),
        }
    }
}

impl<'a> LogReport<'a> {
    pub fn new(file: String, logs: &'a Logs) -> Self {
        LogReport { file, verdict: logs.verdict(), logs: LogSummary::new(logs) }
    }
}

impl View for LogReport<'_> {
    fn get_status(&self) -> Option<Status> {
        Some(self.verdict.into())
    }

    fn render_text(&self) -> TextReport {
        self.logs.render_text(&self.file)
    }

    fn render_figures(&self) -> Html {
        html::render_logs(self.logs.logs, None)
    }
}
