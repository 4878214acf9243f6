//! The subcommands, with one module for each.

pub mod analyze;
pub mod audit;
pub mod check;
pub mod completions;
#[cfg(feature = "record")]
pub mod conform;
pub mod fuzz;
pub mod merge;
pub mod mutations;
#[cfg(feature = "record")]
pub mod record;
pub mod run;
pub mod scenarios;
pub mod shard;
