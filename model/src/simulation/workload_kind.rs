//! The kinds of workload.

use strum::{Display, EnumString, VariantNames};

/// The kind of operations that clients perform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Workload {
    /// Clients read, write and compare-and-set independent keys.
    Register,
    /// Clients add elements to one set, and read the whole set.
    Set,
    /// Clients write unique values to a few keys and read them, in causally consistent sessions.
    Causal,
    /// Clients run transactions that read lists and append unique elements to them.
    ListAppend,
}
