//! Tests the general search and the register search against a brute-force oracle, on seeded random histories.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use splitvote_histories::Limits;
use splitvote_histories::linearize::register::{self, Op, Register};
use splitvote_histories::linearize::{self, Call, Decision, Sequential};
use std::collections::HashSet;

/// Returns whether some order that respects real time is valid, by trying all orders.
fn has_order(calls: &[Call<Op>]) -> bool {
    let (mut seen, mut pending) = (HashSet::new(), vec![(0u64, 0)]);
    while let Some((placed, value)) = pending.pop() {
        let left = || (0..calls.len()).filter(move |number| placed & 1 << number == 0);
        let Some(deadline) = left().filter_map(|number| calls[number].returned).min() else { return true };
        let steps = left().filter(|&number| calls[number].invoked <= deadline);
        let next = steps.filter_map(|number| Some((placed | 1 << number, Register.step(&value, &calls[number].op)?)));
        pending.extend(next.filter(|next| seen.insert(*next)));
    }
    false
}

/// Returns the history as it was just before the time `until`.
fn truncate_history(calls: &[Call<Op>], until: u64) -> Vec<Call<Op>> {
    let begun = calls.iter().filter(|call| call.invoked < until);
    begun.map(|call| Call { returned: call.returned.filter(|&time| time < until), ..*call }).collect()
}

struct GeneratorConfig {
    calls: usize,
    /// The duration of a call. One call starts about every four ticks.
    duration: u64,
    /// The number of distinct values. With 0, nearly every written value is unique.
    values: u32,
    crash_probability: f64,
    wrong_result_probability: f64,
}

/// Generates a register history in which some calls report an incorrect value.
fn generate_history(rng: &mut ChaCha8Rng, shape: &GeneratorConfig) -> Vec<Call<Op>> {
    let (mut calls, mut value, mut newest) = (Vec::new(), 0, 0u32);
    for moment in (0..shape.calls as u64).map(|number| shape.duration + 4 * number) {
        let recent = |rng: &mut ChaCha8Rng, newest: u32| match shape.values {
            0 => newest.saturating_sub(rng.random_range(0..4)) + u32::from(rng.random_bool(0.3)),
            values => rng.random_range(0..values),
        };
        let found = if rng.random_bool(shape.wrong_result_probability) { recent(rng, newest) } else { value };
        let new = if shape.values == 0 && rng.random_bool(0.98) { newest + 1 } else { recent(rng, newest) };
        let op = [Op::Read(found), Op::Read(found), Op::Write(new), Op::Cas(found, new)][rng.random_range(0..4)];
        newest = newest.max(op.get_written_value().unwrap_or(0));
        let has_crashed = rng.random_bool(shape.crash_probability);
        if !has_crashed || rng.random_bool(0.6) {
            value = op.get_written_value().unwrap_or(value);
        }
        let [before, after] = [(); 2].map(|()| rng.random_range(0..=shape.duration / 2));
        calls.push(Call { op, invoked: moment - before, returned: (!has_crashed).then_some(moment + after) });
    }
    calls
}

#[test]
fn verdicts_and_longest_prefixes_equal_the_oracles() {
    let mut verdicts = [0, 0];
    for seed in 0..30_000 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let calls = rng.random_range(1..[12, 24, 48][seed as usize % 3]);
        let crashes = [0.0, 0.1, 0.3][rng.random_range(0..if calls > 24 { 2 } else { 3 })];
        let shape = GeneratorConfig {
            calls,
            duration: rng.random_range(2..50),
            values: [0, 0, 2, 3, 5][rng.random_range(0..5)],
            crash_probability: crashes,
            wrong_result_probability: 0.2,
        };
        let mut calls = generate_history(rng, &shape);
        // Even seeds get distinct times, which make the longest prefix unique. Odd seeds keep their ties.
        if seed % 2 == 0 {
            for (call, number) in calls.iter_mut().zip(0..) {
                (call.invoked, call.returned) =
                    (call.invoked * 200 + number, call.returned.map(|time| time * 200 + 100 + number));
            }
        }
        let is_linearizable = has_order(&calls);
        verdicts[usize::from(is_linearizable)] += 1;
        for decision in
            [register::check(&calls, &Limits::default()), linearize::check(&Register, &calls, &Limits::default())]
        {
            match decision {
                Decision::Linearizable(_) => assert!(is_linearizable, "seed {seed}"),
                Decision::Unknown(stop) => panic!("seed {seed}: {stop}"),
                Decision::Violated(violation) => {
                    let end = calls[violation.culprit].returned.unwrap();
                    assert!(!is_linearizable && violation.witness.contains(&violation.culprit), "seed {seed}");
                    assert!(
                        !has_order(&truncate_history(&calls, end + 1)) && has_order(&truncate_history(&calls, end)),
                        "seed {seed}"
                    );
                }
            }
        }
    }
    assert!(verdicts.iter().all(|&count| count > 6_000), "{verdicts:?}");
}

/// The histories are long enough for the beam to rewind, and for windows that start after the first step.
#[test]
fn the_register_search_agrees_with_the_general_one_on_long_histories() {
    let mut verdicts = [0, 0];
    for seed in 0..600 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let shape = GeneratorConfig {
            calls: 400,
            duration: rng.random_range(8..50),
            values: rng.random_range(2..9),
            crash_probability: 0.01,
            wrong_result_probability: 0.012,
        };
        let calls = generate_history(rng, &shape);
        let [ours, general] =
            [register::check(&calls, &Limits::default()), linearize::check(&Register, &calls, &Limits::default())].map(
                |decision| match decision {
                    Decision::Linearizable(_) => None,
                    Decision::Violated(violation) => calls[violation.culprit].returned,
                    Decision::Unknown(stop) => panic!("seed {seed}: {stop}"),
                },
            );
        assert_eq!(ours.is_some(), general.is_some(), "seed {seed}");
        verdicts[usize::from(ours.is_some())] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 120), "{verdicts:?}");
}

#[test]
fn correct_histories_are_linearizable_at_any_concurrency() {
    for (seed, duration) in (0..).zip([40, 200, 600, 3_000]) {
        let shape = GeneratorConfig {
            calls: 2_000,
            duration,
            values: 4,
            crash_probability: 0.02,
            wrong_result_probability: 0.0,
        };
        let calls = generate_history(&mut ChaCha8Rng::seed_from_u64(seed), &shape);
        assert!(matches!(register::check(&calls, &Limits::default()), Decision::Linearizable(_)), "{duration}");
    }
}
