//! Generates the member changes of a reconfig.

use super::ActionGenerator;
use crate::config::topology::MemberKind::{self, Arbiter, Electable, NonVoting, PriorityZero, Removed};
use crate::config::{MemberSet, Membership};
use crate::replica_set::ReconfigRequest;
use crate::simulation::{ActorCommand, ReconfigCommand};
use rand::RngExt;
use rand::seq::IndexedRandom;
use splitvote_checker::simulation::MILLISECOND;
use stateright::actor::Id;
use std::sync::Arc;

/// The new kind of each member that a reconfig changes.
pub(super) type Changes = Vec<(Id, MemberKind)>;

impl ActionGenerator<'_> {
    fn is_arbiter_host(&self, host: Id) -> bool {
        self.cluster.settings.topology.get_kind(host) == Arbiter
    }

    /// Generates any change of one of the `candidates` in `config`, or of two, which the server usually rejects.
    pub(super) fn generate_random_changes(&mut self, config: Membership, mut candidates: MemberSet) -> Changes {
        let mut changes = Changes::new();
        let count = if self.rng.random_bool(0.3) { 2 } else { 1 };
        while changes.len() < count
            && let Some(member) = self.sample_host(&[candidates])
        {
            candidates.set(member, false);
            let choices: &[MemberKind] = match config.get_declared_kind(member) {
                Removed if self.is_arbiter_host(member) => &[Arbiter],
                Arbiter => &[Removed],
                Electable => &[NonVoting, NonVoting, Removed, PriorityZero],
                PriorityZero => &[Electable, Electable, NonVoting],
                NonVoting => &[Electable, Electable, PriorityZero, Removed],
                Removed => &[Electable, Electable, NonVoting],
            };
            changes.push((member, *choices.choose(self.rng).expect("the list of choices is not empty")));
        }
        changes
    }

    /// Generates a change that takes away the vote of a member of the first of `preferences` that is not empty.
    pub(super) fn generate_demotion(&mut self, preferences: &[MemberSet]) -> Changes {
        let Some(member) = self.sample_host(preferences) else { return Changes::new() };
        vec![(member, if self.is_arbiter_host(member) || self.rng.random_bool(0.2) { Removed } else { NonVoting })]
    }

    /// Generates a change that gives a vote to one of the `candidates`.
    pub(super) fn generate_promotion(&mut self, candidates: MemberSet) -> Changes {
        let Some(member) = self.sample_host(&[candidates]) else { return Changes::new() };
        vec![(member, if self.is_arbiter_host(member) { Arbiter } else { Electable })]
    }

    /// Builds the command for `changes`, and applies them to `config` unless they change too many voters.
    pub(super) fn build_reconfig(
        &mut self,
        config: &mut Membership,
        changes: Changes,
        is_forced: bool,
    ) -> ActorCommand {
        let mut changed = *config;
        changes.iter().for_each(|&(member, kind)| changed.set_kind(member, kind));
        if is_forced || changed.count_changed_voters(config) <= 1 {
            *config = changed;
        }
        let timeout = self.rng.random_range(100..1000) * MILLISECOND;
        ActorCommand::Reconfig(Arc::new(ReconfigCommand {
            request: ReconfigRequest::from_kinds(changes, is_forced),
            timeout,
        }))
    }
}
