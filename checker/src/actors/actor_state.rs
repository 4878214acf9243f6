//! One actor's state, timers and storage, and the effect of one input on them.

use super::Checkable;
use super::links::sort_messages;
use crate::NetworkKind;
use derive_where::derive_where;
use stateright::actor::{Command, Envelope, Id, Out};
use stateright::{Rewrite, RewritePlan};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

/// An input that triggers one of an actor's handlers.
#[derive_where(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input<A: Checkable> {
    /// A timer fires.
    Timeout(A::Timer),
    /// The random choice with the given key resolves to the given value.
    Choice(String, A::Random),
    /// A message that the first `on_start` queued is sent to the given recipient.
    Send(Id, A::Msg),
    /// The actor crashes, and starts again from its storage.
    Crash,
    /// A message from the given sender arrives.
    Message(Id, A::Msg),
}

#[derive_where(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ActorState<A: Checkable> {
    pub id: Id,
    pub state: A::State,
    storage: Option<A::Storage>,
    /// The active timers, sorted. They are shared because few handlers change them.
    timers: Arc<Vec<A::Timer>>,
    choices: BTreeMap<String, Vec<A::Random>>,
    /// The messages that `on_start` queued and that have not been sent yet, sorted. Those of one FIFO link keep
    /// their order.
    unsent: Vec<(Id, A::Msg)>,
}

/// The result of one handler call.
pub(super) struct HandlerResult<'a, A: Checkable> {
    /// The actor's next state. It is usually borrowed if it did not change, which saves a copy and a comparison.
    pub actor_state: Cow<'a, ActorState<A>>,
    pub sent: Vec<Envelope<A::Msg>>,
    pub events: Vec<A::Msg>,
}

impl<A: Checkable> ActorState<A> {
    pub fn start_actor(actors: &[A], id: Id, network: NetworkKind) -> HandlerResult<'_, A> {
        let mut out = Out::new();
        let state = actors[usize::from(id)].on_start(id, &None, &mut out);
        let local = ActorState {
            id,
            state,
            storage: None,
            timers: Arc::default(),
            choices: BTreeMap::new(),
            unsent: Vec::new(),
        };
        let mut result = Self::apply_commands(Cow::Owned(local), out, None, actors.len());
        sort_messages(network, &mut result.sent);
        let unsent = result.sent.drain(..).map(|envelope| (envelope.dst, envelope.msg));
        result.actor_state.to_mut().unsent = unsent.collect();
        result
    }

    /// Returns the first message to `recipient` that `on_start` queued and that has not been sent.
    pub fn find_unsent_message(&self, recipient: Id) -> Option<&A::Msg> {
        self.unsent.iter().find(|unsent| unsent.0 == recipient).map(|unsent| &unsent.1)
    }

    pub fn has_timer(&self, timer: &A::Timer) -> bool {
        self.timers.binary_search(timer).is_ok()
    }

    /// Returns the actions that this actor can take, in search order. A crash is included if `crashes` is true.
    pub fn list_actions(&self, crashes: bool) -> Vec<Input<A>> {
        let sends = self.unsent.iter().map(|(to, message)| Input::Send(*to, message.clone()));
        let timeouts = self.timers.iter().cloned().map(Input::Timeout);
        let choices = self.choices.iter();
        let choices =
            choices.flat_map(|(key, values)| values.iter().map(|value| Input::Choice(key.clone(), value.clone())));
        sends.chain(timeouts).chain(choices).chain(crashes.then_some(Input::Crash)).collect()
    }

    pub fn handle_input(&self, actors: &[A], input: &Input<A>) -> HandlerResult<'_, A> {
        let (id, actor) = (self.id, &actors[usize::from(self.id)]);
        let mut next = Cow::Borrowed(self);
        let mut state = Cow::Borrowed(&self.state);
        let mut out = Out::new();
        let mut fired = None;
        match input {
            Input::Timeout(timer) => {
                fired = Some(timer);
                actor.on_timeout(id, &mut state, timer, &mut out);
            }
            Input::Choice(key, value) => {
                next.to_mut().choices.remove(key);
                actor.on_random(id, &mut state, value, &mut out);
            }
            Input::Send(to, message) => {
                if let Some(index) = next.unsent.iter().position(|unsent| (unsent.0, &unsent.1) == (*to, message)) {
                    next.to_mut().unsent.remove(index);
                    out.send(*to, message.clone());
                }
            }
            Input::Crash => {
                let next = next.to_mut();
                (next.timers, next.choices) = Default::default();
                state = Cow::Owned(actor.on_start(id, &self.storage, &mut out));
            }
            Input::Message(from, message) => actor.on_msg(id, &mut state, *from, message.clone(), &mut out),
        }
        if let Cow::Owned(state) = state {
            next.to_mut().state = state;
        }
        Self::apply_commands(next, out, fired, actors.len())
    }

    fn apply_commands<'a>(
        mut next: Cow<'a, Self>,
        out: Out<A>,
        fired: Option<&A::Timer>,
        actor_count: usize,
    ) -> HandlerResult<'a, A> {
        let sets_again = |timer| out.iter().any(|command| matches!(command, Command::SetTimer(set, _) if set == timer));
        if let Some(timer) = fired.filter(|timer| !sets_again(*timer)) {
            Self::cancel_timer(&mut next, timer);
        }
        let (mut sent, mut events) = (Vec::new(), Vec::new());
        for command in out {
            match command {
                Command::Send(dst, msg) if usize::from(dst) < actor_count => {
                    sent.push(Envelope { src: next.id, dst, msg })
                }
                Command::Send(_, event) => events.push(event),
                Command::SetTimer(timer, _) => {
                    if let Err(index) = next.timers.binary_search(&timer) {
                        Arc::make_mut(&mut next.to_mut().timers).insert(index, timer);
                    }
                }
                Command::CancelTimer(timer) => Self::cancel_timer(&mut next, &timer),
                Command::ChooseRandom(key, values) if values.is_empty() => drop(next.to_mut().choices.remove(&key)),
                Command::ChooseRandom(key, mut values) => {
                    values.sort();
                    next.to_mut().choices.insert(key, values);
                }
                Command::Save(storage) => next.to_mut().storage = Some(storage),
            }
        }
        HandlerResult { actor_state: next, sent, events }
    }

    fn cancel_timer(next: &mut Cow<Self>, timer: &A::Timer) {
        if let Ok(index) = next.timers.binary_search(timer) {
            Arc::make_mut(&mut next.to_mut().timers).remove(index);
        }
    }
}

impl<A> Rewrite<Id> for ActorState<A>
where
    A: Checkable<State: Rewrite<Id>, Storage: Rewrite<Id>, Timer: Rewrite<Id>, Random: Rewrite<Id>, Msg: Rewrite<Id>>,
{
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        fn sort_values<T: Ord>(mut values: Vec<T>) -> Vec<T> {
            values.sort();
            values
        }
        ActorState {
            id: self.id.rewrite(plan),
            state: self.state.rewrite(plan),
            storage: self.storage.rewrite(plan),
            timers: Arc::new(sort_values((*self.timers).rewrite(plan))),
            choices: self
                .choices
                .iter()
                .map(|(key, values)| (key.clone(), sort_values(values.rewrite(plan))))
                .collect(),
            unsent: sort_values(self.unsent.rewrite(plan)),
        }
    }
}
