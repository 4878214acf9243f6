//! The bounds of one search of any model, as a result reports them.

use serde::Serialize;

/// The bounds of one search. A bound that the model does not have is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SearchBounds {
    /// The highest term.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terms: Option<u32>,
    /// The maximum oplog length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<u32>,
    /// The highest config version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub versions: Option<u32>,
    /// The number of shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shards: Option<u32>,
    /// The number of keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<u32>,
    /// The number of routers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routers: Option<u32>,
    /// The maximum number of migrations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migrations: Option<u32>,
    /// The maximum number of writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes: Option<u32>,
    /// The number of transactions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transactions: Option<u32>,
    /// The maximum number of statements in a transaction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statements: Option<u32>,
    /// The number of cluster times at which a transaction can begin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_times: Option<u32>,
    /// The maximum number of messages that are delayed at once.
    pub delayed: Option<usize>,
    /// The maximum number of steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_depth: Option<usize>,
    /// The names of the features that are disabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without: Option<Vec<String>>,
    /// The name of the keys' initial placement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<String>,
}
