//! The recipient's side of a migration. A recipient that loses its copy progress waits for the donor's release.

use crate::mutation::Mutation;
use crate::sharded_cluster::{
    Batch, Destination, HandlerContext, Message, MetadataUpdate, Migration, MigrationPhase, MigrationProgress,
    MigrationRecord, OplogOperation, ShardAction, ShardIo, ShardingEvent,
};

impl<S: ShardIo> HandlerContext<'_, S> {
    /// Starts receiving `migration`. Old orphans of the range must be deleted first, or they would be mistaken for
    /// cloned documents.
    pub(crate) fn on_start(&mut self, migration: Migration) {
        if self.can_start_migration(migration) && !self.io.get_metadata().orphans.intersects(migration.buckets) {
            self.update_metadata(MetadataUpdate::EnterPhase(MigrationRecord {
                migration,
                phase: MigrationPhase::Receiving,
            }));
            *self.progress = MigrationProgress::Receiving(None);
            self.io.emit_event(ShardingEvent::Accepted(migration));
        }
    }

    /// Sends the donor the message for `action`. The donor commits once the recipient reports that it has the copy, so
    /// the report waits for a majority, and a failover cannot roll the copy back.
    pub(crate) fn send_to_donor(&mut self, migration: Migration, action: ShardAction) {
        let (number, is_last) = (migration.number, action == ShardAction::Drain);
        let message = match *self.progress {
            MigrationProgress::Receiving(after) => Message::Fetch { number, after, is_last },
            _ => Message::Ready(number),
        };
        let wait_for_majority =
            action == ShardAction::Clone || !self.layout.has_mutation(Mutation::CloneNotMajorityCommitted);
        self.io.send_message(Destination::Shard(migration.get_donor()), message, wait_for_majority);
    }

    pub(crate) fn on_batch(&mut self, migration: Migration, batch: &Batch) {
        if *self.progress != MigrationProgress::Receiving(batch.after) {
            return;
        }
        batch.documents.iter().for_each(|copy| self.io.write_entry(copy.clone()));
        for &(session, number) in &batch.retryable_writes {
            if self.io.list_retryable_writes().all(|known| known.0 != session || known.1 < number) {
                self.io.write_entry(OplogOperation::RetryHistory(session, number));
            }
        }
        *self.progress = if batch.is_last {
            MigrationProgress::None
        } else {
            MigrationProgress::Receiving(Some(batch.change_count))
        };
        let count = batch.documents.len() as u32;
        match batch.after {
            None => self.io.emit_event(ShardingEvent::Cloned(count)),
            Some(_) if batch.is_last => {
                self.update_metadata(MetadataUpdate::EnterPhase(MigrationRecord {
                    migration,
                    phase: MigrationPhase::Blocking,
                }));
                self.io.emit_event(ShardingEvent::Drained(count));
            }
            Some(_) if count > 0 => self.io.emit_event(ShardingEvent::CaughtUp(count)),
            Some(_) => {}
        }
    }

    /// Handles the donor's release of `migration`. The recipient responds only once it has left the migration and a
    /// late message cannot restart it.
    pub(crate) fn on_release(&mut self, migration: Migration) {
        let metadata = self.io.get_metadata();
        if metadata.find_migration_record(migration.number).is_some() {
            *self.progress = MigrationProgress::OutcomeDecided;
            return;
        }
        if migration.number > metadata.latest_migration {
            self.update_metadata(MetadataUpdate::EndMigration(migration.number));
        }
        self.send_to_shard(migration.get_donor(), Message::Released(migration.number));
    }
}
