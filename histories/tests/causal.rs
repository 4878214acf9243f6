//! Tests the causal checker against a brute-force search of all write orders.

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use splitvote_histories::{Consistency, Error, History, Report, Settings, Verdict, analyze};

/// An operation as `(process, is_write, key, value, outcome)`. The value 0 is the initial value.
type Operation = (usize, bool, usize, usize, &'static str);

fn check_history(operations: &[Operation]) -> Result<Report, Error> {
    let entries = operations.iter().flat_map(|&(process, is_write, key, value, outcome)| {
        ["invoke", outcome].map(|kind| {
            let value = if value > 0 && (is_write || kind == "ok") { value.to_string() } else { "nil".into() };
            format!(
                "{{:type :{kind} :process {process} :f :{} :value [{key} {value}]}}\n",
                if is_write { "write" } else { "read" }
            )
        })
    });
    let settings = Settings { consistency: Some(Consistency::Causal), independent: Some(true), ..Settings::default() };
    analyze(&History::parse(entries.collect::<String>())?, &settings)
}

/// Returns whether some total order of the writes extends precedence and gives each read the last write that precedes
/// it.
fn check_by_brute_force(all: &[Operation]) -> bool {
    let with = |outcome| (0..all.len()).filter(move |&one| all[one].4 == outcome);
    with("info").filter(|&one| all[one].1).powerset().any(|doubtful| {
        let real = with("ok").chain(doubtful).collect_vec();
        let mut precedes = vec![vec![false; all.len()]; all.len()];
        for (&a, &b) in real.iter().cartesian_product(&real) {
            let is_read = all[a].1 && !all[b].1 && (all[a].2, all[a].3) == (all[b].2, all[b].3);
            precedes[a][b] = is_read || a < b && all[a].0 == all[b].0 && all[a].4 == "ok";
        }
        for (&between, &a, &b) in itertools::iproduct!(&real, &real, &real) {
            precedes[a][b] |= precedes[a][between] && precedes[between][b];
        }
        let (writes, reads): (Vec<usize>, Vec<usize>) = real.iter().partition(|&&one| all[one].1);
        real.iter().all(|&one| !precedes[one][one])
            && writes.iter().copied().permutations(writes.len()).any(|order| {
                let last =
                    |read: usize| order.iter().rfind(|&&write| all[write].2 == all[read].2 && precedes[write][read]);
                order.iter().array_combinations().all(|[&a, &b]| !precedes[b][a])
                    && reads.iter().all(|&read| last(read).map_or(0, |&write| all[write].3) == all[read].3)
            })
    })
}

#[test]
fn the_verdict_matches_brute_force_search() {
    let (mut verdicts, mut kinds) = ([0; 2], Vec::new());
    for seed in 0..20_000 {
        let (rng, mut written) = (&mut ChaCha8Rng::seed_from_u64(seed), [0; 2]);
        let operations = (0..rng.random_range(3..12)).map(|_| {
            let (key, outcome) =
                (rng.random_range(0..2), *["info", "fail"].get(rng.random_range(0..16)).unwrap_or(&"ok"));
            let is_write = rng.random_bool(0.45) && written[key] < 3;
            written[key] += usize::from(is_write);
            let value = if is_write {
                written[key]
            } else {
                (written[key] + 1).saturating_sub([0, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 3][rng.random_range(0..12)])
            };
            (rng.random_range(0..3), is_write, key, value, outcome)
        });
        let mut all = operations.collect_vec();
        let expected = check_by_brute_force(&all);
        // Extra sessions with one write each move the other sessions into later vector clock passes. With a thousand,
        // the clocks have an entry for each key instead.
        let idle_count = if rng.random_ratio(1, 12) { 1_000 } else { rng.random_range(1..20) };
        let idle = (0..idle_count).map(|process| (10 + process, true, 9, process + 1, "ok"));
        all.splice(..0, idle.collect_vec());
        let report = check_history(&all).unwrap();
        let is_written =
            |key| all.iter().any(|&(_, is_write, other, _, outcome)| is_write && other == key && outcome != "fail");
        let has_evidence =
            all.iter().any(|&(_, is_write, key, _, outcome)| !is_write && outcome == "ok" && is_written(key));
        let passing_verdict = if has_evidence { Verdict::Valid } else { Verdict::Unknown };
        assert_eq!(report.verdict, if expected { passing_verdict } else { Verdict::Invalid }, "{all:?}");
        verdicts[usize::from(expected)] += 1;
        kinds.extend(report.counts.into_keys());
    }
    assert!(
        verdicts.iter().all(|&count| count > 3000) && kinds.iter().map(ToString::to_string).unique().count() == 8,
        "{verdicts:?}"
    );
}

#[test]
fn the_violated_guarantee_is_reported() {
    let (write, read) = (
        |process, key, value| (process, true, key, value, "ok"),
        |process, key, value| (process, false, key, value, "ok"),
    );
    for (kind, operations) in [
        ("read-your-writes", vec![write(0, 0, 1), read(0, 0, 0)]),
        ("monotonic-reads", vec![write(0, 0, 1), write(0, 0, 2), read(1, 0, 2), read(1, 0, 1)]),
        ("monotonic-writes", vec![write(0, 0, 1), write(0, 1, 1), read(1, 1, 1), read(1, 0, 0)]),
        ("writes-follow-reads", vec![write(0, 0, 1), read(1, 0, 1), write(1, 1, 1), read(2, 1, 1), read(2, 0, 0)]),
        ("causal-divergence", vec![write(0, 0, 1), write(1, 0, 2), read(0, 0, 2), read(1, 0, 1)]),
        ("causal-cycle", vec![read(0, 0, 1), write(0, 0, 1)]),
    ] {
        let found = check_history(&operations).unwrap().anomalies.iter().map(|one| one.kind.to_string()).collect_vec();
        assert_eq!(found, [kind]);
    }
    let error = check_history(&[write(0, 0, 1), write(1, 0, 1)]).unwrap_err().to_string();
    assert!(error.starts_with("line 3: 1 is also written on line 1"), "{error}");
}

#[test]
fn a_cas_that_found_an_unwritten_value_stays_in_its_session() {
    let entries = [("write", "[1 1]"), ("cas", "[0 [3 2]]"), ("read", "[1 nil]")].into_iter().flat_map(|(f, value)| {
        ["invoke", "ok"].map(|kind| format!("{{:type :{kind} :process 0 :f :{f} :value {value}}}\n"))
    });
    let settings = Settings { consistency: Some(Consistency::Causal), independent: Some(true), ..Settings::default() };
    let report = analyze(&History::parse(entries.collect::<String>()).unwrap(), &settings).unwrap();
    assert_eq!(report.counts.keys().map(ToString::to_string).collect_vec(), ["never-written-read", "read-your-writes"]);
}

#[test]
fn monotonic_reads_are_checked_across_thousands_of_writer_sessions() {
    let values = || 1..=3000;
    let writes = values().map(|value| (value, true, 0, value, "ok"));
    let all = writes.chain(values().map(|value| (0, false, 0, value, "ok"))).collect_vec();
    assert_eq!(check_history(&all).unwrap().verdict, Verdict::Valid);
    for value in [1, 1500, 2999] {
        assert_eq!(
            check_history(&[&all[..], &[(0, false, 0, value, "ok")]].concat()).unwrap().verdict,
            Verdict::Invalid
        );
    }
}
