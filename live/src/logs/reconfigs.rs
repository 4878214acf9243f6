//! Finds the reconfigs in the members' logs, and the elections that a reconfig had superseded.
//!
//! Every member logs each config that it installs, including a new primary's rewrite of the term. A reconfig is the
//! first installation of a version and its member list on any member.

use super::parse::{LogRecord, LoggedConfig};
use super::{Event, EventKind, LogLocation, Logs, MemberLog, SupersededElection};
use itertools::Itertools;
use std::collections::{BTreeMap, HashSet};

/// A forced reconfig adds at least this number to the version. A config with no term and a lower version predates config
/// terms.
const MIN_FORCED_VERSION: i64 = 10_000;

/// One member's installation of a config.
#[derive(Clone, Copy)]
struct Installation<'a> {
    member: &'a str,
    /// The replica set's `(name, id)`.
    replica_set: (&'a str, Option<&'a str>),
    config: &'a LoggedConfig,
    /// The config that the member had before.
    previous: Option<&'a LoggedConfig>,
    location: &'a LogLocation,
}

impl LoggedConfig {
    fn is_forced(&self) -> bool {
        self.term.is_none() && self.version > MIN_FORCED_VERSION
    }

    /// Returns whether this config has another version than `other`, and is newer by term and version. If either has
    /// no term, only the versions are compared.
    fn supersedes(&self, other: &LoggedConfig) -> bool {
        let (own_term, other_term) = self.term.zip(other.term).unwrap_or_default();
        self.version != other.version && (own_term, self.version) > (other_term, other.version)
    }

    fn format_name(&self) -> String {
        format!("{}config {}", if self.is_forced() { "forced " } else { "" }, self.version)
    }

    /// Describes how the member list differs from that of `previous`.
    fn describe_changes(&self, previous: &LoggedConfig) -> String {
        let removed = previous.kinds.keys().filter(|host| !self.kinds.contains_key(*host));
        let changed = self.kinds.iter().filter_map(|(host, kind)| match previous.kinds.get(host) {
            None => Some(format!("adds {host} as {kind}")),
            Some(previous_kind) => (previous_kind != kind).then(|| format!("makes {host} {kind}")),
        });
        let changes = removed.map(|host| format!("removes {host}")).chain(changed).join(", ");
        if changes.is_empty() { "changes no member's role".into() } else { changes }
    }
}

/// Adds the reconfigs and the superseded elections in `member_logs` to `logs`.
pub(super) fn add_reconfigs(member_logs: &BTreeMap<String, MemberLog>, logs: &mut Logs) {
    let (mut installations, mut elections) = (Vec::new(), Vec::new());
    for (member, member_log) in member_logs {
        let mut current: Option<Installation> = None;
        for (location, record) in member_log {
            match record {
                LogRecord::Config { name, id, content: Some(config), .. } => {
                    let replica_set = (name.as_str(), id.as_deref());
                    let previous = current.filter(|last| last.replica_set == replica_set).map(|last| last.config);
                    installations.push(*current.insert(Installation {
                        member,
                        replica_set,
                        config,
                        previous,
                        location,
                    }));
                }
                &LogRecord::WonElection(term) => elections.extend(current.map(|installed| (installed, term, location))),
                _ => {}
            }
        }
    }
    let mut seen = HashSet::new();
    installations.sort_by_key(|installation| installation.location.at);
    installations.retain(|first| seen.insert((first.replica_set, first.config.version, &first.config.kinds)));
    logs.events.extend(installations.iter().filter_map(build_reconfig_event));
    elections.sort_by_key(|(.., location)| location.at);
    for (own, term, location) in elections {
        let earlier = &installations[..installations.partition_point(|first| first.location.at < location.at)];
        let newer =
            earlier.iter().rfind(|first| first.replica_set == own.replica_set && first.config.supersedes(own.config));
        logs.superseded_elections.extend(newer.map(|newer| SupersededElection {
            member: own.member.into(),
            term,
            explanation: explain_superseded_election(&own, term, newer),
            locations: [newer.location.clone(), location.clone()],
        }));
    }
}

/// Returns the event of `first`, the first installation of a config, unless that is a safe config from before the logs.
fn build_reconfig_event(first: &Installation) -> Option<Event> {
    let Installation { member, config, previous, location, .. } = *first;
    let previous = previous.filter(|previous| config.supersedes(previous));
    let changes = previous.map(|previous| format!(", which {}", config.describe_changes(previous)));
    (changes.is_some() || config.is_forced()).then(|| Event {
        kind: if config.is_forced() { EventKind::ForcedReconfig } else { EventKind::Reconfig },
        member: member.into(),
        term: config.term.unwrap_or(-1),
        text: format!("{member} installs {}{}", config.format_name(), changes.unwrap_or_default()),
        location: location.clone(),
    })
}

fn explain_superseded_election(own: &Installation, term: i64, newer: &Installation) -> String {
    let consequence = match newer.config.is_forced() {
        true => "Writes that were acknowledged under either config can be lost.",
        false => {
            "That discards the newer config, which can lose writes if there is an arbiter or a voter lost its data."
        }
    };
    let (own_config, newer_config) = (own.config.format_name(), newer.config.format_name());
    format!(
        "{} was elected in term {term} under {own_config}, which {newer_config} on {} had superseded. {consequence}",
        own.member, newer.member
    )
}
