//! End-to-end tests of `analyze`.

use crate::support::{ROOT, assert_readme_shows, build_command, run_splitvote};
use serde_json::{Value, json};
use std::fs;
use std::path::Path;

const EXAMPLE: &str = "examples/stale-read.edn";

#[test]
fn the_example_is_explained_as_the_readme_shows() {
    let run = run_splitvote(ROOT, &format!("analyze {EXAMPLE}"));
    assert_eq!(run.code, 1);
    assert_readme_shows(EXAMPLE, &run);
    let result = run_splitvote(ROOT, &format!("analyze {EXAMPLE} --json")).parse_json();
    assert_eq!((&result["model"], &result["operations"], &result["keys"]), (&json!("register"), &json!(6), &json!(2)));
    assert_eq!(result["anomalies"][0]["lines"], json!([2, 3, 8, 9, 10, 11]));
}

#[test]
fn standard_input_and_store_directories_are_read() {
    let piped = build_command(ROOT, "analyze -")
        .stdin(fs::File::open(Path::new(ROOT).join(EXAMPLE)).unwrap())
        .output()
        .unwrap();
    assert_eq!(piped.status.code(), Some(1));
    let store = tempfile::tempdir().unwrap();
    assert!(run_splitvote(&store, "analyze .").stderr.contains("history.edn"));
    fs::create_dir(store.path().join("latest")).unwrap();
    fs::copy(Path::new(ROOT).join(EXAMPLE), store.path().join("latest/history.edn")).unwrap();
    assert_eq!([run_splitvote(&store, "analyze .").code, run_splitvote(&store, "analyze latest").code], [1, 1]);
}

#[test]
fn every_file_is_checked_and_the_exit_status_is_the_most_severe() {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("valid", "0 :invoke :read nil\n0 :ok :read nil\n0 :invoke :write 2\n"),
        ("unknown", "0 :invoke :read nil"),
        ("invalid", "0 :invoke :read nil\n0 :ok :read 1\n0 :invoke :write 2\n"),
        ("bad", "0 :invoke :read nil\n0 :okay :read 1\n"),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    for (files, code) in [("valid", 0), ("unknown valid", 3), ("invalid unknown", 1), ("invalid --initial 1", 0)] {
        assert_eq!(run_splitvote(&directory, &format!("analyze {files}")).code, code, "{files}");
    }
    let run = run_splitvote(&directory, "analyze bad invalid valid --json");
    let verdicts: Vec<_> = run.stdout.lines().map(|line| line.parse::<Value>().unwrap()["verdict"].clone()).collect();
    assert_eq!((run.code, verdicts), (2, vec![Value::Null, json!("invalid"), json!("valid")]));
    assert!(run.stderr.contains("bad: line 2: the type :okay"), "{}", run.stderr);
}

#[test]
fn the_text_is_truncated_and_the_json_has_every_invalid_key() {
    let directory = tempfile::tempdir().unwrap();
    let text: String = (0..500).map(|key| format!("0 :invoke :read [{key} nil]\n0 :ok :read [{key} 1]\n")).collect();
    fs::write(directory.path().join("history.txt"), text).unwrap();
    let run = run_splitvote(&directory, "analyze history.txt");
    assert!(run.stdout.lines().count() < 40 && run.stdout.contains("495 more, on keys 5, 6"), "{}", run.stdout);
    assert_eq!(
        run_splitvote(&directory, "analyze history.txt --json").parse_json()["anomalies"].as_array().unwrap().len(),
        500
    );
}

#[test]
fn an_operations_own_fields_appear_in_the_explanation() {
    let directory = tempfile::tempdir().unwrap();
    let text = "{:type :invoke, :f :read, :concern :local, :attempt 1}\n{:type :ok, :value 7, :attempt 2, :index 1}";
    fs::write(directory.path().join("history.edn"), text).unwrap();
    assert!(run_splitvote(&directory, "analyze history.edn").stdout.contains("ok, attempt: 2, concern: local"));
    let result = run_splitvote(&directory, "analyze history.edn --json").parse_json();
    assert_eq!(result["anomalies"][0]["operations"][0]["extra"], json!({ "attempt": "2", "concern": "local" }));
}

#[test]
fn a_transactional_violation_names_the_levels_that_hold_and_those_that_do_not() {
    let run = run_splitvote(ROOT, "analyze examples/write-skew.edn");
    for part in [
        "invalid: not strict-serializable (rw-register",
        "Found: 1 G2-item.",
        "strong-snapshot-isolation.\nRuled out: serializable,",
        "T1 (line 2) read the initial value from key :y, and so missed the 1 that T2 (line 3) wrote.",
    ] {
        assert!(run.code == 1 && run.stdout.contains(part), "{part}\nis not in\n{}", run.stdout);
    }
    assert_eq!(run_splitvote(ROOT, "analyze examples/write-skew.edn --consistency snapshot-isolation").code, 0);
    let mismatch = run_splitvote(ROOT, "analyze examples/stale-read.edn --consistency serializable");
    assert!(
        mismatch.code == 2 && mismatch.stderr.contains("list-append, rw-register, got register; change --consistency")
    );
}

#[test]
fn a_maelstrom_counter_store_is_checked_by_its_final_reads() {
    let directory = tempfile::tempdir().unwrap();
    let operations = [":f :add, :value 3", ":f :read, :value 0", ":f :read, :value 3, :final? true"];
    let history = operations
        .map(|fields| format!("{{:type :invoke, :process 0, {fields}}}\n{{:type :ok, :process 0, {fields}}}\n"));
    for (name, code, expected) in [("g-counter", 0, "taken from the name"), ("counter", 1, "its model is pn-counter")] {
        let store = directory.path().join(format!("store/{name}/20270104T150000"));
        std::fs::create_dir_all(&store)
            .and_then(|()| std::fs::write(store.join("history.edn"), history.concat()))
            .unwrap();
        for file in ["", "/history.edn"] {
            let run = run_splitvote(&directory, &format!("analyze store/{name}/20270104T150000{file}"));
            assert!(run.code == code && run.stdout.contains(expected), "{}{}", run.stdout, run.stderr);
        }
    }
}
