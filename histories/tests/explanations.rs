//! Tests the reports on small histories, which are written in a shorthand for `history.txt`.

use splitvote_histories::{
    AnomalyKind, Error, History, Limits, Report, SetCounts, Setting, Settings, StopReason, Verdict, analyze,
};
use std::time::Instant;

/// Parses operations separated by `; `. `0 write 1` is an invocation and its acknowledgement, and `0 write 1 ! fail
/// ERROR` has another completion.
fn parse_shorthand(short: &str) -> History {
    let lines = short.split("; ").map(|line| {
        let (operation, ending) = line.split_once(" ! ").unwrap_or((line, "ok"));
        let [process, f, value] = operation.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (kind, error) = ending.split_once(' ').unwrap_or((ending, ""));
        let (start, input) =
            if process == ":nemesis" { ("info", "nil") } else { ("invoke", if f == "read" { "nil" } else { value }) };
        format!("{process} :{start} :{f} {input}\n{process} :{kind} :{f} {value} {error}\n")
    });
    History::parse(lines.collect::<String>()).unwrap()
}

fn check_shorthand(short: &str) -> Result<Report, Error> {
    analyze(&parse_shorthand(short), &Settings::default())
}

#[test]
fn anomalies_are_named_with_the_lines_that_prove_them() {
    use AnomalyKind::*;
    for (short, kind, completions) in [
        ("0 write 1; 0 write 2; 1 read 1; 1 read 2", StaleRead, &[2, 4, 6][..]),
        ("0 write 1; 0 write 2; 1 read 1; 1 read 1", LostWrite, &[2, 4, 6, 8]),
        ("0 write 1; 0 write 2; 0 write 1; 0 write 2; 1 cas [1 3]", LostWrite, &[6, 8, 10]),
        ("0 write 1; 1 read nil", LostWrite, &[2, 4]),
        ("0 write 1; 0 write 2 ! fail; 1 read 2", FailedWriteRead, &[4, 6]),
        ("0 write 1; 1 read 7", NeverWrittenRead, &[4]),
        ("0 write 1 ! info; 1 write 2 ! info; 2 read 1; 2 read 2; 2 read 1", StaleRead, &[6, 8, 10]),
        (
            "0 write 1 ! info; 1 write 1 ! info; 2 read 1; 2 write 2; 2 read 1; 2 write 2; 2 read 1",
            NotLinearizable,
            &[4, 6, 8, 10, 12, 14],
        ),
        ("0 acquire nil; 1 acquire nil", NotLinearizable, &[2, 4]),
        ("0 add 1; 0 add 2; 1 read [2]", LostWrite, &[2, 6]),
        ("0 add 1; 1 read [1 1]", Duplicate, &[2, 4]),
        ("0 add 1 ! fail; 1 read [1]", FailedWriteRead, &[2, 4]),
        ("0 add 1; 1 read [1 2]", NeverWrittenRead, &[4]),
        ("0 read {0 10}; 0 transfer {} ! fail; 0 read {0 9}; 0 read {0 9}", WrongTotal, &[2, 6]),
        ("0 read {0 nil, 1 5}", MissingBalance, &[2]),
        ("0 write 1; 0 write 2; 1 read 1; 1 read 1; 0 write 1; 1 read 2", StaleRead, &[2, 4, 6]),
        ("0 add 5; 1 read 4", OutOfBounds, &[2, 4]),
        ("0 add 100; 1 add 5000 ! info; 2 add -700 ! info; 0 read 4400; 0 read 1234", ImpossibleSum, &[10]),
        ("0 read {0 5, 1 5, 2 0}; 0 transfer {}; 0 read {0 4, 1 6}", MissingBalance, &[6]),
        (
            "0 read {0 5, 1 5}; 0 transfer {:to 2}; 0 read {0 4, 1 5, 2 1}; 0 read {0 4, 1 5, 2 0, 9 1}",
            UnexpectedAccount,
            &[8],
        ),
        ("0 read {0 5, 1 5}; 0 transfer {}; 0 read {0 4, 1 3, 1 3}", DuplicateAccount, &[6]),
        ("0 read {0 5, 1 5}; 0 read {0 5, 1 4}", WrongTotal, &[2, 4]),
    ] {
        let anomalies = check_shorthand(short).unwrap().anomalies;
        let lines: Vec<_> = anomalies[0].operations.iter().filter_map(|operation| operation.completion_line).collect();
        assert_eq!((anomalies.len(), anomalies[0].kind, &lines[..]), (1, kind, completions), "{short}");
    }
}

#[test]
fn the_anomaly_includes_the_longest_linearizable_prefix() {
    let report = check_shorthand("0 write 5; 1 read 5; 0 write 6; 1 read 5; 1 read 9").unwrap();
    let prefix = report.anomalies[0].prefix.as_ref().unwrap();
    assert_eq!((prefix.before_line, prefix.is_longest, prefix.operations), (8, true, 3));
    assert_eq!((&prefix.order[..], &prefix.last_lines[..]), (&[0, 1, 2][..], &[1, 3, 5][..]));
}

