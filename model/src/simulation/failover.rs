//! Simulates the failure of one member. A failover is timed as on a real replica set: from a fault on the primary
//! until another member first acknowledges a client's write.

use super::{
    ActorCommand, AdminCommand, AnomalyClass, ClientCall, Cluster, Node, Observer, Operation, OperationOptions, System,
    Workload,
};
use crate::config::MemberSet;
use crate::replica_set::{WriteConcern, WriteConcernOptions};
use rand::{RngExt, SeedableRng};
use splitvote_checker::StopReason;
use splitvote_checker::fuzz::Random;
use splitvote_checker::simulation::{
    Action, ActorSet, LinkState, Links, MILLISECOND, Micros, RANDOM_VALUE_RANGE, RunError, SECOND, SimulationConfig,
    Simulator,
};
use splitvote_histories::Notation;
use stateright::actor::Id;
use std::sync::Arc;

/// The interval between writes to a replica set under load.
const LOAD_WRITE_INTERVAL: Micros = 20 * MILLISECOND;

/// The kind of failure of the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FailureMode {
    /// The process is killed.
    Killed,
    /// The member is partitioned, and its connections are closed.
    #[strum(serialize = "cut-off")]
    Partitioned,
    /// The member is partitioned, and its messages are silently dropped.
    #[strum(serialize = "cut-off-silently")]
    PartitionedSilently,
    /// The process is paused.
    Paused,
    /// The member receives `replSetStepDown`.
    StepDown,
}

impl FailureMode {
    /// Builds the action that causes this failure on `member`. A partition separates it from `others`.
    pub fn build_action(self, member: Id, others: ActorSet) -> Action<ActorCommand> {
        let partition = |link_state| {
            Action::SetLinkState(
                Links { from: ActorSet::from_iter([member]), to: others, is_bidirectional: true },
                link_state,
            )
        };
        match self {
            FailureMode::Killed => Action::Crash(member),
            FailureMode::Partitioned => partition(LinkState::Closed),
            FailureMode::PartitionedSilently => partition(LinkState::Dropping),
            FailureMode::Paused => Action::Pause(member),
            FailureMode::StepDown => Action::Command(
                member,
                ActorCommand::Admin(AdminCommand::StepDown(AdminCommand::DEFAULT_FREEZE_DURATION)),
            ),
        }
    }
}

/// The availability of a replica set while some members are down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DegradedAvailability {
    /// Whether the replica set elects a primary.
    pub can_elect: bool,
    /// Whether the replica set acknowledges a write.
    pub can_write: bool,
}

/// The outcome of one failover trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TrialOutcome {
    /// Another member acknowledged a write this long after the fault.
    Recovered(Micros),
    /// `replSetStepDown` failed, and the primary kept its role.
    Refused,
    /// No other member acknowledged a write within the recovery bound.
    TimedOut,
}

impl TrialOutcome {
    /// Returns the failover's duration, if there was one.
    pub fn get_duration(self) -> Option<Micros> {
        if let TrialOutcome::Recovered(duration) = self { Some(duration) } else { None }
    }
}

/// A callback that is polled during a simulation. If it returns an error, the simulation stops.
pub type LimitCheck<'a> = &'a dyn Fn() -> Result<(), StopReason>;

/// Runs `trial` on `cluster` with two clients and random offsets from `seed`. Only timing is measured, so no invariant
/// ends the run.
fn run_simulation<T>(
    cluster: &Cluster,
    seed: u64,
    check_limits: LimitCheck,
    trial: impl FnOnce(&Cluster, &mut System, Random) -> Result<T, RunError>,
) -> Result<T, StopReason> {
    check_limits()?;
    let only_anomaly = Some(AnomalyClass::StaleRead);
    let cluster = Arc::new(Cluster { clients: 2, workload: Workload::Register, only_anomaly, ..cluster.clone() });
    let (nodes, mut rng) = (Node::create_all(&cluster), Random::seed_from_u64(seed));
    let random_values =
        nodes.iter().map(|_| (0..8).map(|_| rng.random_range(0..RANDOM_VALUE_RANGE)).collect()).collect();
    let config = SimulationConfig { random_values, ..SimulationConfig::default() };
    let mut system = Simulator::new(&nodes, Observer::new(&cluster, Notation::Json), &config, check_limits);
    trial(&cluster, &mut system, rng).map_err(|error| match error {
        RunError::Stopped(stop) => stop,
        RunError::Failed(failure) => panic!("a failover trial checks no invariant: {}", failure.explanation),
    })
}

/// Builds a write by `client` with `concern`, whose timeout is the cluster's recovery bound.
fn build_write(cluster: &Cluster, client: usize, concern: WriteConcernOptions) -> Action<ActorCommand> {
    let options = Some(Arc::new(OperationOptions { concern, write_timeout: None, ..cluster.build_default_options() }));
    let (call, timeout_millis) =
        (ClientCall::Write { key: 0, value: 0 }, (cluster.get_recovery_bound() / MILLISECOND) as u32);
    Action::Command(
        client.into(),
        ActorCommand::Operation(Operation { timeout_millis, options, ..Operation::new(call) }),
    )
}

