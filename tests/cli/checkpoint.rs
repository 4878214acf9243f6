//! Tests `check --checkpoint` across processes, and at the memory limit.

use crate::support::{CommandOutput, ROOT, build_command, run_splitvote};
use serde_json::Value;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

const SPLITVOTE: &str = env!("CARGO_BIN_EXE_splitvote");

fn get_result_fields(run: &CommandOutput) -> [Value; 5] {
    let result = run.parse_json();
    ["verdict", "states", "depth", "witnesses", "violation"].map(|field| result[field].clone())
}

/// Runs `arguments` in `directory`, and sends it `signal` once its log of fingerprints has `min_bytes`.
fn run_until_signal(directory: &Path, arguments: &str, min_bytes: u64, signal: &str) {
    let mut child = build_command(directory, arguments).stdout(Stdio::null()).spawn().unwrap();
    while !fs::metadata(directory.join("d/search-1/fingerprints")).is_ok_and(|file| file.len() >= min_bytes) {
        assert!(child.try_wait().unwrap().is_none(), "`{arguments}` ended before {min_bytes} bytes were logged");
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap().success());
    child.wait().unwrap();
}

#[test]
fn a_search_of_actors_resumes_after_any_signal_with_the_uninterrupted_result() {
    for options in ["--terms 3 --entries 2", "--terms 2 --entries 3 --no-symmetry --read-concern majority"] {
        let (directory, search) = (tempfile::tempdir().unwrap(), format!("check replica-set {options} --json"));
        let (expected, resumable) = (run_splitvote(&directory, &search), format!("{search} --checkpoint d"));
        let log_bytes = 8 * expected.parse_json()["states"].as_u64().unwrap();
        for (tenths, signal) in [(1, "TERM"), (3, "KILL"), (5, "INT")] {
            run_until_signal(directory.path(), &resumable, log_bytes * tenths / 10, signal);
        }
        let resumed = run_splitvote(&directory, &resumable);
        assert_eq!(get_result_fields(&resumed), get_result_fields(&expected), "{options}");
        assert!(resumed.parse_json()["resumed_states"].as_u64() > Some(0), "{options}");
        let other = run_splitvote(&directory, &format!("{resumable} --write-concern 1"));
        assert!(other.code == 2 && other.stderr.contains("another model, bound or setting"), "{}", other.stderr);
    }
}

#[test]
#[ignore = "takes a minute; run it with --ignored after a change to spilling"]
fn a_search_that_spills_has_the_result_of_one_that_fits_in_memory() {
    for options in
        ["--property one-primary-per-term --max-depth 14", "--no-symmetry --property never-rollback-committed"]
    {
        let search = format!("check raft-mongo --members 5 --terms 3 --entries 3 {options} --json");
        let (directory, expected) = (tempfile::tempdir().unwrap(), run_splitvote(ROOT, &search));
        let limited = format!("{search} --threads 8 --memory-limit 85M");
        assert_eq!(run_splitvote(&directory, &limited).code, 3, "{options}");
        let spilled = run_splitvote(&directory, &format!("{limited} --checkpoint d"));
        assert_eq!(get_result_fields(&spilled), get_result_fields(&expected), "{options}");
    }
}

#[test]
#[ignore = "takes a minute; run it with --ignored after a change to the search"]
fn a_search_that_postpones_flushes_has_the_same_result_when_it_spills() {
    let (directory, search) =
        (tempfile::tempdir().unwrap(), "check replica-set --terms 2 --entries 3 --no-symmetry --json");
    let limited = format!("{search} --threads 2 --memory-limit 110M");
    assert_eq!(run_splitvote(&directory, &limited).code, 3);
    let spilled = run_splitvote(&directory, &format!("{limited} --checkpoint d"));
    assert_eq!(get_result_fields(&spilled), get_result_fields(&run_splitvote(ROOT, search)));
}

#[test]
fn a_failed_write_is_an_error_that_keeps_the_last_checkpoint() {
    let (directory, search) =
        (tempfile::tempdir().unwrap(), "check raft-mongo --terms 4 --entries 4 --property one-primary-per-term --json");
    let resumable = format!("{search} --checkpoint d");
    run_until_signal(directory.path(), &resumable, 1, "TERM");
    let script = format!("trap '' XFSZ; ulimit -f 1; exec \"$0\" {resumable}");
    let failed = CommandOutput::from(
        Command::new("sh").args(["-c", &script, SPLITVOTE]).current_dir(&directory).output().unwrap(),
    );
    assert!(failed.code == 2 && failed.stderr.contains("d/search-1/"), "{}", failed.stderr);
    let resumed = run_splitvote(&directory, &resumable);
    assert!(resumed.parse_json()["resumed_states"].as_u64() > Some(0));
    assert_eq!(get_result_fields(&resumed), get_result_fields(&run_splitvote(ROOT, search)));
}

#[test]
fn the_slurm_example_requeues_only_a_search_that_its_time_limit_stopped() {
    let directory = tempfile::tempdir().unwrap();
    let mock = directory.path().join("scontrol");
    fs::write(&mock, "#!/bin/sh\necho \"$@\" >>requeued\n").unwrap();
    fs::set_permissions(&mock, fs::Permissions::from_mode(0o755)).unwrap();
    let path =
        format!("{}:{}:/usr/bin:/bin", directory.path().display(), Path::new(SPLITVOTE).parent().unwrap().display());
    for (time_limit, verdict) in [("0s", "unknown"), ("1h", "valid")] {
        let mut job = Command::new("bash");
        job.arg(format!("{ROOT}/examples/slurm/search.sh")).args(["d", time_limit, "raft-mongo"]);
        assert!(job.env("PATH", &path).env("SLURM_JOB_ID", "7").current_dir(&directory).status().unwrap().success());
        let result: Value = serde_json::from_slice(&fs::read(directory.path().join("d/result.json")).unwrap()).unwrap();
        assert_eq!(result["verdict"], verdict);
        assert_eq!(fs::read_to_string(directory.path().join("requeued")).unwrap(), "requeue 7\n");
    }
}
