//! The `splitvote` command line. Only this package prints.

mod args;
mod commands;
mod output;
mod report;

use crate::output::early_stop;
use crate::output::errors;
use clap::{CommandFactory, Parser, Subcommand};
use splitvote_checker::cli::{Printer, Status};
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: output::allocator::ExitOnFailure = output::allocator::ExitOnFailure;

/// Can this replicated system lose an acknowledged write or serve a stale read?
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 valid or done, 1 a violation, 2 bad usage or input, 3 unknown.

Examples:
  splitvote check replica-set --write-concern 1
  splitvote fuzz replica-set --read-concern majority --history stale.edn
  splitvote analyze stale.edn"
)]
struct Cli {
    /// Print one JSON object per line instead of text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Explore every behaviour of a small cluster
    #[command(subcommand, after_help = "Example:\n  splitvote check replica-set --write-concern 1")]
    Check(Box<commands::check::Model>),
    /// Run a realistic cluster under random faults, and shrink what fails
    #[command(subcommand, after_help = "Example:\n  splitvote fuzz replica-set --workload set --write-concern 1")]
    Fuzz(Box<commands::fuzz::Model>),
    /// Merge the partial results of a fuzzing campaign
    Merge(commands::merge::Arguments),
    /// Check recorded histories: linearizability, lost writes, transactions and causal sessions
    #[command(
        after_help = "The time limit is for each file, and 5m by default.\n\nExamples:\n  splitvote analyze store/my-test/latest\n  splitvote analyze history.jsonl --logs /var/log/mongodb"
    )]
    Analyze(Box<commands::analyze::Arguments>),
    /// Record a history from a real MongoDB under faults, and check it
    #[cfg(feature = "record")]
    Record(Box<commands::record::Arguments>),
    /// Run a matrix of settings on the model and on a real MongoDB, and compare them
    #[cfg(feature = "record")]
    Conform(commands::conform::Arguments),
    /// Report which anomalies a replica set's settings allow, or whether a reconfig is safe, without connecting to it
    #[command(
        after_help = "Example:\n  splitvote audit --config rs.json --uri 'mongodb://db/?w=1&readPreference=secondary'"
    )]
    Audit(commands::audit::Arguments),
    /// Evaluate shard keys offline: query targeting, key comparison and the balancer
    #[command(
        subcommand,
        after_help = "Example:\n  splitvote shard key --key '{customerId: 1}' --key '{createdAt: 1}'"
    )]
    Shard(Box<commands::shard::ShardCommand>),
    /// Replay saved scripts
    #[command(
        after_help = "Example:\n  splitvote check replica-set --write-concern 1 --save lost.txt\n  splitvote run lost.txt"
    )]
    Run(commands::run::Arguments),
    /// List the built-in scenario scripts, or print one
    #[command(after_help = "Example:\n  splitvote scenarios figure-2")]
    Scenarios(commands::scenarios::Arguments),
    /// List the protocol rules that --mutate can disable
    #[command(after_help = "Example:\n  splitvote mutations sharding")]
    Mutations(commands::mutations::Arguments),
    /// Print a shell completion script
    Completions(commands::completions::Arguments),
}

fn main() -> ExitCode {
    splitvote_checker::configure_allocator();
    let cli: Cli = args::redaction::parse_arguments().unwrap_or_else(|error| {
        let json = error.use_stderr() && std::env::args_os().any(|argument| argument == "--json");
        let message = error.to_string();
        Printer { json }
            .print_json_error(message.lines().next().unwrap_or_default().trim_start_matches("error: "), (None, None));
        error.exit()
    });
    let printer = Printer { json: cli.json };
    early_stop::prepare_for_allocation_failure(printer, None, Status::Unknown);
    let result = match cli.command {
        Command::Check(model) => commands::check::run(*model, printer),
        Command::Analyze(arguments) => commands::analyze::run(&arguments, printer),
        #[cfg(feature = "record")]
        Command::Record(arguments) => commands::record::run(&arguments, printer),
        #[cfg(feature = "record")]
        Command::Conform(arguments) => commands::conform::run(&arguments, printer),
        Command::Audit(arguments) => commands::audit::run(&arguments, printer),
        Command::Fuzz(model) => commands::fuzz::run(*model, printer),
        Command::Merge(arguments) => commands::merge::run(&arguments, printer),
        Command::Completions(arguments) => commands::completions::run(&arguments, Cli::command(), printer),
        Command::Run(arguments) => commands::run::run(&arguments, printer),
        Command::Scenarios(arguments) => commands::scenarios::run(&arguments, printer),
        Command::Shard(tool) => commands::shard::run(*tool, printer),
        Command::Mutations(arguments) => commands::mutations::run(&arguments, printer),
    };
    result.unwrap_or_else(|error| errors::report_file_error(&error, None, printer)).into()
}
