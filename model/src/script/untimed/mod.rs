//! Runs scripts without a clock: those of the models that `check` searches.

pub(super) mod actor_steps;
pub(super) mod cycle;
pub(super) mod expectation;
pub(super) mod interpreter;
mod member_masks;
pub(super) mod raft_mongo;
pub(super) mod raft_reconfig;
pub(super) mod replica_set;
pub(super) mod sharding;
pub(super) mod step_description;
pub(super) mod transactions;
