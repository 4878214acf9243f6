//! Script support for a sharded cluster's actors: parsing, formatting and describing their steps.

use super::actor_steps;
use super::actor_steps::{ActorLasso, ActorScriptModel, MessageEnvelope, Transition};
use super::step_description::StepDescription;
use crate::liveness::LivenessProperty;
use crate::operation::{ClientCall, OperationResult};
use crate::script::syntax::values::{parse_in_range, parse_shard};
use crate::script::{ModelSettings, Script, SyntaxError, select_variants_or_all};
use crate::sharded_cluster::search::{
    Cluster, Msg, Node, NodeAction, ObserverEvent, ObserverState, Property, Question, State,
};
use crate::sharded_cluster::{Layout, Message, ShardAction, ShardingWitness, search};
use itertools::Itertools;
use splitvote_checker::Finding;
use splitvote_checker::actors::{Input, Step, SystemState};
use splitvote_checker::liveness::Liveness;
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use strum::VariantNames;

/// Script support for a sharded cluster with this layout and these properties.
pub(crate) struct ShardingScriptModel<'a>(pub &'a Layout, pub &'a [Property]);

fn describe_call(call: ClientCall) -> String {
    if call == ClientCall::ReadAll { "scatter read".into() } else { call.format_description() }
}

impl ShardingScriptModel<'_> {
    /// Describes the request in `envelope`, which an action sent, and which is a resend if `is_retry`.
    fn describe_request(&self, envelope: &MessageEnvelope<Self>, is_retry: bool) -> Option<String> {
        let to = self.format_actor_name(envelope.dst);
        Some(match envelope.msg {
            Msg::Request { version, call, .. } => {
                format!(
                    "{} a {} to {to} with version {version}",
                    if is_retry { "resends" } else { "sends" },
                    describe_call(call)
                )
            }
            Msg::Control(Message::Start(_)) => format!("asks {to} to start"),
            Msg::Control(Message::Fetch { after: None, .. }) => format!("asks {to} for the documents"),
            Msg::Control(Message::Fetch { is_last: false, .. }) => format!("asks {to} for the changes"),
            Msg::Control(Message::Fetch { .. }) => format!("asks {to} for the last changes"),
            Msg::Control(Message::Ready(_)) => format!("tells {to} that it is ready"),
            Msg::Control(Message::Commit(_)) => "asks cfg to commit".into(),
            Msg::Control(Message::Fence(_)) => "has no recorded decision, so it asks cfg for a fence".into(),
            Msg::Control(Message::Reread(..) | Message::Refresh) => "asks cfg for the table".into(),
            Msg::Control(Message::Release(_)) => format!("releases {to}"),
            _ => return None,
        })
    }

    fn describe_reply(envelope: &MessageEnvelope<Self>, has_applied: bool) -> Option<String> {
        let Msg::Reply { result: Some(answer), .. } = &envelope.msg else { return None };
        Some(match answer {
            OperationResult::Value(Some(value)) => format!("answers {value}"),
            OperationResult::Elements(keys) if !keys.is_empty() => {
                format!("returns key {}", keys.iter().join(" and key "))
            }
            OperationResult::Value(None) | OperationResult::Elements(_) => "finds nothing".into(),
            _ if has_applied => "acknowledges it".into(),
            _ => "finds it in its history, and only acknowledges it".into(),
        })
    }
}

