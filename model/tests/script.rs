//! Tests the parsing of scripts, and the report of a replay that diverges.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use splitvote_model::script::{MAX_ENTRIES, Script, ScriptError, Trace};

const HEADER: &str = "splitvote script 2\nmodel replica-set\n";

fn run_script(body: &str) -> Result<Trace, ScriptError> {
    Script::parse(&format!("{HEADER}{}", body.replace("; ", "\n")))?.play()
}

#[test]
fn a_line_that_cannot_be_read_is_named_with_its_cause() {
    for (body, line, cause) in [
        ("membres 5", 3, "\"membres\" is not a member or a setting"),
        ("members 5; members 3", 4, "set twice"),
        ("mutate vote", 3, "mutate must be one of update-position-without-term"),
        ("members PSA; write-concern 3", 4, "unsatisfiable"),
        ("n1 stand; members 5", 4, "settings must precede the first step"),
        ("write-concern 1; mutate no-catch-up", 4, "use the model sharding"),
        ("property no-stale-read; property log-matching; without clients", 3, "there are no clients"),
        ("deliver m1", 3, "no earlier line holds"),
        ("without clients; property no-stale-read", 4, "there are no clients"),
        ("n4 stand", 3, "the members are n1 to n3"),
        ("n1 pull n1", 3, "cannot send to itself"),
        ("n1 write; n1 jump", 4, "\"jump\" is not a step"),
        ("n1 pull n2, drop reply", 3, "after the comma"),
        ("expect n1 term two", 3, "term must be a number"),
        ("property log-matching; expect violation no-stale-read", 4, "must be one of this script's properties"),
    ] {
        let error = run_script(body).unwrap_err();
        assert!(error.line == line && error.message.contains(cause), "{body}: {error}");
    }
}

#[test]
fn only_known_versions_are_read() {
    for (text, cause) in [
        ("# nothing", "empty"),
        ("n1 stand", "must begin with"),
        ("splitvote script 3", "got 3"),
        ("splitvote script 2", "model"),
    ] {
        assert!(Script::parse(text).unwrap_err().message.contains(cause), "{text}");
    }
}

#[test]
fn a_divergence_names_its_step_and_line() {
    for (body, step, line, cause) in [
        ("n1 stand; n1 write; n1 flush", 2, 4, "n1 is a candidate"),
        ("n1 stand; expect n1 primary; expect n1 term 7", 1, 4, "expected n1 primary, but found candidate"),
        ("n1 heartbeat n2, hold message as m1; deliver m1; deliver m1", 3, 5, "no message is held as m1"),
        ("n1 heartbeat n2, hold reply as m1", 1, 3, "no reply is sent"),
        ("n1 stand; expect violation log-matching", 1, 4, "it holds"),
        ("n1 stand; expect witness rollback", 1, 4, "not reached"),
    ] {
        let departure = run_script(body).unwrap().departure.unwrap();
        assert!(
            (departure.step, departure.line) == (step, line) && departure.cause.contains(cause),
            "{body}: {departure:?}"
        );
    }
}

#[test]
fn an_oplog_past_the_limit_is_rejected() {
    let error =
        run_script(&format!("members P; n1 stand; n1 open-term{}", "; n1 write".repeat(MAX_ENTRIES))).unwrap_err();
    assert_eq!(error.line, 5 + MAX_ENTRIES);
}

/// Random walks reach more terms, entries and delayed messages than any search does.
#[test]
fn random_walks_satisfy_every_property_and_round_trip_through_scripts() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut commits = 0;
    for members in ["PSS", "PSA", "PSSZN", "PSSSS"].repeat(3) {
        let mut body = format!("members {members}");
        for label in 0..500 {
            let [member, peer, via] = [(); 3].map(|()| format!("n{}", rng.random_range(1..=members.len())));
            let (verb, _) = [
                ("stand", 1),
                ("crash", 1),
                ("ask-vote @", 12),
                ("open-term", 6),
                ("write", 2),
                ("read", 2),
                ("flush", 8),
            ]
            .iter()
            .chain(&[("pull @", 8), ("pull @ 1", 4), ("report @", 8), ("report @ via %", 4), ("heartbeat @", 2)])
            .collect::<Vec<_>>()
            .choose_weighted(&mut rng, |(_, weight)| *weight)
            .map(|&&choice| choice)
            .unwrap();
            let step =
                match (format!("{member} {}", verb.replace('@', &peer).replace('%', &via)), rng.random_range(0..10)) {
                    (_, 0) => format!("deliver m{}", label - rng.random_range(0..=label.min(12))),
                    (step, 1) => format!("{step}, hold message as m{label}"),
                    (step, 2) => format!("{step}, hold reply as m{label}"),
                    (step, _) => step,
                };
            if run_script(&format!("{body}; {step}")).is_ok_and(|trace| trace.departure.is_none()) {
                body = format!("{body}; {step}");
            }
        }
        let trace = run_script(&body).unwrap();
        assert!(trace.violation.is_none(), "{:?} after {body}", trace.violation);
        commits += usize::from(trace.steps.iter().any(|step| step.text.contains("commits")));
        let saved = Script::parse(&format!("{HEADER}members {members}")).unwrap().text(&trace);
        let again = Script::parse(&saved).unwrap().play().unwrap();
        assert!(
            again.departure.is_none() && again.steps.last().unwrap().members == trace.steps.last().unwrap().members
        );
    }
    assert!(commits >= 4, "{commits}");
}
