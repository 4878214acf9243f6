//! Parses elections, step-downs, rollbacks, reconfigs and initial syncs from the logs of a replica set's members.
//!
//! It reads the JSON logs of `mongod` 4.4 or later. Timestamps come from each member's own clock, so they appear in
//! explanations but never decide a verdict.

mod discovery;
mod election_checks;
mod error;
mod member_events;
mod parse;
mod prefix;
mod reconfigs;
mod separation;
mod time_alignment;

pub use error::{LogError, LogErrorKind};
pub use jiff::Timestamp;
#[cfg(feature = "driver")]
pub(crate) use parse::KILLED_LOG_ID;
#[cfg(feature = "driver")]
pub(crate) use time_alignment::START_TIME_FIELD;

use itertools::Itertools;
use parse::LogRecord;
use serde::Serialize;
use splitvote_histories::Verdict;
use std::fmt;

const PRIMARY: &str = "primary";

/// The maximum number of names in one note.
const MAX_LISTED_NAMES: usize = 10;

/// The parsed logs of one directory.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Logs {
    /// The members, by name.
    pub members: Vec<Member>,
    /// The members' events, sorted by timestamp.
    pub events: Vec<Event>,
    /// Each term that had two primaries, or in which a member voted twice.
    #[serde(rename = "breaches")]
    pub violations: Vec<Violation>,
    /// Each election of a member whose config had been superseded. That is no violation, and its timestamps are those
    /// of two clocks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub superseded_elections: Vec<SupersededElection>,
    /// The number of votes that were checked.
    pub votes: usize,
    /// The wall-clock time at which the matching history's clock read 0, if it is known.
    pub began: Option<Timestamp>,
    /// Notes on how the logs were parsed, such as which files were skipped.
    pub notes: Vec<String>,
}

/// One member.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Member {
    /// The member's name: the relative path of its log files, up to `.log`. If the files contain several members, the
    /// member's label or host is appended.
    pub name: String,
    /// The member's host name in the replica set's config.
    pub host: Option<String>,
    /// `(start time, state, term)` for each change of state or term. States are in lower case, such as `primary` or
    /// `down`.
    #[serde(skip)]
    pub states: Vec<(Timestamp, String, i64)>,
}

/// The location and timestamp of a log line.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LogLocation {
    /// The file's path, relative to the log directory.
    pub file: String,
    /// The 1-based line number.
    pub line: usize,
    /// The line's timestamp.
    pub at: Timestamp,
    /// The process id in the line's syslog prefix.
    #[serde(skip)]
    pub(crate) pid: Option<u32>,
}

/// A change in a member's role, process, config or data.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// The kind of event.
    pub kind: EventKind,
    /// The member's name.
    pub member: String,
    /// The member's term at the time.
    pub term: i64,
    /// A description of the event.
    pub text: String,
    /// The log line that records the event.
    #[serde(flatten)]
    pub location: LogLocation,
}

/// The kinds of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EventKind {
    /// The member won an election.
    Election,
    /// The member stepped down from primary.
    StepDown,
    /// The member rolled back oplog entries.
    Rollback,
    /// The member's process ended.
    Stop,
    /// The member restarted.
    Restart,
    /// The member was the first to install the config of a safe reconfig.
    Reconfig,
    /// The member was the first to install the config of a forced reconfig.
    ForcedReconfig,
    /// The member began an attempt at an initial sync.
    InitialSync,
    /// The member completed an initial sync.
    InitialSyncDone,
}

/// An election under a config that a newer one had replaced on another member.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct SupersededElection {
    /// The name of the elected member.
    pub member: String,
    /// The term of the election.
    pub term: i64,
    /// A description of both configs, and of the writes that can be lost.
    pub explanation: String,
    /// The locations of the newer config's first installation and of the election.
    pub locations: [LogLocation; 2],
}

/// A violation of election safety in the logs.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Violation {
    /// The name of the violated property: `one-primary-per-term` or `one-vote-per-term`.
    pub property: &'static str,
    /// Whether the logs prove the violation.
    pub is_certain: bool,
    /// A description of the violation.
    pub explanation: String,
    /// The locations of the two log lines that show the violation.
    #[serde(rename = "places")]
    pub locations: [LogLocation; 2],
}

/// One member's parsed log records with their locations, in order.
type MemberLog = Vec<(LogLocation, LogRecord)>;

impl fmt::Display for LogLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Formats a note of `prefix` followed by `names`, or returns `None` if there are no names.
fn format_name_list<'a>(prefix: &str, mut names: impl Iterator<Item = &'a String>) -> Option<String> {
    let first = names.by_ref().take(MAX_LISTED_NAMES).join(", ");
    let more = Some(names.count()).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    (!first.is_empty()).then(|| format!("{prefix}: {first}{}.", more.unwrap_or_default()))
}

impl Logs {
    /// Returns whether every term had at most one primary, and no member voted twice in a term.
    pub fn verdict(&self) -> Verdict {
        if self.violations.iter().any(|violation| violation.is_certain) {
            Verdict::Invalid
        } else if self.violations.is_empty() && self.votes + self.count_events(EventKind::Election) > 0 {
            Verdict::Valid
        } else {
            Verdict::Unknown
        }
    }

    /// Returns the verdict on a history together with these logs: the worse of `history_verdict` and that of any
    /// violation in the logs. Logs without an election do not weaken `history_verdict`.
    pub fn combine_verdict(&self, history_verdict: Verdict) -> Verdict {
        if self.violations.is_empty() || history_verdict == Verdict::Invalid { history_verdict } else { self.verdict() }
    }

    /// Returns the number of elections after the history's clock started, or 0 if that time is unknown.
    pub fn count_failovers(&self) -> usize {
        let elections = self.events.iter().filter(|event| event.kind == EventKind::Election);
        elections.filter(|event| self.began.is_some_and(|began| event.location.at > began)).count()
    }

    /// Returns the number of events of `kind`.
    pub fn count_events(&self, kind: EventKind) -> usize {
        self.events.iter().filter(|event| event.kind == kind).count()
    }

    /// Returns `(member, term)` for each member that considered itself primary at some time between `from` and `to`,
    /// sorted by term.
    pub fn find_primaries(&self, [from, to]: [Timestamp; 2]) -> Vec<(&str, i64)> {
        let primaries = self.members.iter().flat_map(|Member { name, states, .. }| {
            let first = states.partition_point(|state| state.0 <= from).saturating_sub(1);
            let during = states[first..].iter().take_while(move |state| state.0 <= to);
            during.filter(|state| state.1 == PRIMARY).map(move |state| (name.as_str(), state.2))
        });
        primaries.sorted_by_key(|&(_, term)| term).collect()
    }

    /// Returns whether a member was elected while another still considered itself primary.
    pub fn had_two_primaries(&self) -> bool {
        let mut elections = self.events.iter().filter(|event| event.kind == EventKind::Election);
        elections.any(|event| self.find_primaries([event.location.at; 2]).len() > 1)
    }
}
