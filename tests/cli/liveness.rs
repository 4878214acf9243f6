//! Tests `check --liveness`, and the replay of its lassos.

use crate::support::{ROOT, run_splitvote};
use serde_json::json;
use std::fs;

const RAFT_MONGO: &str = "raft-mongo --terms 2 --entries 2 --property commit-point-eventually-propagates";

/// The verdicts and the state counts are TLC's.
#[test]
fn raft_mongo_has_the_answers_of_its_specification() {
    for (mutation, code, states) in [
        ("", 0, 12_003),
        ("--mutate commit-point-only-from-heartbeat", 1, 12_003),
        ("--mutate commit-point-only-from-source", 0, 12_003),
        ("--mutate commit-point-only-from-newer-source", 1, 10_415),
    ] {
        let run = run_splitvote(ROOT, &format!("check {RAFT_MONGO} {mutation} --json"));
        let result = run.parse_json();
        assert_eq!((run.code, &result["states"], &result["symmetry"]), (code, &json!(states), &json!(false)));
    }
}

#[test]
fn the_protocols_pass_exercise_every_property_and_state_their_assumptions() {
    for options in [
        "replica-set",
        "replica-set --members PSA --write-concern 2",
        "replica-set --protocol raft --without journal",
        "replica-set --apply after-commit --terms 1",
        "sharding --migrations 2 --keys 1",
    ] {
        let run = run_splitvote(ROOT, &format!("check {options} --liveness --json"));
        let result = run.parse_json();
        assert_eq!((run.code, &result["unexercised_properties"]), (0, &json!([])), "{options}: {}", run.stdout);
        assert_eq!(result["properties"].as_array().unwrap().len(), 3);
        assert_eq!(result["fairness"]["finite"][0], "crashes and lost messages");
        assert_eq!(run.stdout.contains("periods without a primary"), options.contains("raft"));
    }
    let run = run_splitvote(ROOT, "check replica-set --liveness --entries 1");
    assert!(run.stdout.contains("weak fairness") && run.stdout.contains("unexercised writes-are-answered"));
}

#[test]
fn each_property_has_a_mutation_whose_lasso_is_saved_drawn_and_replayed() {
    let directory = tempfile::tempdir().unwrap();
    for (model, property, mutation) in [
        ("raft-mongo --terms 2 --entries 2", "commit-point-eventually-propagates", "commit-point-only-from-heartbeat"),
        (
            "replica-set --without clients,journal",
            "commit-point-eventually-propagates",
            "commit-point-only-from-heartbeat",
        ),
        ("replica-set --entries 1", "commit-point-eventually-propagates", "commit-point-only-from-newer-source"),
        ("replica-set --entries 1", "oplogs-converge", "no-rollback"),
        ("replica-set --terms 1", "writes-are-answered", "ack-across-terms"),
        ("sharding", "migrations-end", "no-recipient-release"),
        ("sharding", "critical-sections-end", "no-migration-recovery"),
        ("sharding", "orphans-are-deleted", "no-range-deletion"),
    ] {
        let options = format!("{model} --property {property} --mutate {mutation} --save s.txt --report r.html");
        let found = run_splitvote(&directory, &format!("check {options} --json")).parse_json();
        assert!(found["violation"]["property"] == property && found["violation"]["cycle_start"].is_u64(), "{options}");
        assert!(fs::read_to_string(directory.path().join("r.html")).unwrap().contains("forever"));
        let replayed = run_splitvote(&directory, "run s.txt --json").parse_json();
        assert_eq!((&replayed["violation"], &replayed["departure"]), (&found["violation"], &json!(null)));

        let script = fs::read_to_string(directory.path().join("s.txt")).unwrap();
        fs::write(directory.path().join("s.txt"), script.replace(&format!("mutate {mutation}"), "")).unwrap();
        assert_eq!(run_splitvote(&directory, "run s.txt").code, 3, "the lasso needs {mutation}");
    }
}

#[test]
fn a_replay_accepts_only_a_closed_and_fair_cycle() {
    let directory = tempfile::tempdir().unwrap();
    let election = "n1 stand; n1 ask-vote n2";
    for (lines, code, expected) in [
        ("model replica-set; cycle; repeat".into(), 0, "no property is violated"),
        (format!("model replica-set; {election}; cycle; repeat"), 3, "`open-term` is enabled, but is never taken"),
        (format!("model replica-set; cycle; {election}; repeat"), 3, "does not end in the state in which it began"),
        (
            "model replica-set; n1 stand; n1 heartbeat n2; cycle; n2 crash; n1 heartbeat n2; repeat".into(),
            3,
            "only finitely often",
        ),
        ("model raft-mongo; n1 elect n1 n2; cycle; repeat".into(), 3, "`first write of a term` is enabled"),
        ("model replica-set; cycle".into(), 2, "line 3: `cycle` needs a later line `repeat`"),
        ("model replica-set; repeat".into(), 2, "line 3: expected a step, or the line `cycle`"),
        ("model replica-set; cycle; repeat; n1 stand".into(), 2, "line 5: only expectations may follow"),
        ("model raft-reconfig; cycle; repeat".into(), 2, "a cycle needs liveness properties"),
    ] {
        let lines: String = lines;
        fs::write(directory.path().join("s.txt"), format!("splitvote script 2\n{}", lines.replace(';', "\n"))).unwrap();
        let run = run_splitvote(&directory, "run s.txt");
        let output = run.stdout + &run.stderr;
        assert!(run.code == code && output.contains(expected), "{lines}: {output}");
    }
}

#[test]
fn options_that_liveness_does_not_support_are_rejected() {
    let directory = tempfile::tempdir().unwrap();
    for options in [
        "--delayed 1",
        "--with reconfig",
        "--max-depth 3",
        "--checkpoint d",
        "--engine stateright",
        "--witness rollback",
    ] {
        let run = run_splitvote(&directory, &format!("check replica-set --liveness {options}"));
        assert!(run.code == 2 && run.stderr.contains("liveness"), "{options}: {}", run.stderr);
    }
}
