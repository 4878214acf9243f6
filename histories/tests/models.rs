//! Tests each model's checker against a brute-force implementation of its definition, on simulated histories.

use crate::support::{Workload, apply_operation, build_initial_state};
#[allow(dead_code)]
use serde_json::Value;
use splitvote_histories::{Consistency, History, Model, Report, Settings, Verdict, analyze};
use std::collections::{HashMap, HashSet};

/// An operation that did not fail. `returned` is past the end of the history if the operation was not acknowledged.
struct Op {
    f: String,
    input: Value,
    output: Value,
    invoked: usize,
    returned: usize,
}

const NEVER: usize = usize::MAX;

fn simulate_history(model: Model, seed: u64, keys: usize) -> (History, Vec<Op>) {
    let values = if model == Model::Set { 0 } else { [0, 3][seed as usize % 2] };
    let workload = Workload {
        model,
        operations: 12 * keys,
        clients: 2 + seed as usize % 3,
        keys,
        values,
        crash_probability: 0.1,
        stale_probability: 0.25,
    };
    let mut entries = Vec::new();
    workload.run(seed, |entry| entries.push(entry));
    let (mut open, mut ops) = (HashMap::new(), Vec::new());
    for (time, entry) in entries.iter().enumerate() {
        match (open.remove(&entry["process"]), entry["type"].as_str().unwrap()) {
            (None, _) => drop(open.insert(entry["process"].clone(), time)),
            (_, "fail") => {}
            (Some(invoked), kind) => ops.push(Op {
                f: entry["f"].as_str().unwrap().into(),
                input: entries[invoked]["value"].clone(),
                output: entry["value"].clone(),
                invoked,
                returned: if kind == "ok" { time } else { NEVER },
            }),
        }
    }
    (History::parse(Value::from(entries).to_string()).unwrap(), ops)
}

fn check_history(history: &History, model: Model, consistency: Option<Consistency>) -> Report {
    analyze(history, &Settings { model: Some(model), consistency, ..Settings::default() }).unwrap()
}

fn is_linearizable(model: Model, ops: &[Op]) -> bool {
    let unordered = |value: &Value| value.as_array().map(|items| items.iter().cloned().collect::<HashSet<_>>());
    let (mut seen, mut pending) = (HashSet::new(), vec![(0u32, build_initial_state(model))]);
    while let Some((placed, state)) = pending.pop() {
        let left = || ops.iter().enumerate().filter(move |(number, _)| placed & 1 << number == 0);
        let deadline = left().map(|(_, op)| op.returned).min().unwrap_or(NEVER);
        if deadline == NEVER {
            return true;
        }
        for (number, op) in left().filter(|(_, op)| op.invoked < deadline) {
            let Some((mut next, result)) = apply_operation(model, &state, &op.f, &op.input) else { continue };
            if model == Model::Set {
                next.as_array_mut().unwrap().sort_by_key(Value::as_u64);
            }
            let fits = op.returned == NEVER
                || result == op.output
                || model == Model::Set && unordered(&result) == unordered(&op.output);
            pending.extend(Some((placed | 1 << number, next)).filter(|next| fits && seen.insert(next.clone())));
        }
    }
    false
}

/// Runs `is_valid` on many histories, and asserts that both results are common.
fn assert_on_many_histories(model: Model, is_valid: impl Fn(&History, &[Op]) -> Option<bool>) {
    let answers =
        (0..1_500).map(|seed| simulate_history(model, seed, 1)).filter_map(|(history, ops)| is_valid(&history, &ops));
    let (valid, invalid): (Vec<_>, Vec<_>) = answers.partition(|&is_valid| is_valid);
    assert!(valid.len() > 100 && invalid.len() > 100, "{model}: {} valid, {} invalid", valid.len(), invalid.len());
}

fn get_decided_verdict(report: &Report) -> Option<bool> {
    assert!(report.anomalies.iter().all(|anomaly| !anomaly.lines.is_empty() && !anomaly.explanation.is_empty()));
    (report.verdict != Verdict::Unknown).then_some(report.verdict == Verdict::Valid)
}

#[test]
fn linearizability_matches_brute_force_search() {
    for model in [Model::Register, Model::MultiRegister, Model::Kv, Model::Mutex, Model::Set, Model::Counter] {
        assert_on_many_histories(model, |history, ops| {
            let is_valid = get_decided_verdict(&check_history(history, model, Some(Consistency::Linearizable)))?;
            assert_eq!(is_valid, is_linearizable(model, ops), "{history:?}");
            Some(is_valid)
        });
    }
}

fn iter_reads(ops: &[Op]) -> impl Iterator<Item = &Op> + Clone {
    ops.iter().filter(|op| op.f == "read" && op.returned != NEVER)
}

#[test]
fn a_sets_lost_and_stale_elements_follow_their_definitions() {
    assert_on_many_histories(Model::Set, |history, ops| {
        let (mut lost, mut stale) = (0, 0);
        for add in ops.iter().filter(|op| op.f == "add") {
            let has = |read: &&Op| read.output.as_array().unwrap().contains(&add.input);
            let known = iter_reads(ops).filter(has).chain([add]).map(|op| op.returned).min().unwrap();
            let misses = iter_reads(ops).filter(|read| read.invoked > known && !has(read));
            let comes_back = |miss: &Op| iter_reads(ops).any(|read| read.invoked > miss.invoked && has(&read));
            if !misses.clone().all(comes_back) { lost += 1 } else { stale += usize::from(misses.count() > 0) }
        }
        let report = check_history(history, Model::Set, None);
        assert_eq!(report.set.map(|counts| (counts.lost, counts.stale)), Some((lost, stale)), "{history:?}");
        get_decided_verdict(&report).inspect(|&is_valid| assert_eq!(is_valid, lost == 0))
    });
}

