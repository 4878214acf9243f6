//! A write concern that is one of a config's `getLastErrorModes`.

use super::concerns::{WriteConcern, WriteConcernError};
use super::member_set::MemberSet;
use super::setting_error::SettingError;
use super::topology::{MAX_MEMBERS, Topology};
use std::str::FromStr;

/// A `w` option as a client writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteConcernName {
    /// `majority`, or a member count.
    BuiltIn(WriteConcern),
    /// The name of a mode in the config's `getLastErrorModes`.
    Mode(String),
}

/// A named write concern, with its tags resolved to members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagMode {
    /// The mode's name.
    pub name: String,
    /// The conditions that must all hold.
    pub requirements: Vec<TagRequirement>,
}

/// The condition that members with enough distinct values of one tag have a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TagRequirement {
    /// The tag's name.
    pub tag: String,
    /// The number of distinct values that is needed.
    pub value_count: usize,
    /// The members that have each value.
    pub groups: Vec<MemberSet>,
}

impl TagMode {
    /// Returns whether a write that `members` have satisfies the mode.
    pub fn is_satisfied_by(&self, members: MemberSet) -> bool {
        self.requirements.iter().all(|requirement| {
            requirement.groups.iter().filter(|&&group| !(group & members).is_empty()).count() >= requirement.value_count
        })
    }

    /// Iterates over the groups of all requirements.
    pub(crate) fn iter_groups(&self) -> impl Iterator<Item = MemberSet> {
        self.requirements.iter().flat_map(|requirement| requirement.groups.iter().copied())
    }

    /// Rejects a mode that requires nothing, or that the members of `topology` cannot satisfy.
    pub(crate) fn validate_for_topology(&self, topology: &Topology) -> Result<(), SettingError> {
        let (name, hosts) = (&self.name, topology.filter_members(|_| true).collect::<MemberSet>());
        let reason = if self.requirements.is_empty() {
            format!("must be majority, a number from 0 to {MAX_MEMBERS} or a mode with a tag requirement, got {name:?}")
        } else if self.iter_groups().any(|group| !(group - hosts).is_empty()) {
            format!("{name:?} has a tag requirement for a member that {topology} does not have")
        } else if !self.is_satisfied_by(hosts - topology.get_membership().get_arbiters()) {
            format!("{name:?} needs more distinct tag values than the members have, so it is unsatisfiable")
        } else {
            return Ok(());
        };
        Err(SettingError::new("write-concern", reason))
    }
}

impl FromStr for WriteConcernName {
    type Err = WriteConcernError;

    fn from_str(text: &str) -> Result<Self, WriteConcernError> {
        let is_mode = text != "majority" && text.starts_with(|first: char| !first.is_ascii_digit() && first != '-');
        if is_mode { Ok(WriteConcernName::Mode(text.into())) } else { text.parse().map(WriteConcernName::BuiltIn) }
    }
}
