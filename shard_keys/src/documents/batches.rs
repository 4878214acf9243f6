//! Splits a stream of documents into batches that can be parsed independently. The format is detected from the
//! content.

use super::MAX_DOCUMENT_BYTES;
use crate::error::{Error, ErrorKind, SourceLocation};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::{Cursor, Read};

const BATCH_BYTES: usize = 1 << 19;

/// The bytes of one or more complete documents.
pub(super) enum Batch {
    Bson(Vec<u8>),
    /// A sequence of documents, in JSON or in the shell's syntax.
    Json {
        bytes: Vec<u8>,
        first_line: usize,
    },
}

pub(super) struct BatchReader<'a> {
    stream: Box<dyn Read + Send + 'a>,
    format: Format,
    /// The bytes of the next batch that have been read so far.
    buffer: Vec<u8>,
    line: usize,
    /// The size of the latest consecutive batches that contained only white space.
    blank_bytes: usize,
    is_eof: bool,
}

enum Format {
    Bson,
    /// Text in which only white space has been read so far.
    Blank,
    Sequence,
    Array(ArrayScanner),
}

/// The state of the scan for document boundaries in a JSON array.
#[derive(Default)]
struct ArrayScanner {
    scanned: usize,
    depth: usize,
    is_in_string: bool,
}

/// Returns the length prefix of the BSON document at the start of `bytes`.
fn read_bson_length(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|&length| u32::from_le_bytes(length) as usize)
}

/// Returns the complete BSON documents at the start of `bytes`.
pub(super) fn iter_bson_documents(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..read_bson_length(bytes).filter(|&length| length >= 5)?))
}

/// Returns whether `text` starts an array that [`ArrayScanner`] can split. That excludes mongosh's arrays, whose keys
/// and strings have other quotes or none, and a prompt such as `[direct: mongos]`.
fn is_json_array(text: &[u8]) -> bool {
    let mut tokens = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    tokens.next() == Some(&b'[')
        && match tokens.next() {
            Some(b'{') => matches!(tokens.next(), None | Some(b'"' | b'}')),
            other => !other.is_some_and(u8::is_ascii_alphabetic),
        }
}

