//! Parses the text that Plume, PolySI and AWDIT read: a line `r(KEY,VALUE,SESSION,TRANSACTION)` or `w(...)` for each event.

use super::numeric_lines::{scan_lines, scan_number};
use super::sessions::{Event, Sessions};
use super::token_cache::CachedPrefix;
use crate::{Error, History};
use foldhash::HashMap;

/// The transaction number of a write that was aborted.
const ABORTED: i64 = -1;

pub(super) fn is_plume(text: &str) -> bool {
    text.starts_with("r(") || text.starts_with("w(")
}

/// Removes two integers from the start of `rest`, each followed by its byte of `delimiters`.
#[inline(always)]
fn scan_pair(rest: &mut &[u8], delimiters: &[u8; 2]) -> Option<[i64; 2]> {
    let mut numbers = [0; 2];
    for (number, &delimiter) in numbers.iter_mut().zip(delimiters) {
        *number = scan_number(rest)?;
        *rest = rest.strip_prefix(&[delimiter])?;
    }
    Some(numbers)
}

pub(super) fn parse_history(text: String) -> Result<History, Error> {
    let (mut sessions, mut indexes, mut previous) = (Sessions::default(), HashMap::default(), CachedPrefix::EMPTY);
    let result = scan_lines(&text, |rest, line| {
        let &[kind @ (b'r' | b'w'), b'('] = rest.split_off(..2)? else { return None };
        let (is_write, [key, value]) = (kind == b'w', scan_pair(rest, b",,")?);
        // Most lines name the transaction of the line before.
        let transaction = previous.strip_from(rest).or_else(|| {
            let (start, name @ [session, number]) = (*rest, scan_pair(rest, b",)")?);
            if number == ABORTED {
                return Some(sessions.add_transaction(session, line, false));
            }
            let index = *indexes.entry(name).or_insert_with(|| sessions.add_transaction(session, line, true));
            previous = CachedPrefix::new(&start[..start.len() - rest.len()], index);
            Some(index)
        })?;
        sessions.add_event(Event { is_write, key, value, transaction });
        Some(())
    });
    result.map_err(|line| {
        Error::at_line(line, "expected r(KEY,VALUE,SESSION,TRANSACTION) or w(...), with four integers")
    })?;
    drop((text, indexes));
    sessions.build_history()
}
