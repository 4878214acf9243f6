//! The questions of an audit and their answers, as prose.

use super::AuditContext;
use crate::report::bounds::describe_bounds;
use itertools::Itertools;
use maud::{Html, html};
use splitvote_checker::StopReason;
use splitvote_checker::cli::format_count;
use splitvote_checker::simulation::{Micros, to_seconds};
use splitvote_model::audit::{
    Assumption, AuditReport, AuditVerdict, Availability, AvailabilityCost, Coverage, FailoverTimes, FailureDomain,
    Finding, LossVerdict, OperatorAction,
};
use splitvote_model::script::timed::DurationLiteral;
use splitvote_model::simulation::AnomalyClass;
use splitvote_model::simulation::failover::FailureMode;
use stateright::actor::Id;
use std::fmt;

const AVAILABILITY_QUESTIONS: [&str; 3] = [
    "Which single failure stops elections?",
    "Which single failure stops majority writes?",
    "How long does a failover take?",
];

/// A question, its short answer, and the sentences that support the answer.
pub struct Answer {
    pub question: &'static str,
    pub summary: String,
    pub details: Vec<String>,
}

impl Answer {
    pub fn new(question: &'static str, (summary, details): (String, Vec<String>)) -> Self {
        Answer { question, summary, details }
    }
}

pub fn render_answers(answers: &[Answer]) -> Html {
    html! {
        dl.findings {
            @for answer in answers {
                dt { (answer.question) }
                dd { strong { (answer.summary) "." } @for detail in &answer.details { br; (detail) } }
            }
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}.", self.question, self.summary)?;
        self.details.iter().try_for_each(|detail| write!(formatter, "\n  {detail}"))
    }
}

/// The names of a class of anomaly in the output.
pub struct AnomalyDescription {
    question: &'static str,
    pub json_key: &'static str,
    /// A clause which states that the anomaly is possible.
    pub claim: &'static str,
}

pub fn describe_anomaly(class: AnomalyClass) -> AnomalyDescription {
    let [question, json_key, claim] = match class {
        AnomalyClass::LostWrite => {
            ["Can an acknowledged write be lost?", "can_lose_acknowledged_writes", "an acknowledged write can be lost"]
        }
        AnomalyClass::StaleRead => ["Can a read be stale?", "can_read_stale", "a read can be stale"],
        AnomalyClass::DirtyRead => [
            "Can a read see data that later rolls back?",
            "can_read_rolled_back",
            "a read can see data that rolls back",
        ],
    };
    AnomalyDescription { question, json_key, claim }
}

/// Returns the answers for the anomalies, the availability, the failure domains and the operator actions.
pub fn list_answers(report: &AuditReport, context: &AuditContext) -> Vec<Answer> {
    let anomalies = report.verdicts.iter().map(|(class, verdict)| {
        let (summary, mut details) = describe_verdict(verdict);
        details.extend(context.describe_saved_script(class));
        Answer { question: describe_anomaly(*class).question, summary, details }
    });
    let availability = match &report.availability {
        Ok(availability) => describe_availability(availability, context),
        Err(stop) => std::array::from_fn(|_| describe_undecided(stop)),
    };
    let availability = AVAILABILITY_QUESTIONS.into_iter().zip(availability);
    let domains = report.availability.iter().filter_map(|measured| describe_failure_domains(&measured.failure_domains));
    let actions = report.operator_actions.iter().map(|(kind, verdict)| {
        let question = match kind {
            OperatorAction::Resync => "Can resyncing a secondary lose a majority write?",
            OperatorAction::ForcedReconfig => "Can forcing a config of one member lose a majority write?",
            _ => "Can changing one secondary's vote or priority lose a majority write?",
        };
        let (summary, mut details) = match verdict {
            Ok(LossVerdict::NotFound { scenario_count: 0 }) => {
                ("This replica set allows no such action".into(), Vec::new())
            }
            _ => describe_loss(verdict),
        };
        details.extend(context.describe_saved_script(kind));
        Answer { question, summary, details }
    });
    let availability = availability.map(|(question, answer)| Answer::new(question, answer));
    anomalies.chain(availability).chain(domains).chain(actions).collect()
}

/// Returns the `(summary, details)` of `verdict`.
pub fn describe_verdict(verdict: &AuditVerdict) -> (String, Vec<String>) {
    match verdict {
        AuditVerdict::Found(finding) => ("Yes".into(), describe_mitigation(finding)),
        AuditVerdict::NotFound(coverage) => ("No".into(), describe_coverage("It", coverage).into()),
        AuditVerdict::Undecided(reason) => describe_undecided(reason),
    }
}

/// Returns the `(summary, details)` of the `verdict` on an operator's action.
pub fn describe_loss(verdict: &Result<LossVerdict, StopReason>) -> (String, Vec<String>) {
    match verdict {
        Err(stop) => describe_undecided(stop),
        Ok(LossVerdict::NotFound { scenario_count: 0 }) => describe_undecided("no scenario acknowledged a write"),
        Ok(LossVerdict::NotFound { scenario_count }) => {
            let scenarios = format_count(*scenario_count, "scenario", "scenarios");
            ("No".into(), vec![format!("It was not found in {scenarios} of one write, that action and one failover.")])
        }
        Ok(_) => ("Yes".into(), Vec::new()),
    }
}

