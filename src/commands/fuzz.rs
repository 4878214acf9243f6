//! `splitvote fuzz`: runs a campaign, shrinks its failure, and writes the requested files.

use crate::args::clients::ClientOptions;
use crate::args::cluster::ClusterOptions;
use crate::args::data_centres::DataCentreOptions;
use crate::args::outputs::OutputOptions;
use crate::args::{build_fault_list_parser, build_variant_parser, limits, parse_variant_or_alias};
use crate::report::fuzz::build_fuzz_report;
use anyhow::{Result, ensure};
use splitvote_checker::Options;
use splitvote_checker::cli::{CampaignOptions, FuzzJob, LimitOptions, Outputs, Printer, Status, progress};
use splitvote_checker::protocol::FuzzRequest;
use splitvote_histories::Consistency;
use splitvote_model::campaign::{ClusterCampaign, FinishedRuns, PartId};
use splitvote_model::config::Timing;
use splitvote_model::script::timed::DurationLiteral;
use splitvote_model::simulation::{Cluster, ClusterFuzzTarget, FaultKind, Workload};
use std::cell::LazyCell;
use strum::VariantArray;

#[derive(clap::Subcommand)]
pub enum Model {
    /// A replica set with real timeouts, drivers and clients
    #[command(after_help = "Examples:
  splitvote fuzz replica-set
  splitvote fuzz replica-set --workload set --write-concern 1 --save lost.txt --history lost.edn
  splitvote fuzz replica-set --config rs.json --faults partition,crash --time-limit 10m
  splitvote fuzz replica-set --members 5 --faults all,reconfig")]
    ReplicaSet(Arguments),
    /// A sharded cluster whose shards are simulated replica sets, with range migrations
    #[command(after_help = "Examples:
  splitvote fuzz sharding
  splitvote fuzz sharding --mutate clone-not-majority-committed --save lost.txt
  splitvote fuzz sharding --workload list-append
  splitvote fuzz sharding --shards 4 --members PSA --workload set --time-limit 10m")]
    Sharding {
        /// The number of shards
        #[arg(long, value_name = "N", default_value_t = 3)]
        shards: u8,
        /// The number of routers
        #[arg(long, value_name = "N", default_value_t = 2)]
        routers: u8,
        #[command(flatten)]
        arguments: Arguments,
    },
}

#[derive(clap::Args)]
pub struct Arguments {
    /// all, none, or some of: partition, crash, pause, loss, delay, clock, step-down, slow-disk; and the
    /// operator actions sync-from, reconfig, force-reconfig and resync, which all does not include
    #[arg(long, value_name = "LIST", default_value = "all", value_parser = build_fault_list_parser(FaultKind::VARIANTS.into()))]
    faults: std::vec::Vec<FaultKind>,
    #[command(flatten)]
    campaign: CampaignOptions,
    /// The simulated time of each run, before its faults are healed
    #[arg(long, value_name = "TIME", default_value_t = DurationLiteral(ClusterFuzzTarget::DEFAULT_DURATION))]
    duration: DurationLiteral,
    /// Execute only the Kth of N equal parts of the runs; `splitvote merge` combines their --json results
    #[arg(long, value_name = "K/N", requires_all = ["runs", "seed"])]
    part: Option<PartId>,
    #[command(flatten)]
    outputs: OutputOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Each member's priority, such as 2,1,1
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "config")]
    priorities: Vec<f64>,
    /// electionTimeoutMillis [default: that of --config, or 10s]
    #[arg(long, value_name = "TIME")]
    election_timeout: Option<DurationLiteral>,
    /// The maximum random offset of an election timeout, as a percentage of it
    #[arg(long, value_name = "PERCENT", default_value_t = Timing::default().election_jitter_percent)]
    election_jitter: u32,
    /// heartbeatIntervalMillis [default: that of --config, or 2s]
    #[arg(long, value_name = "TIME")]
    heartbeat_interval: Option<DurationLiteral>,
    /// How long a lease lets a primary read locally, with lease or vote-lease reads
    #[arg(long, value_name = "TIME", default_value_t = DurationLiteral(Timing::default().lease))]
    lease: DurationLiteral,
    /// The number of entries that each oplog keeps, so that a member can become too stale [default: all that are needed]
    #[arg(long, value_name = "N")]
    oplog_size: Option<u32>,
    /// A new primary holds majority reads until an entry of its term is committed, as from MongoDB 8.1
    #[arg(long)]
    hold_majority_reads: bool,
    /// The clients' operations [default: register, or list-append for a mutation of transactions]
    #[arg(long, value_parser = build_variant_parser::<Workload>(), help_heading = "Clients")]
    workload: Option<Workload>,
    /// The isolation level of the list-append workload, as for analyze [default: snapshot-isolation]
    #[arg(long, value_name = "LEVEL", value_parser = parse_variant_or_alias::<Consistency>, help_heading = "Clients")]
    consistency: Option<Consistency>,
    #[command(flatten)]
    clients: ClientOptions,
    #[command(flatten)]
    data_centres: DataCentreOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(model: Model, printer: Printer) -> Result<Status> {
    let (arguments, sharding) = match model {
        Model::ReplicaSet(arguments) => (arguments, None),
        Model::Sharding { shards, routers, arguments } => (arguments, Some((shards, routers))),
    };
    let (cluster, hosts) = arguments.build_cluster(sharding)?;
    let needs_reconfigs = cluster.settings.has_membership_mutation();
    let is_enabled =
        |kind: &FaultKind| arguments.faults.contains(kind) || needs_reconfigs && *kind == FaultKind::Reconfig;
    let faults: Vec<_> = FaultKind::VARIANTS.iter().copied().filter(is_enabled).collect();
    let outputs = &arguments.outputs;
    let job = BuiltInCampaign { arguments: &arguments, cluster, hosts, faults };
    let program = outputs.build_program(arguments.cluster.config.as_slice(), printer);
    program.run_fuzz(job, (&arguments.campaign, &arguments.limits), (outputs.save.as_deref(), &outputs.report))
}

