//! Shard keys and their ranges, as MongoDB 8.0 treats them.
//!
//! | Module | Purpose |
//! |---|---|
//! | `error` | The error type of every parser |
//! | [`documents`] | Parsing BSON, Extended JSON and mongosh output |
//! | `key`, `number` | Order-preserving byte encoding of BSON values |
//! | `hash` | The hash of a hashed field |
//! | `pattern` | The fields of a shard key |
//! | `routing_table` | Ranges with their shards and versions: splits, merges, moves |
//! | `zones` | Ranges that are assigned to certain shards |
//! | `chunks` | Parsing a cluster's `config.chunks` |
//! | [`target`] | Which shards a filter is routed to |
//! | `key_statistics` | Document counts by key value, in one pass |
//! | `distribution` | The cumulative distribution of documents, and split points |
//! | [`balancer`] | Moving ranges until the collection is balanced |
//! | [`key_comparison`] | Comparing candidate keys |
//! | [`sample_data`] | Sample data |
//!
//! Not modelled: collations, automatic merging of ranges, resharding and refining a key.

pub mod balancer;
mod chunks;
mod distribution;
pub mod documents;
mod error;
mod hash;
mod key;
pub mod key_comparison;
mod key_statistics;
mod number;
mod pattern;
mod routing_table;
pub mod sample_data;
pub mod target;
mod zones;

pub use chunks::read_chunks;
pub use error::{Error, ErrorKind, SourceLocation};
pub use hash::hash_value;
pub use key::Key;
pub use key_statistics::{Characteristics, CollectionStatistics, KeyStatistics, Monotonicity};
pub use pattern::{KeyField, KeyPattern};
pub use routing_table::{DEFAULT_RANGE_BYTES, MAX_SHARDS, Range, RoutingTable, RoutingTableError, Shard, Version};
pub use zones::{Zone, Zones};
