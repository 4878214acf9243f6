//! The state of an initial sync, on the syncing member and on its source.

use crate::replica_set::OpTime;
use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};

/// A member's progress in getting its first copy of the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InitialSyncState {
    /// The member has no data, and no attempt in progress.
    Pending,
    /// The member is cloning its source's documents.
    Cloning(InitialSyncAttempt),
    /// The member has data.
    Complete,
}

/// The values that a member records before it clones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InitialSyncAttempt {
    /// The sync source.
    pub source: Id,
    /// The source's rollback id.
    pub rollback_id: u32,
    /// The begin point: the source's last applied entry.
    pub begin: OpTime,
}

/// A member's durable rollback id. It changes only if its value has been sent, which keeps the number of states finite
/// although a member may crash any number of times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct RollbackId {
    pub value: u32,
    pub is_sent: bool,
}

impl RollbackId {
    /// Returns the id after a rollback, an unclean shutdown or the loss of all data.
    pub fn to_next(self) -> Self {
        RollbackId { value: self.value + u32::from(self.is_sent), is_sent: false }
    }
}

impl Rewrite<Id> for InitialSyncState {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        let InitialSyncState::Cloning(attempt) = *self else { return *self };
        InitialSyncState::Cloning(InitialSyncAttempt { source: attempt.source.rewrite(plan), ..attempt })
    }
}
