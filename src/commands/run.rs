//! `splitvote run`: replays scripts.

use crate::output::notation::get_history_notation;
use crate::report::run::build_run_report;
use anyhow::{Result, ensure};
use splitvote_checker::cli::{Outputs, Printer, Program, ReplayJob, ReportOption, Status};
use splitvote_model::script::AnyScript;
use splitvote_model::script::timed::ReplayOptions;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// Scripts, as `check --save` and `fuzz --save` write them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write a timed script's history: EDN for .edn, else JSON lines
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOption,
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let history_file = arguments.history.as_deref();
    let program = Program { name: "splitvote", printer, history: history_file, inputs: &[] };
    program.run_scripts(&mut BuiltInReplay { history_file }, &arguments.files, &arguments.report)
}

/// The replay of scripts, each on the built-in model that it names.
struct BuiltInReplay<'a> {
    history_file: Option<&'a Path>,
}

impl ReplayJob for BuiltInReplay<'_> {
    fn replay_script(&mut self, file: &str, text: &str, outputs: &Outputs) -> Result<Status> {
        let script = AnyScript::parse(text)?;
        ensure!(
            self.history_file.is_none() || matches!(script, AnyScript::Timed(_)),
            "--history needs a timed script, but this one has the model {}, which records no history",
            script.get_model_name()
        );
        let notation = get_history_notation(self.history_file);
        let trace = script.run_script(&ReplayOptions { notation, ..ReplayOptions::default() })?;
        outputs.emit_report(&build_run_report(file, script.get_model_name(), &trace))
    }
}
