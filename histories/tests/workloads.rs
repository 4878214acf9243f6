//! Tests the workloads that have their own rules, and the inference of their models.

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use splitvote_histories::{AnomalyKind, History, Model, Report, Settings, StoreSettings, Verdict, analyze};
use std::collections::BTreeSet;

/// Formats operations that do not overlap. Each is `PROCESS F INPUT -> TYPE OUTPUT`, and they are separated by `;`.
fn format_history(operations: &str) -> String {
    let format_operation = |operation: &str| {
        let (invocation, completion) = operation.trim().split_once(" -> ").unwrap();
        let ((process, function, input), (kind, output)) =
            (invocation.splitn(3, ' ').next_tuple().unwrap(), completion.split_once(' ').unwrap());
        [("invoke", input), (kind, output)]
            .map(|(kind, value)| format!("{{:type :{kind} :process {process} :f :{function} :value {value}}}\n"))
    };
    operations.split(';').flat_map(format_operation).collect()
}

fn check_operations(model: Option<Model>, operations: &str) -> Report {
    analyze(&History::parse(format_history(operations)).unwrap(), &Settings { model, ..Settings::default() }).unwrap()
}

/// Asserts that `operations` have the inferred `model`, and the verdict or the kinds of anomaly in `expected`.
#[track_caller]
fn assert_result(model: Model, operations: &str, expected: &str) {
    let report = check_operations(None, operations);
    let kinds = report.anomalies.iter().map(|anomaly| anomaly.kind).join(" ");
    let actual = if kinds.is_empty() { report.verdict.to_string() } else { kinds };
    assert_eq!((report.model, actual.as_str()), (model, expected), "{operations}: {report:#?}");
}

#[test]
fn a_broadcast_may_be_stale_until_a_final_read() {
    let sent = "0 broadcast 1 -> ok 1; 1 read nil -> ok []";
    assert_result(Model::Broadcast, &format!("{sent}; 1 read nil -> ok [1]"), "valid");
    assert_result(Model::Broadcast, sent, "lost-write");
    assert_result(Model::Broadcast, &format!("{sent} :final? true; 0 read nil -> ok [1] :final? true"), "lost-write");
    assert_result(Model::Broadcast, &format!("{sent}; 1 read nil -> ok [1 2]"), "never-written-read");
}

#[test]
fn echoes_and_ids_are_compared() {
    assert_result(Model::Echo, "0 echo 1 -> ok {:echo 1}; 0 echo 2 -> ok 2; 0 echo 3 -> info 3", "valid");
    assert_result(Model::Echo, "0 echo 1 -> ok {:echo 2}", "wrong-echo");
    assert_result(Model::UniqueIds, "0 generate nil -> ok 1", "unknown");
    assert_result(Model::UniqueIds, "0 generate nil -> ok [1 2]; 1 generate nil -> ok [1 3]", "valid");
    assert_result(Model::UniqueIds, "0 generate nil -> ok 1; 1 generate nil -> ok 1", "duplicate");
}

#[test]
fn a_queue_loses_an_element_only_if_no_dequeue_could_have_taken_it() {
    for (operations, expected) in [
        ("1 dequeue nil -> ok 2", "valid"),
        ("1 dequeue nil -> ok 2; 1 drain nil -> ok [1]", "valid"),
        ("1 drain nil -> ok [1]", "lost-write"),
        ("1 dequeue nil -> ok 2; 1 dequeue nil -> ok nil", "lost-write"),
        ("1 dequeue nil -> info nil; 2 drain nil -> ok [1]", "valid"),
        ("1 dequeue nil -> info nil; 2 drain nil -> ok []", "lost-write"),
        ("2 drain nil -> ok []; 1 drain nil -> info nil", "lost-write"),
        ("1 peek nil -> ok 1; 1 drain nil -> ok [1 2]", "valid"),
        ("1 peek nil -> ok 7; 1 drain nil -> ok [1 2]", "never-written-read"),
        ("1 dequeue nil -> ok 2; 1 drain nil -> ok [1 2]", "duplicate"),
        ("0 enqueue 2 -> ok 2; 1 drain nil -> ok [1 2 2]", "valid"),
        ("0 enqueue 3 -> fail 3; 1 dequeue nil -> ok 3", "failed-write-read"),
        ("1 dequeue nil -> ok 3; 0 enqueue 3 -> ok 3", "never-written-read"),
    ] {
        assert_result(Model::Queue, &format!("0 enqueue 1 -> ok 1; 0 enqueue 2 -> ok 2; {operations}"), expected);
    }
}

