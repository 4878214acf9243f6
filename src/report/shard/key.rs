//! The result of `shard key`: a recommendation, and a table that compares the candidate keys.

use super::key_fields::{
    CandidateFields, KeyCharacteristics, MonotonicityFields, QueryFields, ShardLoad, ValueFrequency,
};
use super::{format_size, format_table, truncate_text};
use crate::report::html;
use bson::{Bson, Document, RawDocument};
use indicatif::HumanCount;
use itertools::Itertools;
use maud::Html;
use serde::{Serialize, Serializer};
use splitvote_checker::cli::{Status, TextReport, View, format_count};
use splitvote_shard_keys::documents::format_value;
use splitvote_shard_keys::key_comparison::{Comparison, KeyEvaluation, KeyWarning, THRESHOLDS};
use splitvote_shard_keys::{CollectionStatistics, DEFAULT_RANGE_BYTES};

/// The maximum number of queries that have a row in the table.
const MAX_SHOWN_QUERIES: usize = 12;
/// The maximum number of shards whose percentages are listed.
const MAX_LISTED_SHARES: usize = 6;

pub struct KeyReport<'a> {
    pub name: String,
    pub statistics: &'a CollectionStatistics,
    pub shards: &'a [String],
    pub comparison: Comparison,
    pub has_user_queries: bool,
    /// Whether the documents are generated, because the user gave none.
    pub is_generated: bool,
    /// Whether the range size was chosen to suit the data.
    pub is_scaled: bool,
}

fn to_bson(query: &RawDocument) -> Bson {
    Document::try_from(query).unwrap_or_default().into()
}

fn list_missing_fields(key: &KeyEvaluation) -> String {
    key.missing_fields.iter().map(|path| format!("{path:?}")).join(" or ")
}

fn to_percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// Formats each shard's percentage of the sum of `parts`, or only the minimum and maximum if there are many shards.
fn format_shares(parts: &[u64]) -> String {
    let all = parts.iter().map(|&part| to_percent(part, parts.iter().sum()));
    match all.clone().minmax().into_option() {
        Some((min, max)) if parts.len() > MAX_LISTED_SHARES => format!("{min:.0} to {max:.0}%"),
        _ => all.map(|share| format!("{share:.0}")).join(" ") + "%",
    }
}

