//! Generates runs that consist of episodes.
//!
//! An episode partitions the hosts, makes one of them call an election, and sends it a few operator actions. Meanwhile
//! some members may stop receiving its configs, or may journal the configs but not the entries. The next episode often
//! starts from a member that was left behind. An error in a membership change needs several such steps in a row, each of
//! which must succeed, and independent faults rarely allow that.
//!
//! A plan cannot observe the run, so the generator tracks the config that each host is likely to have. A wrong guess
//! only makes a later action less likely to succeed.

use super::changes::Changes;
use super::{ActionGenerator, RESYNC};
use crate::config::topology::MemberKind;
use crate::config::{MemberSet, Membership};
use crate::simulation::{ActorCommand, AdminCommand, FaultKind};
use rand::RngExt;
use splitvote_checker::fuzz::{Fault, Trigger, TriggerTime, sample_log_uniform};
use splitvote_checker::simulation::{Action, LinkState, Links, MILLISECOND, Micros, SECOND};
use stateright::actor::Id;

/// The time that an election or a reconfig is given to complete.
const STEP_INTERVAL: Micros = 200 * MILLISECOND;

/// The time between two episodes, in which crashed members restart.
const RESTART_INTERVAL: Micros = 5 * MILLISECOND;

const MAX_CANDIDATE_SAMPLES: usize = 8;

/// The likely state of the replica set.
struct ExpectedState {
    /// For each host, the time at which its config was written, and that config's member list.
    configs: Vec<(Micros, Membership)>,
    primary: Id,
    /// The hosts that receive the primary's messages.
    reachable: MemberSet,
    /// The hosts that have not noticed that they are cut off, since their connections are still open.
    silently_cut: MemberSet,
}

impl ExpectedState {
    fn get_config(&self, host: Id) -> Membership {
        self.configs[usize::from(host)].1
    }

    /// Gives the primary and the hosts that it reaches `config`, which is written at time `at`.
    fn spread_config(&mut self, at: Micros, config: Membership) {
        self.reachable.iter().for_each(|host| self.configs[usize::from(host)] = (at, config));
    }

    fn find_newest_config(&self, hosts: MemberSet) -> (Micros, Membership) {
        hosts.iter().map(|host| self.configs[usize::from(host)]).max().unwrap_or_default()
    }

    /// Returns whether `candidate` can be elected after the hosts of its `side` have exchanged configs.
    fn can_win(&self, candidate: Id, side: MemberSet) -> bool {
        let (_, config) = self.find_newest_config(side);
        config.get_electable().contains(candidate) && config.is_vote_majority(side)
    }

    /// Gives each of the `hosts` the newest config among them.
    fn exchange_configs(&mut self, hosts: MemberSet) {
        let newest = self.find_newest_config(hosts);
        hosts.iter().for_each(|host| self.configs[usize::from(host)] = newest);
    }
}

fn build_link_action(from: MemberSet, to: MemberSet, is_bidirectional: bool, state: LinkState) -> Action<ActorCommand> {
    let [from, to] = [from, to].map(|members| members.iter().collect());
    Action::SetLinkState(Links { from, to, is_bidirectional }, state)
}

