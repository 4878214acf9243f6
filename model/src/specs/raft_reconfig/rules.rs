//! MongoRaftReconfig's actions: the guard and the effect of each.

use super::RaftReconfig;
use super::state::{Node, State};
use crate::mutation::Mutation;
use stateright::Model;
use std::hint::select_unpredictable;

/// One step of one member. Member indexes are zero-based, and a set of members is a bit mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action {
    /// The index of the member that performs the action.
    pub member: u8,
    pub kind: ActionKind,
}

/// The kind of action that a member performs in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    /// The member wins the election of the next term, and writes that term into its config.
    Elect { voters: u8 },
    /// The primary writes one entry.
    Write,
    /// The primary commits its last entry.
    Commit,
    /// The primary writes the next version of its config, with these members.
    Reconfig { members: u8 },
    /// The member copies the next entry of `source`.
    Append { source: u8 },
    /// The member removes its last entry, which `source` lacks.
    RollBack { source: u8 },
    /// The member adopts the higher term of `source`.
    LearnTerm { source: u8 },
    /// The member installs the newer config of `source`.
    LearnConfig { source: u8 },
}

/// An enabled action, with the next state of its member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(8))]
pub struct Step {
    pub action: Action,
    next_node: Node,
}

/// Returns the set of the members whose index satisfies `predicate`.
#[inline(always)]
fn select_members<const N: usize>(predicate: impl Fn(usize) -> bool) -> u8 {
    (0..N).map(|member| u8::from(predicate(member)) << member).sum()
}

/// Returns `(last_term, length)` of the log of `node`, as one number that compares in that order.
#[inline]
fn pack_last_optime(node: Node) -> u32 {
    let length = node.count_entries();
    node.get_term_at(length) << 3 | length
}

/// Returns whether `node` must remove its last entry to sync from `source`.
#[inline]
pub(super) fn must_roll_back(node: Node, source: Node) -> bool {
    let length = node.count_entries();
    let last_term = node.get_term_at(length);
    (last_term < source.get_term_at(source.count_entries())) & (source.get_term_at(length) != last_term)
}

impl<const N: usize> RaftReconfig<N> {
    /// Returns the term and version of the config of `node`, as one number that orders configs.
    #[inline]
    fn pack_config_id(&self, node: Node) -> u32 {
        let term = if self.has_mutation(Mutation::NoConfigTerm) { 0 } else { node.config_term() };
        term << 3 | node.config_version()
    }

    /// Returns whether a quorum of the config of `primary` is in its term, and has an entry of that term at `index`.
    #[inline]
    fn is_replicated(&self, nodes: &[Node; N], primary: Node, index: u32) -> bool {
        let has_entry = |node: Node| (node.term() == primary.term()) & (node.get_term_at(index) == primary.term());
        let holders = select_members::<N>(|member| has_entry(nodes[member]));
        has_entry(primary) & self.quorums[usize::from(primary.config())].is_included_in(holders)
    }

    /// Returns whether the current config of `primary` is committed, along with its term and the committed entries.
    #[inline]
    fn can_reconfig(&self, state: &State<N>, primary: Node) -> bool {
        let (nodes, quorums) = (&state.nodes, &self.quorums[usize::from(primary.config())]);
        let in_term = select_members::<N>(|member| nodes[member].term() == primary.term());
        let with_config =
            select_members::<N>(|member| self.pack_config_id(nodes[member]) == self.pack_config_id(primary));
        let is_config_committed = quorums.is_included_in(with_config) | self.has_mutation(Mutation::NoConfigCommitment);
        let is_oplog_committed = || {
            let mut of_term = state.committed.iter().filter(|&(term, _)| term == primary.term()).peekable();
            (state.committed.is_empty() || of_term.peek().is_some())
                && of_term.all(|(_, index)| self.is_replicated(nodes, primary, index))
        };
        quorums.is_included_in(in_term) & is_config_committed
            && (self.has_mutation(Mutation::NoOplogCommitment) || is_oplog_committed())
    }

