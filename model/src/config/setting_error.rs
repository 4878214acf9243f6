//! The error of a setting whose value is not allowed.

use super::topology::MemberName;
use stateright::actor::Id;
use std::fmt::Display;

/// The error for a setting whose value MongoDB, a driver or the model does not support.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct SettingError {
    /// The setting's keyword in a script's header, such as `election-timeout`.
    pub setting: &'static str,
    /// The member whose option is invalid, if `setting` is `member`.
    pub member: Option<Id>,
    /// The setting's name, its allowed values and the value given.
    pub message: String,
}

impl SettingError {
    /// Creates an error whose message is `setting` followed by `reason`, such as "must be at least 1, got 0".
    pub(crate) fn new(setting: &'static str, reason: impl Display) -> Self {
        SettingError { setting, member: None, message: format!("{setting} {reason}") }
    }

    /// Creates an error in the options of `member`.
    pub(crate) fn for_member(member: Id, reason: impl Display) -> Self {
        let error = SettingError::new("member", format!("{}: {reason}", MemberName(member)));
        SettingError { member: Some(member), ..error }
    }
}
