//! The views of each command's result.
//!
//! A library decides the verdict and returns it as data. `check`, `fuzz` and `run` add the models' own fields to the checker's
//! `CommandReport`. Each other command has one serializable result type, which implements `View`: serde gives its JSON, and the
//! trait gives its text and its HTML.

pub mod analysis;
pub mod audit;
pub mod bounds;
pub mod check;
#[cfg(feature = "record")]
pub mod conformance;
pub mod fuzz;
pub mod history;
pub(super) mod html;
pub mod junit;
mod log_time;
pub mod logs;
pub mod model_summary;
pub mod mutation;
#[cfg(feature = "record")]
pub mod recording;
pub mod run;
mod selection;
pub mod shard;
mod timed_trace;
pub mod trace;
mod trace_view;
