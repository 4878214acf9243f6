//! Exhaustive checks of the protocol: which properties hold, which each mutation violates, and that no state-space
//! reduction changes the reachable member states.

use splitvote_checker::{Options, Verdict, list_unexercised_properties, stateright_engine};
use splitvote_model::Engine;
use splitvote_model::check::{Bounds, Member, Property, Question, build_default_searches, defer_preconditions};
use splitvote_model::mutation::{Mutation, MutationModel};
use splitvote_model::replica_set::{Role, Settings};
use splitvote_model::script::{ModelSettings, Script, Trace};
use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use strum::VariantArray;

/// Parses settings from the lines of a script's `header`, separated by semicolons.
fn parse_settings(header: &str) -> Settings {
    let script =
        Script::parse(&format!("splitvote script 2\nmodel replica-set\n{}", header.replace(';', "\n"))).unwrap();
    let ModelSettings::ReplicaSet { settings, .. } = script.setup else { unreachable!() };
    settings
}

fn build_search(header: &str, [terms, entries, delayed]: [u32; 3]) -> Question {
    Question::new(parse_settings(header), Bounds { terms, entries, delayed: delayed as usize })
}

/// Returns the trace of the search's finding, after saving it as text and parsing it again.
fn find_trace(question: &Question, options: &Options) -> Option<Trace> {
    match question.check(Engine::Splitvote, options).verdict {
        Verdict::Valid => None,
        Verdict::Unknown(stop) | Verdict::Untraced(_, stop) => panic!("{stop}"),
        Verdict::Found(_, script) => {
            let saved = script.text(&script.play().unwrap());
            let trace = Script::parse(&saved).unwrap().play().unwrap();
            assert!(trace.departure.is_none(), "{:?} in\n{saved}", trace.departure);
            Some(trace)
        }
    }
}

fn find_violated_property(question: &Question) -> Option<&'static str> {
    find_trace(question, &Options::default()).map(|trace| trace.violation.unwrap().property)
}

/// Runs the default searches in order, and returns the first violated property.
fn run_default_bounds(header: &str) -> Option<&'static str> {
    build_default_searches(&parse_settings(header)).iter().find_map(find_violated_property)
}

#[test]
fn applying_after_the_commit_makes_acknowledged_writes_durable_at_any_write_concern() {
    for (apply_mode, is_valid) in [("speculative", false), ("after-commit", true)] {
        let question = build_search(&format!("write-concern 1; apply {apply_mode}"), [2, 2, 0]);
        let outcome = question.check(Engine::Splitvote, &Options::default());
        assert_eq!(matches!(outcome.verdict, Verdict::Valid), is_valid, "{apply_mode}");
        assert!(!is_valid || outcome.witnesses.contains(&("acknowledged-write", true)));
    }
}

#[test]
fn the_real_protocol_passes_the_default_bounds() {
    let questions = build_default_searches(&parse_settings(""));
    let outcomes: Vec<_> =
        questions.iter().map(|bounds| bounds.check(Engine::Splitvote, &Options::default())).collect();
    assert!(outcomes.iter().all(|outcome| matches!(outcome.verdict, Verdict::Valid)));
    assert_eq!(list_unexercised_properties(&outcomes), [""; 0]);
    for &(name, _) in &outcomes[0].witnesses {
        assert!(outcomes.iter().any(|outcome| outcome.witnesses.contains(&(name, true))), "{name}");
    }
    let mut delayed = questions.iter().zip(&outcomes).filter(|(question, _)| question.bounds.delayed > 0);
    assert!(delayed.any(|(_, outcome)| outcome.witnesses.contains(&("served-read", true))));
}

