//! Routes the commands of transactions. Unlike other requests, the router retries none of them: it returns every
//! error, and the driver runs the transaction or its commit again.

use super::{Attempt, Mongos, RouterContext};
use crate::operation::{Error, Statement};
use crate::simulation::message::{TransactionReply, TransactionRequest};
use crate::simulation::{Event, Msg};
use crate::transactions::{Command, Reply, RouterTransaction, ShardSet, TransactionEvent};
use smallvec::SmallVec;
use splitvote_checker::actors::OBSERVER;
use splitvote_shard_keys::Shard;
use stateright::actor::Id;

/// A session's latest transaction.
#[derive(Clone, Debug, PartialEq, Hash)]
pub(super) struct RoutedTransaction {
    core: RouterTransaction,
    client: Id,
    /// The client's latest request.
    request: TransactionRequest,
    /// Whether `request` has a command that no shard has been sent yet.
    has_unsent_commands: bool,
    pending_attempts: SmallVec<Attempt, 2>,
}

impl Mongos {
    /// Returns the shard that has the version of the list in `statement` that `transaction` reads, with its version.
    /// Returns `None` if the router has no routing table.
    fn find_target(
        &self,
        layout: &crate::sharded_cluster::Layout,
        transaction: &RouterTransaction,
        statement: Statement,
    ) -> Option<Result<(Shard, u32), Error>> {
        let (table, bucket) = (self.core.table.as_ref()?, layout.get_bucket(statement.key));
        let (owner, snapshot) =
            (layout.get_owner(table, bucket), transaction.start.and_then(|start| start.get_cluster_snapshot()));
        let shard = snapshot.map_or(Some(owner), |time| self.placement_history.find_owner(bucket, time, owner));
        let get_target = |shard| (shard, table.get_shard_version(shard).map_or(0, |version| version.major));
        Some(shard.map(get_target).ok_or(Error::StaleChunkHistory))
    }
}

