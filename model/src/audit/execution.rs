//! Runs chosen actions on the replica set's actors, with every message delivered at once.

use crate::config::MemberSet;
use crate::replica_set::properties::{Member, ObserverState, Property};
use crate::replica_set::search::ReplicaSet;
use crate::replica_set::{Action, MemberActor};
use splitvote_checker::actors::{Input, SystemState};
use stateright::actor::Id;

/// A member's action, or its crash and restart if the action is `None`.
pub(super) type Step = (Id, Option<Action<()>>);

/// A state of the actors, and the steps that led to it.
#[derive(Clone)]
pub(super) struct Execution<'a> {
    system: &'a ReplicaSet,
    state: SystemState<MemberActor<()>, ObserverState>,
    /// The steps that changed some member.
    pub steps: Vec<Step>,
}

impl<'a> Execution<'a> {
    pub fn new(system: &'a ReplicaSet) -> Self {
        Execution { system, state: system.build_initial_state(), steps: Vec::new() }
    }

    pub fn get_member(&self, id: Id) -> &Member {
        self.state.states()[usize::from(id)]
    }

    pub fn is_violated(&self, property: Property) -> bool {
        property.find_violation(&self.state.states(), self.state.observer()).is_some()
    }

    /// Runs `step` and delivers its messages. Returns whether that changed a member.
    pub fn run_step(&mut self, step: Step) -> bool {
        let (mut next, mut has_changed) = (Some((step.0, step.1.clone().map_or(Input::Crash, Input::Timeout))), false);
        while let Some((id, input)) = next {
            let before = self.get_member(id).clone();
            let mut output = self.system.handle_input(&mut self.state, id, &input).expect("no handler panics");
            has_changed |= before != *self.get_member(id);
            next = output.sent.pop().map(|envelope| (envelope.dst, Input::Message(envelope.src, envelope.msg)));
        }
        self.steps.extend(has_changed.then_some(step));
        has_changed
    }

    pub fn perform_action(&mut self, id: Id, action: Action<()>) -> bool {
        self.run_step((id, Some(action)))
    }

    /// Has `candidate` ask `voters` for their votes and open its term. Returns whether it won.
    pub fn elect_primary(&mut self, candidate: Id, voters: MemberSet) -> bool {
        if self.perform_action(candidate, Action::StartElection) {
            for voter in (voters - candidate.into()).iter() {
                self.perform_action(candidate, Action::RequestVote(voter));
            }
            self.perform_action(candidate, Action::EndCatchUp);
            self.store_entries(candidate);
        }
        self.get_member(candidate).is_writable()
    }

    fn store_entries(&mut self, member: Id) {
        self.perform_action(member, Action::Flush);
        while self.perform_action(member, Action::Apply) {}
    }

    /// Gives `member` the config and the entries of `source`, by an initial sync or a rollback if it needs one.
    pub fn sync_member(&mut self, member: Id, source: Id) {
        self.perform_action(source, Action::Heartbeat(member));
        self.perform_action(member, Action::BeginInitialSync(source));
        self.perform_action(member, Action::FinishInitialSync);
        while self.perform_action(member, Action::Pull { source, batch_size: None }) {}
        self.store_entries(member);
    }

    /// Syncs `members` from `primary`, and has them report their positions.
    pub fn replicate_entries(&mut self, primary: Id, members: MemberSet) {
        for member in (members - primary.into()).iter() {
            self.sync_member(member, primary);
            self.perform_action(member, Action::ReportPosition { to: primary, forward_to: None });
        }
    }

    /// Commits the config and the entries of `primary` on every member that its config lists.
    pub fn commit_everywhere(&mut self, primary: Id) {
        let peers = self.get_member(primary).config.members.get_listed() - primary.into();
        self.replicate_entries(primary, peers);
        peers.iter().for_each(|peer| _ = self.perform_action(peer, Action::Heartbeat(primary)));
    }

    /// Has `primary` take a write, which only `secondaries` replicate. Returns whether it is acknowledged.
    pub fn write_entry(&mut self, primary: Id, secondaries: MemberSet) -> bool {
        self.perform_action(primary, Action::Write(()));
        self.store_entries(primary);
        self.replicate_entries(primary, secondaries);
        !self.state.observer().acknowledged.is_empty()
    }
}
