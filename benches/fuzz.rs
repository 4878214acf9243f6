//! Times the built program's fuzzer, and prints the tables of `docs/performance.md` and the
//! model's failover times of `docs/timing.md`.
//!
//! `cargo bench --bench fuzz -- WORD` prints only the table of that name: speed, bugs or failover.

mod support;

use splitvote_model::mutation::Mutation;
use splitvote_model::replica_set::Settings;
use splitvote_model::simulation::failover::FailureMode;
use splitvote_model::simulation::{Cluster, failover};
use strum::VariantArray;

const SEEDS: u64 = 10;

fn print_speed_table() {
    println!("| `fuzz` | Threads | Simulated seconds | Seconds | Times real time | Peak MB |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (options, threads) in [
        ("replica-set --members 5 --runs 120 --duration 5m", 1),
        ("replica-set --members 5 --runs 120 --duration 5m", 2),
        ("replica-set --members 5 --runs 1 --duration 10h", 1),
        ("replica-set --members 5 --runs 120 --duration 5m --faults none", 1),
        ("replica-set --members 5 --runs 120 --duration 5m --workload set", 1),
        ("replica-set --members 5 --runs 1 --duration 10h --workload set", 1),
        ("replica-set --members 5 --runs 120 --duration 5m --faults all,reconfig", 1),
        ("replica-set --runs 1000", 2),
        ("sharding --runs 60 --duration 5m", 1),
        ("sharding --runs 60 --duration 5m --faults none", 1),
        ("sharding --runs 60 --duration 5m --workload set", 1),
        ("sharding --runs 1 --duration 5h", 1),
        ("replica-set --runs 60 --duration 5m --workload list-append", 1),
        ("sharding --runs 60 --duration 5m --workload list-append", 1),
        ("sharding --runs 30 --duration 5m --workload list-append --faults none", 1),
    ] {
        let measured = support::measure_command(&format!("fuzz {options} --seed 1 --threads {threads}"));
        assert_eq!(measured.result["verdict"], "valid", "{options}");
        let (simulated, seconds) =
            (measured.result["simulated_seconds"].as_f64().expect("it is given"), measured.seconds);
        let (rate, megabytes) = (simulated / seconds, measured.peak_bytes / 1_000_000);
        println!("| `{options}` | {threads} | {simulated:.0} | {seconds:.2} | {rate:.0} | {megabytes} |");
    }
}

fn print_time_to_bug_table() {
    println!("| `fuzz` | Median seconds | Max seconds | Max faults after shrinking | Max operations after shrinking |");
    println!("|---|--:|--:|--:|--:|");
    // PSA can lose a write without `no-psa-guard`, so a failure would not measure that mutation.
    let mutations = Mutation::VARIANTS
        .iter()
        .filter(|&&item| item.breaks_safety() && item != Mutation::NoPsaGuard)
        .map(|item| match item {
            Mutation::NoOrphanFilter => format!("sharding --mutate {item} --workload set"),
            Mutation::NoConfigTermBump => format!("replica-set --mutate {item} --members 4"),
            Mutation::NoPlacementConflict => {
                format!("sharding --mutate {item} --read-concern majority --consistency read-committed")
            }
            _ if item.needs_shards() => format!("sharding --mutate {item}"),
            _ => format!("replica-set --mutate {item}"),
        });
    let settings = [
        "--workload set --write-concern 1",
        "--read-concern local",
        "--read-concern majority",
        "--read-concern majority --read-preference secondary --faults none",
        "--writes plain",
        "--protocol primary-backup",
        "--protocol pv0 --workload set",
        "--linearizable-reads lease",
        "--faults all,reconfig --members PSAN",
        "--faults all,force-reconfig",
        "--faults all,resync",
    ];
    for options in settings.map(|options| format!("replica-set {options}")).into_iter().chain(mutations) {
        let find = |seed| support::run_once(&format!("fuzz {options} --seed {seed} --time-limit 5m"));
        let mut found: Vec<_> = (1..=SEEDS).map(find).collect();
        found.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let left =
            |field: &str| found.iter().map(|item| item.result["violation"][field].as_u64().expect("it is found")).max();
        let [faults, operations] = ["faults", "operations"].map(|field| left(field).unwrap_or(0));
        let [median, max] = [found.len() / 2, found.len() - 1].map(|index| found[index].seconds);
        println!("| `{options}` | {median:.1} | {max:.1} | {faults} | {operations} |");
    }
}

fn print_failover_table() {
    println!("| The primary is | Idle: 5%, median, 95% | Loaded: 5%, median, 95% |\n|---|---|---|");
    let cluster = Cluster::new(Settings::new("PSS".parse().expect("it is a topology")));
    for &failure_mode in FailureMode::VARIANTS {
        let [idle, loaded] = [false, true].map(|is_loaded| {
            let mut times: Vec<_> = (0..1001)
                .map(|seed| {
                    failover::measure_failover_time(&cluster, failure_mode, is_loaded, seed).expect("it recovers")
                })
                .collect();
            times.sort_unstable();
            [50, 500, 950].map(|index| format!("{:.1}", times[index] as f64 / 1e6)).join(", ")
        });
        println!("| {failure_mode} | {idle} | {loaded} |");
    }
}

fn main() {
    let tables: [(&str, fn()); 3] =
        [("speed", print_speed_table), ("bugs", print_time_to_bug_table), ("failover", print_failover_table)];
    for (_, print) in tables.iter().filter(|(name, _)| name.contains(&support::get_name_filter())) {
        print();
        println!();
    }
}
