//! The sharding protocol as actors: each shard as a single node, and each router with one client.
//!
//! A single-node shard's writes are durable at once, so nothing waits for a majority. A client survives its router's
//! crash, and retries a write until it gets a response. A read by key is checked at the shard that serves it, so the
//! router need not track it.

use crate::operation::{ClientCall, OperationResult};
use crate::sharded_cluster::{
    ConfigServer, Destination, HandlerContext, Layout, Message, MigrationProgress, OplogOperation, Router, ShardAction,
    ShardIo, ShardMetadata, ShardingEvent,
};
use splitvote_checker::actors::OBSERVER;
use splitvote_shard_keys::Shard;
use stateright::actor::{Actor, Id, Out, model_timeout};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A shard, the config server or a router, depending on its actor id.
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
    Shard(SingleNodeShard),
    /// The state of the config server.
    Config(ConfigServer),
    /// The state of a router and its client.
    Router(RouterWithClient),
}

/// A shard modelled as one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SingleNodeShard {
    /// The shard's durable metadata.
    pub metadata: ShardMetadata,
    /// The shard's documents, including orphans.
    pub documents: BTreeMap<u32, i32>,
    pub(super) retryable_writes: BTreeMap<u8, u32>,
    /// The in-memory migration state, which a crash loses.
    pub progress: MigrationProgress,
}

/// A router and its client.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RouterWithClient {
    /// The router's state.
    pub router: Router,
    /// The client's session id, which is the router's 1-based index.
    pub(super) session: u8,
    /// The number of writes that the client has started.
    pub(super) write_count: u32,
    /// Whether the client has started a scatter read. That is its last operation, so that a late response cannot be
    /// mistaken for the response to a later one.
    pub(super) has_scanned: bool,
}

/// An action of a shard, the config server or a router. Each `u8` is a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeAction {
    /// A shard's action.
    Shard(ShardAction),
    /// The config server requests a migration of the key to the shard.
    Move(u8, Shard),
    /// A router's client inserts or updates the key.
    Write(u8),
    /// A router's client deletes the key.
    Delete(u8),
    /// A router's client reads the key.
    Read(u8),
    /// The router requests the given shard's part of a scatter read, and starts that read if necessary.
    Scan(Shard),
    /// The router resends its client's write.
    Retry,
    /// The router requests the routing table.
    Refresh,
}

/// A message between the actors of a check.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Msg {
    /// A message about range ownership or a migration.
    Control(Message),
    /// A request from a router to a shard.
    Request {
        /// The transaction number of a write, or 0 for a read.
        txn_number: u32,
        /// The shard version in the router's table.
        version: u32,
        /// The client's operation.
        call: ClientCall,
    },
    /// A shard's response to a request.
    Reply {
        /// The transaction number of a write, or 0 for a read.
        txn_number: u32,
        /// The shard version in the request.
        version: u32,
        /// The client's operation.
        call: ClientCall,
        /// The operation's result, or `None` for StaleConfig.
        result: Option<OperationResult>,
    },
    /// An event for the observer.
    Event(ObserverEvent),
}

/// An event for the observer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObserverEvent {
    /// An event of the sharding protocol.
    Protocol(ShardingEvent),
    /// A shard applied and acknowledged a write: `(session, txn_number, call)`.
    Applied(u8, u32, ClientCall),
    /// A shard acknowledged a retried write without applying it again.
    Deduplicated,
    /// A shard served a read: `(key, value)`.
    Served(u32, Option<i32>),
    /// A scatter read began.
    ScanStarted,
    /// A scatter read returned these keys.
    Scanned(Box<[u32]>),
}

fn emit_event(out: &mut Out<Node>, event: ObserverEvent) {
    out.send(*OBSERVER, Msg::Event(event));
}

struct SingleNodeIo<'a> {
    layout: &'a Layout,
    shard: &'a mut SingleNodeShard,
    out: &'a mut Out<Node>,
}

impl ShardIo for SingleNodeIo<'_> {
    fn get_metadata(&self) -> ShardMetadata {
        self.shard.metadata
    }

    fn build_copy(&self, key: u32) -> OplogOperation {
        OplogOperation::from_copy(key, self.shard.documents.get(&key).copied())
    }

    fn list_keys(&self) -> impl Iterator<Item = u32> {
        self.shard.documents.keys().copied()
    }

    fn list_retryable_writes(&self) -> impl Iterator<Item = (u8, u32)> {
        self.shard.retryable_writes.iter().map(|(&session, &number)| (session, number))
    }

    fn write_entry(&mut self, effect: OplogOperation) {
        match effect {
            OplogOperation::Write { key, value: Some(value), .. } => drop(self.shard.documents.insert(key, value)),
            OplogOperation::Write { key, value: None, .. } => drop(self.shard.documents.remove(&key)),
            OplogOperation::Metadata(record) => self.shard.metadata.apply_update(record),
            OplogOperation::NoOp | OplogOperation::RetryHistory(..) | OplogOperation::Transaction(_) => {}
        }
        if let OplogOperation::Write { session: session @ 1.., txn_number: number, .. }
        | OplogOperation::RetryHistory(session, number) = effect
        {
            self.shard.retryable_writes.insert(session, number);
        }
    }

    fn send_message(&mut self, to: Destination, message: Message, _: bool) {
        let to =
            if let Destination::Shard(Shard(shard)) = to { shard.into() } else { self.layout.get_config_server_id() };
        self.out.send(to, Msg::Control(message));
    }

    fn emit_event(&mut self, event: ShardingEvent) {
        emit_event(self.out, ObserverEvent::Protocol(event));
    }
}

