//! Runs `check`, `fuzz` and `run` for any model, built in or not: its outputs, limits, progress, errors and exit status.
//!
//! A model takes part through one trait for each command. Every [`Protocol`](crate::protocol::Protocol) has all three.

use super::options::{CampaignOptions, CheckOptions, LimitOptions, ReportOption};
use super::output::printer::Printer;
use super::output::progress::run_with_progress;
use super::output::status::Status;
use super::outputs::{OutputPaths, Outputs};
use super::report::CommandReport;
use crate::protocol::FuzzRequest;
use crate::{CheckpointError, Options};
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};

/// A sequence of exhaustive searches.
pub trait SearchJob {
    /// Validates the `options` of all the searches, and completes them.
    fn prepare_options(&self, options: &mut Options) -> Result<()>;

    /// Describes the next search for the progress line, or returns `None` if the job has ended.
    fn describe_next_search(&self) -> Option<String>;

    /// Runs that search, and returns the error of its checkpoint, if it has one.
    fn run_next_search(&mut self, options: &Options) -> Option<&CheckpointError>;

    /// Returns the text to print before the first search, or else after the last one so far.
    fn describe_progress(&self) -> Option<String> {
        None
    }

    /// Builds the result of the searches, which must have ended.
    fn build_report(&self, options: &Options) -> CommandReport<'_>;
}

/// A campaign of random runs.
pub trait FuzzJob {
    /// The result of the campaign.
    type Outcome;

    /// Executes the runs of `request`.
    fn execute_runs(&mut self, request: FuzzRequest, options: &Options) -> Result<Self::Outcome>;

    /// Builds the result and passes it to [`Outputs::emit_report`]. It needs a sample trace only if `outputs` has an HTML report.
    fn emit_outcome(&self, outcome: Self::Outcome, options: &Options, outputs: &Outputs) -> Result<Status>;
}

/// The replay of saved scripts.
pub trait ReplayJob {
    /// Runs the script `text`, which is that of `file`, and passes the result to [`Outputs::emit_report`].
    fn replay_script(&mut self, file: &str, text: &str, outputs: &Outputs) -> Result<Status>;
}

/// The program that runs a command.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    /// Its name, for the hint on how to replay a script.
    pub name: &'a str,
    /// Its standard output.
    pub printer: Printer,
    /// The path that `--history` names.
    pub history: Option<&'a Path>,
    /// The files that the model was read from, which no output may overwrite.
    pub inputs: &'a [PathBuf],
}

impl<'a> Program<'a> {
    /// Validates the paths of the outputs.
    pub fn prepare_outputs(&self, script: Option<&Path>, report: &ReportOption) -> Result<Outputs<'a>> {
        Outputs::new(self.name, self.printer, OutputPaths { script, history: self.history, report }, self.inputs)
    }

    /// Runs the command `check`.
    pub fn run_check(&self, job: &mut dyn SearchJob, arguments: &CheckOptions) -> Result<Status> {
        let outputs = self.prepare_outputs(arguments.save.as_deref(), &arguments.report)?;
        let mut options = arguments.start_monitoring()?;
        job.prepare_options(&mut options)?;
        loop {
            job.describe_progress().map(|text| self.printer.print_text(&text)).transpose()?;
            let Some(title) = job.describe_next_search() else {
                return outputs.emit_report(&job.build_report(&options));
            };
            let run_search = |options: &Options| job.run_next_search(options).map(ToString::to_string);
            if let Some(error) = run_with_progress(&title, "states", options.clone(), run_search) {
                bail!("--checkpoint: {error}");
            }
        }
    }

    /// Runs the command `fuzz`, with the script at `save`.
    pub fn run_fuzz(
        &self,
        mut job: impl FuzzJob,
        (campaign, limits): (&CampaignOptions, &LimitOptions),
        (save, report): (Option<&Path>, &ReportOption),
    ) -> Result<Status> {
        let (outputs, options) = (self.prepare_outputs(save, report)?, limits.start_monitoring()?);
        let request = campaign.build_request(&options);
        let outcome =
            run_with_progress("fuzzing", "runs", options.clone(), |options| job.execute_runs(request, options))?;
        job.emit_outcome(outcome, &options, &outputs)
    }

    /// Runs the command `run`. An error in one script does not stop the others.
    pub fn run_scripts(
        &self,
        job: &mut dyn ReplayJob,
        script_files: &[PathBuf],
        report: &ReportOption,
    ) -> Result<Status> {
        let file_count = script_files.len();
        ensure!(self.history.is_none() || file_count == 1, "--history needs exactly one script, got {file_count}");
        report.require_single_input(script_files)?;
        let program = Program { inputs: script_files, ..*self };
        let outputs = program.prepare_outputs(None, report)?;
        let statuses = script_files.iter().map(|path| {
            let file = path.display().to_string();
            let result = super::input_file::read_text(path)
                .and_then(|text| job.replay_script(&file, &text, &outputs).with_context(|| file.clone()));
            result.unwrap_or_else(|error| self.printer.report_error(&format!("{error:#}"), (Some(&file), None)))
        });
        Ok(statuses.max().unwrap_or(Status::Valid))
    }
}
