//! `splitvote check sharding`.

use super::run_check;
use crate::args::build_variant_parser;
use crate::args::properties::{AnyProperty, build_property_parser};
use crate::args::search::SearchOptions;
use crate::report::model_summary::ModelSummary;
use anyhow::Result;
use splitvote_checker::cli::{Printer, Status};
use splitvote_model::check::Check;
use splitvote_model::liveness::LivenessProperty;
use splitvote_model::mutation::Mutation;
use splitvote_model::sharded_cluster::search::{Bounds, Property, Question};
use splitvote_model::sharded_cluster::{InitialPlacement, Layout, ShardingWitness, search};
use std::collections::BTreeSet;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    bounds: Option<BoundOptions>,
    /// Disable a protocol rule; repeatable. `splitvote mutations sharding` lists them
    #[arg(long, value_name = "NAME", value_delimiter = ',', hide_possible_values = true, value_parser = build_variant_parser::<Mutation>())]
    mutate: Vec<Mutation>,
    /// Check only this property; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = build_property_parser::<Property>(LivenessProperty::SHARDING))]
    property: Vec<AnyProperty<Property>>,
    /// Check the liveness properties under fairness, instead of the safety properties
    #[arg(long)]
    liveness: bool,
    /// Stop at this witness, and print a shortest trace to it
    #[arg(long, value_name = "NAME", value_parser = build_variant_parser::<ShardingWitness>())]
    witness: Option<ShardingWitness>,
    #[command(flatten)]
    search: SearchOptions,
}

#[derive(clap::Args, Default)]
struct BoundOptions {
    /// The number of shards [default with other bounds: 2]
    #[arg(long, value_name = "N")]
    shards: Option<u8>,
    /// The number of keys, each of which can migrate separately [default with other bounds: 2]
    #[arg(long, value_name = "N")]
    keys: Option<u8>,
    /// The number of routers, each with one client [default with other bounds: 1]
    #[arg(long, value_name = "N")]
    routers: Option<u8>,
    /// The maximum number of migrations, committed or not [default with other bounds: 1]
    #[arg(long, value_name = "N")]
    migrations: Option<u8>,
    /// The maximum number of inserts, updates and deletes [default with other bounds: 1]
    #[arg(long, value_name = "N")]
    writes: Option<u8>,
    /// The maximum number of messages that are delayed at once [default with other bounds: 0]
    #[arg(long, value_name = "K")]
    delayed: Option<u8>,
    /// Whether the keys begin on one shard [default with other bounds: each in turn]
    #[arg(long, value_name = "HOW", value_parser = build_variant_parser::<InitialPlacement>())]
    start: Option<InitialPlacement>,
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let check = arguments.search.build_check(
        (&arguments.property, arguments.liveness),
        arguments.witness,
        |request| Check::from_sharding(arguments.build_searches(search::build_default_searches), request),
        |properties| {
            Check::from_sharding_liveness(arguments.build_searches(search::build_default_liveness_searches), properties)
        },
    )?;
    let summary = ModelSummary::from_single_node_shards(&arguments.mutate.iter().copied().collect());
    run_check("sharding", &summary, check, None, &arguments.search, printer)
}

impl Arguments {
    /// Builds a search of the given bounds for each initial placement, or the default searches if none are given.
    fn build_searches(&self, build_defaults: fn(&BTreeSet<Mutation>) -> Vec<Question>) -> Vec<Question> {
        let (mutations, defaults) = (self.mutate.iter().copied().collect(), BoundOptions::default());
        let Some(given) = self.bounds.as_ref().or(self.search.explore.map(|_| &defaults)) else {
            return build_defaults(&mutations);
        };
        let [shards, routers, delayed] =
            [given.shards.unwrap_or(2), given.routers.unwrap_or(1), given.delayed.unwrap_or(0)].map(usize::from);
        let [migrations, writes] = [given.migrations, given.writes].map(|count| count.unwrap_or(1).into());
        let (buckets, bounds) = (given.keys.unwrap_or(2), Bounds { migrations, writes, delayed });
        let is_requested = |&start: &InitialPlacement| {
            given.start.map_or(start == InitialPlacement::SingleShard || buckets > 1, |expected| expected == start)
        };
        let build_layout = |start| Layout { shards, routers, buckets, start, mutations: mutations.clone() };
        [InitialPlacement::SingleShard, InitialPlacement::RoundRobin]
            .into_iter()
            .filter(is_requested)
            .map(|start| Question::new(build_layout(start), bounds))
            .collect()
    }
}
