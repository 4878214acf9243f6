//! Tests the formats that have no separate invocations and completions.

use itertools::Itertools;
use serde_json::{Value, json};
use splitvote_histories::{Consistency, Error, History, Model, Report, Settings, Verdict, analyze};
use std::fs;

/// `(is_write, key, value)` for each event of the one transaction of each of two sessions. The second reads only half of the first.
const FRACTURED_SESSIONS: [[(bool, i64, i64); 2]; 2] = [[(true, 1, 5), (true, 2, 6)], [(false, 1, 5), (false, 2, 0)]];

fn check_text(text: &str, consistency: Option<Consistency>) -> Result<Report, Error> {
    analyze(&History::parse(text)?, &Settings { consistency, ..Settings::default() })
}

#[track_caller]
fn assert_verdict(text: &str, expected: Verdict) {
    assert_eq!(check_text(text, None).map(|report| report.verdict), Ok(expected), "{text}");
}

#[track_caller]
fn assert_fractured_read(history: &History) {
    let check = |level| analyze(history, &Settings { consistency: Some(level), ..Settings::default() });
    let verdicts = [Consistency::ReadCommitted, Consistency::ReadAtomic].map(|level| check(level).unwrap().verdict);
    assert_eq!(verdicts, [Verdict::Valid, Verdict::Invalid]);
    assert!(check(Consistency::StrictSerializable).unwrap_err().cause.contains("no real-time order"));
}

