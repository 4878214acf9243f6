//! Checks that no two successful `generate` operations return the same id.

use crate::key_history::{KeyHistory, KeyResult};
use crate::{AnomalyKind, Coverage, Error, Value};
use foldhash::{HashMap, HashMapExt};

pub(super) fn check_unique_ids(key: &KeyHistory) -> Result<KeyResult, Error> {
    let (mut generators, mut duplicates) = (HashMap::with_capacity(key.operations.len()), Vec::new());
    for operation in key.iter_acknowledged() {
        match key.get_output(operation)? {
            Value::Nil => {
                return Err(key.history.build_error_at(operation.offsets[1], "this generate is `ok` but has no id"));
            }
            id => duplicates.extend(generators.insert(id, operation).map(|earlier| [earlier, operation])),
        }
    }
    let anomaly = key.build_anomaly_for_first(AnomalyKind::Duplicate, &duplicates, |operations| {
        let [first, second] = operations.map(|operation| key.get_completion_line(operation));
        let id = key.build_evidence(operations[0]).value;
        (format!("The id {id} was returned on line {first} and again on line {second}."), operations.into())
    });
    Ok(KeyResult::from_anomalies(anomaly, Coverage::from_checked_replies(key.iter_acknowledged().count(), 2)))
}
