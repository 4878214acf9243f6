//! The options of any fuzzing campaign.

use crate::Options;
use crate::protocol::FuzzRequest;

/// The options `--runs`, `--seed` and `--no-shrink`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct CampaignOptions {
    /// The number of runs [default: 1000, or as many as fit in --time-limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// The seed that determines every run [default: derived from the current time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print and save a failing run without shrinking it
    #[arg(long)]
    no_shrink: bool,
}

impl CampaignOptions {
    /// Returns the seed, the number of runs and whether to shrink, for a campaign with the limits in `options`.
    pub fn build_request(&self, options: &Options) -> FuzzRequest {
        let default = FuzzRequest::default();
        let runs = self.runs.or(default.runs.filter(|_| options.time_limit.is_none()));
        FuzzRequest { seed: super::resolve_seed(self.seed), runs, shrinks: !self.no_shrink, ..default }
    }
}
