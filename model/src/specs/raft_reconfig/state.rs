//! MongoRaftReconfig's state, packed: one word for each member, and one for the committed entries.

use itertools::Itertools;
use std::fmt;
use std::hash::{Hash, Hasher};

/// The maximum member count, term and config version that fit in the packed state.
pub const MAX_BOUND: u32 = 7;

/// The maximum log length that fits in the packed state.
pub const MAX_ENTRIES: u32 = 4;

/// One member's packed state. From the lowest bit, it has a bit for each member of its config, the config's version and
/// term, each entry's term, its own term and its primary flag. Each number takes three bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node(u32);

const VERSION_SHIFT: u32 = MAX_BOUND;
const CONFIG_TERM_SHIFT: u32 = VERSION_SHIFT + 3;
const LOG_SHIFT: u32 = CONFIG_TERM_SHIFT + 3;
const TERM_SHIFT: u32 = LOG_SHIFT + 3 * MAX_ENTRIES;
const PRIMARY_SHIFT: u32 = TERM_SHIFT + 3;

impl Node {
    #[inline]
    fn get_field(self, shift: u32, width: u32) -> u32 {
        self.0 >> shift & ((1 << width) - 1)
    }

    #[inline]
    fn with_field(self, shift: u32, width: u32, value: u32) -> Self {
        Node(self.0 & !(((1 << width) - 1) << shift) | value << shift)
    }

    /// Returns the members of the config, as a bit mask.
    #[inline]
    pub fn config(self) -> u8 {
        self.get_field(0, MAX_BOUND) as u8
    }

    #[inline]
    pub fn config_version(self) -> u32 {
        self.get_field(VERSION_SHIFT, 3)
    }

    #[inline]
    pub fn config_term(self) -> u32 {
        self.get_field(CONFIG_TERM_SHIFT, 3)
    }

    #[inline]
    pub fn term(self) -> u32 {
        self.get_field(TERM_SHIFT, 3)
    }

    #[inline]
    pub fn is_primary(self) -> bool {
        self.get_field(PRIMARY_SHIFT, 1) != 0
    }

    /// Returns the term of the entry at the 1-based `index`, or 0 if there is none.
    #[inline]
    pub fn get_term_at(self, index: u32) -> u32 {
        (self.get_field(LOG_SHIFT, 3 * MAX_ENTRIES) << 3) >> (3 * index) & 7
    }

    #[inline]
    pub fn count_entries(self) -> u32 {
        (self.get_field(LOG_SHIFT, 3 * MAX_ENTRIES) << 3 | 1).ilog2() / 3
    }

    /// Sets the term of the entry at the 1-based `index`. A `term` of 0 removes the entry.
    #[inline]
    pub(super) fn with_entry(self, index: u32, term: u32) -> Self {
        self.with_field(LOG_SHIFT - 3 + 3 * index, 3, term)
    }

    #[inline]
    pub(super) fn with_role(self, term: u32, is_primary: bool) -> Self {
        self.with_field(TERM_SHIFT, 4, u32::from(is_primary) << 3 | term)
    }

    #[inline]
    pub(super) fn with_config(self, config: u8, version: u32, term: u32) -> Self {
        self.with_field(0, LOG_SHIFT, u32::from(config) | version << VERSION_SHIFT | term << CONFIG_TERM_SHIFT)
    }

    #[inline]
    pub(super) fn with_config_of(self, other: Node) -> Self {
        self.with_field(0, LOG_SHIFT, other.get_field(0, LOG_SHIFT))
    }

    /// Returns every field but the config's members. A renaming of the members does not change these.
    #[inline]
    fn get_anonymous_fields(self) -> u32 {
        self.0 >> MAX_BOUND
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let log = (1..=self.count_entries()).map(|index| self.get_term_at(index)).collect_vec();
        let config = (1..=MAX_BOUND).filter(|number| self.config() >> (number - 1) & 1 != 0).collect_vec();
        let role = if self.is_primary() { "primary" } else { "secondary" };
        let (term, version, config_term) = (self.term(), self.config_version(), self.config_term());
        write!(f, "{role}, term {term}, log {log:?}, config {config:?} of version {version} and term {config_term}")
    }
}

/// A set of entries, with a bit for each pair of term and index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntrySet(u32);

impl EntrySet {
    /// Returns the set with `(term, index)` added.
    #[inline]
    pub fn with_entry(self, term: u32, index: u32) -> Self {
        EntrySet(self.0 | 1 << (MAX_ENTRIES * term + index - 1))
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn contains(self, term: u32, index: u32) -> bool {
        self.with_entry(term, index) == self
    }

    /// Iterates over each entry's `(term, index)`, in ascending order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (u32, u32)> + Clone {
        let mut remaining = self.0;
        std::iter::from_fn(move || {
            let bit = remaining.lowest_one()?;
            remaining &= remaining - 1;
            Some((bit / MAX_ENTRIES, bit % MAX_ENTRIES + 1))
        })
    }
}

