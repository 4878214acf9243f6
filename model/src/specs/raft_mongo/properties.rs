//! RaftMongo's properties and witnesses.

use super::RaftMongo;
use super::rules::must_roll_back;
use super::state::{Node, NodeSummary, PackedOpTime, State};
use crate::config::topology::MemberName;
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// A safety property of the abstraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Property {
    /// No two members are leader in one term.
    OnePrimaryPerTerm,
    /// No member whose last entry is committed can roll back.
    NeverRollbackCommitted,
    /// No member whose last entry is at or before its own commit point can roll back.
    NeverRollbackBeforeCommitPoint,
}

/// A behaviour that shows that a search exercised the abstraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray, VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Witness {
    /// An entry is committed.
    Commit,
    /// Two members are leader at once.
    TwoPrimaries,
    /// A member can roll back.
    Rollback,
}

impl Property {
    /// Returns the witnesses that a search must reach to have exercised this property.
    pub fn get_coverage_witnesses(self) -> &'static [Witness] {
        match self {
            Property::OnePrimaryPerTerm => &[Witness::TwoPrimaries],
            Property::NeverRollbackCommitted | Property::NeverRollbackBeforeCommitPoint => {
                &[Witness::Commit, Witness::Rollback]
            }
        }
    }

    /// Returns the indexes of two members that violate the property in `state`, if any do: two leaders, or `(member,
    /// source)` of a rollback.
    #[inline]
    fn find_violating_pair<const N: usize>(self, state: &State<N>) -> Option<(usize, usize)> {
        let nodes = &state.nodes;
        match self {
            Property::OnePrimaryPerTerm => (0..N).filter(|&a| nodes[a].is_leader()).find_map(|a| {
                Some((a, (a + 1..N).find(|&b| nodes[b].is_leader() & (nodes[a].term() == nodes[b].term()))?))
            }),
            Property::NeverRollbackCommitted => find_rollback(state, |_, last| state.is_committed(last)),
            Property::NeverRollbackBeforeCommitPoint => find_rollback(state, |node, last| last <= node.commit_point()),
        }
    }

    /// Describes the violation of this property in `state`, or returns `None` if the property holds.
    pub fn describe_violation<const N: usize>(self, state: &State<N>) -> Option<String> {
        let (member, other) = self.find_violating_pair(state)?;
        let (node, member, other) =
            (state.nodes[member], MemberName::from_index(member), MemberName::from_index(other));
        let (index, term) = (node.get_last_optime().index(), node.get_last_optime().term());
        let reason = match self {
            Property::OnePrimaryPerTerm => {
                return Some(format!("{member} and {other} are both primary of term {}.", node.term()));
            }
            Property::NeverRollbackCommitted => "is committed",
            Property::NeverRollbackBeforeCommitPoint => "is not past its own commit point",
        };
        Some(format!(
            "{member} can roll back toward {other}, although its last entry, entry {index} of term {term}, {reason}."
        ))
    }
}

impl Witness {
    /// Returns whether `state` satisfies the witness.
    #[inline]
    pub fn is_satisfied<const N: usize>(self, state: &State<N>) -> bool {
        match self {
            Witness::Commit => state.nodes.iter().any(|node| node.commit_point().index() > 0),
            Witness::TwoPrimaries => state.nodes.iter().filter(|node| node.is_leader()).count() > 1,
            Witness::Rollback => find_rollback(state, |_, _| true).is_some(),
        }
    }
}

/// Returns `(member, source)` indexes such that the member satisfies `predicate` and must roll back to sync from the
/// source.
#[inline]
fn find_rollback<const N: usize>(
    state: &State<N>,
    predicate: impl Fn(Node, PackedOpTime) -> bool,
) -> Option<(usize, usize)> {
    let summaries = state.nodes.map(NodeSummary::new);
    for (member, &summary) in summaries.iter().enumerate() {
        for (source, &source_summary) in summaries.iter().enumerate() {
            if predicate(summary.node, summary.last) & must_roll_back(summary, source_summary) {
                return Some((member, source));
            }
        }
    }
    None
}

impl<const N: usize> RaftMongo<N> {
    /// Builds the selected properties and every witness. Stateright's conditions cannot capture values, so each has
    /// its own closure.
    pub(super) fn build_properties(&self) -> Vec<stateright::Property<Self>> {
        let always = self.properties.iter().map(|&property| {
            stateright::Property::<Self>::always(
                property.into(),
                match property {
                    Property::OnePrimaryPerTerm => {
                        |_, state| Property::OnePrimaryPerTerm.find_violating_pair(state).is_none()
                    }
                    Property::NeverRollbackCommitted => {
                        |_, state| Property::NeverRollbackCommitted.find_violating_pair(state).is_none()
                    }
                    Property::NeverRollbackBeforeCommitPoint => {
                        |_, state| Property::NeverRollbackBeforeCommitPoint.find_violating_pair(state).is_none()
                    }
                },
            )
        });
        let sometimes = <Witness as VariantArray>::VARIANTS.iter().map(|&witness| {
            stateright::Property::<Self>::sometimes(
                witness.into(),
                match witness {
                    Witness::Commit => |_, state| Witness::Commit.is_satisfied(state),
                    Witness::TwoPrimaries => |_, state| Witness::TwoPrimaries.is_satisfied(state),
                    Witness::Rollback => |_, state| Witness::Rollback.is_satisfied(state),
                },
            )
        });
        always.chain(sometimes).collect()
    }
}
