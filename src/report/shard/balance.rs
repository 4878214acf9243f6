//! The result of `shard balance`: the balancer's moves, and the final distribution of the data.

use super::{format_size, format_table, serialize_by_shard, truncate_text};
use crate::report::html;
use indicatif::HumanCount;
use maud::Html;
use serde::{Serialize, Serializer};
use serde_json::Value;
use splitvote_checker::cli::{Status, TextReport, View, format_count};
use splitvote_shard_keys::balancer::{BalanceResult, DataSize, Event};
use splitvote_shard_keys::{CollectionStatistics, Key, KeyPattern, Range, Shard, Zones};

/// The maximum number of balancer events in the text.
const MAX_SHOWN_EVENTS: usize = 40;

pub struct BalanceReport<'a> {
    pub name: String,
    pub statistics: &'a CollectionStatistics,
    pub shards: &'a [String],
    pub zones: Zones,
    pub range_bytes: u64,
    pub is_presplit: bool,
    pub result: BalanceResult,
}

impl BalanceReport<'_> {
    fn get_pattern(&self) -> &KeyPattern {
        &self.statistics.key_statistics[0].pattern
    }

    fn find_zone(&self, min: &Key) -> Option<&splitvote_shard_keys::Zone> {
        self.zones.find_zone(min).map(|zone| &self.zones.zones[zone])
    }

    fn is_in_wrong_zone(&self, min: &Key, range: &Range) -> bool {
        self.find_zone(min).is_some_and(|zone| !zone.shards.contains(&range.shard))
    }

    fn format_event(
        &self,
        Event { round, bounds: [min, max], size, from, to, is_for_zone, .. }: &Event,
    ) -> Vec<String> {
        let name = |shard: &Shard| truncate_text(&self.shards[shard.0], 64);
        let bound = |key: &Key| match self.get_pattern().fields().len() {
            1 => truncate_text(&key.to_string(), 40),
            _ => format!("({})", truncate_text(&key.to_string(), 48)),
        };
        let zone = self
            .find_zone(min)
            .filter(|_| *is_for_zone)
            .map(|zone| format!(", in the zone {}", truncate_text(&zone.name, 64)));
        let action = match to {
            Some(to) => format!("moves from {} to {}{}", name(from), name(to), zone.unwrap_or_default()),
            None => format!("is jumbo, and stays on {}", name(from)),
        };
        vec![
            round.to_string(),
            format!("[{}, {})", bound(min), bound(max)),
            HumanCount(size.documents).to_string(),
            action,
        ]
    }

    /// Explains why the fullest shard stays full, if it has jumbo ranges and exceeds another by three range sizes.
    fn explain_jumbo_imbalance(&self) -> Option<String> {
        let BalanceResult { table, range_sizes, loads, .. } = &self.result;
        let (fullest, load) = loads.iter().enumerate().max_by_key(|(_, load)| load.bytes)?;
        let ranges =
            table.ranges().zip(range_sizes).filter(|((_, range), _)| range.is_jumbo && range.shard == Shard(fullest));
        let (count, bytes) = ranges.fold((0, 0), |(count, bytes), (_, size)| (count + 1, bytes + size.bytes));
        let is_imbalanced = loads.iter().any(|other| load.bytes - other.bytes >= 3 * self.range_bytes);
        (count > 0 && is_imbalanced).then(|| {
            format!(
                "{} stays the fullest, because {} of its {} are in {}. Such a range has one value of the key, so it cannot be split, and \
                 more documents than fit in two range sizes, so the balancer does not move it. Add a field with many values to the key, \
                 with refineCollectionShardKey.",
                truncate_text(&self.shards[fullest], 64),
                format_size(bytes),
                format_size(load.bytes),
                format_count(count, "jumbo range", "jumbo ranges"),
            )
        })
    }

    fn format_bounds(&self, min: &Key, max: &Key) -> RangeBounds {
        let [min, max] = [min, max].map(|key| self.get_pattern().key_to_document(key).into_relaxed_extjson());
        RangeBounds { min, max }
    }
}

#[derive(Serialize)]
struct BalanceFields<'a> {
    key: Value,
    range_bytes: u64,
    moves: Vec<MoveFields<'a>>,
    ranges: Vec<RangeFields<'a>>,
    #[serde(serialize_with = "serialize_by_shard")]
    shards: Vec<(&'a str, DataSize)>,
}

/// The bounds of a range, as Extended JSON.
#[derive(Serialize)]
struct RangeBounds {
    min: Value,
    max: Value,
}

#[derive(Serialize)]
struct MoveFields<'a> {
    #[serde(flatten)]
    bounds: RangeBounds,
    from: &'a str,
    to: &'a str,
    round: usize,
    reason: &'static str,
    #[serde(flatten)]
    size: DataSize,
}

