//! Parses a server's reply, as JSON or as mongosh prints it, and reports the line of any error.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use splitvote_checker::simulation::Micros;
use splitvote_shard_keys::documents::{TranscodedDocument, blank_shell_output, convert_to_json5, format_json5_error};

/// An error in a config document.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
#[non_exhaustive]
pub struct ConfigError {
    /// The line at which the error was detected. For an error in a member or in the whole config, it is the closing
    /// line.
    pub line: usize,
    /// The error message.
    pub message: String,
}

/// Deserialises `text`, which is JSON or mongosh output. An error names the field as well as the line, since a
/// document is often on a single line.
pub(crate) fn deserialize_document<T: DeserializeOwned>(text: &str) -> Result<T, ConfigError> {
    let text = &*blank_shell_output(text);
    if text.trim().is_empty() {
        return Err(ConfigError { line: 1, message: "the file has no document".into() });
    }
    if serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return deserialize_fields(&mut serde_json::Deserializer::from_str(text));
    }
    let text = convert_to_json5(text).map_err(|error| ConfigError {
        line: text.split(&error.call).next().unwrap_or_default().split('\n').count(),
        message: error.to_string(),
    })?;
    // Parsing as `TranscodedDocument` limits the nesting depth, and rejects any text after the document.
    json5::from_str::<TranscodedDocument>(&text)?;
    deserialize_fields(&mut json5::Deserializer::from_str(&text))
}

fn deserialize_fields<'a, T: Deserialize<'a>>(
    deserializer: impl Deserializer<'a, Error: Into<ConfigError>>,
) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let field = error.path().iter().next().map(|_| format!("{}: ", error.path())).unwrap_or_default();
        let ConfigError { line, message } = error.into_inner().into();
        let is_too_deep = message == "recursion limit exceeded";
        ConfigError {
            line,
            message: if is_too_deep { "nested deeper than the limit of 128".into() } else { field + &message },
        }
    })
}

impl From<json5::Error> for ConfigError {
    fn from(error: json5::Error) -> Self {
        ConfigError {
            line: error.position().map_or(1, |position| position.line + 1),
            message: format_json5_error(&error),
        }
    }
}

impl From<serde_json::Error> for ConfigError {
    fn from(error: serde_json::Error) -> Self {
        ConfigError { line: error.line().max(1), message: splitvote_shard_keys::documents::format_json_error(&error) }
    }
}

/// The error for a field's value that has the wrong type or is out of range. A `String` field is the value as JSON.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("expected a number, found {0:.60}")]
    NotNumber(String),
    #[error("expected true, false or a number, found {0:.60}")]
    NotFlag(String),
    #[error("must be an integer of at least {min}, got {value}")]
    BelowMinimum { min: i64, value: f64 },
    #[error("must be an integer from {min} to {max}, got {value}")]
    OutOfRange { min: i64, max: i64, value: f64 },
}

/// A number in plain JSON, in Extended JSON or as mongosh serialises a `Long`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Number(pub f64);

impl Number {
    /// Converts this count of `unit` to microseconds.
    pub fn to_micros(self, unit: Micros) -> Micros {
        (self.0 * unit as f64) as Micros
    }
}

impl TryFrom<Value> for Number {
    type Error = ValueError;

    fn try_from(value: Value) -> Result<Number, ValueError> {
        let wrappers = ["$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"];
        let extended = || wrappers.iter().find_map(|wrapper| value.get(wrapper)?.as_str()?.parse().ok());
        // `JSON.stringify` in mongosh writes a `Long` as its high and low 32 bits.
        let halves =
            || Some(value.get("high")?.as_f64()? * 2f64.powi(32) + f64::from(value.get("low")?.as_i64()? as u32));
        let number = value.as_f64().or_else(extended).or_else(halves).filter(|number| number.is_finite());
        number.map(Number).ok_or_else(|| ValueError::NotNumber(value.to_string()))
    }
}

/// A boolean that, like most in a config, may be given as a number, which is true unless it is 0.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Flag(pub bool);

impl TryFrom<Value> for Flag {
    type Error = ValueError;

    fn try_from(value: Value) -> Result<Flag, ValueError> {
        let flag = value.as_bool().or_else(|| Number::try_from(value.clone()).ok().map(|number| number.0 != 0.0));
        flag.map(Flag).ok_or_else(|| ValueError::NotFlag(value.to_string()))
    }
}

/// An integer from `MIN` to `MAX`. The server rejects a fractional value in a field of this type.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Number")]
pub(super) struct Integer<const MIN: i64, const MAX: i64 = { i64::MAX }>(pub Number);

impl<const MIN: i64, const MAX: i64> TryFrom<Number> for Integer<MIN, MAX> {
    type Error = ValueError;

    fn try_from(number @ Number(value): Number) -> Result<Self, ValueError> {
        if value.fract() == 0.0 && (MIN as f64..=MAX as f64).contains(&value) {
            Ok(Integer(number))
        } else if MAX == i64::MAX {
            Err(ValueError::BelowMinimum { min: MIN, value })
        } else {
            Err(ValueError::OutOfRange { min: MIN, max: MAX, value })
        }
    }
}
