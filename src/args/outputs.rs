//! The options that name a campaign's output files.

use crate::output::notation::get_history_notation;
use splitvote_checker::cli::{Printer, Program, ReportOption};
use splitvote_histories::Notation;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct OutputOptions {
    /// Write a failure as a script for `splitvote run`
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Write the failing run's history, or the last run's if none fails: EDN for .edn, otherwise JSON lines
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    pub report: ReportOption,
}

impl OutputOptions {
    /// Returns the program that writes these files, none of which may be one of `inputs`.
    pub fn build_program<'a>(&'a self, inputs: &'a [PathBuf], printer: Printer) -> Program<'a> {
        Program { name: "splitvote", printer, history: self.history.as_deref(), inputs }
    }

    pub fn get_history_notation(&self) -> Notation {
        get_history_notation(self.history.as_deref())
    }
}
