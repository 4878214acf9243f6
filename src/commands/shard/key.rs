//! `splitvote shard key`.

use super::{Collection, list_filter_lines, read_filters};
use crate::report::shard::key::KeyReport;
use anyhow::{Result, anyhow, ensure};
use splitvote_checker::cli::{Printer, Status, emit_result};
use splitvote_shard_keys::target::validate_filter;
use splitvote_shard_keys::{KeyPattern, documents, key_comparison, sample_data};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// A candidate, such as '{customerId: 1}' or '{_id: "hashed"}'; repeatable
    #[arg(long, value_name = "JSON")]
    key: Vec<KeyPattern>,
    /// The application's filters, one per line [default: typical ones, generated from the data]
    #[arg(long, value_name = "FILE")]
    queries: Option<PathBuf>,
    #[command(flatten)]
    collection: Collection,
}

pub fn run(Arguments { key, queries, collection }: &Arguments, printer: Printer) -> Result<Status> {
    ensure!(
        !key.is_empty() || collection.file.is_none(),
        "give each candidate with --key, such as --key '{{customerId: 1}}'"
    );
    let html_file = collection.prepare_html_file(queries)?;
    let sample_patterns = || sample_data::SAMPLE_KEYS.map(|key| key.parse().expect("the sample keys are valid")).into();
    let patterns = if key.is_empty() { sample_patterns() } else { key.clone() };
    // The queries are validated first, because reading the collection can take long.
    let read_queries = |path: &PathBuf| -> Result<Vec<_>> {
        let parse = |(line, text)| {
            let query = documents::parse_document(text).and_then(|query| validate_filter(&query).map(|()| query));
            query.map_err(|error| anyhow!("{}: line {line}: {:.400}", path.display(), error.message()))
        };
        list_filter_lines(&read_filters(path)?).into_iter().map(parse).collect()
    };
    let user_queries = queries.as_ref().map(read_queries).transpose()?;
    let statistics = collection.collect_statistics(&patterns)?;
    let comparison =
        key_comparison::compare_keys(&statistics, collection.shards.len(), collection.range_size, user_queries)?;
    let (name, shards, is_scaled) = (collection.format_name(), &collection.shards, collection.range_size.is_none());
    let report = KeyReport {
        name,
        statistics: &statistics,
        shards,
        comparison,
        has_user_queries: queries.is_some(),
        is_generated: collection.file.is_none(),
        is_scaled,
    };
    emit_result(&report, html_file.as_ref(), printer)
}
