//! Tests MongoRaftReconfig against the results that TLC reports for its authors' specification.

use splitvote_checker::{Options, Verdict};
use splitvote_model::Engine;
use splitvote_model::mutation::Mutation;
use splitvote_model::script::Script;
use splitvote_model::specs::raft_reconfig::{MUTATIONS, Property, Question};
use strum::VariantArray;

fn build_search([members, terms, entries, versions]: [u32; 4], mutations: &[Mutation]) -> Question {
    let (mutations, properties) = (mutations.iter().copied().collect(), Property::VARIANTS.into());
    Question { members, terms, entries, versions, mutations, properties, symmetry: true }
}

#[test]
fn state_counts_equal_tlcs_on_both_engines() {
    for (bounds, symmetry, expected_states) in [
        ([3, 2, 0, 2], false, 5530),
        ([2, 3, 2, 3], false, 31_879),
        ([3, 2, 1, 2], true, 12_668),
        ([3, 2, 1, 2], false, 74_947),
        ([3, 2, 1, 3], true, 41_269),
        ([3, 2, 2, 3], true, 257_950),
    ] {
        for engine in [Engine::Splitvote, Engine::Stateright] {
            let outcome = Question { symmetry, ..build_search(bounds, &[]) }.check(engine, &Options::default());
            assert!(matches!(outcome.verdict, Verdict::Valid));
            assert_eq!(outcome.states, expected_states, "{bounds:?} on {engine}");
        }
    }
}

#[test]
fn the_published_run_without_entries_has_the_same_state_count() {
    assert_eq!(build_search([4, 4, 0, 4], &[]).check(Engine::Splitvote, &Options::default()).states, 6_788_633);
}

#[test]
fn every_mutation_has_a_shortest_counterexample_that_replays() {
    for mutation in MUTATIONS {
        let (bounds, expected) = match mutation {
            Mutation::ReconfigMultipleVoters => ([3, 2, 0, 2], ("one-primary-per-term", 4)),
            Mutation::NoConfigCommitment => ([3, 2, 0, 3], ("one-primary-per-term", 5)),
            Mutation::NoOplogCommitment => ([3, 2, 1, 3], ("leader-completeness", 9)),
            Mutation::VoteIgnoresConfig => ([3, 2, 0, 3], ("one-primary-per-term", 7)),
            Mutation::NoConfigTermBump => ([4, 3, 0, 3], ("one-primary-per-term", 7)),
            Mutation::NoConfigTerm => ([3, 3, 1, 3], ("one-primary-per-term", 8)),
            _ => panic!("no expected violation is listed for {mutation}"),
        };
        for symmetry in [true, false] {
            let question = Question { symmetry, ..build_search(bounds, &[mutation]) };
            let Verdict::Found(_, script) = question.check(Engine::Splitvote, &Options::default()).verdict else {
                panic!("{mutation} has no violation")
            };
            let trace = Script::parse(&script.text(&script.play().unwrap())).unwrap().play().unwrap();
            assert!(trace.departure.is_none(), "{mutation}: {:?}", trace.departure);
            assert_eq!(trace.violation.map(|found| (found.property, found.step)), Some(expected), "{mutation}");
        }
    }
}

#[test]
fn three_members_are_safe_without_the_config_term_bump() {
    let outcome =
        build_search([3, 3, 1, 3], &[Mutation::NoConfigTermBump]).check(Engine::Splitvote, &Options::default());
    assert!(matches!(outcome.verdict, Verdict::Valid));
}
