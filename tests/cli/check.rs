//! End-to-end tests of `check`, `run` and `mutations`.

use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{ROOT, assert_readme_shows, build_command, run_splitvote};

#[test]
fn the_readmes_command_prints_the_counterexample_that_the_readme_shows() {
    let readme = fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    let arguments =
        readme.lines().find_map(|line| line.strip_prefix("cargo run --release --no-default-features -- ")).unwrap();
    let run = run_splitvote(ROOT, arguments);
    assert_eq!(run.code, 1);
    assert_readme_shows(arguments, &run);
}

#[test]
fn every_scenario_meets_its_expectations() {
    let directories =
        ["tests/scenarios", "tests/scenarios/timed", "tests/scenarios/sharding", "tests/scenarios/transactions"]
            .map(|name| fs::read_dir(Path::new(ROOT).join(name)).unwrap());
    let scenarios: Vec<_> =
        directories.into_iter().flatten().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    assert!(scenarios.len() >= 40);
    for scenario in scenarios {
        let run = run_splitvote(
            scenario.parent().unwrap(),
            &format!("run --json {}", scenario.file_name().unwrap().display()),
        );
        let expects_violation = fs::read_to_string(&scenario).unwrap().contains("expect violation");
        assert_eq!(
            (run.code, &run.parse_json()["departure"]),
            (expects_violation.into(), &Value::Null),
            "{scenario:?}"
        );
    }
}

#[test]
fn a_pass_reports_its_bounds_witnesses_and_collision_probability() {
    let arguments = "check replica-set --terms 2 --entries 2 --without journal";
    let (text, result) =
        (run_splitvote(ROOT, arguments), run_splitvote(ROOT, &format!("{arguments} --json")).parse_json());
    assert_eq!(text.code, 0);
    for part in [
        "valid",
        "2 terms, 2 entries, 0 delayed messages, without journal",
        "reached     acknowledged-write",
        "fingerprints",
    ] {
        assert!(text.stdout.contains(part), "{part} is not in\n{}", text.stdout);
    }
    assert_eq!(result["bounds"], json!({ "terms": 2, "entries": 2, "delayed": 0, "without": ["journal"] }));
    assert_eq!(result["witnesses"]["failover"], true);
    assert!((1e-15..1e-9).contains(&result["collision_chance"].as_f64().unwrap()));
}

#[test]
fn the_default_bounds_print_each_search_and_stop_at_a_violation() {
    let run = run_splitvote(ROOT, "check replica-set --mutate commit-earlier-term");
    let verdicts: Vec<_> = run
        .stdout
        .lines()
        .skip(2)
        .take_while(|line| !line.is_empty())
        .map(|line| line.split_whitespace().last())
        .collect();
    assert_eq!((run.code, verdicts), (1, vec![Some("valid"), Some("invalid")]));
}

#[test]
fn a_saved_trace_replays_and_diverges_without_its_mutation() {
    let directory = tempfile::tempdir().unwrap();
    let found =
        run_splitvote(&directory, "check replica-set --mutate update-position-without-term --save trace.txt --json")
            .parse_json();
    let replayed = run_splitvote(&directory, "run trace.txt --json");
    assert_eq!((replayed.code, &replayed.parse_json()["violation"]), (1, &found["violation"]));

    let script = fs::read_to_string(directory.path().join("trace.txt")).unwrap();
    fs::write(directory.path().join("fixed.txt"), script.replace("mutate update-position-without-term", "")).unwrap();
    let fixed = run_splitvote(&directory, "run fixed.txt --json");
    let steps = found["violation"]["steps"].as_array().unwrap();
    let commit = steps.iter().position(|step| step["text"].as_str().unwrap().contains("commits")).unwrap();
    assert_eq!((fixed.code, &fixed.parse_json()["departure"]["step"]), (3, &json!(commit + 1)));

    assert_eq!(run_splitvote(&directory, "run fixed.txt trace.txt").code, 1);
    let with_missing = run_splitvote(&directory, "run missing.txt trace.txt --json");
    let results: Vec<serde_json::Value> = with_missing.stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(
        (with_missing.code, &results[0]["file"], &results[1]["verdict"]),
        (2, &json!("missing.txt"), &json!("invalid"))
    );
}

#[test]
fn nothing_is_written_without_a_trace_or_over_an_input() {
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(run_splitvote(&directory, "check replica-set --terms 1 --save none.txt").code, 0);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    fs::copy(Path::new(ROOT).join("examples/rs-conf.json"), directory.path().join("rs.json")).unwrap();
    let run = run_splitvote(&directory, "check replica-set --config rs.json --write-concern 1 --save ./rs.json");
    assert!(run.code == 2 && run.stderr.contains("overwrite an input"), "{}", run.stderr);
}

