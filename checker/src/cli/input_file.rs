//! Reads the text files that arguments name.

use anyhow::{Context, Result};
use splitvote_histories::SizeLimits;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The maximum size of a script or a config.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Opens the file at `path`, or standard input if it is `-`.
pub fn open_file(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(std::io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("{}: cannot be read", path.display()))?))
}

/// Reads a script or a config.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_with_limit(path, MAX_TEXT_BYTES)
}

/// Reads the script or config at `path` and parses it with `parser`. An error names the file.
pub fn parse_file<T, E: std::error::Error + Send + Sync + 'static>(
    path: &Path,
    parser: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T> {
    parser(&read_text(path)?).with_context(|| path.display().to_string())
}

/// Reads at most `max_bytes` of UTF-8, or of the encoding that a byte-order mark names. The file may be compressed.
pub fn read_text_with_limit(path: &Path, max_bytes: u64) -> Result<String> {
    let (size_limits, size) =
        (SizeLimits { max_bytes, ..SizeLimits::default() }, path.metadata().map_or(0, |file| file.len()));
    let stream = open_file(path)?;
    size_limits
        .check_size(size)
        .and_then(|()| splitvote_histories::read_text(stream, size_limits))
        .with_context(|| path.display().to_string())
}
