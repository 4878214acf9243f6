//! RaftMongo's fairness assumptions and its liveness property, as in the specification.

use super::state::State;
use super::{ActionKind, RaftMongo, Step, Witness};
use crate::config::topology::MemberName;
use crate::liveness::LivenessProperty;
use itertools::Itertools;
use splitvote_checker::liveness::{Fairness, Liveness};
use stateright::Model;

/// The group of a write by a primary whose last entry is not of the highest term.
const FIRST_WRITE: &str = "first write of a term";

/// A model that allows one more entry than `entries`, with `entries` as its boundary. A write that exceeds the bound is
/// then still enabled.
pub(crate) struct BoundedRaftMongo<const N: usize> {
    pub model: RaftMongo<N>,
    pub entries: u32,
}

impl<const N: usize> Model for BoundedRaftMongo<N> {
    type State = State<N>;
    type Action = Step<N>;

    fn init_states(&self) -> Vec<State<N>> {
        self.model.init_states()
    }

    fn actions(&self, state: &State<N>, steps: &mut Vec<Step<N>>) {
        self.model.actions(state, steps);
    }

    fn next_state(&self, state: &State<N>, step: Step<N>) -> Option<State<N>> {
        self.model.next_state(state, step)
    }

    fn within_boundary(&self, state: &State<N>) -> bool {
        state.nodes.iter().all(|node| node.get_last_optime().index() <= self.entries)
    }
}

fn needs_first_write<const N: usize>(state: &State<N>, member: usize) -> bool {
    let node = state.nodes[member];
    node.is_leader() && state.nodes.iter().any(|other| other.term() > node.get_last_optime().term())
}

impl<const N: usize> RaftMongo<N> {
    /// Returns the fairness group of `step` in `state`, if it has one.
    #[inline]
    pub(crate) fn get_group(state: &State<N>, step: &Step<N>) -> Option<&'static str> {
        match step.action.kind {
            ActionKind::Append { .. } => Some("append"),
            ActionKind::RollBack { .. } => Some("roll-back"),
            ActionKind::LearnByHeartbeat { .. } => Some("learn-by-heartbeat"),
            ActionKind::LearnFromSource { .. } => Some("learn-from-source"),
            ActionKind::Commit { .. } => Some("commit"),
            ActionKind::Write { .. } => needs_first_write(state, step.action.member.into()).then_some(FIRST_WRITE),
            ActionKind::Elect { .. } | ActionKind::StepDown | ActionKind::LearnTerm { .. } => None,
        }
    }

    /// Returns the groups that are enabled in `state`, whatever the bound on entries.
    pub(crate) fn list_enabled_groups(&self, state: &State<N>) -> Vec<&'static str> {
        let changing = self.next_steps(state).into_iter().filter(|(_, next)| next != state);
        let first_write = (0..N).any(|member| needs_first_write(state, member)).then_some(FIRST_WRITE);
        changing.filter_map(|(step, _)| Self::get_group(state, &step)).chain(first_write).collect()
    }

    /// Builds the specification: two commit points that differ become equal, unless a rollback becomes possible.
    pub(crate) fn build_liveness(&self) -> Liveness<State<N>> {
        let strong = ["append", "roll-back", "learn-by-heartbeat", "learn-from-source"];
        let liveness =
            strong.into_iter().fold(Liveness::new(), |liveness, name| liveness.group(name, Fairness::Strong));
        let liveness = liveness.group("commit", Fairness::Weak).group(FIRST_WRITE, Fairness::Weak);
        (0..self.member_count).array_combinations().fold(liveness, |liveness, [first, second]| {
            let differs =
                move |state: &State<N>| state.nodes[first].commit_point() != state.nodes[second].commit_point();
            liveness.leads_to(LivenessProperty::CommitPointEventuallyPropagates.into(), differs, move |state| {
                !differs(state) || Witness::Rollback.is_satisfied(state)
            })
        })
    }

    /// Describes the members with the oldest and the newest commit points in `state`.
    pub(crate) fn describe_commit_points(&self, state: &State<N>) -> String {
        let members = (0..self.member_count).minmax_by_key(|&member| state.nodes[member].commit_point());
        let (oldest, newest) = members.into_option().expect("a replica set has a member");
        let (point, [oldest, newest]) =
            (state.nodes[newest].commit_point(), [oldest, newest].map(MemberName::from_index));
        format!(
            "{newest} knows that entry {} of term {} is committed, but {oldest} does not.",
            point.index(),
            point.term()
        )
    }
}
