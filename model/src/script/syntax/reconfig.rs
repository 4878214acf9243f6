//! Parses, formats and describes a reconfig, whose syntax is the same in timed and untimed scripts.

use super::error::SyntaxError;
use super::values::parse_in_range;
use crate::config::topology::{MemberKind, MemberName};
use crate::replica_set::{Extension, MemberChange, ReconfigRequest, Settings};
use itertools::Itertools;

const CHANGES: &str =
    "electable, priority-0, non-voting, arbiter, removed, non-voting-with-priority, newly-added or new-id";

/// Rejects a step that needs `extension` unless `settings` enable it.
pub(crate) fn require_extension(settings: &Settings, extension: Extension) -> Result<(), SyntaxError> {
    match settings.has_extension(extension) {
        true => Ok(()),
        false => Err(SyntaxError::Grammar(format!("this step needs the setting `with {extension}`"))),
    }
}

/// Parses the `arguments` of the step `keyword`, which is `reconfig` or `force-reconfig`.
pub(crate) fn parse_reconfig(
    keyword: &str,
    arguments: &[&str],
    settings: &Settings,
) -> Result<ReconfigRequest, SyntaxError> {
    let mut request = ReconfigRequest { is_forced: keyword != "reconfig", ..ReconfigRequest::default() };
    require_extension(settings, if request.is_forced { Extension::ForceReconfig } else { Extension::Reconfig })?;
    for pair in arguments.chunks(2) {
        match *pair {
            ["version", version] => request.version = Some(parse_in_range("version", version, 1, i32::MAX as u32)?),
            [member, change] => request.changes.push((
                MemberName::parse_id(member, settings.topology.kinds().len())?,
                change.parse().map_err(|_| SyntaxError::from_value("a member's change", CHANGES, change))?,
            )),
            _ => {
                return Err(SyntaxError::Grammar(format!(
                    "{keyword} must be followed by `version N` or by pairs of a member and its change: {CHANGES}"
                )));
            }
        }
    }
    request.changes.sort_unstable();
    match request.changes.iter().map(|&(member, _)| member).duplicates().next() {
        Some(member) => Err(SyntaxError::Grammar(format!("{keyword} changes {} twice", MemberName(member)))),
        None => Ok(request),
    }
}

/// Formats `request` as a step, without its recipient.
pub(crate) fn format_reconfig(request: &ReconfigRequest) -> String {
    let keyword = if request.is_forced { "force-reconfig" } else { "reconfig" };
    let changes = request.changes.iter().map(|&(member, change)| format!("{} {change}", MemberName(member)));
    [keyword.to_owned()]
        .into_iter()
        .chain(changes)
        .chain(request.version.map(|version| format!("version {version}")))
        .join(" ")
}

/// Describes `request` as a noun phrase, such as "a forced reconfig that removes n2".
pub(crate) fn describe_reconfig(request: &ReconfigRequest) -> String {
    let describe_change = |&(member, change)| {
        let name = MemberName(member);
        match change {
            MemberChange::Kind(MemberKind::Removed) => format!("removes {name}"),
            MemberChange::Kind(MemberKind::PriorityZero) => format!("makes {name} a voter with priority 0"),
            MemberChange::Kind(MemberKind::Arbiter) => format!("makes {name} an arbiter"),
            MemberChange::Kind(kind) => format!("makes {name} {kind}"),
            MemberChange::VotesZeroWithPriority => format!("gives {name} a priority but no vote"),
            MemberChange::NewlyAdded => format!("marks {name} newlyAdded"),
            MemberChange::NewId => format!("gives {name} another _id"),
        }
    };
    let version = request.version.map(|version| format!("has version {version}"));
    let changes = request.changes.iter().map(describe_change).chain(version).join(" and ");
    let article = if request.is_forced { "a forced" } else { "a" };
    format!("{article} reconfig that {}", if changes.is_empty() { "changes no member" } else { &changes })
}
