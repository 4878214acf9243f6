//! Script support for the replica set's actors, and conversion of a search's trace to a script.

mod describe;
mod simplify;
mod steps;

use super::actor_steps::{self, ActorLasso, ActorScriptModel, Command, MessageEnvelope, Transition};
use super::step_description::StepDescription;
use crate::config::topology::MemberName;
use crate::liveness::LivenessProperty;
use crate::replica_set::properties::{Member, ObserverState, Property, Witness};
use crate::replica_set::search::actions::list_actions;
use crate::replica_set::search::{ReplicaSet, build_observed_system};
use crate::replica_set::{Action, ConfigSnapshot, MemberActor, MemberRole, Settings, liveness};
use crate::script::{ModelSettings, Script, Snapshot, SyntaxError, select_variants_or_all};
use simplify::simplify_commands;
use splitvote_checker::Finding;
use splitvote_checker::actors::{Step, SystemState};
use splitvote_checker::liveness::Liveness;
use stateright::actor::Id;
use std::sync::Arc;
use strum::VariantNames;

/// Script support for a replica set with these settings and properties.
pub(crate) struct ReplicaSetScriptModel<'a>(pub &'a Settings, pub &'a [Property]);

impl ActorScriptModel for ReplicaSetScriptModel<'_> {
    type Actor = MemberActor<()>;
    type Observer = ObserverState;
    const WITNESSES: &'static [&'static str] = Witness::VARIANTS;

    fn build_system(&self) -> ReplicaSet {
        let actor = MemberActor {
            settings: Arc::new(self.0.clone()),
            enabled_actions: Vec::new(),
            clears_dead_variables: true,
            max_config_versions: u32::MAX,
        };
        build_observed_system(
            self.0.topology.filter_members(|_| true).map(|_| actor.clone()),
            ObserverState::with_read_tracking(),
            self.0,
            self.1,
        )
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.1.iter().map(Into::into).collect()
    }

    fn find_violations(
        &self,
        system_state: &SystemState<MemberActor<()>, ObserverState>,
    ) -> Vec<(&'static str, String)> {
        let describe = |&property: &Property| {
            Some((
                property.into(),
                property.find_violation(&system_state.states(), system_state.observer())?.to_string(),
            ))
        };
        self.1.iter().filter_map(describe).collect()
    }

    fn build_liveness(&self) -> Liveness<Vec<Member>> {
        liveness::build_liveness(self.0, LivenessProperty::REPLICA_SET)
    }

    fn get_group(members: &[&Member], action: &Action<()>) -> Option<&'static str> {
        liveness::get_group(members, action)
    }

    fn list_fair_actions(&self, actor: Id) -> Vec<Action<()>> {
        list_actions(self.0, actor, 1, false)
    }

    fn describe_liveness_violation(&self, property: LivenessProperty, members: &[Member]) -> Option<String> {
        liveness::describe_violation(property, self.0, members)
    }

    fn format_actor_name(&self, actor: Id) -> String {
        MemberName(actor).to_string()
    }

    fn parse_actor(&self, token: &str) -> Result<Id, SyntaxError> {
        MemberName::parse_id(token, self.0.topology.kinds().len()).map_err(SyntaxError::from)
    }

    fn parse_action(&self, actor: Id, tokens: &[&str]) -> Result<Action<()>, SyntaxError> {
        steps::parse_action(actor, tokens, self.0)
    }

    fn format_action(&self, action: &Action<()>) -> String {
        steps::format_action(action)
    }

    fn describe_message(&self, envelope: &MessageEnvelope<Self>) -> String {
        describe::describe_message(envelope)
    }

    fn describe_transition(transition: Transition<Self>, description: &mut StepDescription) {
        transition.describe(description);
    }

    fn explain_disabled_action(&self, actor: Id, member: &Member, action: &Action<()>) -> String {
        describe::explain_disabled_action(self.0, actor, member, action)
    }

    fn get_member_snapshots(&self, system_state: &SystemState<MemberActor<()>, ObserverState>) -> Vec<Snapshot> {
        let members = system_state.states().into_iter().zip((0..).map(Id::from));
        let snapshots = members.map(|(member, id)| Snapshot {
            role: MemberRole::from_member(id, member),
            term: member.term.0,
            oplog: (1..).map_while(|index| member.oplog.get_optime(index)).map(|optime| optime.term.0).collect(),
            first_entry: Some(member.oplog.get_base_optime().index).filter(|&index| index > 0),
            config: ConfigSnapshot::from_dynamic_config(member.config, self.0),
            journaled: member.journaled,
            committed: member.commit_point.index,
        });
        snapshots.collect()
    }
}

/// Builds the simplified script of a search's `steps`, which expects `finding`.
pub(crate) fn build_replica_set_script(
    settings: &Settings,
    properties: &[Property],
    steps: &[Step<MemberActor<()>>],
    finding: &Finding,
) -> Script {
    let model = ReplicaSetScriptModel(settings, &[]);
    let setup = ModelSettings::ReplicaSet {
        settings: settings.clone(),
        properties: properties
            .iter()
            .copied()
            .filter(|property| property.validate_non_vacuous(settings).is_ok())
            .collect(),
    };
    let script = |commands: &[Command<_>]| {
        Script::from_finding(
            setup.clone(),
            commands.iter().map(|command| actor_steps::format_command(&model, command)),
            finding,
        )
    };
    script(&simplify_commands(actor_steps::build_commands(&model, steps), |commands| {
        script(commands).play().ok().filter(|trace| trace.departure.is_none())
    }))
}

/// Builds the script of `lasso`, which expects `finding`.
pub(crate) fn build_replica_set_lasso(
    settings: &Settings,
    lasso: &ActorLasso<ReplicaSetScriptModel>,
    finding: &Finding,
) -> Script {
    let setup = ModelSettings::ReplicaSet { settings: settings.clone(), properties: select_variants_or_all(&[]) };
    actor_steps::build_lasso_script(&ReplicaSetScriptModel(settings, &[]), setup, lasso, finding)
}

/// Builds the unbounded actor system on which a script with `settings` runs.
pub(crate) fn build_replica_set_system(settings: &Settings) -> ReplicaSet {
    ReplicaSetScriptModel(settings, &[]).build_system()
}

/// Builds the script of `steps`, which violate `property`. A step is a member's action, or its crash if that is `None`.
pub(crate) fn build_violation_script(
    settings: &Settings,
    steps: &[(Id, Option<Action<()>>)],
    property: Property,
) -> Script {
    let setup = ModelSettings::ReplicaSet { settings: settings.clone(), properties: vec![property] };
    let lines = steps.iter().map(|(member, action)| {
        format!("{} {}", MemberName(*member), action.as_ref().map_or("crash".into(), steps::format_action))
    });
    Script::from_finding(setup, lines, &Finding::Violation(property.into()))
}
