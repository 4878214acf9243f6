//! One member's state, and the durable part of it that survives a crash.

use super::initial_sync_state::RollbackId;
use crate::config::MemberSet;
use crate::replica_set::{
    Config, ConfigId, Index, InitialSyncState, OpTime, Oplog, Payload, Position, Settings, Term, Waiter,
};
use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};
use std::collections::{BTreeMap, BTreeSet};

/// One member's state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member<P> {
    /// The highest term that the member has seen.
    pub term: Term,
    /// The last term in which the member voted.
    pub last_vote: Term,
    /// The member's role in `term`.
    pub role: Role,
    /// The entries that the member has written.
    pub oplog: Oplog<P>,
    /// The number of oplog entries that are journaled.
    pub journaled: Index,
    /// The number of oplog entries that are applied to the data.
    pub applied: Index,
    /// The newest entry that the member knows to be committed. Its own oplog may not include that entry yet.
    pub commit_point: OpTime,
    /// The client requests that wait for a response.
    pub waiters: BTreeSet<Waiter>,
    /// Under the Raft protocol only: the primary of this term from which the member replicated its entries.
    pub source_primary: Option<Id>,
    /// The newest config that the member has installed.
    pub config: Config,
    /// On a primary: the members whose heartbeats have reported exactly `config`.
    pub config_acks: MemberSet,
    /// Whether the member has data, and its progress if it has none.
    pub initial_sync: InitialSyncState,
    pub(crate) rollback_id: RollbackId,
}

/// A member's role in its term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// A follower. Arbiters always have this role.
    Secondary,
    /// A member that has started an election.
    Candidate {
        /// The other members that have voted for the candidate.
        votes: BTreeSet<Id>,
    },
    /// The winner of the term's election.
    Primary {
        /// The positions in this member's oplog that the other members have reported.
        positions: BTreeMap<Id, Position<Index>>,
    },
}

/// A member's durable state. The default is an empty data directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DurableState<P> {
    /// The stored term, which is 0 unless the journal feature is disabled. `mongod` does not store its term: it
    /// restarts in the term of its last vote or its last entry.
    pub(crate) term: Term,
    pub(crate) last_vote: Term,
    pub(crate) oplog: Oplog<P>,
    pub(crate) config: Config,
    pub(crate) has_data: bool,
    pub(crate) rollback_id: RollbackId,
}

impl<P: Payload> DurableState<P> {
    /// Returns the state of host `id` just after `replSetInitiate`.
    pub(crate) fn from_initial_config(settings: &Settings, id: Id) -> Self {
        let members = settings.topology.get_membership();
        let config = members.get_listed().contains(id).then_some(Config { id: ConfigId::INITIAL, members });
        let has_data = members.get_data_bearing().contains(id);
        DurableState { config: config.unwrap_or_default(), has_data, ..DurableState::default() }
    }
}

impl<P: Payload> Member<P> {
    pub(crate) fn from_durable_state(disk: DurableState<P>, settings: &Settings) -> Self {
        let last = disk.oplog.get_last_optime();
        // A restarted member knows of no commit after the oldest version of its data.
        let applied = if settings.applies_speculatively() { last.index } else { disk.oplog.get_oldest_version_index() };
        Member {
            term: disk.term.max(disk.last_vote).max(last.term),
            last_vote: disk.last_vote,
            role: Role::Secondary,
            oplog: disk.oplog,
            journaled: last.index,
            applied,
            commit_point: OpTime::default(),
            waiters: BTreeSet::new(),
            source_primary: None,
            config: disk.config,
            config_acks: MemberSet::default(),
            initial_sync: if disk.has_data { InitialSyncState::Complete } else { InitialSyncState::Pending },
            rollback_id: disk.rollback_id.to_next(),
        }
    }

    /// Returns whether the member was in the first config with data, or has completed an initial sync.
    #[inline]
    pub fn has_data(&self) -> bool {
        matches!(self.initial_sync, InitialSyncState::Complete)
    }

    /// Returns whether the member has been elected and has not stepped down.
    #[inline]
    pub fn is_primary(&self) -> bool {
        matches!(self.role, Role::Primary { .. })
    }

    /// Returns whether the member is a primary that has ended catch-up by writing in its own term.
    pub fn is_writable(&self) -> bool {
        self.is_primary() && self.oplog.get_last_optime().term == self.term
    }

    /// Returns the member's written, journaled and applied indexes.
    pub fn get_position(&self) -> Position<Index> {
        Position { written: self.oplog.get_last_optime().index, journaled: self.journaled, applied: self.applied }
    }

    /// Returns the number of entries that the member may have applied by now.
    #[inline]
    pub fn get_applicable_index(&self, settings: &Settings) -> Index {
        let last = self.oplog.get_last_optime().index;
        if settings.applies_speculatively() { last } else { self.commit_point.index.min(last).max(self.applied) }
    }

    /// Returns the number of the member's entries that a majority read sees, or 0 if its data has no version that old.
    #[inline]
    pub fn get_majority_snapshot_index(&self) -> Index {
        let index = self.commit_point.index.min(self.applied);
        if index < self.oplog.get_oldest_version_index() { 0 } else { index }
    }

    /// Returns the index of the newest entry that is committed, applied and journaled. Neither a crash nor a rollback
    /// needs the entries before it.
    pub fn get_stable_index(&self) -> Index {
        self.get_majority_snapshot_index().min(self.journaled)
    }

    /// Returns whether the member can serve a majority read. A restart clears the member's commit point.
    #[inline]
    pub fn has_committed_snapshot(&self) -> bool {
        self.get_majority_snapshot_index() > 0
    }
}

impl<P: Payload> Rewrite<Id> for Member<P> {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        let role = match &self.role {
            Role::Secondary => Role::Secondary,
            Role::Candidate { votes } => Role::Candidate { votes: votes.rewrite(plan) },
            Role::Primary { positions } => Role::Primary {
                positions: positions.iter().map(|(id, position)| (id.rewrite(plan), *position)).collect(),
            },
        };
        Member {
            role,
            source_primary: self.source_primary.rewrite(plan),
            config: self.config.rewrite(plan),
            config_acks: self.config_acks.rewrite(plan),
            initial_sync: self.initial_sync.rewrite(plan),
            ..self.clone()
        }
    }
}

impl<P: Payload> Rewrite<Id> for DurableState<P> {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        DurableState { config: self.config.rewrite(plan), ..self.clone() }
    }
}
