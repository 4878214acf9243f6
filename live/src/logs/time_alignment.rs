//! Aligns a history's timestamps with those of its logs.

use super::{Logs, Timestamp};
use itertools::Itertools;
use jiff::SignedDuration;
use splitvote_histories::{Evidence, History, Report, Value};

/// The history field that gives the wall-clock time at which the history's clock read 0, in RFC 3339 format.
pub(crate) const START_TIME_FIELD: &str = "began";

/// The number of leading operations that are searched for `START_TIME_FIELD`.
const MAX_OPERATIONS_SEARCHED: usize = 100;

/// A history whose first timestamp exceeds this many seconds, about thirty years, uses Unix time.
const MIN_UNIX_TIME: f64 = 1e9;

fn find_start_time(history: &History) -> Option<Timestamp> {
    let mut first = history.operations().iter().take(MAX_OPERATIONS_SEARCHED);
    let stated =
        first.clone().find_map(|operation| history.get_field(operation, START_TIME_FIELD)?.name()?.parse().ok());
    let seconds = first.next().and_then(|operation| history.evidence(operation, &Value::Nil).invoked_seconds);
    stated.or(seconds.filter(|&seconds| seconds > MIN_UNIX_TIME).map(|_| Timestamp::UNIX_EPOCH))
}

impl Logs {
    /// Annotates each operation of each anomaly in `report` with the members that were primary during it. `began` is
    /// the time at which the clock of `history` read 0, and overrides the history's own. Without
    /// either, [`Logs::began`] stays `None` and nothing is annotated.
    pub fn annotate_report(&mut self, history: &History, began: Option<Timestamp>, report: &mut Report) {
        self.began = began.or_else(|| find_start_time(history));
        for evidence in
            report.anomalies.iter_mut().chain(&mut report.warnings).flat_map(|anomaly| &mut anomaly.operations)
        {
            evidence.extra.extend(self.format_primaries(evidence).map(|text| ("primary".into(), text)));
        }
    }

    fn format_primaries(&self, evidence: &Evidence) -> Option<String> {
        let date = |seconds| self.began?.checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok();
        let start = evidence.invoked_seconds?;
        let primaries = self.find_primaries([date(start)?, date(evidence.completed_seconds.unwrap_or(start))?]);
        let text = primaries.iter().map(|(name, term)| format!("{name} in term {term}")).join(" and ");
        Some(if text.is_empty() { "none in the logs".into() } else { text })
    }

    /// Converts `date` to seconds on the history's clock, or returns `None` if that clock's start time is unknown.
    pub fn to_history_seconds(&self, date: Timestamp) -> Option<f64> {
        Some(date.duration_since(self.began?).as_secs_f64())
    }
}
