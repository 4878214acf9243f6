//! The attributes of a member that affect timing and server selection, but not safety.

use super::topology::MemberKind;
use splitvote_checker::simulation::{Micros, SECOND};
use std::collections::BTreeMap;

/// The server's limit on `secondaryDelaySecs`: 366 days.
pub const MAX_SECONDARY_DELAY: Micros = 366 * 24 * 3600 * SECOND;

/// A member's tags, or a tag set that a read requires.
pub type Tags = BTreeMap<String, String>;

/// The fields of a member's config that its [`MemberKind`] does not determine.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberOptions {
    /// The election priority, which is above 0 for an electable member.
    pub priority: f64,
    /// Whether the member is hidden from drivers.
    pub hidden: bool,
    /// The member's `secondaryDelaySecs`.
    pub delay: Micros,
    /// The tags that read preferences match.
    pub tags: Tags,
}

impl MemberOptions {
    /// Returns the default options of a member of `kind`.
    pub fn from_kind(kind: MemberKind) -> Self {
        MemberOptions {
            priority: if kind == MemberKind::Electable { 1.0 } else { 0.0 },
            hidden: false,
            delay: 0,
            tags: Tags::new(),
        }
    }
}
