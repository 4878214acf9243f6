//! The routing and migration protocol, which has no clock and no I/O.

pub(super) mod config_server;
pub(super) mod donor;
pub(super) mod event;
pub(super) mod message;
pub(super) mod metadata;
pub(super) mod migration;
pub(super) mod placement_history;
pub(super) mod recipient;
pub(super) mod router;
pub(super) mod shard;
