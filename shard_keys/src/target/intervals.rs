//! Sets of one field's values, as sorted intervals.

use crate::Key;
use bson::RawBsonRef;
use itertools::Itertools;
use smallvec::SmallVec;
use std::fmt;
use std::sync::LazyLock;

/// An interval endpoint, which lies just before or just after a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Endpoint {
    pub key: Key,
    pub is_after: bool,
}

/// The values between two endpoints.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub(super) low: Endpoint,
    pub(super) high: Endpoint,
}

/// Sorted intervals, none of which is empty or touches another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intervals(pub(super) SmallVec<Interval, 1>);

static ALL: LazyLock<Interval> = LazyLock::new(|| Interval {
    low: Endpoint::before(Key::from_valid_value(RawBsonRef::MinKey)),
    high: Endpoint::after(Key::from_valid_value(RawBsonRef::MaxKey)),
});

impl Endpoint {
    pub fn before(key: Key) -> Endpoint {
        Endpoint { key, is_after: false }
    }

    pub fn after(key: Key) -> Endpoint {
        Endpoint { key, is_after: true }
    }
}

impl Interval {
    pub(super) fn from_point(key: Key) -> Interval {
        Interval { low: Endpoint::before(key.clone()), high: Endpoint::after(key) }
    }

    pub(super) fn all() -> Interval {
        ALL.clone()
    }
}

impl FromIterator<Interval> for Intervals {
    /// Returns the union of `intervals`.
    fn from_iter<I: IntoIterator<Item = Interval>>(intervals: I) -> Self {
        let mut all: SmallVec<Interval, 1> =
            intervals.into_iter().filter(|interval| interval.low < interval.high).collect();
        all.sort();
        all.dedup_by(|later, interval| {
            let touches = later.low <= interval.high;
            if touches && later.high > interval.high {
                std::mem::swap(&mut interval.high, &mut later.high);
            }
            touches
        });
        Intervals(all)
    }
}

impl Intervals {
    pub(super) fn all() -> Intervals {
        Intervals(SmallVec::from([Interval::all()]))
    }

    /// Returns the intervals in order.
    pub fn iter(&self) -> impl Iterator<Item = &Interval> {
        self.0.iter()
    }

    /// Returns whether the set contains every value.
    pub fn is_all(&self) -> bool {
        self.0.first() == Some(&ALL)
    }

    /// Returns the set's value, if it contains exactly one.
    pub(super) fn as_point(&self) -> Option<&Key> {
        self.0.iter().exactly_one().ok().filter(|only| only.low.key == only.high.key).map(|only| &only.low.key)
    }

    pub(super) fn complement(&self) -> Intervals {
        let Interval { low, high } = Interval::all();
        let edges = self.0.iter().flat_map(|interval| [interval.low.clone(), interval.high.clone()]);
        [low].into_iter().chain(edges).chain([high]).tuples().map(|(low, high)| Interval { low, high }).collect()
    }

    /// Intersects this set with `other`.
    pub(super) fn intersect_with(&mut self, other: Intervals) {
        *self = if self.is_all() { other } else { self.intersection(&other) };
    }

    fn intersection(&self, other: &Intervals) -> Intervals {
        let shared = self.0.iter().flat_map(|interval| {
            let first = other.0.partition_point(|other_interval| other_interval.high <= interval.low);
            let overlapping = other.0[first..].iter().take_while(|other_interval| other_interval.low < interval.high);
            overlapping.map(|other_interval| Interval {
                low: (&interval.low).max(&other_interval.low).clone(),
                high: (&interval.high).min(&other_interval.high).clone(),
            })
        });
        Intervals(shared.collect())
    }
}

/// Formats the interval as `explain` shows bounds: `[5, 9)`.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = (if self.low.is_after { '(' } else { '[' }, if self.high.is_after { ']' } else { ')' });
        write!(f, "{open}{}, {}{close}", self.low.key, self.high.key)
    }
}
