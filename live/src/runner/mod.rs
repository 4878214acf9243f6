//! Runs plans on real servers.
//!
//! Plans have the fuzzer's type: their commands are the clients' operations, and their faults are the simulator's
//! actions. So the model can run any plan that the server runs.
//!
//! | Module | Purpose |
//! |---|---|
//! | `mongod` | One server process |
//! | `proxy` | The network links between members and clients |
//! | `local_replica_set` | A replica set of local processes, and fault injection |
//! | `local_cluster` | One such replica set, or several as the shards of a cluster with routers |
//! | `temp_database` | A temporary database on an existing deployment |
//! | `schedule`, `operator_actions` | Generating operations and faults from a seed |
//! | `options` | The driver's options |
//! | `session` | Executing one operation through the driver |
//! | `outcome` | Classifying an operation's result |
//! | `history_writer`, `stats` | The history file and its counters |
//! | `recording` | A whole run: the workload, the faults and the final reads |
//! | `verdict` | The verdict of a run, and what it did not exercise |

mod history_writer;
mod local_cluster;
mod local_replica_set;
mod mongod;
mod operator_actions;
mod options;
mod outcome;
mod proxy;
mod recording;
pub(crate) mod schedule;
mod session;
mod stats;
mod temp_database;
mod verdict;

pub use local_cluster::read_cluster_logs;
pub use local_replica_set::LocalReplicaSet;
pub use mongod::MongodBinary;
pub use options::UriError;
pub use recording::{Recording, RecordingResult, Target};
pub use schedule::{ELECTION_TIMEOUT, FAULTS, OPERATOR_ACTIONS, Schedule, scale_timing};
pub use stats::WorkloadStats;

use std::time::Duration;

/// The interval between two polls of a server.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The timeout for a server to start, or for a healed replica set to serve requests.
pub(crate) const READY_TIMEOUT: Duration = Duration::from_secs(90);

/// The timeout for each step of creating or dropping a database.
const SETUP_STEP_TIMEOUT: Duration = Duration::from_secs(30);
