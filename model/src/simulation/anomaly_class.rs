//! The classes of client-visible anomaly that a run can be checked for.

use super::workload_kind::Workload;
use crate::replica_set::properties::Property;
use strum::{Display, EnumString, VariantArray, VariantNames};

/// The property that a transaction's read returns what its previous statement on that key left.
pub const REPEATABLE_READS: &str = "repeatable-reads";

/// The property that no data returned by a read is rolled back.
pub const NO_DIRTY_READ: &str = "no-dirty-read";

/// A class of client-visible anomaly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum AnomalyClass {
    /// An acknowledged write is permanently lost.
    LostWrite,
    /// A read misses a write that was acknowledged or seen before it began.
    StaleRead,
    /// A read returns data that is later rolled back.
    DirtyRead,
}

impl AnomalyClass {
    /// Returns the workload that detects this class of anomaly.
    pub fn get_workload(self) -> Workload {
        if self == AnomalyClass::StaleRead { Workload::Register } else { Workload::Set }
    }

    /// Returns the name of the property that this class of anomaly violates in a timed run.
    pub fn get_property_name(self) -> &'static str {
        match self {
            AnomalyClass::LostWrite => Property::AcknowledgedWriteSurvives.into(),
            AnomalyClass::StaleRead => Property::NoStaleRead.into(),
            AnomalyClass::DirtyRead => NO_DIRTY_READ,
        }
    }
}
