//! Finds the history at a path: a file, a Jepsen store, or the directory that etcd, dbcop or Cobra writes.

use super::sessions::Sessions;
use super::{cobra, dbcop};
use crate::history::{Timing, Truncation};
use crate::input::{SizeLimits, find_history_file, read_available_text, read_file};
use crate::{Error, History};
use itertools::Itertools;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

const TRANSACTION_NUMBER_NOTE: &str = "The format has no lines, so each transaction counts as one, session by session.";

fn add_path(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::without_line(format!("{}: {error}", path.display()))
}

fn read_bytes(path: &Path, size_limits: SizeLimits) -> Result<Vec<u8>, Error> {
    size_limits.check_size(path.metadata()?.len())?;
    Ok(fs::read(path)?)
}

/// Returns whether `path` is a `.log` file whose first record starts a Cobra transaction.
fn is_cobra_log(path: &Path) -> bool {
    let mut head = [0; 10];
    path.extension().is_some_and(|extension| extension == "log")
        && fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
        && matches!(head, [b'S', 0, .., b'R' | b'W' | b'C' | b'A'])
}

fn read_cobra_logs<'a>(paths: impl Iterator<Item = &'a PathBuf>, size_limits: SizeLimits) -> Result<History, Error> {
    let mut sessions = Sessions::default();
    for (path, session) in paths.zip(0..) {
        let bytes = read_bytes(path, size_limits).map_err(|error| add_path(path, error))?;
        let mut remaining = &bytes[..];
        cobra::read_log(&mut sessions, session, &mut remaining)
            .map_err(|cause| add_path(path, format_args!("byte {}: {cause}", bytes.len() - remaining.len())))?;
    }
    Ok(History { notes: vec![TRANSACTION_NUMBER_NOTE.into()], ..sessions.build_history()? })
}

/// Reads the concatenation of the files at `paths`, which have the operations of one client each.
fn read_client_files(paths: &[PathBuf], size_limits: SizeLimits) -> Result<History, Error> {
    let (mut text, mut first_lines, mut line) = (String::new(), Vec::new(), 1);
    for path in paths {
        let (part, truncation_error) = read_file(path, size_limits).map_err(|error| add_path(path, error))?;
        truncation_error.map_or(Ok(()), |error| Err(add_path(path, error)))?;
        first_lines.push(format!("{} from line {line}", path.display()));
        line += part.matches('\n').count() + 1;
        text.extend([&part, "\n"]);
        size_limits.check_size(text.len() as u64)?;
    }
    let note = format!("Lines count through {}.", first_lines.join(", "));
    let mut history =
        History::parse(text).map_err(|error| Error { cause: format!("{}. {note}", error.cause), ..error })?;
    history.notes.push(note);
    Ok(history)
}

fn open_directory(directory: &Path, size_limits: SizeLimits) -> Result<History, Error> {
    let missing_file_error = match find_history_file(directory) {
        Ok(file) => {
            let mut history = History::open_with_limits(&file, size_limits).map_err(|error| add_path(&file, error))?;
            history.notes.push(format!("Lines are those of {}.", file.display()));
            return Ok(history);
        }
        Err(error) => error,
    };
    let children: Vec<_> = fs::read_dir(directory)?.map_ok(|entry| entry.path()).try_collect()?;
    let children = children.into_iter().sorted().collect_vec();
    let client_files =
        children.iter().map(|child| child.join("operations.json")).filter(|file| file.is_file()).collect_vec();
    if !client_files.is_empty() {
        read_client_files(&client_files, size_limits)
    } else if children.iter().any(|child| is_cobra_log(child)) {
        read_cobra_logs(
            children.iter().filter(|child| child.extension().is_some_and(|extension| extension == "log")),
            size_limits,
        )
    } else {
        Err(missing_file_error)
    }
}

impl History {
    /// Reads the file at `path`, which may be gzip or zstd, or the history in a directory such as a Jepsen store.
    pub fn open(path: impl AsRef<Path>) -> Result<History, Error> {
        History::open_with_limits(path.as_ref(), SizeLimits::default())
    }

    /// Reads the history at `path` as [`open`](Self::open) does, but rejects a text that exceeds `size_limits`.
    pub fn open_with_limits(path: &Path, size_limits: SizeLimits) -> Result<History, Error> {
        if path.is_dir() {
            open_directory(path, size_limits)
        } else if path.extension().is_some_and(|extension| extension == "bincode") {
            let history = dbcop::parse_bincode_history(&read_bytes(path, size_limits)?)?;
            Ok(History { notes: vec![TRANSACTION_NUMBER_NOTE.into()], ..history })
        } else if is_cobra_log(path) {
            Err(Error::without_line("this is the log of one Cobra session; give its directory"))
        } else {
            History::parse_available_text(read_file(path, size_limits)?)
        }
    }

    /// Reads a stream, which may be gzip or zstd.
    pub fn read(stream: impl Read) -> Result<History, Error> {
        History::parse_available_text(read_available_text(stream, SizeLimits::default())?)
    }

    /// Parses `text`, which is only the start of a compressed file if there is a `truncation_error`.
    fn parse_available_text((text, truncation_error): (String, Option<Error>)) -> Result<History, Error> {
        let Some(truncation_error) = truncation_error else { return History::parse(text) };
        // Without invocations, the missing part could have any write, so not even a violation is certain.
        let has_invocations = |history: &History| history.timing == Timing::Positions && history.records.is_none();
        let mut history = History::parse(text).ok().filter(has_invocations).ok_or(truncation_error)?;
        let line = history.get_line_number(history.text().len() - 1);
        if let Some(Truncation::Possible { offset }) = history.truncation {
            history = History { order_conflict: history.order_conflict, ..history.remove_last_entry(offset) };
        }
        history.truncation.get_or_insert(Truncation::Certain { line });
        Ok(history)
    }
}
