//! Times every command and the two libraries on one input and on an input about ten times its size, and prints the
//! table of `docs/performance.md`. Growth is the ratio of their times per unit of work, so 1 means linear.
//!
//! `cargo bench --bench scale -- WORD` runs only the rows that contain `WORD`.

#[path = "../workloads/generators.rs"]
mod generators;
mod libraries;
#[path = "../../histories/tests/simulated_database/mod.rs"]
mod simulated_database;
#[path = "../../histories/tests/support/mod.rs"]
mod simulation;
#[allow(dead_code, reason = "it takes no peaks")]
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use simulated_database::{GeneratorConfig, Isolation};
use simulation::Workload;
use splitvote_histories::Model::{self, *};
use splitvote_shard_keys::sample_data;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

const SEED: u64 = 7;
const OPERATIONS: usize = 30_000;

struct BenchmarkTable<'a> {
    directory: &'a Path,
}

/// A measurement as `(work_units, seconds, verdict)`.
type Timing = (f64, f64, String);

impl BenchmarkTable<'_> {
    fn write_file(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        std::fs::write(self.directory.join(name), bytes).expect("the disk has free space");
        self.directory.join(name).display().to_string()
    }

    /// Prints one row. `time` receives whether to use the larger input, and whether to write an HTML report.
    fn print_row(&self, title: &str, unit: &str, mut time: impl FnMut(bool, bool) -> Option<Timing>) {
        if !title.contains(&support::get_name_filter()) {
            return;
        }
        let [small, large] = [false, true].map(|is_large| time(is_large, false).expect("it runs without a page"));
        let paged = time(true, true).map(|timed| format!("{:.2}", timed.1)).unwrap_or_default();
        let (sizes, growth) =
            (format!("{} and {} {unit}", small.0, large.0), (large.1 / large.0) / (small.1 / small.0));
        println!("| {title} | {sizes} | {} | {:.3} | {:.2} | {growth:.1} | {paged} |", large.2, small.1, large.1);
    }

    /// Times a command. `prepare` returns the command's arguments and its number of work units. If the command's JSON
    /// result has the field `unit`, that field gives the number instead.
    fn time_command(&self, title: &str, unit: &str, mut prepare: impl FnMut(bool) -> (String, usize)) {
        let mut prepared = (String::new(), 0);
        self.print_row(title, unit, |is_large, has_page| {
            if has_page {
                prepared.0 += &format!(" --report {}", self.directory.join("page.html").display());
            } else {
                prepared = prepare(is_large);
            }
            let measured = support::measure_best_run(1.0, &prepared.0);
            let work = if prepared.1 == 0 { measured.result[unit].as_f64()? } else { prepared.1 as f64 };
            Some((work, measured.seconds, measured.result["verdict"].as_str().unwrap_or_default().into()))
        });
    }

    /// Times a library call. `prepare` returns a job that returns its units of work.
    fn time_library_call<J: FnMut() -> usize>(&self, title: &str, unit: &str, mut prepare: impl FnMut(bool) -> J) {
        self.print_row(title, unit, |is_large, has_page| {
            let mut job = (!has_page).then(|| prepare(is_large))?;
            let runs = (0..3)
                .map(|_| (Instant::now(), job()))
                .map(|(start, work)| (work as f64, start.elapsed().as_secs_f64()));
            runs.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(work, seconds)| (work, seconds, String::new()))
        });
    }
}

fn scale_size(size: usize, is_large: bool) -> usize {
    if is_large { 10 * size } else { size }
}

fn generate_history(model: Model, operations: usize, is_valid: bool, mut write: impl FnMut(Value)) {
    let (keys, lies) =
        (if model == Register { operations / 500 } else { 1 }, if is_valid || model == Set { 0.0 } else { 0.002 });
    Workload { model, operations, clients: 7, keys, values: 0, crash_probability: 0.000_2, stale_probability: lies }
        .run(SEED, |mut entry| {
            match (model, &mut entry["value"]) {
                (Set, Value::Array(elements)) if !is_valid => {
                    elements.retain(|one| one.as_u64().is_some_and(|one| one % 500 != 7))
                }
                (Counter, Value::Number(sum)) if !is_valid && sum.as_i64().is_some_and(|sum| sum % 5000 == 4999) => {
                    *sum = 0.into()
                }
                (Bank, Value::Object(balances)) if !is_valid && balances.get("x") == Some(&json!(29)) => {
                    balances["x"] = json!(30)
                }
                _ => {}
            }
            write(entry)
        });
}

