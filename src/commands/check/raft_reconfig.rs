//! `splitvote check raft-reconfig`.

use super::{build_mutation_parser, run_check};
use crate::args::build_variant_parser;
use crate::args::search::SearchOptions;
use crate::report::model_summary::ModelSummary;
use anyhow::Result;
use splitvote_checker::cli::{Printer, Status};
use splitvote_model::check::Check;
use splitvote_model::mutation::Mutation;
use splitvote_model::specs::raft_reconfig::{MUTATIONS, Property, Question, Witness};

#[derive(clap::Args)]
pub struct Arguments {
    /// The number of members, up to 7
    #[arg(long, value_name = "N", default_value_t = 3)]
    members: u32,
    /// The highest term, up to 7
    #[arg(long, value_name = "N", default_value_t = 3)]
    terms: u32,
    /// The maximum log length, from 0 to 4
    #[arg(long, value_name = "N", default_value_t = 2)]
    entries: u32,
    /// The highest config version, up to 7
    #[arg(long, value_name = "N", default_value_t = 3)]
    versions: u32,
    /// Disable a protocol rule; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = build_mutation_parser(&MUTATIONS))]
    mutate: Vec<Mutation>,
    /// Check only this property; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = build_variant_parser::<Property>())]
    property: Vec<Property>,
    /// Stop at this witness, and print a shortest trace to it
    #[arg(long, value_name = "NAME", value_parser = build_variant_parser::<Witness>())]
    witness: Option<Witness>,
    #[command(flatten)]
    search: SearchOptions,
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let Arguments { members, terms, entries, versions, ref search, .. } = *arguments;
    let mutations = arguments.mutate.iter().copied().collect();
    let summary = ModelSummary::from_member_count(members as usize).with_mutations(&mutations);
    let question = Question { members, terms, entries, versions, mutations, properties: Vec::new(), symmetry: true };
    let check = Check::from_raft_reconfig(question, &search.build_request(&arguments.property, arguments.witness))?;
    run_check("raft-reconfig", &summary, check, None, search, printer)
}