/// Repeats a write by `client` until one is acknowledged, and returns whether that happened before `deadline`.
fn write_until_acknowledged(
    cluster: &Cluster,
    system: &mut System,
    client: usize,
    concern: WriteConcernOptions,
    deadline: Micros,
) -> Result<bool, RunError> {
    while system.now() < deadline {
        system.apply_action(&build_write(cluster, client, concern))?;
        system.run_until_condition(deadline, |system| !system.states()[client].is_busy())?;
        if system.monitor.has_succeeded(client) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Kills the `failed` members, restarts any other primary to force an election, and tries a write with `concern`.
pub fn measure_availability_without(
    cluster: &Cluster,
    failed: MemberSet,
    concern: WriteConcernOptions,
    seed: u64,
    check_limits: LimitCheck,
) -> Result<DegradedAvailability, StopReason> {
    run_simulation(cluster, seed, check_limits, |cluster, system, _| {
        system.run_until(5 * SECOND)?;
        failed.iter().try_for_each(|member| system.apply_action(&Action::<ActorCommand>::Crash(member)))?;
        for primary in (0..cluster.count_members()).map(Id::from).filter(|&member| !failed.contains(member)) {
            if system.states()[usize::from(primary)].as_server().get_member().is_primary() {
                system.apply_action(&Action::<ActorCommand>::Crash(primary))?;
                system.apply_action(&Action::<ActorCommand>::Restart(primary))?;
            }
        }
        let (before, deadline) = (system.monitor.get_stats().elections, system.now() + cluster.get_recovery_bound());
        let can_write = write_until_acknowledged(cluster, system, cluster.count_members(), concern, deadline)?;
        Ok(DegradedAvailability { can_elect: system.monitor.get_stats().elections > before, can_write })
    })
}

/// Returns the duration of one failover, or `None` if the replica set does not recover. `seed` determines the time of
/// the fault and the members' random offsets. If `is_loaded`, a client writes 50 times a second until the fault. The
/// writes have the cluster's write concern, and at least `w: 1`.
pub fn measure_failover_time(
    cluster: &Cluster,
    failure_mode: FailureMode,
    is_loaded: bool,
    seed: u64,
) -> Option<Micros> {
    run_trial(cluster, failure_mode, is_loaded, seed, &|| Ok(())).ok()?.get_duration()
}

/// Runs the trial that [`measure_failover_time`] describes, until it ends or `check_limits` fails.
pub fn run_trial(
    cluster: &Cluster,
    failure_mode: FailureMode,
    is_loaded: bool,
    seed: u64,
    check_limits: LimitCheck,
) -> Result<TrialOutcome, StopReason> {
    run_simulation(cluster, seed, check_limits, |cluster, system, mut rng| {
        let fault_at = rng.random_range(15 * SECOND..25 * SECOND);
        // The driver polls for a primary twice a second, and that polling should not be in phase with the fault.
        let probe_at =
            fault_at + if failure_mode == FailureMode::StepDown { 0 } else { rng.random_range(0..SECOND / 2) };
        measure_failover(cluster, system, failure_mode, is_loaded, [fault_at, probe_at])
    })
}

fn measure_failover(
    cluster: &Cluster,
    system: &mut System,
    failure_mode: FailureMode,
    is_loaded: bool,
    [fault_at, probe_at]: [Micros; 2],
) -> Result<TrialOutcome, RunError> {
    let (members, concern) = (cluster.count_members(), cluster.settings.get_write_concern_options());
    let concern = WriteConcernOptions { copies: concern.copies.max(WriteConcern::Members(1)), ..concern };
    let (loader, prober) = (members, members + 1);
    while system.now() < fault_at {
        if is_loaded || system.now() == 0 {
            system.apply_action(&build_write(cluster, loader, concern))?;
        }
        system.run_until(fault_at.min(system.now() + LOAD_WRITE_INTERVAL))?;
    }
    let Some(primary) = (0..members).find(|&member| system.states()[member].as_server().can_accept_writes()) else {
        return Ok(TrialOutcome::TimedOut);
    };
    let term = system.states()[primary].as_server().get_member().term;
    system.apply_action(&failure_mode.build_action(primary.into(), (0..members + 2).collect()))?;
    // The measuring client must reach only the other members.
    system.apply_action(&FailureMode::Partitioned.build_action(primary.into(), ActorSet::from_iter([prober])))?;
    system.run_until(probe_at)?;
    let has_recovered =
        write_until_acknowledged(cluster, system, prober, concern, fault_at + cluster.get_recovery_bound())?;
    let member = system.states()[primary].as_server().get_member();
    Ok(if has_recovered {
        TrialOutcome::Recovered(system.now() - fault_at)
    } else if failure_mode == FailureMode::StepDown && member.is_primary() && member.term == term {
        TrialOutcome::Refused
    } else {
        TrialOutcome::TimedOut
    })
}
