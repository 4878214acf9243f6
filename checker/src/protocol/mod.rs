//! One interface to check, fuzz and replay a model or a system of actors, with readable traces.
//!
//! [`ActorProtocol`] wraps a [`System`](crate::actors::System), and [`ModelProtocol`] wraps any
//! [`stateright::Model`]. The module `cli` gives either a command line and test assertions.

mod actor_protocol;
mod actor_replay;
mod actor_steps;
mod model_protocol;
mod model_view;
mod plan_replay;
mod random_walk;
mod simulated_actor;
mod simulated_system;
mod trace_builder;
mod traits;

pub use actor_protocol::ActorProtocol;
pub use model_protocol::ModelProtocol;
pub use traits::{Counterexample, FuzzOutcome, FuzzRequest, Protocol, UnsupportedSetting};
