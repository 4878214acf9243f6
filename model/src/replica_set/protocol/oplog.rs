//! The oplog, and the optimes that identify its entries.

use std::fmt;
use std::hash::Hash;

/// An election term. Term 0 is before any election.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(pub u32);

/// An entry's 1-based index in the oplog, or a number of entries. It models MongoDB's timestamp.
pub type Index = u32;

/// Identifies one entry, and so the oplog prefix that ends with it. Optimes compare by term, then by index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpTime {
    /// The term of the primary that wrote the entry.
    pub term: Term,
    /// The entry's index. The default optime, with index 0, identifies the empty oplog.
    pub index: Index,
}

/// The content of an entry. The default value is a no-op. Exhaustive checks use `()`, since an optime is enough to
/// distinguish writes.
pub trait Payload: Clone + fmt::Debug + Default + Ord + Hash + Send + Sync {}

impl<P: Clone + fmt::Debug + Default + Ord + Hash + Send + Sync> Payload for P {}

/// One oplog entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry<P> {
    /// The term of the primary that wrote the entry.
    pub term: Term,
    /// The entry's operation.
    pub payload: P,
}

/// A member's entries, oldest first. After a truncation or an initial sync, the oldest entry is not entry 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Oplog<P> {
    entries: Vec<Entry<P>>,
    /// The number of entries that precede `entries`. The member's data includes their effects.
    omitted_count: Index,
    /// The index of the oldest version of the member's data. It is at least the index of the base optime.
    oldest_version_index: Index,
    /// The branch of all entries, including the omitted ones. With it, finding a common point needs no scan.
    branch: Branch,
}

/// An oplog without its payloads: the last optime of each of its terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Branch(Vec<OpTime>);

impl<P: Payload> Oplog<P> {
    /// Returns the stored entries, oldest first.
    pub fn entries(&self) -> &[Entry<P>] {
        &self.entries
    }

    /// Returns the entry at `index`, or `None` if it is not stored.
    #[inline]
    pub fn get_entry(&self, index: Index) -> Option<&Entry<P>> {
        self.entries.get(index.wrapping_sub(self.omitted_count + 1) as usize)
    }

    /// Returns the entries after `index`, or none if the next entry is not stored.
    #[inline]
    pub fn get_entries_after(&self, index: Index) -> &[Entry<P>] {
        self.entries.get(index.wrapping_sub(self.omitted_count) as usize..).unwrap_or_default()
    }

    /// Returns the optime of the entry at `index`, even if that entry is no longer stored, or `None` if the oplog is
    /// shorter. Index 0 gives the default optime.
    #[inline]
    pub fn get_optime(&self, index: Index) -> Option<OpTime> {
        match self.get_entry(index) {
            Some(entry) => Some(OpTime { term: entry.term, index }),
            None if index == 0 => Some(OpTime::default()),
            None if index <= self.omitted_count => self.branch.get_optime(index),
            None => None,
        }
    }

    /// Returns the base optime: the oldest one from which another member can continue to replicate. It is that of the
    /// oldest stored entry, or the default optime if no entry is omitted.
    #[inline]
    pub fn get_base_optime(&self) -> OpTime {
        let oldest = self.entries.first().filter(|_| self.omitted_count > 0);
        oldest.map_or(OpTime::default(), |entry| OpTime { term: entry.term, index: self.omitted_count + 1 })
    }

    /// Returns the lowest index at which the member can read its data, and to which it can roll back.
    #[inline]
    pub fn get_oldest_version_index(&self) -> Index {
        self.oldest_version_index
    }

    /// Returns the optime of the last entry.
    #[inline]
    pub fn get_last_optime(&self) -> OpTime {
        self.branch.get_last_optime()
    }

    /// Returns whether the entry at `optime` is in the oplog, or was removed from its start.
    #[inline]
    pub fn contains(&self, optime: OpTime) -> bool {
        self.get_optime(optime.index) == Some(optime)
    }

    /// Returns the branch of the first `index` entries.
    pub fn get_branch(&self, index: Index) -> Branch {
        let mut branch = self.branch.clone();
        branch.truncate(index);
        branch
    }

    /// Returns the last optime of each of the oplog's terms.
    pub fn get_term_ends(&self) -> &[OpTime] {
        &self.branch.0
    }

