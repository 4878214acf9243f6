//! Generates an operator's reconfigs, forced reconfigs, resyncs and changes of sync source.
//!
//! A run gets the first three in one of two ways. Either they are added to the nemesis's faults, and aimed at the primary and at
//! protocol events, or they come in `episodes` that replace most of those faults.

mod changes;
mod episodes;

use crate::config::topology::MemberKind;
use crate::config::{MemberSet, Membership};
use crate::simulation::{ActorCommand, AdminCommand, Cluster, Event, FaultKind};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use splitvote_checker::fuzz::{Fault, Plan, Random, TargetSelector, Trigger, TriggerTime, sample_log_uniform};
use splitvote_checker::simulation::{Action, MILLISECOND, Micros, SECOND};
use stateright::actor::Id;

/// The probability that a run consists of episodes, if partitions and step-ups are enabled.
const EPISODE_PROBABILITY: f64 = 0.5;

/// The probability that a run's reconfigs may add a spare host.
const SPARE_HOST_PROBABILITY: f64 = 0.4;

/// The minimum time between two resyncs, which lets the first one complete.
const MIN_RESYNC_INTERVAL: Micros = 60 * SECOND;

const RESYNC: ActorCommand = ActorCommand::Admin(AdminCommand::Resync);

/// Generates the operator actions of one run.
struct ActionGenerator<'a> {
    cluster: &'a Cluster,
    enabled_kinds: &'a [FaultKind],
    rng: &'a mut Random,
    /// The hosts that this run's actions may involve.
    hosts: MemberSet,
    next_resync_time: Micros,
    faults: Vec<Fault<ActorCommand>>,
}

/// Adds the operator actions among `enabled_kinds` to `plan`.
pub(super) fn add_operator_actions(
    plan: &mut Plan<ActorCommand>,
    cluster: &Cluster,
    enabled_kinds: &[FaultKind],
    rng: &mut Random,
) {
    let allows_episodes = [FaultKind::Partition, FaultKind::StepDown].iter().all(|kind| enabled_kinds.contains(kind));
    let has_episodes = allows_episodes && rng.random_bool(EPISODE_PROBABILITY);
    let uses_spare_hosts = rng.random_bool(SPARE_HOST_PROBABILITY);
    let hosts =
        cluster.settings.topology.filter_members(|kind| kind != MemberKind::Removed || uses_spare_hosts).collect();
    let next_resync_time = rng.random_range(0..plan.duration.min(MIN_RESYNC_INTERVAL));
    let mut generator = ActionGenerator { cluster, enabled_kinds, rng, hosts, next_resync_time, faults: Vec::new() };
    if has_episodes {
        plan.faults.retain(|fault| matches!(fault.action, Action::Clock { .. }));
        generator.add_episodes(plan.duration);
    } else {
        generator.add_aimed_actions(plan.duration);
    }
    plan.faults.extend(generator.faults.into_iter().filter(|fault| fault.at < plan.duration));
    plan.faults.sort_by_key(|fault| fault.at);
}

/// Adds `replSetSyncFrom` commands to `plan`, each for a random member and source.
pub(super) fn add_sync_from_commands(plan: &mut Plan<ActorCommand>, cluster: &Cluster, rng: &mut Random) {
    let (mean_interval, mut at) = (sample_log_uniform(rng, 500, 16_000) * MILLISECOND, SECOND / 2);
    while at < plan.duration {
        let command = ActorCommand::Admin(AdminCommand::SyncFrom(rng.random_range(0..cluster.count_members()).into()));
        let recipient = rng.random_range(0..cluster.count_mongods()).into();
        plan.faults.push(Fault::at_fixed_time(at, Action::Command(recipient, command)));
        at += rng.random_range(1..2 * mean_interval);
    }
    plan.faults.sort_by_key(|fault| fault.at);
}

impl ActionGenerator<'_> {
    fn is_enabled(&self, kind: FaultKind) -> bool {
        self.enabled_kinds.contains(&kind)
    }

    /// Returns a random member of the first of `preferences` that is not empty.
    fn sample_host(&mut self, preferences: &[MemberSet]) -> Option<Id> {
        preferences.iter().find_map(|members| members.iter().choose(self.rng))
    }

    /// Returns `members` with the given `probability`, and otherwise no member.
    fn sample_all_or_none(&mut self, members: MemberSet, probability: f64) -> MemberSet {
        if self.rng.random_bool(probability) { members } else { MemberSet::default() }
    }

    /// Returns whether a resync may happen at time `at`, and if so postpones the next one.
    fn reserve_resync(&mut self, at: Micros) -> bool {
        let is_due = self.is_enabled(FaultKind::Resync) && at >= self.next_resync_time;
        if is_due {
            self.next_resync_time = at + MIN_RESYNC_INTERVAL;
        }
        is_due
    }

    /// Adds independent actions until time `duration`. Half of them wait for a protocol event.
    fn add_aimed_actions(&mut self, duration: Micros) {
        let mut config = self.cluster.settings.topology.get_membership();
        let (mean_interval, mut at) = (sample_log_uniform(self.rng, 500, 16_000) * MILLISECOND, SECOND / 2);
        while at < duration {
            let event_name = Event::TRIGGERS.choose(self.rng).expect("the list of choices is not empty").0;
            let trigger = Trigger { event_name, source: None, timeout: mean_interval };
            let (trigger, delay) =
                (self.rng.random_bool(0.5).then_some(trigger), sample_log_uniform(self.rng, 1, 50 * MILLISECOND));
            if let Some(action) = self.generate_aimed_action(at, &mut config) {
                let start = TriggerTime { trigger, delay };
                self.faults.push(Fault { target: TargetSelector::Leader, start, ..Fault::at_fixed_time(at, action) });
            }
            at += self.rng.random_range(1..2 * mean_interval);
        }
    }

    /// Generates an action whose recipient is relative to the primary, and applies its likely effect to `config`.
    fn generate_aimed_action(&mut self, at: Micros, config: &mut Membership) -> Option<Action<ActorCommand>> {
        let any_host = self.sample_host(&[self.hosts])?;
        if self.reserve_resync(at) {
            return Some(Action::Command(any_host, RESYNC));
        }
        let is_forced = self.is_enabled(FaultKind::ForceReconfig) && self.rng.random_bool(0.2);
        (is_forced || self.is_enabled(FaultKind::Reconfig)).then(|| {
            let changes = self.generate_random_changes(*config, self.hosts);
            Action::Command(
                if is_forced { any_host } else { 0.into() },
                self.build_reconfig(config, changes, is_forced),
            )
        })
    }
}
