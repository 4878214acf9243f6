//! The safety properties of a replica set. Each check returns the data of the violation, so a verdict and its
//! explanation come from the same code.

mod observer;
mod witnesses;

pub use observer::{ObserverState, PendingStaleRead};
pub use witnesses::Witness;

use crate::config::topology::MemberName;
use crate::replica_set::{Feature, OpTime, RequestKind, Settings, Term, WriteConcern};
use std::fmt;
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// A member whose oplog entries have a term and no payload.
pub type Member = super::Member<()>;

/// A safety property. The *committed chain* is every entry that any primary has committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Property {
    /// No two members are primary in one term.
    OnePrimaryPerTerm,
    /// Two oplogs that share an optime agree up to it.
    LogMatching,
    /// A primary holds every entry committed in its term or earlier.
    LeaderCompleteness,
    /// Every commit extends the committed chain or is a prefix of it.
    CommittedEntrySurvives,
    /// Every entry that a member would return to a majority read is in the committed chain.
    MajorityReadIsCommitted,
    /// The committed chain never passes an acknowledged write without including it.
    AcknowledgedWriteSurvives,
    /// A read sees every write that was acknowledged before it began.
    NoStaleRead,
}

/// A property violation with its data. It displays as an explanation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Violation {
    /// Two elections were won in one term.
    TwoPrimaries {
        /// The indexes of the two primaries.
        members: [usize; 2],
        /// The term of both elections.
        term: Term,
    },
    /// Two oplogs share an optime, but differ before it.
    OplogsDiffer {
        /// The indexes of the two members.
        members: [usize; 2],
        /// The optime that both oplogs contain.
        shared: OpTime,
        /// The differing entry of each oplog, before `shared`.
        differing: [OpTime; 2],
    },
    /// A primary lacks a committed entry.
    PrimaryLacksCommit {
        /// The index of the primary.
        primary: usize,
        /// The primary's term.
        term: Term,
        /// The missing entry.
        entry: OpTime,
        /// The term in which `entry` was committed.
        committed_in: Term,
    },
    /// Two different entries were committed at one oplog index.
    CommitOverwritten {
        /// The entry that was committed first.
        lost: OpTime,
        /// The entry that replaced `lost`.
        replacement: OpTime,
    },
    /// A majority read would return an entry that was never committed.
    UncommittedRead {
        /// The index of the member that would serve the read.
        member: usize,
        /// The last entry that the read would return.
        snapshot: OpTime,
        /// The member's commit point.
        commit_point: OpTime,
    },
    /// The committed chain advanced past an acknowledged write without including it.
    WriteLost {
        /// The write's entry.
        write: OpTime,
        /// The last entry of the committed chain.
        chain: OpTime,
    },
    /// A client received a response from data that lacks an earlier acknowledged write.
    StaleRead(PendingStaleRead),
}

impl Property {
    /// Returns whether checking the property needs the observer's history variables as well as the members' states.
    pub fn needs_observer(self) -> bool {
        !matches!(self, Property::OnePrimaryPerTerm | Property::LogMatching)
    }

    /// Returns the witness that a search must reach to have exercised this property.
    pub fn get_coverage_witness(self) -> Witness {
        match self {
            Property::OnePrimaryPerTerm => Witness::ContestedElection,
            Property::LogMatching => Witness::SharedLaterEntry,
            Property::LeaderCompleteness | Property::CommittedEntrySurvives => Witness::ElectionAfterCommit,
            Property::MajorityReadIsCommitted => Witness::SecondarySnapshot,
            Property::AcknowledgedWriteSurvives => Witness::ElectionAfterWrite,
            Property::NoStaleRead => Witness::ServedRead,
        }
    }

