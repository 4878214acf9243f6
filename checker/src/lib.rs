//! Exhaustive search and fuzzing for [stateright] models and actors.
//!
//! - [`protocol`] gives a model or a system of actors readable traces, scripts and fuzzing, and `cli` gives it a command
//!   line and test assertions. Most users need only those two.
//! - [`ModelSearch`] explores any [`stateright::Model`], and [`ActorModelSearch`] explores an `ActorModel` faster.
//! - [`actors::System`] explores any [`stateright::actor::Actor`], with interned states,
//!   memoised handlers, symmetry and a bounded number of delayed messages.
//! - [`liveness`] checks temporal properties of either, under fairness.
//! - [`stateright_engine`] checks the same properties with stateright's own checker and Explorer.
//! - [`simulation`] runs actors on a simulated clock, and [`fuzz`] does so under random faults.
//!
//! A search is breadth-first and parallel, and visits states in the order that one thread would.
//! Traces are therefore shortest, and an [`Outcome`] does not depend on the number of threads.
//! A search that a limit stops is [`Verdict::Unknown`], never a pass.
//!
//! A search checks a model's `always` and `sometimes` properties. It does not check stateright's `eventually`, which has
//! no fairness, so a model with one is unknown unless another property is violated.
//!
//! ```
//! use splitvote_checker::{ModelSearch, Options, Verdict};
//! use stateright::{Model, Property};
//!
//! struct Sums;
//! impl Model for Sums {
//!     type State = u32;
//!     type Action = u32;
//!     fn init_states(&self) -> Vec<u32> { vec![0] }
//!     fn actions(&self, _: &u32, actions: &mut Vec<u32>) { actions.extend([3, 5]) }
//!     fn next_state(&self, sum: &u32, addend: u32) -> Option<u32> { Some(sum + addend) }
//!     fn properties(&self) -> Vec<Property<Self>> {
//!         vec![Property::always("never-13", |_, sum| *sum != 13)]
//!     }
//! }
//!
//! let outcome = ModelSearch::new(&Sums).check(&Options::default());
//! let Verdict::Found(_, trace) = outcome.verdict else { panic!("13 is reachable") };
//! assert_eq!(trace.actions, [3, 5, 5]);
//! ```

mod actor_model_search;
pub mod actors;
mod checkpoint;
#[cfg(feature = "cli")]
pub mod cli;
pub mod fuzz;
mod limits;
pub mod liveness;
mod memory;
mod model_search;
mod network_kind;
mod observer_id;
mod options;
mod outcome;
mod panics;
mod prefetch;
mod property_set;
pub mod protocol;
mod search;
pub mod simulation;
pub mod stateright_engine;
pub mod trace;

pub use actor_model_search::{ActorModelSearch, ModelActor};
pub use checkpoint::{Checkpoint, CheckpointError};
pub use memory::{cap_to_address_space, configure_allocator, get_default_memory_limit};
pub use model_search::{ModelSearch, Representative};
pub use network_kind::NetworkKind;
pub use options::{Options, Progress};
pub use outcome::{Finding, Outcome, StopReason, Trace, Verdict, list_unexercised_properties};
pub use panics::PanicError;
#[cfg(feature = "histories")]
pub use splitvote_histories as histories;

/// Compiles the tutorial's program.
#[cfg(all(doctest, feature = "cli"))]
#[doc = include_str!("../../docs/own-protocol.md")]
struct Tutorial;