#[test]
fn the_default_bounds_catch_every_mutation() {
    let is_selected = |mutation: &&Mutation| {
        mutation.is_checkable_in(MutationModel::ReplicaSet)
            && mutation.breaks_safety()
            && !mutation.needs_membership_change()
    };
    for &mutation in Mutation::VARIANTS.iter().filter(is_selected) {
        let (expected, terms_and_entries) = match mutation {
            Mutation::UpdatePositionWithoutTerm | Mutation::VoteIgnoresOplog | Mutation::MajorityCountsUnjournaled => {
                ("leader-completeness", [2, 1])
            }
            Mutation::SyncFromOlderTerm => ("leader-completeness", [3, 2]),
            Mutation::CommitEarlierTerm => ("leader-completeness", [4, 1]),
            Mutation::VoteNotDurable => ("one-primary-per-term", [2, 1]),
            Mutation::CommitPointFromAnyHeartbeat => ("majority-read-is-committed", [2, 1]),
            Mutation::CommitPointNotClamped => ("majority-read-is-committed", [2, 2]),
            Mutation::AckAcrossTerms => ("acknowledged-write-survives", [3, 2]),
            Mutation::LocalLinearizableRead => ("no-stale-read", [3, 2]),
            _ => panic!("no expected property is listed for {mutation}"),
        };
        let mut searches = build_default_searches(&parse_settings(&format!("mutate {mutation}")));
        searches.retain(|Question { bounds, .. }| [bounds.terms, bounds.entries] == terms_and_entries);
        assert_eq!(searches.iter().find_map(find_violated_property), Some(expected), "{mutation}");
    }
}

#[test]
fn the_default_bounds_catch_unsafe_settings() {
    for (header, expected) in [
        ("write-concern 1", "acknowledged-write-survives"),
        ("read-concern majority", "no-stale-read"),
        ("writes plain", "no-stale-read"),
    ] {
        assert_eq!(run_default_bounds(header), Some(expected), "{header}");
    }
}

#[test]
fn each_setting_keeps_or_violates_the_guarantee_that_mongodb_documents() {
    use Property::*;
    for (header, bounds, property, holds) in [
        ("write-concern 1", [2, 2, 0], AcknowledgedWriteSurvives, false),
        ("write-concern 1; journal true", [2, 2, 0], AcknowledgedWriteSurvives, false),
        ("write-concern 2", [2, 2, 0], AcknowledgedWriteSurvives, false),
        ("write-concern 2; journal true", [2, 2, 0], AcknowledgedWriteSurvives, true),
        ("write-concern 3", [2, 2, 0], AcknowledgedWriteSurvives, false),
        ("write-concern 2; journal true; members PSSN", [2, 2, 0], AcknowledgedWriteSurvives, false),
        ("write-concern 1; members P", [2, 2, 0], AcknowledgedWriteSurvives, false),
        ("write-concern 1; journal true; members P", [3, 3, 0], AcknowledgedWriteSurvives, true),
        ("majority-journal false", [2, 2, 0], AcknowledgedWriteSurvives, false),
        ("majority-journal false; journal true", [2, 2, 0], AcknowledgedWriteSurvives, true),
        ("members PSA", [3, 3, 0], AcknowledgedWriteSurvives, true),
        ("members PSAAA", [2, 2, 0], AcknowledgedWriteSurvives, true),
        ("members PNA", [3, 3, 0], AcknowledgedWriteSurvives, true),
        ("members PSZ", [2, 2, 0], LeaderCompleteness, true),
        ("read-concern local", [2, 2, 0], NoStaleRead, false),
        ("read-concern available", [2, 2, 0], NoStaleRead, false),
        ("read-concern majority", [2, 2, 0], NoStaleRead, true),
        ("read-concern majority", [2, 3, 0], NoStaleRead, false),
        ("read-concern snapshot", [2, 3, 0], NoStaleRead, false),
        ("read-concern majority", [1, 3, 0], NoStaleRead, true),
        ("read-concern majority; members P", [3, 4, 0], NoStaleRead, true),
        ("read-concern snapshot; members P", [2, 3, 0], NoStaleRead, true),
        ("read-concern majority; members PZZ; without gossip", [2, 3, 0], NoStaleRead, true),
        ("read-concern majority; write-concern 1", [1, 2, 0], NoStaleRead, false),
        ("read-concern local; write-concern 1", [1, 3, 0], NoStaleRead, true),
        ("writes plain; without journal", [2, 3, 0], NoStaleRead, false),
        ("without journal", [2, 3, 0], NoStaleRead, true),
        ("protocol raft; mutate update-position-without-term", [3, 2, 0], LeaderCompleteness, true),
        ("protocol raft; mutate update-position-without-term", [3, 1, 1], LeaderCompleteness, true),
        ("protocol raft; mutate vote-ignores-oplog", [2, 1, 0], LeaderCompleteness, false),
        ("mutate vote-not-durable; mutate vote-ignores-oplog", [2, 3, 0], LogMatching, false),
    ] {
        let question = Question { properties: vec![property], ..build_search(header, bounds) };
        assert_eq!(find_violated_property(&question).is_none(), holds, "{header}: {property}");
    }
}