fn format_history(model: Model, operations: usize, is_valid: bool, line: impl Fn(&Value) -> String) -> String {
    let mut text = String::new();
    generate_history(model, operations, is_valid, |entry| text.extend([&line(&entry), "\n"]));
    text
}

fn run_format_benchmarks(table: &BenchmarkTable) {
    let columns =
        |entry: &Value| ["process", "type", "f", "value"].map(|name| simulation::format_edn(&entry[name])).join("\t");
    let json = |size| format_history(Register, size, true, Value::to_string);
    let gzip = |size| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(json(size).as_bytes()).and_then(|()| encoder.finish()).expect("it is in memory")
    };
    let forms: [(_, &dyn Fn(_) -> Vec<u8>); 7] = [
        ("a JSON array", &|size| format!("[{}]", json(size).trim_end().replace('\n', ",")).into()),
        ("EDN", &|size| format_history(Register, size, true, simulation::format_edn).into()),
        ("history.txt", &|size| format_history(Register, size, true, columns).into()),
        ("a Jepsen log", &|size| {
            format_history(Register, size, true, |entry| format!("INFO  jepsen.util - {}", columns(entry))).into()
        }),
        ("UTF-16", &|size| format!("\u{feff}{}", json(size)).encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("gzip", &gzip),
        ("zstd", &|size| zstd::encode_all(json(size).as_bytes(), 1).expect("it is in memory")),
    ];
    for (name, form) in forms {
        table.time_command(&format!("`analyze` registers as {name}"), "operations", |is_large| {
            (format!("analyze {}", table.write_file("history", form(scale_size(OPERATIONS, is_large)))), 0)
        });
    }
}

fn run_model_benchmarks(table: &BenchmarkTable) {
    let all = [Register, MultiRegister, Kv, Mutex, Set, Counter, Bank, ListAppend, RwRegister].map(|model| (model, ""));
    for (model, options) in
        all.into_iter().chain([(Register, " --consistency causal"), (Register, " --consistency sequential")])
    {
        for is_valid in [true, false] {
            table.time_command(&format!("`analyze --model {model}{options}`"), "operations", |is_large| {
                let (size, isolation) =
                    (scale_size(OPERATIONS, is_large), if is_valid { Isolation::Strict } else { Isolation::Committed });
                let shape =
                    GeneratorConfig { isolation, transactions: size, clients: 7, keys: 6, failure_probability: 0.01 };
                let text = match model {
                    ListAppend | RwRegister => simulated_database::format_history(
                        &simulated_database::simulate_transactions(shape, SEED),
                        model == ListAppend,
                    ),
                    _ => format_history(model, size, is_valid, Value::to_string),
                };
                (format!("analyze {} --model {model}{options} --time-limit 20s", table.write_file("history", text)), 0)
            });
        }
    }
    table.time_command("`analyze --logs`", "lines", |is_large| {
        let line = |number: usize| {
            let (date, id) =
                (format!("2027-01-04T15:00:00.{number:09}Z"), if number.is_multiple_of(100) { 21450 } else { 22943 });
            format!(
                "{}\n",
                json!({ "t": { "$date": date }, "id": id, "msg": "-".repeat(150), "attr": { "term": number } })
            )
        };
        let (size, logs) = (scale_size(100_000, is_large), table.directory.join("logs"));
        std::fs::create_dir_all(&logs).expect("the directory is writable");
        table.write_file("logs/n1.log", (0..size).map(line).collect::<String>());
        (format!("analyze --logs {}", logs.display()), size)
    });
}

fn run_workload_benchmarks(table: &BenchmarkTable) {
    let time_history =
        |title: &str, options: &str, write_history: &dyn Fn(&mut Vec<u8>, u64) -> std::io::Result<()>| {
            table.time_command(&format!("`analyze {title}`"), "operations", |is_large| {
                let (size, mut text) = (scale_size(OPERATIONS, is_large), Vec::new());
                write_history(&mut text, size as u64).expect("it is in memory");
                (format!("analyze {} --time-limit 20s {options}", table.write_file("history", text)), size)
            });
        };
    for model in generators::MODELS.split(' ').filter(|&model| model != "kv").chain(["model-file"]) {
        let options = generators::format_model_option(model);
        let title = options.replace(concat!(env!("CARGO_MANIFEST_DIR"), "/"), "");
        time_history(&title, &options, &|text, size| generators::write_history(text, model, size));
    }
    time_history("fastlin.txt", "--model stack", &|text, size| {
        generators::write_fastlin_history(text, ("stack", "stack"), size)
    });
    for level in ["read-committed", "read-atomic", "causal", "prefix", "parallel-snapshot-isolation", "serializable"] {
        let options = format!("--consistency {level}");
        time_history(&format!("plume.txt {options}"), &options, &|text, size| {
            generators::write_plume_history(text, size, 7)
        });
    }
}

