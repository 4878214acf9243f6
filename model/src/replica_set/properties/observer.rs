//! The observer: the history variables that the replica set's properties need.

use crate::replica_set::{Branch, Message, ObserverEvent, OpTime, RequestKind, Term, Waiter};
use splitvote_checker::actors::Observer;
use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};
use std::collections::BTreeMap;

/// The history of commits, acknowledged writes and stale reads. Each list is sorted, and omits items that another item
/// in the list implies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ObserverState {
    /// The commits that make up the committed chain.
    pub commits: Vec<Commit>,
    /// The writes that were acknowledged to clients.
    pub acknowledged: Vec<OpTime>,
    /// Requests that read stale data and have no response yet, so they are not yet violations.
    pub pending_stale_reads: Vec<PendingStaleRead>,
    /// The first stale read that was returned to a client.
    pub returned_stale_read: Option<PendingStaleRead>,
    /// Unanswered reads that began after an acknowledged write, each with the earliest such write. Only witnesses need
    /// this map, so it is `None` in a search that can reach them without it.
    pub(crate) reads_after_write: Option<BTreeMap<Waiter, OpTime>>,
}

/// A primary's commit of a branch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Commit {
    /// The primary's term.
    pub term: Term,
    /// The primary's oplog up to its commit point.
    pub branch: Branch,
}

/// A request that began on a member whose data lacked an acknowledged write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct PendingStaleRead {
    /// The member that serves the request.
    pub member: Id,
    /// The request's waiter.
    pub waiter: Waiter,
    /// The acknowledged write that the member's data lacked.
    pub missed: OpTime,
}

impl Commit {
    /// Returns whether this commit subsumes `other`: it includes `other`'s branch and is of no later term.
    fn implies(&self, other: &Commit) -> bool {
        self.term <= other.term && self.branch.contains(other.branch.get_last_optime())
    }
}

impl ObserverState {
    /// Returns an empty state that also tracks which reads began after an acknowledged write.
    pub(crate) fn with_read_tracking() -> Self {
        ObserverState { reads_after_write: Some(BTreeMap::new()), ..ObserverState::default() }
    }

    /// Returns the earliest write that was acknowledged before the start of `read`, the read that is being answered.
    ///
    /// Without tracking, a read that waited for a commit counts any acknowledged write that precedes its entry. The
    /// search also reaches the order in which that write is acknowledged first, so the same witnesses are reached with
    /// fewer states. A test compares the witnesses with and without tracking.
    pub(crate) fn find_write_before(&self, read: Waiter, read_waits_for_commit: bool) -> Option<OpTime> {
        match &self.reads_after_write {
            Some(reads) => reads.get(&read).copied(),
            None => self.acknowledged.first().copied().filter(|&write| !read_waits_for_commit || write < read.optime),
        }
    }

    /// Returns whether some primary has committed the entry at `optime`.
    #[inline]
    pub fn is_committed(&self, optime: OpTime) -> bool {
        optime.index == 0 || self.commits.iter().any(|commit| commit.branch.contains(optime))
    }

    fn record_commit(&mut self, commit: Commit) {
        if !self.commits.iter().any(|known| known.implies(&commit)) {
            self.commits.retain(|known| !commit.implies(known));
            self.commits.push(commit);
            self.commits.sort();
        }
    }

    fn record_acknowledgement(&mut self, optime: OpTime) {
        let mut all = std::mem::take(&mut self.acknowledged);
        all.push(optime);
        all.sort();
        all.dedup();
        // An oplog that contains the later of two writes on one branch also contains the earlier.
        let precedes = |a: OpTime, b: OpTime| {
            a < b
                && (a.term == b.term
                    || self.commits.iter().any(|commit| commit.branch.contains(a) && commit.branch.contains(b)))
        };
        self.acknowledged = all.iter().copied().filter(|&a| !all.iter().any(|&b| precedes(a, b))).collect();
    }

    fn record_read(&mut self, member: Id, waiter: Waiter, snapshot: &Branch) {
        if let Some((reads, &write)) = self.reads_after_write.as_mut().zip(self.acknowledged.first()) {
            reads.entry(waiter).or_insert(write);
        }
        let missed = self.acknowledged.iter().rfind(|&&write| !snapshot.contains(write));
        if let Some(&missed) = missed.filter(|_| self.find_stale_read_index(member, waiter).is_none()) {
            self.pending_stale_reads.push(PendingStaleRead { member, waiter, missed });
            self.pending_stale_reads.sort();
        }
    }

    fn find_stale_read_index(&self, member: Id, waiter: Waiter) -> Option<usize> {
        self.pending_stale_reads.iter().position(|read| read.member == member && read.waiter == waiter)
    }
}

impl<P> Observer<Message<P>> for ObserverState {
    fn observe_event(&mut self, from: Id, event: &Message<P>) {
        let Message::Event(event) = event else { return };
        match event {
            ObserverEvent::Committed(term, branch) => {
                self.record_commit(Commit { term: *term, branch: branch.clone() })
            }
            ObserverEvent::SnapshotRead(waiter, snapshot) => self.record_read(from, *waiter, snapshot),
            ObserverEvent::Responded(waiter) if waiter.request == RequestKind::Write => {
                self.record_acknowledgement(waiter.optime)
            }
            ObserverEvent::Responded(waiter) => {
                if let Some(reads) = &mut self.reads_after_write {
                    reads.remove(waiter);
                }
                if let Some(index) = self.find_stale_read_index(from, *waiter) {
                    let read = self.pending_stale_reads.remove(index);
                    self.returned_stale_read.get_or_insert(read);
                }
            }
            ObserverEvent::Interrupted => self.pending_stale_reads.retain(|read| read.member != from),
            ObserverEvent::Elected(_)
            | ObserverEvent::ChainedPull
            | ObserverEvent::CaughtUp
            | ObserverEvent::RolledBack(_)
            | ObserverEvent::FatalAssertion
            | ObserverEvent::Reconfigured { .. }
            | ObserverEvent::InitialSyncCompleted(_)
            | ObserverEvent::InitialSyncFailed
            | ObserverEvent::OldEntriesRemoved(_)
            | ObserverEvent::TooStale => {}
        }
    }
}

impl Rewrite<Id> for ObserverState {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        let rename = |read: &PendingStaleRead| PendingStaleRead { member: read.member.rewrite(plan), ..*read };
        let mut pending_stale_reads: Vec<_> = self.pending_stale_reads.iter().map(rename).collect();
        pending_stale_reads.sort();
        ObserverState {
            pending_stale_reads,
            returned_stale_read: self.returned_stale_read.as_ref().map(rename),
            ..self.clone()
        }
    }
}