#[test]
fn a_pass_reaches_its_witnesses_and_the_rare_one_needs_a_delay() {
    let missing = |header, bounds| {
        let outcome = build_search(header, bounds).check(Engine::Splitvote, &Options::default());
        // The witnesses from `served-read` onward are tested through the properties that they exercise.
        let protocol_witnesses = outcome.witnesses.into_iter().take_while(|&(name, _)| name != "served-read");
        protocol_witnesses.filter(|(_, reached)| !reached).map(|(name, _)| name).collect::<Vec<_>>()
    };
    assert_eq!(missing("without journal", [3, 2, 0]), ["committed-copy-rolled-back"]);
    assert_eq!(missing("without journal, clients", [3, 2, 1]), ["acknowledged-write"]);
    assert_eq!(
        missing("members PZZ", [2, 1, 0]),
        ["acknowledged-write", "failover", "two-primaries", "committed-copy-rolled-back"]
    );
    assert!(missing("protocol raft", [2, 2, 0]).starts_with(&["chained-pull", "catch-up"]));
}

#[test]
fn a_trace_is_the_same_on_any_number_of_threads() {
    let question = build_search("members 5; mutate update-position-without-term", [2, 1, 0]);
    let commands = |threads| {
        let trace = find_trace(&question, &Options { threads: NonZeroUsize::new(threads), ..Options::default() });
        trace.unwrap().steps.into_iter().map(|step| step.command).collect::<Vec<_>>()
    };
    assert_eq!(commands(1), commands(4));
}

/// Returns every tuple of member states that `engine` reaches, each member projected by `view`.
fn collect_reached_states(question: Question, engine: Engine, view: fn(&Member) -> Member) -> HashSet<Vec<Member>> {
    let tuples = Arc::new(Mutex::new(HashSet::new()));
    let recorded = tuples.clone();
    let system = Question { symmetry: false, properties: Vec::new(), ..question }.build_system().always(
        "recorded",
        move |members| {
            recorded.lock().unwrap().insert(members.iter().map(|member| view(member)).collect());
            true
        },
    );
    let is_complete = match engine {
        Engine::Splitvote => system.check(&Options::default()).verdict == Verdict::Valid,
        _ => {
            stateright_engine::check_model(Arc::new(system).to_actor_model(), None, &Options::default()).verdict
                == Verdict::Valid
        }
    };
    assert!(is_complete);
    std::mem::take(&mut tuples.lock().unwrap())
}

