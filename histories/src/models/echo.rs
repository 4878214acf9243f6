//! Checks Maelstrom's `echo`: each reply has its request's value, by itself or in the field `echo`.

use crate::key_history::{KeyHistory, KeyResult};
use crate::{AnomalyKind, Coverage, Error};

pub(super) fn check_echo(key: &KeyHistory) -> Result<KeyResult, Error> {
    let mut wrong_replies = Vec::new();
    for operation in key.iter_acknowledged() {
        let (request, reply) = (key.get_invocation_value(operation)?, key.get_output(operation)?);
        if reply != request && reply.get_field("echo") != Some(&request) {
            wrong_replies.push((operation, request));
        }
    }
    let anomaly = key.build_anomaly_for_first(AnomalyKind::WrongEcho, &wrong_replies, |(operation, request)| {
        let line = key.get_completion_line(operation);
        (
            format!("The reply on line {line} does not have its request's value, {}.", request.format_truncated()),
            vec![*operation],
        )
    });
    Ok(KeyResult::from_anomalies(anomaly, Coverage::from_checked_replies(key.iter_acknowledged().count(), 1)))
}
