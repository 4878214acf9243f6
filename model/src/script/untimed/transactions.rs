//! Script support for the actors of transactions: parsing, formatting and describing their steps.

use super::actor_steps::{self, ActorScriptModel, MessageEnvelope, Transition};
use super::step_description::StepDescription;
use crate::script::syntax::values::parse_in_range;
use crate::script::{ModelSettings, Script, SyntaxError};
use crate::transactions::search::{self, Cluster, Layout, Msg, Node, NodeAction, Outcome, Property, Question, State};
use crate::transactions::{Command, Decision, Reply, Timestamp, TransactionEvent, TransactionWitness};
use itertools::Itertools;
use splitvote_checker::Finding;
use splitvote_checker::actors::{Input, Step, SystemState};
use splitvote_shard_keys::Shard;
use stateright::actor::Id;
use strum::VariantNames;

const ROUTER_STEPS: &str = "advance-time, read KEY, append KEY, commit, send SHARD";
const SHARD_STEPS: &str = "resume ROUTER, expire ROUTER, coordinate ROUTER SHARD";

/// Script support for transactions with this layout and these properties.
pub(crate) struct TransactionsScriptModel<'a>(pub &'a Layout, pub &'a [Property]);

/// Describes `command` as a noun phrase without an article.
fn describe_command(command: Command) -> &'static str {
    match command {
        Command::Execute(..) => "statement",
        Command::Commit(_) => "commit",
        Command::Abort => "abort",
        Command::CoordinateCommit(participants) if participants.is_empty() => "request for the outcome",
        Command::CoordinateCommit(_) => "list of participants",
        Command::Prepare => "request to prepare",
        Command::Decide(Decision::Commit(_)) => "decision to commit",
        Command::Decide(Decision::Abort) => "decision to abort",
    }
}

impl TransactionsScriptModel<'_> {
    fn describe_sent_message(&self, envelope: &MessageEnvelope<Self>) -> Option<String> {
        let recipient =
            if envelope.dst == envelope.src { "itself".into() } else { self.format_actor_name(envelope.dst) };
        match &envelope.msg {
            Msg::Request(_, Command::Execute(statement, _), _) => Some(format!("sends `{statement}` to {recipient}")),
            &Msg::Request(_, command, _) => Some(format!("sends the {} to {recipient}", describe_command(command))),
            Msg::Response(_, Ok(Reply::Executed(list)), _) => Some(format!("returns {list:?}")),
            Msg::Response(_, Ok(Reply::Prepared(_)), _) => Some("votes to commit".into()),
            Msg::Response(_, Ok(Reply::Committed), _) => Some("reports the commit".into()),
            _ => None,
        }
    }
}

