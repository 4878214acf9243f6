//! The protocol logic of a sharded cluster: versioned routing, and migration of a range from a *donor* to a
//! *recipient*. It has no clock. A [search] explores its actions in every order, on single-node shards; a [timed
//! run](crate::simulation) performs them in sequence, on shards that are replica sets.
//!
//! 1. The donor records that it coordinates the migration, and the recipient records that it may be left with orphans.
//! 2. The recipient clones the range, and pulls the later changes and the retryable-write history.
//! 3. The donor blocks writes. The recipient fetches the remaining changes, and blocks reads and writes.
//! 4. The donor blocks reads too, and commits on the config server. Only that commit changes the owner.
//! 5. Each shard rereads its ownership and unblocks. The shard without the range deletes its copy later.
//!
//! A donor that has lost its in-memory migration state first has the range's version incremented, which *fences* any
//! commit that is still in flight, and then continues with step 5.
//!
//! | Module | Rules |
//! |---|---|
//! | `layout` | Keys, their buckets, and each shard's ownership |
//! | `config_server` | The routing table: commits and fences |
//! | `router` | The cached routing table, and request targeting |
//! | `placement_history` | Each range's owner at an earlier cluster time |
//! | `metadata` | A shard's durable metadata |
//! | `shard` | Version checks, critical sections, the orphan filter and range deletion |
//! | `donor`, `recipient` | The two sides of a migration |
//! | `balancer` | Which ranges to move |
//!
//! Any message may be lost, delayed or duplicated, so each message identifies its migration and may be resent.
//!
//! Not modelled: a clone in several batches, splits and merges outside a migration, several collections, updates that
//! change a shard key, and open cursors.

pub(crate) mod balancer;
mod layout;
mod protocol;
pub mod search;

pub use layout::{Buckets, InitialPlacement, Layout, MAX_BUCKETS, ShardOwnership};
pub(crate) use protocol::config_server::ConfigServer;
pub use protocol::event::ShardingWitness;
pub(crate) use protocol::event::{PreviousOwners, ShardingEvent};
pub(crate) use protocol::message::{Batch, Destination, Message};
pub(crate) use protocol::metadata::{MetadataUpdate, MigrationPhase, MigrationRecord, OplogOperation, ShardMetadata};
pub(crate) use protocol::migration::Migration;
pub(crate) use protocol::placement_history::PlacementHistory;
pub(crate) use protocol::router::Router;
pub(crate) use protocol::shard::{HandlerContext, ShardIo};
pub(crate) use protocol::shard::{MigrationProgress, ShardAction};
