//! Readable traces and saved scripts of any model, built from `Debug` text alone.
//!
//! A [`Script`] names each step by its input, and has no states. It therefore replays after changes to the code that
//! do not affect those inputs. Replaying it gives a [`TraceReport`].

mod debug_text;
mod field_change;
mod report;
mod script;

pub use field_change::FieldChange;
pub(crate) use field_change::list_field_changes;
pub use report::{Divergence, TraceMessage, TraceReport, TraceStep, Violation};
pub use script::{NoCommand, Script, ScriptError};
pub(crate) use script::{StepName, find_step};
