//! End-to-end tests of `audit`.

use crate::support::{CommandOutput, run_splitvote};
use serde_json::{Value, json};
use std::fs;
use tempfile::TempDir;

/// Creates a directory whose `rs.json` has `members`, in the syntax that mongosh prints.
fn create_config_directory(members: &str, extra: &str) -> TempDir {
    let member = |(index, letter)| {
        let role = match letter {
            'A' => "arbiterOnly: true",
            'N' => "votes: 0, priority: 0",
            'Z' => "priority: 0",
            _ => "secondaryDelaySecs: Long('0')",
        };
        format!("    {{ _id: {index}, host: 'db{index}:27017', {role} }},\n")
    };
    let members: String = members.chars().enumerate().map(member).collect();
    let directory = tempfile::tempdir().unwrap();
    let config =
        format!("{{\n  _id: 'rs0',\n  members: [\n{members}  ],\n  protocolVersion: Long('1'),\n  {extra}\n}}\n");
    fs::write(directory.path().join("rs.json"), config).unwrap();
    directory
}

fn run_audit(directory: &TempDir, options: &str, extra: &str) -> CommandOutput {
    run_splitvote(
        directory,
        &format!("audit --json --runs 100 --config rs.json --uri mongodb://me:hunter2@db0/?{options} {extra}"),
    )
}

fn get_answers(report: &Value) -> Value {
    ["can_lose_acknowledged_writes", "can_read_stale", "can_read_rolled_back"].map(|name| report[name].clone()).into()
}

#[test]
fn a_replica_set_with_an_arbiter_loses_writes_by_default_and_each_counterexample_replays() {
    let directory = create_config_directory("PSA", "");
    let run = run_audit(&directory, "", "--save counterexamples");
    let report = run.parse_json();
    assert_eq!((run.code, get_answers(&report)), (1, json!([true, true, true])));
    assert_eq!([&report["write_concern"], &report["write_concern_source"]], ["1", "implicit-default"]);
    assert_eq!(report["majority_writes_blocked_by"], json!(["db0:27017", "db1:27017"]));
    assert_eq!(report["elections_blocked_by"], json!([]));
    assert_eq!(report["failovers"]["killed"]["seconds"].as_array().unwrap().len(), 9);
    assert_eq!(report["hazards"]["dirty-read"]["remedy"]["costs"], json!(["reads-stop-advancing"]));
    for (anomaly, property, changes) in [
        ("lost-write", "acknowledged-write-survives", json!(["w=majority"])),
        ("stale-read", "no-stale-read", json!(["w=majority", "readConcernLevel=linearizable"])),
        ("dirty-read", "no-dirty-read", json!(["readConcernLevel=majority"])),
    ] {
        assert_eq!(report["hazards"][anomaly]["remedy"]["changes"], changes);
        let replay = run_splitvote(&directory, &format!("run --json counterexamples/{anomaly}.txt")).parse_json();
        assert_eq!((&replay["violation"]["property"], &replay["departure"]), (&json!(property), &Value::Null));
    }
}

#[test]
fn a_negative_answer_needs_failovers_and_is_undecided_without_them() {
    let safe = run_audit(&create_config_directory("PSS", ""), "readConcernLevel=linearizable", "");
    assert_eq!((safe.code, get_answers(&safe.parse_json())), (0, json!([false, false, false])));
    assert!(safe.parse_json()["hazards"]["lost-write"]["coverage"]["failovers"].as_u64() > Some(0));
    let scope = |anomaly: &str| safe.parse_json()["hazards"][anomaly]["coverage"]["scope"].clone();
    assert_eq!(scope("lost-write"), json!(["fixed-membership", "no-resync"]));
    assert_eq!(scope("stale-read"), json!(["fixed-membership", "no-resync", "single-document-filter"]));
    let unacknowledged = run_audit(&create_config_directory("PSS", ""), "w=0", "").parse_json();
    assert_eq!(unacknowledged["can_lose_acknowledged_writes"], Value::Null);
}

