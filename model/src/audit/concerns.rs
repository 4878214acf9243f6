//! The read and write concerns of a client or a server, and the parser of the server's defaults.

use crate::config::{ConfigError, Flag, Number, WriteConcernName, deserialize_document};
use crate::replica_set::ReadConcern;
use serde::Deserialize;
use serde_json::Value;
use splitvote_checker::simulation::{MILLISECOND, Micros};

/// The concerns that a client or a server specifies. Any of them may be unset.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Concerns {
    pub(super) write_concern: Option<WriteConcernName>,
    pub(super) journal: Option<bool>,
    pub(super) write_timeout: Option<Micros>,
    pub(super) read_concern: Option<ReadConcern>,
    /// Whether the server reports its write concern as implicit, and not set by `setDefaultRWConcern`.
    pub(super) is_write_implicit: bool,
    /// Whether the server reports its read concern as implicit, and not set by `setDefaultRWConcern`.
    pub(super) is_read_implicit: bool,
}

/// The names of the read concern levels, for error messages.
pub(super) const READ_CONCERN_LEVELS: &str = "local, available, majority, snapshot or linearizable";

impl Concerns {
    /// Parses the reply of `getDefaultRWConcern` in `text`, as JSON or as mongosh prints it.
    pub fn parse_defaults(text: &str) -> Result<Self, ConfigError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", expecting = "the reply of getDefaultRWConcern")]
        struct Reply {
            default_read_concern: Option<ReadConcernFields>,
            default_write_concern: Option<WriteConcernFields>,
            default_write_concern_source: Option<String>,
            default_read_concern_source: Option<String>,
        }
        #[derive(Deserialize)]
        struct ReadConcernFields {
            level: Option<String>,
        }
        #[derive(Default, Deserialize)]
        struct WriteConcernFields {
            w: Option<Value>,
            j: Option<Flag>,
            wtimeout: Option<Number>,
        }
        let reply: Reply = deserialize_document(text)?;
        let build_error = |field: &str, reason: String| {
            let line = text.lines().position(|line| line.contains(field)).unwrap_or(0) + 1;
            ConfigError { line, message: format!("{field}: {reason}") }
        };
        if reply.default_write_concern.is_none()
            && reply.default_write_concern_source.is_none()
            && reply.default_read_concern.is_none()
        {
            return Err(build_error(
                "defaultWriteConcern",
                "missing; expected the reply of getDefaultRWConcern".into(),
            ));
        }
        let write = reply.default_write_concern.unwrap_or_default();
        let write_concern = write.w.map(|w| {
            let name = match w {
                Value::String(name) => name,
                other => {
                    Number::try_from(other.clone()).map_or_else(|_| other.to_string(), |number| number.0.to_string())
                }
            };
            name.parse().map_err(|error| build_error("defaultWriteConcern", format!("w is {name:.60}, but {error}")))
        });
        let read_concern = reply.default_read_concern.and_then(|read| read.level).map(|level| {
            level.parse().map_err(|_| {
                build_error("defaultReadConcern", format!("level must be {READ_CONCERN_LEVELS}, got {level:.60}"))
            })
        });
        Ok(Concerns {
            write_concern: write_concern.transpose()?,
            journal: write.j.map(|flag| flag.0),
            is_write_implicit: reply.default_write_concern_source.as_deref() == Some("implicit"),
            is_read_implicit: reply.default_read_concern_source.as_deref() == Some("implicit"),
            write_timeout: write.wtimeout.map(|time| time.to_micros(MILLISECOND)),
            read_concern: read_concern.transpose()?,
        })
    }
}
