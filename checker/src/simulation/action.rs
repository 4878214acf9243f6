//! The faults and commands that can be applied to a simulated system.

use super::Micros;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use stateright::actor::Id;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The maximum number of actors in a simulation.
pub const MAX_ACTORS: usize = 128;

/// A fault, a recovery or a command. `O` is the type of commands, which convert into the actors' messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action<O> {
    /// Sets the state of the given links.
    SetLinkState(Links, LinkState),
    /// Kills an actor's process. Its timers are cancelled, and its connections to its peers are closed.
    Crash(Id),
    /// Starts a crashed actor.
    Restart(Id),
    /// Suspends an actor. Its messages and timers are queued.
    Pause(Id),
    /// Resumes a paused actor.
    Resume(Id),
    /// Sets an actor's clock.
    Clock {
        /// The actor whose clock is set.
        actor: Id,
        /// The clock's rate, as a percentage of real time.
        percent: u32,
        /// The offset of the actor's wall clock from real time, in microseconds.
        ahead: i64,
    },
    /// Delivers a command to an actor immediately, with the observer as its sender. A crashed actor drops it.
    Command(Id, O),
    /// Heals every link, restarts or resumes every actor, and resets every clock.
    Heal,
}

/// The state of a network link. Patterns repeat over the link's successive messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LinkState {
    /// Messages arrive in order.
    #[default]
    Healthy,
    /// Messages are dropped.
    Dropping,
    /// Messages are buffered until the link's state changes.
    Buffering,
    /// Messages are dropped, and the sender is notified that the connection is closed.
    Closed,
    /// A message is dropped where the pattern is true.
    Lossy(Arc<[bool]>),
    /// Each message gets the pattern's next extra delay, so messages can be reordered.
    Delayed(Arc<[Micros]>),
    /// Each message is delivered a second time, after the pattern's next delay.
    Duplicating(Arc<[Micros]>),
}

/// The links from each actor of one group to each of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Links {
    /// The senders.
    pub from: ActorSet,
    /// The recipients.
    pub to: ActorSet,
    /// Whether the reverse links are included.
    pub is_bidirectional: bool,
}

/// A set of actors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<usize>", try_from = "Vec<usize>")]
pub struct ActorSet(u128);

impl ActorSet {
    /// Returns the actors in ascending order.
    pub fn iter(self) -> impl Iterator<Item = Id> + Clone {
        let indices = 0..(u128::BITS - self.0.leading_zeros()) as usize;
        indices.filter(move |index| self.0 >> index & 1 == 1).map(Id::from)
    }

    /// Returns whether the set has no actors.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Returns the actors of this set that are not in `other`.
    pub fn difference(self, other: ActorSet) -> ActorSet {
        ActorSet(self.0 & !other.0)
    }
}

impl<I: Into<Id>> FromIterator<I> for ActorSet {
    fn from_iter<T: IntoIterator<Item = I>>(actors: T) -> Self {
        ActorSet(actors.into_iter().fold(0, |bits, actor| bits | 1 << usize::from(actor.into())))
    }
}

impl From<ActorSet> for Vec<usize> {
    fn from(actors: ActorSet) -> Self {
        actors.iter().map(usize::from).collect()
    }
}

impl TryFrom<Vec<usize>> for ActorSet {
    type Error = String;

    fn try_from(actors: Vec<usize>) -> Result<Self, String> {
        match actors.iter().find(|&&actor| actor >= MAX_ACTORS) {
            Some(actor) => Err(format!("an actor id must be below {MAX_ACTORS}, got {actor}")),
            None => Ok(actors.into_iter().collect()),
        }
    }
}

impl Links {
    /// Returns each link as `(sender, recipient)`.
    pub fn iter(self) -> impl Iterator<Item = (Id, Id)> {
        let forward = self.from.iter().flat_map(move |from| self.to.iter().map(move |to| (from, to)));
        let reverse = forward.clone().filter(move |_| self.is_bidirectional).map(|(from, to)| (to, from));
        forward.chain(reverse).filter(|(from, to)| from != to)
    }
}

