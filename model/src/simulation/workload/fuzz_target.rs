//! A simulated cluster as a fuzz target.

use super::generator::generate_operations;
use super::operator_actions::{add_operator_actions, add_sync_from_commands};
use crate::operation::Transaction;
use crate::simulation::{
    ActorCommand, AdminCommand, ClientCall, Cluster, Event, FaultKind, Node, NodeState, Observer, Operation,
    ReconfigCommand, RunStats, SegmentedHistory, System, Workload, finish_run, sharding,
};
use itertools::Itertools;
use rand::SeedableRng;
use splitvote_checker::fuzz::{self, Fault, FuzzTarget, Nemesis, Plan, Random, ScheduledCommand, StreamedRun};
use splitvote_checker::simulation::{Micros, RunError, SECOND};
use splitvote_histories::{Limits, Notation};
use stateright::actor::Id;
use std::sync::Arc;
use strum::VariantArray;

/// The number of operations from which a run is streamed. A shorter one has no segment of its history to discard.
const MIN_STREAMED_OPERATIONS: u64 = 30_000;

/// The longest interval whose faults a streamed run holds at once.
const MAX_WINDOW_LENGTH: Micros = 600 * SECOND;

/// A cluster, its faults and its workload, as a fuzz target.
pub struct ClusterFuzzTarget {
    cluster: Arc<Cluster>,
    nodes: Vec<Node>,
    nemesis: Nemesis<ActorCommand>,
    faults: Vec<FaultKind>,
    /// The duration of the workload and the faults in each run.
    pub duration: Micros,
    /// The total number of operations that the clients attempt per second.
    pub rate: u32,
    /// The analyser's limits for each history. A deadline in them applies to the whole campaign.
    pub limits: Limits,
}

impl ClusterFuzzTarget {
    /// The default duration of a run.
    pub const DEFAULT_DURATION: Micros = 60 * SECOND;

    /// The default number of operations per second.
    pub const DEFAULT_RATE: u32 = 50;

    /// Creates a target that injects `faults` into `cluster`. The order of `faults` does not matter. The cluster
    /// gets the [extensions](Cluster::with_extensions_for) that they need.
    pub fn new(cluster: Cluster, faults: &[FaultKind]) -> Self {
        let cluster = cluster.with_extensions_for(faults);
        let kinds = <FaultKind as VariantArray>::VARIANTS.iter().filter(|kind| faults.contains(kind));
        let has_forced_failovers = faults.contains(&FaultKind::Partition) && faults.contains(&FaultKind::StepDown);
        let forced_failovers = vec![fuzz::FaultKind::ForcedFailover; if has_forced_failovers { 3 } else { 0 }];
        let triggers = Event::TRIGGERS.iter().chain(cluster.sharding.iter().flat_map(|_| &Event::MIGRATION_TRIGGERS));
        let transaction_triggers = match (cluster.workload, &cluster.sharding) {
            (Workload::ListAppend, Some(_)) => &Event::TRANSACTION_TRIGGERS[..],
            (Workload::ListAppend, None) => &Event::TRANSACTION_TRIGGERS[..1],
            _ => &[],
        };
        let (triggers, member_count) = (triggers.chain(transaction_triggers), cluster.count_members());
        let nemesis = Nemesis::new(member_count)
            .actor_counts(member_count, cluster.count_actors() - member_count)
            .fault_kinds(kinds.flat_map(|kind| kind.list_weighted_faults()).chain(forced_failovers))
            .step_up_command(faults.contains(&FaultKind::StepDown).then_some(ActorCommand::Admin(AdminCommand::StepUp)))
            .trigger_names(triggers.flat_map(|&(name, weight)| vec![name; weight]))
            .timeout(cluster.timing.election_timeout.min(20 * SECOND));
        let cluster = Arc::new(cluster);
        let (duration, rate) = (Self::DEFAULT_DURATION, Self::DEFAULT_RATE);
        ClusterFuzzTarget {
            nodes: Node::create_all(&cluster),
            cluster,
            nemesis,
            faults: faults.into(),
            duration,
            rate,
            limits: Limits::default(),
        }
    }

    /// Returns the configuration of the cluster and its clients.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Generates the plan of the run at `run_index` in the campaign with `seed`.
    pub fn generate_run_plan(&self, seed: u64, run_index: u64) -> Plan<ActorCommand> {
        splitvote_checker::fuzz::Campaign { seed, runs: None }.plan(self, run_index)
    }

    /// Simulates `plan` to give each of its faults a fixed time and target. This function is not generic, so the
    /// simulator is compiled with this crate's optimisation level and not the caller's.
    pub fn resolve_plan(&self, plan: Plan<ActorCommand>) -> Plan<ActorCommand> {
        plan.resolve_faults(self)
    }