impl KeyReport<'_> {
    pub fn format_pattern(&self, index: usize) -> String {
        self.statistics.key_statistics[index].pattern.to_string()
    }

    pub fn format_warnings(&self, key: &KeyEvaluation) -> String {
        let most_common = key.characteristics.most_common.first().map_or(0, |&(_, count)| count);
        let describe_warning = |warning: &KeyWarning| match warning {
            KeyWarning::MissingField => format!("no document has a value for {}", list_missing_fields(key)),
            KeyWarning::FewValues => {
                format!("it has only {}", format_count(key.characteristics.distinct_values as u64, "value", "values"))
            }
            KeyWarning::HotValue => {
                format!("one value has {:.0}% of the documents", to_percent(most_common, self.statistics.documents))
            }
            KeyWarning::JumboRanges => {
                format!(
                    "{} be neither split nor moved",
                    format_count(key.jumbo_ranges as u64, "range can", "ranges can")
                )
            }
            KeyWarning::ConcentratedData => {
                format!("one shard has {:.0}% of the data", 100.0 * key.get_max_data_share())
            }
            KeyWarning::ConcentratedInserts => {
                format!("one shard gets {:.0}% of new documents", 100.0 * key.get_max_insert_share())
            }
            KeyWarning::ScatteredQueries => {
                format!("{} of your {} queries go to one shard", key.count_targeted_queries(), key.query_targets.len())
            }
            other => other.to_string(),
        };
        key.warnings.iter().map(describe_warning).join("; ")
    }

    fn format_recommendation(&self) -> String {
        let caveat = match (self.is_generated, self.has_user_queries) {
            (true, true) => " The data is generated; give a file of your own documents before you decide.",
            (true, false) => {
                " The data and the queries are generated; give your own documents and --queries before you decide."
            }
            (false, false)
                if self.comparison.is_conclusive && self.comparison.keys[self.comparison.best].warnings.is_empty() =>
            {
                " The queries are generated; give your own with --queries before you decide."
            }
            (false, _) => "",
        };
        self.format_verdict() + caveat
    }

    fn format_verdict(&self) -> String {
        let (best, keys) = (self.comparison.best, &self.comparison.keys);
        let (key, pattern) = (&keys[best], self.format_pattern(best));
        if !self.comparison.is_conclusive {
            return "No recommendation: a comparison needs two shards, 40 documents, and enough data for a range on each shard."
                .into();
        } else if key.warnings.is_empty() {
            let among = if keys.len() > 1 { ", and of such keys its queries target the fewest shards" } else { "" };
            return format!("Take {pattern}: it spreads both the data and new documents{among}.");
        }
        let fix = self.suggest_fix(best);
        let verdict = if keys.len() > 1 && !key.missing_fields.is_empty() {
            "Take none of these".into()
        } else if keys.len() > 1 {
            format!("Take none of these. The least bad is {pattern}")
        } else if !key.missing_fields.is_empty() {
            format!("{pattern} does not fit these documents")
        } else {
            format!("Do not take {pattern}")
        };
        format!("{verdict}; {fix}.")
    }

    /// Returns a change that addresses the first warning of the candidate at `index`. It never suggests a change that
    /// the key already includes.
    fn suggest_fix(&self, index: usize) -> String {
        let (key, fields) = (&self.comparison.keys[index], self.statistics.key_statistics[index].pattern.fields());
        let (first, is_first_queried) = (&fields[0], key.first_field_query_count * 2 >= key.query_targets.len());
        let has_id = fields.iter().any(|field| field.path == "_id");
        match key.warnings[0] {
            KeyWarning::MissingField => format!("check the spelling of {}", list_missing_fields(key)),
            KeyWarning::FewValues | KeyWarning::HotValue | KeyWarning::JumboRanges | KeyWarning::ConcentratedData => {
                format!("add a field with many values after it{}", if has_id { "" } else { ", such as _id" })
            }
            KeyWarning::ConcentratedInserts if first.is_hashed => {
                "start the key with a field whose value differs among new documents".into()
            }
            // New documents go to one range for each value of the first field, so hashing that field changes nothing.
            KeyWarning::ConcentratedInserts
                if fields.len() > 1 && key.characteristics.monotonicity.is_monotonic() == Some(false) =>
            {
                format!(
                    "new documents have too few values of {:?}, so hash the second field or start with a field that has more values",
                    first.path
                )
            }
            // A key has at most one hashed field.
            KeyWarning::ConcentratedInserts if fields.iter().any(|field| field.is_hashed) => {
                "put before its first field one that does not increase with time".into()
            }
            KeyWarning::ConcentratedInserts => {
                "hash its first field, or put before it one that does not increase with time".into()
            }
            KeyWarning::ScatteredQueries if !is_first_queried => {
                "start the key with a field that most of your queries give".into()
            }
            KeyWarning::ScatteredQueries if first.is_hashed => {
                format!(
                    "your queries give {:?}, but a hashed field is targeted only by an equality, so query it by equality or do not hash it",
                    first.path
                )
            }
            KeyWarning::ScatteredQueries => {
                format!(
                    "your queries give {:?} but still reach several shards, so narrow them toward an equality on the whole key",
                    first.path
                )
            }
            _ => "choose another key".into(),
        }
    }

    fn build_candidate_fields(&self, index: usize) -> CandidateFields<'_> {
        let (CollectionStatistics { documents, bytes, key_statistics, .. }, key) =
            (self.statistics, &self.comparison.keys[index]);
        let monotonicity = key.characteristics.monotonicity;
        let most_common_values = key.characteristics.most_common.iter().map(|(value, frequency)| ValueFrequency {
            value: value.clone().into_relaxed_extjson(),
            frequency: *frequency,
        });
        let shards = self.shards.iter().zip(&key.loads).zip(&key.inserts);
        let queries = self.comparison.queries.iter().zip(&key.query_targets).map(|(query, &(shards, broadcast))| {
            QueryFields { filter: to_bson(query).into_relaxed_extjson(), shards, broadcast }
        });
        CandidateFields {
            key: key_statistics[index].pattern.to_document().into_relaxed_extjson(),
            key_characteristics: KeyCharacteristics {
                num_docs_total: *documents,
                avg_doc_size_bytes: bytes / documents,
                num_docs_sampled: *documents,
                num_distinct_values: key.characteristics.distinct_values,
                most_common_values: most_common_values.collect(),
                monotonicity: MonotonicityFields { kind: monotonicity.name(), correlation: monotonicity.0 },
            },
            range_bytes: self.comparison.range_bytes,
            ranges: key.ranges,
            jumbo_ranges: key.jumbo_ranges,
            shards: shards.map(|((name, &size), &newest)| (name.as_str(), ShardLoad { size, newest })).collect(),
            queries: queries.collect(),
            warnings: key.warnings.iter().map(ToString::to_string).collect(),
            best: index == self.comparison.best && self.comparison.is_conclusive && key.missing_fields.is_empty(),
            recommendation: self.format_recommendation(),
        }
    }
}

/// The JSON is one object for each candidate key.
impl Serialize for KeyReport<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.comparison.keys.len()).map(|index| self.build_candidate_fields(index)))
    }
}

