//! Computes which shards a router sends a filter to.
//!
//! 1. The filter is normalised and simplified. If it is then trivially false, it goes to every shard.
//! 2. One equality on every field of the key selects one range.
//! 3. Otherwise each field gets bounds. With no bounds on the first field, or with `$text`, the filter is broadcast.
//! 4. Leading single values are kept. The next field gives a key range for each of its intervals, and later fields add
//!    only their lowest start and highest end. Both ends are inclusive.
//!
//! An unknown operator never narrows the result. Strings compare by their bytes, as under the simple collation.

mod bounds;
mod expression;
mod filter;
mod intervals;
mod parse;
mod reason;
mod simplify;

pub use intervals::{Interval, Intervals};
pub use reason::Reason;

use crate::error::Error;
use crate::{Key, KeyField, KeyPattern, RoutingTable, Shard};
use bson::{RawBsonRef, RawDocument};
use filter::{Condition, Filter, Predicate};
use itertools::Itertools;
use reason::find_unbounded_reason;

/// Computes the target shards of filters from one routing table.
pub struct Router<'a> {
    pattern: &'a KeyPattern,
    table: &'a RoutingTable,
    /// The shards that own a range, in order.
    owners: Vec<Shard>,
}

/// The shards that a filter is routed to, and the reason.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Target {
    /// The targeted shards, sorted.
    pub shards: Vec<Shard>,
    /// The bounds of each field of the key. A hashed field's bounds are on its hashes.
    pub bounds: Vec<Intervals>,
    /// The rule that determined `shards`.
    pub reason: Reason,
}

impl Target {
    /// Returns the stage that `explain` shows on the router.
    pub fn get_stage_name(&self) -> &'static str {
        if self.shards.len() == 1 { "SINGLE_SHARD" } else { "SHARD_MERGE" }
    }
}

impl<'a> Router<'a> {
    /// Creates a router for `table`, whose keys must follow `pattern`.
    pub fn new(pattern: &'a KeyPattern, table: &'a RoutingTable) -> Self {
        Router { pattern, table, owners: table.ranges().map(|(_, range)| range.shard).unique().sorted().collect() }
    }

    /// Returns the shards that `filter` is routed to, or an error if the server would reject it.
    pub fn target_filter(&self, filter: &RawDocument) -> Result<Target, Error> {
        let (filter, fields) = (parse::parse_filter(filter)?, self.pattern.fields());
        let filter = simplify::simplify_filter(&filter).unwrap_or(filter);
        if let Some(values) = fields.iter().map(|field| find_equality_key(&filter, field)).collect::<Option<Vec<_>>>() {
            let shard = self.table.find_range(&values.iter().fold(Key::default(), Key::concat)).1.shard;
            let bounds = values.into_iter().map(|value| [Interval::from_point(value)].into_iter().collect()).collect();
            return Ok(Target { shards: vec![shard], bounds, reason: Reason::WholeKey });
        }
        let (mut bounds, is_false) = (vec![Intervals::all(); fields.len()], filter == Filter::Or(Vec::new()));
        bounds::narrow_bounds(&mut bounds, fields, &filter);
        let (shards, reason) = match () {
            () if is_false => (self.owners.clone(), Reason::TriviallyFalse),
            () if bounds[0].is_all() => (self.owners.clone(), find_unbounded_reason(&filter, fields)),
            () if filter
                .find_map_condition(&|condition| {
                    matches!(condition.predicate, Predicate::Unknown("$text", _)).then_some(())
                })
                .is_some() =>
            {
                bounds.fill(Intervals::all());
                (self.owners.clone(), Reason::TextSearch)
            }
            () if bounds.iter().any(|intervals| intervals.0.is_empty()) => {
                (vec![self.table.find_range(&self.pattern.get_min_key()).1.shard], Reason::NoKeyMatches)
            }
            () => (self.find_shards_in_bounds(&bounds), Reason::Bounded),
        };
        Ok(Target { shards, bounds, reason })
    }

    fn find_shards_in_bounds(&self, bounds: &[Intervals]) -> Vec<Shard> {
        let fixed = bounds[..bounds.len() - 1].iter().map_while(Intervals::as_point).collect_vec();
        let (prefix, later) = (fixed.iter().copied().fold(Key::default(), Key::concat), &bounds[fixed.len() + 1..]);
        let lowest = later
            .iter()
            .filter_map(|intervals| intervals.0.first())
            .fold(Key::default(), |key, first| key.concat(&first.low.key));
        let highest = later
            .iter()
            .filter_map(|intervals| intervals.0.last())
            .fold(Key::default(), |key, last| key.concat(&last.high.key));
        let mut shards = Vec::new();
        for span in bounds[fixed.len()].iter() {
            let (low, high) = (
                prefix.clone().concat(&span.low.key).concat(&lowest),
                prefix.clone().concat(&span.high.key).concat(&highest),
            );
            for range in self.table.find_overlapping_ranges(&low, &high) {
                if let Err(index) = shards.binary_search(&range.shard) {
                    shards.insert(index, range.shard);
                }
                if shards.len() == self.owners.len() {
                    return shards;
                }
            }
        }
        shards
    }
}

/// Returns an error if the server would reject `filter`, regardless of the shard key.
pub fn validate_filter(filter: &RawDocument) -> Result<(), Error> {
    parse::parse_filter(filter).map(drop)
}

/// Returns the encoded key value of `field`, if `filter` has exactly one equality on it or on a document that contains
/// it.
fn find_equality_key(filter: &Filter, field: &KeyField) -> Option<Key> {
    let is_within =
        |inner: &str, outer| inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let mut equalities = filter.get_conjuncts().iter().filter_map(|part| match part {
        Filter::Leaf(Condition { path, predicate: Predicate::Equal(operand) }) if is_within(&field.path, *path) => {
            Some((*path, operand))
        }
        _ => None,
    });
    let (path, operand) = equalities.all_equal_value().ok()?;
    let mut names = field.path[path.len()..].split('.').skip(1);
    let value = names.try_fold(operand.value, |value, name| value.as_document()?.get(name).ok()?)?;
    field.encode_value(value).ok().filter(|_| !matches!(value, RawBsonRef::Array(_) | RawBsonRef::RegularExpression(_)))
}
