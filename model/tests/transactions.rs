//! Exhaustive checks of transactions.

use splitvote_checker::{Options, Verdict, list_unexercised_properties};
use splitvote_model::Engine;
use splitvote_model::mutation::{Mutation, MutationModel};
use splitvote_model::replica_set::ReadConcern;
use splitvote_model::script::Script;
use splitvote_model::transactions::search::{Bounds, Layout, Property, Question, build_default_searches};
use strum::VariantArray;

/// Builds a search of two keys and transactions of two statements.
fn build_search(shards: usize, transactions: usize, max_start_time: u32) -> Question {
    let layout = Layout { shards, keys: 2, transactions, ..Layout::default() };
    Question::new(layout, Bounds { statements: 2, max_start_time, delayed: 0 })
}

/// Returns the property that the search finds violated, and asserts that its saved script violates it too.
fn find_violated_property(question: &Question) -> Option<&'static str> {
    match question.check(Engine::Splitvote, &Options::default()).verdict {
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
fn two_transactions_on_two_shards_pass_and_reach_every_witness() {
    let outcome = build_search(2, 2, 1).check(Engine::Splitvote, &Options::default());
    assert!(matches!(outcome.verdict, Verdict::Valid));
    assert!(outcome.witnesses.iter().all(|&(_, is_reached)| is_reached), "{:?}", outcome.witnesses);
    assert_eq!(list_unexercised_properties(&[outcome]), [""; 0]);
}

#[test]
fn the_default_bounds_catch_every_mutation() {
    for &mutation in Mutation::VARIANTS.iter().filter(|mutation| mutation.is_checkable_in(MutationModel::Transactions))
    {
        let expected = match mutation {
            Mutation::NoWriteConflict => "snapshot-isolation",
            Mutation::NoPrepareConflict => "repeatable-reads",
            _ => "atomicity",
        };
        let searches = build_default_searches(&Layout { mutations: [mutation].into(), ..Layout::default() });
        assert_eq!(searches.iter().find_map(find_violated_property), Some(expected), "{mutation}");
    }
}

#[test]
fn majority_reads_give_snapshot_isolation_only_on_one_shard() {
    for (shards, expected) in [(1, None), (2, Some(Property::SnapshotIsolation.into()))] {
        let mut question = build_search(shards, 2, 0);
        question.layout.read_concern = ReadConcern::Majority;
        assert_eq!(find_violated_property(&question), expected, "{shards} shards");
    }
}

/// The oracle is stateright's checker, which interns and memoises nothing.
#[test]
fn stateright_gives_the_same_verdicts() {
    for mutations in [&[][..], &[Mutation::PrepareNotMajorityCommitted], &[Mutation::RestartSingleWriteShardCommit]] {
        let mut question = build_search(2, 1, 0);
        question.layout.mutations = mutations.iter().copied().collect();
        for engine in [Engine::Splitvote, Engine::Stateright] {
            match question.check(engine, &Options::default()).verdict {
                Verdict::Valid => assert!(mutations.is_empty()),
                Verdict::Found(finding, _) => assert!(finding.name() == "atomicity" && !mutations.is_empty()),
                other => panic!("{other:?}"),
            }
        }
    }
}

#[test]
fn a_malformed_script_is_rejected_with_its_line_and_cause() {
    for (body, expected_cause) in [
        ("r1 read 2", "the key must be between 0 and 1"),
        ("r3 commit", "s1 to s2 or r1 to r2"),
        ("s1 commit", "s1 can: resume"),
        ("r1 send s3", "s1 to s2"),
        ("read-concern available", "snapshot"),
        ("transactions 9", "between 1 and 5"),
        ("mutate no-write-block", "no-write-block"),
    ] {
        let script = Script::parse(&format!("splitvote script 2\nmodel transactions\n{body}"));
        let error = script.and_then(|script| script.play()).map(drop).unwrap_err();
        assert!(error.line == 3 && error.message.contains(expected_cause), "{body}: {error}");
    }
}