impl<'a> BatchReader<'a> {
    pub fn from_reader(stream: impl Read + Send + 'a) -> Result<Self, Error> {
        let (mut stream, mut head) = (splitvote_histories::decompress_stream(stream)?, Vec::new());
        stream.by_ref().take(4).read_to_end(&mut head)?;
        let is_text = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        let reject = |message| Err(Error::new(ErrorKind::Syntax, message));
        // The last byte of a BSON document's length is 0 or 1, which does not occur in text.
        let is_bson = match head[..] {
            [0x6d, 0xe2, 0x99, 0x81] => {
                return reject("this is a mongodump archive; dump with --out, and give one .bson file");
            }
            [b'{' | b'[', 0, next, 0] if is_text(next) => {
                return reject("this is UTF-16 with no byte-order mark; save it as UTF-8");
            }
            [0xff, 0xfe, first, 0] if is_text(first) => false,
            [_, _, _, last] => last <= 1,
            _ => false,
        };
        let full_stream = Cursor::new(head).chain(stream);
        let (stream, format): (Box<dyn Read + Send>, _) = match is_bson {
            true => (Box::new(full_stream), Format::Bson),
            false => (
                Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(full_stream)),
                Format::Blank,
            ),
        };
        Ok(BatchReader { stream, format, buffer: Vec::new(), line: 1, blank_bytes: 0, is_eof: false })
    }

    /// Returns the length of the buffer's prefix that consists of complete documents.
    fn find_complete_len(&mut self) -> usize {
        match (&mut self.format, self.buffer.trim_ascii_start().first()) {
            (Format::Bson, _) => iter_bson_documents(&self.buffer).map(<[u8]>::len).sum(),
            (Format::Blank, None) => self.buffer.len(),
            (Format::Blank, Some(_)) => {
                self.format =
                    if is_json_array(&self.buffer) { Format::Array(ArrayScanner::default()) } else { Format::Sequence };
                self.find_complete_len()
            }
            (Format::Sequence, _) if self.is_eof => self.buffer.len(),
            // A JSON string contains no raw newline, and within a document a comma separates `}` from `{`. So a newline
            // between `}` and `{` with no comma is a document boundary.
            (Format::Sequence, _) => {
                let mut closings = memchr::memrchr_iter(b'}', &self.buffer).map(|offset| offset + 1);
                let is_between = |&offset: &usize| {
                    let (after, next) = (&self.buffer[offset..], self.buffer[offset..].trim_ascii_start());
                    next.starts_with(b"{") && after[..after.len() - next.len()].contains(&b'\n')
                };
                closings.find(is_between).unwrap_or(0)
            }
            (Format::Array(scan), _) => scan.strip_delimiters(&mut self.buffer),
        }
    }

    fn read_batch(&mut self) -> Result<Option<Batch>, Error> {
        let is_bson = matches!(self.format, Format::Bson);
        let location = if is_bson {
            SourceLocation { line: None, document: Some(1) }
        } else {
            SourceLocation { line: Some(self.line), document: None }
        };
        let complete_len = loop {
            if !self.is_eof {
                let requested_bytes = BATCH_BYTES.max(self.buffer.len());
                self.buffer.reserve(requested_bytes);
                self.is_eof =
                    self.stream.by_ref().take(requested_bytes as u64).read_to_end(&mut self.buffer)? < requested_bytes;
            }
            match (self.find_complete_len(), &self.format) {
                (complete_len @ 1.., _) if self.blank_bytes <= MAX_DOCUMENT_BYTES => break complete_len,
                (_, Format::Bson)
                    if read_bson_length(&self.buffer)
                        .is_some_and(|length| !(5..=MAX_DOCUMENT_BYTES).contains(&length)) =>
                {
                    return Err(location.build_error(
                        ErrorKind::Syntax,
                        "this is not BSON, whose documents begin with their lengths, nor JSON",
                    ));
                }
                _ if self.buffer.len().max(self.blank_bytes) > MAX_DOCUMENT_BYTES => {
                    return Err(location.build_error(
                        ErrorKind::LimitExceeded,
                        format!("no document ends within the limit of {} MiB", MAX_DOCUMENT_BYTES >> 20),
                    ));
                }
                (_, Format::Array(scan)) if self.is_eof && scan.depth > 0 => {
                    return Err(location.build_error(ErrorKind::Syntax, "the array is truncated"));
                }
                _ if self.is_eof && self.buffer.is_empty() => return Ok(None),
                _ if self.is_eof => return Err(location.build_error(ErrorKind::Syntax, "this document is truncated")),
                _ => {}
            }
        };
        let rest = self.buffer.split_off(complete_len);
        let (bytes, first_line) = (std::mem::replace(&mut self.buffer, rest), self.line);
        if is_bson {
            return Ok(Some(Batch::Bson(bytes)));
        }
        self.blank_bytes = if bytes.trim_ascii_start().is_empty() { self.blank_bytes + bytes.len() } else { 0 };
        self.line += memchr::memchr_iter(b'\n', &bytes).count();
        Ok(Some(Batch::Json { bytes, first_line }))
    }
}

impl Iterator for BatchReader<'_> {
    type Item = Result<Batch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.read_batch();
        if batch.is_err() {
            (self.is_eof, self.buffer, self.format) = (true, Vec::new(), Format::Blank);
        }
        batch.transpose()
    }
}

impl ArrayScanner {
    /// Replaces the array's own brackets and commas in `bytes` with spaces, and returns the offset at which the last
    /// complete document ends. The next call must get the bytes from that offset on.
    fn strip_delimiters(&mut self, bytes: &mut [u8]) -> usize {
        let (mut offset, mut complete_len) = (self.scanned, 0);
        while let Some(&byte) = bytes.get(offset) {
            match (self.is_in_string, byte) {
                (true, b'\\') => offset += 1,
                (_, b'"') => self.is_in_string ^= true,
                (true, _) => {}
                (false, b'[') if self.depth == 0 => (self.depth, bytes[offset]) = (1, b' '),
                (false, b']') if self.depth == 1 => (self.depth, bytes[offset], complete_len) = (0, b' ', offset + 1),
                (false, b',') if self.depth == 1 => (bytes[offset], complete_len) = (b' ', offset + 1),
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                (false, _) => {}
            }
            offset += 1;
        }
        if self.depth == 0 && !self.is_in_string {
            complete_len = bytes.len();
        }
        self.scanned = offset - complete_len;
        complete_len
    }
}
