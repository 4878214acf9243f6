//! Script support for the RaftMongo abstraction: parsing, running and describing its steps.

use super::interpreter::{DisabledStep, ScriptModel, StepResult};
use super::member_masks::{get_member_name, iter_member_names};
use crate::config::topology::MemberName;
use crate::liveness::LivenessProperty;
use crate::mutation::Mutation;
use crate::replica_set::MemberRole;
use crate::script::syntax::values::parse_number;
use crate::script::{ModelSettings, Script, Snapshot, SyntaxError, select_variants_or_all};
use crate::specs::raft_mongo::{
    Action, ActionKind, MAX_BOUND, PackedOpTime, Property, Question, RaftMongo, State, Witness,
};
use itertools::Itertools;
use splitvote_checker::Finding;
use splitvote_checker::liveness::Liveness;
use stateright::Model;
use std::collections::BTreeSet;

const STEP_USAGE: &str = "elect VOTER..., write COUNT, append MEMBER INDEX, roll-back MEMBER, commit INDEX, step-down, \
                     learn-term MEMBER, learn-by-heartbeat MEMBER, learn-from-source MEMBER";

const WIDTH: usize = MAX_BOUND as usize;

/// Runs scripts on the abstraction with its maximum bounds.
pub(crate) struct RaftMongoScriptModel {
    member_count: usize,
    model: RaftMongo<WIDTH>,
    properties: Vec<Property>,
    state: State<WIDTH>,
}

impl RaftMongoScriptModel {
    pub fn new(member_count: usize, mutations: &BTreeSet<Mutation>, properties: &[Property]) -> Self {
        let model = RaftMongo::new(member_count, MAX_BOUND, MAX_BOUND, properties).with_mutations(mutations);
        RaftMongoScriptModel { member_count, state: model.init_states()[0], model, properties: properties.to_vec() }
    }

    fn describe_step(&self, action: Action, before: &State<WIDTH>) -> String {
        let (previous, node) = (before.nodes[usize::from(action.member)], self.state.nodes[usize::from(action.member)]);
        let entry = |point: PackedOpTime| format!("entry {} of term {}", point.index(), point.term());
        let description = match action.kind {
            ActionKind::Elect { voters } if node.is_leader() => {
                format!(
                    "becomes primary of term {} with the votes of {}",
                    node.term(),
                    iter_member_names(voters).join(", ")
                )
            }
            ActionKind::Elect { voters } => {
                format!("moves itself and {} to term {}", iter_member_names(voters).join(", "), node.term())
            }
            ActionKind::Write { .. } => format!("writes up to {}", entry(node.get_last_optime())),
            ActionKind::Append { source, .. } => {
                format!("pulls from {} up to {}", get_member_name(source), entry(node.get_last_optime()))
            }
            ActionKind::RollBack { source } => {
                format!("rolls back {} toward {}", entry(previous.get_last_optime()), get_member_name(source))
            }
            ActionKind::Commit { .. } => format!("commits up to {}", entry(node.commit_point())),
            ActionKind::StepDown => "steps down".into(),
            ActionKind::LearnTerm { from } => format!("learns of term {} from {}", node.term(), get_member_name(from)),
            ActionKind::LearnByHeartbeat { from } | ActionKind::LearnFromSource { from } => {
                format!("learns from {} that {} is committed", get_member_name(from), entry(node.commit_point()))
            }
        };
        format!("{} {description}", get_member_name(action.member))
    }
}

impl ScriptModel for RaftMongoScriptModel {
    type Command = Action;
    type State = State<WIDTH>;

    fn build_liveness(&self) -> Liveness<State<WIDTH>> {
        self.model.build_liveness()
    }

    fn observe_state(&self) -> (State<WIDTH>, Vec<&'static str>) {
        (self.state, self.model.list_enabled_groups(&self.state))
    }

    fn describe_liveness_violation(&self, _: LivenessProperty) -> Option<String> {
        Some(self.model.describe_commit_points(&self.state))
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.properties.iter().map(Into::into).collect()
    }

