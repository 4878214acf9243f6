//! Adds the fields of the built-in models to the result of `run`.

use super::trace_view::view_trace;
use serde_json::json;
use splitvote_checker::cli::{CommandReport, ReplaySummary, ReplayVerdict};
use splitvote_checker::simulation::to_seconds;
use splitvote_model::script::{Divergence, Trace, TraceVerdict};

const NO_EVIDENCE_NOTE: &str =
    "The clients' history has no observation that could have failed, so the verdict does not cover it.";

/// Builds the result of the script in `file`, whose run on `model` gave `trace`.
pub fn build_run_report<'a>(file: &'a str, model: &'static str, trace: &'a Trace) -> CommandReport<'a> {
    let verdict = match trace.get_verdict() {
        TraceVerdict::Valid => ReplayVerdict::Valid,
        TraceVerdict::Violated(violation) => ReplayVerdict::Violated {
            property: violation.property,
            location: match &trace.simulation {
                Some(record) => format!("after {:.3} simulated seconds", to_seconds(record.ended_at)),
                None => format!("at step {}", violation.step),
            },
        },
        TraceVerdict::Stopped(stop) => ReplayVerdict::Stopped(stop),
        TraceVerdict::Diverged(divergence) => ReplayVerdict::Diverged(divergence.step),
    };
    let mut report = CommandReport::from_replay(file, ReplaySummary { verdict, trace: Some(view_trace(trace)) })
        .with_fields(move || json!({ "model": model, "departure": trace.departure, "witnesses": trace.witnesses }));
    report.notes.extend(trace.history_lacks_evidence().then(|| NO_EVIDENCE_NOTE.into()));
    report.notes.extend(trace.departure.as_ref().map(|Divergence { step, line, cause, .. }| {
        format!("Step {step} (line {line}) diverges from the script: {cause}.")
    }));
    let Some(record) = &trace.simulation else { return report };
    report.with_fields(|| {
        json!({
            "simulated_seconds": to_seconds(record.ended_at),
            "history_lacks_evidence": trace.history_lacks_evidence(),
            "steps": record.events,
        })
    })
}