impl<O: Clone> Action<O> {
    /// Returns this action with `rename` applied to every actor id.
    pub fn map_ids(&self, rename: impl Fn(Id) -> Id) -> Self {
        let group = |group: ActorSet| group.iter().map(&rename).collect();
        match *self {
            Action::SetLinkState(links, ref link_state) => Action::SetLinkState(
                Links { from: group(links.from), to: group(links.to), ..links },
                link_state.clone(),
            ),
            Action::Crash(actor) => Action::Crash(rename(actor)),
            Action::Restart(actor) => Action::Restart(rename(actor)),
            Action::Pause(actor) => Action::Pause(rename(actor)),
            Action::Resume(actor) => Action::Resume(rename(actor)),
            Action::Clock { actor, percent, ahead } => Action::Clock { actor: rename(actor), percent, ahead },
            Action::Command(actor, ref command) => Action::Command(rename(actor), command.clone()),
            Action::Heal => Action::Heal,
        }
    }

    /// Returns the action that ends this fault, or `None` if the simulator has none for it.
    pub fn get_recovery(&self) -> Option<Self> {
        match *self {
            Action::SetLinkState(links, _) => Some(Action::SetLinkState(links, LinkState::Healthy)),
            Action::Crash(actor) => Some(Action::Restart(actor)),
            Action::Pause(actor) => Some(Action::Resume(actor)),
            Action::Clock { actor, .. } => Some(Action::Clock { actor, percent: 100, ahead: 0 }),
            Action::Restart(_) | Action::Resume(_) | Action::Command(..) | Action::Heal => None,
        }
    }
}

impl<O: fmt::Debug> Action<O> {
    /// Describes the action in a phrase, with the names that `name_actor` gives.
    pub fn describe_action(&self, name_actor: impl Fn(Id) -> String) -> String {
        let list_delays =
            |delays: &[Micros]| delays.iter().map(|&delay| format!("{:?}", Duration::from_micros(delay))).join(", ");
        match self {
            Action::SetLinkState(links, link_state) => {
                let [from, to] = [links.from, links.to].map(|actors| actors.iter().map(&name_actor).join(", "));
                let links = if links.is_bidirectional {
                    format!("between {from} and {to}")
                } else {
                    format!("from {from} to {to}")
                };
                let effect = match link_state {
                    LinkState::Healthy => "heal".into(),
                    LinkState::Dropping => "drop all messages".into(),
                    LinkState::Buffering => "buffer their messages".into(),
                    LinkState::Closed => "close".into(),
                    LinkState::Lossy(losses) => {
                        format!(
                            "lose {} of every {} messages",
                            losses.iter().filter(|&&is_lost| is_lost).count(),
                            losses.len()
                        )
                    }
                    LinkState::Delayed(delays) => format!("delay messages by {}", list_delays(delays)),
                    LinkState::Duplicating(delays) => format!("duplicate messages after {}", list_delays(delays)),
                };
                format!("the links {links} {effect}")
            }
            Action::Crash(actor) => format!("{} crashes", name_actor(*actor)),
            Action::Restart(actor) => format!("{} restarts", name_actor(*actor)),
            Action::Pause(actor) => format!("{} is paused", name_actor(*actor)),
            Action::Resume(actor) => format!("{} resumes", name_actor(*actor)),
            Action::Clock { actor, percent, ahead } => {
                let offset = if *ahead == 0 { String::new() } else { format!(", offset by {ahead:+} µs") };
                format!("the clock of {} runs at {percent}%{offset}", name_actor(*actor))
            }
            Action::Command(actor, command) => format!("{} receives the command {command:?}", name_actor(*actor)),
            Action::Heal => "every fault ends".into(),
        }
    }
}

impl<O: fmt::Debug> fmt::Display for Action<O> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.describe_action(|id| format!("actor {}", usize::from(id))))
    }
}
