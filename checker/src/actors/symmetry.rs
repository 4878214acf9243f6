//! Fingerprints that are equal exactly when two states differ by a renaming of actors.
//!
//! Each component of a state (an actor's own state, a held message, the observer) has a [`SymmetryKey`]: its orbit
//! under renaming, and a colour for each actor that identifies the actor's role in the component. The two identify the
//! component, so a renamed state can be hashed without being built.
//!
//! Summing the colours gives each actor a signature that is invariant under renaming. The fingerprint is the hash
//! under the renaming that sorts the signatures. If signatures tie, it is the minimum hash over the permutations of
//! the tied actors. Usually these are interchangeable, and every permutation gives the same hash.

use crate::search::hash_value;
use itertools::Itertools;
use stateright::actor::Id;

/// Four bits for each of up to 16 actors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Nibbles(u64);

/// A permutation that maps each actor's index to its new index.
pub(super) type Renaming = Nibbles;

/// A colour for each actor, which identifies the actor's role in a component.
pub(super) type Colours = Nibbles;

impl Nibbles {
    pub const IDENTITY: Renaming = Nibbles(0xFEDC_BA98_7654_3210);

    #[inline]
    pub fn get(self, actor: usize) -> usize {
        (self.0 >> (4 * actor)) as usize & 15
    }

    #[inline]
    pub fn with(self, actor: usize, value: usize) -> Self {
        Nibbles(self.0 & !(15 << (4 * actor)) | (value as u64) << (4 * actor))
    }

    pub fn with_swap(self, a: usize, b: usize) -> Self {
        self.with(a, self.get(b)).with(b, self.get(a))
    }

    /// Returns the per-actor values, each moved to its actor's new index under `renaming`.
    pub fn apply_renaming(self, renaming: Renaming) -> Self {
        (0..renaming.get_support_len()).fold(self, |moved, actor| moved.with(renaming.get(actor), self.get(actor)))
    }

    /// Returns this renaming followed by the inverse of `other`.
    pub fn compose_with_inverse(self, other: Renaming) -> Renaming {
        let inverse = Self::IDENTITY.apply_renaming(other);
        (0..self.get_support_len().max(other.get_support_len()))
            .fold(self, |both, actor| both.with(actor, inverse.get(self.get(actor))))
    }

    /// Returns the lowest index from which this renaming maps every actor to itself.
    fn get_support_len(self) -> usize {
        16 - (self.0 ^ Self::IDENTITY.0).leading_zeros() as usize / 4
    }

    pub fn apply_to_id(self, id: Id) -> Id {
        if usize::from(id) < 16 { Id::from(self.get(id.into())) } else { id }
    }
}

/// The classes of interchangeable actors.
#[derive(Clone)]
pub(super) struct SymmetryGroup {
    /// For each actor, the first actor of its class.
    classes: Vec<usize>,
}

/// The orbit and colours of a component, from which fingerprints are computed.
#[derive(Clone, Copy)]
pub(super) struct SymmetryKey<const W: usize> {
    orbit_hash: u64,
    /// The colours packed for comparison. The field `colours` holds the same values unpacked for arithmetic.
    nibbles: Colours,
    colours: [u8; W],
    /// The component's contribution to each actor's signature.
    signature: [u32; W],
}

impl<const W: usize> SymmetryKey<W> {
    pub fn new(orbit: u64, colours: Colours) -> Self {
        SymmetryKey {
            orbit_hash: hash_value(&orbit),
            nibbles: colours,
            colours: std::array::from_fn(|actor| colours.get(actor) as u8),
            signature: std::array::from_fn(|actor| hash_value(&(orbit, colours.get(actor))) as u32),
        }
    }

    #[inline]
    pub fn orbit_hash(&self) -> u64 {
        self.orbit_hash
    }
}

impl SymmetryGroup {
    pub fn new<T: PartialEq>(classes: &[T]) -> Self {
        SymmetryGroup {
            classes: classes.iter().map(|class| classes.iter().take_while(|other| *other != class).count()).collect(),
        }
    }

