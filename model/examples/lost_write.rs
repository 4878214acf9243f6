//! Searches a primary, a secondary and an arbiter for a lost write, under two write concerns.

use splitvote_checker::{Options, Verdict};
use splitvote_model::Engine;
use splitvote_model::check::{Bounds, Property, Question};
use splitvote_model::replica_set::{Settings, WriteConcern};

/// Returns the shortest script that loses an acknowledged write under `write_concern`, if one exists within small
/// bounds.
fn find_lost_write(write_concern: WriteConcern) -> Option<String> {
    let settings = Settings { write_concern, ..Settings::new("PSA".parse().expect("it is a topology")) };
    let question = Question {
        properties: vec![Property::AcknowledgedWriteSurvives],
        ..Question::new(settings, Bounds { terms: 2, entries: 2, delayed: 0 })
    };
    match question.check(Engine::Splitvote, &Options::default()).verdict {
        Verdict::Found(_, script) => Some(script.text(&script.play().expect("a search's script can be read"))),
        Verdict::Valid => None,
        Verdict::Untraced(_, stop) | Verdict::Unknown(stop) => panic!("{stop}"),
    }
}

fn main() {
    for concern in [WriteConcern::Majority, WriteConcern::Members(1)] {
        let script = find_lost_write(concern);
        println!("w: {concern}\n{}", script.as_deref().unwrap_or("No write is lost within 2 terms and 2 entries.\n"));
    }
}

#[test]
fn only_write_concern_1_loses_an_acknowledged_write() {
    assert!(find_lost_write(WriteConcern::Majority).is_none());
    assert!(
        find_lost_write(WriteConcern::Members(1)).is_some_and(|script| script.contains("acknowledged-write-survives"))
    );
}
