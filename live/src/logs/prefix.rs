//! Separates a `mongod` log entry from the prefix or wrapper that a log collector added.
//!
//! Docker, Compose, kubectl and syslog write a prefix of timestamps and labels. The labels identify the member in a
//! file that has several. Docker's `json-file` driver wraps the line in an object.

use itertools::Itertools;
use std::borrow::Cow;

/// The prefix of every log entry.
const ENTRY_START: &str = "{\"t\":";

/// Tokens of a prefix that do not identify its source: dates, and the fields of a container runtime's log.
const IGNORED_TOKENS: [&str; 24] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec", "Mon", "Tue", "Wed", "Thu",
    "Fri", "Sat", "Sun", "UTC", "stdout", "stderr", "F", "P",
];

/// The source of a line, as given by its prefix.
#[derive(Default)]
pub(super) struct Source {
    /// The container, pod or host. It is empty if the prefix has none.
    pub label: String,
    /// The process id that syslog gives, as in `mongod[812]:`.
    pub pid: Option<u32>,
}

/// Returns the source of `line` and its entry, or `None` if it has no entry.
pub(super) fn split_prefix(line: &str) -> Option<(Source, Cow<'_, str>)> {
    if line.starts_with(ENTRY_START) {
        return Some((Source::default(), line.into()));
    }
    if line.starts_with("{\"log\":") {
        let wrapper: serde_json::Value = serde_json::from_str(line).ok()?;
        let entry = wrapper["log"].as_str().filter(|entry| entry.starts_with(ENTRY_START))?;
        return Some((Source::default(), entry.to_owned().into()));
    }
    let (prefix, entry) = line.split_at(line.find(ENTRY_START)?);
    let has_date = entry[ENTRY_START.len()..].trim_start().starts_with("{\"$date\"");
    has_date.then(|| (parse_source(prefix), entry.into()))
}

fn parse_source(prefix: &str) -> Source {
    // Compose colours its labels with sequences such as `ESC [ 36 m`.
    let mut parts = prefix.split('\u{1b}');
    let first = parts.next();
    let plain: String =
        first.into_iter().chain(parts.filter_map(|part| Some(part.split_once(char::is_alphabetic)?.1))).collect();
    let is_timestamp =
        |token: &str| token.chars().all(|character| character.is_ascii_digit() || "-+:.,/TZ".contains(character));
    let mut pid = None;
    let mut labels = plain.split([' ', '\t', '|']).filter_map(|token| {
        let token = token.trim_matches(['[', ']']);
        // `<14>1` is syslog's priority and version.
        if is_timestamp(token) || token.starts_with('<') || IGNORED_TOKENS.contains(&token) {
            return None;
        }
        if let Some((_, rest)) = token.split_once('[') {
            pid = rest.trim_end_matches([']', ':']).parse().ok().or(pid);
        }
        token.split(['[', ':']).next()
    });
    let label = labels.join(" ").chars().filter(|character| !character.is_control()).take(300).collect();
    Source { label, pid }
}