#[test]
fn lowered_default_bounds_still_find_a_lost_write() {
    let result = run_splitvote(ROOT, "check replica-set --members PSSAAAN --write-concern 1 --time-limit 10m --json")
        .parse_json();
    assert_eq!(result["verdict"], "invalid");
}

#[test]
fn no_property_passes_where_optimes_are_not_unique() {
    let result =
        run_splitvote(ROOT, "check replica-set --terms 1 --mutate vote-not-durable --property log-matching --json")
            .parse_json();
    assert_eq!(result["violation"]["property"], "one-primary-per-term");
}

#[test]
fn a_witness_is_shown_without_a_verdict() {
    let run = run_splitvote(ROOT, "check replica-set --witness catch-up --json");
    let result = run.parse_json();
    assert_eq!((run.code, &result["verdict"]), (0, &Value::Null));
    assert!(
        result["witness"]["steps"].as_array().unwrap().last().unwrap()["command"].as_str().unwrap().contains("pull")
    );
}

#[test]
fn utf16_and_crlf_files_give_the_same_result() {
    let directory = tempfile::tempdir().unwrap();
    for (file, arguments) in [
        ("examples/rs-conf.json", "check replica-set --terms 1 --json --config"),
        ("tests/scenarios/stale-read.txt", "run --json"),
    ] {
        let text = fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let results =
            [text.into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()].map(
                |bytes| {
                    fs::write(directory.path().join("input"), bytes).unwrap();
                    let result = run_splitvote(&directory, &format!("{arguments} input")).parse_json();
                    ["verdict", "hosts", "states", "violation"].map(|field| result[field].clone())
                },
            );
        assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
    }
}

