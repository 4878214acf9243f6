//! A router's state for one transaction. It chooses the cheapest commit protocol that is atomic for the shards that
//! the transaction has read and written.

use crate::config::concerns::ReadConcern;
use crate::mutation::Mutation;
use crate::operation::{Error, Statement};
use crate::transactions::{Command, CommitProtocol, Reply, ShardSet, Start, Timestamp};
use splitvote_shard_keys::Shard;
use std::collections::BTreeSet;

/// A transaction at a router. The default value is one that began at another router, or before a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RouterTransaction {
    /// The options for each participant, if the transaction began at this router.
    pub start: Option<Start>,
    pub participants: ShardSet,
    writers: ShardSet,
    /// The first participant.
    coordinator: Option<Shard>,
    /// The first participant that wrote, which the driver gets as its recovery token.
    pub recovery_shard: Option<Shard>,
    /// The latest attempt at the commit.
    commit: Option<CommitAttempt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct CommitAttempt {
    command: Command,
    /// The shards whose replies to `command` are outstanding.
    recipients: ShardSet,
    /// The shard that gets `command` once all recipients have committed.
    last_recipient: Option<Shard>,
}

impl RouterTransaction {
    /// Starts a transaction with `read_concern` at the router's `cluster_time`.
    pub fn new(read_concern: ReadConcern, cluster_time: Timestamp) -> Self {
        RouterTransaction { start: Some(Start { read_concern, router_time: Some(cluster_time) }), ..Self::default() }
    }

    /// Makes `shard` a participant, and returns the command that executes `statement` there.
    pub fn route_statement(&mut self, statement: Statement, shard: Shard) -> Command {
        self.coordinator.get_or_insert(shard);
        if statement.element.is_some() {
            self.writers.insert(shard);
            self.recovery_shard.get_or_insert(shard);
        }
        let is_new = self.participants.insert(shard);
        Command::Execute(statement, self.start.filter(|_| is_new))
    }

    /// Begins an attempt at the commit, for a driver with the recovery `token`. Without participants or a token the
    /// transaction wrote nothing, so the driver may run it again.
    pub fn begin_commit(
        &mut self,
        token: Option<Shard>,
        mutations: &BTreeSet<Mutation>,
    ) -> Result<CommitProtocol, Error> {
        // A reader keeps no replicated record of its commit. After its failover it would report an abort, although the
        // writer may have committed in the first attempt.
        let skips_readers = self.commit.is_some() && !mutations.contains(&Mutation::RestartSingleWriteShardCommit);
        let protocol = match (self.participants.len(), self.writers.len()) {
            (0, _) => CommitProtocol::Recovery,
            (1, _) => CommitProtocol::SingleShard,
            (_, 0) => CommitProtocol::ReadOnly,
            (_, 1) if skips_readers => CommitProtocol::Recovery,
            (_, 1) => CommitProtocol::SingleWriter,
            _ => CommitProtocol::TwoPhase,
        };
        let (command, recipients, last_recipient) = match protocol {
            CommitProtocol::Recovery => {
                let shard = self.recovery_shard.or(token).ok_or(Error::NoSuchTransaction)?;
                (Command::CoordinateCommit(ShardSet::default()), shard.into(), None)
            }
            CommitProtocol::SingleShard | CommitProtocol::ReadOnly => (Command::Commit(None), self.participants, None),
            CommitProtocol::SingleWriter => {
                (Command::Commit(None), self.participants.difference(self.writers), self.recovery_shard)
            }
            CommitProtocol::TwoPhase => {
                let coordinator = self.coordinator.expect("the first participant coordinates");
                (Command::CoordinateCommit(self.participants), coordinator.into(), None)
            }
        };
        self.commit = Some(CommitAttempt { command, recipients, last_recipient });
        Ok(protocol)
    }

    /// Returns `(command, recipients)` for the replies that the commit is waiting for.
    pub fn get_commit_request(&self) -> Option<(Command, ShardSet)> {
        self.commit.map(|attempt| (attempt.command, attempt.recipients))
    }

    /// Handles the `result` from `shard` during the commit. Returns the driver's result once the attempt has ended.
    pub fn on_commit_reply(&mut self, shard: Shard, result: Result<Reply, Error>) -> Option<Result<Reply, Error>> {
        let attempt = self.commit.as_mut().filter(|attempt| attempt.recipients.contains(shard))?;
        attempt.recipients = attempt.recipients.difference(shard.into());
        if result.is_err() {
            (attempt.recipients, attempt.last_recipient) = Default::default();
        } else if attempt.recipients.is_empty() {
            attempt.recipients = attempt.last_recipient.take().map(ShardSet::from).unwrap_or_default();
        }
        attempt.recipients.is_empty().then_some(result)
    }
}