    /// Returns an error with the reason if the property holds vacuously with the clients of `settings`.
    pub fn validate_non_vacuous(self, settings: &Settings) -> Result<(), &'static str> {
        match self {
            Property::AcknowledgedWriteSurvives | Property::NoStaleRead if !settings.has_feature(Feature::Clients) => {
                Err("there are no clients")
            }
            Property::AcknowledgedWriteSurvives | Property::NoStaleRead
                if settings.write_concern == WriteConcern::Members(0) =>
            {
                Err("write concern 0 acknowledges nothing")
            }
            _ => Ok(()),
        }
    }

    /// Returns the violation of this property in the state given by `members` and `observer`, if there is one.
    #[inline]
    pub fn find_violation(self, members: &[&Member], observer: &ObserverState) -> Option<Violation> {
        match self {
            Property::OnePrimaryPerTerm => find_pair(members, |[a, b], pair| {
                (a.is_primary() && b.is_primary() && a.term == b.term)
                    .then_some(Violation::TwoPrimaries { members: pair, term: a.term })
            }),
            Property::LogMatching => find_pair(members, find_oplog_mismatch),
            Property::LeaderCompleteness => {
                members.iter().enumerate().filter(|(_, member)| member.is_primary()).find_map(|(primary, member)| {
                    let mut earlier = observer.commits.iter().filter(|commit| commit.term <= member.term);
                    let commit = earlier.find(|commit| !member.oplog.contains(commit.branch.get_last_optime()))?;
                    let (entry, committed_in) = (commit.branch.get_last_optime(), commit.term);
                    Some(Violation::PrimaryLacksCommit { primary, term: member.term, entry, committed_in })
                })
            }
            Property::CommittedEntrySurvives => find_pair(&observer.commits, |[a, b], _| {
                if a.branch.contains(b.branch.get_last_optime()) || b.branch.contains(a.branch.get_last_optime()) {
                    return None;
                }
                let fork = a.branch.find_common_point(&b.branch).index + 1;
                let (lost, replacement) =
                    a.branch.get_optime(fork).zip(b.branch.get_optime(fork)).expect("both branches pass their fork");
                Some(Violation::CommitOverwritten { lost, replacement })
            }),
            Property::MajorityReadIsCommitted => members.iter().enumerate().find_map(|(member_index, member)| {
                let snapshot = member
                    .oplog
                    .get_optime(member.get_majority_snapshot_index())
                    .expect("applied entries are in the oplog");
                let commit_point = member.commit_point;
                (!observer.is_committed(snapshot)).then_some(Violation::UncommittedRead {
                    member: member_index,
                    snapshot,
                    commit_point,
                })
            }),
            Property::AcknowledgedWriteSurvives => observer.acknowledged.iter().find_map(|&write| {
                let mut later = observer.commits.iter().filter(|commit| commit.branch.get_last_optime() > write);
                let commit = later.find(|commit| !commit.branch.contains(write))?;
                Some(Violation::WriteLost { write, chain: commit.branch.get_last_optime() })
            }),
            Property::NoStaleRead => observer.returned_stale_read.map(Violation::StaleRead),
        }
    }
}

#[inline]
fn find_pair<T>(items: &[T], check_pair: impl Fn([&T; 2], [usize; 2]) -> Option<Violation>) -> Option<Violation> {
    (1..items.len()).find_map(|b| (0..b).find_map(|a| check_pair([&items[a], &items[b]], [a, b])))
}

#[inline]
fn find_oplog_mismatch([a, b]: [&&Member; 2], members: [usize; 2]) -> Option<Violation> {
    let mut differing = None;
    for index in 1.. {
        let optimes = [a.oplog.get_optime(index)?, b.oplog.get_optime(index)?];
        if optimes[0] != optimes[1] {
            differing = Some(optimes);
        } else if let Some(differing) = differing {
            return Some(Violation::OplogsDiffer { members, shared: optimes[0], differing });
        }
    }
    None
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Violation::TwoPrimaries { members: [a, b], term } if a == b => {
                write!(
                    f,
                    "{} is elected in {term} for a second time, and may write other entries under the same optimes.",
                    MemberName::from_index(a)
                )
            }
            Violation::TwoPrimaries { members, term } => {
                let [a, b] = members.map(MemberName::from_index);
                write!(f, "{a} and {b} are both primary of {term}.")
            }
            Violation::OplogsDiffer { members, shared, differing: [first, second] } => {
                let [a, b] = members.map(MemberName::from_index);
                write!(f, "{a} and {b} both hold {shared}, but before it {a} has {first} and {b} has {second}.")
            }
            Violation::PrimaryLacksCommit { primary, term, entry, committed_in } => {
                write!(
                    f,
                    "{} is primary of {term} but lacks {entry}, which was committed in {committed_in}.",
                    MemberName::from_index(primary)
                )
            }
            Violation::CommitOverwritten { lost, replacement } => {
                write!(
                    f,
                    "A committed entry is lost: {lost} was committed, and {replacement} is committed at the same index."
                )
            }
            Violation::UncommittedRead { member, snapshot, commit_point } => write!(
                f,
                "A majority read on {} would return {snapshot}, which was never committed. \
                 Its commit point, {commit_point}, is on another branch.",
                MemberName::from_index(member)
            ),
            Violation::WriteLost { write, chain } => write!(
                f,
                "An acknowledged write is lost: a client was told that {write} succeeded, \
                 but the oplog committed up to {chain} does not hold it."
            ),
            Violation::StaleRead(PendingStaleRead { member, waiter, missed }) => {
                let request_description =
                    if waiter.request == RequestKind::Read { "a read" } else { "a write that changed nothing" };
                write!(
                    f,
                    "{} answered {request_description} from data that lacks {missed}, a write acknowledged before it began.",
                    MemberName(member)
                )
            }
        }
    }
}
