//! The actors of a search of transactions, with their actions and messages.

use crate::config::SettingError;
use crate::config::concerns::ReadConcern;
use crate::mutation::{Mutation, MutationModel};
use crate::operation::Error;
use crate::transactions::{Command, Reply, Timestamp, TransactionEvent, TransactionId, TransactionWitness};
use splitvote_checker::actors::MAX_SLOTS;
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use std::collections::BTreeSet;

/// The maximum number of keys, and of shards.
pub const MAX_KEYS: u8 = 8;

/// The maximum number of transactions. Checking snapshot isolation tries every order of them.
pub const MAX_TRANSACTIONS: usize = 5;

/// The configuration that all actors of a search share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The number of shards.
    pub shards: usize,
    /// The number of lists.
    pub keys: u8,
    /// The number of transactions, each of which has its own router.
    pub transactions: usize,
    /// The transactions' read concern.
    pub read_concern: ReadConcern,
    /// The protocol rules that are disabled.
    pub mutations: BTreeSet<Mutation>,
}

/// An action of a router and its client, or of a shard. A shard's actions name a transaction by its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeAction {
    /// Before its transaction, the router learns of the next cluster time from other traffic.
    AdvanceTime,
    /// The client reads the key.
    Read(u8),
    /// The client appends a new element to the key.
    Append(u8),
    /// The client commits, or retries its commit.
    Commit,
    /// The router sends the command of its commit protocol to the shard.
    Send(Shard),
    /// The shard executes a statement that has waited for a prepared transaction.
    Resume(u8),
    /// The shard aborts an open transaction.
    Expire(u8),
    /// The shard, as a coordinator, sends the command of its current phase to the given shard.
    Coordinate(u8, Shard),
}

/// A message between the actors of a search.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Msg {
    /// `(session, command, cluster_time)`.
    Request(u8, Command, Timestamp),
    /// `(session, result, cluster_time)`.
    Response(u8, Result<Reply, Error>, Timestamp),
    /// An event for the observer.
    Event(TransactionEvent),
    /// A witness that a client has reached.
    Witness(&'static str),
}

impl Msg {
    pub(super) fn is_witness(&self, witness: TransactionWitness) -> bool {
        match *self {
            Msg::Event(event) => event.get_witness() == Some(witness),
            Msg::Witness(name) => name == <&str>::from(witness),
            Msg::Request(..) | Msg::Response(..) => false,
        }
    }
}

/// Returns the id of the only transaction of `session`.
pub(super) fn get_transaction_id(session: u8) -> TransactionId {
    TransactionId { session, number: 1 }
}

impl Default for Layout {
    /// Returns the bounds at which MongoDB checks its own specification.
    fn default() -> Self {
        Layout { shards: 2, keys: 2, transactions: 2, read_concern: ReadConcern::Snapshot, mutations: BTreeSet::new() }
    }
}

impl Layout {
    /// Rejects a layout that a search with `delayed` delayed messages does not support.
    pub fn validate_layout(&self, delayed: usize) -> Result<(), SettingError> {
        let Layout { shards, keys, transactions, read_concern, .. } = *self;
        let counts = [
            ("shards", shards, MAX_KEYS.into()),
            ("keys", keys.into(), MAX_KEYS.into()),
            ("transactions", transactions, MAX_TRANSACTIONS),
        ];
        if let Some((setting, count, max)) = counts.into_iter().find(|&(_, count, max)| !(1..=max).contains(&count)) {
            return Err(SettingError::new(setting, format!("must be between 1 and {max}, got {count}")));
        }
        if let Some(mutation) =
            self.mutations.iter().find(|mutation| !mutation.is_checkable_in(MutationModel::Transactions))
        {
            let reason = format!("{mutation} has no effect on transactions on single-node shards; use fuzz sharding");
            return Err(SettingError::new("mutate", reason));
        }
        let max_delayed = MAX_SLOTS - self.count_actors();
        if delayed > max_delayed {
            let reason = format!("must be at most {max_delayed} with these shards and transactions, got {delayed}");
            return Err(SettingError::new("delayed", reason));
        }
        read_concern.validate_for_transactions()
    }

    pub(crate) fn count_actors(&self) -> usize {
        self.shards + self.transactions
    }

    pub(crate) fn iter_shards(&self) -> impl Iterator<Item = Shard> + use<> {
        (0..self.shards).map(Shard)
    }

    pub(crate) fn get_owner(&self, key: u32) -> Shard {
        Shard(key as usize % self.shards)
    }

    /// Returns the actor id of the router of `session`.
    pub(crate) fn get_router_id(&self, session: u8) -> Id {
        (self.shards + usize::from(session) - 1).into()
    }

    /// Returns the display name of `actor`: `s1` or `r1`.
    pub fn format_actor_name(&self, actor: Id) -> String {
        match usize::from(actor).checked_sub(self.shards) {
            None => Shard(actor.into()).to_string(),
            Some(index) => format!("r{}", index + 1),
        }
    }
}
