//! The messages between two steps of the reference semantics, and the rules of each [`NetworkKind`].

use crate::NetworkKind;
use itertools::Itertools;
use stateright::actor::{Envelope, Id};
use std::collections::BTreeSet;

/// The state of all links between two steps.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LinkStates<Msg> {
    /// The held messages, in the order of [`sort_messages`].
    pub held: Vec<Envelope<Msg>>,
    /// `(sender, recipient)` of each FIFO link that has lost a message, and so delivers no later one.
    pub broken: BTreeSet<(Id, Id)>,
}

pub(super) fn get_link<Msg>(envelope: &Envelope<Msg>) -> (Id, Id) {
    (envelope.src, envelope.dst)
}

/// Sorts `messages`, except that those of one FIFO link keep their order.
pub(super) fn sort_messages<Msg: Ord>(network: NetworkKind, messages: &mut [Envelope<Msg>]) {
    if network == NetworkKind::Fifo { messages.sort_by_key(get_link) } else { messages.sort() }
}

/// Returns whether the sorted `messages` have none that must be delivered before the one at `index`.
pub(super) fn is_next_on_link<Msg>(network: NetworkKind, messages: &[Envelope<Msg>], index: usize) -> bool {
    network != NetworkKind::Fifo || index == 0 || get_link(&messages[index - 1]) != get_link(&messages[index])
}

impl<Msg: Clone + Ord> LinkStates<Msg> {
    pub fn from_held(held: Vec<Envelope<Msg>>) -> Self {
        LinkStates { held, broken: BTreeSet::new() }
    }

    /// Returns whether the message at `index` of the sorted `in_flight` can be delivered now.
    pub fn can_deliver(&self, network: NetworkKind, in_flight: &[Envelope<Msg>], index: usize) -> bool {
        let overtakes_held = || self.held.iter().any(|held| get_link(held) == get_link(&in_flight[index]));
        is_next_on_link(network, in_flight, index) && (network != NetworkKind::Fifo || !overtakes_held())
    }

    /// Returns each list of at most `max_count` messages that can be held at the end of a step that has `delivered` some
    /// messages, and leaves the sorted `in_flight` undelivered.
    pub fn list_holdable(
        network: NetworkKind,
        (in_flight, delivered): (&[Envelope<Msg>], &[Envelope<Msg>]),
        max_count: usize,
    ) -> Vec<Vec<Envelope<Msg>>> {
        let messages = in_flight.iter().chain(delivered).collect_vec();
        let subsets = (0..messages.len()).powerset().take_while(|indexes| indexes.len() <= max_count);
        let has_no_gap = |indexes: &Vec<usize>| {
            indexes.iter().all(|&index| is_next_on_link(network, in_flight, index) || indexes.contains(&(index - 1)))
        };
        subsets
            .filter(has_no_gap)
            .map(|indexes| indexes.into_iter().map(|index| messages[index].clone()).collect())
            .collect()
    }

    /// Ends a step by holding `held`. The other messages of `in_flight` are lost.
    pub fn end_step(&mut self, network: NetworkKind, in_flight: &[Envelope<Msg>], held: &[Envelope<Msg>]) {
        if network == NetworkKind::Fifo {
            let count_messages =
                |list: &[Envelope<Msg>], link| list.iter().filter(|other| get_link(other) == link).count();
            let links = in_flight.iter().map(get_link);
            self.broken.extend(links.filter(|&link| count_messages(held, link) < count_messages(in_flight, link)));
        }
        self.held.extend_from_slice(held);
        sort_messages(network, &mut self.held);
    }

    /// Replaces the FIFO connections of the crashed `actor` by new ones. The messages held for it are lost.
    pub fn reconnect_actor(&mut self, actor: Id) {
        self.broken.retain(|&(sender, recipient)| sender != actor && recipient != actor);
        self.held.retain(|held| held.dst != actor);
    }
}
