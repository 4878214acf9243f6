//! Runs workloads on a real MongoDB, and parses its logs.
//!
//! - [`logs`] reads elections, step-downs and rollbacks from `mongod`'s logs, and checks election safety.
//! - `Recording` runs a workload on a `LocalReplicaSet` or a local sharded cluster under faults, or on an existing deployment.
//! - `conformance` runs the same plans on the model and on the server.
//!
//! All but `logs` need Unix and the feature `driver`.

#[cfg(feature = "driver")]
pub mod conformance;
pub mod logs;

#[cfg(feature = "driver")]
mod runner;
#[cfg(feature = "driver")]
pub use runner::{
    ELECTION_TIMEOUT, FAULTS, LocalReplicaSet, MongodBinary, OPERATOR_ACTIONS, Recording, RecordingResult, Schedule,
    Target, UriError, WorkloadStats, read_cluster_logs, scale_timing,
};
