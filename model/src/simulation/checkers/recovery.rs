//! The end of a run: all faults are healed, the replica set must elect a primary and converge within a bound, and the
//! clients read every key that may have been written.

use super::sharding_convergence::describe_unconverged_sharding;
use crate::config::MemberSet;
use crate::config::topology::MemberKind;
use crate::operation::Transaction;
use crate::replica_set::{ReadConcern, WriteConcernOptions};
use crate::simulation::driver::ReadPreference;
use crate::simulation::{
    ActorCommand, AdminCommand, ClientCall, Cluster, Operation, OperationOptions, Server, System, Workload,
};
use itertools::Itertools;
use splitvote_checker::simulation::{Action, Failure, MILLISECOND, Micros, RunError, SECOND};
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use std::fmt::Display;
use std::ops::BitOr;
use std::sync::Arc;

/// The property that a healed replica set has one primary, and the same entries and data on every member.
pub const RECOVERS: &str = "recovers";

const POLL_INTERVAL: Micros = 100 * MILLISECOND;

impl Cluster {
    /// Returns the time within which a healed cluster must converge. The bound allows for a heartbeat timeout, a fetch
    /// timeout, a change of sync source, a takeover, and ten failed elections; and in a sharded cluster, for migrations
    /// that wait for about twenty commits each.
    pub fn get_recovery_bound(&self) -> Micros {
        let timing = &self.timing;
        let takeover = timing.catch_up_takeover_delay.unwrap_or(0).min(30 * SECOND);
        10 * timing.election_timeout
            + timing.heartbeat_timeout
            + takeover
            + 60 * SECOND
            + 2 * (timing.lease + self.get_commit_delay())
            + self.sharding.as_ref().map_or(0, |_| 120 * SECOND + 400 * self.get_commit_delay())
    }

    /// Returns the delay of the slowest member that a write majority needs. After a reconfig, that may be any member.
    pub(crate) fn get_commit_delay(&self) -> Micros {
        if self.settings.can_reconfig() {
            return self.member_options.iter().map(|options| options.delay).max().unwrap_or(0);
        }
        let topology = &self.settings.topology;
        let delays =
            topology.filter_members(MemberKind::is_writable_voter).map(|member| self.get_member_options(member).delay);
        delays.sorted_unstable().nth(topology.get_write_majority() - 1).unwrap_or(0)
    }
}

/// Returns the extra recovery time for entries whose wall time is in the future. A delayed member counts from an
/// entry's wall time, so if a majority needs one, nothing is committed before the latest time that a fast clock wrote
/// to an oplog.
fn get_clock_skew_delay(cluster: &Cluster, system: &System) -> Micros {
    let servers = system.states()[..cluster.count_mongods()].iter().filter(|_| cluster.get_commit_delay() > 0);
    let times = servers
        .flat_map(|server| server.as_server().get_member().oplog.entries())
        .map(|entry| entry.payload.wall_time_millis);
    (times.max().unwrap_or(0).max(0) as Micros * MILLISECOND).saturating_sub(system.now())
}

/// Restores the disk latencies of `member`, and lets it call elections.
fn reset_member_faults(system: &mut System, member: Id) -> Result<(), RunError> {
    let commands = [AdminCommand::RESET_DISK_LATENCY, AdminCommand::Freeze(0)].map(ActorCommand::Admin);
    commands.into_iter().try_for_each(|command| system.apply_action(&Action::Command(member, command)))
}

