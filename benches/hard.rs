//! Times `analyze` on objects with many clients and timeouts, and prints the table of `docs/performance.md`.
//! `cargo bench --bench hard -- WORD` runs only the rows that contain `WORD`.

#[path = "../histories/tests/contended_store/mod.rs"]
mod contended_store;
mod support;

use contended_store::Contention;
use splitvote_histories::Model::{self, Counter, Kv, MultiRegister, Register};

const SEEDS: std::ops::Range<u64> = 100..103;

/// Each row as `(model, operations, clients, values, percentage of timeouts)`.
const ROWS: [(Model, usize, usize, usize, u32); 15] = [
    (Register, 20_000, 50, 300, 10),
    (Register, 20_000, 200, 300, 10),
    (Register, 20_000, 400, 3_000, 20),
    (MultiRegister, 200, 30, 5, 0),
    (MultiRegister, 2_000, 5, 5, 1),
    (MultiRegister, 20_000, 100, 5, 20),
    (MultiRegister, 2_000, 200, 20, 5),
    (Kv, 500, 10, 5, 20),
    (Kv, 1_000, 50, 0, 5),
    (Kv, 1_000, 50, 5, 20),
    (Counter, 2_000, 5, 5, 5),
    (Counter, 500, 50, 100, 5),
    (Counter, 2_000, 50, 5, 20),
    (Counter, 2_000, 50, 100, 5),
    (Counter, 2_000, 100, 1_000, 5),
];

/// Returns the number of seeds that get the right verdict within 5 s, and their highest seconds and peak megabytes.
fn measure_histories(contention: Contention, has_stale_read: bool) -> std::io::Result<String> {
    let (file, mut measurements) = (tempfile::NamedTempFile::new()?, Vec::new());
    for seed in SEEDS {
        std::fs::write(&file, contention.generate_history(seed, has_stale_read))?;
        let options = format!("--model {} --consistency {} --time-limit 5s", contention.model, Contention::LEVEL);
        let measured = support::measure_command(&format!("analyze {} {options}", file.path().display()));
        assert_ne!(measured.result["verdict"], if has_stale_read { "valid" } else { "invalid" }, "{contention:?}");
        measurements
            .extend((measured.result["verdict"] != "unknown").then_some((measured.seconds, measured.peak_bytes)));
    }
    let seconds =
        measurements.iter().map(|measured| measured.0).reduce(f64::max).map(|seconds| format!("{seconds:.2}"));
    let megabytes = measurements.iter().map(|measured| measured.1).max().map(|bytes| (bytes / 1_000_000).to_string());
    Ok(format!("{} | {} | {}", measurements.len(), seconds.unwrap_or_default(), megabytes.unwrap_or_default()))
}

fn main() -> std::io::Result<()> {
    println!(
        "| Model | Operations | Clients | Values | Timeouts | Valid: decided | Seconds | MB | Invalid: decided | Seconds | MB |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    for (model, operation_count, client_count, value_count, timeout_percentage) in ROWS {
        let values = if value_count == 0 { "unique".into() } else { value_count.to_string() };
        let title = format!("{model} | {operation_count} | {client_count} | {values} | {timeout_percentage}%");
        if title.contains(&support::get_name_filter()) {
            let contention = Contention { model, operation_count, client_count, value_count, timeout_percentage };
            println!(
                "| {title} | {} | {} |",
                measure_histories(contention, false)?,
                measure_histories(contention, true)?
            );
        }
    }
    Ok(())
}
