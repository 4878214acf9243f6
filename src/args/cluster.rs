//! The options that describe a replica set and its clients.

use super::build_variant_parser;
use anyhow::Result;
use splitvote_checker::cli::input_file;
use splitvote_model::config::topology::Topology;
use splitvote_model::config::{ReplicaSetConfig, WriteConcernName};
use splitvote_model::mutation::Mutation;
use splitvote_model::replica_set::{ApplyMode, LinearizableReadMode, Protocol, ReadConcern, Settings, WriteMode};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// A number, or a letter for each member: P or S electable, A arbiter, Z priority 0, N non-voting, R not yet added
    #[arg(long, default_value = "PSS")]
    members: Topology,
    /// Read the members from an rs.conf() document, as JSON or as mongosh prints it
    #[arg(long, value_name = "FILE", conflicts_with = "members")]
    pub config: Option<PathBuf>,
    /// The clients' w: majority, a number, or one of the getLastErrorModes of --config
    #[arg(long, value_name = "W", default_value = "majority")]
    write_concern: WriteConcernName,
    /// The clients write with j: true
    #[arg(long)]
    journal: bool,
    /// The clients' read concern; for transactions, linearizable means snapshot
    #[arg(long, value_name = "LEVEL", default_value = "linearizable", value_parser = build_variant_parser::<ReadConcern>())]
    read_concern: ReadConcern,
    /// Whether each write also increments a counter, so that it always changes its document
    #[arg(long, value_name = "KIND", default_value = "versioned", value_parser = build_variant_parser::<WriteMode>())]
    writes: WriteMode,
    /// pv1 is MongoDB's, and pv0 its predecessor; raft replicates only from a current primary; primary-backup has no terms or votes
    #[arg(long, default_value = "pv1", value_parser = build_variant_parser::<Protocol>())]
    protocol: Protocol,
    /// When a member applies an entry: at once, as MongoDB does, or once it is committed, as in the Raft paper
    #[arg(long, value_name = "MODE", default_value = "speculative", value_parser = build_variant_parser::<ApplyMode>())]
    apply: ApplyMode,
    /// How a linearizable read proves that its primary is current
    #[arg(long, value_name = "MODE", default_value = "no-op", value_parser = build_variant_parser::<LinearizableReadMode>())]
    linearizable_reads: LinearizableReadMode,
    /// Disable a protocol rule; repeatable. `splitvote mutations` lists them
    #[arg(long, value_name = "NAME", value_delimiter = ',', hide_possible_values = true, value_parser = build_variant_parser::<Mutation>())]
    mutate: Vec<Mutation>,
}

impl ClusterOptions {
    /// Builds the protocol settings, and returns them with the config that they come from.
    pub fn build_settings(&self) -> Result<(Settings, ReplicaSetConfig)> {
        let config = match &self.config {
            Some(path) => input_file::parse_file(path, ReplicaSetConfig::parse)?,
            None => ReplicaSetConfig::from_topology(self.members.clone()),
        };
        let mut settings = Settings {
            majority_journal: config.majority_journal,
            journal: self.journal,
            read_concern: self.read_concern,
            linearizable_reads: self.linearizable_reads,
            writes: self.writes,
            apply_mode: self.apply,
            protocol: self.protocol,
            mutations: self.mutate.iter().copied().collect(),
            ..Settings::new(config.topology.clone())
        };
        settings.set_write_concern(&self.write_concern, &config)?;
        Ok((settings, config))
    }
}
