//! The members' actions, the messages between members, and the events for the observer.

use crate::replica_set::{
    Branch, Config, ConfigId, Entry, Index, LinearizableReadMode, OpTime, Oplog, Payload, Position, ReadConcern,
    ReconfigRequest, Term, WriteConcernOptions,
};
use smallvec::SmallVec;
use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};

/// A nondeterministic action of a member. Actions are the actor's timers, and have no duration.
///
/// Of equally short traces, the search reports the one whose actions come first in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Action<P> {
    /// Start an election in the next term.
    StartElection,
    /// Request the given member's vote.
    RequestVote(Id),
    /// End catch-up by writing the term's first entry, a no-op.
    EndCatchUp,
    /// Serve a client's write.
    Write(P),
    /// Serve a client's write that does not change its document.
    WriteUnchanged,
    /// Serve a client's read.
    Read,
    /// Fetch entries.
    Pull {
        /// The sync source.
        source: Id,
        /// The maximum number of entries to fetch, or `None` for all.
        batch_size: Option<Index>,
    },
    /// Journal all written entries.
    Flush,
    /// Apply the next entry.
    Apply,
    /// Send this member's position toward the primary.
    ReportPosition {
        /// The member to which `to` forwards the report, unless `to` is primary itself.
        forward_to: Option<Id>,
        /// The first recipient.
        to: Id,
    },
    /// Send a heartbeat to the given member.
    Heartbeat(Id),
    /// Become a secondary.
    StepDown,
    /// Run `replSetReconfig`.
    Reconfig(ReconfigRequest),
    /// Remove the given member's `newlyAdded` mark.
    RemoveNewlyAdded(Id),
    /// Restart with an empty data directory.
    Resync,
    /// Begin an initial sync from the given member.
    BeginInitialSync(Id),
    /// End the clone of an initial sync, and fetch the entries up to its stop point.
    FinishInitialSync,
    /// Remove the oplog entries before the given index.
    RemoveOldEntries(Index),
    /// Serve a client's request that has its own read or write concern.
    Serve(ClientRequest<P>),
    /// Remove a client's waiter, as when its `wtimeout` expires.
    CancelWaiter(Waiter),
    /// Journal one more entry, as a flush does that began before the later entries were written.
    FlushNextEntry,
    /// In protocol version 0, give a primary's next entries this wall time, in seconds.
    FollowWallClock(u32),
}

/// A client's request, with its concerns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ClientRequest<P> {
    /// A write that creates an entry with this payload.
    Write(P, WriteConcernOptions),
    /// A write that changes nothing and creates no entry.
    Unchanged(WriteConcernOptions),
    /// A read, with the mode to use if it is linearizable. Only a linearizable read needs a primary.
    Read(ReadConcern, LinearizableReadMode),
}

/// A message between members, or an event for the observer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Message<P> {
    /// A candidate asks for a vote.
    RequestVote {
        /// The term of the election.
        term: Term,
        /// The candidate's last written entry.
        last: OpTime,
        /// The candidate's config.
        config: ConfigId,
    },
    /// The response to `RequestVote`.
    Vote {
        /// The voter's term.
        term: Term,
        /// The reason for rejecting the request, or `None` if the vote is granted.
        rejection: Option<VoteRejection>,
    },
    /// A request for oplog entries. It has no term, so a stale primary does not learn of a newer term from it.
    PullEntries {
        /// The puller's last entry.
        after: OpTime,
        /// The maximum number of entries to send, or `None` for all.
        batch_size: Option<Index>,
    },
    /// The response to `PullEntries`.
    PullReply(PullReply<P>),
    /// A report of a member's replication progress.
    UpdatePosition(PositionReport),
    /// A heartbeat, which propagates the term, the commit point and the config.
    Heartbeat {
        /// The sender's term.
        term: Term,
        /// The sender's commit point.
        commit_point: OpTime,
        /// The sender's config, if configs can change.
        config: Option<Box<Config>>,
    },
    /// A request of a member in initial sync.
    InitialSyncRequest {
        /// The member's begin point if it requests the stop point, or `None` if it requests a begin point.
        begin: Option<OpTime>,
    },
    /// The response to `InitialSyncRequest`, with the source's term.
    InitialSyncReply(Term, Box<InitialSyncReply<P>>),
    /// An event for the observer.
    Event(ObserverEvent),
}

/// The reason why a vote request was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum VoteRejection {
    /// The candidate's term is older than the voter's.
    OlderTerm,
    /// The candidate's last entry is older than the voter's.
    OlderOplog,
    /// The candidate's config is older than the voter's.
    OlderConfig,
    /// The voter has voted in this term.
    AlreadyVoted,
}

/// A sync source's response to a pull.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PullReply<P> {
    /// The puller's last entry, as given in the request.
    pub after: OpTime,
    /// The source's term.
    pub term: Term,
    /// Whether the source is primary.
    pub from_primary: bool,
    /// The entries after `after`, or the source's branch if the oplogs have diverged.
    pub result: PullResult<P>,
}

/// The result of a sync source's lookup of the puller's last entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PullResult<P> {
    /// The source has the puller's last entry.
    Entries {
        /// The entries that follow the puller's last entry, if any.
        entries: SmallVec<Entry<P>, 1>,
        /// The source's commit point.
        commit_point: OpTime,
    },
    /// The source lacks the puller's last entry, and has this newer branch.
    Diverged(Branch),
    /// The source's oldest entry is newer than the puller's last entry.
    TooStale,
}