#[test]
fn the_longest_prefix_explains_each_pending_operation() {
    let text = "0 :invoke :write 1\n0 :ok :write 1\n1 :invoke :write 2\n2 :invoke :cas [7 8]\n0 :invoke :read nil\n\
                0 :ok :read 3\n1 :ok :write 2\n2 :ok :cas [7 8]\n0 :invoke :write 3\n0 :ok :write 3\n";
    let history = splitvote_histories::History::parse(text).unwrap();
    let report = splitvote_histories::analyze(&history, &Default::default()).unwrap();
    let remaining = &report.anomalies[0].prefix.as_ref().unwrap().remaining;
    let is_next = "It can come next, but then no order gives the read on line 6 its result.";
    let is_not_next = "It cannot come next, as the prefix leaves the value 1.";
    assert_eq!(
        remaining.iter().map(|operation| (operation.line, &*operation.explanation)).collect::<Vec<_>>(),
        [(5, is_not_next), (3, is_next), (4, is_not_next)]
    );
}

#[test]
fn a_timeout_recorded_as_a_failure_is_reported_only_when_it_causes_the_anomaly() {
    for (short, is_cause) in [
        ("0 write 2 ! fail Read timed out; 1 read 2", true),
        ("0 write 1; 0 write 2; 0 write 1 ! fail :timeout; 1 read 1", true),
        ("0 add 1 ! fail SocketTimeoutException; 1 read [1]", true),
        ("0 add 1; 0 add 1 ! fail timeout; 1 read 2", true),
        ("0 write 2 ! fail not primary; 1 read 2", false),
        ("0 write 2 ! fail timeout; 0 write 1; 1 read 3", false),
    ] {
        assert_eq!(
            check_shorthand(short).unwrap().anomalies[0].explanation.contains("looks like a timeout"),
            is_cause,
            "{short}"
        );
    }
}

#[test]
fn the_reported_timeout_is_the_one_that_causes_the_anomaly() {
    let report = check_shorthand(
        "0 add 9 ! fail timeout; 0 add 1; 1 read 1; 0 add -5 ! fail timeout; 1 read -4; 0 add 2 ! fail timeout",
    );
    assert!(report.unwrap().anomalies[0].explanation.contains("timeout, on line 8:"));
}

#[test]
fn lost_set_elements_are_grouped_by_the_active_fault() {
    let short = "0 add 1; :nemesis start-partition [n1] ! info; 0 add 2; 0 add 3; :nemesis stop-partition nil ! info; \
                 0 add 4; 1 add 5 ! info; 0 read [4 5]; 0 add 6";
    let report = check_shorthand(short).unwrap();
    assert_eq!(
        report.set,
        Some(SetCounts { acknowledged: 5, lost: 3, recovered: 1, unread: 1, ..SetCounts::default() })
    );
    let explanations: Vec<_> = report.anomalies.iter().map(|anomaly| anomaly.explanation.as_str()).collect();
    assert_eq!(
        explanations,
        [
            "1 element was lost after being acknowledged on line 2, before start-partition [n1] (line 3): 1.",
            "2 elements were lost after being acknowledged on lines 6 to 8, during start-partition [n1] (line 3): 2, 3.",
        ]
    );
}

#[test]
fn a_vacuous_history_is_unknown() {
    for (short, observation) in [
        ("0 write 1 ! info; 1 read nil ! fail", "2 read nil"),
        ("0 write 1; 0 write 2; 1 read nil ! info", "2 read 2"),
        ("0 write 1 ! fail; 1 read nil", "2 write 1 ! info"),
        ("0 cas [nil 1]", "2 cas [1 2]"),
        ("0 cas [1 [nil 1]]; 0 cas [2 [nil 1]]", "2 cas [2 [1 2]]"),
        ("0 acquire nil", "2 release nil"),
        ("0 add 1; 0 add 2", "2 read [1 2]"),
        ("0 read []; 0 add 1; 1 read nil ! info", "2 read [1]"),
        ("0 add 1; 0 read [1]; 0 add 2; 1 read nil ! info", "2 read [1 2]"),
        ("0 read 0; 0 add 1", "2 read 1"),
        ("0 transfer {}; 0 read {0 5}", "2 read {0 5}"),
        ("0 txn [[:append :x 1]]; 0 txn [[:r :y nil]]; 1 txn [[:r :x nil]] ! fail", "2 txn [[:r :x [1]]]"),
        ("0 txn [[:w :x 1]]; 0 txn [[:r :y nil]]", "2 txn [[:r :x 1]]"),
        ("0 txn [[:write :x 1]]; 0 txn [[:read :y nil]]", "2 txn [[:read :x 1]]"),
        (":nemesis kill nil ! info", "2 write 1; 2 read 1"),
    ] {
        let unobserved = check_shorthand(short).unwrap();
        assert!(unobserved.verdict == Verdict::Unknown && unobserved.lacks_evidence(), "{short}");
        assert!(unobserved.levels.values().all(|&verdict| verdict == Verdict::Unknown), "{short}");
        assert_eq!(check_shorthand(&format!("{short}; {observation}")).unwrap().verdict, Verdict::Valid, "{short}");
    }
}

