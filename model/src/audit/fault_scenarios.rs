//! Fixed worst-case fault scenarios, which random faults rarely produce in a large replica set.
//!
//! A scenario fixes only the faults. Its operations are generated, and its run is checked, like any other.

use crate::config::topology::MemberKind;
use crate::simulation::{ActorCommand, AdminCommand, Cluster, ClusterFuzzTarget};
use itertools::Itertools;
use splitvote_checker::fuzz::{Campaign, Fault, Plan};
use splitvote_checker::simulation::{Action, LinkState, Links, Micros, SECOND};
use stateright::actor::Id;

/// The number of runs of each scenario, each with different operations.
const RUNS_PER_SCENARIO: u64 = 4;

/// The times of the first fault, of the crash or election that follows it, and of healing.
const PHASE_TIMES: [Micros; 3] = [3 * SECOND, 9 * SECOND, 16 * SECOND];

fn build_command_fault(at: Micros, member: Id, command: AdminCommand) -> Fault<ActorCommand> {
    Fault::at_fixed_time(at, Action::Command(member, ActorCommand::Admin(command)))
}

/// Builds a scenario that slows every member's disk, and then crashes every member.
fn build_cluster_crash(cluster: &Cluster) -> Vec<Fault<ActorCommand>> {
    let (members, slow) = (
        || (0..cluster.count_members()).map(Id::from),
        AdminCommand::SetDiskLatency { flush: 10 * SECOND, apply: AdminCommand::DEFAULT_DISK_LATENCY },
    );
    let crashes = members().map(|member| Fault::at_fixed_time(PHASE_TIMES[1], Action::Crash(member)));
    members().map(|member| build_command_fault(PHASE_TIMES[0], member, slow)).chain(crashes).collect()
}

/// Builds a scenario that partitions the primary from a bare majority of voters, which then elects another. Voters
/// that acknowledge no writes go to the majority first, so that the primary keeps as many data-bearing members as
/// possible. If `isolates_client` is true, one client is on the primary's side. Returns `None` with fewer than two
/// electable members.
fn build_primary_partition(cluster: &Cluster, isolates_client: bool) -> Option<Vec<Fault<ActorCommand>>> {
    let topology = &cluster.settings.topology;
    let electable = topology.filter_members(|kind| kind == MemberKind::Electable);
    let (primary, candidate) = electable
        .sorted_by(|&a, &b| cluster.get_member_options(b).priority.total_cmp(&cluster.get_member_options(a).priority))
        .next_tuple()?;
    let voters = topology.filter_members(MemberKind::is_voter).filter(|voter| ![primary, candidate].contains(voter));
    let voters = voters.sorted_by_key(|&voter| {
        (topology.get_kind(voter).is_data_bearing(), cluster.get_member_options(voter).delay == 0)
    });
    let majority =
        [candidate].into_iter().chain(voters).take(topology.get_vote_majority()).map(usize::from).collect_vec();
    let minority = (0..cluster.count_members()).filter(|member| !majority.contains(member));
    let from = minority.chain(isolates_client.then(|| cluster.get_first_client_id())).collect();
    let partition = Action::SetLinkState(
        Links { from, to: majority.into_iter().collect(), is_bidirectional: true },
        LinkState::Closed,
    );
    Some(vec![
        build_command_fault(SECOND, primary, AdminCommand::StepUp),
        Fault::at_fixed_time(PHASE_TIMES[0], partition),
        build_command_fault(PHASE_TIMES[1], candidate, AdminCommand::StepUp),
    ])
}

/// Returns the fuzz target for `cluster` and the plans of all its fault scenarios.
pub(super) fn build_scenario_plans(cluster: &Cluster, seed: u64) -> (ClusterFuzzTarget, Vec<Plan<ActorCommand>>) {
    let mut target = ClusterFuzzTarget::new(cluster.clone(), &[]);
    target.duration = PHASE_TIMES[2];
    let scenarios = [
        build_primary_partition(cluster, false),
        build_primary_partition(cluster, true),
        Some(build_cluster_crash(cluster)),
    ]
    .into_iter()
    .flatten();
    let plans = (0..RUNS_PER_SCENARIO).cartesian_product(scenarios).zip(0..).map(|((_, faults), run)| Plan {
        faults,
        heals: true,
        ..Campaign { seed, runs: None }.plan(&target, run)
    });
    let plans = plans.collect();
    (target, plans)
}
