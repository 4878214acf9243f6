//! Compares the CPU time of `check raft-mongo` with Spin's on the same states, and prints the table of
//! `docs/performance.md`. It needs `spin` and `cc` on PATH.

#[allow(dead_code, reason = "this benchmark has no name filter")]
mod support;

use std::path::Path;
use std::process::{Command, Stdio};
use wait4::Wait4;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/RaftMongo.pml");

/// Spin's fastest exhaustive settings for a safety property.
const COMPILER_OPTIONS: &str = "-O2 -DSAFETY -DNOREDUCE -DNOBOUNDCHECK -DNOFAIR -DNOCOMP -o pan pan.c";

/// Builds Spin's verifier for `bound` terms and entries in `directory`.
fn build_verifier(directory: &Path, bound: u32) {
    let run_tool = |command: &mut Command| {
        let output = command.current_dir(directory).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    };
    run_tool(Command::new("spin").args([&format!("-DTERMS={bound}"), &format!("-DENTRIES={bound}"), "-a", MODEL]));
    run_tool(Command::new("cc").args(COMPILER_OPTIONS.split(' ')));
}

/// Runs the verifier in `directory`, asserts that it passes with `state_count` states, and returns its CPU seconds.
fn measure_verifier(directory: &Path, state_count: u64) -> f64 {
    let table_option = format!("-w{}", state_count.next_power_of_two().ilog2() + 1);
    #[allow(clippy::zombie_processes, reason = "wait4 reaps it")]
    let mut child = Command::new(directory.join("pan")).arg(table_option).stdout(Stdio::piped()).spawn().unwrap();
    let output = std::io::read_to_string(child.stdout.take().unwrap()).unwrap();
    assert!(output.contains("errors: 0") && output.contains(&format!(" {state_count} states, stored")), "{output}");
    let usage = child.wait4().unwrap().rusage;
    (usage.utime + usage.stime).as_secs_f64()
}

fn main() {
    println!("| Members, terms, entries | States | CPU seconds | Spin's | Ratio |\n|---|--:|--:|--:|--:|");
    for (bound, round_count) in [(3, 15), (4, 5)] {
        let directory = tempfile::tempdir().unwrap();
        build_verifier(directory.path(), bound);
        let options = format!("--terms {bound} --entries {bound} --no-symmetry --property one-primary-per-term");
        // The programs alternate, so that a change in the machine's load affects both.
        let (mut state_count, mut seconds, mut spin_seconds) = (0, 0.0, 0.0);
        for _ in 0..round_count {
            let measured = support::run_once(&format!("check raft-mongo {options} --threads 1"));
            state_count = measured.result["states"].as_u64().unwrap();
            seconds += measured.cpu_seconds / f64::from(round_count);
            spin_seconds += measure_verifier(directory.path(), state_count) / f64::from(round_count);
        }
        let ratio = spin_seconds / seconds;
        println!("| 3, {bound}, {bound} | {state_count} | {seconds:.2} | {spin_seconds:.2} | {ratio:.1} |");
    }
}
