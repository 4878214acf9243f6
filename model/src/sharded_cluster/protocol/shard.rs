//! A shard's primary: which requests it serves, which actions are enabled, and the code that donor and recipient
//! share.

use crate::mutation::Mutation;
use crate::sharded_cluster::{
    Buckets, Destination, Layout, Message, MetadataUpdate, Migration, MigrationPhase, MigrationRecord, OplogOperation,
    ShardMetadata, ShardOwnership, ShardingEvent,
};
use splitvote_shard_keys::Shard;
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// The storage and network interface of a shard's primary. The model checker implements it with an in-memory map, and
/// the simulator with a replicated oplog.
pub(crate) trait ShardIo {
    fn get_metadata(&self) -> ShardMetadata;
    /// Builds the entry that gives another shard the document with `key`, or deletes it there if it does not exist.
    fn build_copy(&self, key: u32) -> OplogOperation;
    fn build_deletion(&self, key: u32) -> OplogOperation {
        OplogOperation::from_copy(key, None)
    }
    /// Returns whether an open or a prepared transaction has written to one of `buckets`.
    fn has_uncommitted_writes(&self, _buckets: Buckets) -> bool {
        false
    }
    /// Returns the keys of all stored documents, including orphans.
    fn list_keys(&self) -> impl Iterator<Item = u32>;
    /// Returns `(session_id, txn_number)` for the latest retryable write of each session.
    fn list_retryable_writes(&self) -> impl Iterator<Item = (u8, u32)>;
    fn write_entry(&mut self, effect: OplogOperation);
    /// Sends `message` to `destination`. If `wait_for_majority` is true, the message is queued until all earlier
    /// writes are majority-committed, so that a failover cannot roll back what it reports.
    fn send_message(&mut self, destination: Destination, message: Message, wait_for_majority: bool);
    fn emit_event(&mut self, event: ShardingEvent);
}

/// A primary's in-memory migration state, which a crash or a step-down loses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum MigrationProgress {
    /// The primary has no in-memory migration state.
    #[default]
    None,
    /// A donor serves its recipient.
    Donating {
        /// The keys of the range that have been written since the migration started, in order.
        changes: Vec<u32>,
        /// Whether the donor is in the critical section for writes.
        blocks_writes: bool,
    },
    /// A recipient copies documents. After the clone, the value is the number of the donor's changes that it has.
    Receiving(Option<u32>),
    /// A donor waits for its commit.
    Committing,
    /// The donor or the recipient knows that the config server has decided the outcome.
    OutcomeDecided,
}

/// A nondeterministic action of a shard. An action that sends a message may be repeated.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum ShardAction {
    /// A donor requests that the recipient start receiving.
    Start,
    /// A recipient requests the range's documents.
    Clone,
    /// A recipient requests the changes since its last batch.
    CatchUp,
    /// A recipient requests the last changes, for which the donor blocks writes.
    Drain,
    /// A recipient reports that it has all documents and changes.
    Ready,
    /// A donor commits.
    Commit,
    /// A donor that has lost its in-memory migration state requests that the config server increment the range's
    /// version.
    Fence,
    /// A donor notifies the recipient that the outcome is decided.
    Release,
    /// A donor or a recipient requests its ownership from the config server.
    Reread,
    /// A donor aborts the migration if it has not started to commit, and otherwise stops waiting for the commit's
    /// response.
    Abort,
    /// The range deleter runs.
    DeleteOrphans,
}

/// The context of one handler call.
pub(crate) struct HandlerContext<'a, S> {
    pub layout: &'a Layout,
    pub progress: &'a mut MigrationProgress,
    pub io: &'a mut S,
}

impl MigrationProgress {
    /// Returns whether a critical section blocks a request, which is a write if `is_write`.
    pub fn is_blocked(&self, layout: &Layout, metadata: &ShardMetadata, is_write: bool) -> bool {
        match (metadata.active_migration.map(|record| record.phase), self) {
            // A write after the last batch would not reach the recipient.
            (_, MigrationProgress::Donating { blocks_writes, .. }) => {
                is_write && *blocks_writes && !layout.has_mutation(Mutation::NoWriteBlock)
            }
            // The commit may have happened, and the recipient may be accepting writes.
            (Some(MigrationPhase::Coordinating), _) => is_write || !layout.has_mutation(Mutation::NoReadBlock),
            (phase, _) => phase == Some(MigrationPhase::Blocking),
        }
    }

    /// Returns whether the shard serves a request with `version`. Any other request gets StaleConfig.
    pub fn can_serve(&self, layout: &Layout, metadata: &ShardMetadata, version: u32, is_write: bool) -> bool {
        (version == metadata.ownership.version || layout.has_mutation(Mutation::NoVersionCheck))
            && !self.is_blocked(layout, metadata, is_write)
    }

