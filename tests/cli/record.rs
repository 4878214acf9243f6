//! End-to-end tests of `record` on real servers. Without `mongod` on PATH, the tests that need it report that they
//! were skipped.

use crate::snapshots::assert_field_snapshot;
use crate::support::{CommandOutput, build_command, run_splitvote};
use mongodb::Client;
use mongodb::bson::{Document, doc};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};
use splitvote_live::{LocalReplicaSet, MongodBinary};
use splitvote_model::replica_set::Settings;
use splitvote_model::simulation::Cluster;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

fn find_mongod(test: &str) -> Option<MongodBinary> {
    // The test harness would capture the output of `eprintln`.
    let skip = |_: &_| _ = writeln!(std::io::stderr(), "skipped, as there is no mongod on PATH: {test}");
    MongodBinary::find_binary(None).inspect_err(skip).ok()
}

/// Starts a recording whose temporary directory is inside `directory`.
fn start_recording(directory: &Path, arguments: &str) -> Child {
    let mut command = build_command(directory, &format!("record --history h.jsonl {arguments}"));
    command.env("TMPDIR", directory).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn run_recording(directory: &Path, arguments: &str) -> CommandOutput {
    start_recording(directory, arguments).wait_with_output().unwrap().into()
}

fn list_kept_files(directory: &Path) -> Option<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).find(|path| path.is_dir())
}