impl SingleNodeIo<'_> {
    fn run_handler(&mut self, handler: impl FnOnce(&mut HandlerContext<Self>)) {
        let mut progress = std::mem::take(&mut self.shard.progress);
        handler(&mut HandlerContext { layout: self.layout, progress: &mut progress, io: self });
        self.shard.progress = progress;
    }

    fn serve_request(&mut self, session: u8, number: u32, version: u32, call: ClientCall) -> Option<OperationResult> {
        let (layout, metadata) = (self.layout, self.shard.metadata);
        if !self.shard.progress.can_serve(layout, &metadata, version, !call.is_read()) {
            return None;
        }
        Some(match call.get_key() {
            None => {
                OperationResult::Elements(self.list_keys().filter(|&key| metadata.is_visible(layout, key)).collect())
            }
            Some(key) if call.is_read() => {
                let value = self.shard.documents.get(&key).copied().filter(|_| metadata.is_visible(layout, key));
                emit_event(self.out, ObserverEvent::Served(key, value));
                OperationResult::Value(value)
            }
            Some(_) if self.shard.retryable_writes.get(&session).is_some_and(|&last| number <= last) => {
                emit_event(self.out, ObserverEvent::Deduplicated);
                OperationResult::Done
            }
            Some(key) => {
                self.write_entry(OplogOperation::Write {
                    session,
                    txn_number: number,
                    key,
                    value: call.get_written_value(),
                });
                emit_event(self.out, ObserverEvent::Applied(session, number, call));
                self.run_handler(|context| context.on_write(key));
                OperationResult::Done
            }
        })
    }
}

impl RouterWithClient {
    /// Returns the value of the client's last write, or a value of 0 or less if it has none. Values are unique across
    /// all `routers`.
    pub(super) fn get_last_written_value(&self, routers: usize) -> i32 {
        (self.write_count as i32 - 1) * routers as i32 + i32::from(self.session)
    }

    /// Returns the client's operation, if one is in progress.
    pub fn get_pending_operation(&self) -> Option<ClientCall> {
        self.router.get_pending_operation(self.session)
    }

    fn perform_action(&mut self, layout: &Layout, action: NodeAction, out: &mut Out<Node>) {
        if !self.router.has_table() {
            if action == NodeAction::Refresh && (!self.has_scanned || self.get_pending_operation().is_some()) {
                out.send(layout.get_config_server_id(), Msg::Control(Message::Refresh));
            }
            return;
        }
        let is_idle = self.get_pending_operation().is_none() && !self.has_scanned;
        match action {
            NodeAction::Write(key) | NodeAction::Delete(key) if is_idle => {
                self.write_count += 1;
                let (is_delete, key, value) =
                    (action == NodeAction::Delete(key), key.into(), self.get_last_written_value(layout.routers));
                self.router.start_request(
                    self.session,
                    if is_delete { ClientCall::Delete { key } } else { ClientCall::Write { key, value } },
                );
            }
            NodeAction::Scan(shard)
                if is_idle
                    && self.router.route_operation(layout, ClientCall::ReadAll).any(|target| target.0 == shard) =>
            {
                self.has_scanned = true;
                self.router.start_request(self.session, ClientCall::ReadAll);
                emit_event(out, ObserverEvent::ScanStarted);
            }
            NodeAction::Read(key) => {
                let call = ClientCall::Read { key: key.into() };
                return self
                    .router
                    .route_operation(layout, call)
                    .for_each(|target| self.send_request(target, call, out));
            }
            NodeAction::Scan(_) if self.has_scanned => {}
            NodeAction::Retry if !self.has_scanned => {}
            _ => return,
        }
        let is_chosen = |target: &(Shard, u32)| !self.has_scanned || action == NodeAction::Scan(target.0);
        if let Some((call, target)) =
            self.get_pending_operation().zip(self.router.list_pending_targets(layout, self.session).find(is_chosen))
        {
            self.send_request(target, call, out);
        }
    }

    fn send_request(&self, (shard, version): (Shard, u32), call: ClientCall, out: &mut Out<Node>) {
        out.send(
            shard.0.into(),
            Msg::Request { txn_number: if call.is_read() { 0 } else { self.write_count }, version, call },
        );
    }