fn run_search_benchmarks(table: &BenchmarkTable) {
    for (model, sizes) in [
        (
            "raft-mongo --no-symmetry --property one-primary-per-term",
            ["--terms 3 --entries 3", "--terms 4 --entries 4"],
        ),
        ("replica-set --delayed 0", ["--terms 2 --entries 2", "--terms 3 --entries 2"]),
        ("replica-set --delayed 1 --without clients", ["--terms 2 --entries 1", "--terms 3 --entries 1"]),
        ("replica-set --delayed 2 --without journal,clients", ["--terms 1 --entries 1", "--terms 2 --entries 1"]),
        ("sharding --delayed 0", ["--shards 2 --keys 2 --migrations 2", "--shards 3 --keys 2 --migrations 2"]),
        ("sharding --delayed 1", ["--shards 2 --keys 1 --migrations 1", "--shards 2 --keys 1 --migrations 2"]),
        ("sharding --delayed 2", ["--shards 2 --keys 1 --migrations 1", "--shards 2 --keys 2 --migrations 1"]),
        ("raft-reconfig --members 3", ["--terms 2 --entries 1 --versions 3", "--terms 3 --entries 2 --versions 3"]),
        (
            "replica-set --with reconfig --delayed 0",
            ["--terms 1 --entries 1 --versions 2", "--terms 2 --entries 1 --versions 2"],
        ),
        (
            "raft-mongo --property commit-point-eventually-propagates",
            ["--terms 2 --entries 2", "--terms 3 --entries 3"],
        ),
        ("replica-set --liveness", ["--terms 2 --entries 1", "--terms 2 --entries 2"]),
        ("sharding --liveness", ["--keys 1 --migrations 1", "--keys 1 --migrations 2"]),
        ("transactions --delayed 0", ["--shards 1 --start-times 2", "--shards 2 --start-times 2"]),
        ("transactions --delayed 1", ["--transactions 1 --statements 2", "--transactions 1 --statements 4"]),
    ] {
        let arguments = |is_large| format!("check {model} {} --time-limit 20s", sizes[usize::from(is_large)]);
        table.time_command(&format!("`check {model}`"), "states", |is_large| (arguments(is_large), 0));
    }
    // Each run needs a new directory, or it would resume a finished search.
    table.time_library_call("`check replica-set --checkpoint`", "states", |is_large| {
        move || {
            let checkpoint = tempfile::tempdir_in(table.directory).expect("the directory is writable");
            let (terms, path) = (2 + u8::from(is_large), checkpoint.path().display());
            let measured =
                support::run_once(&format!("check replica-set --terms {terms} --entries 2 --checkpoint {path}"));
            measured.result["states"].as_u64().expect("the result has a state count") as usize
        }
    });
    let write_config = |name: &str, ids: std::ops::Range<usize>, voter_count: usize| {
        let is_voter = |id: usize| u8::from(id < ids.start + voter_count);
        let member =
            |id: usize| json!({ "_id": id, "host": format!("h{id}"), "votes": is_voter(id), "priority": is_voter(id) });
        table.write_file(name, json!({ "_id": "rs", "members": Vec::from_iter(ids.clone().map(member)) }).to_string())
    };
    table.time_command("`audit --to`", "members", |is_large| {
        let size = scale_size(4, is_large);
        let (old, new) = (write_config("old.json", 0..size, 3), write_config("new.json", 2..size + 2, 3));
        (format!("audit --config {old} --to {new} --uri mongodb://db/?w=majority"), size)
    });
    table.time_command("`audit`", "members", |is_large| {
        let size = scale_size(5, is_large);
        (format!("audit --config {}", write_config("rs.json", 0..size, 5)), size)
    });
}

