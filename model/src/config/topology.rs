//! The members of a replica set, with only the attributes that affect safety.
//!
//! Priorities above 0, tags, hiding and delays only affect *when* a member acts, so they are in a member's
//! [`MemberOptions`](super::MemberOptions).

pub use super::membership::MemberKind;

use super::membership::Membership;
use stateright::actor::Id;
use std::fmt;
use std::str::FromStr;

/// The maximum number of members that MongoDB allows.
pub const MAX_MEMBERS: usize = 50;

/// The maximum number of voting members that MongoDB allows.
pub const MAX_VOTERS: usize = 7;

/// The hosts of a replica set, with their kinds in its first config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    kinds: Vec<MemberKind>,
    membership: Membership,
}

/// The reason why MongoDB would reject a list of members.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopologyError {
    /// There are no members, or too many.
    #[error("a replica set has 1 to {MAX_MEMBERS} members, got {0}")]
    Size(usize),
    /// Too many members vote.
    #[error("at most {MAX_VOTERS} members may vote, got {0}")]
    Voters(usize),
    /// No member can become primary.
    #[error("a replica set needs at least one member that is not an arbiter and has priority above 0")]
    NoneElectable,
    /// The text is not a topology.
    #[error(
        "expected a number, or a letter for each member: P or S (electable), A (arbiter), Z (priority 0), N (non-voting), R (not yet added)"
    )]
    Syntax,
}

impl Topology {
    /// Creates a topology, and validates `kinds` against MongoDB's limits.
    pub fn new(kinds: Vec<MemberKind>) -> Result<Self, TopologyError> {
        if !(1..=MAX_MEMBERS).contains(&kinds.len()) {
            return Err(TopologyError::Size(kinds.len()));
        }
        let topology = Topology { membership: Membership::from_kinds(&kinds), kinds };
        if topology.count_members(MemberKind::is_voter) > MAX_VOTERS {
            Err(TopologyError::Voters(topology.count_members(MemberKind::is_voter)))
        } else if !topology.kinds.contains(&MemberKind::Electable) {
            Err(TopologyError::NoneElectable)
        } else {
            Ok(topology)
        }
    }

    /// Returns each member's kind.
    pub fn kinds(&self) -> &[MemberKind] {
        &self.kinds
    }

    /// Returns the member list of the first config.
    pub fn get_membership(&self) -> Membership {
        self.membership
    }

    /// Returns the kind of `member`.
    #[inline]
    pub fn get_kind(&self, member: Id) -> MemberKind {
        self.kinds[usize::from(member)]
    }

    /// Returns the members whose kind satisfies `predicate`.
    pub fn filter_members(&self, predicate: impl Fn(MemberKind) -> bool) -> impl Iterator<Item = Id> {
        (0..self.kinds.len()).map(Id::from).filter(move |&member| predicate(self.get_kind(member)))
    }

    /// Returns the number of members whose kind satisfies `predicate`.
    pub fn count_members(&self, predicate: impl Fn(MemberKind) -> bool) -> usize {
        self.filter_members(predicate).count()
    }

    /// Returns the number of votes that win an election: `majorityVoteCount`.
    pub fn get_vote_majority(&self) -> usize {
        self.membership.get_vote_majority()
    }

    /// Returns the number of copies that commit an entry: `writeMajorityCount`.
    pub fn get_write_majority(&self) -> usize {
        self.membership.get_write_majority()
    }
}

/// The default topology has three electable members.
impl Default for Topology {
    fn default() -> Self {
        Topology::new(vec![MemberKind::Electable; 3]).expect("three electable members are a valid topology")
    }
}

impl FromStr for Topology {
    type Err = TopologyError;

    fn from_str(text: &str) -> Result<Self, TopologyError> {
        if let Ok(count) = text.parse::<usize>() {
            return if count > MAX_MEMBERS {
                Err(TopologyError::Size(count))
            } else {
                Topology::new(vec![MemberKind::Electable; count])
            };
        }
        let kinds = text.chars().map(|letter| match letter.to_ascii_uppercase() {
            'P' | 'S' => Ok(MemberKind::Electable),
            'Z' => Ok(MemberKind::PriorityZero),
            'N' => Ok(MemberKind::NonVoting),
            'A' => Ok(MemberKind::Arbiter),
            'R' => Ok(MemberKind::Removed),
            _ => Err(TopologyError::Syntax),
        });
        Topology::new(kinds.collect::<Result<_, _>>()?)
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.kinds.iter().position(|&kind| kind == MemberKind::Electable);
        self.kinds
            .iter()
            .enumerate()
            .try_for_each(|(index, kind)| write!(f, "{}", if Some(index) == first { 'P' } else { kind.to_letter() }))
    }
}

/// A member's display name. The first member is `n1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberName(pub Id);

/// The error for a token that is not the name of a member.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{token:?} is not a member; the members are n1 to n{member_count}")]
pub struct UnknownMemberError {
    token: String,
    member_count: usize,
}

impl MemberName {
    /// Returns the name of the member with the zero-based `index`.
    pub fn from_index(index: usize) -> Self {
        MemberName(Id::from(index))
    }

    /// Parses `token` as the name of one of `member_count` members.
    pub fn parse_id(token: &str, member_count: usize) -> Result<Id, UnknownMemberError> {
        match token.strip_prefix('n').and_then(|number| number.parse::<usize>().ok()) {
            Some(number) if (1..=member_count).contains(&number) => Ok(Id::from(number - 1)),
            _ => Err(UnknownMemberError { token: token.into(), member_count }),
        }
    }
}

impl fmt::Display for MemberName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}", usize::from(self.0) + 1)
    }
}