impl View for KeyReport<'_> {
    fn get_status(&self) -> Option<Status> {
        None
    }

    fn render_figures(&self) -> Html {
        render_candidates(self)
    }

    fn render_text(&self) -> TextReport {
        let (CollectionStatistics { documents, bytes, .. }, Comparison { keys, range_bytes, queries, .. }) =
            (self.statistics, &self.comparison);
        let shards = format_count(self.shards.len() as u64, "shard", "shards");
        let mut text = format!(
            "{}: {}, {}, on {shards} in ranges of {}",
            self.name,
            format_count(*documents, "document", "documents"),
            format_size(*bytes),
            format_size(*range_bytes)
        );
        if self.is_scaled && *range_bytes < DEFAULT_RANGE_BYTES {
            let scaled_bytes = (*bytes as f64 * DEFAULT_RANGE_BYTES as f64 / *range_bytes as f64) as u64;
            text += &format!(
                ", as {} of such data would be in ranges of {}",
                format_size(scaled_bytes),
                format_size(DEFAULT_RANGE_BYTES)
            );
        }
        let row = |label: &str, cell: &dyn Fn(&KeyEvaluation) -> String| {
            [label.into()].into_iter().chain(keys.iter().map(cell)).collect_vec()
        };
        let most_common = |key: &KeyEvaluation| key.characteristics.most_common.first().cloned().unwrap_or_default();
        let mut rows = vec![
            [String::new()]
                .into_iter()
                .chain((0..keys.len()).map(|index| truncate_text(&self.format_pattern(index), 48)))
                .collect(),
            row("distinct values", &|key| HumanCount(key.characteristics.distinct_values as u64).to_string()),
            row("most common", &|key| match most_common(key) {
                (Bson::Document(fields), 2..) => truncate_text(&fields.values().map(format_value).join(", "), 24),
                _ => "none repeats".into(),
            }),
            row("  its documents", &|key| {
                format!("{} ({:.1}%)", HumanCount(most_common(key).1), to_percent(most_common(key).1, *documents))
            }),
            row("monotonicity", &|key| {
                let monotonicity = key.characteristics.monotonicity;
                monotonicity.0.map_or("unknown".into(), |correlation| {
                    format!(
                        "{:.2}{}",
                        (correlation * 100.0).round() / 100.0 + 0.0,
                        if monotonicity.name() == "monotonic" { ", monotonic" } else { "" }
                    )
                })
            }),
            row("ranges", &|key| format!("{}, {} jumbo", HumanCount(key.ranges as u64), key.jumbo_ranges)),
            row("data by shard", &|key| format_shares(&key.loads.iter().map(|load| load.bytes).collect_vec())),
            row(&format!("newest {} by shard", keys[0].inserts.iter().sum::<u64>()), &|key| {
                format_shares(&key.inserts)
            }),
            row(if self.has_user_queries { "your queries" } else { "typical queries" }, &|key| {
                format!("{} of {} to one shard", key.count_targeted_queries(), queries.len())
            }),
        ];
        rows.extend(queries.iter().take(MAX_SHOWN_QUERIES).enumerate().map(|(index, query)| {
            row(&format!("  {}", truncate_text(&format_value(&to_bson(query)), 40)), &|key| match key.query_targets
                [index]
            {
                (_, true) => "every shard".into(),
                (shard_count, false) => format_count(shard_count as u64, "shard", "shards"),
            })
        }));
        rows.extend(
            (queries.len() > MAX_SHOWN_QUERIES)
                .then(|| vec![format!("  and {} more", queries.len() - MAX_SHOWN_QUERIES)]),
        );
        let warned_keys = keys.iter().enumerate().filter(|(_, key)| !key.warnings.is_empty());
        let warnings =
            warned_keys.map(|(index, key)| format!("{}: {}.", self.format_pattern(index), self.format_warnings(key)));
        let thresholds = format!(
            "MongoDB defines the correlation of 0.7 that makes a key monotonic, and the two range sizes that make a range \
             jumbo. The other thresholds are splitvote's: {THRESHOLDS}."
        );
        let details = vec![format_table(rows), warnings.chain([thresholds]).join("\n")];
        TextReport { headline: self.format_recommendation(), scope: vec![text], details }
    }
}

fn render_candidates(report: &KeyReport) -> Html {
    let comparison = &report.comparison;
    maud::html! {
        .candidates {
            @for (index, key) in comparison.keys.iter().enumerate() {
                @let (bytes, newest) = (key.loads.iter().map(|load| load.bytes).collect_vec(), key.inserts.iter().sum());
                section.best[index == comparison.best && comparison.is_conclusive && key.warnings.is_empty()] {
                    h3 { (report.format_pattern(index)) }
                    (html::render_bars("Data", report.shards, &bytes, bytes.iter().sum()))
                    (html::render_bars(&format!("Newest {newest} documents"), report.shards, &key.inserts, newest))
                    p {
                        (format_count(key.characteristics.distinct_values as u64, "value", "values")) ". "
                        (key.count_targeted_queries()) " of " (key.query_targets.len()) " queries go to one shard."
                    }
                    @if key.warnings.is_empty() { p { "✓ No warnings." } } @else { p.alarm { "✗ " (report.format_warnings(key)) "." } }
                }
            }
        }
    }
}