impl ActorScriptModel for TransactionsScriptModel<'_> {
    type Actor = Node;
    type Observer = ();
    const WITNESSES: &'static [&'static str] = TransactionWitness::VARIANTS;

    fn build_system(&self) -> Cluster {
        search::build_system(self.0, |_| Vec::new(), self.1)
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.1.iter().map(Into::into).collect()
    }

    fn find_violations(&self, system_state: &SystemState<Node, ()>) -> Vec<(&'static str, String)> {
        let states = system_state.states();
        self.1
            .iter()
            .filter_map(|property| Some((property.into(), property.describe_violation(self.0, &states)?)))
            .collect()
    }

    fn format_actor_name(&self, actor: Id) -> String {
        self.0.format_actor_name(actor)
    }

    fn parse_actor(&self, token: &str) -> Result<Id, SyntaxError> {
        let Layout { shards, transactions, .. } = self.0;
        let found = (0..self.0.count_actors()).map(Id::from).find(|&actor| self.format_actor_name(actor) == token);
        found.ok_or_else(|| {
            SyntaxError::from_value("the actor", format!("s1 to s{shards} or r1 to r{transactions}"), token)
        })
    }

    fn parse_action(&self, actor: Id, tokens: &[&str]) -> Result<NodeAction, SyntaxError> {
        let Layout { shards, transactions, keys, .. } = *self.0;
        let parse_number = |token: &str, prefix: char, count: usize| {
            let found = (1..=count).find(|number| token == format!("{prefix}{number}"));
            found.ok_or_else(|| SyntaxError::from_value("the actor", format!("{prefix}1 to {prefix}{count}"), token))
        };
        let parse_shard = |token| parse_number(token, 's', shards).map(|number| Shard(number - 1));
        let parse_session = |token| parse_number(token, 'r', transactions).map(|number| number as u8);
        let parse_key = |token| parse_in_range("the key", token, 0, keys - 1);
        let is_shard = usize::from(actor) < shards;
        Ok(match (is_shard, tokens) {
            (false, ["advance-time"]) => NodeAction::AdvanceTime,
            (false, ["read", key]) => NodeAction::Read(parse_key(key)?),
            (false, ["append", key]) => NodeAction::Append(parse_key(key)?),
            (false, ["commit"]) => NodeAction::Commit,
            (false, ["send", shard]) => NodeAction::Send(parse_shard(shard)?),
            (true, ["resume", router]) => NodeAction::Resume(parse_session(router)?),
            (true, ["expire", router]) => NodeAction::Expire(parse_session(router)?),
            (true, ["coordinate", router, shard]) => {
                NodeAction::Coordinate(parse_session(router)?, parse_shard(shard)?)
            }
            _ => {
                let (name, steps) = (self.format_actor_name(actor), if is_shard { SHARD_STEPS } else { ROUTER_STEPS });
                return Err(SyntaxError::Grammar(format!(
                    "{:?} is not a step; {name} can: {steps}, crash",
                    tokens.join(" ")
                )));
            }
        })
    }

    fn format_action(&self, action: &NodeAction) -> String {
        match action {
            NodeAction::AdvanceTime => "advance-time".into(),
            NodeAction::Read(key) => format!("read {key}"),
            NodeAction::Append(key) => format!("append {key}"),
            NodeAction::Commit => "commit".into(),
            NodeAction::Send(shard) => format!("send {shard}"),
            NodeAction::Resume(session) => format!("resume r{session}"),
            NodeAction::Expire(session) => format!("expire r{session}"),
            NodeAction::Coordinate(session, shard) => format!("coordinate r{session} {shard}"),
        }
    }

    fn describe_message(&self, envelope: &MessageEnvelope<Self>) -> String {
        let kind = if let Msg::Request(_, command, _) = envelope.msg { describe_command(command) } else { "reply" };
        format!("{kind} from {}", self.format_actor_name(envelope.src))
    }

    fn describe_transition(transition: Transition<Self>, description: &mut StepDescription) {
        let Transition { model, id, input, before, after, sent, events } = transition;
        let mut phrases = Vec::from_iter(match (input, after) {
            (Input::Timeout(NodeAction::AdvanceTime), _) => Some("learns of the next cluster time".into()),
            (Input::Crash, State::Router(_)) => Some("crashes, and forgets the transaction".into()),
            (Input::Crash, _) => Some("fails over, and keeps only its majority-committed entries".into()),
            (Input::Message(_, Msg::Request(session, Command::CoordinateCommit(_), _)), _) if sent.is_none() => {
                Some(format!("waits for the two-phase commit of r{session}'s transaction"))
            }
            _ => None,
        });
        let events = events.iter().filter_map(|event| if let Msg::Event(event) = event { Some(*event) } else { None });
        phrases.extend(events.map(|event: TransactionEvent| event.describe('r')));
        phrases.extend(sent.and_then(|envelope| model.describe_sent_message(envelope)));
        if let (State::Router(old), State::Router(new)) = (before, after)
            && old.outcome != new.outcome
        {
            let outcome = if new.outcome == Outcome::Committed { "committed" } else { "aborted" };
            phrases.push(format!("tells its client that the transaction is {outcome}"));
        }
        phrases.iter().for_each(|phrase| description.add_clause(model.format_actor_name(id), phrase));
    }

    fn explain_disabled_action(&self, _: Id, state: &State, _: &NodeAction) -> String {
        match state {
            State::Shard(_) => "the shard has no such statement, open transaction or command to send".into(),
            State::Router(_) => {
                "the transaction has ended, waits for a reply, has 9 statements, or is not at that point".into()
            }
        }
    }

    fn describe_other_actors(&self, system_state: &SystemState<Node, ()>) -> Vec<String> {
        let lines = system_state.states().into_iter().zip(self.0.iter_shards()).filter_map(|(state, shard)| {
            let State::Shard(state) = state else { return None };
            let (table, keys) =
                (&state.current.table, (0..self.0.keys.into()).filter(|&key| self.0.get_owner(key) == shard));
            let lists = keys.map(|key| format!("{key}: {:?}", table.read_list(key, Timestamp::MAX))).join(", ");
            let writes = table.iter_prepared().flat_map(|(_, writes)| writes.iter());
            let prepared = writes.map(|(key, list)| format!("; has prepared {key}: {list:?}")).join("");
            Some(format!("{shard}   holds {{{lists}}}{prepared}"))
        });
        lines.collect()
    }
}

/// Builds the script of a search's `steps`, which expects `finding`.
pub(crate) fn build_transactions_script(question: &Question, steps: &[Step<Node>], finding: &Finding) -> Script {
    let setup =
        ModelSettings::Transactions { layout: question.layout.clone(), properties: question.properties.clone() };
    actor_steps::build_lossless_script(&TransactionsScriptModel(&question.layout, &[]), &setup, steps, finding)
}
