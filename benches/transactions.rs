//! Times `analyze` on simulated transactions, and prints the table of `docs/performance.md`.
//! `cargo bench --bench transactions -- WORD` runs only the rows that contain `WORD`.

#[path = "../histories/tests/simulated_database/mod.rs"]
mod simulated_database;
mod support;

use simulated_database::GeneratorConfig;
use simulated_database::Isolation::{self, *};
use std::process::Command;

/// Each benchmark as `(are_lists, store_isolation, transaction_count, client_count, checked_level)`.
const ROWS: [(bool, Isolation, usize, usize, &str); 12] = [
    (true, Strict, 100_000, 10, "strict-serializable"),
    (true, Strict, 1_000_000, 10, "strict-serializable"),
    (true, Snapshot, 100_000, 10, "strict-serializable"),
    (true, Snapshot, 100_000, 10, "all"),
    (false, Strict, 100_000, 10, "strict-serializable"),
    (false, Strict, 1_000_000, 10, "strict-serializable"),
    (false, Strict, 100_000, 200, "strict-serializable"),
    (false, Stale, 100_000, 10, "serializable"),
    (false, Snapshot, 100_000, 10, "snapshot-isolation"),
    (false, Snapshot, 100_000, 10, "serializable"),
    (false, Lagging, 100_000, 20, "snapshot-isolation"),
    (false, Committed, 1_000_000, 10, "read-committed"),
];

fn main() -> std::io::Result<()> {
    // A child process generates the history, because the measured child's peak memory would include this process's.
    if let [_, flag, row, path] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--write"
    {
        let (are_lists, isolation, transactions, clients, _) = ROWS[row.parse::<usize>().expect("it is a number")];
        let shape = GeneratorConfig { isolation, transactions, clients, keys: 10, failure_probability: 0.02 };
        return std::fs::write(
            path,
            simulated_database::format_history(&simulated_database::simulate_transactions(shape, 1), are_lists),
        );
    }
    println!("| Model | Database | Transactions | Clients | MB | `--consistency` | Verdict | Seconds | Peak MB |");
    println!("|---|---|--:|--:|--:|---|---|--:|--:|");
    for (row, (are_lists, isolation, transactions, clients, level)) in ROWS.into_iter().enumerate() {
        let model = if are_lists { "list-append" } else { "rw-register" };
        let title = format!("{model} | {} | {transactions} | {clients}", format!("{isolation:?}").to_lowercase());
        if !format!("{title} {level}").contains(&support::get_name_filter()) {
            continue;
        }
        let file = tempfile::NamedTempFile::new()?;
        assert!(
            Command::new(std::env::current_exe()?)
                .args(["--write", &row.to_string()])
                .arg(file.path())
                .status()?
                .success()
        );
        let timed = support::measure_command(&format!(
            "analyze {} --consistency {level} --time-limit 60s",
            file.path().display()
        ));
        let (size, verdict) =
            (file.as_file().metadata()?.len() / 1_000_000, timed.result["verdict"].as_str().unwrap_or_default());
        println!(
            "| {title} | {size} | {level} | {verdict} | {:.2} | {} |",
            timed.seconds,
            timed.peak_bytes / 1_000_000
        );
    }
    Ok(())
}
