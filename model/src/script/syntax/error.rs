//! The reasons why a line of a script is invalid.

use crate::config::SettingError;
use crate::config::topology::UnknownMemberError;
use std::fmt::Display;

/// The reason why a line or a literal is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SyntaxError {
    /// A token is not one of the allowed values.
    #[error("{name} must be {expected}, got {actual:?}")]
    InvalidValue {
        /// The setting or argument that the token is for.
        name: String,
        /// The allowed values.
        expected: String,
        /// The token.
        actual: String,
    },
    /// The tokens do not form a valid line. The text states the allowed forms.
    #[error("{0}")]
    Grammar(String),
    /// A name is not that of a member.
    #[error(transparent)]
    UnknownMember(#[from] UnknownMemberError),
    /// A setting is out of range, or conflicts with another.
    #[error(transparent)]
    Setting(#[from] SettingError),
}

impl SyntaxError {
    /// Creates an error for the token `actual`, which was given for `name` and is not among the `expected` values.
    pub(crate) fn from_value(name: &str, expected: impl Display, actual: &str) -> Self {
        SyntaxError::InvalidValue { name: name.into(), expected: expected.to_string(), actual: actual.into() }
    }
}