    fn on_msg(&mut self, layout: &Layout, from: Id, message: Msg, out: &mut Out<Node>) {
        let (shard, mut event) = (Shard(from.into()), None);
        match message {
            Msg::Control(Message::Table(table)) => event = self.router.on_table(table),
            Msg::Reply { txn_number: number, version, call, result } => {
                let is_pending =
                    self.get_pending_operation() == Some(call) && (call.is_read() || number == self.write_count);
                match (result, is_pending.then_some(self.session)) {
                    (None, session) => {
                        // Recording StaleConfig for a scatter read too would only double the state count.
                        self.router.on_stale_config(session.filter(|_| !call.is_read()), (shard, version));
                        event = Some(ShardingEvent::StaleConfig(shard));
                    }
                    (Some(result), Some(session)) => {
                        match self.router.on_response(layout, session, (shard, version), result) {
                            Some((OperationResult::Elements(keys), retried)) => {
                                emit_event(out, ObserverEvent::Scanned(keys));
                                self.router.invalidate_table();
                                event = retried;
                            }
                            other => event = other.and_then(|(_, retried)| retried),
                        }
                    }
                    (Some(_), None) => {}
                }
            }
            _ => {}
        }
        event.into_iter().for_each(|event| emit_event(out, ObserverEvent::Protocol(event)));
    }
}

impl Node {
    fn build_initial_state(&self, id: Id) -> State {
        let (layout, table) = (&self.layout, self.layout.build_initial_table());
        match usize::from(id).checked_sub(layout.shards) {
            None => {
                let ownership = layout.get_ownership(&table, Shard(id.into()));
                let (metadata, documents) = (
                    ShardMetadata { ownership, ..ShardMetadata::default() },
                    ownership.buckets.iter().map(|key| (key.into(), 0)).collect(),
                );
                State::Shard(SingleNodeShard { metadata, documents, ..SingleNodeShard::default() })
            }
            Some(0) => State::Config(ConfigServer::new(layout)),
            Some(session) => {
                let router = Router { table: Some(Arc::new(table)), ..Router::default() };
                State::Router(RouterWithClient { router, session: session as u8, write_count: 0, has_scanned: false })
            }
        }
    }

    /// Runs `handler` on a copy of `state`. A borrowed `state` stays borrowed unless it changed, which is how
    /// stateright detects a no-op.
    fn run_handler(
        &self,
        state: &mut Cow<State>,
        out: &mut Out<Self>,
        handler: impl FnOnce(&mut State, &mut Out<Self>),
    ) {
        let mut next = (**state).clone();
        handler(&mut next, out);
        if next != **state {
            out.save(next.to_durable_state());
            *state = Cow::Owned(next);
        }
    }
}

impl State {
    fn to_durable_state(&self) -> State {
        let mut state = self.clone();
        match &mut state {
            State::Shard(shard) => shard.progress = MigrationProgress::None,
            State::Router(router_state) => router_state.router.invalidate_table(),
            State::Config(_) => {}
        }
        state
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
        let state = saved.clone().unwrap_or_else(|| self.build_initial_state(id));
        out.save(state.to_durable_state());
        state
    }

    fn on_timeout(&self, _: Id, state: &mut Cow<State>, &node_action: &NodeAction, out: &mut Out<Self>) {
        if self.enabled_actions.contains(&node_action) {
            out.set_timer(node_action, model_timeout());
        }
        let layout = &*self.layout;
        self.run_handler(state, out, |state, out| match (state, node_action) {
            (State::Shard(shard), NodeAction::Shard(action)) => {
                SingleNodeIo { layout, shard, out }.run_handler(|context| context.perform_action(action))
            }
            (State::Config(config), NodeAction::Move(key, to)) => {
                if let Some(migration) = config.create_migration(layout, [key].into_iter().collect(), to) {
                    emit_event(out, ObserverEvent::Protocol(ShardingEvent::Requested(migration)));
                    out.send(migration.get_donor().0.into(), Msg::Control(Message::MoveRange(migration)));
                }
            }
            (State::Router(router_state), node_action) => router_state.perform_action(layout, node_action, out),
            _ => {}
        });
    }

    fn on_msg(&self, _: Id, state: &mut Cow<State>, from: Id, message: Msg, out: &mut Out<Self>) {
        let layout = &*self.layout;
        self.run_handler(state, out, |state, out| match (state, message) {
            (State::Shard(shard), Msg::Control(message)) => {
                SingleNodeIo { layout, shard, out }.run_handler(|context| context.on_message(&message))
            }
            (State::Shard(shard), Msg::Request { txn_number: number, version, call }) => {
                let session = (usize::from(from) - layout.shards) as u8;
                let result = SingleNodeIo { layout, shard, out }.serve_request(session, number, version, call);
                out.send(from, Msg::Reply { txn_number: number, version, call, result });
            }
            (State::Config(config), Msg::Control(message)) => {
                if let Some((result, event)) = config.on_message(layout, &message) {
                    event.into_iter().for_each(|event| emit_event(out, ObserverEvent::Protocol(event)));
                    out.send(from, Msg::Control(result));
                }
            }
            (State::Router(router_state), message) => router_state.on_msg(layout, from, message, out),
            _ => {}
        });
    }
}
