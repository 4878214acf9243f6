//! Snapshot tests of the released formats: the JSON of every command, and saved scripts of all models.
//!
//! Serde and strum derive JSON keys and script keywords from identifiers, so a rename can change a
//! format by accident. After an intended change, run the tests with `UPDATE_EXPECT=1` and review the diff.

use crate::support::{ROOT, run_splitvote};
use expect_test::expect_file;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs;

/// The maximum number of items of each JSON array that a snapshot keeps.
const MAX_ARRAY_ITEMS: usize = 3;

/// Each snapshot's name, and the arguments of the command whose JSON it holds.
const JSON_COMMANDS: [(&str, &str); 28] = [
    ("analyze-register", "analyze examples/stale-read.edn"),
    ("analyze-transactions", "analyze examples/write-skew.edn --consistency all"),
    ("analyze-set", "analyze tests/fixtures/set.edn"),
    ("analyze-logs", "analyze --logs tests/fixtures/logs"),
    ("audit", "audit --config examples/rs-conf.json --uri mongodb://db/?w=1 --runs 20 --seed 1"),
    (
        "audit-change",
        "audit --config examples/rs-conf.json --to examples/rs-conf-new.json --uri mongodb://db/?w=majority --runs 20",
    ),
    ("check-raft-mongo", "check raft-mongo --terms 2 --entries 2"),
    ("check-raft-reconfig", "check raft-reconfig --terms 2 --entries 1 --versions 2"),
    ("check-reconfig", "check replica-set --with force-reconfig"),
    ("check-replica-set", "check replica-set --terms 2 --entries 2 --write-concern 1"),
    ("check-replica-set-witness", "check replica-set --terms 2 --entries 1 --witness rollback"),
    ("check-sharding", "check sharding --shards 2 --keys 1"),
    ("check-transactions", "check transactions --transactions 1"),
    ("fuzz-transactions", "fuzz sharding --seed 2 --runs 4 --workload list-append"),
    ("fuzz-replica-set", "fuzz replica-set --seed 2 --workload set --write-concern 1"),
    ("fuzz-sharding", "fuzz sharding --seed 2 --runs 4"),
    ("merge", "merge tests/saved/parts-1.jsonl"),
    ("mutations", "mutations"),
    ("run-raft-mongo", "run tests/saved/raft-mongo-1.txt"),
    ("run-raft-reconfig", "run tests/saved/raft-reconfig-1.txt"),
    ("run-replica-set", "run tests/saved/replica-set-1.txt"),
    ("run-sharding", "run tests/saved/sharding-1.txt"),
    ("run-timed-replica-set", "run tests/saved/timed-replica-set-1.txt"),
    ("run-timed-sharding", "run tests/saved/timed-sharding-1.txt"),
    ("run-divergence", "run tests/fixtures/divergence.txt"),
    ("shard-balance", "shard balance --key {country:1} --range-size 100KB --zones examples/zones.jsonl"),
    ("shard-key", "shard key --key {country:1} --key {customerId:1}"),
    ("shard-target", "shard target --key {customerId:1} --chunks examples/chunks.jsonl --filter {country:1}"),
];

/// The name of each kind of script, and the arguments of a command that finds a violation in its model.
const SCRIPT_COMMANDS: [(&str, &str); 10] = [
    ("raft-mongo", "check raft-mongo --members 5 --terms 3 --entries 2 --property never-rollback-committed"),
    ("raft-reconfig", "check raft-reconfig --terms 2 --entries 1 --mutate no-oplog-commitment"),
    ("reconfig", "check replica-set --with reconfig --members PSAN"),
    ("timed-reconfig", "fuzz replica-set --seed 2 --faults all,reconfig --members PSAN"),
    ("replica-set", "check replica-set --terms 2 --entries 2 --write-concern 1"),
    ("sharding", "check sharding --mutate no-write-block"),
    ("timed-replica-set", "fuzz replica-set --seed 2 --workload set --write-concern 1"),
    ("timed-sharding", "fuzz sharding --seed 2 --mutate no-write-block"),
    ("transactions", "check transactions --mutate restart-single-write-shard-commit"),
    ("timed-transactions", "fuzz sharding --seed 1 --mutate restart-single-write-shard-commit"),
];

