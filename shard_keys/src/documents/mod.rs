//! Parses documents in the formats of MongoDB's tools and of mongosh.
//!
//! A file is Extended JSON (canonical or relaxed; a sequence or an array), the shell's output or BSON, optionally
//! compressed. It is parsed in batches, in parallel, and is never held in memory as a whole. In every format a
//! document reaches its consumer as BSON, so its size is the one that the server would see.

mod batches;
mod date;
mod extended_json;
mod mongosh;
mod transcript;

pub use mongosh::{format_value, parse_document};

pub use extended_json::TranscodedDocument;
pub use mongosh::{UnknownConstructor, convert_to_json5, format_json5_error};
pub use transcript::blank_shell_output;

use crate::error::{Error, ErrorKind, SourceLocation};
use batches::{Batch, BatchReader};
use bson::RawDocument;
use rayon::prelude::*;
use std::io::Read;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The maximum nesting depth of a document. MongoDB's own limit is 100.
pub const MAX_DEPTH: usize = 120;

/// The maximum size of one document in a file. It is four times MongoDB's limit, to allow for JSON.
pub const MAX_DOCUMENT_BYTES: usize = 64 << 20;

/// The maximum number of documents in a file that is loaded into memory, such as one of chunks or zones.
pub const MAX_LOADED_DOCUMENTS: usize = 2_000_000;

/// The number of batches that each thread gets at a time.
const BATCHES_PER_THREAD: usize = 4;

/// Consumes the documents of one batch.
pub(crate) trait DocumentSink: Send {
    /// Consumes the next `document`, which starts at `line`. Returns an error to reject it.
    fn add_document(&mut self, document: &RawDocument, line: Option<usize>) -> Result<(), Error>;
}

/// Parses `stream` in batches on the current rayon pool, each into a new sink from `create_sink`. Passes the sinks to
/// `merge` in order, several at a time, and returns the number of documents.
pub(crate) fn read_batches<G: DocumentSink>(
    stream: impl Read + Send,
    create_sink: impl Fn() -> G + Sync,
    mut merge: impl FnMut(Vec<G>) + Send,
) -> Result<usize, Error> {
    let (mut reader, mut documents) = (BatchReader::from_reader(stream)?, 0);
    let mut next = || -> Vec<_> { reader.by_ref().take(BATCHES_PER_THREAD * rayon::current_num_threads()).collect() };
    let (mut batch, mut sinks) = (next(), Vec::new());
    while !batch.is_empty() {
        let parse_all = || batch.into_par_iter().map(|input| parse_batch(&input?, create_sink())).collect::<Vec<_>>();
        let ((next_batch, ()), results) = rayon::join(|| rayon::join(&mut next, || merge(sinks)), parse_all);
        (batch, sinks) = (next_batch, Vec::new());
        for result in results {
            let renumber = |error: Error| {
                let SourceLocation { line, document } = error.location();
                error.with_location(SourceLocation { line, document: document.map(|number| documents + number) })
            };
            let (count, sink) = result.map_err(renumber)?;
            sinks.push(sink);
            documents += count;
        }
    }
    merge(sinks);
    Ok(documents)
}

/// Returns `(location, converted value)` for each document in `stream`. There may be at most [`MAX_LOADED_DOCUMENTS`].
pub fn read_all<T: Send>(
    stream: impl Read + Send,
    convert: impl Fn(&RawDocument) -> Result<T, Error> + Sync,
) -> Result<Vec<(SourceLocation, T)>, Error> {
    struct CollectingSink<'a, T, F>(&'a F, Vec<(Option<usize>, T)>);
    impl<T: Send, F: Fn(&RawDocument) -> Result<T, Error> + Sync> DocumentSink for CollectingSink<'_, T, F> {
        fn add_document(&mut self, document: &RawDocument, line: Option<usize>) -> Result<(), Error> {
            self.1.push((line, self.0(document)?));
            Ok(())
        }
    }
    let (mut all, document_count) = (Vec::new(), AtomicUsize::new(0));
    let build_limit_error =
        || Error::new(ErrorKind::LimitExceeded, format!("more than the limit of {MAX_LOADED_DOCUMENTS} documents"));
    let convert = |document: &RawDocument| {
        if document_count.fetch_add(1, Relaxed) < MAX_LOADED_DOCUMENTS {
            convert(document)
        } else {
            Err(build_limit_error())
        }
    };
    let outcome = read_batches(
        stream,
        || CollectingSink(&convert, Vec::new()),
        |sinks| {
            for (line, item) in sinks.into_iter().flat_map(|sink| sink.1) {
                all.push((SourceLocation { line, document: Some(all.len() + 1) }, item));
            }
        },
    );
    // Which document exceeded the limit depends on thread timing, so the error names none.
    if document_count.into_inner() > MAX_LOADED_DOCUMENTS {
        return Err(build_limit_error());
    }
    outcome.map(|_| all)
}

/// Parses `batch` into `sink`, and returns `(document count, sink)`. An error's document number is relative to the
/// batch.
fn parse_batch<G: DocumentSink>(batch: &Batch, mut sink: G) -> Result<(usize, G), Error> {
    let mut count = 0;
    let mut consume = |bytes: &[u8], line| {
        count += 1;
        let document = RawDocument::from_bytes(bytes).map_err(Error::from_bson);
        document
            .and_then(|document| sink.add_document(document, line))
            .map_err(|error| error.with_location(SourceLocation { line, document: Some(count) }))
    };
    match batch {
        Batch::Bson(bytes) => batches::iter_bson_documents(bytes).try_for_each(|document| consume(document, None))?,
        Batch::Json { bytes, first_line } => {
            let newlines = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count();
            let at_line = |line: usize| SourceLocation { line: Some(first_line + line - 1), document: None };
            let text = str::from_utf8(bytes).map_err(|error| {
                at_line(1 + newlines(&bytes[..error.valid_up_to()]))
                    .build_error(ErrorKind::Syntax, "this is not UTF-8 text; save the file as UTF-8")
            })?;
            let mut stream = serde_json::Deserializer::from_str(text).into_iter::<TranscodedDocument>();
            let (mut line, mut counted) = (*first_line, 0);
            loop {
                let start = bytes.len() - bytes[stream.byte_offset()..].trim_ascii_start().len();
                line += newlines(&bytes[std::mem::replace(&mut counted, start)..start]);
                match stream.next() {
                    None => break,
                    Some(Ok(TranscodedDocument(document))) => consume(&document, Some(line))?,
                    Some(Err(error)) if error.is_eof() => {
                        return Err(SourceLocation { line: Some(line), document: None }
                            .build_error(ErrorKind::Syntax, "this document is truncated"));
                    }
                    // The shell's syntax includes JSON but is slower to read, so it is the fallback.
                    Some(Err(error)) if error.is_syntax() || bytes[start] == b'[' => {
                        break transcript::read_documents(&text[start..], line, &mut consume)?;
                    }
                    Some(Err(error)) => {
                        return Err(at_line(error.line()).build_error(ErrorKind::Syntax, format_json_error(&error)));
                    }
                }
            }
        }
    }
    Ok((count, sink))
}

/// Formats `error` without its line and column.
pub fn format_json_error(error: &serde_json::Error) -> String {
    error.to_string().trim_end_matches(&format!(" at line {} column {}", error.line(), error.column())).into()
}
