//! `splitvote mutations`: lists the protocol rules that can be disabled.

use crate::args::build_variant_parser;
use crate::report::mutation::MutationResult;
use splitvote_checker::cli::{Printer, Status, emit_result};
use splitvote_model::mutation::{Mutation, MutationModel};
use strum::VariantArray;

#[derive(clap::Args)]
pub struct Arguments {
    /// The model whose mutations to list
    #[arg(default_value = "replica-set", value_parser = build_variant_parser::<MutationModel>())]
    model: MutationModel,
}

pub fn run(&Arguments { model }: &Arguments, printer: Printer) -> anyhow::Result<Status> {
    let fuzzed_model = if model == MutationModel::Transactions { MutationModel::Sharding } else { model };
    printer.print_text(&format!(
        "Each mutation disables one rule. Try one with: splitvote fuzz {fuzzed_model} --mutate NAME\n"
    ))?;
    for &mutation in Mutation::VARIANTS.iter().filter(|mutation| mutation.get_model() == model) {
        emit_result(&MutationResult::from(mutation), None, printer)?;
    }
    Ok(Status::Valid)
}
