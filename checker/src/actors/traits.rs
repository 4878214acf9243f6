//! The traits that the actors and the observer of a search implement.

use stateright::actor::{Actor, Id};
use std::fmt::Debug;
use std::hash::Hash;

/// An actor whose types can be interned, ordered and shared among threads. A blanket implementation covers every such
/// actor.
pub trait Checkable:
    Actor<
        State: Eq + Send + Sync,
        Storage: Eq + Send + Sync,
        Timer: Ord + Send + Sync,
        Random: Send + Sync,
        Msg: Ord + Send + Sync,
    > + Send
    + Sync
{
}

impl<A> Checkable for A where
    A: Actor<
            State: Eq + Send + Sync,
            Storage: Eq + Send + Sync,
            Timer: Ord + Send + Sync,
            Random: Send + Sync,
            Msg: Ord + Send + Sync,
        > + Send
        + Sync
{
}

/// Stores the history variables that the properties need. It is part of every state, so it should store as little as
/// possible.
pub trait Observer<Msg>: Clone + Debug + Eq + Hash + Send + Sync {
    /// Updates the history variables with an `event` that the actor `from` sent.
    fn observe_event(&mut self, from: Id, event: &Msg);

    /// Checks the clients' history, if this observer records one, as `ClientHistory` does. A simulation calls this once,
    /// at the end of a run.
    fn check_history(&self) -> Option<HistoryCheck> {
        None
    }
}

/// The name of the invariant that an observer's history is valid.
pub const HISTORY_IS_VALID: &str = "history-is-valid";

/// The name of the witness that an observer's history has an observation that could have been invalid.
pub const HISTORY_HAS_EVIDENCE: &str = "history-has-evidence";

/// The result of [`Observer::check_history`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HistoryCheck {
    /// The history, as JSON lines.
    pub text: String,
    /// The explanation of the history's first anomaly, if it has one.
    pub anomaly: Option<String>,
    /// Whether some observation could have been invalid.
    pub has_evidence: bool,
    /// The limit that ended the check before its verdict.
    pub stop: Option<crate::StopReason>,
}

impl<Msg> Observer<Msg> for () {
    fn observe_event(&mut self, _: Id, _: &Msg) {}
}
