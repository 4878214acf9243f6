//! Tests every isolation level against a brute-force search of all orders.

use crate::isolation_oracle::{KEYS, check_by_brute_force, list_writes};
use crate::simulated_database;
use crate::simulated_database::{GeneratorConfig, Isolation, Step, Transaction};
use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use splitvote_histories::{Consistency, Error, History, Model, Report, Settings, Verdict, analyze};
use std::collections::BTreeMap;
use strum::VariantNames;

fn list_levels() -> Vec<Consistency> {
    let names = Consistency::VARIANTS.iter().filter(|name| !["linearizable", "sequential", "all"].contains(name));
    names.map(|name| name.parse().unwrap()).collect()
}

fn check_history(text: &str, model: Option<Model>, level: Consistency) -> Result<Report, Error> {
    analyze(&History::parse(text)?, &Settings { model, consistency: Some(level), ..Settings::default() })
}

/// Corrupts some reads at random.
fn corrupt_reads(all: &mut [Transaction], rng: &mut impl RngExt) {
    let (everyone, share) = (all.to_vec(), *[0.0, 0.1, 0.3].choose(rng).unwrap());
    for step in all.iter_mut().flat_map(|item| &mut item.steps) {
        if let Step::Read(key, seen) = step
            && rng.random_bool(share)
        {
            let other = list_writes(&everyone.choose(rng).unwrap().steps, *key);
            match rng.random_range(0..12) {
                0 => seen.push(rng.random_range(1..4)),
                1 => seen.reverse(),
                2..=4 => seen.extend(other.into_iter().filter(|value| !seen.contains(value)).collect_vec()),
                5 => *seen = other,
                _ => seen.truncate(rng.random_range(0..=seen.len())),
            }
        }
    }
}

/// Returns whether some key has both a write that did not fail and an acknowledged read.
fn has_evidence(transactions: &[Transaction]) -> bool {
    let steps =
        transactions.iter().flat_map(|transaction| transaction.steps.iter().map(|step| (transaction.outcome, step)));
    steps.clone().cartesian_product(steps).any(|pair| {
        matches!(pair, (("ok", Step::Read(read_key, _)), (outcome, Step::Write(key, _))) if key == read_key && outcome != "fail")
    })
}

#[test]
fn the_verdict_at_every_level_matches_brute_force_search() {
    let (mut verdicts, mut kinds) = (BTreeMap::<_, [usize; 2]>::new(), BTreeMap::<_, usize>::new());
    for seed in 0..8_000 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let isolation = *[Isolation::Stale, Isolation::Snapshot, Isolation::Committed].choose(rng).unwrap();
        let (are_lists, transactions, clients) = (rng.random(), rng.random_range(2..=6), rng.random_range(1..=5));
        let mut all = simulated_database::simulate_transactions(
            GeneratorConfig {
                isolation,
                transactions,
                clients,
                keys: rng.random_range(2..=KEYS),
                failure_probability: 0.1,
            },
            seed,
        );
        corrupt_reads(&mut all, rng);
        let (text, model) = (
            simulated_database::format_history(&all, are_lists),
            Some(if are_lists { Model::ListAppend } else { Model::RwRegister }),
        );
        let truth = list_levels().into_iter().map(|level| {
            (level, if check_by_brute_force(&all, level, are_lists) { Verdict::Valid } else { Verdict::Invalid })
        });
        let truth = BTreeMap::from_iter(truth);
        if !has_evidence(&all) {
            for (&level, &verdict) in &truth {
                let expected = if verdict == Verdict::Valid { Verdict::Unknown } else { verdict };
                assert_eq!(
                    check_history(&text, model, level).unwrap().verdict,
                    expected,
                    "seed {seed}, {level}\n{text}"
                );
            }
            continue;
        }
        let levels = check_history(&text, model, Consistency::All).unwrap().levels;
        assert!(
            levels.len() == 15 && levels.iter().all(|(level, verdict)| truth[level] == *verdict),
            "seed {seed}: {levels:?}, {truth:?}\n{text}"
        );
        for &level in truth.keys() {
            let report = check_history(&text, model, level).unwrap();
            let is_true = report.verdict == truth[&level]
                && report.levels.iter().all(|(level, verdict)| truth[level] == *verdict);
            assert!(is_true, "seed {seed}, {level}: {report:#?}\n{text}");
            for anomaly in &report.anomalies {
                assert!(
                    (anomaly.rules_out.contains(&level) || !levels.contains_key(&level))
                        && anomaly.rules_out.iter().all(|item| truth[item] == Verdict::Invalid)
                );
                assert!(
                    anomaly.cycle.iter().circular_tuple_windows().all(|(item, next)| item.to == next.from),
                    "{anomaly:#?}"
                );
                *kinds.entry(anomaly.kind.to_string()).or_default() += 1;
            }
            verdicts.entry((level, are_lists)).or_default()[usize::from(report.verdict == Verdict::Valid)] += 1;
        }
    }
    assert!(verdicts.values().flatten().all(|&count| count > 30), "{verdicts:?}");
    assert!(kinds.len() >= 20, "{kinds:?}");
}

