//! Options that several commands share.

pub mod clients;
pub mod cluster;
pub mod data_centres;
pub mod limits;
pub mod outputs;
pub mod properties;
pub(super) mod redaction;
pub mod search;
#[cfg(feature = "record")]
pub mod servers;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use splitvote_model::simulation::FaultKind;
use std::str::FromStr;
use strum::VariantNames;

/// Builds a parser for the names of an enum's variants, which `--help` and errors list.
pub fn build_variant_parser<T>() -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = strum::ParseError> + VariantNames + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}

/// Parses a variant of an enum that also has aliases, which `--help` does not list.
pub fn parse_variant_or_alias<T: FromStr + VariantNames>(name: &str) -> Result<T> {
    name.parse().map_err(|_| anyhow!("expected one of {}", T::VARIANTS.join(", ")))
}

/// Builds a parser for `none`, or a comma-separated list of the faults `known`. In the list, `all` stands for those of
/// them that are in [`FaultKind::ALL`].
pub fn build_fault_list_parser(known: Vec<FaultKind>) -> impl Fn(&str) -> Result<Vec<FaultKind>> + Clone {
    move |list| {
        let parse_kinds = |name: &str| match name.trim() {
            "all" => Ok(FaultKind::ALL.into()),
            "none" if list == "none" => Ok(Vec::new()),
            name => {
                let kind = name.parse().ok().filter(|kind| known.contains(kind)).map(|kind| vec![kind]);
                kind.ok_or_else(|| {
                    anyhow!("expected all, none, or a list of {}; got {name:?}", known.iter().join(", "))
                })
            }
        };
        let chosen: Vec<FaultKind> = list.split(',').map(parse_kinds).flatten_ok().try_collect()?;
        Ok(known.iter().copied().filter(|kind| chosen.contains(kind)).collect())
    }
}