#[test]
fn intervals_are_ordered_by_their_times_and_cite_their_own_lines() {
    let format_records =
        |write: &str, read: &str| format!("{{:f :read :value nil {read}}}\n{{:f :write :value 1 {write}}}\n");
    assert_verdict(&format_records(":start 1 :end 3", ":start 3 :end 4"), Verdict::Valid);
    assert_verdict(&format_records(":start 1 :end nil", ":start 3 :end 4"), Verdict::Valid);
    assert_verdict(&format_records(":start 1 :end 2 :error \"timeout\"", ":start 3 :end 4"), Verdict::Valid);
    let report = check_text(&format_records(":start 1 :end 2.5 :node \"n1\"", ":start 3 :end 4"), None).unwrap();
    let write = &report.anomalies[0].operations[0];
    assert_eq!((&report.anomalies[0].lines[..], write.line, write.node.as_deref()), (&[1, 2][..], 2, Some("n1")));
    for (write, message) in [
        (":start 2 :end 1", "line 2: this operation ends at 1"),
        (":end 1", "line 2: this operation's start"),
        (":start 1 :end", "line 2"),
    ] {
        let error = check_text(&format_records(write, ":start 3 :end 4"), None).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn only_an_actual_error_makes_the_outcome_of_an_interval_unknown() {
    for (error, expected) in [("false", Verdict::Invalid), ("null", Verdict::Invalid), ("\"timeout\"", Verdict::Valid)]
    {
        let write = format!(r#"{{"f": "write", "value": 1, "start": 0, "end": 1, "error": {error}}}"#);
        assert_verdict(&(write + r#"{"f": "read", "value": null, "start": 2, "end": 3}"#), expected);
    }
}

#[test]
fn porcupines_key_value_operations_are_read() {
    for (result, expected) in [("ab", Verdict::Valid), ("a", Verdict::Invalid)] {
        let operations = [(1, "a", ""), (2, "b", ""), (0, "", result)].into_iter().zip(0..).map(|((op, input, output), time)| {
            json!({ "ClientId": time % 2, "Input": { "Op": op, "Key": "k", "Value": input }, "Call": 2 * time, "Output": { "Value": output }, "Return": 2 * time + 1 })
        });
        assert_verdict(&serde_json::to_string_pretty(&operations.collect_vec()).unwrap(), expected);
    }
}

#[test]
fn an_etcd_report_is_checked_with_its_revisions() {
    let entry = |revision: i64| json!({ "Key": "k", "Value": { "Value": "1", "Hash": 0 }, "ModRevision": revision, "Version": 1 });
    let range = json!({ "Start": "k", "End": "", "Limit": 0, "Revision": 0 });
    let put = json!({ "Type": "put-operation", "Range": range, "Put": { "Key": "k", "Value": { "Value": "1", "Hash": 0 }, "LeaseID": 0 }, "Delete": { "Key": "" } });
    let write = json!({ "Type": "txn", "LeaseGrant": null, "Txn": { "Conditions": null, "OperationsOnSuccess": [put], "OperationsOnFailure": null } });
    let written = json!({ "Txn": { "Failure": false, "Results": [{ "KVs": null, "Count": 0, "Deleted": 0 }] }, "Revision": 2, "Error": "" });
    let build_read = |entries: Value, revision: i64| json!({ "Range": { "Count": entries.as_array().unwrap().len(), "KVs": entries }, "Revision": revision, "Error": "" });
    let timeout = json!({ "Revision": 0, "Error": "context deadline exceeded" });
    for (write_output, read_output, expected) in [
        (&written, build_read(json!([entry(2)]), 2), Verdict::Valid),
        (&written, build_read(json!([]), 1), Verdict::Invalid),
        (&written, build_read(json!([entry(3)]), 3), Verdict::Invalid),
        (&timeout, build_read(json!([]), 1), Verdict::Valid),
        (&timeout, build_read(json!([entry(2)]), 2), Verdict::Valid),
    ] {
        let report = tempfile::tempdir().unwrap();
        let read = json!({ "Type": "range", "LeaseGrant": null, "Range": range });
        for (client, input, output, call) in [(1, &read, &read_output, 30), (2, &write, write_output, 10)] {
            let directory = report.path().join(format!("client-{client}"));
            let operation =
                json!({ "ClientId": client, "Input": input, "Call": call, "Output": output, "Return": call + 5 });
            fs::create_dir(&directory).unwrap();
            fs::write(directory.join("operations.json"), format!("{operation:#}\n")).unwrap();
        }
        let result = analyze(&History::open(&report).unwrap(), &Settings::default()).unwrap();
        assert_eq!((result.model, result.verdict), (Model::Etcd, expected), "{read_output}");
    }
}

#[test]
fn fastlins_format_orders_operations_that_meet() {
    assert_verdict("# queue\nenq 2 0 1\nenq 1 1 2\ndeq 1 2 3", Verdict::Invalid);
    assert_verdict("# queue\nenq 2 0 2\nenq 1 1 3\ndeq 1 4 4\ndeq 2 5 6\ndeq -1 7 8\n", Verdict::Valid);
    assert_verdict("# priorityqueue\r\ninsert 1 0 1\r\ninsert 2 0 1\r\npoll 1 2 3\r\n", Verdict::Invalid);
    assert_verdict("\n# set\ninsert 1 0 1\ncontains_true 1 2 3\nremove 1 4 5\ncontains_false 1 6 7\n", Verdict::Valid);
    assert_eq!(check_text("# stack\npush 1 0 1\npop 1 3\n", None).unwrap_err().line, Some(3));
}

#[test]
fn completions_alone_are_checked_without_real_time() {
    let text =
        "{:type :ok :process 1 :value [[:r 1 5] [:r 2 nil]]}\n{:type :ok :process 0 :value [[:w 1 5] [:w 2 6]]}\n";
    assert_fractured_read(&History::parse(text).unwrap());
    let report = check_text(&text.replace("nil", "6"), Some(Consistency::All)).unwrap();
    assert!(report.verdict == Verdict::Valid && !report.levels.contains_key(&Consistency::StrictSerializable));
    for (text, line) in
        [(format!("{text}{{:type :invoke :process 1 :value []}}"), 1), (format!("{text}{{:type :ok :pro"), 3)]
    {
        assert_eq!(check_text(&text, Some(Consistency::Serializable)).unwrap_err().line, Some(line));
    }
    assert!(
        check_text("{:type :ok :process 1 :f :read :value 1}", None).unwrap_err().cause.contains("has no invocation")
    );
}

#[test]
fn plume_text_has_sessions_and_aborted_writes() {
    assert_fractured_read(&History::parse("w(1,5,0,0)\nr(1,5,1,1)\nw(2,6,0,0)\nr(2,0,1,1)\n").unwrap());
    let aborted = check_text("w(1,5,0,-1)\n\nr(1,5,1,0)\n", None).unwrap().anomalies.remove(0);
    assert_eq!((aborted.kind.to_string(), aborted.lines), ("G1a".into(), vec![1, 3]));
    assert_verdict("w(1,5,0,0)\nr(1,0,0,1)\n", Verdict::Invalid);
    assert_eq!(check_text("w(1,5,0,0)\nr(1,5,1", None).unwrap_err().line, Some(2));
}

#[test]
fn dbcop_histories_are_read_in_bincode_and_json() {
    let encode_integer = |number: i64| number.to_le_bytes().to_vec();
    let encode_event = |&(is_write, key, value): &(bool, i64, i64)| {
        [vec![is_write.into()], encode_integer(key), encode_integer(value), vec![1]].concat()
    };
    let sessions = FRACTURED_SESSIONS.map(|events| {
        [encode_integer(1), encode_integer(2), events.iter().flat_map(encode_event).collect(), vec![1]].concat()
    });
    let bytes =
        [vec![0; 40], [encode_integer(1), b"x".into()].concat().repeat(3), encode_integer(2), sessions.concat()]
            .concat();
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("history.bincode"), &bytes).unwrap();
    assert_fractured_read(&History::open(&directory).unwrap());
    for length in 0..bytes.len() {
        fs::write(directory.path().join("history.bincode"), &bytes[..length]).unwrap();
        assert!(History::open(&directory).unwrap_err().cause.contains("cut off"));
    }
    let to_flat = |(is_write, key, value): (bool, i64, i64)| json!({ "write": is_write, "variable": key, "value": value, "success": true });
    let to_tagged = |(is_write, key, value): (bool, i64, i64)| json!({ (if is_write { "Write" } else { "Read" }): { "variable": key, "version": (value != 0).then_some(value - 5) } });
    for convert in [to_flat, to_tagged] {
        let data = FRACTURED_SESSIONS.map(|events| [json!({ "events": events.map(convert), "committed": true })]);
        assert_fractured_read(
            &History::parse(json!({ "params": { "n_variable": 2 }, "data": data }).to_string()).unwrap(),
        );
    }
}

#[test]
fn a_directory_of_cobra_logs_is_read() {
    let encode_record = |tag: u8, numbers: &[i64]| {
        [tag].into_iter().chain(numbers.iter().flat_map(|number| number.to_be_bytes())).collect_vec()
    };
    let directory = tempfile::tempdir().unwrap();
    for (events, id) in FRACTURED_SESSIONS.iter().zip(1..) {
        let events = events.map(|(is_write, key, value)| match is_write {
            true => encode_record(b'W', &[value, -key, 77]),
            false => encode_record(b'R', &[1, if value == 0 { 0xbebe_ebee } else { value }, -key, 77]),
        });
        fs::write(
            directory.path().join(format!("T{id}.log")),
            [encode_record(b'S', &[id]), events.concat(), encode_record(b'C', &[id])].concat(),
        )
        .unwrap();
    }
    assert_fractured_read(&History::open(&directory).unwrap());
    fs::write(directory.path().join("T3.log"), encode_record(b'S', &[3])).unwrap();
    assert!(
        History::open(&directory)
            .unwrap_err()
            .cause
            .ends_with("T3.log: byte 9: the log is cut off within a transaction")
    );
}

#[test]
fn jepsens_binary_store_is_named_with_the_file_to_give() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("test.jepsen"), b"JEPSEN\0\0\0\x01\0\0").unwrap();
    for path in [directory.path().to_owned(), directory.path().join("test.jepsen")] {
        assert!(History::open(path).unwrap_err().cause.contains("binary record of a whole test; give the history.edn"));
    }
}

#[test]
fn lines_that_end_in_a_bare_carriage_return_are_cited_as_other_lines_are() {
    let steps = [("invoke", "write", 1), ("ok", "write", 1), ("invoke", "read", 0), ("ok", "read", 2)];
    let edn = steps.map(|(kind, name, value)| format!("{{:process 0, :type :{kind}, :f :{name}, :value {value}}}"));
    let columns = steps.map(|(kind, name, value)| format!("0\t:{kind}\t:{name}\t{value}"));
    for lines in [edn, columns] {
        let find_lines = |separator: &str, ending: &str| {
            let history = History::parse(lines.join(separator) + ending).unwrap();
            analyze(&history, &Default::default()).unwrap().anomalies.remove(0).lines
        };
        let expected = find_lines("\n", "\n");
        assert!(expected.contains(&4));
        assert_eq!([find_lines("\r", "\r"), find_lines("\r", "\n")], [expected.clone(), expected]);
    }
}

#[test]
fn a_fastlin_file_that_may_end_inside_a_number_has_no_false_violation() {
    let check = |text: &str| analyze(&History::parse(text).unwrap(), &Default::default()).unwrap().verdict;
    let text = "# queue\nenq 1 50 60\ndeq 1 2 100\n";
    let verdicts = [text, text.trim_end(), &text[..text.len() - 2], &text.replace("100", "10")].map(check);
    assert_eq!(verdicts, [Verdict::Valid, Verdict::Valid, Verdict::Unknown, Verdict::Invalid]);
    assert_eq!(check(&text.replace('\n', "\r")), Verdict::Valid);
}
