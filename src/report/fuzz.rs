//! Adds the workload and the statistics of a simulated cluster to the result of `fuzz` or `merge`.

use super::model_summary::{ModelSummary, describe_clients};
use super::trace::ViolationReport;
use super::trace_view::view_trace;
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;
use splitvote_checker::cli::{
    CampaignFailure, CampaignSummary, CommandReport, LabelledLine, describe_unexercised, format_count,
};
use splitvote_checker::simulation::{SECOND, to_seconds};
use splitvote_model::campaign::{CampaignResult, CampaignSetup, Part, RunSummary};
use splitvote_model::script::Trace;
use splitvote_model::script::timed::{DurationLiteral, TimedScript};
use splitvote_model::simulation::{RunStats, Traffic, Workload};
use std::collections::BTreeMap;

#[derive(Serialize)]
struct CampaignFields<'a> {
    model: &'static str,
    simulated_seconds: f64,
    events: u64,
    threads: usize,
    workload: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    consistency: Option<String>,
    clients: usize,
    rate: u32,
    duration_seconds: f64,
    read_preference: String,
    faults: Vec<String>,
    elections: u64,
    migrations: Option<u64>,
    rollbacks: u64,
    lost_writes: u64,
    operations: OperationCounts,
    latency_seconds: Option<Percentiles>,
    unavailable_seconds: f64,
    outages: u64,
    outage_seconds: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remote_traffic: Option<Traffic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unmutated: Option<BaselineReport>,
    unexercised_properties: Vec<&'static str>,
    witness_runs: BTreeMap<&'static str, u64>,
    #[serde(flatten)]
    model_summary: ModelSummary,
    violation: Option<FailureReport<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<Part<&'a CampaignSetup, &'a RunSummary>>,
    #[serde(skip)]
    result: &'a CampaignResult,
}

/// The availability of the same runs without the mutations.
#[derive(Serialize)]
struct BaselineReport {
    elections: u64,
    unavailable_seconds: f64,
    outages: u64,
}

#[derive(Serialize)]
struct OperationCounts {
    ok: u64,
    fail: u64,
    info: u64,
}

/// A violation, with the 1-based number, the seed and the shrunk size of its run.
#[derive(Serialize)]
struct FailureReport<'a> {
    #[serde(flatten)]
    violation: Option<ViolationReport<'a>>,
    run: u64,
    seed: u64,
    operations: usize,
    faults: usize,
    /// Whether the run passes without the mutations, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    needs_mutations: Option<bool>,
}

/// Percentiles of a duration, in seconds.
#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p95: f64,
    p99: f64,
    max: f64,
}

impl Percentiles {
    /// Returns the percentiles of `micros`, or `None` if it has no samples.
    fn from_histogram(micros: &Histogram<u64>) -> Option<Self> {
        let [p50, p95, p99, max] =
            [0.5, 0.95, 0.99, 1.0].map(|quantile| to_seconds(micros.value_at_quantile(quantile)));
        (!micros.is_empty()).then_some(Percentiles { p50, p95, p99, max })
    }

    fn format_in_unit(&self, unit: &str, units_per_second: f64) -> String {
        let percentiles = [("median", self.p50), ("95%", self.p95), ("99%", self.p99), ("max", self.max)];
        percentiles.map(|(name, seconds)| format!("{name} {:.1} {unit}", seconds * units_per_second)).join(", ")
    }
}