fn wait_until(description: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !condition() {
        assert!(Instant::now() < deadline, "never: {description}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Waits until every process that the `logs` mention has exited, and returns their number.
fn wait_for_logged_processes(logs: &Path) -> usize {
    let files = fs::read_dir(logs).unwrap().map(|entry| entry.unwrap().path());
    let text: String = files.filter_map(|path| fs::read_to_string(path).ok()).collect();
    let starts = text.lines().filter(|line| line.contains("MongoDB starting"));
    let ids = starts.map(|line| line.parse::<Value>().unwrap()["attr"]["pid"].as_i64().unwrap() as i32);
    let is_zombie = |id| fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    let has_ended = |id| test_kill_process(Pid::from_raw(id).unwrap()).is_err() || is_zombie(id);
    ids.inspect(|&id| wait_until("a member ends", || has_ended(id))).count()
}

#[test]
fn a_partition_loses_writes_that_only_the_primary_acknowledged() {
    let Some(_) = find_mongod("a recording under a partition") else { return };
    let directory = tempfile::tempdir().unwrap();
    let run = run_recording(
        directory.path(),
        "--workload set --write-concern 1 --faults partition --duration 12s --seed 1 --json --report r.html",
    );
    let (result, logs) = (run.parse_json(), list_kept_files(directory.path()).unwrap());
    assert_eq!((run.code, &result["logs"]["verdict"]), (1, &json!("valid")), "{result}");
    assert!(result["lost"].as_u64() > Some(0) && result["recording"]["failovers"].as_u64() > Some(0));
    let lost = &result["anomalies"][0]["operations"][0];
    let primary = format!("{} in term", lost["node"].as_str().unwrap());
    assert!(lost["extra"]["primary"].as_str().unwrap().contains(&primary), "{lost}");
    assert!(result["logs"]["events"].as_array().unwrap().iter().any(|event| event["kind"] == "rollback"));
    assert_eq!((wait_for_logged_processes(&logs), fs::read_dir(&logs).unwrap().count()), (3, 3));

    let html = fs::read_to_string(directory.path().join("r.html")).unwrap();
    let election = result["logs"]["events"].as_array().unwrap().iter().rfind(|event| event["kind"] == "election");
    for expected_text in ["lost", "<svg", election.unwrap()["text"].as_str().unwrap()] {
        assert!(html.contains(expected_text), "the report lacks {expected_text:?}");
    }

    let reanalysis =
        run_splitvote(&directory, &format!("analyze h.jsonl --json --logs {}", logs.display())).parse_json();
    assert_eq!(
        (&reanalysis["anomalies"], &reanalysis["logs"]["events"]),
        (&result["anomalies"], &result["logs"]["events"])
    );
}

#[test]
fn operator_actions_are_performed_and_appear_in_the_real_logs() {
    let Some(_) = find_mongod("a recording with operator actions") else { return };
    let directory = tempfile::tempdir().unwrap();
    let arguments = "--workload set --faults reconfig,force-reconfig,resync --duration 40s --seed 1 --keep --json";
    let run = run_recording(directory.path(), arguments);
    // The forced reconfig may lose the last writes before the crash.
    assert!(run.code <= 1, "{}{}", run.stdout, run.stderr);
    let unexercised = run.parse_json()["recording"]["unexercised"].to_string();
    assert!(!unexercised.contains("injected"), "{unexercised}");

    let logs = list_kept_files(directory.path()).unwrap();
    let result = run_splitvote(&directory, &format!("analyze --json --logs {}", logs.display())).parse_json();
    assert_eq!((&result["verdict"], result["logs"]["members"].as_array().unwrap().len()), (&json!("valid"), 3));
    for kind in ["election", "stop", "restart", "reconfig", "forced-reconfig", "initial-sync", "initial-sync-done"] {
        assert!(result["logs"]["events"].as_array().unwrap().iter().any(|event| event["kind"] == kind), "no {kind}");
    }
}

#[test]
fn a_forced_reconfig_causes_the_loss_that_the_model_predicts() {
    let Some(_) = find_mongod("a row of the conformance matrix") else { return };
    let directory = tempfile::tempdir().unwrap();
    let mut command = build_command(&directory, "conform --rows 24 --failovers 0 --seed 1 --json");
    let run: CommandOutput = command.env("TMPDIR", directory.path()).output().unwrap().into();
    assert_eq!(run.code, 0, "{}{}", run.stdout, run.stderr);
    let (row, loss) = (&run.parse_json()["rows"][0], json!({ "workload": "set", "kind": "lost-write" }));
    assert_eq!((&row["operator_action"], &row["misses"]), (&json!("force-reconfig"), &json!([])));
    assert!(row["seen"].as_array().unwrap().contains(&loss), "{row}");
}

#[test]
fn a_sharded_cluster_runs_transactions_while_its_ranges_migrate() {
    let Some(_) = find_mongod("a recording on shards") else { return };
    let directory = tempfile::tempdir().unwrap();
    let options =
        "--shards 2 --routers 1 --members 1 --workload list-append --faults none --duration 8s --seed 1 --keep --json";
    let run = run_recording(directory.path(), options);
    let (result, logs) = (run.parse_json(), list_kept_files(directory.path()).unwrap());
    assert_eq!((run.code, &result["recording"]["shards"]), (0, &json!(2)), "{result}");
    assert!(result["recording"]["figures"]["migrations"].as_u64() > Some(0), "{result}");
    assert_eq!(["s1", "s2"].map(|shard| wait_for_logged_processes(&logs.join(shard))), [1, 1]);
}

#[test]
fn a_run_that_is_stopped_leaves_a_history_and_no_server() {
    let Some(_) = find_mongod("interrupted recordings") else { return };
    let signals = [Signal::INT, Signal::KILL].into_iter();
    for signal in signals.filter(|&signal| signal != Signal::KILL || cfg!(target_os = "linux")) {
        let directory = tempfile::tempdir().unwrap();
        let child = start_recording(directory.path(), "--members 1 --faults pause --duration 1h --election-timeout 3s");
        let history = || fs::read_to_string(directory.path().join("h.jsonl")).unwrap_or_default();
        wait_until("the member is paused", || history().contains("pause"));
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        if signal == Signal::INT {
            let run = CommandOutput::from(output);
            assert!(run.code == 3 && run.stdout.contains("the recording was interrupted"), "{}", run.stdout);
        }
        assert_eq!(wait_for_logged_processes(&list_kept_files(directory.path()).unwrap()), 1);
        assert_eq!(run_splitvote(&directory, "analyze h.jsonl").code, 0);
    }
}

#[tokio::test]
async fn recording_leaves_an_existing_deployment_unmodified() {
    let Some(program) = find_mongod("recordings with --uri") else { return };
    let (logs, directory) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let replica_set =
        LocalReplicaSet::start_members(&program, &Cluster::new(Settings::new("1".parse().unwrap())), logs.path())
            .await
            .unwrap();
    let client = Client::with_uri_str(replica_set.get_uri()).await.unwrap();
    let user_collection = client.database("splitvote").collection::<Document>("documents");
    user_collection.insert_one(doc! { "_id": 0, "value": "theirs" }).await.unwrap();
    client
        .database("admin")
        .run_command(doc! { "createUser": "u", "pwd": "hunter2", "roles": ["root"] })
        .await
        .unwrap();
    let databases = client.list_database_names().await.unwrap();

    for (password, arguments, code, expected_text) in [
        ("hunter2", "--workload list-append", 0, "valid: snapshot-isolation"),
        ("hunter2", "--workload causal --read-concern majority", 0, "no fault was injected"),
        ("hunter2", "--read-concern local --read-preference secondary", 3, "none of the workload's reads was served"),
        ("hunter2x", "", 2, "Authentication failed"),
        ("hunter2/", "", 2, "in a password"),
    ] {
        let uri = replica_set.get_uri().replace("//", &format!("//u:{password}@"));
        let (path, arguments) =
            (directory.path().to_owned(), format!("--uri {uri} --duration 2s --seed 1 --rate 200 {arguments}"));
        let run = tokio::task::spawn_blocking(move || run_recording(&path, &arguments)).await.unwrap();
        let output = run.stdout + &run.stderr;
        assert!(run.code == code && output.contains(expected_text) && !output.contains("hunter2"), "{output}");
        assert_eq!(client.list_database_names().await.unwrap(), databases);
    }

    // These fail points cause a write that is still pending when the run ends, and a drop that fails on its first
    // attempt.
    for (command, data) in
        [("insert", doc! { "blockConnection": true, "blockTimeMS": 7000 }), ("dropDatabase", doc! { "errorCode": 189 })]
    {
        let data = Document::from_iter(data.into_iter().chain(doc! { "failCommands": [command] }));
        let failure = doc! { "configureFailPoint": "failCommand", "mode": { "times": 1 }, "data": data };
        client.database("admin").run_command(failure).await.unwrap();
        let (path, arguments) =
            (directory.path().to_owned(), format!("--uri {} --duration 1s --workload set", replica_set.get_uri()));
        let run = tokio::task::spawn_blocking(move || run_recording(&path, &arguments)).await.unwrap();
        assert!(run.code == 0 && !run.stdout.contains("Warning"), "{}", run.stdout);
        let inserts = doc! { "currentOp": 1, "command.insert": "documents" };
        assert_eq!(client.database("admin").run_command(inserts).await.unwrap().get_array("inprog").unwrap().len(), 0);
        assert_eq!(client.list_database_names().await.unwrap(), databases);
    }
    assert_eq!(user_collection.find_one(doc! {}).await.unwrap(), Some(doc! { "_id": 0, "value": "theirs" }));
    assert_eq!(list_kept_files(directory.path()), None);
}

#[test]
fn a_server_startup_failure_is_reported_and_preserves_the_existing_history() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("h.jsonl"), "earlier").unwrap();
    let missing =
        CommandOutput::from(build_command(&directory, "record").env("PATH", directory.path()).output().unwrap());
    assert!(missing.code == 2 && missing.stderr.contains("micromamba create"), "{}", missing.stderr);

    let fake = directory.path().join("mongod");
    fs::write(&fake, "#!/bin/sh\necho db version v8.0.0\n[ $1 = --version ] || exit 14\n").unwrap();
    fs::set_permissions(&fake, fs::Permissions::from_mode(0o755)).unwrap();
    let run = run_recording(directory.path(), "--mongod ./mongod");
    assert!(run.code == 2 && run.stderr.contains("exited unexpectedly (exit status: 14)"), "{}", run.stderr);
    assert!(list_kept_files(directory.path()).unwrap().join("n1.log").exists());
    assert_eq!(fs::read_to_string(directory.path().join("h.jsonl")).unwrap(), "earlier");
}

#[test]
fn options_unsupported_by_mongod_are_rejected_before_startup() {
    let directory = tempfile::tempdir().unwrap();
    for (arguments, expected_text) in [
        ("--mutate vote-not-durable", "a real server has no"),
        ("--write-concern 0", "cannot send"),
        ("--faults clock", "partition, crash, pause, step-down"),
        ("--workload list-append --read-preference secondary", "must be primary for a transaction"),
        ("--consistency serializable", "applies to the models list-append"),
        ("--uri mongodb://127.0.0.1:1 --faults crash", "injects no fault"),
        ("--uri mongodb://127.0.0.1:1/?w=1", "--write-concern"),
    ] {
        let run = run_recording(directory.path(), arguments);
        assert!(run.code == 2 && run.stderr.contains(expected_text), "{arguments}: {}", run.stderr);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}

#[test]
fn the_json_of_record_and_conform_has_the_released_fields() {
    let Some(_) = find_mongod("the fields of a recording") else { return };
    let directory = tempfile::tempdir().unwrap();
    let mut recording =
        run_recording(directory.path(), "--workload set --faults none --duration 2s --json").parse_json();
    // The events in the logs and the errors that occur vary between runs.
    recording["logs"] = Value::Null;
    assert_field_snapshot("record-fields", &recording);
    assert_field_snapshot(
        "conform-fields",
        &run_splitvote(&directory, "conform --rows 0 --failovers 0 --json").parse_json(),
    );
}

#[test]
fn the_audit_predicts_the_servers_answer_to_generated_reconfigs() {
    let Some(_) = find_mongod("the audit predicts the server's answer to generated reconfigs") else { return };
    let directory = tempfile::tempdir().unwrap();
    let mut command = build_command(&directory, "conform --rows 0 --failovers 0 --reconfigs 16 --seed 1 --json");
    let run: CommandOutput = command.env("TMPDIR", directory.path()).output().unwrap().into();
    assert_eq!(run.code, 0, "{}{}", run.stdout, run.stderr);
    let result = run.parse_json();
    let codes: Vec<_> =
        result["reconfigs"].as_array().unwrap().iter().map(|row| row["server_code"].as_u64().unwrap()).collect();
    assert!(codes.len() == 16 && codes.contains(&0) && codes.iter().any(|&code| code > 0), "{codes:?}");
}
