//! Builds an operator's procedures as groups of faults. Each procedure ends with the members and votes that it began with.
//!
//! The first electable member stands for the primary; see [`resolve_action`].

use super::schedule::{FaultGroup, build_command_action};
use splitvote_checker::fuzz::{Fault, TargetSelector, rotate_server_id};
use splitvote_checker::simulation::{Action, LinkState, Links, Micros};
use splitvote_model::config::topology::{MemberKind, Topology};
use splitvote_model::replica_set::ReconfigRequest;
use splitvote_model::simulation::{ActorCommand, AdminCommand, FaultKind, ReconfigCommand};
use stateright::actor::Id;
use std::sync::Arc;

/// Returns the kind of `action`, if it is an operator action.
pub(super) fn get_operator_action_kind(action: &Action<ActorCommand>) -> Option<FaultKind> {
    match action {
        Action::Command(_, ActorCommand::Reconfig(command)) if command.request.is_forced => {
            Some(FaultKind::ForceReconfig)
        }
        Action::Command(_, ActorCommand::Reconfig(_)) => Some(FaultKind::Reconfig),
        Action::Command(_, ActorCommand::Admin(AdminCommand::Resync)) => Some(FaultKind::Resync),
        _ => None,
    }
}

/// Returns whether `group` is an operator's procedure.
pub(super) fn is_procedure(group: &[Fault<ActorCommand>]) -> bool {
    group.iter().any(|fault| get_operator_action_kind(&fault.action).is_some())
}

fn find_first_electable(topology: &Topology) -> Id {
    topology.filter_members(|kind| kind == MemberKind::Electable).next().unwrap_or_default()
}

/// Returns `action` with actual member ids, given the index of the `primary`. If `is_procedure`, the primary swaps ids
/// with the first electable member. Otherwise all ids are rotated.
pub(super) fn resolve_action(
    action: &Action<ActorCommand>,
    topology: &Topology,
    primary: usize,
    is_procedure: bool,
) -> Action<ActorCommand> {
    let pair = [primary.into(), find_first_electable(topology)];
    let resolve_id = |id: Id| match pair.iter().position(|&member| member == id) {
        _ if !is_procedure => rotate_server_id(id, primary, topology.kinds().len()),
        Some(index) => pair[1 - index],
        None => id,
    };
    let mut action = action.map_ids(resolve_id);
    if let Action::Command(_, ActorCommand::Reconfig(command)) = &mut action {
        let changes = &mut Arc::make_mut(command).request.changes;
        changes.iter_mut().for_each(|(member, _)| *member = resolve_id(*member));
        changes.sort_unstable();
    }
    action
}

