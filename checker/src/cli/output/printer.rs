//! Prints results on standard output, as text or as JSON.

use super::status::Status;
use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use anyhow::{Context, Result};
use serde_json::{Value, json};
use splitvote_histories::escape_bidirectional_controls;
use std::io::{self, ErrorKind, Write};

/// Prints a result as text or as JSON, as the user requested.
#[derive(Clone, Copy)]
pub struct Printer {
    /// Whether results are printed as JSON.
    pub json: bool,
}

impl Printer {
    /// Prints `text`, unless results are printed as JSON.
    pub fn print_text(self, text: &str) -> Result<()> {
        if self.json { Ok(()) } else { print_line(text) }
    }

    /// Prints `text`, whose first line is its verdict. That line is coloured if the terminal and `NO_COLOR` allow it.
    pub fn print_verdict(self, status: Status, text: &str) -> Result<()> {
        let is_plain = AutoStream::choice(&io::stdout()) == ColorChoice::Never;
        let style = if is_plain { Style::new() } else { status.get_style() };
        let (first, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
        self.print_text(&format!("{style}{first}{style:#}{rest}"))
    }

    /// Prints `lines`, which are already in the requested format.
    pub fn print_preformatted(self, lines: &str) -> Result<()> {
        print_line(lines)
    }

    /// Prints `value` on one line, if results are printed as JSON.
    pub fn print_json(self, value: impl FnOnce() -> Value) -> Result<()> {
        if self.json { print_line(&value().to_string()) } else { Ok(()) }
    }

    /// Prints the object for an error at `line` of `file`, if results are printed as JSON.
    pub fn print_json_error(self, message: &str, (file, line): (Option<&str>, Option<usize>)) {
        let _ = self.print_json(|| json!({ "error": message, "file": file, "line": line }));
    }

    /// Prints that object, and `message` on standard error. Returns the error's status.
    pub fn report_error(self, message: &str, location: (Option<&str>, Option<usize>)) -> Status {
        self.print_json_error(message, location);
        Status::report_error(message)
    }
}

/// Prints `text` and a newline. A closed pipe, as after `head`, is not an error.
fn print_line(text: &str) -> Result<()> {
    match writeln!(io::stdout().lock(), "{}", escape_bidirectional_controls(text)) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the result"),
    }
}
