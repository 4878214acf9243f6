//! The settings of a replica set and its clients.

use crate::config::concerns::{ReadConcern, WriteConcern, WriteConcernOptions};
use crate::config::topology::{MemberKind, Topology};
use crate::config::{ReplicaSetConfig, SettingError, TagMode, WriteConcernName};
use crate::mutation::{Mutation, MutationModel};
use std::collections::BTreeSet;
use strum::{Display, EnumString, VariantNames};

/// All settings that affect the members' behaviour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The hosts, and the first config.
    pub topology: Topology,
    /// The config's `writeConcernMajorityJournalDefault`.
    pub majority_journal: bool,
    /// The clients' `w`.
    pub write_concern: WriteConcern,
    /// The mode that [`WriteConcern::TagMode`] refers to.
    pub tag_mode: Option<TagMode>,
    /// The clients' `j`.
    pub journal: bool,
    /// The clients' read concern. They read from any writable primary.
    pub read_concern: ReadConcern,
    /// How a linearizable read proves that its primary is current.
    pub linearizable_reads: LinearizableReadMode,
    /// Whether a write may leave its document unchanged.
    pub writes: WriteMode,
    /// When a member applies an entry to its data.
    pub apply_mode: ApplyMode,
    /// The replication protocol.
    pub protocol: Protocol,
    /// The protocol rules that are disabled.
    pub mutations: BTreeSet<Mutation>,
    /// The features that are disabled to make a search smaller.
    pub disabled_features: BTreeSet<Feature>,
    /// The enabled operator actions and oplog limits. If there are none, the first config never changes, and members
    /// neither send nor rewrite it.
    pub extensions: BTreeSet<Extension>,
    /// Whether `setDefaultRWConcern` has set a default write concern, which lets a reconfig change the implicit one.
    pub has_default_write_concern: bool,
    /// Whether applying entries is a separate step under every write concern, as in a simulation.
    pub has_apply_lag: bool,
}

/// How a linearizable read proves that its primary is current.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum LinearizableReadMode {
    /// The read writes a no-op and waits for its commit. MongoDB 8.0 does this.
    NoOp,
    /// The read waits for the commit of the next entry that is written.
    Piggyback,
    /// The read relies on a lease, which a new primary waits out. Only a timed run supports this.
    Lease,
    /// The read relies on a lease, during which the followers refuse to vote. Only a timed run supports this.
    VoteLease,
}

impl LinearizableReadMode {
    /// Returns whether the mode relies on clocks.
    pub fn is_lease(self) -> bool {
        matches!(self, LinearizableReadMode::Lease | LinearizableReadMode::VoteLease)
    }
}

/// When a member applies an entry to its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ApplyMode {
    /// Once it has the entry, as in MongoDB. A rollback then has to revert data.
    Speculative,
    /// Once it knows that the entry is committed, as in the Raft paper.
    AfterCommit,
}

/// Whether a write may leave its document unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum WriteMode {
    /// Each write also increments a counter, so it always creates an oplog entry.
    Versioned,
    /// A write of a document's current value creates no entry.
    Plain,
}

/// The replication protocol, which determines the routes of entries and position reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Protocol {
    /// MongoDB's protocol: entries come from any member, regardless of its term.
    Pv1,
    /// Entries come only from a current primary, and positions go only back to it.
    Raft,
    /// The protocol that predates terms: a member that cannot reach a primary promotes itself, and an entry is
    /// committed once the primary journals it. Promotion needs a timeout, so only a timed run supports this.
    PrimaryBackup,
    /// MongoDB's protocol version 0: elections and write concerns need a majority, but oplogs compare by the wall time
    /// of their last entries. Only a timed run supports this.
    Pv0,
}

impl Protocol {
    /// Returns whether a term identifies an election. In the other protocols, it models a wall-clock time.
    pub fn has_terms(self) -> bool {
        matches!(self, Protocol::Pv1 | Protocol::Raft)
    }
}

