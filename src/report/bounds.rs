//! Formats the bounds of a search as a phrase, and as a row of the table of searches.

use indicatif::HumanCount;
use itertools::Itertools;
use splitvote_checker::cli::{Status, format_count};
use splitvote_model::check::{SearchBounds, SearchResult};

/// Returns `(value, singular, plural)` for each count that the model has, except the delayed messages.
fn list_counts(bounds: &SearchBounds) -> impl Iterator<Item = (u32, &'static str, &'static str)> {
    let counts = [
        (bounds.terms, "term", "terms"),
        (bounds.entries, "entry", "entries"),
        (bounds.versions, "config version", "config versions"),
        (bounds.shards, "shard", "shards"),
        (bounds.keys, "key", "keys"),
        (bounds.routers, "router", "routers"),
        (bounds.migrations, "migration", "migrations"),
        (bounds.writes, "write", "writes"),
        (bounds.transactions, "transaction", "transactions"),
        (bounds.statements, "statement", "statements"),
        (bounds.start_times, "start time", "start times"),
    ];
    counts.into_iter().filter_map(|(value, singular, plural)| Some((value?, singular, plural)))
}

/// Describes `bounds` as in "2 terms, 2 entries, 0 delayed messages, without journal".
pub fn describe_bounds(bounds: &SearchBounds) -> String {
    let disabled_features = bounds.without.as_ref().filter(|features| !features.is_empty());
    list_counts(bounds)
        .map(|(value, singular, plural)| format_count(value.into(), singular, plural))
        .chain(bounds.delayed.map(|count| format_count(count as u64, "delayed message", "delayed messages")))
        .chain(disabled_features.map(|features| format!("without {}", features.join(", "))))
        .chain(bounds.start.as_ref().map(|start| format!("keys that start {start}")))
        .join(", ")
}

/// Returns `(heading, cell)` for each column of `bounds`. Each cell is padded to the width of its column.
fn list_columns(bounds: &SearchBounds) -> impl Iterator<Item = (&'static str, String)> {
    let width = if bounds.versions.is_some() { "journal,gossip,clients,removal".len() } else { 23 };
    list_counts(bounds)
        .map(|(value, _, heading)| (heading, format!("{value:>width$}", width = heading.len())))
        .chain(bounds.delayed.map(|count| ("delayed", format!("{count:>7}"))))
        .chain(bounds.without.as_ref().map(|features| ("without", format!("{:width$}", features.join(",")))))
        .chain(bounds.start.as_ref().map(|start| ("start", format!("{start:8}"))))
}

/// Formats the title and the column headings of a table of searches, for a cluster with that `description`.
pub fn format_table_header(description: &str, bounds: &SearchBounds) -> String {
    let headings =
        list_columns(bounds).map(|(heading, cell)| format!("  {heading:width$}", width = cell.len())).join("");
    format!("Searching within each of these bounds, for {description}:\n{headings}       states  seconds")
}

/// Formats `result` as a row of the table of searches.
pub fn format_table_row(result: &SearchResult) -> String {
    let cells = list_columns(&result.bounds).map(|(_, cell)| format!("  {cell}")).join("");
    let (states, seconds) = (HumanCount(result.outcome.states).to_string(), result.outcome.elapsed.as_secs_f64());
    let verdict = result.get_verdict().map_or("witness".into(), |verdict| Status::from(verdict).to_string());
    format!("{cells}  {states:>11}  {seconds:7.2}  {verdict}")
}
