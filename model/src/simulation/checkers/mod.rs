//! Checks a simulated run: its invariants, its history, and its recovery after healing.

pub(super) mod anomalies;
pub(super) mod class_check;
pub(super) mod coverage;
pub(super) mod history_check;
pub(super) mod invariant_checker;
pub(super) mod lost_appends;
pub(super) mod observer;
pub(super) mod recovery;
mod segment_check;
pub(super) mod segments;
mod sharding_convergence;
pub(super) mod write_log;
