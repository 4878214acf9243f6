//! The additional random inputs of a sharded run: an operator's migrations of frequently used buckets, faults on the
//! config server or a router, and faults that a migration triggers.

use crate::simulation::{ActorCommand, AdminCommand, Cluster, Event, Workload};
use rand::RngExt;
use rand::seq::IndexedRandom;
use splitvote_checker::fuzz::{
    self, Fault, FaultKind, Nemesis, Plan, Random, TargetSelector, Trigger, TriggerTime, sample_log_uniform,
};
use splitvote_checker::simulation::{Action, ActorSet, LinkState, Links, MILLISECOND, SECOND};
use splitvote_shard_keys::Shard;
use stateright::actor::Id;

/// Adds `moveRange` commands to `plan`, mostly for the buckets that `operations` use at that time. In the set workload,
/// clones grow with the set, so the commands become less frequent over time.
pub fn add_migrations(
    plan: &mut Plan<ActorCommand>,
    mut operations: impl Iterator<Item = fuzz::ScheduledCommand<ActorCommand>>,
    cluster: &Cluster,
    rng: &mut Random,
) {
    let (layout, mean_interval, mut at) = (cluster.get_layout(), sample_log_uniform(rng, 200, 4000) * MILLISECOND, 0);
    loop {
        let interval_factor = if cluster.workload == Workload::Set { 1 + at / (30 * SECOND) } else { 1 };
        at += rng.random_range(1..2 * mean_interval) * interval_factor;
        let Some(next) = operations.find(|scheduled| scheduled.at >= at) else { break };
        let active_key =
            if let ActorCommand::Operation(operation) = &next.command { operation.call.get_key() } else { None };
        let bucket = layout.get_bucket(active_key.filter(|_| rng.random_bool(0.8)).unwrap_or_else(|| rng.random()));
        let command = ActorCommand::Admin(AdminCommand::MoveRange(bucket, Shard(rng.random_range(0..layout.shards))));
        plan.commands.push(fuzz::ScheduledCommand { at, to: cluster.get_config_server_id(), command });
    }
}

/// Adds faults on the config server and the routers to `plan` in half of all runs, and adds faults that migrations
/// trigger. For the first kind, the nemesis treats the config server and the routers as the servers, and all other
/// actors as their clients.
pub fn add_faults(
    plan: &mut Plan<ActorCommand>,
    cluster: &Cluster,
    replica_set_nemesis: &Nemesis<ActorCommand>,
    rng: &mut Random,
) {
    let (mongods, servers) = (cluster.count_mongods(), cluster.get_first_client_id() - cluster.count_mongods());
    let is_applicable = |kind: &&FaultKind<_>| {
        matches!(kind, FaultKind::Partition | FaultKind::Crash | FaultKind::Pause | FaultKind::Loss | FaultKind::Delay)
    };
    let fault_kinds = replica_set_nemesis.get_fault_kinds().iter().filter(is_applicable).cloned();
    let nemesis = replica_set_nemesis
        .clone()
        .actor_counts(servers, mongods + cluster.clients)
        .fault_kinds(fault_kinds)
        .step_up_command(None);
    let rename = |id: Id| match usize::from(id) {
        index if index < servers => Id::from(mongods + index),
        index if index < servers + mongods => Id::from(index - servers),
        _ => id,
    };
    if rng.random() {
        plan.faults.extend(nemesis.generate_plan(rng, plan.duration).faults.iter().map(|fault| fault.map_ids(rename)));
    }
    if nemesis.get_fault_kinds().iter().any(|fault_kind| matches!(fault_kind, FaultKind::Partition)) {
        add_migration_faults(plan, cluster, rng);
    }
    if cluster.workload == Workload::ListAppend {
        add_commit_faults(plan, cluster, replica_set_nemesis.get_fault_kinds(), rng);
    }
    plan.faults.sort_by_key(|fault| fault.at);
}

