//! A script's header: the model and its settings, named as the command line's options are.

use super::tag_mode;
use super::values::{parse_flag, parse_in_range, parse_number, parse_variant, parse_variants};
use crate::config::topology::{MemberName, Topology};
use crate::config::{SettingError, WriteConcernName};
use crate::mutation::Mutation;
use crate::replica_set::properties::Property;
use crate::replica_set::{Extension, Feature, Settings, WriteConcern};
use crate::script::{Line, ScriptError, SyntaxError};
use crate::sharded_cluster;
use crate::sharded_cluster::{InitialPlacement, Layout};
use crate::specs::{raft_mongo, raft_reconfig};
use crate::transactions;
use itertools::Itertools;
use stateright::actor::Id;
use std::collections::BTreeSet;
use std::fmt;
use strum::VariantArray;

/// The model that a script runs on, with its settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelSettings {
    /// The replica set's actors.
    ReplicaSet {
        /// The replica set's settings.
        settings: Settings,
        /// The properties to check.
        properties: Vec<Property>,
    },
    /// A sharded cluster's actors.
    Sharding {
        /// The cluster's layout.
        layout: Layout,
        /// The properties to check.
        properties: Vec<sharded_cluster::search::Property>,
    },
    /// The actors of transactions.
    Transactions {
        /// The cluster's layout.
        layout: transactions::search::Layout,
        /// The properties to check.
        properties: Vec<transactions::search::Property>,
    },
    /// The RaftMongo abstraction.
    RaftMongo {
        /// The number of members.
        members: usize,
        /// The rules that are disabled.
        mutations: BTreeSet<Mutation>,
        /// The properties to check.
        properties: Vec<raft_mongo::Property>,
    },
    /// The MongoRaftReconfig abstraction.
    RaftReconfig {
        /// The number of members.
        members: usize,
        /// The members of the first config.
        first_config: Vec<Id>,
        /// The rules that are disabled.
        mutations: BTreeSet<Mutation>,
        /// The properties to check.
        properties: Vec<raft_reconfig::Property>,
    },
}

impl ModelSettings {
    pub(crate) fn parse(version: &Line, header: &[Line]) -> Result<ModelSettings, ScriptError> {
        reject_duplicate_settings(header, &["mutate", "with", "without", "tag-requirement", "property"])?;
        match header.split_first() {
            Some((model, rest)) if model.text == "model replica-set" => parse_replica_set(model, rest),
            Some((model, rest)) if model.text == "model sharding" => parse_sharding(rest),
            Some((model, rest)) if model.text == "model transactions" => parse_transactions(rest),
            Some((model, rest)) if model.text == "model raft-mongo" => parse_raft_mongo(rest),
            Some((model, rest)) if model.text == "model raft-reconfig" => parse_raft_reconfig(rest),
            _ => Err(header.first().unwrap_or(version).build_error(
                "the version must be followed by `model replica-set`, or the model timed-replica-set, sharding, timed-sharding, transactions, raft-mongo or raft-reconfig",
            )),
        }
    }

    /// Returns the model's name.
    pub fn get_model_name(&self) -> &'static str {
        match self {
            ModelSettings::ReplicaSet { .. } => "replica-set",
            ModelSettings::Sharding { .. } => "sharding",
            ModelSettings::Transactions { .. } => "transactions",
            ModelSettings::RaftMongo { .. } => "raft-mongo",
            ModelSettings::RaftReconfig { .. } => "raft-reconfig",
        }
    }
}

/// The settings that both timed and untimed scripts have.
pub(crate) const SHARED_KEYS: &str = "members, majority-journal, write-concern, tag-requirement, journal, read-concern, linearizable-reads, writes, apply, protocol, \
     mutate, with, default-write-concern";

pub(crate) fn reject_duplicate_settings(header: &[Line], repeatable_keys: &[&str]) -> Result<(), ScriptError> {
    let mut seen_keys = BTreeSet::new();
    match header
        .iter()
        .find(|line| !repeatable_keys.contains(&line.split_keyword().0) && !seen_keys.insert(line.split_keyword().0))
    {
        Some(line) => Err(line.build_error(format!("{:?} is set twice", line.split_keyword().0))),
        None => Ok(()),
    }
}