/// Returns `transactions` with each choice of a write for each read, among those whose values are equal modulo `modulus`.
fn list_source_assignments(transactions: &[Transaction], modulus: i64) -> impl Iterator<Item = Vec<Transaction>> {
    let steps = transactions.iter().flat_map(|item| item.steps.iter().map(move |step| (item.outcome, step)));
    let choices = steps.map(|(outcome, step)| match step {
        Step::Read(key, seen) if outcome == "ok" => {
            let values = transactions.iter().flat_map(|item| list_writes(&item.steps, *key)).chain([0]);
            let values = values.filter(|value| value % modulus == seen.last().unwrap_or(&0) % modulus);
            let reads = values.map(|value| Step::Read(*key, vec![value])).collect_vec();
            if reads.is_empty() { vec![step.clone()] } else { reads }
        }
        _ => vec![step.clone()],
    });
    choices.multi_cartesian_product().map(|steps| {
        let mut steps = steps.into_iter();
        let take_steps =
            |item: &Transaction| Transaction { steps: steps.by_ref().take(item.steps.len()).collect(), ..*item };
        transactions.iter().map(take_steps).collect()
    })
}

#[test]
fn with_repeated_values_a_level_holds_if_it_does_for_some_choice_of_sources() {
    let (mut verdicts, mut remark_count) = (BTreeMap::<_, [usize; 2]>::new(), 0);
    for seed in 0..1_500 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let isolation = *[Isolation::Stale, Isolation::Snapshot, Isolation::Committed].choose(rng).unwrap();
        let (transactions, clients, modulus) =
            (rng.random_range(3..=7), rng.random_range(1..=3), rng.random_range(2..4));
        let shape = GeneratorConfig { isolation, transactions, clients, keys: 3, failure_probability: 0.08 };
        let mut all = simulated_database::simulate_transactions(shape, seed);
        for step in all.iter_mut().flat_map(|item| &mut item.steps) {
            if let Step::Read(_, seen) = step
                && rng.random_bool(0.35)
            {
                *seen = vec![rng.random_range(0..modulus)];
            }
        }
        let assignments = list_source_assignments(&all, modulus).take(25).collect_vec();
        if assignments.len() == 25 || !has_evidence(&all) {
            continue;
        }
        let histories =
            assignments.iter().map(|unique| History::parse(simulated_database::format_history(unique, false)).unwrap());
        let histories = histories.collect_vec();
        for step in all.iter_mut().flat_map(|item| &mut item.steps) {
            match step {
                Step::Write(_, value) => *value %= modulus,
                Step::Read(_, seen) => *seen = vec![seen.last().unwrap_or(&0) % modulus],
            }
        }
        let repeated = History::parse(simulated_database::format_history(&all, false)).unwrap();
        let check = |history: &History, level| {
            let (model, initial) = (Some(Model::RwRegister), Some(splitvote_histories::Value::Int(0)));
            analyze(history, &Settings { model, initial, consistency: Some(level), ..Settings::default() }).unwrap()
        };
        let all_levels = check(&repeated, Consistency::All).levels;
        for level in list_levels() {
            let is_valid = histories.iter().any(|unique| check(unique, level).verdict == Verdict::Valid);
            let (expected, report) =
                (if is_valid { Verdict::Valid } else { Verdict::Invalid }, check(&repeated, level));
            let actual = [report.verdict, *all_levels.get(&level).unwrap_or(&expected)];
            assert_eq!(actual, [expected; 2], "seed {seed}, {level}\n{}", repeated.text());
            verdicts.entry(level).or_default()[usize::from(is_valid)] += 1;
            remark_count += report.anomalies.iter().filter(|item| item.explanation.contains("repeated value")).count();
        }
    }
    assert!(verdicts.values().flatten().all(|&count| count > 10) && remark_count > 150, "{remark_count}, {verdicts:?}");
}