/// A part of the protocol that a search can disable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Feature {
    /// Journaling as a separate step. If it is disabled, entries and terms are durable at once, so a crash loses
    /// neither.
    Journal,
    /// Commit point propagation. If it is disabled, only a primary has a commit point.
    Gossip,
    /// Client requests. If they are disabled, primaries still write, but nothing is acknowledged or read.
    Clients,
    /// Reconfigs that remove a member. If they are disabled, a reconfig can still take away a member's vote.
    Removal,
}

/// A part of the protocol that is disabled by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Extension {
    /// An operator runs `replSetReconfig` on a primary.
    Reconfig,
    /// An operator runs `replSetReconfig` with `force: true` on any member.
    ForceReconfig,
    /// An operator deletes a member's data, and restarts the member under its old id.
    Resync,
    /// Members remove their oldest oplog entries, so another member can become too stale.
    OplogWindow,
}

impl Settings {
    /// Creates the safest settings for `topology`: majority writes that change their document, and linearizable reads.
    pub fn new(topology: Topology) -> Self {
        Settings {
            topology,
            majority_journal: true,
            write_concern: WriteConcern::Majority,
            tag_mode: None,
            journal: false,
            read_concern: ReadConcern::Linearizable,
            linearizable_reads: LinearizableReadMode::NoOp,
            writes: WriteMode::Versioned,
            apply_mode: ApplyMode::Speculative,
            protocol: Protocol::Pv1,
            mutations: BTreeSet::new(),
            disabled_features: BTreeSet::new(),
            extensions: BTreeSet::new(),
            has_default_write_concern: false,
            has_apply_lag: false,
        }
    }

    /// Sets the clients' `w` to `name`, which may be one of the tag modes of `config`.
    pub fn set_write_concern(
        &mut self,
        name: &WriteConcernName,
        config: &ReplicaSetConfig,
    ) -> Result<(), SettingError> {
        (self.write_concern, self.tag_mode) = match name {
            WriteConcernName::BuiltIn(concern) => (*concern, None),
            WriteConcernName::Mode(mode) => (WriteConcern::TagMode, Some(config.resolve_tag_mode(mode)?)),
        };
        Ok(())
    }

    /// Returns the tag mode, if that is the clients' `w`.
    pub fn get_tag_mode(&self) -> Option<&TagMode> {
        self.tag_mode.as_ref().filter(|_| self.write_concern == WriteConcern::TagMode)
    }

    /// Formats the clients' `w` as they write it.
    pub fn format_write_concern(&self) -> String {
        self.get_tag_mode().map_or_else(|| self.write_concern.to_string(), |mode| mode.name.clone())
    }

    /// Returns the clients' `w` and `j`.
    pub fn get_write_concern_options(&self) -> WriteConcernOptions {
        WriteConcernOptions { copies: self.write_concern, journal: self.journal }
    }

    /// Returns whether a mutation disables a rule that applies only when the membership changes.
    pub fn has_membership_mutation(&self) -> bool {
        self.mutations.iter().any(|mutation| mutation.needs_membership_change())
    }

    /// Returns the first mutation that disables a rule of transactions.
    pub fn find_transaction_mutation(&self) -> Option<Mutation> {
        self.mutations.iter().copied().find(|mutation| mutation.get_model() == MutationModel::Transactions)
    }

