//! The events that actors emit for an observer, their descriptions, and the witnesses that they satisfy.

use crate::sharded_cluster::{Buckets, MAX_BUCKETS, Migration};
use splitvote_shard_keys::Shard;
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// An event of the sharding protocol. [`describe`](Self::describe) formats it for a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ShardingEvent {
    /// The config server requested a migration from a donor.
    Requested(Migration),
    /// The donor recorded the migration.
    Started(Migration),
    /// The recipient prepared to receive the range.
    Accepted(Migration),
    /// The recipient copied this many documents.
    Cloned(u32),
    /// The donor recorded a write for transfer to the recipient.
    WroteDuringClone,
    /// The recipient applied changes to this many documents.
    CaughtUp(u32),
    /// The donor entered its critical section for writes.
    BlockedWrites,
    /// The recipient applied the last changes, to this many documents.
    Drained(u32),
    /// The donor entered its critical section for reads.
    BlockedReads,
    /// The config server made the recipient the owner.
    Committed(Migration),
    /// The config server rejected the commit, because the range's version had changed.
    CommitRejected(Migration),
    /// The config server incremented the range's version, so that no commit can follow.
    Fenced(Migration),
    /// The donor aborted the migration.
    Aborted(Migration),
    /// The donor stopped waiting for the response to its commit.
    CommitTimedOut,
    /// A recovering donor learned that no commit in flight can succeed.
    Recovered,
    /// A shard left its critical section. The `bool` is true if the shard owns the range.
    Unblocked(Migration, bool),
    /// A shard finished its part in the migration.
    Finished(Migration),
    /// A shard deleted this many orphans in these buckets.
    Deleted(Buckets, u32),
    /// A router received StaleConfig from this shard.
    StaleConfig(Shard),
    /// A router received the routing table with this major version.
    Refreshed(u32),
    /// A router's request succeeded on a retry.
    Retried,
}

/// A behaviour that shows that migrations were exercised. No witness is a violation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ShardingWitness {
    /// A request that got StaleConfig succeeded on a retry.
    StaleConfigRetry,
    /// A donor aborted before its commit.
    Abort,
    /// A donor accepted a write to a range that it was migrating.
    WriteDuringClone,
    /// A donor that had lost its in-memory migration state fenced the migration.
    Recovery,
    /// A range returned to its previous owner.
    RangeMovesBack,
    /// The config server's table has changed, by a commit or a fence.
    TableChange,
    /// A migration commits after a write was acknowledged.
    MigrationAfterWrite,
    /// A shard recognises a retry of a write that it has already applied.
    RetryDeduplicated,
    /// A read by key is answered after a write was acknowledged.
    ServedRead,
    /// A scatter read ends after a migration has committed.
    ScatterReadAfterMigration,
}

/// The previous owner of each bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PreviousOwners(pub(crate) [Option<u8>; MAX_BUCKETS as usize]);

impl PreviousOwners {
    /// Updates the previous owners from `event`, and returns the witness that the event satisfies, if any.
    pub fn handle_event(&mut self, event: ShardingEvent) -> Option<ShardingWitness> {
        match event {
            ShardingEvent::Retried => Some(ShardingWitness::StaleConfigRetry),
            ShardingEvent::Aborted(_) => Some(ShardingWitness::Abort),
            ShardingEvent::WroteDuringClone => Some(ShardingWitness::WriteDuringClone),
            ShardingEvent::Recovered => Some(ShardingWitness::Recovery),
            ShardingEvent::Committed(Migration { buckets, shards: [donor, recipient], .. }) => {
                let former = buckets.iter().map(|bucket| self.0[usize::from(bucket)].replace(donor));
                (former.filter(|&former| former == Some(recipient)).count() > 0)
                    .then_some(ShardingWitness::RangeMovesBack)
            }
            _ => None,
        }
    }
}

impl ShardingEvent {
    /// Describes the event as a phrase that follows the actor's name in a trace, with `noun` as the name of a bucket.
    pub fn describe(self, noun: &str) -> String {
        let format_count = |count: u32| format!("{count} document{}", if count == 1 { "" } else { "s" });
        let format_range = |migration: Migration| migration.buckets.format_list(noun);
        let format_move =
            |migration: Migration| format!("{} to {}", format_range(migration), migration.get_recipient());
        match self {
            ShardingEvent::Requested(migration) => {
                format!("asks {} to move {}", migration.get_donor(), format_move(migration))
            }
            ShardingEvent::Started(migration) => format!("records that it is moving {}", format_move(migration)),
            ShardingEvent::Accepted(migration) => format!("prepares to receive {}", format_range(migration)),
            ShardingEvent::Cloned(count) => format!("clones {}", format_count(count)),
            ShardingEvent::WroteDuringClone => "records the change for the recipient".into(),
            ShardingEvent::CaughtUp(count) => format!("catches up on {}", format_count(count)),
            ShardingEvent::BlockedWrites => "enters the critical section for writes".into(),
            ShardingEvent::Drained(0) => "finds no more changes, and blocks requests".into(),
            ShardingEvent::Drained(count) => {
                format!("applies the last changes to {}, and blocks requests", format_count(count))
            }
            ShardingEvent::BlockedReads => "enters the critical section for reads".into(),
            ShardingEvent::Committed(migration) => format!("commits the move of {}", format_move(migration)),
            ShardingEvent::CommitRejected(migration) => {
                format!("rejects the commit, as {} changed version", format_range(migration))
            }
            ShardingEvent::Fenced(migration) => {
                format!("increments the version of {}, so no commit can follow", format_range(migration))
            }
            ShardingEvent::Aborted(migration) => format!("aborts the move of {}", format_range(migration)),
            ShardingEvent::CommitTimedOut => "times out waiting for the response to its commit".into(),
            ShardingEvent::Recovered => "learns that no commit is in flight".into(),
            ShardingEvent::Unblocked(migration, true) => {
                format!("unblocks as the owner of {}", format_range(migration))
            }
            ShardingEvent::Unblocked(migration, false) => format!("unblocks without {}", format_range(migration)),
            ShardingEvent::Finished(migration) => format!("finishes the move of {}", format_range(migration)),
            ShardingEvent::Deleted(buckets, count) => {
                format!("deletes its orphans of {}: {}", buckets.format_list(noun), format_count(count))
            }
            ShardingEvent::StaleConfig(shard) => format!("gets StaleConfig from {shard}"),
            ShardingEvent::Refreshed(major) => format!("now has the table of version {major}"),
            ShardingEvent::Retried => "gets its response on a retry".into(),
        }
    }
}
