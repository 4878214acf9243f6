//! Separates the members whose entries share one log and have no label that distinguishes them.
//!
//! An entry does not name its writer, so treating such a log as one member's would turn a legal split
//! vote into a double vote. Logs that were concatenated, or that have syslog's process ids, are
//! separated. Logs that were interleaved cannot be, and are an error.

use super::error::LogErrorKind;
use super::parse::LogRecord;
use super::{LogLocation, MemberLog};
use itertools::Itertools;
use jiff::SignedDuration;
use std::collections::BTreeMap;

/// The upper bound on how far one member's threads write entries out of timestamp order. A larger backward jump in time
/// starts another member's log.
const MAX_REORDERING: SignedDuration = SignedDuration::from_secs(1);

/// Returns two entries that one member cannot both have written, if there are any.
fn find_conflict(entries: &MemberLog) -> Option<[&LogLocation; 2]> {
    let (mut own_host, mut own_index, mut replica_set) = (None::<(&str, &LogLocation)>, None, None);
    for (location, record) in entries {
        match record {
            // A reconfig may rename the member, or change its index.
            LogRecord::Config { name, hosts, .. } => {
                let is_same_set = replica_set.replace(name).is_none_or(|earlier| earlier == name);
                let is_listed = |host: &str| hosts.is_empty() || hosts.iter().any(|listed| listed == host);
                own_host = own_host.filter(|(host, _)| !is_same_set || is_listed(host));
                own_index = None;
            }
            LogRecord::StartedElection { candidate, .. } => match own_index.replace((candidate, location)) {
                Some((index, earlier)) if index != candidate => return Some([earlier, location]),
                _ => {}
            },
            // A candidate does not ask itself for a vote.
            LogRecord::VoteResponse { voter, .. } => match own_host {
                Some((host, earlier)) if host == voter => return Some([earlier, location]),
                _ => {}
            },
            _ => match record.get_host().and_then(|host| own_host.replace((host, location))) {
                Some((host, earlier)) if Some(host) != record.get_host() => return Some([earlier, location]),
                _ => {}
            },
        }
    }
    None
}

/// Returns the name and the entries of each member in the log `name`.
pub(super) fn separate_members(name: String, entries: MemberLog) -> Result<Vec<(String, MemberLog)>, LogErrorKind> {
    let Some([first, second]) = find_conflict(&entries) else { return Ok(vec![(name, entries)]) };
    let error = LogErrorKind::InterleavedMembers(Box::new([first.clone(), second.clone()]));
    // The key is the process id, and the number of backward jumps in time before the entry.
    let (mut segments, mut step_count, mut previous_time) = (BTreeMap::<_, MemberLog>::new(), 0, None);
    for (location, record) in entries {
        let step_back = previous_time.replace(location.at).map(|previous| previous.duration_since(location.at));
        step_count += usize::from(location.pid.is_none() && step_back > Some(MAX_REORDERING));
        // A stop record is inferred from the start record that follows it, and that start may be another member's.
        if record != LogRecord::Ended {
            segments.entry((location.pid, step_count)).or_default().push((location, record));
        }
    }
    let mut members = BTreeMap::<String, MemberLog>::new();
    for segment in segments.into_values().sorted_by_key(|segment| segment[0].0.at) {
        let host =
            segment.iter().find_map(|(_, record)| record.get_host()).filter(|_| find_conflict(&segment).is_none());
        match host.map(|host| format!("{name}/{host}")) {
            Some(member) => members.entry(member).or_default().extend(segment),
            None if segment.iter().all(|(_, record)| *record == LogRecord::Started) => {}
            None => return Err(error),
        }
    }
    Ok(members.into_iter().collect())
}
