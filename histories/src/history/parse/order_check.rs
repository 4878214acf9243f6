//! Detects, while a history is parsed, whether its `:time` fields contradict the order of the file.

use super::entry::{Entry, EntryType};
use super::timestamp::Timestamp;

pub(super) struct OrderCheck {
    /// The `(timestamp, offset)` of the latest invocation and of the latest completion so far.
    latest: [(Timestamp, usize); 2],
    previous_index: Option<u32>,
    is_index_ascending: bool,
    conflict: Option<[usize; 2]>,
}

impl OrderCheck {
    pub fn new() -> Self {
        OrderCheck { latest: [(Timestamp::MIN, 0); 2], previous_index: None, is_index_ascending: true, conflict: None }
    }

    /// Processes `entry`, which is the next client entry of the file.
    #[inline]
    pub fn add_entry(&mut self, entry: &Entry) {
        self.is_index_ascending &= entry.index > self.previous_index;
        self.previous_index = entry.index;
        let Some(timestamp) = entry.timestamp else { return };
        // Real-time precedence compares completions with invocations, so two entries of the same
        // kind may be in either order.
        let side = usize::from(entry.kind != EntryType::Invoke);
        let (opposite_timestamp, opposite_offset) = self.latest[1 - side];
        if timestamp < opposite_timestamp {
            self.conflict.get_or_insert([opposite_offset, entry.offset]);
        }
        self.latest[side] = self.latest[side].max((timestamp, entry.offset));
    }

    /// Returns the offsets of the first two entries whose timestamps descend, unless every entry has an `:index` and
    /// the indexes ascend.
    pub fn get_conflict(&self) -> Option<[usize; 2]> {
        self.conflict.filter(|_| !self.is_index_ascending)
    }
}
