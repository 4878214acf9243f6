//! The two kinds of lease under which a primary serves linearizable reads from its committed data.
//!
//! | Mode | The lease starts when | No other primary commits, because |
//! |---|---|---|
//! | `Lease` | An entry of the primary's term that is now committed was written | A new primary waits before its first write |
//! | `VoteLease` | Heartbeats that a majority has acknowledged were sent | Their recipients neither vote nor start an election |

use super::{Policy, PolicyIo, TimestampedPayload};
use crate::replica_set::{LinearizableReadMode, Protocol};
use crate::simulation::Event;
use splitvote_checker::simulation::{MILLISECOND, Micros, SECOND};
use stateright::actor::Id;

/// The time for which other members respect a lease, as a percentage of its duration. The lease expires within that time
/// if every clock's drift is at most 10%.
const LEASE_WAIT_PERCENT: Micros = 125;

/// The time for which a member of protocol version 0 casts no second vote.
const PV0_VOTE_LEASE: Micros = 30 * SECOND;

impl<P: TimestampedPayload, T: PolicyIo<P>> Policy<'_, P, T> {
    /// Returns the time for which a member respects a lease of `mode`, which is 0 unless the clients use that mode.
    #[inline]
    fn get_wait_for(&self, mode: LinearizableReadMode) -> Micros {
        let is_used = self.cluster.settings.linearizable_reads == mode;
        if is_used { self.cluster.timing.lease * LEASE_WAIT_PERCENT / 100 } else { 0 }
    }

    /// Returns the time for which a new primary must not write, so that it commits nothing under an earlier lease.
    pub(super) fn get_lease_wait(&self) -> Micros {
        self.get_wait_for(LinearizableReadMode::Lease)
    }

    /// With vote leases, promises not to vote until a lease that starts now has expired.
    #[inline]
    pub(super) fn grant_vote_lease(&mut self) {
        self.refuse_votes_for(self.get_wait_for(LinearizableReadMode::VoteLease));
    }

    /// In protocol version 0, which has no term to vote in, promises not to vote again for a while.
    pub(super) fn record_vote(&mut self) {
        self.refuse_votes_for(if self.cluster.settings.protocol == Protocol::Pv0 { PV0_VOTE_LEASE } else { 0 });
    }

    #[inline]
    fn refuse_votes_for(&mut self, duration: Micros) {
        self.replica.refuses_votes_until = self.replica.refuses_votes_until.max(self.get_monotonic_time() + duration);
    }

    /// Returns whether a lease forbids this member to vote for `candidate`, and emits an event if so.
    pub(super) fn check_vote_lease(&mut self, candidate: Id) -> bool {
        let is_refused = self.get_monotonic_time() < self.replica.refuses_votes_until;
        if is_refused {
            self.io.emit_event(Event::RefusedForLease(candidate));
        }
        is_refused
    }

    /// Returns whether this primary holds a lease, and has committed an entry of its term and so every earlier write.
    pub(super) fn has_lease(&self) -> bool {
        let (member, lease) = (&self.replica.member, self.cluster.timing.lease);
        let Some(primary) = self.replica.primary_state.as_ref().filter(|_| member.commit_point.term == member.term)
        else {
            return false;
        };
        if self.cluster.settings.linearizable_reads == LinearizableReadMode::Lease {
            let written_at =
                i64::from(self.replica.get_entry_wall_time(member.commit_point.index)) * MILLISECOND as i64;
            return self.replica.clock.wall - written_at < lease as i64;
        }
        let has_granted = |&peer: &Id| {
            let view = self.get_view(peer);
            view.status.heartbeat.term == member.term
                && view.is_fresh
                && view.acknowledged_at >= primary.elected_at
                && self.get_monotonic_time() < view.acknowledged_at + lease
        };
        self.get_membership().is_vote_majority(self.iter_peers().filter(has_granted).chain([self.id]).collect())
    }
}
