//! Tests the parsers against other parsers on random values, against each other on random histories, and on corrupted
//! input.

use crate::support::{Workload, format_edn};
#[allow(dead_code)]
use clojure_reader::edn::Edn;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use splitvote_histories::{
    Consistency, History, MAX_DEPTH, Model, Outcome, Settings, SizeLimits, Value, Verdict, analyze, read_text,
};
use std::io::Write;

fn collect_sorted<T: Ord>(items: impl Iterator<Item = T>) -> Box<[T]> {
    let mut items: Vec<_> = items.collect();
    items.sort();
    items.into()
}

/// Parses a one-operation history and returns its input. The value is both skipped and built in the process.
fn parse_input(text: String) -> Value {
    let history = History::parse(text.clone()).unwrap_or_else(|error| panic!("{error} in {text}"));
    assert_eq!(history.function(&history.operations()[0]).name(), Some("write"), "{text}");
    history.input(&history.operations()[0]).unwrap()
}

fn generate_edn(rng: &mut ChaCha8Rng, depth: u32) -> String {
    let gap = |rng: &mut ChaCha8Rng| *[" ", " ", ", ", "\n", " ; a } comment\n", " #_[1 \"]\"] "].choose(rng).unwrap();
    let atoms = ["nil", "true", "-7", "+3", "9007199254740993", ":a", ":ns/b-c?", "sym", "\"\"", "\"é ] ; #{\"", "\\a"];
    let (open, close) = match rng.random_range(if depth == 0 { 5 } else { 0 }..8) {
        0 => ("[", "]"),
        1 => ("(", ")"),
        2 => ("#{", "}"),
        3 => ("{", "}"),
        4 => return format!("#my/tag {}", generate_edn(rng, depth - 1)),
        _ => return (*atoms.choose(rng).unwrap()).into(),
    };
    // Numbering the items keeps sets and maps free of duplicates.
    let items = (0..rng.random_range(0..4)).map(|index| match (generate_edn(rng, depth - 1), open) {
        (item, "#{") => format!("[{index} {item} ]{}", gap(rng)),
        (item, _) => format!("{index} {item}{}", gap(rng)),
    });
    format!("{open}{}{close}", items.collect::<String>())
}

fn from_edn(edn: &Edn) -> Value {
    match edn {
        Edn::Nil => Value::Nil,
        Edn::Bool(value) => Value::Bool(*value),
        Edn::Int(value) => Value::Int(*value),
        Edn::Str(text) => Value::Text(text.to_string().into()),
        Edn::Key(name) => Value::Keyword(name.to_string().into()),
        Edn::Symbol(name) => Value::Atom(name.to_string().into()),
        Edn::Char(letter) => Value::Atom(format!("\\{letter}").into()),
        Edn::Vector(items) | Edn::List(items) => Value::List(items.iter().map(from_edn).collect()),
        Edn::Set(items) => Value::Set(collect_sorted(items.iter().map(from_edn))),
        Edn::Map(entries) => {
            Value::Map(collect_sorted(entries.iter().map(|(key, value)| (from_edn(key), from_edn(value)))))
        }
        Edn::Tagged(tag, value) => Value::Tagged(Box::new((tag.to_string().into(), from_edn(value)))),
        other => panic!("not generated: {other:?}"),
    }
}

#[test]
fn edn_values_match_clojure_reader_and_round_trip() {
    for seed in 0..3_000 {
        let text = generate_edn(&mut ChaCha8Rng::seed_from_u64(seed), 4);
        let expected = parse_input(format!("{{:value {text} :type :invoke :f :write}}"));
        assert_eq!(expected, from_edn(&clojure_reader::edn::read_string(&text).unwrap()), "{text}");
        assert_eq!(parse_input(format!("{{:value {expected} :type :invoke :f :write}}")), expected);
    }
}

