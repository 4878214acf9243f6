//! The result of `audit --to`: whether a change is accepted and safe, and the safe steps that make it.

use super::answers::{self, Answer};
use super::fields::{AnomalyFields, LossFields};
use super::mongosh;
use crate::report::model_summary::ModelSummary;
use crate::report::{html, trace};
use itertools::Itertools;
use maud::{Html, html};
use serde::Serialize;
use serde_json::Value;
use splitvote_checker::cli::{Status, TextReport, View, format_count};
use splitvote_histories::Verdict;
use splitvote_model::audit::{AuditVerdict, ChangeLosses, ChangePlan, ChangeReport, ConfigChange, PlanStep};
use splitvote_model::config::ReplicaSetConfig;
use splitvote_model::config::topology::{MemberKind, MemberName};
use splitvote_model::replica_set::Settings;
use std::path::Path;

const ASSUMPTIONS_NOTE: &str = "The answers assume that every member is up and has the current config, and that the command \
    has the next version, as rs.reconfig() gives it.";

const HIDDEN_MARKS_NOTE: &str = "rs.conf() hides newlyAdded. If a member was added and may not have finished its initial \
    sync, give --config the document db.getSiblingDB(\"local\").system.replset.findOne() instead.";

const REUSED_ID_NOTE: &str = "A new host has the _id of an old one. It is taken to be another, empty server. The server \
    neither marks it newlyAdded nor counts it as a change of voters, so the scenarios run the change as a forced reconfig.";

const PERMANENT_MARK_NOTE: &str = "A new voter stays newlyAdded, and so never votes. Removing its mark would change the \
    implicit default write concern, which the server rejects until setDefaultRWConcern has set a default.";

/// The result of `audit --to`.
#[derive(Serialize)]
pub struct ChangeResult<'a> {
    #[serde(skip)]
    report: &'a ChangeReport,
    #[serde(skip)]
    saved_script: Option<&'a Path>,
    verdict: Verdict,
    change: ChangeFields<'a>,
    #[serde(flatten)]
    summary: ModelSummary,
    seed: u64,
    seconds: f64,
    notes: Vec<&'static str>,
}

#[derive(Serialize)]
struct ChangeFields<'a> {
    forced: bool,
    recipient: &'a str,
    accepted: bool,
    error_code: Option<u32>,
    error_name: Option<&'static str>,
    error_reason: Option<&'a str>,
    can_lose_acknowledged_writes: Option<bool>,
    during: Option<LossFields<'a>>,
    after: Option<AnomalyFields<'a>>,
    steps: Option<Vec<&'a Value>>,
    commands: Option<Vec<String>>,
}

fn describe_step(step: &PlanStep) -> String {
    let describe_kind = |kind| match kind {
        MemberKind::Arbiter => "an arbiter".into(),
        MemberKind::PriorityZero => "a voter with priority 0".into(),
        other => other.to_string(),
    };
    let mut changes = step.changes.iter().map(|(host, old, new)| match (*old, *new, host.escape_default()) {
        (_, MemberKind::Removed, host) => format!("remove {host}"),
        (MemberKind::Removed, kind, host) => format!("add {host} as {}", describe_kind(kind)),
        (_, kind, host) => format!("make {host} {}", describe_kind(kind)),
    });
    if step.changes.is_empty() { "change no member's role".into() } else { changes.join(", ") }
}

/// Returns the lines of `plan` for mongosh.
fn format_commands(plan: &ChangePlan) -> Vec<String> {
    let mut lines = Vec::from_iter(plan.default_write_concern.as_ref().map(mongosh::format_default_write_concern));
    lines.extend(plan.first_waits_for_marks.then(|| mongosh::WAIT_FOR_MARK_REMOVAL.into()));
    let (mut previous_config, mut number) = (&plan.first_config, 0);
    for steps in plan.steps.chunk_by(|a, b| a.primary == b.primary && b.hosts_to_wipe.is_empty()) {
        let wiped = steps[0].hosts_to_wipe.iter().map(|host| host.escape_default());
        lines.extend(
            wiped.map(|host| format!("// Before the next block, restart {host} with an empty data directory.")),
        );
        let host = steps[0].primary.escape_default();
        lines.push(format!(
            "// Run this block on {host}. If it is not primary, run rs.stepDown() on the primary until it is."
        ));
        // An error ends a block, whereas mongosh would go on to the next pasted line.
        lines.push("{".into());
        for step in steps {
            number += 1;
            let commands = mongosh::format_step(step, std::mem::replace(&mut previous_config, &step.config));
            let comment = format!("// Step {number}: {}.", describe_step(step));
            lines.extend([comment].into_iter().chain(commands).map(|line| format!("  {line}")));
        }
        lines.push("}".into());
    }
    lines
}

