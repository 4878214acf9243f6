//! Schedules when a shard's primary performs the actions of a migration. Its metadata and cloned documents are oplog
//! entries, so a new primary has those that were committed, and a rollback reverts the rest.
//!
//! The timeouts here are this project's own, and far shorter than MongoDB's, so that a one-minute run has many
//! migrations.

use crate::operation::List;
use crate::replica_set::{self, ClientRequest, OpTime, Term, WriteConcernOptions};
use crate::sharded_cluster::{
    Buckets, Destination, HandlerContext, Layout, Message, MigrationProgress, OplogOperation, ShardAction, ShardIo,
    ShardMetadata, ShardingEvent,
};
use crate::simulation::member::ServerContext;
use crate::simulation::message::ShardStats;
use crate::simulation::node::{Timer, set_timer};
use crate::simulation::sharding;
use crate::simulation::{Msg, Workload};
use crate::transactions::TransactionEntry;
use splitvote_checker::simulation::{MILLISECOND, Micros, SECOND};
use stateright::actor::Id;
use std::collections::VecDeque;
use strum::VariantArray;

/// The initial delay before a message is resent. It doubles up to five times.
const INITIAL_RETRY_DELAY: Micros = 20 * MILLISECOND;

/// The time that a donor waits for its recipient to request the last changes, and then to be ready. If a majority needs
/// a delayed member, the donor also waits for eight commit delays.
const RECIPIENT_TIMEOUT: Micros = 5 * SECOND;

/// The time that a donor waits for the response to its commit.
const COMMIT_TIMEOUT: Micros = 2 * SECOND;

/// The delay before a shard deletes its orphans, which models `orphanCleanupDelaySecs`.
const ORPHAN_CLEANUP_DELAY: Micros = SECOND;

/// A primary's in-memory migration state, which is lost when the member stops accepting writes.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Migrator {
    pub progress: MigrationProgress,
    /// The term in which the member accepts writes.
    term: Option<Term>,
    /// `(optime, destination, message)` of each message that waits for the entry at `optime` to commit.
    outbox: VecDeque<(OpTime, Destination, Message)>,
    /// `(migration_number, enabled_actions)` of the active migration.
    phase: Option<(u32, Vec<ShardAction>)>,
    phase_started_at: Micros,
    attempt_count: u32,
    is_deletion_scheduled: bool,
}

impl ShardIo for ServerContext<'_> {
    fn get_metadata(&self) -> ShardMetadata {
        self.server.get_metadata()
    }

    fn build_copy(&self, key: u32) -> OplogOperation {
        match self.cluster.workload {
            Workload::ListAppend => self.server.documents.lists.table.build_copy([key]).into(),
            _ => OplogOperation::from_copy(key, self.server.get_value(key)),
        }
    }

    fn build_deletion(&self, key: u32) -> OplogOperation {
        match self.cluster.workload {
            Workload::ListAppend => TransactionEntry::Copy([(key, List::new())].into()).into(),
            _ => OplogOperation::from_copy(key, None),
        }
    }

    fn has_uncommitted_writes(&self, buckets: Buckets) -> bool {
        let mut keys = self.server.transactions.state.iter_locked_keys(&self.server.documents.lists.table);
        keys.any(|key| buckets.contains(self.cluster.get_layout().get_bucket(key)))
    }

    fn list_keys(&self) -> impl Iterator<Item = u32> {
        self.server.iter_documents().map(|(key, _)| key)
    }

    fn list_retryable_writes(&self) -> impl Iterator<Item = (u8, u32)> {
        self.server.documents.list_retryable_writes()
    }

    fn write_entry(&mut self, effect: OplogOperation) {
        self.append_entry(effect, WriteConcernOptions::UNACKNOWLEDGED);
    }

    fn send_message(&mut self, destination: Destination, message: Message, wait_for_majority: bool) {
        if !wait_for_majority {
            let message = Msg::from_sharding(message, self.server.replica.get_cluster_time());
            return sharding::send_message(self.cluster, self.io.out, destination, message);
        }
        // A majority waiter also triggers an immediate journal flush.
        self.create_policy_context()
            .perform_action(replica_set::Action::Serve(ClientRequest::Unchanged(WriteConcernOptions::MAJORITY)));
        self.server.migrator.outbox.push_back((
            self.server.replica.member.oplog.get_last_optime(),
            destination,
            message,
        ));
    }

    fn emit_event(&mut self, event: ShardingEvent) {
        sharding::emit_event(self.io.out, event);
    }
}

