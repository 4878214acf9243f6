//! Reads Jepsen's `history.txt`, and the same columns in a log: a process, a type, a function, a value and an optional
//! error.

use super::ParseSummary;
use super::dialect::Dialect;
use super::entry::{Entry, EntryType, Function, Process, to_relative_offset};
use super::scanner::{ScanResult, Scanner, build_syntax_error, build_truncation_error};
use super::timestamp::Timestamp;
use crate::Value;
use itertools::Itertools;

/// The names under which Jepsen has logged operations.
pub(super) const LOGGERS: [&str; 2] = ["jepsen.util", "jepsen.print"];

/// The maximum number of whitespace-separated tokens in the timestamp between a log line's logger and its process.
const MAX_CLOCK_TOKENS: usize = 4;

/// Passes every complete entry to `on_entries`, in order.
pub(super) fn parse_entries(
    text: &str,
    is_log: bool,
    mut on_entries: impl FnMut(&[Entry]) -> ScanResult<()>,
) -> ScanResult<ParseSummary> {
    let (mut start, mut summary, mut allows_continuation) = (0, ParseSummary::default(), false);
    for line in text.split_inclusive('\n') {
        let columns = if is_log {
            find_columns_in_log_line(line)
        } else {
            (is_operation(line) || !allows_continuation).then_some(0)
        };
        match columns {
            _ if line.trim().is_empty() => {}
            _ if line.trim_end().contains('\r') && !is_log => {
                return build_syntax_error(start, "lines end in a bare carriage return; save them with LF or CRLF");
            }
            Some(column) => {
                let is_unterminated = !line.ends_with('\n');
                match parse_entry(&text[..start + line.len()], start + column) {
                    Ok((mut entry, has_error)) => {
                        entry.timestamp = is_log.then(|| parse_clock_column(&line[..column])).flatten();
                        on_entries(&[entry])?;
                        allows_continuation = has_error;
                        summary.unterminated_entry = is_unterminated.then_some(entry.offset);
                    }
                    // A line that is truncated within its type column fails with an unknown-type error, so a short line
                    // also counts as truncated.
                    Err(error)
                        if is_unterminated
                            && (error.is_truncation || line[column..].split_whitespace().count() <= 2) =>
                    {
                        summary.truncation_error = Some(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            None => summary.skipped_line_count += 1,
        }
        start += line.len();
    }
    Ok(summary)
}

/// Returns whether `columns` starts with a process number, or has a type keyword as its second token.
fn is_operation(columns: &str) -> bool {
    let mut tokens = columns.split_whitespace();
    tokens.next().is_some_and(|process| process.parse::<i64>().is_ok() || process == ":nemesis")
        || tokens.next().is_some_and(is_type)
}

fn is_type(token: &str) -> bool {
    [":invoke", ":ok", ":fail", ":info"].contains(&token)
}

/// Returns the offset of the process column in a log `line`, if the line is an entry.
fn find_columns_in_log_line(line: &str) -> Option<usize> {
    let (_, rest) = LOGGERS.iter().find_map(|logger| line.split_once(logger))?;
    let columns = rest.strip_prefix([' ', ':'])?.trim_start_matches([' ', '-']);
    let columns = skip_clock_column(columns).unwrap_or(columns);
    is_operation(columns).then_some(line.len() - columns.len())
}

/// Returns the suffix of `columns` that starts at the process, if a timestamp such as `[ 1200 ]` or `04:05:01.2`
/// precedes the process.
fn skip_clock_column(columns: &str) -> Option<&str> {
    let mut token_pairs = columns.split_whitespace().tuple_windows().take(MAX_CLOCK_TOKENS + 1);
    let (process, _) = token_pairs.find(|(_, kind)| is_type(kind))?;
    let (clock, rest) = columns.split_at(process.as_ptr().addr() - columns.as_ptr().addr());
    let is_clock_character = |character: char| !character.is_alphabetic() || "TZmnsµ".contains(character);
    (clock.contains(|character: char| character.is_ascii_digit()) && clock.chars().all(is_clock_character))
        .then_some(rest)
}

/// Returns the clock column at the end of `prefix`, the part of a log line before its process, if the column is a
/// number or a date.
pub(crate) fn parse_clock_column(prefix: &str) -> Option<Timestamp> {
    let (_, rest) = LOGGERS.iter().find_map(|logger| prefix.split_once(logger))?;
    let clock = rest.trim_matches(|character: char| !character.is_alphanumeric());
    let number = || Timestamp::from_value(&Value::Atom(clock.into()));
    (!clock.is_empty()).then(|| Timestamp::from_value(&Value::Text(clock.into())).or_else(number))?
}

/// Parses the entry from `start` to the end of `text`, and returns `(entry, whether free text follows its value)`.
fn parse_entry(text: &str, start: usize) -> ScanResult<(Entry, bool)> {
    let mut scanner = Scanner::new(text, start, Dialect::Edn);
    let next = |scanner: &mut Scanner| match scanner.peek()? {
        Some(_) => Ok(scanner.offset),
        None => build_truncation_error(
            start,
            "this line is cut off, or is not an operation: it needs a process, a type, a function and a value",
        ),
    };
    let entry_offset = next(&mut scanner)?;
    let process = Process::scan(&mut scanner, entry_offset)?;
    let is_tabbed = text[scanner.offset..].starts_with('\t');
    next(&mut scanner)?;
    let kind = EntryType::scan(&mut scanner)?;
    next(&mut scanner)?;
    let function = Function::scan(&mut scanner)?;
    let entry = Entry {
        offset: entry_offset,
        process,
        value_offset: to_relative_offset(entry_offset, next(&mut scanner)?)?,
        key_offset: 0,
        timestamp: None,
        index: None,
        kind,
        function,
    };
    // A nemesis entry's value may be arbitrary text, so it is not parsed.
    if matches!(process, Process::Nemesis(_)) && (kind == EntryType::Info || function == Function::Other) {
        return Ok((entry, true));
    }
    scanner.skip_value()?;
    let rest = text[scanner.offset..].trim_end();
    let is_error = if is_tabbed { rest.starts_with('\t') } else { matches!(kind, EntryType::Fail | EntryType::Info) };
    if rest.split_whitespace().take(2).any(is_type) {
        build_syntax_error(start, "this line has a second operation")
    } else if !rest.is_empty() && !is_error {
        build_syntax_error(start, "there is more after the value; put a value with spaces in quotes")
    } else {
        Ok((entry, !rest.is_empty()))
    }
}

/// Parses the entry at the start of `line` into the equivalent map.
pub(crate) fn parse_entry_as_map(line: &str) -> Value {
    let mut scanner = Scanner::new(line, 0, Dialect::Edn);
    let named = |name: &str, value| (Value::Keyword(name.into()), value);
    let mut fields =
        Vec::from(["process", "type", "f", "value"].map(|name| named(name, scanner.scan_value().unwrap_or_default())));
    let error = line.get(scanner.offset..).unwrap_or_default().trim();
    fields.extend((!error.is_empty()).then(|| named("error", Value::Text(error.into()))));
    fields.sort();
    Value::Map(fields.into())
}
