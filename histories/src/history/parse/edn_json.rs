//! Parses entries that are EDN maps or JSON objects, at the top level or inside one list.
//!
//! A large file is split at probable entry boundaries, and the chunks are parsed speculatively in parallel. A chunk's
//! result is used only if the preceding chunk ends exactly where it starts, so a split inside a string or a nested map
//! costs time but does not change the result.

use super::ParseSummary;
use super::dialect::Dialect;
use super::entry::{Entry, EntryType, Function, Process, to_relative_offset};
use super::scanner::{ScanResult, Scanner, build_syntax_error, build_truncation_error};
use super::timestamp::Timestamp;
use super::token_cache::{CachedPrefix, NameCache};
use rayon::prelude::*;

/// The fields of an entry that are parsed at once.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Field {
    Type,
    Process,
    F,
    Time,
    Index,
    Value,
    Key,
    Other,
}

/// What the earlier entries of a chunk had.
struct EntryCache {
    /// For the first few fields of the previous entry, the text before the value.
    prefixes: [CachedPrefix<Field>; 8],
    types: NameCache<EntryType>,
    functions: NameCache<Function>,
}

/// Passes every complete entry to `on_entries`, in order.
pub(super) fn parse_entries(
    text: &str,
    dialect: Dialect,
    chunk_bytes: usize,
    on_entries: impl FnMut(&[Entry]) -> ScanResult<()> + Send,
) -> ScanResult<ParseSummary> {
    match parse_chunks(text, dialect, chunk_bytes, on_entries) {
        Err(error) if error.is_truncation => {
            Ok(ParseSummary { truncation_error: Some(error), ..ParseSummary::default() })
        }
        result => result.map(|()| ParseSummary::default()),
    }
}

/// Returns a truncation error only after every entry before the incomplete one was passed to `on_entries`.
fn parse_chunks(
    text: &str,
    dialect: Dialect,
    chunk_bytes: usize,
    mut on_entries: impl FnMut(&[Entry]) -> ScanResult<()> + Send,
) -> ScanResult<()> {
    let mut scanner = Scanner::new(text, 0, dialect);
    let close = match scanner.peek()? {
        Some(b'[') => Some(b']'),
        Some(b'(') => Some(b')'),
        _ => None,
    };
    scanner.offset += usize::from(close.is_some());
    scanner.peek()?;

    let boundaries = find_chunk_boundaries(text, scanner.offset, chunk_bytes);
    let guess = |chunks: &[[usize; 2]]| -> Vec<_> {
        let read = |&[start, end]: &[usize; 2]| {
            let (mut scanner, mut entries) = (Scanner::new(&text[..end], start, dialect), Vec::new());
            parse_chunk(&mut scanner, end, &mut entries).ok().map(|()| (entries, scanner.offset))
        };
        chunks.par_iter().map(|chunk| (*chunk, read(chunk))).collect()
    };
    let chunks: Vec<_> = boundaries.array_windows().copied().collect();
    let mut batches = chunks.chunks(4 * rayon::current_num_threads());
    let mut guesses = guess(batches.next().unwrap_or_default());
    while !guesses.is_empty() {
        let commit_batch = || {
            guesses.into_iter().try_for_each(|([start, end], guess)| match guess {
                Some((entries, stop))
                    if scanner.offset == start && stop == end && !ends_in_comment(&text[start..end], dialect) =>
                {
                    scanner.offset = end;
                    on_entries(&entries)
                }
                _ => {
                    let mut entries = Vec::new();
                    let result = parse_chunk(&mut scanner, end, &mut entries);
                    on_entries(&entries)?;
                    result.map_err(|mut error| {
                        error.is_truncation = is_incomplete_last_entry(text, scanner.offset, dialect);
                        error
                    })
                }
            })
        };
        let (committed, next) = rayon::join(commit_batch, || guess(batches.next().unwrap_or_default()));
        committed?;
        guesses = next;
    }

    let last_line = text.trim_end().len();
    match (scanner.peek()?, close) {
        (None, None) => Ok(()),
        (None, Some(close)) => {
            let message = format!("the file is cut off: its list has no closing `{}`", char::from(close));
            build_truncation_error(last_line, message)
        }
        (found, _) => {
            scanner.offset += usize::from(found == close);
            scanner.peek()?.map_or(Ok(()), |_| {
                build_syntax_error(scanner.offset, "there is more after the end of the history, or a stray bracket")
            })
        }
    }
}

/// Returns whether the entry at `offset` is unterminated and no other entry follows it. An unbalanced bracket in the
/// middle of a file also extends to the end of the file, but that case is a syntax error.
fn is_incomplete_last_entry(text: &str, offset: usize, dialect: Dialect) -> bool {
    let (text, column) = (text.trim_end(), text[..offset].bytes().rev().take_while(|&byte| byte != b'\n').count());
    let starts_entry =
        |line: &str| line.trim_start().starts_with(['{', '#']) && line.len() - line.trim_start().len() <= column;
    let rest = text.get(offset..).unwrap_or_default();
    rest.starts_with(['{', '#'])
        && !rest.lines().skip(1).any(starts_entry)
        && Scanner::new(text, offset, dialect).skip_value().is_err_and(|error| error.is_truncation)
}

/// Returns whether the end of `chunk` might be inside a comment.
fn ends_in_comment(chunk: &str, dialect: Dialect) -> bool {
    dialect == Dialect::Edn && chunk[chunk.rfind('\n').unwrap_or(0)..].contains(';')
}

