//! Generates random faults.
//!
//! Faults at random times rarely hit a race's short time window, and injecting all fault kinds concurrently keeps a
//! system unavailable. So each period of a run has its own fault profile, as in swarm testing: some fault kinds, some
//! trigger events, and a fault rate. Faults come in bursts that target one server, and some profiles repeat a single
//! burst, as in "partition each new leader just after its election".

use super::{Fault, Plan, Random, TargetSelector, Trigger, TriggerTime};
use crate::NetworkKind;
use crate::simulation::{Action, ActorSet, LinkState, Links, Micros, RANDOM_VALUE_RANGE, SECOND, SimulationConfig};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use stateright::actor::Id;

/// A kind of fault. `O` is the type of commands.
#[derive(Clone, Copy, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind<O> {
    /// Isolates one server, two halves or one link, or forms a bridge or a ring, in one or both directions. The links
    /// drop messages, buffer them or are closed.
    Partition,
    /// Isolates a server with one client. Another server sees its connection close, so it need not wait for a timeout,
    /// and [starts an election](Nemesis::step_up_command). The result is an interval with two leaders.
    ForcedFailover,
    /// Servers crash, and restart.
    Crash,
    /// A server is paused.
    Pause,
    /// Links lose some messages.
    Loss,
    /// Links delay and reorder messages. Links between servers may also duplicate messages.
    Delay,
    /// Servers' clocks drift (run at a different rate from real time), or their wall clocks get an offset.
    Clock,
    /// Servers receive the generated command.
    Command(fn(&mut Random) -> O),
    /// Servers receive the first generated command, and later the second, which undoes it.
    ReversibleCommand(fn(&mut Random) -> [O; 2]),
}

/// The fault generator for one system.
#[derive(Clone)]
pub struct Nemesis<O> {
    servers: usize,
    clients: usize,
    fault_kinds: Vec<FaultKind<O>>,
    step_up_command: Option<O>,
    trigger_names: Vec<&'static str>,
    timeout: Micros,
    network: NetworkKind,
}

impl<O> Nemesis<O> {
    /// Creates a generator of partitions, crashes, pauses, losses, delays and clock faults for `server_count` servers.
    pub fn new(server_count: usize) -> Self {
        use FaultKind::{Clock, Crash, Delay, Loss, Partition, Pause};
        Nemesis {
            servers: server_count,
            clients: 0,
            fault_kinds: vec![Partition, Crash, Pause, Loss, Delay, Clock],
            step_up_command: None,
            trigger_names: Vec::new(),
            timeout: SECOND,
            network: NetworkKind::Duplicating,
        }
    }

    /// Sets the numbers of servers and of clients, whose ids follow the servers'. Only servers crash, pause and receive
    /// fault commands. A client may be on either side of a partition.
    pub fn actor_counts(self, servers: usize, clients: usize) -> Self {
        Nemesis { servers, clients, ..self }
    }

    /// Sets the kinds of faults to generate. A kind that is listed twice is twice as frequent.
    pub fn fault_kinds(self, kinds: impl IntoIterator<Item = FaultKind<O>>) -> Self {
        Nemesis { fault_kinds: kinds.into_iter().collect(), ..self }
    }

    /// Sets the command that makes a server start an election. It may be sent immediately after a fault, so that the
    /// leader changes in milliseconds instead of after a timeout. By default there is none.
    pub fn step_up_command(self, command: Option<O>) -> Self {
        Nemesis { step_up_command: command, ..self }
    }

    /// Sets the [names of the events](crate::simulation::Timed::get_trigger_name) that can trigger faults.
    pub fn trigger_names(self, names: impl IntoIterator<Item = &'static str>) -> Self {
        Nemesis { trigger_names: names.into_iter().collect(), ..self }
    }

    /// Sets the approximate time that the system takes to detect a failure, to which all generated times are scaled.
    /// The default is one second.
    pub fn timeout(self, timeout: Micros) -> Self {
        Nemesis { timeout, ..self }
    }

    /// Limits the faults of links to those that `network` allows. By default links also duplicate messages.
    pub fn network(self, network: NetworkKind) -> Self {
        Nemesis { network, ..self }
    }

    /// Returns the kinds of faults that are generated.
    pub fn get_fault_kinds(&self) -> &[FaultKind<O>] {
        &self.fault_kinds
    }
}