impl ActionGenerator<'_> {
    /// Adds episodes until time `duration`.
    pub(super) fn add_episodes(&mut self, duration: Micros) {
        let configs = vec![(0, self.cluster.settings.topology.get_membership()); self.cluster.count_members()];
        let mut state =
            ExpectedState { configs, primary: 0.into(), reachable: self.hosts, silently_cut: MemberSet::default() };
        let mut start = SECOND / 2;
        while start < duration {
            start = self.add_episode(start, &mut state);
        }
    }

    fn add_action(&mut self, at: Micros, action: Action<ActorCommand>) {
        if !matches!(&action, Action::SetLinkState(links, _) if links.iter().next().is_none()) {
            self.faults.push(Fault::at_fixed_time(at, action));
        }
    }

    fn add_admin_command(&mut self, at: Micros, member: Id, command: AdminCommand) {
        self.add_action(at, Action::Command(member, ActorCommand::Admin(command)));
    }

    /// Samples a candidate and its side of a partition, which has a majority of the candidate's config.
    fn sample_candidate(&mut self, state: &ExpectedState) -> (Id, MemberSet) {
        let is_electable = |&host: &Id| state.get_config(host).get_electable().contains(host);
        let candidates: MemberSet = self.hosts.iter().filter(is_electable).collect();
        let (former_primary, left_behind) = (MemberSet::from(state.primary), self.hosts - state.reachable);
        let preferred = self.sample_all_or_none(candidates & left_behind, 0.8);
        let candidate = self.sample_host(&[preferred, candidates - former_primary, candidates]).unwrap_or_default();
        let mut side = self.sample_all_or_none(self.hosts, if left_behind.is_empty() { 0.4 } else { 0.2 });
        side = side | self.sample_all_or_none(left_behind, 0.8) | candidate.into();
        let config = state.get_config(candidate);
        while !config.is_vote_majority(side)
            && let missing = config.get_voters() - side
            && let Some(voter) = self.sample_host(&[missing - former_primary, missing])
        {
            side.set(voter, true);
        }
        (candidate, side)
    }

    /// Selects a candidate that should win, and its side.
    fn select_winner(&mut self, state: &ExpectedState) -> (Id, MemberSet) {
        let samples = std::iter::repeat_with(|| self.sample_candidate(state));
        let found = samples.take(MAX_CANDIDATE_SAMPLES).find(|&(candidate, side)| state.can_win(candidate, side));
        found.unwrap_or_else(|| {
            let electable = state.find_newest_config(self.hosts).1.get_electable();
            (self.sample_host(&[electable]).unwrap_or_default(), self.hosts)
        })
    }

    /// Connects the hosts of `side` with each other from time `at`, and likewise the other hosts.
    fn add_partition(&mut self, at: Micros, side: MemberSet, state: &mut ExpectedState) {
        self.add_action(at, build_link_action(side, self.hosts - side, true, LinkState::Closed));
        for group in [side, self.hosts - side] {
            self.add_action(at, build_link_action(group, group, false, LinkState::Healthy));
            state.exchange_configs(group);
        }
        state.reachable = side;
    }

    /// Has `candidate`, which should lose, call an election on its `side` of a partition that starts at time `at`. It
    /// waits for `delay` first. Returns the time after that election.
    fn add_losing_election(
        &mut self,
        at: Micros,
        delay: Micros,
        (candidate, side): (Id, MemberSet),
        state: &mut ExpectedState,
    ) -> Micros {
        self.add_partition(at, side, state);
        self.add_admin_command(at + delay, candidate, AdminCommand::StepUp);
        // Reset any connections whose heartbeats and fetches were lost, which would otherwise time out slowly.
        let end = at + delay + STEP_INTERVAL;
        self.add_action(end, build_link_action(side, side, false, LinkState::Closed));
        end + 1
    }

    /// Adds an episode that starts at time `start`, and returns the time at which it ends.
    fn add_episode(&mut self, mut start: Micros, state: &mut ExpectedState) -> Micros {
        // A member without a sync source notices a healed link or a new primary with its next heartbeat.
        let detection_time = self.cluster.timing.heartbeat_interval.min(5 * SECOND) / 4 + STEP_INTERVAL / 2;
        let (mut primary, mut side) = self.sample_candidate(state);
        // A member that was cut off silently can call an election before a heartbeat brings it a newer config.
        let is_silent = !std::mem::take(&mut state.silently_cut).is_empty();
        if is_silent || !state.can_win(primary, side) {
            start =
                self.add_losing_election(start, if is_silent { 1 } else { 2 * detection_time }, (primary, side), state);
            (primary, side) = self.select_winner(state);
        }
        state.primary = primary;
        self.add_partition(start, side, state);
        if self.reserve_resync(start)
            && let Some(host) = self.sample_host(&[side])
        {
            self.add_action(start, Action::Command(host, RESYNC));
        }
        let mut config = state.get_config(primary);
        if self.is_enabled(FaultKind::ForceReconfig) && self.rng.random_bool(0.3) {
            let changes = (config.get_listed() - side).iter().map(|host| (host, MemberKind::Removed)).collect();
            let command = self.build_reconfig(&mut config, changes, true);
            self.add_action(start, Action::Command(primary, command));
        }
        self.add_admin_command(start + 2 * detection_time, primary, AdminCommand::StepUp);
        let mut at = start + 3 * detection_time;
        state.spread_config(at, config);
        let slow_members = self.add_slow_disks(at, side - primary.into());
        if self.is_enabled(FaultKind::Reconfig) {
            let is_silent = self.rng.random_bool(if slow_members.is_empty() { 0.1 } else { 0.5 });
            at = self.add_reconfigs(at, state, is_silent);
        }
        let crashed = slow_members - state.silently_cut;
        let end = at + sample_log_uniform(self.rng, 10, 500) * MILLISECOND;
        self.add_action(end, build_link_action(primary.into(), crashed, true, LinkState::Closed));
        for member in crashed.iter() {
            self.add_action(end, Action::Crash(member));
            self.add_action(end + 1, Action::Restart(member));
        }
        for member in slow_members.iter() {
            self.add_admin_command(end + 2, member, AdminCommand::RESET_DISK_LATENCY);
        }
        end + RESTART_INTERVAL
    }

    /// Sometimes stalls the journals of all or some `secondaries` from time `at`, and returns those members. They crash at
    /// the end of the episode, and then have its configs but not its entries.
    fn add_slow_disks(&mut self, at: Micros, secondaries: MemberSet) -> MemberSet {
        if !self.is_enabled(FaultKind::SlowDisk) || !self.is_enabled(FaultKind::Crash) || self.rng.random_bool(0.65) {
            return MemberSet::default();
        }
        let includes_all = self.rng.random_bool(0.6);
        let members: MemberSet = secondaries.iter().filter(|_| includes_all || self.rng.random()).collect();
        let command = AdminCommand::SetDiskLatency { flush: 10 * SECOND, apply: AdminCommand::DEFAULT_DISK_LATENCY };
        members.iter().for_each(|member| self.add_admin_command(at - STEP_INTERVAL / 10, member, command));
        members
    }

    /// Adds up to three reconfigs from time `at` on, and returns the time after them. Most of them take votes away, or
    /// else most of them give votes, since only several changes in one direction make two majorities disjoint.
    fn add_reconfigs(&mut self, mut at: Micros, state: &mut ExpectedState, is_silent: bool) -> Micros {
        let (mut config, peers) = (state.get_config(state.primary), self.hosts - state.primary.into());
        let voter_share = (config.get_voters().len() - 1) as f64 / peers.len().max(1) as f64;
        let is_shrinking = self.rng.random_bool((voter_share * voter_share).min(1.0));
        for _ in 0..self.rng.random_range(1..=3) {
            let voters = config.get_voters() & peers;
            let changes = match is_shrinking {
                _ if self.rng.random_bool(0.15) => self.generate_random_changes(config, peers),
                true => {
                    let unreachable = self.sample_all_or_none(voters - state.reachable, 0.7);
                    self.generate_demotion(&[unreachable, voters])
                }
                false => self.generate_promotion(peers - voters),
            };
            self.add_triggered_partition(at, state, &changes, is_silent);
            let command = self.build_reconfig(&mut config, changes, false);
            self.add_action(at, Action::Command(state.primary, command));
            state.spread_config(at, config);
            at += STEP_INTERVAL;
            if !config.is_vote_majority(state.reachable) {
                break;
            }
        }
        at
    }

    /// Often cuts the links to some members during the reconfig that starts at time `at` and makes `changes`. The links
    /// from them stay, so their responses to the quorum check still arrive.
    fn add_triggered_partition(&mut self, at: Micros, state: &mut ExpectedState, changes: &Changes, is_silent: bool) {
        let secondaries = state.reachable - state.primary.into();
        let separated = match self.rng.random_range(0..10) {
            0 | 1 => secondaries,
            2 | 3 => secondaries & changes.iter().map(|&(member, _)| member).collect(),
            4 | 5 => self.sample_host(&[secondaries]).into_iter().collect(),
            _ => MemberSet::default(),
        };
        if separated.is_empty() || !state.silently_cut.is_empty() {
            return;
        }
        state.reachable = state.reachable - separated;
        state.silently_cut = if is_silent { separated } else { MemberSet::default() };
        let event_name = if self.rng.random_bool(0.85) { "quorum-check" } else { "reconfig" };
        let trigger = Trigger { event_name, source: Some(state.primary), timeout: STEP_INTERVAL };
        let link_state = if is_silent { LinkState::Dropping } else { LinkState::Closed };
        let action = build_link_action(state.reachable, separated, false, link_state);
        let start = TriggerTime { trigger: Some(trigger), delay: 1 };
        self.faults.push(Fault { start, ..Fault::at_fixed_time(at - 1, action) });
    }
}