fn generate_json(rng: &mut ChaCha8Rng, depth: u32) -> (serde_json::Value, Value) {
    let text = |rng: &mut ChaCha8Rng| {
        (0..rng.random_range(0..5))
            .map(|_| *['a', '"', '\\', '\n', '}', ':', '😀', '\u{1}'].choose(rng).unwrap())
            .collect::<String>()
    };
    let count = rng.random_range(0..4);
    match rng.random_range(if depth == 0 { 2 } else { 0 }..6) {
        0 => {
            let (json_value, expected): (Vec<_>, Vec<_>) = (0..count).map(|_| generate_json(rng, depth - 1)).unzip();
            (json_value.into(), Value::List(expected.into()))
        }
        1 => {
            let fields: Vec<_> =
                (0..count).map(|index| (format!("{index}{}", text(rng)), generate_json(rng, depth - 1))).collect();
            let expected = collect_sorted(
                fields.iter().map(|(name, (_, expected))| (Value::Text(name.as_str().into()), expected.clone())),
            );
            (fields.into_iter().map(|(name, (json_value, _))| (name, json_value)).collect(), Value::Map(expected))
        }
        2 => (json!(null), Value::Nil),
        3 => Some(rng.random::<i64>() >> (20 * count)).map(|number| (json!(number), Value::Int(number))).unwrap(),
        4 => (json!(f64::from(count)), Value::Int(count.into())),
        _ => Some(text(rng)).map(|text| (json!(text), Value::Text(text.into()))).unwrap(),
    }
}

#[test]
fn json_values_read_as_serde_json_wrote_them() {
    for seed in 0..3_000 {
        let (json_value, expected) = generate_json(&mut ChaCha8Rng::seed_from_u64(seed), 4);
        let entry = json!({ "value": json_value, "type": "invoke", "f": "write" });
        assert_eq!(
            parse_input(if seed % 2 == 0 { format!("{entry}") } else { format!("{entry:#}") }),
            expected,
            "{entry}"
        );
    }
}

#[test]
fn clojure_printer_extensions_to_edn_are_parsed() {
    for value in [
        "#object[java.net.URI 0x1f \"a\"]",
        "##Inf",
        "#\"\\d}\"",
        "1/2",
        "1.5M",
        "\\}",
        "#:a{:b 1}",
        "^{:m 1} [1]",
        "\"a\nb\\\"\"",
        "#inst \"2020\"",
    ] {
        assert_ne!(parse_input(format!("#jepsen.history.Op{{:value {value}, :type :invoke, :f :write}}")), Value::Nil);
    }
    assert_eq!("[7N 1e1 1.0]".parse::<Value>().unwrap().to_string(), "[7 10.0 1.0]");
}

fn generate_entries(seed: u64) -> Vec<serde_json::Value> {
    let mut entries =
        vec![json!({ "type": "info", "process": "nemesis", "f": "start", "value": "} {\n}, {", "time": 0 })];
    let workload = Workload {
        model: Model::Register,
        operations: 40,
        clients: 4,
        keys: 1 + seed as usize % 3,
        values: 3,
        crash_probability: 0.1,
        stale_probability: 0.1,
    };
    workload.run(seed, |entry| entries.push(entry));
    entries
}

fn format_in_every_syntax(entries: &[serde_json::Value]) -> Vec<String> {
    let lines = |line: &dyn Fn(&serde_json::Value) -> String| {
        entries.iter().map(|entry| line(entry) + "\n").collect::<String>()
    };
    let columns =
        |entry: &serde_json::Value| ["process", "type", "f", "value"].map(|name| format_edn(&entry[name])).join("\t");
    vec![
        lines(&|entry| entry.to_string()),
        json!(entries).to_string(),
        format!("{:#}", json!(entries)),
        lines(&format_edn),
        lines(&|entry| format!("#jepsen.history.Op{}\r", format_edn(entry))),
        format!("; A list\n({})", lines(&|entry| format!("{} ; not {{:type :ok}} {{:type :ok}}", format_edn(entry)))),
        format!(
            "[{}]",
            lines(&|entry| format_edn(entry)
                .replace('}', ", :nested [{:type :ok}\n{:type :ok}]}")
                .replace("\", :nested [{:type :ok}\n{:type :ok}]}", "\"}"))
        ),
        lines(&columns),
        lines(&|entry| format!("INFO  jepsen.core - Worker busy\nINFO  jepsen.util - {}", columns(entry))),
        lines(&|entry| format!("INFO [worker 1] jepsen.util: [ {} ] {}", entry["time"], columns(entry))),
        lines(&|entry| format!("INFO [worker 1] jepsen.print: 04:05:01.250\t{}", columns(entry))),
    ]
}

