//! Tests RaftMongo against the results that TLC reports for MongoDB's specification.

use splitvote_checker::{Options, Verdict};
use splitvote_model::Engine;
use splitvote_model::specs::raft_mongo::{Property, Question};

fn build_search(members: usize, terms: u32, entries: u32, symmetry: bool, property: Property) -> Question {
    Question { members, terms, entries, mutations: Default::default(), properties: vec![property], symmetry }
}

#[test]
fn state_counts_equal_tlcs_on_both_engines() {
    for (members, terms, entries, symmetry, states) in [
        (3, 2, 2, false, 12_003),
        (3, 3, 3, false, 371_368),
        (3, 3, 3, true, 64_901),
        (3, 3, 4, true, 291_850),
        (5, 2, 2, true, 64_983),
    ] {
        for engine in [Engine::Splitvote, Engine::Stateright] {
            let outcome = build_search(members, terms, entries, symmetry, Property::OnePrimaryPerTerm)
                .check(engine, &Options::default());
            assert!(matches!(outcome.verdict, Verdict::Valid));
            assert_eq!(outcome.states, states, "{members}/{terms}/{entries} on {engine}");
        }
    }
}

#[test]
fn the_known_violations_are_as_short_as_tlcs_and_replay() {
    for (members, terms, entries, steps) in [(5, 3, 2, 10), (3, 4, 3, 17)] {
        let question = build_search(members, terms, entries, true, Property::NeverRollbackCommitted);
        let Verdict::Found(_, script) = question.check(Engine::Splitvote, &Options::default()).verdict else {
            panic!("no violation")
        };
        let trace = script.play().unwrap();
        assert_eq!(trace.violation.map(|one| (one.property, one.step)), Some(("never-rollback-committed", steps)));
    }
}
