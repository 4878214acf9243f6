//! The safety properties of transactions.
//!
//! A transaction is *committed* if its client was told so, or if some shard has applied one of its appends.

use super::actors::State;
use super::layout::{Layout, get_transaction_id};
use super::router::{Outcome, RouterWithClient};
use super::snapshot_isolation::has_valid_order;
use crate::operation::{List, Statement, explain_unrepeatable_read};
use crate::transactions::{Timestamp, TransactionTable, TransactionWitness};
use itertools::Itertools;
use smallvec::SmallVec;
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// A safety property.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Property {
    /// Each append of a committed transaction is applied or prepared, and its client was not told of an abort.
    Atomicity,
    /// An acknowledged transaction's read returns what its previous statement on that key left.
    RepeatableReads,
    /// The committed transactions' results and the shards' lists satisfy snapshot isolation.
    SnapshotIsolation,
}

/// The states of all actors.
#[derive(Clone, Copy)]
struct ClusterView<'a> {
    layout: &'a Layout,
    states: &'a [&'a State],
}

impl<'a> ClusterView<'a> {
    /// Returns the table of the shard that owns `key`.
    fn get_table(self, key: u32) -> &'a TransactionTable {
        let State::Shard(shard) = self.states[self.layout.get_owner(key).0] else { unreachable!("shards come first") };
        &shard.current.table
    }

    fn iter_clients(self) -> impl Iterator<Item = &'a RouterWithClient> {
        self.states.iter().filter_map(|state| if let State::Router(client) = state { Some(client) } else { None })
    }

    fn is_applied(self, Statement { key, element }: Statement) -> bool {
        element.is_some_and(|element| {
            self.get_table(key).get_versions(key).iter().any(|(_, list)| list.contains(&element))
        })
    }

    fn is_committed(self, client: &RouterWithClient) -> bool {
        client.outcome == Outcome::Committed || client.statements.iter().any(|&statement| self.is_applied(statement))
    }

    /// Returns the list that the transaction of `client` has prepared for `key`, if any.
    fn get_prepared_list(self, client: &RouterWithClient, key: u32) -> Option<&'a List> {
        let writes = self.get_table(key).get_prepared_writes(get_transaction_id(client.session))?;
        writes.iter().find(|(written, _)| *written == key).map(|(_, list)| list)
    }

    fn explain_partial_commit(self, client: &RouterWithClient) -> Option<String> {
        let session = client.session;
        if client.outcome == Outcome::Aborted {
            return Some(format!(
                "The client of r{session} was told that its transaction is aborted and may be run again, but it is committed."
            ));
        }
        client.statements.iter().find_map(|&statement @ Statement { key, element }| {
            let (element, owner) = (element?, self.layout.get_owner(key));
            (!self.is_applied(statement) && self.get_prepared_list(client, key).is_none()).then(|| {
                format!("The transaction of r{session} is committed, but {owner} has lost its append of {element} to key {key}.")
            })
        })
    }

    fn explain_isolation_violation(self) -> Option<String> {
        let committed: SmallVec<_, 8> = self.iter_clients().filter(|client| self.is_committed(client)).collect();
        if committed.is_empty() {
            return None;
        }
        let get_final_list = |key: u32| {
            let prepared = committed.iter().find_map(|client| self.get_prepared_list(client, key));
            prepared.cloned().unwrap_or_else(|| self.get_table(key).read_list(key, Timestamp::MAX))
        };
        let final_lists: SmallVec<_, 4> = (0..self.layout.keys.into()).map(get_final_list).collect();
        let transactions: SmallVec<_, 8> =
            committed.iter().map(|client| (&client.statements[..], client.get_lists())).collect();
        (!has_valid_order(&transactions, &final_lists)).then(|| {
            let mut results = committed.iter().map(|client| {
                let results = client.statements.iter().zip(client.get_lists());
                format!(
                    "r{} got {}",
                    client.session,
                    results.map(|(statement, list)| format!("{list:?} from `{statement}`")).join(" and ")
                )
            });
            let lists =
                final_lists.iter().enumerate().map(|(key, list)| format!("key {key} holds {list:?}")).join(", ");
            format!(
                "No commit order and snapshots explain the committed transactions: {}; and {lists}.",
                results.join("; ")
            )
        })
    }
}

impl Property {
    /// Returns the witness that a search must reach to have exercised this property.
    pub fn get_coverage_witness(self) -> TransactionWitness {
        match self {
            Property::Atomicity => TransactionWitness::AcknowledgedWrite,
            Property::RepeatableReads => TransactionWitness::RepeatedRead,
            Property::SnapshotIsolation => TransactionWitness::DependentRead,
        }
    }

    /// Describes the violation of this property by `states`, or returns `None` if the property holds.
    pub fn describe_violation(self, layout: &Layout, states: &[&State]) -> Option<String> {
        let view = ClusterView { layout, states };
        match self {
            Property::Atomicity => view
                .iter_clients()
                .filter(|client| view.is_committed(client))
                .find_map(|client| view.explain_partial_commit(client)),
            Property::RepeatableReads => {
                view.iter_clients().filter(|client| client.outcome == Outcome::Committed).find_map(|client| {
                    let explanation = explain_unrepeatable_read(client.statements.iter().copied(), client.get_lists())?;
                    Some(format!("The transaction of r{} {explanation}.", client.session))
                })
            }
            Property::SnapshotIsolation => view.explain_isolation_violation(),
        }
    }
}
