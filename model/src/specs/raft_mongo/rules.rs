//! RaftMongo's actions: the guard and the effect of each.

use super::RaftMongo;
use super::state::{Node, NodeSummary, PackedOpTime, State};
use crate::mutation::Mutation;
use stateright::Model;
use std::fmt;
use std::hint::select_unpredictable;

/// One step of one member. Member indexes are zero-based.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action {
    /// The index of the member that performs the action.
    pub member: u8,
    /// The kind of action, with its parameters.
    pub kind: ActionKind,
}

/// The kind of action that a member performs in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ActionKind {
    /// The member wins the election of the next term.
    Elect {
        /// The voters, as a bit mask of member indexes.
        voters: u8,
    },
    /// The member writes entries.
    Write {
        /// The number of entries: 1 or 2.
        count: u8,
    },
    /// The member copies entries from another member.
    Append {
        /// The index of the member to copy from.
        source: u8,
        /// The index of the last entry to copy.
        to: u8,
    },
    /// The member removes its last entry.
    RollBack {
        /// The index of the sync source, which lacks the removed entry.
        source: u8,
    },
    /// The member advances its commit point.
    Commit {
        /// The index of the last committed entry.
        index: u8,
    },
    /// The member becomes a follower.
    StepDown,
    /// The member adopts a higher term.
    LearnTerm {
        /// The index of the member that has the term.
        from: u8,
    },
    /// The member adopts the commit point in a heartbeat.
    LearnByHeartbeat {
        /// The index of the heartbeat's sender.
        from: u8,
    },
    /// The member adopts the sync source's commit point, clamped to its own last entry.
    LearnFromSource {
        /// The index of the sync source.
        from: u8,
    },
}

/// An enabled action, with the state after it. Computing that state with the guard saves the search a second branch on the
/// kind of action.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step<const N: usize> {
    /// The enabled action.
    pub action: Action,
    next: State<N>,
}

impl<const N: usize> fmt::Debug for Step<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.action.fmt(f)
    }
}

/// Collects the steps of one member from one state.
struct StepWriter<'a, const N: usize> {
    state: &'a State<N>,
    member: usize,
    steps: &'a mut Vec<Step<N>>,
}

impl<const N: usize> StepWriter<'_, N> {
    /// Adds the step in which the member becomes `next_node`, and returns the state after it for further changes.
    #[inline(always)]
    fn add_step(&mut self, kind: ActionKind, next_node: Node) -> &mut State<N> {
        let step = self.steps.push_mut(Step { action: Action { member: self.member as u8, kind }, next: *self.state });
        step.next.nodes[self.member] = next_node;
        &mut step.next
    }
}

/// Returns whether `member` must remove its last entry to sync from `source`.
#[inline]
pub(super) fn must_roll_back(member: NodeSummary, source: NodeSummary) -> bool {
    !member.is_last_entry_in(source.node) & (member.last.term() < source.last.term())
}

impl<const N: usize> RaftMongo<N> {
    #[inline(always)]
    fn generate_member_steps(&self, summaries: &[NodeSummary; N], writer: &mut StepWriter<N>) {
        let (member, summary) = (writer.member, summaries[writer.member]);
        if summary.node.term() < self.terms {
            self.generate_elections(summaries, writer);
        }
        if summary.node.is_leader() {
            self.generate_leader_steps(summary, writer);
        }
        for offset in 1..N {
            let from = offset - usize::from(offset <= member);
            generate_peer_steps(summary, from as u8, summaries[from], writer);
        }
    }

    #[inline(always)]
    fn generate_elections(&self, summaries: &[NodeSummary; N], writer: &mut StepWriter<N>) {
        let (member, NodeSummary { node, last, .. }) = (writer.member, summaries[writer.member]);
        let would_vote = |voter: NodeSummary| (voter.node.term() <= node.term()) & (voter.last <= last);
        let possible_voters: usize = (0..N).map(|voter| usize::from(would_vote(summaries[voter])) << voter).sum();
        let term = node.term() + 1;
        for &voters in &self.majorities[possible_voters] {
            let is_leader = node.is_leader() | (voters & 1 << member != 0);
            let winner = node.with_term(term).with_leader_flag(is_leader);
            let next = writer.add_step(ActionKind::Elect { voters }, winner);
            for (index, voter) in next.nodes.iter_mut().enumerate() {
                let has_voted = index != member && voters & 1 << index != 0;
                *voter = select_unpredictable(has_voted, voter.with_term(term).with_leader_flag(false), *voter);
            }
        }
    }

