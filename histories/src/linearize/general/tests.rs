//! Tests each inexact search on its own against the exact one, which the crate's other tests check against brute force.

use super::*;
use crate::linearize::counter_search::{CounterOp, CounterSearch};
use crate::linearize::local_search::{Access, LocalSearch, NO_VALUE};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Op {
    Read(u32),
    Write(u32),
    Cas(u32, u32),
    Add(u32),
}

/// A register with addition. `None` is its unknown state.
struct Accumulator {
    has_only_adds: bool,
}

impl Sequential for Accumulator {
    type State = Option<u32>;
    type Op = Op;

    fn initial(&self) -> Option<u32> {
        Some(0)
    }

    fn step(&self, &state: &Option<u32>, op: &Op) -> Option<Option<u32>> {
        match *op {
            Op::Read(old) => state.is_none_or(|value| value == old).then_some(Some(old)),
            Op::Cas(old, new) => state.is_none_or(|value| value == old).then_some(Some(new)),
            Op::Write(new) => Some(Some(new)),
            Op::Add(amount) => Some(state.map(|value| (value + amount).min(200))),
        }
    }

    fn is_read_only(&self, op: &Op) -> bool {
        matches!(op, Op::Read(_))
    }

    fn is_dead_end(&self, state: &Option<u32>, op: &Op) -> bool {
        self.has_only_adds && matches!(*op, Op::Read(seen) if *state > Some(seen))
    }

    fn build_unknown_state(&self) -> Option<Option<u32>> {
        Some(None)
    }
}

/// Generates a history in which some reads are wrong. Its other calls are of the `kinds` 0 (add), 1 (write) and 2 (cas).
fn generate_history(seed: u64, kinds: std::ops::Range<u32>) -> Vec<Call<Op>> {
    let (rng, mut value) = (&mut SmallRng::seed_from_u64(seed), 0u32);
    let (call_count, duration) = (rng.random_range(2..30), rng.random_range(2..20));
    let calls = (0..call_count).map(|number| {
        let (amount, is_wrong) = (rng.random_range(1..4u32), rng.random_bool(0.12));
        let op = match rng.random_range(kinds.clone()) {
            _ if rng.random() => Op::Read(if is_wrong { (value + amount).saturating_sub(3) } else { value }),
            0 => Op::Add(amount),
            1 => Op::Write(amount),
            _ => Op::Cas(value, amount),
        };
        let is_acknowledged = matches!(op, Op::Read(_)) || rng.random_bool(0.85);
        if is_acknowledged || rng.random() {
            value = Accumulator { has_only_adds: false }.step(&Some(value), &op).flatten().unwrap_or(value);
        }
        let [before, after] = [(); 2].map(|()| rng.random_range(0..duration));
        Call { op, invoked: 20 + 4 * number - before, returned: is_acknowledged.then_some(20 + 4 * number + after) }
    });
    let mut calls: Vec<_> = calls.collect();
    calls.sort_by_key(|call| call.invoked);
    calls
}

/// Returns the return time of the first call that has no order, if there is one.
fn find_violation_time(model: &Accumulator, calls: &[Call<Op>]) -> Option<u64> {
    match Search::new(model, calls).continue_search([u64::MAX / 2, 0], u32::MAX, &Limits::default()) {
        Ok(Some(Decision::Violated(violation))) => calls[violation.culprit].returned,
        _ => None,
    }
}

