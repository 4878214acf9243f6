//! Compares candidate shard keys: how each distributes the data and new inserts, and how it targets queries.
//!
//! All but the newest documents are split into ranges as the server would, and each range is assigned to the least
//! loaded shard. The newest documents are then routed as inserts. The thresholds of the [warnings](KeyWarning) are
//! this project's, and not MongoDB's.

use crate::balancer::{DataSize, JUMBO_FACTOR};
use crate::distribution::KeyDistribution;
use crate::error::Error;
use crate::key_statistics::SampledDocument;
use crate::target::{Reason, Router};
use crate::{
    Characteristics, CollectionStatistics, DEFAULT_RANGE_BYTES, Key, KeyStatistics, Range, RoutingTable, Shard, Version,
};
use bson::{Bson, Document, RawDocumentBuf, doc};
use itertools::Itertools;
use rayon::prelude::*;

/// A small collection is split into about this many ranges per shard, as if it had grown.
const RANGES_PER_SHARD: u64 = 8;

/// A description of the warning thresholds, for reports.
pub const THRESHOLDS: &str = "few values is under 100 for each shard; a hot value has over 10% of the documents; \
                              data or inserts are concentrated when one shard has over twice its share, or over 75%; \
                              and queries scatter when fewer than half of your own go to one shard";
const MIN_VALUES_PER_SHARD: usize = 100;
const HOT_SHARE: f64 = 0.1;
const MAX_SHARD_SHARE: f64 = 0.75;

/// The number of newest documents that may go to one shard by chance, beyond twice its share.
const INSERT_SKEW_TOLERANCE: f64 = 10.0;

/// The minimum number of documents for a conclusive comparison.
const MIN_DOCUMENTS: u64 = 40;

/// A warning about a shard key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum KeyWarning {
    /// No document has a value for one of the key's fields.
    MissingField,
    /// The key has too few distinct values to form many ranges.
    FewValues,
    /// One value has a large share of the documents.
    HotValue,
    /// Some ranges are too large to move, and cannot be split.
    JumboRanges,
    /// One shard has a large share of the bytes, for example because the documents of some key values are far larger
    /// than the rest.
    ConcentratedData,
    /// New documents go mostly to one shard.
    ConcentratedInserts,
    /// Most of the user's own queries are sent to several shards.
    ScatteredQueries,
}

/// The evaluation of one candidate key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyEvaluation {
    /// The key characteristics that `analyzeShardKey` reports.
    pub characteristics: Characteristics,
    /// The number of ranges.
    pub ranges: usize,
    /// The number of jumbo ranges.
    pub jumbo_ranges: usize,
    /// The data size of each shard, including the newest documents.
    pub loads: Vec<DataSize>,
    /// The number of newest documents that went to each shard.
    pub inserts: Vec<u64>,
    /// For each query, `(number of shards targeted, whether it is broadcast because it has no bounds)`.
    pub query_targets: Vec<(usize, bool)>,
    /// The number of queries with a condition on the key's first field.
    pub first_field_query_count: usize,
    /// The paths of the key's fields for which no document has a value.
    pub missing_fields: Vec<String>,
    /// The warnings about this key.
    pub warnings: Vec<KeyWarning>,
}

/// The comparison of all candidate keys.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The evaluations, in the order of the candidate keys.
    pub keys: Vec<KeyEvaluation>,
    /// The index of the best key: the one with the fewest warnings, then the least skew, then the fewest shards
    /// targeted. A key with a missing field ranks last.
    pub best: usize,
    /// Whether there are several shards, and enough data to give each a range.
    pub is_conclusive: bool,
    /// The size at which ranges were split.
    pub range_bytes: u64,
    /// The user's queries, or generated typical queries if the user gave none.
    pub queries: Vec<RawDocumentBuf>,
}

impl KeyEvaluation {
    /// Returns the number of queries that this key routes to a single shard.
    pub fn count_targeted_queries(&self) -> usize {
        self.query_targets.iter().filter(|&&(shards, is_broadcast)| shards == 1 && !is_broadcast).count()
    }

    /// Returns the largest fraction of the bytes that one shard has.
    pub fn get_max_data_share(&self) -> f64 {
        let bytes = self.loads.iter().map(|load| load.bytes);
        bytes.clone().max().unwrap_or(0) as f64 / bytes.sum::<u64>() as f64
    }

