//! `splitvote check transactions`.

use super::run_check;
use crate::args::build_variant_parser;
use crate::args::search::SearchOptions;
use crate::report::model_summary::ModelSummary;
use anyhow::Result;
use splitvote_checker::cli::{Printer, Status};
use splitvote_model::check::Check;
use splitvote_model::mutation::Mutation;
use splitvote_model::replica_set::ReadConcern;
use splitvote_model::transactions::TransactionWitness;
use splitvote_model::transactions::search::{Bounds, Layout, Property, Question, build_default_searches};

#[derive(clap::Args)]
#[command(mut_arg("no_symmetry", |option| option.hide(true)))]
pub struct Arguments {
    #[command(flatten)]
    bounds: Option<BoundOptions>,
    /// The transactions' read concern: snapshot, majority or local
    #[arg(long, value_name = "LEVEL", default_value = "snapshot", hide_possible_values = true, value_parser = build_variant_parser::<ReadConcern>())]
    read_concern: ReadConcern,
    /// Disable a protocol rule; repeatable. `splitvote mutations transactions` lists them
    #[arg(long, value_name = "NAME", value_delimiter = ',', hide_possible_values = true, value_parser = build_variant_parser::<Mutation>())]
    mutate: Vec<Mutation>,
    /// Check only this property; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = build_variant_parser::<Property>())]
    property: Vec<Property>,
    /// Stop at this witness, and print a shortest trace to it
    #[arg(long, value_name = "NAME", value_parser = build_variant_parser::<TransactionWitness>())]
    witness: Option<TransactionWitness>,
    #[command(flatten)]
    search: SearchOptions,
}

#[derive(clap::Args, Default)]
struct BoundOptions {
    /// The number of shards [default with other bounds: 2]
    #[arg(long, value_name = "N")]
    shards: Option<u8>,
    /// The number of lists, which are assigned to the shards round-robin [default with other bounds: 2]
    #[arg(long, value_name = "N")]
    keys: Option<u8>,
    /// The number of transactions, each with its own router [default with other bounds: 2]
    #[arg(long, value_name = "N")]
    transactions: Option<u8>,
    /// The maximum number of reads and appends in a transaction [default with other bounds: 2]
    #[arg(long, value_name = "N")]
    statements: Option<u8>,
    /// The number of cluster times at which a transaction can begin [default with other bounds: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    start_times: Option<u8>,
    /// The maximum number of messages that are delayed at once [default with other bounds: 0]
    #[arg(long, value_name = "K")]
    delayed: Option<u8>,
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let Arguments { read_concern, ref search, .. } = *arguments;
    let layout = Layout { read_concern, mutations: arguments.mutate.iter().copied().collect(), ..Layout::default() };
    let summary = ModelSummary::from_transactions(&layout);
    let questions = match &arguments.bounds {
        Some(given) => vec![given.build_search(layout)],
        None if search.explore.is_some() => vec![BoundOptions::default().build_search(layout)],
        None => build_default_searches(&layout),
    };
    let check = Check::from_transactions(questions, &search.build_request(&arguments.property, arguments.witness))?;
    run_check("transactions", &summary, check, None, search, printer)
}

impl BoundOptions {
    /// Builds a search of these bounds, with the other settings of `layout`.
    fn build_search(&self, layout: Layout) -> Question {
        let bounds = Bounds {
            statements: self.statements.unwrap_or(2),
            max_start_time: (self.start_times.unwrap_or(3) - 1).into(),
            delayed: self.delayed.unwrap_or(0).into(),
        };
        let (shards, keys) = (self.shards.map_or(layout.shards, usize::from), self.keys.unwrap_or(layout.keys));
        let transactions = self.transactions.map_or(layout.transactions, usize::from);
        Question::new(Layout { shards, keys, transactions, ..layout }, bounds)
    }
}