    fn list_witnesses(&self) -> &'static [&'static str] {
        <Witness as strum::VariantNames>::VARIANTS
    }

    fn get_member_snapshots(&self) -> Vec<Snapshot> {
        let snapshots = self.state.nodes[..self.member_count].iter().map(|node| Snapshot {
            role: if node.is_leader() { MemberRole::Primary } else { MemberRole::Secondary },
            term: node.term(),
            oplog: (1..=node.get_last_optime().index()).map(|index| node.get_term_at(index)).collect(),
            journaled: node.get_last_optime().index(),
            committed: node.commit_point().index(),
            first_entry: None,
            config: None,
        });
        snapshots.collect()
    }

    fn parse_command(&mut self, text: &str) -> Result<Action, SyntaxError> {
        let member = |token: &str| MemberName::parse_id(token, self.member_count).map(|id| usize::from(id) as u8);
        let number = |token: &str| parse_number::<u8>("a count or an index", token);
        let tokens = text.split(' ').collect_vec();
        let kind = match tokens[1..] {
            ["elect", ref voters @ ..] => ActionKind::Elect {
                voters: voters.iter().try_fold(0, |set, voter| member(voter).map(|voter| set | 1 << voter))?,
            },
            ["write", count] => ActionKind::Write { count: number(count)? },
            ["append", source, to] => ActionKind::Append { source: member(source)?, to: number(to)? },
            ["roll-back", source] => ActionKind::RollBack { source: member(source)? },
            ["commit", index] => ActionKind::Commit { index: number(index)? },
            ["step-down"] => ActionKind::StepDown,
            ["learn-term", from] => ActionKind::LearnTerm { from: member(from)? },
            ["learn-by-heartbeat", from] => ActionKind::LearnByHeartbeat { from: member(from)? },
            ["learn-from-source", from] => ActionKind::LearnFromSource { from: member(from)? },
            _ => {
                return Err(SyntaxError::Grammar(format!(
                    "{:?} is not a step; a member can: {STEP_USAGE}",
                    tokens[1..].join(" ")
                )));
            }
        };
        Ok(Action { member: member(tokens[0])?, kind })
    }

    fn run_command(&mut self, &action: &Action) -> Result<StepResult, DisabledStep> {
        let before = self.state;
        let allowed = self.model.next_steps(&before).into_iter().find(|(step, _)| step.action == action);
        let group = allowed.as_ref().and_then(|(step, _)| RaftMongo::get_group(&before, step));
        self.state = allowed
            .ok_or_else(|| {
                DisabledStep::Precondition(format!(
                    "its precondition is false, or a term or an index would exceed {MAX_BOUND}"
                ))
            })?
            .1;
        let violations =
            self.properties.iter().filter_map(|&item| Some((item.into(), item.describe_violation(&self.state)?)));
        let witnesses = <Witness as strum::VariantArray>::VARIANTS.iter().filter(|item| item.is_satisfied(&self.state));
        Ok(StepResult {
            text: self.describe_step(action, &before),
            messages: Vec::new(),
            group,
            violations: violations.collect(),
            witnesses: witnesses.map(Into::into).collect(),
        })
    }
}

/// Builds the script of a search's `actions`, which expects `finding`.
pub(crate) fn build_raft_mongo_script(question: &Question, actions: &[Action], finding: &Finding) -> Script {
    let steps = actions.iter().map(|action| {
        let command = match action.kind {
            ActionKind::Elect { voters } => format!("elect {}", iter_member_names(voters).join(" ")),
            ActionKind::Write { count } => format!("write {count}"),
            ActionKind::Append { source, to } => format!("append {} {to}", get_member_name(source)),
            ActionKind::RollBack { source } => format!("roll-back {}", get_member_name(source)),
            ActionKind::Commit { index } => format!("commit {index}"),
            ActionKind::StepDown => "step-down".into(),
            ActionKind::LearnTerm { from } => format!("learn-term {}", get_member_name(from)),
            ActionKind::LearnByHeartbeat { from } => format!("learn-by-heartbeat {}", get_member_name(from)),
            ActionKind::LearnFromSource { from } => format!("learn-from-source {}", get_member_name(from)),
        };
        format!("{} {command}", get_member_name(action.member))
    });
    Script::from_finding(
        ModelSettings::RaftMongo {
            members: question.members,
            mutations: question.mutations.clone(),
            properties: select_variants_or_all(&question.properties),
        },
        steps,
        finding,
    )
}
