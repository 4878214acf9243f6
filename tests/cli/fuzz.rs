//! End-to-end tests of `fuzz`, and of `run` on timed scripts.

use crate::support::{ROOT, assert_readme_shows, run_splitvote};
use serde_json::Value;
use std::fs;
use std::path::Path;
use tempfile::tempdir;

/// Removes the fields of a result that depend on the machine.
fn remove_machine_fields(mut result: Value) -> Value {
    (result["seconds"], result["threads"]) = (Value::Null, Value::Null);
    result
}

#[test]
fn the_readme_shows_what_its_campaign_prints() {
    let readme = fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    let arguments = readme.split('`').find_map(|code| code.strip_prefix("splitvote fuzz ")).unwrap();
    let run = run_splitvote(ROOT, &format!("fuzz {arguments}"));
    assert_eq!(run.code, 1);
    assert_readme_shows("`splitvote fuzz", &run);
}

#[test]
fn a_failure_is_independent_of_the_thread_count_and_replays_from_saved_files() {
    let directory = tempdir().unwrap();
    let read = |name: &str| fs::read(directory.path().join(name)).unwrap();
    let fuzz =
        |more: &str| run_splitvote(&directory, &format!("fuzz replica-set --read-concern majority --json {more}"));
    let first = fuzz("--seed 5 --threads 1 --save one.txt --history one.edn");
    assert_eq!(
        (first.code, remove_machine_fields(first.parse_json())),
        (1, remove_machine_fields(fuzz("--seed 5 --threads 3 --history two.EDN").parse_json()))
    );
    let violation = &first.parse_json()["violation"];
    let alone = fuzz(&format!("--seed {} --runs 1 --save two.txt", violation["seed"])).parse_json();
    assert_eq!(alone["violation"]["steps"], violation["steps"]);
    assert_eq!((read("one.txt"), read("one.edn")), (read("two.txt"), read("two.EDN")));

    let replayed = run_splitvote(&directory, "run one.txt --history three.edn --json").parse_json();
    assert_eq!((&replayed["violation"]["steps"], &replayed["departure"]), (&violation["steps"], &Value::Null));
    assert_eq!(read("three.edn"), read("one.edn"));
    let analysed = run_splitvote(&directory, "analyze one.edn --json").parse_json();
    assert_eq!(analysed["anomalies"][0]["lines"], violation["anomalies"][0]["lines"]);

    let safe =
        String::from_utf8(read("one.txt")).unwrap().replace("read-concern majority", "read-concern linearizable");
    fs::write(directory.path().join("safe.txt"), safe).unwrap();
    let diverged = run_splitvote(&directory, "run safe.txt");
    assert!(diverged.code == 3 && diverged.stdout.contains("no longer reproduces at step"), "{}", diverged.stdout);
}

#[test]
fn a_pass_reports_its_stats_and_the_last_history() {
    let directory = tempdir().unwrap();
    let run = run_splitvote(
        &directory,
        "fuzz replica-set --seed 1 --runs 2 --faults none --duration 100s --history h.jsonl --save s.txt --json",
    );
    let result = run.parse_json();
    assert_eq!(
        (run.code, &result["runs"], &result["elections"], &result["witnesses"]["failover"]),
        (0, &2.into(), &2.into(), &false.into())
    );
    assert!(result["latency_seconds"]["p50"].as_f64().unwrap() < 0.2 && !directory.path().join("s.txt").exists());
    let analysed = run_splitvote(&directory, "analyze h.jsonl --json").parse_json();
    let [operations, keys] = ["operations", "keys"].map(|name| analysed[name].as_u64().unwrap());
    assert!(
        analysed["verdict"] == "valid"
            && (4000..5500).contains(&operations)
            && (70..110).contains(&(operations / keys)),
        "{analysed}"
    );
}

