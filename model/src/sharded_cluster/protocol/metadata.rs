//! A shard's durable metadata, and the oplog entries that change the metadata or the documents.

use crate::sharded_cluster::{Buckets, Migration, ShardOwnership};
use crate::transactions::TransactionEntry;
use std::sync::Arc;

/// The operation of an oplog entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OplogOperation {
    /// A no-op.
    #[default]
    NoOp,
    /// Changes a document.
    Write {
        /// The 1-based id of the client that wrote, or 0 for a migration.
        session: u8,
        /// The write's transaction number in that session, or 0 if it is not retryable.
        txn_number: u32,
        /// The document's key.
        key: u32,
        /// The document's new value, or `None` if it is deleted.
        value: Option<i32>,
    },
    /// Records `(session, txn_number)` of a retryable write that another shard applied.
    RetryHistory(u8, u32),
    /// Changes the [`ShardMetadata`].
    Metadata(MetadataUpdate),
    /// Changes lists or the records of transactions.
    Transaction(Arc<TransactionEntry>),
}

impl OplogOperation {
    /// Returns the write of `value` to `key` that a migration makes.
    pub(crate) fn from_copy(key: u32, value: Option<i32>) -> Self {
        OplogOperation::Write { session: 0, txn_number: 0, key, value }
    }
}

impl From<TransactionEntry> for OplogOperation {
    fn from(entry: TransactionEntry) -> Self {
        OplogOperation::Transaction(Arc::new(entry))
    }
}

/// A shard's durable metadata. Its ranges change only in migrations in which it takes part, and it blocks requests
/// while the outcome of one is unknown, so `ownership` is correct whenever it is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ShardMetadata {
    /// The buckets that the shard owns, with its version.
    pub ownership: ShardOwnership,
    /// The buckets whose documents the shard may delete.
    pub orphans: Buckets,
    /// The highest migration number that the shard has seen. It starts no migration with that number or a lower one, so
    /// a late or duplicate message cannot restart one.
    pub latest_migration: u32,
    /// The shard's one active migration.
    pub active_migration: Option<MigrationRecord>,
}

/// A shard's durable record of a migration. Until the outcome is known, it is also a pending range deletion task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MigrationRecord {
    /// The migration in which the shard takes part.
    pub migration: Migration,
    /// The shard's phase of the migration.
    pub phase: MigrationPhase,
}

/// A shard's durable phase of a migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MigrationPhase {
    /// A donor with no recorded decision.
    Coordinating,
    /// A donor that knows the outcome, and waits for the recipient to acknowledge it.
    Decided,
    /// A recipient that is copying.
    Receiving,
    /// A recipient in its critical section.
    Blocking,
}

/// One change to a shard's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MetadataUpdate {
    /// The shard enters a phase of a migration.
    EnterPhase(MigrationRecord),
    /// The shard has this ownership after the outcome of its migration.
    SetOwnership(ShardOwnership),
    /// The migration with this number has ended, whether or not the shard took part.
    EndMigration(u32),
    /// The shard's orphans are deleted.
    ClearOrphans,
}

impl ShardMetadata {
    /// Returns the record of the active migration, if that migration has `number`.
    pub(crate) fn find_migration_record(&self, number: u32) -> Option<MigrationRecord> {
        self.active_migration.filter(|record| record.migration.number == number)
    }

    /// Describes the ownership and the active migration, with `noun` as the name of a bucket.
    pub fn describe(&self, noun: &str) -> String {
        let migration_text = self.active_migration.map(|MigrationRecord { migration, phase }| match phase {
            MigrationPhase::Coordinating => format!("; is moving {}", migration.buckets.format_list(noun)),
            MigrationPhase::Decided => format!("; has yet to release {}", migration.get_recipient()),
            MigrationPhase::Receiving | MigrationPhase::Blocking => {
                format!("; is receiving {}", migration.buckets.format_list(noun))
            }
        });
        format!(
            "owns {} at version {}{}",
            self.ownership.buckets.format_list(noun),
            self.ownership.version,
            migration_text.unwrap_or_default()
        )
    }

    /// Applies `update` to the metadata.
    pub fn apply_update(&mut self, update: MetadataUpdate) {
        match update {
            MetadataUpdate::EnterPhase(active) => {
                (self.active_migration, self.latest_migration) =
                    (Some(active), self.latest_migration.max(active.migration.number))
            }
            MetadataUpdate::SetOwnership(ownership) => {
                let moved = self.active_migration.map(|active| active.migration.buckets).unwrap_or_default();
                (self.ownership, self.orphans) = (ownership, self.orphans.union(moved.difference(ownership.buckets)));
                let coordinated = self.active_migration.filter(|active| active.phase == MigrationPhase::Coordinating);
                self.active_migration =
                    coordinated.map(|active| MigrationRecord { phase: MigrationPhase::Decided, ..active });
            }
            MetadataUpdate::EndMigration(number) => {
                self.active_migration.take_if(|active| active.migration.number == number);
                self.latest_migration = self.latest_migration.max(number);
            }
            MetadataUpdate::ClearOrphans => self.orphans = Buckets::default(),
        }
    }
}