#[test]
fn a_container_names_the_element_that_blocks_a_result() {
    let report = check_operations(
        Some(Model::FifoQueue),
        "0 enqueue :a -> ok :a; 0 enqueue :b -> ok :b; 1 drain nil -> ok [:b :a]",
    );
    assert_eq!(
        report.anomalies[0].explanation,
        "The drain on line 6 returned :b, but :a was added before it and could not have been removed yet."
    );
    let inserted = "0 insert 10 -> ok 10; 0 insert 9.5 -> ok 9.5; 0 insert 11 -> ok 11";
    assert_result(Model::MinPriorityQueue, &format!("{inserted}; 0 poll nil -> ok 9.5"), "valid");
    assert_result(
        Model::MinPriorityQueue,
        &format!("{inserted}; 0 insert 19/2 -> ok 19/2; 0 insert 1/2 -> ok 1/2; 0 poll nil -> ok 1/2"),
        "valid",
    );
    assert_result(Model::Stack, "0 push 4 -> fail 4; 0 push 1 -> ok 1; 1 pop nil -> ok 4", "failed-write-read");
    assert_result(
        Model::Stack,
        "0 push 1 -> ok 1; 0 push 1 -> ok 1; 1 drain nil -> info nil; 0 pop nil -> ok nil",
        "valid",
    );
    assert_result(
        Model::MaxPriorityQueue,
        &format!("{inserted}; 0 poll nil -> ok 11; 0 poll nil -> ok 9.5"),
        "not-linearizable",
    );
}

#[test]
fn overlapping_drains_keep_their_own_orders() {
    let enqueues = format_history(&(1..=4).map(|value| format!("0 enqueue {value} -> ok {value}")).join(";"));
    let settings = Settings { model: Some(Model::FifoQueue), ..Settings::default() };
    for (order, split) in (1..=4).permutations(4).cartesian_product(0..=4) {
        let drains = [&order[..split], &order[split..]];
        let format_entry = |(kind, process): (&str, usize)| {
            format!("{{:type :{kind} :process {process} :f :drain :value {:?}}}\n", drains[process])
        };
        let entries: String = ["invoke", "ok"].into_iter().cartesian_product(0..2).map(format_entry).collect();
        let expected = if drains.iter().all(|drain| drain.is_sorted()) { Verdict::Valid } else { Verdict::Invalid };
        let report = analyze(&History::parse(enqueues.clone() + &entries).unwrap(), &settings).unwrap();
        assert_eq!(report.verdict, expected, "{drains:?}");
    }
}

