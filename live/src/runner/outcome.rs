//! Classifies the driver's result as `ok`, `fail` or `info` for a history.
//!
//! A write has certainly failed only if no server was selected, if the only server that received it was not primary,
//! or if its transaction's commit was never sent. In any other case it may have taken effect.

use mongodb::error::{Error, ErrorKind, WriteFailure};
use splitvote_histories::Outcome;
use splitvote_model::simulation::OperationResult;

const NOT_WRITABLE_PRIMARY: i32 = 10107;

/// The driver's attempts at one operation.
#[derive(Clone, Debug, Default)]
pub(super) struct AttemptLog {
    /// The server that received the last command.
    pub host: Option<String>,
    /// The number of commands sent that can take effect: writes, or a transaction's commits.
    pub attempts: u32,
    /// The number of attempts that were rejected with `NotWritablePrimary` and no write concern error.
    pub rejections: u32,
    /// Whether the operation may send a command that takes effect: a write from its start, a transaction once it
    /// commits.
    pub may_take_effect: bool,
    /// Whether the client has stopped waiting for the operation.
    pub is_abandoned: bool,
}

/// The result of waiting for an operation.
pub(super) enum ClassifiedOutcome {
    Answered(OperationResult),
    Failed(Error),
    TimedOut,
}

pub(super) fn is_not_primary_rejection(error: &Error) -> bool {
    let has_concern_error =
        error.server_response().is_some_and(|reply| reply.get_document("writeConcernError").is_ok());
    matches!(&*error.kind, ErrorKind::Command(error) if error.code == NOT_WRITABLE_PRIMARY) && !has_concern_error
}

impl ClassifiedOutcome {
    /// Returns `(outcome, error name)` for this result, given the driver's `attempt_log`.
    pub fn classify_outcome(&self, attempt_log: &AttemptLog) -> (Outcome, Option<String>) {
        let info_if = |may_have_happened| if may_have_happened { Outcome::Info } else { Outcome::Fail };
        match self {
            // An attempt without a reply may still be in flight.
            ClassifiedOutcome::Answered(OperationResult::Mismatch) => {
                (info_if(attempt_log.attempts > attempt_log.rejections + 1), Some("NoMatch".into()))
            }
            ClassifiedOutcome::Answered(_) => (Outcome::Ok, None),
            ClassifiedOutcome::TimedOut => (info_if(attempt_log.may_take_effect), Some("Timeout".into())),
            ClassifiedOutcome::Failed(error) => {
                let was_not_sent =
                    attempt_log.attempts == 0 && matches!(*error.kind, ErrorKind::ServerSelection { .. });
                let was_rejected =
                    (attempt_log.attempts, attempt_log.rejections) == (1, 1) && is_not_primary_rejection(error);
                (info_if(attempt_log.may_take_effect && !was_not_sent && !was_rejected), Some(get_error_name(error)))
            }
        }
    }
}

/// Returns the server's code name for `error`, or the drivers' standard name for it.
fn get_error_name(error: &Error) -> String {
    let format_name = |name: &str, code: i32| if name.is_empty() { format!("Code{code}") } else { name.into() };
    match &*error.kind {
        ErrorKind::Command(error) => format_name(&error.code_name, error.code),
        ErrorKind::Write(WriteFailure::WriteConcernError(error)) => format_name(&error.code_name, error.code),
        ErrorKind::Write(WriteFailure::WriteError(error)) => {
            format_name(error.code_name.as_deref().unwrap_or(""), error.code)
        }
        ErrorKind::Io(_) | ErrorKind::ConnectionPoolCleared { .. } => "NetworkError".into(),
        ErrorKind::ServerSelection { .. } => "ServerSelectionTimeout".into(),
        other => other.to_string(),
    }
}

/// Formats `error` without the driver's dump of its topology state.
pub(super) fn describe_error(error: &Error) -> String {
    match &*error.kind {
        ErrorKind::ServerSelection { message, .. } => {
            let causes = message.split("Error: Kind: ").skip(1).filter_map(|rest| rest.split(", labels").next());
            let cause = causes.take(1).map(|cause| format!(" ({cause})")).collect::<String>();
            format!("no suitable server was found{cause}")
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn build_command_error(code: i32, name: &str) -> ClassifiedOutcome {
        let error = serde_json::from_value(json!({ "code": code, "codeName": name, "errmsg": "" })).unwrap();
        ClassifiedOutcome::Failed(ErrorKind::Command(error).into())
    }

    fn build_concern_error(code: i32) -> ClassifiedOutcome {
        let error = serde_json::from_value(json!({ "code": code, "errmsg": "" })).unwrap();
        ClassifiedOutcome::Failed(ErrorKind::Write(WriteFailure::WriteConcernError(error)).into())
    }

    async fn build_selection_error() -> ClassifiedOutcome {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let uri = format!("mongodb://{}/?serverSelectionTimeoutMS=1", socket.local_addr().unwrap());
        ClassifiedOutcome::Failed(
            mongodb::Client::with_uri_str(uri).await.unwrap().list_database_names().await.unwrap_err(),
        )
    }

    #[tokio::test]
    async fn a_write_fails_only_when_it_cannot_have_happened() {
        let network = || ClassifiedOutcome::Failed(std::io::ErrorKind::ConnectionReset.into());
        let mismatch = || ClassifiedOutcome::Answered(OperationResult::Mismatch);
        let mut cases = vec![
            (build_command_error(10107, "NotWritablePrimary"), [1, 1], Outcome::Fail, "NotWritablePrimary"),
            (build_command_error(10107, "NotWritablePrimary"), [1, 0], Outcome::Info, "NotWritablePrimary"),
            (build_command_error(10107, "NotWritablePrimary"), [2, 1], Outcome::Info, "NotWritablePrimary"),
            (build_command_error(10107, "NotWritablePrimary"), [2, 2], Outcome::Info, "NotWritablePrimary"),
            (
                build_command_error(11602, "InterruptedDueToReplStateChange"),
                [1, 0],
                Outcome::Info,
                "InterruptedDueToReplStateChange",
            ),
            (build_selection_error().await, [0, 0], Outcome::Fail, "ServerSelectionTimeout"),
            (build_selection_error().await, [1, 0], Outcome::Info, "ServerSelectionTimeout"),
            (network(), [1, 0], Outcome::Info, "NetworkError"),
            (ClassifiedOutcome::TimedOut, [0, 0], Outcome::Info, "Timeout"),
            (mismatch(), [1, 0], Outcome::Fail, "NoMatch"),
            (mismatch(), [2, 1], Outcome::Fail, "NoMatch"),
            (mismatch(), [2, 0], Outcome::Info, "NoMatch"),
        ];
        let codes = [(64, "Code64"), (11602, "Code11602"), (100, "Code100"), (79, "Code79"), (10107, "Code10107")];
        cases.extend(codes.map(|(code, name)| (build_concern_error(code), [1, 0], Outcome::Info, name)));
        for (result, [attempts, rejections], outcome, name) in cases {
            let write = AttemptLog { attempts, rejections, may_take_effect: true, ..AttemptLog::default() };
            assert_eq!(result.classify_outcome(&write), (outcome, Some(name.into())), "{write:?}");
            // A read, or a transaction before its commit.
            assert_eq!(result.classify_outcome(&AttemptLog::default()).0, Outcome::Fail);
        }
    }
}
