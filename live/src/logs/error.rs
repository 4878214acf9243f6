//! The errors of reading logs.

use super::LogLocation;
use std::io;
use std::path::PathBuf;

/// The maximum length of a log line.
pub(super) const MAX_LINE_BYTES: u64 = 16 << 20;

/// An error in reading the logs at `path`.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}{kind}", path.display(), line.map(|line| format!("line {line}: ")).unwrap_or_default())]
#[non_exhaustive]
pub struct LogError {
    /// The file or directory that caused the error.
    pub path: PathBuf,
    /// The 1-based line number, if a single line caused the error.
    pub line: Option<usize>,
    /// The cause of the error.
    pub kind: LogErrorKind,
}

/// The causes of a [`LogError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LogErrorKind {
    /// The path cannot be opened, read or decompressed.
    #[error("cannot be read: {0}")]
    Io(io::Error),
    /// No file is a JSON log of `mongod`.
    #[error("no file is a JSON log as mongod 4.4 and later write it")]
    NoLogs,
    /// The lines end in CR without LF.
    #[error("lines end in a bare carriage return; save the file with LF or CRLF")]
    BareCarriageReturn,
    /// The file is UTF-16 without a byte-order mark.
    #[error("this is UTF-16 with no byte-order mark; save the file as UTF-8")]
    Utf16WithoutBom,
    /// A line exceeds the length limit.
    #[error("longer than {} MiB", MAX_LINE_BYTES >> 20)]
    LineTooLong,
    /// One file interleaves the lines of several members without a prefix. The field has the locations of two lines
    /// that different members wrote.
    #[error(
        "{} and {} were written by different members, and the log does not identify the member of the other lines; \
         give each member its own file, or keep the prefixes of Compose, kubectl or syslog",
        .0[0], .0[1]
    )]
    InterleavedMembers(Box<[LogLocation; 2]>),
}

impl LogError {
    pub(super) fn new(path: impl Into<PathBuf>, line: Option<usize>, kind: LogErrorKind) -> Self {
        LogError { path: path.into(), line, kind }
    }
}