#[test]
fn windows_refute_most_invalid_histories_and_no_valid_prefix() {
    let (mut invalid_count, mut refuted_count) = (0, 0);
    for seed in 0..3_000 {
        let model = Accumulator { has_only_adds: seed % 3 == 0 };
        let calls = generate_history(seed, [0..1, 0..3, 1..3][seed as usize % 3].clone());
        let (violation_time, mut index) = (find_violation_time(&model, &calls), CallIndex::new(&model, &calls));
        let (mut windows, step_count) = (WindowSearch::new(&index).unwrap(), index.step_count());
        let near_refutation = windows.refute_near_step(&mut index, seed as u32 % (step_count + 1), step_count, 100_000);
        let refutations = [near_refutation, windows.continue_scan(&mut index, 0..step_count, 1_000_000)];
        invalid_count += usize::from(violation_time.is_some());
        refuted_count += usize::from(refutations.iter().any(Option::is_some));
        for refutation in refutations.into_iter().flatten() {
            assert!(violation_time.is_some() && violation_time <= calls[refutation.culprit].returned, "seed {seed}");
        }
    }
    assert!(invalid_count > 700 && 10 * refuted_count > 8 * invalid_count, "{refuted_count} of {invalid_count}");
}

#[test]
fn the_beam_nearly_always_finds_an_order_up_to_the_first_violation() {
    let mut found_count = 0;
    for seed in 0..2_000 {
        let model = Accumulator { has_only_adds: seed % 3 == 0 };
        let calls = generate_history(seed, [0..1, 0..3, 1..3][seed as usize % 3].clone());
        let (until, mut index) =
            (find_violation_time(&model, &calls).unwrap_or(u64::MAX), CallIndex::new(&model, &calls));
        let end_step = (0..).find(|&step| index.get_return_time(step) >= until).unwrap();
        let mut beam = Beam::new(&mut index, seed % 2 == 0);
        while beam.get_furthest_step() < end_step && index.transitions.work < 100_000 {
            beam.expand_level(&mut index, end_step);
        }
        let until = index.get_return_time(beam.get_furthest_step());
        assert!(is_linearization(&model, &calls, &beam.reconstruct_order(&mut index), until), "seed {seed}");
        found_count += usize::from(beam.get_furthest_step() >= end_step);
    }
    assert!(found_count > 1_950, "{found_count}");
}

#[test]
fn the_model_searches_find_valid_orders_for_most_prefixes() {
    let (model, mut found_counts) = (Accumulator { has_only_adds: false }, [0, 0]);
    for seed in 0..2_000 {
        let is_counter = seed % 2 == 0;
        let calls = generate_history(seed, if is_counter { 0..1 } else { 1..3 });
        let until = find_violation_time(&model, &calls).unwrap_or(u64::MAX);
        let order = if is_counter {
            let calls = calls.iter().map(|call| match call.op {
                Op::Add(amount) => call.with_op(CounterOp::Add(amount.into())),
                Op::Read(value) | Op::Write(value) | Op::Cas(value, _) => call.with_op(CounterOp::Read(value.into())),
            });
            CounterSearch::new(&calls.collect::<Vec<_>>(), until).and_then(|mut search| search.continue_search(20_000))
        } else {
            let calls = calls.iter().map(|call| {
                let (read, write) = match call.op {
                    Op::Read(old) => (old, NO_VALUE),
                    Op::Cas(old, new) => (old, new),
                    Op::Write(new) | Op::Add(new) => (NO_VALUE, new),
                };
                call.with_op([Access { register: 0, read, write }].into())
            });
            LocalSearch::new(calls.collect(), &[0], None, until).continue_search(200_000)
        };
        assert!(order.iter().all(|order| is_linearization(&model, &calls, order, until)), "seed {seed}");
        found_counts[usize::from(is_counter)] += usize::from(order.is_some());
    }
    assert!(found_counts.iter().all(|&count| count > 900), "{found_counts:?}");
}

#[test]
fn the_portfolio_agrees_with_the_exact_search() {
    let model = Accumulator { has_only_adds: false };
    for seed in 0..1_000 {
        let calls = generate_history(seed, 0..3);
        let decision = run_portfolio(&model, &calls, &mut Search::new(&model, &calls), &(), &Limits::default());
        let actual = match verify_decision(&model, &calls, decision) {
            Decision::Violated(violation) => calls[violation.culprit].returned,
            decision => (assert!(matches!(decision, Decision::Linearizable(_))), None).1,
        };
        assert_eq!(actual, find_violation_time(&model, &calls), "seed {seed}");
    }
}
