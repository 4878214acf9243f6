//! Parses, runs and formats the steps of actors that send one message at a time, and builds those steps from a
//! search's trace.
//!
//! A step is an action, or `deliver` and the label of a held message. Its messages arrive unless a clause after a
//! comma drops or holds one: `n2 pull n1, hold reply as m1`.

use super::interpreter::{DisabledStep, ScriptModel, StepResult};
use super::step_description::StepDescription;
use crate::liveness::LivenessProperty;
use crate::script::{ModelSettings, Script, Snapshot, SyntaxError};
use itertools::Itertools;
use splitvote_checker::Finding;
use splitvote_checker::actors::{Checkable, FAULTS, Input, Observer, Start, Step, System, SystemState};
use splitvote_checker::liveness::{Lasso, Liveness};
use splitvote_checker::trace::TraceMessage;
use stateright::actor::{Actor, Envelope, Id};
use std::collections::{HashMap, HashSet};
use std::fmt::Write;

type ActorAction<C> = <<C as ActorScriptModel>::Actor as Actor>::Timer;
type Msg<C> = <<C as ActorScriptModel>::Actor as Actor>::Msg;
type ActorState<C> = <<C as ActorScriptModel>::Actor as Actor>::State;
pub(crate) type ActorLasso<C> = Lasso<
    SystemState<<C as ActorScriptModel>::Actor, <C as ActorScriptModel>::Observer>,
    Step<<C as ActorScriptModel>::Actor>,
>;
pub(crate) type MessageEnvelope<C> = Envelope<Msg<C>>;

/// The maximum length of a trace to simplify. Longer traces come from a depth-first search, and would stay unreadable.
pub(crate) const MAX_SIMPLIFIED_STEPS: usize = 100;

/// Script support for one model's actors.
pub(crate) trait ActorScriptModel: Sized {
    type Actor: Checkable;
    type Observer: Observer<Msg<Self>>;
    const WITNESSES: &'static [&'static str];

    /// Builds the actor system, with no bounds and no timers set.
    fn build_system(&self) -> System<Self::Actor, Self::Observer>;
    fn list_properties(&self) -> Vec<&'static str>;
    /// Returns `(property, explanation)` for each property that `system_state` violates.
    fn find_violations(&self, system_state: &SystemState<Self::Actor, Self::Observer>) -> Vec<(&'static str, String)>;
    fn format_actor_name(&self, actor: Id) -> String;
    fn parse_actor(&self, token: &str) -> Result<Id, SyntaxError>;
    fn parse_action(&self, actor: Id, tokens: &[&str]) -> Result<ActorAction<Self>, SyntaxError>;
    fn format_action(&self, action: &ActorAction<Self>) -> String;
    /// Describes the message in `envelope` as a noun phrase, as in "the vote from n1 is lost".
    fn describe_message(&self, envelope: &MessageEnvelope<Self>) -> String;
    fn describe_transition(transition: Transition<Self>, description: &mut StepDescription);
    fn explain_disabled_action(
        &self,
        actor: Id,
        state: &<Self::Actor as Actor>::State,
        action: &ActorAction<Self>,
    ) -> String;

    fn build_liveness(&self) -> Liveness<Vec<ActorState<Self>>> {
        Liveness::new()
    }

    /// Returns the fairness group of a step that begins with `action` and loses no message.
    fn get_group(_states: &[&ActorState<Self>], _action: &ActorAction<Self>) -> Option<&'static str> {
        None
    }

    /// Returns actions of `actor` such that, if a fairness group is enabled, one of them in that group is.
    fn list_fair_actions(&self, _actor: Id) -> Vec<ActorAction<Self>> {
        Vec::new()
    }

    /// Describes why `states` do not satisfy `property`, or returns `None` if they do.
    fn describe_liveness_violation(&self, _property: LivenessProperty, _states: &[ActorState<Self>]) -> Option<String> {
        None
    }

    /// Returns a snapshot of each member, if the model is a replica set.
    fn get_member_snapshots(&self, _: &SystemState<Self::Actor, Self::Observer>) -> Vec<Snapshot> {
        Vec::new()
    }

    /// Returns one line of text for each actor that is not a replica set's member.
    fn describe_other_actors(&self, _: &SystemState<Self::Actor, Self::Observer>) -> Vec<String> {
        Vec::new()
    }
}

/// One handler call, with the actor's states before and after it.
pub(crate) struct Transition<'a, C: ActorScriptModel> {
    pub model: &'a C,
    pub id: Id,
    pub input: &'a Input<C::Actor>,
    pub before: &'a <C::Actor as Actor>::State,
    pub after: &'a <C::Actor as Actor>::State,
    pub sent: Option<&'a MessageEnvelope<C>>,
    pub events: &'a [Msg<C>],
}

