//! Client operations and their results.

mod error;
mod transaction;

pub use error::Error;
pub(crate) use transaction::explain_unrepeatable_read;
pub use transaction::{List, Statement, Transaction};

use itertools::Either;
use splitvote_histories::Datum;

/// A client operation on a register, on the set or on lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClientCall {
    /// Reads a register.
    Read {
        /// The register's key.
        key: u32,
    },
    /// Sets a register.
    Write {
        /// The register's key.
        key: u32,
        /// The value to write.
        value: i32,
    },
    /// Sets a register to `new` if its value is `old`.
    Cas {
        /// The register's key.
        key: u32,
        /// The expected value.
        old: i32,
        /// The value to write.
        new: i32,
    },
    /// Deletes a register's document.
    Delete {
        /// The register's key.
        key: u32,
    },
    /// Adds to the set.
    Add {
        /// The element to add.
        element: u32,
    },
    /// Reads the set.
    ReadAll,
    /// Reads lists and appends to them, in one transaction.
    Transaction(Transaction),
}

/// A server's result for an operation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OperationResult {
    /// The write satisfied its write concern.
    Done,
    /// A compare-and-set found another value.
    Mismatch,
    /// The register's value, or `None` if its document does not exist.
    Value(Option<i32>),
    /// The set's elements.
    Elements(Box<[u32]>),
    /// The list after each statement of a committed transaction.
    Lists(Box<[List]>),
}

impl ClientCall {
    /// Returns whether the operation is read-only.
    pub fn is_read(self) -> bool {
        match self {
            ClientCall::Transaction(transaction) => transaction.iter_appends().next().is_none(),
            _ => matches!(self, ClientCall::Read { .. } | ClientCall::ReadAll),
        }
    }

    /// Returns whether the operation is a read, or a transaction with a read.
    pub fn has_read(self) -> bool {
        match self {
            ClientCall::Transaction(transaction) => {
                transaction.iter_statements().any(|statement| statement.element.is_none())
            }
            _ => self.is_read(),
        }
    }

    /// Returns the key of the operation's first document, or `None` for a read of the whole set.
    pub fn get_key(self) -> Option<u32> {
        match self {
            ClientCall::Read { key }
            | ClientCall::Write { key, .. }
            | ClientCall::Cas { key, .. }
            | ClientCall::Delete { key } => Some(key),
            ClientCall::Add { element } => Some(element),
            ClientCall::Transaction(transaction) => transaction.iter_statements().next().map(|statement| statement.key),
            ClientCall::ReadAll => None,
        }
    }

    /// Iterates over the keys of the documents that the operation writes.
    pub fn iter_written_keys(self) -> impl Iterator<Item = u32> {
        match self {
            ClientCall::Transaction(transaction) => Either::Left(transaction.iter_appends().map(|(key, _)| key)),
            _ => Either::Right(self.get_key().filter(|_| !self.is_read()).into_iter()),
        }
    }

    /// Returns the value that a write stores in its document, or `None` for any other operation.
    pub fn get_written_value(self) -> Option<i32> {
        match self {
            ClientCall::Write { value, .. } | ClientCall::Cas { new: value, .. } => Some(value),
            ClientCall::Add { .. } => Some(1),
            ClientCall::Delete { .. } | ClientCall::Read { .. } | ClientCall::ReadAll | ClientCall::Transaction(_) => {
                None
            }
        }
    }

    /// Returns the operation's `:f` in a Jepsen history.
    #[inline]
    pub fn get_function_name(self) -> &'static str {
        match self {
            ClientCall::Read { .. } | ClientCall::ReadAll => "read",
            ClientCall::Write { .. } | ClientCall::Delete { .. } => "write",
            ClientCall::Cas { .. } => "cas",
            ClientCall::Add { .. } => "add",
            ClientCall::Transaction(_) => "txn",
        }
    }

    /// Calls `write` with the operation's Jepsen `:value`, which is `[key value]` for a register. A read's value comes
    /// from `result`.
    #[inline]
    pub fn with_value<T>(self, result: Option<&OperationResult>, write: impl FnOnce(Datum) -> T) -> T {
        let int = |number: i32| Datum::Int(number.into());
        let key = |key: u32| Datum::Int(key.into());
        match (self, result) {
            (ClientCall::Read { key: document_key }, Some(&OperationResult::Value(Some(value))))
            | (ClientCall::Write { key: document_key, value }, _) => {
                write(Datum::List(&[key(document_key), int(value)]))
            }
            (ClientCall::Read { key: document_key } | ClientCall::Delete { key: document_key }, _) => {
                write(Datum::List(&[key(document_key), Datum::Nil]))
            }
            (ClientCall::Cas { key: document_key, old, new }, _) => {
                write(Datum::List(&[key(document_key), Datum::List(&[int(old), int(new)])]))
            }
            (ClientCall::Add { element }, _) => write(key(element)),
            (ClientCall::ReadAll, Some(OperationResult::Elements(elements))) => {
                write(Datum::List(&elements.iter().copied().map(key).collect::<Vec<_>>()))
            }
            (ClientCall::ReadAll, _) => write(Datum::Nil),
            (ClientCall::Transaction(transaction), Some(OperationResult::Lists(lists))) => {
                transaction.with_value(lists, write)
            }
            (ClientCall::Transaction(transaction), _) => transaction.with_value(&[], write),
        }
    }

    /// Formats the operation as a noun phrase for traces, such as `read of key 3`.
    pub fn format_description(self) -> String {
        match self {
            ClientCall::Read { key } => format!("read of key {key}"),
            ClientCall::Write { key, value } => format!("write of {value} to key {key}"),
            ClientCall::Cas { key, old, new } => format!("cas of key {key} from {old} to {new}"),
            ClientCall::Delete { key } => format!("delete of key {key}"),
            ClientCall::Add { element } => format!("add of {element}"),
            ClientCall::ReadAll => "read of the set".into(),
            ClientCall::Transaction(transaction) => format!("transaction `{transaction}`"),
        }
    }
}
