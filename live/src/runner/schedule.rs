//! Generates a recording's plan from a seed.
//!
//! The operations come from the fuzzer, but the faults do not. A real run has time for only a few faults, so they are
//! injected one at a time, and each lasts long enough for a failover. Durations are multiples of the election timeout.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use splitvote_checker::fuzz::{Fault, Plan, Random, ScheduledCommand, TargetSelector, TriggerTime};
use splitvote_checker::simulation::{Action, ActorSet, LinkState, Links, MILLISECOND, Micros, SECOND};
use splitvote_model::config::Timing;
use splitvote_model::config::topology::MemberKind;
use splitvote_model::sharded_cluster::MAX_BUCKETS;
use splitvote_model::simulation::{ActorCommand, AdminCommand, Cluster, ClusterFuzzTarget, FaultKind};
use splitvote_shard_keys::Shard;
use stateright::actor::Id;

/// The fault kinds that can be injected into real members.
pub const FAULTS: [FaultKind; 4] = [FaultKind::Partition, FaultKind::Crash, FaultKind::Pause, FaultKind::StepDown];

/// The operator actions that can be performed on real members.
pub const OPERATOR_ACTIONS: [FaultKind; 3] = [FaultKind::Reconfig, FaultKind::ForceReconfig, FaultKind::Resync];

/// The default election timeout. It is a fifth of MongoDB's, so that a short run has several failovers.
pub const ELECTION_TIMEOUT: Micros = 2 * SECOND;

/// The minimum and maximum of a client's operation timeout, in milliseconds.
const TIMEOUT_BOUNDS_MILLIS: [u32; 2] = [500, 5000];

/// Returns `timing` with `election_timeout`, and with heartbeats scaled to it in MongoDB's default ratio.
pub fn scale_timing(timing: Timing, election_timeout: Micros) -> Timing {
    let heartbeat_interval = (election_timeout / 5).next_multiple_of(MILLISECOND);
    let heartbeat_timeout = election_timeout.next_multiple_of(SECOND);
    Timing { election_timeout, heartbeat_interval, heartbeat_timeout, ..timing }
}

/// The parameters that determine a plan.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The fault kinds to inject, a subset of [`FAULTS`] and [`OPERATOR_ACTIONS`].
    pub faults: Vec<FaultKind>,
    /// The duration of the workload and the faults.
    pub duration: Micros,
    /// The number of operations per second that all clients attempt together.
    pub rate: u32,
    /// The seed of the random generator.
    pub seed: u64,
}

/// Faults that begin together. Their member ids are rotated so that 0 is the primary at that time. In a group with an
/// operator action, whose members must keep their kinds, the primary only swaps ids with the first electable member.
#[derive(Clone, Copy)]
pub(crate) struct FaultGroup<'a> {
    pub cluster: &'a Cluster,
    pub at: Micros,
    pub duration: Micros,
}

/// Replaces the fuzzer's migrations in `plan`, which can be seconds apart and are often to the range's owner, by one a
/// second. Each moves a bucket away from the shard that owns it if all earlier ones commit.
fn replace_migrations(plan: &mut Plan<ActorCommand>, cluster: &Cluster, shard_count: usize, rng: &mut Random) {
    plan.commands.retain(|scheduled| !matches!(scheduled.command, ActorCommand::Admin(AdminCommand::MoveRange(..))));
    let mut owners = Vec::from_iter((0..shard_count).cycle().take(MAX_BUCKETS.into()));
    for at in (SECOND / 2..plan.duration).step_by(SECOND as usize) {
        let bucket = rng.random_range(0..MAX_BUCKETS);
        let owner = &mut owners[usize::from(bucket)];
        *owner = (*owner + rng.random_range(1..shard_count)) % shard_count;
        let command = ActorCommand::Admin(AdminCommand::MoveRange(bucket, Shard(*owner)));
        plan.commands.push(ScheduledCommand { at, to: cluster.get_config_server_id(), command });
    }
    plan.commands.sort_by_key(|scheduled| scheduled.at);
}

