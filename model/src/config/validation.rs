//! The server's rules that involve more than one member of a config.

use super::member::{Member, parse_address};
use super::parse::Number;
use super::topology::{MemberKind, Topology, TopologyError};
use itertools::Itertools;
use std::collections::BTreeMap;
use std::net::IpAddr;

/// `getLastErrorModes`: for each mode, how many distinct values of each tag must acknowledge a write.
pub(super) type TagModes = BTreeMap<String, BTreeMap<String, Number>>;

/// The reason why MongoDB would reject a whole config.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidConfig {
    #[error("protocolVersion must be 1, got {0}")]
    ProtocolVersion(f64),
    #[error("repaired is true, so no server uses this config; use the config of another member")]
    Repaired,
    #[error(transparent)]
    Topology(#[from] TopologyError),
    #[error(
        "multiple arbiters are not allowed unless every member sets allowMultipleArbiters; \
         if they do, use the running replica set's rs.conf(), or the members {0}"
    )]
    MultipleArbiters(Topology),
    #[error("two members have the host {0:?}")]
    DuplicateHost(String),
    #[error("two members have the _id {0}")]
    DuplicateId(u64),
    #[error("members {:?} and {:?}: either every host must be localhost, or none", .0[0], .0[1])]
    MixedLoopback([String; 2]),
    #[error("members {:?} and {:?} must have the same horizons, got {:?} and {:?}", .hosts[0], .hosts[1], .names[0], .names[1])]
    DifferentHorizons { hosts: [String; 2], names: [Vec<String>; 2] },
    #[error("{0:?} must appear only once among the hosts and horizons")]
    DuplicateHorizon(String),
    #[error("the horizon {0:?} must be a host name, not an IP address")]
    IpAddressHorizon(String),
    #[error("settings.getLastErrorModes.{mode}.{tag} must be at least 1, got {count}")]
    TagCount { mode: String, tag: String, count: f64 },
    #[error("settings.getLastErrorModes.{mode} needs the tag {tag:?}, which no member has")]
    UnknownTag { mode: String, tag: String },
    #[error("member {host:?}: a config server (configsvr: true) cannot {property}")]
    ConfigServerMember { host: String, property: &'static str },
    #[error("writeConcernMajorityJournalDefault must be true for a config server (configsvr: true)")]
    ConfigServerJournal,
}

impl InvalidConfig {
    /// Returns whether the server finds this error while it parses a config, and not while it validates one.
    pub fn is_found_by_parser(&self) -> bool {
        matches!(
            self,
            InvalidConfig::ProtocolVersion(..1.0) | InvalidConfig::TagCount { .. } | InvalidConfig::UnknownTag { .. }
        )
    }
}

fn is_loopback(member: &Member) -> bool {
    parse_address(&member.host).is_some_and(|(name, _)| {
        ["localhost", "[::1]"].contains(&&*name) || name.starts_with("127.") || name.starts_with('/')
    })
}

/// Validates the ids, hosts and horizons. An IP address as a horizon needs a server parameter, so it
/// is allowed only if a server has accepted the config (`was_accepted`).
pub(super) fn validate_addresses(members: &[Member], was_accepted: bool) -> Result<(), InvalidConfig> {
    let hosts = members.iter().map(|member| &member.host);
    if let Some(host) = hosts.clone().duplicates_by(|host| parse_address(host)).next() {
        return Err(InvalidConfig::DuplicateHost(host.clone()));
    }
    if let Some(id) = members.iter().map(|member| member.id).duplicates().next() {
        return Err(InvalidConfig::DuplicateId(id));
    }
    for (first, second) in members.iter().tuple_windows() {
        let get_hosts = || [first, second].map(|member| member.host.clone());
        if is_loopback(first) != is_loopback(second) {
            return Err(InvalidConfig::MixedLoopback(get_hosts()));
        }
        if !first.horizons.keys().eq(second.horizons.keys()) {
            let names = [first, second].map(|member| member.horizons.keys().cloned().collect());
            return Err(InvalidConfig::DifferentHorizons { hosts: get_hosts(), names });
        }
    }
    let mut horizon_hosts = members.iter().flat_map(|member| member.horizons.values());
    if let Some(host) = hosts.chain(horizon_hosts.clone()).duplicates_by(|host| parse_address(host)).next() {
        return Err(InvalidConfig::DuplicateHorizon(host.clone()));
    }
    let is_ip_address = |host: &&String| {
        parse_address(host).is_some_and(|(name, _)| name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok())
    };
    match horizon_hosts.find(is_ip_address).filter(|_| !was_accepted) {
        Some(host) => Err(InvalidConfig::IpAddressHorizon(host.clone())),
        None => Ok(()),
    }
}

/// Rejects a mode with a tag that no member has. Like the server, it accepts a count above the number of the tag's
/// values, although no write can then satisfy the mode.
pub(super) fn validate_tag_modes(modes: &TagModes, members: &[Member]) -> Result<(), InvalidConfig> {
    for (mode, constraints) in modes {
        for (tag, &Number(count)) in constraints {
            if count < 1.0 {
                return Err(InvalidConfig::TagCount { mode: mode.clone(), tag: tag.clone(), count });
            }
            if !members.iter().any(|member| member.options.tags.contains_key(tag)) {
                return Err(InvalidConfig::UnknownTag { mode: mode.clone(), tag: tag.clone() });
            }
        }
    }
    Ok(())
}

/// Validates a config with `configsvr: true`.
pub(super) fn validate_config_server(members: &[Member], majority_journal: bool) -> Result<(), InvalidConfig> {
    for member in members {
        let forbidden = [
            (member.kind == MemberKind::Arbiter, "be an arbiter"),
            (!member.builds_indexes, "have buildIndexes: false"),
            (member.options.delay > 0, "have secondaryDelaySecs"),
        ];
        if let Some(&(_, property)) = forbidden.iter().find(|(applies, _)| *applies) {
            return Err(InvalidConfig::ConfigServerMember { host: member.host.clone(), property });
        }
    }
    if !majority_journal {
        return Err(InvalidConfig::ConfigServerJournal);
    }
    Ok(())
}
