//! Parses the numbers, flags and variant names that any script may have. `name` identifies the value in an error.

use super::error::SyntaxError;
use crate::sharded_cluster::Layout;
use splitvote_shard_keys::Shard;
use std::str::FromStr;
use strum::VariantNames;

pub(crate) fn parse_variant<T: FromStr + VariantNames>(name: &str, token: &str) -> Result<T, SyntaxError> {
    token.parse().map_err(|_| SyntaxError::from_value(name, format!("one of {}", T::VARIANTS.join(", ")), token))
}

pub(crate) fn parse_variants<T: FromStr + VariantNames>(name: &str, list: &str) -> Result<Vec<T>, SyntaxError> {
    list.split(',').map(|token| parse_variant(name, token.trim())).collect()
}

pub(crate) fn parse_number<T: FromStr>(name: &str, token: &str) -> Result<T, SyntaxError> {
    token.parse().map_err(|_| {
        SyntaxError::from_value(name, format!("a number in the range of {}", std::any::type_name::<T>()), token)
    })
}

/// Parses a number between `min` and `max`, inclusive.
pub(crate) fn parse_in_range<T: FromStr + PartialOrd + std::fmt::Display>(
    name: &str,
    token: &str,
    min: T,
    max: T,
) -> Result<T, SyntaxError> {
    let number = token.parse().ok().filter(|number| (&min..=&max).contains(&number));
    number.ok_or_else(|| SyntaxError::from_value(name, format!("between {min} and {max}"), token))
}

pub(crate) fn parse_flag(name: &str, token: &str) -> Result<bool, SyntaxError> {
    token.parse().map_err(|_| SyntaxError::from_value(name, "true or false", token))
}

/// Parses `token` as the name of a shard of `layout`.
pub(crate) fn parse_shard(token: &str, layout: &Layout) -> Result<Shard, SyntaxError> {
    let shard = layout.iter_shards().find(|shard| shard.to_string() == token);
    shard.ok_or_else(|| SyntaxError::from_value("the shard", format!("s1 to s{}", layout.shards), token))
}