impl Schedule {
    /// Generates the plan for `cluster`. The fault kinds are used in rotation, starting with the operator actions
    /// and then a partition of the primary, if those are enabled.
    pub fn generate_plan(&self, cluster: &Cluster) -> Plan<ActorCommand> {
        let mut fuzz_target = ClusterFuzzTarget::new(cluster.clone(), &[]);
        (fuzz_target.duration, fuzz_target.rate) = (self.duration, self.rate);
        let mut plan = fuzz_target.generate_run_plan(self.seed, 0);
        for command in &mut plan.commands {
            if let ActorCommand::Operation(operation) = &mut command.command {
                operation.timeout_millis =
                    operation.timeout_millis.clamp(TIMEOUT_BOUNDS_MILLIS[0], TIMEOUT_BOUNDS_MILLIS[1]);
            }
        }
        let (mut rng, timeout) = (Random::seed_from_u64(!self.seed), cluster.timing.election_timeout);
        if let Some(layout) = &cluster.sharding {
            replace_migrations(&mut plan, cluster, layout.shards, &mut rng);
        }
        let mut kinds = self.faults.clone();
        kinds.shuffle(&mut rng);
        kinds.sort_by_key(|kind| (!OPERATOR_ACTIONS.contains(kind), *kind != FaultKind::Partition));
        let mut at = timeout.min(self.duration / 8);
        for (index, &kind) in kinds.iter().cycle().enumerate() {
            let is_first = index < kinds.len() && kind == FaultKind::Partition;
            let length = match kind {
                _ if is_first => 5 * timeout,
                FaultKind::StepDown => timeout / 2,
                FaultKind::ForceReconfig => 5 * timeout,
                _ => rng.random_range(2 * timeout..4 * timeout),
            };
            plan.faults.extend(self.generate_faults(
                FaultGroup { cluster, at, duration: length },
                kind,
                is_first,
                &mut rng,
            ));
            at += length + rng.random_range(timeout..2 * timeout);
            if at + timeout > self.duration {
                break;
            }
        }
        plan
    }

    fn generate_faults(
        &self,
        group: FaultGroup,
        kind: FaultKind,
        is_first: bool,
        rng: &mut Random,
    ) -> Vec<Fault<ActorCommand>> {
        let (cluster, members) = (group.cluster, group.cluster.count_members());
        let target = if rng.random_bool(0.7) { 0 } else { rng.random_range(0..members) };
        let link_state = [LinkState::Buffering, LinkState::Closed].choose(rng).expect("the array is not empty").clone();
        let isolated_count = cluster.clients.div_ceil(3);
        match (kind, rng.random_range(0..6)) {
            _ if is_first => group.build_partition(&[0], 0, link_state),
            (FaultKind::Reconfig, choice) => group.build_reconfig(rng.random_range(0..members), choice % 2 == 0),
            (FaultKind::ForceReconfig, _) => group.build_forced_recovery(self.faults.contains(&FaultKind::Partition)),
            (FaultKind::Resync, _) => group.build_resync(rng.random_range(0..members)),
            (FaultKind::Partition, 0 | 1) if self.faults.contains(&FaultKind::StepDown) => {
                group.build_forced_failover(isolated_count)
            }
            (FaultKind::Partition, 0..=2) => group.build_partition(&[target], isolated_count, link_state),
            (FaultKind::Partition, 3) => {
                group.build_partition(&(0..(members / 2).max(1)).collect::<Vec<_>>(), 0, link_state)
            }
            (FaultKind::Partition, _) => group.build_partition(&[target], 0, link_state),
            (FaultKind::Crash, 0) => group.build_faults((0..members).map(|member| (0, Action::Crash(member.into())))),
            (FaultKind::Crash, _) => group.build_faults([(0, Action::Crash(target.into()))]),
            (FaultKind::Pause, _) => group.build_faults([(0, Action::Pause(target.into()))]),
            (_, 0 | 1) => group.build_faults(group.build_step_up_actions(0)),
            _ => group.build_faults([(
                0,
                build_command_action(0, AdminCommand::StepDown(cluster.timing.election_timeout.max(SECOND))),
            )]),
        }
    }
}

pub(super) fn build_command_action(member: usize, command: AdminCommand) -> Action<ActorCommand> {
    Action::Command(Id::from(member), ActorCommand::Admin(command))
}

