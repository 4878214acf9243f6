//! Times the built program.

use serde_json::Value;
use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;
use wait4::Wait4;

#[allow(dead_code, reason = "each benchmark reads only some of the fields")]
pub struct Measurement {
    pub result: Value,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_bytes: u64,
}

/// Runs the program once with `options`, and keeps the first line of its JSON output.
pub fn run_once(options: &str) -> Measurement {
    let started = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_splitvote"));
    command.args(options.split(' ')).arg("--json").stdout(Stdio::piped());
    #[allow(clippy::zombie_processes, reason = "wait4 reaps it")]
    let mut child = command.spawn().expect("the program starts");
    let (mut output, mut first) = (BufReader::new(child.stdout.take().expect("it is piped")), String::new());
    output.read_line(&mut first).and_then(|_| io::copy(&mut output, &mut io::sink())).expect("it prints text");
    let usage = child.wait4().expect("it ends").rusage;
    let result = serde_json::from_str(&first).expect("it prints JSON");
    Measurement {
        result,
        seconds: started.elapsed().as_secs_f64(),
        cpu_seconds: (usage.utime + usage.stime).as_secs_f64(),
        peak_bytes: usage.maxrss,
    }
}

/// Returns the fastest of up to five runs. No run starts after `seconds` have passed.
pub fn measure_best_run(seconds: f64, options: &str) -> Measurement {
    let started = Instant::now();
    let runs = (0..5).take_while(|_| started.elapsed().as_secs_f64() < seconds).map(|_| run_once(options));
    runs.min_by(|a, b| a.seconds.total_cmp(&b.seconds)).expect("there is one run")
}

/// Returns the fastest of up to five runs that start within ten seconds.
pub fn measure_command(options: &str) -> Measurement {
    measure_best_run(10.0, options)
}

/// Returns the substring that a benchmark's name must contain to be run.
pub fn get_name_filter() -> String {
    std::env::args().skip(1).find(|argument| argument != "--bench").unwrap_or_default()
}
