//! Parses and formats a timed script's steps.

use super::literals::{DurationLiteral, parse_time};
use super::operations::{format_call, format_options, parse_operation};
use super::{Condition, Step, literals};
use crate::config::topology::MemberName;
use crate::replica_set::Extension;
use crate::script::syntax::reconfig::{format_reconfig, parse_reconfig, require_extension};
use crate::script::{Line, SyntaxError};
use crate::simulation::{ActorCommand, AdminCommand, Cluster, ReconfigCommand};
use itertools::Itertools;
use splitvote_checker::simulation::{Action, ActorSet, LinkState, Links, Micros, SECOND};
use stateright::actor::Id;
use std::sync::Arc;

/// The default timeout of `await`.
const DEFAULT_AWAIT_TIMEOUT: Micros = 60 * SECOND;

const STEP_KEYWORDS: [&str; 11] =
    ["wait", "await", "expect", "cut", "isolate", "mend", "lose", "delay", "duplicate", "heal", "finish"];

const LINK_STEP_USAGE: &str = "links are written `n1 | n2 n3`, or `n1 > n2` for one way, as in: cut LINKS [closed|holding], \
                          isolate MEMBER [closed|holding], lose LINKS pattern x.., delay LINKS by TIMES, \
                          duplicate LINKS after TIMES, mend LINKS";

const MEMBER_STEP_USAGE: &str = "crash, restart, pause, resume, step-up, step-down [for TIME], freeze TIME, sync-from MEMBER, \
                            disk flush TIME apply TIME, clock N% [ahead TIME|behind TIME], \
                            reconfig CHANGES [within TIME], force-reconfig CHANGES, resync";

const OTHER_STEP_USAGE: &str =
    "cfg and the routers can: crash, restart, pause, resume, clock N%; and cfg can: move BUCKET to SHARD";

/// Returns whether `line` is a step, and so follows the header.
pub(super) fn is_step(line: &Line) -> bool {
    STEP_KEYWORDS.contains(&line.split_keyword().0) || line.begins_with_actor()
}

/// Returns whether `action` ends a fault.
pub(super) fn is_recovery_action(action: &Action<ActorCommand>) -> bool {
    matches!(
        action,
        Action::SetLinkState(_, LinkState::Healthy)
            | Action::Restart(_)
            | Action::Resume(_)
            | Action::Clock { percent: 100, ahead: 0, .. }
            | Action::Command(_, ActorCommand::Admin(AdminCommand::RESET_DISK_LATENCY))
            | Action::Heal
    )
}

impl Step {
    pub fn parse(line: &Line, cluster: &Cluster) -> Result<Step, SyntaxError> {
        let text = &line.text;
        let spaced = text.replace('|', " | ").replace('>', " > ");
        Ok(match spaced.split_whitespace().collect_vec()[..] {
            ["wait", token] => Step::Wait(parse_time(token)?),
            ["wait", ..] => {
                return Err(SyntaxError::Grammar("wait must be followed by one duration, such as 1.5s".into()));
            }
            ["await", ref condition @ .., "within", token] => {
                Step::Await(Condition::parse_await_condition(condition, cluster)?, parse_time(token)?)
            }
            ["await", ref condition @ ..] => {
                Step::Await(Condition::parse_await_condition(condition, cluster)?, DEFAULT_AWAIT_TIMEOUT)
            }
            ["expect", ref condition @ ..] => Step::Expect(Condition::parse(condition, cluster)?),
            ["heal"] => Step::Action(Action::Heal),
            ["finish"] => Step::Finish,
            [token @ ("heal" | "finish"), ..] => {
                return Err(SyntaxError::Grammar(format!("{token} takes no arguments")));
            }
            [verb, ref rest @ ..] if STEP_KEYWORDS.contains(&verb) => {
                Step::Action(parse_link_step(verb, rest, cluster)?)
            }
            ["cfg", "move", bucket, "to", shard] if cluster.sharding.is_some() => {
                let (bucket, shard) = literals::parse_placement(bucket, shard, cluster)?;
                Step::Action(Action::Command(
                    cluster.get_config_server_id(),
                    ActorCommand::Admin(AdminCommand::MoveRange(bucket, shard)),
                ))
            }
            [name, ref rest @ ..] if line.begins_with_actor() => {
                let actor = literals::parse_actor(name, cluster)?;
                Step::Action(match usize::from(actor) {
                    id if id >= cluster.get_first_client_id() => {
                        Action::Command(actor, ActorCommand::Operation(parse_operation(&text[name.len()..], cluster)?))
                    }
                    id if id < cluster.count_mongods() => parse_member_step(actor, rest, cluster)?,
                    _ => parse_member_step(actor, rest, cluster)
                        .ok()
                        .filter(|action| !matches!(action, Action::Command(..)))
                        .ok_or_else(|| SyntaxError::Grammar(OTHER_STEP_USAGE.into()))?,
                })
            }
            _ => {
                let (token, steps) = (text.split(' ').next().unwrap_or_default(), STEP_KEYWORDS.join(", "));
                return Err(SyntaxError::Grammar(format!(
                    "{token:?} is not an actor or one of {steps}; settings must precede the first step"
                )));
            }
        })
    }

