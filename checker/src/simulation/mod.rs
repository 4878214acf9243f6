//! Runs stateright actors on a simulated clock, over a network with injectable faults.
//!
//! **The simulator has no random generator.** Latencies are fixed, a lossy or delayed link repeats a pattern, and an
//! actor's timer ranges and random choices consume its [pre-generated random values](SimulationConfig::random_values).
//! A run is therefore determined by its [`SimulationConfig`] and [`Action`]s, which users can read and edit.
//!
//! A message to an id beyond the last actor, such as [`OBSERVER`](crate::actors::OBSERVER), is an observer event. It
//! goes immediately to the [`InvariantMonitor`].
//!
//! Not modelled: handlers take no time, and links have no bandwidth limit.

mod action;
mod event_queue;
mod host;
mod network;
mod simulator;
mod traits;

pub use action::{Action, ActorSet, LinkState, Links, MAX_ACTORS};
pub use host::RANDOM_VALUE_RANGE;
pub use simulator::{SimulationConfig, Simulator};
pub use traits::{Clock, Failure, InvariantMonitor, RunError, Timed, to_owned_mut};

/// A time since the run began, or a length of time, in microseconds.
pub type Micros = u64;

/// One millisecond.
pub const MILLISECOND: Micros = 1_000;

/// One second.
pub const SECOND: Micros = 1_000_000;

/// The longest time or delay that a saved plan may have, which is one year. Sums of such times cannot overflow.
pub const MAX_TIME: Micros = 365 * 24 * 3600 * SECOND;

/// A sentinel time that is later than the end of any run.
pub const NEVER: Micros = Micros::MAX;

/// Converts `time` to seconds.
pub fn to_seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}
