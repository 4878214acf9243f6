//! The exit status of a command.

use anstyle::{AnsiColor, Style};
use splitvote_histories::{Verdict, escape_bidirectional_controls};
use std::io::Write;
use std::process::ExitCode;

/// The outcome of a command. With several inputs, the greatest of their statuses is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    /// Every property holds, or the command has no verdict.
    Valid,
    /// The command has no verdict because of a limit or a lack of evidence.
    Unknown,
    /// A property is violated.
    Invalid,
    /// The arguments or an input file are invalid.
    BadInput,
}

impl Status {
    pub(super) fn get_style(self) -> Style {
        let colour = match self {
            Status::Valid => AnsiColor::Green,
            Status::Unknown => AnsiColor::Yellow,
            Status::Invalid | Status::BadInput => AnsiColor::Red,
        };
        colour.on_default().bold()
    }

    /// Returns the process's exit code.
    pub fn get_exit_code(self) -> u8 {
        match self {
            Status::Valid => 0,
            Status::Invalid => 1,
            Status::BadInput => 2,
            Status::Unknown => 3,
        }
    }

    /// Prints `error` and returns its status. The message may quote a file, so control characters are replaced.
    pub fn report_error(error: impl std::fmt::Display) -> Status {
        let message = format!("{error:#}").replace(char::is_control, "\u{fffd}");
        let style = Status::BadInput.get_style();
        let _ = writeln!(anstream::stderr(), "{style}error:{style:#} {}", escape_bidirectional_controls(&message));
        Status::BadInput
    }
}

impl From<Verdict> for Status {
    fn from(verdict: Verdict) -> Status {
        match verdict {
            Verdict::Valid => Status::Valid,
            Verdict::Invalid => Status::Invalid,
            Verdict::Unknown => Status::Unknown,
        }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> ExitCode {
        ExitCode::from(status.get_exit_code())
    }
}
