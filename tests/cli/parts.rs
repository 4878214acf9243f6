//! End-to-end tests of `fuzz --part` and `merge`.

use crate::support::{ROOT, run_splitvote};
use serde_json::Value;
use std::fs;
use std::path::Path;

fn save_part(directory: &Path, options: &str, part: &str, file: &str) {
    fs::write(directory.join(file), run_splitvote(directory, &format!("fuzz {options} --part {part} --json")).stdout)
        .unwrap();
}

fn remove_timing_fields(mut result: Value) -> Value {
    result["seconds"].take();
    result
}

#[test]
fn merged_parts_are_the_whole_campaign() {
    for (options, code) in [
        (format!("replica-set --config {ROOT}/examples/rs-conf.json --duration 20s --wtimeout 2s"), 0),
        ("sharding --workload set --duration 20s".into(), 0),
        ("replica-set --mutate update-position-without-term".into(), 1),
        ("replica-set --read-concern local --read-preference secondary --tags a:b --duration 5s".into(), 3),
    ] {
        let (directory, options) = (tempfile::tempdir().unwrap(), format!("{options} --seed 11 --runs 23"));
        (1..=5).for_each(|number| save_part(directory.path(), &options, &format!("{number}/5"), &number.to_string()));
        let whole = run_splitvote(&directory, &format!("fuzz {options} --json --save a.txt --history a.edn"));
        let merged = run_splitvote(&directory, "merge 4 2 5 1 3 --json --save b.txt --history b.edn");
        assert_eq!((whole.code, merged.code), (code, code), "{options}: {}", merged.stderr);
        assert_eq!(remove_timing_fields(merged.parse_json()), remove_timing_fields(whole.parse_json()), "{options}");
        assert!(code != 1 || whole.parse_json()["violation"]["run"].as_u64() > Some(4), "the first part should pass");
        let read = |name| fs::read_to_string(directory.path().join(name)).ok();
        assert!(read("a.edn").is_some() && (read("a.txt"), read("a.edn")) == (read("b.txt"), read("b.edn")));
    }
}

#[test]
fn parts_that_are_missing_repeated_or_from_other_settings_are_rejected() {
    let (directory, options) = (tempfile::tempdir().unwrap(), "replica-set --duration 5s --runs 6 --seed");
    for (more, part, file) in [
        ("1", "1/3", "a"),
        ("1", "2/3", "b"),
        ("1", "3/3", "c"),
        ("2", "3/3", "seed"),
        ("1 --journal", "3/3", "j"),
        ("1", "2/2", "half"),
    ] {
        save_part(directory.path(), &format!("{options} {more}"), part, file);
    }
    let last = fs::read_to_string(directory.path().join("c")).unwrap();
    for (file, text) in [
        ("whole", run_splitvote(&directory, &format!("fuzz {options} 1 --json")).stdout),
        ("empty", String::new()),
        ("cut", last[..last.len() / 2].into()),
        ("later", last.replace(r#""format":1"#, r#""format":2"#)),
        ("short", last.replace(r#""findings":{"runs":2"#, r#""findings":{"runs":1"#)),
    ] {
        fs::write(directory.path().join(file), text).unwrap();
    }
    for (files, expected_error) in [
        ("a", "2 of 3 parts are missing: 2,3"),
        ("a b c b", "part 2/3 is repeated"),
        ("a b seed", "seed: the settings differ: it has seed 2 where a has seed 1"),
        ("a b j", "it has journal true"),
        ("a half c", "half: it is part 2/2"),
        ("a b whole", "whole: expected the output of fuzz --part"),
        ("a b empty", "empty: the file is empty"),
        ("a b cut", "line 1"),
        ("a b later", "a later release"),
        ("a b short", "does not have the runs"),
        ("a b c --save c", "would overwrite an input"),
    ] {
        let run = run_splitvote(&directory, &format!("merge {files}"));
        assert!(run.code == 2 && run.stderr.contains(expected_error), "{files}: {}", run.stderr);
    }
    for arguments in ["--part 1/2 --runs 9", "--part 3/2 --runs 9 --seed 1", "--part 1/10 --runs 9 --seed 1"] {
        assert_eq!(run_splitvote(&directory, &format!("fuzz replica-set {arguments}")).code, 2, "{arguments}");
    }
}

#[test]
fn a_part_that_a_limit_stopped_makes_the_merged_verdict_unknown() {
    let (directory, options) = (tempfile::tempdir().unwrap(), "replica-set --duration 5s --runs 4 --seed 1");
    save_part(directory.path(), options, "1/2", "a");
    save_part(directory.path(), &format!("{options} --time-limit 0s"), "2/2", "b");
    let run = run_splitvote(&directory, "merge a b");
    assert!(run.code == 3 && run.stdout.contains("in run 3,"), "{}", run.stdout);
}

#[test]
fn parts_saved_in_the_first_format_still_merge() {
    let result = run_splitvote(ROOT, "merge tests/saved/parts-1.jsonl --json").parse_json();
    assert_eq!((&result["violation"]["property"], &result["runs"]), (&"acknowledged-write-survives".into(), &1.into()));
}