fn summarize_history(history: &History) -> Vec<(Outcome, String, Value, Value, usize)> {
    let all = history.operations();
    let operations = all.iter().map(|operation| {
        let begun_before_it_returned =
            all.iter().filter(|other| Some(other.invoked()) < operation.acknowledged()).count();
        (
            operation.outcome(),
            history.function(operation).name().unwrap().to_owned(),
            history.input(operation).unwrap(),
            history.output(operation).unwrap(),
            begun_before_it_returned,
        )
    });
    operations.collect()
}

#[test]
fn every_format_gives_the_same_operations_with_any_chunk_size() {
    for seed in 0..40 {
        let formats = format_in_every_syntax(&generate_entries(seed));
        let expected = summarize_history(&History::parse(formats[0].clone()).unwrap());
        assert_eq!(expected.len(), 40);
        for text in formats {
            for chunk_bytes in [7 + seed as usize, 100 + 9 * seed as usize, 1 << 20] {
                let history = History::parse_in_chunks(text.clone(), chunk_bytes)
                    .unwrap_or_else(|error| panic!("{error} in {text}"));
                assert_eq!(summarize_history(&history), expected, "{chunk_bytes}: {text}");
            }
        }
    }
}

#[test]
fn compressed_and_windows_files_parse_identically_to_plain_text() {
    let text = format_in_every_syntax(&generate_entries(1)).swap_remove(3);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(text.as_bytes()).unwrap();
    let (gzip, marked) = (gzip.finish().unwrap(), format!("\u{feff}{text}"));
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [gzip, zstd::encode_all(text.as_bytes(), 0).unwrap(), utf16, marked.into_bytes()] {
        assert_eq!(
            summarize_history(&History::read(&bytes[..]).unwrap()),
            summarize_history(&History::parse(text.clone()).unwrap())
        );
    }
}

#[test]
fn an_infinite_stream_is_rejected_by_its_prefix_the_size_limit_or_the_free_memory() {
    let cause = |byte, size_limits| read_text(std::io::repeat(byte), size_limits).unwrap_err().cause;
    assert!(cause(0, SizeLimits::default()).starts_with("this is not UTF-8 text"));
    assert!(cause(0xc3, SizeLimits::default()).starts_with("this is not UTF-8 text"));
    assert_eq!(cause(b' ', SizeLimits { max_bytes: 1 << 20, memory_bytes: 2 << 20 }), "larger than the limit of 1 MiB");
    assert!(
        cause(b' ', SizeLimits { memory_bytes: 2 << 20, ..SizeLimits::default() })
            .ends_with("not enough memory for over 2 MiB")
    );
}

#[test]
fn a_character_may_span_the_end_of_the_decoded_head() {
    for text in (0..4).map(|offset| " ".repeat(offset) + &"😀".repeat(5000)) {
        let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(read_text(bytes, SizeLimits::default()).unwrap(), text);
        }
    }
}

#[test]
fn corrupt_histories_never_panic_and_fail_identically_with_any_chunk_size() {
    let mut outcomes = [0, 0];
    for seed in 0..6_000 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut text = format_in_every_syntax(&generate_entries(seed % 50)).swap_remove(seed as usize % 9);
        let at = rng.random_range(0..text.len());
        match rng.random_range(0..3) {
            0 => text.truncate(at),
            1 => drop(text.remove(at)),
            _ => text
                .insert(at, *['[', ']', '{', '}', '"', '\\', '#', ';', ':', '^', 'é', '\n', '1'].choose(rng).unwrap()),
        }
        let check = |chunk_bytes| {
            analyze(&History::parse_in_chunks(text.clone(), chunk_bytes)?, &Settings::default())
                .map(|report| report.verdict)
        };
        let whole = check(1 << 20);
        assert_eq!(check(50), whole, "{text}");
        outcomes[usize::from(whole.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 600), "{outcomes:?}");
}