/// Heals `system`, checks that it recovers, performs the final reads, and checks the history.
pub(crate) fn finish_run(system: &mut System) -> Result<(), RunError> {
    let cluster = system.monitor.cluster.clone();
    // A paused member handles its queued commands after healing, so a reset must be queued behind them.
    for member in (0..cluster.count_mongods()).map(Id::from) {
        if system.is_paused(member) {
            reset_member_faults(system, member)?;
        }
    }
    system.apply_action(&Action::<ActorCommand>::Heal)?;
    (0..cluster.count_mongods()).try_for_each(|member| reset_member_faults(system, member.into()))?;
    system.monitor.end_workload(system.now());
    let bound = cluster.get_recovery_bound() + get_clock_skew_delay(&cluster, system);
    let deadline = system.now() + bound;
    let describe_divergence = |system: &System| {
        (0..cluster.count_replica_sets())
            .find_map(|replica_set| describe_unconverged_replica_set(&cluster, system, replica_set))
            .or_else(|| describe_unconverged_sharding(&cluster, system))
    };
    // By this time every earlier primary has stepped down, so a resync cannot lose a write.
    let resync_time = system.now() + 2 * cluster.timing.election_timeout + cluster.timing.heartbeat_timeout;
    while describe_divergence(system).is_some() && system.now() < deadline {
        wait_for_next_poll(&cluster, system, resync_time)?;
    }
    let format_timeout = |reason| format!("{} s after healing, {reason}.", bound / SECOND);
    let mut violation = describe_divergence(system).map(|reason| ("not-converged", format_timeout(reason)));
    if violation.is_none() {
        violation = (0..cluster.count_replica_sets())
            .find_map(|replica_set| describe_data_mismatch(&cluster, system, replica_set))
            .map(|text| ("data-differs", text));
        system.monitor.has_final_reads = run_final_reads(&cluster, system, bound, resync_time)?;
        if !system.monitor.has_final_reads {
            let text = format!("The members had converged, but the clients could not read for {} s.", bound / SECOND);
            violation = Some(("reads-unavailable", text));
        }
    }
    system.monitor.check_history()?;
    let Some((kind, explanation)) = violation.filter(|_| cluster.only_anomaly.is_none()) else { return Ok(()) };
    system.monitor.recovery_failure = Some(kind);
    Err(Failure { property: RECOVERS, explanation }.into())
}

/// Runs `system` for one poll interval. From `resync_time` on, first resyncs the members that cannot recover alone.
fn wait_for_next_poll(cluster: &Cluster, system: &mut System, resync_time: Micros) -> Result<(), RunError> {
    if cluster.settings.has_dynamic_config() && system.now() >= resync_time {
        resync_unrecoverable_members(cluster, system)?;
    }
    system.run_until(system.now() + POLL_INTERVAL).map(drop)
}

/// Resyncs, as an operator would, each member that is too stale for the primary's oplog, or that would have to roll back
/// past the oldest version of its data.
fn resync_unrecoverable_members(cluster: &Cluster, system: &mut System) -> Result<(), RunError> {
    let servers = || (0..cluster.count_members()).map(|index| system.states()[index].as_server());
    let Ok(primary) = servers().filter(|server| server.can_accept_writes()).exactly_one() else { return Ok(()) };
    let needs_resync = |server: &Server| {
        let (oplog, primary_oplog) = (&server.get_member().oplog, &primary.get_member().oplog);
        let oldest_version = oplog.get_optime(oplog.get_oldest_version_index()).unwrap_or_default();
        let is_too_stale = server.is_too_stale() && oplog.get_last_optime() < primary_oplog.get_base_optime();
        is_too_stale || !primary_oplog.contains(oldest_version)
    };
    for index in servers().positions(needs_resync).collect_vec() {
        system.apply_action(&Action::Command(index.into(), ActorCommand::Admin(AdminCommand::Resync)))?;
    }
    Ok(())
}

/// Returns `(name, server)` for each member of `replica_set` that has no delay, and that is data-bearing in the config
/// of some primary.
fn iter_undelayed_servers<'a>(
    cluster: &'a Cluster,
    system: &'a System,
    replica_set: usize,
) -> impl Iterator<Item = (impl Display, &'a Server)> {
    let ids = cluster.get_member_ids(replica_set);
    let members = ids.clone().map(|id| system.states()[id].as_server().get_member());
    let configs = members.filter(|member| member.is_primary()).map(|primary| primary.config.members.get_data_bearing());
    let indexes = configs.fold(MemberSet::default(), MemberSet::bitor).iter();
    let undelayed = indexes.filter(|&index| cluster.get_member_options(index).delay == 0);
    let ids = undelayed.map(move |index| ids.start + usize::from(index));
    ids.map(|id| (cluster.format_actor_name(id.into()), system.states()[id].as_server()))
}