/// These histories are long enough for the search to revise choices that others depend on.
#[test]
fn with_repeated_values_strict_serializability_equals_linearizability() {
    let mut verdicts = [0, 0];
    for seed in 0..1_500 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (isolation, clients) = (Isolation::Strict, rng.random_range(2..8));
        let shape = GeneratorConfig { isolation, transactions: 25, clients, keys: 3, failure_probability: 0.03 };
        let mut all = simulated_database::simulate_transactions(shape, seed);
        for step in all.iter_mut().flat_map(|item| &mut item.steps) {
            match step {
                Step::Write(_, value) => *value %= 3,
                Step::Read(_, seen) => {
                    seen.iter_mut().for_each(|value| *value = (*value + i64::from(rng.random_bool(0.04))) % 3)
                }
            }
        }
        let text = simulated_database::format_history(&all, false);
        let expected = check_history(&text, Some(Model::MultiRegister), Consistency::Linearizable).unwrap().verdict;
        assert_eq!(
            check_history(&text, None, Consistency::StrictSerializable).unwrap().verdict,
            expected,
            "seed {seed}"
        );
        verdicts[usize::from(expected == Verdict::Valid)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 300), "{verdicts:?}");
}

#[test]
fn a_file_that_lists_one_session_after_another_is_decided_at_every_level() {
    let shape = GeneratorConfig {
        isolation: Isolation::Strict,
        transactions: 5_000,
        clients: 10,
        keys: 50,
        failure_probability: 0.0,
    };
    let mut all = simulated_database::simulate_transactions(shape, 3);
    all.sort_by_key(|item| item.process);
    all.iter_mut().zip(0..).for_each(|(item, rank)| item.span = [2 * rank, 2 * rank + 1]);
    let text = simulated_database::format_history(&all, false);
    let invalid_levels = check_history(&text, None, Consistency::All).unwrap().levels.into_iter();
    let invalid_levels = invalid_levels.filter(|&(_, verdict)| verdict != Verdict::Valid).collect_vec();
    assert_eq!(
        invalid_levels,
        [Consistency::StrongSnapshotIsolation, Consistency::StrictSerializable].map(|level| (level, Verdict::Invalid))
    );
    for level in [Consistency::Serializable, Consistency::SnapshotIsolation, Consistency::Prefix] {
        assert_eq!(check_history(&text, None, level).unwrap().verdict, Verdict::Valid, "{level}");
    }
}

#[test]
fn long_histories_are_valid_at_their_stores_level_and_not_above() {
    for (are_lists, clients) in [true, false].into_iter().cartesian_product([5, 30]) {
        for (isolation, strongest, refuted) in [
            (Isolation::Strict, Consistency::StrictSerializable, None),
            (Isolation::Stale, Consistency::Serializable, Some(Consistency::StrongSnapshotIsolation)),
            (Isolation::Snapshot, Consistency::StrongSnapshotIsolation, Some(Consistency::Serializable)),
            (Isolation::Lagging, Consistency::SnapshotIsolation, Some(Consistency::StrongSnapshotIsolation)),
        ] {
            let shape =
                GeneratorConfig { isolation, transactions: 10_000, clients, keys: 10, failure_probability: 0.02 };
            let text =
                simulated_database::format_history(&simulated_database::simulate_transactions(shape, 1), are_lists);
            let verdict = |level| check_history(&text, None, level).unwrap().verdict;
            assert_eq!([strongest, Consistency::SnapshotIsolation].map(verdict), [Verdict::Valid; 2], "{shape:?}");
            assert!(refuted.map(verdict).is_none_or(|verdict| verdict == Verdict::Invalid), "{shape:?}");
        }
    }
}

/// Formats acknowledged transactions, each with its own process. They all overlap, unless `is_sequential` is true.
fn format_history(transactions: &[&str], is_sequential: bool) -> String {
    let entry = |kind: &str, process: usize| {
        format!("{{:type :{kind} :process {process} :f :txn :value [{}]}}\n", transactions[process])
    };
    let (all, both) = (0..transactions.len(), ["invoke", "ok"]);
    match is_sequential {
        true => all.cartesian_product(both).map(|(process, kind)| entry(kind, process)).collect(),
        false => both.into_iter().cartesian_product(all).map(|(kind, process)| entry(kind, process)).collect(),
    }
}