#[test]
fn the_stateright_engine_reaches_the_same_member_states() {
    for (header, bounds) in [
        ("without journal, gossip, clients", [2, 1, 0]),
        ("", [1, 1, 0]),
        ("members PS", [2, 2, 0]),
        ("members PSA; protocol raft", [2, 1, 0]),
        ("members PS; without clients", [2, 1, 1]),
        ("members PS; with reconfig, force-reconfig; without journal, clients", [2, 1, 0]),
    ] {
        let [splitvote_states, stateright_states] = [Engine::Splitvote, Engine::Stateright]
            .map(|engine| collect_reached_states(build_search(header, bounds), engine, Member::clone));
        assert!(
            splitvote_states.len() > 100 && splitvote_states == stateright_states,
            "{header}: {} against {}",
            splitvote_states.len(),
            stateright_states.len()
        );
    }
}

/// A resync or a truncation can occur while stateright's one message is in flight, which delays that message.
#[test]
fn the_stateright_engines_states_with_a_resync_are_between_those_of_zero_and_one_delayed_message() {
    let header = "members PS; with resync, oplog-window; without journal, clients";
    let [undelayed, stateright_states, delayed] =
        [(Engine::Splitvote, 0), (Engine::Stateright, 0), (Engine::Splitvote, 1)].map(|(engine, delayed)| {
            collect_reached_states(build_search(header, [1, 2, delayed]), engine, Member::clone)
        });
    assert!(undelayed.len() > 100 && undelayed.is_subset(&stateright_states) && stateright_states.is_subset(&delayed));
}

#[test]
#[ignore = "takes a minute; run it with --ignored after a change to the search"]
fn clearing_dead_variables_changes_only_those_variables() {
    let without_positions = |member: &Member| {
        let role = if member.is_primary() { Role::Primary { positions: [].into() } } else { member.role.clone() };
        let last_vote = if member.last_vote == member.term { member.term } else { Default::default() };
        let mut projected = member.clone();
        (projected.role, projected.last_vote, projected.config_acks) = (role, last_vote, Default::default());
        projected
    };
    for (header, bounds) in [
        ("", [2, 1, 0]),
        ("without journal", [2, 2, 0]),
        ("write-concern 3; journal true", [1, 2, 0]),
        ("write-concern 2; writes plain; members PSN", [1, 2, 0]),
        ("majority-journal false; journal true; writes plain", [1, 2, 0]),
        ("mutate commit-earlier-term; without journal", [3, 1, 0]),
        ("with reconfig; without journal, gossip, clients, removal", [2, 1, 0]),
        ("with reconfig; members PSN; without journal, gossip", [1, 2, 0]),
        ("with oplog-window; without journal, gossip, clients", [1, 2, 0]),
        ("with resync; members PS; without journal", [1, 2, 0]),
    ] {
        let [kept, cleared] = [false, true].map(|clears_dead_variables| {
            collect_reached_states(
                Question { clears_dead_variables, ..build_search(header, bounds) },
                Engine::Splitvote,
                without_positions,
            )
        });
        assert!(kept.len() > 100 && kept == cleared, "{header}: {} against {}", kept.len(), cleared.len());
    }
}

#[test]
fn postponing_flushes_keeps_the_states_and_the_witnesses() {
    for (header, bounds) in [
        ("", [2, 2, 0]),
        ("without gossip", [1, 4, 0]),
        ("members PSA", [2, 3, 0]),
        ("members 4; without clients", [1, 2, 0]),
        ("write-concern 2; journal true; without gossip", [2, 2, 0]),
        ("majority-journal false; journal true", [1, 3, 0]),
        ("protocol raft; apply after-commit", [2, 2, 0]),
        ("with reconfig, oplog-window; members PS; without clients", [1, 2, 0]),
        ("with resync; members PS; without clients", [1, 2, 0]),
    ] {
        let [reduced, unreduced] = [true, false].map(|postpones_flushes| {
            let properties = vec![Property::OnePrimaryPerTerm];
            let question = Question { postpones_flushes, properties, ..build_search(header, bounds) };
            let outcome = question.check(Engine::Splitvote, &Options::default());
            assert!(matches!(outcome.verdict, Verdict::Valid), "{header}");
            (outcome.states, outcome.witnesses)
        });
        assert_eq!(reduced, unreduced, "{header}");
    }
}

