//! Tests the quorum sizes that MongoDB derives from a config, and the configs that it rejects.

use serde_json::{Value, json};
use splitvote_model::config::ReplicaSetConfig;
use splitvote_model::config::topology::{MemberKind, Topology};
use std::path::Path;

/// Builds a config of three members, adding the fields of `member` to the last member and those of `document_fields` to the
/// document.
fn build_config(member: Value, document_fields: Value) -> Value {
    let merge_fields = |mut base: Value, extra_fields: Value| {
        base.as_object_mut().unwrap().extend(extra_fields.as_object().unwrap().clone());
        base
    };
    let last = merge_fields(json!({ "_id": 2, "host": "c:1" }), member);
    merge_fields(
        json!({ "_id": "rs", "members": [{ "_id": 0, "host": "a:1" }, { "_id": 1, "host": "b:1" }, last] }),
        document_fields,
    )
}

fn parse_config(document: &Value) -> Result<ReplicaSetConfig, String> {
    ReplicaSetConfig::parse(&format!("{document:#}")).map_err(|error| error.to_string())
}

fn get_quorum_sizes(topology: &Topology) -> [usize; 4] {
    [
        topology.get_vote_majority(),
        topology.get_write_majority(),
        topology.count_members(MemberKind::is_voter),
        topology.count_members(MemberKind::is_writable_voter),
    ]
}

#[test]
fn arbiters_raise_the_write_majority_up_to_the_number_of_data_bearing_voters() {
    for (members, expected) in [
        ("3", [2, 2, 3, 3]),
        ("PSA", [2, 2, 3, 2]),
        ("PSSA", [3, 3, 4, 3]),
        ("PSAAA", [3, 2, 5, 2]),
        ("PNA", [2, 1, 2, 1]),
    ] {
        assert_eq!(get_quorum_sizes(&members.parse().unwrap()), expected, "{members}");
    }
}

#[test]
fn each_members_fields_decide_its_kind() {
    for (member, members) in [
        (json!({ "priority": 0.5 }), "PSS"),
        (json!({ "arbiterOnly": true }), "PSA"),
        (
            json!({ "priority": { "$numberDouble": "0.0" }, "hidden": true, "secondaryDelaySecs": { "$numberLong": "9" } }),
            "PSZ",
        ),
        (json!({ "priority": 0, "votes": { "low": 0, "high": 0, "unsigned": false } }), "PSN"),
        (json!({ "newlyAdded": true }), "PSN"),
        (json!({ "arbiterOnly": 1 }), "PSA"),
        (json!({ "hidden": 1, "buildIndexes": 0, "priority": 0 }), "PSZ"),
        (json!({ "hidden": null, "tags": null, "priorityPort": 27018 }), "PSS"),
        (json!({ "votes": 0.5, "priority": 0 }), "PSN"),
    ] {
        assert_eq!(parse_config(&build_config(member, json!({}))).unwrap().topology.to_string(), members);
    }
}

#[test]
fn a_whole_reply_parses_as_its_config() {
    let config = build_config(json!({}), json!({ "writeConcernMajorityJournalDefault": false }));
    assert!(!parse_config(&config).unwrap().majority_journal);
    assert_eq!(parse_config(&json!({ "config": config, "ok": 1 })), parse_config(&config));
}

#[test]
fn a_config_that_mongodb_rejects_is_rejected_with_the_reason() {
    let members = |fields: &[(&str, Value)]| {
        let members = fields
            .iter()
            .zip(0..)
            .map(|((name, value), id)| json!({ "_id": id, "host": format!("h{id}"), *name: value }));
        json!({ "members": members.collect::<Vec<_>>() })
    };
    let horizon = |host: &str| ("horizons", json!({ "external": host }));
    let (voter, arbiter) = (("votes", json!(1)), ("arbiterOnly", json!(true)));
    for (member, document_fields, expected) in [
        (json!({ "votes": 0 }), json!({}), "priority must be 0 when non-voting"),
        (json!({ "hidden": true }), json!({}), "priority must be 0 when hidden"),
        (json!({ "secondaryDelaySecs": 5 }), json!({}), "priority must be 0 when secondaryDelaySecs"),
        (json!({ "buildIndexes": false }), json!({}), "priority must be 0 when buildIndexes"),
        (json!({ "votes": 2 }), json!({}), "votes must be 0 or 1, got 2"),
        (json!({ "votes": "one" }), json!({}), "expected a number"),
        (json!({ "arbiterOnly": true, "votes": 0 }), json!({}), "an arbiter must vote"),
        (json!({ "priority": 0, "delay": 5 }), json!({}), "unknown field `delay`"),
        (json!({ "slaveDelay": 5 }), json!({}), "priority must be 0 when secondaryDelaySecs"),
        (json!({ "priority": 0, "secondaryDelaySecs": 31_622_401 }), json!({}), "366 days"),
        (json!({ "newlyAdded": false }), json!({}), "newlyAdded must be true"),
        (json!({ "host": "::1:27017" }), json!({}), "host must be"),
        (json!({ "host": "localhost:1" }), json!({}), "every host must be localhost"),
        (json!({ "horizons": {} }), json!({}), "horizons cannot be empty"),
        (json!({ "horizons": { "external": "x:1" } }), json!({}), "must have the same horizons"),
        (json!({}), members(&[horizon("x:1"), horizon("x:1")]), "only once among the hosts and horizons"),
        (json!({}), members(&[horizon("x:1"), horizon("10.0.0.1:1")]), "not an IP address"),
        (json!({ "arbiterOnly": true }), json!({ "configsvr": true }), "cannot be an arbiter"),
        (json!({ "priority": 0, "buildIndexes": 0 }), json!({ "configsvr": true }), "cannot have buildIndexes"),
        (json!({ "priority": 0, "secondaryDelaySecs": 1 }), json!({ "configsvr": true }), "cannot have secondaryDelay"),
        (json!({}), json!({ "configsvr": true, "writeConcernMajorityJournalDefault": false }), "must be true"),
        (json!({}), json!({ "version": 0 }), "version: must be an integer from 1"),
        (json!({}), json!({ "repaired": true }), "repaired is true"),
        (json!({}), json!({ "settings": { "heartbeatIntervalMillis": 0 } }), "heartbeatIntervalMillis: must be"),
        (json!({}), json!({ "settings": { "electionTimeoutMillis": 1.5 } }), "electionTimeoutMillis: must be"),
        (json!({}), json!({ "settings": { "catchUpTimeoutMillis": -2 } }), "at least -1, got -2"),
        (json!({}), json!({ "settings": { "getLastErrorModes": { "m": { "dc": 1 } } } }), "which no member has"),
        (json!({}), json!({ "settings": { "getLastErrorModes": { "m": { "dc": 0 } } } }), "at least 1, got 0"),
        (json!({ "host": "a:1" }), json!({}), "two members have the host"),
        (json!({ "host": "a:99999" }), json!({}), "host must be"),
        (json!({ "hidden": "true" }), json!({}), "members[2].hidden"),
        (json!({ "host": "A:1" }), json!({}), "two members have the host"),
        (json!({ "_id": 0 }), json!({}), "two members have the _id"),
        (json!({}), json!({ "protocolVersion": 0 }), "protocolVersion must be 1"),
        (json!({}), members(&[voter.clone(), arbiter.clone(), arbiter]), "allowMultipleArbiters"),
        (json!({}), members(&[("priority", json!(0))]), "priority above 0"),
        (json!({}), members(&vec![voter; 8]), "at most 7 members may vote"),
    ] {
        let error = parse_config(&build_config(member, document_fields)).unwrap_err();
        assert!(error.starts_with("line ") && error.contains(expected), "{error}");
    }
}