#[derive(Clone)]
pub(crate) struct Command<D> {
    pub start: StepStart<D>,
    fault: Option<MessageFault>,
}

#[derive(Clone)]
pub(crate) enum StepStart<D> {
    /// An actor's action, or its crash if the action is `None`.
    Actor(Id, Option<D>),
    Deliver(String),
}

impl<D: Clone> Command<D> {
    /// Returns this step with its lost message delivered, or `None` if it loses no message.
    pub fn without_loss(&self) -> Option<Self> {
        self.fault.as_ref().filter(|fault| fault.label.is_none())?;
        Some(Command { start: self.start.clone(), fault: None })
    }
}

/// The loss or delay of one of a step's messages. That message has no effect in this step.
#[derive(Clone)]
struct MessageFault {
    hop: Hop,
    /// The label under which the message is held, or `None` if it is lost.
    label: Option<String>,
}

/// Identifies one of a step's messages. A step has at most two: the action's message and one reply.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum Hop {
    /// The message that the action sends.
    Message,
    /// The recipient's reply or, for a position report, the forwarded report.
    Reply,
}

/// Runs a script's steps on an actor system, and stores the messages that the script holds.
pub(crate) struct ActorRunner<C: ActorScriptModel> {
    model: C,
    system: System<C::Actor, C::Observer>,
    system_state: SystemState<C::Actor, C::Observer>,
    held: HashMap<String, MessageEnvelope<C>>,
    /// The labels that the lines parsed so far define.
    labels: HashSet<String>,
}

fn parse_message_fault(text: &str) -> Result<MessageFault, SyntaxError> {
    let usage = "after the comma comes `lose message`, `lose reply`, `hold message as LABEL` or `hold reply as LABEL`";
    let (hop, label) = match text.split_whitespace().collect_vec()[..] {
        ["lose", hop] => (hop, None),
        ["hold", hop, "as", label] => (hop, Some(parse_label(label)?)),
        _ => return Err(SyntaxError::Grammar(usage.into())),
    };
    Ok(MessageFault { hop: hop.parse().map_err(|_| SyntaxError::Grammar(usage.into()))?, label })
}

fn parse_label(token: &str) -> Result<String, SyntaxError> {
    match token.len() <= 32 && token.chars().all(|character| character.is_alphanumeric() || "-_".contains(character)) {
        true => Ok(token.into()),
        false => Err(SyntaxError::from_value("a label", "at most 32 letters, digits, hyphens and underscores", token)),
    }
}

impl<C: ActorScriptModel> ActorRunner<C> {
    pub fn new(model: C) -> Self {
        let system = model.build_system();
        ActorRunner {
            system_state: system.build_initial_state(),
            system,
            model,
            held: HashMap::new(),
            labels: HashSet::new(),
        }
    }

    fn to_trace_message(&self, envelope: &MessageEnvelope<C>, arrives: bool) -> TraceMessage {
        TraceMessage {
            from: self.model.format_actor_name(envelope.src),
            to: self.model.format_actor_name(envelope.dst),
            text: self.model.describe_message(envelope),
            arrives,
        }
    }

    /// Runs the handler of actor `id` for `input`, and returns `(had_effect, sent_message)`.
    fn run_handler(
        &mut self,
        id: Id,
        input: &Input<C::Actor>,
        description: &mut StepDescription,
        result: &mut StepResult,
    ) -> (bool, Option<MessageEnvelope<C>>) {
        let before = self.system_state.states()[usize::from(id)].clone();
        let mut handled = match self.system.handle_input(&mut self.system_state, id, input) {
            Ok(handled) => handled,
            Err(message) => {
                description.add_clause(self.model.format_actor_name(id), "panics");
                result
                    .violations
                    .push(("panic", format!("A handler of {} panicked: {message}", self.model.format_actor_name(id))));
                return (true, None);
            }
        };
        result.witnesses.extend(self.system.find_witnesses(&self.system_state, &handled));
        result.violations.extend(self.model.find_violations(&self.system_state));
        let (after, sent) = (self.system_state.states()[usize::from(id)], handled.sent.pop());
        assert!(handled.sent.is_empty(), "an actor sends one message at a time");
        C::describe_transition(
            Transition {
                model: &self.model,
                id,
                input,
                before: &before,
                after,
                sent: sent.as_ref(),
                events: &handled.events,
            },
            description,
        );
        (before != *after || sent.is_some() || !handled.events.is_empty(), sent)
    }
}

