//! Times `analyze` on simulated histories of every model, and prints the table of `docs/performance.md`.
//! `cargo bench --bench analyze -- WORD` runs only the rows that contain `WORD`.

#[path = "support/porcupine.rs"]
mod porcupine;
#[path = "../histories/tests/support/mod.rs"]
mod simulation;
mod support;

use simulation::Workload;
use splitvote_histories::Model::{self, *};
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Instant;

fn build_workload(model: Model, operations: usize, clients: usize) -> Workload {
    Workload { model, operations, clients, keys: 1, values: 0, crash_probability: 0.0, stale_probability: 0.0 }
}

/// Returns each benchmark as `(workload, is_edn, extra_options)`.
fn list_benchmarks() -> Vec<(Workload, bool, &'static str)> {
    let keyed = Workload { keys: 1_000, values: 5, ..build_workload(Register, 1_000_000, 10) };
    let few = |operations, clients, crashes| Workload {
        values: 5,
        crash_probability: crashes,
        ..build_workload(Register, operations, clients)
    };
    let crashing =
        |model, operations, clients| Workload { crash_probability: 0.01, ..build_workload(model, operations, clients) };
    let mut rows = vec![(keyed, true, ""), (build_workload(Counter, 100_000, 5), false, " --consistency linearizable")];
    rows.extend(
        [
            keyed,
            Workload { operations: 10_000_000, keys: 10_000, ..keyed },
            Workload { stale_probability: 0.001, ..keyed },
            build_workload(Register, 100_000, 5),
            build_workload(Register, 1_000_000, 5),
            build_workload(Register, 10_000_000, 5),
            Workload { stale_probability: 0.000_01, ..crashing(Register, 1_000_000, 100) },
            few(10_000, 20, 0.0),
            few(10_000, 100, 0.01),
            few(100_000, 100, 0.01),
            few(1_000_000, 10, 0.01),
            Workload { stale_probability: 0.001, ..few(100_000, 10, 0.0) },
            crashing(MultiRegister, 100_000, 5),
            crashing(MultiRegister, 1_000_000, 5),
            Workload { stale_probability: 0.000_1, ..crashing(MultiRegister, 100_000, 5) },
            crashing(Kv, 100_000, 5),
            crashing(Kv, 1_000_000, 5),
            Workload { stale_probability: 0.000_1, ..crashing(Kv, 100_000, 10) },
            crashing(Mutex, 1_000_000, 10),
            crashing(Set, 100_000, 10),
            crashing(Set, 1_000_000, 10),
            crashing(Counter, 1_000_000, 10),
            crashing(Bank, 1_000_000, 10),
        ]
        .map(|workload| (workload, false, "")),
    );
    // The set benchmarks run last, because simulating a set increases this process's memory, and a child's peak memory
    // includes its parent's.
    rows.sort_by_key(|(workload, ..)| (workload.model == Set, workload.model as u8));
    rows
}

fn describe_workload(
    &Workload { model, operations, clients, keys, values, crash_probability: crashes, stale_probability: lies }: &Workload,
    is_edn: bool,
    options: &str,
) -> String {
    let mut parts = vec![format!("{model}{options}"), format!("{operations} operations"), format!("{clients} clients")];
    parts.extend((keys > 1).then(|| format!("{keys} keys")));
    parts.extend((values > 0).then(|| format!("{values} values")));
    parts.extend((crashes > 0.0).then(|| format!("{}% crash", 100.0 * crashes)));
    parts.extend((lies > 0.0).then(|| "some stale".into()));
    parts.extend(is_edn.then(|| "EDN".into()));
    parts.join(", ")
}

/// Times porcupine-rs in a child process, if `workload` is a register history that porcupine-rs can finish checking.
fn time_peer(workload: &Workload, path: &std::path::Path) -> std::io::Result<Option<f64>> {
    let is_plain = workload.model == Register && workload.crash_probability == 0.0 && workload.stale_probability == 0.0;
    if !is_plain || workload.operations > 1_000_000 || workload.operations / workload.keys > 100_000 {
        return Ok(None);
    }
    let started = Instant::now();
    let status = Command::new(std::env::current_exe()?)
        .arg("--peer")
        .arg(path)
        .args((workload.keys > 1).then_some("keyed"))
        .status()?;
    assert!(status.success(), "the peer did not find the history linearizable");
    Ok(Some(started.elapsed().as_secs_f64()))
}

fn main() -> std::io::Result<()> {
    if let [_, flag, path, keyed @ ..] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--peer"
    {
        assert!(porcupine::is_linearizable(&std::fs::read_to_string(path)?, !keyed.is_empty()));
        return Ok(());
    }
    let name_filter = support::get_name_filter();
    println!(
        "| History | MB | Verdict | Seconds | Peak MB | porcupine-rs seconds | Ratio |\n|---|--:|---|--:|--:|--:|--:|"
    );
    for (workload, is_edn, options) in list_benchmarks() {
        let title = describe_workload(&workload, is_edn, options);
        if !title.contains(&name_filter) {
            continue;
        }
        let file = tempfile::NamedTempFile::new()?;
        let mut writer = BufWriter::new(file.as_file());
        workload.run(1, |entry| {
            writeln!(writer, "{}", if is_edn { simulation::format_edn(&entry) } else { entry.to_string() })
                .expect("the history is written");
        });
        writer.flush()?;
        let timed = support::measure_command(&format!("analyze {} --time-limit 20s{options}", file.path().display()));
        let (megabytes, verdict) =
            (file.as_file().metadata()?.len() / 1_000_000, timed.result["verdict"].as_str().unwrap_or_default());
        let peer = if is_edn { None } else { time_peer(&workload, file.path())? };
        let peer = peer.map_or("| ".into(), |seconds| format!("{seconds:.2} | {:.1} ", seconds / timed.seconds));
        println!(
            "| {title} | {megabytes} | {verdict} | {:.2} | {} | {peer}|",
            timed.seconds,
            timed.peak_bytes / 1_000_000
        );
    }
    Ok(())
}
