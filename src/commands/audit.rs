//! `splitvote audit`: finds the anomalies that an operator's settings, or a change of them, allow.

use crate::args::limits;
use crate::output::early_stop;
use crate::report::audit::change::ChangeResult;
use crate::report::audit::{AuditContext, AuditResult};
use anyhow::{Context, Result, ensure};
use splitvote_checker::cli::{
    LimitOptions, OutputFile, Printer, ReportOption, Status, emit_result, input_file, progress,
};
use splitvote_model::audit::{
    Auditor, ChangeLosses, ClientSettings, ConcernSource, Concerns, ConfigChange, OperatorAction,
};
use splitvote_model::config::ReplicaSetConfig;
use splitvote_model::simulation::{AnomalyClass, Cluster};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;
use strum::VariantArray;

#[derive(clap::Args)]
pub struct Arguments {
    /// The replica set's rs.conf(), as JSON or as mongosh prints it
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Audit the change to this config instead: whether it is accepted and safe, and which safe steps make it
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
    /// The change has force: true
    #[arg(long, requires = "to")]
    force: bool,
    /// The member that receives the change [default: the first of the highest priority]
    #[arg(long, value_name = "HOST", requires = "to")]
    primary: Option<String>,
    /// Treat only this tag's values as failure domains; repeatable [default: every tag]
    #[arg(long, value_name = "TAG", conflicts_with = "to")]
    failure_domain: Vec<String>,
    /// The application's connection string; only its options are read [default: no options]
    #[arg(long)]
    uri: Option<String>,
    /// The reply of db.adminCommand({getDefaultRWConcern: 1}) [default: the server's implicit defaults]
    #[arg(long, value_name = "FILE")]
    default_concern: Option<PathBuf>,
    /// Write each counterexample into this directory, as a script for `splitvote run`
    #[arg(long, value_name = "DIRECTORY")]
    save: Option<PathBuf>,
    /// The number of fuzzer runs for each anomaly [default: 400, and fewer with over three members]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// The seed of all runs
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    report: ReportOption,
    #[command(flatten)]
    limits: LimitOptions,
}

/// The parsed inputs of an audit.
struct Inputs {
    config: ReplicaSetConfig,
    defaults: Concerns,
    clients: ClientSettings,
    cluster: Cluster,
    concern_sources: [ConcernSource; 2],
}

/// The subdirectory of `--save` for the counterexamples of operator actions, which are not anomalies of the settings.
const OPERATOR_DIRECTORY: &str = "operator-actions";

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let (mut options, started) = (arguments.limits.start_monitoring()?, Instant::now());
    let paths = [Some(arguments.config.clone()), arguments.default_concern.clone(), arguments.to.clone()];
    let read_texts = move || {
        let [config, defaults, new_config] =
            paths.map(|path| path.map(|path| input_file::read_text(&path)).transpose());
        anyhow::Ok([config?, defaults?, new_config?])
    };
    let [config_text, defaults_text, new_config_text] = match limits::wait_for_input(&options, read_texts)? {
        Ok(texts) => texts,
        Err(stop) => {
            printer.print_preformatted(&early_stop::render_early_stop(printer, None, stop))?;
            return Ok(Status::Unknown);
        }
    };
    options.time_limit = options.time_limit.map(|limit| limit.saturating_sub(started.elapsed()));
    let inputs = arguments.parse_inputs(&config_text.unwrap_or_default(), defaults_text.as_deref())?;
    let history_limits = limits::build_analysis_limits(&options);
    let mut auditor = Auditor::new(arguments.seed, arguments.runs, options, history_limits);
    auditor.failure_domain_tags.clone_from(&arguments.failure_domain);
    match arguments.to.as_deref().zip(new_config_text) {
        None => audit_settings(arguments, &inputs, &auditor, printer),
        Some((path, text)) => audit_change(arguments, &inputs, (path, &text), &auditor, printer),
    }
}

impl Arguments {
    fn parse_inputs(&self, config_text: &str, defaults_text: Option<&str>) -> Result<Inputs> {
        let config = ReplicaSetConfig::parse(config_text).with_context(|| self.config.display().to_string())?;
        let defaults = self.default_concern.as_ref().zip(defaults_text);
        let defaults =
            defaults.map(|(path, text)| Concerns::parse_defaults(text).with_context(|| path.display().to_string()));
        let defaults = defaults.transpose()?.unwrap_or_default();
        let clients =
            self.uri.as_deref().map(str::parse::<ClientSettings>).transpose().context("--uri")?.unwrap_or_default();
        let (cluster, concern_sources) = clients.build_cluster(&config, &defaults)?;
        for tag in &self.failure_domain {
            let is_known = config.member_options.iter().any(|options| options.tags.contains_key(tag));
            ensure!(is_known, "--failure-domain must be the name of a member's tag, got {tag:?}");
        }
        Ok(Inputs { config, defaults, clients, cluster, concern_sources })
    }

