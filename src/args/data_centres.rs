//! The options that place a replica set's members in data centres.

use anyhow::{Result, ensure};
use splitvote_model::config::{DataCentreLatency, DataCentres};
use splitvote_model::script::timed::parse_data_centre_latency;
use splitvote_model::simulation::Cluster;

#[derive(clap::Args)]
#[command(next_help_heading = "Data centres")]
pub struct DataCentreOptions {
    /// Each member's data centre, such as east,east,west; the clients are in the first [default: the tags of --config]
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "config")]
    data_centres: Vec<String>,
    /// The tag whose value is a member's data centre
    #[arg(long, value_name = "NAME", default_value_t = DataCentres::default().tag, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    data_centre_tag: String,
    /// The one-way latency between data centres: 40ms for every pair, or east:west=40ms for one; repeatable
    #[arg(long, value_name = "TIME", value_parser = parse_data_centre_latency)]
    data_centre_latency: Vec<DataCentreLatency>,
    /// Secondaries sync only from the primary, as with chainingAllowed: false
    #[arg(long)]
    no_chaining: bool,
}

impl DataCentreOptions {
    /// Sets the data centres of `cluster`, and tags its members with them.
    pub fn apply_to_cluster(&self, cluster: &mut Cluster) -> Result<()> {
        let (name_count, member_count) = (self.data_centres.len(), cluster.count_members());
        ensure!(
            name_count == 0 || name_count == member_count,
            "--data-centres needs one name for each member, got {name_count} for {member_count} members"
        );
        for (options, name) in cluster.member_options.iter_mut().zip(&self.data_centres) {
            options.tags.insert(self.data_centre_tag.clone(), name.clone());
        }
        cluster.data_centres.tag.clone_from(&self.data_centre_tag);
        cluster.data_centres.latencies.clone_from(&self.data_centre_latency);
        cluster.timing.chaining &= !self.no_chaining;
        Ok(())
    }
}
