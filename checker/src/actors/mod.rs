//! Exhaustive search of message-passing actors.
//!
//! **A step is one action and the messages that it causes.** An action is a timer firing, a random choice, a crash, or
//! the sending of one message that `on_start` queued. Each message is then delivered, lost, or held for a later step,
//! and at most [`System::delayed`] are held at once. That is not full asynchrony, so a result should always be quoted
//! with that bound.
//!
//! A message to an id beyond the last actor, such as [`OBSERVER`], is an *observer event*. It is never lost or held:
//! it goes immediately to the [`Observer`], which stores the history variables that the properties need.
//!
//! The semantics are implemented twice. [`SystemState`] runs handlers on plain values, and is what traces, scripts and
//! the tests' oracles use. The search runs on interned components with memoised handlers, and every trace that it
//! finds is replayed on a `SystemState`.

mod actor_state;
mod check;
#[cfg(feature = "histories")]
mod client_history;
mod component;
mod handlers;
mod interner;
mod lazy_action;
mod links;
mod liveness_graph;
mod memo;
mod packed;
mod pair_table;
mod single_delay_search;
mod stepper;
mod symmetry;
mod system;
mod system_state;
mod traits;
mod unpacked;

pub use crate::observer_id::OBSERVER;
pub use actor_state::Input;
#[cfg(feature = "histories")]
pub use client_history::{ClientEvent, ClientHistory};
pub use liveness_graph::FAULTS;
pub(crate) use system::Condition;
pub use system::{MAX_SLOTS, System};
pub use system_state::{HandlerOutput, Start, Step, SystemState};
pub use traits::{Checkable, HISTORY_HAS_EVIDENCE, HISTORY_IS_VALID, HistoryCheck, Observer};
