//! Generates the operations and faults of a simulated run.

pub(super) mod fuzz_target;
mod generator;
mod operator_actions;
