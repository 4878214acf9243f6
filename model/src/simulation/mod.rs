//! Discrete-event simulation of a cluster: the [protocol logic](crate::replica_set) inside a timing policy, with
//! documents, drivers and clients.
//!
//! | Module | Responsibility |
//! |---|---|
//! | `cluster`, `data_centres`, `validation` | The configuration of a run, and its limits |
//! | `anomaly_class`, `workload_kind` | The anomaly that a run is checked for, and its kind of operations |
//! | `command`, `faults`, `message`, `event` | The inputs and outputs of actors |
//! | `node`, `node_state`, `dispatch` | The actor type, which is a member, a client, a router or the config server |
//! | `policy`, `document_store`, `list_store`, `member` | A `mongod`: its timing policy, its documents and its request handling |
//! | `server_selection`, [`driver`] | A client: server selection, monitoring and retries |
//! | `sharding` | The routers and the config server of a sharded cluster |
//! | `stats`, `witness`, `timeline` | The statistics, coverage and member snapshots of a run |
//! | `checkers` | The observer, its invariants, the history check, anomaly classification and recovery after healing |
//! | `workload` | Random operations and operator actions, and the cluster as a fuzz target |
//! | [`failover`] | Measurement of failover times |
//!
//! The history checker checks what clients observed. The oplog then determines which class of anomaly it found.
//!
//! Not modelled: flow control, the cost of CPU and cache, connection pools, and the drivers' streaming monitor.

mod anomaly_class;
mod checkers;
mod cluster;
mod command;
mod data_centres;
mod dispatch;
mod document_store;
pub mod driver;
mod event;
pub mod failover;
mod faults;
mod list_store;
mod member;
mod message;
mod node;
mod node_state;
mod policy;
mod server_selection;
mod sharding;
mod stats;
mod timeline;
mod validation;
mod witness;
mod workload;
mod workload_kind;

pub use crate::operation::{ClientCall, Error, OperationResult};
pub use anomaly_class::AnomalyClass;
pub(crate) use anomaly_class::{NO_DIRTY_READ, REPEATABLE_READS};
pub use checkers::class_check::collect_anomaly_kinds;
pub use checkers::coverage::CampaignCoverage;
pub(crate) use checkers::history_check::HISTORY_PROPERTIES;
pub use checkers::lost_appends::LostAppendChecker;
pub(crate) use checkers::observer::{Observer, System};
pub(crate) use checkers::recovery::RECOVERS;
pub(crate) use checkers::segments::SegmentedHistory;
pub use cluster::{Cluster, MAX_CLIENTS, MAX_DURATION};
pub use command::{ActorCommand, AdminCommand, Operation, OperationOptions, ReconfigCommand};
pub use data_centres::Traffic;
pub use document_store::MAX_KEYS;
pub(crate) use event::{Completion, ElectionReason, Event, StepDownReason};
pub use faults::FaultKind;
pub(crate) use member::Server;
pub(crate) use message::Msg;
pub(crate) use node::Node;
pub(crate) use node_state::NodeState;
pub use stats::RunStats;
pub use timeline::{MemberSnapshot, TimelineEntry, Timelines};
pub use witness::Witness;
pub use workload::fuzz_target::ClusterFuzzTarget;
pub use workload_kind::Workload;

pub(crate) use checkers::recovery::finish_run;
