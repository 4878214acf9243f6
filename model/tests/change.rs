//! Tests the audit of a change against two oracles: an exhaustive search, and a search over all sequences of configs.

use itertools::{Itertools, iproduct, izip};
use rayon::prelude::*;
use serde_json::{Value, json};
use splitvote_checker::{Options, Verdict};
use splitvote_histories::Limits;
use splitvote_model::Engine;
use splitvote_model::audit::{Auditor, ChangeReport, ClientSettings, Concerns, ConfigChange, OperatorAction};
use splitvote_model::check::{Bounds, Property, Question};
use splitvote_model::config::ReplicaSetConfig;
use splitvote_model::replica_set::{Extension, Feature, Settings};
use std::collections::{HashMap, HashSet};

/// Builds a config with a host for each of `letters`, except `R`. A letter in lower case is marked `newlyAdded`.
fn build_config(letters: &str) -> Value {
    let members = letters.chars().enumerate().filter(|&(_, letter)| letter != 'R').map(|(id, letter)| {
        let mut member = json!({ "_id": id, "host": format!("h{id}") });
        match letter.to_ascii_uppercase() {
            'A' => member["arbiterOnly"] = true.into(),
            'Z' => member["priority"] = 0.into(),
            'N' => (member["priority"], member["votes"]) = (0.into(), 0.into()),
            _ => {}
        }
        if letter.is_ascii_lowercase() {
            member["newlyAdded"] = true.into();
        }
        member
    });
    json!({ "_id": "rs", "members": members.collect::<Value>() })
}

fn build_auditor() -> Auditor {
    Auditor::new(1, None, Options::default(), Limits::default())
}

