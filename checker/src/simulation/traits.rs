//! The traits that simulated actors and invariant monitors implement.

use super::{MILLISECOND, Micros, SECOND};
use crate::StopReason;
use stateright::actor::{Actor, Id, Out};
use std::borrow::Cow;
use std::ops::Range;

/// The methods that a timed simulation needs in addition to stateright's [`Actor`]. Every method has a default, so
/// `impl Timed for MyActor {}` is enough.
#[allow(unused_variables, reason = "the defaults do nothing")]
pub trait Timed: Actor {
    /// The range of the delay of a timer that is set with stateright's `model_timeout()`, which is zero, and of a random
    /// choice. With no delay, every timer would fire before the first fault.
    const MODEL_TIMEOUT: Range<Micros> = 100 * MILLISECOND..SECOND;

    /// Passes the host's `clock` readings to the actor, before each handler except the first `on_start`.
    fn update_clock(&self, state: &mut Self::State, clock: Clock) {}

    /// Returns the name by which a fault's trigger can refer to the observer event `event`, if it has one.
    fn get_trigger_name(event: &Self::Msg) -> Option<&'static str> {
        None
    }

    /// Returns the time that a message from this actor, `id`, to `peer` takes beyond the two actors' own latencies.
    fn get_link_latency(&self, id: Id, peer: Id) -> Micros {
        0
    }

    /// Handles a closed or refused connection to `peer`.
    fn on_closed(&self, id: Id, state: &mut Self::State, peer: Id, out: &mut Out<Self>) {}

    /// Clears the volatile part of `state`. Together with [`on_restart`](Self::on_restart), this lets an actor keep a
    /// long log in its state instead of saving a copy at each change.
    fn on_crash(&self, state: &mut Self::State) {}

    /// Restarts the actor after a crash, from its `saved` storage.
    fn on_restart(&self, id: Id, state: &mut Self::State, saved: &Option<Self::Storage>, out: &mut Out<Self>) {
        *state = self.on_start(id, saved, out);
    }
}

/// One actor's clock readings. Both advance at the rate of its host's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Clock {
    /// The monotonic time, which timers use.
    pub steady: Micros,
    /// The wall-clock time in microseconds, which may jump forward or backward.
    pub wall: i64,
}

/// Checks invariants after every step of a run, and ends the run if one fails.
#[allow(unused_variables, reason = "the defaults do nothing")]
pub trait InvariantMonitor<A: Actor> {
    /// Handles an observer `event` from the actor `from`, after the handler that sent it has returned.
    fn on_event(&mut self, now: Micros, states: &[Cow<A::State>], from: Id, event: A::Msg) -> Result<(), Failure> {
        Ok(())
    }

    /// Checks `states` after a handler of `actor` has returned and its observer events have been handled.
    fn check_step(&mut self, now: Micros, states: &[Cow<A::State>], actor: Id) -> Result<(), Failure> {
        Ok(())
    }
}

/// A property that did not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The property's name, or `panic`.
    pub property: &'static str,
    /// A description of the violation.
    pub explanation: String,
}

/// The violation or limit that ended a run early.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunError {
    /// A property was violated, or a handler panicked.
    Failed(Failure),
    /// A limit stopped the run.
    Stopped(StopReason),
}

impl From<Failure> for RunError {
    fn from(failure: Failure) -> Self {
        RunError::Failed(failure)
    }
}

/// Works like [`Cow::to_mut`], but is inlined and has no cost if `state` is owned, as it always is in a simulation.
#[inline(always)]
pub fn to_owned_mut<'s, T: Clone>(state: &'s mut Cow<T>) -> &'s mut T {
    match state {
        Cow::Owned(state) => state,
        borrowed => borrowed.to_mut(),
    }
}

/// A monitor that checks nothing.
impl<A: Actor> InvariantMonitor<A> for () {}