    #[inline(always)]
    fn generate_primary_steps(&self, state: &State<N>, member: usize, mut emit: impl FnMut(ActionKind, Node)) {
        let node = state.nodes[member];
        let (term, length) = (node.term(), node.count_entries());
        if length < self.question.entries {
            emit(ActionKind::Write, node.with_entry(length + 1, term));
        }
        if length > 0 && !state.committed.contains(term, length) && self.is_replicated(&state.nodes, node, length) {
            emit(ActionKind::Commit, node);
        }
        if node.config_version() < self.question.versions && self.can_reconfig(state, node) {
            let successors = self.quorums[usize::from(node.config())].successors.iter();
            for &members in successors.filter(|&&members| members >> member & 1 != 0) {
                emit(ActionKind::Reconfig { members }, node.with_config(members, node.config_version() + 1, term));
            }
        }
    }
}

impl<const N: usize> Model for RaftReconfig<N> {
    type State = State<N>;
    type Action = Step;

    /// Returns a state for each non-empty first config, starting with the one that has every member.
    fn init_states(&self) -> Vec<State<N>> {
        let member_count = self.question.members;
        (1..1 << member_count).rev().map(|config| State::from_initial_config(member_count, config)).collect()
    }

    /// Generates the enabled steps, except those that would exceed the bounds.
    #[inline]
    fn actions(&self, state: &State<N>, steps: &mut Vec<Step>) {
        let nodes = &state.nodes;
        let (last_optimes, config_ids) = (nodes.map(pack_last_optime), nodes.map(|node| self.pack_config_id(node)));
        for (member, &node) in nodes.iter().enumerate().take(self.question.members as usize) {
            let mut emit =
                |kind, next_node| steps.push(Step { action: Action { member: member as u8, kind }, next_node });
            if node.term() < self.question.terms {
                let possible_voters = select_members::<N>(|voter| {
                    let accepts_config =
                        (config_ids[voter] <= config_ids[member]) | self.has_mutation(Mutation::VoteIgnoresConfig);
                    (nodes[voter].term() <= node.term())
                        & (last_optimes[voter] <= last_optimes[member])
                        & accepts_config
                });
                let (term, quorums) = (node.term() + 1, &self.quorums[usize::from(node.config())]);
                let config_term = if self.has_mutation(Mutation::NoConfigTermBump) { node.config_term() } else { term };
                let elected = node.with_role(term, true).with_config(node.config(), node.config_version(), config_term);
                if quorums.is_included_in(possible_voters) {
                    let is_possible = |&&voters: &&u8| (voters & !possible_voters == 0) & (voters >> member & 1 != 0);
                    quorums
                        .list
                        .iter()
                        .filter(is_possible)
                        .for_each(|&voters| emit(ActionKind::Elect { voters }, elected));
                }
            }
            if node.is_primary() {
                self.generate_primary_steps(state, member, &mut emit);
            }
            let length = node.count_entries();
            for (index, &other) in nodes.iter().enumerate() {
                let (source, next_term) = (index as u8, other.get_term_at(length + 1));
                if !node.is_primary() {
                    if (next_term > 0) & (other.get_term_at(length) == node.get_term_at(length)) {
                        emit(ActionKind::Append { source }, node.with_entry(length + 1, next_term));
                    }
                    if must_roll_back(node, other) {
                        emit(ActionKind::RollBack { source }, node.with_entry(length, 0));
                    }
                    if config_ids[index] > config_ids[member] {
                        emit(ActionKind::LearnConfig { source }, node.with_config_of(other));
                    }
                }
                if other.term() > node.term() {
                    emit(ActionKind::LearnTerm { source }, node.with_role(other.term(), false));
                }
            }
        }
    }

    #[inline(always)]
    fn next_state(&self, state: &State<N>, Step { action, next_node }: Step) -> Option<State<N>> {
        let mut next = *state;
        if action.kind == ActionKind::Commit {
            next.committed = next.committed.with_entry(next_node.term(), next_node.count_entries());
        }
        let voters = if let ActionKind::Elect { voters } = action.kind { voters } else { 0 };
        for (index, node) in next.nodes.iter_mut().enumerate() {
            let other = select_unpredictable(voters >> index & 1 != 0, node.with_role(next_node.term(), false), *node);
            *node = select_unpredictable(index == usize::from(action.member), next_node, other);
        }
        Some(next)
    }

    fn properties(&self) -> Vec<stateright::Property<Self>> {
        self.build_properties()
    }
}
