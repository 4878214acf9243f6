//! The arguments and the errors of `replSetReconfig`.

use crate::config::topology::{MAX_VOTERS, MemberKind};
use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};
use std::fmt;
use std::str::FromStr;

/// A `replSetReconfig` command, as edits of its recipient's current config.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReconfigRequest {
    /// Whether the command has `force: true`.
    pub is_forced: bool,
    /// The edit of each changed member, sorted by member. With none, the command changes only settings that the model
    /// omits, such as tags.
    pub changes: Vec<(Id, MemberChange)>,
    /// The version in the command, or `None` for the next version.
    pub version: Option<u32>,
}

/// An edit of one member's document in a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum MemberChange {
    /// The member becomes of this kind, which adds it if the config does not list it.
    Kind(MemberKind),
    /// The member gets `votes: 0`, and a priority above 0.
    VotesZeroWithPriority,
    /// The member's document has the field `newlyAdded`.
    NewlyAdded,
    /// The member keeps its host, and gets another `_id`.
    NewId,
}

impl MemberChange {
    /// The keyword of each edit that is not a kind.
    const KEYWORDS: [(MemberChange, &str); 3] = [
        (MemberChange::VotesZeroWithPriority, "non-voting-with-priority"),
        (MemberChange::NewlyAdded, "newly-added"),
        (MemberChange::NewId, "new-id"),
    ];
}

impl ReconfigRequest {
    /// Creates a request for the next version that gives each member in `kinds` its kind.
    pub fn from_kinds(kinds: impl IntoIterator<Item = (Id, MemberKind)>, is_forced: bool) -> Self {
        let mut changes: Vec<_> = kinds.into_iter().map(|(member, kind)| (member, MemberChange::Kind(kind))).collect();
        changes.sort_unstable();
        ReconfigRequest { is_forced, changes, version: None }
    }

    /// Creates a request for the next version that changes the hosts' kinds from `old` to `new`.
    pub(crate) fn from_difference(old: &[MemberKind], new: &[MemberKind], is_forced: bool) -> Self {
        let changed = (0..old.len()).filter(|&index| old[index] != new[index]);
        ReconfigRequest::from_kinds(changed.map(|index| (index.into(), new[index])), is_forced)
    }
}

/// An error of `replSetReconfig`, which displays as the server's reason. The config is unchanged after every error but
/// the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum ReconfigError {
    #[error("no replset config has been received")]
    NoConfig,
    #[error("replSetReconfig should only be run on a writable PRIMARY")]
    NotWritablePrimary,
    #[error("Current config has not yet propagated to a majority of nodes")]
    ConfigNotCommitted,
    #[error("Last committed optime in the previous config has not yet become committed in the current config")]
    OplogNotCommitted,
    #[error("priority must be 0 when non-voting (votes:0)")]
    PriorityWithoutVote,
    #[error("priority must be 0 when hidden=true or secondaryDelaySecs is used")]
    PriorityWhileHidden,
    #[error("Cannot provide newlyAdded field to member config during reconfig")]
    NewlyAddedSupplied,
    #[error("Reconfig attempted to install a config that would change the implicit default write concern")]
    ImplicitDefaultChanged,
    #[error("Replica set configuration must contain at least one non-arbiter member with priority > 0")]
    NoneElectable,
    #[error("Replica set configuration must have at least 1 and no more than {MAX_VOTERS} voting members")]
    TooManyVoters,
    #[error("Multiple arbiters are not allowed unless all nodes were started with allowMultipleArbiters=true")]
    MultipleArbiters,
    #[error("New replica set configuration version and term must be greater than old")]
    VersionNotGreater,
    #[error("New and old configurations both have members with host of that member, but with different _id fields")]
    IdChanged,
    #[error("New and old configurations differ in the setting of the arbiterOnly field")]
    ArbiterOnlyChanged,
    #[error("New and old configurations differ in the setting of the buildIndexes field")]
    BuildIndexesChanged,
    #[error("New and old configurations differ in replica set name")]
    NameChanged,
    #[error("New and old configurations differ in replica set ID")]
    ReplicaSetIdChanged,
    #[error("A reconfig cannot add or remove configsvr")]
    ConfigServerChanged,
    #[error(
        "Rejecting reconfig where the new config has a PSA topology and the secondary is electable, but the old config contains only one writable node"
    )]
    UnsafePsa,
    #[error("Non force replica set reconfig can only add or remove at most 1 voting member")]
    MultipleVoters,
    #[error("No host described in new configuration maps to this node")]
    SelfRemoved,
    #[error("This node is not electable under the new configuration")]
    SelfNotElectable,
    #[error("Quorum check failed because not enough voting nodes responded")]
    QuorumCheckFailed,
    #[error("Reconfig finished but failed to propagate to a majority: operation exceeded time limit")]
    PropagationTimedOut,
    #[error("Reconfig finished but failed to propagate to a majority: the primary stepped down")]
    PropagationInterrupted,
}

impl ReconfigError {
    /// Returns the server's `(code, codeName)`.
    pub fn get_code(self) -> (u32, &'static str) {
        use ReconfigError::*;
        match self {
            NoConfig => (94, "NotYetInitialized"),
            NotWritablePrimary => (10107, "NotWritablePrimary"),
            ConfigNotCommitted | OplogNotCommitted => (308, "CurrentConfigNotCommittedYet"),
            PriorityWithoutVote | PriorityWhileHidden | NewlyAddedSupplied | NameChanged => {
                (93, "InvalidReplicaSetConfig")
            }
            ImplicitDefaultChanged
            | NoneElectable
            | TooManyVoters
            | MultipleArbiters
            | VersionNotGreater
            | IdChanged
            | ArbiterOnlyChanged
            | BuildIndexesChanged
            | ReplicaSetIdChanged
            | ConfigServerChanged
            | UnsafePsa
            | MultipleVoters => (103, "NewReplicaSetConfigurationIncompatible"),
            SelfRemoved | QuorumCheckFailed => (74, "NodeNotFound"),
            SelfNotElectable => (104, "NodeNotElectable"),
            PropagationTimedOut => (50, "MaxTimeMSExpired"),
            PropagationInterrupted => (11602, "InterruptedDueToReplStateChange"),
        }
    }

    /// Formats the error as its code, its code's name and its reason.
    pub fn format_with_code(self) -> String {
        let (code, name) = self.get_code();
        format!("{code} {name}: {self}")
    }
}

impl FromStr for MemberChange {
    type Err = strum::ParseError;

    fn from_str(token: &str) -> Result<Self, strum::ParseError> {
        let named = Self::KEYWORDS.iter().find(|&&(_, keyword)| keyword == token);
        named.map_or_else(|| token.parse().map(MemberChange::Kind), |&(change, _)| Ok(change))
    }
}

impl fmt::Display for MemberChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MemberChange::Kind(kind) => kind.fmt(f),
            _ => Self::KEYWORDS.iter().filter(|(change, _)| change == self).try_for_each(|(_, name)| f.write_str(name)),
        }
    }
}

impl Rewrite<Id> for ReconfigRequest {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        let mut changes: Vec<_> = self.changes.iter().map(|(member, change)| (member.rewrite(plan), *change)).collect();
        changes.sort_unstable();
        ReconfigRequest { changes, ..*self }
    }
}
