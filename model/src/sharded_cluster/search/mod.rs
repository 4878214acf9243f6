//! Exhaustive checks of a sharded cluster in which each shard is a single node.
//!
//! Each key is its own bucket, and starts with a document whose value is 0. Any actor may crash at any time and
//! restart from its durable state, and any message may be lost.

mod actors;
pub(crate) mod liveness;
mod observer;
mod properties;
mod symmetry;

pub use actors::{Msg, Node, NodeAction, ObserverEvent, RouterWithClient, SingleNodeShard, State};
pub use observer::ObserverState;
pub use properties::Property;

use super::{InitialPlacement, Layout, MAX_BUCKETS, ShardAction, ShardingWitness};
use crate::config::SettingError;
use crate::mutation::{Mutation, MutationModel};
use splitvote_checker::actors::{MAX_SLOTS, System};
use stateright::actor::Id;
use std::collections::BTreeSet;
use std::sync::Arc;
use strum::VariantArray;

/// The shards, the config server and the routers, in that order, and their observer.
pub type Cluster = System<Node, ObserverState>;

/// `(shards, keys, routers, migrations, writes, delayed_messages, initial_placement)` of one search.
type BoundsRow = (usize, u8, usize, u32, u32, usize, InitialPlacement);

/// The default searches for liveness. They are smaller than those for safety, as they have no symmetry reduction.
const DEFAULT_LIVENESS_BOUNDS: [BoundsRow; 4] = [
    (2, 2, 2, 1, 1, 0, InitialPlacement::SingleShard),
    (2, 2, 1, 2, 1, 0, InitialPlacement::RoundRobin),
    (2, 1, 1, 3, 1, 0, InitialPlacement::SingleShard),
    (3, 1, 1, 3, 0, 0, InitialPlacement::SingleShard),
];

/// The default searches. Those with a delayed message come last, since building their traces takes a second, slower
/// search.
const DEFAULT_BOUNDS: [BoundsRow; 8] = [
    (2, 2, 2, 1, 1, 0, InitialPlacement::SingleShard),
    (2, 2, 2, 1, 2, 0, InitialPlacement::RoundRobin),
    (3, 1, 1, 3, 2, 0, InitialPlacement::SingleShard),
    (3, 2, 2, 2, 1, 0, InitialPlacement::SingleShard),
    (3, 2, 1, 2, 1, 0, InitialPlacement::RoundRobin),
    (2, 1, 1, 2, 2, 1, InitialPlacement::SingleShard),
    (2, 2, 2, 1, 2, 1, InitialPlacement::SingleShard),
    (2, 2, 1, 2, 1, 1, InitialPlacement::SingleShard),
];

/// The bounds of a search's state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The maximum number of requested migrations, whether they commit or not.
    pub migrations: u32,
    /// The maximum number of inserts, updates and deletes. They are assigned to the routers round-robin.
    pub writes: u32,
    /// The maximum number of messages that are delayed at once.
    pub delayed: usize,
}

/// One search of a sharded cluster.
#[derive(Clone, Debug)]
pub struct Question {
    /// The cluster's layout.
    pub layout: Layout,
    /// The bounds of the state space.
    pub bounds: Bounds,
    /// The properties to check.
    pub properties: Vec<Property>,
    /// Whether symmetry reduction treats shards as interchangeable.
    pub symmetry: bool,
}

/// Builds the searches to run in order when no bounds are given. Their bounds do not depend on `mutations`.
pub fn build_default_searches(mutations: &BTreeSet<Mutation>) -> Vec<Question> {
    build_searches(&DEFAULT_BOUNDS, mutations)
}

fn build_searches(rows: &[BoundsRow], mutations: &BTreeSet<Mutation>) -> Vec<Question> {
    let searches = rows.iter().map(|&(shards, buckets, routers, migrations, writes, delayed, start)| {
        let layout = Layout { shards, routers, buckets, start, mutations: mutations.clone() };
        Question::new(layout, Bounds { migrations, writes, delayed })
    });
    searches.collect()
}

/// Builds the searches for liveness to run in order when no bounds are given.
pub fn build_default_liveness_searches(mutations: &BTreeSet<Mutation>) -> Vec<Question> {
    build_searches(&DEFAULT_LIVENESS_BOUNDS, mutations)
}

