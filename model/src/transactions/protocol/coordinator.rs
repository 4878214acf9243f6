//! The coordinator of a two-phase commit.
//!
//! It records the participants, collects their votes, records the decision, collects their acknowledgements, and
//! deletes its record. The commands of each phase follow from the record alone, so a new primary resumes by sending
//! them again.

use crate::mutation::Mutation;
use crate::operation::Error;
use crate::transactions::{
    Command, Coordinator, Decision, Participant, ParticipantIo, Reply, ShardSet, Timestamp, TransactionEntry,
    TransactionEvent, TransactionId, TransactionTable, VolatileState,
};
use splitvote_shard_keys::Shard;
use std::collections::BTreeSet;

/// The command that a coordinator sends in its current phase.
pub struct CoordinatorRequest {
    pub id: TransactionId,
    pub command: Command,
    /// The participants that have not replied.
    pub recipients: ShardSet,
    /// The timestamp of the entry that must be majority-committed before the command is sent.
    pub waits_for: Option<Timestamp>,
}

impl VolatileState {
    /// Iterates over the request of each coordinator in `table`.
    pub fn iter_coordinator_requests(
        &self,
        table: &TransactionTable,
        mutations: &BTreeSet<Mutation>,
    ) -> impl Iterator<Item = CoordinatorRequest> {
        table.coordinators.iter().map(|(&id, &(timestamp, Coordinator { participants, decision }))| {
            let skips_wait = decision.is_some() && mutations.contains(&Mutation::DecisionNotMajorityCommitted);
            CoordinatorRequest {
                id,
                command: decision.map_or(Command::Prepare, Command::Decide),
                recipients: participants.difference(self.replies.get(&id).copied().unwrap_or_default().0),
                waits_for: (!skips_wait).then_some(timestamp),
            }
        })
    }
}

impl<S: ParticipantIo> Participant<'_, S> {
    /// Handles the `result` from `shard` for a command that the coordinator of the transaction `id` sent.
    pub fn on_participant_reply(&mut self, id: TransactionId, shard: Shard, result: &Result<Reply, Error>) {
        let Some(&(_, record)) = self.io.get_table().coordinators.get(&id) else { return };
        let has_ended = matches!(result, Ok(Reply::Committed) | Err(Error::NoSuchTransaction));
        let decision = match (record.decision, result) {
            (None, &Ok(Reply::Prepared(timestamp))) => match self.add_reply(id, shard, timestamp) {
                (shards, highest) if shards == record.participants => Some(Decision::Commit(highest)),
                _ => return,
            },
            (None, _) if has_ended => Some(Decision::Abort),
            (Some(_), _) if has_ended && self.add_reply(id, shard, 0).0 == record.participants => None,
            _ => return,
        };
        self.state.replies.remove(&id);
        let next_record = decision.map(|decision| Coordinator { decision: Some(decision), ..record });
        self.io.write_transaction_entry(Some(TransactionEntry::Coordinate(id, next_record)));
        if let Some(decision) = decision {
            self.io.emit_transaction_event(TransactionEvent::Decided(id.session, decision));
        }
    }

    /// Records a reply from `shard` with `timestamp`, and returns the phase's `(shards, highest_timestamp)` so far.
    fn add_reply(&mut self, id: TransactionId, shard: Shard, timestamp: Timestamp) -> (ShardSet, Timestamp) {
        let (shards, highest) = self.state.replies.entry(id).or_default();
        shards.insert(shard);
        *highest = timestamp.max(*highest);
        (*shards, *highest)
    }
}
