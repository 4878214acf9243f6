//! The requests and responses in etcd's robustness reports. Go writes an empty list as null, so each list is optional.

use serde::Deserialize;

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Request {
    pub range: Option<RangeRequest>,
    pub txn: Option<Txn>,
    pub lease_grant: Option<Lease>,
    pub lease_revoke: Option<Lease>,
    pub compact: Option<Compact>,
}

#[derive(Deserialize, Default, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase")]
pub(super) struct RangeRequest {
    pub start: String,
    pub end: String,
    pub limit: usize,
    #[serde(default)]
    pub revision: i64,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Txn {
    pub conditions: Option<Vec<Condition>>,
    pub operations_on_success: Option<Vec<Step>>,
    pub operations_on_failure: Option<Vec<Step>>,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Condition {
    pub key: String,
    pub expected_revision: i64,
    #[serde(default)]
    pub expected_version: i64,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(tag = "Type", rename_all_fields = "PascalCase")]
pub(super) enum Step {
    #[serde(rename = "range-operation")]
    Range { range: RangeRequest },
    #[serde(rename = "put-operation")]
    Put { put: Put },
    #[serde(rename = "delete-operation")]
    Delete { delete: Delete },
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Put {
    pub key: String,
    pub value: ValueOrHash,
    #[serde(rename = "LeaseID")]
    pub lease_id: i64,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Delete {
    pub key: String,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct Lease {
    #[serde(rename = "LeaseID")]
    pub id: i64,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Compact {
    pub revision: i64,
}

/// A short value, or the hash of a long one.
#[derive(Clone, Deserialize, Default, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase", default)]
pub(super) struct ValueOrHash {
    pub value: String,
    pub hash: u32,
}

#[derive(Deserialize, Default, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase", default)]
pub(super) struct Response {
    pub txn: Option<TxnResponse>,
    pub range: Option<StepResult>,
    pub client_error: String,
    pub revision: i64,
}

#[derive(Deserialize, Default, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase", default)]
pub(super) struct TxnResponse {
    pub failure: bool,
    pub results: Option<Vec<StepResult>>,
}

#[derive(Deserialize, Default, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase", default)]
pub(super) struct StepResult {
    #[serde(rename = "KVs")]
    pub entries: Option<Vec<KeyValue>>,
    pub count: usize,
    pub deleted: usize,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "PascalCase")]
pub(super) struct KeyValue {
    pub key: String,
    pub value: ValueOrHash,
    pub mod_revision: i64,
    /// The number of puts since the key was created. Older reports lack it.
    pub version: Option<i64>,
}
