//! Parses `rs.conf()` documents, and rejects those that MongoDB 8.0 rejects.
//!
//! The document may be plain JSON, relaxed or canonical Extended JSON, mongosh output, or the whole reply of
//! `replSetGetConfig`. Fields that only 4.4 or 8.3 writes are accepted too. Of its `settings`, the timings and the
//! tag modes are used.

pub(crate) mod concerns;
pub mod connection_string;
mod data_centres;
mod document;
mod member;
mod member_options;
mod member_set;
mod membership;
mod parse;
mod setting_error;
mod tag_mode;
mod timing;
pub mod topology;
mod validation;

pub use data_centres::{DataCentreLatency, DataCentres};
pub(crate) use member::{Member, parse_address};
pub use member_options::{MAX_SECONDARY_DELAY, MemberOptions, Tags};
pub use member_set::MemberSet;
pub use membership::Membership;
pub use parse::ConfigError;
pub(crate) use parse::{Flag, Number, deserialize_document};
pub use setting_error::SettingError;
pub use tag_mode::{TagMode, TagRequirement, WriteConcernName};
pub use timing::Timing;

use itertools::Itertools;
use parse::Integer;
use serde::Deserialize;
use serde_json::Value;
use splitvote_checker::simulation::{MILLISECOND, SECOND};
use std::collections::BTreeMap;
use topology::{MemberKind, Topology};
use validation::InvalidConfig;

const MAX_INT32: i64 = i32::MAX as i64;

/// A parsed replica set configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaSetConfig {
    /// The members.
    pub topology: Topology,
    /// The members' hosts, in the order of `topology`.
    pub hosts: Vec<String>,
    /// The config's `writeConcernMajorityJournalDefault`.
    pub majority_journal: bool,
    /// The members' priorities, tags and delays, in the order of `topology`.
    pub member_options: Vec<MemberOptions>,
    /// The replica set's timeouts.
    pub timing: Timing,
    /// Whether `getLastErrorDefaults` differs from `w: 1`.
    pub has_last_error_defaults: bool,
    /// Whether the config comes from a server before 5.0, whose implicit default write concern is `w: 1`.
    pub predates_majority_default: bool,
    /// The replica set's name.
    pub(crate) name: Option<String>,
    /// The hexadecimal `settings.replicaSetId`.
    pub(crate) replica_set_id: Option<String>,
    pub(crate) version: u32,
    pub(crate) is_config_server: bool,
    /// The members' documents, unless the config was created from a topology.
    pub(crate) members: Vec<Member>,
    tag_modes: validation::TagModes,
}

/// The stage at which the text of a new config is rejected.
pub(crate) enum ProposalError {
    /// The text is not a document with members, so no server would receive it.
    Syntax(ConfigError),
    /// The server cannot parse a field.
    InvalidField(ConfigError),
    /// The server rejects the combination of the fields.
    InvalidConfig(ConfigError),
}

impl ReplicaSetConfig {
    /// Creates a config for `topology`, with MongoDB's defaults and no hosts.
    pub fn from_topology(topology: Topology) -> ReplicaSetConfig {
        let member_options = topology.kinds().iter().map(|&kind| MemberOptions::from_kind(kind)).collect();
        ReplicaSetConfig {
            topology,
            hosts: Vec::new(),
            majority_journal: true,
            member_options,
            timing: Timing::default(),
            has_last_error_defaults: false,
            predates_majority_default: false,
            name: None,
            replica_set_id: None,
            version: 1,
            is_config_server: false,
            members: Vec::new(),
            tag_modes: BTreeMap::new(),
        }
    }

    /// Parses and validates the `rs.conf()` document in `text`.
    pub fn parse(text: &str) -> Result<ReplicaSetConfig, ConfigError> {
        use ProposalError::{InvalidConfig, InvalidField, Syntax};
        Self::parse_proposal(text).map_err(|(Syntax(error) | InvalidField(error) | InvalidConfig(error))| error)
    }

    /// Parses `text` as [`parse`](Self::parse) does, but distinguishes the stages at which it can be rejected.
    pub(crate) fn parse_proposal(text: &str) -> Result<ReplicaSetConfig, ProposalError> {
        #[derive(Deserialize)]
        struct Reply {
            config: ConfigDocument,
        }
        let root: Value = deserialize_document(text).map_err(ProposalError::Syntax)?;
        let last_line = text.rsplit_once('}').map_or(1, |(before, _)| before.split('\n').count());
        if !root.is_object() {
            let message = "expected one rs.conf() document, in braces".into();
            return Err(ProposalError::Syntax(ConfigError { line: 1, message }));
        }
        let document = match root.get("config") {
            Some(_) => deserialize_document::<Reply>(text).map(|reply| reply.config),
            None => deserialize_document::<ConfigDocument>(text),
        };
        let has_members = root.get("config").unwrap_or(&root)["members"].is_array();
        let document =
            document.map_err(if has_members { ProposalError::InvalidField } else { ProposalError::Syntax })?;
        document.into_config().map_err(|error| {
            let stage =
                if error.is_found_by_parser() { ProposalError::InvalidField } else { ProposalError::InvalidConfig };
            stage(ConfigError { line: last_line, message: error.to_string() })
        })
    }

    /// Returns the members that are marked `newlyAdded`. Only `local.system.replset` shows the marks.
    pub fn get_newly_added(&self) -> MemberSet {
        self.members.iter().positions(|member| member.is_newly_added).map(Into::into).collect()
    }