    fn list_input_paths(&self) -> Vec<&PathBuf> {
        [&self.config].into_iter().chain(&self.default_concern).chain(&self.to).collect()
    }

    /// Returns the file for the counterexample `name` in `subdirectory` of `--save`, if that option is given.
    fn prepare_script_file(&self, subdirectory: Option<&str>, name: &str) -> Result<Option<OutputFile>> {
        let Some(mut directory) = self.save.clone() else { return Ok(None) };
        directory.extend(subdirectory);
        std::fs::create_dir_all(&directory)
            .with_context(|| format!("--save {}: cannot create the directory", directory.display()))?;
        OutputFile::from_option("--save", Some(directory.join(format!("{name}.txt"))), &self.list_input_paths(), &[])
    }
}

fn audit_settings(arguments: &Arguments, inputs: &Inputs, auditor: &Auditor, printer: Printer) -> Result<Status> {
    let anomalies = AnomalyClass::VARIANTS.iter().map(|class| (None, class.to_string()));
    let actions = OperatorAction::VARIANTS.iter().map(|kind| (Some(OPERATOR_DIRECTORY), kind.to_string()));
    let mut script_files = HashMap::new();
    for (subdirectory, name) in anomalies.chain(actions) {
        script_files.extend(arguments.prepare_script_file(subdirectory, &name)?.map(|file| (name, file)));
    }
    let html_file = arguments.report.prepare_file(&arguments.list_input_paths(), &[])?;
    let report = progress::run_with_stages("auditing", |set_stage| {
        auditor.audit_cluster(&inputs.cluster, &|stage| set_stage(&stage.to_string()))
    });

    let mut saved_scripts = Vec::new();
    for (name, counterexample) in report.iter_counterexamples() {
        if let Some(file) = script_files.get(&name) {
            file.write(&counterexample.script)?;
            saved_scripts.push((name, file.path()));
        }
    }
    let context = AuditContext {
        cluster: &inputs.cluster,
        hosts: &inputs.config.hosts,
        concern_sources: inputs.concern_sources,
        has_server_defaults: arguments.default_concern.is_some(),
        saved_scripts,
    };
    emit_result(&AuditResult::new(&report, context), html_file.as_ref(), printer)
}

/// Audits the change to the config in `text`, which was read from `path`.
fn audit_change(
    arguments: &Arguments,
    Inputs { config, defaults, clients, cluster, .. }: &Inputs,
    (path, text): (&Path, &str),
    auditor: &Auditor,
    printer: Printer,
) -> Result<Status> {
    let get_file_name = || path.display().to_string();
    let mut change = ConfigChange::new(config.clone(), text, arguments.force, defaults).with_context(get_file_name)?;
    arguments.primary.iter().try_for_each(|host| change.set_recipient(host)).context("--primary")?;
    let accepted_config = change.get_new_config().filter(|_| change.check_acceptance().is_ok());
    let new_cluster =
        accepted_config.map(|new| clients.build_cluster(new, defaults)).transpose().with_context(get_file_name)?;
    let script_file = arguments.prepare_script_file(None, "lost-write")?;
    let html_file = arguments.report.prepare_file(&arguments.list_input_paths(), &[])?;
    let report = progress::run_with_stages("auditing", |set_stage| {
        let new_cluster = new_cluster.as_ref().map(|(cluster, _)| cluster);
        auditor.audit_change(&change, cluster, new_cluster, &|stage| set_stage(&stage.to_string()))
    });
    let saved = script_file.as_ref().zip(report.outcome.as_ref().ok().and_then(ChangeLosses::get_counterexample));
    saved.iter().try_for_each(|(file, counterexample)| file.write(&counterexample.script))?;
    let saved_script = saved.map(|(file, _)| file.path());
    let result = ChangeResult::new(&report, &change, (config, &cluster.settings), arguments.seed, saved_script);
    emit_result(&result, html_file.as_ref(), printer)
}
