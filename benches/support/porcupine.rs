//! The baseline for register histories: `serde_json` and the `porcupine-rs` crate, with keys checked in parallel. It
//! accepts only what the simulation writes, which is JSON lines without indeterminate operations.

use porcupine_rs::{Model, Operation, check_operations};
use rayon::prelude::*;
use serde_json::Value;
use std::collections::HashMap;

#[derive(serde::Deserialize)]
struct Entry<'a> {
    r#type: &'a str,
    f: &'a str,
    process: u64,
    value: Value,
}

#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    type State = Option<i64>;
    /// An operation as `(observed_value, next_value)`: the value that it observes, if any, and the register's value
    /// afterwards.
    type Op = (Option<Option<i64>>, Option<i64>);
    type Metadata = ();

    fn init() -> Option<i64> {
        None
    }

    fn step(state: &Option<i64>, &(finds, leaves): &Self::Op) -> (bool, Option<i64>) {
        (finds.is_none_or(|found| found == *state), leaves)
    }
}

pub fn is_linearizable(text: &str, is_keyed: bool) -> bool {
    let (mut invoked, mut keys) = (HashMap::new(), HashMap::<_, Vec<Operation<Register>>>::new());
    for (line, now) in text.lines().zip(0..) {
        let entry: Entry = serde_json::from_str(line).expect("the simulation writes JSON lines");
        let call_time = invoked.insert(entry.process, now);
        if let ("ok", Some(call_time)) = (entry.r#type, call_time) {
            let (key, value) = if is_keyed { (entry.value[0].as_i64(), &entry.value[1]) } else { (None, &entry.value) };
            let op = match entry.f {
                "read" => (Some(value.as_i64()), value.as_i64()),
                "cas" => (Some(value[0].as_i64()), value[1].as_i64()),
                _ => (None, value.as_i64()),
            };
            keys.entry(key).or_default().push(Operation {
                client_id: None,
                call_time,
                return_time: now,
                op,
                metadata: None,
            });
        }
    }
    keys.par_iter().all(|(_, operations)| check_operations(operations))
}
