//! The `--property` option of a model that has both safety and liveness properties.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use splitvote_model::liveness::LivenessProperty;
use std::str::FromStr;
use strum::VariantNames;

/// A safety property of the type `P`, or a liveness property.
#[derive(Clone, Copy)]
pub enum AnyProperty<P> {
    Safety(P),
    Liveness(LivenessProperty),
}

/// Builds a parser for the names of `P`, and for those of `liveness`.
pub fn build_property_parser<P>(liveness: &[LivenessProperty]) -> impl TypedValueParser<Value = AnyProperty<P>> + use<P>
where
    P: FromStr + VariantNames + Clone + Send + Sync + 'static,
{
    let names = P::VARIANTS.iter().copied().chain(liveness.iter().map(Into::into));
    PossibleValuesParser::new(names)
        .try_map(|name| name.parse().map(AnyProperty::Safety).or_else(|_| name.parse().map(AnyProperty::Liveness)))
}
