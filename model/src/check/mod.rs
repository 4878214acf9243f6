//! Exhaustive checks: runs searches of a model, and converts a counterexample to a script.
//!
//! A [`Question`] is one search of a replica set. A [`Check`] is a sequence of searches of any model, with one verdict.

mod bounds;
mod engine;
mod liveness;
mod raft_mongo;
mod raft_reconfig;
mod replica_set;
mod sequence;
mod sharding;
mod transactions;

pub use crate::replica_set::properties::{Member, Property, Witness};
pub use bounds::SearchBounds;
pub use engine::Engine;
pub use replica_set::default_bounds::{build_default_searches, get_default_time_limit, has_full_default_bounds};
pub use replica_set::question::{Bounds, DEFAULT_CONFIG_VERSIONS, MAX_TERMS_OR_ENTRIES, Question, defer_preconditions};
pub use sequence::{Check, CheckRequest, SearchResult};