/// Returns the answer on `domains`, unless there are none.
fn describe_failure_domains(domains: &[FailureDomain]) -> Option<Answer> {
    let affected = domains.iter().filter_map(|domain| {
        let effects = [
            (domain.blocks_elections, "no primary is elected"),
            (domain.blocks_majority_writes, "no majority write is acknowledged"),
            (
                domain.blocks_client_writes && !domain.blocks_majority_writes,
                "these clients' writes are not acknowledged",
            ),
            (domain.loses_acknowledged_writes, "writes that only its members had are lost, although acknowledged"),
        ];
        let effects = effects.into_iter().filter_map(|(applies, effect)| applies.then_some(effect)).join("; ");
        let name = domain.name.escape_debug();
        (!effects.is_empty()).then(|| (name.to_string(), format!("Without {name}, {effects}.")))
    });
    let (names, details): (Vec<_>, _) = affected.unzip();
    let summary = if names.is_empty() { format!("None of {}", domains.len()) } else { names.join(", ") };
    (!domains.is_empty()).then(|| Answer::new("Which failure domain's loss stops or loses writes?", (summary, details)))
}

/// Returns the `(summary, details)` of a question that `reason` left undecided.
pub fn describe_undecided(reason: impl fmt::Display) -> (String, Vec<String>) {
    ("Undecided".into(), vec![format!("Because {reason}.")])
}

fn describe_mitigation(finding: &Finding) -> Vec<String> {
    match (&finding.mitigation, finding.stop) {
        (None, Some(stop)) => vec![format!("No settings that prevent it were found before {stop}.")],
        (None, None) => vec!["No change of concerns was shown to prevent it.".into()],
        (Some(mitigation), _) => {
            let mut details = vec![format!("To prevent it, set {}.", mitigation.changes.iter().join(" and "))];
            details.extend(mitigation.costs.iter().copied().map(describe_cost));
            details.extend(describe_coverage("With that, it", &mitigation.coverage));
            details
        }
    }
}

fn describe_cost(cost: AvailabilityCost) -> String {
    let effect = match cost {
        AvailabilityCost::WritesBlock => "majority writes are not acknowledged",
        AvailabilityCost::ReadsBlock => "linearizable reads are not answered",
        AvailabilityCost::ReadsStopAdvancing => "majority reads stop advancing, and return ever older data,",
    };
    format!("The cost: {effect} while a secondary that the majority needs is down.")
}

/// Returns a sentence that starts with `subject` and lists the runs and searches, and one that lists the assumptions.
fn describe_coverage(subject: &str, coverage: &Coverage) -> [String; 2] {
    let search = match &coverage.largest_search {
        None => "; no exhaustive search finished in time".into(),
        Some((question, states)) => {
            format!(
                ", nor in the {} of {}",
                format_count(*states, "state", "states"),
                describe_bounds(&splitvote_model::check::SearchBounds::from(question))
            )
        }
    };
    let (runs, duration) = (format_count(coverage.runs, "run", "runs"), DurationLiteral(coverage.duration));
    let assumptions = coverage.scope.iter().map(|assumption| match assumption {
        Assumption::FixedMembership => "a fixed membership",
        Assumption::NoResync => "no resync of a member",
        Assumption::SingleDocumentFilter => "linearizable reads whose filter identifies one document",
    });
    let assumptions = assumptions.collect_vec();
    let (last, others) = assumptions.split_last().expect("every coverage has assumptions");
    [
        format!(
            "{subject} was not found in the fault scenarios or {runs} of {duration} under all faults \
             ({} had an election after an acknowledged write){search}.",
            coverage.failovers
        ),
        format!("That assumes {} and {last}.", others.join(", ")),
    ]
}

/// Returns the `(summary, details)` for each of [`AVAILABILITY_QUESTIONS`].
fn describe_availability(availability: &Availability, context: &AuditContext) -> [(String, Vec<String>); 3] {
    let timeout = availability.timeout;
    let describe_blockers = |members: &[Id]| match members {
        [] => ("None".into(), Vec::new()),
        _ => (
            context.list_hosts(members).iter().map(|host| host.escape_debug()).join(", "),
            vec![format!("With any one of those down, there was none in {}.", DurationLiteral(timeout))],
        ),
    };
    let duration =
        availability.get_median_failover_after_kill().map_or("These clients cannot write after one".into(), |time| {
            format!("About {:.0} s, until these clients' next acknowledged write", to_seconds(time))
        });
    [
        describe_blockers(&availability.elections_blocked_by),
        describe_blockers(&availability.majority_writes_blocked_by),
        (duration, availability.failovers.iter().map(|failover| describe_failover(failover, timeout)).collect()),
    ]
}

fn describe_failover(failover: &FailoverTimes, timeout: Micros) -> String {
    let failure = match failover.failure_mode {
        FailureMode::Killed => "is killed",
        FailureMode::StepDown => "receives replSetStepDown",
        _ => "is silently partitioned",
    };
    let recovered = failover
        .get_median()
        .zip(failover.times.last())
        .map(|(median, &max)| format!("median {:.1} s, max {:.1} s", to_seconds(median), to_seconds(max)));
    let outcomes = [
        (failover.times.len(), recovered.unwrap_or_default(), ""),
        (
            failover.refusal_count,
            "it refuses and stays primary".into(),
            ", since no electable secondary and majority catch up with it",
        ),
        (failover.count_timeouts(), format!("none within {}", DurationLiteral(timeout)), ""),
    ];
    let mut clauses = outcomes
        .into_iter()
        .filter(|&(count, ..)| count > 0)
        .map(|(count, outcome, reason)| format!("{outcome}, in {count} of {} trials{reason}", failover.trials));
    format!("If the primary {failure}: {}.", clauses.join("; "))
}
