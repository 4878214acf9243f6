//! The parts of the output that only this program needs.

pub mod allocator;
pub mod early_stop;
pub mod errors;
pub mod notation;
