//! The member list of one config, and the quorums that follow from it. No other module counts a majority.

use super::member_set::MemberSet;
use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};

/// Whether a member stores data, votes and is electable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum MemberKind {
    /// A member that stores data, votes, and may become primary. Its letter is `P` or `S`.
    Electable,
    /// A member that stores data and votes, but has priority 0. Its letter is `Z`.
    #[strum(serialize = "priority-0")]
    PriorityZero,
    /// A member that stores data and does not vote. Its letter is `N`.
    NonVoting,
    /// A member that votes and stores no data. Its letter is `A`.
    Arbiter,
    /// A host that the config does not list, and that a reconfig can add. Its letter is `R`.
    Removed,
}

impl MemberKind {
    /// Returns whether a member of this kind votes in elections.
    pub fn is_voter(self) -> bool {
        !matches!(self, MemberKind::NonVoting | MemberKind::Removed)
    }

    /// Returns whether a member of this kind replicates the oplog.
    pub fn is_data_bearing(self) -> bool {
        !matches!(self, MemberKind::Arbiter | MemberKind::Removed)
    }

    /// Returns whether a member of this kind counts toward a majority write.
    pub fn is_writable_voter(self) -> bool {
        self.is_voter() && self.is_data_bearing()
    }

    /// Returns the letter of this kind in a topology.
    pub fn to_letter(self) -> char {
        match self {
            MemberKind::Electable => 'S',
            MemberKind::PriorityZero => 'Z',
            MemberKind::NonVoting => 'N',
            MemberKind::Arbiter => 'A',
            MemberKind::Removed => 'R',
        }
    }
}

/// The kind of each member of a config. The default lists no member.
///
/// A member that is marked `newlyAdded` counts as non-voting, whichever kind the config declares for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Membership {
    data_bearing: MemberSet,
    /// The members that the config declares with a vote, including arbiters.
    with_vote: MemberSet,
    /// The members that the config declares with a priority above 0.
    with_priority: MemberSet,
    newly_added: MemberSet,
}

impl Membership {
    /// Creates the membership in which the member at each index has that entry of `kinds`.
    pub fn from_kinds(kinds: &[MemberKind]) -> Self {
        let mut membership = Membership::default();
        kinds.iter().enumerate().for_each(|(index, &kind)| membership.set_kind(index.into(), kind));
        membership
    }

    /// Declares `member` to be of `kind`. It keeps any `newlyAdded` mark unless it is removed.
    pub(crate) fn set_kind(&mut self, member: Id, kind: MemberKind) {
        self.data_bearing.set(member, kind.is_data_bearing());
        self.with_vote.set(member, kind.is_voter());
        self.with_priority.set(member, kind == MemberKind::Electable);
        self.newly_added = self.newly_added & self.data_bearing;
    }

    /// Returns this membership with exactly the `marked` members marked `newlyAdded`.
    pub(crate) fn with_newly_added(self, marked: MemberSet) -> Self {
        Membership { newly_added: marked, ..self }
    }

    /// Returns the kind that `member` counts as.
    #[inline]
    pub fn get_kind(&self, member: Id) -> MemberKind {
        if self.newly_added.contains(member) { MemberKind::NonVoting } else { self.get_declared_kind(member) }
    }

    /// Returns the kind of `member`, disregarding any `newlyAdded` mark.
    #[inline]
    pub fn get_declared_kind(&self, member: Id) -> MemberKind {
        match (self.data_bearing.contains(member), self.with_vote.contains(member)) {
            (true, true) if self.with_priority.contains(member) => MemberKind::Electable,
            (true, true) => MemberKind::PriorityZero,
            (true, false) => MemberKind::NonVoting,
            (false, true) => MemberKind::Arbiter,
            (false, false) => MemberKind::Removed,
        }
    }

    /// Returns every member that the config lists.
    #[inline]
    pub fn get_listed(&self) -> MemberSet {
        self.data_bearing | self.with_vote
    }

    /// Returns the members that replicate the oplog.
    #[inline]
    pub fn get_data_bearing(&self) -> MemberSet {
        self.data_bearing
    }

    /// Returns the arbiters.
    pub fn get_arbiters(&self) -> MemberSet {
        self.with_vote - self.data_bearing
    }

    /// Returns the members whose votes count, including arbiters.
    #[inline]
    pub fn get_voters(&self) -> MemberSet {
        self.with_vote - self.newly_added
    }

    /// Returns the members whose copies count toward a commit.
    #[inline]
    pub fn get_writable_voters(&self) -> MemberSet {
        self.get_voters() & self.data_bearing
    }

    /// Returns the members that may become primary.
    pub fn get_electable(&self) -> MemberSet {
        self.with_priority - self.newly_added
    }

    /// Returns the members that are marked `newlyAdded`.
    pub fn get_newly_added(&self) -> MemberSet {
        self.newly_added
    }

    /// Returns the number of votes that win an election: `majorityVoteCount`.
    #[inline]
    pub fn get_vote_majority(&self) -> usize {
        self.get_voters().len() / 2 + 1
    }

    /// Returns the number of copies that commit an entry: `writeMajorityCount`. Arbiters raise the vote majority but
    /// store no copy, so it is capped at the number of data-bearing voters.
    #[inline]
    pub fn get_write_majority(&self) -> usize {
        self.get_vote_majority().min(self.get_writable_voters().len())
    }

    /// Returns whether `members` include a majority of the voters.
    pub fn is_vote_majority(&self, members: MemberSet) -> bool {
        (members & self.get_voters()).len() >= self.get_vote_majority()
    }

    /// Returns the number of members that are voters in exactly one of this membership and `other`.
    pub fn count_changed_voters(&self, other: &Membership) -> usize {
        let (own, others) = (self.get_voters(), other.get_voters());
        ((own - others) | (others - own)).len()
    }

    /// Returns whether the implicit default write concern is `majority`, and not 1.
    pub fn has_majority_by_default(&self) -> bool {
        self.get_arbiters().is_empty() || self.get_writable_voters().len() > self.get_vote_majority()
    }

    /// Formats a letter for each of the first `host_count` hosts. The letter of a `newlyAdded` member is in lower case.
    pub fn format_letters(&self, host_count: usize) -> String {
        let to_letter = |member: Id| {
            let letter = self.get_declared_kind(member).to_letter();
            if self.newly_added.contains(member) { letter.to_ascii_lowercase() } else { letter }
        };
        (0..host_count).map(Id::from).map(to_letter).collect()
    }
}

impl Rewrite<Id> for Membership {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        Membership {
            data_bearing: self.data_bearing.rewrite(plan),
            with_vote: self.with_vote.rewrite(plan),
            with_priority: self.with_priority.rewrite(plan),
            newly_added: self.newly_added.rewrite(plan),
        }
    }
}
