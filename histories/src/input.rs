//! Reads a file, a store directory or a stream as text, with decompression and size limits.

use crate::Error;
use itertools::Either::{Left, Right};
use rayon::prelude::*;
use std::borrow::Cow;
use std::fs::File;
use std::io::{Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// The maximum size of a history's text after decompression.
pub const MAX_HISTORY_BYTES: u64 = 8 << 30;

/// The number of bytes of a file that one thread reads at a time.
const READ_CHUNK_BYTES: usize = 4 << 20;

/// The number of leading bytes that are decoded to check that a stream is text.
const HEAD_BYTES: usize = 1 << 12;
/// The magic numbers of the supported compression formats.
const GZIP: &[u8] = &[0x1f, 0x8b, 8];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// The magic numbers and names of compression formats that are not supported.
const UNSUPPORTED_FORMATS: [(&[u8], &str); 3] = [(b"\xfd7zX", "xz"), (b"BZh", "bzip2"), (b"PK\x03\x04", "zip")];

/// The file names that a history may have in a Jepsen store directory, the most complete format first.
const HISTORY_FILE_NAMES: [&str; 6] =
    ["history.edn", "history.jsonl", "history.json", "history.txt", "jepsen.log", "history.bincode"];

/// The magic number of `test.jepsen`, and the error for that file.
const JEPSEN_STORE: &[u8] = b"JEPSEN\0";
const JEPSEN_STORE_MESSAGE: &str = "test.jepsen is Jepsen's binary record of a whole test; give the history.edn or history.txt \
    beside it, which `lein run analyze` writes if it is missing";

/// The limits on the size of a text after decompression.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimits {
    /// The maximum size for this kind of file. The default is the maximum size of a history.
    pub max_bytes: u64,
    /// The memory that is available for the text. By default it is unlimited.
    pub memory_bytes: u64,
}

/// Returns the path of the history in a test's `directory`, or in the `latest` test of a store.
pub(crate) fn find_history_file(directory: &Path) -> Result<PathBuf, Error> {
    let directories = [directory.to_owned(), directory.join("latest")];
    let mut candidates = itertools::iproduct!(&directories, HISTORY_FILE_NAMES, ["", ".gz", ".zst"]);
    let found = candidates.find_map(|(directory, name, extension)| {
        Some(directory.join(format!("{name}{extension}"))).filter(|path| path.is_file())
    });
    found.ok_or_else(|| {
        if directories.iter().any(|directory| directory.join("test.jepsen").is_file()) {
            return Error::without_line(JEPSEN_STORE_MESSAGE);
        }
        Error::without_line(format!(
            "this directory has none of {}, and no `latest` test that does",
            HISTORY_FILE_NAMES.join(", ")
        ))
    })
}

/// Reads the file at `path` as [`read_available_text`] does.
pub(crate) fn read_file(path: &Path, size_limits: SizeLimits) -> Result<(String, Option<Error>), Error> {
    let mut file = File::open(path)?;
    let (size, mut head) = (file.metadata()?.len(), Vec::new());
    size_limits.check_size(size)?;
    file.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    if size < READ_CHUNK_BYTES as u64 || [GZIP, ZSTD].iter().any(|magic| head.starts_with(magic)) {
        return read_available_text(Cursor::new(head).chain(file), size_limits);
    }
    reject_unsupported_format(&head)?;
    decode_text(head)?;
    // Page faults on newly allocated memory take a third of the time for a large history, so threads read in parallel.
    let mut bytes =
        bytemuck::try_zeroed_vec(size as usize).map_err(|()| build_memory_error(format!("its {} MiB", size >> 20)))?;
    bytes.par_chunks_mut(READ_CHUNK_BYTES).enumerate().try_for_each(|(chunk_index, bytes)| {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start((chunk_index * READ_CHUNK_BYTES) as u64))?;
        file.read_exact(bytes)
    })?;
    Ok((decode_text(bytes)?, None))
}

/// Reads `stream` as UTF-8, or in the encoding that its byte-order mark names. It may be gzip or zstd.
pub fn read_text(stream: impl Read, size_limits: SizeLimits) -> Result<String, Error> {
    let (text, truncation_error) = read_available_text(stream, size_limits)?;
    truncation_error.map_or(Ok(text), Err)
}