    /// Resolves the mode `name` of `getLastErrorModes` to this config's members.
    pub fn resolve_tag_mode(&self, name: &str) -> Result<TagMode, SettingError> {
        let Some(counts) = self.tag_modes.get(name) else {
            let modes = self.tag_modes.keys().map(|mode| format!("{mode:?}")).join(", ");
            let modes = if modes.is_empty() { "none" } else { &modes };
            let reason =
                format!("must be majority, a number, or one of the config's tag modes ({modes}), got {name:?}");
            return Err(SettingError::new("write-concern", reason));
        };
        let requirements = counts.iter().map(|(tag, &Number(count))| {
            let mut groups = BTreeMap::<_, MemberSet>::new();
            for (index, options) in self.member_options.iter().enumerate() {
                options
                    .tags
                    .get(tag)
                    .into_iter()
                    .for_each(|value| groups.entry(value).or_default().set(index.into(), true));
            }
            TagRequirement { tag: tag.clone(), value_count: count as usize, groups: groups.into_values().collect() }
        });
        Ok(TagMode { name: name.into(), requirements: requirements.collect() })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an rs.conf() document")]
struct ConfigDocument {
    members: Vec<Member>,
    write_concern_majority_journal_default: Option<Flag>,
    protocol_version: Option<Number>,
    settings: Option<SettingsFields>,
    #[serde(rename = "_id")]
    name: Option<String>,
    version: Option<Integer<1, MAX_INT32>>,
    #[serde(rename = "term")]
    _term: Option<Integer<-1, MAX_INT32>>,
    #[serde(rename = "configsvr")]
    is_config_server: Option<bool>,
    repaired: Option<bool>,
}

impl ConfigDocument {
    fn into_config(self) -> Result<ReplicaSetConfig, InvalidConfig> {
        if let Some(Number(version)) = self.protocol_version.filter(|version| version.0 != 1.0) {
            return Err(InvalidConfig::ProtocolVersion(version));
        }
        if self.repaired == Some(true) {
            return Err(InvalidConfig::Repaired);
        }
        let settings = self.settings.unwrap_or_default();
        let majority_journal = self.write_concern_majority_journal_default.is_none_or(|flag| flag.0);
        // A server adds `replicaSetId` when it accepts a config, so that server had every parameter that the config
        // needs.
        let was_accepted = settings.replica_set_id.is_some();
        validation::validate_addresses(&self.members, was_accepted)?;
        settings
            .get_last_error_modes
            .iter()
            .try_for_each(|modes| validation::validate_tag_modes(modes, &self.members))?;
        if self.is_config_server == Some(true) {
            validation::validate_config_server(&self.members, majority_journal)?;
        }
        let topology = Topology::new(self.members.iter().map(|member| member.kind).collect())?;
        if topology.count_members(|kind| kind == MemberKind::Arbiter) > 1 && !was_accepted {
            return Err(InvalidConfig::MultipleArbiters(topology));
        }
        Ok(ReplicaSetConfig {
            topology,
            member_options: self.members.iter().map(|member| member.options.clone()).collect(),
            timing: settings.to_timing(),
            has_last_error_defaults: settings.has_last_error_defaults(),
            predates_majority_default: self.members.iter().any(|member| member.has_slave_delay),
            hosts: self.members.iter().map(|member| member.host.clone()).collect(),
            majority_journal,
            name: self.name,
            replica_set_id: settings
                .replica_set_id
                .and_then(|id| Some(id.get("$oid").unwrap_or(&id).as_str()?.to_lowercase())),
            version: self.version.map_or(1, |Integer(Number(version))| version as u32),
            is_config_server: self.is_config_server == Some(true),
            members: self.members,
            tag_modes: settings.get_last_error_modes.unwrap_or_default(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "the settings, in braces")]
struct SettingsFields {
    chaining_allowed: Option<Flag>,
    heartbeat_interval_millis: Option<Integer<1>>,
    heartbeat_timeout_secs: Option<Integer<1>>,
    election_timeout_millis: Option<Integer<1>>,
    catch_up_timeout_millis: Option<Integer<-1>>,
    catch_up_takeover_delay_millis: Option<Integer<-1>>,
    replica_set_id: Option<Value>,
    get_last_error_modes: Option<validation::TagModes>,
    get_last_error_defaults: Option<BTreeMap<String, Value>>,
}

impl SettingsFields {
    fn has_last_error_defaults(&self) -> bool {
        let is_default = |(name, value): (&String, &Value)| {
            Number::try_from(value.clone()).is_ok_and(|number| number.0 == f64::from(name == "w"))
        };
        !self.get_last_error_defaults.iter().flatten().all(is_default)
    }

    fn to_timing(&self) -> Timing {
        let default = Timing::default();
        let time =
            |given: Option<Integer<1>>, unit, default| given.map_or(default, |Integer(number)| number.to_micros(unit));
        // A value of -1 disables a limit.
        let limit = |given: Option<Integer<-1>>, default| {
            given.map_or(default, |Integer(number)| (number.0 >= 0.0).then(|| number.to_micros(MILLISECOND)))
        };
        Timing {
            heartbeat_interval: time(self.heartbeat_interval_millis, MILLISECOND, default.heartbeat_interval),
            heartbeat_timeout: time(self.heartbeat_timeout_secs, SECOND, default.heartbeat_timeout),
            election_timeout: time(self.election_timeout_millis, MILLISECOND, default.election_timeout),
            catch_up_timeout: limit(self.catch_up_timeout_millis, default.catch_up_timeout),
            catch_up_takeover_delay: limit(self.catch_up_takeover_delay_millis, default.catch_up_takeover_delay),
            chaining: self.chaining_allowed.map_or(default.chaining, |flag| flag.0),
            ..default
        }
    }
}
