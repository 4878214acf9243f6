//! Tests that a file which is checked one part at a time gets the result of the whole file.

use crate::support;
use crate::support::Workload;
use itertools::Itertools;
use serde_json::json;
use splitvote_histories::{
    Consistency, Error, History, LargeFile, Model, Report, Settings, SizeLimits, Verdict, analyze,
};
use std::io::Write;

/// Less memory than any of the files needs.
const SIZE_LIMITS: SizeLimits = SizeLimits { max_bytes: u64::MAX, memory_bytes: 100_000 };

fn generate_lines(model: Model, stale_probability: f64, is_edn: bool) -> Vec<String> {
    let workload = Workload {
        model,
        operations: 1_500,
        clients: 5,
        keys: 60,
        values: 5,
        crash_probability: 0.02,
        stale_probability,
    };
    let mut entries = Vec::new();
    workload.run(1, |entry| entries.push(entry));
    for (index, function) in [(700, "start"), (701, "start"), (702, "stop"), (703, "stop")] {
        entries.insert(index, json!({"type": "info", "process": "nemesis", "f": function, "value": "é"}));
    }
    entries.iter().map(|entry| if is_edn { support::format_edn(entry) } else { entry.to_string() }).collect()
}

fn check_in_parts(bytes: &[u8], settings: &Settings) -> Result<Report, Error> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    assert!(History::open_with_limits(file.path(), SIZE_LIMITS).is_err());
    LargeFile::open(file.path(), SIZE_LIMITS).unwrap().analyze(settings, None)
}

/// Returns the JSON of `report`, without the order of its lists, and with only the first sentence of each note.
fn normalize_report(mut report: Report) -> serde_json::Value {
    report.anomalies.sort_by_key(|anomaly| anomaly.lines.clone());
    report.warnings.sort_by_key(|anomaly| anomaly.lines.clone());
    report.lost_elements.iter_mut().for_each(|elements| elements.sort());
    report.notes.retain(|note| !note.starts_with("No successful read"));
    report.notes.iter_mut().for_each(|note| note.truncate(note.find(". ").unwrap_or(note.len())));
    serde_json::to_value(report).unwrap()
}

#[test]
fn the_parts_give_the_report_of_the_whole_file() {
    let mut verdicts = Vec::new();
    for (model, stale_probability) in itertools::iproduct!([Model::Register, Model::Counter, Model::Set], [0.0, 0.02]) {
        let [json_lines, edn_lines] = [false, true].map(|is_edn| generate_lines(model, stale_probability, is_edn));
        let whole = json_lines.join("\n");
        let texts = [
            whole[..whole.len() - 9].to_owned(),
            format!("[\n{}\n]\n", json_lines.join(",\r\n")),
            edn_lines.join(" ; a comment\n").replace(", :f", ",\n :f"),
            whole,
        ];
        for (text, is_compressed) in texts.iter().zip([false, false, false, true]) {
            let settings = Settings {
                model: (model == Model::Set).then_some(model),
                independent: (model == Model::Set).then_some(true),
                ..Settings::default()
            };
            let bytes = if is_compressed { zstd::encode_all(text.as_bytes(), 1).unwrap() } else { text.clone().into() };
            let expected = analyze(&History::parse(text).unwrap(), &settings).unwrap();
            verdicts.push(expected.verdict.to_string());
            assert_eq!(
                normalize_report(check_in_parts(&bytes, &settings).unwrap()),
                normalize_report(expected),
                "{model}"
            );
        }
    }
    assert_eq!(verdicts.into_iter().unique().count(), 3);
}

#[test]
fn an_error_has_the_line_of_the_whole_file() {
    for (pattern, replacement) in
        [("\"type\"", "\"kind\""), ("\"f\":\"", "\"f\":\"other-"), ("\"process\":", "\"process\":99")]
    {
        let mut lines = generate_lines(Model::Register, 0.0, false);
        let index = (2_000..).find(|&index| lines[index].contains("\"ok\"")).unwrap();
        lines[index] = lines[index].replace(pattern, replacement);
        assert_eq!(
            check_in_parts(lines.join("\n").as_bytes(), &Settings::default()).unwrap_err().line,
            Some(index + 1)
        );
    }
}

#[test]
fn a_level_across_keys_is_refused_and_an_interrupt_gives_unknown() {
    let text = generate_lines(Model::Register, 0.0, false).join("\n");
    let causal = Settings { consistency: Some(Consistency::Causal), ..Settings::default() };
    assert_eq!(check_in_parts(text.as_bytes(), &causal).unwrap_err().cause, "its keys are not independent");
    let interrupted = Settings::default();
    interrupted.limits.interrupt.store(true, std::sync::atomic::Ordering::Relaxed);
    assert_eq!(check_in_parts(text.as_bytes(), &interrupted).unwrap().verdict, Verdict::Unknown);
}
