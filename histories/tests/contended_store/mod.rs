//! Simulates many clients of one correct object, with exponential delays and timeouts. The benchmark uses it too.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use splitvote_histories::{Consistency, Model};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

const REGISTER_COUNT: usize = 5;

/// The shape of a history of the model `Register`, `MultiRegister`, `Kv` or `Counter`.
#[derive(Clone, Copy, Debug)]
pub struct Contention {
    pub model: Model,
    pub operation_count: usize,
    pub client_count: usize,
    /// The number of distinct values. With 0, each is unique.
    pub value_count: usize,
    /// The percentage of operations that time out. Half of those take effect.
    pub timeout_percentage: u32,
}

enum Phase {
    Idle,
    Invoked(&'static str, Value),
    /// The function, the type of the completion and its value.
    Applied(&'static str, &'static str, Value),
}

impl Contention {
    /// The level at which these histories are checked.
    pub const LEVEL: Consistency = Consistency::Linearizable;

    fn create_request(&self, number: usize, state: &[Value], rng: &mut ChaCha8Rng) -> (&'static str, Value) {
        let draw_value = |rng: &mut ChaCha8Rng| match self.value_count {
            0 => number,
            count => rng.random_range(0..count),
        };
        match (self.model, rng.random_range(0..30)) {
            (Model::Register, 0..10) | (Model::Kv, 0..12) | (Model::Counter, 0..15) => ("read", Value::Null),
            (Model::Register, 10..20) => ("write", json!(draw_value(rng))),
            (Model::Register, 20..25) => ("cas", json!([state[0], draw_value(rng)])),
            (Model::Register, _) => ("cas", json!([draw_value(rng), draw_value(rng)])),
            (Model::Kv, choice) => (if choice < 15 { "put" } else { "append" }, json!(format!("{};", draw_value(rng)))),
            (Model::Counter, _) => ("add", json!(draw_value(rng) + 1)),
            (_, choice) => {
                let steps = (0..=choice % 4).map(|_| match (rng.random(), rng.random_range(0..REGISTER_COUNT)) {
                    (true, register) => json!(["read", register, null]),
                    (false, register) => json!(["write", register, draw_value(rng)]),
                });
                ("txn", steps.collect())
            }
        }
    }

    /// Returns the history for `seed` as JSON lines. With `has_stale_read`, a last client adds a violation.
    pub fn generate_history(&self, seed: u64, has_stale_read: bool) -> String {
        let (rng, mut text) = (&mut ChaCha8Rng::seed_from_u64(seed), String::new());
        let mut write_entry = |kind: &str, process: usize, function: &str, value: &Value| {
            text += &format!("{}\n", json!({"type": kind, "process": process, "f": function, "value": value}));
        };
        let mut state = vec![if self.model == Model::Counter { json!(0) } else { Value::Null }; REGISTER_COUNT];
        let mut clients: Vec<_> = (0..self.client_count).map(|process| (process + 1, Phase::Idle)).collect();
        let mut events: BinaryHeap<_> = (0..self.client_count).map(|client| Reverse((0u64, client))).collect();
        let mut numbers = 0..self.operation_count;
        while let Some(Reverse((time, client))) = events.pop() {
            let (process, phase) = &mut clients[client];
            *phase = match std::mem::replace(phase, Phase::Idle) {
                Phase::Idle => {
                    let Some(number) = numbers.next() else { continue };
                    let (function, value) = self.create_request(number, &state, rng);
                    write_entry("invoke", *process, function, &value);
                    Phase::Invoked(function, value)
                }
                Phase::Invoked(function, value) if rng.random_ratio(self.timeout_percentage, 100) => {
                    if rng.random() {
                        apply_request(&mut state, function, &value);
                    }
                    Phase::Applied(function, "info", value)
                }
                Phase::Invoked(function, value) => match apply_request(&mut state, function, &value) {
                    Some(result) => Phase::Applied(function, "ok", result),
                    None => Phase::Applied(function, "fail", value),
                },
                Phase::Applied(function, kind, value) => {
                    write_entry(kind, *process, function, &value);
                    *process += if kind == "info" { self.client_count } else { 0 };
                    Phase::Idle
                }
            };
            events.push(Reverse((time + (-1e6 * (1.0 - rng.random::<f64>()).ln()) as u64, client)));
        }
        let [old, new] = [json!("old"), json!("new")];
        let last_operations = match self.model {
            _ if !has_stale_read => Vec::new(),
            Model::Counter => [0, 1].map(|less| ("read", json!(state[0].as_i64().unwrap_or(0) - less))).into(),
            Model::MultiRegister => [("write", &old), ("write", &new), ("read", &old)]
                .map(|(step, value)| ("txn", json!([[step, 0, value]])))
                .into(),
            _ => vec![("write", old.clone()), ("write", new), ("read", old)],
        };
        for (function, value) in last_operations {
            write_entry("invoke", 0, function, if function == "read" { &Value::Null } else { &value });
            write_entry("ok", 0, function, &value);
        }
        text
    }
}

/// Applies a request to `state`. Returns its result, or `None` if it fails.
fn apply_request(state: &mut [Value], function: &str, value: &Value) -> Option<Value> {
    let mut result = value.clone();
    match function {
        "read" => result = state[0].clone(),
        "write" | "put" => state[0] = value.clone(),
        "cas" => state[0] = (state[0] == value[0]).then(|| value[1].clone())?,
        "append" => state[0] = json!([state[0].as_str().unwrap_or_default(), value.as_str()?].concat()),
        "add" => state[0] = json!(state[0].as_i64()? + value.as_i64()?),
        _ => {
            for step in result.as_array_mut()? {
                let register = &mut state[step[1].as_u64()? as usize];
                if step[0] == "read" { step[2] = register.clone() } else { *register = step[2].clone() }
            }
        }
    }
    Some(result)
}
