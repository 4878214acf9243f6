//! The transaction protocol as actors.

use super::layout::{Layout, Msg, NodeAction};
use super::router::RouterWithClient;
use super::shard::{ShardContext, SingleNodeShard};
use splitvote_checker::actors::OBSERVER;
use stateright::actor::{Actor, Id, Out, model_timeout};
use std::borrow::Cow;
use std::sync::Arc;

/// A shard or a router, depending on its actor id.
#[derive(Clone, Debug)]
pub struct Node {
    /// The cluster's layout.
    pub layout: Arc<Layout>,
    /// The actions that are always set as timers. The caller may fire any other action directly.
    pub enabled_actions: Vec<NodeAction>,
}

/// An actor's state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// The state of a shard.
    Shard(Box<SingleNodeShard>),
    /// The state of a router and its client.
    Router(RouterWithClient),
}

impl State {
    fn to_durable_state(&self) -> State {
        match self {
            State::Shard(shard) => State::Shard(Box::new(shard.to_durable_state())),
            State::Router(router) => State::Router(router.to_durable_state()),
        }
    }
}

impl Node {
    /// Runs `handler` on a copy of `state`, and sends the messages that it adds to its list. A borrowed `state` stays
    /// borrowed unless it changed, which is how stateright detects a no-op.
    fn run_handler(state: &mut Cow<State>, out: &mut Out<Self>, handler: impl FnOnce(&mut State, &mut Vec<(Id, Msg)>)) {
        let (mut next, mut sent) = (State::clone(state), Vec::new());
        handler(&mut next, &mut sent);
        sent.into_iter().for_each(|(recipient, message)| out.send(recipient, message));
        if next != **state {
            out.save(next.to_durable_state());
            *state = Cow::Owned(next);
        }
    }
}

impl Actor for Node {
    type Msg = Msg;
    type Timer = NodeAction;
    type State = State;
    type Storage = State;
    type Random = ();

    fn on_start(&self, id: Id, saved: &Option<State>, out: &mut Out<Self>) -> State {
        self.enabled_actions.iter().for_each(|&action| out.set_timer(action, model_timeout()));
        let state = saved.clone().unwrap_or_else(|| match usize::from(id).checked_sub(self.layout.shards) {
            None => State::Shard(Box::default()),
            Some(index) => State::Router(RouterWithClient::new(index as u8 + 1)),
        });
        if let State::Shard(shard) = &state {
            shard.list_recovery_events().for_each(|event| out.send(*OBSERVER, Msg::Event(event)));
        }
        out.save(state.clone());
        state
    }

    fn on_timeout(&self, _: Id, state: &mut Cow<State>, &action: &NodeAction, out: &mut Out<Self>) {
        if self.enabled_actions.contains(&action) {
            out.set_timer(action, model_timeout());
        }
        let layout = &*self.layout;
        Node::run_handler(state, out, |state, sent| match state {
            State::Shard(shard) => ShardContext { layout, shard, sent }.perform_action(action),
            State::Router(router) => router.perform_action(layout, action, sent),
        });
    }

    fn on_msg(&self, _: Id, state: &mut Cow<State>, sender: Id, message: Msg, out: &mut Out<Self>) {
        Node::run_handler(state, out, |state, sent| match state {
            State::Shard(shard) => ShardContext { layout: &self.layout, shard, sent }.on_message(sender, message),
            State::Router(router) => router.on_message(sender, message, sent),
        });
    }
}
