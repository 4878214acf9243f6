//! `splitvote shard`: evaluates shard keys offline, as a real server would.

mod balance;
mod key;
mod target;

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use itertools::Itertools;
use splitvote_checker::cli::{OutputFile, Printer, ReportOption, Status, input_file};
use splitvote_shard_keys::{CollectionStatistics, Error, ErrorKind, KeyPattern, MAX_SHARDS, sample_data};
use std::path::{Path, PathBuf};

/// The number of generated orders that are used if no file is given.
const SAMPLE_ORDER_COUNT: u32 = 20_000;

#[derive(clap::Subcommand)]
pub enum ShardCommand {
    /// Show which shards a filter is routed to, and why
    #[command(after_help = "Example:
  mongoexport --db config --collection chunks --out chunks.json
  splitvote shard target --key '{customerId: 1}' --chunks chunks.json --filter '{customerId: {$in: [7, 950]}}'")]
    Target(target::Arguments),
    /// Compare candidate shard keys on a collection's data
    #[command(after_help = "Examples:
  splitvote shard key
  splitvote shard key orders.bson --key '{customerId: 1}' --key '{_id: \"hashed\"}' --queries queries.txt")]
    Key(key::Arguments),
    /// Simulate the balancer on a collection's data
    #[command(after_help = "Example:\n  splitvote shard balance --key '{country: 1}' --range-size 100KB")]
    Balance(balance::Arguments),
}

/// A collection, and the shards to distribute it over.
#[derive(clap::Args)]
struct Collection {
    /// From mongoexport or mongodump, perhaps compressed; - is standard input [default: generated orders]
    file: Option<PathBuf>,
    /// The number of shards, or their names
    #[arg(long, value_name = "N|NAMES", default_value = "4", value_parser = parse_shards)]
    shards: std::vec::Vec<String>,
    /// The size at which ranges are split, in bytes or as 64MB [default: 128MB; for `key`, less if the data is small]
    #[arg(long, value_name = "SIZE", value_parser = parse_range_size)]
    range_size: Option<u64>,
    #[command(flatten)]
    report: ReportOption,
}

fn parse_shards(text: &str) -> Result<Vec<String>> {
    let names = match text.parse::<i128>() {
        Ok(count) => (0..count).take(MAX_SHARDS + 1).map(|index| format!("s{index}")).collect_vec(),
        Err(_) => text.split(',').map(|name| name.trim().into()).collect(),
    };
    let are_names =
        (names.len() > 1 || text == "1") && names.iter().all_unique() && names.iter().all(|name| !name.is_empty());
    Some(names)
        .filter(|names| are_names && (1..=MAX_SHARDS).contains(&names.len()))
        .with_context(|| format!("expected a number from 1 to {MAX_SHARDS}, or distinct names separated by commas"))
}

/// Converts `error`, which is about the file at `path`, and adds the flag that resolves it if there is one.
fn describe_input_error(path: &Path, error: &Error) -> anyhow::Error {
    let hint = match error.kind() {
        ErrorKind::AmbiguousCollection => "; give --collection to select one",
        ErrorKind::UnknownShard => "; give the names with --shards",
        _ => "",
    };
    anyhow!("{}: {error}{hint}", path.display())
}

/// Parses a size such as `64MB`. As in MongoDB, a megabyte is 2^20 bytes.
fn parse_range_size(text: &str) -> Result<u64> {
    let upper = text.to_uppercase();
    let stem = upper.trim_end_matches(['I', 'B']);
    let size = format!("{stem}{}", if stem.ends_with(['K', 'M', 'G']) { "iB" } else { "" }).parse::<ByteSize>();
    size.ok()
        .map(|size| size.as_u64())
        .filter(|size| (1..=1 << 30).contains(size))
        .context("expected a size from 1 byte to 1GB, such as 1048576 or 64MB")
}

impl Collection {
    /// Validates the path of the HTML report, which must differ from the collection's file and from `other_input`.
    fn prepare_html_file(&self, other_input: &Option<PathBuf>) -> Result<Option<OutputFile>> {
        self.report.prepare_file(&self.file.iter().chain(other_input).collect_vec(), &[])
    }

    fn format_name(&self) -> String {
        self.file.as_deref().map_or("generated orders".into(), |path| path.display().to_string())
    }

    fn collect_statistics(&self, patterns: &[KeyPattern]) -> Result<CollectionStatistics> {
        let statistics = match &self.file {
            Some(path) => CollectionStatistics::from_reader(input_file::open_file(path)?, patterns),
            None => CollectionStatistics::from_reader(
                &sample_data::generate_orders(SAMPLE_ORDER_COUNT).flat_map(|order| order.into_bytes()).collect_vec()[..],
                patterns,
            ),
        };
        statistics.with_context(|| self.format_name())
    }
}

/// Returns `(line number, filter)` for each line of `text` that is not blank or a `//` comment.
fn list_filter_lines(text: &str) -> Vec<(usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with("//")).collect()
}

fn read_filters(path: &Path) -> Result<String> {
    let text = input_file::read_text_with_limit(path, 1 << 30)?;
    anyhow::ensure!(!list_filter_lines(&text).is_empty(), "{}: the file has no filters", path.display());
    Ok(text)
}

pub fn run(tool: ShardCommand, printer: Printer) -> Result<Status> {
    match tool {
        ShardCommand::Target(arguments) => target::run(&arguments, printer),
        ShardCommand::Key(arguments) => key::run(&arguments, printer),
        ShardCommand::Balance(arguments) => balance::run(&arguments, printer),
    }
}
