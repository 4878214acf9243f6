//! Detects violations that result from recording a timeout as a failure, which is the most common mistake in a test.
//! The key is checked again with such failures treated as indeterminate.

use crate::key_history::{KeyHistory, KeyResult};
use crate::models::KeyChecker;
use crate::{Anomaly, Error, Limits, Operation, Settings};
use std::time::{Duration, Instant};

/// The recheck's base timeout, which is added to a multiple of the first check's duration. It is short, because the
/// verdict is already known.
const RECHECK_BASE_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs `checker` on `key`. If a failure that looks like a timeout causes an anomaly, the explanation names that
/// failure.
pub(super) fn check_with_timeout_recheck(key: KeyHistory, checker: KeyChecker) -> Result<KeyResult, Error> {
    let started = Instant::now();
    let mut result = checker(&key)?;
    let suspects: Vec<_> = if result.anomalies.is_empty() {
        Vec::new()
    } else {
        key.iter().filter(|operation| key.is_failed_with_timeout(operation)).collect()
    };
    let Some(last) = suspects.last() else { return Ok(result) };

    let recheck_deadline = Instant::now() + 20 * started.elapsed() + RECHECK_BASE_TIMEOUT;
    let deadline =
        Some(key.settings.limits.deadline.map_or(recheck_deadline, |deadline| deadline.min(recheck_deadline)));
    let settings = Settings { limits: Limits { deadline, ..key.settings.limits.clone() }, ..key.settings.clone() };
    let recheck = |last: &Operation| {
        checker(&KeyHistory { settings: &settings, indeterminate_before_offset: last.offsets[0] + 1, ..key }).ok()
    };
    let removes_anomaly = |rechecked: &Option<KeyResult>, anomaly: &Anomaly| {
        let is_same_anomaly = |other: &Anomaly| {
            other.lines.last() <= anomaly.lines.last() && (other.kind == anomaly.kind || other.prefix.is_some())
        };
        rechecked
            .as_ref()
            .is_some_and(|rechecked| rechecked.stop.is_none() && !rechecked.anomalies.iter().any(is_same_anomaly))
    };
    let all_rechecked = recheck(last);
    for anomaly in result.anomalies.iter_mut().filter(|anomaly| removes_anomaly(&all_rechecked, anomaly)) {
        // Find the shortest prefix of `suspects` that removes the anomaly when treated as indeterminate.
        let needed =
            suspects[..suspects.len() - 1].partition_point(|suspect| !removes_anomaly(&recheck(suspect), anomaly));
        anomaly.explanation += &format!(
            " The cause is a `fail` whose error looks like a timeout, on line {}: \
                 such an operation may have happened, and should be recorded as `info`.",
            key.history.get_line_number(suspects[needed].offsets[1])
        );
    }
    Ok(result)
}