#[test]
fn each_anomaly_has_elles_name_and_rules_out_its_levels() {
    use Consistency::*;
    for (kind, weakest, transactions) in [
        (
            "G0",
            ReadUncommitted,
            &["[:append :x 1] [:append :y 1]", "[:append :x 2] [:append :y 2]", "[:r :x [1 2]] [:r :y [2 1]]"][..],
        ),
        ("G1b", ReadCommitted, &["[:w :x 1] [:w :x 2]", "[:r :x 1]"]),
        ("G1c", ReadCommitted, &["[:w :x 1] [:r :y 1]", "[:w :y 1] [:r :x 1]"]),
        ("G-single", SnapshotIsolation, &["[:append :x 1] [:append :y 1]", "[:r :x [1]] [:r :y []]"]),
        ("G-single", SnapshotIsolation, &["[:w :x 1] [:w :y 1]", "[:w :x 2] [:w :y 2]", "[:r :x 1] [:r :y 2]"]),
        (
            "G-nonadjacent",
            SnapshotIsolation,
            &["[:w :x 1]", "[:w :y 1]", "[:r :x 1] [:r :y nil]", "[:r :x nil] [:r :y 1]"],
        ),
        ("G2-item", Serializable, &["[:r :x nil] [:w :y 1]", "[:r :y nil] [:w :x 1]"]),
        ("lost-update", CursorStability, &["[:r :x nil] [:w :x 1]", "[:r :x nil] [:w :x 2]"]),
        ("internal", ReadAtomic, &["[:append :x 1] [:r :x []]"]),
        ("duplicate-elements", ReadUncommitted, &["[:append :x 1]", "[:r :x [1 1]]"]),
        ("reordered-appends", ReadUncommitted, &["[:append :x 1] [:append :x 2]", "[:r :x [2 1]]"]),
        ("incompatible-order", ReadCommitted, &["[:append :x 1]", "[:append :x 2]", "[:r :x [1]]", "[:r :x [2]]"]),
        ("garbage-read", ReadUncommitted, &["[:w :x 1]", "[:r :x \"one\"]"]),
        ("future-read", ReadCommitted, &["[:r :x 1] [:w :x 1]"]),
        ("G-single-realtime", StrongSnapshotIsolation, &["[:w :x 1]", "[:w :x 2]", "[:r :x 1]"]),
        ("G0-realtime", StrongSnapshotIsolation, &["[:append :x 1]", "[:append :x 2]", "[:r :x [2 1]]"]),
        ("G1c-realtime", StrongSnapshotIsolation, &["[:r :x 1]", "[:w :x 1]"]),
    ] {
        let report = check_history(
            &format_history(transactions, kind.ends_with("realtime")),
            None,
            Consistency::StrictSerializable,
        )
        .unwrap();
        let first = &report.anomalies[0];
        assert_eq!((first.kind.to_string().as_str(), first.rules_out[0]), (kind, weakest), "{transactions:?}");
    }
    let fractured = format_history(&["[:w :x 1] [:w :y 1]", "[:w :x 2] [:w :y 2]", "[:r :x 1] [:r :y 2]"], true);
    let levels = check_history(&fractured, None, Consistency::StrictSerializable).unwrap().levels;
    assert_eq!([ReadCommitted, SnapshotIsolation].map(|level| levels[&level]), [Verdict::Valid, Verdict::Invalid]);
    let alone = format_history(&["[:append :x 1]", "[:r :x []]"], true).replace(":process 1", ":process 0");
    let found = &check_history(&alone, None, Consistency::StrictSerializable).unwrap().anomalies[0];
    assert_eq!(found.kind.to_string(), "G-single-process");
    assert!(
        found.explanation.contains("T2 (line 3) read [] from key :x, and so missed the 1 that T1 (line 1) appended."),
        "{found:?}"
    );
}

#[test]
fn a_history_that_violates_its_workloads_constraints_is_rejected_with_line_numbers() {
    for (transactions, message) in [
        (&["[:append 1 5]", "[:r 1 nil]", "[:append 1 5]"][..], "line 5: 5 is appended to key 1 here and on line 1"),
        (
            &["[:append 1 5]", "[:w 1 6]"],
            "line 4: a transaction's value is a list of [r key value] and [append key value]",
        ),
        (&["[:append 1 5] [:r 1 5]"], "line 2: a read of a list gives a list"),
        (&["[:w 1 5] [:r 1]"], "line 2: this completion lacks the results of its reads"),
    ] {
        let error = check_history(&format_history(transactions, true), None, Consistency::Serializable)
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(message), "{error}");
    }
    // If no level is requested, registers with repeated values are searched for a linearization.
    let repeated = History::parse(format_history(&["[:w 1 5]", "[:w 1 5]", "[:r 1 5]"], true)).unwrap();
    let report = analyze(&repeated, &Settings::default()).unwrap();
    assert_eq!((report.model, report.verdict), (Model::MultiRegister, Verdict::Valid));
}

