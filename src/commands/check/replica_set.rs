//! `splitvote check replica-set`.

use super::run_check;
use crate::args::build_variant_parser;
use crate::args::cluster::ClusterOptions;
use crate::args::properties::{AnyProperty, build_property_parser};
use crate::args::search::SearchOptions;
use crate::report::model_summary::ModelSummary;
use anyhow::Result;
use clap::builder::RangedI64ValueParser;
use splitvote_checker::cli::{Printer, Status};
use splitvote_model::check::{Bounds, Check, MAX_TERMS_OR_ENTRIES, Property, Witness};
use splitvote_model::liveness::LivenessProperty;
use splitvote_model::replica_set::{Extension, Feature};

#[derive(clap::Args)]
pub struct Arguments {
    /// The highest term [default with other bounds: 2]
    #[arg(long, value_name = "N", value_parser = build_bound_parser())]
    terms: Option<u32>,
    /// The maximum oplog length, including each term's no-op [default with other bounds: 2]
    #[arg(long, value_name = "N", value_parser = build_bound_parser())]
    entries: Option<u32>,
    /// The maximum number of messages that are delayed at once [default with other bounds: 0]
    #[arg(long, value_name = "K")]
    delayed: Option<usize>,
    /// Enable these operator actions, or the oplog window
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = build_variant_parser::<Extension>())]
    with: Vec<Extension>,
    /// The highest config version, with reconfigs [default with other bounds: 2]
    #[arg(long, value_name = "N", value_parser = build_bound_parser())]
    versions: Option<u32>,
    /// Disable these features, for a smaller search
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = build_variant_parser::<Feature>())]
    without: Vec<Feature>,
    /// Check only this property; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = build_property_parser::<Property>(LivenessProperty::REPLICA_SET))]
    property: Vec<AnyProperty<Property>>,
    /// Check the liveness properties under fairness, instead of the safety properties
    #[arg(long)]
    liveness: bool,
    /// Stop at this witness, and print a shortest trace to it
    #[arg(long, value_name = "NAME", value_parser = build_variant_parser::<Witness>())]
    witness: Option<Witness>,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    search: SearchOptions,
}

fn build_bound_parser() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_TERMS_OR_ENTRIES))
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let (mut settings, config) = arguments.cluster.build_settings()?;
    settings.disabled_features.extend(&arguments.without);
    settings.extensions.extend(&arguments.with);
    settings.extensions.extend(settings.has_membership_mutation().then_some(Extension::Reconfig));
    // A default write concern only allows more reconfigs, so a pass also covers a replica set without one.
    settings.has_default_write_concern = settings.can_reconfig();
    let check = arguments.search.build_check(
        (&arguments.property, arguments.liveness),
        arguments.witness,
        |request| Check::from_replica_set(&settings, arguments.get_bounds(), arguments.versions, request),
        |properties| {
            Check::from_replica_set_liveness(&settings, arguments.get_bounds().unwrap_or_default(), properties)
        },
    )?;
    let summary = ModelSummary::from_replica_set(&settings, &config.hosts);
    run_check("replica-set", &summary, check, arguments.cluster.config.as_deref(), &arguments.search, printer)
}

impl Arguments {
    /// Returns the bounds of a single search, or `None` if the default sequence of searches is to run.
    fn get_bounds(&self) -> Option<Bounds> {
        let is_single_search = self.terms.or(self.entries).or(self.versions).is_some()
            || self.delayed.is_some()
            || self.search.explore.is_some();
        let defaults = Bounds::default();
        is_single_search.then(|| Bounds {
            terms: self.terms.unwrap_or(defaults.terms),
            entries: self.entries.unwrap_or(defaults.entries),
            delayed: self.delayed.unwrap_or(defaults.delayed),
        })
    }
}
