//! `splitvote record`: records a history from a real MongoDB, and checks it.

use crate::args::clients::ClientOptions;
use crate::args::cluster::ClusterOptions;
use crate::args::servers::ServerOptions;
use crate::args::{build_fault_list_parser, build_variant_parser, limits, servers};
use crate::output::notation::get_history_notation;
use crate::report::analysis::AnalysisReport;
use crate::report::recording::{RecordingReport, RecordingSettings};
use anyhow::{Context, Result, anyhow, bail, ensure};
use splitvote_checker::cli::{
    LimitOptions, OutputFile, Printer, ReportOption, Status, emit_result, progress, resolve_seed,
};
use splitvote_histories::{self as histories, Consistency, Verdict, analyze};
use splitvote_live::{
    ELECTION_TIMEOUT, FAULTS, OPERATOR_ACTIONS, Recording, Schedule, Target, UriError, read_cluster_logs, scale_timing,
};
use splitvote_model::config::connection_string::ConnectionString;
use splitvote_model::replica_set::{LinearizableReadMode, Protocol, WriteConcern};
use splitvote_model::script::timed::DurationLiteral;
use splitvote_model::simulation::{Cluster, FaultKind, Workload};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// The minimum value of `--election-timeout`, in microseconds.
const MIN_ELECTION_TIMEOUT: u64 = 500_000;

#[derive(clap::Args)]
#[command(
    mut_arg("protocol", |option| option.hide(true)),
    mut_arg("linearizable_reads", |option| option.hide(true)),
    mut_arg("apply", |option| option.hide(true)),
    mut_arg("mutate", |option| option.hide(true)),
    after_help = "The time and memory limits apply to the analysis.

Examples:
  splitvote record
  splitvote record --workload set --write-concern 1 --faults partition --history lost.jsonl --report lost.html
  splitvote record --shards 2 --workload list-append
  splitvote record --uri 'mongodb://db1,db2,db3/?replicaSet=rs0' --workload list-append"
)]
pub struct Arguments {
    /// all, none, or some of: partition, crash, pause, step-down; and the operator actions reconfig, force-reconfig
    /// and resync, which all does not include [default: all, or none with --uri]
    #[arg(long, value_name = "LIST", value_parser = build_fault_list_parser([&FAULTS[..], &OPERATOR_ACTIONS].concat()))]
    faults: Option<std::vec::Vec<FaultKind>>,
    /// How long clients and faults last, before the replica set is healed
    #[arg(long, value_name = "TIME", default_value = "45s")]
    duration: DurationLiteral,
    /// The seed of the operations and of the faults [default: from the time of day]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Write the history here as it happens: EDN for .edn, else JSON lines
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// The consistency model to check, as for analyze [default for list-append: snapshot-isolation]
    #[arg(long, value_name = "LEVEL", value_parser = build_variant_parser::<Consistency>())]
    consistency: Option<Consistency>,
    /// Use this deployment, with no faults, in a temporary database that is then dropped
    #[arg(long, value_name = "URI", conflicts_with_all = ["mongod", "members", "config", "election_timeout", "shards"])]
    uri: Option<String>,
    /// Start a sharded cluster with this many such replica sets, and migrate its ranges; it needs mongos beside mongod
    #[arg(long, value_name = "N")]
    shards: Option<u8>,
    /// The number of routers of a sharded cluster
    #[arg(long, value_name = "N", default_value_t = 2, requires = "shards")]
    routers: u8,
    #[command(flatten)]
    servers: ServerOptions,
    #[command(flatten)]
    report: ReportOption,
    #[command(flatten)]
    cluster: ClusterOptions,
    /// The replica set's election timeout; heartbeats are five times as frequent [default: 2s, or that of --config]
    #[arg(long, value_name = "TIME")]
    election_timeout: Option<DurationLiteral>,
    /// The clients' workload; list-append runs transactions
    #[arg(long, default_value = "register", value_parser = build_variant_parser::<Workload>(), help_heading = "Clients")]
    workload: Workload,
    #[command(flatten)]
    clients: ClientOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let mut directory = servers::create_work_directory()?;
    let result = arguments.record_and_check(directory.path(), printer);
    let is_empty = directory.path().read_dir().is_ok_and(|mut files| files.next().is_none());
    let is_kept = !is_empty && result.as_ref().map_or(true, |&(_, is_kept)| is_kept);
    directory.disable_cleanup(is_kept);
    match result {
        Err(error) if is_kept => Err(servers::add_kept_directory(&error, directory.path())),
        result => result.map(|(status, _)| status),
    }
}

