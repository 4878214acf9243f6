//! `splitvote shard target`.

use super::{describe_input_error, list_filter_lines, read_filters};
use crate::report::shard::target::{RejectedFilter, TargetReport};
use crate::report::shard::target_summary::TargetSummary;
use anyhow::Result;
use rayon::prelude::*;
use splitvote_checker::cli::{Printer, ReportOption, Status, View, input_file};
use splitvote_shard_keys::target::Router;
use splitvote_shard_keys::{KeyPattern, documents, read_chunks};
use std::path::PathBuf;

/// The number of filters in one parallel task.
const FILTERS_PER_TASK: usize = 512;
/// The number of tasks whose results are printed together.
const TASKS_PER_BATCH: usize = 64;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true).args(["filter", "filters"]))]
pub struct Arguments {
    /// The shard key, such as '{country: 1, customerId: "hashed"}'
    #[arg(long, value_name = "JSON")]
    key: KeyPattern,
    /// An export or a dump of config.chunks, or the JSON of `shard balance`; - is standard input
    #[arg(long, value_name = "FILE")]
    chunks: PathBuf,
    /// The collection's uuid or namespace, if the export has several collections with this key
    #[arg(long, value_name = "UUID")]
    collection: Option<String>,
    /// A filter, as in mongosh or as Extended JSON; repeatable
    #[arg(long, value_name = "JSON")]
    filter: Vec<String>,
    /// Filters, one per line; - is standard input
    #[arg(long, value_name = "FILE")]
    filters: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOption,
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the value has only strings, numbers and booleans")
}

/// Prints the result of each filter as soon as its batch is done, since a file may have millions of filters.
pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let pattern = &arguments.key;
    let inputs: Vec<_> = arguments.filters.iter().chain([&arguments.chunks]).collect();
    let html_file = arguments.report.prepare_file(&inputs, &[])?;
    let chunks = read_chunks(input_file::open_file(&arguments.chunks)?, pattern, arguments.collection.as_deref());
    let (table, shard_names) = chunks.map_err(|error| describe_input_error(&arguments.chunks, &error))?;
    let (router, text) = (Router::new(pattern, &table), arguments.filters.as_deref().map(read_filters).transpose()?);
    let filters = text
        .as_deref()
        .map_or_else(|| (1..).zip(arguments.filter.iter().map(String::as_str)).collect(), list_filter_lines);
    let summary = html_file.as_ref().map(|_| TargetSummary::new(&shard_names));
    let target_filters = |filters: &[(usize, &str)]| {
        let (mut lines, mut errors) = (Vec::new(), Vec::new());
        for &(line, filter) in filters {
            match documents::parse_document(filter).and_then(|filter| router.target_filter(&filter)) {
                Ok(target) => {
                    let result = TargetReport { line, filter, pattern, shard_names: &shard_names, target };
                    summary.iter().for_each(|summary| summary.add_result(&result));
                    lines.push(if printer.json { to_json(&result) } else { result.render_text().to_string() });
                }
                Err(error) => {
                    lines.extend(printer.json.then(|| to_json(&RejectedFilter { line, error: error.message() })));
                    errors.push((line, error));
                }
            }
        }
        (lines.join("\n"), errors)
    };
    let mut status = Status::Valid;
    for batch in filters.chunks(FILTERS_PER_TASK * TASKS_PER_BATCH) {
        for (lines, errors) in batch.par_chunks(FILTERS_PER_TASK).map(target_filters).collect::<Vec<_>>() {
            (!lines.is_empty()).then(|| printer.print_preformatted(&lines)).transpose()?;
            for (line, error) in errors {
                let location = arguments
                    .filters
                    .as_ref()
                    .map_or(format!("--filter {line}"), |path| format!("{}: line {line}", path.display()));
                status = Status::report_error(format_args!("{location}: {:.400}", error.message()));
            }
        }
    }
    html_file.zip(summary).map(|(html_file, summary)| html_file.write(&summary.render_html())).transpose()?;
    Ok(status)
}