#[test]
fn a_trace_of_the_stateright_engine_replays_as_a_script() {
    let question = build_search("mutate vote-not-durable; without gossip, clients", [1, 1, 0]);
    let Verdict::Found(_, script) = question.check(Engine::Stateright, &Options::default()).verdict else {
        panic!("no violation")
    };
    let trace = script.play().unwrap();
    assert!(trace.departure.is_none(), "{:?}", trace.departure);
    assert_eq!(trace.violation.unwrap().property, "one-primary-per-term");
}

#[test]
fn a_pass_lists_the_properties_that_its_bounds_do_not_exercise() {
    for (header, bounds, expected) in [
        ("", [2, 2, 0], "no-stale-read"),
        ("", [2, 1, 0], "log-matching acknowledged-write-survives no-stale-read"),
        ("without journal", [2, 3, 0], ""),
        ("without journal, gossip", [2, 3, 0], "majority-read-is-committed"),
        ("members P", [2, 3, 0], "one-primary-per-term log-matching"),
        (
            "without journal",
            [1, 3, 0],
            "log-matching leader-completeness committed-entry-survives majority-read-is-committed \
             acknowledged-write-survives",
        ),
    ] {
        let outcome = build_search(header, bounds).check(Engine::Splitvote, &Options::default());
        assert!(matches!(outcome.verdict, Verdict::Valid), "{header} {bounds:?}");
        assert_eq!(list_unexercised_properties([&outcome]).join(" "), expected, "{header} {bounds:?}");
    }
}

/// A search for a goal tracks when each read began, so it is the oracle for a search that does not.
#[test]
fn read_witnesses_are_the_same_with_and_without_tracking() {
    let mut reached_counts = [0, 0];
    for header in [
        "",
        "write-concern 1",
        "write-concern 2",
        "write-concern 0",
        "linearizable-reads piggyback",
        "linearizable-reads piggyback; write-concern 1",
        "read-concern local",
        "read-concern majority",
        "read-concern majority; write-concern 1",
        "mutate local-linearizable-read",
    ] {
        for bounds in [[1, 2, 0], [1, 3, 0], [2, 2, 0], [2, 3, 0], [2, 4, 0]] {
            let header = format!("members PS; without journal; {header}");
            let question = Question { properties: vec![Property::LogMatching], ..build_search(&header, bounds) };
            let witnesses = question.check(Engine::Splitvote, &Options::default()).witnesses;
            for goal in ["served-read", "read-after-failover"] {
                let trace = find_trace(&question, &Options { goal: Some(goal), ..Options::default() });
                assert!(witnesses.contains(&(goal, trace.is_some())), "{goal} with {header} at {bounds:?}");
                reached_counts[usize::from(trace.is_some())] += 1;
            }
        }
    }
    assert!(reached_counts.iter().all(|&count| count > 20), "{reached_counts:?}");
}

#[test]
fn no_property_passes_if_a_term_can_have_two_primaries() {
    let question =
        Question { properties: vec![Property::LogMatching], ..build_search("mutate vote-not-durable", [1, 1, 0]) };
    assert_eq!(find_violated_property(&question), Some("one-primary-per-term"));
    let deferred: Vec<_> = defer_preconditions(vec![question]).iter().map(find_violated_property).collect();
    assert_eq!(deferred, [None, Some("one-primary-per-term")]);
}

#[test]
fn the_default_bounds_for_majority_reads_allow_a_stale_read() {
    for members in ["3", "5", "7", "PSSSSSSNNN"] {
        let questions = build_default_searches(&parse_settings(&format!("members {members}; read-concern majority")));
        assert!(
            questions.iter().any(|question| question.bounds.terms >= 2 && question.bounds.entries >= 3),
            "{members}"
        );
    }
}

