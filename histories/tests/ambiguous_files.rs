//! Tests files that can be interpreted in more than one way: files that were truncated when the writer was killed, and
//! files whose `:time` contradicts their order.

use crate::support::{Workload, format_edn};
#[allow(dead_code)]
use itertools::Itertools;
use serde_json::{Value, json};
use splitvote_histories::{Error, History, Model, Order, Report, Setting, Settings, UnknownReason, Verdict, analyze};
use std::io::Write;

fn check_text(text: &str, order: Option<Order>) -> Result<Report, Error> {
    analyze(&History::parse_in_chunks(text.into(), 200)?, &Settings { order, ..Settings::default() })
}

/// Generates a register history in real-time order, with distinct timestamps.
fn generate_entries(seed: u64) -> Vec<Value> {
    let workload = Workload {
        model: Model::Register,
        operations: 14,
        clients: 3,
        keys: 1,
        values: 0,
        crash_probability: 0.1,
        stale_probability: 0.2,
    };
    let mut entries = Vec::new();
    workload.run(seed, |entry| entries.push(entry));
    entries
}

fn format_lines(entries: &[Value], format_entry: impl Fn(&Value) -> String) -> String {
    entries.iter().map(|entry| format_entry(entry) + "\n").collect()
}

/// Formats `(process, function, value, invocation_time, completion_time)` as acknowledged operations.
fn format_operations(operations: &[(u32, &str, &str, &str, &str)]) -> String {
    let format_operation = |(process, function, value, start, end): &(u32, &str, &str, &str, &str)| {
        [("invoke", start), ("ok", end)].map(|(kind, time)| {
            format!("{{:type :{kind} :process {process} :f :{function} :value {value} :time {time}}}\n")
        })
    };
    operations.iter().flat_map(format_operation).collect()
}

#[test]
fn concatenated_client_logs_get_the_verdict_of_the_real_order_or_an_error() {
    let (mut error_count, mut invalid_count) = (0, 0);
    for seed in 0..600 {
        let entries = generate_entries(seed);
        let expected = check_text(&format_lines(&entries, format_edn), None).unwrap().verdict;
        let by_process = entries.iter().cloned().sorted_by_key(|entry| entry["process"].as_u64()).collect_vec();
        let text = if seed % 2 == 0 {
            format_lines(&by_process, format_edn)
        } else {
            format_lines(&by_process, Value::to_string)
        };

        let by_time = check_text(&text, Some(Order::Time)).unwrap();
        assert_eq!(by_time.verdict, expected, "{text}");
        for evidence in by_time.anomalies.iter().flat_map(|anomaly| &anomaly.operations) {
            assert_eq!(by_process[evidence.line - 1]["time"].as_f64().map(|time| time / 1e9), evidence.invoked_seconds);
        }
        let file_verdict = check_text(&text, Some(Order::File)).unwrap().verdict;
        match check_text(&text, None) {
            Ok(report) => assert_eq!([report.verdict, file_verdict], [expected; 2], "{text}"),
            Err(error) => {
                assert!(file_verdict != expected && error.setting == Some(Setting::Order), "{error}");
                error_count += 1;
            }
        }
        invalid_count += usize::from(expected == Verdict::Invalid);
    }
    assert!(error_count > 100 && (100..500).contains(&invalid_count), "{error_count} errors, {invalid_count} invalid");
}

#[test]
fn timestamps_may_be_integers_fractions_or_dates() {
    for [first, second, third, fourth] in [
        ["1800000000000000001", "1800000000000000002", "1800000000000000003", "1800000000000000004"],
        ["0.25", "0.5", "1", "1.5"],
        ["\"2027-01-01T00:00:00.1Z\"", "\"2027-01-01T01:00:00.2+01:00\"", "\"2027-01-01T00:00:01Z\"", "#inst \"2028\""],
    ] {
        let text = format_operations(&[(1, "read", "nil", third, fourth), (2, "write", "1", first, second)]);
        let error = check_text(&text, None).unwrap_err();
        assert!(error.cause.contains("line 3 before line 2"), "{error}");
        assert_eq!(check_text(&text, Some(Order::Time)).unwrap().anomalies[0].lines, [1, 2, 3, 4]);
    }
}

