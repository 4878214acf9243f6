//! Tests that `check` and `fuzz` end with a verdict under memory limits, and never abort.

use crate::support::{CommandOutput, ROOT, build_command, run_splitvote};
use std::process::{Command, Stdio};
use std::time::Duration;

/// Runs the program with `arguments` and `--json`, in an address space of `megabytes`.
fn run_with_address_space(megabytes: u64, arguments: &str) -> CommandOutput {
    let script = format!("ulimit -v {}; exec \"$0\" {arguments} --json", megabytes * 1024);
    Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_splitvote")]).output().unwrap().into()
}

#[test]
fn a_job_that_exceeds_the_address_space_is_unknown() {
    for arguments in [
        "check replica-set --members 5 --terms 4 --entries 4",
        "check replica-set --terms 4 --entries 4 --delayed 1 --memory-limit 100G",
        "check raft-mongo --members 5 --terms 5 --entries 5 --property one-primary-per-term --engine stateright",
        "check sharding --shards 12 --keys 12 --start apart",
        "check sharding --shards 12 --keys 12 --start apart --delayed 1",
        "fuzz replica-set --seed 1 --duration 24h --workload causal",
        "fuzz sharding --seed 1 --duration 90m --workload set",
    ] {
        let run = run_with_address_space(200, arguments);
        assert_eq!(run.code, 3, "{arguments}: {}", run.stderr);
        // The allocation failure handler also exits with status 3, but its output has no `model` field.
        assert!(run.parse_json()["model"].is_string(), "{arguments}: {}", run.stdout);
        assert!(run.parse_json()["reason"].as_str().unwrap().contains("memory limit"), "{arguments}: {}", run.stdout);
    }
}

#[test]
fn a_small_job_fits_a_small_address_space_on_any_thread_count() {
    for arguments in ["check replica-set --terms 2 --entries 1", "fuzz replica-set --seed 1 --runs 10"] {
        for threads in [1, 256] {
            let run = run_with_address_space(200, &format!("{arguments} --threads {threads}"));
            assert_eq!(run.code, 0, "{arguments} on {threads} threads: {}{}", run.stdout, run.stderr);
        }
    }
}

/// Returns the peak resident size of the running process `pid`. Unlike `ru_maxrss`, it does not include the memory
/// that the test process had when it spawned `pid`.
fn read_peak_kilobytes(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}

#[test]
fn a_long_run_stays_near_its_memory_limit() {
    for options in ["--duration 24h", "--duration 1h", "--duration 24h --rate 1 --faults none"] {
        let mut command = build_command(
            ROOT,
            &format!("fuzz replica-set --workload causal --seed 1 --runs 4 --memory-limit 30M {options}"),
        );
        let (mut child, mut peak_kilobytes) = (command.stdout(Stdio::null()).spawn().unwrap(), 0);
        while let Some(kilobytes) = read_peak_kilobytes(child.id()) {
            peak_kilobytes = kilobytes;
            std::thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(child.wait().unwrap().code(), Some(3), "{options}");
        assert!(peak_kilobytes < 45_000, "{options}: peak of {peak_kilobytes} kB");
    }
}

#[test]
fn the_memory_of_a_register_run_does_not_grow_with_its_duration() {
    // The whole plan and history of this run take over 100 MB.
    let run = run_splitvote(ROOT, "fuzz replica-set --seed 1 --runs 1 --duration 3h --memory-limit 45M");
    assert_eq!(run.code, 0, "{}", run.stdout);
}
