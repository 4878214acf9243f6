//! A set of a replica set's members.

use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};
use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

/// A set of members, as a bit for each id.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberSet(u64);

impl MemberSet {
    /// Returns whether `member` is in the set.
    #[inline]
    pub fn contains(self, member: Id) -> bool {
        self.0 >> usize::from(member) & 1 != 0
    }

    /// Returns the number of members.
    #[inline]
    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Returns whether the set has no member.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Adds `member` if `is_included`, and otherwise removes it.
    #[inline]
    pub fn set(&mut self, member: Id, is_included: bool) {
        self.0 = self.0 & !(1 << usize::from(member)) | u64::from(is_included) << usize::from(member);
    }

    /// Iterates over the members in ascending order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Id> {
        let mut remaining = self.0;
        std::iter::from_fn(move || {
            let index = remaining.lowest_one()?;
            remaining &= remaining - 1;
            Some(Id::from(index as usize))
        })
    }
}

impl From<Id> for MemberSet {
    #[inline]
    fn from(member: Id) -> Self {
        MemberSet(1 << usize::from(member))
    }
}

impl FromIterator<Id> for MemberSet {
    fn from_iter<I: IntoIterator<Item = Id>>(members: I) -> Self {
        members.into_iter().fold(MemberSet::default(), |set, member| set | member.into())
    }
}

impl BitOr for MemberSet {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        MemberSet(self.0 | other.0)
    }
}

impl BitAnd for MemberSet {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        MemberSet(self.0 & other.0)
    }
}

impl Sub for MemberSet {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        MemberSet(self.0 & !other.0)
    }
}

impl Rewrite<Id> for MemberSet {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        self.iter().map(|member| member.rewrite(plan)).collect()
    }
}

impl fmt::Debug for MemberSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
