//! End-to-end tests of `audit --to`, failure domains and tag modes.

use crate::support::{CommandOutput, ROOT, run_splitvote};
use serde_json::{Value, json};
use std::fs;
use tempfile::TempDir;

/// Runs `audit` on the change from `old` to `new`, and returns its directory too.
fn audit_change(old: &Value, new: &Value, arguments: &str) -> (CommandOutput, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("old.json"), old.to_string()).unwrap();
    fs::write(directory.path().join("new.json"), new.to_string()).unwrap();
    (run_splitvote(&directory, &format!("audit --runs 30 --config old.json --to new.json {arguments}")), directory)
}

fn build_config(member_count: usize) -> Value {
    let members = (0..member_count).map(|id| json!({ "_id": id, "host": format!("h{id}") }));
    json!({ "_id": "rs", "version": 4, "members": members.collect::<Value>() })
}

#[test]
fn the_exit_status_of_a_change_depends_on_its_acceptance_and_its_losses() {
    for (old_count, new_count, arguments, expected) in [
        (3, 4, "", (0, json!([true, null, false]))),
        (5, 3, "", (1, json!([false, 103, null]))),
        (5, 3, "--force", (1, json!([true, null, true]))),
        (3, 4, "--uri mongodb://db/?w=1", (1, json!([true, null, true]))),
        (3, 2, "--primary h2:27017", (1, json!([false, 74, null]))),
    ] {
        let (run, directory) =
            audit_change(&build_config(old_count), &build_config(new_count), &format!("--json --save out {arguments}"));
        let change = &run.parse_json()["change"];
        let fields = json!([change["accepted"], change["error_code"], change["can_lose_acknowledged_writes"]]);
        assert_eq!((run.code, fields), expected, "{old_count} to {new_count} {arguments}");
        assert_eq!(change["steps"].as_array().unwrap().last().unwrap()["members"], build_config(new_count)["members"]);
        let expected_replay = if change["can_lose_acknowledged_writes"] == true { 1 } else { 2 };
        assert_eq!(run_splitvote(&directory, "run out/lost-write.txt").code, expected_replay, "{arguments}");
    }
}

#[test]
fn an_invalid_new_config_gets_the_servers_code_and_a_malformed_one_is_an_error() {
    let mut new = build_config(3);
    new["members"][1]["votes"] = 0.into();
    let (run, _) = audit_change(&build_config(3), &new, "");
    assert!(run.code == 1 && run.stdout.contains("93 InvalidReplicaSetConfig"), "{}", run.stdout);
    for (new, arguments, expected) in [(json!([1]), "", "new.json"), (build_config(4), "--primary h9", "--primary")] {
        let (run, _) = audit_change(&build_config(3), &new, arguments);
        assert!(run.code == 2 && run.stderr.contains(expected), "{}", run.stderr);
    }
}

#[test]
fn host_names_and_tags_stay_text_in_the_commands() {
    let mut new = build_config(4);
    new["members"][3]["host"] = "x\"]);evil();\u{2028}//\nevil()".into();
    new["members"][3]["tags"] = json!({ "__proto__": "\u{1b}[2J\\" });
    let (run, _) = audit_change(&build_config(3), &new, "--json");
    let commands = run.parse_json()["change"]["commands"].as_array().unwrap().clone();
    assert!(commands.iter().all(|line| line.as_str().unwrap().bytes().all(|byte| (b' '..=b'~').contains(&byte))));
    let expected = r#"    {"_id": 3, "host": "x\u0022]);evil();\u2028//\u000aevil()", "tags": {["__proto__"]: "\u001b[2J\u005c"}},"#;
    assert!(commands.contains(&expected.into()), "{commands:#?}");
}

#[test]
fn a_failure_domain_is_reported_for_the_clients_write_concern() {
    for (concern, blocked, lost) in [
        ("majority", json!(["dc:east"]), json!(["dc:east"])),
        ("bothSites", json!(["dc:east", "dc:west"]), json!([])),
        ("1", json!(["dc:east"]), json!(["dc:east", "dc:west"])),
    ] {
        let arguments = format!(
            "audit --json --runs 5 --config examples/two-sites.json --failure-domain dc --uri mongodb://db/?w={concern}"
        );
        let result = run_splitvote(ROOT, &arguments).parse_json();
        assert_eq!(result["write_concern"], concern);
        assert_eq!(result["elections_blocked_by_domain"], json!(["dc:east"]), "{concern}");
        assert_eq!(result["majority_writes_blocked_by_domain"], json!(["dc:east"]), "{concern}");
        assert_eq!(
            (&result["client_writes_blocked_by_domain"], &result["acknowledged_writes_lost_by_domain"]),
            (&blocked, &lost),
            "{concern}"
        );
    }
}

#[test]
fn a_tag_mode_is_checked_fuzzed_and_saved() {
    let directory = tempfile::tempdir().unwrap();
    for command in
        ["check replica-set --terms 2 --entries 2 --without gossip", "fuzz replica-set --seed 1 --workload set"]
    {
        let arguments = format!("{command} --config {ROOT}/examples/two-sites.json --write-concern bothSites");
        // Without j: true, a crash can remove the copies that the mode counted.
        assert_eq!(run_splitvote(&directory, &format!("{arguments} --save lost.txt")).code, 1, "{command}");
        let replayed = run_splitvote(&directory, "run lost.txt --json").parse_json();
        assert_eq!((&replayed["verdict"], &replayed["departure"]), (&json!("invalid"), &Value::Null), "{command}");
        // With it, any two sites include a majority of these three members.
        assert_eq!(run_splitvote(&directory, &format!("{arguments} --journal")).code, 0, "{command}");
    }
}
