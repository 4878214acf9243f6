//! A config, and the order of configs.

use crate::config::Membership;
use crate::mutation::Mutation;
use crate::replica_set::{Settings, Term};
use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};
use std::fmt;

/// The minimum amount by which a forced reconfig raises the version. The server adds a random number to it.
pub(crate) const FORCED_VERSION_INCREMENT: u32 = 10_000;

/// The version and term that identify a config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConfigId {
    /// The config's version, or 0 on a host that has no config.
    pub version: u32,
    /// The term of the primary that wrote the config, or `None` if it was forced.
    pub term: Option<Term>,
}

/// A member's config. It is stored outside the oplog, so a rollback never undoes it. The default is the empty config
/// of a host that has not received one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    /// The version and term.
    pub id: ConfigId,
    /// The member list.
    pub members: Membership,
}

impl ConfigId {
    /// The id of the config that `replSetInitiate` writes.
    pub(crate) const INITIAL: ConfigId = ConfigId { version: 1, term: Some(Term(0)) };

    /// Returns whether this config supersedes `other`. Configs compare by term and then version, or by version alone if
    /// either was forced. The order is therefore not transitive.
    pub(crate) fn is_newer_than(self, other: ConfigId, settings: &Settings) -> bool {
        match self.term.zip(other.term) {
            Some((own, others)) if own != others && !settings.has_mutation(Mutation::NoConfigTerm) => own > others,
            _ => self.version > other.version,
        }
    }

    /// Returns the version that the config would have if each forced reconfig of a search raised the version by 1.
    pub(crate) fn count_versions(self) -> u32 {
        self.version / FORCED_VERSION_INCREMENT + self.version % FORCED_VERSION_INCREMENT
    }
}

impl fmt::Display for ConfigId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.version, self.term) {
            (0, _) => f.write_str("no config"),
            (version, None) => write!(f, "forced config {version}"),
            (version, Some(term)) => write!(f, "config {version} of {term}"),
        }
    }
}

impl Rewrite<Id> for Config {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        Config { id: self.id, members: self.members.rewrite(plan) }
    }
}
