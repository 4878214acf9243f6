//! The configuration of a simulated replica set or sharded cluster, and of its clients.
//!
//! Actor ids are assigned to each replica set's members, then to any config server and routers, then to the clients.

use super::server_selection::{HEARTBEAT_FREQUENCY, LOCAL_THRESHOLD, ReadPreference};
use super::{AnomalyClass, FaultKind, OperationOptions, Workload};
use crate::config::topology::{MemberKind, MemberName, Topology};
use crate::config::{DataCentres, MemberOptions, Timing};
use crate::replica_set::{Extension, Index, Protocol, ReadConcern, Settings};
use crate::sharded_cluster::{InitialPlacement, Layout, MAX_BUCKETS};
use splitvote_checker::fuzz::rotate_server_id;
use splitvote_checker::simulation::{Micros, SECOND};
use splitvote_histories::Consistency;
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use std::fmt;
use std::ops::Range;

/// The maximum number of clients.
pub const MAX_CLIENTS: usize = 64;

/// The maximum duration of a run, and of any one timeout or delay: one day.
pub const MAX_DURATION: Micros = 24 * 3600 * SECOND;

/// The configuration of a timed run, except for its faults and operations.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    /// The protocol settings. Their read and write concerns are the clients' defaults.
    pub settings: Settings,
    /// The config of each member.
    pub member_options: Vec<MemberOptions>,
    /// The timeouts in the replica set config's `settings`.
    pub timing: Timing,
    /// The latencies between the members' data centres.
    pub data_centres: DataCentres,
    /// The sharding layout, if the cluster is sharded. Each shard is a replica set with these settings.
    pub sharding: Option<Layout>,
    /// The number of entries that each oplog keeps. With `None`, it keeps those that some member may still need.
    pub oplog_size: Option<Index>,
    /// The number of clients.
    pub clients: usize,
    /// The clients' read preference.
    pub read_preference: ReadPreference,
    /// The clients' `wtimeout`.
    pub write_timeout: Option<Micros>,
    /// Whether the clients retry an operation once.
    pub retries: bool,
    /// The clients' `heartbeatFrequencyMS`.
    pub heartbeat_frequency: Micros,
    /// The clients' `localThresholdMS`.
    pub local_threshold: Micros,
    /// The clients' workload.
    pub workload: Workload,
    /// The isolation level that a history of transactions is checked against.
    pub isolation_level: Consistency,
    /// Whether a new primary holds majority reads until an entry of its term is committed, as MongoDB does from 8.1.
    pub holds_majority_reads: bool,
    /// If set, a run is checked only for this class of anomaly.
    pub only_anomaly: Option<AnomalyClass>,
}

impl Cluster {
    /// Creates a cluster with `settings`, MongoDB's defaults and five clients of the register workload.
    pub fn new(settings: Settings) -> Self {
        Cluster {
            member_options: settings.topology.kinds().iter().map(|&kind| MemberOptions::from_kind(kind)).collect(),
            settings: Settings { has_apply_lag: true, ..settings },
            timing: Timing::default(),
            data_centres: DataCentres::default(),
            sharding: None,
            oplog_size: None,
            clients: 5,
            read_preference: ReadPreference::default(),
            write_timeout: None,
            retries: true,
            heartbeat_frequency: HEARTBEAT_FREQUENCY,
            local_threshold: LOCAL_THRESHOLD,
            workload: Workload::Register,
            isolation_level: Consistency::SnapshotIsolation,
            holds_majority_reads: false,
            only_anomaly: None,
        }
    }

    /// Sets the clients' `workload`. A transaction cannot be linearizable, so that default becomes `snapshot`.
    pub fn with_workload(mut self, workload: Workload) -> Self {
        if (workload, self.settings.read_concern) == (Workload::ListAppend, ReadConcern::Linearizable) {
            self.settings.read_concern = ReadConcern::Snapshot;
        }
        Cluster { workload, ..self }
    }

    /// Converts the cluster to a sharded cluster with `shards` copies of its replica set as shards, and `routers`
    /// routers.
    pub fn with_sharding(self, shards: usize, routers: usize) -> Self {
        let mutations = self.settings.mutations.clone();
        Cluster {
            sharding: Some(Layout {
                shards,
                routers,
                buckets: MAX_BUCKETS,
                start: InitialPlacement::SingleShard,
                mutations,
            }),
            ..self
        }
    }

    /// Enables the extensions that the operator actions among `faults` and the oplog size need. For reconfigs, it also
    /// adds a spare host if there is none, so that a reconfig can add a member that has no data.
    pub fn with_extensions_for(mut self, faults: &[FaultKind]) -> Self {
        let settings = &mut self.settings;
        settings.extensions.extend(faults.iter().filter_map(|kind| kind.get_extension()));
        settings.extensions.extend(self.oplog_size.map(|_| Extension::OplogWindow));
        settings.has_default_write_concern |= settings.can_reconfig();
        let kinds = settings.topology.kinds();
        if faults.contains(&FaultKind::Reconfig)
            && !kinds.contains(&MemberKind::Removed)
            && let Ok(topology) = Topology::new([kinds, &[MemberKind::Removed]].concat())
        {
            settings.topology = topology;
            self.member_options.push(MemberOptions::from_kind(MemberKind::Removed));
        }
        self
    }

