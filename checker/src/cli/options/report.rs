//! The option that requests an HTML report.

use crate::cli::output::output_file::OutputFile;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

/// The option `--report`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct ReportOption {
    /// Also write the result as an offline HTML report
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

impl ReportOption {
    /// Validates the path of the HTML report, which must differ from `inputs` and from the other `outputs`.
    pub fn prepare_file(
        &self,
        inputs: &[impl AsRef<Path>],
        outputs: &[&Option<OutputFile>],
    ) -> Result<Option<OutputFile>> {
        let Some(path) = &self.report else { return Ok(None) };
        let is_html =
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"));
        ensure!(is_html, "--report {}: the name of an HTML report must end in .html", path.display());
        OutputFile::from_option("--report", Some(path), inputs, outputs)
    }

    /// Rejects the option if there are several `inputs`.
    pub fn require_single_input(&self, inputs: &[PathBuf]) -> Result<()> {
        let count = inputs.len();
        ensure!(self.report.is_none() || count <= 1, "--report needs exactly one input file, got {count}");
        Ok(())
    }
}