#[test]
fn invalid_input_is_reported_with_its_line_number() {
    let write = "{:type :invoke, :process 0, :f :write, :value 1}\n";
    let deep = format!("{{:type :invoke, :value {}", "[".repeat(100 * MAX_DEPTH));
    for (last, cause) in [
        ("{:type :ok, :process 0\n{:type :ok}", "cut off"),
        ("{:type :okay}", ":okay"),
        ("{:process 0}", "no `type`"),
        ("{:type :ok, :process 1, :f :write}", "no invocation"),
        ("{:type :ok, :process 0, :f :read}", "another `f`"),
        ("{:type :invoke, :process 1, :f :swap}", "which are write, swap"),
        ("{:type :invoke, :process 1, :f :cas, :value 3}", "[old new]"),
        ("{:type :ok, :type :ok}", "two `type` fields"),
        ("write 2", "in braces"),
        ("]", "stray bracket"),
        (&deep, "deeper than"),
        (&"#_".repeat(100 * MAX_DEPTH), "deeper than"),
    ] {
        let error = History::parse(format!("{write}{last}"))
            .and_then(|history| analyze(&history, &Settings::default()))
            .unwrap_err();
        assert!(error.line == Some(2) && error.cause.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn contradictory_or_unseparated_entries_are_rejected() {
    for (text, line, cause) in [
        ("0 :invoke :read [1 nil]\n0 :ok :read [2 5]", 2, "for key 2"),
        ("{:type :invoke, :f :get, :key 1}\n{:type :ok, :f :get, :key 2}", 2, "another `key`"),
        (
            "{:type :invoke, :f :add, :key 1, :value 1}{:type :ok}\n{:type :invoke, :f :read}{:type :ok, :value []}",
            2,
            "no `key`",
        ),
        ("{:type :invoke, :f :write, :val 1}\n{:type :ok, :f :write, :val 1}", 1, "no `value`"),
        ("0 :invoke :txn [[:w :x 1] [:r :x nil]]\n0 :ok :txn [[:r :x 1]]", 2, "other steps"),
        ("0\t:invoke\t:write\thello world", 1, "in quotes"),
        ("0\t:invoke\t:write\t1\n0\t:ok\t:write\t11\t:invoke\t:read\tnil", 2, "second operation"),
        ("0 :invoke :read nil\r0 :ok :read nil\n0 :invoke :read nil", 1, "carriage return"),
        ("INFO jepsen.util - 0 :invoke :read nil\nINFO jepsen.util - 0 ok :read 2", 2, "the type ok"),
        ("INFO jepsen.print: 0 :invoke :read nil\nINFO jepsen.print: 0", 2, "cut off"),
        ("{:type :invoke, :f :read, :value nil}\n{:type :ok, :f :read}", 2, "no `value`"),
        ("0 :invoke :cas [nil 1]\n0 :ok :cas false", 2, "record it as `fail`"),
        ("0 :invoke :cas [7 [nil 1]]\n0 :ok :cas [7 false]", 2, "record it as `fail`"),
        ("0 :invoke :cas [7 [nil 1]]\n0 :ok :cas false", 2, "record it as `fail`"),
        ("0 :invoke :cas [nil 1]\n0 :ok :cas 0", 2, "[old new]"),
        ("0 :invoke :acquire nil\n0 :ok :acquire false", 2, "record it as `fail`"),
        ("0 :invoke :txn [[:r :x] [:append :x 1]]\n0 :ok :txn [[:r :x] [:append :x 1]]", 2, "lacks the results"),
        ("0 :invoke :txn [[:read :x] [:write :x 1]]\n0 :ok :txn nil", 2, "lacks the results"),
        ("0 :invoke :write 1\n0 :ok :write 1\n0 :invoke :read nil\n0 :ok :read #{1}", 4, "does not fit"),
        (
            "0 :invoke :txn [[:w :x 1]]\n0 :ok :txn nil\n0 :invoke :txn [[:r :x]]\n0 :ok :txn [[:r :x [1]]]",
            4,
            "does not fit",
        ),
    ] {
        let error = History::parse(format!("{text}\n"))
            .and_then(|history| analyze(&history, &Settings::default()))
            .unwrap_err();
        assert!(error.line == Some(line) && error.cause.contains(cause), "{text}: {error}");
    }
}

#[test]
fn an_error_of_several_lines_is_counted_and_a_completion_may_supply_the_key() {
    let report = |text| analyze(&History::parse(text).unwrap(), &Settings::default()).unwrap();
    let traced =
        report("0\t:invoke\t:write\t1\n0\t:info\t:write\t1\tfoo\n\tat bar\n1\t:invoke\t:read\tnil\n1\t:ok\t:read\t1\n");
    assert!(traced.operations == 2 && traced.notes[0].ends_with("skipped: 1."));
    let keyed = report(
        "{:type :invoke, :f :put, :value 1}{:type :ok, :key 1}{:type :invoke, :f :get}{:type :ok, :key 2, :value nil}",
    );
    assert!(keyed.keys == 2 && keyed.anomalies.is_empty());
}

#[test]
fn a_process_named_like_the_nemesis_is_a_client_if_it_acts_as_one() {
    let check_with_writer = |process: &str, function: &str, completion: &str| {
        let writer = format!("{process} :invoke :{function} 1\n{process} :{completion} :{function} 1\n");
        let history = History::parse(writer + "0 :invoke :read nil\n0 :ok :read nil\n").unwrap();
        let report = analyze(&history, &Settings::default()).unwrap();
        (report.operations, report.verdict)
    };
    assert_eq!(check_with_writer("nemesis-2", "write", "ok"), (2, Verdict::Invalid));
    assert_eq!(check_with_writer(":nemesis", "write", "ok"), (2, Verdict::Invalid));
    assert_eq!(check_with_writer("nemesis-2", "write", "info"), (2, Verdict::Valid));
    assert_eq!(check_with_writer(":nemesis", "add", "info"), (1, Verdict::Unknown));
    assert_eq!(check_with_writer("nemesis-2", "kill", "info"), (1, Verdict::Unknown));
}

#[test]
fn distinct_processes_are_distinct_sessions() {
    let processes = ["0", "nil", "-2147483648", "2147483648", "-1", ":a", "4294967295"];
    let settings = Settings { consistency: Some(Consistency::Causal), ..Settings::default() };
    for (writer, reader) in itertools::iproduct!(processes, processes) {
        let text = format!(
            "{writer} :invoke :write 1\n{writer} :ok :write 1\n{reader} :invoke :read nil\n{reader} :ok :read nil\n"
        );
        let verdict = analyze(&History::parse(text).unwrap(), &settings).unwrap().verdict;
        assert_eq!(verdict == Verdict::Invalid, writer == reader, "{writer} and {reader}");
    }
}

#[test]
fn completions_supply_the_values_that_invocations_lack() {
    for (text, expected) in [
        ("0 :invoke :write :p\n0 :ok :write [:p 1 2]\n0 :invoke :read nil\n0 :ok :read [:p 1 2]", Verdict::Valid),
        ("0 :invoke :write 1\n0 :ok :write true\n0 :invoke :read nil\n0 :ok :read 1", Verdict::Valid),
        ("0 :invoke :write 1\n0 :ok :write \"OK\"\n0 :invoke :read nil\n0 :ok :read 1", Verdict::Valid),
        ("0 :invoke :write nil\n0 :ok :write true\n0 :invoke :read nil\n0 :ok :read true", Verdict::Valid),
        ("0 :invoke :write [7 1]\n0 :ok :write :ok\n0 :invoke :read [7 nil]\n0 :ok :read [7 1]", Verdict::Valid),
        ("0 :invoke :write 1\n0 :ok :write 2\n0 :invoke :read nil\n0 :ok :read 1", Verdict::Invalid),
        ("0 :invoke :write 1\n0 :ok :write nil\n0 :invoke :cas [1 2]\n0 :ok :cas true", Verdict::Valid),
        ("0 :invoke :txn [[:append :x 1] [:r :x]]\n0 :ok :txn [[:append :x 1] [:r :x [1]]]", Verdict::Valid),
        ("0 :invoke :txn [[:write :x 1] [:read :x]]\n0 :ok :txn [[:write :x 1] [:read :x 2]]", Verdict::Invalid),
    ] {
        let history = History::parse(format!("{text}\n")).unwrap();
        assert_eq!(analyze(&history, &Settings::default()).unwrap().verdict, expected, "{text}");
    }
}