    /// Returns every pair of actors in the same class.
    pub fn iter_transpositions(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.classes.len())
            .array_combinations()
            .map(|[a, b]| (a, b))
            .filter(|&(a, b)| self.classes[a] == self.classes[b])
    }

    /// Assigns a colour to each actor. Two actors get the same colour if `is_invariant` says that swapping them does
    /// not change the component.
    pub fn compute_colours(&self, is_invariant: impl Fn(usize, usize) -> bool) -> Colours {
        let mut colours = Nibbles::IDENTITY;
        for (a, b) in self.iter_transpositions() {
            if colours.get(a) == a && colours.get(b) == b && is_invariant(a, b) {
                colours = colours.with(b, a);
            }
        }
        colours
    }

    /// Returns `(fingerprint, renaming)` for the state whose components have `symmetry_keys`. The fingerprint is the
    /// hash under that renaming.
    #[inline]
    pub fn compute_fingerprint<const W: usize>(&self, symmetry_keys: &[&SymmetryKey<W>]) -> (u64, Renaming) {
        // A constant actor count lets the compiler unroll the loops.
        if self.classes.len() == W - 1 {
            self.compute_fingerprint_for_count(W - 1, symmetry_keys)
        } else {
            self.compute_fingerprint_for_count(self.classes.len(), symmetry_keys)
        }
    }

    #[inline(always)]
    fn compute_fingerprint_for_count<const W: usize>(
        &self,
        actor_count: usize,
        symmetry_keys: &[&SymmetryKey<W>],
    ) -> (u64, Renaming) {
        let mut keys = [0u32; W];
        for symmetry_key in symmetry_keys {
            keys = std::array::from_fn(|actor| keys[actor].wrapping_add(symmetry_key.signature[actor]));
        }
        // Each sort key packs the class, the signature and the actor index, from high bits to low. The index makes the
        // keys distinct.
        for (actor, (key, &class)) in keys.iter_mut().zip(&self.classes[..actor_count]).enumerate() {
            *key = (class as u32) << 28 | *key & 0x0FFF_FFF0 | actor as u32;
        }
        let (mut ranks, mut sorted) = ([0u8; W], [0u32; W]);
        for (rank, &key) in ranks.iter_mut().zip(&keys[..actor_count]) {
            *rank = keys[..actor_count].iter().map(|&other| u8::from(other < key)).sum();
            sorted[usize::from(*rank)] = key;
        }
        let mut hash = hash_with_ranks(symmetry_keys, &ranks[..actor_count]);
        for tie in sorted[..actor_count].windows(2).filter(|pair| pair[0] >> 4 == pair[1] >> 4) {
            if !are_interchangeable(symmetry_keys, tie[0] as usize & 15, tie[1] as usize & 15) {
                (hash, ranks) = find_min_hash(symmetry_keys, &sorted[..actor_count], ranks);
                break;
            }
        }
        let ranks = ranks[..actor_count].iter().enumerate();
        (hash, ranks.fold(Nibbles::IDENTITY, |renaming, (actor, &rank)| renaming.with(actor, rank.into())))
    }
}

/// Returns the hash of the state in which each actor is renamed to its entry in `ranks`. The hash is a sum, so the
/// order of the components does not matter.
#[inline(always)]
fn hash_with_ranks<const W: usize>(symmetry_keys: &[&SymmetryKey<W>], ranks: &[u8]) -> u64 {
    let weights: [u64; W] = std::array::from_fn(|actor| ranks.get(actor).map_or(0, |rank| 1 << (4 * rank)));
    symmetry_keys.iter().fold(0, |sum: u64, symmetry_key| {
        let colours =
            symmetry_key.colours.iter().zip(weights).map(|(&colour, weight)| u64::from(colour) * weight).sum::<u64>();
        sum.wrapping_add(hash_value(&(symmetry_key.orbit_hash, colours)))
    })
}

/// Returns whether swapping actors `a` and `b` exchanges their own components, which come first in `symmetry_keys`,
/// and leaves every other component unchanged.
#[inline(always)]
fn are_interchangeable<const W: usize>(symmetry_keys: &[&SymmetryKey<W>], a: usize, b: usize) -> bool {
    let distinguishing_count =
        symmetry_keys.iter().filter(|symmetry_key| symmetry_key.colours[a] != symmetry_key.colours[b]).count();
    let (key_a, key_b) = (symmetry_keys[a], symmetry_keys[b]);
    distinguishing_count == 2 && key_a.orbit_hash == key_b.orbit_hash && key_a.nibbles.with_swap(a, b) == key_b.nibbles
}

/// Returns the minimum `(hash, ranks)` over all permutations of the actors whose keys tie.
#[cold]
fn find_min_hash<const W: usize>(symmetry_keys: &[&SymmetryKey<W>], sorted: &[u32], ranks: [u8; W]) -> (u64, [u8; W]) {
    let ties = sorted.chunk_by(|a, b| a >> 4 == b >> 4).map(|tie| {
        let are_all_interchangeable =
            tie.windows(2).all(|pair| are_interchangeable(symmetry_keys, pair[0] as usize & 15, pair[1] as usize & 15));
        tie.iter().permutations(tie.len()).take(if are_all_interchangeable { 1 } else { usize::MAX })
    });
    let hashes = ties.multi_cartesian_product().map(|order| {
        let mut ranks = ranks;
        for (rank, &key) in order.into_iter().flatten().enumerate() {
            ranks[key as usize & 15] = rank as u8;
        }
        (hash_with_ranks(symmetry_keys, &ranks[..sorted.len()]), ranks)
    });
    hashes.min().expect("there is at least one order")
}