    /// Returns the sharding layout. Panics if the cluster is not sharded.
    pub(crate) fn get_layout(&self) -> &Layout {
        self.sharding.as_ref().expect("only a sharded cluster has routers and a config server")
    }

    /// Returns the number of members in each replica set.
    pub fn count_members(&self) -> usize {
        self.member_options.len()
    }

    /// Returns the number of replica sets.
    pub fn count_replica_sets(&self) -> usize {
        self.sharding.as_ref().map_or(1, |layout| layout.shards)
    }

    /// Returns the actor ids of the members of the replica set with index `replica_set`.
    pub fn get_member_ids(&self, replica_set: usize) -> Range<usize> {
        replica_set * self.count_members()..(replica_set + 1) * self.count_members()
    }

    /// Returns the index of the replica set that contains `member`.
    pub fn get_replica_set_index(&self, member: Id) -> usize {
        usize::from(member) / self.count_members()
    }

    /// Returns the index of `member` within its replica set, which is its id in the settings and for its peers.
    pub fn get_member_index(&self, member: Id) -> Id {
        (usize::from(member) % self.count_members()).into()
    }

    /// Returns the actor id of the member at `index` in the replica set of `member`.
    pub fn get_peer_id(&self, member: Id, index: Id) -> Id {
        (self.get_member_ids(self.get_replica_set_index(member)).start + usize::from(index)).into()
    }

    /// Rotates the replica sets and their members so that the first member becomes `pivot`, and returns the new id of
    /// `actor`. An actor that is not a member keeps its id.
    pub fn rotate_member_id(&self, actor: Id, pivot: usize) -> Id {
        let members = self.count_members();
        if usize::from(actor) >= self.count_mongods() {
            return actor;
        }
        let replica_set =
            rotate_server_id(self.get_replica_set_index(actor).into(), pivot / members, self.count_replica_sets());
        (usize::from(replica_set) * members
            + usize::from(rotate_server_id(self.get_member_index(actor), pivot, members)))
        .into()
    }

    /// Returns the total number of members in all replica sets.
    pub fn count_mongods(&self) -> usize {
        self.count_replica_sets() * self.count_members()
    }

    /// Returns the config server's actor id in a sharded cluster.
    pub fn get_config_server_id(&self) -> Id {
        self.count_mongods().into()
    }

    /// Returns the routers' actor ids.
    pub fn get_router_ids(&self) -> Range<usize> {
        self.count_mongods() + 1..self.get_first_client_id()
    }

    /// Returns the first client's actor id.
    pub fn get_first_client_id(&self) -> usize {
        self.count_mongods() + self.sharding.as_ref().map_or(0, |layout| 1 + layout.routers)
    }

    /// Returns the number of actors.
    pub fn count_actors(&self) -> usize {
        self.get_first_client_id() + self.clients
    }

    /// Returns the options of `member`.
    pub fn get_member_options(&self, member: Id) -> &MemberOptions {
        &self.member_options[usize::from(member)]
    }

    /// Returns whether drivers can discover `member`.
    pub fn is_visible(&self, member: Id) -> bool {
        self.settings.topology.get_kind(member) != MemberKind::Arbiter && !self.get_member_options(member).hidden
    }

    /// Returns the display name of `actor`: `n1` is the first member, and `c1` the first client. A sharded cluster has
    /// `s1n1`, `cfg` and `r1`.
    pub fn format_actor_name(&self, actor: Id) -> impl fmt::Display {
        fmt::from_fn(move |f| match usize::from(actor) {
            id if id >= self.get_first_client_id() => write!(f, "c{}", id - self.get_first_client_id() + 1),
            _ if self.sharding.is_none() => write!(f, "{}", MemberName(actor)),
            id if id < self.count_mongods() => {
                write!(f, "{}{}", Shard(self.get_replica_set_index(actor)), MemberName(self.get_member_index(actor)))
            }
            id if id == self.count_mongods() => f.write_str("cfg"),
            id => write!(f, "r{}", id - self.count_mongods()),
        })
    }

    /// Builds the default options of an operation.
    pub fn build_default_options(&self) -> OperationOptions {
        OperationOptions {
            concern: self.settings.get_write_concern_options(),
            write_timeout: self.write_timeout,
            read_concern: self.settings.read_concern,
            read_preference: self.read_preference.clone(),
            retries: self.retries,
            direct_member: None,
        }
    }

    /// Returns whether the cluster's protocol has terms, and so guarantees the invariants.
    pub fn has_terms(&self) -> bool {
        self.settings.protocol.has_terms()
    }

    /// Returns whether the cluster's protocol has elections and majority commits.
    pub fn has_votes(&self) -> bool {
        self.settings.protocol != Protocol::PrimaryBackup
    }
}
