//! Parses and validates one member of a config, by MongoDB's rules.

use super::member_options::{MAX_SECONDARY_DELAY, MemberOptions};
use super::parse::{Flag, Integer, Number};
use super::topology::MemberKind;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use splitvote_checker::simulation::SECOND;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub id: u64,
    pub host: String,
    /// The kind that the member counts as, which is non-voting while it is marked `newlyAdded`.
    pub kind: MemberKind,
    /// The kind that the member's other fields give it.
    pub declared_kind: MemberKind,
    /// The member's priority if it is electable and not marked.
    pub declared_priority: f64,
    pub is_newly_added: bool,
    pub priority_port: Option<u16>,
    pub options: MemberOptions,
    pub builds_indexes: bool,
    /// The member's `host:port` in each split horizon.
    pub horizons: BTreeMap<String, String>,
    /// Whether the member has the field `slaveDelay`, which MongoDB 5.0 renamed.
    pub has_slave_delay: bool,
}

/// The reason why MongoDB would reject a member.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidMember {
    #[error("member {host:?}: {field} must be {allowed}, got {value}")]
    OutOfRange { host: String, field: &'static str, allowed: &'static str, value: f64 },
    #[error("member {host:?}: {rule}")]
    ViolatedRule { host: String, rule: &'static str },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct MemberFields {
    #[serde(rename = "_id")]
    id: Number,
    host: String,
    arbiter_only: Option<Flag>,
    hidden: Option<Flag>,
    newly_added: Option<bool>,
    build_indexes: Option<Flag>,
    priority: Option<Number>,
    votes: Option<Number>,
    secondary_delay_secs: Option<Number>,
    slave_delay: Option<Number>,
    tags: Option<BTreeMap<String, String>>,
    horizons: Option<BTreeMap<String, String>>,
    priority_port: Option<Integer<1, 65535>>,
}

// A derived implementation would validate the member after consuming it, and report the next member's line.
impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Member, D::Error> {
        struct MemberVisitor;
        impl<'de> Visitor<'de> for MemberVisitor {
            type Value = Member;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a member, in braces")
            }

            fn visit_map<M: MapAccess<'de>>(self, fields: M) -> Result<Member, M::Error> {
                MemberFields::deserialize(MapAccessDeserializer::new(fields))?.try_into().map_err(M::Error::custom)
            }
        }
        deserializer.deserialize_map(MemberVisitor)
    }
}

impl TryFrom<MemberFields> for Member {
    type Error = InvalidMember;

    fn try_from(fields: MemberFields) -> Result<Member, InvalidMember> {
        // The server truncates a fractional value in the fields that `read_integer` reads.
        let read_integer = |number: Option<Number>, default| number.map_or(default, |number| number.0.trunc());
        let (id, votes) = (fields.id.0.trunc(), read_integer(fields.votes, 1.0));
        let delay = read_integer(fields.secondary_delay_secs.or(fields.slave_delay), 0.0);
        let read_flag = |flag: Option<Flag>, default| flag.map_or(default, |flag| flag.0);
        let (is_arbiter, hidden) = (read_flag(fields.arbiter_only, false), read_flag(fields.hidden, false));
        let (builds_indexes, is_newly_added) =
            (read_flag(fields.build_indexes, true), fields.newly_added == Some(true));
        let (tags, has_slave_delay) = (fields.tags.unwrap_or_default(), fields.slave_delay.is_some());
        let has_empty_horizons = fields.horizons.as_ref().is_some_and(BTreeMap::is_empty);
        let horizons = fields.horizons.unwrap_or_default();
        let priority = fields.priority.map_or(1.0, |number| number.0);
        // The server turns an arbiter's default priority of 1 into 0.
        let has_priority = priority > 0.0 && !(is_arbiter && priority == 1.0);
        let is_valid_delay = delay >= 0.0 && Number(delay).to_micros(SECOND) <= MAX_SECONDARY_DELAY;
        let ranges = [
            ((0.0..=i32::MAX.into()).contains(&id), "_id", "from 0 to 2147483647", id),
            (votes == 0.0 || votes == 1.0, "votes", "0 or 1", votes),
            ((0.0..=1000.0).contains(&priority), "priority", "from 0 to 1000", priority),
            (is_valid_delay, "secondaryDelaySecs", "from 0 to 31622400 (366 days)", delay),
        ];
        if let Some(&(_, field, allowed, value)) = ranges.iter().find(|(is_valid, ..)| !is_valid) {
            return Err(InvalidMember::OutOfRange { host: fields.host, field, allowed, value });
        }
        let checks = [
            (parse_address(&fields.host).is_none(), "host must be a name, with a port from 1 to 65535 if any"),
            (
                has_slave_delay && fields.secondary_delay_secs.is_some(),
                "secondaryDelaySecs and slaveDelay cannot both be set",
            ),
            (fields.newly_added == Some(false), "newlyAdded must be true if it is present"),
            (is_arbiter && votes == 0.0, "an arbiter must vote (it cannot have 0 votes)"),
            (is_arbiter && is_newly_added, "an arbiter cannot be newlyAdded"),
            (is_arbiter && !tags.is_empty(), "an arbiter cannot have tags"),
            (has_priority && votes == 0.0, "priority must be 0 when non-voting (votes: 0)"),
            (has_priority && delay > 0.0, "priority must be 0 when secondaryDelaySecs is used"),
            (has_priority && hidden, "priority must be 0 when hidden is true"),
            (has_priority && !builds_indexes, "priority must be 0 when buildIndexes is false"),
            (has_empty_horizons, "horizons cannot be empty if it is present"),
            (
                horizons.contains_key("") || horizons.contains_key("__default"),
                "a horizon cannot be named \"\" or \"__default\"",
            ),
            (
                horizons.values().any(|host| parse_address(host).is_none()),
                "a horizon must be a name, with a port from 1 to 65535 if any",
            ),
        ];
        if let Some(&(_, rule)) = checks.iter().find(|(applies, _)| *applies) {
            return Err(InvalidMember::ViolatedRule { host: fields.host, rule });
        }
        let declared_kind = match () {
            () if is_arbiter => MemberKind::Arbiter,
            () if votes == 0.0 => MemberKind::NonVoting,
            () if has_priority => MemberKind::Electable,
            () => MemberKind::PriorityZero,
        };
        let kind = if is_newly_added { MemberKind::NonVoting } else { declared_kind };
        let effective_priority = if kind == MemberKind::Electable { priority } else { 0.0 };
        Ok(Member {
            id: id as u64,
            host: fields.host,
            kind,
            declared_kind,
            declared_priority: priority,
            is_newly_added,
            priority_port: fields.priority_port.map(|Integer(Number(port))| port as u16),
            options: MemberOptions {
                priority: effective_priority,
                hidden,
                delay: Number(delay).to_micros(SECOND),
                tags,
            },
            builds_indexes,
            horizons,
            has_slave_delay,
        })
    }
}

/// Parses `host` as the server compares it: a name in lower case, and a port that defaults to 27017.
/// An IPv6 address must be in brackets.
pub(crate) fn parse_address(host: &str) -> Option<(String, u16)> {
    let host = host.trim();
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, "27017"));
    let is_valid_name =
        if name.starts_with('[') { name.ends_with(']') } else { !name.is_empty() && !name.contains(':') };
    Some((name.to_lowercase(), port.parse().ok().filter(|&port| port > 0 && is_valid_name)?))
}