/// Attaches `error` to the last line of `header` that sets the invalid setting, or to the `model` line if none does.
pub(crate) fn locate_setting_error(model: &Line, header: &[Line], error: SettingError) -> ScriptError {
    let member_prefix = error.member.map(|id| format!("{} ", MemberName(id))).unwrap_or_default();
    let is_source = |line: &&Line| {
        let (key, value) = line.split_keyword();
        key == error.setting && value.starts_with(&member_prefix)
    };
    header.iter().rfind(is_source).unwrap_or(model).build_error(&error)
}

/// Applies `line` to `settings` if it is one of the shared settings, and returns whether it is.
pub(crate) fn apply_shared_setting(settings: &mut Settings, line: &Line) -> Result<bool, ScriptError> {
    let (key, value) = line.split_keyword();
    let mut apply_setting = || {
        match key {
            "members" => {
                settings.topology = value
                    .parse::<Topology>()
                    .map_err(|error| SyntaxError::Grammar(format!("members: {error}, got {value:?}")))?
            }
            "majority-journal" => settings.majority_journal = parse_flag(key, value)?,
            "write-concern" => {
                let to_error = |error| SyntaxError::Grammar(format!("write-concern {error}, got {value:?}"));
                settings.write_concern = match value.parse().map_err(to_error)? {
                    WriteConcernName::BuiltIn(concern) => concern,
                    WriteConcernName::Mode(name) => {
                        settings.tag_mode.get_or_insert_default().name = tag_mode::decode_name(&name);
                        WriteConcern::TagMode
                    }
                }
            }
            "tag-requirement" => {
                settings.tag_mode.get_or_insert_default().requirements.push(tag_mode::parse_requirement(value)?)
            }
            "journal" => settings.journal = parse_flag(key, value)?,
            "read-concern" => settings.read_concern = parse_variant(key, value)?,
            "linearizable-reads" => settings.linearizable_reads = parse_variant(key, value)?,
            "writes" => settings.writes = parse_variant(key, value)?,
            "apply" => settings.apply_mode = parse_variant(key, value)?,
            "protocol" => settings.protocol = parse_variant(key, value)?,
            "mutate" => settings.mutations.extend(parse_variants::<Mutation>(key, value)?),
            "with" => settings.extensions.extend(parse_variants::<Extension>(key, value)?),
            "default-write-concern" => settings.has_default_write_concern = parse_flag(key, value)?,
            _ => return Ok(false),
        }
        Ok(true)
    };
    apply_setting().map_err(|error: SyntaxError| line.build_error(error))
}

pub(crate) fn write_settings(f: &mut fmt::Formatter<'_>, settings: &Settings) -> fmt::Result {
    writeln!(f, "members {}", settings.topology)?;
    writeln!(f, "majority-journal {}", settings.majority_journal)?;
    match settings.get_tag_mode() {
        Some(mode) => tag_mode::write_tag_mode(f, mode)?,
        None => writeln!(f, "write-concern {}", settings.write_concern)?,
    }
    writeln!(f, "journal {}", settings.journal)?;
    writeln!(f, "read-concern {}", settings.read_concern)?;
    writeln!(f, "linearizable-reads {}", settings.linearizable_reads)?;
    writeln!(f, "writes {}", settings.writes)?;
    writeln!(f, "apply {}", settings.apply_mode)?;
    writeln!(f, "protocol {}", settings.protocol)?;
    if settings.has_dynamic_config() {
        writeln!(f, "with {}", settings.extensions.iter().join(", "))?;
        writeln!(f, "default-write-concern {}", settings.has_default_write_concern)?;
    }
    settings.mutations.iter().try_for_each(|mutation| writeln!(f, "mutate {mutation}"))
}

fn parse_replica_set(model: &Line, header: &[Line]) -> Result<ModelSettings, ScriptError> {
    let mut settings = Settings::new(Topology::default());
    let mut properties = Vec::new();
    for line in header {
        let (key, to_script_error) = (line.split_keyword().0, |error: SyntaxError| line.build_error(error));
        match line.split_keyword() {
            _ if apply_shared_setting(&mut settings, line)? => {
                settings.reject_timed_settings().map_err(|error| line.build_error(error))?
            }
            ("without", value) => {
                settings.disabled_features.extend(parse_variants::<Feature>(key, value).map_err(to_script_error)?)
            }
            ("property", value) => properties.extend(
                parse_variants::<Property>(key, value)
                    .map_err(to_script_error)?
                    .into_iter()
                    .map(|property| (line, property)),
            ),
            (key, _) => {
                return Err(line.build_error(format!(
                    "{key:?} is not a member or a setting; the settings are {SHARED_KEYS}, without and property"
                )));
            }
        }
    }
    settings.validate_settings().map_err(|error| locate_setting_error(model, header, error))?;
    for &(line, property) in &properties {
        validate_property(property, &settings).map_err(|error| line.build_error(error))?;
    }
    let properties = properties.into_iter().map(|(_, property)| property).collect_vec();
    Ok(ModelSettings::ReplicaSet { settings, properties: select_variants_or_all(&properties) })
}

