//! Splits a stream of EDN or JSON entries into parts in a temporary file, so that all entries of one key are in one part.
//!
//! Each part has every entry of the nemesis, and keeps the line numbers of the stream.

use super::dialect::Dialect;
use super::entry::{Entry, EntryType, Function, Process};
use super::scanner::Scanner;
use super::{CHUNK_BYTES, Format, edn_json};
use crate::{Error, History, Limits, SizeLimits, StopReason, Value};
use foldhash::HashMap;
use foldhash::quality::FixedState;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{Read, Seek, SeekFrom, Write};

/// The size at which a part's buffer is written to the file.
const BUFFER_BYTES: usize = 1 << 16;

/// The size of a record's header, which has the line and the length of its entry.
const HEADER_BYTES: usize = 16;

#[derive(Default)]
struct Part {
    buffer: Vec<u8>,
    /// `(offset, length)` of each earlier buffer in the file.
    extents: Vec<(u64, usize)>,
    has_operations: bool,
}

pub(crate) struct KeySplitter {
    /// Whether the key is the first item of an operation's value. Otherwise it is the `:key` field.
    is_paired: bool,
    file: File,
    file_length: u64,
    parts: Vec<Part>,
    /// The part of each process's open operation.
    open_parts: HashMap<Value, usize>,
    /// The line at which the unprocessed text starts.
    line: usize,
}

/// Returns the part of `bytes` that is text, without a last character that is incomplete.
fn decode_block(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).or_else(|error| match str::from_utf8(&bytes[..error.valid_up_to()]) {
        Ok(text) if error.error_len().is_none() => Ok(text),
        _ => Err(Error::without_line("this is not UTF-8 text")),
    })
}

/// Parses the start of a file, if that has EDN or JSON entries. Also returns their dialect.
pub(crate) fn parse_sample(head: &[u8]) -> Option<(History, Dialect)> {
    // The splitter counts only line feeds, so it would cite the wrong lines.
    if head.contains(&b'\r') && !head.contains(&b'\n') {
        return None;
    }
    let history = History::parse(decode_block(head).ok()?).ok()?;
    let (Format::Maps(dialect), None) = (history.format, &history.records) else { return None };
    Some((history, dialect))
}

impl KeySplitter {
    pub fn new(part_count: usize, is_paired: bool) -> Result<Self, Error> {
        let parts = std::iter::repeat_with(Part::default).take(part_count).collect();
        Ok(KeySplitter {
            is_paired,
            file: tempfile::tempfile()?,
            file_length: 0,
            parts,
            open_parts: HashMap::default(),
            line: 1,
        })
    }

    /// Distributes the entries of `stream`, which it reads `block_bytes` at a time.
    pub fn split_stream(
        &mut self,
        mut stream: impl Read,
        (dialect, block_bytes): (Dialect, usize),
        limits: &Limits,
    ) -> Result<Result<(), StopReason>, Error> {
        let (mut bytes, mut entries, mut is_list) = (Vec::new(), Vec::<Entry>::new(), None);
        loop {
            if let Err(stop) = limits.check_limits(bytes.len()) {
                return Ok(Err(stop));
            }
            let is_last = stream.by_ref().take(block_bytes as u64).read_to_end(&mut bytes)? < block_bytes;
            // The brackets of an enclosing list become white space.
            let first = bytes.len() - bytes.trim_ascii_start().len();
            if is_list.is_none() && *is_list.insert(matches!(bytes.get(first), Some(b'[' | b'('))) {
                bytes[first] = b' ';
            }
            let end = bytes.trim_ascii_end().len();
            if is_list == Some(true) && matches!(bytes[..end], [.., b']' | b')']) && is_last {
                bytes[end - 1] = b' ';
            } else if is_list == Some(true) && is_last {
                return Err(Error::without_line("the file is cut off: its list has no closing bracket"));
            }
            let text = decode_block(if is_last { &bytes } else { &bytes[..end.saturating_sub(1)] })?;
            entries.clear();
            edn_json::parse_entries(text, dialect, CHUNK_BYTES, |parsed| {
                entries.extend(parsed);
                Ok(())
            })
            .map_err(|error| {
                Error::at_line(self.line + text[..error.offset.min(text.len())].matches('\n').count(), error.message)
            })?;
            // The text of an entry extends to the next one, so the last entry of a block waits for the next block.
            let (ends, mut start) =
                (entries.iter().skip(1).map(|next| next.offset).chain(is_last.then_some(text.len())), 0);
            for (entry, end) in entries.iter().zip(ends) {
                self.line += text[start..entry.offset].matches('\n').count();
                let part = self.choose_part(text, dialect, entry).map_err(|cause| Error::at_line(self.line, cause))?;
                self.append_entry(part, &text.as_bytes()[entry.offset..end])?;
                start = end;
            }
            bytes.drain(..start);
            if is_last {
                return Ok(Ok(()));
            }
        }
    }