/// Truncates the arrays in `value`, and replaces the fields that depend on the machine with 0.
fn normalize_json(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.truncate(MAX_ARRAY_ITEMS);
            items.iter_mut().for_each(normalize_json);
        }
        Value::Object(fields) => {
            // The `seconds` of an event is simulated time, which does not vary.
            let is_event = fields.contains_key("is_step");
            for (name, field) in fields.iter_mut() {
                if name == "threads" || name == "seconds" && !is_event {
                    *field = 0.into();
                }
                // An audit searches the largest bounds that finish in time.
                if name == "search"
                    && let Value::Object(bounds) = field
                {
                    bounds.values_mut().for_each(|bound| *bound = 0.into());
                }
                normalize_json(field);
            }
            fields.sort_keys();
        }
        _ => {}
    }
}

/// Adds the dotted path of every field in `value` to `paths`.
fn collect_field_paths(value: &Value, prefix: &str, paths: &mut BTreeSet<String>) {
    for item in value.as_array().into_iter().flatten() {
        collect_field_paths(item, prefix, paths);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        paths.insert(format!("{prefix}{name}\n"));
        collect_field_paths(field, &format!("{prefix}{name}."), paths);
    }
}

/// Compares the field names of `result` with the snapshot `name`, for a command whose values vary.
pub fn assert_field_snapshot(name: &str, result: &Value) {
    let mut paths = BTreeSet::new();
    collect_field_paths(result, "", &mut paths);
    expect_file![format!("{ROOT}/tests/snapshots/{name}.txt")].assert_eq(&String::from_iter(paths));
}

#[test]
fn every_commands_json_matches_its_snapshot() {
    for (name, arguments) in JSON_COMMANDS {
        let output = run_splitvote(ROOT, &format!("{arguments} --json"));
        assert_ne!(output.code, 2, "{arguments}: {}", output.stderr);
        let mut results = output.stdout.lines().map(|line| line.parse::<Value>().unwrap()).collect::<Vec<_>>();
        results.iter_mut().for_each(normalize_json);
        let text: String = results.iter().map(|result| format!("{result:#}\n")).collect();
        expect_file![format!("{ROOT}/tests/snapshots/{name}.json")].assert_eq(&text);
    }
}

#[test]
fn a_part_has_the_fields_of_format_1() {
    let output =
        run_splitvote(ROOT, "fuzz replica-set --seed 2 --workload set --write-concern 1 --runs 9 --part 1/1 --json");
    assert_field_snapshot("part-fields", &output.parse_json()["part"]);
}

#[test]
fn every_models_saved_script_matches_its_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    for (model, arguments) in SCRIPT_COMMANDS {
        assert_eq!(run_splitvote(&directory, &format!("{arguments} --save script.txt")).code, 1, "{arguments}");
        let script = fs::read_to_string(directory.path().join("script.txt")).unwrap();
        expect_file![format!("{ROOT}/tests/snapshots/script-{model}.txt")].assert_eq(&script);
    }
}

/// The files in `tests/saved` were written by earlier releases, and are never regenerated.
#[test]
fn scripts_saved_in_every_format_replay_to_their_violation() {
    let names = fs::read_dir(format!("{ROOT}/tests/saved")).unwrap().map(|entry| entry.unwrap().file_name());
    let names = Vec::from_iter(names.filter_map(|name| name.into_string().ok()).filter(|name| name.ends_with(".txt")));
    assert!(names.len() >= 13);
    for name in names {
        let output = run_splitvote(ROOT, &format!("run tests/saved/{name} --json"));
        assert_eq!((output.code, &output.parse_json()["departure"]), (1, &Value::Null), "{name}");
    }
}