#[test]
fn one_electable_member_gets_a_recommendation_and_refuses_to_step_down() {
    let directory = create_config_directory("PZZ", "");
    let report = run_audit(&directory, "w=1", "").parse_json();
    assert_eq!(report["hazards"]["lost-write"]["remedy"]["changes"], json!(["w=majority"]));
    assert_eq!(report["hazards"]["lost-write"]["remedy"]["costs"], json!([]));
    assert_eq!(report["elections_blocked_by"], json!(["db0:27017"]));
    assert_eq!([&report["failovers"]["step-down"]["refused"], &report["failovers"]["killed"]["refused"]], [9, 0]);
    let text = run_splitvote(&directory, "audit --runs 20 --config rs.json").stdout;
    assert!(text.contains("receives replSetStepDown: it refuses and stays primary, in 9 of 9"), "{text}");
    assert!(text.contains("That assumes a fixed membership and no resync of a member."), "{text}");
}

#[test]
fn an_expired_time_limit_leaves_every_question_undecided() {
    let run = run_audit(&create_config_directory("PSS", ""), "w=1", "--time-limit 1ns");
    let report = run.parse_json();
    assert_eq!((run.code, get_answers(&report), &report["failovers"]), (3, json!([null, null, null]), &Value::Null));
}

#[test]
fn a_saved_script_keeps_the_drivers_settings() {
    let directory = create_config_directory("PSS", "");
    let options = "tlsCertificateKeyFilePassword=hunter2;w=1;heartbeatFrequencyMS=2000;localThresholdMS=0";
    assert_eq!(run_audit(&directory, options, "--save .").parse_json()["can_lose_acknowledged_writes"], true);
    let script = fs::read_to_string(directory.path().join("lost-write.txt")).unwrap();
    assert!(script.contains("heartbeat-frequency 2s\nlocal-threshold 0s\n"), "{script}");
    assert_eq!(run_splitvote(&directory, "run --json lost-write.txt").parse_json()["departure"], Value::Null);
}

#[test]
fn the_journal_settings_and_the_clusters_default_are_honoured() {
    let unjournaled = run_audit(
        &create_config_directory("PSS", "writeConcernMajorityJournalDefault: false"),
        "readConcernLevel=linearizable",
        "",
    );
    let mitigation = &unjournaled.parse_json()["hazards"]["lost-write"]["remedy"];
    assert_eq!(mitigation["changes"], json!(["writeConcernMajorityJournalDefault: true"]));
    let directory = create_config_directory("PSS", "");
    let reply = "{ defaultReadConcern: { level: 'linearizable' }, defaultWriteConcern: { w: 2, wtimeout: 0 }, ok: 1,
                   '$clusterTime': { clusterTime: Timestamp({ t: 1, i: 1 }), hash: Binary.createFromBase64('AAAA', 0) } }";
    fs::write(directory.path().join("default.txt"), reply).unwrap();
    for (options, can_lose_writes) in [("", true), ("journal=true", false)] {
        let report = run_audit(&directory, options, "--default-concern default.txt").parse_json();
        assert_eq!(
            (&report["write_concern"], &report["can_lose_acknowledged_writes"]),
            (&json!("2"), &json!(can_lose_writes))
        );
    }
}