impl ServerContext<'_> {
    /// Runs the sharding protocol's `handler`, if this member is the primary of a shard.
    pub(in crate::simulation) fn run_sharding_handler(&mut self, handler: impl FnOnce(&mut HandlerContext<Self>)) {
        if let Some(layout) = self.cluster.sharding.as_ref().filter(|_| self.server.can_accept_writes()) {
            let mut progress = std::mem::take(&mut self.server.migrator.progress);
            handler(&mut HandlerContext { layout, progress: &mut progress, io: self });
            self.server.migrator.progress = progress;
        }
    }

    pub(in crate::simulation) fn send_shard_stats(&mut self, to: Id) {
        if self.server.can_accept_writes() {
            let stats = ShardStats {
                metadata: self.server.get_metadata(),
                bucket_sizes: self.server.documents.get_bucket_sizes(),
            };
            self.io.out.send(to, Msg::StatsReply(Box::new(stats)));
        }
    }

    /// Starts any newly enabled migration action or range deletion. Returns whether this member is a writable primary.
    pub(in crate::simulation) fn update_migration(&mut self, layout: &Layout) -> bool {
        let term = self.server.can_accept_writes().then_some(self.server.get_member().term);
        if self.server.migrator.term != term {
            self.server.migrator = Migrator { term, ..Migrator::default() };
        }
        if term.is_none() {
            return false;
        }
        let (metadata, now, migrator) =
            (self.server.get_metadata(), self.server.replica.clock.steady, &mut self.server.migrator);
        let is_allowed = |&action: &ShardAction| {
            action != ShardAction::DeleteOrphans && migrator.progress.is_action_enabled(layout, &metadata, action)
        };
        let allowed = ShardAction::VARIANTS.iter().copied().filter(is_allowed);
        let is_same = |(number, known): &(u32, Vec<ShardAction>)| {
            metadata.active_migration.is_some_and(|record| record.migration.number == *number)
                && allowed.clone().eq(known.iter().copied())
        };
        if migrator.phase.as_ref().map_or(metadata.active_migration.is_some(), |phase| !is_same(phase)) {
            let phase = metadata.active_migration.map(|record| (record.migration.number, allowed.collect()));
            (migrator.phase, migrator.phase_started_at, migrator.attempt_count) = (phase, now, 0);
            self.on_migration_timer();
        }
        if !metadata.orphans.is_empty() && !std::mem::replace(&mut self.server.migrator.is_deletion_scheduled, true) {
            set_timer(self.io.out, Timer::RangeDeleter, ORPHAN_CLEANUP_DELAY);
        }
        true
    }

    /// Performs the migration's enabled actions that are due. A recipient waits one retry delay after its clone, as a
    /// real clone takes time, and catches up once.
    pub(in crate::simulation) fn on_migration_timer(&mut self) {
        let Migrator { phase: Some((_, allowed)), progress, outbox, phase_started_at, attempt_count, .. } =
            &self.server.migrator
        else {
            return;
        };
        let (waited, attempt_count) = (self.server.replica.clock.steady - phase_started_at, *attempt_count);
        let is_due = |action: &&ShardAction| match action {
            ShardAction::Abort => {
                waited.saturating_sub(8 * self.cluster.get_commit_delay())
                    >= if *progress == MigrationProgress::Committing { COMMIT_TIMEOUT } else { RECIPIENT_TIMEOUT }
            }
            _ if attempt_count > 0 && !outbox.is_empty() => false,
            ShardAction::CatchUp => attempt_count == 1,
            ShardAction::Drain => attempt_count > 1,
            _ => true,
        };
        for action in allowed.iter().filter(is_due).copied().collect::<Vec<_>>() {
            self.run_sharding_handler(|context| context.perform_action(action));
        }
        self.server.migrator.attempt_count += 1;
        set_timer(self.io.out, Timer::Migration, INITIAL_RETRY_DELAY << attempt_count.min(5));
    }

    pub(in crate::simulation) fn on_range_deleter_timer(&mut self) {
        self.server.migrator.is_deletion_scheduled = false;
        self.run_sharding_handler(|context| context.perform_action(ShardAction::DeleteOrphans));
    }

    /// Sends the messages whose entries are committed.
    pub(in crate::simulation) fn flush_outbox(&mut self) {
        let committed = self.server.get_member().commit_point;
        while let Some((_, to, message)) = self.server.migrator.outbox.pop_front_if(|(entry, ..)| *entry <= committed) {
            self.send_message(to, message, false);
        }
    }
}
