//! Logless reconfiguration: when a member writes a config, and when it installs another member's.
//!
//! A safe reconfig keeps elections and commits safe by three rules. It changes at most one voter, so the majorities of
//! consecutive configs intersect. It waits for *config commitment*, so no earlier config can still elect a primary. It
//! waits for *oplog commitment*, so every committed entry is on a majority of the config that it replaces. A forced
//! reconfig skips all three.

use super::config::FORCED_VERSION_INCREMENT;
use crate::config::topology::{MAX_VOTERS, MemberKind};
use crate::config::{MemberSet, Membership};
use crate::mutation::Mutation;
use crate::replica_set::{
    Config, ConfigId, EffectSink, HandlerContext, Index, Member, MemberChange, ObserverEvent, Payload, ReconfigError,
    ReconfigRequest, Role, Settings,
};
use stateright::actor::Id;

/// Returns `error` if `is_violated`.
fn reject_if(is_violated: bool, error: ReconfigError) -> Result<(), ReconfigError> {
    if is_violated { Err(error) } else { Ok(()) }
}

/// Returns the member list that `request` makes of `old`.
fn apply_changes(old: Membership, request: &ReconfigRequest) -> Result<Membership, ReconfigError> {
    let mut new = old;
    for &(member, change) in &request.changes {
        match change {
            MemberChange::Kind(kind) => new.set_kind(member, kind),
            MemberChange::VotesZeroWithPriority => return Err(ReconfigError::PriorityWithoutVote),
            MemberChange::NewlyAdded => return Err(ReconfigError::NewlyAddedSupplied),
            MemberChange::NewId => reject_if(old.get_listed().contains(member), ReconfigError::IdChanged)?,
        }
    }
    // A new voter has no data yet, so it does not count until its initial sync has completed.
    let marked = new.get_newly_added() | (new.get_writable_voters() - old.get_listed());
    Ok(new.with_newly_added(if request.is_forced { MemberSet::default() } else { marked }))
}

/// Returns whether the change from `old` to `new` lets the secondary of a PSA replica set win an election with the
/// arbiter's vote, although the primary may have committed alone. The server tests for exactly three members.
fn is_unsafe_psa_change(old: Membership, new: Membership) -> bool {
    let [old, declared] = [old, new].map(|members| members.with_newly_added(MemberSet::default()));
    let is_psa = declared.get_listed().len() == 3 && declared.get_data_bearing().len() == 2;
    old.get_writable_voters().len() < old.get_vote_majority() && is_psa && declared.get_electable().len() > 1
}

/// Checks the rules that apply to both a safe and a forced change from `old` to `new`.
fn validate_compatibility(old: Config, new: Config, settings: &Settings) -> Result<(), ReconfigError> {
    let (before, after) = (old.members, new.members);
    let changes_default = before.has_majority_by_default() != after.has_majority_by_default();
    reject_if(changes_default && !settings.has_default_write_concern, ReconfigError::ImplicitDefaultChanged)?;
    reject_if(after.get_voters().len() > MAX_VOTERS, ReconfigError::TooManyVoters)?;
    reject_if(after.get_electable().is_empty(), ReconfigError::NoneElectable)?;
    // A first config with several arbiters shows that the servers have `allowMultipleArbiters`.
    let allows_multiple_arbiters = settings.topology.get_membership().get_arbiters().len() > 1;
    reject_if(after.get_arbiters().len() > 1 && !allows_multiple_arbiters, ReconfigError::MultipleArbiters)?;
    reject_if(!new.id.is_newer_than(old.id, settings), ReconfigError::VersionNotGreater)?;
    let converted =
        (before.get_arbiters() & after.get_data_bearing()) | (before.get_data_bearing() & after.get_arbiters());
    reject_if(!converted.is_empty(), ReconfigError::ArbiterOnlyChanged)?;
    let is_guarded = !settings.has_mutation(Mutation::NoPsaGuard);
    reject_if(is_guarded && is_unsafe_psa_change(before, after), ReconfigError::UnsafePsa)
}

impl Config {
    /// Returns the config `new_id` that `request` makes of this one, or the reason why `recipient` rejects it however
    /// far the members have replicated.
    pub(crate) fn apply_request(
        self,
        request: &ReconfigRequest,
        new_id: ConfigId,
        recipient: Id,
        settings: &Settings,
    ) -> Result<Config, ReconfigError> {
        let new = Config { id: new_id, members: apply_changes(self.members, request)? };
        validate_compatibility(self, new, settings)?;
        let may_change_several = request.is_forced || settings.has_mutation(Mutation::ReconfigMultipleVoters);
        reject_if(
            self.members.count_changed_voters(&new.members) > 1 && !may_change_several,
            ReconfigError::MultipleVoters,
        )?;
        let own_kind = new.members.get_kind(recipient);
        reject_if(own_kind == MemberKind::Removed, ReconfigError::SelfRemoved)?;
        reject_if(own_kind != MemberKind::Electable && !request.is_forced, ReconfigError::SelfNotElectable)?;
        Ok(new)
    }