/// Returns `start`, then probable entry boundaries about `chunk_bytes` apart, then the end of `text`.
fn find_chunk_boundaries(text: &str, start: usize, chunk_bytes: usize) -> Vec<usize> {
    let bytes = text.as_bytes();
    let guesses = (start..bytes.len()).step_by(chunk_bytes).skip(1).filter_map(|near| {
        let nearby = &bytes[near..bytes.len().min(near + chunk_bytes)];
        memchr::memchr_iter(b'}', nearby).find_map(|close| {
            let gap = nearby[close + 1..].iter().position(|byte| !b" \t\r\n,".contains(byte))?;
            matches!(nearby[close + 1 + gap], b'{' | b'#').then_some(near + close + 1 + gap)
        })
    });
    [start].into_iter().chain(guesses).chain([bytes.len()]).collect()
}

/// Appends the entries that begin before `end` to `entries`. It leaves `scanner` at the next token or, after an error,
/// at the start of the malformed entry.
fn parse_chunk(scanner: &mut Scanner, end: usize, entries: &mut Vec<Entry>) -> ScanResult<()> {
    entries.reserve(end.saturating_sub(scanner.offset) / 64);
    let mut cache =
        EntryCache { prefixes: [CachedPrefix::EMPTY; _], types: NameCache::new(), functions: NameCache::new() };
    while let Some(first) = scanner.peek()?
        && scanner.offset < end
        && !matches!(first, b']' | b')')
    {
        let start = scanner.offset;
        entries.push(parse_entry(scanner, first, &mut cache).inspect_err(|_| scanner.offset = start)?);
    }
    Ok(())
}

/// Consumes the name of the next field of the entry at `entry_offset`, and caches the text up to its value. Returns `None`
/// at the entry's closing brace.
fn scan_field_name(
    scanner: &mut Scanner,
    entry_offset: usize,
    cached: Option<&mut CachedPrefix<Field>>,
) -> ScanResult<Option<Field>> {
    let (start, text) = (scanner.offset, scanner.get_rest());
    let field = match scanner.peek()? {
        None => Field::Other,
        Some(b'}') => return Ok(None),
        Some(b'{') => {
            return build_syntax_error(
                entry_offset,
                "this operation is cut off: another begins before its closing brace",
            );
        }
        Some(_) => match scanner.scan_name()?.as_deref() {
            Some("type") => Field::Type,
            Some("process") => Field::Process,
            Some("f") => Field::F,
            Some("time") => Field::Time,
            Some("index") => Field::Index,
            Some("value") => Field::Value,
            Some("key") => Field::Key,
            _ => Field::Other,
        },
    };
    scanner.peek()?;
    cached.into_iter().for_each(|cached| *cached = CachedPrefix::new(&text[..scanner.offset - start], field));
    Ok(Some(field))
}

#[inline]
fn parse_entry(scanner: &mut Scanner, first: u8, cache: &mut EntryCache) -> ScanResult<Entry> {
    let entry_offset = scanner.offset;
    // Jepsen prints its operations as records: #jepsen.history.Op{...}.
    if first == b'#' {
        scanner.scan_atom();
    }
    if scanner.peek()? != Some(b'{') {
        return build_syntax_error(entry_offset, "expected an operation, in braces");
    }
    scanner.offset += 1;
    let (mut kind, mut process, mut function, mut value, mut key) = (None, None, None, None, None);
    let (mut timestamp, mut index) = (None, None);
    for field_index in 0.. {
        let cached = cache.prefixes.get_mut(field_index);
        let field = match cached.as_ref().and_then(|cached| cached.consume(scanner)) {
            Some(field) => field,
            None if scanner.get_rest().first() == Some(&b'}') => break,
            None if let Some(field) = scan_field_name(scanner, entry_offset, cached)? => field,
            None => break,
        };
        if scanner.peek()?.is_none() {
            return build_syntax_error(entry_offset, "this operation is cut off by the end of the file");
        }
        let is_repeat = match field {
            Field::Type => kind.replace(cache.types.scan_name(scanner, EntryType::scan)?).is_some(),
            Field::Process => process.replace(Process::scan(scanner, entry_offset)?).is_some(),
            Field::F => function.replace(cache.functions.scan_name(scanner, Function::scan)?).is_some(),
            Field::Time => {
                timestamp = Timestamp::scan(scanner)?;
                false
            }
            Field::Index if let Some(number) = scanner.scan_digits() => {
                index = number.try_into().ok();
                false
            }
            Field::Value | Field::Key | Field::Index | Field::Other => {
                let field_offset = to_relative_offset(entry_offset, scanner.offset)?;
                scanner.skip_value()?;
                match field {
                    Field::Value => value.replace(field_offset).is_some(),
                    Field::Key => key.replace(field_offset).is_some(),
                    _ => false,
                }
            }
        };
        if is_repeat {
            return build_syntax_error(entry_offset, format!("this operation has two `{field}` fields"));
        }
    }
    scanner.offset += 1;
    let Some(kind) = kind else { return build_syntax_error(entry_offset, "this operation has no `type`") };
    let (process, function) = (process.unwrap_or(Process::Missing), function.unwrap_or(Function::Missing));
    Ok(Entry {
        offset: entry_offset,
        process,
        value_offset: value.unwrap_or(0),
        key_offset: key.unwrap_or(0),
        timestamp,
        index,
        kind,
        function,
    })
}