/// Rejects `property` if no execution can violate it with the clients of `settings`.
pub(crate) fn validate_property(property: Property, settings: &Settings) -> Result<(), SettingError> {
    let build_error = |reason| SettingError::new("property", format!("{property} cannot be checked: {reason}"));
    property.validate_non_vacuous(settings).map_err(build_error)
}

fn parse_sharding(header: &[Line]) -> Result<ModelSettings, ScriptError> {
    let mut layout =
        Layout { shards: 2, routers: 1, buckets: 2, start: InitialPlacement::SingleShard, mutations: BTreeSet::new() };
    let mut properties = Vec::new();
    for line in header {
        let (key, value) = line.split_keyword();
        let parse_count = || parse_number::<u8>(key, value);
        let mut apply_setting = || {
            match key {
                "shards" => layout.shards = parse_count()?.into(),
                "routers" => layout.routers = parse_count()?.into(),
                "keys" => layout.buckets = parse_count()?,
                "start" => layout.start = parse_variant(key, value)?,
                "mutate" => layout.mutations.extend(parse_variants::<Mutation>(key, value)?),
                "property" => properties.extend(parse_variants::<sharded_cluster::search::Property>(key, value)?),
                _ => {
                    return Err(SyntaxError::Grammar(format!(
                        "{key:?} is not an actor or a setting; the settings are shards, routers, keys, start, mutate and property"
                    )));
                }
            }
            layout.validate_untimed(0).map_err(SyntaxError::from)
        };
        apply_setting().map_err(|error| line.build_error(error))?;
    }
    Ok(ModelSettings::Sharding { layout, properties: select_variants_or_all(&properties) })
}

fn parse_transactions(header: &[Line]) -> Result<ModelSettings, ScriptError> {
    let (mut layout, mut properties) = (transactions::search::Layout::default(), Vec::new());
    for line in header {
        let (key, value) = line.split_keyword();
        let mut apply_setting = || {
            match key {
                "shards" => layout.shards = parse_number(key, value)?,
                "keys" => layout.keys = parse_number(key, value)?,
                "transactions" => layout.transactions = parse_number(key, value)?,
                "read-concern" => layout.read_concern = parse_variant(key, value)?,
                "mutate" => layout.mutations.extend(parse_variants::<Mutation>(key, value)?),
                "property" => properties.extend(parse_variants::<transactions::search::Property>(key, value)?),
                _ => {
                    return Err(SyntaxError::Grammar(format!(
                        "{key:?} is not an actor or a setting; the settings are shards, keys, transactions, read-concern, mutate and property"
                    )));
                }
            }
            layout.validate_layout(0).map_err(SyntaxError::from)
        };
        apply_setting().map_err(|error| line.build_error(error))?;
    }
    Ok(ModelSettings::Transactions { layout, properties: select_variants_or_all(&properties) })
}

fn parse_raft_mongo(header: &[Line]) -> Result<ModelSettings, ScriptError> {
    let (mut members, mut mutations, mut properties) = (3, BTreeSet::new(), Vec::new());
    for line in header {
        match line.split_keyword() {
            ("members", value) => {
                members = parse_in_range("members", value, 1, raft_mongo::MAX_BOUND as usize)
                    .map_err(|error| line.build_error(error))?;
            }
            ("mutate", value) => {
                for mutation in parse_variants("mutate", value).map_err(|error| line.build_error(error))? {
                    raft_mongo::validate_mutation(mutation).map_err(|error| line.build_error(error))?;
                    mutations.insert(mutation);
                }
            }
            ("property", value) => properties.extend(
                parse_variants::<raft_mongo::Property>("property", value).map_err(|error| line.build_error(error))?,
            ),
            (key, _) => {
                return Err(line.build_error(format!(
                    "{key:?} is not a member or a setting; the settings are members, mutate and property"
                )));
            }
        }
    }
    Ok(ModelSettings::RaftMongo { members, mutations, properties: select_variants_or_all(&properties) })
}

