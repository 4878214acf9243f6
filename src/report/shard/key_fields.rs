//! The JSON object that `shard key` prints for each candidate.

use super::serialize_by_shard;
use serde::Serialize;
use serde_json::Value;
use splitvote_shard_keys::balancer::DataSize;

#[derive(Serialize)]
pub(super) struct CandidateFields<'a> {
    pub key: Value,
    #[serde(rename = "keyCharacteristics")]
    pub key_characteristics: KeyCharacteristics,
    pub range_bytes: u64,
    pub ranges: usize,
    pub jumbo_ranges: usize,
    #[serde(serialize_with = "serialize_by_shard")]
    pub shards: Vec<(&'a str, ShardLoad)>,
    pub queries: Vec<QueryFields>,
    #[serde(rename = "flaws")]
    pub warnings: Vec<String>,
    pub best: bool,
    pub recommendation: String,
}

/// The fields that MongoDB's `analyzeShardKey` command returns under the same names.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct KeyCharacteristics {
    pub num_docs_total: u64,
    pub avg_doc_size_bytes: u64,
    pub num_docs_sampled: u64,
    pub num_distinct_values: usize,
    pub most_common_values: Vec<ValueFrequency>,
    pub monotonicity: MonotonicityFields,
}

#[derive(Serialize)]
pub(super) struct ValueFrequency {
    pub value: Value,
    pub frequency: u64,
}

#[derive(Serialize)]
pub(super) struct MonotonicityFields {
    #[serde(rename = "type")]
    pub kind: &'static str,
    #[serde(rename = "recordIdCorrelationCoefficient", skip_serializing_if = "Option::is_none")]
    pub correlation: Option<f64>,
}

#[derive(Serialize)]
pub(super) struct ShardLoad {
    #[serde(flatten)]
    pub size: DataSize,
    /// The number of newest documents that the shard received.
    pub newest: u64,
}

#[derive(Serialize)]
pub(super) struct QueryFields {
    pub filter: Value,
    /// The number of shards that the query targets.
    pub shards: usize,
    pub broadcast: bool,
}
