//! `Rewrite` implementations that permute shard ids, for symmetry reduction.

use super::{Msg, NodeAction, ObserverState, State};
use crate::sharded_cluster::{Message, Migration};
use splitvote_shard_keys::{RoutingTable, Shard};
use stateright::actor::Id;
use stateright::{Rewrite, RewritePlan};
use std::sync::Arc;

struct ShardRewriter<'a, S>(&'a RewritePlan<Id, S>);

impl<S> ShardRewriter<'_, S> {
    fn rewrite_shard(&self, Shard(shard): Shard) -> Shard {
        Shard(Id::from(shard).rewrite(self.0).into())
    }

    fn rewrite_shard_index(&self, shard: &mut u8) {
        *shard = self.rewrite_shard(Shard((*shard).into())).0 as u8;
    }

    fn rewrite_migration(&self, migration: &mut Migration) {
        migration.shards.iter_mut().for_each(|shard| self.rewrite_shard_index(shard));
    }

    fn rewrite_table(&self, table: &mut Arc<RoutingTable>) {
        *table = Arc::new(table.map_shards(|shard| self.rewrite_shard(shard)));
    }
}

impl Rewrite<Id> for State {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        let (mut state, rename) = (self.clone(), ShardRewriter(plan));
        match &mut state {
            State::Shard(shard) => shard
                .metadata
                .active_migration
                .iter_mut()
                .for_each(|record| rename.rewrite_migration(&mut record.migration)),
            State::Config(config) => rename.rewrite_table(&mut config.table),
            State::Router(router_state) => {
                router_state.router.table.iter_mut().for_each(|table| rename.rewrite_table(table));
                for request in router_state.router.pending_requests.values_mut() {
                    request.partial_results = request
                        .partial_results
                        .iter()
                        .map(|(&shard, part)| (rename.rewrite_shard(shard), part.clone()))
                        .collect();
                }
            }
        }
        state
    }
}

impl Rewrite<Id> for NodeAction {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        match *self {
            NodeAction::Move(key, to) => NodeAction::Move(key, ShardRewriter(plan).rewrite_shard(to)),
            NodeAction::Scan(shard) => NodeAction::Scan(ShardRewriter(plan).rewrite_shard(shard)),
            other => other,
        }
    }
}

/// Observer events are never delayed, so their shard ids need no rewriting.
impl Rewrite<Id> for Msg {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        let (mut message, rename) = (self.clone(), ShardRewriter(plan));
        match &mut message {
            Msg::Control(
                Message::MoveRange(migration)
                | Message::Start(migration)
                | Message::Commit(migration)
                | Message::Fence(migration)
                | Message::Release(migration),
            ) => rename.rewrite_migration(migration),
            Msg::Control(Message::Reread(_, shard)) => *shard = rename.rewrite_shard(*shard),
            Msg::Control(Message::Table(table)) => rename.rewrite_table(table),
            _ => {}
        }
        message
    }
}

impl Rewrite<Id> for ObserverState {
    fn rewrite<S>(&self, plan: &RewritePlan<Id, S>) -> Self {
        let mut record = self.clone();
        record.previous_owners.0.iter_mut().flatten().for_each(|shard| ShardRewriter(plan).rewrite_shard_index(shard));
        record
    }
}
