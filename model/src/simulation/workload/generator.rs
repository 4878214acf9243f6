//! Generates the clients' operations.

use crate::operation::{Statement, Transaction};
use crate::simulation::{ActorCommand, ClientCall, Cluster, Operation, Workload};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use splitvote_checker::fuzz::{Random, ScheduledCommand, sample_log_uniform};
use splitvote_checker::simulation::{Micros, SECOND};

/// The maximum number of distinct register values in a run. Repeated values let a compare-and-set succeed, and let a
/// write change nothing.
const MAX_VALUE_COUNT: i32 = 5;

/// The number of operations after which a key is no longer used. The limit keeps each key's history fast to check.
const OPERATIONS_PER_KEY: u32 = 100;

/// The number of appends after which a list is no longer used. Every read repeats the whole list in the history.
const APPENDS_PER_KEY: u32 = 16;

/// The fraction of transactions that wait after each statement, so that migrations and failovers overlap them.
const SLOW_TRANSACTION_PROBABILITY: f64 = 0.02;

/// The number of adds between two reads of a set, unless a quarter of the set's size is larger.
const ADDS_BETWEEN_READS: u32 = 100;

/// The factor by which a sharded set is read more often, so that reads overlap migrations.
const SHARDED_READ_FACTOR: u32 = 5;

/// Generates the clients' operations for a run of `duration`, at a mean of `rate` per second. They are assigned
/// round-robin, so each client has had some time to finish its last operation; a client that is still busy skips the
/// new one. Each client has its own timeout, so that some wait through a failover while others continue.
pub(super) fn generate_operations(
    cluster: &Cluster,
    duration: Micros,
    rate: u32,
    rng: &mut Random,
) -> impl Iterator<Item = ScheduledCommand<ActorCommand>> + Clone + use<> {
    let timeout_choices = [100, 1000, 1000, 5000, Operation::DEFAULT_TIMEOUT_MILLIS];
    let clients: Vec<_> = (cluster.get_first_client_id()..cluster.count_actors())
        .map(|client| (client, *timeout_choices.choose(rng).expect("the list of choices is not empty")))
        .collect();
    let (mut generator, mut rng) = (WorkloadGenerator::new(cluster, rng), Random::from_rng(rng));
    let (mean_interval, mut at) = ((SECOND / Micros::from(rate)) as u32, 0);
    (0..clients.len()).cycle().map_while(move |index| {
        at += Micros::from(rng.random_range(1..2 * mean_interval));
        let ((client, timeout_millis), (call, server_choice)) = (clients[index], generator.generate_call(&mut rng));
        let is_slow = matches!(call, ClientCall::Transaction(_)) && rng.random_bool(SLOW_TRANSACTION_PROBABILITY);
        let statement_interval_millis = if is_slow { sample_log_uniform(&mut rng, 5, 500) as u16 } else { 0 };
        let operation = Operation { call, timeout_millis, server_choice, statement_interval_millis, options: None };
        let command = ActorCommand::Operation(operation);
        (at < duration).then(|| ScheduledCommand { at, to: client.into(), command })
    })
}

/// Generates the calls of one run.
#[derive(Clone)]
struct WorkloadGenerator {
    workload: Workload,
    is_sharded: bool,
    /// `(key, remaining_operations)` for each key in use.
    keys: Vec<(u32, u32)>,
    /// The next unused key or element.
    next_key: u32,
    next_read: u32,
    /// The last value of a causal write.
    last_written_value: i32,
    value_count: i32,
    /// `(reads, plain_writes)` out of every eight operations.
    operation_mix: (u8, u8),
}

impl WorkloadGenerator {
    /// Creates a generator for `cluster` with a random number of active keys. With more active keys, each is in use
    /// for longer, and so spans a longer failover.
    fn new(cluster: &Cluster, rng: &mut Random) -> Self {
        let key_counts = if cluster.workload == Workload::ListAppend { [2, 4, 4, 12, 24] } else { [1, 1, 2, 4, 12] };
        let keys = vec![(0, 0); *key_counts.choose(rng).expect("the list of choices is not empty")];
        let (value_count, operation_mix) = (
            rng.random_range(2..=MAX_VALUE_COUNT),
            *[(4, 2), (3, 3), (2, 5)].choose(rng).expect("the list of choices is not empty"),
        );
        let (workload, is_sharded) = (cluster.workload, cluster.sharding.is_some());
        WorkloadGenerator {
            workload,
            is_sharded,
            keys,
            next_key: 0,
            last_written_value: 0,
            next_read: ADDS_BETWEEN_READS / if is_sharded { SHARDED_READ_FACTOR } else { 1 },
            value_count,
            operation_mix,
        }
    }

    /// Returns `(key, remaining_operations)` of the active key that `choice` selects. A key with no remaining operation
    /// is first replaced by an unused one with `operation_count`.
    fn select_key(&mut self, choice: u8, operation_count: u32) -> &mut (u32, u32) {
        let index = usize::from(choice) % self.keys.len();
        if self.keys[index].1 == 0 {
            self.keys[index] = (self.next_key, operation_count);
            self.next_key += 1;
        }
        &mut self.keys[index]
    }

    fn generate_statement(&mut self, rng: &mut Random) -> Statement {
        let [choice, kind, ..] = rng.random::<u32>().to_le_bytes();
        let is_append = kind % 8 > self.operation_mix.0;
        let (key, remaining) = self.select_key(choice, APPENDS_PER_KEY);
        *remaining -= u32::from(is_append);
        Statement { key: *key, element: is_append.then(|| (APPENDS_PER_KEY - *remaining) as u8) }
    }

    /// Generates `(call, server_choice)`, where `server_choice` selects among equally suitable servers.
    fn generate_call(&mut self, rng: &mut Random) -> (ClientCall, u8) {
        let [server_choice, key_index, kind, old, new, ..] = rng.random::<u64>().to_le_bytes();
        // A write must go to the one primary, but may use any router.
        let router = if self.is_sharded { server_choice } else { 0 };
        if self.workload == Workload::Set {
            if self.next_key == self.next_read {
                self.next_read +=
                    ADDS_BETWEEN_READS.max(self.next_key / 4) / if self.is_sharded { SHARDED_READ_FACTOR } else { 1 };
                return (ClientCall::ReadAll, server_choice);
            }
            self.next_key += 1;
            return (ClientCall::Add { element: self.next_key - 1 }, router);
        }
        if self.workload == Workload::ListAppend {
            let statements =
                (0..=usize::from(kind) % Transaction::MAX_STATEMENTS).map(|_| self.generate_statement(rng));
            let transaction = Transaction::new(statements).expect("the limit on operations bounds the keys");
            return (ClientCall::Transaction(transaction), router);
        }
        let (key, remaining) = self.select_key(key_index, OPERATIONS_PER_KEY);
        *remaining -= 1;
        let (key, [old, new]) = (*key, [old, new].map(|byte| i32::from(byte) % self.value_count));
        match kind % 8 {
            kind if kind < self.operation_mix.0 => (ClientCall::Read { key }, server_choice),
            _ if self.workload == Workload::Causal => {
                self.last_written_value += 1;
                (ClientCall::Write { key, value: self.last_written_value }, router)
            }
            kind if kind >= self.operation_mix.0 + self.operation_mix.1 => (ClientCall::Cas { key, old, new }, router),
            _ if self.is_sharded && new == 0 => (ClientCall::Delete { key }, router),
            _ => (ClientCall::Write { key, value: new }, router),
        }
    }
}
