//! The actions that a search tries on each member.

use crate::config::topology::{MemberKind, Topology};
use crate::replica_set::{Action, Extension, Feature, Index, Protocol, ReconfigRequest, Settings, WriteMode};
use itertools::Itertools;
use stateright::actor::Id;

/// Returns every kind that the host `id` can have in some config.
///
/// Priority 0 only removes behaviours, so a reconfig assigns it only beside an arbiter, where the PSA guard tests it.
fn list_possible_kinds(settings: &Settings, id: Id) -> Vec<MemberKind> {
    let initial_kind = settings.topology.get_kind(id);
    if !settings.can_reconfig() {
        return vec![initial_kind];
    }
    let mut kinds = vec![initial_kind];
    if initial_kind != MemberKind::Arbiter {
        kinds.extend([MemberKind::Electable, MemberKind::NonVoting]);
        kinds.extend(settings.topology.kinds().contains(&MemberKind::Arbiter).then_some(MemberKind::PriorityZero));
    }
    kinds.extend(settings.has_feature(Feature::Removal).then_some(MemberKind::Removed));
    kinds.into_iter().unique().collect()
}

fn iter_other_hosts(topology: &Topology, id: Id) -> impl Iterator<Item = Id> {
    topology.filter_members(|_| true).filter(move |&host| host != id)
}

/// Returns every request to `id` that changes the kinds of at most two members, whether or not a rule rejects it. A
/// forced one may also make `id` electable, or make it the only member.
fn list_reconfig_requests(settings: &Settings, id: Id, is_forced: bool) -> Vec<ReconfigRequest> {
    let others = || iter_other_hosts(&settings.topology, id);
    let promotion = (id, MemberKind::Electable);
    let changes =
        others().flat_map(|host| list_possible_kinds(settings, host).into_iter().map(move |kind| (host, kind)));
    let changes = changes.chain(is_forced.then_some(promotion)).collect_vec();
    let mut lists = changes.into_iter().powerset().take_while(|list| list.len() <= 2).collect_vec();
    lists.retain(|list| list.iter().map(|(host, _)| host).all_unique());
    lists.extend(is_forced.then(|| others().map(|host| (host, MemberKind::Removed)).chain([promotion]).collect()));
    lists.into_iter().map(|list| ReconfigRequest::from_kinds(list, is_forced)).collect()
}

/// Lists every action that could ever have an effect on member `id`, in oplogs of at most `max_entries` entries. Forced reconfigs are included if `is_forced`.
pub(crate) fn list_actions(settings: &Settings, id: Id, max_entries: Index, is_forced: bool) -> Vec<Action<()>> {
    let can_be =
        |host, predicate: fn(MemberKind) -> bool| list_possible_kinds(settings, host).into_iter().any(predicate);
    let peers = |predicate| iter_other_hosts(&settings.topology, id).filter(move |&peer| can_be(peer, predicate));
    let is_electable = |kind| kind == MemberKind::Electable;
    let mut actions: Vec<_> = peers(|_| true).map(Action::Heartbeat).collect();
    if can_be(id, is_electable) {
        actions.extend([Action::StartElection, Action::EndCatchUp, Action::Write(()), Action::StepDown]);
        actions.extend(peers(MemberKind::is_voter).map(Action::RequestVote));
        if settings.has_feature(Feature::Clients) {
            actions.push(Action::Read);
            actions.extend((settings.writes == WriteMode::Plain).then_some(Action::WriteUnchanged));
        }
        if settings.has_extension(Extension::Reconfig) {
            actions.extend(list_reconfig_requests(settings, id, false).into_iter().map(Action::Reconfig));
            actions.extend(peers(MemberKind::is_data_bearing).map(Action::RemoveNewlyAdded));
        }
    }
    if !can_be(id, MemberKind::is_data_bearing) {
        return actions;
    }
    if settings.has_feature(Feature::Journal) {
        actions.extend([Action::Flush, Action::FlushNextEntry]);
    }
    actions.extend(settings.has_apply_step().then_some(Action::Apply));
    for source in peers(MemberKind::is_data_bearing) {
        let batch_sizes = [None].into_iter().chain((1..max_entries).map(Some));
        actions.extend(batch_sizes.map(|batch_size| Action::Pull { source, batch_size }));
    }
    for primary in peers(is_electable) {
        actions.push(Action::ReportPosition { to: primary, forward_to: None });
        // One intermediate member is enough: forwarding a report only adds that member's term, which its heartbeat
        // also propagates.
        let intermediaries =
            peers(MemberKind::is_data_bearing).filter(|&to| to != primary && settings.protocol == Protocol::Pv1);
        actions.extend(intermediaries.map(|to| Action::ReportPosition { to, forward_to: Some(primary) }));
    }
    if is_forced {
        actions.extend(list_reconfig_requests(settings, id, true).into_iter().map(Action::Reconfig));
    }
    let can_resync = settings.has_extension(Extension::Resync);
    actions.extend(can_resync.then_some(Action::Resync));
    if can_resync || settings.topology.get_kind(id) == MemberKind::Removed {
        actions.extend(peers(MemberKind::is_data_bearing).map(Action::BeginInitialSync));
        actions.push(Action::FinishInitialSync);
    }
    if settings.has_extension(Extension::OplogWindow) {
        actions.extend((2..=max_entries).map(Action::RemoveOldEntries));
    }
    actions
}