/// Builds a search with reconfigs that checks replication only, within `[terms, entries, config_versions]`.
fn build_reconfig_search(header: &str, [terms, entries, config_versions]: [u32; 3]) -> Question {
    let header = format!("with reconfig; without journal, gossip, clients; {header}");
    Question { config_versions, ..build_search(&header, [terms, entries, 0]) }
}

#[test]
fn safe_reconfigs_pass_the_default_bounds_to_depth_14_and_reach_their_witnesses() {
    let outcomes: Vec<_> = build_default_searches(&parse_settings("with reconfig"))
        .iter()
        .map(|question| question.check(Engine::Splitvote, &Options { max_depth: Some(14), ..Options::default() }))
        .collect();
    assert!(outcomes.iter().all(|outcome| matches!(outcome.verdict, Verdict::Valid)));
    assert_eq!(list_unexercised_properties(&outcomes), [""; 0]);
    for name in ["reconfig", "election-after-reconfig", "failover", "read-after-failover"] {
        assert!(outcomes.iter().any(|outcome| outcome.witnesses.contains(&(name, true))), "{name}");
    }
}

#[test]
#[ignore = "takes a minute; run it with --ignored after a change to reconfiguration"]
fn the_default_bounds_catch_every_mutation_of_reconfiguration() {
    let is_selected = |mutation: &&Mutation| mutation.needs_membership_change() && !mutation.needs_simulation();
    for &mutation in Mutation::VARIANTS.iter().filter(is_selected) {
        let members = match mutation {
            Mutation::NoConfigTermBump => "PSSS",
            // The next test shows this mutation's effect, because PSA can lose a write without it.
            Mutation::NoPsaGuard => continue,
            _ => "PSS",
        };
        // No search of two terms finds these mutations, so those are skipped.
        let min_terms = if matches!(mutation, Mutation::NoConfigTerm | Mutation::NoConfigTermBump) { 3 } else { 0 };
        let searches =
            build_default_searches(&parse_settings(&format!("with reconfig; members {members}; mutate {mutation}")));
        let found = searches.iter().filter(|search| search.bounds.terms >= min_terms).find_map(find_violated_property);
        let expected = ["one-primary-per-term", "leader-completeness", "acknowledged-write-survives"];
        assert!(found.is_some_and(|property| expected.contains(&property)), "{mutation}: {found:?}");
    }
}

#[test]
fn the_psa_guard_prevents_a_loss_when_a_non_voter_becomes_electable() {
    assert_eq!(find_violated_property(&build_reconfig_search("members PNA", [2, 2, 2])), None);
    let mutated = build_reconfig_search("members PNA; mutate no-psa-guard", [2, 2, 2]);
    assert_eq!(find_violated_property(&mutated), Some("leader-completeness"));
    assert_eq!(find_violated_property(&build_reconfig_search("members PNAN", [2, 1, 2])), Some("leader-completeness"));
}

#[test]
fn three_members_are_safe_without_the_config_term_bump() {
    assert_eq!(find_violated_property(&build_reconfig_search("mutate no-config-term-bump", [3, 2, 2])), None);
}

#[test]
fn operator_actions_lose_a_majority_write_without_a_mutation() {
    for header in ["with reconfig; members PSAN", "with force-reconfig", "with resync"] {
        assert_eq!(run_default_bounds(header), Some("acknowledged-write-survives"), "{header}");
    }
    assert_eq!(run_default_bounds("with oplog-window"), None);
}

#[test]
fn symmetry_reduction_keeps_the_shortest_counterexample_of_a_reconfig() {
    for header in ["mutate reconfig-multiple-voters", "mutate no-config-commitment", "mutate vote-ignores-config"] {
        let [reduced, unreduced] = [true, false].map(|symmetry| {
            let question = Question { symmetry, ..build_reconfig_search(header, [2, 1, 3]) };
            find_trace(&question, &Options::default()).unwrap().step_count
        });
        assert_eq!(reduced, unreduced, "{header}");
    }
}