    #[inline]
    pub(crate) fn extend(&mut self, entries: impl IntoIterator<Item = Entry<P>>) {
        for entry in entries {
            let optime = OpTime { term: entry.term, index: self.omitted_count + self.entries.len() as Index + 1 };
            self.branch.push(optime);
            self.entries.push(entry);
        }
    }

    /// Removes the entries after `index`, which must be at least that of the oldest version.
    pub(crate) fn truncate(&mut self, index: Index) {
        self.entries.truncate((index - self.omitted_count) as usize);
        self.branch.truncate(index);
    }

    /// Removes the entries before `index`, which must be that of a stored entry, and the data's versions before it.
    pub(crate) fn remove_entries_before(&mut self, index: Index) {
        self.entries.drain(..(index - 1 - self.omitted_count) as usize);
        (self.omitted_count, self.oldest_version_index) = (index - 1, self.oldest_version_index.max(index));
    }

    /// Returns the same oplog without payloads.
    #[cfg(test)]
    pub(crate) fn strip_payloads(self) -> Oplog<()> {
        let Oplog { entries, omitted_count, oldest_version_index, branch } = self;
        let entries = entries.iter().map(|entry| Entry { term: entry.term, payload: () }).collect();
        Oplog { entries, omitted_count, oldest_version_index, branch }
    }

    /// Returns the oplog of a member whose initial sync runs from `begin` to the entry at index `stop`, or `None` if
    /// those entries are not all stored.
    pub(crate) fn copy_range(&self, begin: OpTime, stop: Index) -> Option<Self> {
        let omitted_count = begin.index.saturating_sub(1);
        (self.contains(begin) && begin >= self.get_base_optime() && begin.index <= stop).then(|| Oplog {
            entries: self.get_entries_after(omitted_count)[..(stop - omitted_count) as usize].into(),
            omitted_count,
            oldest_version_index: stop,
            branch: self.get_branch(stop),
        })
    }
}

impl Branch {
    /// Returns the optime of the last entry.
    #[inline]
    pub fn get_last_optime(&self) -> OpTime {
        self.0.last().copied().unwrap_or_default()
    }

    /// Returns the optime of the entry at `index`, which must not be 0, or `None` if the branch is shorter.
    #[inline]
    pub fn get_optime(&self, index: Index) -> Option<OpTime> {
        // Most lookups are in the last term, and a long simulation has thousands of terms.
        let earlier_ends = &self.0[..self.0.len().saturating_sub(1)];
        let term_index = match earlier_ends.last() {
            Some(end) if index <= end.index => earlier_ends.partition_point(|end| end.index < index),
            _ => earlier_ends.len(),
        };
        self.0.get(term_index).filter(|end| index <= end.index).map(|end| OpTime { term: end.term, index })
    }

    /// Returns whether the branch contains the entry at `optime`.
    #[inline]
    pub fn contains(&self, optime: OpTime) -> bool {
        optime.index == 0 || self.get_optime(optime.index) == Some(optime)
    }

    /// Appends `optime`, whose index must follow that of the last entry.
    #[inline]
    pub(crate) fn push(&mut self, optime: OpTime) {
        match self.0.last_mut() {
            Some(end) if end.term == optime.term => *end = optime,
            _ => self.0.push(optime),
        }
    }

    /// Removes the entries after `index`.
    pub(crate) fn truncate(&mut self, index: Index) {
        let kept = if index == 0 { 0 } else { self.0.partition_point(|end| end.index < index) + 1 };
        self.0.truncate(kept);
        self.0.last_mut().into_iter().for_each(|end| end.index = end.index.min(index));
    }

    /// Returns the last entry that this branch shares with `other`.
    pub fn find_common_point(&self, other: &Branch) -> OpTime {
        let mut common = OpTime::default();
        for (own_end, other_end) in
            self.0.iter().zip(&other.0).take_while(|(own_end, other_end)| own_end.term == other_end.term)
        {
            common = *own_end.min(other_end);
            if own_end != other_end {
                break;
            }
        }
        common
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "term {}", self.0)
    }
}

impl fmt::Display for OpTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            0 => f.write_str("nothing"),
            index => write!(f, "entry {index} of {}", self.term),
        }
    }
}
