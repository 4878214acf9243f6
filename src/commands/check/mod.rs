//! `splitvote check`: runs one search or a sequence of searches, and reports the result.

mod raft_mongo;
mod raft_reconfig;
mod replica_set;
mod sharding;
mod transactions;

use crate::args::search::SearchOptions;
use crate::report::bounds::{describe_bounds, format_table_header, format_table_row};
use crate::report::check::build_check_report;
use crate::report::model_summary::ModelSummary;
use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use splitvote_checker::cli::{CommandReport, Printer, Program, SearchJob, Status};
use splitvote_checker::{CheckpointError, Options};
use splitvote_model::Engine;
use splitvote_model::check::Check;
use splitvote_model::mutation::Mutation;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Model {
    /// MongoDB's replication protocol, as message-passing actors
    #[command(
        after_help = "Without bound options, a fixed sequence of searches runs, each with its own default bounds.\n\nExamples:
  splitvote check replica-set
  splitvote check replica-set --config rs.json --write-concern 1 --save lost-write.txt
  splitvote check replica-set --with reconfig --members PSAN
  splitvote check replica-set --liveness
  splitvote check replica-set --members 5 --terms 2 --entries 1 --mutate update-position-without-term"
    )]
    ReplicaSet(replica_set::Arguments),
    /// Routing and range migrations, on single-node shards
    #[command(
        after_help = "Without bound options, a fixed sequence of searches runs, each with its own default bounds.\n\nExamples:
  splitvote check sharding
  splitvote check sharding --mutate no-recovery-fence --save fence.txt
  splitvote check sharding --shards 4 --keys 2 --migrations 2"
    )]
    Sharding(sharding::Arguments),
    /// Transactions and their commit protocols, on single-node shards
    #[command(
        after_help = "Without bound options, a fixed sequence of searches runs, each with its own default bounds.\n\nExamples:
  splitvote check transactions
  splitvote check transactions --mutate no-prepare-conflict --save fractured.txt
  splitvote check transactions --shards 1 --keys 1 --transactions 3"
    )]
    Transactions(transactions::Arguments),
    /// The abstraction that MongoDB checks with TLC, with exactly its states
    #[command(after_help = "Example:\n  splitvote check raft-mongo --members 5 --terms 3 --entries 2")]
    RaftMongo(raft_mongo::Arguments),
    /// The abstraction of logless reconfiguration, MongoRaftReconfig, with exactly its states
    #[command(after_help = "Examples:
  splitvote check raft-reconfig --members 4 --terms 4 --entries 0 --versions 4
  splitvote check raft-reconfig --mutate no-oplog-commitment")]
    RaftReconfig(raft_reconfig::Arguments),
}

pub fn run(model: Model, printer: Printer) -> Result<Status> {
    match model {
        Model::ReplicaSet(arguments) => replica_set::run(&arguments, printer),
        Model::Sharding(arguments) => sharding::run(&arguments, printer),
        Model::Transactions(arguments) => transactions::run(&arguments, printer),
        Model::RaftMongo(arguments) => raft_mongo::run(&arguments, printer),
        Model::RaftReconfig(arguments) => raft_reconfig::run(&arguments, printer),
    }
}

/// Builds a parser for the names of `mutations`.
fn build_mutation_parser(mutations: &[Mutation]) -> impl TypedValueParser<Value = Mutation> + use<> {
    PossibleValuesParser::new(mutations.iter().map(<&str>::from)).try_map(|name| name.parse::<Mutation>())
}

/// Runs `check` of `model`, or serves the Explorer for it. No output file may overwrite `input`.
fn run_check(
    model: &'static str,
    summary: &ModelSummary,
    check: Check,
    input: Option<&Path>,
    search: &SearchOptions,
    printer: Printer,
) -> Result<Status> {
    if let Some(port) = search.explore {
        return serve_explorer(&check, port, printer);
    }
    let inputs = input.map(PathBuf::from);
    let program = Program { name: "splitvote", printer, history: None, inputs: inputs.as_slice() };
    program.run_check(&mut BuiltInSearch { model, summary, check, engine: search.engine }, &search.common)
}

/// The searches of a built-in model.
struct BuiltInSearch<'a> {
    model: &'static str,
    summary: &'a ModelSummary,
    check: Check,
    engine: Engine,
}

impl SearchJob for BuiltInSearch<'_> {
    fn prepare_options(&self, options: &mut Options) -> Result<()> {
        ensure!(
            options.max_depth.is_none() && options.checkpoint.is_none() || self.engine == Engine::Splitvote,
            "--engine stateright supports neither --max-depth nor --checkpoint"
        );
        Ok(())
    }

    fn describe_next_search(&self) -> Option<String> {
        self.check.get_next_bounds().map(|bounds| describe_bounds(&bounds))
    }

    fn run_next_search(&mut self, options: &Options) -> Option<&CheckpointError> {
        self.check.run_next_search(options)?.outcome.checkpoint_error.as_ref()
    }

    /// A sequence of searches prints a table with a row for each.
    fn describe_progress(&self) -> Option<String> {
        let text = match (self.check.get_results().last(), self.check.get_next_bounds()) {
            (None, bounds) => format_table_header(&self.summary.description, &bounds?),
            (Some(result), Some(_)) => format_table_row(result),
            (Some(result), None) => format_table_row(result) + "\n",
        };
        (self.check.count_searches() > 1).then_some(text)
    }

    fn build_report(&self, options: &Options) -> CommandReport<'_> {
        build_check_report(self.model, self.summary, &self.check, options.thread_count())
    }
}

/// Serves the Explorer until the user ends the program.
fn serve_explorer(check: &Check, port: u16, printer: Printer) -> Result<Status> {
    let print_address = |address| {
        let _ = printer.print_text(&format!("Stateright's Explorer is at http://{address}/. Ctrl-C ends it."));
        let _ = printer.print_json(|| json!({ "explorer": format!("http://{address}/") }));
    };
    check.serve_explorer(port, &print_address).with_context(|| format!("--explore: cannot listen on port {port}"))?;
    Ok(Status::Valid)
}
