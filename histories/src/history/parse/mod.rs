//! Parses a history in any of its formats. The format is detected from the content, not from the file name.

pub(super) mod builder;
mod cobra;
mod dbcop;
pub(crate) mod dialect;
mod edn_json;
pub(crate) mod entry;
mod fastlin;
mod intervals;
pub(crate) mod key_splitter;
mod literals;
mod numeric_lines;
mod open;
mod order_check;
mod pairing;
mod plume;
pub(crate) mod scanner;
mod sessions;
pub(crate) mod text_format;
pub(crate) mod timestamp;
mod token_cache;

pub use scanner::MAX_DEPTH;

use super::{Timing, Truncation};
use crate::{Error, History};
use dialect::Dialect;
use pairing::{PairedEntries, Pairing};
use scanner::Scanner;

/// The number of bytes that one thread parses at a time.
const CHUNK_BYTES: usize = 1 << 19;

/// The results of parsing other than the entries: skipped lines and signs of truncation.
#[derive(Default)]
struct ParseSummary {
    /// The number of lines that are not entries: the rest of a log, or further lines of an error.
    skipped_line_count: usize,
    /// The error that an incomplete last record caused.
    truncation_error: Option<Box<scanner::SyntaxError>>,
    /// The offset of the last entry, if it is a text line without a newline.
    unterminated_entry: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Maps(Dialect),
    Columns,
    Log,
    /// The entries that `builder` writes.
    Converted(Dialect),
}

impl Format {
    fn detect_format(text: &str) -> Result<Format, Error> {
        let mut scanner = Scanner::new(text, 0, Dialect::Edn);
        let rest = match scanner.peek() {
            Ok(None) => return Err(Error::without_line("the file is empty")),
            Ok(Some(_)) => &text[scanner.offset..],
            Err(_) => return Ok(Format::Maps(Dialect::Edn)),
        };
        let inside = rest.strip_prefix(['[', '(']).unwrap_or(rest).trim_start();
        let first_name =
            inside.strip_prefix('{').and_then(|fields| fields.trim_start().strip_prefix('"')?.split_once('"'));
        let first_line = rest.lines().next().unwrap_or_default();
        Ok(match first_name {
            Some((_, after)) if after.trim_start().starts_with(':') => Format::Maps(Dialect::Json),
            _ if inside.is_empty() || inside.starts_with(['{', '#', ';', ']', ')', '[']) => Format::Maps(Dialect::Edn),
            _ if first_line.split_whitespace().nth(1).is_some_and(|kind| kind.starts_with(':')) => Format::Columns,
            _ if text_format::LOGGERS.iter().any(|logger| text.contains(logger)) => Format::Log,
            _ if text.contains("jepsen.core") => {
                return Err(Error::without_line(
                    "this Jepsen log has no operations, so its test ended before any began",
                ));
            }
            _ => {
                let cause = "this is not a history: expected EDN or JSON operations, history.txt, a Jepsen log, or the text of Plume or fastlin";
                return Err(Error::at_line(text[..scanner.offset].matches('\n').count() + 1, cause));
            }
        })
    }

    pub fn get_dialect(self) -> Dialect {
        if let Format::Maps(dialect) | Format::Converted(dialect) = self { dialect } else { Dialect::Edn }
    }
}

/// Parses `text` if its format has one record for each operation or event. It may then take the text, to free it early.
fn convert_records(text: &mut String) -> Option<Result<History, Error>> {
    let start = text.trim_start();
    let result = if plume::is_plume(start) {
        plume::parse_history(std::mem::take(text))
    } else if let Some(model_name) = fastlin::find_model_name(text) {
        fastlin::parse_history(std::mem::take(text), model_name)
    } else if dbcop::is_dbcop_json(start) {
        dbcop::parse_json_history(text)
    } else {
        let Ok(Format::Maps(dialect)) = Format::detect_format(text) else { return None };
        intervals::has_intervals(text, dialect).then(|| intervals::parse_history(text, dialect))?.map_err(|error| {
            let before = &text.as_bytes()[..error.offset.min(text.trim_end().len())];
            Error::at_line(memchr::memchr_iter(b'\n', before).count() + 1, error.message)
        })
    };
    Some(result.and_then(|history| match history.operations() {
        [] => Err(Error::without_line("the file has no operations")),
        _ => Ok(history),
    }))
}

impl History {
    /// Parses a history in any text format, such as EDN, JSON lines, `history.txt` or a Jepsen log.
    pub fn parse(text: impl Into<String>) -> Result<History, Error> {
        History::parse_in_chunks(text.into(), CHUNK_BYTES)
    }

    /// Parses `text` as [`parse`](Self::parse) does, in parallel chunks of `chunk_bytes`. Only tests need to set the
    /// chunk size.
    #[doc(hidden)]
    pub fn parse_in_chunks(mut text: String, chunk_bytes: usize) -> Result<History, Error> {
        if !text.trim_end().contains('\n') && text.trim_end().contains('\r') {
            text = text.replace('\r', "\n");
        }
        convert_records(&mut text).unwrap_or_else(|| History::parse_entries(text, Vec::new(), chunk_bytes))
    }

    /// Parses a `text` of invocations and completions. If it is an excerpt, `source_lines` has its line numbers.
    fn parse_entries(text: String, source_lines: Vec<(usize, usize)>, chunk_bytes: usize) -> Result<History, Error> {
        let format = Format::detect_format(&text)?;
        let mut pairing = Pairing::new(&text, format.get_dialect());
        let summary = match format {
            Format::Maps(dialect) => {
                edn_json::parse_entries(&text, dialect, chunk_bytes, |entries| pairing.add_entries(entries))
            }
            _ => text_format::parse_entries(&text, format == Format::Log, |entries| pairing.add_entries(entries)),
        };
        let PairedEntries { operations, nemesis_offsets, order_conflict, notes, timing } = pairing.finish();
        let mut history = History { timing, source_lines, ..History::new(text, format, operations, nemesis_offsets) };
        let summary = summary.map_err(|error| history.build_error_at(error.offset, error.message))?;
        let truncation_error =
            summary.truncation_error.map(|error| history.build_error_at(error.offset, error.message));
        if history.operations().is_empty() && history.nemesis_offsets.is_empty() {
            return Err(truncation_error.unwrap_or(Error::without_line("the file has no operations")));
        }
        if let (Timing::Missing, Some(error)) = (timing, &truncation_error) {
            return Err(error.clone());
        }
        let is_client_entry = |offset: &usize| history.nemesis_offsets.last() != Some(offset);
        history.truncation = match truncation_error.and_then(|error| error.line) {
            Some(line) => Some(Truncation::Certain { line }),
            None => summary.unterminated_entry.filter(is_client_entry).map(|offset| Truncation::Possible { offset }),
        };
        history.order_conflict = order_conflict.filter(|_| timing == Timing::Positions);
        if let count @ 1.. = summary.skipped_line_count {
            history.notes.push(format!("Lines that are not operations, and were skipped: {count}."));
        }
        history.notes.extend(notes);
        Ok(history)
    }
}