    pub fn format_step(&self, cluster: &Cluster) -> String {
        match self {
            Step::Action(action) => format_action(action, cluster),
            Step::Wait(time) => format!("wait {}", DurationLiteral(*time)),
            Step::Await(condition, time) => {
                format!("await {} within {}", condition.format_condition(cluster), DurationLiteral(*time))
            }
            Step::Expect(condition) => format!("expect {}", condition.format_condition(cluster)),
            Step::Finish => "finish".into(),
        }
    }
}

fn parse_link_step(verb: &str, tokens: &[&str], cluster: &Cluster) -> Result<Action<ActorCommand>, SyntaxError> {
    let is_end = |token: &&str| ["closed", "holding", "pattern", "by", "after"].contains(token);
    let (links, modifiers) = tokens.split_at(tokens.iter().position(is_end).unwrap_or(tokens.len()));
    let group =
        |names: &[&str]| names.iter().map(|name| literals::parse_actor(name, cluster)).collect::<Result<ActorSet, _>>();
    let links = match links.iter().positions(|token| ["|", ">"].contains(token)).collect_vec()[..] {
        [] if verb == "isolate" => {
            let from = group(links)?;
            Links {
                from,
                to: ActorSet::from_iter(0..cluster.get_first_client_id()).difference(from),
                is_bidirectional: true,
            }
        }
        [bar] if verb != "isolate" => {
            Links { from: group(&links[..bar])?, to: group(&links[bar + 1..])?, is_bidirectional: links[bar] == "|" }
        }
        _ => return Err(SyntaxError::Grammar(LINK_STEP_USAGE.into())),
    };
    if links.iter().next().is_none() {
        return Err(SyntaxError::Grammar(format!("the step names no link; {LINK_STEP_USAGE}")));
    }
    let times = |tokens: &[&str]| tokens.iter().map(|token| parse_time(token)).collect::<Result<_, _>>();
    let carries_requests = |(from, to): (Id, Id)| {
        let [low, high] = [from.min(to), from.max(to)].map(usize::from);
        high >= cluster.get_first_client_id()
            || cluster.get_router_ids().contains(&high) && low < cluster.count_mongods()
    };
    let link_state = match (verb, modifiers) {
        ("cut" | "isolate", []) => LinkState::Dropping,
        ("cut" | "isolate", ["closed"]) => LinkState::Closed,
        ("cut" | "isolate", ["holding"]) => LinkState::Buffering,
        ("mend", []) => LinkState::Healthy,
        ("lose", ["pattern", marks]) if marks.chars().all(|mark| "x.".contains(mark)) => {
            LinkState::Lossy(marks.chars().map(|mark| mark == 'x').collect())
        }
        ("delay", ["by", _, ..]) => LinkState::Delayed(times(&modifiers[1..])?),
        ("duplicate", _) if links.iter().any(carries_requests) => {
            return Err(SyntaxError::Grammar(
                "only links between members duplicate; a client's connection never repeats a request".into(),
            ));
        }
        ("duplicate", ["after", _, ..]) => LinkState::Duplicating(times(&modifiers[1..])?),
        _ => return Err(SyntaxError::Grammar(LINK_STEP_USAGE.into())),
    };
    Ok(Action::SetLinkState(links, link_state))
}

