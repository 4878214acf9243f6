//! `splitvote conform`: compares the model with a real server.

use crate::args::servers;
use crate::args::servers::ServerOptions;
use crate::report::conformance::ConformanceReport;
use anyhow::Result;
use splitvote_checker::cli::{Printer, Status, emit_result, progress, resolve_seed};
use splitvote_histories::Verdict;
use splitvote_live::conformance::{ConformanceRunner, build_config_matrix};

#[derive(clap::Args)]
#[command(
    after_help = "It takes about twenty minutes. Exit status 1 means that the server showed an anomaly that the model did not.

Examples:
  splitvote conform
  splitvote conform --rows 6,11 --failovers 0"
)]
pub struct Arguments {
    /// The rows of the matrix to run, counted from 1, or 0 for none [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(u64).range(..=build_config_matrix().len() as u64))]
    rows: Vec<u64>,
    /// How many real failovers of each kind to measure
    #[arg(long, value_name = "N", default_value_t = 4)]
    failovers: u8,
    /// How many generated reconfigs to send to both the server and the audit [default: 100, or 0 with --rows]
    #[arg(long, value_name = "N")]
    reconfigs: Option<u16>,
    /// How many real replica sets run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=32))]
    jobs: u8,
    /// The seed of the operations and of the model's runs [default: from the time of day]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    servers: ServerOptions,
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let (program, interrupt, mut directory) =
        (arguments.servers.find_mongod()?, Default::default(), servers::create_work_directory()?);
    servers::register_signal_flag(&interrupt, false)?;
    let reconfig_count = arguments.reconfigs.unwrap_or(if arguments.rows.is_empty() { 100 } else { 0 }).into();
    let runner = ConformanceRunner {
        program: &program,
        reconfig_count,
        seed: resolve_seed(arguments.seed),
        interrupt: &interrupt,
    };
    let result = progress::run_with_stages("starting", |on_progress| {
        runner.run_comparison(
            &arguments.rows,
            arguments.failovers.into(),
            arguments.jobs.into(),
            directory.path(),
            on_progress,
        )
    });
    let is_kept = arguments.servers.keep || !result.as_ref().is_ok_and(|result| result.get_verdict() == Verdict::Valid);
    directory.disable_cleanup(is_kept);
    let result = result.map_err(|error| servers::add_kept_directory(&error, directory.path()))?;
    emit_result(&ConformanceReport::new(&runner, &result, is_kept.then(|| directory.path())), None, printer)
}