    /// Returns whether `action` is enabled.
    pub fn is_action_enabled(&self, layout: &Layout, metadata: &ShardMetadata, action: ShardAction) -> bool {
        let is_idle_in = |phase| {
            *self == MigrationProgress::None && metadata.active_migration.is_some_and(|record| record.phase == phase)
        };
        let (is_recovering, fences) = (
            is_idle_in(MigrationPhase::Coordinating) && !layout.has_mutation(Mutation::NoMigrationRecovery),
            !layout.has_mutation(Mutation::NoRecoveryFence),
        );
        let is_donor = metadata.active_migration.is_some_and(|record| record.phase == MigrationPhase::Coordinating);
        match action {
            ShardAction::Start => matches!(self, MigrationProgress::Donating { blocks_writes: false, .. }),
            ShardAction::Clone => *self == MigrationProgress::Receiving(None),
            ShardAction::CatchUp | ShardAction::Drain => matches!(self, MigrationProgress::Receiving(Some(_))),
            ShardAction::Ready => is_idle_in(MigrationPhase::Blocking),
            ShardAction::Commit => *self == MigrationProgress::Committing,
            ShardAction::Fence => is_recovering && fences,
            ShardAction::Release if layout.has_mutation(Mutation::NoRecipientRelease) => false,
            // The donor releases the recipient immediately, without first rereading its own ownership.
            ShardAction::Release => {
                is_donor && *self == MigrationProgress::OutcomeDecided || is_idle_in(MigrationPhase::Decided)
            }
            ShardAction::Reread => *self == MigrationProgress::OutcomeDecided || is_recovering && !fences,
            ShardAction::Abort => matches!(self, MigrationProgress::Donating { .. } | MigrationProgress::Committing),
            ShardAction::DeleteOrphans => {
                !metadata.orphans.is_empty() && !layout.has_mutation(Mutation::NoRangeDeletion)
            }
        }
    }
}

impl ShardMetadata {
    /// Returns whether a read may return the document with `key`.
    #[inline]
    pub fn is_visible(&self, layout: &Layout, key: u32) -> bool {
        self.ownership.buckets.contains(layout.get_bucket(key)) || layout.has_mutation(Mutation::NoOrphanFilter)
    }
}

impl<S: ShardIo> HandlerContext<'_, S> {
    pub fn perform_action(&mut self, action: ShardAction) {
        let metadata = self.io.get_metadata();
        match (action, metadata.active_migration) {
            _ if !self.progress.is_action_enabled(self.layout, &metadata, action) => {}
            (ShardAction::DeleteOrphans, _) => self.delete_orphans(metadata.orphans),
            (_, None) => {}
            (ShardAction::Start, Some(MigrationRecord { migration, .. })) => {
                self.send_to_shard(migration.get_recipient(), Message::Start(migration))
            }
            (ShardAction::Clone | ShardAction::CatchUp | ShardAction::Drain | ShardAction::Ready, Some(record)) => {
                self.send_to_donor(record.migration, action)
            }
            (ShardAction::Commit, Some(record)) => {
                self.io.send_message(Destination::Config, Message::Commit(record.migration), true)
            }
            (ShardAction::Fence, Some(record)) => {
                self.io.send_message(Destination::Config, Message::Fence(record.migration), true)
            }
            (ShardAction::Release, Some(MigrationRecord { migration, .. })) => {
                self.send_to_shard(migration.get_recipient(), Message::Release(migration))
            }
            (ShardAction::Reread, Some(MigrationRecord { migration, phase })) => {
                let shard = if phase == MigrationPhase::Coordinating {
                    migration.get_donor()
                } else {
                    migration.get_recipient()
                };
                self.io.send_message(Destination::Config, Message::Reread(migration.number, shard), true);
            }
            (ShardAction::Abort, Some(record)) => self.abort_migration(record.migration),
        }
    }

    pub fn on_message(&mut self, message: &Message) {
        let metadata = self.io.get_metadata();
        let migration = |number| metadata.find_migration_record(number).map(|record| record.migration).into_iter();
        match *message {
            Message::MoveRange(migration) => self.on_move_range(migration),
            Message::Start(migration) => self.on_start(migration),
            Message::Fetch { number, after, is_last } => {
                migration(number).for_each(|migration| self.on_fetch(migration, after, is_last))
            }
            Message::Batch(ref batch) => migration(batch.number).for_each(|migration| self.on_batch(migration, batch)),
            Message::Ready(number) => migration(number).for_each(|_| self.on_ready()),
            Message::OutcomeDecided(number) => migration(number).for_each(|_| self.on_outcome_decided()),
            Message::Ownership(number, ownership) => {
                migration(number).for_each(|migration| self.on_ownership(migration, ownership))
            }
            Message::Release(migration) => self.on_release(migration),
            Message::Released(number) => {
                metadata.find_migration_record(number).into_iter().for_each(|record| self.on_released(record))
            }
            Message::Commit(_) | Message::Fence(_) | Message::Reread(..) | Message::Refresh | Message::Table(_) => {}
        }
    }

    pub(crate) fn send_to_shard(&mut self, shard: Shard, message: Message) {
        self.io.send_message(Destination::Shard(shard), message, true);
    }

    pub(crate) fn update_metadata(&mut self, update: MetadataUpdate) {
        self.io.write_entry(OplogOperation::Metadata(update));
    }

    /// Returns whether the shard can start `migration`. A shard takes part in one migration at a time.
    pub(crate) fn can_start_migration(&self, migration: Migration) -> bool {
        let metadata = self.io.get_metadata();
        metadata.active_migration.is_none() && migration.number > metadata.latest_migration
    }

    pub(crate) fn list_keys_in(&self, buckets: Buckets) -> Vec<u32> {
        self.io.list_keys().filter(|&key| buckets.contains(self.layout.get_bucket(key))).collect()
    }

    fn on_ownership(&mut self, migration: Migration, ownership: ShardOwnership) {
        if self.progress.is_action_enabled(self.layout, &self.io.get_metadata(), ShardAction::Reread) {
            *self.progress = MigrationProgress::None;
            self.update_metadata(MetadataUpdate::SetOwnership(ownership));
            self.io.emit_event(ShardingEvent::Unblocked(migration, ownership.buckets.intersects(migration.buckets)));
        }
    }

    fn delete_orphans(&mut self, orphans: Buckets) {
        let keys = self.list_keys_in(orphans);
        keys.iter().for_each(|&key| self.io.write_entry(self.io.build_deletion(key)));
        self.update_metadata(MetadataUpdate::ClearOrphans);
        self.io.emit_event(ShardingEvent::Deleted(orphans, keys.len() as u32));
    }
}
