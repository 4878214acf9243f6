//! Tests the log checker on logs in the server's format, with safe and unsafe elections.

use serde_json::{Value, json};
use splitvote_histories::{History, Settings, Verdict, analyze};
use splitvote_live::logs::{LogError, Logs};
use std::fs;

/// A log entry as `(second of the run, id, attributes)`.
type Line = (u32, u32, Value);

fn build_start_line(second: u32) -> Line {
    (second, 4615611, json!({ "pid": 7 }))
}

fn build_config_line(id: &str) -> Line {
    (0, 21392, json!({ "config": { "_id": "rs", "settings": { "replicaSetId": { "$oid": id } } } }))
}

fn build_host_line(name: &str) -> Line {
    (0, 21393, json!({ "hostAndPort": name }))
}

fn build_win_line(second: u32, term: u32) -> Line {
    (second, 21450, json!({ "term": term }))
}

fn build_state_line(second: u32, state: &str) -> Line {
    (second, 21358, json!({ "newState": state }))
}

fn build_vote_line(second: u32, candidate: u32, is_dry: bool, is_granted: bool) -> Line {
    let request =
        format!("{{ replSetRequestVotes: 1, dryRun: {is_dry}, term: 2, candidateIndex: {candidate}, configTerm: 1 }}");
    (
        second,
        23980,
        json!({ "request": request, "response": format!("{{ term: 2, voteGranted: {is_granted}, reason: \"\" }}") }),
    )
}

/// Returns the lines of the member at `index` starting an election in term 2 and receiving the vote of `c`.
fn build_candidacy_lines(index: u32) -> Vec<Line> {
    let response = json!({ "term": 2, "dryRun": false, "vote": "yes", "from": "c" });
    vec![(1, 6015300, json!({ "lastVote": { "term": 2, "candidateIndex": index } })), (1, 51799, response)]
}

fn format_log(lines: &[Line]) -> String {
    let line = |(second, id, attr): &Line| {
        format!(
            "{{\"t\":{{\"$date\":\"2027-01-04T16:00:{second:02}.000+01:00\"}},\"s\":\"I\",  \"id\":{id},   \"attr\":{attr}}}\n"
        )
    };
    lines.iter().map(line).collect()
}

