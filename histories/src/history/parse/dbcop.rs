//! Parses dbcop's histories, in its bincode format or in either of its JSON formats.

use super::sessions::{Event, INITIAL_VALUE, Sessions};
use crate::{Error, History};
use serde::Deserialize;

/// The size of the five integers with which a bincode history starts.
const PARAMETER_BYTES: usize = 40;

#[derive(Deserialize)]
struct JsonHistory {
    data: Vec<Vec<JsonTransaction>>,
}

#[derive(Deserialize)]
struct JsonTransaction {
    events: Vec<JsonEvent>,
    #[serde(alias = "success")]
    committed: bool,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected an event with `write`, `variable`, `value` and `success`, or a `Read` or a `Write`"
)]
enum JsonEvent {
    Flat { write: bool, variable: i64, value: i64, success: bool },
    Tagged(TaggedEvent),
}

#[derive(Deserialize)]
enum TaggedEvent {
    Read { variable: i64, version: Option<i64> },
    Write { variable: i64, version: i64 },
}

/// Returns whether `text` starts like a history in JSON.
pub(super) fn is_dbcop_json(text: &str) -> bool {
    text.strip_prefix('{').is_some_and(|fields| fields.trim_start().starts_with("\"params\""))
        && text.contains("\"n_variable\"")
}

/// Adds `event`. If it did not succeed, a write is aborted by itself, and a read is omitted.
fn add_event(sessions: &mut Sessions, (session, line): (i64, usize), event: Event, has_succeeded: bool) {
    if has_succeeded {
        sessions.add_event(event);
    } else if event.is_write {
        let transaction = sessions.add_transaction(session, line, false);
        sessions.add_event(Event { transaction, ..event });
    }
}

pub(super) fn parse_json_history(text: &str) -> Result<History, Error> {
    let JsonHistory { data } = serde_json::from_str(text)
        .map_err(|error| Error::without_line(format!("this is not a dbcop history: {error}")))?;
    let (mut sessions, mut line) = (Sessions::default(), 0);
    for (transactions, session) in data.into_iter().zip(0..) {
        for JsonTransaction { events, committed } in transactions {
            line += 1;
            let transaction = sessions.add_transaction(session, line, committed);
            for event in events {
                // In the tagged format, null is the initial value and 0 is an ordinary version.
                let encode = |version: i64| if version == INITIAL_VALUE { i64::MAX } else { version };
                let (is_write, key, value, has_succeeded) = match event {
                    JsonEvent::Flat { write, variable, value, success } => (write, variable, value, success),
                    JsonEvent::Tagged(TaggedEvent::Read { variable, version }) => {
                        (false, variable, version.map_or(INITIAL_VALUE, encode), true)
                    }
                    JsonEvent::Tagged(TaggedEvent::Write { variable, version }) => {
                        (true, variable, encode(version), true)
                    }
                };
                add_event(&mut sessions, (session, line), Event { is_write, key, value, transaction }, has_succeeded);
            }
        }
    }
    sessions.build_history()
}

fn read_integer(bytes: &mut &[u8]) -> Option<i64> {
    Some(i64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?))
}

fn read_flag(bytes: &mut &[u8]) -> Option<bool> {
    bytes.split_off_first().filter(|&&byte| byte <= 1).map(|&byte| byte == 1)
}

fn read_sessions(bytes: &mut &[u8]) -> Option<Sessions> {
    bytes.split_off(..PARAMETER_BYTES)?;
    // A description and two dates precede the sessions.
    for _ in 0..3 {
        let length = read_integer(bytes)?.try_into().ok()?;
        bytes.split_off(..length)?;
    }
    let (mut sessions, mut events, mut line) = (Sessions::default(), Vec::new(), 0);
    for session in 0..read_integer(bytes)? {
        for _ in 0..read_integer(bytes)? {
            for _ in 0..read_integer(bytes)? {
                events.push((read_flag(bytes)?, read_integer(bytes)?, read_integer(bytes)?, read_flag(bytes)?));
            }
            line += 1;
            let transaction = sessions.add_transaction(session, line, read_flag(bytes)?);
            for (is_write, key, value, has_succeeded) in events.drain(..) {
                add_event(&mut sessions, (session, line), Event { is_write, key, value, transaction }, has_succeeded);
            }
        }
    }
    bytes.is_empty().then_some(sessions)
}

pub(super) fn parse_bincode_history(bytes: &[u8]) -> Result<History, Error> {
    let mut remaining = bytes;
    let sessions = read_sessions(&mut remaining).ok_or_else(|| {
        let offset = bytes.len() - remaining.len();
        Error::without_line(format!("byte {offset}: the file is cut off, or is not a dbcop history in bincode"))
    });
    sessions?.build_history()
}
