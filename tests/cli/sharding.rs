//! End-to-end tests of `check sharding` and `fuzz sharding`.

use crate::support::{ROOT, assert_readme_shows, run_splitvote};
use serde_json::{Value, json};
use std::fs;
use tempfile::tempdir;

#[test]
fn the_readme_shows_what_its_check_prints() {
    assert_readme_shows("`splitvote check sharding", &run_splitvote(ROOT, "check sharding --mutate no-write-block"));
}

#[test]
fn explicit_bounds_are_searched_from_both_initial_placements_and_reported() {
    let result = run_splitvote(ROOT, "check sharding --shards 3 --json").parse_json();
    let bounds = |start| json!({ "shards": 3, "keys": 2, "routers": 1, "migrations": 1, "writes": 1, "delayed": 0, "start": start });
    assert_eq!([0, 1].map(|index| result["rungs"][index]["bounds"].clone()), ["together", "apart"].map(bounds));
    let witnesses = ["recovery", "range-moves-back"].map(|name| result["witnesses"][name].clone());
    assert_eq!((&result["verdict"], witnesses), (&json!("valid"), [json!(true), json!(false)]));
}

#[test]
fn a_failure_is_independent_of_the_thread_count_and_replays_from_saved_files() {
    let directory = tempdir().unwrap();
    let fuzz = |more| {
        run_splitvote(&directory, &format!("fuzz sharding --seed 2 --mutate no-write-block --json {more}")).parse_json()
    };
    let (first, second) = (fuzz("--threads 1 --save s.txt --history one.jsonl"), fuzz("--threads 3"));
    assert_eq!((&first["verdict"], &first["violation"]), (&json!("invalid"), &second["violation"]));
    let replayed = run_splitvote(&directory, "run s.txt --history two.jsonl --json").parse_json();
    assert_eq!((&replayed["violation"]["steps"], &replayed["departure"]), (&first["violation"]["steps"], &Value::Null));
    assert_eq!(
        fs::read(directory.path().join("one.jsonl")).unwrap(),
        fs::read(directory.path().join("two.jsonl")).unwrap()
    );
    assert_eq!(run_splitvote(&directory, "analyze one.jsonl").code, 1);
}

#[test]
fn mutations_are_listed_separately_for_each_model() {
    let names = |model| run_splitvote(ROOT, &format!("mutations {model} --json")).stdout;
    assert!(!names("").contains("no-catch-up") && names("sharding").lines().count() == 12);
}

#[test]
fn a_usage_error_reports_its_cause() {
    for (arguments, cause) in [
        ("check sharding --mutate clone-not-majority-committed", "use fuzz sharding"),
        ("check sharding --shards 1", "shards must be at least 2, got 1"),
        ("check sharding --shards 14", "at most 14"),
        ("check replica-set --mutate no-catch-up", "use the model sharding"),
        ("fuzz sharding --mutate no-placement-conflict", "needs the read concern majority"),
        ("fuzz replica-set --mutate no-catch-up", "use the model sharding"),
        ("fuzz sharding --shards 0", "shards must be between 2 and 12, got 0"),
        ("fuzz sharding --shards 12 --members 7 --clients 60", "at most 127"),
        (
            "fuzz sharding --read-concern local --read-preference nearest",
            "read-preference must be primary in a sharded cluster, got nearest",
        ),
        ("fuzz sharding --write-concern 0", "at least 1"),
    ] {
        let run = run_splitvote(ROOT, arguments);
        assert!(run.code == 2 && run.stderr.contains(cause), "{arguments}: {}", run.stderr);
    }
}
