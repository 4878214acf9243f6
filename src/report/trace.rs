//! The text and JSON of a trace: its steps, the final state, and the violation.

use super::timed_trace;
use itertools::Itertools;
use serde::Serialize;
use splitvote_histories::Anomaly;
use splitvote_model::config::topology::MemberName;
use splitvote_model::replica_set::MemberRole;
use splitvote_model::script::timed::TraceEvent;
use splitvote_model::script::{Snapshot, Trace, TraceStep};
use splitvote_model::simulation::MemberSnapshot;
use std::fmt::Write;

/// The `violation` field of a result: the violated property, and the steps that lead to it.
#[derive(Serialize)]
pub struct ViolationReport<'a> {
    property: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cycle_start: Option<usize>,
    #[serde(flatten)]
    evidence: Evidence<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Evidence<'a> {
    Untimed { steps: &'a [TraceStep] },
    Timed { steps: &'a [TraceEvent], members: &'a [MemberSnapshot], anomalies: &'a [Anomaly] },
}

impl<'a> ViolationReport<'a> {
    /// Returns the report of the violation in `trace`, if it has one.
    pub fn from_trace(trace: &'a Trace) -> Option<Self> {
        let violation = trace.violation.as_ref()?;
        let evidence = match &trace.simulation {
            None => Evidence::Untimed { steps: &trace.steps[..violation.step] },
            Some(record) => {
                Evidence::Timed { steps: &record.events, members: &record.members, anomalies: &record.anomalies }
            }
        };
        Some(ViolationReport {
            property: violation.property,
            explanation: Some(&violation.explanation),
            cycle_start: violation.cycle_start,
            evidence,
        })
    }

    /// Returns the report of a violation in a simulated run that could not be replayed.
    pub fn from_untraced_run(property: &'a str, explanation: &'a str) -> Self {
        let evidence = Evidence::Timed { steps: &[], members: &[], anomalies: &[] };
        ViolationReport { property, explanation: Some(explanation), cycle_start: None, evidence }
    }
}

/// Formats the steps of `trace`, its final state and the explanation of its violation, with no final newline.
pub fn format_trace(trace: &Trace) -> String {
    let steps = match &trace.simulation {
        Some(record) => timed_trace::format_simulation(record, &trace.final_actor_states),
        None if trace.initial_members.is_empty() => format_sharding_steps(trace),
        None => format_replica_set_steps(trace),
    };
    let anomaly = trace.simulation.as_ref().and_then(|record| Some((record, record.anomalies.first()?)));
    let explanation = match (anomaly, &trace.violation) {
        (Some((record, anomaly)), _) => timed_trace::format_anomaly(record, anomaly),
        (None, Some(violation)) if violation.step < trace.steps.len() => {
            format!("After step {}: {}", violation.step, violation.explanation)
        }
        (None, Some(violation)) => violation.explanation.clone(),
        (None, None) => String::new(),
    };
    format!("{steps}\n{explanation}").trim_end().into()
}

/// Returns the description of the step with the 1-based `number`, with a mark if that step is in the trace's cycle.
pub fn describe_step(trace: &Trace, number: usize) -> String {
    let is_repeated = trace.cycle_start.is_some_and(|start| number > start);
    format!("{}{}", if is_repeated { "(cycle) " } else { "" }, trace.steps[number - 1].text)
}

fn format_sharding_steps(trace: &Trace) -> String {
    let steps =
        (1..=trace.steps.len()).map(|number| format!("{number:4}  {}\n", describe_step(trace, number))).join("");
    format!("step  what happens\n{steps}\nThe cluster now:\n  {}\n", trace.final_actor_states.join("\n  "))
}

fn format_replica_set_steps(trace: &Trace) -> String {
    let mut previous_members = &trace.initial_members;
    let oplog_changes = trace.steps.iter().map(|step| {
        let members = step.members.iter().zip(std::mem::replace(&mut previous_members, &step.members)).enumerate();
        let changed = members.filter(|(_, (after, before))| format_oplog(after) != format_oplog(before));
        changed
            .map(|(index, (after, _))| format!("{} {}", MemberName::from_index(index), format_oplog(after)))
            .join(" ")
    });
    let oplog_changes = oplog_changes.collect_vec();
    let width = oplog_changes.iter().map(String::len).max().unwrap_or(0).max("oplog".len());

    let mut text = format!("step  {:width$}  what happens\n", "oplog");
    for (change, number) in oplog_changes.into_iter().zip(1..) {
        let _ = writeln!(text, "{number:4}  {change:width$}  {}", describe_step(trace, number));
    }
    let members = trace.steps.last().map_or(&trace.initial_members, |step| &step.members);
    let omitted = if members.iter().any(|member| member.first_entry.is_some()) { ", _ not stored" } else { "" };
    let _ = writeln!(text, "\nThe members now, with each entry's term (* not journaled, | the commit point{omitted}):");
    for (index, member) in members.iter().enumerate() {
        let oplog = if member.role == MemberRole::Arbiter { String::new() } else { format_oplog(member) };
        let config = member.config.as_ref().map(|config| format!("{config}  ")).unwrap_or_default();
        let line = format!(
            "  {}  {:9}  term {}  {config}{oplog}",
            MemberName::from_index(index),
            member.role.to_string(),
            member.term
        );
        let _ = writeln!(text, "{}", line.trim_end());
    }
    text + timed_trace::get_config_legend(members.iter().map(|member| &member.config))
}

fn format_oplog(member: &Snapshot) -> String {
    let committed = member.committed.min(member.oplog.len() as u32);
    let first_entry = member.first_entry.unwrap_or(1);
    let entries = member.oplog.iter().zip(1..).map(|(term, index)| {
        if index < first_entry {
            return "_".to_owned();
        }
        format!(
            "{term}{}{}",
            if index > member.journaled { "*" } else { "" },
            if index == committed { "|" } else { "" }
        )
    });
    format!("[{}]", entries.collect::<Vec<_>>().join(" "))
}