/// A campaign on a simulated cluster.
struct BuiltInCampaign<'a> {
    arguments: &'a Arguments,
    cluster: Cluster,
    hosts: Vec<String>,
    faults: Vec<FaultKind>,
}

impl FuzzJob for BuiltInCampaign<'_> {
    type Outcome = FinishedRuns;

    fn execute_runs(&mut self, request: FuzzRequest, options: &Options) -> Result<FinishedRuns> {
        let mut campaign = ClusterCampaign::new(self.cluster.clone(), &self.faults, request.seed)?;
        campaign.setup.hosts = self.hosts.clone();
        campaign.setup.duration_micros = self.arguments.duration.0;
        campaign.setup.rate = self.arguments.clients.rate;
        campaign.setup.runs = request.runs;
        campaign.setup.shrinks = request.shrinks;
        campaign.part_id = self.arguments.part;
        Ok(campaign.execute_runs(limits::build_analysis_limits(options), options)?)
    }

    fn emit_outcome(&self, runs: FinishedRuns, options: &Options, outputs: &Outputs) -> Result<Status> {
        let (notation, needs_shrinking) = (self.arguments.outputs.get_history_notation(), runs.needs_shrinking());
        let build_result = || runs.into_result(notation, options);
        let result =
            if needs_shrinking { progress::run_with_spinner("shrinking", build_result) } else { build_result() };
        let baseline =
            progress::run_with_progress("fuzzing without the mutations", "runs", options.clone(), |options| {
                result.run_unmutated_baseline(limits::build_analysis_limits(options), options)
            });
        let last_run = LazyCell::new(|| result.replay_last_run(notation, outputs.has_html()));
        outputs.emit_report(&build_fuzz_report(&result, baseline.as_ref(), &|| last_run.as_ref()))
    }
}

impl Arguments {
    /// Returns the cluster, and its hosts if a config names them. `sharding` is `(shard_count, router_count)`.
    fn build_cluster(&self, sharding: Option<(u8, u8)>) -> Result<(Cluster, Vec<String>)> {
        let (settings, config) = self.cluster.build_settings()?;
        let timing = Timing {
            lease: self.lease.0,
            election_timeout: self.election_timeout.map_or(config.timing.election_timeout, |time| time.0),
            heartbeat_interval: self.heartbeat_interval.map_or(config.timing.heartbeat_interval, |time| time.0),
            election_jitter_percent: self.election_jitter,
            ..config.timing
        };
        let mut profiles = config.member_options;
        let (given, members) = (self.priorities.len(), profiles.len());
        ensure!(
            given == 0 || given == members,
            "--priorities needs one value for each member, got {given} for {members} members"
        );
        profiles.iter_mut().zip(&self.priorities).for_each(|(profile, &priority)| profile.priority = priority);
        let implied_workload = settings.find_transaction_mutation().map(|_| Workload::ListAppend);
        let workload = self.workload.or(implied_workload).unwrap_or(Workload::Register);
        ensure!(
            self.consistency.is_none() || workload == Workload::ListAppend,
            "--consistency needs --workload list-append, got --workload {workload}"
        );
        let defaults = Cluster::new(settings).with_workload(workload);
        let mut cluster = self.clients.apply_to_cluster(Cluster {
            member_options: profiles,
            timing,
            oplog_size: self.oplog_size,
            isolation_level: self.consistency.unwrap_or(defaults.isolation_level),
            holds_majority_reads: self.hold_majority_reads,
            ..defaults
        });
        self.data_centres.apply_to_cluster(&mut cluster)?;
        if let Some((shards, routers)) = sharding {
            cluster = cluster.with_sharding(shards.into(), routers.into());
        }
        Ok((cluster, config.hosts))
    }
}
