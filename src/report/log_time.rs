//! Formats the timestamps of log entries.

use splitvote_live::logs::{Logs, Timestamp};

/// Formats `time` in seconds on the history's clock, or as a date if that clock's start time is unknown.
pub fn format_time(logs: &Logs, time: Timestamp) -> String {
    logs.to_history_seconds(time).map_or_else(|| format!("{time:.3}"), |seconds| format!("{seconds:.3} s"))
}