fn parse_raft_reconfig(header: &[Line]) -> Result<ModelSettings, ScriptError> {
    let (mut members, mut first_config, mut mutations, mut properties) = (3, None, BTreeSet::new(), Vec::new());
    // The member count is applied first, since the config names members.
    for line in header.iter().sorted_by_key(|line| line.split_keyword().0 != "members") {
        let (key, value) = line.split_keyword();
        let mut apply_setting = || {
            match key {
                "members" => members = parse_in_range(key, value, 1, raft_reconfig::MAX_BOUND as usize)?,
                "config" => {
                    first_config = Some(value.split(' ').map(|name| MemberName::parse_id(name, members)).try_collect()?)
                }
                "mutate" => mutations.extend(parse_variants::<Mutation>(key, value)?),
                "property" => properties.extend(parse_variants::<raft_reconfig::Property>(key, value)?),
                _ => {
                    return Err(SyntaxError::Grammar(format!(
                        "{key:?} is not a member or a setting; the settings are members, config, mutate and property"
                    )));
                }
            }
            mutations
                .iter()
                .try_for_each(|&mutation| raft_reconfig::validate_mutation(mutation))
                .map_err(SyntaxError::from)
        };
        apply_setting().map_err(|error| line.build_error(error))?;
    }
    let first_config = first_config.unwrap_or_else(|| (0..members).map(Id::from).collect());
    Ok(ModelSettings::RaftReconfig {
        members,
        first_config,
        mutations,
        properties: select_variants_or_all(&properties),
    })
}

/// Returns the `selected` variants in declaration order and without duplicates, or all variants if `selected` is
/// empty.
pub fn select_variants_or_all<T: VariantArray + Copy + PartialEq>(selected: &[T]) -> Vec<T> {
    T::VARIANTS.iter().copied().filter(|variant| selected.is_empty() || selected.contains(variant)).collect()
}

/// Writes every setting, so that a script keeps its meaning if a default changes.
impl fmt::Display for ModelSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "model {}", self.get_model_name())?;
        match self {
            ModelSettings::ReplicaSet { settings, properties } => {
                write_settings(f, settings)?;
                if !settings.disabled_features.is_empty() {
                    writeln!(f, "without {}", settings.disabled_features.iter().join(", "))?;
                }
                write_properties(f, properties)
            }
            ModelSettings::Sharding { layout: Layout { shards, routers, buckets, start, mutations }, properties } => {
                writeln!(f, "shards {shards}\nrouters {routers}\nkeys {buckets}\nstart {start}")?;
                mutations.iter().try_for_each(|mutation| writeln!(f, "mutate {mutation}"))?;
                write_properties(f, properties)
            }
            ModelSettings::Transactions { layout, properties } => {
                let transactions::search::Layout { shards, keys, transactions, read_concern, mutations } = layout;
                writeln!(f, "shards {shards}\nkeys {keys}\ntransactions {transactions}\nread-concern {read_concern}")?;
                mutations.iter().try_for_each(|mutation| writeln!(f, "mutate {mutation}"))?;
                write_properties(f, properties)
            }
            ModelSettings::RaftReconfig { members, first_config, mutations, properties } => {
                writeln!(f, "members {members}\nconfig {}", first_config.iter().copied().map(MemberName).join(" "))?;
                mutations.iter().try_for_each(|mutation| writeln!(f, "mutate {mutation}"))?;
                write_properties(f, properties)
            }
            ModelSettings::RaftMongo { members, mutations, properties } => {
                writeln!(f, "members {members}")?;
                mutations.iter().try_for_each(|mutation| writeln!(f, "mutate {mutation}"))?;
                write_properties(f, properties)
            }
        }
    }
}

fn write_properties<T: VariantArray + fmt::Display>(f: &mut fmt::Formatter<'_>, properties: &[T]) -> fmt::Result {
    if properties.len() == T::VARIANTS.len() {
        Ok(())
    } else {
        writeln!(f, "property {}", properties.iter().join(", "))
    }
}
