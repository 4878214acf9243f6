//! Times the built program and unmodified stateright, and prints the table of `docs/performance.md`.
//!
//! `cargo bench --bench search -- WORD` runs only the rows whose options contain `WORD`.

mod support;

use support::Measurement;

const ONE_PROPERTY: &str = "--property one-primary-per-term";
const STATERIGHT_ENGINE: &str = "--engine stateright";

/// Returns the arguments of each `splitvote check` benchmark, with the extra option of the run that it is compared
/// with.
fn list_benchmarks() -> Vec<(String, Option<&'static str>)> {
    let bare = "--without journal,gossip,clients";
    let figure_2 = "--mutate update-position-without-term --property committed-entry-survives";
    vec![
        ("raft-mongo --members 3 --terms 3 --entries 3 --no-symmetry".into(), Some(STATERIGHT_ENGINE)),
        (format!("raft-mongo --members 3 --terms 4 --entries 4 --no-symmetry {ONE_PROPERTY}"), Some(STATERIGHT_ENGINE)),
        (format!("raft-mongo --members 5 --terms 3 --entries 3 {ONE_PROPERTY}"), Some("--threads 1")),
        (format!("replica-set --terms 2 --entries 2 {bare} {ONE_PROPERTY}"), Some(STATERIGHT_ENGINE)),
        (format!("replica-set --members 5 --terms 2 --entries 1 {figure_2}"), None),
        ("replica-set".into(), None),
        ("replica-set --terms 3 --entries 3".into(), None),
        (format!("replica-set --members 5 --terms 3 --entries 2 {bare}"), None),
        ("replica-set --members 5 --terms 3 --entries 2 --without journal,clients --witness committed-copy-rolled-back".into(), None),
        ("replica-set --members 5 --terms 2 --entries 2".into(), None),
        ("raft-reconfig --members 3 --terms 2 --entries 2 --versions 3".into(), Some(STATERIGHT_ENGINE)),
        ("raft-reconfig --members 4 --terms 4 --entries 0 --versions 4".into(), None),
        ("replica-set --with reconfig".into(), None),
        ("raft-mongo --terms 2 --entries 2 --liveness".into(), None),
        ("raft-mongo --liveness".into(), None),
        ("replica-set --liveness".into(), None),
        ("sharding --liveness".into(), None),
        ("sharding".into(), None),
        ("sharding --shards 4 --keys 2 --migrations 2".into(), Some("--threads 1")),
    ]
}

fn measure_check(options: &str) -> Measurement {
    let measured = support::measure_command(&format!("check {options}"));
    assert_ne!(measured.result["verdict"], "unknown", "{options} was cut short");
    measured
}

fn main() {
    let name_filter = support::get_name_filter();
    println!("| `splitvote check` | States | Seconds | Peak MB | Compared with | Its states | Its seconds | Ratio |");
    println!("|---|--:|--:|--:|---|--:|--:|--:|");
    for (options, peer) in list_benchmarks().into_iter().filter(|(options, _)| options.contains(&name_filter)) {
        let measured = measure_check(&options);
        let comparison = peer.map_or("| | | ".into(), |peer| {
            let baseline = measure_check(&format!("{options} {peer}"));
            format!(
                "`{peer}` | {} | {:.2} | {:.1} ",
                baseline.result["states"],
                baseline.seconds,
                baseline.seconds / measured.seconds
            )
        });
        println!(
            "| `{options}` | {} | {:.3} | {} | {comparison}|",
            measured.result["states"],
            measured.seconds,
            measured.peak_bytes / 1_000_000
        );
    }
}