fn build_defaults() -> Concerns {
    Concerns::parse_defaults(r#"{"defaultWriteConcern": {"w": "majority"}, "defaultWriteConcernSource": "global"}"#)
        .unwrap()
}

fn build_change(old: &Value, new: &Value, is_forced: bool) -> ConfigChange {
    let old = ReplicaSetConfig::parse(&old.to_string()).unwrap();
    ConfigChange::new(old, &new.to_string(), is_forced, &build_defaults()).unwrap()
}

/// Audits the change from `old` to `new`, without the runs of the new config alone.
fn audit_change(old: &Value, new: &Value, is_forced: bool) -> ChangeReport {
    let config = ReplicaSetConfig::parse(&old.to_string()).unwrap();
    let (cluster, _) = ClientSettings::default().build_cluster(&config, &build_defaults()).unwrap();
    build_auditor().audit_change(&build_change(old, new, is_forced), &cluster, None, &|_| ())
}

/// Returns whether the change loses a write, or `None` if it is rejected.
fn find_loss(old: &Value, new: &Value, is_forced: bool) -> Option<bool> {
    build_change(old, new, is_forced).check_acceptance().ok()?;
    let losses = audit_change(old, new, is_forced).outcome.unwrap();
    Some(losses.during.unwrap().to_bool().expect("some scenario acknowledges a write"))
}

fn find_loss_by_letters(old: &str, new: &str, is_forced: bool) -> Option<bool> {
    find_loss(&build_config(old), &build_config(new), is_forced)
}

/// Lists every config of the hosts of `letters` in which the first is electable and an arbiter stays one or is removed.
fn list_configs(letters: &str) -> Vec<String> {
    let kinds = letters.chars().skip(1).map(|letter| if letter == 'A' { "AR" } else { "SZNR" }.chars());
    kinds.multi_cartesian_product().map(|rest| ['P'].into_iter().chain(rest).collect()).collect()
}

#[test]
fn the_scenarios_lose_a_write_exactly_where_a_search_does() {
    let mut losing = Vec::new();
    for old in
        ["PS", "PA", "PN", "PSS", "PSZ", "PSN", "PNN", "PSA", "PZA", "PNA", "PSAN", "PZAN", "PNAN", "PSSA", "PSZA"]
    {
        let settings = Settings {
            extensions: [Extension::Reconfig].into(),
            disabled_features: [Feature::Journal, Feature::Gossip, Feature::Clients].into(),
            has_default_write_concern: true,
            ..Settings::new(old.parse().unwrap())
        };
        let question = Question {
            properties: vec![Property::LeaderCompleteness],
            checks_precondition: false,
            ..Question::new(settings, Bounds::default())
        };
        let expected = !matches!(question.check(Engine::Splitvote, &Options::default()).verdict, Verdict::Valid);
        let actual = list_configs(old).iter().any(|new| find_loss_by_letters(old, new, false) == Some(true));
        assert_eq!(actual, expected, "{old}");
        losing.extend(expected.then_some(old));
    }
    assert!(losing.contains(&"PSA") && losing.contains(&"PNAN") && !losing.contains(&"PSS"), "{losing:?}");
}

#[test]
fn a_plan_is_as_short_as_any_sequence_of_safe_reconfigs() {
    let configs = list_configs("PSSSA");
    let list_safe_successors =
        |old: &String| configs.iter().filter(|new| find_loss_by_letters(old, new, false) == Some(false)).collect_vec();
    let successors: HashMap<_, _> = configs.par_iter().map(|old| (old, list_safe_successors(old))).collect();
    let pairs = iproduct!(&configs, &configs).step_by(19).collect_vec();
    pairs.into_par_iter().for_each(|(old, new)| {
        // A plan adds no host that neither config lists, and removes none that both list.
        let is_usable = |config: &&String| {
            let mut presences =
                izip!(config.chars(), old.chars(), new.chars()).map(|(a, b, c)| [a, b, c].map(|kind| kind != 'R'));
            presences.all(|[is_listed, in_old, in_new]| is_listed == in_old || is_listed == in_new)
        };
        let expand = |level: &HashSet<&String>| {
            Some(level.iter().flat_map(|config| &successors[config]).copied().filter(is_usable).collect())
        };
        let expected = std::iter::successors(Some(HashSet::from([old])), expand)
            .take(12)
            .skip(1)
            .position(|level| level.contains(new));
        let plan = audit_change(&build_config(old), &build_config(new), false).plan.unwrap();
        assert_eq!(plan.as_ref().map(|plan| plan.steps.len() - 1), expected, "{old} to {new}");
        let steps =
            [build_config(old)].into_iter().chain(plan.into_iter().flat_map(|plan| plan.steps).map(|step| step.config));
        for (before, after) in steps.tuple_windows() {
            assert_eq!(find_loss(&before, &after, false), Some(false), "{old} to {new}: {before} to {after}");
        }
    });
}

#[test]
fn known_changes_are_rejected_safe_or_losing() {
    for (old, new, is_forced, expected) in [
        ("PSS", "PSSS", false, Some(false)),
        ("PSSSS", "PSSRR", false, None),
        ("PSSSS", "PSSRR", true, Some(true)),
        ("PSS", "PSS", true, Some(false)),
        ("PSS", "RSR", true, Some(true)),
        ("PSSRR", "PSSSS", true, Some(true)),
        ("PZA", "RSA", true, Some(true)),
        ("PNA", "PSA", false, None),
        ("PNAN", "PSAN", false, Some(true)),
        ("PRAN", "PSAN", false, Some(true)),
        ("PSA", "PNA", false, Some(true)),
        ("PzA", "PSA", false, Some(true)),
        ("PSSs", "PSSS", false, Some(false)),
        ("PSSSSSS", "PSSSSSN", false, Some(false)),
    ] {
        assert_eq!(find_loss_by_letters(old, new, is_forced), expected, "{old} to {new}");
    }
}

#[test]
fn changing_an_immutable_field_needs_a_removal_first() {
    for (field, value, expected_code) in
        [("_id", json!(9), Some(103)), ("arbiterOnly", json!(true), Some(103)), ("host", json!("other"), None)]
    {
        let (old, mut new) = (build_config("PSS"), build_config("PSS"));
        new["members"][2][field] = value;
        let report = audit_change(&old, &new, false);
        assert_eq!(report.outcome.as_ref().err().map(|rejection| rejection.code), expected_code, "{field}");
        assert!(report.outcome.is_err() || find_loss(&old, &new, false) == Some(true), "{field}");
        let steps = report.plan.unwrap().unwrap().steps;
        let counts =
            steps.iter().map(|step| (step.config["members"].as_array().unwrap().len(), step.hosts_to_wipe.len()));
        assert_eq!(counts.collect_vec(), [(2, 0), (3, usize::from(field != "host"))], "{field}");
    }
}

#[test]
fn a_plan_replaces_every_member_of_seven() {
    let report = audit_change(&build_config("PSSSSSSRRRRRRR"), &build_config("RRRRRRRSSSSSSS"), false);
    let steps = report.plan.unwrap().unwrap().steps;
    assert_eq!(steps.len(), 7);
    assert_eq!(steps[6].config["members"], build_config("RRRRRRRSSSSSSS")["members"]);
    assert!(
        steps.iter().all(|step| step.config["members"]
            .as_array()
            .unwrap()
            .iter()
            .any(|member| member["host"] == *step.primary))
    );
}

#[test]
fn operator_actions_lose_writes_on_the_expected_topologies() {
    use OperatorAction::{ForcedReconfig, Resync, VoteChange};
    for (topology, expected) in [
        ("P", [None, Some(false), None]),
        ("PS", [Some(false); 3]),
        ("PSS", [Some(true), Some(true), Some(false)]),
        ("PSA", [Some(false), Some(true), Some(true)]),
        ("PSAN", [Some(true); 3]),
        ("PSSSSSSNNN", [Some(true), Some(true), Some(false)]),
    ] {
        let check_action =
            |kind| build_auditor().check_operator_action(&topology.parse().unwrap(), kind).unwrap().to_bool();
        assert_eq!([Resync, ForcedReconfig, VoteChange].map(check_action), expected, "{topology}");
    }
}

#[test]
fn a_plan_waits_only_for_marks_that_it_needs_removed_and_that_can_be() {
    let plan = audit_change(&build_config("PSSs"), &build_config("PSS"), false).plan.unwrap().unwrap();
    assert!(!plan.first_waits_for_marks && plan.steps.len() == 1);
    let marked = ReplicaSetConfig::parse(&build_config("PSSAs").to_string()).unwrap();
    let (cluster, _) = ClientSettings::default().build_cluster(&marked, &Concerns::default()).unwrap();
    let change = ConfigChange::new(marked, &build_config("PSSAS").to_string(), false, &Concerns::default()).unwrap();
    let plan = build_auditor().audit_change(&change, &cluster, None, &|_| ()).plan.unwrap().unwrap();
    assert_eq!(plan.default_write_concern, Some(1.into()));
}

#[test]
fn a_forced_config_can_lose_a_write_after_it_reaches_the_primary_from_a_non_voter() {
    let mut change = build_change(&build_config("PSAN"), &build_config("PNAN"), true);
    change.set_recipient("h3").unwrap();
    let old = ReplicaSetConfig::parse(&build_config("PSAN").to_string()).unwrap();
    let (cluster, _) = ClientSettings::default().build_cluster(&old, &build_defaults()).unwrap();
    assert_eq!(build_auditor().audit_change(&change, &cluster, None, &|_| ()).outcome.unwrap().to_bool(), Some(true));
}

#[test]
fn a_write_after_the_change_has_the_new_configs_tag_mode() {
    let configs = [("PSSSS", 3), ("PSSSR", 2)].map(|(letters, site_count)| {
        let mut config = build_config(letters);
        let members = config["members"].as_array_mut().unwrap();
        members.iter_mut().for_each(|member| member["tags"] = json!({ "dc": member["host"] }));
        members.rotate_left(usize::from(site_count == 2));
        config["settings"] = json!({ "getLastErrorModes": { "sites": { "dc": site_count } } });
        config
    });
    let clients: ClientSettings = "mongodb://db/?w=sites&journal=true".parse().unwrap();
    let [old, new] = configs.each_ref().map(|config| {
        clients.build_cluster(&ReplicaSetConfig::parse(&config.to_string()).unwrap(), &build_defaults()).unwrap().0
    });
    let auditor = Auditor::new(1, Some(1), Options::default(), Limits::default());
    let report = auditor.audit_change(&build_change(&configs[0], &configs[1], false), &old, Some(&new), &|_| ());
    assert_eq!(report.outcome.unwrap().during.unwrap().to_bool(), Some(true));
}

#[test]
fn a_change_of_the_replica_sets_identity_or_protocol_is_rejected() {
    let mut old = build_config("PSS");
    old["settings"] = json!({ "replicaSetId": { "$oid": "0a".repeat(12) } });
    let other_id = json!({ "replicaSetId": { "$oid": "0b".repeat(12) } });
    for (field, value, expected_code) in [
        ("_id", json!("other"), 93),
        ("settings", other_id, 103),
        ("configsvr", json!(true), 103),
        ("protocolVersion", json!(0), 93),
    ] {
        let mut new = old.clone();
        new[field] = value;
        assert_eq!(build_change(&old, &new, false).check_acceptance().unwrap_err().code, expected_code, "{field}");
    }
}

#[test]
fn a_plan_sets_a_default_write_concern_if_a_mark_could_not_be_removed_without_one() {
    let old = ReplicaSetConfig::parse(&build_config("PSSA").to_string()).unwrap();
    let (cluster, _) = ClientSettings::default().build_cluster(&old, &Concerns::default()).unwrap();
    let change = ConfigChange::new(old, &build_config("PSSAS").to_string(), false, &Concerns::default()).unwrap();
    assert!(change.check_acceptance().is_ok() && change.leaves_member_marked());
    let plan = build_auditor().audit_change(&change, &cluster, None, &|_| ()).plan.unwrap().unwrap();
    assert_eq!((plan.default_write_concern, plan.steps.len()), (Some(1.into()), 1));
    assert!(!build_change(&build_config("PSSA"), &build_config("PSSAS"), false).leaves_member_marked());
}