    #[inline(always)]
    fn generate_leader_steps(&self, NodeSummary { node, last, .. }: NodeSummary, writer: &mut StepWriter<N>) {
        for count in [1, 2] {
            if last.index() + count <= self.entries {
                writer.add_step(ActionKind::Write { count: count as u8 }, node.with_new_entries(last.index(), count));
            }
        }
        let first_uncommitted = node.commit_point().index() + 1;
        for index in first_uncommitted..last.index() + 1 {
            let has_copy = |other: &&Node| (other.get_term_at(index) == node.term()) & (other.term() <= node.term());
            if has_copy(&&node) && writer.state.nodes.iter().filter(has_copy).count() > self.member_count / 2 {
                let next_node = node.with_commit_point(PackedOpTime::new(node.term(), index));
                let next = writer.add_step(ActionKind::Commit { index: index as u8 }, next_node);
                for index in first_uncommitted..index + 1 {
                    next.mark_committed(PackedOpTime::new(node.get_term_at(index), index));
                }
            }
        }
        writer.add_step(ActionKind::StepDown, node.with_leader_flag(false));
    }
}

/// Adds each step in which `member` syncs from `peer`, whose index is `from`.
#[inline(always)]
fn generate_peer_steps<const N: usize>(member: NodeSummary, from: u8, peer: NodeSummary, writer: &mut StepWriter<N>) {
    let (node, last, other) = (member.node, member.last, peer.node);
    let can_sync = member.is_last_entry_in(other) & (peer.last.index() > last.index());
    if can_sync & !node.is_leader() {
        for to in last.index() + 1..peer.last.index() + 1 {
            let next_node = node.with_copied_entries(other, last.index(), to);
            writer.add_step(ActionKind::Append { source: from, to: to as u8 }, next_node);
        }
    }
    if must_roll_back(member, peer) {
        writer.add_step(ActionKind::RollBack { source: from }, member.remove_last_entry());
    }
    if other.term() > node.term() {
        writer.add_step(ActionKind::LearnTerm { from }, node.with_term(other.term()).with_leader_flag(false));
    }
    let commit_point = other.commit_point();
    if commit_point > node.commit_point() {
        if commit_point.term() == last.term() {
            writer.add_step(ActionKind::LearnByHeartbeat { from }, node.with_commit_point(commit_point));
        }
        if can_sync | (other.log() == node.log()) {
            let clamped = if commit_point.term() <= last.term() { commit_point } else { last };
            writer.add_step(ActionKind::LearnFromSource { from }, node.with_commit_point(clamped));
        }
    }
}

/// Returns whether `mutation` removes `action` in a state whose members are `nodes`.
#[cold]
fn is_removed_by(mutation: Mutation, action: Action, nodes: &[Node]) -> bool {
    match (action.kind, mutation) {
        (ActionKind::LearnByHeartbeat { .. }, _) => mutation != Mutation::CommitPointOnlyFromHeartbeat,
        (ActionKind::LearnFromSource { .. }, Mutation::CommitPointOnlyFromHeartbeat) => true,
        (ActionKind::LearnFromSource { from }, Mutation::CommitPointOnlyFromNewerSource) => {
            nodes[usize::from(from)].get_last_optime() == nodes[usize::from(action.member)].get_last_optime()
        }
        _ => false,
    }
}

impl<const N: usize> Model for RaftMongo<N> {
    type State = State<N>;
    type Action = Step<N>;

    fn init_states(&self) -> Vec<State<N>> {
        vec![State::new()]
    }

    /// Generates the enabled steps, except those that would exceed the bounds.
    #[inline]
    fn actions(&self, state: &State<N>, steps: &mut Vec<Step<N>>) {
        let summaries = state.nodes.map(NodeSummary::new);
        if N == 3 && self.member_count == 3 {
            // With constant indexes, the members' states stay in registers.
            self.generate_member_steps(&summaries, &mut StepWriter { state, member: 0, steps });
            self.generate_member_steps(&summaries, &mut StepWriter { state, member: 1, steps });
            self.generate_member_steps(&summaries, &mut StepWriter { state, member: 2, steps });
        } else {
            for member in 0..self.member_count {
                self.generate_member_steps(&summaries, &mut StepWriter { state, member, steps });
            }
        }
        for &mutation in &self.mutations {
            steps.retain(|step| !is_removed_by(mutation, step.action, &state.nodes));
        }
    }

    #[inline(always)]
    fn next_state(&self, _: &State<N>, step: Step<N>) -> Option<State<N>> {
        Some(step.next)
    }

    fn properties(&self) -> Vec<stateright::Property<Self>> {
        self.build_properties()
    }
}
