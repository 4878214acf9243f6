//! The result of `audit`: the answer to each question, then the counterexamples.

mod answers;
pub mod change;
mod fields;
mod mongosh;

use super::model_summary::ModelSummary;
use super::{html, trace};
use answers::{describe_anomaly, list_answers};
use fields::{AnomalyFields, FailoverFields, LossFields, OrderedMap};
use itertools::Itertools;
use maud::{Html, html};
use serde::Serialize;
use splitvote_checker::cli::{LabelledLine, Status, TextReport, View};
use splitvote_histories::Verdict;
use splitvote_model::audit::{AuditReport, ConcernSource, FailureDomain};
use splitvote_model::script::Trace;
use splitvote_model::simulation::Cluster;
use stateright::actor::Id;
use std::path::Path;

const UNCHANGED_WRITES_NOTE: &str = "These answers are for writes that change their document. One that changes \
    nothing makes no oplog entry, and a deposed primary can acknowledge it even with w: majority.";

/// The inputs and output files of an audit, which its result refers to.
pub struct AuditContext<'a> {
    pub cluster: &'a Cluster,
    pub hosts: &'a [String],
    /// The sources of the write concern and the read concern.
    pub concern_sources: [ConcernSource; 2],
    /// Whether the reply of `getDefaultRWConcern` was given.
    pub has_server_defaults: bool,
    /// The name of the anomaly or action of each counterexample that was saved, and its path.
    pub saved_scripts: Vec<(String, &'a Path)>,
}

impl<'a> AuditContext<'a> {
    fn list_hosts(&self, members: &[Id]) -> Vec<&'a str> {
        members.iter().map(|&member| self.hosts[usize::from(member)].as_str()).collect()
    }

    /// Returns a sentence on the saved counterexample for `subject`, if there is one.
    fn describe_saved_script(&self, subject: impl ToString) -> Option<String> {
        let (_, path) = self.saved_scripts.iter().find(|(name, _)| *name == subject.to_string())?;
        Some(format!("To replay it: splitvote run {}", path.display()))
    }

    /// Returns a line for each concern that is a default, and not from the connection string.
    fn describe_defaults(&self) -> impl Iterator<Item = LabelledLine> {
        let settings = &self.cluster.settings;
        let concerns = [
            format!("w: {}", settings.format_write_concern().escape_debug()),
            format!("{} reads", settings.read_concern),
        ];
        concerns.into_iter().zip(self.concern_sources).filter_map(|(concern, source)| {
            let origin = match source {
                ConcernSource::Uri => return None,
                ConcernSource::ClusterDefault => "from getDefaultRWConcern",
                ConcernSource::ImplicitDefault if self.has_server_defaults => "the server's implicit default",
                ConcernSource::ImplicitDefault => {
                    "assuming no setDefaultRWConcern; pass the actual default with --default-concern"
                }
            };
            Some(("default", format!("{concern}, {origin}")))
        })
    }
}

/// The result of `audit`.
#[derive(Serialize)]
pub struct AuditResult<'a> {
    #[serde(skip)]
    report: &'a AuditReport,
    #[serde(skip)]
    context: AuditContext<'a>,
    verdict: Verdict,
    /// Whether each anomaly is possible, under keys such as `can_read_stale`.
    #[serde(flatten)]
    is_possible: OrderedMap<Option<bool>>,
    #[serde(flatten)]
    summary: ModelSummary,
    elections_blocked_by: Option<Vec<&'a str>>,
    majority_writes_blocked_by: Option<Vec<&'a str>>,
    elections_blocked_by_domain: Option<Vec<&'a str>>,
    majority_writes_blocked_by_domain: Option<Vec<&'a str>>,
    client_writes_blocked_by_domain: Option<Vec<&'a str>>,
    acknowledged_writes_lost_by_domain: Option<Vec<&'a str>>,
    failovers: Option<OrderedMap<FailoverFields>>,
    read_preference: String,
    write_concern_source: String,
    read_concern_source: String,
    seed: u64,
    seconds: f64,
    #[serde(rename = "hazards")]
    anomalies: OrderedMap<AnomalyFields<'a>>,
    operator_actions: OrderedMap<LossFields<'a>>,
    notes: [&'static str; 1],
}