#[test]
fn each_kafka_anomaly_is_found() {
    let send = |process: u32, offset: u32, value: u32| {
        format!("{process} send [[:send \"1\" {value}]] -> ok [[:send \"1\" [{offset} {value}]]]")
    };
    let poll = |messages: &str| format!("9 poll [[:poll]] -> ok [[:poll {{\"1\" [{messages}]}}]]");
    let restart = "9 assign [\"1\"] -> ok [\"1\"] :seek-to-beginning? true".to_owned();
    let subscribe = "9 subscribe [\"1\"] -> ok [\"1\"]".to_owned();
    for (operations, expected) in [
        (vec![poll("[0 10] [2 11]")], "valid"),
        (vec![poll("[0 10] [2 11]"), restart.clone(), poll("[0 10]")], "valid"),
        (vec![subscribe, poll("[0 10] [2 11]"), poll("[2 11]")], "valid"),
        (vec![poll("[0 10] [2 11]"), poll("[2 11]")], "nonmonotonic-poll"),
        (vec![poll("[0 10] [3 12]")], "lost-write poll-skip"),
        (vec![restart, poll("[0 10] [2 11]"), poll("")], "lost-write"),
        (vec![poll("[0 10]"), "9 assign [1] -> ok [1] :seek-to-beginning? true".into(), poll("")], "valid"),
        (vec![poll("[0 10] [1 11]")], "duplicate"),
        (vec![poll("[0 10] [1 99]")], "never-written-read"),
        (vec![poll("[0 10] [1 13]"), send(1, 1, 13)], "never-written-read"),
        (vec![poll("[0 10]"), send(1, 3, 13)], "inconsistent-offsets"),
        (vec![poll("[0 10]"), send(0, 1, 13)], "nonmonotonic-send"),
        (
            vec!["0 send [[:send \"1\" 13]] -> fail [[:send \"1\" 13]]".into(), poll("[0 10] [1 13]")],
            "failed-write-read",
        ),
    ] {
        let sends = [send(0, 0, 10), send(0, 2, 11), send(0, 3, 12)];
        assert_result(Model::Kafka, &sends.iter().chain(&operations).join(";"), expected);
    }
}

#[test]
fn comments_and_long_forks_match_their_definitions() {
    let mut verdict_counts = [[0; 2]; 2];
    for seed in 0..2_000 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let reads: Vec<BTreeSet<u32>> = (0..3).map(|_| (0..3).filter(|_| rng.random_bool(0.7)).collect()).collect();
        let write = |value: u32| format!("0 write {value} -> ok {value}");
        let read = |found: &BTreeSet<u32>| format!("1 read nil -> ok {:?}", Vec::from_iter(found));
        let has_gap =
            reads.iter().any(|found| found.iter().any(|&value| (0..value).any(|earlier| !found.contains(&earlier))));
        let comments = (Model::Comments, (0..3).map(write).chain(reads.iter().map(read)).join(";"), has_gap);

        let write = |key: u32| format!("0 write [[:w {key} 1]] -> ok [[:w {key} 1]]");
        let format_steps = |found: &BTreeSet<u32>| {
            (0..3).map(|key| format!("[:r {key} {}]", if found.contains(&key) { "1" } else { "nil" })).join("")
        };
        let read = |found| format!("1 read [{}] -> ok [{}]", format_steps(&BTreeSet::new()), format_steps(found));
        let has_fork = reads
            .iter()
            .array_combinations()
            .any(|[first, second]| !first.is_subset(second) && !second.is_subset(first));
        let forks = (Model::LongFork, (0..3).map(write).chain(reads.iter().map(read)).join(";"), has_fork);
        for ((model, operations, is_invalid), counts) in [comments, forks].into_iter().zip(&mut verdict_counts) {
            let expected = if is_invalid { Verdict::Invalid } else { Verdict::Valid };
            assert_eq!(check_operations(Some(model), &operations).verdict, expected, "{operations}");
            counts[usize::from(is_invalid)] += 1;
        }
    }
    assert!(verdict_counts.as_flattened().iter().all(|&count| count > 100), "{verdict_counts:?}");
}

#[test]
fn subkeys_increments_and_deletes_are_inferred() {
    assert_result(Model::Sequential, "0 write 8 -> ok 8; 1 read 8 -> ok [8 [nil \"8_0\"]]", "valid");
    assert_result(Model::Sequential, "0 write 8 -> ok 8; 1 read 8 -> ok [8 [\"8_1\" nil]]", "out-of-order-read");
    assert_result(Model::Counter, "0 inc nil -> ok nil; 0 inc 2 -> ok 2; 1 read nil -> ok 3", "valid");
    assert_result(Model::IncRegister, "0 inc nil -> ok 0; 0 inc nil -> ok 1; 1 read nil -> ok 2", "valid");
    assert_result(Model::IncRegister, "0 inc nil -> ok 1; 1 inc nil -> ok 1", "not-linearizable");
    assert_result(Model::IncRegister, "0 inc 1 -> ok 1; 1 inc 1 -> ok 1; 0 inc 1 -> ok 3", "not-linearizable");
    assert_result(Model::MutableSet, "0 insert 1 -> ok true; 1 read nil -> ok #{1}", "valid");
    assert_result(Model::Register, "0 write 1 -> ok 1; 0 delete nil -> ok nil; 1 read nil -> ok 1", "stale-read");
    assert_result(
        Model::MutableSet,
        "0 add 1 -> ok 1; 0 remove 1 -> ok 1; 1 contains 1 -> ok [1 true]",
        "not-linearizable",
    );
}

