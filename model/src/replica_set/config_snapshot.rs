//! A member's config as traces and reports display it.

use super::{Config, ConfigId, Settings, Term};
use serde::Serialize;
use std::fmt;

/// A member's displayed config.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ConfigSnapshot {
    /// The config's version, or 0 if the member has no config.
    pub version: u32,
    /// The config's term, or `None` if it was forced.
    pub term: Option<u32>,
    /// The letter of each host's kind, in lower case if the host is marked `newlyAdded`.
    pub members: String,
}

impl ConfigSnapshot {
    /// Returns the snapshot of `config`, which has a letter for each of `host_count` hosts.
    pub(crate) fn new(Config { id, members }: Config, host_count: usize) -> Self {
        ConfigSnapshot {
            version: id.version,
            term: id.term.map(|term| term.0),
            members: members.format_letters(host_count),
        }
    }

    /// Returns the snapshot of `config`, or `None` if configs never change under `settings`.
    pub(crate) fn from_dynamic_config(config: Config, settings: &Settings) -> Option<Self> {
        settings.has_dynamic_config().then(|| ConfigSnapshot::new(config, settings.topology.kinds().len()))
    }
}

impl fmt::Display for ConfigSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = ConfigId { version: self.version, term: self.term.map(Term) };
        if self.version == 0 { id.fmt(f) } else { write!(f, "{id} ({})", self.members) }
    }
}
