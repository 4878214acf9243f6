//! Writes a config as the document that `replSetReconfig` takes.

use super::member::Member;
use super::topology::MemberKind;
use super::{ReplicaSetConfig, validation};
use serde_json::{Map, Value, json};
use splitvote_checker::simulation::{MILLISECOND, Micros, SECOND};

impl Member {
    /// Returns this member as one of `kind`, without any `newlyAdded` mark.
    pub(crate) fn with_kind(&self, kind: MemberKind) -> Member {
        Member { kind, declared_kind: kind, is_newly_added: false, ..self.clone() }
    }

    /// Builds the member's document. It omits the fields that have their default values.
    fn build_document(&self) -> Value {
        let (kind, options) = (self.declared_kind, &self.options);
        let priority = if kind == MemberKind::Electable { self.declared_priority } else { 0.0 };
        let fields = [
            ("_id", json!(self.id), true),
            ("host", json!(self.host), true),
            ("arbiterOnly", json!(true), kind == MemberKind::Arbiter),
            ("votes", json!(0), !kind.is_voter()),
            ("priority", to_json_number(priority), priority != 1.0 && kind != MemberKind::Arbiter),
            ("hidden", json!(true), options.hidden),
            ("buildIndexes", json!(false), !self.builds_indexes),
            ("secondaryDelaySecs", json!(options.delay / SECOND), options.delay > 0),
            ("tags", json!(options.tags), !options.tags.is_empty()),
            ("horizons", json!(self.horizons), !self.horizons.is_empty()),
            ("priorityPort", json!(self.priority_port), self.priority_port.is_some()),
        ];
        fields.into_iter().filter(|(.., is_needed)| *is_needed).map(|(name, value, _)| (name, value)).collect()
    }
}

/// Converts `number` to an integer if it is one.
fn to_json_number(number: f64) -> Value {
    if number.fract() == 0.0 { json!(number as i64) } else { json!(number) }
}

impl ReplicaSetConfig {
    /// Builds a document of `version` with this config's settings and with `members`. Returns `None` if the server
    /// would reject those members under these settings.
    pub(crate) fn build_document(&self, members: &[Member], version: u32) -> Option<Value> {
        validation::validate_addresses(members, true).ok()?;
        validation::validate_tag_modes(&self.tag_modes, members).ok()?;
        let to_millis = |time: Option<Micros>| time.map_or(-1, |time| (time / MILLISECOND) as i64);
        let tag_modes = self.tag_modes.iter().map(|(name, counts)| {
            (name.clone(), counts.iter().map(|(tag, count)| (tag, to_json_number(count.0))).collect::<Value>())
        });
        let timing = &self.timing;
        Some(json!({
            "_id": self.name,
            "version": version,
            "members": members.iter().map(Member::build_document).collect::<Value>(),
            "writeConcernMajorityJournalDefault": self.majority_journal,
            "settings": {
                "chainingAllowed": timing.chaining,
                "heartbeatIntervalMillis": timing.heartbeat_interval / MILLISECOND,
                "heartbeatTimeoutSecs": timing.heartbeat_timeout / SECOND,
                "electionTimeoutMillis": timing.election_timeout / MILLISECOND,
                "catchUpTimeoutMillis": to_millis(timing.catch_up_timeout),
                "catchUpTakeoverDelayMillis": to_millis(timing.catch_up_takeover_delay),
                "getLastErrorModes": tag_modes.collect::<Map<_, _>>(),
            },
        }))
    }
}
