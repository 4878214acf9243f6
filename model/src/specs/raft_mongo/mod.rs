//! RaftMongo: the abstraction with which MongoDB's engineers check their protocol in TLA+.
//!
//! Elections and pulls are single steps, and there are no messages, crashes or clients. This model has exactly the
//! specification's states, so TLC's counts test the search. Like the specification, it lets a leader roll back and
//! write again, which no real primary does.

mod liveness;
mod properties;
mod rules;
mod state;

use super::list_majorities;
use crate::config::SettingError;
use crate::mutation::Mutation;
pub(crate) use liveness::BoundedRaftMongo;
pub use properties::{Property, Witness};
pub(crate) use rules::{Action, ActionKind, Step};
pub use state::MAX_BOUND;
pub(crate) use state::{PackedOpTime, State};

use std::collections::BTreeSet;

/// The mutations whose rules the abstraction has.
pub const MUTATIONS: [Mutation; 3] = [
    Mutation::CommitPointOnlyFromHeartbeat,
    Mutation::CommitPointOnlyFromSource,
    Mutation::CommitPointOnlyFromNewerSource,
];

/// The abstraction for up to `N` members, as a stateright model. The nodes after the last member keep their initial
/// state, in which they affect no action or property.
#[derive(Clone, Debug)]
pub struct RaftMongo<const N: usize> {
    member_count: usize,
    terms: u32,
    entries: u32,
    properties: Vec<Property>,
    /// For each set of nodes, its subsets that are a majority of the members, the smallest first. Sets are bit masks.
    majorities: Vec<Vec<u8>>,
    mutations: Vec<Mutation>,
}

impl<const N: usize> RaftMongo<N> {
    /// Creates the model of `member_count` members, with a maximum term of `terms` and a maximum log length of
    /// `entries`. Both bounds, and `N`, are at most [`MAX_BOUND`].
    pub fn new(member_count: usize, terms: u32, entries: u32, properties: &[Property]) -> Self {
        assert!(terms.max(entries).max(N as u32) <= MAX_BOUND, "RaftMongo's bounds are at most {MAX_BOUND}");
        assert!(member_count <= N, "member_count must be at most {N}, got {member_count}");
        let majorities = list_majorities((1 << member_count) - 1);
        let list_within = |nodes: u8| majorities.iter().copied().filter(|voters| voters & !nodes == 0).collect();
        let majorities = (0..1 << N).map(list_within).collect();
        RaftMongo { member_count, terms, entries, properties: properties.to_vec(), majorities, mutations: Vec::new() }
    }

    /// Disables the rules of `mutations`, which must be among [`MUTATIONS`].
    pub fn with_mutations(self, mutations: &BTreeSet<Mutation>) -> Self {
        RaftMongo { mutations: mutations.iter().copied().collect(), ..self }
    }
}

/// One search of the abstraction. `members`, `terms` and `entries` are each from 1 to [`MAX_BOUND`].
#[derive(Clone, Debug)]
pub struct Question {
    /// The number of members.
    pub members: usize,
    /// The highest term.
    pub terms: u32,
    /// The maximum log length.
    pub entries: u32,
    /// The rules that are disabled, from [`MUTATIONS`].
    pub mutations: BTreeSet<Mutation>,
    /// The properties to check.
    pub properties: Vec<Property>,
    /// Whether symmetry reduction treats the members as interchangeable.
    pub symmetry: bool,
}

impl Question {
    /// Rejects a bound that is out of range, and a mutation whose rule the abstraction lacks.
    pub fn validate_search(&self) -> Result<(), SettingError> {
        for (setting, value) in
            [("members", self.members), ("terms", self.terms as usize), ("entries", self.entries as usize)]
        {
            if !(1..=MAX_BOUND as usize).contains(&value) {
                return Err(SettingError::new(setting, format!("must be between 1 and {MAX_BOUND}, got {value}")));
            }
        }
        self.mutations.iter().try_for_each(|&mutation| validate_mutation(mutation))
    }
}

/// Rejects `mutation` unless it is among [`MUTATIONS`].
pub(crate) fn validate_mutation(mutation: Mutation) -> Result<(), SettingError> {
    mutation.require_among(&MUTATIONS, "raft-mongo").map_err(|reason| SettingError::new("mutate", reason))
}