/// Adds the names of the command-line flags to `error`, if it is about the connection string.
fn add_uri_flags(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(UriError::Conflict { setting, .. }) => {
            let flag = if *setting == "retries" { "no-retries" } else { setting };
            anyhow!("--uri: {error}; make it agree with --{flag}")
        }
        Some(_) => error.context("--uri"),
        None => error,
    }
}

impl Arguments {
    /// Records and checks a history. Returns the exit status, and whether `directory` must be kept.
    fn record_and_check(&self, directory: &Path, printer: Printer) -> Result<(Status, bool)> {
        let (mut cluster, schedule) = (self.build_cluster()?, self.build_schedule()?);
        cluster.settings.has_default_write_concern = schedule.faults.contains(&FaultKind::Reconfig);
        let analysis_settings = self.build_analysis_settings(&cluster)?;
        let inputs: Vec<_> = self.cluster.config.iter().collect();
        let history_file = OutputFile::from_option("--history", self.history.as_ref(), &inputs, &[])?;
        let html_file = self.report.prepare_file(&inputs, &[&history_file])?;
        let path = self.history.clone().unwrap_or_else(|| directory.join("history.jsonl"));
        let parsed_uri = self.uri.as_deref().map(str::parse::<ConnectionString>).transpose().context("--uri")?;
        let redacted_uri = parsed_uri.as_ref().map(ToString::to_string);
        let (uri, program) = match &parsed_uri {
            Some(parsed) => (parsed.expose_secrets(), None),
            None => (String::new(), Some(self.servers.find_mongod()?)),
        };
        let target = program.as_ref().map_or(Target::Deployment(&uri), |program| Target::Local(program, directory));

        let interrupt = Default::default();
        servers::register_signal_flag(&interrupt, self.uri.is_some())?;
        let plan = schedule.generate_plan(&cluster);
        let recorded = progress::run_with_stages("starting", |on_progress| {
            let (cluster, plan, notation, interrupt) = (&cluster, &plan, get_history_notation(Some(&path)), &interrupt);
            Recording { cluster, plan, history: &path, notation, interrupt, on_progress }.run(target)
        })
        .map_err(add_uri_flags)?;
        let (started, history, options) =
            (Instant::now(), recorded.recorder.history(), self.limits.start_monitoring()?);
        servers::register_signal_flag(&options.interrupt, false)?;

        let limits = limits::add_deadline(started, &options, &limits::build_analysis_limits(&options));
        let mut report =
            options.run_in_pool(|| analyze(history, &histories::Settings { limits, ..analysis_settings }))?;
        recorded.adjust_report(&cluster, &mut report);
        let mut logs = if program.is_some() { read_cluster_logs(&cluster, directory)? } else { Vec::new() };
        logs.iter_mut().for_each(|logs| logs.annotate_report(history, None, &mut report));

        let (file, seconds, logs) = (path.display().to_string(), started.elapsed().as_secs_f64(), &logs[..]);
        // A report shows the logs of one replica set, so it shows a shard's only if they have a violation.
        let shown_logs = logs.iter().find(|logs| cluster.sharding.is_none() || !logs.violations.is_empty());
        let mut analysis = AnalysisReport::new(file, seconds, history, report, shown_logs);
        let should_keep =
            self.servers.keep || analysis.report.verdict != Verdict::Valid || !recorded.warnings.is_empty();
        let kept_directory = (should_keep && (!logs.is_empty() || self.history.is_none())).then_some(directory);
        if self.history.is_none() && kept_directory.is_none() {
            analysis.file = "recording".into();
        }
        let settings =
            RecordingSettings { cluster: &cluster, schedule: &schedule, redacted_uri: redacted_uri.as_deref() };
        let result = RecordingReport::new(analysis, &settings, &recorded, logs, kept_directory);
        Ok((emit_result(&result, html_file.as_ref(), printer)?, kept_directory.is_some()))
    }

