//! The errors in an audit's inputs.

use crate::config::SettingError;
use crate::config::connection_string::ConnectionStringError;
use crate::replica_set::WriteConcernError;

/// An error in a connection string. It quotes at most one option, and never a sensitive one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UriError {
    /// The string is malformed.
    #[error(transparent)]
    Syntax(#[from] ConnectionStringError),
    /// One option is invalid.
    #[error("option {position}, {option:.80}: {reason}")]
    Option {
        /// The option's 1-based position in the connection string.
        position: usize,
        /// The option as `key=value`, or a placeholder if it may be secret.
        option: String,
        /// The rule that the option violates.
        reason: UriOptionError,
    },
    /// The options of the read preference conflict.
    #[error("check readPreference, readPreferenceTags, maxStalenessSeconds and heartbeatFrequencyMS: {0}")]
    ReadPreference(SettingError),
}

/// The reason why one option of a connection string is rejected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UriOptionError {
    /// The value is not among the allowed ones, which the field describes.
    #[error("must be {0}")]
    InvalidValue(&'static str),
    /// The value of `w` is not supported.
    #[error(transparent)]
    WriteConcern(#[from] WriteConcernError),
    /// The option has two different values.
    #[error("the option is repeated with another value, and drivers disagree on which one applies")]
    Repeated,
    /// The option disables replica set discovery.
    #[error("a client that does not discover the replica set's members is not modelled")]
    NoDiscovery,
    /// The option resembles a concern or a read preference, but is not in the drivers' specification.
    #[error(
        "drivers disagree on this option or ignore it; the standard ones are w, journal, wtimeoutMS, \
         readConcernLevel, readPreference and readPreferenceTags"
    )]
    Nonstandard,
}

/// The reason why a config and its clients' settings cannot be audited.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    /// The config's `getLastErrorDefaults` is not the default.
    #[error(
        "getLastErrorDefaults must be {{w: 1, wtimeout: 0}}; other values are not modelled, and MongoDB 5.0 and later reject them"
    )]
    LastErrorDefaults,
    /// A setting is invalid.
    #[error(transparent)]
    Setting(#[from] SettingError),
}
