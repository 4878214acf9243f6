//! The result of `analyze`: the report on a history, and the report on its logs if there are any.

use super::logs::LogSummary;
use super::{history, html};
use maud::Html;
use serde::Serialize;
use splitvote_checker::cli::{Status, TextReport, View};
use splitvote_histories::{History, Report, Verdict};
use splitvote_live::logs::Logs;

#[derive(Serialize)]
pub struct AnalysisReport<'a> {
    pub file: String,
    seconds: f64,
    /// The report on the history, with the verdict on the history and the logs together.
    #[serde(flatten)]
    pub report: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    logs: Option<LogSummary<'a>>,
    /// The verdict on the history alone.
    #[serde(skip)]
    history_verdict: Verdict,
    #[serde(skip)]
    history: &'a History,
}

impl<'a> AnalysisReport<'a> {
    pub fn new(file: String, seconds: f64, history: &'a History, mut report: Report, logs: Option<&'a Logs>) -> Self {
        let history_verdict = report.verdict;
        report.verdict = logs.map_or(history_verdict, |logs| logs.combine_verdict(history_verdict));
        AnalysisReport { file, seconds, report, logs: logs.map(LogSummary::new), history_verdict, history }
    }
}

impl View for AnalysisReport<'_> {
    const IS_SCOPE_FIRST: bool = true;

    fn get_status(&self) -> Option<Status> {
        Some(self.report.verdict.into())
    }

    fn render_text(&self) -> TextReport {
        let history_text = history::render_text(&self.file, self.history_verdict, &self.report, self.seconds);
        let Some(logs) = &self.logs else { return history_text };
        let log_text = logs.render_text("The members' logs");
        // The text of the history or of the logs comes first, whichever determines the verdict.
        let (mut first, second) = if self.report.verdict == self.history_verdict {
            (history_text, log_text)
        } else {
            (log_text, history_text)
        };
        first.details.push(second.to_string());
        first
    }

    fn render_figures(&self) -> Html {
        let history = self.report.sorted_history.as_deref().unwrap_or(self.history);
        maud::html! {
            @if let Some(summary) = &self.logs { (html::render_logs(summary.logs, Some(history))) }
            (html::render_history(history, &self.report))
        }
    }
}