/// Reads `stream` as [`read_text`] does. If it is compressed and truncated, returns the text up to
/// that point together with the decompressor's error.
pub(crate) fn read_available_text(
    stream: impl Read,
    size_limits: SizeLimits,
) -> Result<(String, Option<Error>), Error> {
    let (mut stream, mut bytes) = (
        decompress_stream(stream)?.take(size_limits.max_bytes.min(size_limits.memory_bytes).saturating_add(1)),
        Vec::new(),
    );
    let head_result = stream.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut bytes);
    // A stream that is not text is rejected before its remainder is read, because the stream may be infinite.
    decode_text(bytes.clone())?;
    let truncation_error = match head_result.and_then(|_| stream.read_to_end(&mut bytes)) {
        Ok(_) => None,
        Err(error) => match error.kind() {
            ErrorKind::UnexpectedEof => Some(Error::without_line(format!("the compressed file is truncated: {error}"))),
            ErrorKind::OutOfMemory => return Err(build_memory_error(format!("over {} MiB", bytes.len() >> 20))),
            _ => return Err(error.into()),
        },
    };
    size_limits.check_size(bytes.len() as u64)?;
    Ok((decode_text(bytes)?, truncation_error))
}

impl Default for SizeLimits {
    fn default() -> Self {
        SizeLimits { max_bytes: MAX_HISTORY_BYTES, memory_bytes: u64::MAX }
    }
}

impl SizeLimits {
    /// Returns an error if a text of `bytes` exceeds either limit.
    pub fn check_size(self, bytes: u64) -> Result<(), Error> {
        if bytes > self.max_bytes {
            Err(Error::without_line(format!("larger than the limit of {} MiB", self.max_bytes >> 20)))
        } else if bytes > self.memory_bytes {
            Err(build_memory_error(format!("over {} MiB", self.memory_bytes >> 20)))
        } else {
            Ok(())
        }
    }
}

fn build_memory_error(size: String) -> Error {
    Error::without_line(format!("too large: it is read into memory, and there is not enough memory for {size}"))
}

fn reject_unsupported_format(head: &[u8]) -> std::io::Result<()> {
    if head.starts_with(JEPSEN_STORE) {
        return Err(std::io::Error::new(ErrorKind::Unsupported, JEPSEN_STORE_MESSAGE));
    }
    let Some((_, name)) = UNSUPPORTED_FORMATS.iter().find(|(magic, _)| head.starts_with(magic)) else { return Ok(()) };
    Err(std::io::Error::new(ErrorKind::Unsupported, format!("this is {name}; unpack it, or use gzip or zstd")))
}

/// Decompresses `stream` if it is gzip or zstd, and otherwise passes it through. An xz, bzip2 or zip stream is an
/// `Unsupported` error.
pub fn decompress_stream(mut stream: impl Read) -> std::io::Result<impl Read> {
    let mut head = Vec::new();
    stream.by_ref().take(JEPSEN_STORE.len() as u64).read_to_end(&mut head)?;
    reject_unsupported_format(&head)?;
    let (is_gzip, is_zstd, whole) = (head.starts_with(GZIP), head.starts_with(ZSTD), Cursor::new(head).chain(stream));
    Ok(match () {
        () if is_gzip => Left(Left(flate2::read::MultiGzDecoder::new(whole))),
        () if is_zstd => Left(Right(zstd::Decoder::new(whole)?)),
        () => Right(whole),
    })
}

/// Decodes `bytes` as UTF-8, or in the encoding that their byte-order mark names. The last character may be truncated.
pub fn decode_text(bytes: Vec<u8>) -> Result<String, Error> {
    let bytes = match String::from_utf8(bytes) {
        Ok(text) if !text.starts_with('\u{feff}') && !text.bytes().take(4).any(|byte| byte == 0) => return Ok(text),
        Ok(text) => text.into_bytes(),
        Err(error) => error.into_bytes(),
    };
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let complete_text = text.strip_suffix(char::REPLACEMENT_CHARACTER).unwrap_or(&text);
    match complete_text.find(|character| character == '\0' || is_malformed && character == char::REPLACEMENT_CHARACTER)
    {
        None => Ok(Cow::into_owned(text)),
        Some(offset) => Err(Error::at_line(
            text[..offset].matches('\n').count() + 1,
            format!("this is not {} text; save the file as UTF-8", encoding.name()),
        )),
    }
}
