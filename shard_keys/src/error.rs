//! The error type of every parser in this crate.

use std::fmt;

/// The maximum number of characters in a message, which may quote arbitrary input.
const MAX_MESSAGE_LENGTH: usize = 600;

/// A location in an input file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLocation {
    /// The 1-based line number, or `None` in a BSON file.
    pub line: Option<usize>,
    /// The 1-based document number.
    pub document: Option<usize>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input cannot be read.
    Io,
    /// The input is not valid BSON, Extended JSON or mongosh syntax.
    Syntax,
    /// The input exceeds a limit on size, count or nesting depth.
    LimitExceeded,
    /// The input lacks the documents, ranges or collection that were requested.
    NoData,
    /// The shard key pattern is not valid.
    KeyPattern,
    /// A value cannot be part of a shard key.
    KeyValue,
    /// The server would reject the filter.
    Filter,
    /// A chunk or a zone is malformed, or the ranges have a gap or an overlap.
    Range,
    /// A zone names a shard that is not among the given shards.
    UnknownShard,
    /// The input has several collections, and none was selected.
    AmbiguousCollection,
}

/// An error in reading or validating input. It is boxed, so that a `Result` stays small on the per-value path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<ErrorFields>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct ErrorFields {
    kind: ErrorKind,
    location: SourceLocation,
    message: String,
}

impl Error {
    /// Creates an error without a location.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Error {
        let message = message.as_ref().chars().take(MAX_MESSAGE_LENGTH).collect();
        Error(Box::new(ErrorFields { kind, location: SourceLocation::default(), message }))
    }

    /// Returns the kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the location in the input, which is empty if the error has none.
    pub fn location(&self) -> SourceLocation {
        self.0.location
    }

    /// Returns the message, without the location.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn with_location(mut self, location: SourceLocation) -> Error {
        self.0.location = location;
        self
    }

    pub(crate) fn from_bson(error: bson::error::Error) -> Error {
        Error::new(ErrorKind::Syntax, format!("this is not valid BSON: {error}"))
    }
}

impl SourceLocation {
    /// Builds an error of `kind` with `message` at this location.
    pub(crate) fn build_error(self, kind: ErrorKind, message: impl AsRef<str>) -> Error {
        Error::new(kind, message).with_location(self)
    }
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.line, self.document) {
            (Some(line), Some(document)) if document > line => write!(f, "line {line} (document {document})"),
            (Some(line), _) => write!(f, "line {line}"),
            (None, Some(document)) => write!(f, "document {document}"),
            (None, None) => Ok(()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.location() != SourceLocation::default() {
            write!(f, "{}: ", self.location())?;
        }
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Error::new(ErrorKind::Io, format!("cannot be read: {error}"))
    }
}