    /// Returns the config `new_id` in which `member` is not marked `newlyAdded`, unless a rule rejects that. The server then
    /// keeps the mark, although it accepted the reconfig that added the member.
    pub(crate) fn remove_mark(self, member: Id, new_id: ConfigId, settings: &Settings) -> Option<Config> {
        let new = Config {
            id: new_id,
            members: self.members.with_newly_added(self.members.get_newly_added() - member.into()),
        };
        validate_compatibility(self, new, settings).ok().map(|()| new)
    }
}

impl<P: Payload> Member<P> {
    /// Returns whether a majority of the voters have reported exactly the config of this member, the primary `id`.
    pub(crate) fn is_config_committed(&self, settings: &Settings, id: Id) -> bool {
        settings.has_mutation(Mutation::NoConfigCommitment)
            || self.config.members.is_vote_majority(self.config_acks | id.into())
    }

    /// Returns the index that a write majority must reach for oplog commitment.
    ///
    /// The server waits for the commit point at the time when it installed the config. The current commit point is
    /// equivalent, because it only advances to an index that a write majority of the current config has reached.
    pub(super) fn get_oplog_commitment_index(&self) -> Index {
        let previous_term_end = self.oplog.get_term_ends().iter().rfind(|end| end.term < self.term);
        self.commit_point.index.max(previous_term_end.map_or(0, |end| end.index) + 1)
    }

    fn validate_commitment(&self, settings: &Settings, id: Id) -> Result<(), ReconfigError> {
        reject_if(!self.is_writable(), ReconfigError::NotWritablePrimary)?;
        reject_if(!self.is_config_committed(settings, id), ReconfigError::ConfigNotCommitted)?;
        let is_skipped = self.config.id.term.is_none() || settings.has_mutation(Mutation::NoOplogCommitment);
        let is_committed = is_skipped || self.find_majority_index(settings) >= self.get_oplog_commitment_index();
        reject_if(!is_committed, ReconfigError::OplogNotCommitted)
    }

    /// Returns the config that this member, whose id is `id`, would install for `request`, or the reason to reject it.
    pub(crate) fn build_next_config(
        &self,
        settings: &Settings,
        id: Id,
        request: &ReconfigRequest,
    ) -> Result<Config, ReconfigError> {
        let old = self.config;
        let version = request.version.unwrap_or(old.id.version.saturating_add(u32::from(!request.is_forced)));
        let config_id = if request.is_forced {
            reject_if(old == Config::default(), ReconfigError::NoConfig)?;
            ConfigId { version: version.max(old.id.version).saturating_add(FORCED_VERSION_INCREMENT), term: None }
        } else {
            self.validate_commitment(settings, id)?;
            ConfigId { version, term: Some(self.term) }
        };
        old.apply_request(request, config_id, id, settings)
    }
}

impl<P: Payload, O: EffectSink<P>> HandlerContext<'_, P, O> {
    /// Installs the config of `request`, unless a rule rejects it.
    #[cold]
    pub(crate) fn handle_reconfig(&mut self, request: &ReconfigRequest) {
        if let Ok(config) = self.member.build_next_config(self.settings, self.id, request) {
            self.install_config(config);
            self.emit_event(ObserverEvent::Reconfigured { is_forced: request.is_forced });
        }
    }

    /// Removes the `newlyAdded` mark of `member`, by a safe reconfig of the primary's own.
    #[cold]
    pub(crate) fn remove_newly_added(&mut self, member: Id) {
        if self.member.config.members.get_newly_added().contains(member)
            && let Ok(next) = self.member.build_next_config(self.settings, self.id, &ReconfigRequest::default())
            && let Some(config) = self.member.config.remove_mark(member, next.id, self.settings)
        {
            self.install_config(config);
        }
    }

    /// Rewrites a new primary's config with its term, so that it supersedes any config that an earlier primary wrote
    /// but did not commit. MongoDB 8.0 leaves a forced config without a term.
    pub(crate) fn bump_config_term(&mut self) {
        let Config { id, members } = self.member.config;
        if id.term.is_some() && !self.settings.has_mutation(Mutation::NoConfigTermBump) {
            self.install_config(Config { id: ConfigId { term: Some(self.member.term), ..id }, members });
        }
    }

    /// Handles the `config` in a heartbeat from `sender`, whatever that member's role or term.
    pub(crate) fn on_heartbeat_config(&mut self, sender: Id, config: Config) {
        let (own_id, member) = (self.member.config.id, &mut *self.member);
        if config.id.is_newer_than(own_id, self.settings) {
            // An election and the config term that follows it must be of the config that the voters compared.
            let may_install = match member.role {
                Role::Secondary => true,
                Role::Candidate { .. } => false,
                Role::Primary { .. } => member.is_writable() || config.id.term.is_none(),
            };
            if may_install {
                self.install_config(config);
            }
        } else if member.is_primary() && !own_id.is_newer_than(config.id, self.settings) {
            member.config_acks.set(sender, true);
        }
    }

    fn install_config(&mut self, config: Config) {
        (self.member.config, self.member.config_acks) = (config, MemberSet::default());
        let is_electable = config.members.get_electable().contains(self.id);
        match &mut self.member.role {
            Role::Secondary => {}
            Role::Primary { positions } if is_electable => {
                positions.retain(|&member, _| config.members.get_listed().contains(member))
            }
            Role::Primary { .. } | Role::Candidate { .. } => self.step_down(),
        }
        self.save_durable_state();
    }
}
