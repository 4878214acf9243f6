//! The options of an exhaustive search.

use super::build_variant_parser;
use super::properties::AnyProperty;
use anyhow::{Result, ensure};
use itertools::{Either, Itertools};
use splitvote_checker::cli::CheckOptions;
use splitvote_model::Engine;
use splitvote_model::check::{Check, CheckRequest};
use splitvote_model::config::SettingError;
use splitvote_model::liveness::LivenessProperty;

#[derive(clap::Args)]
#[command(next_help_heading = "Search")]
pub struct SearchOptions {
    /// Disable symmetry reduction, which treats members of the same kind as interchangeable
    #[arg(long)]
    pub no_symmetry: bool,
    /// The model checker to use; stateright's is depth-first, so its traces are long
    #[arg(long, default_value = "splitvote", value_parser = build_variant_parser::<Engine>())]
    pub engine: Engine,
    /// Instead of searching, serve stateright's Explorer on loopback; 0 picks a free port
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "3000", conflicts_with_all = ["save", "report", "max_depth", "checkpoint"])]
    pub explore: Option<u16>,
    #[command(flatten)]
    pub common: CheckOptions,
}

impl SearchOptions {
    /// Builds the request to check `properties`, or all properties if that is empty, and to stop at `witness`.
    pub fn build_request<P: Clone, W>(&self, properties: &[P], witness: Option<W>) -> CheckRequest<P, W> {
        CheckRequest { properties: properties.into(), witness, engine: self.engine, symmetry: !self.no_symmetry }
    }

    /// Builds the check of the safety properties among `properties`, followed by that of the liveness properties.
    /// `has_liveness_flag` selects all liveness properties if none is named. By default only safety is checked.
    pub fn build_check<P: Copy, W>(
        &self,
        (properties, has_liveness_flag): (&[AnyProperty<P>], bool),
        witness: Option<W>,
        build_safety_check: impl FnOnce(&CheckRequest<P, W>) -> Result<Check, SettingError>,
        build_liveness_check: impl FnOnce(&[LivenessProperty]) -> Result<Check, SettingError>,
    ) -> Result<Check> {
        let (safety, liveness): (Vec<_>, Vec<_>) = properties.iter().partition_map(|&property| match property {
            AnyProperty::Safety(property) => Either::Left(property),
            AnyProperty::Liveness(property) => Either::Right(property),
        });
        let request = self.build_request(&safety, witness);
        if liveness.is_empty() && !has_liveness_flag {
            return Ok(build_safety_check(&request)?);
        }
        for (option, is_given) in [
            ("--witness", request.witness.is_some()),
            ("--engine stateright", self.engine == Engine::Stateright),
            ("--explore", self.explore.is_some()),
            ("--max-depth", self.common.max_depth.is_some()),
            ("--checkpoint", self.common.checkpoint.is_some()),
        ] {
            ensure!(!is_given, "{option} cannot be used with a liveness property");
        }
        let check = build_liveness_check(&liveness)?;
        Ok(if safety.is_empty() { check } else { build_safety_check(&request)?.chain(check) })
    }
}