impl<'a> AuditResult<'a> {
    pub fn new(report: &'a AuditReport, context: AuditContext<'a>) -> Self {
        let (availability, verdicts) = (report.availability.as_ref().ok(), || report.verdicts.iter());
        let [write_concern_source, read_concern_source] = context.concern_sources.map(|source| source.to_string());
        let list_domains = |predicate: fn(&&FailureDomain) -> bool| {
            availability
                .map(|measured| measured.failure_domains.iter().filter(predicate).map(|domain| &*domain.name).collect())
        };
        AuditResult {
            report,
            verdict: report.get_verdict(),
            is_possible: verdicts()
                .map(|(class, verdict)| (describe_anomaly(*class).json_key, verdict.to_bool()))
                .collect(),
            summary: ModelSummary::from_replica_set(&context.cluster.settings, context.hosts),
            elections_blocked_by: availability.map(|measured| context.list_hosts(&measured.elections_blocked_by)),
            majority_writes_blocked_by: availability
                .map(|measured| context.list_hosts(&measured.majority_writes_blocked_by)),
            elections_blocked_by_domain: list_domains(|domain| domain.blocks_elections),
            majority_writes_blocked_by_domain: list_domains(|domain| domain.blocks_majority_writes),
            client_writes_blocked_by_domain: list_domains(|domain| domain.blocks_client_writes),
            acknowledged_writes_lost_by_domain: list_domains(|domain| domain.loses_acknowledged_writes),
            operator_actions: report.operator_actions.iter().map(|(kind, verdict)| (kind, verdict.into())).collect(),
            failovers: availability.map(|measured| {
                measured.failovers.iter().map(|failover| (failover.failure_mode, failover.into())).collect()
            }),
            read_preference: context.cluster.read_preference.mode.to_string(),
            write_concern_source,
            read_concern_source,
            seed: report.seed,
            seconds: report.elapsed.as_secs_f64(),
            anomalies: verdicts().map(|(class, verdict)| (class, verdict.into())).collect(),
            notes: [UNCHANGED_WRITES_NOTE],
            context,
        }
    }

    /// Iterates over the title and the trace of each counterexample.
    fn iter_counterexamples(&self) -> impl Iterator<Item = (String, &Trace)> {
        self.report
            .iter_findings()
            .map(|(class, finding)| (format!("How {}", describe_anomaly(class).claim), &finding.counterexample.trace))
    }
}

impl View for AuditResult<'_> {
    fn get_status(&self) -> Option<Status> {
        Some(self.verdict.into())
    }

    fn render_text(&self) -> TextReport {
        let verdict = match self.verdict {
            Verdict::Invalid => self.report.iter_findings().map(|(class, _)| describe_anomaly(class).claim).join("; "),
            Verdict::Valid => "no lost write, stale read or rolled-back read was found".into(),
            Verdict::Unknown => "undecided".into(),
        };
        let mut lines = vec![("reads from", self.read_preference.clone())];
        lines.extend(self.context.describe_defaults());
        lines.push(("took", format!("{:.1} s, from the seed {}", self.seconds, self.seed)));

        let mut text = self.summary.build_text("audit", &verdict, &lines);
        text.details.push(list_answers(self.report, &self.context).iter().join("\n"));
        text.details.push(UNCHANGED_WRITES_NOTE.into());
        text.details.extend(
            self.iter_counterexamples().map(|(title, steps)| format!("{title}:\n{}", trace::format_trace(steps))),
        );
        text
    }

    fn render_figures(&self) -> Html {
        html! {
            (answers::render_answers(&list_answers(self.report, &self.context)))
            p.hint { (UNCHANGED_WRITES_NOTE) }
            @for (title, trace) in self.iter_counterexamples() {
                h2 { (title) }
                (html::render_trace(trace))
            }
        }
    }
}