#[test]
fn only_a_complete_and_non_vacuous_campaign_is_valid() {
    let verdict = |arguments: &str| {
        let run = run_splitvote(ROOT, &format!("fuzz replica-set --seed 1 --json {arguments}"));
        (run.code, run.parse_json()["verdict"].as_str().unwrap().to_owned())
    };
    assert_eq!(verdict("--time-limit 2s --duration 5s"), (0, "valid".into()));
    assert_eq!(verdict("--time-limit 200ms --runs 100000000"), (3, "unknown".into()));
    assert_eq!(verdict("--time-limit 1ms --duration 1h"), (3, "unknown".into()));
    assert_eq!(verdict("--runs 1 --duration 1s --linearizable-reads lease --lease 1h --rate 1 --faults none").0, 3);
    assert_eq!(verdict("--runs 2 --read-concern local --read-preference secondary --tags dc:nowhere").0, 3);
}

#[test]
fn a_config_gives_its_priorities_and_timeouts() {
    let directory = tempdir().unwrap();
    let config = r#"{"members": [{"_id": 0, "host": "a"}, {"_id": 1, "host": "b", "priority": 5, "tags": {"dc": "far # away"}},
        {"_id": 2, "host": "c", "priority": 0, "hidden": true, "secondaryDelaySecs": 2}],
        "settings": {"electionTimeoutMillis": 3000, "chainingAllowed": false, "catchUpTakeoverDelayMillis": -1}}"#;
    fs::write(directory.path().join("rs.json"), config).unwrap();
    assert_eq!(
        run_splitvote(&directory, "fuzz replica-set --seed 1 --config rs.json --write-concern 1 --save s.txt").code,
        1
    );
    let saved = fs::read_to_string(directory.path().join("s.txt")).unwrap();
    for line in [
        "member n2 priority 5 delay 0s tags dc:far%20%23%20away",
        "member n3 priority 0 hidden delay 2s tags any",
        "election-timeout 3s",
        "catch-up-takeover-delay none",
        "chaining false",
    ] {
        assert!(saved.lines().any(|saved_line| saved_line == line), "{line}\nis not in\n{saved}");
    }
    assert_eq!(run_splitvote(&directory, "run s.txt").code, 1);
}