impl<'a> CampaignFields<'a> {
    fn new(result: &'a CampaignResult, baseline: Option<&RunStats>) -> Self {
        let (setup, summary, cluster) = (&result.setup, &result.summary, result.get_cluster());
        let (stats, witness_runs) = (&summary.stats, result.count_witness_runs());
        let violation = summary.failure.as_ref().map(|failed| {
            let [_, (operations, faults)] = failed.sizes;
            let violation = match &failed.untraced {
                Some(untraced) => Some(ViolationReport::from_untraced_run(&untraced.property, &untraced.explanation)),
                None => result.trace.as_ref().and_then(ViolationReport::from_trace),
            };
            FailureReport {
                violation,
                run: failed.run_index + 1,
                seed: setup.get_run_seed(failed.run_index),
                operations,
                faults,
                needs_mutations: result.needs_mutations(),
            }
        });
        CampaignFields {
            model: if cluster.sharding.is_some() { "sharding" } else { "replica-set" },
            simulated_seconds: to_seconds(summary.simulated_micros),
            events: summary.events,
            threads: summary.threads,
            workload: cluster.workload.to_string(),
            consistency: (cluster.workload == Workload::ListAppend).then(|| cluster.isolation_level.to_string()),
            clients: cluster.clients,
            rate: setup.rate,
            duration_seconds: to_seconds(setup.duration_micros),
            read_preference: cluster.read_preference.mode.to_string(),
            faults: setup.faults.iter().map(ToString::to_string).collect(),
            elections: stats.elections,
            migrations: cluster.sharding.as_ref().map(|_| stats.migrations),
            rollbacks: stats.rollbacks,
            lost_writes: stats.lost_writes,
            operations: OperationCounts { ok: stats.ok, fail: stats.failed, info: stats.unknown },
            latency_seconds: Percentiles::from_histogram(&stats.latencies),
            unavailable_seconds: to_seconds(stats.unavailable),
            outages: stats.outages.len(),
            outage_seconds: Percentiles::from_histogram(&stats.outages),
            remote_traffic: cluster.spans_data_centres().then_some(stats.remote_traffic),
            unmutated: baseline.map(|stats| BaselineReport {
                elections: stats.elections,
                unavailable_seconds: to_seconds(stats.unavailable),
                outages: stats.outages.len(),
            }),
            unexercised_properties: result.list_unexercised_properties(),
            witness_runs: witness_runs.into_iter().collect(),
            model_summary: ModelSummary::from_cluster(cluster, &setup.hosts),
            violation,
            part: result.to_part(),
            result,
        }
    }

    /// Describes the workload, the faults and the statistics of the runs.
    fn describe_runs(&self) -> Vec<LabelledLine> {
        let (result, cluster) = (self.result, self.result.get_cluster());
        let runs = format!(
            "{} of {} from the seed {}: {} simulated seconds in {:.2} s on {}, {} times real time",
            format_count(result.summary.runs, "run", "runs"),
            DurationLiteral(result.setup.duration_micros),
            result.setup.seed,
            HumanCount(result.summary.simulated_micros / SECOND),
            result.summary.seconds,
            format_count(self.threads as u64, "thread", "threads"),
            HumanCount((self.simulated_seconds / result.summary.seconds) as u64),
        );
        let loss_cause = if cluster.sharding.is_some() { " by rollback" } else { "" };
        let mut counts =
            self.migrations.map(|count| format_count(count, "migration", "migrations")).into_iter().chain([
                format_count(self.elections, "election", "elections"),
                format_count(self.rollbacks, "rollback", "rollbacks"),
                format_count(self.lost_writes, "acknowledged write lost", "acknowledged writes lost") + loss_cause,
            ]);
        let [ok, fail, info] = [self.operations.ok, self.operations.fail, self.operations.info].map(HumanCount);
        let mut lines = vec![
            ("clients", describe_clients(cluster, self.rate)),
            ("faults", if self.faults.is_empty() { "none".into() } else { self.faults.join(", ") }),
            ("ran", runs),
            ("saw", counts.join(", ")),
            ("operations", format!("{ok} succeeded, {fail} failed, {info} of unknown outcome")),
        ];
        lines.extend(result.get_part_range().map(|(id, range)| {
            ("part", format!("{id}: runs {} to {}", HumanCount(range.start + 1), HumanCount(range.end)))
        }));
        lines.extend(self.latency_seconds.as_ref().map(|latency| ("latency", latency.format_in_unit("ms", 1e3))));
        lines.push(("unavailable", self.describe_outages()));
        lines.extend(self.remote_traffic.map(|Traffic { messages, entries, .. }| {
            let messages = format_count(messages, "message", "messages");
            (
                "traffic",
                format!(
                    "{messages} between data centres, with {}",
                    format_count(entries, "oplog entry", "oplog entries")
                ),
            )
        }));
        lines.extend(self.unmutated.as_ref().map(|baseline| {
            let percentage = 100.0 * baseline.unavailable_seconds / to_seconds(result.summary.stats.workload_duration);
            let elections = format_count(baseline.elections, "election", "elections");
            let outages = format_count(baseline.outages, "outage", "outages");
            (
                "unmutated",
                format!(
                    "the same runs have {elections}, and are unavailable {percentage:.1}% of the time, in {outages}"
                ),
            )
        }));
        lines
    }

