//! The options of elle-cli that `analyze` has under other names, or does not need.

use clap::builder::PossibleValuesParser;
use splitvote_histories::Value;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct ElleOptions {
    #[arg(long, short = 'v', hide = true, value_parser = PossibleValuesParser::new(["text", "json"]))]
    output: Option<String>,
    #[arg(long, hide = true)]
    verbose: bool,
    #[arg(long, short = 'o', hide = true, conflicts_with = "initial")]
    pub total_amount: Option<Value>,
    #[arg(long, short = 'a', hide = true)]
    anomalies: Option<String>,
    #[arg(long, short = 'd', hide = true)]
    directory: Option<PathBuf>,
    /// The format is detected, a mismatch is always an error, and nothing is plotted or cut short, so these have no effect.
    #[arg(long, short = 'f', hide = true, value_parser = PossibleValuesParser::new(["edn", "json"]))]
    format: Option<String>,
    #[arg(long, hide = true)]
    strict: bool,
    #[arg(long, short = 's', hide = true)]
    cycle_search_timeout: Option<u64>,
    #[arg(long, short = 'p', hide = true)]
    plot_format: Option<String>,
    #[arg(long, short = 't', hide = true)]
    plot_timeout: Option<u64>,
    #[arg(long, short = 'b', hide = true)]
    max_plot_bytes: Option<u64>,
    #[arg(long, short = 'g', hide = true)]
    group_size: Option<u64>,
    #[arg(long, hide = true)]
    max_transfer: Option<u64>,
}

impl ElleOptions {
    pub fn requests_json(&self) -> bool {
        self.verbose || self.output.as_deref() == Some("json")
    }

    /// Returns a note for each option whose effect a user could miss.
    pub fn list_notes(&self) -> impl Iterator<Item = String> {
        let notes = [
            self.anomalies
                .as_ref()
                .map(|_| "--anomalies is ignored: exactly the anomalies that the level forbids are reported."),
            self.directory.as_ref().map(|_| "--directory is ignored: --report FILE.html draws the anomalies."),
        ];
        notes.into_iter().flatten().map(String::from)
    }
}