    fn build_schedule(&self) -> Result<Schedule> {
        let faults = self.faults.clone().unwrap_or_else(|| if self.uri.is_some() { Vec::new() } else { FAULTS.into() });
        ensure!(self.uri.is_none() || faults.is_empty(), "--uri injects no fault, so --faults must be none");
        if let Some(action) = faults.iter().find(|kind| self.shards.is_some() && OPERATOR_ACTIONS.contains(kind)) {
            bail!("--faults {action} needs a single replica set, got --shards");
        }
        Ok(Schedule { faults, duration: self.duration.0, rate: self.clients.rate, seed: resolve_seed(self.seed) })
    }

    fn build_cluster(&self) -> Result<Cluster> {
        let (settings, config) = self.cluster.build_settings()?;
        ensure!(
            (settings.protocol, settings.linearizable_reads) == (Protocol::Pv1, LinearizableReadMode::NoOp)
                && settings.applies_speculatively()
                && settings.mutations.is_empty(),
            "a real server has no --protocol, --apply, --linearizable-reads or --mutate; those are for check and fuzz"
        );
        ensure!(
            settings.get_write_concern_options().is_acknowledged(),
            "the driver cannot send --write-concern 0; fuzz models it"
        );
        let timeout = self.election_timeout.map(|DurationLiteral(time)| time).or(self
            .cluster
            .config
            .is_none()
            .then_some(ELECTION_TIMEOUT));
        let timing = timeout.into_iter().fold(config.timing, scale_timing);
        let defaults = Cluster::new(settings).with_workload(self.workload);
        let mut cluster =
            self.clients.apply_to_cluster(Cluster { member_options: config.member_options, timing, ..defaults });
        if let Some(shards) = self.shards {
            cluster = cluster.with_sharding(shards.into(), self.routers.into());
        }
        if let Some(timeout) = &self.election_timeout {
            let min_timeout = DurationLiteral(MIN_ELECTION_TIMEOUT);
            ensure!(timeout.0 >= min_timeout.0, "--election-timeout must be at least {min_timeout}, got {timeout}");
        }
        // The member count of an existing deployment is unknown, so a numeric write concern cannot be validated.
        let mut checked = cluster.clone();
        self.uri.iter().for_each(|_| checked.settings.write_concern = WriteConcern::Majority);
        checked
            .validate_cluster()
            .and_then(|()| checked.validate_run(self.duration.0, self.clients.rate))
            .map_err(|error| anyhow!(error))?;
        Ok(cluster)
    }

    /// Builds the settings of the analysis. It runs before the recording, to reject a consistency model that does not fit
    /// the workload.
    fn build_analysis_settings(&self, cluster: &Cluster) -> Result<histories::Settings> {
        let mut settings = cluster.get_analysis_settings();
        settings.consistency = self.consistency.or(settings.consistency);
        let repeats_values = self.workload == Workload::Register && self.consistency == Some(Consistency::Causal);
        ensure!(
            !repeats_values,
            "--consistency causal requires --workload causal, which writes no value twice, got --workload register"
        );
        analyze(histories::Recorder::new(histories::Notation::Json).history(), &settings)?;
        Ok(settings)
    }
}
