//! Describes the events of a timed run, in MongoDB's terms.

use super::literals::DurationLiteral;
use super::operations::format_options;
use super::steps::is_recovery_action;
use super::{Milestone, Step, TraceEvent};
use crate::replica_set::{ConfigSnapshot, ObserverEvent, Term};
use crate::script::syntax::reconfig::describe_reconfig;
use crate::simulation::{
    ActorCommand, AdminCommand, ClientCall, Cluster, Completion, ElectionReason, Event, OperationResult,
    StepDownReason, System,
};
use itertools::Itertools;
use splitvote_checker::simulation::{Action, LinkState, Micros, to_seconds};
use splitvote_histories::Outcome;
use stateright::actor::Id;
use std::collections::HashMap;

/// The maximum number of a set's elements that a description lists.
const MAX_LISTED_ELEMENTS: usize = 8;

pub(super) struct TraceBuilder<'a> {
    cluster: &'a Cluster,
    /// The trace's events. A commit event becomes `None` when a later commit in the same term supersedes it. The first
    /// commit of each term is kept.
    lines: Vec<Option<TraceEvent>>,
    last_commits: HashMap<(Id, Term), Option<usize>>,
    calls: HashMap<Id, ClientCall>,
}

impl<'a> TraceBuilder<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        TraceBuilder { cluster, lines: Vec::new(), last_commits: HashMap::new(), calls: HashMap::new() }
    }

    pub fn add_step(&mut self, step: usize, time: Micros, text: Option<String>) {
        self.lines.push(text.map(|text| TraceEvent {
            seconds: to_seconds(time),
            step,
            is_step: true,
            text,
            milestone: None,
        }));
    }

    /// Adds the `events` of `step`. If `is_invocation_described`, the step's own description already covers any
    /// operation that is invoked here.
    pub fn add_events(
        &mut self,
        step: usize,
        is_invocation_described: bool,
        events: impl Iterator<Item = (Micros, Id, Event)>,
    ) {
        for (time, actor, event) in events {
            match event {
                Event::Invoked(call) => {
                    self.calls.insert(actor, call);
                    if is_invocation_described {
                        continue;
                    }
                }
                Event::Core(ObserverEvent::Committed(term, _)) => {
                    let index = self.lines.len();
                    let earlier = self.last_commits.entry((actor, term));
                    earlier
                        .and_modify(|earlier| earlier.replace(index).into_iter().for_each(|old| self.lines[old] = None))
                        .or_default();
                }
                _ => {}
            }
            let text = self
                .describe_event(actor, &event)
                .map(|description| format!("{} {description}", self.cluster.format_actor_name(actor)));
            let milestone = match event {
                Event::Core(ObserverEvent::Elected(_)) => Some(Milestone::Election),
                Event::Core(ObserverEvent::Committed(..)) => Some(Milestone::Commit),
                Event::Core(ObserverEvent::RolledBack(_)) => Some(Milestone::Rollback),
                _ => None,
            };
            let (seconds, milestone) = (to_seconds(time), milestone.map(|milestone| (actor.into(), milestone)));
            self.lines.push(text.map(|text| TraceEvent { seconds, step, is_step: false, text, milestone }));
        }
    }

    pub fn into_events(self) -> Vec<TraceEvent> {
        self.lines.into_iter().flatten().collect()
    }

    fn describe_event(&self, actor: Id, event: &Event) -> Option<String> {
        let name = |member_index: Id| self.cluster.format_actor_name(self.cluster.get_peer_id(actor, member_index));
        let has_terms = self.cluster.has_terms();
        Some(match *event {
            // The initial election is the same on every shard, so each such election gets only one line.
            Event::DryRunStarted(ElectionReason::Initiation)
            | Event::ElectionStarted(_, ElectionReason::Initiation)
            | Event::Voted(_, Term(1))
            | Event::CatchUpEnded(Term(1))
                if self.cluster.sharding.is_some() =>
            {
                return None;
            }
            Event::Core(ObserverEvent::Elected(term)) if has_terms => format!("becomes primary of {term}"),
            Event::Core(ObserverEvent::Elected(_)) => "is now a primary".into(),
            Event::Core(ObserverEvent::Committed(_, entry)) if has_terms => format!("commits up to {entry}"),
            Event::Core(ObserverEvent::CaughtUp) => "takes entries to catch up".into(),
            Event::Core(ObserverEvent::RolledBack(first)) => format!("rolls back {first} and all after it"),
            Event::Core(ObserverEvent::FatalAssertion) => {
                let limit = if self.cluster.settings.has_dynamic_config() { " or its oldest data" } else { "" };
                format!("stops on an assertion rather than roll back past its commit point{limit}")
            }
            Event::ConfigInstalled(ref config) => {
                format!("installs {}", ConfigSnapshot::new(**config, self.cluster.count_members()))
            }
            Event::ReconfigEnded(Ok(())) => "returns ok for its reconfig".into(),
            Event::ReconfigEnded(Err(error)) => format!("returns {}", error.format_with_code()),
            Event::InitialSyncStarted(source) => format!("begins an initial sync from {}", name(source)),
            Event::Core(ObserverEvent::InitialSyncCompleted(stop)) => format!("completes its initial sync at {stop}"),
            Event::Core(ObserverEvent::InitialSyncFailed) => {
                "must begin its initial sync again, as its source's oplog or rollback id has changed".into()
            }
            Event::BecameTooStale => "is too stale to catch up, as no source has its last entry".into(),
            Event::SteppedDown(StepDownReason::NotElectable) => "is not electable in its config, and steps down".into(),
            Event::DryRunStarted(reason) => format!("holds a dry run, {}", describe_election_reason(reason)),
            Event::DryRunRejected(candidate) => format!("refuses {} in its dry run", name(candidate)),
            Event::Vetoed(candidate) => format!("refuses {}, as it sees a healthy primary", name(candidate)),
            Event::ElectionStarted(_, reason) if !self.cluster.has_votes() => {
                format!("appoints itself, {}", describe_election_reason(reason))
            }
            Event::ElectionStarted(..) if !has_terms => "calls an election".into(),
            Event::Voted(candidate, _) if !has_terms => format!("votes for {}", name(candidate)),
            Event::ElectionStarted(term, ElectionReason::Handoff) => {
                format!("calls an election in {term} without a dry run")
            }
            Event::ElectionStarted(term, _) => format!("calls an election in {term}"),
            Event::Voted(candidate, term) => format!("votes for {} in {term}", name(candidate)),
            Event::CatchUpEnded(term) if has_terms => format!("writes the first no-op of {term}, and takes writes"),
            Event::SteppedDown(StepDownReason::LaterTerm(term)) if has_terms => {
                format!("learns of {term}, and steps down")
            }
            Event::SteppedDown(StepDownReason::LaterTerm(_)) => "learns of a newer primary, and steps down".into(),
            Event::SteppedDown(StepDownReason::NoMajority) => {
                "has heard no majority for an election timeout, and steps down".into()
            }
            Event::SteppedDown(StepDownReason::Handoff(target)) => {
                format!("steps down, and hands off to {}", name(target))
            }
            Event::StepDownFailed => "stays primary, as no secondary caught up in time".into(),
            Event::SyncSourceSelected(source) => format!("syncs from {}", name(source)),
            Event::SyncSourceTimedOut(source) => format!("gives up on its sync source, {}", name(source)),
            Event::SyncFromRejected(reason) => format!("rejects replSetSyncFrom, as {reason}"),
            Event::RefusedForLease(candidate) => format!("refuses {}, as it has granted a lease", name(candidate)),
            Event::RollbackFile(1) => "saves 1 document to a rollback file".into(),
            Event::RollbackFile(count @ 2..) => format!("saves {count} documents to a rollback file"),
            Event::Deduplicated => "finds a retried write in its oplog, and does not repeat it".into(),
            Event::Sharding(sharding_event) => sharding_event.describe("bucket"),
            Event::BalancerMove => "has its balancer choose a move".into(),
            Event::Transaction(transaction_event) => transaction_event.describe('c'),
            Event::ReadDeferred(0) => "holds a majority read until an entry of its term is committed".into(),
            Event::ReadDeferred(time) => format!("holds a session's read until its snapshot reaches timestamp {time}"),
            Event::LeaseRead => "reads on its lease".into(),
            Event::Invoked(call) => format!("begins {}", describe_call(call)),
            Event::Completed(ref completion) => self.describe_completion(self.calls[&actor], completion),
            Event::QuorumCheckStarted
            | Event::Core(_)
            | Event::Appended { .. }
            | Event::CatchUpEnded(_)
            | Event::RollbackFile(0) => return None,
        })
    }

    fn describe_completion(&self, call: ClientCall, Completion { outcome, result, member }: &Completion) -> String {
        let statements =
            if let ClientCall::Transaction(transaction) = call { Some(transaction.iter_statements()) } else { None };
        let (call, on) = (
            describe_call(call),
            member.map(|member| format!(" on {}", self.cluster.format_actor_name(member))).unwrap_or_default(),
        );
        let indeterminate_suffix = if *outcome == Outcome::Info { "; it may have happened" } else { "" };
        match result {
            Ok(OperationResult::Done) => format!("learns that {call} succeeded{on}"),
            Ok(OperationResult::Lists(lists)) => {
                let reads =
                    statements.into_iter().flatten().zip(lists).filter(|(statement, _)| statement.element.is_none());
                let results =
                    reads.map(|(statement, list)| format!("{list:?} from key {}", statement.key)).join(" and ");
                format!("learns that {call} committed{on}{}{results}", if results.is_empty() { "" } else { ", with " })
            }
            Ok(OperationResult::Mismatch) => {
                format!("learns that {call} found another value{on}{indeterminate_suffix}")
            }
            Ok(OperationResult::Value(Some(value))) => format!("gets {value} from {call}{on}"),
            Ok(OperationResult::Elements(elements)) if elements.len() > MAX_LISTED_ELEMENTS => {
                format!("gets {} elements from {call}{on}", elements.len())
            }
            Ok(OperationResult::Elements(elements)) if !elements.is_empty() => {
                format!("gets {} from {call}{on}", elements.iter().join(", "))
            }
            Ok(OperationResult::Value(None) | OperationResult::Elements(_)) => format!("gets nothing from {call}{on}"),
            Err(error) => format!("gets {error} from {call}{on}{indeterminate_suffix}"),
        }
    }
}

