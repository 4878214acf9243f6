//! MongoRaftReconfig: the abstraction of logless reconfiguration by Schultz, Zhou, Dardik and Tripakis (OPODIS 2021).
//!
//! Each member has a term, a log and a config, which has a version and a term. Elections and reconfigs are single
//! steps, and there are no messages, crashes or clients. This model has exactly the specification's states, so TLC's
//! counts test the search. With a maximum log length of 0, it is the specification MongoLoglessDynamicRaft.

mod properties;
mod rules;
mod state;

pub use properties::{Property, Witness};
pub(crate) use rules::{Action, ActionKind};
pub use state::{MAX_BOUND, MAX_ENTRIES};
pub(crate) use state::{Node, State};

use super::list_majorities;
use crate::config::SettingError;
use crate::mutation::Mutation;
use std::collections::BTreeSet;

/// The mutations whose rules the abstraction has.
pub const MUTATIONS: [Mutation; 6] = [
    Mutation::ReconfigMultipleVoters,
    Mutation::NoConfigCommitment,
    Mutation::NoOplogCommitment,
    Mutation::VoteIgnoresConfig,
    Mutation::NoConfigTerm,
    Mutation::NoConfigTermBump,
];

/// One search of the abstraction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    /// The number of members, from 1 to [`MAX_BOUND`].
    pub members: u32,
    /// The highest term, from 1 to [`MAX_BOUND`].
    pub terms: u32,
    /// The maximum log length, from 0 to [`MAX_ENTRIES`].
    pub entries: u32,
    /// The highest config version, from 1 to [`MAX_BOUND`].
    pub versions: u32,
    /// The rules that are disabled, which must be among [`MUTATIONS`].
    pub mutations: BTreeSet<Mutation>,
    /// The properties to check.
    pub properties: Vec<Property>,
    /// Whether symmetry reduction treats the members as interchangeable.
    pub symmetry: bool,
}

impl Question {
    /// Rejects a bound that is out of range, and a mutation whose rule the abstraction lacks.
    pub fn validate_search(&self) -> Result<(), SettingError> {
        for (setting, value, min, max) in [
            ("members", self.members, 1, MAX_BOUND),
            ("terms", self.terms, 1, MAX_BOUND),
            ("entries", self.entries, 0, MAX_ENTRIES),
            ("versions", self.versions, 1, MAX_BOUND),
        ] {
            if !(min..=max).contains(&value) {
                return Err(SettingError::new(setting, format!("must be between {min} and {max}, got {value}")));
            }
        }
        self.mutations.iter().try_for_each(|&mutation| validate_mutation(mutation))
    }
}

/// Rejects `mutation` unless it is among [`MUTATIONS`].
pub(crate) fn validate_mutation(mutation: Mutation) -> Result<(), SettingError> {
    mutation.require_among(&MUTATIONS, "raft-reconfig").map_err(|reason| SettingError::new("mutate", reason))
}

/// The abstraction for up to `N` members, as a stateright model. The nodes after the last member stay empty.
#[derive(Clone, Debug)]
pub(crate) struct RaftReconfig<const N: usize> {
    question: Question,
    /// A bit for each of the question's mutations, so that testing one takes a single instruction.
    mutation_bits: u64,
    /// The quorums of each config, indexed by the config's bit mask.
    quorums: Vec<Quorums>,
}

/// The precomputed quorum relations of one config. Every set of members is a bit mask.
#[derive(Clone, Debug)]
struct Quorums {
    /// The config's quorums, the smallest first.
    list: Vec<u8>,
    /// A bit for each set of members that includes a quorum.
    superset_bits: u128,
    /// The configs that one reconfig can change this one to.
    successors: Vec<u8>,
}

impl<const N: usize> RaftReconfig<N> {
    /// Creates the model of `question`, which must be valid and have at most `N` members.
    pub fn new(question: &Question) -> Self {
        assert!(question.members as usize <= N, "members must be at most {N}, got {}", question.members);
        let (configs, mutations) = (0..1u8 << question.members, &question.mutations);
        let lists: Vec<_> = configs.clone().map(list_majorities).collect();
        let includes_quorum = |config: u8, members: u8| 2 * (members & config).count_ones() > config.count_ones();
        let build_quorums = |(config, list): (u8, &Vec<u8>)| {
            // Two configs have disjoint quorums exactly if a quorum of one leaves a quorum of the other outside it.
            let overlaps = |&next: &u8| list.iter().all(|quorum| !includes_quorum(next, !quorum));
            let is_allowed = |next: &u8| mutations.contains(&Mutation::ReconfigMultipleVoters) || overlaps(next);
            let supersets = (0..1 << MAX_BOUND).filter(|&members| includes_quorum(config, members));
            Quorums {
                list: list.clone(),
                superset_bits: supersets.fold(0, |bits, members| bits | 1 << members),
                successors: configs.clone().skip(1).filter(is_allowed).collect(),
            }
        };
        RaftReconfig {
            question: question.clone(),
            mutation_bits: mutations.iter().fold(0, |bits, &mutation| bits | 1 << mutation as u32),
            quorums: configs.clone().zip(&lists).map(build_quorums).collect(),
        }
    }

    #[inline]
    fn has_mutation(&self, mutation: Mutation) -> bool {
        self.mutation_bits & 1 << mutation as u32 != 0
    }
}

impl Quorums {
    /// Returns whether `members` include a quorum.
    #[inline]
    fn is_included_in(&self, members: u8) -> bool {
        self.superset_bits >> (members & 127) & 1 != 0
    }
}