    /// Rejects a write concern for which MongoDB would return an error, and settings that the enabled extensions leave
    /// without effect.
    pub fn validate_settings(&self) -> Result<(), SettingError> {
        let (topology, can_reconfig) = (&self.topology, self.can_reconfig());
        if topology.kinds().contains(&MemberKind::Removed) && !can_reconfig {
            let reason = format!("can include R only if reconfig or force-reconfig is enabled, got {topology}");
            return Err(SettingError::new("members", reason));
        }
        let has_effect = |mutation: Mutation| match mutation {
            Mutation::InitialSyncIgnoresRollback => can_reconfig || self.has_extension(Extension::Resync),
            _ => self.has_extension(Extension::Reconfig) || !mutation.needs_membership_change(),
        };
        if let Some(mutation) = self.mutations.iter().find(|&&mutation| !has_effect(mutation)) {
            return Err(SettingError::new("mutate", format!("{mutation} has no effect unless reconfig is enabled")));
        }
        if let Some(extension) = self.extensions.first().filter(|_| !self.protocol.has_terms()) {
            let reason = format!("must be pv1 or raft with {extension}, got {}", self.protocol);
            return Err(SettingError::new("protocol", reason));
        }
        let lacks_terms = !self.protocol.has_terms();
        let conflict =
            self.extensions.first().map(ToString::to_string).or(lacks_terms.then(|| self.protocol.to_string()));
        if let Some(conflict) = conflict.filter(|_| !self.applies_speculatively()) {
            return Err(SettingError::new(
                "apply",
                format!("must be speculative with {conflict}, got {}", self.apply_mode),
            ));
        }
        if lacks_terms && self.linearizable_reads == LinearizableReadMode::VoteLease {
            let reason = format!("vote-lease needs votes in terms, which {} lacks", self.protocol);
            return Err(SettingError::new("linearizable-reads", reason));
        }
        if self.write_concern == WriteConcern::TagMode {
            self.tag_mode.clone().unwrap_or_default().validate_for_topology(topology)?;
        }
        self.get_write_concern_options().validate_for_topology(&self.topology)
    }

    /// Rejects settings that need a clock or documents, which the protocol logic lacks.
    pub fn reject_timed_settings(&self) -> Result<(), SettingError> {
        if let Some(mutation) = self.find_transaction_mutation() {
            let reason = format!("{mutation} applies only to transactions; use the model transactions");
            return Err(SettingError::new("mutate", reason));
        }
        self.reject_sharding_mutations()?;
        let (setting, value) = match self.mutations.iter().find(|mutation| mutation.needs_simulation()) {
            Some(mutation) => ("mutate", mutation.to_string()),
            None if !self.protocol.has_terms() => ("protocol", self.protocol.to_string()),
            None if self.linearizable_reads.is_lease() => ("linearizable-reads", self.linearizable_reads.to_string()),
            None => return Ok(()),
        };
        let reason = format!("{value} depends on time or documents, which the model checker omits; use fuzz");
        Err(SettingError::new(setting, reason))
    }

    /// Rejects mutations of the sharding protocol, which do not apply to a single replica set.
    pub fn reject_sharding_mutations(&self) -> Result<(), SettingError> {
        let found = self.mutations.iter().find(|mutation| mutation.needs_shards());
        found.map_or(Ok(()), |mutation| {
            let reason = format!("{mutation} applies only to a sharded cluster; use the model sharding");
            Err(SettingError::new("mutate", reason))
        })
    }

    /// Returns whether `mutation` is enabled.
    pub fn has_mutation(&self, mutation: Mutation) -> bool {
        self.mutations.contains(&mutation)
    }

    /// Returns whether `feature` is enabled.
    pub fn has_feature(&self, feature: Feature) -> bool {
        !self.disabled_features.contains(&feature) && (feature != Feature::Gossip || self.protocol.has_terms())
    }

    /// Returns whether `extension` is enabled.
    pub fn has_extension(&self, extension: Extension) -> bool {
        self.extensions.contains(&extension)
    }

    /// Returns whether members send, compare and rewrite their configs.
    #[inline]
    pub fn has_dynamic_config(&self) -> bool {
        !self.extensions.is_empty()
    }

    /// Returns whether safe or forced reconfigs are enabled.
    pub fn can_reconfig(&self) -> bool {
        self.has_extension(Extension::Reconfig) || self.has_extension(Extension::ForceReconfig)
    }

    /// Returns whether a member applies entries that may not be committed.
    #[inline]
    pub fn applies_speculatively(&self) -> bool {
        self.apply_mode == ApplyMode::Speculative
    }

    /// Returns whether applying is a separate step. Only `w: n` and a tag mode can distinguish applied entries from written ones.
    pub fn has_apply_step(&self) -> bool {
        self.has_apply_lag
            || self.has_feature(Feature::Clients)
                && matches!(self.write_concern, WriteConcern::Members(2..) | WriteConcern::TagMode)
    }
}
