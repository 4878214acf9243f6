//! Script support for the MongoRaftReconfig abstraction: parsing, running and describing its steps.

use super::interpreter::{DisabledStep, ScriptModel, StepResult};
use super::member_masks::{get_member_name, iter_member_names};
use crate::config::Membership;
use crate::config::topology::{MemberKind, MemberName};
use crate::mutation::Mutation;
use crate::replica_set::{ConfigSnapshot, MemberRole};
use crate::script::{ModelSettings, Script, Snapshot, SyntaxError};
use crate::specs::raft_reconfig::{
    Action, ActionKind, MAX_BOUND, MAX_ENTRIES, Node, Property, Question, RaftReconfig, State, Witness,
};
use itertools::Itertools;
use splitvote_checker::Finding;
use stateright::Model;
use stateright::actor::Id;
use std::collections::BTreeSet;

const STEP_USAGE: &str = "elect VOTER..., write, commit, reconfig MEMBER..., append MEMBER, roll-back MEMBER, \
                          learn-term MEMBER, learn-config MEMBER";

const WIDTH: usize = MAX_BOUND as usize;

/// Runs scripts on the abstraction with its maximum bounds.
pub(crate) struct RaftReconfigScriptModel {
    model: RaftReconfig<WIDTH>,
    properties: Vec<Property>,
    state: State<WIDTH>,
}

impl RaftReconfigScriptModel {
    pub fn new(members: usize, first_config: &[Id], mutations: &BTreeSet<Mutation>, properties: &[Property]) -> Self {
        let question = Question {
            members: members as u32,
            terms: MAX_BOUND,
            entries: MAX_ENTRIES,
            versions: MAX_BOUND,
            mutations: mutations.clone(),
            properties: properties.to_vec(),
            symmetry: false,
        };
        let config = first_config.iter().fold(0, |mask, &member| mask | 1 << usize::from(member));
        let state = State::from_initial_config(question.members, config);
        RaftReconfigScriptModel { model: RaftReconfig::new(&question), properties: question.properties, state }
    }

    fn get_config_snapshot(&self, node: Node) -> ConfigSnapshot {
        let member_count = self.state.get_members().len();
        let get_kind =
            |member| if node.config() >> member & 1 != 0 { MemberKind::Electable } else { MemberKind::Removed };
        let members =
            Membership::from_kinds(&(0..member_count).map(get_kind).collect_vec()).format_letters(member_count);
        ConfigSnapshot { version: node.config_version(), term: Some(node.config_term()), members }
    }

    fn describe_step(&self, action: Action, before: &State<WIDTH>) -> String {
        let (previous, node) = (before.nodes[usize::from(action.member)], self.state.nodes[usize::from(action.member)]);
        let format_last_entry =
            |node: Node| format!("entry {} of term {}", node.count_entries(), node.get_term_at(node.count_entries()));
        let (entry, config) = (format_last_entry(node), self.get_config_snapshot(node));
        let description = match action.kind {
            ActionKind::Elect { voters } => {
                let voters = iter_member_names(voters).join(", ");
                format!("becomes primary of term {} with the votes of {voters}, and has {config}", node.term())
            }
            ActionKind::Write => format!("writes {entry}"),
            ActionKind::Commit => format!("commits {entry}"),
            ActionKind::Reconfig { members } => {
                format!("changes the members to {} in {config}", iter_member_names(members).join(", "))
            }
            ActionKind::Append { source } => format!("pulls {entry} from {}", get_member_name(source)),
            ActionKind::RollBack { source } => {
                format!("rolls back {} toward {}", format_last_entry(previous), get_member_name(source))
            }
            ActionKind::LearnTerm { source } => {
                format!("learns of term {} from {}", node.term(), get_member_name(source))
            }
            ActionKind::LearnConfig { source } => format!("installs {config} from {}", get_member_name(source)),
        };
        format!("{} {description}", get_member_name(action.member))
    }
}

impl ScriptModel for RaftReconfigScriptModel {
    type Command = Action;
    type State = ();

    fn observe_state(&self) -> ((), Vec<&'static str>) {
        ((), Vec::new())
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.properties.iter().map(Into::into).collect()
    }

