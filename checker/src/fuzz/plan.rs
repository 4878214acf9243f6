//! The plan that determines one run.

use crate::simulation::{Action, LinkState, MAX_TIME, Micros, SimulationConfig, to_seconds};
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize};
use stateright::actor::Id;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

/// The name of an event. Without this alias, serde would borrow the name from an input that must be `'static`.
type EventName = &'static str;

/// The inputs of one run. Commands run before faults that have the same time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan<O> {
    /// The latencies and random values.
    pub config: SimulationConfig,
    /// The workload, sorted by time.
    pub commands: Vec<ScheduledCommand<O>>,
    /// The faults, sorted by time.
    pub faults: Vec<Fault<O>>,
    /// The time at which commands and faults end.
    pub duration: Micros,
    /// Whether the system is healed after `duration` and must then recover.
    pub heals: bool,
}

/// A command that is sent to an actor at a fixed time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduledCommand<O> {
    /// The time at which the command is delivered.
    pub at: Micros,
    /// The recipient.
    pub to: Id,
    /// The command to deliver.
    pub command: O,
}

/// An action that may wait for a trigger and select its target at run time. Such a fault keeps its meaning when the
/// shrinker removes earlier steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault<O> {
    /// The time at which the fault is scheduled, and starts to wait for its trigger.
    pub at: Micros,
    /// Selects the server that id 0 in the actions refers to. Other ids are [resolved](FuzzTarget::resolve_actor_id)
    /// relative to it.
    pub target: TargetSelector,
    /// When the fault is injected, relative to `at`. The fault is skipped if its trigger times out.
    pub start: TriggerTime,
    /// The action that injects the fault.
    pub action: Action<O>,
    /// `(time, action)` of the recovery that ends the fault, where the time is relative to the injection. The recovery
    /// runs even if its trigger times out.
    pub recovery: Option<(TriggerTime, Action<O>)>,
}

/// Selects the server that a fault targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TargetSelector {
    /// The server with index 0.
    First,
    /// The leader at the time when the fault is scheduled, or the last known leader if there is none.
    Leader,
    /// The server that fired the fault's trigger.
    TriggerSource,
}

/// An optional trigger, followed by a delay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerTime {
    /// The event to wait for.
    pub trigger: Option<Trigger>,
    /// The delay after the trigger fires, or from the start if there is no trigger.
    pub delay: Micros,
}

/// An event to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    /// The event's [name](crate::simulation::Timed::get_trigger_name).
    #[serde(deserialize_with = "deserialize_event_name")]
    pub event_name: EventName,
    /// The actor that must emit the event, as a relative id like those in the fault's actions. `None` accepts any
    /// actor.
    pub source: Option<Id>,
    /// The maximum time to wait for the event.
    pub timeout: Micros,
}

impl<O> Fault<O> {
    /// Creates a fault that applies `action` at the fixed time `at`.
    pub fn at_fixed_time(at: Micros, action: Action<O>) -> Self {
        Fault { at, target: TargetSelector::First, start: TriggerTime::default(), action, recovery: None }
    }
}

impl<O: Clone> Fault<O> {
    /// Returns this fault with `rename` applied to every actor id.
    pub fn map_ids(&self, rename: impl Fn(Id) -> Id) -> Self {
        let trigger_time = |trigger_time: TriggerTime| TriggerTime {
            trigger: trigger_time.trigger.map(|trigger| Trigger { source: trigger.source.map(&rename), ..trigger }),
            ..trigger_time
        };
        let recovery = self.recovery.as_ref().map(|(time, action)| (trigger_time(*time), action.map_ids(&rename)));
        Fault {
            at: self.at,
            target: self.target,
            start: trigger_time(self.start),
            action: self.action.map_ids(&rename),
            recovery,
        }
    }
}

impl<O: Clone> Plan<O> {
    /// Removes the commands and faults after a failure at `end_time`.
    pub fn truncate_at(&mut self, end_time: Micros) {
        if end_time < self.duration {
            (self.duration, self.heals) = (end_time + 1, false);
        }
        self.commands.retain(|command| command.at < self.duration);
        self.faults.retain(|fault| fault.at < self.duration);
    }