impl FaultGroup<'_> {
    fn get_topology(&self) -> &Topology {
        &self.cluster.settings.topology
    }

    /// Returns the data-bearing members other than the primary that have no delay.
    fn list_secondaries(&self) -> Vec<Id> {
        let (primary, members) = (
            find_first_electable(self.get_topology()),
            self.get_topology().filter_members(MemberKind::is_data_bearing),
        );
        members.filter(|&member| member != primary && self.cluster.get_member_options(member).delay == 0).collect()
    }

    fn choose_secondary(&self, choice: usize) -> Option<Id> {
        let secondaries = self.list_secondaries();
        choice.checked_rem(secondaries.len()).map(|index| secondaries[index])
    }

    /// Builds a reconfig on `recipient` that gives each of `members` the kind `kind`, or else its original one.
    fn build_reconfig_action(
        &self,
        recipient: Id,
        members: &[Id],
        kind: Option<MemberKind>,
        is_forced: bool,
    ) -> Action<ActorCommand> {
        let kinds = members.iter().map(|&member| (member, kind.unwrap_or(self.get_topology().get_kind(member))));
        let command =
            ReconfigCommand { request: ReconfigRequest::from_kinds(kinds, is_forced), timeout: self.duration };
        Action::Command(recipient, ActorCommand::Reconfig(Arc::new(command)))
    }

    /// Builds faults from `(tenths, action)` pairs, where `tenths` of the group's duration precede the action.
    fn build_steps(self, steps: impl IntoIterator<Item = (Micros, Action<ActorCommand>)>) -> Vec<Fault<ActorCommand>> {
        let faults = self.build_faults(steps.into_iter().map(|(tenths, action)| (self.duration * tenths / 10, action)));
        faults.into_iter().map(|fault| Fault { target: TargetSelector::First, recovery: None, ..fault }).collect()
    }

    fn build_link_action(&self, member: Id, state: LinkState) -> Action<ActorCommand> {
        let to = (0..self.cluster.count_members()).filter(|&other| other != usize::from(member)).collect();
        Action::SetLinkState(Links { from: [member].into_iter().collect(), to, is_bidirectional: true }, state)
    }

    /// Removes the secondary at `choice`, or unless `removes` toggles its vote, and later restores it.
    pub fn build_reconfig(self, choice: usize, removes: bool) -> Vec<Fault<ActorCommand>> {
        let (primary, members) =
            (find_first_electable(self.get_topology()), Vec::from_iter(self.choose_secondary(choice)));
        let kind = match members.first().map(|&member| self.get_topology().get_kind(member)) {
            _ if removes => MemberKind::Removed,
            Some(MemberKind::NonVoting) => MemberKind::PriorityZero,
            _ => MemberKind::NonVoting,
        };
        self.build_steps(
            [(0, Some(kind)), (10, None)]
                .map(|(tenths, kind)| (tenths, self.build_reconfig_action(primary, &members, kind, false))),
        )
    }

    /// Resyncs the secondary at `choice`.
    pub fn build_resync(self, choice: usize) -> Vec<Fault<ActorCommand>> {
        self.build_steps(
            self.choose_secondary(choice).map(|member| (0, build_command_action(member.into(), AdminCommand::Resync))),
        )
    }

    /// Kills all members but one, and forces a config in which the survivor is alone. The others are then resynced and
    /// added again. If `is_survivor_stale`, a partition first keeps the newest writes from the survivor.
    pub fn build_forced_recovery(self, is_survivor_stale: bool) -> Vec<Fault<ActorCommand>> {
        let topology = self.get_topology();
        let survivor = topology.filter_members(|kind| kind == MemberKind::Electable).last().unwrap_or_default();
        let others: Vec<_> = topology.filter_members(|_| true).filter(|&member| member != survivor).collect();
        let mut steps =
            Vec::from_iter(is_survivor_stale.then(|| (0, self.build_link_action(survivor, LinkState::Closed))));
        steps.extend(others.iter().map(|&member| (1, Action::Crash(member))));
        steps.push((2, self.build_reconfig_action(survivor, &others, Some(MemberKind::Removed), true)));
        steps.extend(others.iter().flat_map(|&member| build_wipe_actions(member).map(|action| (6, action))));
        steps.extend(is_survivor_stale.then(|| (7, self.build_link_action(survivor, LinkState::Healthy))));
        steps.push((10, self.build_reconfig_action(survivor, &others, None, true)));
        self.build_steps(steps)
    }

    /// On three electable members, partitions the third, kills the primary and resyncs the second, which then votes for
    /// the third. The old primary cannot roll back its committed entries, so it is resynced too.
    pub fn build_resync_after_crash(self) -> Vec<Fault<ActorCommand>> {
        let [primary, wiped, stale] = [0, 1, 2].map(Id::from);
        let steps = [
            (0, self.build_link_action(stale, LinkState::Closed)),
            (1, Action::Crash(primary)),
            (1, build_command_action(wiped.into(), AdminCommand::Resync)),
            (1, self.build_link_action(stale, LinkState::Healthy)),
        ];
        self.build_steps(steps.into_iter().chain(build_wipe_actions(primary).map(|action| (10, action))))
    }
}

/// Returns the actions that restart a crashed `member` without its data.
fn build_wipe_actions(member: Id) -> [Action<ActorCommand>; 2] {
    [Action::Restart(member), build_command_action(member.into(), AdminCommand::Resync)]
}
