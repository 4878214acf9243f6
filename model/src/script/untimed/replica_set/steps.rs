//! Parses and formats a member's actions.

use crate::config::topology::MemberName;
use crate::replica_set::{Action, Extension, Settings};
use crate::script::SyntaxError;
use crate::script::syntax::reconfig::{format_reconfig, parse_reconfig, require_extension};
use crate::script::syntax::values::parse_number;
use stateright::actor::Id;

const ACTION_USAGE: &str = "stand, ask-vote MEMBER, open-term, write, write-unchanged, read, pull MEMBER [COUNT], flush [one], \
                         apply, report MEMBER [via MEMBER], heartbeat MEMBER, step-down, crash, \
                            reconfig CHANGES, force-reconfig CHANGES, remove-newly-added MEMBER, resync, begin-sync MEMBER, \
                            finish-sync, truncate INDEX";

pub(crate) fn parse_action(id: Id, tokens: &[&str], settings: &Settings) -> Result<Action<()>, SyntaxError> {
    let peer = |token| match MemberName::parse_id(token, settings.topology.kinds().len())? {
        peer if peer == id => Err(SyntaxError::Grammar(format!("{token} cannot send to itself"))),
        peer => Ok(peer),
    };
    Ok(match *tokens {
        ["stand"] => Action::StartElection,
        ["ask-vote", voter] => Action::RequestVote(peer(voter)?),
        ["open-term"] => Action::EndCatchUp,
        ["write"] => Action::Write(()),
        ["write-unchanged"] => Action::WriteUnchanged,
        ["read"] => Action::Read,
        ["pull", source] => Action::Pull { source: peer(source)?, batch_size: None },
        ["pull", source, count] => {
            let batch = parse_number("the entry count", count)?;
            Action::Pull { source: peer(source)?, batch_size: Some(batch) }
        }
        ["flush"] => Action::Flush,
        ["flush", "one"] => Action::FlushNextEntry,
        ["apply"] => Action::Apply,
        ["report", to] => Action::ReportPosition { to: peer(to)?, forward_to: None },
        ["report", primary, "via", to] if primary != to => {
            Action::ReportPosition { to: peer(to)?, forward_to: Some(peer(primary)?) }
        }
        ["heartbeat", to] => Action::Heartbeat(peer(to)?),
        ["step-down"] => Action::StepDown,
        [keyword @ ("reconfig" | "force-reconfig"), ref arguments @ ..] => {
            Action::Reconfig(parse_reconfig(keyword, arguments, settings)?)
        }
        ["remove-newly-added", member] => Action::RemoveNewlyAdded(peer(member)?),
        ["resync"] => require_extension(settings, Extension::Resync).map(|()| Action::Resync)?,
        ["begin-sync", source] => Action::BeginInitialSync(peer(source)?),
        ["finish-sync"] => Action::FinishInitialSync,
        ["truncate", index] => {
            require_extension(settings, Extension::OplogWindow)?;
            Action::RemoveOldEntries(parse_number("the index", index)?)
        }
        _ => {
            return Err(SyntaxError::Grammar(format!(
                "{:?} is not a step; a member can: {ACTION_USAGE}",
                tokens.join(" ")
            )));
        }
    })
}

pub(crate) fn format_action(action: &Action<()>) -> String {
    match *action {
        Action::StartElection => "stand".into(),
        Action::RequestVote(voter) => format!("ask-vote {}", MemberName(voter)),
        Action::EndCatchUp => "open-term".into(),
        Action::Write(()) => "write".into(),
        Action::WriteUnchanged => "write-unchanged".into(),
        Action::Read => "read".into(),
        Action::Pull { source, batch_size: None } => format!("pull {}", MemberName(source)),
        Action::Pull { source, batch_size: Some(count) } => format!("pull {} {count}", MemberName(source)),
        Action::Flush => "flush".into(),
        Action::FlushNextEntry => "flush one".into(),
        Action::Apply => "apply".into(),
        Action::ReportPosition { to, forward_to: None } => format!("report {}", MemberName(to)),
        Action::ReportPosition { to, forward_to: Some(primary) } => {
            format!("report {} via {}", MemberName(primary), MemberName(to))
        }
        Action::Heartbeat(to) => format!("heartbeat {}", MemberName(to)),
        Action::StepDown => "step-down".into(),
        Action::Reconfig(ref request) => format_reconfig(request),
        Action::RemoveNewlyAdded(member) => format!("remove-newly-added {}", MemberName(member)),
        Action::Resync => "resync".into(),
        Action::BeginInitialSync(source) => format!("begin-sync {}", MemberName(source)),
        Action::FinishInitialSync => "finish-sync".into(),
        Action::RemoveOldEntries(index) => format!("truncate {index}"),
        Action::Serve(_) | Action::CancelWaiter(_) | Action::FollowWallClock(_) => {
            unreachable!("only the timing policy decides these")
        }
    }
}
