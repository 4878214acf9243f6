//! MongoDB's replication protocol as [stateright] actors, with the properties to check on it.
//!
//! - [`config`] describes the members and their clients, and [`mutation`] lists the rules that can be disabled.
//! - [`liveness`] names the properties of infinite behaviours.
//! - [`replica_set`] is the replication protocol: each member's state and handlers.
//! - [`sharded_cluster`] is the routing and migration protocol, and [`operation`] has its clients' operations.
//! - [`transactions`] is the protocol of multi-document transactions, on one replica set or across shards.
//! - [`specs`] has MongoDB's own, coarser abstractions, whose state counts test the search.
//! - [`simulation`] runs the protocols with time, documents and clients.
//! - [`script`] parses, formats, runs and describes sequences of steps.
//! - [`check`] searches a model exhaustively, and [`campaign`] simulates it under random faults.
//! - [`audit`] uses searches and campaigns to find the anomalies that an operator's settings allow.

pub mod audit;
pub mod campaign;
pub mod check;
pub mod config;
pub mod liveness;
pub mod mutation;
pub mod operation;
pub mod replica_set;
pub mod script;
pub mod sharded_cluster;
pub mod simulation;
pub mod specs;
pub mod transactions;

pub use check::Engine;
