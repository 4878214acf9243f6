//! The result of `shard target` for one filter: the shards that it is routed to, and why.

use super::truncate_text;
use itertools::Itertools;
use serde::ser::{Serialize, SerializeMap, Serializer};
use splitvote_checker::cli::{Status, TextReport, View};
use splitvote_shard_keys::KeyPattern;
use splitvote_shard_keys::target::{Intervals, Target};
use std::fmt::Display;

/// The maximum number of intervals per field in the text.
const MAX_SHOWN_INTERVALS: usize = 8;

pub struct TargetReport<'a> {
    pub line: usize,
    pub filter: &'a str,
    pub pattern: &'a KeyPattern,
    pub shard_names: &'a [String],
    pub target: Target,
}

/// Serializes a value through `Display`, without allocating a string.
struct DisplaySerializer<T>(T);

struct Bounds<'a>(&'a TargetReport<'a>);

impl TargetReport<'_> {
    fn iter_shard_names(&self) -> impl Iterator<Item = &str> {
        self.target.shards.iter().map(|shard| self.shard_names[shard.0].as_str())
    }

    fn iter_bounds(&self) -> impl Iterator<Item = (&splitvote_shard_keys::KeyField, &Intervals)> {
        self.pattern.fields().iter().zip(&self.target.bounds)
    }
}

impl View for TargetReport<'_> {
    fn get_status(&self) -> Option<Status> {
        None
    }

    fn render_text(&self) -> TextReport {
        let (stage, shards) =
            (self.target.get_stage_name(), self.iter_shard_names().map(|name| truncate_text(name, 64)).join(", "));
        let bounds = self.iter_bounds().map(|(field, intervals)| {
            let shown =
                intervals.iter().take(MAX_SHOWN_INTERVALS).map(|interval| truncate_text(&interval.to_string(), 120));
            let more = intervals
                .iter()
                .count()
                .checked_sub(MAX_SHOWN_INTERVALS + 1)
                .map(|more| format!("and {} more", more + 1));
            let list = Some(shown.chain(more).join(" ")).filter(|list| !list.is_empty()).unwrap_or("none".into());
            format!("  {}{}: {list}", if field.is_hashed { "the hash of " } else { "" }, truncate_text(&field.path, 64))
        });
        let (targeted_count, shard_count) = (self.target.shards.len(), self.shard_names.len());
        TextReport {
            headline: format!(
                "{}: {stage}, {targeted_count} of {shard_count} shards: {shards}",
                truncate_text(self.filter, 200)
            ),
            scope: bounds.chain([format!("  {}", self.target.reason)]).collect(),
            details: Vec::new(),
        }
    }
}

/// The JSON object of a filter that was rejected.
#[derive(serde::Serialize)]
pub struct RejectedFilter<'a> {
    pub line: usize,
    pub error: &'a str,
}

impl Serialize for TargetReport<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("line", &self.line)?;
        object.serialize_entry("shards", &self.iter_shard_names().collect_vec())?;
        object.serialize_entry("stage", self.target.get_stage_name())?;
        object.serialize_entry("bounds", &Bounds(self))?;
        object.serialize_entry("broadcast", &self.target.reason.is_broadcast())?;
        object.serialize_entry("reason", &DisplaySerializer(&self.target.reason))?;
        object.end()
    }
}

impl Serialize for Bounds<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            self.0
                .iter_bounds()
                .map(|(field, intervals)| (&field.path, intervals.iter().map(DisplaySerializer).collect_vec())),
        )
    }
}

impl<T: Display> Serialize for DisplaySerializer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
