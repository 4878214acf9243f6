//! A router: a cached routing table, and the requests in progress.
//!
//! A request includes its shard's version from the table. One version identifies one set of ranges, so the responses
//! to a scatter read that all match one table cover each range once, whenever they arrived.

use crate::operation::{ClientCall, OperationResult};
use crate::sharded_cluster::{Layout, ShardingEvent};
use splitvote_shard_keys::{RoutingTable, Shard};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A router's state. None of it is durable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Router {
    /// The cached routing table, or `None` while it needs a refresh.
    pub(crate) table: Option<Arc<RoutingTable>>,
    /// The requests in progress, by session id.
    pub(crate) pending_requests: BTreeMap<u8, PendingRequest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PendingRequest {
    pub call: ClientCall,
    /// The keys that each shard has returned to a scatter read under the current table.
    pub partial_results: BTreeMap<Shard, Box<[u32]>>,
    pub got_stale_config: bool,
}

impl Router {
    /// Returns whether the router has a routing table.
    pub fn has_table(&self) -> bool {
        self.table.is_some()
    }

    /// Starts `call` for `session`, replacing any earlier request of that session.
    pub fn start_request(&mut self, session: u8, call: ClientCall) {
        self.pending_requests
            .insert(session, PendingRequest { call, partial_results: BTreeMap::new(), got_stale_config: false });
    }

    /// Discards the pending request of `session`.
    pub fn cancel_request(&mut self, session: u8) {
        self.pending_requests.remove(&session);
    }

    /// Returns the operation that `session` has in progress, if any.
    pub fn get_pending_operation(&self, session: u8) -> Option<ClientCall> {
        self.pending_requests.get(&session).map(|request| request.call)
    }

    fn get_shard_version(&self, shard: Shard) -> Option<u32> {
        Some(self.table.as_ref()?.get_shard_version(shard)?.major)
    }

    /// Returns `(shard, version)` for each shard that `call` targets.
    pub fn route_operation(&self, layout: &Layout, call: ClientCall) -> impl Iterator<Item = (Shard, u32)> {
        let owner =
            self.table.as_ref().zip(call.get_key()).map(|(table, key)| layout.get_owner(table, layout.get_bucket(key)));
        let shards = layout.iter_shards().filter(move |&shard| owner.is_none_or(|owner| owner == shard));
        shards.filter_map(|shard| Some((shard, self.get_shard_version(shard)?)))
    }

    /// Returns `(shard, version)` for each shard that has not yet responded to the request of `session`.
    pub fn list_pending_targets(&self, layout: &Layout, session: u8) -> impl Iterator<Item = (Shard, u32)> {
        let request = self.pending_requests.get(&session).into_iter();
        request.flat_map(|request| {
            self.route_operation(layout, request.call).filter(|(shard, _)| !request.partial_results.contains_key(shard))
        })
    }

    /// Handles the `result` from `shard` for a request of `session` with `version`. Once the request is complete,
    /// returns the client's result, with a `Retried` event if the request got StaleConfig earlier.
    pub fn on_response(
        &mut self,
        layout: &Layout,
        session: u8,
        (shard, version): (Shard, u32),
        mut result: OperationResult,
    ) -> Option<(OperationResult, Option<ShardingEvent>)> {
        if let OperationResult::Elements(part) = result {
            self.get_shard_version(shard).filter(|&expected| expected == version)?;
            self.pending_requests.get_mut(&session)?.partial_results.entry(shard).or_insert(part);
            if self.list_pending_targets(layout, session).next().is_some() {
                return None;
            }
            result = OperationResult::Elements(
                itertools::kmerge(self.pending_requests[&session].partial_results.values()).copied().collect(),
            );
        }
        Some((result, self.pending_requests.remove(&session)?.got_stale_config.then_some(ShardingEvent::Retried)))
    }

    /// Handles StaleConfig from `shard` for a request with `version`. If `session` is given, the request was that
    /// session's.
    pub fn on_stale_config(&mut self, session: Option<u8>, (shard, version): (Shard, u32)) {
        session
            .and_then(|session| self.pending_requests.get_mut(&session))
            .into_iter()
            .for_each(|request| request.got_stale_config = true);
        if self.get_shard_version(shard) == Some(version) {
            self.invalidate_table();
        }
    }

    /// Discards the cached table and the partial results, so that scatter reads restart.
    pub fn invalidate_table(&mut self) {
        self.table = None;
        self.pending_requests.values_mut().for_each(|request| request.partial_results.clear());
    }

    /// Caches `table` if the router has none. A delayed table is merely stale, which the shards report with
    /// StaleConfig.
    pub fn on_table(&mut self, table: Arc<RoutingTable>) -> Option<ShardingEvent> {
        self.table.is_none().then(|| ShardingEvent::Refreshed(self.table.insert(table).version().major))
    }
}
