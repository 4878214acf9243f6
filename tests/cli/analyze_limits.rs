//! Tests that `analyze` ends with the verdict `unknown` at every limit and signal.

use crate::support::{CommandOutput, ROOT, build_command};
use rustix::process::{Pid, Signal, kill_process};
use std::io::Write;
use std::process::{Command, Stdio};

/// A byte count above a pipe's capacity, so that a completed write of this size proves that the program is reading.
const PIPE_FILL_BYTES: usize = 1 << 20;

#[test]
fn a_signal_or_the_time_limit_ends_the_wait_on_an_open_pipe() {
    for (arguments, signal, expected_reason) in [
        ("analyze -", Some(Signal::INT), "interrupted"),
        ("analyze -", Some(Signal::TERM), "interrupted"),
        ("audit --config -", Some(Signal::INT), "interrupted"),
        ("audit --config - --time-limit 100ms", None, "time limit"),
        ("analyze - --time-limit 100ms", None, "time-limit"),
    ] {
        let mut command = build_command(ROOT, &format!("{arguments} --json"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        if let Some(signal) = signal {
            stdin.write_all(&vec![b' '; PIPE_FILL_BYTES]).unwrap();
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
        let run = CommandOutput::from(child.wait_with_output().unwrap());
        assert!(run.code == 3 && run.stdout.contains(expected_reason), "{arguments}: {}", run.stdout);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_address_space_limit_gives_unknown() {
    // No order of the unacknowledged adds gives the odd sum that is read last, but the checker must try each order.
    let adds =
        (1..=60).map(|process| format!("{process} :invoke :add {}\n", 2 * process * 1_000_003 + 2 * process * process));
    let hard_search = adds.collect::<String>() + "0 :invoke :read nil\n0 :ok :read 1800000001\n";
    // Each element uses far more memory as a parsed value than as text.
    let large_value =
        format!("0 :invoke :add 1\n0 :ok :add 1\n0 :invoke :read nil\n0 :ok :read [{}]\n", "1 ".repeat(15_000_000));
    let directory = tempfile::tempdir().unwrap();
    for (text, options) in [(hard_search, "--model counter --consistency linearizable"), (large_value, "--model set")] {
        std::fs::write(directory.path().join("history.txt"), text).unwrap();
        let script = format!("ulimit -v 400000 && exec \"$0\" analyze history.txt --threads 2 --json {options}");
        let mut shell = Command::new("sh");
        let run = CommandOutput::from(
            shell.current_dir(&directory).args(["-c", &script, env!("CARGO_BIN_EXE_splitvote")]).output().unwrap(),
        );
        assert_eq!(
            (run.code, run.parse_json()["undecided"][0]["reason"].as_str()),
            (3, Some("memory-limit")),
            "{options}"
        );
    }
}