fn read_files(files: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Result<Logs, LogError> {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::create_dir_all(directory.path().join(name).parent().unwrap()).unwrap();
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    Logs::read(directory.path())
}

fn read_logs<const N: usize>(files: [(&'static str, Vec<Line>); N]) -> Logs {
    read_files(files.map(|(name, lines)| (name, format_log(&lines).into()))).unwrap()
}

#[test]
fn a_term_has_one_primary_within_one_replica_set() {
    let twice = read_logs([
        ("a/mongod.log", vec![build_config_line("1"), build_win_line(1, 2)]),
        ("b/mongod.log", vec![build_win_line(1, 2)]),
    ]);
    assert_eq!(twice.verdict(), Verdict::Invalid);
    assert_eq!(twice.violations[0].locations.each_ref().map(ToString::to_string), ["a/mongod.log:2", "b/mongod.log:1"]);
    for logs in [
        read_logs([("a.log", vec![build_win_line(1, 1)]), ("b.log", vec![build_win_line(2, 2)])]),
        read_logs([
            ("a.log", vec![build_config_line("1"), build_win_line(1, 1)]),
            ("b.log", vec![build_config_line("2"), build_win_line(2, 1)]),
        ]),
        read_logs([(
            "made-anew.log",
            vec![
                build_config_line("1"),
                build_win_line(1, 1),
                build_start_line(2),
                build_config_line("2"),
                build_win_line(3, 1),
            ],
        )]),
        read_logs([
            ("a.log", vec![build_host_line("a"), build_win_line(1, 1)]),
            ("copy.log", vec![build_host_line("a"), build_win_line(1, 1)]),
        ]),
    ] {
        assert_eq!(logs.verdict(), Verdict::Valid, "{logs:?}");
    }
    // Truncated logs have no config, but their votes name the replica set.
    let in_set = |name: &str| {
        let (second, id, mut attr) = build_vote_line(1, 0, false, true);
        attr["request"] =
            attr["request"].as_str().unwrap().replace(" dryRun", &format!(" setName: \"{name}\", dryRun")).into();
        vec![(second, id, attr), build_win_line(2, 3)]
    };
    assert_eq!(read_logs([("all.logs/a", in_set("s1")), ("all.logs/b", in_set("s2"))]).verdict(), Verdict::Valid);
    assert_eq!(
        read_logs([("a", in_set("rs")), ("b", vec![build_config_line("1"), build_win_line(2, 3)])]).verdict(),
        Verdict::Invalid
    );
    let whole = (0, 21392, json!({ "config": { "_id": "rs", "members": [{ "host": "a" }, { "host": "b" }] } }));
    assert!(
        read_logs([("a.log", vec![whole, build_host_line("a"), build_win_line(1, 1)])]).notes[0]
            .ends_with("were not checked: b.")
    );
    assert_eq!(
        read_logs([("a.log", vec![build_start_line(0), build_state_line(1, "SECONDARY")])]).verdict(),
        Verdict::Unknown
    );
}

#[test]
fn a_member_casts_one_vote_in_a_term() {
    let cast = |second, candidate| build_vote_line(second, candidate, false, true);
    let verdict = |lines| read_logs([("c.log", lines)]).verdict();
    assert_eq!(verdict(vec![cast(1, 0), cast(2, 1)]), Verdict::Invalid);
    assert_eq!(verdict([build_candidacy_lines(2), vec![cast(2, 1)]].concat()), Verdict::Invalid);
    assert_eq!(
        verdict(vec![build_vote_line(1, 1, true, true), cast(1, 0), build_vote_line(2, 1, false, false)]),
        Verdict::Valid
    );
    let rotated = read_logs([("c.log", vec![cast(2, 1)]), ("c.log.2027-01-04T15-00-02", vec![cast(1, 0)])]);
    assert_eq!(rotated.verdict(), Verdict::Invalid);

    // The first vote may not have been persisted, unless its candidate received it.
    let restarted = vec![build_host_line("c"), cast(1, 0), build_start_line(2), cast(3, 1)];
    assert_eq!(verdict(restarted.clone()), Verdict::Unknown);
    let confirmed =
        read_logs([("a.log", build_candidacy_lines(0)), ("b.log", build_candidacy_lines(1)), ("c.log", restarted)]);
    assert_eq!((confirmed.verdict(), confirmed.violations[0].property), (Verdict::Invalid, "one-vote-per-term"));
}

#[test]
fn a_violation_reports_the_primary_members() {
    let rollback = (8, 21612, json!({ "totalEntriesRolledBackIncludingNoops": 3 }));
    let old_primary_lines = vec![
        build_win_line(1, 1),
        (6, 21809, json!({})),
        build_state_line(6, "SECONDARY"),
        build_state_line(7, "ROLLBACK"),
        rollback,
    ];
    let mut logs = read_logs([
        ("n1.log", old_primary_lines),
        ("n2.log", vec![build_win_line(3, 2), (9, 1, json!({})), build_start_line(20)]),
    ]);
    let texts: Vec<_> = logs.events.iter().map(|event| event.text.as_str()).collect();
    assert_eq!(
        texts[2..],
        [
            "n1 steps down from term 1: it sees no majority",
            "n1 rolls back 3 entries",
            "n2 stops as primary",
            "n2 starts again"
        ]
    );
    assert!(logs.had_two_primaries());
    let history = History::parse(
        r#"{:type :invoke, :process 0, :f :write, :value 1, :time 2000000000}
           {:type :ok,     :process 0, :f :write, :value 1, :time 2100000000, :began "2027-01-04T15:00:00Z"}
           {:type :invoke, :process 1, :f :read,  :value nil, :time 4000000000}
           {:type :ok,     :process 1, :f :read,  :value nil, :time 4100000000}"#,
    );
    let history = history.unwrap();
    for (began, expected) in [
        (None, ["n1 in term 1", "n1 in term 1 and n2 in term 2"]),
        ("2027-01-04T15:00:06Z".parse().ok(), ["n2 in term 2", "none in the logs"]),
    ] {
        let mut report = analyze(&history, &Settings::default()).unwrap();
        logs.annotate_report(&history, began, &mut report);
        assert_eq!(
            Vec::from_iter(report.anomalies[0].operations.iter().map(|operation| &operation.extra["primary"])),
            expected
        );
    }
}

#[test]
fn logs_are_read_in_every_supported_encoding() {
    let clean = format_log(&[build_win_line(1, 1), build_win_line(2, 1)]);
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let noisy = format!("forked process: 7\n{clean}{}", &clean[..80]);
    for (name, bytes) in [
        ("A.LOG", clean.replace('\n', "\r\n\r\n").into_bytes()),
        ("bom", format!("\u{feff}{clean}").into()),
        ("utf16.txt", utf16),
        ("untidy.log", noisy.into()),
    ] {
        let logs = read_files([(name, bytes), ("core.xz", b"\xfd7zXZ".into())]).unwrap();
        assert_eq!((logs.verdict(), logs.members.len()), (Verdict::Invalid, 1), "{name}");
        assert!(logs.notes.iter().any(|note| note.ends_with("were not read: core.xz.")));
        assert_eq!(logs.notes.iter().any(|note| note.contains("skipped: 2, from line 1")), name == "untidy.log");
    }
    let error =
        read_files([("old.log", b"2019-01-01T00:00:00.000+0000 I REPL transition to PRIMARY".into())]).unwrap_err();
    assert!(error.to_string().contains("4.4 and later"));
}

#[test]
fn a_log_that_cannot_be_read_is_an_error() {
    let second = format_log(&[build_win_line(2, 1), build_win_line(3, 2)]);
    for (name, bytes, expected_message) in [
        ("b.log.xz", b"\xfd7zXZ".into(), "this is xz"),
        ("b.log.bz2", b"BZh91AY".into(), "this is bzip2"),
        ("b.log", second.encode_utf16().flat_map(u16::to_le_bytes).collect(), "UTF-16 with no byte-order mark"),
        ("b.log", second.encode_utf16().flat_map(u16::to_be_bytes).collect(), "UTF-16 with no byte-order mark"),
        ("b.log", second.replace('\n', "\r").into_bytes(), "bare carriage return"),
        ("b.log", second.replace('\n', "\rdb-1 | ").into_bytes(), "bare carriage return"),
    ] {
        let error =
            read_files([("a.log", format_log(&[build_win_line(1, 1)]).into_bytes()), (name, bytes)]).unwrap_err();
        assert!(format!("{error:#}").contains(expected_message), "{error:#}");
    }
}

/// Returns the logs of `a` and `b`, which both start an election in term 2. Only `a` gets the vote of `c`.
fn build_split_vote() -> [String; 2] {
    let start_election = |index: u32| (5, 6015300, json!({ "lastVote": { "term": 2, "candidateIndex": index } }));
    [
        format_log(&[build_start_line(0), build_host_line("a"), start_election(0), build_win_line(6, 2)]),
        format_log(&[build_start_line(0), build_host_line("b"), start_election(1)]),
    ]
}

#[test]
fn a_collectors_prefix_distinguishes_the_members_of_one_file() {
    for (prefix, expected) in [
        ("db{n}-1  | ", ["all/db0-1", "all/db1-1"]),
        ("\u{1b}[36mdb{n}_1  |\u{1b}[0m 2027-01-04T15:00:0{line}.1Z ", ["all/db0_1", "all/db1_1"]),
        ("[pod/db-{n}/mongod] 2027-01-04T15:00:0{line}Z ", ["all/pod/db-0/mongod", "all/pod/db-1/mongod"]),
        ("Jan  4 15:00:0{line} db{n} mongod[7]: ", ["all/db0 mongod", "all/db1 mongod"]),
        ("<14>1 2027-01-04T15:00:0{line}+01:00 db{n} mongod 7 - - ", ["all/db0 mongod", "all/db1 mongod"]),
        ("Jan  4 15:00:0{line} box mongod[1{n}]: ", ["all/a", "all/b"]),
    ] {
        let mut lines = Vec::new();
        for (member, log) in build_split_vote().iter().enumerate() {
            let prefix = prefix.replace("{n}", &member.to_string());
            let prefixed =
                |(index, line): (usize, _)| (index, prefix.replace("{line}", &index.to_string()) + line + "\n");
            lines.extend(log.lines().enumerate().map(prefixed));
        }
        lines.sort();
        let logs =
            read_files([("all.log", lines.into_iter().flat_map(|(_, line)| line.into_bytes()).collect())]).unwrap();
        assert_eq!(Vec::from_iter(logs.members.iter().map(|member| &member.name)), expected);
        assert_eq!((logs.verdict(), logs.votes, logs.events.len()), (Verdict::Valid, 2, 1), "{prefix}");
    }
}

#[test]
fn a_double_vote_is_detected_in_timestamp_prefixed_and_docker_wrapped_logs() {
    let log = format_log(&[build_vote_line(1, 0, false, true), build_vote_line(2, 1, false, true)]);
    type LineFormatter = fn((usize, &str)) -> String;
    let wrappers: [LineFormatter; 3] = [
        |(index, line)| format!("2027-01-04T15:00:0{index}.123456789Z {line}\n"),
        |(index, line)| format!("2027-01-04T15:00:0{index}.1+01:00 stdout F {line}\n"),
        |(_, line)| format!("{}\n", json!({ "log": format!("{line}\n"), "stream": "stdout" })),
    ];
    for wrap in wrappers {
        let logs = read_files([("c.log", log.lines().enumerate().map(wrap).collect::<String>().into())]).unwrap();
        assert_eq!((logs.verdict(), logs.members.len()), (Verdict::Invalid, 1));
    }
}

#[test]
fn concatenated_logs_are_separated_and_interleaved_logs_are_rejected() {
    let concatenated = build_split_vote().concat();
    let logs = read_files([("all.log", concatenated.clone().into())]).unwrap();
    assert_eq!((logs.verdict(), logs.members.len(), logs.events.len()), (Verdict::Valid, 2, 1));
    let second_winner =
        read_files([("all.log", (concatenated.clone() + &format_log(&[build_win_line(6, 2)])).into())]).unwrap();
    assert_eq!(second_winner.verdict(), Verdict::Invalid);
    let mut lines: Vec<_> = concatenated.lines().collect();
    lines.sort();
    let without_hosts = lines.iter().copied().filter(|line| !line.contains("hostAndPort")).collect();
    for lines in [lines, without_hosts] {
        let error = read_files([("all.log", lines.join("\n").into())]).unwrap_err();
        assert!(format!("{error:#}").contains("all.log:") && format!("{error:#}").contains("different members"));
    }
    let list = |name: &str| (0, 21392, json!({ "config": { "_id": "rs", "members": [{ "host": name }] } }));
    let renamed = read_logs([(
        "a.log",
        vec![
            list("old"),
            build_host_line("old"),
            build_win_line(0, 1),
            list("new"),
            build_host_line("new"),
            build_win_line(1, 2),
        ],
    )]);
    assert_eq!((renamed.verdict(), renamed.members.len()), (Verdict::Valid, 1));
}

#[test]
fn a_step_down_is_attributed_to_the_command_only_if_that_succeeded() {
    let on_thread =
        |thread: &str, line| format_log(&[line]).replace("\"attr\"", &format!("\"ctx\":\"{thread}\",\"attr\""));
    let request = format_log(&[build_win_line(1, 1)]) + &on_thread("conn3", (2, 21579, json!({})));
    let transition = |thread| on_thread(thread, build_state_line(9, "SECONDARY"));
    for (rest, expected) in [
        (transition("conn3"), ": it got replSetStepDown"),
        (transition("ReplCoord-1") + &format_log(&[(9, 21580, json!({}))]), ": it got replSetStepDown"),
        (format_log(&[(9, 21809, json!({}))]) + &transition("ReplCoord-1"), ": it sees no majority"),
        (transition("SignalHandler"), ""),
    ] {
        let logs = read_files([("a.log", (request.clone() + &rest).into())]).unwrap();
        assert_eq!(logs.events[1].text, format!("a steps down from term 1{expected}"));
    }
}

#[test]
fn only_a_violation_in_the_logs_changes_the_verdict_on_a_history() {
    let combine =
        |logs: Logs| [Verdict::Valid, Verdict::Unknown, Verdict::Invalid].map(|verdict| logs.combine_verdict(verdict));
    let without_election = read_logs([("a.log", vec![build_host_line("a")])]);
    assert_eq!(without_election.verdict(), Verdict::Unknown);
    assert_eq!(combine(without_election), [Verdict::Valid, Verdict::Unknown, Verdict::Invalid]);
    let two_winners = read_logs([("a.log", vec![build_win_line(1, 1)]), ("b.log", vec![build_win_line(1, 1)])]);
    assert_eq!(combine(two_winners), [Verdict::Invalid; 3]);
}

/// Returns the line of a member that installs a config of `hosts`. A forced config has no `term`.
fn build_reconfig_line(second: u32, version: u32, term: Option<u32>, hosts: &[&str]) -> Line {
    let members: Vec<_> = hosts.iter().map(|host| json!({ "host": host })).collect();
    (second, 21392, json!({ "config": { "_id": "rs", "version": version, "term": term, "members": members } }))
}

fn list_event_texts(logs: &Logs) -> Vec<&str> {
    logs.events.iter().map(|event| event.text.as_str()).collect()
}

#[test]
fn a_reconfig_is_listed_once_and_a_rewritten_term_is_no_reconfig() {
    let first = build_reconfig_line(0, 1, Some(0), &["a", "b"]);
    let rewritten = build_reconfig_line(2, 1, Some(1), &["a", "b"]);
    let build_second = |second| build_reconfig_line(second, 2, Some(1), &["a", "b", "c"]);
    let logs = read_logs([
        ("a.log", vec![first.clone(), build_win_line(1, 1), rewritten.clone(), build_second(3)]),
        ("b.log", vec![first, rewritten, build_second(4), build_win_line(5, 2)]),
    ]);
    let reconfigs: Vec<_> = list_event_texts(&logs).into_iter().filter(|text| text.contains("config")).collect();
    assert_eq!(reconfigs, ["a installs config 2, which adds c as electable"]);
    assert!(logs.superseded_elections.is_empty());
}

#[test]
fn an_election_under_a_superseded_config_is_named() {
    let first = build_reconfig_line(0, 3, Some(1), &["a", "b", "c"]);
    for (forced_at, expected_count) in [(2, 1), (9, 0)] {
        let logs = read_logs([
            ("a.log", vec![first.clone(), build_reconfig_line(forced_at, 59_468, None, &["a"])]),
            ("b.log", vec![first.clone(), build_win_line(5, 2)]),
        ]);
        assert!(list_event_texts(&logs).contains(&"a installs forced config 59468, which removes b, removes c"));
        assert_eq!((logs.verdict(), logs.superseded_elections.len()), (Verdict::Valid, expected_count));
        for election in &logs.superseded_elections {
            assert_eq!(election.locations.each_ref().map(ToString::to_string), ["a.log:2", "b.log:2"]);
            assert!(
                election.explanation.starts_with("b was elected in term 2 under config 3, which forced config 59468")
            );
        }
    }
}

#[test]
fn an_initial_sync_of_a_member_that_had_data_is_distinguished() {
    let build_sync_lines = |second| vec![(second, 21164, json!({})), (second + 1, 21163, json!({}))];
    let lines = [build_sync_lines(1), vec![build_state_line(3, "SECONDARY")], build_sync_lines(5)].concat();
    assert_eq!(
        list_event_texts(&read_logs([("a.log", lines)])),
        [
            "a begins an initial sync",
            "a completes its initial sync",
            "a begins an initial sync, having lost the data that it had",
            "a completes its initial sync"
        ]
    );
}
