//! A replica set's fairness assumptions and liveness properties.
//!
//! No election is assumed, because members pull from any source: the properties hold with a stable primary, and with
//! none. Only the Raft protocol, in which members pull from the primary alone, is excused while it has no primary.

use super::properties::Member;
use super::{Action, Feature, Protocol, RequestKind, Settings};
use crate::config::SettingError;
use crate::config::topology::{MemberKind, MemberName};
use crate::liveness::LivenessProperty;
use itertools::Itertools;
use splitvote_checker::actors::FAULTS;
use splitvote_checker::liveness::{Fairness, Liveness};

/// The group of pulls from a source that lacks the newest entry. A search lets a member pull from any source, so two
/// secondaries could otherwise roll back one stale entry and copy it from each other forever.
const STALE_PULLS: &str = "pulls from outdated sources";

/// Returns the fairness group of `action` among `members`. A fair group is named as its step is in a script.
pub(crate) fn get_group(members: &[&Member], action: &Action<()>) -> Option<&'static str> {
    let is_outdated =
        |source: &Member| members.iter().any(|member| member.oplog.get_last_optime() > source.oplog.get_last_optime());
    match *action {
        Action::Pull { source, .. } if is_outdated(members[usize::from(source)]) => Some(STALE_PULLS),
        Action::EndCatchUp => Some("open-term"),
        Action::Pull { .. } => Some("pull"),
        Action::Flush | Action::FlushNextEntry => Some("flush"),
        Action::Apply => Some("apply"),
        Action::ReportPosition { .. } => Some("report"),
        Action::Heartbeat(_) => Some("heartbeat"),
        _ => None,
    }
}

/// Rejects `property` if a replica set with `settings` is not expected to have it.
pub(crate) fn validate_property(property: LivenessProperty, settings: &Settings) -> Result<(), SettingError> {
    let reason = match property {
        _ if !LivenessProperty::REPLICA_SET.contains(&property) => "it is not a property of a replica set",
        _ if settings.has_dynamic_config() => "liveness is not modelled with reconfigs, resyncs or an oplog window",
        LivenessProperty::CommitPointEventuallyPropagates if !settings.has_feature(Feature::Gossip) => {
            "gossip is disabled"
        }
        _ => return Ok(()),
    };
    Err(SettingError::new("property", format!("{property} cannot be checked: {reason}")))
}

/// Builds the specification of those `properties` that apply to `settings`.
pub(crate) fn build_liveness(settings: &Settings, properties: &[LivenessProperty]) -> Liveness<Vec<Member>> {
    let groups = ["open-term", "pull", "flush", "apply", "report", "heartbeat"];
    let liveness = groups.into_iter().fold(Liveness::new(), |liveness, name| liveness.group(name, Fairness::Weak));
    let liveness = liveness.group(FAULTS, Fairness::Finite).group(STALE_PULLS, Fairness::Finite);
    // This group has no action. It states the assumption under which `find_lagging_member` excuses the Raft protocol.
    let is_raft = settings.protocol == Protocol::Raft;
    let liveness = if is_raft { liveness.group("periods without a primary", Fairness::Finite) } else { liveness };
    let applicable = properties.iter().filter(|&&property| validate_property(property, settings).is_ok());
    applicable.fold(liveness, |liveness, &property| {
        let settings = settings.clone();
        liveness.always_eventually(property.into(), move |members: &Vec<Member>| {
            find_lagging_member(property, &settings, members).is_none()
        })
    })
}

/// Returns `(member, leader)` indexes such that the member has yet to satisfy `property`, and the leader is furthest
/// ahead of it.
fn find_lagging_member(property: LivenessProperty, settings: &Settings, members: &[Member]) -> Option<(usize, usize)> {
    if property == LivenessProperty::WritesAreAnswered {
        let has_write = |member: &Member| member.waiters.iter().any(|waiter| waiter.request != RequestKind::Read);
        return members.iter().position(has_write).map(|index| (index, index));
    }
    if settings.protocol == Protocol::Raft && !members.iter().any(Member::is_primary) {
        return None;
    }
    let get_progress = |&index: &usize| match property {
        LivenessProperty::OplogsConverge => members[index].oplog.get_last_optime(),
        _ => members[index].commit_point,
    };
    let indexes = settings.topology.filter_members(MemberKind::is_data_bearing).map(usize::from);
    indexes.minmax_by_key(get_progress).into_option().filter(|(first, last)| get_progress(first) != get_progress(last))
}

/// Describes why `members` do not satisfy `property`, or returns `None` if they do.
pub(crate) fn describe_violation(
    property: LivenessProperty,
    settings: &Settings,
    members: &[Member],
) -> Option<String> {
    let (index, leader_index) = find_lagging_member(property, settings, members)?;
    let ([name, leader_name], leader) = ([index, leader_index].map(MemberName::from_index), &members[leader_index]);
    Some(match property {
        LivenessProperty::WritesAreAnswered => format!("A write waits on {name}, and gets no response."),
        LivenessProperty::OplogsConverge => {
            format!("{leader_name} has {}, but {name} does not.", leader.oplog.get_last_optime())
        }
        _ => format!("{leader_name} knows that {} is committed, but {name} does not.", leader.commit_point),
    })
}