impl Layout {
    /// Rejects a layout that a search with `delayed` delayed messages does not support.
    pub fn validate_untimed(&self, delayed: usize) -> Result<(), SettingError> {
        let Layout { shards, routers, buckets, .. } = *self;
        let unsupported_mutation =
            self.mutations.iter().find(|mutation| !mutation.is_checkable_in(MutationModel::Sharding));
        let (setting, reason) = if let Some(mutation) = unsupported_mutation {
            ("mutate", format!("{mutation} needs shards that are replica sets; use fuzz sharding"))
        } else if shards < 2 {
            ("shards", format!("must be at least 2, got {shards}"))
        } else if routers < 1 {
            ("routers", format!("must be at least 1, got {routers}"))
        } else if !(1..=MAX_BUCKETS).contains(&buckets) {
            ("keys", format!("must be between 1 and {MAX_BUCKETS}, got {buckets}"))
        } else if shards.saturating_add(routers).saturating_add(delayed) >= MAX_SLOTS {
            let max_count = MAX_SLOTS - 1;
            (
                "shards",
                format!(
                    "plus routers and delayed messages must be at most {max_count}, got {shards}, {routers} and {delayed}"
                ),
            )
        } else {
            return Ok(());
        };
        Err(SettingError::new(setting, reason))
    }

    /// Returns the config server's actor id in a check.
    pub fn get_config_server_id(&self) -> Id {
        self.shards.into()
    }

    /// Returns the display name of `actor` in a check: `s1`, `cfg` or `r1`.
    pub fn format_actor_name(&self, actor: Id) -> String {
        match usize::from(actor).checked_sub(self.shards) {
            None => splitvote_shard_keys::Shard(actor.into()).to_string(),
            Some(0) => "cfg".into(),
            Some(router) => format!("r{router}"),
        }
    }
}

impl Question {
    /// Creates a search of all properties, with symmetry reduction.
    pub fn new(layout: Layout, bounds: Bounds) -> Self {
        Question { layout, bounds, properties: Property::VARIANTS.into(), symmetry: true }
    }

    /// Builds the actor system, with the bounds and properties.
    pub fn build_system(&self) -> Cluster {
        let (shards, migrations) = (self.layout.shards, self.bounds.migrations);
        let system = build_observed_system(&self.layout, |id| self.list_actions(id), &self.properties)
            .crashes()
            .delayed(self.bounds.delayed);
        let (writes, routers) = (self.bounds.writes as i32, self.layout.routers);
        let system = system.within(move |state| match state {
            State::Config(config) => config.migration_count <= migrations,
            State::Router(router) => router.get_last_written_value(routers) <= writes,
            State::Shard(_) => true,
        });
        let classes: Vec<_> = (0..=shards + routers).map(|actor| actor.max(shards - 1)).collect();
        if self.symmetry { system.symmetry(&classes) } else { system }
    }

    /// Lists every action of actor `id`. A read changes nothing, so one scatter read reveals any anomaly that several
    /// could, and only the last router performs it.
    fn list_actions(&self, id: Id) -> Vec<NodeAction> {
        let (layout, keys) = (&self.layout, 0..self.layout.buckets);
        match usize::from(id).checked_sub(layout.shards) {
            None => ShardAction::VARIANTS.iter().copied().map(NodeAction::Shard).collect(),
            Some(0) => keys.flat_map(|key| layout.iter_shards().map(move |to| NodeAction::Move(key, to))).collect(),
            Some(router) => {
                let scans = layout.iter_shards().map(NodeAction::Scan).filter(|_| router == layout.routers);
                let operations =
                    keys.flat_map(|key| [NodeAction::Write(key), NodeAction::Delete(key), NodeAction::Read(key)]);
                operations.chain([NodeAction::Retry, NodeAction::Refresh]).chain(scans).collect()
            }
        }
    }
}

/// Builds an unbounded system for `layout` with an observer, `properties` and every witness. `list_actions` gives each
/// actor's enabled actions.
pub(crate) fn build_observed_system(
    layout: &Layout,
    list_actions: impl Fn(Id) -> Vec<NodeAction>,
    properties: &[Property],
) -> Cluster {
    let layout = Arc::new(layout.clone());
    let nodes = (0..=layout.shards + layout.routers)
        .map(|id| Node { layout: layout.clone(), enabled_actions: list_actions(id.into()) });
    let mut system = System::with_observer(nodes, ObserverState::new(&layout));
    for &property in properties {
        let (layout, empty_state) = (layout.clone(), ObserverState::new(&layout));
        system = match property.needs_observer() {
            true => system.always_observed(property.into(), move |all, observer| {
                property.describe_violation(&layout, all, observer).is_none()
            }),
            false => system
                .always(property.into(), move |all| property.describe_violation(&layout, all, &empty_state).is_none()),
        };
    }
    let (config_index, first_version) = (layout.shards, layout.build_initial_table().version());
    ShardingWitness::VARIANTS.iter().fold(system, |system, &witness| {
        match witness {
        ShardingWitness::TableChange => system.sometimes(witness.into(), move |states| {
            matches!(states[config_index], State::Config(config) if config.table.version() != first_version)
        }),
        _ => system.sometimes_event(witness.into(), move |observer, message| observer.is_witness(witness, message)),
    }
    })
}