impl<'a> ChangeResult<'a> {
    /// Creates the view of `report`, which is for `change` from `old` with the clients' `settings`.
    pub fn new(
        report: &'a ChangeReport,
        change: &'a ConfigChange,
        (old, settings): (&ReplicaSetConfig, &Settings),
        seed: u64,
        saved_script: Option<&'a Path>,
    ) -> Self {
        let (losses, rejection) = (report.outcome.as_ref().ok(), report.outcome.as_ref().err());
        let (plan, has_marks) = (report.plan.as_ref().ok().and_then(Option::as_ref), !old.get_newly_added().is_empty());
        let notes = [
            (PERMANENT_MARK_NOTE, change.leaves_member_marked()),
            (ASSUMPTIONS_NOTE, true),
            (HIDDEN_MARKS_NOTE, !has_marks),
            (REUSED_ID_NOTE, change.has_reused_id()),
        ];
        ChangeResult {
            report,
            saved_script,
            verdict: report.get_verdict(),
            change: ChangeFields {
                forced: change.is_forced(),
                recipient: change.get_recipient(),
                accepted: rejection.is_none(),
                error_code: rejection.map(|rejection| rejection.code),
                error_name: rejection.map(|rejection| rejection.code_name),
                error_reason: rejection.map(|rejection| &*rejection.reason),
                can_lose_acknowledged_writes: losses.and_then(ChangeLosses::to_bool),
                during: losses.map(|losses| (&losses.during).into()),
                after: losses.map(|losses| (&losses.after).into()),
                steps: plan.map(|plan| plan.steps.iter().map(|step| &step.config).collect()),
                commands: plan.map(format_commands),
            },
            summary: ModelSummary::from_replica_set(settings, &report.hosts),
            seed,
            seconds: report.elapsed.as_secs_f64(),
            notes: notes.into_iter().filter_map(|(note, applies)| applies.then_some(note)).collect(),
        }
    }

    fn list_answers(&self) -> Vec<Answer> {
        let mut answers = vec![Answer::new(
            "Does the server accept the change?",
            match &self.report.outcome {
                Ok(_) => ("Yes".into(), Vec::new()),
                Err(error) => (
                    "No".into(),
                    vec![format!(
                        "{} {}: {}.",
                        error.code,
                        error.code_name,
                        error.reason.escape_debug().to_string().replace("\\\"", "\"")
                    )],
                ),
            },
        )];
        if let Ok(losses) = &self.report.outcome {
            answers.push(Answer::new(
                "Can an acknowledged write be lost during it?",
                answers::describe_loss(&losses.during),
            ));
            answers
                .push(Answer::new("Can one be lost under the new config?", answers::describe_verdict(&losses.after)));
        }
        let plan = match &self.report.plan {
            Err(stop) => answers::describe_undecided(stop),
            Ok(None) => ("None was found".into(), Vec::new()),
            Ok(Some(plan)) => {
                let scenarios = format_count(plan.scenario_count, "scenario", "scenarios");
                let count = format_count(plan.steps.len() as u64, "reconfig", "reconfigs");
                let mut details =
                    vec![format!("The server accepts each, and none lost a journaled majority write in {scenarios}.")];
                let is_target_unsafe =
                    self.report.outcome.as_ref().is_ok_and(|losses| losses.after.to_bool() == Some(true));
                details.extend(
                    is_target_unsafe.then(|| "These clients can still lose writes under the new config.".into()),
                );
                (count, details)
            }
        };
        answers.push(Answer::new("Which safe sequence makes the change?", plan));
        answers
    }

    /// Returns the title and the trace of the counterexample, if there is one.
    fn find_counterexample(&self) -> Option<(String, &'a splitvote_model::script::Trace)> {
        let losses = self.report.outcome.as_ref().ok()?;
        let title = match &losses.after {
            AuditVerdict::Found(_) => {
                let names = self.report.new_hosts.iter().enumerate();
                let mut names =
                    names.map(|(index, host)| format!("{} is {}", MemberName::from_index(index), host.escape_debug()));
                format!("How a write is lost under the new config, in which {}", names.join(", "))
            }
            _ => "How a write is lost during the change".into(),
        };
        Some((title, &losses.get_counterexample()?.trace))
    }
}

impl View for ChangeResult<'_> {
    fn get_status(&self) -> Option<Status> {
        Some(self.verdict.into())
    }

    fn render_text(&self) -> TextReport {
        let verdict = match self.verdict {
            Verdict::Invalid if !self.change.accepted => "the server rejects the change",
            Verdict::Invalid => "the server accepts the change, and an acknowledged write can be lost",
            Verdict::Valid => "the server accepts the change, and no lost write was found",
            Verdict::Unknown => "the server accepts the change, but whether it can lose a write is undecided",
        };
        let command = if self.change.forced { "a forced reconfig" } else { "a reconfig" };
        let lines = [
            ("change", format!("{command} on {}", self.change.recipient.escape_debug())),
            ("took", format!("{:.1} s, from the seed {}", self.seconds, self.seed)),
        ];
        let mut text = self.summary.build_text("audit", verdict, &lines);
        text.details.push(self.list_answers().iter().join("\n"));
        text.details.extend(self.change.commands.as_ref().map(|commands| commands.join("\n")));
        text.details.push(self.notes.join("\n"));
        text.details.extend(
            self.find_counterexample().map(|(title, steps)| format!("{title}:\n{}", trace::format_trace(steps))),
        );
        text.details.extend(self.saved_script.map(|path| format!("To replay it: splitvote run {}", path.display())));
        text
    }

    fn render_figures(&self) -> Html {
        html! {
            (answers::render_answers(&self.list_answers()))
            @if let Some(commands) = &self.change.commands { pre { (commands.join("\n")) } }
            @if let Some((title, trace)) = self.find_counterexample() {
                h2 { (title) }
                (html::render_trace(trace))
            }
        }
    }
}
