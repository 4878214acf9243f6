//! A change from one config to another, and whether the server accepts it.

use super::hosts::{HostTable, has_same_address};
use crate::audit::concerns::Concerns;
use crate::config::topology::{MAX_MEMBERS, MemberKind};
use crate::config::{ConfigError, Membership, ProposalError, ReplicaSetConfig, parse_address};
use crate::replica_set::{Config, ConfigId, ReconfigError, ReconfigRequest, Settings};
use itertools::Itertools;
use stateright::actor::Id;

/// A `replSetReconfig` command, and the config that it replaces.
#[derive(Clone, Debug)]
pub struct ConfigChange {
    pub(super) old: ReplicaSetConfig,
    /// The command's config, unless that is invalid whichever config it replaces.
    new: Result<ReplicaSetConfig, Rejection>,
    /// The member of the old config that receives the command.
    pub(super) recipient: Id,
    pub(super) is_forced: bool,
    /// Whether `setDefaultRWConcern` has set a default write concern.
    pub(super) has_default_write_concern: bool,
}

/// The server's error for a reconfig.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// The error's `code`.
    pub code: u32,
    /// The error's `codeName`.
    pub code_name: &'static str,
    /// The rule that the reconfig violates.
    pub reason: String,
}

/// The reason why a change cannot be audited.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigChangeError {
    /// The new config's text is not a config document.
    #[error(transparent)]
    Syntax(#[from] ConfigError),
    /// The two configs have too many hosts.
    #[error("the two configs must have at most {MAX_MEMBERS} hosts together, got {0}")]
    HostCount(usize),
    /// The recipient is not in the old config.
    #[error("must be a host of the current config, got {0:?}")]
    UnknownPrimary(String),
    /// The recipient of a safe reconfig cannot be primary.
    #[error("must be an electable member, got {0:?}")]
    UnelectablePrimary(String),
}

impl From<ReconfigError> for Rejection {
    fn from(error: ReconfigError) -> Self {
        let (code, code_name) = error.get_code();
        Rejection { code, code_name, reason: error.to_string() }
    }
}

impl ConfigChange {
    /// Creates the change from `old` to the config in `new_text`, with the server's `defaults`. Its recipient is the first
    /// member of the highest priority or, if a forced config omits that member, the first one that it keeps.
    pub fn new(
        old: ReplicaSetConfig,
        new_text: &str,
        is_forced: bool,
        defaults: &Concerns,
    ) -> Result<Self, ConfigChangeError> {
        let new = match ReplicaSetConfig::parse_proposal(new_text) {
            Ok(new) => Ok(new),
            Err(ProposalError::Syntax(error)) => return Err(error.into()),
            Err(ProposalError::InvalidField(error)) => {
                Err(Rejection { reason: error.to_string(), ..ReconfigError::PriorityWithoutVote.into() })
            }
            Err(ProposalError::InvalidConfig(error)) => {
                Err(Rejection { reason: error.message, ..ReconfigError::NoneElectable.into() })
            }
        };
        let table = HostTable::new(&old, new.as_ref().unwrap_or(&old));
        if table.hosts.len() > MAX_MEMBERS {
            return Err(ConfigChangeError::HostCount(table.hosts.len()));
        }
        let can_receive = |&index: &usize| !is_forced || table.hosts[index].get_new_kind().is_data_bearing();
        let get_priority = |&index: &usize| old.member_options[index].priority;
        let candidates = (0..old.members.len()).filter(can_receive);
        let recipient = candidates.min_by(|a, b| get_priority(b).total_cmp(&get_priority(a))).unwrap_or(0).into();
        let has_default_write_concern = defaults.write_concern.is_some() && !defaults.is_write_implicit;
        Ok(ConfigChange { old, new, recipient, is_forced, has_default_write_concern })
    }

    /// Makes the member at `host` the recipient.
    pub fn set_recipient(&mut self, host: &str) -> Result<(), ConfigChangeError> {
        let index = self.old.hosts.iter().position(|other| parse_address(other) == parse_address(host));
        let recipient = index.ok_or_else(|| ConfigChangeError::UnknownPrimary(host.into()))?.into();
        if !self.is_forced && self.old.topology.get_kind(recipient) != MemberKind::Electable {
            return Err(ConfigChangeError::UnelectablePrimary(host.into()));
        }
        self.recipient = recipient;
        Ok(())
    }