#[test]
fn a_limit_gives_unknown_and_reports_partial_coverage() {
    for (limit, reason) in [("--time-limit 200ms", "time limit"), ("--memory-limit 40M", "memory limit")] {
        let run = run_splitvote(ROOT, &format!("check replica-set --members 5 --terms 4 --entries 4 {limit}"));
        assert!(
            run.code == 3 && run.stdout.contains(reason) && run.stdout.contains("every behaviour of up to"),
            "{}",
            run.stdout
        );
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_gives_unknown() {
    let mut child =
        build_command(ROOT, "check replica-set --members 5 --no-symmetry").stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    // The heading is printed after the signal handler is installed.
    output.read_line(&mut String::new()).unwrap();
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    let rest = std::io::read_to_string(output).unwrap();
    assert!(child.wait().unwrap().code() == Some(3) && rest.contains("interrupted"), "{rest}");
}

#[test]
fn an_invalid_option_or_file_is_named_in_the_error() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("mongosh.json"), "{\n  _id: rs0\n}").unwrap();
    fs::write(directory.path().join("latin1.txt"), b"splitvote script 1\n# caf\xe9\n").unwrap();
    for (arguments, named) in [
        ("check replica-set --members PSX", "--members"),
        ("check replica-set --members 8", "at most 7 members may vote"),
        ("check replica-set --members AAA", "not an arbiter"),
        ("check replica-set --terms 0", "--terms"),
        ("check replica-set --delayed 99", "delayed"),
        ("check replica-set --write-concern 4", "unsatisfiable"),
        ("check replica-set --write-concern 0 --journal", "write-concern must be at least 1 with journal, got 0"),
        ("check replica-set --mutate nothing", "vote-not-durable"),
        ("check replica-set --protocol primary-backup", "depends on time"),
        ("check replica-set --linearizable-reads lease", "depends on time"),
        ("check replica-set --without clients --property no-stale-read", "no clients"),
        ("check replica-set --engine stateright --property leader-completeness", "no observer"),
        ("check replica-set --config mongosh.json", "mongosh.json: line 2"),
        ("check replica-set --save no/such/directory", "--save"),
        ("check raft-mongo --members 8", "--members"),
        ("check raft-mongo --memory-limit 8", "--memory-limit"),
        ("run latin1.txt", "latin1.txt: line 2"),
    ] {
        let run = run_splitvote(&directory, arguments);
        assert!(run.code == 2 && run.stderr.contains(named) && run.stdout.is_empty(), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn each_listed_mutation_has_a_rule_and_a_line_in_the_manual() {
    let pages = ["docs/protocol.md", "docs/membership.md", "docs/liveness.md"];
    let manual = pages.map(|page| fs::read_to_string(Path::new(ROOT).join(page)).unwrap()).concat();
    let listed: Vec<Value> =
        run_splitvote(ROOT, "mutations --json").stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(listed.len(), 29);
    for mutation in listed {
        assert!(
            manual.contains(mutation["name"].as_str().unwrap()) && mutation["rule"].as_str().unwrap().len() > 20,
            "{mutation}"
        );
    }
}

#[test]
fn the_explorer_serves_both_models_on_loopback() {
    for (model, expected) in [("raft-mongo", "Elect"), ("replica-set", "StartElection")] {
        let mut child =
            build_command(ROOT, &format!("check {model} --explore 0 --json")).stdout(Stdio::piped()).spawn().unwrap();
        let announced: Value =
            BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
        let address = announced["explorer"].as_str().unwrap().trim_start_matches("http://").trim_end_matches('/');
        let attempts = (0..500).map(|_| {
            TcpStream::connect(address).inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(20)))
        });
        let mut response = String::new();
        if let Some(mut stream) = attempts.flatten().next() {
            let _ = stream
                .write_all(b"GET /.states/0 HTTP/1.0\r\n\r\n")
                .and_then(|()| stream.read_to_string(&mut response));
        }
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(address.starts_with("127.0.0.1:") && response.contains(expected), "{address}: {response}");
    }
}

#[test]
fn every_model_reports_its_unexercised_properties() {
    for (arguments, expected) in [
        ("replica-set --terms 2 --entries 2", &["no-stale-read"][..]),
        ("raft-mongo --terms 2 --entries 2", &[]),
        ("raft-mongo --terms 1 --property never-rollback-committed", &["never-rollback-committed"]),
        ("sharding --keys 1 --writes 0 --property one-owner,no-stale-read", &["no-stale-read"]),
    ] {
        let result = run_splitvote(ROOT, &format!("check {arguments} --json")).parse_json();
        assert_eq!((&result["verdict"], &result["unexercised_properties"]), (&json!("valid"), &json!(expected)));
        let text = run_splitvote(ROOT, &format!("check {arguments}")).stdout;
        assert_eq!(text.contains(&format!("unexercised {}", expected.join(", "))), !expected.is_empty(), "{text}");
    }
}

#[test]
fn an_unexercised_property_is_not_listed_as_checked() {
    let text = run_splitvote(ROOT, "check replica-set --terms 2 --entries 2").stdout;
    let find_line = |label: &str| text.lines().find(|line| line.trim_start().starts_with(label)).unwrap();
    assert!(find_line("unexercised").contains("no-stale-read"), "{text}");
    assert!(find_line("checked").ends_with("acknowledged-write-survives"), "{text}");
}

#[test]
fn a_membership_option_without_its_extension_is_rejected() {
    for (arguments, expected) in [
        ("check replica-set --versions 3", "versions has no effect unless"),
        ("check replica-set --members PSSR", "members can include R only if"),
        ("check replica-set --with reconfig --mutate initial-sync-ignores-rollback", "use fuzz"),
        ("check raft-reconfig --entries 5", "entries must be between 0 and 4, got 5"),
        ("fuzz replica-set --faults reconfig --protocol primary-backup", "must be pv1 or raft"),
        ("fuzz sharding --faults all,reconfig", "only for a single replica set"),
    ] {
        let run = run_splitvote(ROOT, arguments);
        assert!(run.code == 2 && run.stderr.contains(expected), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn a_mutation_of_membership_change_enables_reconfigs() {
    for command in ["check replica-set", "fuzz replica-set --seed 1 --no-shrink"] {
        let run = run_splitvote(ROOT, &format!("{command} --mutate reconfig-multiple-voters"));
        assert!(run.code == 1 && run.stdout.contains("with reconfig"), "{command}: {}{}", run.stdout, run.stderr);
    }
}

#[test]
fn the_program_lists_and_prints_its_scenarios_outside_the_repository() {
    let directory = tempfile::tempdir().unwrap();
    let listed = run_splitvote(&directory, "scenarios --json").stdout;
    let listed: Vec<Value> = listed.lines().map(|line| line.parse().unwrap()).collect();
    assert!(listed.len() >= 60 && listed.iter().all(|scenario| scenario["description"] != ""));
    let expected = fs::read_to_string(Path::new(ROOT).join("tests/scenarios/timed/failover.txt")).unwrap();
    assert_eq!(run_splitvote(&directory, "scenarios timed/failover").stdout, expected);
    assert_eq!(run_splitvote(&directory, "scenarios missing").code, 2);
}