#[derive(Serialize)]
struct RangeFields<'a> {
    #[serde(flatten)]
    bounds: RangeBounds,
    shard: &'a str,
    version: [u32; 2],
    jumbo: bool,
    zone: Option<&'a str>,
    #[serde(flatten)]
    size: DataSize,
}

impl Serialize for BalanceReport<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let BalanceResult { events, table, range_sizes, loads, .. } = &self.result;
        let moves = events.iter().filter_map(|event| {
            Some(MoveFields {
                to: &self.shards[event.to?.0],
                from: &self.shards[event.from.0],
                bounds: self.format_bounds(&event.bounds[0], &event.bounds[1]),
                round: event.round,
                reason: if event.is_for_zone { "zone" } else { "size" },
                size: event.size,
            })
        });
        let ranges = table.ranges().zip(range_sizes).map(|((min, range), &size)| RangeFields {
            bounds: self.format_bounds(min, &range.max),
            shard: &self.shards[range.shard.0],
            version: [range.version.major, range.version.minor],
            jumbo: range.is_jumbo,
            zone: self.find_zone(min).map(|zone| zone.name.as_str()),
            size,
        });
        let fields = BalanceFields {
            key: self.get_pattern().to_document().into_relaxed_extjson(),
            range_bytes: self.range_bytes,
            moves: moves.collect(),
            ranges: ranges.collect(),
            shards: self.shards.iter().map(String::as_str).zip(loads.iter().copied()).collect(),
        };
        fields.serialize(serializer)
    }
}

impl View for BalanceReport<'_> {
    fn get_status(&self) -> Option<Status> {
        None
    }

    fn render_figures(&self) -> Html {
        let bytes: Vec<_> = self.result.loads.iter().map(|load| load.bytes).collect();
        maud::html! {
            (html::render_bars("Data, after balancing", self.shards, &bytes, bytes.iter().sum()))
            @if let Some(explanation) = self.explain_jumbo_imbalance() { p.explanation { (explanation) } }
        }
    }

    fn render_text(&self) -> TextReport {
        let (BalanceResult { events, table: ranges, loads, .. }, CollectionStatistics { documents, bytes, .. }) =
            (&self.result, self.statistics);
        let moves = events.iter().filter(|event| event.to.is_some()).count();
        let moved = events.iter().filter(|event| event.to.is_some()).map(|event| event.size.bytes).sum();
        let headline = format!(
            "{}: the balancer stops after {} ({}, {}, on {} in ranges of {})",
            self.name,
            match moves {
                0 => "0 moves".into(),
                _ => format!("{} of {}", format_count(moves as u64, "move", "moves"), format_size(moved)),
            },
            format_count(*documents, "document", "documents"),
            format_size(*bytes),
            self.get_pattern(),
            format_size(self.range_bytes),
        );
        let mut paragraphs = Vec::new();
        if !events.is_empty() {
            let heading = ["round", "range", "documents", "action"].map(String::from).into();
            let more = (events.len() > MAX_SHOWN_EVENTS).then(|| {
                vec![String::new(), format!("and {} more, which --json gives", events.len() - MAX_SHOWN_EVENTS)]
            });
            paragraphs.push(format_table(
                [heading]
                    .into_iter()
                    .chain(events.iter().take(MAX_SHOWN_EVENTS).map(|event| self.format_event(event)))
                    .chain(more),
            ));
        }
        let rows = self.shards.iter().zip(loads).enumerate().map(|(index, (name, load))| {
            let owned = || ranges.iter_owned_keys(Shard(index));
            let jumbo = owned().filter(|min| ranges.find_range(min).1.is_jumbo).count();
            let share = format!("{:.0}%", 100.0 * load.bytes as f64 / *bytes as f64);
            vec![
                truncate_text(name, 64),
                HumanCount(load.documents).to_string(),
                format_size(load.bytes),
                share,
                owned().count().to_string(),
                jumbo.to_string(),
            ]
        });
        paragraphs.push(format_table(
            [["shard", "documents", "size", "share", "ranges", "jumbo"].map(String::from).into()]
                .into_iter()
                .chain(rows),
        ));
        let wrong_zone_count = ranges.ranges().filter(|(min, range)| self.is_in_wrong_zone(min, range)).count();
        if wrong_zone_count > 0 {
            paragraphs.push(format!(
                "{} in the wrong zone, too large to move.",
                format_count(wrong_zone_count as u64, "jumbo range stays", "jumbo ranges stay")
            ));
        } else if events.is_empty() && self.is_presplit {
            paragraphs
                .push("The pre-split gave each shard one range, and no two shards differ by three range sizes.".into());
        } else if events.is_empty() && self.shards.len() > 1 {
            paragraphs.push("Nothing moves until two shards differ by three range sizes. A smaller --range-size shows how a larger collection would be distributed.".into());
        }
        paragraphs.extend(self.explain_jumbo_imbalance());
        TextReport { headline, scope: Vec::new(), details: paragraphs }
    }
}
