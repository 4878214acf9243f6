//! Times `analyze` on each workload, and beside fastlin and AWDIT on their own formats if they are on PATH. It prints the
//! tables of `docs/performance.md`. `cargo bench --bench workloads -- WORD` runs only the rows that contain `WORD`.

mod generators;
#[path = "../support/mod.rs"]
mod support;

use std::io::{BufWriter, Result, Write};
use std::process::{Command, Stdio};
use tempfile::NamedTempFile;
use wait4::Wait4;

/// Each container as `(model, type in fastlin's header)`.
const CONTAINERS: [(&str, &str); 4] =
    [("mutable-set", "set"), ("fifo-queue", "queue"), ("stack", "stack"), ("max-priority-queue", "priorityqueue")];

/// Each level as `(name in splitvote, name in AWDIT)`.
const LEVELS: [(&str, &str); 2] = [("strong-session-read-atomic", "read-atomic"), ("causal", "causal")];

const MILLION: u64 = 1_000_000;

/// Returns a temporary file with what `write_history` writes.
fn create_history_file(
    write_history: impl FnOnce(&mut BufWriter<&std::fs::File>) -> Result<()>,
) -> Result<NamedTempFile> {
    let file = NamedTempFile::with_suffix(".txt")?;
    let mut writer = BufWriter::new(file.as_file());
    write_history(&mut writer).and_then(|()| writer.flush())?;
    drop(writer);
    Ok(file)
}

/// Returns `(seconds, CPU seconds, peak MB)` of `analyze` with `options` on `file`, which has no violation. The seconds are
/// infinite if there is no verdict within a minute.
fn measure_analysis(file: &NamedTempFile, options: &str) -> (f64, f64, u64) {
    let measured =
        support::measure_command(format!("analyze {} --time-limit 60s {options}", file.path().display()).trim_end());
    let is_valid = measured.result["verdict"] == "valid";
    assert!(is_valid || measured.result["reason"] == "limit-reached", "{options}: {}", measured.result);
    (if is_valid { measured.seconds } else { f64::INFINITY }, measured.cpu_seconds, measured.peak_bytes / MILLION)
}

/// Returns `(CPU seconds, peak MB)` of the fastest of three runs of `command_line` on `file`, or `None` if the program is
/// not installed.
fn measure_peer(command_line: &str, file: &NamedTempFile) -> Option<(f64, u64)> {
    let (program, arguments) = command_line.split_once(' ').unwrap_or((command_line, ""));
    let run_peer = |_| {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).arg(file.path()).stdout(Stdio::null());
        let usage = command.spawn().ok()?.wait4().ok()?.rusage;
        Some(((usage.utime + usage.stime).as_secs_f64(), usage.maxrss / MILLION))
    };
    (0..3).filter_map(run_peer).min_by(|first, second| first.0.total_cmp(&second.0))
}

/// Prints the row `title` of a table that compares `analyze` with `options` to the peer's `command_line`.
fn compare_with_peer(title: &str, file: &NamedTempFile, options: &str, command_line: &str) {
    let (_, seconds, megabytes) = measure_analysis(file, options);
    let peer_columns = measure_peer(command_line, file).map_or("| |".into(), |(peer_seconds, peer_megabytes)| {
        format!("{peer_seconds:.2} | {peer_megabytes} | {:.1}", peer_seconds / seconds)
    });
    println!("| {title} | {seconds:.2} | {megabytes} | {peer_columns} |");
}

/// Returns the columns for `count` operations of `model`.
fn measure_model(model: &str, count: u64) -> Result<String> {
    let options = generators::format_model_option(model);
    let file = create_history_file(|writer| generators::write_history(writer, model, count))?;
    let (seconds, _, megabytes) = measure_analysis(&file, &options);
    Ok(format!("{seconds:.2} | {megabytes}"))
}

fn main() -> Result<()> {
    let is_selected = |title: &str| title.contains(&support::get_name_filter());
    // The largest histories come last, because a child's peak memory is at least that of this process.
    println!(
        "| History | CPU seconds | Peak MB | The peer's CPU seconds | Its peak MB | Ratio |\n|---|--:|--:|--:|--:|--:|"
    );
    for (model, header) in CONTAINERS {
        let title = format!("fastlin, {header}");
        if is_selected(&format!("peer {title}")) {
            let file =
                create_history_file(|writer| generators::write_fastlin_history(writer, (model, header), MILLION))?;
            compare_with_peer(&title, &file, "", "fastlin");
        }
    }
    for (session_count, (level, peer_level)) in itertools::iproduct!([20, 100], LEVELS) {
        let title = format!("AWDIT, {peer_level}, {session_count} sessions");
        if is_selected(&format!("peer {title}")) {
            let file = create_history_file(|writer| generators::write_plume_history(writer, 200_000, session_count))?;
            compare_with_peer(
                &title,
                &file,
                &format!("--consistency {level}"),
                &format!("awdit check -i {peer_level}"),
            );
        }
    }
    let models =
        generators::MODELS.split(' ').chain(["model-file"]).filter(|model| is_selected(&format!("model {model}")));
    let small_results: Vec<_> = models.clone().map(|model| measure_model(model, MILLION)).collect::<Result<_>>()?;
    println!("\n| Model | Seconds at 1 million | Peak MB | Seconds at 10 million | Peak MB |\n|---|--:|--:|--:|--:|");
    for (model, small_result) in models.zip(small_results) {
        println!("| {model} | {small_result} | {} |", measure_model(model, 10 * MILLION)?);
    }
    Ok(())
}
