//! Simulates a multi-version database, and records what its clients' transactions observed.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use std::collections::HashMap;

/// The isolation that the simulated database provides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    /// Each transaction runs at one instant.
    Strict,
    /// Like `Strict`, except that a read-only transaction may read a past state.
    Stale,
    /// Reads see the snapshot at the transaction's start, and the first of two concurrent writers commits.
    Snapshot,
    /// Like `Snapshot`, except that the snapshot may be older than the start.
    Lagging,
    /// Each read sees the committed state at its own instant.
    Committed,
}

#[derive(Clone, Copy, Debug)]
pub struct GeneratorConfig {
    pub isolation: Isolation,
    pub transactions: usize,
    pub clients: usize,
    pub keys: usize,
    /// The probability that a transaction fails, and also the probability that its client times out.
    pub failure_probability: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Write(usize, i64),
    /// A read with all writes of the key that it observed. For a register, only the last one counts.
    Read(usize, Vec<i64>),
}

#[derive(Clone, Debug)]
pub struct Transaction {
    pub process: usize,
    pub steps: Vec<Step>,
    pub outcome: &'static str,
    /// The times of the invocation and the completion.
    pub span: [usize; 2],
}

const WRITES_PER_KEY: i64 = 32;

pub fn simulate_transactions(shape: GeneratorConfig, seed: u64) -> Vec<Transaction> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let (mut all, mut logs) = (Vec::<Transaction>::new(), HashMap::<usize, Vec<(usize, i64)>>::new());
    let mut keys: Vec<_> = (0..shape.keys).map(|key| (key, 0)).collect();
    // `(process, active transaction)` for each client. The transaction is stored with its completed step count and its
    // start time.
    let mut clients: Vec<_> = (0..shape.clients).map(|process| (process, None::<(usize, usize, usize)>)).collect();
    for now in 1usize.. {
        if all.len() == shape.transactions && clients.iter().all(|client| client.1.is_none()) {
            break;
        }
        let (process, running) = &mut clients[rng.random_range(0..shape.clients)];
        let Some((number, taken, start)) = running else {
            if all.len() < shape.transactions {
                let lag = if shape.isolation == Isolation::Lagging { rng.random_range(0..1_000) } else { 0 };
                let steps = (0..rng.random_range(1..=4)).map(|_| {
                    let (key, writes) = &mut keys[rng.random_range(0..shape.keys)];
                    if *writes == WRITES_PER_KEY {
                        (*key, *writes) = (*key + shape.keys, 0);
                    }
                    *writes += 1;
                    if rng.random() { Step::Write(*key, *writes) } else { Step::Read(*key, Vec::new()) }
                });
                *running = Some((all.len(), 0, now.saturating_sub(lag)));
                all.push(Transaction { process: *process, steps: steps.collect(), outcome: "ok", span: [now, 0] });
            }
            continue;
        };
        let Transaction { steps, outcome, span, .. } = &mut all[*number];
        let writes = |steps: &[Step]| -> Vec<_> {
            steps
                .iter()
                .filter_map(|step| if let Step::Write(key, value) = *step { Some((key, value)) } else { None })
                .collect()
        };
        let read = |steps: &mut [Step], index: usize, time: usize| {
            let own = writes(&steps[..index]);
            if let Step::Read(key, seen) = &mut steps[index] {
                let log = logs.get(key).into_iter().flatten().filter(|write| write.0 <= time).map(|write| write.1);
                *seen = log.chain(own.iter().filter(|write| write.0 == *key).map(|write| write.1)).collect();
            }
        };
        if *taken < steps.len() {
            read(steps, *taken, if shape.isolation == Isolation::Committed { now } else { *start });
        } else if *taken == steps.len() {
            let (own, lag) = (writes(steps), rng.random_range(0..100));
            let time =
                if shape.isolation == Isolation::Stale && own.is_empty() { now.saturating_sub(lag) } else { now };
            if matches!(shape.isolation, Isolation::Strict | Isolation::Stale) {
                (0..steps.len()).for_each(|index| read(steps, index, time));
            }
            let is_overtaken =
                |(key, _): &(usize, i64)| logs.get(key).and_then(|log| log.last()).is_some_and(|last| last.0 > *start);
            if rng.random_bool(shape.failure_probability)
                || [Isolation::Snapshot, Isolation::Lagging].contains(&shape.isolation) && own.iter().any(is_overtaken)
            {
                *outcome = "fail";
            } else {
                own.into_iter().for_each(|(key, value)| logs.entry(key).or_default().push((now, value)));
            }
        } else {
            if rng.random_bool(shape.failure_probability) {
                (*outcome, *process) = ("info", *process + shape.clients);
            }
            (span[1], *running) = (now, None);
            continue;
        }
        *taken += 1;
    }
    all
}

/// Formats `transactions` as JSON lines.
pub fn format_history(transactions: &[Transaction], are_lists: bool) -> String {
    let mut entries: Vec<_> = transactions
        .iter()
        .flat_map(|transaction| {
            [(transaction.span[0], "invoke", transaction), (transaction.span[1], transaction.outcome, transaction)]
        })
        .collect();
    entries.sort_by_key(|entry| entry.0);
    let line = |(time, kind, transaction): (usize, &str, &Transaction)| {
        let step = |step: &Step| match step {
            Step::Write(key, value) => json!([if are_lists { "append" } else { "w" }, key, value]),
            Step::Read(key, _) if kind != "ok" => json!(["r", key, null]),
            Step::Read(key, seen) => json!(["r", key, if are_lists { json!(seen) } else { json!(seen.last()) }]),
        };
        let (steps, process) = (transaction.steps.iter().map(step).collect::<Value>(), transaction.process);
        format!("{{\"time\":{time}000,\"type\":\"{kind}\",\"process\":{process},\"f\":\"txn\",\"value\":{steps}}}\n")
    };
    entries.into_iter().map(line).collect()
}
