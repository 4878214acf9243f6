//! A primary's part in a transaction: it executes statements on a snapshot, and commits, prepares or aborts.
//!
//! A transaction is *open* until it is committed or prepared. An open transaction exists only in its primary's memory,
//! so a step-down or a crash aborts it.

use crate::mutation::Mutation;
use crate::operation::{Error, List, Statement};
use crate::transactions::{
    Command, Coordinator, RecordState, Reply, ShardSet, Start, Timestamp, TransactionEntry, TransactionEvent,
    TransactionId, TransactionTable, Writes,
};
use std::collections::{BTreeMap, BTreeSet};

/// The storage interface of a primary. The model checker implements it with an in-memory table, and the simulator with
/// a replicated oplog.
pub(crate) trait ParticipantIo {
    fn get_table(&self) -> &TransactionTable;
    /// Returns the timestamp of the last oplog entry.
    fn get_last_timestamp(&self) -> Timestamp;
    /// Returns the timestamp at which the shard last received any range, or `None` if it does not own `key`.
    fn get_arrival_time(&self, key: u32) -> Option<Timestamp>;
    /// Appends `entry` to the oplog and applies it. `None` is a no-op.
    fn write_transaction_entry(&mut self, entry: Option<TransactionEntry>);
    fn emit_transaction_event(&mut self, event: TransactionEvent);
}

/// A primary's in-memory transaction state, which a crash or a step-down loses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolatileState {
    /// Each session's open transaction.
    open: BTreeMap<u8, OpenTransaction>,
    /// `(number, no_op_timestamp)` of each session's last read-only commit, which has no replicated record.
    read_only_commits: BTreeMap<u8, (u32, Timestamp)>,
    /// `(shards, highest_prepare_timestamp)` of the replies that each coordinator has received in its current phase.
    pub(super) replies: BTreeMap<TransactionId, (ShardSet, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct OpenTransaction {
    number: u32,
    snapshot: Timestamp,
    /// The time after which no range may have come to this shard, unless the router routes by the snapshot's time.
    placement_time: Option<Timestamp>,
    writes: Vec<(u32, List)>,
}

/// The response to a command.
pub(crate) struct Response {
    pub result: Result<Reply, Error>,
    /// The timestamp of the entry that must satisfy the command's write concern before the result is sent.
    pub waits_for: Option<Timestamp>,
}

/// The context of one handler call.
pub(crate) struct Participant<'a, S> {
    pub mutations: &'a BTreeSet<Mutation>,
    pub state: &'a mut VolatileState,
    pub io: &'a mut S,
}

impl VolatileState {
    pub fn iter_open_ids(&self) -> impl Iterator<Item = TransactionId> {
        self.open.iter().map(|(&session, open)| TransactionId { session, number: open.number })
    }

    /// Iterates over the keys that an open or a prepared transaction has written, given the replicated `table`.
    pub fn iter_locked_keys<'a>(&'a self, table: &'a TransactionTable) -> impl Iterator<Item = u32> {
        let open_writes = self.open.values().flat_map(|open| &open.writes);
        open_writes.chain(table.iter_prepared().flat_map(|(_, writes)| writes.iter())).map(|&(key, _)| key)
    }

    /// Aborts the transaction `id` if it is open, and returns whether it was.
    pub fn abort_transaction(&mut self, id: TransactionId) -> bool {
        self.take_open(id).is_some()
    }

    fn take_open(&mut self, id: TransactionId) -> Option<OpenTransaction> {
        self.open.get(&id.session).filter(|open| open.number == id.number)?;
        self.open.remove(&id.session)
    }
}