/// The members, and the entries that primaries have committed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct State<const N: usize> {
    pub nodes: [Node; N],
    pub committed: EntrySet,
}

impl<const N: usize> State<N> {
    /// Returns the state in which each of `member_count` members has version 1 of `config`.
    pub fn from_initial_config(member_count: u32, config: u8) -> Self {
        let member = Node::default().with_config(config, 1, 0);
        let nodes = std::array::from_fn(|index| if index < member_count as usize { member } else { Node::default() });
        State { nodes, committed: EntrySet::default() }
    }

    /// Returns the nodes of the members, without the empty ones that follow.
    pub fn get_members(&self) -> &[Node] {
        &self.nodes[..self.nodes.iter().take_while(|node| node.config_version() > 0).count()]
    }

    /// Returns a value that is equal for two states exactly if a renaming of the members turns one into the other.
    ///
    /// Members with equal anonymous fields usually have the same config, since its version and term identify it. The
    /// state is then determined by each member's anonymous fields and the ranks of those whose configs include it.
    /// That mentions no name, so sorting it takes the place of trying every renaming.
    #[inline]
    pub fn build_symmetry_key(&self) -> Self {
        let fields = self.nodes.map(Node::get_anonymous_fields);
        let (mut words, mut is_ambiguous) = (fields.map(|fields| fields << MAX_BOUND), false);
        for (node, own_fields) in self.nodes.into_iter().zip(fields) {
            let rank: u32 = fields.iter().map(|&other| u32::from(other < own_fields)).sum();
            for member in 0..N {
                words[member] |= (node.0 >> member & 1) << rank;
                is_ambiguous |= (fields[member] == own_fields) & (self.nodes[member] != node);
            }
        }
        if is_ambiguous {
            return self.find_min_renaming();
        }
        State { nodes: crate::specs::sort_words(words).map(Node), committed: self.committed }
    }

    /// Returns the lowest state among all renamings of the members, with a bit set that no other key has.
    #[cold]
    fn find_min_renaming(&self) -> Self {
        let member_count = self.get_members().len();
        let rename = |new_indexes: Vec<usize>| {
            let mut renamed = *self;
            for (node, &new_index) in self.nodes.iter().zip(&new_indexes) {
                let config = new_indexes.iter().enumerate().map(|(old, new)| (node.0 >> old & 1) << new).sum();
                renamed.nodes[new_index] = node.with_field(0, MAX_BOUND, config).with_field(u32::BITS - 1, 1, 1);
            }
            renamed
        };
        (0..member_count).permutations(member_count).map(rename).min().expect("there is at least one renaming")
    }
}

impl<const N: usize> fmt::Debug for State<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let committed = self.committed.iter().collect_vec();
        f.debug_struct("State").field("members", &self.get_members()).field("committed", &committed).finish()
    }
}

impl<const N: usize> Hash for State<N> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u32(self.committed.0);
        for pair in self.nodes.chunks(2) {
            hasher.write_u64(pair.iter().fold(0, |word, node| word << 32 | u64::from(node.0)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};
    use std::collections::BTreeMap;

    #[test]
    fn symmetry_keys_are_equal_exactly_when_the_lowest_renamings_are() {
        let mut rng = splitvote_checker::fuzz::Random::seed_from_u64(1);
        let (mut keys, mut renamings, mut fast_count) = (BTreeMap::new(), BTreeMap::new(), 0);
        for _ in 0..50_000 {
            let mut state = State::<4>::from_initial_config(rng.random_range(3..=4), 1);
            let configs: [u8; 2] = rng.random();
            let member_count = state.get_members().len();
            for node in &mut state.nodes[..member_count] {
                let config = configs[rng.random_range(0..2)] & ((1 << member_count) - 1);
                *node = node.with_config(config, rng.random_range(1..=3), 0).with_role(rng.random_range(0..2), false);
            }
            let (key, renaming) = (state.build_symmetry_key(), state.find_min_renaming());
            fast_count += usize::from(key != renaming);
            assert_eq!(*keys.entry(renaming).or_insert(key), key);
            assert_eq!(*renamings.entry(key).or_insert(renaming), renaming);
        }
        assert!((10_000..45_000).contains(&fast_count) && keys.len() < 30_000, "{fast_count}, {}", keys.len());
    }
}