    /// Checks that a plan from a file can run on `actor_count` actors: that its faults have fixed times in order, and
    /// that its actors and numbers are in range.
    pub(crate) fn validate_plan(&self, actor_count: usize) -> Result<(), String> {
        if self.config.latencies.iter().chain([&self.duration]).any(|&time| time > MAX_TIME) {
            return Err(format!("the duration and each latency must be at most {MAX_TIME} microseconds"));
        }
        let mut previous_time = 0;
        for (fault, number) in self.faults.iter().zip(1..) {
            let actor_bound = std::cell::Cell::new(0);
            fault.action.map_ids(|id| {
                actor_bound.update(|bound| usize::from(id).saturating_add(1).max(bound));
                id
            });
            let is_in_range = match &fault.action {
                Action::SetLinkState(_, LinkState::Delayed(delays) | LinkState::Duplicating(delays)) => {
                    delays.iter().all(|&delay| delay <= MAX_TIME)
                }
                Action::Clock { percent, ahead, .. } => *percent <= 10_000 && ahead.unsigned_abs() <= MAX_TIME,
                _ => true,
            };
            let is_fixed = (fault.target, fault.start, fault.recovery.is_some())
                == (TargetSelector::First, TriggerTime::default(), false);
            let problem = match () {
                () if actor_bound.get() > actor_count => {
                    format!("names actor {}, but there are {actor_count} actors", actor_bound.get() - 1)
                }
                () if std::mem::replace(&mut previous_time, fault.at) > fault.at => {
                    "is earlier than the one before it".into()
                }
                () if !is_fixed => "must have a fixed time and target, and no recovery".into(),
                () if !is_in_range => "has a delay or offset above one year, or a rate above 10000%".into(),
                () => continue,
            };
            return Err(format!("fault {number} {problem}"));
        }
        Ok(())
    }

    /// Returns the bytes that a clone of the plan's commands and faults allocates.
    pub(super) fn get_size_bytes(&self) -> u64 {
        (size_of_val(&self.commands[..]) + size_of_val(&self.faults[..])) as u64
    }
}

/// Deserializes an event's name. Each distinct name is allocated once, and is never freed.
fn deserialize_event_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<EventName, D::Error> {
    static NAMES: Mutex<BTreeSet<EventName>> = Mutex::new(BTreeSet::new());
    let (name, mut names) = (String::deserialize(deserializer)?, NAMES.lock().unwrap_or_else(PoisonError::into_inner));
    let name = names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
    names.insert(name);
    Ok(name)
}

impl fmt::Display for TriggerTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.6} s", to_seconds(self.delay))?;
        self.trigger.map_or(Ok(()), |trigger| write!(formatter, " from the event {}", trigger.event_name))
    }
}

impl<O: fmt::Debug> fmt::Display for Fault<O> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.start != TriggerTime::default() {
            write!(formatter, "after {}, ", self.start)?;
        }
        write!(formatter, "{}", self.action)?;
        if let Some((time, recovery)) = &self.recovery {
            write!(formatter, "; after {time}, {recovery}")?;
        }
        formatter.write_str(match self.target {
            TargetSelector::First => "",
            TargetSelector::Leader => " (actor 0 is the leader)",
            TargetSelector::TriggerSource => " (actor 0 is the source of the event)",
        })
    }
}

/// Lists the commands and faults in order of time, one on each line, and then the end of the run.
impl<O: Clone + fmt::Debug> fmt::Display for Plan<O> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let commands =
            self.commands.iter().map(|step| (step.at, Action::Command(step.to, step.command.clone()).to_string()));
        let faults = self.faults.iter().map(|fault| (fault.at, fault.to_string()));
        let end = (self.duration, if self.heals { "every fault ends" } else { "the run ends" }.into());
        let lines = commands.merge_by(faults, |command, fault| command.0 <= fault.0).chain([end]);
        formatter.write_str(&lines.map(|(at, text)| format!("{:11.6} s  {text}", to_seconds(at))).join("\n"))
    }
}