    fn describe_outages(&self) -> String {
        let stats = &self.result.summary.stats;
        match &self.outage_seconds {
            Some(percentiles) => format!(
                "{:.1}% of the time, in {}: {}",
                100.0 * stats.unavailable as f64 / stats.workload_duration as f64,
                format_count(self.outages, "outage", "outages"),
                percentiles.format_in_unit("s", 1.0)
            ),
            None if self.result.get_cluster().settings.get_write_concern_options().is_acknowledged() => {
                "never for more than a second".into()
            }
            None => "not measured, because writes are unacknowledged".into(),
        }
    }

    /// Describes what a campaign with no failure has checked and reached.
    fn describe_coverage(&self) -> Vec<LabelledLine> {
        let cluster = self.result.get_cluster();
        let history = match cluster.workload {
            Workload::Causal => "causal consistency and convergence",
            Workload::Set => "that no element is lost, duplicated or unexpected",
            Workload::ListAppend => &format!("{}, with repeatable reads and no lost append", cluster.isolation_level),
            Workload::Register => "linearizability",
        };
        let invariants = if cluster.has_terms() { "the protocol's invariants at every step, " } else { "" };
        let convergence = if cluster.sharding.is_some() { " with an idle balancer and no orphans" } else { "" };
        let mut lines = vec![("checked", format!("{invariants}recovery after healing{convergence}, and {history}"))];
        lines.extend(describe_unexercised(&self.unexercised_properties));
        let unreached = self.result.count_witness_runs().into_iter().filter(|&(_, run_count)| run_count == 0);
        let names = unreached.map(|(name, _)| name).join(", ");
        lines.push(if names.is_empty() { ("reached", "every witness".into()) } else { ("not reached", names) });
        lines
    }

    /// Describes the size of the failing run, and whether it needs the mutations.
    fn describe_failure(&self) -> Vec<LabelledLine> {
        let Some((failed, failure)) = self.result.summary.failure.as_ref().zip(self.violation.as_ref()) else {
            return Vec::new();
        };
        let [original, shrunk] = failed.sizes.map(|(operations, faults)| {
            let faults = format_count(faults as u64, "fault", "faults");
            format!("{faults} and {}", format_count(operations as u64, "operation", "operations"))
        });
        let is_shrunk = original != shrunk && failed.untraced.is_none();
        let unmutated = failure.needs_mutations.map(|is_needed| {
            let outcome = if is_needed { "pass" } else { "also fail, so this run shows nothing about the mutations" };
            ("unmutated", format!("the same steps {outcome}"))
        });
        is_shrunk.then(|| ("shrunk", format!("from {original} to {shrunk}"))).into_iter().chain(unmutated).collect()
    }
}

/// Builds the view of `result`, beside any unmutated `baseline`. `get_last_run` can be slow, so it is called only if no run
/// failed and a file needs a trace.
pub fn build_fuzz_report<'a>(
    result: &'a CampaignResult,
    baseline: Option<&'a RunStats>,
    get_last_run: &'a dyn Fn() -> Option<&'a Trace>,
) -> CommandReport<'a> {
    let fields = CampaignFields::new(result, baseline);
    let failure =
        fields.violation.as_ref().zip(result.get_violated_property()).map(|(failure, property)| CampaignFailure {
            property,
            run_number: failure.run,
            seed: Some(failure.seed),
            trace: result.trace.as_ref().map(view_trace),
        });
    let summary = CampaignSummary {
        seed: result.setup.seed,
        runs: result.summary.runs,
        seconds: result.summary.seconds,
        witnesses: fields.witness_runs.iter().map(|(&name, &run_count)| (name, run_count > 0)).collect(),
        failure,
        reason: result.explain_incomplete_result(),
        description: fields.model_summary.describe_settings().chain(fields.describe_runs()).collect(),
        coverage: fields.describe_coverage(),
    };
    let mut report = CommandReport::from_campaign(fields.model, summary)
        .with_fields(move || CampaignFields::new(result, baseline))
        .with_sample_trace(|| get_last_run().map(view_trace));
    report.scope.extend(fields.describe_failure());
    let untraced = result.summary.failure.as_ref().and_then(|failed| failed.untraced.as_ref());
    report.notes.extend(untraced.map(|untraced| untraced.explanation.clone()));
    match result.summary.get_script() {
        Some(script) => report.with_script(|| TimedScript::parse(script).is_ok().then(|| script.into())),
        None => report,
    }
}
