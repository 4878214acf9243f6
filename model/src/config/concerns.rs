//! Write concerns and read concerns.

use super::setting_error::SettingError;
use super::topology::{MAX_MEMBERS, MemberKind, Topology};
use std::fmt;
use std::str::FromStr;
use strum::{Display, EnumString, VariantNames};

/// The condition under which a write is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WriteConcern {
    /// A write is acknowledged when this many members have applied it. With 0, it is never acknowledged.
    Members(u8),
    /// A write is acknowledged when it is committed.
    Majority,
    /// A write is acknowledged when the members that have applied it satisfy the settings' tag mode.
    TagMode,
}

/// One write's `w` and `j`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriteConcernOptions {
    /// The `w` option.
    pub copies: WriteConcern,
    /// The `j` option.
    pub journal: bool,
}

/// The read concern level, which determines the data that a read returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ReadConcern {
    /// A read sees all entries that the member has applied.
    Local,
    /// On a replica set, a read sees the same entries as with `local`.
    Available,
    /// A read sees the entries that the member knows to be committed.
    Majority,
    /// A single read sees the same entries as with `majority`.
    Snapshot,
    /// A read sees all entries that the primary has applied, and returns once a later no-op is committed.
    Linearizable,
}

/// The error for a `w` option that is neither `majority` nor a member count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("must be majority, or a number from 0 to {MAX_MEMBERS}")]
#[non_exhaustive]
pub struct WriteConcernError;

impl WriteConcernOptions {
    /// The write concern `w: 0`.
    pub const UNACKNOWLEDGED: WriteConcernOptions =
        WriteConcernOptions { copies: WriteConcern::Members(0), journal: false };

    /// The write concern `w: "majority"`.
    pub const MAJORITY: WriteConcernOptions = WriteConcernOptions { copies: WriteConcern::Majority, journal: false };

    /// Returns whether the client gets an acknowledgement.
    pub fn is_acknowledged(self) -> bool {
        self.copies != WriteConcern::Members(0)
    }

    /// Rejects options for which MongoDB would return an error on `topology`.
    pub fn validate_for_topology(self, topology: &Topology) -> Result<(), SettingError> {
        let data_bearing_count = topology.count_members(MemberKind::is_data_bearing);
        match self.copies {
            WriteConcern::Members(0) if self.journal => Err(SettingError::new(
                "write-concern",
                "must be at least 1 with journal, got 0, which is never acknowledged",
            )),
            WriteConcern::Members(requested) if usize::from(requested) > data_bearing_count => Err(SettingError::new(
                "write-concern",
                format!(
                    "must be at most {data_bearing_count}, the number of data-bearing members in {topology}, got {requested}, which is unsatisfiable"
                ),
            )),
            _ => Ok(()),
        }
    }
}

impl ReadConcern {
    /// Rejects a level that a transaction cannot have.
    pub fn validate_for_transactions(self) -> Result<(), SettingError> {
        let reason = || format!("must be snapshot, majority or local for a transaction, got {self}");
        (!matches!(self, ReadConcern::Available | ReadConcern::Linearizable))
            .ok_or_else(|| SettingError::new("read-concern", reason()))
    }
}

impl FromStr for WriteConcern {
    type Err = WriteConcernError;

    fn from_str(text: &str) -> Result<Self, WriteConcernError> {
        match text.parse() {
            Ok(members) if usize::from(members) <= MAX_MEMBERS => Ok(WriteConcern::Members(members)),
            _ if text == "majority" => Ok(WriteConcern::Majority),
            _ => Err(WriteConcernError),
        }
    }
}

impl fmt::Display for WriteConcern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            WriteConcern::Members(members) => write!(f, "{members}"),
            WriteConcern::Majority => f.write_str("majority"),
            WriteConcern::TagMode => f.write_str("a tag mode"),
        }
    }
}
