//! The commands `check`, `fuzz` and `run` of a program that checks one protocol.

use super::jobs::Program;
use super::model_arguments::{find_reserved_option, list_given_arguments, parse_arguments};
use super::options::{CampaignOptions, CheckOptions, LimitOptions, ReportOption};
use super::output::printer::Printer;
use super::output::status::Status;
use super::protocol_jobs::{ProtocolCampaign, ProtocolReplay, ProtocolSearch};
use crate::fuzz::{FaultKind, Nemesis};
use crate::panics;
use crate::protocol::Protocol;
use crate::trace::NoCommand;
use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use itertools::Itertools;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// Check, fuzz or replay this protocol
#[derive(Parser)]
#[command(after_help = "Exit status: 0 valid, 1 a violation, 2 bad usage or input, 3 unknown.")]
struct Cli {
    /// Print one JSON object instead of text
    #[arg(long, global = true)]
    json: bool,
    /// Check only this property; repeatable
    #[arg(long, global = true, value_name = "NAME")]
    property: Vec<String>,
    /// Write the clients' history in the trace as JSON lines
    #[arg(long, global = true, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Explore every behaviour within the bounds
    Check {
        /// For actors, the number of messages that may be delayed at once [default: the protocol's, or 0 and then 1]
        #[arg(long, value_name = "N")]
        delayed: Option<usize>,
        #[command(flatten)]
        options: CheckOptions,
    },
    /// Run random behaviours, and shrink the first that fails
    Fuzz(FuzzArguments),
    /// Replay a saved script
    Run(RunArguments),
}

#[derive(Args)]
struct FuzzArguments {
    #[command(flatten)]
    campaign: CampaignOptions,
    /// For actors, the simulated time of each run, such as 5m [default: 30 of the protocol's timeouts]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// For actors: none, or some of partition, crash, pause, loss, delay, clock [default: the protocol's]
    #[arg(long, value_name = "LIST", value_parser = parse_fault_kinds)]
    faults: Option<std::vec::Vec<FaultKind<NoCommand>>>,
    /// For a model, the number of steps of each random walk [default: 200]
    #[arg(long, value_name = "N", conflicts_with_all = ["duration", "faults"])]
    max_depth: Option<usize>,
    /// Write a failure as a script for the run command
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOption,
    #[command(flatten)]
    limits: LimitOptions,
}

#[derive(Args)]
struct RunArguments {
    /// A script, as --save writes it. It has the model's options, unless some are given here
    #[arg(value_name = "FILE")]
    script_file: PathBuf,
    /// Use the defaults of the model's options instead of the script's
    #[arg(long)]
    ignore_saved_options: bool,
    #[command(flatten)]
    report: ReportOption,
    #[command(flatten)]
    limits: LimitOptions,
}

fn parse_fault_kinds(list: &str) -> Result<Vec<FaultKind<NoCommand>>> {
    let nemesis = Nemesis::new(0);
    let parse_kind = |name: &str| {
        let kinds = nemesis.get_fault_kinds();
        let kind = kinds.iter().find(|&kind| <&str>::from(kind) == name.trim()).copied();
        kind.ok_or_else(|| {
            anyhow!("expected none, or a list of {}; got {name:?}", kinds.iter().map(<&str>::from).join(", "))
        })
    };
    list.split(',').filter(|_| list != "none").map(parse_kind).collect()
}

/// Runs the command line of the protocol that `build_protocol` returns, and returns the process's exit code.
///
/// `A` is a [`clap::Args`] struct with the model's own options, or `()` if it has none. A saved script records them.
pub fn main<A: Args, P: Protocol>(build_protocol: impl FnOnce(A) -> P) -> ExitCode {
    crate::configure_allocator();
    if let Some(name) = find_reserved_option::<A>(&Cli::command()) {
        return Status::report_error(format_args!(
            "the model's option {name} has the name of a built-in option; rename it"
        ))
        .into();
    }
    let mut command = Cli::command().mut_subcommands(|subcommand| {
        let (about, is_replay) = (subcommand.get_about().cloned().unwrap_or_default(), subcommand.get_name() == "run");
        let subcommand = A::augment_args(subcommand.next_help_heading("Model")).about(about).long_about(None);
        // A script has the options that the model requires.
        subcommand.mut_args(
            |option| if is_replay && option.get_id() != "script_file" { option.required(false) } else { option },
        )
    });
    let matches = command.get_matches_mut();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let arguments = list_given_arguments::<A>(matches.subcommand().expect("a subcommand is required").1);
    let (program, printer) = (command.get_bin_name().unwrap_or("protocol"), Printer { json: cli.json });
    let result = panics::catch_panic(|| run_command(&cli, (program, arguments), build_protocol));
    let status = result
        .context("a panic outside any step, such as in the model's initial state")
        .flatten()
        .unwrap_or_else(|error| printer.report_error(&format!("{error:#}"), (None, None)));
    status.into()
}

fn select_properties<P: Protocol>(mut protocol: P, names: &[String]) -> Result<P> {
    let known = protocol.list_properties().into_iter().map(|(name, _)| name).collect_vec();
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("--property must be one of {known:?}, got {name:?}");
    }
    protocol.retain_properties(&|name| names.is_empty() || names.iter().any(|selected| selected == name));
    Ok(protocol)
}

fn run_command<A: Args, P: Protocol>(
    cli: &Cli,
    (program, arguments): (&str, Vec<String>),
    build_protocol: impl FnOnce(A) -> P,
) -> Result<Status> {
    let build_protocol =
        |arguments: &[String]| select_properties(build_protocol(parse_arguments(arguments)?), &cli.property);
    let (title, printer) = (program, Printer { json: cli.json });
    let program = Program { name: title, printer, history: cli.history.as_deref(), inputs: &[] };
    let arguments = &arguments[..];
    match &cli.command {
        Command::Check { delayed, options } => {
            let mut protocol = build_protocol(arguments)?;
            delayed.map(|messages| protocol.set_delay_bound(messages)).transpose().context("--delayed")?;
            let settings = format!("{:?} {delayed:?}", cli.property);
            program.run_check(&mut ProtocolSearch { title, protocol, arguments, settings, outcome: None }, options)
        }
        Command::Fuzz(fuzz) => {
            let job = ProtocolCampaign {
                title,
                protocol: build_protocol(arguments)?,
                arguments,
                duration: fuzz.duration,
                fault_kinds: fuzz.faults.clone(),
                max_depth: fuzz.max_depth,
            };
            program.run_fuzz(job, (&fuzz.campaign, &fuzz.limits), (fuzz.save.as_deref(), &fuzz.report))
        }
        Command::Run(run) => {
            let mut job = ProtocolReplay {
                build_protocol: Some(build_protocol),
                arguments: Some(arguments).filter(|given| !given.is_empty() || run.ignore_saved_options),
                options: run.limits.start_monitoring()?,
            };
            program.run_scripts(&mut job, std::slice::from_ref(&run.script_file), &run.report)
        }
    }
}
