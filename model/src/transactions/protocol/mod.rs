//! The transaction protocol, which has no clock and no I/O.

pub(super) mod client;
mod coordinator;
pub(super) mod event;
pub(super) mod message;
pub(super) mod participant;
pub(super) mod router;
pub(super) mod table;