fn parse_member_step(actor: Id, tokens: &[&str], cluster: &Cluster) -> Result<Action<ActorCommand>, SyntaxError> {
    let command = match *tokens {
        ["crash"] => return Ok(Action::Crash(actor)),
        ["restart"] => return Ok(Action::Restart(actor)),
        ["pause"] => return Ok(Action::Pause(actor)),
        ["resume"] => return Ok(Action::Resume(actor)),
        ["clock", rate, ref offset @ ..] => {
            let percent =
                rate.strip_suffix('%').and_then(|rate| rate.parse().ok()).filter(|rate| (1..=1000).contains(rate));
            let ahead = match *offset {
                [] => 0,
                ["ahead", token] => parse_time(token)? as i64,
                ["behind", token] => -(parse_time(token)? as i64),
                _ => {
                    return Err(SyntaxError::Grammar(
                        "after a clock's rate comes `ahead TIME` or `behind TIME`".into(),
                    ));
                }
            };
            return Ok(Action::Clock {
                actor,
                percent: percent
                    .ok_or_else(|| SyntaxError::from_value("a clock's rate", "between 1% and 1000%", rate))?,
                ahead,
            });
        }
        [keyword @ ("reconfig" | "force-reconfig"), ref arguments @ ..] => {
            let (arguments, timeout) = match arguments {
                [arguments @ .., "within", time] => (arguments, parse_time(time)?),
                _ => (arguments, ReconfigCommand::DEFAULT_TIMEOUT),
            };
            let request = parse_reconfig(keyword, arguments, &cluster.settings)?;
            return Ok(Action::Command(actor, ActorCommand::Reconfig(Arc::new(ReconfigCommand { request, timeout }))));
        }
        ["resync"] => require_extension(&cluster.settings, Extension::Resync).map(|()| AdminCommand::Resync)?,
        ["step-up"] => AdminCommand::StepUp,
        ["step-down"] => AdminCommand::StepDown(AdminCommand::DEFAULT_FREEZE_DURATION),
        ["step-down", "for", token] => AdminCommand::StepDown(parse_time(token)?),
        ["sync-from", name] => AdminCommand::SyncFrom(literals::parse_member(name, cluster)?),
        ["freeze", token] => AdminCommand::Freeze(parse_time(token)?),
        ["disk", "flush", flush, "apply", apply] => {
            AdminCommand::SetDiskLatency { flush: parse_time(flush)?, apply: parse_time(apply)? }
        }
        _ => {
            return Err(SyntaxError::Grammar(format!(
                "{:?} is not a step; a member can: {MEMBER_STEP_USAGE}",
                tokens.join(" ")
            )));
        }
    };
    Ok(Action::Command(actor, ActorCommand::Admin(command)))
}

fn format_links(links: Links, cluster: &Cluster) -> String {
    let [from, to] = [links.from, links.to].map(|group| literals::format_group(group, cluster));
    format!("{from} {} {to}", if links.is_bidirectional { "|" } else { ">" })
}

/// Formats `action` as a line of a timed script.
pub fn format_action(action: &Action<ActorCommand>, cluster: &Cluster) -> String {
    let format_durations = |times: &[Micros]| times.iter().map(|&time| DurationLiteral(time)).join(" ");
    let (actor, text) = match *action {
        Action::Heal => return "heal".into(),
        Action::SetLinkState(links, ref link_state) => {
            let links = format_links(links, cluster);
            return match link_state {
                LinkState::Healthy => format!("mend {links}"),
                LinkState::Dropping => format!("cut {links}"),
                LinkState::Buffering => format!("cut {links} holding"),
                LinkState::Closed => format!("cut {links} closed"),
                LinkState::Lossy(losses) => {
                    format!("lose {links} pattern {}", losses.iter().map(|&lost| if lost { 'x' } else { '.' }).join(""))
                }
                LinkState::Delayed(delays) => format!("delay {links} by {}", format_durations(delays)),
                LinkState::Duplicating(delays) => format!("duplicate {links} after {}", format_durations(delays)),
            };
        }
        Action::Crash(actor) => (actor, "crash".into()),
        Action::Restart(actor) => (actor, "restart".into()),
        Action::Pause(actor) => (actor, "pause".into()),
        Action::Resume(actor) => (actor, "resume".into()),
        Action::Clock { actor, percent, ahead: 0 } => (actor, format!("clock {percent}%")),
        Action::Clock { actor, percent, ahead } => (
            actor,
            format!(
                "clock {percent}% {} {}",
                if ahead > 0 { "ahead" } else { "behind" },
                DurationLiteral(ahead.unsigned_abs())
            ),
        ),
        Action::Command(actor, ActorCommand::Operation(ref operation)) => {
            (actor, [format_call(operation.call)].into_iter().chain(format_options(operation, cluster)).join(", "))
        }
        Action::Command(actor, ActorCommand::Reconfig(ref command)) => (
            actor,
            match command.timeout {
                ReconfigCommand::DEFAULT_TIMEOUT => format_reconfig(&command.request),
                timeout => format!("{} within {}", format_reconfig(&command.request), DurationLiteral(timeout)),
            },
        ),
        Action::Command(actor, ActorCommand::Admin(command)) => (
            actor,
            match command {
                AdminCommand::MoveRange(bucket, to) => format!("move {bucket} to {to}"),
                AdminCommand::SyncFrom(source) => format!("sync-from {}", MemberName(source)),
                AdminCommand::StepUp => "step-up".into(),
                AdminCommand::Resync => "resync".into(),
                AdminCommand::StepDown(freeze) => format!("step-down for {}", DurationLiteral(freeze)),
                AdminCommand::Freeze(time) => format!("freeze {}", DurationLiteral(time)),
                AdminCommand::SetDiskLatency { flush, apply } => {
                    format!("disk flush {} apply {}", DurationLiteral(flush), DurationLiteral(apply))
                }
            },
        ),
    };
    format!("{} {text}", cluster.format_actor_name(actor))
}
