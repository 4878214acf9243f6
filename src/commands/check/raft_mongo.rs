//! `splitvote check raft-mongo`.

use super::{build_mutation_parser, run_check};
use crate::args::build_variant_parser;
use crate::args::properties::{AnyProperty, build_property_parser};
use crate::args::search::SearchOptions;
use crate::report::model_summary::ModelSummary;
use anyhow::Result;
use clap::builder::RangedI64ValueParser;
use splitvote_checker::cli::{Printer, Status};
use splitvote_model::check::Check;
use splitvote_model::liveness::LivenessProperty;
use splitvote_model::mutation::Mutation;
use splitvote_model::specs::raft_mongo::{MAX_BOUND, MUTATIONS, Property, Question, Witness};

#[derive(clap::Args)]
pub struct Arguments {
    /// The number of members
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = build_bound_parser())]
    members: u32,
    /// The highest term
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = build_bound_parser())]
    terms: u32,
    /// The maximum log length
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = build_bound_parser())]
    entries: u32,
    /// Disable a protocol rule; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = build_mutation_parser(&MUTATIONS))]
    mutate: Vec<Mutation>,
    /// Check only this property; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = build_property_parser::<Property>(LivenessProperty::RAFT_MONGO))]
    property: Vec<AnyProperty<Property>>,
    /// Check the liveness properties under fairness, instead of the safety properties
    #[arg(long)]
    liveness: bool,
    /// Stop at this witness, and print a shortest trace to it
    #[arg(long, value_name = "NAME", value_parser = build_variant_parser::<Witness>())]
    witness: Option<Witness>,
    #[command(flatten)]
    search: SearchOptions,
}

fn build_bound_parser() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_BOUND))
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let Arguments { members, terms, entries, ref search, .. } = *arguments;
    let mutations = arguments.mutate.iter().copied().collect();
    let question =
        Question { members: members as usize, terms, entries, mutations, properties: Vec::new(), symmetry: true };
    let check = search.build_check(
        (&arguments.property, arguments.liveness),
        arguments.witness,
        |request| Check::from_raft_mongo(&question, request),
        |_| Check::from_raft_mongo_liveness(&question),
    )?;
    let summary = ModelSummary::from_member_count(question.members).with_mutations(&question.mutations);
    run_check("raft-mongo", &summary, check, None, search, printer)
}
