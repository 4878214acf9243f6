//! The statistics and the first failure of consecutive runs. These types are included in the file format of a campaign
//! part.

use crate::simulation::RunStats;
use serde::{Deserialize, Serialize};
use splitvote_checker::simulation::Micros;

/// The totals of consecutive runs, up to and including the first that did not pass.
#[derive(Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunSummary {
    /// The number of runs that have a verdict.
    pub runs: u64,
    /// The total simulated time of the runs.
    pub simulated_micros: Micros,
    /// The total number of message and timer events in the runs.
    pub events: u64,
    /// The wall-clock duration of the runs, in seconds.
    pub seconds: f64,
    /// The number of threads that executed the runs.
    pub threads: usize,
    /// The combined statistics of the runs.
    #[serde(rename = "tally")]
    pub stats: RunStats,
    /// `(run_index, reason)` of the run that a limit ended before its verdict.
    pub stop: Option<(u64, String)>,
    /// The failing run with the lowest index.
    pub failure: Option<FailedRun>,
}

/// A run that violated a property.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FailedRun {
    /// The zero-based index of the run.
    #[serde(rename = "run")]
    pub run_index: u64,
    /// `(operation_count, fault_count)` before and after shrinking.
    pub sizes: [(usize, usize); 2],
    /// The run as a timed script. It is empty if `untraced` is set.
    pub(super) script: String,
    /// The violation, if the run could not be replayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untraced: Option<UntracedFailure>,
}

/// A violation that has no trace, because a limit stopped its replay.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UntracedFailure {
    /// The name of the violated property.
    pub property: String,
    /// A description of the violation.
    pub explanation: String,
    /// The limit that stopped the replay.
    pub reason: String,
}

impl RunSummary {
    /// Returns the script of the failing run, if there is one and it could be replayed.
    pub fn get_script(&self) -> Option<&str> {
        self.failure.as_ref().filter(|failed| failed.untraced.is_none()).map(|failed| failed.script.as_str())
    }

    /// Returns the violation of the failing run, if there is one and it could not be replayed.
    pub fn get_untraced_failure(&self) -> Option<&UntracedFailure> {
        self.failure.as_ref()?.untraced.as_ref()
    }

    pub(super) fn has_ended_early(&self) -> bool {
        self.stop.is_some() || self.failure.is_some()
    }

    /// Appends `next`, the summary of the following runs. The failure in `next` is kept even if a limit stopped an
    /// earlier run.
    pub(super) fn append_summary(&mut self, next: RunSummary) {
        (self.seconds, self.threads) = (self.seconds + next.seconds, self.threads.max(next.threads));
        if !self.has_ended_early() {
            self.runs += next.runs;
            self.simulated_micros += next.simulated_micros;
            self.events += next.events;
            self.stats += next.stats;
            self.stop = next.stop;
        }
        self.failure = self.failure.take().or(next.failure);
    }
}
