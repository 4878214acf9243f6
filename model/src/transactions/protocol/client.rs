//! A driver's state for one attempt at a transaction.
//!
//! An error before the commit has the label `TransientTransactionError`, and so has `NoSuchTransaction` from a commit:
//! the transaction never commits, and may be run again under a new number. Any other error from a commit has the label
//! `UnknownTransactionCommitResult`, and only the commit may be retried.

use crate::config::concerns::ReadConcern;
use crate::operation::{Error, List, Statement};
use crate::transactions::{Command, Reply, Start};
use splitvote_shard_keys::Shard;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClientTransaction {
    /// The list after each statement that has been executed.
    pub lists: Vec<List>,
    /// The recovery token in the router's last reply.
    recovery_shard: Option<Shard>,
    /// Whether a commit has been sent, and no reply has shown that the transaction is aborted.
    pub may_be_committed: bool,
}

/// The state of a transaction after a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientProgress {
    /// The next statement or the commit may follow.
    Executed,
    Committed,
    Aborted(Error),
    CommitUnknown(Error),
}

impl ClientTransaction {
    /// Returns the command for the next `statement` of a transaction with `read_concern`.
    pub fn build_statement(&self, statement: Statement, read_concern: ReadConcern) -> Command {
        Command::Execute(statement, self.lists.is_empty().then_some(Start { read_concern, router_time: None }))
    }

    /// Returns the command for the commit or for its retry.
    pub fn begin_commit(&mut self) -> Command {
        self.may_be_committed = true;
        Command::Commit(self.recovery_shard)
    }

    /// Handles the `result` of the last command, which came with the recovery `token`.
    pub(crate) fn on_reply(&mut self, result: Result<Reply, Error>, token: Option<Shard>) -> ClientProgress {
        self.recovery_shard = token.or(self.recovery_shard);
        match result {
            Ok(Reply::Executed(list)) => {
                self.lists.push(list);
                ClientProgress::Executed
            }
            Ok(Reply::Committed) => ClientProgress::Committed,
            Ok(Reply::Prepared(_)) => unreachable!("only a coordinator sends prepareTransaction"),
            Err(error) if self.may_be_committed && error != Error::NoSuchTransaction => {
                ClientProgress::CommitUnknown(error)
            }
            Err(error) => {
                self.may_be_committed = false;
                ClientProgress::Aborted(error)
            }
        }
    }
}
