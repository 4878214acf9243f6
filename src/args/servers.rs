//! The options and setup of the commands that start real servers.

use anyhow::{Context, Result, anyhow};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use splitvote_live::MongodBinary;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tempfile::TempDir;

const INSTALL_HINT: &str = "Put mongod on PATH or give its path with --mongod. This command installs it as \
                            ~/mongodb/bin/mongod, without root: micromamba create -p ~/mongodb -c conda-forge mongodb=8.0";

#[derive(clap::Args)]
pub struct ServerOptions {
    /// The server to start [default: mongod on PATH]
    #[arg(long, value_name = "PATH")]
    mongod: Option<PathBuf>,
    /// Keep the logs and the histories even if the verdict is valid
    #[arg(long)]
    pub keep: bool,
}

impl ServerOptions {
    pub fn find_mongod(&self) -> Result<MongodBinary> {
        MongodBinary::find_binary(self.mongod.as_deref()).map_err(|error| anyhow!("{error:#}. {INSTALL_HINT}"))
    }
}

/// Creates a temporary directory for logs and histories.
pub fn create_work_directory() -> Result<TempDir> {
    TempDir::with_prefix("splitvote-").context("cannot create a temporary directory")
}

/// Adds to `error` the `directory` in which the logs and histories are kept.
pub fn add_kept_directory(error: &anyhow::Error, directory: &Path) -> anyhow::Error {
    anyhow!("{error:#}. The output files are kept in {}", directory.display())
}

/// Makes every termination signal set `flag`, so that the program can clean up first. If `can_take_long` is true, the
/// cleanup may be slow, so a second signal ends the process immediately.
pub fn register_signal_flag(flag: &Arc<AtomicBool>, can_take_long: bool) -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
        if can_take_long {
            signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, flag.clone())?;
        }
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(())
}
