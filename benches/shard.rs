//! Times the built program's `shard` tools, and prints the tables of `docs/performance.md`.
//!
//! `cargo bench --bench shard -- WORD` prints only the table of that name: key or target.

mod support;

use bson::{Bson, Document, RawDocumentBuf};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use splitvote_shard_keys::sample_data;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

const DOCUMENTS: u32 = 1_000_000;
const RANGES: i32 = 100_000;
const FILTERS: u32 = 1_000_000;

/// Formats a filter line for a value of the key's first field.
type FilterTemplate = fn(i32) -> String;

fn write_file(directory: &Path, name: &str, parts: impl Iterator<Item = impl AsRef<[u8]>>) -> PathBuf {
    let mut file = BufWriter::new(File::create(directory.join(name)).expect("the directory is writable"));
    parts.for_each(|part| file.write_all(part.as_ref()).expect("the disk has free space"));
    directory.join(name)
}

/// Returns the best of three times that one thread takes to parse each line of `path` into a `Value` and drop it.
fn time_json_parsing(path: &Path) -> f64 {
    let once = |_| {
        let (started, mut line) = (Instant::now(), String::new());
        let mut file = BufReader::new(File::open(path).expect("it was written"));
        while file.read_line(&mut line).expect("it is text") > 0 {
            std::hint::black_box(serde_json::from_str::<Value>(&line).expect("it is JSON"));
            line.clear();
        }
        started.elapsed().as_secs_f64()
    };
    (0..3).map(once).fold(f64::MAX, f64::min)
}

fn print_key_table(directory: &Path) {
    println!(
        "| 1M orders | File, MB | Keys | Seconds | Parsing alone | Ratio | Peak MB |\n|---|--:|---|--:|--:|--:|--:|"
    );
    let value = |order: RawDocumentBuf| Bson::from(Document::try_from(order).expect("it is BSON"));
    let relaxed = |order| format!("{}\n", value(order).into_relaxed_extjson()).into_bytes();
    let canonical = |order| format!("{}\n", value(order).into_canonical_extjson()).into_bytes();
    let wide = |mut order: RawDocumentBuf| {
        let item = bson::rawbson!({ "sku": "A-1042", "name": "Stoneware mug, blue", "count": 2, "price": 12.5 });
        order.append(bson::raw::cstr!("items"), bson::RawArrayBuf::from_iter(vec![item; 8]));
        relaxed(order)
    };
    let forms: [(_, &dyn Fn(_) -> _); 4] = [
        ("relaxed JSON", &relaxed),
        ("canonical JSON", &canonical),
        ("relaxed JSON, with 8 items each", &wide),
        ("BSON", &RawDocumentBuf::into_bytes),
    ];
    let five = sample_data::SAMPLE_KEYS.map(|key| format!("--key {}", key.replace(' ', ""))).join(" ");
    for (name, form) in forms {
        let path = write_file(directory, "orders", sample_data::generate_orders(DOCUMENTS).map(form));
        let baseline = (name != "BSON").then(|| time_json_parsing(&path));
        for (count, keys) in [("five", five.as_str()), ("country", "--key {country:1}")] {
            let measured = support::measure_command(&format!("shard key {} {keys}", path.display()));
            assert_eq!(measured.result["keyCharacteristics"]["numDocsTotal"], DOCUMENTS);
            let (size, seconds) = (path.metadata().expect("it was written").len() / 1_000_000, measured.seconds);
            let beside = baseline.map_or(" | ".into(), |time| format!("{time:.2} | {:.1}", time / seconds));
            println!("| {name} | {size} | {count} | {seconds:.2} | {beside} | {} |", measured.peak_bytes / 1_000_000);
        }
    }
}

fn print_target_table(directory: &Path) {
    println!("| 1M filters, 100,000 ranges, 16 shards | Seconds | Filters a second |\n|---|--:|--:|");
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let bound = |index| match index {
        0 => json!({ "a": { "$minKey": 1 }, "b": { "$minKey": 1 } }),
        RANGES => json!({ "a": { "$maxKey": 1 }, "b": { "$maxKey": 1 } }),
        _ => json!({ "a": index * 100, "b": "m" }),
    };
    let chunk = |index| {
        let shard = format!("s{}", rng.random_range(0..16));
        format!("{}\n", json!({ "min": bound(index), "max": bound(index + 1), "shard": shard }))
    };
    let chunks = write_file(directory, "chunks", (0..RANGES).map(chunk));
    let shapes: [(_, FilterTemplate); 5] = [
        ("the whole key", |a| format!("{{a: {a}, b: 'x', paid: true}}\n")),
        ("a short range", |a| format!("{{a: {{$gte: {a}, $lt: {}}}}}\n", a + 250)),
        ("`$in` of three", |a| format!("{{a: {{$in: [{a}, {}, {}]}}}}\n", a / 2, a / 3)),
        ("`$or` of two", |a| format!("{{$or: [{{a: {a}, b: 'x'}}, {{a: {}}}]}}\n", a / 2)),
        ("the same, with a regular expression", |a| format!("{{$or: [{{a: {a}, b: /^x/}}, {{a: {}}}]}}\n", a / 2)),
    ];
    for (name, shape) in shapes {
        let filters = write_file(directory, "filters", (0..FILTERS).map(|_| shape(rng.random_range(0..RANGES * 100))));
        let (chunks, filters) = (chunks.display(), filters.display());
        let measured =
            support::measure_command(&format!("shard target --key {{a:1,b:1}} --chunks {chunks} --filters {filters}"));
        assert_eq!(measured.result["broadcast"], false);
        println!("| {name} | {:.2} | {:.0} |", measured.seconds, f64::from(FILTERS) / measured.seconds);
    }
}

fn main() {
    let directory = tempfile::tempdir().expect("a temporary directory can be created");
    let tables: [(_, fn(&Path)); 2] = [("key", print_key_table), ("target", print_target_table)];
    for (_, print) in tables.iter().filter(|(name, _)| name.contains(&support::get_name_filter())) {
        print(directory.path());
        println!();
    }
}