impl RouterContext<'_> {
    pub(super) fn on_transaction_request(&mut self, client: Id, request: TransactionRequest) {
        let (session, Mongos { transactions, cluster_time, .. }) = (request.id.session, &mut *self.mongos);
        *cluster_time = request.cluster_time.max(*cluster_time);
        let core = match (transactions.get_mut(&session), request.command) {
            (Some(routed), _) if routed.request.attempt >= request.attempt => return,
            (Some(routed), _) if routed.request.id == request.id => std::mem::take(&mut routed.core),
            (_, Command::Execute(_, Some(start))) => RouterTransaction::new(start.read_concern, *cluster_time),
            _ => RouterTransaction::default(),
        };
        let routed =
            RoutedTransaction { core, client, request, has_unsent_commands: true, pending_attempts: SmallVec::new() };
        let core = &mut transactions.entry(session).insert_entry(routed).into_mut().core;
        match request.command {
            Command::Execute(..) if core.start.is_some() => {}
            Command::Commit(token) => match core.begin_commit(token, &self.cluster.settings.mutations) {
                Ok(protocol) => {
                    let event = TransactionEvent::CommitStarted(session, protocol);
                    self.out.send(*OBSERVER, Msg::Event(Event::Transaction(event)))
                }
                Err(error) => self.end_command(session, Err(error)),
            },
            _ => self.end_command(session, Err(Error::NoSuchTransaction)),
        }
    }

    /// Returns `result` to the client of `session`. If the command was not a commit, an error aborts the transaction on
    /// every participant.
    fn end_command(&mut self, session: u8, result: Result<Reply, Error>) {
        let Mongos { transactions, monitors, cluster_time, .. } = &mut *self.mongos;
        let routed = transactions.get_mut(&session).expect("a command belongs to its session's transaction");
        let (TransactionRequest { attempt, id, command, .. }, cluster_time) = (routed.request, *cluster_time);
        (routed.has_unsent_commands, routed.pending_attempts) = Default::default();
        if result.is_err() && !matches!(command, Command::Commit(_)) {
            for primary in routed.core.participants.iter().filter_map(|shard| monitors[shard.0].find_primary()) {
                self.out
                    .send(primary, Msg::TransactionRequest(TransactionRequest::new(id, Command::Abort, cluster_time)));
            }
        }
        if command != Command::Abort {
            let reply =
                TransactionReply { attempt, id, result, recovery_shard: routed.core.recovery_shard, cluster_time };
            self.out.send(routed.client, Msg::TransactionReply(reply));
        }
    }

    /// Completes with `result` the attempt of `session` that matches `predicate`, if there is one.
    pub(super) fn complete_transaction_attempt(
        &mut self,
        session: u8,
        predicate: impl Fn(&Attempt) -> bool,
        result: Result<Reply, Error>,
    ) {
        let Some(routed) = self.mongos.transactions.get_mut(&session) else { return };
        let Some(index) = routed.pending_attempts.iter().position(predicate) else { return };
        let Attempt { member, target, .. } = routed.pending_attempts.remove(index);
        match result {
            Err(Error::StaleConfig) => self.mongos.core.on_stale_config(None, target),
            Err(error) if error.is_server_unavailable() => self.mongos.monitors[target.0.0].mark_unknown(member),
            _ => {}
        }
        let is_commit = matches!(routed.request.command, Command::Commit(_));
        match if is_commit { routed.core.on_commit_reply(target.0, result) } else { Some(result) } {
            Some(result) => self.end_command(session, result),
            None => routed.has_unsent_commands = true,
        }
    }

    /// Sends every command whose shard has a known primary. Returns whether a command needs the routing table.
    pub(super) fn send_transaction_commands(&mut self) -> bool {
        let unsent = self.mongos.transactions.iter().filter(|(_, routed)| routed.has_unsent_commands);
        let mut needs_table = false;
        for session in unsent.map(|(&session, _)| session).collect::<SmallVec<_, 8>>() {
            let routed = &self.mongos.transactions[&session];
            match routed.request.command {
                Command::Execute(statement, _) => {
                    match self.mongos.find_target(self.cluster.get_layout(), &routed.core, statement) {
                        Some(Ok((shard, version))) => self.send_to_primaries(session, shard.into(), version),
                        Some(Err(error)) => self.end_command(session, Err(error)),
                        None => needs_table = true,
                    }
                }
                _ => self.send_to_primaries(session, routed.core.get_commit_request().unzip().1.unwrap_or_default(), 0),
            }
        }
        needs_table
    }

    /// Sends the current command of `session`, with `shard_version`, to those of `shards` that do not have it yet.
    fn send_to_primaries(&mut self, session: u8, shards: ShardSet, shard_version: u32) {
        let Mongos { transactions, monitors, attempt_count, cluster_time, now, .. } = &mut *self.mongos;
        let routed = transactions.get_mut(&session).expect("a command belongs to its session's transaction");
        routed.has_unsent_commands = false;
        for shard in shards.iter() {
            if routed.pending_attempts.iter().any(|pending| pending.target.0 == shard) {
                continue;
            }
            let Some(member) = monitors[shard.0].find_primary() else {
                monitors[shard.0].request_immediate_checks(*now, self.out);
                routed.has_unsent_commands = true;
                continue;
            };
            let command = match (routed.request.command, routed.core.get_commit_request()) {
                (Command::Execute(statement, _), _) => routed.core.route_statement(statement, shard),
                (_, request) => request.expect("the commit has begun").0,
            };
            *attempt_count += 1;
            let (attempt, cluster_time) = (*attempt_count, *cluster_time);
            routed.pending_attempts.push(Attempt { attempt, member, target: (shard, shard_version) });
            let request = TransactionRequest { attempt, command, shard_version, cluster_time, ..routed.request };
            self.out.send(member, Msg::TransactionRequest(request));
        }
    }
}
