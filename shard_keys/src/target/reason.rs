//! The reasons for a targeting decision.

use super::filter::{Filter, Predicate};
use super::{Intervals, bounds};
use crate::KeyField;
use std::fmt;

/// The reason for a targeting decision, which displays as a sentence. A variant's first string is the path of the
/// key's first field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The filter has one equality on every field of the key.
    WholeKey,
    /// The filter bounds the first field.
    Bounded,
    /// The filter's bounds contain no key.
    NoKeyMatches,
    /// The filter matches nothing, regardless of the key.
    TriviallyFalse,
    /// The filter has `$text`, and no equality on the whole key.
    TextSearch,
    /// The filter has no condition on the first field.
    NoCondition(String),
    /// A clause of the filter's `$or` does not bound the first field.
    UnboundedClause(String),
    /// The filter uses an unsupported operator on the first field. The strings are the field's path and the operator.
    UnknownOperator(String, String),
    /// The first field is hashed, and the filter has no equality on it.
    HashedNeedsEquality(String),
    /// The filter's conditions on the first field give no bounds.
    Unbounded(String),
}

impl Reason {
    /// Returns whether the filter goes to every shard, regardless of the routing table.
    pub fn is_broadcast(&self) -> bool {
        !matches!(self, Reason::WholeKey | Reason::Bounded | Reason::NoKeyMatches)
    }
}

pub(super) fn find_unbounded_reason(filter: &Filter, fields: &[KeyField]) -> Reason {
    let (first, name) = (&fields[0], fields[0].path.clone());
    let mentions =
        |part: &Filter| part.find_map_condition(&|condition| (condition.path == first.path).then_some(())).is_some();
    let narrows = |part: &Filter| {
        let mut bounds = [Intervals::all()];
        bounds::narrow_bounds(&mut bounds, &fields[..1], part);
        !bounds[0].is_all()
    };

    let is_mixed = |part: &Filter| matches!(part, Filter::Or(clauses) if clauses.iter().any(narrows) && !clauses.iter().all(narrows));
    let unknown = |path: &str| {
        filter.find_map_condition(&|condition| match condition.predicate {
            Predicate::Unknown(operator, _) if condition.path == path && operator != "$text" => Some(operator),
            Predicate::Expression(..) if condition.path == path => Some("$expr"),
            _ => None,
        })
    };
    match unknown(&first.path).or(unknown("").filter(|_| !mentions(filter))) {
        _ if filter.get_conjuncts().iter().any(is_mixed) => Reason::UnboundedClause(name),
        Some(operator) => Reason::UnknownOperator(name, operator.into()),
        None if !mentions(filter) => Reason::NoCondition(name),
        None if first.is_hashed => Reason::HashedNeedsEquality(name),
        None => Reason::Unbounded(name),
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_broadcast() { "Every shard is targeted, because " } else { "" })?;
        match self {
            Reason::WholeKey => {
                write!(f, "The filter gives the whole key, so it is routed to the range that contains that key.")
            }
            Reason::Bounded => write!(f, "The filter is routed to the shards whose ranges intersect its bounds."),
            Reason::NoKeyMatches => {
                write!(f, "No key can match, so the router targets the shard with the lowest range.")
            }
            Reason::TriviallyFalse => {
                write!(f, "the filter is trivially false, and the router then finds no key in it.")
            }
            Reason::TextSearch => write!(f, "a filter with $text is targeted only by an equality on the whole key."),
            Reason::NoCondition(first) => write!(f, "the filter has no condition on {first:?}, the key's first field."),
            Reason::UnboundedClause(first) => {
                write!(f, "a clause of its $or puts no bounds on {first:?}, the key's first field.")
            }
            Reason::UnknownOperator(first, operator) => {
                write!(
                    f,
                    "{operator:?} in this form is not known to put bounds on {first:?}. A real router may target fewer shards."
                )
            }
            Reason::HashedNeedsEquality(first) => {
                write!(f, "{first:?} is hashed, and only an equality or $in determines a hash.")
            }
            Reason::Unbounded(first) => write!(
                f,
                "its conditions on {first:?} leave it any value, or are of a kind that gives no bounds: $exists, $nor, \
                 a double negation, or $not of a regular expression or a type."
            ),
        }
    }
}
