//! A member's written, journaled and applied positions.

use crate::replica_set::Index;

/// A member's replication progress, as optimes or as indexes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position<T> {
    /// The last entry that is written to the oplog.
    pub written: T,
    /// The last entry that is journaled.
    pub journaled: T,
    /// The last entry that is applied to the data.
    pub applied: T,
}

impl<T> Position<T> {
    pub(crate) fn map<U>(self, convert: impl Fn(T) -> U) -> Position<U> {
        Position { written: convert(self.written), journaled: convert(self.journaled), applied: convert(self.applied) }
    }
}

impl Position<Index> {
    pub(crate) fn advance_to(&mut self, to: Self) {
        self.written = self.written.max(to.written);
        self.journaled = self.journaled.max(to.journaled);
        self.applied = self.applied.max(to.applied);
    }
}