#[test]
fn an_ascending_index_determines_the_order() {
    let text = format_operations(&[(1, "read", "nil", "30", "40"), (2, "write", "1", "10", "20")]);
    let add_indexes = |indexes: [u32; 4]| -> String {
        text.lines().zip(indexes).map(|(line, index)| line.replace('}', &format!(" :index {index}}}\n"))).collect()
    };
    assert_eq!(check_text(&add_indexes([0, 1, 2, 5]), None).unwrap().verdict, Verdict::Valid);
    assert_eq!(check_text(&add_indexes([0, 1, 2, 5]), Some(Order::Time)).unwrap().verdict, Verdict::Invalid);
    assert!(check_text(&add_indexes([0, 1, 0, 1]), None).is_err());
}

#[test]
fn equal_timestamps_order_only_the_operations_of_one_process() {
    let get_verdict = |operations: &[_]| check_text(&format_operations(operations), Some(Order::Time)).unwrap().verdict;
    assert_eq!(get_verdict(&[(1, "write", "1", "1", "2"), (2, "read", "nil", "2", "3")]), Verdict::Valid);
    assert_eq!(get_verdict(&[(1, "write", "1", "1", "2"), (1, "read", "nil", "2", "3")]), Verdict::Invalid);
    // This history is linearizable, but only if process 2 runs both reads before process 1's write completes.
    let ambiguous = [
        (1, "write", "1", "1", "2"),
        (1, "read", "1", "2", "3"),
        (2, "read", "nil", "1", "2"),
        (2, "read", "nil", "2", "3"),
    ];
    let report = check_text(&format_operations(&ambiguous), Some(Order::Time)).unwrap();
    assert_eq!(report.unknown_reason, Some(UnknownReason::TiedTimestamps));
}

#[test]
fn a_missing_timestamp_widens_its_operation() {
    let text = format_operations(&[(1, "read", "nil", "30", "40"), (2, "write", "1", "10", "nil")]);
    assert_eq!(check_text(&text, Some(Order::Time)).unwrap().verdict, Verdict::Valid);
    let untimed = format_operations(&[(1, "read", "nil", "nil", "nil")]);
    assert!(check_text(&untimed, Some(Order::Time)).unwrap_err().cause.contains("no operation has a `time`"));
}

#[test]
fn a_file_truncated_at_any_byte_is_invalid_only_if_its_complete_records_are() {
    let format_columns =
        |entry: &Value| ["process", "type", "f", "value"].map(|name| format_edn(&entry[name])).join("\t");
    let mut verdict_counts = [0, 0];
    for seed in 0..12 {
        let mut entries = generate_entries(seed);
        entries.iter_mut().filter(|entry| entry["type"] == "fail").for_each(|entry| entry["error"] = json!("é"));
        let array = format!("[{}]", format_lines(&entries, |entry| format!("{entry},")));
        let formats =
            [format_edn, Value::to_string, format_columns].map(|format_entry| format_lines(&entries, format_entry));
        for (text, is_columns) in formats.into_iter().chain([array]).zip([false, false, true, false]) {
            for end in (text.find('\n').unwrap() + 2..text.len()).filter(|&end| text.as_bytes()[end - 1] != b'\n') {
                let bytes = &text.as_bytes()[..end];
                let line_count = bytes.iter().filter(|&&byte| byte == b'\n').count();
                if !is_columns && matches!(bytes, [.., b'}'] | [.., b'}', b',']) {
                    continue;
                }
                let settings = Settings { model: Some(Model::Register), ..Settings::default() };
                let check = |bytes: &[u8]| analyze(&History::read(bytes).unwrap(), &settings).unwrap();
                let (report, complete) =
                    (check(bytes), check(format_lines(&entries[..line_count], format_edn).as_bytes()));
                let context = String::from_utf8_lossy(bytes);
                assert_eq!(report.verdict == Verdict::Invalid, complete.verdict == Verdict::Invalid, "{context}");
                if !is_columns {
                    assert_ne!(report.verdict, Verdict::Valid, "{context}");
                    assert!(report.notes.last().unwrap().contains(&format!("line {}", line_count + 1)), "{context}");
                }
                verdict_counts[usize::from(report.verdict == Verdict::Invalid)] += 1;
            }
        }
    }
    assert!(verdict_counts.iter().all(|&count| count > 2_000), "{verdict_counts:?}");
}

