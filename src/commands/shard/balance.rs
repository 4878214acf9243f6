//! `splitvote shard balance`.

use super::{Collection, describe_input_error};
use crate::report::shard::balance::BalanceReport;
use anyhow::{Result, ensure};
use splitvote_checker::cli::{Printer, Status, emit_result, input_file};
use splitvote_shard_keys::{DEFAULT_RANGE_BYTES, KeyPattern, RoutingTable, Zones, balancer};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shard key, such as '{country: 1, customerId: 1}'
    #[arg(long, value_name = "JSON")]
    key: KeyPattern,
    /// Shard the collection before its documents are inserted, which gives each shard one range of a hashed key
    #[arg(long)]
    presplit: bool,
    /// Zones, one per line: {"zone": "EU", "min": {...}, "max": {...}, "shards": ["s2", "s3"]}
    #[arg(long, value_name = "FILE")]
    zones: Option<PathBuf>,
    /// The collection's namespace, if the zones are of several collections
    #[arg(long = "collection", value_name = "DB.NAME", requires = "zones")]
    namespace: Option<String>,
    #[command(flatten)]
    collection: Collection,
}

pub fn run(Arguments { key, presplit, zones, namespace, collection }: &Arguments, printer: Printer) -> Result<Status> {
    ensure!(!presplit || key.fields()[0].is_hashed, "--presplit needs a key whose first field is hashed, got {key}");
    let (shards, html_file) = (&collection.shards, collection.prepare_html_file(zones)?);
    let read_zones = |path: &PathBuf| {
        Zones::from_reader(input_file::open_file(path)?, key, shards, namespace.as_deref())
            .map_err(|error| describe_input_error(path, &error))
    };
    let zones = zones.as_ref().map(read_zones).transpose()?.unwrap_or_default();
    let statistics = collection.collect_statistics(std::slice::from_ref(key))?;
    let mut table = RoutingTable::new(key, shards.len(), *presplit);
    // Setting a collection's range size increments its version.
    if collection.range_size.is_some() {
        table.bump_minor_version(&key.get_min_key());
    }
    let range_bytes = collection.range_size.unwrap_or(DEFAULT_RANGE_BYTES);
    let result = balancer::simulate_balancer(&statistics.key_statistics[0], table, shards.len(), &zones, range_bytes);
    let report = BalanceReport {
        name: collection.format_name(),
        statistics: &statistics,
        shards,
        zones,
        range_bytes,
        is_presplit: *presplit,
        result,
    };
    emit_result(&report, html_file.as_ref(), printer)
}
