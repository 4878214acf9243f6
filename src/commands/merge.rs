//! `splitvote merge`: merges the parts of a campaign.

use crate::args::outputs::OutputOptions;
use crate::report::fuzz::build_fuzz_report;
use anyhow::{Context, Result};
use splitvote_checker::cli::{Printer, Status, input_file};
use splitvote_model::campaign::{ParsePartError, Part, merge_parts};
use std::cell::LazyCell;
use std::path::PathBuf;

/// The maximum size of an input file. The result of a failure that was not shrunk can be large.
const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(after_help = "Example:
  splitvote fuzz replica-set --seed 7 --runs 200 --part 1/2 --json > 1.json
  splitvote fuzz replica-set --seed 7 --runs 200 --part 2/2 --json > 2.json
  splitvote merge 1.json 2.json")]
pub struct Arguments {
    /// The output of `fuzz --part K/N --json`, for every K; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    outputs: OutputOptions,
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let outputs = arguments
        .outputs
        .build_program(&arguments.files, printer)
        .prepare_outputs(arguments.outputs.save.as_deref(), &arguments.outputs.report)?;
    let notation = arguments.outputs.get_history_notation();
    let mut named_parts = Vec::new();
    for path in &arguments.files {
        let file = path.display().to_string();
        let parts = match Part::parse_all(&input_file::read_text_with_limit(path, MAX_FILE_BYTES)?) {
            Err(ParsePartError::Json(error)) => Err(error).context("expected the output of fuzz --part K/N --json"),
            result => result.map_err(Into::into),
        };
        named_parts.extend(parts.with_context(|| file.clone())?.into_iter().map(|part| (file.clone(), part)));
    }
    let result = merge_parts(named_parts, notation)?;
    let last_run = LazyCell::new(|| result.replay_last_run(notation, outputs.has_html()));
    outputs.emit_report(&build_fuzz_report(&result, None, &|| last_run.as_ref()))
}