impl<S: ParticipantIo> Participant<'_, S> {
    /// Handles `command` for the transaction `id`. Returns `None` if the command must wait for a prepared transaction
    /// or a coordinator, in which case the caller handles it again after a later entry.
    pub fn handle_command(&mut self, id: TransactionId, command: Command) -> Option<Response> {
        let table = self.io.get_table();
        match command {
            Command::Execute(statement, start) => {
                return Some(Response { result: self.execute_statement(id, statement, start)?, waits_for: None });
            }
            Command::Abort => {
                self.state.abort_transaction(id);
                return Some(Response { result: Err(Error::NoSuchTransaction), waits_for: None });
            }
            Command::CoordinateCommit(_) if table.coordinators.contains_key(&id) => return None,
            // Only an open transaction gets a coordinator. So a late command cannot start a second one, which would
            // find no prepared participant and report an abort.
            Command::CoordinateCommit(participants)
                if !participants.is_empty() && self.state.iter_open_ids().any(|open| open == id) =>
            {
                let entry = TransactionEntry::Coordinate(id, Some(Coordinator { participants, decision: None }));
                self.io.write_transaction_entry(Some(entry));
                return None;
            }
            Command::Decide(decision) if table.get_prepared_writes(id).is_some() => {
                self.io.write_transaction_entry(Some(TransactionEntry::Decide(id, decision)));
                self.io.emit_transaction_event(TransactionEvent::DecisionApplied(id.session, decision));
            }
            Command::Commit(_) if let Some(open) = self.state.take_open(id) => self.commit_directly(id, open),
            Command::Prepare if let Some(open) = self.state.take_open(id) => {
                self.io.write_transaction_entry(Some(TransactionEntry::Prepare(id, open.writes.into())));
                self.io.emit_transaction_event(TransactionEvent::Prepared(id.session, self.io.get_last_timestamp()));
            }
            // A request for the outcome aborts an open transaction, so that the answer stays true.
            _ => drop(self.state.abort_transaction(id)),
        }
        self.report_status(id, command)
    }

    fn commit_directly(&mut self, id: TransactionId, OpenTransaction { writes, .. }: OpenTransaction) {
        let is_read_only = writes.is_empty();
        self.io.write_transaction_entry((!is_read_only).then(|| TransactionEntry::Commit(id, Writes::from(writes))));
        let (session, timestamp) = (id.session, self.io.get_last_timestamp());
        if is_read_only {
            self.state.read_only_commits.insert(session, (id.number, timestamp));
        }
        self.io.emit_transaction_event(TransactionEvent::Committed { session, timestamp, is_read_only });
    }

    /// Responds to `command` with the status of the transaction `id`, which is not open.
    fn report_status(&mut self, id: TransactionId, command: Command) -> Option<Response> {
        let record = self.io.get_table().get_session_record(id.session).filter(|record| record.number == id.number);
        let read_only_commit = self.state.read_only_commits.get(&id.session).filter(|commit| commit.0 == id.number);
        let (result, timestamp, mutation) =
            match (record.map(|record| (&record.state, record.timestamp)), read_only_commit) {
                (Some((RecordState::Prepared(_), timestamp)), _) if command == Command::Prepare => {
                    (Ok(Reply::Prepared(timestamp)), timestamp, Some(Mutation::PrepareNotMajorityCommitted))
                }
                (Some((RecordState::Prepared(_), _)), _) => return None,
                (Some((RecordState::Committed, timestamp)), _) | (None, Some(&(_, timestamp))) => {
                    (Ok(Reply::Committed), timestamp, None)
                }
                // The transaction may have an entry on another branch. Committing a no-op shows that no such branch can
                // become the committed one.
                (None, None) => {
                    self.io.write_transaction_entry(None);
                    self.io.emit_transaction_event(TransactionEvent::NotFound(id.session));
                    (
                        Err(Error::NoSuchTransaction),
                        self.io.get_last_timestamp(),
                        Some(Mutation::AbortNotMajorityCommitted),
                    )
                }
            };
        let skips_wait = mutation.is_some_and(|mutation| self.mutations.contains(&mutation));
        Some(Response { result, waits_for: (!skips_wait).then_some(timestamp) })
    }

    /// Executes `statement`, or returns `None` if it must wait. An error aborts the transaction.
    fn execute_statement(
        &mut self,
        id: TransactionId,
        statement: Statement,
        start: Option<Start>,
    ) -> Option<Result<Reply, Error>> {
        let open = match (self.state.take_open(id), start) {
            (Some(open), _) => Ok(open),
            (None, Some(start)) => self.start_transaction(id, start)?,
            (None, None) => Err(Error::NoSuchTransaction),
        };
        let mut open = match open {
            Ok(open) => open,
            Err(error) => return Some(Err(error)),
        };
        let (session, snapshot) = (id.session, open.snapshot);
        let result = self.access_list(&mut open, statement);
        self.io.emit_transaction_event(match result {
            Some(Ok(_)) => TransactionEvent::Executed { session, statement, snapshot },
            Some(Err(error)) => TransactionEvent::Conflict { session, key: statement.key, error },
            None => TransactionEvent::PrepareConflict { session, key: statement.key },
        });
        if !matches!(result, Some(Err(_))) {
            self.state.open.insert(session, open);
        }
        Some(result?.map(Reply::Executed))
    }

    /// Takes the snapshot of the transaction `id`, and aborts any earlier one of its session. Returns `None` if the
    /// earlier one is prepared.
    fn start_transaction(&mut self, id: TransactionId, start: Start) -> Option<Result<OpenTransaction, Error>> {
        let (record, state) = (self.io.get_table().get_session_record(id.session), &mut *self.state);
        let known_numbers = [
            record.map(|record| record.number),
            state.open.get(&id.session).map(|open| open.number),
            state.read_only_commits.get(&id.session).map(|commit| commit.0),
        ];
        if known_numbers.into_iter().flatten().any(|number| number >= id.number) {
            return Some(Err(Error::TransactionTooOld));
        }
        state.open.remove(&id.session);
        if record.is_some_and(|record| record.state != RecordState::Committed) {
            return None;
        }
        let cluster_snapshot = start.get_cluster_snapshot();
        Some(Ok(OpenTransaction {
            number: id.number,
            snapshot: cluster_snapshot.unwrap_or_else(|| self.io.get_last_timestamp()),
            placement_time: start.router_time.filter(|_| cluster_snapshot.is_none()),
            writes: Vec::new(),
        }))
    }

    /// Performs `statement` in `open`, which the state does not contain meanwhile. Returns the resulting list, or `None`
    /// if the statement must wait.
    fn access_list(
        &self,
        open: &mut OpenTransaction,
        Statement { key, element }: Statement,
    ) -> Option<Result<List, Error>> {
        let (table, is_enforced) = (self.io.get_table(), |mutation| !self.mutations.contains(&mutation));
        // A snapshot from before a range arrived lacks its lists, and a former owner must not write to a range.
        let has_moved = match (self.io.get_arrival_time(key), open.placement_time) {
            (Some(arrival), Some(placement)) => arrival > placement && is_enforced(Mutation::NoPlacementConflict),
            (arrival, _) => arrival.is_none() && element.is_some(),
        };
        if has_moved {
            return Some(Err(Error::MigrationConflict));
        }
        if let Some((_, list)) = open.writes.iter_mut().find(|(written, _)| *written == key) {
            list.extend(element);
            return Some(Ok(list.clone()));
        }
        // A transaction that was prepared at or before the snapshot may get a commit timestamp within the snapshot.
        let blocks_read = |(timestamp, writes): (Timestamp, &Writes)| {
            timestamp <= open.snapshot && writes.iter().any(|&(written, _)| written == key)
        };
        if table.iter_prepared().any(blocks_read) && is_enforced(Mutation::NoPrepareConflict) {
            return None;
        }
        let mut list = table.read_list(key, open.snapshot);
        if let Some(element) = element {
            let has_conflict = table.get_versions(key).last().is_some_and(|&(timestamp, _)| timestamp > open.snapshot)
                || self.state.iter_locked_keys(table).any(|locked| locked == key);
            if has_conflict && is_enforced(Mutation::NoWriteConflict) {
                return Some(Err(Error::WriteConflict));
            }
            list.push(element);
            open.writes.push((key, list.clone()));
        }
        Some(Ok(list))
    }
}
