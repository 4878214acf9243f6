//! The links between actors, and how each link delivers a message.

use super::{LinkState, Micros};
use stateright::actor::Id;

pub(super) struct Network {
    actor_count: usize,
    links: Vec<Link>,
}

struct Link {
    latency: Micros,
    state: LinkState,
    /// The number of messages sent since the link's pattern began.
    message_count: usize,
}

/// What the network does with one message.
pub(super) enum Delivery {
    /// The message is delivered after this delay.
    Once(Micros),
    Twice(Micros, Micros),
    Dropped,
    Buffered,
    Refused,
}

impl Network {
    /// Creates healthy links. A link's latency is `get_latency(from, to)`, and at least a microsecond.
    pub fn new(actor_count: usize, get_latency: impl Fn(usize, usize) -> Micros) -> Self {
        let link = |latency: Micros| Link { latency: latency.max(1), state: LinkState::Healthy, message_count: 0 };
        let links =
            (0..actor_count * actor_count).map(|index| link(get_latency(index / actor_count, index % actor_count)));
        Network { actor_count, links: links.collect() }
    }

    #[inline]
    fn get_link_index(&self, from: Id, to: Id) -> usize {
        usize::from(from) * self.actor_count + usize::from(to)
    }

    pub fn get_latency(&self, from: Id, to: Id) -> Micros {
        self.links[self.get_link_index(from, to)].latency
    }

    /// Returns whether a connection reset from `from` reaches `to`.
    pub fn can_deliver_reset(&self, from: Id, to: Id) -> bool {
        !matches!(self.links[self.get_link_index(from, to)].state, LinkState::Dropping | LinkState::Buffering)
    }

    pub fn has_unhealthy_link(&self) -> bool {
        self.links.iter().any(|link| link.state != LinkState::Healthy)
    }

    pub fn set_link_state(&mut self, from: Id, to: Id, state: LinkState) {
        let index = self.get_link_index(from, to);
        self.links[index] = Link { state, message_count: 0, ..self.links[index] };
    }

    #[inline]
    pub fn route_message(&mut self, from: Id, to: Id) -> Delivery {
        fn next_pattern_value<T: Copy + Default>(pattern: &[T], message_count: &mut usize) -> T {
            *message_count += 1;
            (*message_count - 1).checked_rem(pattern.len()).map_or_else(T::default, |index| pattern[index])
        }
        let index = self.get_link_index(from, to);
        let Link { latency, ref state, ref mut message_count } = self.links[index];
        match state {
            LinkState::Healthy => Delivery::Once(latency),
            LinkState::Dropping => Delivery::Dropped,
            LinkState::Buffering => Delivery::Buffered,
            LinkState::Closed => Delivery::Refused,
            LinkState::Lossy(losses) if next_pattern_value(losses, message_count) => Delivery::Dropped,
            LinkState::Lossy(_) => Delivery::Once(latency),
            LinkState::Delayed(delays) => Delivery::Once(latency + next_pattern_value(delays, message_count)),
            LinkState::Duplicating(delays) => {
                Delivery::Twice(latency, latency + next_pattern_value(delays, message_count))
            }
        }
    }
}
