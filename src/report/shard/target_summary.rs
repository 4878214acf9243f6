//! The HTML report of `shard target`, which summarizes the results of all filters.

use super::target::TargetReport;
use crate::report::html::render_bars;
use splitvote_checker::cli::html::render_report;
use splitvote_checker::cli::{View, format_count};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// The highest line number of a filter whose result the HTML report includes.
const MAX_REPEATED_LINE: usize = 200;

/// Counts the filters that are routed to each shard. Several threads update the counts.
pub struct TargetSummary<'a> {
    shards: &'a [String],
    counts: Mutex<TargetCounts>,
}

#[derive(Default)]
struct TargetCounts {
    filter_count: u64,
    single_shard_count: u64,
    by_shard: Vec<u64>,
    /// The text of the first results, by line number.
    texts: BTreeMap<usize, String>,
}

impl<'a> TargetSummary<'a> {
    pub fn new(shards: &'a [String]) -> Self {
        TargetSummary {
            shards,
            counts: Mutex::new(TargetCounts { by_shard: vec![0; shards.len()], ..TargetCounts::default() }),
        }
    }

    pub fn add_result(&self, result: &TargetReport) {
        let mut counts = self.counts.lock().expect("the mutex is not poisoned");
        counts.filter_count += 1;
        counts.single_shard_count += u64::from(result.target.shards.len() == 1);
        result.target.shards.iter().for_each(|shard| counts.by_shard[shard.0] += 1);
        if result.line <= MAX_REPEATED_LINE {
            counts.texts.insert(result.line, result.render_text().to_string());
        }
    }

    pub fn render_html(self) -> String {
        let TargetCounts { filter_count, single_shard_count, by_shard, texts } =
            self.counts.into_inner().expect("the mutex is not poisoned");
        let headline =
            format!("{single_shard_count} of {} to one shard", format_count(filter_count, "filter goes", "filters go"));
        let scope = Vec::from_iter(texts.into_values()).join("\n");
        render_report(
            None,
            [&headline, &scope, &format!("{headline}\n{scope}")],
            render_bars("The filters that reach each shard", self.shards, &by_shard, filter_count),
            false,
        )
    }
}
