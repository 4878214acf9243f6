//! Tests containers, sets, locks and registers with other operations against a brute-force search of all orders.

use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use splitvote_histories::{Consistency, History, Model, Settings, Verdict, analyze};
use std::collections::HashSet;

/// The elements of a collection, the holder of a lock once for each acquire, or the values of registers.
type State = Vec<i64>;

#[derive(Clone, Debug)]
struct Operation {
    process: usize,
    function: &'static str,
    input: Value,
    /// The result, or `None` if the outcome is unknown.
    output: Option<Value>,
    span: [usize; 2],
}

/// Applies `operation` to `state`, and returns its result. Returns `None` if it cannot succeed.
fn apply_operation(model: Model, state: &mut State, operation: &Operation) -> Option<Value> {
    let (input, owner) = (operation.input.as_i64(), operation.process as i64);
    let position = state.iter().position(|&element| Some(element) == input);
    let next = match model {
        Model::Stack => state.len().checked_sub(1),
        Model::MinPriorityQueue => state.iter().position_min(),
        Model::MaxPriorityQueue => state.iter().position_max(),
        _ => (!state.is_empty()).then_some(0),
    };
    let format_text = |state: &State| json!(state.iter().join(""));
    Some(match (model, operation.function) {
        (_, "enqueue" | "push") => (state.push(input?), Value::Null).1,
        (_, "dequeue" | "pop") => json!(next.map(|index| state.remove(index))),
        (_, "peek") => json!(next.map(|index| state[index])),
        (_, "add") => (state.extend(input.filter(|_| position.is_none())), json!(position.is_none())).1,
        (_, "remove") => json!(position.map(|index| state.remove(index)).is_some()),
        (_, "contains") => json!(position.is_some()),
        (Model::MutableSet, _) => json!(state.iter().sorted().collect_vec()),
        (Model::ReentrantMutex, "acquire") if state.first() == Some(&owner) => (state.push(owner), Value::Null).1,
        (_, "acquire") => state.is_empty().then(|| (state.push(owner), Value::Null).1)?,
        (_, "release") => state.pop_if(|holder| *holder == owner).map(|_| Value::Null)?,
        (Model::Kv, "get") => format_text(state),
        (Model::Kv, "cas") => {
            (format_text(state) == operation.input[0]).then(|| (*state = vec![1], operation.input.clone()).1)?
        }
        (Model::Kv, "delete") => (state.clear(), Value::Null).1,
        (Model::Kv, _) => (state.push(operation.input.as_str()?.parse().ok()?), Value::Null).1,
        (Model::IncRegister, function) => {
            let value = state.first().copied().unwrap_or(0) + i64::from(function == "inc");
            *state = vec![input.unwrap_or(value)];
            json!(state[0])
        }
        _ => {
            let key = operation.input[0].as_u64()? as usize;
            state.resize(2, 0);
            state[key] = operation.input[1].as_i64().unwrap_or(state[key]);
            json!([key, state[key]])
        }
    })
}

fn choose_operation(model: Model, rng: &mut ChaCha8Rng, value: i64) -> (&'static str, Value) {
    let choices: &[(&str, Value)] = match model {
        Model::Stack => &[
            ("push", json!(value)),
            ("push", json!(value)),
            ("pop", Value::Null),
            ("pop", Value::Null),
            ("peek", Value::Null),
        ],
        Model::MutableSet => &[
            ("add", json!(value % 3)),
            ("remove", json!(value % 3)),
            ("contains", json!(value % 3)),
            ("read", Value::Null),
        ],
        Model::OwnerAwareMutex | Model::ReentrantMutex => &[("acquire", Value::Null), ("release", Value::Null)],
        Model::Kv => &[
            ("get", Value::Null),
            ("append", json!((value % 2).to_string())),
            ("cas", json!(["0", "1"])),
            ("delete", Value::Null),
        ],
        Model::IncRegister => &[("inc", Value::Null), ("read", Value::Null), ("write", json!(value % 3))],
        Model::Register => {
            &[("read", json!([rng.random_range(0..2), null])), ("write", json!([rng.random_range(0..2), value + 1]))]
        }
        _ => &[
            ("enqueue", json!(value)),
            ("enqueue", json!(value)),
            ("dequeue", Value::Null),
            ("dequeue", Value::Null),
            ("peek", Value::Null),
        ],
    };
    choices.choose(rng).unwrap().clone()
}