#[test]
fn an_unknown_workload_lists_its_operations_and_the_models() {
    let history = History::parse(format_history("0 read nil -> ok 1; 0 rotate 1 -> ok 1; 0 shift 1 -> ok 1")).unwrap();
    let message = analyze(&history, &Settings::default()).unwrap_err().to_string();
    assert!(message.starts_with("line 3: no model has all of this history's operations, which are read, rotate, shift. The models are register,"), "{message}");
}

#[test]
fn likely_mistakes_in_a_test_get_a_hint() {
    for (operations, hint) in [
        ("0 write 4 -> ok 4; 1 read nil -> ok \"4\"", "\"4\" was read, and 4 was written"),
        (
            "0 txn [[:append :x 4]] -> ok [[:append :x 4]]; 1 txn [[:r :x nil]] -> ok [[:r :x [\"4\"]]]",
            "differ only in type",
        ),
        ("0 add 4 -> ok 4; 1 contains \"4\" -> ok true", "differ only in type"),
        ("0 add 1 -> ok 1; 1 read nil -> ok #{0 1}", "--initial"),
        ("0 add 1 -> ok 1; 1 read nil -> ok 11", "--initial"),
        ("1 pop nil -> ok 7; 0 push 1 -> ok 1", "--initial"),
    ] {
        let report = check_operations(None, operations);
        assert!(report.notes.iter().any(|note| note.contains(hint)), "{operations}: {report:#?}");
    }
    let stale = check_operations(None, "0 write 1 -> ok 1; 0 write 2 -> ok 2; 1 read nil -> ok 1; 1 read nil -> ok 2");
    assert_eq!((stale.anomalies[0].kind, stale.notes), (AnomalyKind::StaleRead, Vec::new()));
}

#[test]
fn a_store_gives_its_workload_and_its_levels() {
    let (counter, lists) = ("0 add 1 -> ok 1; 1 read nil -> ok 1", "0 txn [[:append 1 1]] -> ok [[:append 1 1]]");
    for (test_name, command_line, operations, expected) in [
        ("g-counter", "", counter, "pn-counter"),
        ("my test", "lein run test -w pn-counter --rate 5", counter, "pn-counter"),
        ("db 1.2 g-set partition", "", counter, "g-set"),
        ("comments", "", counter, ""),
        (
            "txn-list-append",
            "lein run test --consistency-models read-committed,prefix",
            lists,
            "list-append read-committed prefix",
        ),
        ("db append strong-session-serializable kill", "", lists, "strong-session-serializable"),
        ("db serializable or prefix", "", lists, ""),
    ] {
        let store = tempfile::tempdir().unwrap();
        let directory = store.path().join(test_name).join("20260102T030405.000Z");
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(
            directory.join("jepsen.log"),
            format!("INFO jepsen.core: Command line:\n{command_line}\n").repeat(command_line.len().min(1)),
        )
        .unwrap();
        let settings = StoreSettings::from_path(&directory, &History::parse(format_history(operations)).unwrap());
        let levels = settings.levels.into_iter().flat_map(|(levels, _)| levels).map(|level| level.to_string());
        assert_eq!(
            settings.model.map(|(model, _)| model.to_string()).into_iter().chain(levels).join(" "),
            expected,
            "{test_name}"
        );
    }
}
