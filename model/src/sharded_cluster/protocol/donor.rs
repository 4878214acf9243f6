//! The donor's side of a migration.

use crate::mutation::Mutation;
use crate::sharded_cluster::{
    Batch, HandlerContext, Message, MetadataUpdate, Migration, MigrationPhase, MigrationProgress, MigrationRecord,
    ShardIo, ShardingEvent,
};
use itertools::Itertools;
use std::sync::Arc;

impl<S: ShardIo> HandlerContext<'_, S> {
    pub(crate) fn on_move_range(&mut self, migration: Migration) {
        if self.can_start_migration(migration)
            && migration.buckets.difference(self.io.get_metadata().ownership.buckets).is_empty()
        {
            self.update_metadata(MetadataUpdate::EnterPhase(MigrationRecord {
                migration,
                phase: MigrationPhase::Coordinating,
            }));
            *self.progress = MigrationProgress::Donating { changes: Vec::new(), blocks_writes: false };
            self.io.emit_event(ShardingEvent::Started(migration));
        }
    }

    /// Records a client's write to `key`, if the key is in the range that is being donated.
    pub fn on_write(&mut self, key: u32) {
        if let MigrationProgress::Donating { changes, .. } = self.progress
            && self
                .io
                .get_metadata()
                .active_migration
                .is_some_and(|record| record.migration.buckets.contains(self.layout.get_bucket(key)))
        {
            changes.push(key);
            self.io.emit_event(ShardingEvent::WroteDuringClone);
        }
    }

    /// Sends the recipient the documents of `migration`, or the changes after the first `after`. If `is_last`, also
    /// blocks writes. The batch has the retry history of every session, not only of those that last wrote in the
    /// range: a session's later write elsewhere must still prevent a late retry of its earlier write from being
    /// applied.
    pub(crate) fn on_fetch(&mut self, migration: Migration, after: Option<u32>, is_last: bool) {
        let MigrationProgress::Donating { changes, blocks_writes } = self.progress else { return };
        if is_last && !std::mem::replace(blocks_writes, true) {
            self.io.emit_event(ShardingEvent::BlockedWrites);
        }
        // A transaction that has written in the range may still commit, so the last batch waits for a later request.
        if is_last && self.io.has_uncommitted_writes(migration.buckets) {
            return;
        }
        let count = changes.len() as u32;
        let keys = match after {
            None => self.list_keys_in(migration.buckets),
            Some(_) if self.layout.has_mutation(Mutation::NoCatchUp) => Vec::new(),
            Some(after) => changes.iter().skip(after as usize).copied().sorted().dedup().collect(),
        };
        let documents = keys.into_iter().map(|key| self.io.build_copy(key)).collect();
        let history =
            self.io.list_retryable_writes().filter(|_| !self.layout.has_mutation(Mutation::NoRetryHistory)).collect();
        let batch = Batch {
            number: migration.number,
            after,
            change_count: count,
            is_last,
            documents,
            retryable_writes: history,
        };
        self.send_to_shard(migration.get_recipient(), Message::Batch(Arc::new(batch)));
    }

    pub(crate) fn on_ready(&mut self) {
        if let MigrationProgress::Donating { blocks_writes: true, .. } = self.progress {
            *self.progress = MigrationProgress::Committing;
            self.io.emit_event(ShardingEvent::BlockedReads);
        }
    }

    pub(crate) fn on_outcome_decided(&mut self) {
        let is_recovering = self.progress.is_action_enabled(
            self.layout,
            &self.io.get_metadata(),
            crate::sharded_cluster::ShardAction::Fence,
        );
        if is_recovering || *self.progress == MigrationProgress::Committing {
            *self.progress = MigrationProgress::OutcomeDecided;
        }
        if is_recovering {
            self.io.emit_event(ShardingEvent::Recovered);
        }
    }

    /// Aborts `migration`, or stops waiting for its commit. Only this primary could have sent a commit, so an abort
    /// before the commit needs no fence.
    pub(crate) fn abort_migration(&mut self, migration: Migration) {
        if std::mem::take(self.progress) == MigrationProgress::Committing {
            return self.io.emit_event(ShardingEvent::CommitTimedOut);
        }
        self.update_metadata(MetadataUpdate::SetOwnership(self.io.get_metadata().ownership));
        self.io.emit_event(ShardingEvent::Aborted(migration));
    }

    pub(crate) fn on_released(&mut self, MigrationRecord { migration, phase: stage }: MigrationRecord) {
        if stage == MigrationPhase::Decided {
            self.update_metadata(MetadataUpdate::EndMigration(migration.number));
            self.io.emit_event(ShardingEvent::Finished(migration));
        }
    }
}
