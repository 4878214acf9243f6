//! Prints the result of a command, and writes the files that its options name.

use super::input_file::MAX_TEXT_BYTES;
use super::options::ReportOption;
use super::output::output_file::OutputFile;
use super::output::printer::Printer;
use super::output::status::Status;
use super::report::CommandReport;
use super::view::emit_result;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

/// The paths that `--save`, `--history` and `--report` name.
#[derive(Clone, Copy)]
pub(super) struct OutputPaths<'a> {
    /// The path of the script.
    pub script: Option<&'a Path>,
    /// The path of the clients' history.
    pub history: Option<&'a Path>,
    /// The option that has the path of the HTML report.
    pub report: &'a ReportOption,
}

/// The validated destinations of a command's result.
pub struct Outputs<'a> {
    /// The name of the program, for the hint on how to replay a script.
    program: &'a str,
    printer: Printer,
    script: Option<OutputFile>,
    history: Option<OutputFile>,
    html: Option<OutputFile>,
}

impl<'a> Outputs<'a> {
    /// Validates `paths`, which must differ from each other and from `inputs`.
    pub(super) fn new(program: &'a str, printer: Printer, paths: OutputPaths, inputs: &[PathBuf]) -> Result<Self> {
        let script = OutputFile::from_option("--save", paths.script, inputs, &[])?;
        let history = OutputFile::from_option("--history", paths.history, inputs, &[&script])?;
        let html = paths.report.prepare_file(inputs, &[&script, &history])?;
        Ok(Outputs { program, printer, script, history, html })
    }

    /// Returns whether an HTML report is requested.
    pub fn has_html(&self) -> bool {
        self.html.is_some()
    }

    /// Prints `report`, writes the requested files, and returns the exit status.
    pub fn emit_report(&self, report: &CommandReport) -> Result<Status> {
        let status = emit_result(report, self.html.as_ref(), self.printer)?;
        let print_omission = |content: &str, file: &OutputFile| {
            self.printer.print_text(&format!("There is no {content}, so {} was not written.", file.path().display()))
        };
        if let Some(file) = &self.history {
            match report.get_trace_or_sample().as_ref().and_then(|trace| trace.get_history()) {
                Some(history) => file.write(history)?,
                None => print_omission("trace with a history", file)?,
            }
        }
        match (&self.script, &report.script) {
            (Some(file), Some(build_script)) => {
                let script = build_script().filter(|text| text.len() as u64 <= MAX_TEXT_BYTES);
                file.write(
                    &script.context("--save: the failing run is too long for a script; use its seed to repeat it")?,
                )?;
                self.printer.print_text(&format!(
                    "Saved. To replay it: {} run {}",
                    self.program,
                    file.path().display()
                ))?;
            }
            (Some(file), None) => print_omission("trace", file)?,
            (None, _) => {}
        }
        Ok(status)
    }
}
