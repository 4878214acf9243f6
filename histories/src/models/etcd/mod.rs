//! Checks linearizability of the key-value operations in etcd's robustness reports, with their revisions and leases.
//!
//! A read at an earlier revision is checked only for its header. Watches are not checked.

mod messages;

use super::custom::{CustomModel, HistoryModel, OperationValues};
use crate::key_history::{KeyHistory, KeyResult};
use crate::linearize::Sequential;
use crate::{Error, Value};
use itertools::Itertools;
use messages::{RangeRequest, Request, Response, Step, StepResult, Txn, TxnResponse, ValueOrHash};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

#[derive(PartialEq, Eq, Hash)]
struct Entry {
    value: ValueOrHash,
    mod_revision: i64,
    version: i64,
    lease_id: i64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Store {
    revision: i64,
    compact_revision: i64,
    entries: BTreeMap<Rc<str>, Rc<Entry>>,
    leases: BTreeSet<i64>,
}

struct EtcdModel;

impl Store {
    fn matches_range(&self, range: &RangeRequest, result: &StepResult) -> bool {
        let is_in_range = |key: &str| {
            if range.end.is_empty() { key == range.start } else { *range.start <= *key && *key < *range.end }
        };
        let expected = self.entries.iter().filter(|(key, _)| is_in_range(key));
        let (count, actual) = (expected.clone().count(), result.entries.as_deref().unwrap_or_default());
        result.count == count
            && actual.len() == if range.limit == 0 { count } else { count.min(range.limit) }
            && expected.zip(actual).all(|((key, entry), actual)| {
                (&**key, &entry.value, entry.mod_revision) == (&*actual.key, &actual.value, actual.mod_revision)
                    && actual.version.is_none_or(|version| version == entry.version)
            })
    }

    /// Applies `txn`, and returns `None` unless it gives `response`.
    fn apply_txn(&mut self, txn: &Txn, response: Option<&TxnResponse>) -> Option<()> {
        let has_failed = txn.conditions.iter().flatten().any(|condition| {
            let (mod_revision, version) =
                self.entries.get(&*condition.key).map_or((0, 0), |entry| (entry.mod_revision, entry.version));
            if condition.expected_version > 0 {
                version != condition.expected_version
            } else {
                mod_revision != condition.expected_revision
            }
        });
        let steps = if has_failed { &txn.operations_on_failure } else { &txn.operations_on_success }
            .as_deref()
            .unwrap_or_default();
        let results = response.map(|response| response.results.as_deref().unwrap_or_default());
        response
            .zip(results)
            .is_none_or(|(response, results)| response.failure == has_failed && results.len() == steps.len())
            .then_some(())?;
        let mod_revision = self.revision + 1;
        for (index, step) in steps.iter().enumerate() {
            let result = results.map(|results| &results[index]);
            match step {
                Step::Range { range } => result.is_none_or(|result| self.matches_range(range, result)).then_some(())?,
                Step::Put { put } if put.lease_id != 0 && !self.leases.contains(&put.lease_id) => {}
                Step::Put { put } => {
                    let version = self.entries.get(&*put.key).map_or(1, |entry| entry.version + 1);
                    let entry = Entry { value: put.value.clone(), mod_revision, version, lease_id: put.lease_id };
                    self.entries.insert(put.key.as_str().into(), entry.into());
                    self.revision = mod_revision;
                }
                Step::Delete { delete } => {
                    let is_deleted = self.entries.remove(&*delete.key).is_some();
                    self.revision = if is_deleted { mod_revision } else { self.revision };
                    result.is_none_or(|result| result.deleted == usize::from(is_deleted)).then_some(())?;
                }
            }
        }
        Some(())
    }
}

impl Sequential for EtcdModel {
    type State = Store;
    type Op = (Request, Option<Response>);

    fn initial(&self) -> Store {
        Store { revision: 1, compact_revision: -1, entries: BTreeMap::new(), leases: BTreeSet::new() }
    }

    fn step(&self, store: &Store, op: &Self::Op) -> Option<Store> {
        self.step_owned(store.clone(), op)
    }

    fn step_owned(&self, mut store: Store, (request, response): &Self::Op) -> Option<Store> {
        let matches = |test: &dyn Fn(&Response) -> bool| response.as_ref().is_none_or(test).then_some(());
        // The revision of a defragmentation or a compaction is not linearizable, and neither changes a key.
        match request {
            Request { range: Some(range), .. } if (1..store.compact_revision).contains(&range.revision) => {
                return matches(&|response| !response.client_error.is_empty()).map(|()| store);
            }
            Request { range: Some(range), .. } if range.revision == 0 || range.revision == store.revision => {
                matches(&|response| response.range.as_ref().is_some_and(|result| store.matches_range(range, result)))?;
            }
            Request { range: Some(range), .. } => (range.revision < store.revision).then_some(())?,
            Request { txn: Some(txn), .. } => {
                matches(&|response| response.txn.is_some())?;
                store.apply_txn(txn, response.as_ref().and_then(|response| response.txn.as_ref()))?;
            }
            Request { lease_grant: Some(lease), .. } => _ = store.leases.insert(lease.id),
            Request { lease_revoke: Some(lease), .. } => {
                let key_count = store.entries.len();
                store.leases.remove(&lease.id);
                store.entries.retain(|_, entry| entry.lease_id != lease.id || lease.id == 0);
                store.revision += i64::from(store.entries.len() < key_count);
            }
            Request { compact: Some(compact), .. } => {
                matches(&|response| response.client_error.is_empty() == (compact.revision > store.compact_revision))?;
                store.compact_revision = store.compact_revision.max(compact.revision);
                return Some(store);
            }
            _ => return Some(store),
        }
        matches(&|response| response.revision == store.revision).map(|()| store)
    }

    fn is_read_only(&self, (request, _): &Self::Op) -> bool {
        matches!(request, Request { txn: None, lease_grant: None, lease_revoke: None, compact: None, .. })
    }

    fn estimate_heap_bytes(&self, store: &Store) -> usize {
        400 + 40 * (store.entries.len() + store.leases.len())
    }
}

fn deserialize_message<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_json::to_value(value)
        .and_then(serde_json::from_value)
        .map_err(|error| format!("this is not one of etcd's operations: {error}"))
}

impl HistoryModel for EtcdModel {
    fn decode_operation(&self, operation: OperationValues) -> Result<Self::Op, String> {
        Ok((deserialize_message(&operation.input)?, operation.output.as_ref().map(deserialize_message).transpose()?))
    }

    fn describe_state(&self, store: &Store) -> String {
        let entries = store.entries.iter().map(|(key, entry)| format!("{key:?} from revision {}", entry.mod_revision));
        format!("revision {}, with [{}]", store.revision, entries.format(", "))
    }
}

pub(super) fn check_etcd(key: &KeyHistory) -> Result<KeyResult, Error> {
    let result = CustomModel::new(|_| Ok(EtcdModel)).0(key)?;
    Ok(KeyResult {
        note: Some("Not checked: watches, and the content of reads at earlier revisions.".into()),
        ..result
    })
}