impl<C: ActorScriptModel> ScriptModel for ActorRunner<C> {
    type Command = Command<ActorAction<C>>;
    type State = Vec<ActorState<C>>;

    fn build_liveness(&self) -> Liveness<Self::State> {
        self.model.build_liveness()
    }

    fn observe_state(&self) -> (Self::State, Vec<&'static str>) {
        let states = self.system_state.states().into_iter().cloned().collect_vec();
        let enabled_groups = (0..states.len()).map(Id::from).flat_map(|actor| {
            self.model.list_fair_actions(actor).into_iter().filter_map(move |action| {
                C::get_group(&self.system_state.states(), &action)
                    .filter(|_| self.system.is_enabled(&self.system_state, actor, Input::Timeout(action)))
            })
        });
        (states, enabled_groups.unique().collect())
    }

    fn describe_liveness_violation(&self, property: LivenessProperty) -> Option<String> {
        self.model.describe_liveness_violation(property, &self.observe_state().0)
    }

    fn list_properties(&self) -> Vec<&'static str> {
        self.model.list_properties()
    }

    fn list_witnesses(&self) -> &'static [&'static str] {
        C::WITNESSES
    }

    fn get_member_snapshots(&self) -> Vec<Snapshot> {
        self.model.get_member_snapshots(&self.system_state)
    }

    fn describe_other_actors(&self) -> Vec<String> {
        self.model.describe_other_actors(&self.system_state)
    }

    fn parse_command(&mut self, text: &str) -> Result<Self::Command, SyntaxError> {
        let (start, fault) = text.split_once(',').map_or((text, None), |(start, fault)| (start, Some(fault)));
        let start = match start.split_whitespace().collect_vec()[..] {
            ["deliver", label] if self.labels.contains(&parse_label(label)?) => StepStart::Deliver(label.into()),
            ["deliver", label] => {
                return Err(SyntaxError::Grammar(format!("no earlier line holds a message as {label}")));
            }
            ["deliver", ..] | [] => {
                return Err(SyntaxError::Grammar("deliver must be followed by the label of one held message".into()));
            }
            [actor, "crash"] => StepStart::Actor(self.model.parse_actor(actor)?, None),
            [actor, ref tokens @ ..] => {
                let id = self.model.parse_actor(actor)?;
                StepStart::Actor(id, Some(self.model.parse_action(id, tokens)?))
            }
        };
        let fault = fault.map(parse_message_fault).transpose()?;
        self.labels.extend(fault.as_ref().and_then(|fault| fault.label.clone()));
        Ok(Command { start, fault })
    }

    fn run_command(&mut self, command: &Self::Command) -> Result<StepResult, DisabledStep> {
        let (mut description, mut result) = (StepDescription::default(), StepResult::default());
        result.group = match command {
            Command { start: StepStart::Actor(_, Some(action)), fault: None } => {
                C::get_group(&self.system_state.states(), action)
            }
            _ => Some(FAULTS),
        };
        let (mut in_flight, mut hop) = match &command.start {
            StepStart::Actor(id, action) => {
                let input = action.clone().map_or(Input::Crash, Input::Timeout);
                let (had_effect, sent) = self.run_handler(*id, &input, &mut description, &mut result);
                if let Some(action) = action.as_ref().filter(|_| !had_effect) {
                    return Err(DisabledStep::Precondition(self.model.explain_disabled_action(
                        *id,
                        self.system_state.states()[usize::from(*id)],
                        action,
                    )));
                }
                (sent, Hop::Message)
            }
            StepStart::Deliver(label) => {
                let envelope = self.held.remove(label).ok_or_else(|| DisabledStep::NotHeld(label.clone()))?;
                result.messages.push(self.to_trace_message(&envelope, true));
                let subject = format!("the delayed {}", self.model.describe_message(&envelope));
                description.add_clause(subject, &format!("reaches {}", self.model.format_actor_name(envelope.dst)));
                (
                    self.run_handler(envelope.dst, &Input::from_envelope(&envelope), &mut description, &mut result).1,
                    Hop::Reply,
                )
            }
        };
        let mut fault = command.fault.as_ref();
        while let Some(envelope) = in_flight.take() {
            let subject = format!("the {}", self.model.describe_message(&envelope));
            let applied_fault = fault.take_if(|fault| fault.hop == hop);
            result.messages.push(self.to_trace_message(&envelope, applied_fault.is_none()));
            match applied_fault {
                None => {
                    in_flight = self
                        .run_handler(envelope.dst, &Input::from_envelope(&envelope), &mut description, &mut result)
                        .1
                }
                Some(MessageFault { label: None, .. }) => description.add_clause(subject, "is lost"),
                Some(MessageFault { label: Some(label), .. }) => {
                    description.add_clause(subject, "is delayed");
                    if self.held.insert(label.clone(), envelope).is_some() {
                        return Err(DisabledStep::LabelInUse(label.clone()));
                    }
                }
            }
            hop = Hop::Reply;
        }
        match fault {
            Some(fault) if result.violations.is_empty() => Err(DisabledStep::NotSent(fault.hop.to_string())),
            _ => Ok(StepResult { text: description.to_string(), ..result }),
        }
    }
}