    fn list_witnesses(&self) -> &'static [&'static str] {
        <Witness as strum::VariantNames>::VARIANTS
    }

    fn get_member_snapshots(&self) -> Vec<Snapshot> {
        let snapshots = self.state.get_members().iter().map(|&node| {
            let committed = self.state.committed.iter().filter(|&(term, index)| node.get_term_at(index) == term);
            Snapshot {
                role: if node.is_primary() { MemberRole::Primary } else { MemberRole::Secondary },
                term: node.term(),
                oplog: (1..=node.count_entries()).map(|index| node.get_term_at(index)).collect(),
                journaled: node.count_entries(),
                committed: committed.map(|(_, index)| index).max().unwrap_or(0),
                first_entry: None,
                config: Some(self.get_config_snapshot(node)),
            }
        });
        snapshots.collect()
    }

    fn parse_command(&mut self, text: &str) -> Result<Action, SyntaxError> {
        let member_count = self.state.get_members().len();
        let member = |token: &str| MemberName::parse_id(token, member_count).map(|id| usize::from(id) as u8);
        let mask =
            |tokens: &[&str]| tokens.iter().try_fold(0, |mask, token| member(token).map(|index| mask | 1 << index));
        let tokens = text.split(' ').collect_vec();
        let kind = match tokens[1..] {
            ["elect", ref voters @ ..] => ActionKind::Elect { voters: mask(voters)? },
            ["write"] => ActionKind::Write,
            ["commit"] => ActionKind::Commit,
            ["reconfig", ref members @ ..] => ActionKind::Reconfig { members: mask(members)? },
            ["append", source] => ActionKind::Append { source: member(source)? },
            ["roll-back", source] => ActionKind::RollBack { source: member(source)? },
            ["learn-term", source] => ActionKind::LearnTerm { source: member(source)? },
            ["learn-config", source] => ActionKind::LearnConfig { source: member(source)? },
            _ => {
                let step = tokens[1..].join(" ");
                return Err(SyntaxError::Grammar(format!("{step:?} is not a step; a member can: {STEP_USAGE}")));
            }
        };
        Ok(Action { member: member(tokens[0])?, kind })
    }

    fn run_command(&mut self, &action: &Action) -> Result<StepResult, DisabledStep> {
        let before = self.state;
        let Some((_, next)) = self.model.next_steps(&before).into_iter().find(|(step, _)| step.action == action) else {
            return Err(DisabledStep::Precondition(format!(
                "its precondition is false, or a term or a version would exceed {MAX_BOUND}, or an index {MAX_ENTRIES}"
            )));
        };
        self.state = next;
        let violations =
            self.properties.iter().filter_map(|&property| Some((property.into(), property.describe_violation(&next)?)));
        let witnesses = <Witness as strum::VariantArray>::VARIANTS.iter().filter(|witness| witness.is_satisfied(&next));
        Ok(StepResult {
            text: self.describe_step(action, &before),
            messages: Vec::new(),
            group: None,
            violations: violations.collect(),
            witnesses: witnesses.map(Into::into).collect(),
        })
    }
}

/// Builds the script of a search's `actions` from the members in the bit mask `first_config`. It expects `finding`.
pub(crate) fn build_raft_reconfig_script(
    question: &Question,
    first_config: u8,
    actions: &[Action],
    finding: &Finding,
) -> Script {
    let steps = actions.iter().map(|action| {
        let command = match action.kind {
            ActionKind::Elect { voters } => format!("elect {}", iter_member_names(voters).join(" ")),
            ActionKind::Write => "write".into(),
            ActionKind::Commit => "commit".into(),
            ActionKind::Reconfig { members } => format!("reconfig {}", iter_member_names(members).join(" ")),
            ActionKind::Append { source } => format!("append {}", get_member_name(source)),
            ActionKind::RollBack { source } => format!("roll-back {}", get_member_name(source)),
            ActionKind::LearnTerm { source } => format!("learn-term {}", get_member_name(source)),
            ActionKind::LearnConfig { source } => format!("learn-config {}", get_member_name(source)),
        };
        format!("{} {command}", get_member_name(action.member))
    });
    let settings = ModelSettings::RaftReconfig {
        members: question.members as usize,
        first_config: iter_member_names(first_config).map(|name| name.0).collect(),
        mutations: question.mutations.clone(),
        properties: question.properties.clone(),
    };
    Script::from_finding(settings, steps, finding)
}
