//! The result of `fuzz`.

use super::{CommandReport, SharedTrace};
use crate::cli::output::status::Status;
use crate::cli::view::{LabelledLine, describe_violation, format_count};
use indicatif::HumanCount;
use serde_json::json;
use std::collections::BTreeMap;

/// The totals of a fuzzing campaign.
pub struct CampaignSummary<'a> {
    /// The seed of the first run.
    pub seed: u64,
    /// The number of runs that were checked.
    pub runs: u64,
    /// The wall-clock duration.
    pub seconds: f64,
    /// Each witness, and whether some run reached it.
    pub witnesses: Vec<(&'static str, bool)>,
    /// The first run that failed, if any.
    pub failure: Option<CampaignFailure<'a>>,
    /// The reason why the campaign has no verdict, or why its failure has no complete trace.
    pub reason: Option<String>,
    /// The lines that describe the runs.
    pub description: Vec<LabelledLine>,
    /// The lines that state what was checked, which are shown if no run failed.
    pub coverage: Vec<LabelledLine>,
}

/// A run that violates a property.
pub struct CampaignFailure<'a> {
    /// The property's name, or `panic`.
    pub property: &'a str,
    /// The 1-based number of the run.
    pub run_number: u64,
    /// The seed whose first run this is.
    pub seed: Option<u64>,
    /// The run's trace, if it could be replayed.
    pub trace: Option<SharedTrace<'a>>,
}

impl<'a> CommandReport<'a> {
    /// Creates the result of the campaign in `summary`.
    pub fn from_campaign(title: &str, summary: CampaignSummary<'a>) -> Self {
        let CampaignSummary { seed, runs, seconds, witnesses, failure, reason, description, coverage } = summary;
        let verdict = match (&failure, &reason) {
            (Some(CampaignFailure { property, run_number, .. }), reason) => {
                let suffix = reason.as_ref().map(|reason| format!(", but its trace is incomplete, because {reason}"));
                let (violation, run_number) = (describe_violation(property), HumanCount(*run_number));
                (Status::Invalid, format!("invalid: {violation} in run {run_number}{}", suffix.unwrap_or_default()))
            }
            (None, Some(reason)) => (Status::Unknown, format!("unknown: {reason}")),
            (None, None) => (Status::Valid, format!("valid in {}", format_count(runs, "run", "runs"))),
        };
        let mut report = CommandReport::new(title, verdict, failure.as_ref().and_then(|failure| failure.trace.clone()));
        let witnesses = BTreeMap::from_iter(witnesses);
        let mut fields =
            json!({ "reason": reason, "seed": seed, "runs": runs, "seconds": seconds, "witnesses": witnesses });
        report.scope = description;
        match failure {
            Some(failure) => {
                report.scope.extend(failure.seed.map(|seed| ("repeat", format!("--seed {seed} --runs 1"))));
                if failure.trace.is_none() {
                    fields["violation"] = json!({ "property": failure.property, "steps": [] });
                }
            }
            None => report.scope.extend(coverage),
        }
        report.with_fields(move || fields.clone())
    }
}