/// Converts the `steps` of a search's trace to script commands.
pub(crate) fn build_commands<C: ActorScriptModel>(model: &C, steps: &[Step<C::Actor>]) -> Vec<Command<ActorAction<C>>> {
    // A step does not list the messages that it lost, so it is run again to find what it sends.
    let system = model.build_system();
    let (mut system_state, mut held) = (system.build_initial_state(), Vec::<(String, MessageEnvelope<C>)>::new());
    let mut labels = (1..).map(|number| format!("m{number}"));
    let commands = steps.iter().map(|step| {
        let start = match &step.start {
            Start::Action(id, Input::Timeout(action)) => StepStart::Actor(*id, Some(action.clone())),
            Start::Action(id, _) => StepStart::Actor(*id, None),
            Start::Release(envelope) => {
                let index = held
                    .iter()
                    .position(|(_, held_envelope)| held_envelope == envelope)
                    .expect("a released message was held");
                StepStart::Deliver(held.remove(index).0)
            }
        };
        let sent_last = step
            .iter_inputs()
            .fold(None, |_, (id, input)| system.handle_input(&mut system_state, id, &input).ok()?.sent.pop());
        let hop =
            if matches!(start, StepStart::Actor(..)) && step.delivered.is_empty() { Hop::Message } else { Hop::Reply };
        let fault = sent_last.map(|envelope| {
            let label = if step.held.is_empty() { None } else { labels.next() };
            held.extend(label.clone().map(|label| (label, envelope)));
            MessageFault { hop, label }
        });
        Command { start, fault }
    });
    commands.collect()
}

/// Builds the script of a search's `steps`, which has the header `setup` and expects `finding`. A search loses every
/// message that the finding does not need, so lost messages are delivered where possible, to simplify the trace.
pub(crate) fn build_lossless_script<C: ActorScriptModel>(
    model: &C,
    setup: &ModelSettings,
    steps: &[Step<C::Actor>],
    finding: &Finding,
) -> Script {
    let build_script = |commands: &[_]| {
        Script::from_finding(setup.clone(), commands.iter().map(|command| format_command(model, command)), finding)
    };
    let mut commands = build_commands(model, steps);
    for step in 0..commands.len().min(MAX_SIMPLIFIED_STEPS) {
        if let Some(lossless) = commands[step].without_loss() {
            let lossy = std::mem::replace(&mut commands[step], lossless);
            if !build_script(&commands).play().is_ok_and(|trace| trace.departure.is_none()) {
                commands[step] = lossy;
            }
        }
    }
    build_script(&commands)
}

/// Builds the script of `lasso`, which has the header `setup` and expects `finding`.
pub(crate) fn build_lasso_script<C: ActorScriptModel>(
    model: &C,
    setup: ModelSettings,
    lasso: &ActorLasso<C>,
    finding: &Finding,
) -> Script {
    let commands = build_commands(model, &lasso.trace.actions);
    Script::from_finding(setup, commands.iter().map(|command| format_command(model, command)), finding)
        .with_cycle(lasso.cycle_start)
}

/// Formats `command` as a line of a script.
pub(crate) fn format_command<C: ActorScriptModel>(model: &C, command: &Command<ActorAction<C>>) -> String {
    let mut line = match &command.start {
        StepStart::Deliver(label) => format!("deliver {label}"),
        StepStart::Actor(id, None) => format!("{} crash", model.format_actor_name(*id)),
        StepStart::Actor(id, Some(action)) => {
            format!("{} {}", model.format_actor_name(*id), model.format_action(action))
        }
    };
    let _ = match &command.fault {
        None => Ok(()),
        Some(MessageFault { hop, label: None }) => write!(line, ", lose {hop}"),
        Some(MessageFault { hop, label: Some(label) }) => write!(line, ", hold {hop} as {label}"),
    };
    line
}