/// Runs operations in one order, and gives them times that allow that order, except for a few that are shifted.
fn generate_operations(model: Model, rng: &mut ChaCha8Rng, mut state: State) -> Vec<Operation> {
    let (count, width) = (rng.random_range(3..13), rng.random_range(5..45));
    let (are_values_unique, crash_probability) = (rng.random_bool(0.8), *[0.0, 0.0, 0.2].choose(rng).unwrap());
    let mut operations = Vec::<Operation>::new();
    for index in 0..count {
        let value = if are_values_unique { index as i64 * 5 % 13 } else { rng.random_range(0..3) };
        let (function, input) = choose_operation(model, rng, value);
        let instant = 100 + 10 * index + if rng.random_bool(0.2) { rng.random_range(0..60) } else { 0 };
        let times = [instant - rng.random_range(1..width), instant + rng.random_range(1..width)];
        let span = [0, 1].map(|side| 100 * times[side] + index);
        let is_idle = |process: &usize| {
            let mut own = operations.iter().filter(|other| other.process == *process);
            own.all(|other| other.span[1] < span[0] && other.output.is_some() || span[1] < other.span[0])
        };
        let process = (rng.random_range(0..2)..).find(is_idle).unwrap();
        let mut operation = Operation { process, function, input, output: None, span };
        let has_crashed = rng.random_bool(crash_probability);
        let output = if has_crashed && rng.random() { None } else { apply_operation(model, &mut state, &operation) };
        operation.output = output.filter(|_| !has_crashed);
        operations.extend((has_crashed || operation.output.is_some()).then_some(operation));
    }
    operations
}

/// Returns whether the operations that are not in the bit mask `done` have a valid order from `state`.
fn has_valid_order(
    model: Model,
    operations: &[Operation],
    (done, state): (u32, State),
    visited: &mut HashSet<(u32, State)>,
) -> bool {
    let remaining = || operations.iter().enumerate().filter(|(index, _)| done & 1 << index == 0);
    let required = || remaining().map(|(_, operation)| operation).filter(|operation| operation.output.is_some());
    // Registers are checked for sequential consistency, which orders only the operations of one process.
    let precedes = |first: &Operation, second: &Operation| {
        first.span[1] < second.span[0] && (model != Model::Register || first.process == second.process)
    };
    required().next().is_none()
        || visited.insert((done, state.clone()))
            && remaining().filter(|(_, operation)| !required().any(|other| precedes(other, operation))).any(
                |(index, operation)| {
                    let mut state = state.clone();
                    let result = apply_operation(model, &mut state, operation);
                    result.is_some_and(|result| operation.output.as_ref().is_none_or(|output| *output == result))
                        && has_valid_order(model, operations, (done | 1 << index, state), visited)
                },
            )
}

fn format_history(operations: &[Operation]) -> String {
    let entries = operations.iter().flat_map(|operation| {
        let completion = operation.output.as_ref().map_or(("info", &operation.input), |output| ("ok", output));
        [("invoke", &operation.input), completion].into_iter().zip(operation.span).map(|((kind, value), time)| {
            (time, json!({ "type": kind, "process": operation.process, "f": operation.function, "value": value }))
        })
    });
    entries.sorted_by_key(|(time, _)| *time).map(|(_, entry)| format!("{entry}\n")).collect()
}

fn assert_verdicts_match_brute_force(model: Model, seed_count: u64) {
    let mut verdict_counts = [0; 2];
    for seed in 0..seed_count {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let is_collection =
            matches!(model, Model::FifoQueue | Model::Stack | Model::MaxPriorityQueue | Model::MutableSet);
        let initial = if is_collection && rng.random_bool(0.2) {
            vec![20, if model == Model::MutableSet { 1 } else { 21 }]
        } else {
            Vec::new()
        };
        let operations = generate_operations(model, rng, initial.clone());
        let text = format_history(&operations);
        let Ok(history) = History::parse(&text) else { continue };
        let is_register = model == Model::Register;
        let settings = Settings {
            model: Some(model),
            independent: Some(is_register),
            initial: if is_register {
                "0".parse().ok()
            } else {
                is_collection.then(|| json!(initial).to_string().parse().unwrap())
            },
            consistency: is_register.then_some(Consistency::Sequential),
            ..Settings::default()
        };
        let report = analyze(&history, &settings).unwrap();
        let is_valid = has_valid_order(model, &operations, (0, initial), &mut HashSet::new());
        // An `inc` may also return the old value, which the oracle does not try.
        let is_other_convention =
            report.notes.iter().any(|note| note.contains("the old value")) && report.anomalies.is_empty();
        assert!(
            is_valid == (report.verdict != Verdict::Invalid) || !is_valid && is_other_convention,
            "seed {seed}: {report:#?}\n{text}"
        );
        assert!(report.undecided.is_empty() && report.anomalies.iter().all(|anomaly| !anomaly.lines.is_empty()));
        verdict_counts[usize::from(is_valid)] += 1;
    }
    assert!(verdict_counts.iter().all(|&count| count > seed_count / 50), "{model}: {verdict_counts:?}");
}

#[test]
fn queues_and_stacks_match_brute_force() {
    [Model::FifoQueue, Model::Stack].into_iter().for_each(|model| assert_verdicts_match_brute_force(model, 15_000));
}

#[test]
fn priority_queues_match_brute_force() {
    [Model::MinPriorityQueue, Model::MaxPriorityQueue]
        .into_iter()
        .for_each(|model| assert_verdicts_match_brute_force(model, 6_000));
}

#[test]
fn sets_locks_and_registers_match_brute_force() {
    for model in [
        Model::MutableSet,
        Model::OwnerAwareMutex,
        Model::ReentrantMutex,
        Model::Kv,
        Model::IncRegister,
        Model::Register,
    ] {
        assert_verdicts_match_brute_force(model, 4_000);
    }
}