impl FaultGroup<'_> {
    /// Builds a fault for each `(delay, action)` in `actions`. Each fault that has a recovery action is reverted at the
    /// end of the group.
    pub fn build_faults(
        self,
        actions: impl IntoIterator<Item = (Micros, Action<ActorCommand>)>,
    ) -> Vec<Fault<ActorCommand>> {
        let fault = |(delay, action): (Micros, Action<ActorCommand>)| Fault {
            target: TargetSelector::Leader,
            start: TriggerTime { trigger: None, delay },
            recovery: action
                .get_recovery()
                .map(|recovery| (TriggerTime { trigger: None, delay: self.duration - delay }, recovery)),
            ..Fault::at_fixed_time(self.at, action)
        };
        actions.into_iter().map(fault).collect()
    }

    /// Partitions `members` from the other members. If `isolated_count` is positive, that many clients are on their
    /// side and the other clients on the other side. Otherwise every client reaches both sides. In a sharded cluster,
    /// the routers take the clients' role, and one of them is isolated.
    pub fn build_partition(
        self,
        members: &[usize],
        isolated_count: usize,
        link_state: LinkState,
    ) -> Vec<Fault<ActorCommand>> {
        let cluster = self.cluster;
        let (callers, isolated_count) = match cluster.sharding {
            Some(_) => (cluster.get_router_ids(), isolated_count.min(1)),
            None => (cluster.get_first_client_id()..cluster.count_actors(), isolated_count),
        };
        let from = members.iter().copied().chain(callers.clone().take(isolated_count)).collect();
        let all_actors: ActorSet = (0..cluster.count_members()).chain(callers.filter(|_| isolated_count > 0)).collect();
        let links = Links { from, to: all_actors.difference(from), is_bidirectional: true };
        self.build_faults((!links.to.is_empty()).then_some((0, Action::SetLinkState(links, link_state))))
    }

    /// Closes the primary's links and makes another member call an election immediately, so that both are primary for
    /// most of an election timeout. The step-up is retried, since an arbiter rejects it until it has missed a
    /// heartbeat.
    pub fn build_forced_failover(self, isolated_count: usize) -> Vec<Fault<ActorCommand>> {
        let heartbeat = self.cluster.timing.heartbeat_interval;
        let attempts =
            [heartbeat / 8, heartbeat * 5 / 4].into_iter().flat_map(|delay| self.build_step_up_actions(delay));
        [self.build_partition(&[0], isolated_count, LinkState::Closed), self.build_faults(attempts)].concat()
    }

    /// Returns a step-up command for the next member, after `delay`. If some members are not electable, it addresses
    /// enough members to include an electable one.
    fn build_step_up_actions(self, delay: Micros) -> impl Iterator<Item = (Micros, Action<ActorCommand>)> {
        let unelectable_count = self.cluster.settings.topology.count_members(|kind| kind != MemberKind::Electable);
        (1..self.cluster.count_members())
            .take(unelectable_count + 1)
            .map(move |candidate| (delay, build_command_action(candidate, AdminCommand::StepUp)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use splitvote_model::replica_set::Settings;

    #[test]
    fn a_seed_determines_the_plan_and_the_first_partition_isolates_the_primary() {
        let timing = scale_timing(Timing::default(), ELECTION_TIMEOUT);
        let cluster = Cluster { timing, ..Cluster::new(Settings::new("5".parse().unwrap())) };
        let plan =
            |seed| Schedule { faults: FAULTS.into(), duration: 45 * SECOND, rate: 5, seed }.generate_plan(&cluster);
        for seed in 0..50 {
            let (faults, first) = (plan(seed).faults, plan(seed).faults.remove(0));
            let Action::SetLinkState(links, LinkState::Buffering | LinkState::Closed) = first.action else {
                panic!("{first:?}")
            };
            assert_eq!(
                (first.target, links.from, links.to),
                (TargetSelector::Leader, (0..1).collect(), (1..5).collect())
            );
            assert!(faults.iter().any(|fault| matches!(fault.action, Action::Crash(_))));
            assert!(faults.iter().any(|fault| matches!(fault.action, Action::Pause(_))));
            assert!(plan(seed) == plan(seed) && plan(seed) != plan(seed + 1));
        }
    }
}
