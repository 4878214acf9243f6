//! Simulates clients of a correct object, and writes their history. The benchmark uses it too.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use splitvote_histories::Model;
use std::collections::BTreeMap;

/// The parameters of a simulated workload.
#[derive(Clone, Copy)]
pub struct Workload {
    pub model: Model,
    pub operations: usize,
    pub clients: usize,
    /// The number of keys, which are used one after another. With 1, values are not keyed.
    pub keys: usize,
    /// The number of distinct register values. With 0, each value is unique.
    pub values: u64,
    /// The probability that a client times out.
    pub crash_probability: f64,
    /// The probability that an operation acts on a stale copy of the object.
    pub stale_probability: f64,
}

/// Returns the state after an operation and the value of its completion, or `None` if it fails.
pub fn apply_operation(model: Model, state: &Value, f: &str, value: &Value) -> Option<(Value, Value)> {
    let mut next = state.clone();
    let mut result = value.clone();
    match (model, f) {
        (_, "read" | "get") => result = state.clone(),
        (_, "write" | "put") => next = value.clone(),
        (_, "cas") => next = (value[0] == *state).then(|| value[1].clone())?,
        (_, "append") => next = json!([state.as_str()?, value.as_str()?].concat()),
        (_, "acquire" | "release") => next = (*state == json!(f == "release")).then(|| json!(f == "acquire"))?,
        (Model::Set, _) => next.as_array_mut()?.push(value.clone()),
        (Model::Counter, _) => next = json!(state.as_i64()? + value.as_i64()?),
        (Model::Bank, _) => {
            for (account, sign) in [("from", -1), ("to", 1)] {
                let balance = &mut next[value[account].as_str()?];
                *balance = json!(Some(balance.as_i64()? + sign * value["amount"].as_i64()?).filter(|&left| left >= 0)?);
            }
        }
        _ => {
            for step in result.as_array_mut()? {
                let register = step[1].as_str()?.to_owned();
                if step[0] == "r" { step[2] = next[&register].clone() } else { next[&register] = step[2].clone() }
            }
        }
    }
    Some((next, result))
}

/// Returns the initial state of `model`.
pub fn build_initial_state(model: Model) -> Value {
    match model {
        Model::Register => Value::Null,
        Model::MultiRegister => json!({ "x": null, "y": null, "z": null }),
        Model::Kv => json!(""),
        Model::Mutex => json!(false),
        Model::Set => json!([]),
        Model::Counter => json!(0),
        Model::Bank => json!({ "x": 10, "y": 10, "z": 10 }),
        _ => unreachable!("{model} histories come from the simulated database"),
    }
}

impl Workload {
    fn choose_operation(&self, rng: &mut ChaCha8Rng, number: usize, state: &Value) -> (&'static str, Value) {
        let value = |rng: &mut ChaCha8Rng| {
            json!(if self.values == 0 { number as u64 } else { rng.random_range(0..self.values) })
        };
        let name = |rng: &mut ChaCha8Rng| ["x", "y", "z"][rng.random_range(0..3)];
        match (self.model, rng.random_range(0..4)) {
            (Model::Mutex, choice) => (["acquire", "release"][choice % 2], Value::Null),
            (Model::MultiRegister, choice) => {
                let steps = (0..=choice % 2).map(|_| {
                    if rng.random() { json!(["r", name(rng), null]) } else { json!(["w", name(rng), value(rng)]) }
                });
                ("txn", steps.collect())
            }
            // The size of a read grows with the set, so a long history has a lower proportion of reads.
            (Model::Set, _)
                if !rng.random_ratio(20, 20 + self.operations.max(30) as u32) && number + 1 < self.operations =>
            {
                ("add", json!(number))
            }
            (Model::Set, _) => ("read", Value::Null),
            (Model::Kv, 0 | 1) => ("get", Value::Null),
            (Model::Kv, _) => {
                (if rng.random_ratio(1, 5) { "put" } else { "append" }, json!(format!("{},", value(rng))))
            }
            (_, 0 | 1) => ("read", Value::Null),
            (Model::Counter, _) => ("add", json!(rng.random_range(-2..5))),
            (Model::Bank, _) => {
                ("transfer", json!({ "from": name(rng), "to": name(rng), "amount": rng.random_range(1..6) }))
            }
            (_, 2) => ("write", value(rng)),
            _ => ("cas", json!([if self.values == 0 { state.clone() } else { value(rng) }, value(rng)])),
        }
    }

    /// Passes the entries of the history for `seed` to `record`, in order.
    pub fn run(&self, seed: u64, mut record: impl FnMut(Value)) {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut objects: BTreeMap<usize, [Value; 2]> = BTreeMap::new();
        let mut clients: Vec<_> = (0..self.clients).map(|process| (process, None)).collect();
        let (mut started, mut finished) = (0, 0);
        while finished < self.operations {
            let (process, open) = &mut clients[rng.random_range(0..self.clients)];
            let mut write = |kind: &str, key: usize, f: &str, value: Value| {
                let value = if self.keys > 1 { json!([key, value]) } else { value };
                record(
                    json!({ "type": kind, "process": *process, "f": f, "value": value, "time": 1_000 * (started + finished) }),
                );
            };
            match open.take() {
                None if started < self.operations => {
                    let key = started * self.keys / self.operations;
                    let object = objects
                        .entry(key)
                        .or_insert_with(|| [build_initial_state(self.model), build_initial_state(self.model)]);
                    let (f, value) = self.choose_operation(rng, started, &object[0]);
                    write("invoke", key, f, value.clone());
                    (*open, started) = (Some((key, f, value, None)), started + 1);
                }
                None => {}
                Some((key, f, value, None)) => {
                    let [state, earlier] = objects.get_mut(&key).expect("it was made at the invocation");
                    let (has_crashed, is_stale) =
                        (rng.random_bool(self.crash_probability), rng.random_bool(self.stale_probability));
                    let mut end = (if has_crashed { "info" } else { "fail" }, value.clone());
                    if has_crashed && rng.random() {
                        // The request is lost.
                    } else if self.model == Model::Set && f == "add" && self.stale_probability == 0.0 {
                        state.as_array_mut().expect("a set is an array").push(value.clone());
                        end.0 = if has_crashed { "info" } else { "ok" };
                    } else if let Some((next, result)) =
                        apply_operation(self.model, if is_stale { earlier } else { state }, f, &value)
                    {
                        if next != *state && !(is_stale && next == *earlier) {
                            *earlier = std::mem::replace(state, next);
                        }
                        end = if has_crashed { end } else { ("ok", result) };
                    }
                    *open = Some((key, f, value, Some(end)));
                }
                Some((key, f, _, Some((kind, value)))) => {
                    write(kind, key, f, value);
                    *process += if kind == "info" { self.clients } else { 0 };
                    finished += 1;
                }
            }
        }
    }
}

/// Formats a JSON value as EDN, with keywords for names.
pub fn format_edn(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::String(text) if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase()) => {
            format!(":{text}")
        }
        Value::Array(items) => format!("[{}]", items.iter().map(format_edn).collect::<Vec<_>>().join(" ")),
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                fields
                    .iter()
                    .map(|(name, value)| format!(":{name} {}", format_edn(value)))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        other => other.to_string(),
    }
}
