//! Exhaustive checks of transactions on shards that are single nodes.
//!
//! Each router has one client with one transaction, whose statements the search chooses. The keys are assigned to the
//! shards round-robin, and start as empty lists. Any actor may crash at any time, and any message may be lost.
//!
//! A shard's entries become majority-committed when it first has to wait for that, and a crash stands for a failover:
//! it loses the later entries and the open transactions.

mod actors;
mod layout;
mod properties;
mod router;
mod shard;
mod snapshot_isolation;

pub use actors::{Node, State};
pub use layout::{Layout, MAX_KEYS, MAX_TRANSACTIONS, Msg, NodeAction};
pub use properties::Property;
pub(crate) use router::Outcome;

use crate::transactions::TransactionWitness;
use splitvote_checker::actors::System;
use stateright::actor::Id;
use std::sync::Arc;
use strum::VariantArray;

/// The shards and then the routers.
pub type Cluster = System<Node>;

/// The bounds of a search's state space, beyond those of its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The maximum number of statements in each transaction.
    pub statements: u8,
    /// The highest cluster time at which a transaction begins.
    pub max_start_time: u32,
    /// The maximum number of messages that are delayed at once.
    pub delayed: usize,
}

/// One search of transactions.
#[derive(Clone, Debug)]
pub struct Question {
    /// The cluster's layout.
    pub layout: Layout,
    /// The bounds of the state space.
    pub bounds: Bounds,
    /// The properties to check.
    pub properties: Vec<Property>,
}

/// `(shards, keys, transactions, statements, max_start_time, delayed_messages)` of each default search.
const DEFAULT_BOUNDS: [(usize, u8, usize, u8, u32, usize); 3] =
    [(2, 2, 1, 2, 0, 1), (1, 2, 2, 2, 1, 0), (2, 2, 2, 2, 2, 0)];

/// Builds the searches to run in order when no bounds are given, with the read concern and the mutations of `layout`.
pub fn build_default_searches(layout: &Layout) -> Vec<Question> {
    let searches = DEFAULT_BOUNDS.map(|(shards, keys, transactions, statements, max_start_time, delayed)| {
        Question::new(
            Layout { shards, keys, transactions, ..layout.clone() },
            Bounds { statements, max_start_time, delayed },
        )
    });
    searches.into()
}

impl Question {
    /// Creates a search of all properties.
    pub fn new(layout: Layout, bounds: Bounds) -> Self {
        Question { layout, bounds, properties: Property::VARIANTS.into() }
    }

    /// Builds the actor system, with the bounds and properties.
    pub fn build_system(&self) -> Cluster {
        let Bounds { statements, max_start_time, delayed } = self.bounds;
        let system = build_system(&self.layout, |id| self.list_actions(id), &self.properties);
        system.crashes().delayed(delayed).within(move |state| match state {
            State::Router(router) => router.is_within_bounds(statements.into(), max_start_time),
            State::Shard(_) => true,
        })
    }

    fn list_actions(&self, id: Id) -> Vec<NodeAction> {
        let layout = &self.layout;
        if usize::from(id) < layout.shards {
            let list_session_actions = |session| {
                let requests = layout.iter_shards().map(move |shard| NodeAction::Coordinate(session, shard));
                [NodeAction::Resume(session), NodeAction::Expire(session)].into_iter().chain(requests)
            };
            return (1..=layout.transactions as u8).flat_map(list_session_actions).collect();
        }
        let statements = (0..layout.keys).flat_map(|key| [NodeAction::Read(key), NodeAction::Append(key)]);
        let commit = [NodeAction::Commit].into_iter().chain(layout.iter_shards().map(NodeAction::Send));
        [NodeAction::AdvanceTime].into_iter().chain(statements).chain(commit).collect()
    }
}

/// Builds an unbounded system for `layout` with `properties` and every witness. `list_actions` gives each actor's
/// enabled actions.
pub(crate) fn build_system(
    layout: &Layout,
    list_actions: impl Fn(Id) -> Vec<NodeAction>,
    properties: &[Property],
) -> Cluster {
    let layout = Arc::new(layout.clone());
    let nodes =
        (0..layout.count_actors()).map(|id| Node { layout: layout.clone(), enabled_actions: list_actions(id.into()) });
    let system = properties.iter().fold(System::new(nodes), |system, &property| {
        let layout = layout.clone();
        system.always(property.into(), move |states| property.describe_violation(&layout, states).is_none())
    });
    TransactionWitness::VARIANTS.iter().fold(system, |system, &witness| {
        system.sometimes_event(witness.into(), move |(), message| message.is_witness(witness))
    })
}