    /// Returns the length of the intervals whose faults are generated together. Operator actions depend on earlier ones,
    /// so with them one interval is the whole run.
    fn get_window_length(&self) -> Micros {
        let is_divisible = SegmentedHistory::supports_cluster(&self.cluster) && !self.has_membership_faults();
        if is_divisible { self.duration.min(MAX_WINDOW_LENGTH) } else { self.duration }
    }

    fn has_membership_faults(&self) -> bool {
        self.faults.iter().any(|kind| kind.get_extension().is_some())
    }

    /// Generates the faults and migrations of the window that begins at `start`. `operations` must not be past it.
    fn generate_window(
        &self,
        start: Micros,
        operations: impl Iterator<Item = ScheduledCommand<ActorCommand>>,
        rng: &mut Random,
    ) -> Plan<ActorCommand> {
        let duration = self.get_window_length().min(self.duration - start);
        let faults = self.nemesis.generate_faults(rng, duration);
        let mut plan = Plan { config: Default::default(), commands: Vec::new(), faults, duration, heals: true };
        if self.cluster.sharding.is_some() {
            let shifted =
                operations.map(|command| ScheduledCommand { at: command.at.saturating_sub(start), ..command });
            sharding::add_migrations(
                &mut plan,
                shifted.take_while(|command| command.at < duration),
                &self.cluster,
                rng,
            );
            sharding::add_faults(&mut plan, &self.cluster, &self.nemesis, rng);
        }
        if self.has_membership_faults() {
            add_operator_actions(&mut plan, &self.cluster, &self.faults, rng);
        }
        if self.faults.contains(&FaultKind::SyncFrom) {
            add_sync_from_commands(&mut plan, &self.cluster, rng);
        }
        plan.commands.iter_mut().for_each(|command| command.at += start);
        plan.faults.iter_mut().for_each(|fault| fault.at += start);
        plan
    }

    /// Generates `(plan, commands, faults)` of one run. The plan has no commands or faults of its own.
    fn generate_run(
        &self,
        rng: &mut Random,
    ) -> (
        Plan<ActorCommand>,
        impl Iterator<Item = ScheduledCommand<ActorCommand>> + use<'_>,
        impl Iterator<Item = Fault<ActorCommand>> + use<'_>,
    ) {
        let (duration, config) = (self.duration, self.nemesis.generate_config(rng, self.duration));
        let operations = generate_operations(&self.cluster, duration, self.rate, rng);
        let (mut upcoming_operations, mut rng) = (operations.clone(), Random::from_rng(rng));
        let starts = (0..duration).step_by(self.get_window_length().max(1) as usize);
        let windows = starts.map(move |start| self.generate_window(start, upcoming_operations.by_ref(), &mut rng));
        let migrations = self.cluster.sharding.as_ref().map(|_| windows.clone().flat_map(|window| window.commands));
        (
            Plan { config, commands: Vec::new(), faults: Vec::new(), duration, heals: true },
            operations.merge_by(migrations.into_iter().flatten(), |left, right| left.at <= right.at),
            windows.flat_map(|window| window.faults),
        )
    }

    fn estimate_operation_count(&self) -> u64 {
        self.duration.div_ceil(SECOND) * u64::from(self.rate)
    }

    fn estimate_fault_bytes(&self, duration: Micros) -> u64 {
        // Migrations and operator actions add faults, and sorting them into the plan needs a copy.
        let has_more_faults =
            self.cluster.sharding.is_some() || self.faults.iter().any(|kind| !FaultKind::ALL.contains(kind));
        self.nemesis.estimate_plan_bytes(duration) * if has_more_faults { 2 } else { 1 }
    }
}

impl FuzzTarget for ClusterFuzzTarget {
    type Actor = Node;
    type Command = ActorCommand;
    type Monitor = Observer;
    type Stats = RunStats;

    fn actors(&self) -> &[Node] {
        &self.nodes
    }

    fn server_count(&self) -> usize {
        self.cluster.count_mongods()
    }

    /// Maps `id` to the server that a fault affects. A fault is generated for the first replica set, and is rotated
    /// onto the replica set of `pivot`.
    fn resolve_actor_id(&self, id: Id, pivot: usize) -> Id {
        self.cluster.rotate_member_id(id, pivot)
    }

    /// A campaign of a cluster reports its coverage from the clients' history instead.
    fn count_activity(&self, _: &fuzz::TargetSimulator<Self>) -> Option<u64> {
        None
    }

    fn create_monitor(&self) -> Observer {
        let mut observer = Observer::new(&self.cluster, Notation::Json);
        observer.limits = self.limits.clone();
        observer
    }