#[test]
fn a_last_line_without_a_newline_counts_only_if_the_verdict_does_not_depend_on_it() {
    let prefix = "0 :invoke :write 12\n0 :ok :write 12\n0 :invoke :read nil\n0 :ok :read 12\n0 :invoke :read nil\n";
    let check_last_line = |line: &str| check_text(&format!("{prefix}{line}"), None).unwrap();
    assert_eq!(check_last_line("0 :ok :read 12").verdict, Verdict::Valid);
    assert_eq!(check_last_line("0 :ok :read 1\n").verdict, Verdict::Invalid);
    let cut = check_last_line("0 :ok :read 1");
    assert!(cut.unknown_reason == Some(UnknownReason::Truncated) && cut.notes[0].contains("line 6"), "{cut:?}");
}

#[test]
fn an_unbalanced_bracket_before_other_entries_is_an_error_and_an_unclosed_list_is_unknown() {
    let text = format_operations(&[(1, "write", "1", "1", "2"), (1, "read", "1", "3", "4")]);
    assert_eq!(check_text(&text.replacen(":time 2}", ":time [2", 1), None).unwrap_err().line, Some(2));
    assert_eq!(check_text(&format!("[{text}"), None).unwrap().unknown_reason, Some(UnknownReason::Truncated));
}

#[test]
fn a_log_clock_column_and_extended_json_timestamps_reveal_concatenated_logs() {
    let entries = [
        (5, 1, "invoke", "read", "nil"),
        (6, 1, "ok", "read", "nil"),
        (1, 0, "invoke", "write", "1"),
        (2, 0, "ok", "write", "1"),
    ];
    let log_lines = ["[ N ]", "[ 0.N ]", "2027-01-01T00:00:0NZ"]
        .map(|clock| format!("INFO jepsen.util: {clock} P\t:TYPE\t:FUNCTION\tVALUE\n"));
    let json_lines =
        [r#"{"$numberLong":"N"}"#, r#"{"$date":"2027-01-01T00:00:0NZ"}"#, r#"{"$date":{"$numberLong":"N"}}"#].map(
            |time| format!("{{\"process\":P,\"type\":\"TYPE\",\"f\":\"FUNCTION\",\"value\":VALUE,\"time\":{time}}}\n"),
        );
    for template in log_lines.iter().chain(&json_lines) {
        let lines = entries.map(|(time, process, kind, function, value)| {
            let value = if template.starts_with('{') { value.replace("nil", "null") } else { value.into() };
            let line = template.replace("TYPE", kind).replace("FUNCTION", function).replace("VALUE", &value);
            line.replace("INFO", "info").replace('N', &time.to_string()).replace('P', &process.to_string())
        });
        let text = lines.concat();
        assert_eq!(check_text(&text, None).unwrap_err().setting, Some(Setting::Order), "{text}");
        assert_eq!(check_text(&text, Some(Order::Time)).unwrap().verdict, Verdict::Invalid, "{text}");
    }
}

#[test]
fn a_truncated_gzip_file_shows_an_earlier_violation_and_is_never_valid() {
    for (read_value, expected) in [("nil", Verdict::Invalid), ("1", Verdict::Unknown)] {
        let text = format_operations(&[
            (0, "write", "1", "1", "2"),
            (0, "read", read_value, "3", "4"),
            (0, "write", "2", "5", "6"),
        ]);
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        encoder.write_all(text.as_bytes()).unwrap();
        let bytes = encoder.finish().unwrap();
        for missing_byte_count in 1..60 {
            let history = History::read(&bytes[..bytes.len() - missing_byte_count]).unwrap();
            assert_eq!(analyze(&history, &Settings::default()).unwrap().verdict, expected, "{missing_byte_count}");
        }
        assert!(History::read(&bytes[..20]).unwrap_err().to_string().contains("truncated"));
    }
}