fn describe_unconverged_replica_set(cluster: &Cluster, system: &System, replica_set: usize) -> Option<String> {
    let primaries = iter_undelayed_servers(cluster, system, replica_set)
        .filter(|(_, server)| server.get_member().is_primary())
        .collect_vec();
    let (name, primary) = match &primaries[..] {
        [] if cluster.sharding.is_some() => return Some(format!("{} has no primary", Shard(replica_set))),
        [] => return Some("there is no primary".into()),
        [only] => only,
        [(first, _), (other, _), ..] => return Some(format!("{first} and {other} are both primary")),
    };
    let (last, committed) = (primary.get_member().oplog.get_last_optime(), primary.get_member().commit_point);
    if !primary.can_accept_writes() || committed.term != last.term {
        return Some(format!("{name} is primary but has committed nothing, or accepts no writes"));
    }
    iter_undelayed_servers(cluster, system, replica_set).find_map(|(other, server)| {
        let member = server.get_member();
        let applied = member.oplog.get_optime(member.applied).unwrap_or_default();
        (applied != last).then(|| format!("{other} has applied up to {applied}, and the primary {name} up to {last}"))
    })
}

fn describe_data_mismatch(cluster: &Cluster, system: &System, replica_set: usize) -> Option<String> {
    iter_undelayed_servers(cluster, system, replica_set)
        .zip(iter_undelayed_servers(cluster, system, replica_set).skip(1))
        .find_map(|((first, first_server), (other, other_server))| {
            let (key, _) = first_server
                .iter_documents()
                .chain(other_server.iter_documents())
                .find(|&(key, _)| first_server.get_value(key) != other_server.get_value(key))?;
            let [a, b] = [first_server, other_server]
                .map(|server| server.get_value(key).map_or("nothing".into(), |value| value.to_string()));
            Some(format!(
                "{first} and {other} have the same oplog, but key {key} holds {a} on {first} and {b} on {other}."
            ))
        })
}

/// Reads every key that may have been written: each idle client reads the next key, and failed reads are retried.
/// Returns whether all reads succeeded, with at most `bound` between successes.
fn run_final_reads(
    cluster: &Cluster,
    system: &mut System,
    bound: Micros,
    resync_time: Micros,
) -> Result<bool, RunError> {
    let clients = (cluster.get_first_client_id()..cluster.count_actors()).collect_vec();
    let options = OperationOptions {
        // A transaction that reads the newest data, and commits with a majority, is linearizable too.
        read_concern: if cluster.workload == Workload::ListAppend {
            ReadConcern::Local
        } else {
            ReadConcern::Linearizable
        },
        concern: WriteConcernOptions::MAJORITY,
        read_preference: ReadPreference::default(),
        ..cluster.build_default_options()
    };
    let (options, timeout_millis) = (Some(Arc::new(options)), (bound / 2 / MILLISECOND).min(u32::MAX.into()) as u32);
    // A write that is still pending may yet change a key.
    let is_idle = |system: &System| clients.iter().all(|&client| !system.states()[client].is_busy());
    system.run_until_condition(system.now() + bound, is_idle)?;
    let mut unread = match cluster.workload {
        Workload::Register | Workload::Causal => {
            system.monitor.written_keys.iter().rev().map(|&key| ClientCall::Read { key }).collect()
        }
        Workload::ListAppend => system
            .monitor
            .written_keys
            .iter()
            .rev()
            .map(|&key| ClientCall::Transaction(Transaction::from_read(key)))
            .collect(),
        Workload::Set => vec![ClientCall::ReadAll],
    };
    let mut deadline = system.now() + bound;
    while !unread.is_empty() && system.now() < deadline {
        let idle = clients.iter().copied().filter(|&client| !system.states()[client].is_busy());
        let round = idle.map_while(|client| Some((client, unread.pop()?))).collect_vec();
        for &(client, call) in &round {
            let operation = Operation { timeout_millis, options: options.clone(), ..Operation::new(call) };
            system.apply_action(&Action::Command(Id::from(client), ActorCommand::Operation(operation)))?;
        }
        system.run_until_condition(deadline, |system| {
            round.iter().all(|&(client, _)| !system.states()[client].is_busy())
        })?;
        let has_read = |client: usize| !system.states()[client].is_busy() && system.monitor.has_succeeded(client);
        let (read, failed): (Vec<_>, Vec<_>) = round.into_iter().partition(|&(client, _)| has_read(client));
        unread.extend(failed.iter().map(|&(_, call)| call));
        read.iter().for_each(|&(client, call)| system.monitor.check_final_read(client, call));
        if read.is_empty() {
            // A reconfig that completes after convergence can add a voter that is too stale.
            wait_for_next_poll(cluster, system, resync_time)?;
        } else {
            deadline = system.now() + bound;
        }
    }
    Ok(unread.is_empty())
}
