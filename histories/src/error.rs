//! The error type that parsing or checking a history returns.

/// An error in a history's text, or in the settings for checking it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
#[non_exhaustive]
pub struct Error {
    /// The 1-based line of the error, if it has one.
    pub line: Option<usize>,
    /// The description of the error.
    pub cause: String,
    /// The setting that caused the error, or that would resolve it.
    pub setting: Option<Setting>,
}

/// A field of [`Settings`](crate::Settings) that an [`Error`] refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setting {
    /// The field `model`.
    Model,
    /// The field `independent`.
    Independent,
    /// The field `initial`.
    Initial,
    /// The field `consistency`.
    Consistency,
    /// The field `order`.
    Order,
}

impl Error {
    pub(crate) fn at_line(line: usize, cause: impl Into<String>) -> Self {
        Error { line: Some(line), cause: cause.into(), setting: None }
    }

    pub(crate) fn without_line(cause: impl Into<String>) -> Self {
        Error { line: None, cause: cause.into(), setting: None }
    }

    pub(crate) fn with_setting(self, setting: Setting) -> Self {
        Error { setting: Some(setting), ..self }
    }

    /// Builds the error for an initial value that is `actual`, where the `model` needs `expected`.
    pub(crate) fn from_initial_value(model: &str, expected: &str, actual: &crate::Value) -> Self {
        let cause = format!("the initial value of {model} must be {expected}, got {}", actual.format_truncated());
        Error::without_line(cause).with_setting(Setting::Initial)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Error::without_line(format!("cannot be read: {error}"))
    }
}
