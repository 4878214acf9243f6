//! A member's role as traces and reports display it.

use super::{Member, Payload, Role};
use crate::config::topology::MemberKind;
use serde::Serialize;
use stateright::actor::Id;

/// A member's displayed role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum MemberRole {
    /// The member is the primary of its term.
    Primary,
    /// The member is requesting votes.
    Candidate,
    /// The member is a secondary.
    Secondary,
    /// The member votes and stores no data.
    Arbiter,
    /// The member has no config.
    Startup,
    /// The member is in initial sync.
    Startup2,
    /// The member is too stale to catch up.
    Recovering,
    /// The member's config does not list it.
    Removed,
    /// The member has crashed.
    Down,
}

impl MemberRole {
    /// Returns the displayed role of the running `member`, whose id is `id`.
    pub(crate) fn from_member(id: Id, member: &Member<impl Payload>) -> Self {
        let kind = member.config.members.get_kind(id);
        match member.role {
            _ if member.config.id.version == 0 => MemberRole::Startup,
            _ if kind == MemberKind::Removed => MemberRole::Removed,
            _ if kind == MemberKind::Arbiter => MemberRole::Arbiter,
            _ if !member.has_data() => MemberRole::Startup2,
            Role::Secondary => MemberRole::Secondary,
            Role::Candidate { .. } => MemberRole::Candidate,
            Role::Primary { .. } => MemberRole::Primary,
        }
    }
}