fn describe_election_reason(reason: ElectionReason) -> &'static str {
    match reason {
        ElectionReason::Initiation => "as the replica set is new",
        ElectionReason::Timeout => "as it has not heard from a primary",
        ElectionReason::PriorityTakeover => "as the primary has a lower priority",
        ElectionReason::CatchUpTakeover => "as the primary is still behind it",
        ElectionReason::StepUp => "on a step-up command",
        ElectionReason::Handoff => "as the primary handed off",
    }
}

fn describe_call(call: ClientCall) -> String {
    format!("its {}", call.format_description())
}

/// Describes `step` from the state of `system` before it runs. Returns `None` for waits and expectations.
pub(super) fn describe_step(step: &Step, cluster: &Cluster, system: &System) -> Option<String> {
    let action = match step {
        Step::Action(action) => action,
        Step::Finish => {
            return Some("everything is healed; once the members have converged, the final reads follow".into());
        }
        Step::Wait(_) | Step::Await(..) | Step::Expect(_) => return None,
    };
    let format_durations = |times: &[Micros]| times.iter().map(|&time| DurationLiteral(time)).join(", ");
    let (actor, description) = match *action {
        Action::Heal => return Some("everything is healed".into()),
        Action::SetLinkState(links, ref link_state) => {
            let [from, to] = [links.from, links.to].map(|group| super::literals::format_group(group, cluster));
            let link_text = if links.is_bidirectional {
                format!("between {from} and {to}")
            } else {
                format!("from {from} to {to}")
            };
            return Some(match link_state {
                LinkState::Healthy => format!("messages {link_text} flow again"),
                LinkState::Dropping => format!("messages {link_text} are now lost"),
                LinkState::Buffering => format!("messages {link_text} are now held back"),
                LinkState::Closed => format!("connections {link_text} are closed, and refused from now on"),
                LinkState::Lossy(losses) => {
                    format!(
                        "{} in {} messages {link_text} are now lost",
                        losses.iter().filter(|&&lost| lost).count(),
                        losses.len()
                    )
                }
                LinkState::Delayed(delays) => {
                    format!("messages {link_text} are now delayed by {}", format_durations(delays))
                }
                LinkState::Duplicating(delays) => {
                    format!("messages {link_text} now arrive again after {}", format_durations(delays))
                }
            });
        }
        Action::Crash(actor) if usize::from(actor) >= cluster.count_mongods() => (actor, "crashes".into()),
        Action::Crash(actor) => {
            let member = system.states()[usize::from(actor)].as_server().get_member();
            (
                actor,
                match member.oplog.get_last_optime().index - member.journaled {
                    0 => "crashes".into(),
                    1 => format!("crashes, and loses the unjournaled {}", member.oplog.get_last_optime()),
                    count => format!("crashes, and loses its {count} unjournaled entries"),
                },
            )
        }
        Action::Restart(actor) => (actor, "restarts".into()),
        Action::Pause(actor) => (actor, "is paused".into()),
        Action::Resume(actor) => (actor, "resumes".into()),
        Action::Clock { actor, .. } if is_recovery_action(action) => (actor, "has its clock corrected".into()),
        Action::Clock { actor, percent, ahead: 0 } => (actor, format!("has its clock run at {percent}%")),
        Action::Clock { actor, percent, ahead } => {
            let direction = if ahead > 0 { "ahead" } else { "behind" };
            (
                actor,
                format!(
                    "has its clock set {} {direction}, to run at {percent}%",
                    DurationLiteral(ahead.unsigned_abs())
                ),
            )
        }
        Action::Command(actor, ActorCommand::Operation(ref operation))
            if system.states()[usize::from(actor)].is_busy() =>
        {
            (actor, format!("is still waiting, and skips {}", describe_call(operation.call)))
        }
        Action::Command(actor, ActorCommand::Operation(ref operation)) => {
            let options =
                Some(format_options(operation, cluster).join(", ")).filter(|description| !description.is_empty());
            (
                actor,
                format!(
                    "begins {}{}",
                    describe_call(operation.call),
                    options.map(|description| format!(" ({description})")).unwrap_or_default()
                ),
            )
        }
        Action::Command(actor, ActorCommand::Reconfig(ref command)) => {
            (actor, format!("gets {}", describe_reconfig(&command.request)))
        }
        Action::Command(actor, ActorCommand::Admin(command)) => (
            actor,
            match command {
                AdminCommand::MoveRange(bucket, to) => format!("gets moveRange for bucket {bucket}, to {to}"),
                AdminCommand::Resync => "restarts with an empty data directory".into(),
                AdminCommand::SyncFrom(source) => {
                    format!(
                        "gets replSetSyncFrom for {}",
                        cluster.format_actor_name(cluster.get_peer_id(actor, source))
                    )
                }
                AdminCommand::StepUp => "gets replSetStepUp".into(),
                AdminCommand::StepDown(_) => "gets replSetStepDown".into(),
                AdminCommand::Freeze(time) => format!("gets replSetFreeze for {}", DurationLiteral(time)),
                AdminCommand::SetDiskLatency { flush, apply } => {
                    format!("now takes {} to journal and {} to apply", DurationLiteral(flush), DurationLiteral(apply))
                }
            },
        ),
    };
    Some(format!("{} {description}", cluster.format_actor_name(actor)))
}