fn run_campaign_benchmarks(table: &BenchmarkTable) {
    for options in [
        "replica-set --runs 20",
        "replica-set --runs 20 --workload causal --read-concern majority",
        "replica-set --runs 20 --faults all,reconfig",
        "replica-set --runs 20 --workload list-append",
        "sharding --runs 10",
        "sharding --runs 10 --workload causal --read-concern majority",
        "sharding --runs 10 --workload list-append",
        "sharding --mutate no-prepare-conflict",
        "replica-set --protocol pv0 --workload set",
        "replica-set --workload set --write-concern 1",
        "replica-set --read-concern local",
        "sharding --mutate no-write-block",
    ] {
        table.time_command(&format!("`fuzz {options}`"), "minutes a run", |is_large| {
            (format!("fuzz {options} --seed {SEED} --duration {}m", scale_size(2, is_large)), scale_size(2, is_large))
        });
    }
    table.time_command("`run`", "minutes", |is_large| {
        let (path, minutes) = (table.directory.join("script").display().to_string(), scale_size(1, is_large));
        support::run_once(&format!(
            "fuzz replica-set --read-concern local --seed {SEED} --duration {minutes}m --rate 30 --no-shrink --save {path}"
        ));
        (format!("run {path}"), minutes)
    });
    table.time_command("`merge`", "parts", |is_large| {
        let parts = scale_size(50, is_large);
        let part = |number| {
            support::run_once(&format!(
                "fuzz replica-set --duration 5s --seed {SEED} --runs {parts} --part {number}/{parts}"
            ))
        };
        (
            format!(
                "merge {}",
                table
                    .write_file("parts", (1..=parts).map(|number| part(number).result.to_string()).collect::<String>())
            ),
            parts,
        )
    });
}

fn run_shard_benchmarks(table: &BenchmarkTable) {
    let dump = |size: usize| {
        table.write_file(
            "orders",
            Vec::from_iter(sample_data::generate_orders(size as u32).flat_map(|order| order.into_bytes())),
        )
    };
    for tool in
        ["key --key {customerId:1} --key {_id:'hashed'}", "balance --key {createdAt:1} --range-size 20KB --shards 12"]
    {
        table.time_command(&format!("`shard {tool}`"), "documents", |is_large| {
            (format!("shard {tool} {}", dump(scale_size(70_000, is_large))), scale_size(70_000, is_large))
        });
    }
    table.time_command("`shard balance --zones`", "zones", |is_large| {
        let zone = |at: usize| {
            let [min, max] = [at, at + 1].map(|id| json!({ "customerId": id }));
            format!(
                "{}\n",
                json!({ "zone": format!("z{at}"), "min": min, "max": max, "shards": [format!("s{}", at % 4)] })
            )
        };
        let size = scale_size(700, is_large);
        let zones = table.write_file("zones", (0..size).map(zone).collect::<String>());
        (format!("shard balance --key {{customerId:1}} --zones {zones} {}", dump(10 * size)), size)
    });
    table.time_command("`shard target`", "filters and ranges", |is_large| {
        let size = scale_size(20_000, is_large);
        let bound = |at| json!({ "a": if at == 0 { json!({ "$minKey": 1 }) } else if at == size { json!({ "$maxKey": 1 }) } else { json!(at) } });
        let chunk = |at| format!("{}\n", json!({ "min": bound(at), "max": bound(at + 1), "shard": format!("s{}", at % 9) }));
        let filter = |at| format!("{{$or: [{{a: {{$gt: {at}}}, b: /^x/}}, {{a: {}}}]}}\n", at / 3);
        let chunks = table.write_file("chunks", (0..size).map(chunk).collect::<String>());
        let filters = table.write_file("filters", (0..size).map(filter).collect::<String>());
        (format!("shard target --key {{a:1}} --chunks {chunks} --filters {filters}"), size)
    });
}

fn main() {
    let directory = tempfile::tempdir().expect("a temporary directory can be created");
    println!(
        "| Command | Sizes | Verdict | Smaller, s | Larger, s | Growth | With `--report`, s |\n|---|---|---|--:|--:|--:|--:|"
    );
    let groups = [
        run_format_benchmarks,
        run_model_benchmarks,
        run_workload_benchmarks,
        run_search_benchmarks,
        run_campaign_benchmarks,
        run_shard_benchmarks,
        libraries::run_library_benchmarks,
    ];
    groups.iter().for_each(|print| print(&BenchmarkTable { directory: directory.path() }));
}