/// A sync source's response to a member in initial sync.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum InitialSyncReply<P> {
    /// The values from before the clone.
    Begin {
        /// The source's rollback id.
        rollback_id: u32,
        /// The source's last applied entry.
        begin: OpTime,
    },
    /// The values from after the clone.
    Stop {
        /// The source's rollback id.
        rollback_id: u32,
        /// The begin point, as given in the request.
        begin: OpTime,
        /// The entries from `begin` to the source's last applied one, or `None` if the source lacks them.
        oplog: Option<Oplog<P>>,
    },
}

/// One member's position, as sent toward the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PositionReport {
    /// The member whose position is reported.
    pub member: Id,
    /// The term of the member that last sent or forwarded the report.
    pub term: Term,
    /// The member's written, journaled and applied optimes.
    pub position: Position<OpTime>,
    /// The member to which a secondary forwards the report.
    pub forward_to: Option<Id>,
}

/// A client request whose response waits for an entry to replicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Waiter {
    /// The entry to wait for. For a write, this is its own entry.
    pub optime: OpTime,
    /// The kind of request.
    pub request: RequestKind,
    /// The write concern that the entry must satisfy before the response.
    pub concern: WriteConcernOptions,
}

impl Waiter {
    /// Creates the waiter of a read, which completes once the entry at `optime` is committed.
    pub(crate) fn for_read(optime: OpTime) -> Waiter {
        Waiter { optime, request: RequestKind::Read, concern: WriteConcernOptions::MAJORITY }
    }
}

/// The kind of a client request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RequestKind {
    /// A write that changes its document.
    Write,
    /// A write that changes nothing. Its response reveals the document's value to the client.
    UnchangedWrite,
    /// A read.
    Read,
}

/// An event that the properties or witnesses depend on. `B` represents a prefix of a member's oplog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ObserverEvent<B = Branch> {
    /// The member became primary of this term.
    Elected(Term),
    /// The member committed the branch as primary of this term.
    Committed(Term, B),
    /// The member replicated entries from a source that is not primary.
    ChainedPull,
    /// The member replicated entries while primary.
    CaughtUp,
    /// The member rolled back this entry and all later ones.
    RolledBack(OpTime),
    /// The member had to roll back past its commit point or its oldest version, and stopped on a fatal assertion.
    FatalAssertion,
    /// The member read its data for this request, and the snapshot was the branch.
    SnapshotRead(Waiter, B),
    /// The member returned success to the client.
    Responded(Waiter),
    /// The member's pending requests were interrupted, so each waiting client gets an error or no response.
    Interrupted,
    /// The member accepted a `replSetReconfig`.
    Reconfigured {
        /// Whether the command had `force: true`.
        is_forced: bool,
    },
    /// The member completed an initial sync at this stop point.
    InitialSyncCompleted(OpTime),
    /// The member must start its initial sync again, because its source rolled back, restarted or lacks the entries.
    InitialSyncFailed,
    /// The member removed the oplog entries before this index.
    OldEntriesRemoved(Index),
    /// A sync source no longer has the member's last entry.
    TooStale,
}

impl<P: Payload> Rewrite<Id> for Action<P> {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        match self {
            Action::RequestVote(voter) => Action::RequestVote(voter.rewrite(plan)),
            Action::Pull { source, batch_size: batch } => {
                Action::Pull { source: source.rewrite(plan), batch_size: *batch }
            }
            Action::ReportPosition { to, forward_to } => {
                Action::ReportPosition { to: to.rewrite(plan), forward_to: forward_to.rewrite(plan) }
            }
            Action::Heartbeat(peer) => Action::Heartbeat(peer.rewrite(plan)),
            Action::Reconfig(request) => Action::Reconfig(request.rewrite(plan)),
            Action::RemoveNewlyAdded(member) => Action::RemoveNewlyAdded(member.rewrite(plan)),
            Action::BeginInitialSync(source) => Action::BeginInitialSync(source.rewrite(plan)),
            Action::StartElection
            | Action::Resync
            | Action::FinishInitialSync
            | Action::RemoveOldEntries(_)
            | Action::EndCatchUp
            | Action::Write(_)
            | Action::WriteUnchanged
            | Action::Read
            | Action::Flush
            | Action::FlushNextEntry
            | Action::FollowWallClock(_)
            | Action::Apply
            | Action::StepDown
            | Action::Serve(_)
            | Action::CancelWaiter(_) => self.clone(),
        }
    }
}

impl<P: Payload> Rewrite<Id> for Message<P> {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        match self {
            Message::UpdatePosition(report) => Message::UpdatePosition(PositionReport {
                member: report.member.rewrite(plan),
                forward_to: report.forward_to.rewrite(plan),
                ..*report
            }),
            &Message::Heartbeat { term, commit_point, ref config } => {
                let config = config.as_deref().map(|config| Box::new(config.rewrite(plan)));
                Message::Heartbeat { term, commit_point, config }
            }
            Message::RequestVote { .. }
            | Message::Vote { .. }
            | Message::PullEntries { .. }
            | Message::PullReply(_)
            | Message::InitialSyncRequest { .. }
            | Message::InitialSyncReply(..)
            | Message::Event(_) => self.clone(),
        }
    }
}
