//! RaftMongo's state, packed: one word for each member, and one for the committed entries.

use std::fmt;
use std::hash::{Hash, Hasher};

/// The maximum term, log length and member count that fit in the packed state.
pub const MAX_BOUND: u32 = 7;

/// A term and an index, compared in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PackedOpTime(u32);

impl PackedOpTime {
    #[inline]
    pub(super) fn new(term: u32, index: u32) -> Self {
        PackedOpTime(term << 3 | index)
    }

    /// Returns the entry's term.
    #[inline]
    pub fn term(self) -> u32 {
        self.0 >> 3
    }

    /// Returns the entry's 1-based index.
    #[inline]
    pub fn index(self) -> u32 {
        self.0 & 7
    }
}

/// One member's packed state: three bits for each entry's term, followed by the member's term, commit point and leader
/// flag.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node(u32);

const LOG_MASK: u32 = (1 << 21) - 1;
const TERM_SHIFT: u32 = 21;
const COMMIT_SHIFT: u32 = 24;
const LEADER_FLAG: u32 = 1 << 30;

impl Node {
    /// Returns the member's current term.
    #[inline]
    pub fn term(self) -> u32 {
        self.0 >> TERM_SHIFT & 7
    }

    /// Returns whether the member is a leader.
    #[inline]
    pub fn is_leader(self) -> bool {
        self.0 & LEADER_FLAG != 0
    }

    /// Returns the member's commit point.
    #[inline]
    pub fn commit_point(self) -> PackedOpTime {
        PackedOpTime(self.0 >> COMMIT_SHIFT & 63)
    }

    /// Returns the term of the entry at `index`, or 0 if there is none.
    #[inline]
    pub fn get_term_at(self, index: u32) -> u32 {
        (self.log() << 3) >> (3 * index) & 7
    }

    /// Returns the optime of the member's last entry.
    #[inline]
    pub fn get_last_optime(self) -> PackedOpTime {
        let length = (self.log() << 3 | 1).ilog2() / 3;
        PackedOpTime::new(self.get_term_at(length), length)
    }

    #[inline]
    pub(super) fn log(self) -> u32 {
        self.0 & LOG_MASK
    }

    #[inline]
    pub(super) fn with_term(self, term: u32) -> Self {
        Node(self.0 & !(7 << TERM_SHIFT) | term << TERM_SHIFT)
    }

    #[inline]
    pub(super) fn with_leader_flag(self, is_leader: bool) -> Self {
        Node(self.0 & !LEADER_FLAG | (u32::from(is_leader) * LEADER_FLAG))
    }

    #[inline]
    pub(super) fn with_commit_point(self, point: PackedOpTime) -> Self {
        Node(self.0 & !(63 << COMMIT_SHIFT) | point.0 << COMMIT_SHIFT)
    }

    /// Appends the entries that `source` has after index `from`, up to index `to`.
    #[inline]
    pub(super) fn with_copied_entries(self, source: Node, from: u32, to: u32) -> Self {
        Node(self.0 | source.0 & ((1 << (3 * to)) - (1 << (3 * from))))
    }

    /// Appends `count` entries, 1 or 2, of the member's own term after index `from`.
    #[inline]
    pub(super) fn with_new_entries(self, from: u32, count: u32) -> Self {
        let entries = if count == 1 { 0o1 } else { 0o11 };
        Node(self.0 | (self.term() * entries) << (3 * from))
    }
}

/// A member's state, with the values that the guards derive from its last entry.
#[derive(Clone, Copy)]
pub(super) struct NodeSummary {
    pub node: Node,
    pub last: PackedOpTime,
    /// The bits of the last entry's term in `node`, or 0 if the log is empty.
    last_entry_mask: u32,
}

impl NodeSummary {
    #[inline]
    pub fn new(node: Node) -> Self {
        let last = node.get_last_optime();
        NodeSummary { node, last, last_entry_mask: 7 << (3 * last.index()) >> 3 }
    }

    /// Returns whether `other` has this member's last entry, or this member has none.
    #[inline]
    pub fn is_last_entry_in(self, other: Node) -> bool {
        (self.node.0 ^ other.0) & self.last_entry_mask == 0
    }

    #[inline]
    pub fn remove_last_entry(self) -> Node {
        Node(self.node.0 & !self.last_entry_mask)
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let log: Vec<_> = (1..=self.get_last_optime().index()).map(|index| self.get_term_at(index)).collect();
        let (role, commit) = (if self.is_leader() { "leader" } else { "follower" }, self.commit_point());
        write!(f, "{role}, term {}, log {log:?}, commit point ({}, {})", self.term(), commit.term(), commit.index())
    }
}

/// The members, and the set of entries that have been committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State<const N: usize> {
    /// The members.
    pub nodes: [Node; N],
    /// A bit for each [`PackedOpTime`], stored as two halves so that the state needs no padding.
    committed: [u32; 2],
}

impl<const N: usize> State<N> {
    pub(super) fn new() -> Self {
        State { nodes: [Node::default(); N], committed: [0; 2] }
    }

    /// Returns whether `entry` has been committed.
    #[inline]
    pub fn is_committed(&self, entry: PackedOpTime) -> bool {
        self.get_committed_bits() & 1 << entry.0 != 0
    }

    #[inline]
    pub(super) fn mark_committed(&mut self, entry: PackedOpTime) {
        let bits = self.get_committed_bits() | 1 << entry.0;
        self.committed = [bits as u32, (bits >> 32) as u32];
    }

    #[inline]
    fn get_committed_bits(&self) -> u64 {
        u64::from(self.committed[0]) | u64::from(self.committed[1]) << 32
    }

    /// Returns this state with its members sorted, which is the canonical form for symmetry reduction.
    pub fn build_canonical_state(&self) -> Self {
        State { nodes: crate::specs::sort_words(self.nodes.map(|node| node.0)).map(Node), committed: self.committed }
    }
}

/// Omits the trailing nodes that are in their initial state, which include those after the last member.
impl<const N: usize> fmt::Debug for State<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = self.nodes.iter().rposition(|&node| node != Node::default()).map_or(0, |last| last + 1);
        let committed = self.get_committed_bits();
        f.debug_struct("State").field("nodes", &&self.nodes[..length]).field("committed", &committed).finish()
    }
}

impl<const N: usize> Hash for State<N> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.get_committed_bits());
        for pair in self.nodes.chunks(2) {
            hasher.write_u64(pair.iter().fold(0, |word, node| word << 32 | u64::from(node.0)));
        }
    }
}