#[test]
fn a_replica_set_with_a_delayed_voter_or_an_instant_takeover_recovers() {
    let directory = tempdir().unwrap();
    let five: Vec<_> = (0..5).map(|id| format!(r#"{{"_id": {id}, "host": "h{id}"}}"#)).collect();
    let delayed = r#"{"_id": 1, "host": "b", "priority": 0, "hidden": true, "secondaryDelaySecs": 5}"#;
    for config in [
        format!(r#"{{"members": [{}, {delayed}]}}"#, five[0]),
        format!(r#"{{"members": [{}], "settings": {{"catchUpTakeoverDelayMillis": 0}}}}"#, five.join(",")),
    ] {
        fs::write(directory.path().join("rs.json"), &config).unwrap();
        let run = run_splitvote(&directory, "fuzz replica-set --seed 1 --config rs.json --runs 400 --rate 5");
        assert_eq!(run.code, 0, "{config}: {}", run.stdout);
    }
}

#[test]
fn a_usage_error_reports_its_cause() {
    for (arguments, cause) in [
        ("fuzz replica-set --faults crash,fire", "resync; got \"fire\""),
        ("fuzz replica-set --read-preference secondary", "only a primary serves"),
        ("fuzz replica-set --tags dc:east", "tags must be unset with read-preference primary"),
        ("fuzz replica-set --read-concern local --read-preference nearest --max-staleness 10s", "at least 90s"),
        ("fuzz replica-set --priorities 2,1", "2 for 3 members"),
        ("fuzz replica-set --priorities 2,1,0", "member n3: priority must be above 0"),
        ("fuzz replica-set --duration 2days", "duration must be between 1s and 24h, got 2days"),
        ("fuzz replica-set --clients 0", "clients must be between 1 and 64, got 0"),
        ("fuzz replica-set --save target/x --history ./target/x", "name one file"),
        ("check replica-set --mutate rollback-keeps-data", "use fuzz"),
        ("run tests/scenarios/crash.txt --history target/x", "records no history"),
        ("run tests/scenarios/timed/lease.txt --history tests/scenarios/timed/lease.txt", "overwrite an input"),
    ] {
        let run = run_splitvote(ROOT, arguments);
        assert!(run.code == 2 && run.stderr.contains(cause), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn the_manuals_timed_script_meets_its_expectations() {
    let manual = fs::read_to_string(Path::new(ROOT).join("docs/timed-scripts.md")).unwrap();
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("s.txt"), manual.split("```").nth(1).unwrap().trim_start_matches("text")).unwrap();
    let run = run_splitvote(&directory, "run s.txt --json");
    assert_eq!((run.code, &run.parse_json()["departure"]), (1, &Value::Null));
}

#[test]
fn a_campaign_reports_its_unexercised_properties() {
    let list_unexercised_conditions = |options: &str| {
        let run = run_splitvote(ROOT, &format!("fuzz replica-set --seed 1 --runs 20 --json {options}"));
        assert_eq!(run.code, 0, "{options}: {}", run.stdout);
        serde_json::from_value::<Vec<String>>(run.parse_json()["unexercised_properties"].clone()).unwrap().join(" ")
    };
    assert_eq!(list_unexercised_conditions(""), "");
    assert_eq!(list_unexercised_conditions("--members 1"), "log-matching majority-read-is-committed");
    assert_eq!(
        list_unexercised_conditions("--faults none"),
        "one-primary-per-term log-matching leader-completeness committed-entry-survives majority-read-is-committed \
         acknowledged-write-survives recovers"
    );
    let text = run_splitvote(ROOT, "fuzz replica-set --seed 1 --runs 2 --faults none").stdout;
    assert!(text.contains("unexercised one-primary-per-term, "), "{text}");
}

#[test]
fn a_history_without_evidence_is_no_violation_and_no_passing_campaign() {
    let directory = tempdir().unwrap();
    let script = "splitvote script 1\nmodel timed-replica-set\nwait 5s\nc1 write 0 1\nwait 1s\n";
    for (ending, lacks_evidence) in [("", true), ("finish\n", false)] {
        fs::write(directory.path().join("s.txt"), format!("{script}{ending}")).unwrap();
        let run = run_splitvote(&directory, "run s.txt --json");
        assert_eq!((run.code, &run.parse_json()["history_lacks_evidence"]), (0, &lacks_evidence.into()));
    }
    // With this seed the only successful operation is a read of a key that nothing wrote.
    let options = "--seed 5 --runs 1 --write-concern 0 --rate 1 --duration 1s --faults none --json";
    let run = run_splitvote(ROOT, &format!("fuzz replica-set {options}"));
    assert_eq!((run.code, &run.parse_json()["runs"]), (3, &1.into()), "{}", run.stdout);
    assert!(run.parse_json()["reason"].as_str().unwrap().contains("could have failed"));
}

#[test]
fn an_availability_mutation_is_shown_beside_the_unmutated_runs() {
    let run_fuzz =
        |options| run_splitvote(ROOT, &format!("fuzz replica-set --seed 1 --runs 100 --json {options}")).parse_json();
    let (mutated, unmutated) = (run_fuzz("--mutate no-dry-run"), run_fuzz(""));
    for field in ["elections", "unavailable_seconds", "outages"] {
        assert_eq!(mutated["unmutated"][field], unmutated[field], "{field}");
    }
    assert!(mutated["elections"] != unmutated["elections"] && unmutated.get("unmutated").is_none());
}

#[test]
fn a_long_trace_keeps_the_lost_write_and_the_failover_and_names_clients_as_its_steps_do() {
    let arguments = "fuzz replica-set --seed 2 --workload set --write-concern 1 --faults partition --no-shrink";
    let text = run_splitvote(ROOT, arguments).stdout;
    let (steps, evidence) = text.split_once("It has lost writes:\n").unwrap();
    let [client, "add", element] = evidence.split_whitespace().take(3).collect::<Vec<_>>()[..] else {
        panic!("{evidence}")
    };
    for expected in [
        &format!("{client} learns that its add of {element} succeeded"),
        "primary of term 2",
        "rolls back",
        "more lines",
    ] {
        assert!(steps.contains(expected), "the trace lacks {expected:?}: {steps}");
    }
    assert!(!evidence.contains("line") && !evidence.contains("process"), "{evidence}");
}