impl ActorScriptModel for ShardingScriptModel<'_> {
    type Actor = Node;
    type Observer = ObserverState;
    const WITNESSES: &'static [&'static str] = ShardingWitness::VARIANTS;

    fn build_system(&self) -> Cluster {
        search::build_observed_system(self.0, |_| Vec::new(), self.1)
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.1.iter().map(Into::into).collect()
    }

    fn find_violations(&self, system_state: &SystemState<Node, ObserverState>) -> Vec<(&'static str, String)> {
        self.1
            .iter()
            .filter_map(|&property| {
                Some((
                    property.into(),
                    property.describe_violation(self.0, &system_state.states(), system_state.observer())?,
                ))
            })
            .collect()
    }

    fn build_liveness(&self) -> Liveness<Vec<State>> {
        search::liveness::build_liveness(self.0, LivenessProperty::SHARDING)
    }

    fn get_group(_: &[&State], action: &NodeAction) -> Option<&'static str> {
        search::liveness::get_group(action)
    }

    fn list_fair_actions(&self, _: Id) -> Vec<NodeAction> {
        <ShardAction as strum::VariantArray>::VARIANTS.iter().copied().map(NodeAction::Shard).collect()
    }

    fn describe_liveness_violation(&self, property: LivenessProperty, states: &[State]) -> Option<String> {
        search::liveness::describe_violation(property, self.0, states)
    }

    fn format_actor_name(&self, actor: Id) -> String {
        self.0.format_actor_name(actor)
    }

    fn parse_actor(&self, token: &str) -> Result<Id, SyntaxError> {
        let Layout { shards, routers, .. } = *self.0;
        let found = (0..=shards + routers).map(Id::from).find(|&actor| self.format_actor_name(actor) == token);
        found.ok_or_else(|| {
            SyntaxError::from_value("the actor", format!("s1 to s{shards}, cfg or r1 to r{routers}"), token)
        })
    }

    fn parse_action(&self, actor: Id, tokens: &[&str]) -> Result<NodeAction, SyntaxError> {
        let key = |token: &str| parse_in_range("the key", token, 0, self.0.buckets - 1);
        let shard = |token: &str| parse_shard(token, self.0);
        let build_error = |steps: &str| {
            SyntaxError::Grammar(format!(
                "{:?} is not a step; {} can: {steps}, crash",
                tokens.join(" "),
                self.format_actor_name(actor)
            ))
        };
        Ok(match (usize::from(actor).checked_sub(self.0.shards), tokens) {
            (None, _) => {
                NodeAction::Shard(tokens.join(" ").parse().map_err(|_| build_error(&ShardAction::VARIANTS.join(", ")))?)
            }
            (Some(0), ["move", key_token, "to", to]) => NodeAction::Move(key(key_token)?, shard(to)?),
            (Some(0), _) => return Err(build_error("move KEY to SHARD")),
            (_, ["write", key_token]) => NodeAction::Write(key(key_token)?),
            (_, ["delete", key_token]) => NodeAction::Delete(key(key_token)?),
            (_, ["read", key_token]) => NodeAction::Read(key(key_token)?),
            (_, ["scan", shard_token]) => NodeAction::Scan(shard(shard_token)?),
            (_, ["retry"]) => NodeAction::Retry,
            (_, ["refresh"]) => NodeAction::Refresh,
            _ => return Err(build_error("write KEY, delete KEY, read KEY, scan SHARD, retry, refresh")),
        })
    }

    fn format_action(&self, action: &NodeAction) -> String {
        match action {
            NodeAction::Shard(shard_action) => shard_action.to_string(),
            NodeAction::Move(key, to) => format!("move {key} to {to}"),
            NodeAction::Write(key) => format!("write {key}"),
            NodeAction::Delete(key) => format!("delete {key}"),
            NodeAction::Read(key) => format!("read {key}"),
            NodeAction::Scan(shard) => format!("scan {shard}"),
            NodeAction::Retry => "retry".into(),
            NodeAction::Refresh => "refresh".into(),
        }
    }

    fn describe_message(&self, envelope: &MessageEnvelope<Self>) -> String {
        let kind = match &envelope.msg {
            Msg::Control(message) => message.get_display_name(),
            Msg::Request { .. } => "request",
            Msg::Reply { result: None, .. } => "StaleConfig",
            Msg::Reply { .. } | Msg::Event(_) => "answer",
        };
        format!("{kind} from {}", self.format_actor_name(envelope.src))
    }

    fn describe_transition(
        Transition { model, id, input, sent, events, .. }: Transition<Self>,
        description: &mut StepDescription,
    ) {
        let has_applied = events.iter().any(|event| matches!(event, Msg::Event(ObserverEvent::Applied(..))));
        let first = match input {
            Input::Timeout(action) => {
                sent.and_then(|envelope| model.describe_request(envelope, *action == NodeAction::Retry))
            }
            Input::Message(..) => sent.and_then(|envelope| Self::describe_reply(envelope, has_applied)),
            _ => Some("crashes, and restarts from what it made durable".into()),
        };
        let event_phrases = events.iter().filter_map(|event| match event {
            Msg::Event(ObserverEvent::Protocol(event)) => Some(event.describe("key")),
            Msg::Event(ObserverEvent::Scanned(keys)) => Some(format!("ends its scatter read with the keys {keys:?}")),
            _ => None,
        });
        has_applied
            .then(|| "applies it".into())
            .into_iter()
            .chain(first)
            .chain(event_phrases)
            .for_each(|verb| description.add_clause(model.format_actor_name(id), &verb));
    }

    fn explain_disabled_action(&self, actor: Id, state: &State, _: &NodeAction) -> String {
        match state {
            State::Shard(_) => format!("{} is not at that point of a migration", self.format_actor_name(actor)),
            State::Config(_) => "that shard already owns the key".into(),
            State::Router(router_state) if !router_state.router.has_table() => {
                "the router has no table, or has made its scatter read".into()
            }
            State::Router(_) => "the router has a table, or its client is busy, or has no such request to send".into(),
        }
    }

    fn describe_other_actors(&self, system_state: &SystemState<Node, ObserverState>) -> Vec<String> {
        let lines =
            system_state.states().into_iter().take(self.0.shards + 1).zip(0..).map(|(state, index)| match state {
                State::Shard(shard) => {
                    let documents = shard.documents.iter().map(|(key, value)| format!("{key}: {value}")).join(", ");
                    format!("{}   {}; holds {{{documents}}}", Shard(index), shard.metadata.describe("key"))
                }
                State::Config(config) => format!("cfg  {}", self.0.describe_table(&config.table, "key")),
                State::Router(_) => unreachable!("the routers come last"),
            });
        lines.collect()
    }
}

/// Builds the script of a search's `steps`, which expects `finding`.
pub(crate) fn build_sharding_script(question: &Question, steps: &[Step<Node>], finding: &Finding) -> Script {
    let setup = ModelSettings::Sharding { layout: question.layout.clone(), properties: question.properties.clone() };
    actor_steps::build_lossless_script(&ShardingScriptModel(&question.layout, &[]), &setup, steps, finding)
}

/// Builds the script of `lasso`, which expects `finding`.
pub(crate) fn build_sharding_lasso(
    layout: &Layout,
    lasso: &ActorLasso<ShardingScriptModel>,
    finding: &Finding,
) -> Script {
    let setup = ModelSettings::Sharding { layout: layout.clone(), properties: select_variants_or_all(&[]) };
    actor_steps::build_lasso_script(&ShardingScriptModel(layout, &[]), setup, lasso, finding)
}
