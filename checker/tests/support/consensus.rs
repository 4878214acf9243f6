//! Two-phase commit and single-decree Paxos as stateright `ActorModel`s, for tests and benchmarks.

use stateright::Expectation;
use stateright::actor::{Actor, ActorModel, Id, Network, Out, model_timeout};
use std::borrow::Cow;
use std::collections::BTreeSet;

/// The coordinator, which is actor 0, or a participant.
pub struct CommitNode {
    participant_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CommitMessage {
    Prepare,
    Vote(bool),
    Decision(bool),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CommitState {
    is_prepared: bool,
    votes: BTreeSet<Id>,
    decision: Option<bool>,
}

impl CommitNode {
    fn broadcast_message(&self, message: CommitMessage, out: &mut Out<Self>) {
        (1..=self.participant_count).for_each(|participant| out.send(participant.into(), message));
    }
}

impl Actor for CommitNode {
    type Msg = CommitMessage;
    type Timer = ();
    type State = CommitState;
    type Storage = CommitState;
    type Random = ();

    fn on_start(&self, id: Id, saved: &Option<CommitState>, out: &mut Out<Self>) -> CommitState {
        out.set_timer((), model_timeout());
        if id == Id::from(0) && saved.is_none() {
            self.broadcast_message(CommitMessage::Prepare, out);
            out.save(CommitState::default());
        }
        saved.clone().unwrap_or_default()
    }

    /// An actor that has not prepared may abort. The timer stays set, because stateright hashes timers ambiguously.
    fn on_timeout(&self, id: Id, state: &mut Cow<CommitState>, (): &(), out: &mut Out<Self>) {
        out.set_timer((), model_timeout());
        if !state.is_prepared && state.decision.is_none() {
            self.on_msg(
                id,
                state,
                id,
                if id == Id::from(0) { CommitMessage::Vote(false) } else { CommitMessage::Decision(false) },
                out,
            );
        }
    }

    fn on_msg(&self, _: Id, state: &mut Cow<CommitState>, from: Id, message: CommitMessage, out: &mut Out<Self>) {
        match message {
            _ if state.decision.is_some() => return,
            CommitMessage::Prepare if state.is_prepared => return,
            CommitMessage::Prepare => {
                state.to_mut().is_prepared = true;
                out.send(from, CommitMessage::Vote(true));
            }
            CommitMessage::Vote(is_yes) => {
                state.to_mut().votes.insert(from);
                if !is_yes || state.votes.len() == self.participant_count {
                    *state = Cow::Owned(CommitState { decision: Some(is_yes), ..CommitState::default() });
                    self.broadcast_message(CommitMessage::Decision(is_yes), out);
                }
            }
            CommitMessage::Decision(commits) => state.to_mut().decision = Some(commits),
        }
        out.save(CommitState { votes: BTreeSet::new(), ..**state });
    }
}

pub fn build_two_phase_commit(participant_count: usize, network: Network<CommitMessage>) -> ActorModel<CommitNode> {
    ActorModel::new((), ())
        .actors((0..=participant_count).map(|_| CommitNode { participant_count }))
        .init_network(network)
        .property(Expectation::Always, "agreement", |_, state| {
            let has_decision = |commits| state.actor_states.iter().any(|actor| actor.decision == Some(commits));
            !(has_decision(true) && has_decision(false))
        })
        .property(Expectation::Sometimes, "all-commit", |_, state| {
            state.actor_states.iter().all(|actor| actor.decision == Some(true))
        })
}

/// An acceptor, or a proposer that proposes its own id in one ballot, whose number is also its id.
pub enum PaxosNode {
    Acceptor,
    Proposer { acceptor_count: usize, quorum_size: usize },
}

/// `(ballot, value)`.
type Proposal = (Id, Id);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PaxosMessage {
    Prepare,
    Promise(Option<Proposal>),
    Accept(Id),
    Accepted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PaxosState {
    Acceptor { promised: Option<Id>, accepted: Option<Proposal> },
    Preparing { promises: BTreeSet<Id>, highest: Option<Proposal> },
    Proposing { value: Id, acceptances: BTreeSet<Id> },
    Decided(Id),
}

impl Actor for PaxosNode {
    type Msg = PaxosMessage;
    type Timer = ();
    type State = PaxosState;
    type Storage = ();
    type Random = ();

    fn on_start(&self, _: Id, _: &Option<()>, out: &mut Out<Self>) -> PaxosState {
        let PaxosNode::Proposer { acceptor_count, .. } = *self else {
            return PaxosState::Acceptor { promised: None, accepted: None };
        };
        (0..acceptor_count).for_each(|acceptor| out.send(acceptor.into(), PaxosMessage::Prepare));
        PaxosState::Preparing { promises: BTreeSet::new(), highest: None }
    }

    fn on_msg(&self, id: Id, state: &mut Cow<PaxosState>, from: Id, message: PaxosMessage, out: &mut Out<Self>) {
        let add_sender = |senders: &BTreeSet<Id>| senders.iter().copied().chain([from]).collect::<BTreeSet<_>>();
        *state = Cow::Owned(match (self, &**state, message) {
            (_, &PaxosState::Acceptor { promised, accepted }, PaxosMessage::Prepare) if promised < Some(from) => {
                out.send(from, PaxosMessage::Promise(accepted));
                PaxosState::Acceptor { promised: Some(from), accepted }
            }
            (_, &PaxosState::Acceptor { promised, .. }, PaxosMessage::Accept(value)) if promised <= Some(from) => {
                out.send(from, PaxosMessage::Accepted);
                PaxosState::Acceptor { promised: Some(from), accepted: Some((from, value)) }
            }
            (
                &PaxosNode::Proposer { acceptor_count, quorum_size },
                PaxosState::Preparing { promises, highest },
                PaxosMessage::Promise(accepted),
            ) => {
                let (promises, highest) = (add_sender(promises), accepted.max(*highest));
                if promises.len() < quorum_size {
                    PaxosState::Preparing { promises, highest }
                } else {
                    let value = highest.map_or(id, |(_, value)| value);
                    (0..acceptor_count).for_each(|acceptor| out.send(acceptor.into(), PaxosMessage::Accept(value)));
                    PaxosState::Proposing { value, acceptances: BTreeSet::new() }
                }
            }
            (
                &PaxosNode::Proposer { quorum_size, .. },
                &PaxosState::Proposing { value, ref acceptances },
                PaxosMessage::Accepted,
            ) => {
                let acceptances = add_sender(acceptances);
                if acceptances.len() < quorum_size {
                    PaxosState::Proposing { value, acceptances }
                } else {
                    PaxosState::Decided(value)
                }
            }
            _ => return,
        });
    }
}

pub fn build_paxos(
    [acceptor_count, proposer_count, quorum_size]: [usize; 3],
    network: Network<PaxosMessage>,
) -> ActorModel<PaxosNode> {
    fn iter_decisions(states: &[std::sync::Arc<PaxosState>]) -> impl Iterator<Item = Id> {
        states.iter().filter_map(|state| if let PaxosState::Decided(value) = **state { Some(value) } else { None })
    }
    ActorModel::new((), ())
        .actors((0..acceptor_count).map(|_| PaxosNode::Acceptor))
        .actors((0..proposer_count).map(|_| PaxosNode::Proposer { acceptor_count, quorum_size }))
        .init_network(network)
        .property(Expectation::Always, "agreement", |_, state| {
            iter_decisions(&state.actor_states).min() == iter_decisions(&state.actor_states).max()
        })
        .property(Expectation::Sometimes, "two-decide", |_, state| iter_decisions(&state.actor_states).count() > 1)
}
