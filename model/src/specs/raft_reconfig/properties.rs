//! MongoRaftReconfig's properties and witnesses.

use super::RaftReconfig;
use super::rules::must_roll_back;
use super::state::State;
use crate::config::topology::MemberName;
use crate::replica_set::{OpTime, Term};
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// A safety property of the abstraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Property {
    /// No two members are primary in one term.
    OnePrimaryPerTerm,
    /// A primary has every committed entry of its term or an earlier one.
    LeaderCompleteness,
    /// No two committed entries have the same index.
    StateMachineSafety,
}

/// A behaviour that shows that a search exercised the abstraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Witness {
    /// Two members have configs with different members.
    Reconfig,
    /// Two members are primary at once.
    TwoPrimaries,
    /// A member is primary in a later term than that of a committed entry.
    ElectionAfterCommit,
    /// A member can roll back.
    Rollback,
}

/// Returns two primaries of one term.
#[inline]
fn find_two_primaries<const N: usize>(state: &State<N>) -> Option<(usize, usize)> {
    let nodes = &state.nodes;
    (0..N).filter(|&first| nodes[first].is_primary()).find_map(|first| {
        Some((
            first,
            (first + 1..N).find(|&other| nodes[other].is_primary() & (nodes[other].term() == nodes[first].term()))?,
        ))
    })
}

/// Returns a primary, and `(term, index)` of a committed entry that it must have but lacks.
#[inline]
fn find_missing_commit<const N: usize>(state: &State<N>) -> Option<(usize, (u32, u32))> {
    state.committed.iter().find_map(|(term, index)| {
        let mut nodes = state.nodes.iter();
        let primary =
            nodes.position(|node| node.is_primary() & (node.term() >= term) & (node.get_term_at(index) != term))?;
        Some((primary, (term, index)))
    })
}

/// Returns `(term, index)` of two committed entries with the same index.
#[inline]
fn find_conflicting_commits<const N: usize>(state: &State<N>) -> Option<[(u32, u32); 2]> {
    let mut entries = state.committed.iter();
    while let Some(first) = entries.next() {
        if let Some(second) = entries.clone().find(|&(_, index)| index == first.1) {
            return Some([first, second]);
        }
    }
    None
}

impl Property {
    /// Returns the witnesses that a search must reach to have exercised this property.
    pub fn get_coverage_witnesses(self) -> &'static [Witness] {
        match self {
            Property::OnePrimaryPerTerm => &[Witness::TwoPrimaries],
            Property::LeaderCompleteness | Property::StateMachineSafety => &[Witness::ElectionAfterCommit],
        }
    }

    /// Describes the violation of this property in `state`, or returns `None` if the property holds.
    pub(crate) fn describe_violation<const N: usize>(self, state: &State<N>) -> Option<String> {
        let to_optime = |(term, index)| OpTime { term: Term(term), index };
        Some(match self {
            Property::OnePrimaryPerTerm => {
                let (first, second) = find_two_primaries(state)?;
                let [first_name, second_name] = [first, second].map(MemberName::from_index);
                format!("{first_name} and {second_name} are both primary of term {}.", state.nodes[first].term())
            }
            Property::LeaderCompleteness => {
                let (primary, entry) = find_missing_commit(state)?;
                let (name, term) = (MemberName::from_index(primary), state.nodes[primary].term());
                format!("{name} is primary of term {term} but lacks {}, which is committed.", to_optime(entry))
            }
            Property::StateMachineSafety => {
                let [first, second] = find_conflicting_commits(state)?.map(to_optime);
                format!("Both {first} and {second} are committed.")
            }
        })
    }
}

impl Witness {
    /// Returns whether `state` satisfies the witness.
    #[inline]
    pub(crate) fn is_satisfied<const N: usize>(self, state: &State<N>) -> bool {
        let members = state.get_members();
        let mut primaries = members.iter().filter(|node| node.is_primary());
        match self {
            Witness::Reconfig => members.iter().any(|node| node.config() != members[0].config()),
            Witness::TwoPrimaries => primaries.count() > 1,
            Witness::ElectionAfterCommit => {
                state.committed.iter().next().is_some_and(|(term, _)| primaries.any(|node| node.term() > term))
            }
            Witness::Rollback => members.iter().any(|&node| {
                node.count_entries() > 0
                    && !node.is_primary()
                    && members.iter().any(|&source| must_roll_back(node, source))
            }),
        }
    }
}

impl<const N: usize> RaftReconfig<N> {
    /// Builds the selected properties and every witness. Stateright's conditions cannot capture values, so each has
    /// its own closure.
    pub(super) fn build_properties(&self) -> Vec<stateright::Property<Self>> {
        let always = self.question.properties.iter().map(|&property| {
            let holds: fn(&Self, &State<N>) -> bool = match property {
                Property::OnePrimaryPerTerm => |_, state| find_two_primaries(state).is_none(),
                Property::LeaderCompleteness => |_, state| find_missing_commit(state).is_none(),
                Property::StateMachineSafety => |_, state| find_conflicting_commits(state).is_none(),
            };
            stateright::Property::always(property.into(), holds)
        });
        let sometimes = <Witness as VariantArray>::VARIANTS.iter().map(|&witness| {
            let holds: fn(&Self, &State<N>) -> bool = match witness {
                Witness::Reconfig => |_, state| Witness::Reconfig.is_satisfied(state),
                Witness::TwoPrimaries => |_, state| Witness::TwoPrimaries.is_satisfied(state),
                Witness::ElectionAfterCommit => |_, state| Witness::ElectionAfterCommit.is_satisfied(state),
                Witness::Rollback => |_, state| Witness::Rollback.is_satisfied(state),
            };
            stateright::Property::sometimes(witness.into(), holds)
        });
        always.chain(sometimes).collect()
    }
}
