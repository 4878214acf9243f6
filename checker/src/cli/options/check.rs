//! The options of any exhaustive search.

use super::{LimitOptions, ReportOption};
use crate::{Checkpoint, Options};
use anyhow::Result;
use std::path::PathBuf;

/// The options of a `check` command that do not depend on its model.
#[derive(clap::Args)]
#[command(next_help_heading = "Search", about = None, long_about = None)]
pub struct CheckOptions {
    /// Write the trace, if there is one, as a script for the run command
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Check only the behaviours of up to N steps
    #[arg(long, value_name = "N")]
    pub max_depth: Option<usize>,
    /// Save progress in this directory, resume from it, and spill to it at the memory limit
    #[arg(long, value_name = "DIR")]
    pub checkpoint: Option<PathBuf>,
    #[command(flatten)]
    #[expect(missing_docs, reason = "clap rejects documentation on a flattened field")]
    pub report: ReportOption,
    #[command(flatten)]
    limits: LimitOptions,
}

impl CheckOptions {
    /// Returns the options of the search, and makes Ctrl-C and SIGTERM interrupt it. Its checkpoint has no identity yet.
    pub fn start_monitoring(&self) -> Result<Options> {
        let checkpoint = self.checkpoint.as_ref().map(|directory| Checkpoint::new(directory, ""));
        Ok(Options { max_depth: self.max_depth, checkpoint, ..self.limits.start_monitoring()? })
    }
}