#[test]
fn an_error_in_a_member_names_its_line() {
    let text = "{\"members\": [\n{\"_id\": 0, \"host\": \"a\", \"votes\": 0},\n{\"_id\": 1, \"host\": \"b\"}]}";
    assert_eq!(ReplicaSetConfig::parse(text).unwrap_err().line, 2);
}

#[test]
fn recorded_configs_have_the_servers_sizes() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/cases/replica-set");
    let Ok(recorded) = std::fs::read_to_string(directory.join("behaviour.json")) else {
        return eprintln!("skipped: the recordings of a real server are absent");
    };
    let recorded: Value = serde_json::from_str(&recorded).unwrap();
    for (name, server) in recorded["topologies"].as_object().unwrap() {
        let fields = ["majorityVoteCount", "writeMajorityCount", "votingMembersCount", "writableVotingMembersCount"];
        for form in ["relaxed", "canonical"] {
            let config = ReplicaSetConfig::parse(
                &std::fs::read_to_string(directory.join(format!("configs/{name}.{form}.json"))).unwrap(),
            );
            assert_eq!(
                get_quorum_sizes(&config.unwrap().topology),
                fields.map(|field| server[field].as_u64().unwrap() as usize),
                "{name}"
            );
        }
    }
}

#[test]
fn the_error_for_a_deeply_nested_config_states_the_limit() {
    let text = format!("{{\"members\": {}{}}}", "[".repeat(300), "]".repeat(300));
    assert_eq!(ReplicaSetConfig::parse(&text).unwrap_err().message, "nested deeper than the limit of 128");
}

#[test]
fn a_delay_is_read_under_either_name_up_to_the_servers_limit() {
    for (field, is_legacy) in [("slaveDelay", true), ("secondaryDelaySecs", false)] {
        let config = parse_config(&build_config(json!({ "priority": 0, field: 31_622_400 }), json!({}))).unwrap();
        assert_eq!((config.member_options[2].delay, config.predates_majority_default), (31_622_400_000_000, is_legacy));
    }
}

#[test]
fn a_tag_mode_may_need_more_values_than_the_members_have() {
    let settings = json!({ "settings": { "chainingAllowed": 0, "getLastErrorModes": { "m": { "dc": 2 } } } });
    assert!(!parse_config(&build_config(json!({ "tags": { "dc": "east" } }), settings)).unwrap().timing.chaining);
}

#[test]
fn shell_prompts_are_skipped_and_line_numbers_are_kept() {
    let config = build_config(json!({}), json!({}));
    for prompt in [
        ">",
        "rs0:PRIMARY>",
        "MongoDB Enterprise rs0:SECONDARY>",
        "rs0 [direct: primary] test>",
        "Atlas atlas-x1-shard-0 [primary] my_db>",
        "[direct: mongos] config>",
    ] {
        assert_eq!(
            ReplicaSetConfig::parse(&format!("{prompt} rs.conf()\r\n{config:#}\r\n{prompt} ")).ok(),
            parse_config(&config).ok()
        );
        assert_eq!(ReplicaSetConfig::parse(&format!("{prompt} rs.conf()\n{{\nmembers: 1}}")).unwrap_err().line, 3);
    }
    assert_eq!(ReplicaSetConfig::parse(&format!("> rs.conf()\r{config}\r> ")).ok(), parse_config(&config).ok());
    assert_eq!(ReplicaSetConfig::parse("> rs.conf()\n").unwrap_err().message, "the file has no document");
    assert_eq!(
        ReplicaSetConfig::parse(&format!("$ mongosh --eval 'rs.conf()'\n{config}\nbye\n")).ok(),
        parse_config(&config).ok()
    );
}