    /// Returns the largest fraction of the newest documents that one shard received.
    pub fn get_max_insert_share(&self) -> f64 {
        self.inserts
            .iter()
            .max()
            .map_or(0.0, |&max_count| max_count as f64 / self.inserts.iter().sum::<u64>().max(1) as f64)
    }
}

/// Evaluates each candidate key of `collection` on `shards` shards. Returns an error if one of `queries` is not a
/// valid filter.
pub fn compare_keys(
    collection: &CollectionStatistics,
    shards: usize,
    range_bytes: Option<u64>,
    queries: Option<Vec<RawDocumentBuf>>,
) -> Result<Comparison, Error> {
    let range_bytes =
        range_bytes.unwrap_or((collection.bytes / (shards as u64 * RANGES_PER_SHARD)).clamp(1, DEFAULT_RANGE_BYTES));
    let (are_user_queries, queries) =
        (queries.is_some(), queries.unwrap_or_else(|| generate_typical_queries(collection)));
    let evaluate_key = |statistics| {
        let (table, mut evaluation) = simulate_placement(collection, statistics, shards, range_bytes);
        let router = Router::new(&statistics.pattern, &table);
        for query in &queries {
            let target = router.target_filter(query)?;
            evaluation.query_targets.push((target.shards.len(), target.reason.is_broadcast()));
            let lacks_first_field = match &target.reason {
                Reason::NoCondition(_) | Reason::UnboundedClause(_) | Reason::TriviallyFalse => true,
                Reason::UnknownOperator(_, operator) => ["$expr", "$where", "$jsonSchema"].contains(&operator.as_str()),
                _ => false,
            };
            evaluation.first_field_query_count += usize::from(!lacks_first_field);
        }
        evaluation.warnings = find_warnings(&evaluation, collection.documents, are_user_queries);
        Ok::<_, Error>(evaluation)
    };
    let keys: Vec<KeyEvaluation> =
        collection.key_statistics.par_iter().map(evaluate_key).collect::<Vec<_>>().into_iter().try_collect()?;
    let cost = |key: &KeyEvaluation| {
        let shard_counts = key
            .query_targets
            .iter()
            .map(|&(shard_counts, is_broadcast)| if is_broadcast { shards } else { shard_counts });
        let skew = if key.warnings.is_empty() { 0.0 } else { key.get_max_insert_share().max(key.get_max_data_share()) };
        (
            !key.missing_fields.is_empty(),
            key.warnings.len(),
            (skew * 10.0) as u8,
            shard_counts.sum::<usize>(),
            key.inserts.iter().max().copied(),
        )
    };
    let best = keys.iter().position_min_by_key(cost).unwrap_or(0);
    let is_conclusive =
        shards > 1 && collection.documents >= MIN_DOCUMENTS && collection.bytes / range_bytes >= shards as u64;
    Ok(Comparison { best, is_conclusive, keys, range_bytes, queries })
}

fn simulate_placement(
    collection: &CollectionStatistics,
    statistics: &KeyStatistics,
    shards: usize,
    range_bytes: u64,
) -> (RoutingTable, KeyEvaluation) {
    let newest = collection
        .newest
        .iter()
        .map(|sample| (collection.get_sample_key(statistics, sample), sample.bytes))
        .collect_vec();
    let (distribution, end) =
        (KeyDistribution::from_statistics(statistics, newest.iter().cloned()), statistics.pattern.get_max_key());
    let (mut rest, mut min, mut table_ranges) =
        (distribution.get_full_span(), statistics.pattern.get_min_key(), Vec::new());
    let (range_documents, mut loads) =
        (distribution.get_span_size(&rest).get_documents_per_range(range_bytes), vec![DataSize::default(); shards]);
    while min < end {
        let split_point = distribution
            .find_split_point(&rest, range_documents)
            .filter(|&split_point| distribution.get_key(split_point) < end);
        let (max, size) = (
            split_point.map_or(end.clone(), |split_point| distribution.get_key(split_point)),
            distribution.get_span_size(&(rest.start..split_point.unwrap_or(rest.end))),
        );
        let shard = Shard(loads.iter().position_min_by_key(|load| load.bytes).unwrap_or(0));
        loads[shard.0] += size;
        let range = Range {
            max: max.clone(),
            shard,
            version: Version::default(),
            is_jumbo: size.documents > JUMBO_FACTOR * range_documents,
        };
        table_ranges.push((std::mem::replace(&mut min, max), range));
        rest.start = split_point.unwrap_or(rest.end);
    }
    let (table, mut inserts) = (RoutingTable::from_ranges(table_ranges.into_iter()), vec![0; shards]);
    for (key, bytes) in newest {
        let Shard(shard) = table.find_range(&key).1.shard;
        loads[shard] += DataSize { documents: 1, bytes };
        inserts[shard] += 1;
    }
    let (ranges, jumbo_ranges) = (table.ranges().len(), table.ranges().filter(|(_, range)| range.is_jumbo).count());
    let characteristics = statistics.compute_characteristics();
    (
        table,
        KeyEvaluation {
            characteristics,
            ranges,
            jumbo_ranges,
            loads,
            inserts,
            query_targets: Vec::new(),
            first_field_query_count: 0,
            missing_fields: statistics.find_missing_fields(),
            warnings: Vec::new(),
        },
    )
}

