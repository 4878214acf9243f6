//! A filter as a tree of conditions, normalised as the server normalises it.

use crate::Key;
use crate::error::Error;
use bson::RawBsonRef;
use std::cmp::Ordering;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Filter<'a> {
    /// A conjunction of filters. An empty conjunction is true.
    And(Vec<Filter<'a>>),
    /// A disjunction of filters. An empty disjunction is false.
    Or(Vec<Filter<'a>>),
    Nor(Vec<Filter<'a>>),
    Not(Box<Filter<'a>>),
    Leaf(Condition<'a>),
}

/// A predicate on one field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Condition<'a> {
    pub path: &'a str,
    pub predicate: Predicate<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Predicate<'a> {
    Equal(Operand<'a>),
    /// The value is less or greater than the operand, as the `Ordering` specifies. If the flag is true, an equal value
    /// also matches.
    Compare(Ordering, bool, Operand<'a>),
    /// The sorted operands of `$in`. Regular expressions among them are matched, not compared.
    In(Vec<Operand<'a>>),
    Matches(Operand<'a>),
    Exists,
    /// The BSON type numbers of `$type`.
    Type(Vec<u8>),
    /// A comparison like `Compare`, but across all types in BSON's order, as in `$expr`.
    CompareAcrossTypes(Ordering, bool, Operand<'a>),
    /// An `$elemMatch` predicate. The inner filter's paths are relative to the element, whose own path is empty.
    ElementMatches(Box<Filter<'a>>),
    /// An `$expr` predicate, with a filter that it implies. The `usize` is a unique id, so that no two such predicates
    /// compare equal.
    Expression(Box<Filter<'a>>, usize),
    /// An operator that gives no bounds on the key. The `usize` is a unique id, so that no two such predicates compare
    /// equal.
    Unknown(&'a str, usize),
}

/// A predicate's operand, which is compared with the server's equality rules.
#[derive(Clone, Debug)]
pub(super) struct Operand<'a> {
    pub value: RawBsonRef<'a>,
    pub key: Key,
}

pub(super) const TYPES: [(&str, u8); 21] = [
    ("double", 1),
    ("string", 2),
    ("object", 3),
    ("array", 4),
    ("binData", 5),
    ("undefined", 6),
    ("objectId", 7),
    ("bool", 8),
    ("date", 9),
    ("null", 10),
    ("regex", 11),
    ("dbPointer", 12),
    ("javascript", 13),
    ("symbol", 14),
    ("javascriptWithScope", 15),
    ("int", 16),
    ("timestamp", 17),
    ("long", 18),
    ("decimal", 19),
    ("minKey", 255),
    ("maxKey", 127),
];

impl PartialEq for Operand<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Operand<'_> {}

impl std::hash::Hash for Operand<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl<'a> Operand<'a> {
    pub fn from_value(value: RawBsonRef<'a>) -> Result<Self, Error> {
        Ok(Operand { value, key: Key::from_value(value)? })
    }
}

impl<'a> Filter<'a> {
    pub fn and(parts: Vec<Self>) -> Self {
        let flat = flatten_parts(parts, |part| matches!(part, Filter::And(_)));
        if flat.contains(&Filter::Or(Vec::new())) { Filter::Or(Vec::new()) } else { unwrap_or_join(flat, Filter::And) }
    }

    pub fn or(parts: Vec<Self>) -> Self {
        let flat = flatten_parts(parts, |part| matches!(part, Filter::Or(_)));
        if flat.contains(&Filter::And(Vec::new())) { Filter::And(Vec::new()) } else { unwrap_or_join(flat, Filter::Or) }
    }

    pub fn nor(parts: Vec<Self>) -> Self {
        match Filter::or(parts) {
            Filter::Or(parts) if !parts.is_empty() => Filter::Nor(parts),
            only @ (Filter::Leaf(_) | Filter::Not(_) | Filter::Or(_)) => only.not(),
            Filter::And(parts) if parts.is_empty() => Filter::Or(Vec::new()),
            only => Filter::Nor(vec![only]),
        }
    }

    pub fn not(self) -> Self {
        if self == Filter::Or(Vec::new()) { Filter::And(Vec::new()) } else { Filter::Not(Box::new(self)) }
    }

    /// Returns the filter's direct children.
    pub fn children(&self) -> &[Self] {
        match self {
            Filter::And(parts) | Filter::Or(parts) | Filter::Nor(parts) => parts,
            Filter::Not(part) => std::slice::from_ref(part),
            Filter::Leaf(_) => &[],
        }
    }

    /// Returns the children of an `And`, or else the filter itself.
    pub fn get_conjuncts(&self) -> &[Self] {
        if let Filter::And(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    /// Returns the first `Some` that `predicate` gives for a condition at any depth.
    pub fn find_map_condition<T>(&self, predicate: &impl Fn(&Condition<'a>) -> Option<T>) -> Option<T> {
        if let Filter::Leaf(condition) = self {
            predicate(condition)
        } else {
            self.children().iter().find_map(|part| part.find_map_condition(predicate))
        }
    }
}

/// Returns `parts`, with each part that satisfies `is_same_kind` replaced by its children.
fn flatten_parts<'a>(parts: Vec<Filter<'a>>, is_same_kind: fn(&Filter) -> bool) -> Vec<Filter<'a>> {
    if !parts.iter().any(is_same_kind) {
        return parts;
    }
    let expand = |part| match (is_same_kind(&part), part) {
        (true, Filter::And(parts) | Filter::Or(parts)) => parts,
        (_, part) => vec![part],
    };
    parts.into_iter().flat_map(expand).collect()
}

fn unwrap_or_join<'a>(mut parts: Vec<Filter<'a>>, join: fn(Vec<Filter<'a>>) -> Filter<'a>) -> Filter<'a> {
    if parts.len() == 1 { parts.remove(0) } else { join(parts) }
}