struct FaultProfile<'a, O> {
    fault_kinds: Vec<&'a FaultKind<O>>,
    partition_states: Vec<&'static LinkState>,
    event_names: Vec<&'static str>,
    /// The mean time between bursts.
    burst_interval: Micros,
    max_burst_size: usize,
    trigger_probability: f64,
    step_up_probability: f64,
    client_partition_probability: f64,
}

/// The servers that a fault affects.
struct FaultTargets {
    /// The server ids, relative to the fault's target. The first id is the primary target.
    servers: Vec<usize>,
    /// The number of leading entries of `servers` that fail together, as if they shared a power supply and a disk.
    correlated_count: usize,
}

/// Samples a number from `low` to `high` with an approximately log-uniform distribution.
pub fn sample_log_uniform(rng: &mut Random, low: u64, high: u64) -> u64 {
    let low = low.max(1);
    let floor = low << rng.random_range(0..=(high.saturating_sub(1) / low).max(1).ilog2());
    rng.random_range(floor..=high.clamp(floor, floor * 2))
}

impl<O: Clone> Nemesis<O> {
    /// Generates a plan of length `duration` with latencies, random values and faults, but no commands.
    pub fn generate_plan(&self, rng: &mut Random, duration: Micros) -> Plan<O> {
        let faults = self.generate_faults(rng, duration);
        Plan { config: self.generate_config(rng, duration), commands: Vec::new(), faults, duration, heals: true }
    }

    /// Generates the faults of a run of length `duration`, sorted by time.
    pub fn generate_faults(&self, rng: &mut Random, duration: Micros) -> Vec<Fault<O>> {
        let mut faults = Vec::new();
        let mut at = rng.random_range(self.timeout / 20..=self.timeout / 4);
        while at < duration && !self.fault_kinds.is_empty() {
            let (profile, end) = (self.generate_profile(rng), duration.min(at + 6 * self.timeout));
            faults.extend(self.generate_background_fault(rng, &profile, at, end));
            let repeated = rng.random_bool(0.3).then(|| self.generate_burst(rng, &profile));
            while at < end {
                let burst = repeated.clone().unwrap_or_else(|| self.generate_burst(rng, &profile));
                faults.extend(burst.into_iter().map(|fault| Fault { at, ..fault }));
                at += rng.random_range(profile.burst_interval / 2..=profile.burst_interval * 3 / 2);
            }
        }
        faults
    }

    /// Estimates an upper bound on the bytes of a plan that [`generate_plan`](Self::generate_plan) generates for `duration`.
    pub fn estimate_plan_bytes(&self, duration: Micros) -> u64 {
        const FAULTS_PER_TIMEOUT: usize = 24;
        let fault_bytes = if self.fault_kinds.is_empty() { 0 } else { FAULTS_PER_TIMEOUT * size_of::<Fault<O>>() };
        let random_value_bytes = (self.servers + self.clients) * size_of::<u16>();
        duration.div_ceil(self.timeout) * (fault_bytes + random_value_bytes) as u64
    }

    /// Generates the latencies and the random values of a run of length `duration`.
    pub fn generate_config(&self, rng: &mut Random, duration: Micros) -> SimulationConfig {
        let latency = sample_log_uniform(rng, 50, (self.timeout / 2500).max(50));
        let latencies = (0..self.servers + self.clients).map(|_| rng.random_range(latency / 2..=latency * 2)).collect();
        let mut generate_values =
            || (0..4 + duration / self.timeout).map(|_| rng.random_range(0..RANDOM_VALUE_RANGE)).collect();
        SimulationConfig {
            latencies,
            random_values: (0..self.servers + self.clients).map(|_| generate_values()).collect(),
        }
    }

