//! Exhaustive checks of the sharding protocol.

use splitvote_checker::{ModelSearch, Options, Verdict, list_unexercised_properties};
use splitvote_model::Engine;
use splitvote_model::mutation::{Mutation, MutationModel};
use splitvote_model::script::Script;
use splitvote_model::sharded_cluster::search::{Bounds, Property, Question, build_default_searches};
use splitvote_model::sharded_cluster::{InitialPlacement, Layout};
use strum::VariantArray;

fn build_search(shards: usize, buckets: u8, migrations: u32, delayed: usize, mutations: &[Mutation]) -> Question {
    let layout = Layout {
        shards,
        routers: 1,
        buckets,
        start: InitialPlacement::SingleShard,
        mutations: mutations.iter().copied().collect(),
    };
    Question::new(layout, Bounds { migrations, writes: 1, delayed })
}

/// Returns the property that the search finds violated, and asserts that its saved script violates it too.
fn find_violated_property(question: &Question, engine: Engine) -> Option<&'static str> {
    match question.check(engine, &Options::default()).verdict {
        Verdict::Valid => None,
        Verdict::Found(finding, script) => {
            let saved = script.text(&script.play().unwrap());
            let trace = Script::parse(&saved).unwrap().play().unwrap();
            assert!(trace.departure.is_none() && trace.violation.unwrap().property == finding.name(), "{saved}");
            Some(finding.name())
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_default_bounds_catch_every_mutation() {
    for &mutation in Mutation::VARIANTS
        .iter()
        .filter(|mutation| mutation.is_checkable_in(MutationModel::Sharding) && mutation.breaks_safety())
    {
        let expected = match mutation {
            Mutation::NoReadBlock => "no-stale-read",
            Mutation::NoOrphanFilter => "scatter-read-exactly-once",
            Mutation::NoRetryHistory => "write-applied-once",
            Mutation::NoRecoveryFence => "one-owner",
            _ => "acknowledged-write-survives",
        };
        // The test of the unmutated protocol covers the default bounds that this filter skips.
        let is_needed = |bounds: &Question| (bounds.bounds.delayed > 0) == (mutation == Mutation::NoRecoveryFence);
        let mut searches = build_default_searches(&[mutation].into()).into_iter().filter(is_needed);
        assert_eq!(
            searches.find_map(|bounds| find_violated_property(&bounds, Engine::Splitvote)),
            Some(expected),
            "{mutation}"
        );
    }
}

#[test]
fn the_real_protocol_passes_the_default_bounds_and_reaches_every_witness() {
    // With several keys, the whole searches take a minute.
    let build_options =
        |question: &Question| Options { max_depth: (question.layout.buckets > 1).then_some(8), ..Options::default() };
    let outcomes: Vec<_> = build_default_searches(&[].into())
        .iter()
        .map(|question| question.check(Engine::Splitvote, &build_options(question)))
        .collect();
    assert!(outcomes.iter().all(|outcome| matches!(outcome.verdict, Verdict::Valid)));
    assert_eq!(list_unexercised_properties(&outcomes), [""; 0]);
    for &(name, _) in &outcomes[0].witnesses {
        assert!(outcomes.iter().any(|outcome| outcome.witnesses.contains(&(name, true))), "{name}");
    }
}

#[test]
fn without_the_fence_an_owner_deletes_its_range_and_a_stale_router_misses_a_document() {
    let only = |property, question| Question { properties: vec![property], ..question };
    let unfenced = only(Property::OnlyOrphansDeleted, build_search(2, 1, 1, 1, &[Mutation::NoRecoveryFence]));
    assert_eq!(find_violated_property(&unfenced, Engine::Splitvote), Some("only-orphans-deleted"));
    assert_eq!(find_violated_property(&unfenced, Engine::Stateright), Some("only-orphans-deleted"));
    let unchecked = only(Property::ScatterReadExactlyOnce, build_search(2, 1, 1, 0, &[Mutation::NoVersionCheck]));
    assert_eq!(find_violated_property(&unchecked, Engine::Splitvote), Some("scatter-read-exactly-once"));
}

#[test]
fn the_search_counts_the_states_of_plain_values_and_symmetry_those_of_one_recipient() {
    let states = |question: Question| question.check(Engine::Splitvote, &Options::default()).states;
    let plain = Question { symmetry: false, ..build_search(2, 1, 1, 0, &[]) };
    assert_eq!(ModelSearch::new(&plain.build_system()).check(&Options::default()).states, states(plain));
    // One migration involves two shards, so additional shards add only permutations of the same states.
    for delayed in [0, 1] {
        assert_eq!(
            states(build_search(4, 2, 1, delayed, &[])),
            states(Question { symmetry: false, ..build_search(2, 2, 1, delayed, &[]) })
        );
    }
}

#[test]
fn an_error_in_a_script_names_its_line() {
    for (lines, cause) in [
        ("shards 1", "line 3: shards must be at least 2, got 1"),
        ("mutate no-dry-run", "line 3: mutate no-dry-run needs shards that are replica sets"),
        ("s3 start", "line 3: the actor must be s1 to s2, cfg or r1 to r1, got \"s3\""),
        ("cfg move 2 to s2", "line 3: the key must be between 0 and 1, got \"2\""),
        ("r1 write 0\ns1 stand", "line 4: \"stand\" is not a step; s1 can: start"),
        ("expect s1 primary", "line 3: expect must be followed by"),
    ] {
        let replay =
            Script::parse(&format!("splitvote script 2\nmodel sharding\n{lines}")).and_then(|script| script.play());
        let error = replay.unwrap_err().to_string();
        assert!(error.starts_with(cause), "{error}");
    }
}

#[test]
fn a_pass_lists_the_properties_that_its_bounds_do_not_exercise() {
    let list_unexercised_conditions = |migrations, writes| {
        let question = Question { bounds: Bounds { migrations, writes, delayed: 0 }, ..build_search(2, 1, 0, 0, &[]) };
        list_unexercised_properties([&question.check(Engine::Splitvote, &Options::default())]).join(" ")
    };
    assert_eq!(list_unexercised_conditions(1, 1), "");
    assert_eq!(list_unexercised_conditions(1, 0), "acknowledged-write-survives write-applied-once no-stale-read");
    assert_eq!(
        list_unexercised_conditions(0, 1),
        "ranges-tile one-owner only-orphans-deleted acknowledged-write-survives scatter-read-exactly-once"
    );
}
