//! The options that describe a workload's clients.

use super::parse_variant_or_alias;
use splitvote_model::config::Tags;
use splitvote_model::script::timed::{DurationLiteral, parse_tags};
use splitvote_model::simulation::driver::{ReadPreference, ReadPreferenceMode};
use splitvote_model::simulation::{Cluster, ClusterFuzzTarget};

#[derive(clap::Args)]
#[command(next_help_heading = "Clients")]
pub struct ClientOptions {
    /// The number of clients
    #[arg(long, value_name = "N", default_value_t = 5)]
    clients: usize,
    /// The total number of operations that the clients invoke per second
    #[arg(long, value_name = "N", default_value_t = ClusterFuzzTarget::DEFAULT_RATE, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub rate: u32,
    /// primary, primary-preferred, secondary, secondary-preferred or nearest
    #[arg(long, value_name = "MODE", default_value = "primary", value_parser = parse_variant_or_alias::<ReadPreferenceMode>)]
    read_preference: ReadPreferenceMode,
    /// Read from members with these tags, such as dc:east,rack:1; repeat it for fallbacks, where `any` matches every member
    #[arg(long, value_name = "TAGS", value_parser = parse_tags)]
    tags: Vec<Tags>,
    /// Avoid secondaries that lag by more than this; at least 90s
    #[arg(long, value_name = "TIME")]
    max_staleness: Option<DurationLiteral>,
    /// How long a write waits for its write concern
    #[arg(long, value_name = "TIME")]
    wtimeout: Option<DurationLiteral>,
    /// Do not retry reads and writes
    #[arg(long)]
    no_retries: bool,
}

impl ClientOptions {
    /// Returns `cluster` with its client settings taken from these options.
    pub fn apply_to_cluster(&self, cluster: Cluster) -> Cluster {
        let max_staleness = self.max_staleness.map(|DurationLiteral(time)| time);
        Cluster {
            clients: self.clients,
            read_preference: ReadPreference { mode: self.read_preference, tag_sets: self.tags.clone(), max_staleness },
            // In MongoDB, a `wtimeout` of 0 means no timeout.
            write_timeout: self.wtimeout.map(|DurationLiteral(time)| time).filter(|&time| time > 0),
            retries: !self.no_retries,
            ..cluster
        }
    }
}