#[test]
fn every_key_of_a_set_needs_a_read_after_an_add() {
    let settings = Settings { independent: Some(true), ..Settings::default() };
    let report =
        analyze(&parse_shorthand("0 add [1 1]; 0 read [1 [1]]; 0 read [2 []]; 0 add [2 1]"), &settings).unwrap();
    assert!(report.lacks_evidence() && report.notes[0].contains("on key 2,"), "{report:?}");
    let report = analyze(&parse_shorthand("0 add [1 1]; 0 add [1 2]; 0 read [1 [1]]"), &settings).unwrap();
    assert_eq!(serde_json::json!(report.lost_elements), serde_json::json!([[1, 2]]));
}

#[test]
fn an_account_may_be_created_but_may_not_disappear() {
    let transfer = "0 transfer {:from 0 :to 1}";
    for (operations, expected) in [
        (format!("0 read {{0 9}}; {transfer}; 0 read {{0 4 1 5}}"), Verdict::Valid),
        (format!("0 read {{0 9}}; {transfer} ! info; 1 read {{0 9}}; 1 read {{0 4 1 5}}"), Verdict::Valid),
        (format!("0 read {{0 9}}; {transfer} ! info; 1 read {{0 4 1 5}}; 1 read {{0 9}}"), Verdict::Invalid),
        (format!("{transfer}; 0 read {{0 4 1 5}}; 0 read {{1 9}}; 0 read {{1 9}}"), Verdict::Invalid),
        (format!("{transfer}; 0 read {{7 4 8 5}}; 0 read {{7 4 8 5}}"), Verdict::Valid),
        ("0 transfer {:from :a :to :b}; 0 read [4 3 2]; 0 read [4 3 2]".into(), Verdict::Valid),
    ] {
        assert_eq!(check_shorthand(&operations).unwrap().verdict, expected, "{operations}");
    }
}

#[test]
fn a_pass_counts_what_was_observed_and_names_faults_without_success() {
    let short = "0 write 1; :nemesis start-partition nil ! info; 0 read 1; :nemesis kill [n1] ! info; 0 write 2 ! fail; \
                 :nemesis restart nil ! info; :nemesis stop-partition nil ! info; 0 write 3";
    let coverage = check_shorthand(short).unwrap().coverage;
    assert_eq!(
        [coverage.keys, coverage.observed_keys, coverage.acknowledged_writes, coverage.observed_writes],
        [1, 1, 2, 1]
    );
    assert_eq!(coverage.faults_without_success, ["kill [n1] (line 7)"]);
}

#[test]
fn a_search_may_use_the_whole_memory_limit_on_any_number_of_threads() {
    let adds =
        (0..12).flat_map(|key| (0..2_000).map(move |index| format!("0 add [{key} 1]; 0 read [{key} {}]", index + 1)));
    let history = parse_shorthand(&adds.collect::<Vec<_>>().join("; "));
    for (memory_bytes, expected) in [(1 << 20, Verdict::Valid), (1 << 16, Verdict::Unknown)] {
        let settings = Settings {
            independent: Some(true),
            consistency: Some(splitvote_histories::Consistency::Linearizable),
            limits: Limits { memory_bytes, ..Limits::default() },
            ..Settings::default()
        };
        for thread_count in [1, 12] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
            assert_eq!(
                pool.install(|| analyze(&history, &settings)).unwrap().verdict,
                expected,
                "{thread_count} threads"
            );
        }
    }
}

#[test]
fn an_ambiguous_history_names_the_setting_that_resolves_it() {
    assert_eq!(check_shorthand("0 write [1 2]; 1 read [1 2]").unwrap_err().setting, Some(Setting::Independent));
    assert_eq!(check_shorthand("1 read [1 2 3]").unwrap_err().setting, Some(Setting::Model));
}

#[test]
fn a_limit_leaves_only_the_keys_that_need_a_search_undecided() {
    let history = parse_shorthand("0 write [1 1]; 0 cas [1 [1 2]]; 0 write [2 1]; 0 write [2 1]; 0 cas [2 [1 2]]");
    let limits = Limits { deadline: Some(Instant::now()), ..Limits::default() };
    let report = analyze(&history, &Settings { limits, ..Settings::default() }).unwrap();
    let undecided: Vec<_> =
        report.undecided.iter().map(|undecided_key| (undecided_key.key.as_deref(), undecided_key.reason)).collect();
    assert_eq!((report.verdict, undecided), (Verdict::Unknown, vec![(Some("2"), StopReason::TimeLimit)]));
}

#[test]
fn control_characters_in_a_history_are_escaped_in_explanations() {
    let anomaly = check_shorthand("0 write 1; 1 read \"\\u001b[2J\u{202e}\"").unwrap().anomalies.remove(0);
    assert!(anomaly.explanation.contains("\\u001b[2J\\u202e") && !anomaly.explanation.contains(char::is_control));
}