#[test]
fn explanations_include_the_values_that_were_read() {
    for (transactions, kinds, sentence) in [
        (
            &["[:append :x 1] [:append :x 3]", "[:append :x 2]", "[:r :x [1 2 3]]"][..],
            "G0",
            "appended 2 to key :x before T1 (line 1) appended 3",
        ),
        (&["[:w :x 1] [:r :y 1] [:w :x 2]", "[:r :x 1] [:w :y 1]"], "G1b G1c", "wrote 1 to key :x, and T2"),
        (&["[:append :x 1] [:append :x 2]", "[:r :x [2 1]]"], "reordered-appends", "read 2 in key :x"),
    ] {
        let report = check_history(&format_history(transactions, false), None, Consistency::Serializable).unwrap();
        assert_eq!(report.counts.keys().join(" "), kinds);
        assert!(report.anomalies.iter().any(|item| item.explanation.contains(sentence)), "{:?}", report.anomalies);
    }
    let unwritten = check_history(&format_history(&["[:r :x []]"], true), None, Consistency::Serializable).unwrap();
    assert_eq!(unwritten.model, Model::ListAppend);
}

#[test]
fn each_intermediate_level_explains_its_own_anomaly() {
    use Consistency::*;
    let long_fork = ["[:w :x 1]", "[:w :y 1]", "[:r :x 1] [:r :y nil]", "[:r :x nil] [:r :y 1]"];
    let causal_chain = ["[:w :x 1]", "[:r :x 1] [:w :x 2]", "[:r :x 2] [:w :y 1]", "[:r :y 1] [:r :x 1]"];
    for (level, weaker, kind, sentence, transactions) in [
        (
            MonotonicAtomicView,
            CursorStability,
            "fractured-read",
            "and so missed the 1",
            &["[:w :x 1] [:w :y 1]", "[:r :x 1] [:r :y nil]"][..],
        ),
        (
            ReadAtomic,
            MonotonicAtomicView,
            "fractured-read",
            "and so missed the 1",
            &["[:w :x 1] [:w :y 1]", "[:r :y nil] [:r :x 1]"],
        ),
        (
            Causal,
            ReadAtomic,
            "causality-violation",
            "Key :x had 2 before 1, since the transaction on line 4 read 1 although it had observed the transaction on line 2",
            &causal_chain,
        ),
        (Prefix, ParallelSnapshotIsolation, "long-fork", "would have to come before itself", &long_fork),
        (
            CursorStability,
            Prefix,
            "lost-update",
            "both saw one state",
            &["[:r :x nil] [:w :x 1]", "[:r :x nil] [:w :x 2]"],
        ),
    ] {
        let text = format_history(transactions, false);
        let anomaly = check_history(&text, None, level).unwrap().anomalies.remove(0);
        assert!(anomaly.kind.to_string() == kind && anomaly.explanation.contains(sentence), "{level}: {anomaly:#?}");
        assert_eq!(check_history(&text, None, weaker).unwrap().verdict, Verdict::Valid, "{weaker}");
    }
}

#[test]
fn a_lost_append_is_a_violation_with_real_time_and_otherwise_a_warning() {
    let text = format_history(&["[:append :x 1]", "[:append :x 2]", "[:r :x [1]]"], true);
    for level in list_levels() {
        let report = check_history(&text, None, level).unwrap();
        let is_forbidden = matches!(level, Consistency::StrictSerializable | Consistency::StrongSnapshotIsolation);
        let findings = if is_forbidden { &report.anomalies } else { &report.warnings };
        assert!(
            findings.iter().any(|finding| finding.kind.to_string() == "lost-write" && finding.lines == [3, 4, 5, 6]),
            "{level}"
        );
        assert_eq!(report.verdict == Verdict::Invalid, is_forbidden, "{level}");
    }
}

#[test]
fn causal_consistency_is_decided_with_several_passes_of_vector_clocks() {
    for (are_lists, isolation) in [true, false].into_iter().cartesian_product([Isolation::Snapshot, Isolation::Stale]) {
        let shape = GeneratorConfig { isolation, transactions: 3_000, clients: 5, keys: 10, failure_probability: 0.02 };
        let text = simulated_database::format_history(&simulated_database::simulate_transactions(shape, 2), are_lists);
        // Stale reads can miss a session's own writes, and snapshots cannot.
        let expected = if isolation == Isolation::Stale { Verdict::Invalid } else { Verdict::Valid };
        assert_eq!(check_history(&text, None, Consistency::Causal).unwrap().verdict, expected, "{shape:?}");
    }
}