fn find_warnings(key: &KeyEvaluation, documents: u64, are_own_queries: bool) -> Vec<KeyWarning> {
    let (Characteristics { distinct_values, most_common, .. }, shards) = (&key.characteristics, key.loads.len());
    let max_frequency = most_common.first().map_or(0, |&(_, count)| count);
    let is_skewed = |share: f64, slack: f64| shards > 1 && share > MAX_SHARD_SHARE.min(2.0 / shards as f64 + slack);
    let newest = key.inserts.iter().sum::<u64>() as f64;
    let tests = [
        (KeyWarning::MissingField, !key.missing_fields.is_empty()),
        (KeyWarning::FewValues, *distinct_values < MIN_VALUES_PER_SHARD * shards && max_frequency > 1),
        (KeyWarning::HotValue, max_frequency as f64 > HOT_SHARE * documents as f64 && max_frequency > 1),
        (KeyWarning::JumboRanges, key.jumbo_ranges > 0),
        (KeyWarning::ConcentratedData, is_skewed(key.get_max_data_share(), 0.0)),
        (KeyWarning::ConcentratedInserts, is_skewed(key.get_max_insert_share(), INSERT_SKEW_TOLERANCE / newest)),
        (KeyWarning::ScatteredQueries, are_own_queries && key.count_targeted_queries() * 2 < key.query_targets.len()),
    ];
    tests.into_iter().filter_map(|(warning, applies)| applies.then_some(warning)).collect()
}

/// Generates queries from one of the newest documents: an equality on each candidate field, an equality on all fields
/// of each compound key, and a `$gte` on each date field.
fn generate_typical_queries(collection: &CollectionStatistics) -> Vec<RawDocumentBuf> {
    let count_non_null = |sample: &&SampledDocument| {
        sample.values.iter().filter(|[value, _]| *value != Key::from_valid_value(bson::RawBsonRef::Null)).count()
    };
    let Some(sample) = collection.newest.iter().rev().max_by_key(count_non_null) else { return Vec::new() };
    let values = collection
        .fields
        .iter()
        .zip(&sample.values)
        .filter_map(|(field, [value, _])| Some((field.path.clone(), value.decode_values().next()?)));
    // A document or a regular expression would otherwise be read as operators.
    let equality = |value: &Bson| {
        if matches!(value, Bson::Document(_) | Bson::RegularExpression(_)) {
            doc! { "$eq": value }.into()
        } else {
            value.clone()
        }
    };
    let values: Document = values.collect();
    let build_equality = |paths: &mut dyn Iterator<Item = &String>| {
        paths.filter_map(|path| Some((path.clone(), equality(values.get(path)?)))).collect::<Document>()
    };
    let single_field = values.keys().map(|path| build_equality(&mut [path].into_iter()));
    let whole_key = collection
        .key_statistics
        .iter()
        .map(|statistics| build_equality(&mut statistics.pattern.fields().iter().map(|field| &field.path)));
    let recent = values
        .iter()
        .filter(|(_, value)| value.as_datetime().is_some())
        .map(|(path, since)| doc! { path: { "$gte": since } });
    let queries = single_field.chain(whole_key).chain(recent).filter_map(|query| RawDocumentBuf::try_from(query).ok());
    queries.unique_by(|query| query.as_bytes().to_vec()).collect()
}