    /// Returns the part of a client's `entry`, or `None` for the nemesis's.
    fn choose_part(&mut self, text: &str, dialect: Dialect, entry: &Entry) -> Result<Option<usize>, &'static str> {
        let create_scanner = |offset: u32| Scanner::new(text, entry.offset + offset as usize, dialect);
        let process = match entry.process {
            Process::Number(number) => Value::Int(number.into()),
            Process::Named(offset) => create_scanner(offset).scan_value().map_err(|_| "this process is malformed")?,
            Process::Missing if entry.is_anonymous_fault(true) => return Ok(None),
            Process::Nemesis(_) if entry.function == Function::Other => return Ok(None),
            Process::Missing | Process::Nemesis(_) => return Err("this entry may be a client's or the nemesis's"),
        };
        if entry.kind != EntryType::Invoke {
            return self.open_parts.remove(&process).map(Some).ok_or("this completion has no invocation");
        }
        let key = match (self.is_paired, entry.value_offset, entry.key_offset) {
            (true, offset @ 1.., _) => create_scanner(offset).scan_pair_item(0).ok().flatten(),
            (false, _, offset @ 1..) => create_scanner(offset).scan_value().ok(),
            _ => None,
        };
        let part = FixedState::default().hash_one(key.ok_or("this invocation has no key")?) as usize % self.parts.len();
        self.parts[part].has_operations = true;
        self.open_parts
            .insert(process, part)
            .map_or(Ok(Some(part)), |_| Err("this process already has an operation open"))
    }

    /// Appends `text` to the part at `index`, or else to all parts.
    fn append_entry(&mut self, index: Option<usize>, text: &[u8]) -> Result<(), Error> {
        let range = index.map_or(0..self.parts.len(), |index| index..index + 1);
        for part in &mut self.parts[range] {
            part.buffer
                .extend_from_slice([self.line, text.len()].map(|number| (number as u64).to_le_bytes()).as_flattened());
            part.buffer.extend_from_slice(text);
            if part.buffer.len() >= BUFFER_BYTES {
                let result = self.file.write_all(&part.buffer);
                result.map_err(|error| Error::without_line(format!("cannot write a temporary file: {error}")))?;
                part.extents.push((self.file_length, part.buffer.len()));
                self.file_length += part.buffer.len() as u64;
                part.buffer.clear();
            }
        }
        self.line += memchr::memchr_iter(b'\n', text).count();
        Ok(())
    }

    /// Removes and parses one of the remaining parts that have operations.
    pub fn take_part(&mut self, size_limits: SizeLimits) -> Result<Option<History>, Error> {
        let Some(part) = std::iter::from_fn(|| self.parts.pop()).find(|part| part.has_operations) else {
            return Ok(None);
        };
        let length = part.buffer.len() + part.extents.iter().map(|extent| extent.1).sum::<usize>();
        size_limits.check_size(length as u64)?;
        let (mut text, mut source_lines, mut buffer) = (Vec::with_capacity(length), Vec::new(), Vec::new());
        let mut add_records = |mut records: &[u8]| {
            while let Some((header, rest)) = records.split_first_chunk::<HEADER_BYTES>() {
                let [line, length] = [0, 1].map(|index| u64::from_le_bytes(header.as_chunks().0[index]) as usize);
                source_lines.push((text.len(), line));
                text.extend_from_slice(&rest[..length]);
                records = &rest[length..];
            }
        };
        for &(offset, length) in &part.extents {
            buffer.resize(length, 0);
            self.file.seek(SeekFrom::Start(offset))?;
            self.file.read_exact(&mut buffer)?;
            add_records(&buffer);
        }
        add_records(&part.buffer);
        let text = String::from_utf8(text).map_err(|_| Error::without_line("a temporary file is damaged"))?;
        History::parse_entries(text, source_lines, CHUNK_BYTES).map(Some)
    }
}
