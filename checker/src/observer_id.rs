//! The destination of observer events, which searches and simulations share.

use stateright::actor::Id;
use std::sync::LazyLock;

/// The id to which an actor sends observer events.
pub static OBSERVER: LazyLock<Id> = LazyLock::new(|| Id::from(u32::MAX as usize));