    /// Returns the host that receives the command.
    pub fn get_recipient(&self) -> &str {
        &self.old.hosts[usize::from(self.recipient)]
    }

    /// Returns whether the command has `force: true`.
    pub fn is_forced(&self) -> bool {
        self.is_forced
    }

    /// Returns the command's config, if that is valid on its own.
    pub fn get_new_config(&self) -> Option<&ReplicaSetConfig> {
        self.new.as_ref().ok()
    }

    /// Returns whether the new config gives an old member's `_id` to another host.
    pub fn has_reused_id(&self) -> bool {
        self.new.as_ref().is_ok_and(|new| HostTable::new(&self.old, new).has_reused_id())
    }

    /// Returns the server's error, if it rejects the command. Every member is assumed to be up and to have the old config,
    /// and the command to have the next version, as `rs.reconfig()` gives it.
    pub fn check_acceptance(&self) -> Result<(), Rejection> {
        self.validate_command().map(drop)
    }

    /// Returns whether the server accepts the command, but can never remove the `newlyAdded` mark of a member.
    pub fn leaves_member_marked(&self) -> bool {
        self.validate_command() == Ok(false)
    }

    /// Returns the server's error, or else whether it can remove every `newlyAdded` mark.
    fn validate_command(&self) -> Result<bool, Rejection> {
        let (old, new) = (&self.old, self.new.as_ref().map_err(Clone::clone)?);
        // The server identifies a member by its `_id`.
        let table = HostTable::from_pairing(old, new, |old, new| old.id == new.id);
        let pairs = || old.members.iter().cartesian_product(&new.members);
        let recipient = &old.members[usize::from(self.recipient)];
        let is_changed = |old: &Option<String>, new: &Option<String>| old.is_some() && new.is_some() && old != new;
        let rules = [
            (!new.get_newly_added().is_empty(), ReconfigError::NewlyAddedSupplied),
            (is_changed(&old.name, &new.name), ReconfigError::NameChanged),
            (is_changed(&old.replica_set_id, &new.replica_set_id), ReconfigError::ReplicaSetIdChanged),
            (old.is_config_server != new.is_config_server, ReconfigError::ConfigServerChanged),
            (pairs().any(|(old, new)| has_same_address(old, new) && old.id != new.id), ReconfigError::IdChanged),
            (
                pairs().any(|(old, new)| old.id == new.id && old.builds_indexes != new.builds_indexes),
                ReconfigError::BuildIndexesChanged,
            ),
        ];
        if let Some(&(_, error)) = rules.iter().find(|(is_violated, _)| *is_violated) {
            return Err(error.into());
        }
        let members = Membership::from_kinds(&table.list_old_kinds()).with_newly_added(old.get_newly_added());
        let request =
            ReconfigRequest::from_difference(&table.list_old_kinds(), &table.list_new_kinds(), self.is_forced);
        let can_remove_marks =
            validate_request(members, &request, self.recipient, &self.build_settings(self.has_default_write_concern))?;
        match new.members.iter().any(|member| has_same_address(recipient, member)) {
            true => Ok(can_remove_marks),
            false => Err(ReconfigError::SelfRemoved.into()),
        }
    }

    /// Returns the settings under which the old config's servers validate a reconfig.
    pub(super) fn build_settings(&self, has_default_write_concern: bool) -> Settings {
        Settings { has_default_write_concern, ..Settings::new(self.old.topology.clone()) }
    }
}

/// Applies the protocol's rules to `request`, on the member `recipient` of a committed config with `members`. If they accept
/// it, returns whether the primary can then remove every `newlyAdded` mark.
pub(super) fn validate_request(
    members: Membership,
    request: &ReconfigRequest,
    recipient: Id,
    settings: &Settings,
) -> Result<bool, ReconfigError> {
    let new =
        Config { id: build_config_id(1), members }.apply_request(request, build_config_id(2), recipient, settings)?;
    Ok(can_remove_marks(new.members, settings))
}

/// Returns whether a primary can remove every `newlyAdded` mark of `members`.
pub(super) fn can_remove_marks(members: Membership, settings: &Settings) -> bool {
    let remove_mark =
        |config: Config, member| config.remove_mark(member, build_config_id(config.id.version + 1), settings);
    members.get_newly_added().iter().try_fold(Config { id: build_config_id(1), members }, remove_mark).is_some()
}

fn build_config_id(version: u32) -> ConfigId {
    ConfigId { version, term: None }
}
