//! The replication protocol, which has no clock and no I/O.

pub(super) mod clients;
pub(super) mod commit;
pub(super) mod config;
pub(super) mod election;
pub(super) mod handler;
pub(super) mod initial_sync;
pub(super) mod initial_sync_state;
pub(super) mod member;
pub(super) mod message;
pub(super) mod oplog;
pub(super) mod position;
pub(super) mod pull;
pub(super) mod reconfig;
pub(super) mod reconfig_request;
pub(super) mod reduction;
pub(super) mod storage;