    fn generate_profile(&self, rng: &mut Random) -> FaultProfile<'_, O> {
        // Sampling with replacement omits some items, and makes others more frequent.
        fn sample_with_replacement<'a, T>(rng: &mut Random, items: &'a [T], max_count: usize) -> Vec<&'a T> {
            (0..rng.random_range(1..=max_count)).filter_map(|_| items.choose(rng)).collect()
        }
        static PARTITION_STATES: [LinkState; 3] = [LinkState::Dropping, LinkState::Buffering, LinkState::Closed];
        let choose_probability =
            |rng: &mut Random, probabilities: &[f64]| probabilities.choose(rng).copied().unwrap_or(0.0);
        FaultProfile {
            fault_kinds: sample_with_replacement(rng, &self.fault_kinds, 6),
            partition_states: sample_with_replacement(rng, &PARTITION_STATES, 2),
            event_names: sample_with_replacement(rng, &self.trigger_names, 3).into_iter().copied().collect(),
            burst_interval: sample_log_uniform(rng, self.timeout / 32, self.timeout * 3),
            max_burst_size: rng.random_range(1..=4),
            trigger_probability: choose_probability(rng, &[0.0, 0.3, 0.6, 0.9]),
            step_up_probability: choose_probability(rng, &[0.0, 0.5, 0.9]),
            client_partition_probability: choose_probability(rng, &[0.0, 0.8]),
        }
    }

    fn generate_burst(&self, rng: &mut Random, profile: &FaultProfile<O>) -> Vec<Fault<O>> {
        let (mut faults, mut targets) = (Vec::new(), self.generate_targets(rng, false));
        for _ in 0..rng.random_range(1..=profile.max_burst_size) {
            let kind = profile.fault_kinds.choose(rng).expect("a fault profile has at least one fault kind");
            let mut start = TriggerTime {
                trigger: None,
                delay: sample_log_uniform(rng, self.timeout / 10_000, profile.burst_interval / 2),
            };
            if rng.random_bool(profile.trigger_probability) && !faults.is_empty() | rng.random::<bool>() {
                start = self
                    .generate_trigger_time(rng, &profile.event_names, None, profile.burst_interval)
                    .unwrap_or(start);
            }
            let targets_trigger_source = start.trigger.is_some() && rng.random_bool(0.7);
            if targets_trigger_source || rng.random_bool(0.4) {
                targets = self.generate_targets(rng, targets_trigger_source);
            }
            let target = if targets_trigger_source { TargetSelector::TriggerSource } else { TargetSelector::Leader };
            let (recovery_time, heals_separately) =
                (self.generate_recovery_time(rng, profile, None), rng.random_bool(0.3));
            for (action, recovery) in self.generate_actions(rng, profile, kind, &targets, heals_separately) {
                let is_separate = heals_separately || matches!(action, Action::SetLinkState(_, LinkState::Buffering));
                let recovery_time =
                    if is_separate { self.generate_recovery_time(rng, profile, Some(&action)) } else { recovery_time };
                faults.push(Fault {
                    at: 0,
                    target,
                    start,
                    action,
                    recovery: recovery.map(|recovery| (recovery_time, recovery)),
                });
            }
            if let (Some(command), Some(&candidate)) = (&self.step_up_command, targets.servers.get(1))
                && (matches!(kind, FaultKind::ForcedFailover) || rng.random_bool(profile.step_up_probability))
            {
                let delay = start.delay + sample_log_uniform(rng, self.timeout / 10_000, self.timeout / 200);
                let action = Action::Command(candidate.into(), command.clone());
                faults.push(Fault { at: 0, target, start: TriggerTime { delay, ..start }, action, recovery: None });
            }
        }
        faults
    }

    /// Generates, for half of all periods, one fault that lasts from `at` to `end` and leaves the system available.
    fn generate_background_fault(
        &self,
        rng: &mut Random,
        profile: &FaultProfile<O>,
        at: Micros,
        end: Micros,
    ) -> Vec<Fault<O>> {
        let is_mild = |kind: &&FaultKind<O>| {
            matches!(kind, FaultKind::Delay | FaultKind::Clock | FaultKind::ReversibleCommand(_))
        };
        let mild: Vec<_> = self.fault_kinds.iter().filter(is_mild).collect();
        let Some(kind) = mild.choose(rng).filter(|_| rng.random()) else { return Vec::new() };
        let targets = FaultTargets {
            correlated_count: self.servers - rng.random_range(0..self.servers) / 2,
            ..self.generate_targets(rng, false)
        };
        let recovery_time = TriggerTime { trigger: None, delay: end - at };
        let fault = |(action, recovery): (_, Option<_>)| Fault {
            target: TargetSelector::Leader,
            recovery: recovery.map(|recovery| (recovery_time, recovery)),
            ..Fault::at_fixed_time(at, action)
        };
        self.generate_actions(rng, profile, kind, &targets, false).into_iter().map(fault).collect()
    }

    fn generate_targets(&self, rng: &mut Random, keeps_target: bool) -> FaultTargets {
        let mut servers: Vec<usize> = (0..self.servers).collect();
        servers[usize::from(keeps_target || rng.random_bool(0.6))..].shuffle(rng);
        FaultTargets {
            servers,
            correlated_count: if rng.random_bool(0.4) { rng.random_range(1..=self.servers) } else { 1 },
        }
    }

    /// Generates a start time shortly after a random one of `event_names`, or `None` if that list is empty. Only events
    /// from `source` count, if `source` is set. The trigger expires after `timeout`.
    fn generate_trigger_time(
        &self,
        rng: &mut Random,
        event_names: &[&'static str],
        source: Option<Id>,
        timeout: Micros,
    ) -> Option<TriggerTime> {
        let delay =
            if rng.random_bool(0.6) { 1 } else { sample_log_uniform(rng, self.timeout / 100_000, self.timeout / 200) };
        Some(TriggerTime { trigger: Some(Trigger { event_name: event_names.choose(rng)?, source, timeout }), delay })
    }

    /// Generates the time at which a fault ends. Buffered messages are most likely to expose a bug just after their
    /// recipient has changed state.
    fn generate_recovery_time(
        &self,
        rng: &mut Random,
        profile: &FaultProfile<O>,
        action: Option<&Action<O>>,
    ) -> TriggerTime {
        let min_delay = if rng.random_bool(0.25) { self.timeout / 10_000 } else { profile.burst_interval / 4 };
        let untriggered =
            TriggerTime { trigger: None, delay: sample_log_uniform(rng, min_delay, profile.burst_interval * 3 / 2) };
        let triggered = match action {
            Some(Action::SetLinkState(links, LinkState::Buffering)) if rng.random_bool(0.8) => self
                .generate_trigger_time(
                    rng,
                    &self.trigger_names,
                    links.to.iter().next(),
                    2 * profile.burst_interval.max(self.timeout),
                ),
            _ if rng.random_bool(profile.trigger_probability / 2.0) => {
                self.generate_trigger_time(rng, &profile.event_names, None, profile.burst_interval * 2)
            }
            _ => None,
        };
        triggered.unwrap_or(untriggered)
    }

    /// Generates `(action, recovery action)` for each action of one fault of `kind`.
    fn generate_actions(
        &self,
        rng: &mut Random,
        profile: &FaultProfile<O>,
        kind: &FaultKind<O>,
        FaultTargets { servers: targets, correlated_count }: &FaultTargets,
        heals_separately: bool,
    ) -> Vec<(Action<O>, Option<Action<O>>)> {
        let (target, affected_servers) =
            (Id::from(targets[0]), targets[..*correlated_count].iter().map(|&server| Id::from(server)));
        let split_by_recipient =
            |links: Links| links.to.iter().map(move |to| Links { to: ActorSet::from_iter([to]), ..links });
        let build_link_actions = |rng: &mut Random, link_state: LinkState, splits_clients: f64| {
            let link_state = match (self.network, link_state) {
                (NetworkKind::Fifo, _) => LinkState::Buffering,
                (NetworkKind::Unordered, LinkState::Duplicating(delays)) => LinkState::Delayed(delays),
                (_, link_state) => link_state,
            };
            let splits_clients = rng.random_bool(splits_clients) && link_state != LinkState::Buffering;
            let links = self.generate_partition(rng, targets, splits_clients).into_iter();
            let is_split = (heals_separately || link_state == LinkState::Buffering) && !splits_clients;
            let links: Vec<_> = if is_split { links.flat_map(split_by_recipient).collect() } else { links.collect() };
            links.into_iter().map(|links| Action::SetLinkState(links, link_state.clone())).collect()
        };
        let choose_partition_state =
            |rng: &mut Random| profile.partition_states.choose(rng).copied().cloned().unwrap_or_default();
        let actions: Vec<_> = match kind {
            FaultKind::ForcedFailover => {
                let isolated_client = self.servers + rng.random_range(0..self.clients.max(1));
                let clients = (self.servers..self.servers + self.clients).filter(|&client| client != isolated_client);
                let build_links = |to| Links { from: ActorSet::from_iter([target]), to, is_bidirectional: true };
                let closed = build_links(clients.chain(targets.get(1).copied()).collect());
                let others = split_by_recipient(build_links(targets.iter().skip(2).copied().collect()))
                    .map(|links| Action::SetLinkState(links, choose_partition_state(rng)));
                others
                    .chain((!closed.to.is_empty()).then_some(Action::SetLinkState(closed, LinkState::Closed)))
                    .collect()
            }
            FaultKind::Partition => {
                let link_state = choose_partition_state(rng);
                build_link_actions(rng, link_state, profile.client_partition_probability)
            }
            FaultKind::Crash => affected_servers.map(Action::Crash).collect(),
            FaultKind::Pause => vec![Action::Pause(target)],
            FaultKind::Loss => {
                let loss_probability = sample_log_uniform(rng, 3, 70) as f64 / 100.0;
                let losses = (0..rng.random_range(2..=40)).map(|_| rng.random_bool(loss_probability)).collect();
                build_link_actions(rng, LinkState::Lossy(losses), profile.client_partition_probability)
            }
            FaultKind::Delay => {
                let max_delay = sample_log_uniform(rng, self.timeout / 1000, self.timeout * 2);
                let delays =
                    (0..rng.random_range(1..=7)).map(|_| sample_log_uniform(rng, max_delay / 256, max_delay)).collect();
                match rng.random_bool(0.3) {
                    // Client links are excluded, because a client's connection never duplicates a request.
                    true => build_link_actions(rng, LinkState::Duplicating(delays), 0.0),
                    false => build_link_actions(rng, LinkState::Delayed(delays), profile.client_partition_probability),
                }
            }
            FaultKind::Clock => {
                let mut skew = |actor| match rng.random_range(0..3) {
                    0 => {
                        let jump = sample_log_uniform(rng, self.timeout / 100, 30 * self.timeout) as i64;
                        Action::Clock { actor, percent: 100, ahead: if rng.random() { jump } else { -jump } }
                    }
                    _ => Action::Clock { actor, percent: sample_log_uniform(rng, 10, 400) as u32, ahead: 0 },
                };
                affected_servers.map(&mut skew).collect()
            }
            FaultKind::Command(generate) => {
                affected_servers.map(|target| Action::Command(target, generate(rng))).collect()
            }
            FaultKind::ReversibleCommand(generate) => {
                let commands = generate(rng);
                let pairs =
                    affected_servers.map(|target| commands.clone().map(|command| Action::Command(target, command)));
                return pairs.map(|[command, recovery]| (command, Some(recovery))).collect();
            }
        };
        actions.into_iter().map(|action| (action.clone(), action.get_recovery())).collect()
    }

    /// Generates the links of a partition with a random topology.
    fn generate_partition(&self, rng: &mut Random, targets: &[usize], splits_clients: bool) -> Vec<Links> {
        let count = targets.len();
        let clients = (self.servers..self.servers + self.clients).filter(|_| splits_clients);
        let (left_clients, right_clients): (Vec<_>, Vec<_>) = clients.partition(|_| rng.random_bool(0.4));
        let group = |servers: &[usize], clients: &[usize]| servers.iter().chain(clients).copied().collect();
        let between = |left: &[usize], right: &[usize]| Links {
            from: group(left, &left_clients),
            to: group(right, &right_clients),
            is_bidirectional: true,
        };
        let (target, rest) = targets.split_at(1);
        let partitions = match rng.random_range(0..10) {
            0 => vec![between(&targets[..count / 2], &targets[count / 2..])],
            // The last server is the bridge.
            1 => vec![between(&targets[..count / 2], &targets[count / 2..count - 1])],
            // In a ring, each server reaches only its nearest neighbours, with which it forms a majority.
            2 if count > 3 => {
                let reach = (count / 2).div_ceil(2);
                let beyond = |index: usize| targets.get(index + reach + 1..count.min(index + count - reach));
                let build_links = |index| {
                    Some(Links {
                        from: group(&targets[index..=index], &[]),
                        to: group(beyond(index)?, &[]),
                        is_bidirectional: true,
                    })
                };
                (0..count).filter_map(build_links).collect()
            }
            2..=4 => vec![between(target, &rest[..rest.len().min(1)])],
            _ => vec![between(target, rest)],
        };
        let (is_one_way, is_inward) = (rng.random_bool(0.2), rng.random());
        let apply_direction = |links: Links| match (is_one_way, is_inward) {
            (false, _) => links,
            (true, false) => Links { is_bidirectional: false, ..links },
            (true, true) => Links { from: links.to, to: links.from, is_bidirectional: false },
        };
        partitions
            .into_iter()
            .filter(|links| !links.from.is_empty() && !links.to.is_empty())
            .map(apply_direction)
            .collect()
    }
}