/// In two thirds of all runs, adds faults to `plan` that disrupt one network link of the donor's or the recipient's
/// primary at a step of a migration. Faults on whole members rarely leave the rest of a migration running.
fn add_migration_faults(plan: &mut Plan<ActorCommand>, cluster: &Cluster, rng: &mut Random) {
    let probability = *[0.0, 0.3, 0.8].choose(rng).expect("the list of choices is not empty");
    for at in plan.commands.iter().map(|migration| migration.at) {
        if !rng.random_bool(probability) {
            continue;
        }
        let (router, config) = (rng.random_range(cluster.get_router_ids()), cluster.count_mongods());
        let (peers, shards) = (1..cluster.count_members(), cluster.count_members()..config);
        let others = [config..config + 1, router..router + 1, peers, shards].choose(rng).cloned().unwrap_or_default();
        let (event_source, others) = (ActorSet::from_iter([0]), ActorSet::from_iter(others));
        let (from, to) = if rng.random_bool(0.7) { (event_source, others) } else { (others, event_source) };
        let (links, duration) =
            (Links { from, to, is_bidirectional: false }, sample_log_uniform(rng, 50, 4000) * MILLISECOND);
        let name = Event::MIGRATION_TRIGGERS.choose(rng).expect("the list of choices is not empty").0;
        let fault = |after, action: Action<ActorCommand>, duration| Fault {
            at,
            target: TargetSelector::TriggerSource,
            start: TriggerTime {
                trigger: Some(Trigger { event_name: name, source: None, timeout: SECOND }),
                delay: after,
            },
            recovery: action.get_recovery().map(|recovery| (TriggerTime { trigger: None, delay: duration }, recovery)),
            action,
        };
        let stall = fault(
            1,
            Action::SetLinkState(links, if rng.random_bool(0.7) { LinkState::Dropping } else { LinkState::Buffering }),
            duration,
        );
        // A connection that has hung is often reset afterwards.
        let reset = fault(
            duration + 2,
            Action::SetLinkState(Links { is_bidirectional: true, ..links }, LinkState::Closed),
            MILLISECOND,
        );
        let faults = [stall].into_iter().chain(rng.random_bool(0.6).then_some(reset));
        plan.faults.extend(faults.filter(|_| !others.is_empty()));
    }
}

/// In half of all runs with partitions and step-downs, adds faults to `plan` that keep a commit's result from its
/// client while every shard but one fails over. The client then retries a commit that some shards have forgotten.
fn add_commit_faults(
    plan: &mut Plan<ActorCommand>,
    cluster: &Cluster,
    kinds: &[FaultKind<ActorCommand>],
    rng: &mut Random,
) {
    if !kinds.iter().any(|kind| matches!(kind, FaultKind::ForcedFailover)) || rng.random() {
        return;
    }
    for _ in 0..plan.duration.div_ceil(30 * SECOND) {
        let (at, outage) = (rng.random_range(0..plan.duration), sample_log_uniform(rng, 100, 3000) * MILLISECOND);
        let trigger = Some(Trigger { event_name: Event::SINGLE_WRITER_TRIGGER, source: None, timeout: SECOND });
        let build_fault = |delay, action: Action<ActorCommand>, duration| Fault {
            start: TriggerTime { trigger, delay },
            recovery: action.get_recovery().map(|recovery| (TriggerTime { trigger: None, delay: duration }, recovery)),
            ..Fault::at_fixed_time(at, action)
        };
        let clients = (cluster.get_first_client_id()..cluster.count_actors()).collect();
        let links = Links { from: cluster.get_router_ids().collect(), to: clients, is_bidirectional: false };
        plan.faults.push(build_fault(1, Action::SetLinkState(links, LinkState::Dropping), outage));
        let closed = Action::SetLinkState(Links { is_bidirectional: true, ..links }, LinkState::Closed);
        plan.faults.push(build_fault(outage + 2, closed, MILLISECOND));
        let (stable_shard, step_down) =
            (rng.random_range(0..cluster.count_replica_sets()), AdminCommand::StepDown(SECOND));
        for member in (0..cluster.count_mongods()).filter(|member| member / cluster.count_members() != stable_shard) {
            plan.faults.push(build_fault(
                outage / 2,
                Action::Command(member.into(), ActorCommand::Admin(step_down)),
                0,
            ));
        }
    }
}