    fn generate_plan(&self, rng: &mut Random) -> Plan<ActorCommand> {
        let (mut plan, commands, faults) = self.generate_run(rng);
        plan.commands.reserve((self.estimate_operation_count() * 21 / 20) as usize);
        plan.commands.extend(commands);
        plan.faults.extend(faults);
        plan
    }

    fn estimate_plan_bytes(&self) -> u64 {
        let command_bytes = self.estimate_operation_count() * size_of::<ScheduledCommand<ActorCommand>>() as u64;
        command_bytes + self.estimate_fault_bytes(self.duration)
    }

    fn estimate_streamed_bytes(&self) -> Option<u64> {
        let is_long = self.estimate_operation_count() >= MIN_STREAMED_OPERATIONS;
        (is_long && SegmentedHistory::supports_cluster(&self.cluster))
            .then(|| self.estimate_fault_bytes(self.get_window_length()))
    }

    fn stream_run(&self, rng: &mut Random) -> StreamedRun<'_, Self> {
        let ((plan, commands, faults), mut monitor) = (self.generate_run(rng), self.create_monitor());
        monitor.segments = SegmentedHistory::supports_cluster(&self.cluster).then(SegmentedHistory::default);
        StreamedRun { plan, commands: Box::new(commands), faults: Box::new(faults), monitor }
    }

    /// Returns the newest primary of one shard. The shard changes round-robin every second.
    fn find_leader(&self, system: &System) -> Option<Id> {
        let members = self.cluster.get_member_ids((system.now() / SECOND) as usize % self.cluster.count_replica_sets());
        members
            .map(|index| (index, system.states()[index].as_server().get_member()))
            .filter(|(_, member)| member.is_primary())
            .max_by_key(|(_, member)| member.term)
            .map(|(index, _)| index.into())
    }

    fn finish_run(&self, system: &mut System, heals: bool) -> Result<(), RunError> {
        if heals { finish_run(system) } else { system.monitor.check_history() }
    }

    fn classify_failure(&self, system: &System) -> Option<String> {
        let anomaly_kind = system.monitor.anomalies.first().map(|anomaly| anomaly.kind.to_string());
        anomaly_kind.or(system.monitor.recovery_failure.map(String::from))
    }

    fn collect_stats(&self, system: System) -> RunStats {
        let (now, remote_traffic) = (system.now(), NodeState::sum_remote_traffic(system.states()));
        RunStats { remote_traffic, ..system.monitor.into_stats(now) }
    }

    fn shrink_command(&self, command: &ActorCommand) -> Vec<ActorCommand> {
        match command {
            ActorCommand::Operation(operation) => {
                let with_default_timeout =
                    Operation { timeout_millis: Operation::DEFAULT_TIMEOUT_MILLIS, ..operation.clone() };
                let simpler_choices = (0..operation.server_choice.min(4))
                    .map(|server_choice| Operation { server_choice, ..operation.clone() });
                let simpler_calls = match operation.call {
                    ClientCall::Cas { key, new, .. } => vec![ClientCall::Write { key, value: new }],
                    ClientCall::Transaction(transaction) => {
                        let statements = transaction.iter_statements().collect_vec();
                        let subsets = statements.iter().copied().combinations(statements.len() - 1);
                        subsets.filter_map(Transaction::new).map(ClientCall::Transaction).collect()
                    }
                    _ => Vec::new(),
                };
                let without_interval = (operation.statement_interval_millis > 0)
                    .then(|| Operation { statement_interval_millis: 0, ..operation.clone() });
                [with_default_timeout]
                    .into_iter()
                    .chain(simpler_choices)
                    .chain(simpler_calls.into_iter().map(|call| Operation { call, ..operation.clone() }))
                    .chain(without_interval)
                    .map(ActorCommand::Operation)
                    .collect()
            }
            ActorCommand::Admin(AdminCommand::StepDown(_)) => {
                vec![ActorCommand::Admin(AdminCommand::StepDown(AdminCommand::DEFAULT_FREEZE_DURATION))]
            }
            ActorCommand::Admin(_) => Vec::new(),
            ActorCommand::Reconfig(command) => {
                let without_change = |index| {
                    let mut request = command.request.clone();
                    request.changes.remove(index);
                    ReconfigCommand { request, ..**command }
                };
                let with_default_timeout =
                    ReconfigCommand { timeout: ReconfigCommand::DEFAULT_TIMEOUT, request: command.request.clone() };
                let simpler = (0..command.request.changes.len()).map(without_change).chain([with_default_timeout]);
                simpler.map(|command| ActorCommand::Reconfig(Arc::new(command))).collect()
            }
        }
    }
}