#[test]
fn a_counters_read_is_valid_if_a_subset_of_the_adds_gives_it() {
    assert_on_many_histories(Model::Counter, |history, ops| {
        let is_valid = iter_reads(ops).all(|read| {
            let mut sums = vec![0];
            for add in ops.iter().filter(|op| op.f == "add" && op.invoked < read.returned) {
                let with: Vec<_> = sums.iter().map(|sum| sum + add.input.as_i64().unwrap()).collect();
                sums = if add.returned < read.invoked { with } else { [sums, with].concat() };
            }
            sums.contains(&read.output.as_i64().unwrap())
        });
        get_decided_verdict(&check_history(history, Model::Counter, None))
            .inspect(|&ours| assert_eq!(ours, is_valid, "{history:?}"))
    });
}

#[test]
fn a_bank_is_valid_when_its_totals_agree_and_no_balance_is_negative() {
    let mut verdicts = [0, 0];
    for code in 0..4i64.pow(6) {
        let reads = [0, 2, 4].map(|first| [first, first + 1].map(|index| code / 4i64.pow(index) % 4 - 1));
        let text: String =
            reads.iter().map(|[a, b]| format!("0 :invoke :read nil\n0 :ok :read {{0 {a}, 1 {b}}}\n")).collect();
        let text = format!("0 :invoke :transfer {{}}\n0 :ok :transfer {{}}\n{text}");
        let is_valid = reads.iter().all(|[a, b]| a + b == reads[0][0] + reads[0][1] && a.min(b) >= &0);
        assert_eq!(
            get_decided_verdict(&check_history(&History::parse(text).unwrap(), Model::Bank, None)),
            Some(is_valid),
            "{reads:?}"
        );
        verdicts[usize::from(is_valid)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 40), "{verdicts:?}");
}

#[test]
fn the_model_and_keying_are_inferred_and_each_key_is_checked_alone() {
    for model in
        [Model::Register, Model::MultiRegister, Model::Kv, Model::Mutex, Model::Set, Model::Counter, Model::Bank]
    {
        for (seed, keys) in (0..40).zip([1, 6].into_iter().cycle()) {
            let (history, ops) = simulate_history(model, seed, keys);
            if keys == 1
                && (ops.iter().all(|op| op.f == "read" || op.f == "get")
                    || iter_reads(&ops).next().is_none() && ops.iter().any(|op| op.f == "add"))
            {
                continue;
            }
            let report = analyze(&history, &Settings::default()).unwrap();
            if report.model == Model::RwRegister && keys == 1 {
                assert_eq!(report.verdict != Verdict::Invalid, is_linearizable(model, &ops), "{history:?}");
                continue;
            }
            assert_eq!((report.model, report.independent, report.keys), (model, keys > 1, keys), "{history:?}");
            if keys > 1 && report.linearizability {
                let of_key = |key: usize| {
                    let own = ops.iter().filter(|op| op.input[0] == key);
                    own.map(|op| Op {
                        f: op.f.clone(),
                        input: op.input[1].clone(),
                        output: op.output[1].clone(),
                        ..*op
                    })
                    .collect::<Vec<_>>()
                };
                let bad: Vec<_> = (0..keys)
                    .filter(|&key| !is_linearizable(model, &of_key(key)))
                    .map(|key| Some(key.to_string()))
                    .collect();
                assert_eq!(report.anomalies.into_iter().map(|anomaly| anomaly.key).collect::<Vec<_>>(), bad);
            }
        }
    }
}

#[test]
fn an_eventual_counter_accepts_exactly_the_final_reads_that_some_subset_of_its_adds_gives() {
    use rand::{RngExt, SeedableRng};
    let mut verdict_counts = [0, 0];
    for seed in 0..500 {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
        let (mut text, mut sums) = (String::new(), HashSet::from([0]));
        let mut append_operation = |process: usize, outcome: &str, fields: String| {
            text += &format!(
                "{{:type :invoke, :process {process}, {fields}}}\n{{:type :{outcome}, :process {process}, {fields}}}\n"
            );
        };
        for process in 0..6 {
            let (amount, outcome) =
                (rng.random_range(-5..5), ["ok", "info", "fail"][rng.random_range(0..3).min(process)]);
            append_operation(process, outcome, format!(":f :add, :value {amount}"));
            append_operation(9, "ok", ":f :read, :value 99".into());
            let applied = sums.iter().map(|sum| sum + amount).filter(|_| outcome != "fail");
            sums = applied.chain(sums.iter().copied().filter(|_| outcome != "ok")).collect();
        }
        let seen: i64 = rng.random_range(-6..4);
        append_operation(9, "ok", format!(":f :read, :value {seen}, :final? true"));
        let check = |text: &str| check_history(&History::parse(text).unwrap(), Model::PnCounter, None).verdict;
        assert_eq!(check(&text), if sums.contains(&seen) { Verdict::Valid } else { Verdict::Invalid }, "{text}");
        assert_eq!(check(&text.replace(":final? true", ":final? false")), Verdict::Unknown);
        verdict_counts[usize::from(sums.contains(&seen))] += 1;
    }
    assert!(verdict_counts.iter().all(|&count| count > 50), "{verdict_counts:?}");
}
