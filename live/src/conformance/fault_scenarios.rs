//! The plans on which the model and a server are compared.

use crate::runner::schedule::{FaultGroup, OPERATOR_ACTIONS, Schedule};
use rand::{RngExt, SeedableRng};
use splitvote_checker::fuzz::{self, Plan, Random};
use splitvote_checker::simulation::{Action, LinkState, Micros, SECOND};
use splitvote_model::replica_set::Settings;
use splitvote_model::simulation::failover::FailureMode;
use splitvote_model::simulation::{
    ActorCommand, ClientCall, Cluster, ClusterFuzzTarget, FaultKind, Operation, Workload,
};

/// The election timeout of the fault scenario.
pub(crate) const TIMEOUT: Micros = 3 * SECOND;

/// The number of clients. A partition isolates `ISOLATED_CLIENTS` of them with the minority.
pub(crate) const CLIENTS: usize = 6;
const ISOLATED_CLIENTS: usize = 2;

/// Returns the operator action that the scenario of `cluster` tests, if any.
pub(crate) fn find_operator_action(cluster: &Cluster) -> Option<FaultKind> {
    let is_enabled =
        |kind: &FaultKind| kind.get_extension().is_some_and(|extension| cluster.settings.has_extension(extension));
    OPERATOR_ACTIONS.into_iter().find(is_enabled)
}

/// Builds the fault scenario. Clients have short timeouts, and read often in the set workload. In order: the primary is
/// partitioned; a primary is forced to fail over while it still has clients; a secondary is partitioned with clients;
/// another primary is forced to fail over; and the last primary is killed. If `cluster` has an operator action, the
/// procedure for that action replaces those faults.
pub(crate) fn build_fault_scenario(cluster: &Cluster, seed: u64) -> Plan<ActorCommand> {
    let time = |tenths: Micros| tenths * TIMEOUT / 10;
    let group = |at, length| FaultGroup { cluster, at: time(at), duration: time(length) };
    let mut plan = Schedule { faults: Vec::new(), duration: time(130), rate: 60, seed }.generate_plan(cluster);
    let operator_action = find_operator_action(cluster);
    plan.faults = match operator_action {
        Some(FaultKind::Reconfig) => [
            group(5, 15).build_reconfig(0, false),
            group(30, 15).build_reconfig(1, true),
            group(65, 13).build_forced_failover(ISOLATED_CLIENTS),
            group(100, 18).build_faults([(0, Action::Crash(0.into()))]),
        ]
        .concat(),
        Some(FaultKind::ForceReconfig) => group(10, 70).build_forced_recovery(true),
        Some(_) => group(10, 70).build_resync_after_crash(),
        None => [
            group(5, 20).build_partition(&[0], 0, LinkState::Closed),
            group(38, 13).build_forced_failover(ISOLATED_CLIENTS),
            group(62, 6).build_partition(&[1], ISOLATED_CLIENTS, LinkState::Buffering),
            group(85, 13).build_forced_failover(ISOLATED_CLIENTS),
            group(108, 18).build_faults([(0, Action::Crash(0.into()))]),
        ]
        .concat(),
    };
    for command in &mut plan.commands {
        let ActorCommand::Operation(operation) = &mut command.command else { continue };
        operation.timeout_millis = if cluster.sharding.is_some() { 1000 } else { 400 };
        if cluster.workload == Workload::Set && command.at % 8 == 0 {
            operation.call = ClientCall::ReadAll;
        }
    }
    // A stale primary acknowledges a no-op write only if all of its entries are committed. So during the second forced
    // failover the clients make only the calls in `calls`.
    if cluster.workload == Workload::Register && operator_action.is_none() {
        let (key, isolated_client, connected_client) =
            (1000, cluster.get_first_client_id(), cluster.count_actors() - 1);
        let write = |value| ClientCall::Write { key, value };
        let calls = [
            (80, connected_client, write(1)),
            (89, connected_client, write(2)),
            (91, isolated_client, write(1)),
            (92, isolated_client + 1, ClientCall::Read { key }),
        ];
        plan.commands.retain(|command| !(time(78)..time(98)).contains(&command.at));
        plan.commands.extend(calls.map(|(at, client, call)| {
            let operate = ActorCommand::Operation(Operation { timeout_millis: 400, ..Operation::new(call) });
            fuzz::ScheduledCommand { at: time(at), to: client.into(), command: operate }
        }));
        plan.commands.sort_by_key(|command| command.at);
    }
    plan
}

/// Builds a cluster with MongoDB's default timeouts, and a plan that makes majority writes until `failure_mode` affects
/// the primary. The clients' connections to the primary are then closed, so that they immediately select another
/// server.
pub(crate) fn build_failover_plan(failure_mode: FailureMode, seed: u64) -> (Cluster, Plan<ActorCommand>) {
    let cluster = Cluster::new(Settings::new(Default::default()));
    let at = Random::seed_from_u64(seed).random_range(4 * SECOND..8 * SECOND);
    let length = if failure_mode == FailureMode::StepDown { 5 * SECOND } else { 30 * SECOND };
    let mut plan = Schedule { faults: Vec::new(), duration: at + length, rate: ClusterFuzzTarget::DEFAULT_RATE, seed }
        .generate_plan(&cluster);
    for command in &mut plan.commands {
        command.command =
            ActorCommand::Operation(Operation::new(ClientCall::Write { key: command.at as u32 % 100, value: 0 }));
    }
    let (members, clients) = (0..cluster.count_members(), cluster.get_first_client_id()..cluster.count_actors());
    let actions = [
        failure_mode.build_action(0.into(), members.collect()),
        FailureMode::Partitioned.build_action(0.into(), clients.collect()),
    ];
    plan.faults =
        FaultGroup { cluster: &cluster, at, duration: length }.build_faults(actions.map(|action| (0, action)));
    (cluster, plan)
}
