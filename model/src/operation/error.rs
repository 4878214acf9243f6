//! The errors that an operation can return to its client.

/// The error of an operation, with MongoDB's and the drivers' names.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantNames,
)]
#[non_exhaustive]
pub enum Error {
    /// Code 10107: the server is not a writable primary, and nothing was written.
    NotWritablePrimary,
    /// Code 13435: a read for the primary reached a secondary.
    NotPrimaryNoSecondaryOk,
    /// Code 13436: the member is removed, in initial sync or too stale, so it serves no read.
    NotPrimaryOrSecondary,
    /// Code 134: the member knows of no commit point yet.
    ReadConcernMajorityNotAvailableYet,
    /// Code 11602: the primary stepped down while the operation waited.
    InterruptedDueToReplStateChange,
    /// Code 64: the `wtimeout` expired. The write is not undone.
    WriteConcernFailed,
    /// Code 13388: the shard has another version, or is in a critical section. Only a transaction returns it to a client.
    StaleConfig,
    /// Code 112: another transaction has written the document since this one's snapshot.
    WriteConflict,
    /// Code 251: the server does not have the transaction, which will never commit.
    NoSuchTransaction,
    /// Code 225: the session has started a later transaction.
    TransactionTooOld,
    /// Code 272: the document's range has moved during the transaction.
    MigrationConflict,
    /// Code 250: the router no longer knows which shard owned the range at the transaction's snapshot.
    StaleChunkHistory,
    /// The connection was closed.
    NetworkError,
    /// The operation's timeout expired before a response arrived.
    Timeout,
    /// The client found no suitable server.
    ServerSelectionTimeout,
    /// Write concern 0 requests no response.
    Unacknowledged,
}

impl Error {
    /// Returns whether a write that got this error on its first attempt definitely did not happen.
    pub(crate) fn is_definite_failure(self) -> bool {
        matches!(self, Error::NotWritablePrimary | Error::ServerSelectionTimeout)
    }

    /// Returns whether the error of a transaction's command shows that its server is unreachable or no longer primary.
    pub(crate) fn is_server_unavailable(self) -> bool {
        matches!(self, Error::NotWritablePrimary | Error::InterruptedDueToReplStateChange | Error::NetworkError)
    }
}