#[test]
fn unmodelled_settings_are_rejected_and_no_password_is_printed() {
    let directory = create_config_directory("PSS", "");
    for (arguments, expected) in [
        ("--uri mongodb://me:hunter2@db/?w=twoSites", "tag modes"),
        ("--uri mongodb://me:hunter2@db/?w=4", "unsatisfiable"),
        ("--uri mongodb://me:hunter2@db/?directConnection=true", "not modelled"),
        ("--uri mongodb://me:hunter2@db/?readConcern=majority", "readConcernLevel"),
        ("--uri mongodb://me:a?w=hunter2@db/", "%3F"),
        ("--uri mongo://me:hunter2@db/", "begins with"),
        ("mongodb://me:hunter2@db/?tlsCertificateKeyFilePassword=hunter2", "unexpected argument"),
        ("mongodb://db/?w=1;tlsCertificateKeyFilePassword=hunter2", "unexpected argument"),
        ("me:hunter2@db/?w=1", "unexpected argument"),
        ("--url=mongodb://me:hunter2@db/", "unexpected argument"),
        ("--seed mongodb://db/?proxyPassword=hunter2", "invalid value"),
        ("--uri mongodb://db/ --uri mongodb://me:hunter2@db/", "multiple times"),
        ("--default-concern mongodb+srv://me:hunter2@db", "cannot be read"),
        ("--default-concern rs.json", "getDefaultRWConcern"),
    ] {
        let run = run_splitvote(&directory, &format!("audit --config rs.json {arguments}"));
        assert!(
            run.code == 2 && run.stderr.contains(expected) && !run.stderr.contains("hunter2"),
            "{arguments}: {}",
            run.stderr
        );
    }
    let filter = "{customerId:'mongodb://a:b@c'}";
    let other = run_splitvote(
        crate::support::ROOT,
        &format!("shard target --key {{customerId:1}} --chunks examples/chunks.jsonl --filter {filter}"),
    );
    assert!(other.stdout.starts_with(filter), "{}{}", other.stdout, other.stderr);
    let old = run_audit(&create_config_directory("PSS", "settings: { getLastErrorDefaults: { w: 2 } }"), "", "");
    assert!(old.code == 2 && old.stderr.contains("getLastErrorDefaults"), "{}", old.stderr);
}

#[test]
fn fault_scenarios_find_what_random_faults_miss_in_a_large_replica_set() {
    for (members, options, can_lose_writes) in [
        ("PSSSSSS", "w=7", true),
        ("PSSSSSS", "w=3&journal=true", true),
        ("PSSSSSS", "w=4&journal=true", false),
        ("PSSSSNNNNNN", "w=8&journal=true", true),
        ("PSSSSNNNNNN", "w=9&journal=true", false),
    ] {
        let directory = create_config_directory(members, "");
        let arguments = format!(
            "audit --json --runs 8 --config rs.json --uri mongodb://db/?readConcernLevel=linearizable&{options}"
        );
        assert_eq!(
            get_answers(&run_splitvote(&directory, &arguments).parse_json()),
            json!([can_lose_writes, can_lose_writes, false]),
            "{members} {options}"
        );
    }
}

#[test]
fn simultaneous_equal_events_share_a_line() {
    let directory = create_config_directory("PSSNNNNNNNN", "");
    let trace = run_splitvote(&directory, "audit --runs 1 --config rs.json --uri mongodb://db/?w=1").stdout;
    let merged_lines: Vec<_> = trace.lines().filter(|line| line.contains("syncs from n1, and so do ")).collect();
    assert!(!merged_lines.is_empty() && merged_lines.iter().all(|line| line.ends_with(" others")), "{trace}");
}

#[test]
fn a_member_that_is_delayed_by_a_month_acknowledges_nothing() {
    let directory = create_config_directory("PSZ", "");
    let path = directory.path().join("rs.json");
    let config = fs::read_to_string(&path).unwrap().replace("priority: 0", "priority: 0, secondaryDelaySecs: 2592000");
    fs::write(path, config).unwrap();
    let report = run_audit(&directory, "w=1", "--save .").parse_json();
    assert_eq!(report["majority_writes_blocked_by"], json!(["db0:27017", "db1:27017"]));
    assert_eq!(report["hazards"]["lost-write"]["remedy"]["costs"], json!(["writes-block"]));
    assert_eq!(run_splitvote(&directory, "run --json lost-write.txt").parse_json()["departure"], Value::Null);
}
