//! Describes what a replica set's handlers did, in MongoDB's terms.

use super::ReplicaSetScriptModel;
use crate::config::topology::{MemberKind, MemberName};
use crate::replica_set::properties::Member;
use crate::replica_set::{
    Action, ConfigSnapshot, Feature, InitialSyncReply, Message, ObserverEvent, OpTime, Protocol, PullResult,
    ReadConcern, ReconfigRequest, RequestKind, Role, Settings, VoteRejection,
};
use crate::script::syntax::reconfig::describe_reconfig;
use crate::script::untimed::actor_steps::Transition;
use crate::script::untimed::step_description::StepDescription;
use splitvote_checker::actors::Input;
use stateright::actor::{Envelope, Id};

impl Transition<'_, ReplicaSetScriptModel<'_>> {
    pub fn describe(&self, description: &mut StepDescription) {
        let mut verbs = Vec::new();
        match self.input {
            Input::Timeout(action) => verbs.push(self.describe_action(action)),
            Input::Message(_, message) => {
                verbs.extend(self.describe_term_change());
                verbs.extend(self.describe_received_message(message));
            }
            _ => verbs.extend(self.describe_crash()),
        }
        verbs.extend(self.describe_config_change());
        if !self.after.is_primary() && self.after.commit_point > self.before.commit_point {
            verbs.push(format!("learns that {} is committed", self.after.commit_point));
        }
        let events =
            self.events.iter().filter_map(|event| if let Message::Event(event) = event { Some(event) } else { None });
        verbs.extend(events.filter_map(|event| self.describe_event(event)));
        verbs.iter().for_each(|verb| description.add_clause(MemberName(self.id), verb));
    }

    fn describe_config_change(&self) -> Vec<String> {
        let (before, after) = (self.before, self.after);
        let Some(config) = ConfigSnapshot::from_dynamic_config(after.config, self.model.0) else { return Vec::new() };
        let is_forced_out = before.is_primary() && !after.is_primary() && before.term == after.term;
        match self.input {
            Input::Message(sender, Message::Heartbeat { config: Some(reported), .. })
                if before.config == after.config =>
            {
                let is_counted =
                    after.is_primary() && after.config_acks.contains(*sender) && **reported == after.config;
                Vec::from_iter(is_counted.then(|| format!("records that it has {}", after.config.id)))
            }
            _ if before.config == after.config || config.version == 0 => Vec::new(),
            Input::Timeout(Action::EndCatchUp) => vec![format!("rewrites its config as {config}")],
            Input::Timeout(_) if is_forced_out => vec![format!("installs {config}"), "steps down".into()],
            _ => vec![format!("installs {config}")],
        }
    }

    fn describe_action(&self, action: &Action<()>) -> String {
        let (after, last) = (self.after, self.after.oplog.get_last_optime());
        match *action {
            Action::StartElection => format!("calls an election in {}", after.term),
            Action::RequestVote(voter) => format!("asks {} for its vote", MemberName(voter)),
            Action::EndCatchUp => format!("writes its term's first no-op as {last}"),
            Action::Write(()) => format!("takes a write as {last}"),
            Action::WriteUnchanged => "takes a write that changes nothing".into(),
            Action::Read => format!("takes {} read", self.format_read_concern()),
            Action::Pull { source, .. } => format!("pulls from {}", MemberName(source)),
            Action::Flush => "journals its oplog".into(),
            Action::FlushNextEntry => format!("journals {}", self.get_optime(after.journaled)),
            Action::Apply => format!("applies {}", self.get_optime(after.applied)),
            Action::ReportPosition { to, .. } => {
                let (journaled, state) = match after.journaled {
                    0 => (last, "not journaled"),
                    index if index < last.index => (self.get_optime(index), "journaled, and later ones written"),
                    _ => (last, "journaled"),
                };
                format!("(in {}) reports {journaled}, {state}, to {}", after.term, MemberName(to))
            }
            Action::Heartbeat(peer) => format!("sends {} a heartbeat", MemberName(peer)),
            Action::StepDown if self.before.is_primary() => "steps down".into(),
            Action::StepDown => "gives up its election".into(),
            Action::Reconfig(ref request) => format!("accepts {}", describe_reconfig(request)),
            Action::RemoveNewlyAdded(member) => format!("removes the newlyAdded mark of {}", MemberName(member)),
            Action::Resync => {
                "restarts with an empty data directory, so it has no entries, no vote and no config".into()
            }
            Action::BeginInitialSync(source) => format!("begins an initial sync from {}", MemberName(source)),
            Action::FinishInitialSync => "ends its clone".into(),
            Action::RemoveOldEntries(index) => format!("removes its oplog entries before entry {index}"),
            Action::Serve(_) | Action::CancelWaiter(_) | Action::FollowWallClock(_) => {
                unreachable!("only the timing policy decides these")
            }
        }
    }

    fn describe_crash(&self) -> Vec<String> {
        let mut verbs = vec!["crashes".to_owned()];
        if self.after.oplog.get_last_optime() != self.before.oplog.get_last_optime() {
            verbs.push(format!(
                "loses the unjournaled {}",
                format_entry_range(self.before, self.after.oplog.get_last_optime().index)
            ));
        }
        if self.after.last_vote < self.before.last_vote {
            verbs.push(format!("forgets its vote in {}", self.before.last_vote));
        }
        verbs.push(format!("restarts in {}", self.after.term));
        verbs
    }

    fn describe_term_change(&self) -> Vec<String> {
        let is_vote = matches!(self.sent, Some(Envelope { msg: Message::Vote { rejection: None, .. }, .. }));
        let learnt = (self.after.term > self.before.term && !is_vote).then(|| format!("learns of {}", self.after.term));
        let stepped_down = (self.before.is_primary() && !self.after.is_primary()).then(|| "steps down".into());
        learnt.into_iter().chain(stepped_down).collect()
    }

    fn describe_received_message(&self, message: &Message<()>) -> Option<String> {
        let (before, after) = (self.before, self.after);
        Some(match (message, self.sent.map(|envelope| (envelope.dst, &envelope.msg))) {
            (_, Some((_, Message::Vote { term, rejection: refusal }))) => match refusal {
                None => format!("votes for it in {term}"),
                Some(VoteRejection::OlderTerm) => format!("refuses, being in {term}"),
                Some(VoteRejection::OlderOplog) if !after.has_data() => "refuses, knowing a newer commit point".into(),
                Some(VoteRejection::OlderConfig) => "refuses, having a newer config".into(),
                Some(VoteRejection::OlderOplog) => "refuses, having a newer last entry".into(),
                Some(VoteRejection::AlreadyVoted) => "refuses, having voted in this term".into(),
            },
            (Message::RequestVote { .. }, None) => "has no vote".into(),
            (Message::PullEntries { .. }, None) => "has nothing newer".into(),
            (Message::InitialSyncRequest { .. }, None) => "has no data to serve".into(),
            (Message::InitialSyncReply(_, reply), _) => match **reply {
                InitialSyncReply::Begin { begin, .. } if before != after => {
                    format!("records {begin} as its begin point")
                }
                _ => return None,
            },
            (Message::PullReply(reply), _)
                if after.oplog.get_last_optime().index > before.oplog.get_last_optime().index =>
            {
                let entries = format_entry_range(after, before.oplog.get_last_optime().index);
                match reply.term < before.term {
                    true => format!("takes {entries}, although it is in {}", before.term),
                    false => format!("takes {entries}"),
                }
            }
            (Message::PullReply(reply), _) if before == after => match &reply.result {
                PullResult::Entries { entries, .. } if entries.is_empty() => "finds nothing new".into(),
                PullResult::TooStale if !self.events.is_empty() => return None,
                _ => "drops the reply".into(),
            },
            (Message::UpdatePosition(_), Some((onward, _))) => format!("forwards that to {}", MemberName(onward)),
            (Message::UpdatePosition(report), None) if report.term > after.term => format!("ignores {}", report.term),
            _ => return None,
        })
    }

    fn describe_event(&self, event: &ObserverEvent) -> Option<String> {
        Some(match event {
            ObserverEvent::Elected(term) => format!("becomes primary of {term}"),
            ObserverEvent::Committed(_, branch) => format!("commits {}", branch.get_last_optime()),
            ObserverEvent::RolledBack(first) => {
                format!("rolls back {}", format_entry_range(self.before, first.index - 1))
            }
            ObserverEvent::InitialSyncCompleted(stop) => format!("completes its initial sync at {stop}"),
            ObserverEvent::InitialSyncFailed => {
                "must begin again, as its source's oplog or rollback id has changed".into()
            }
            ObserverEvent::TooStale => "is too stale, as that member no longer has its last entry".into(),
            ObserverEvent::Reconfigured { .. } | ObserverEvent::OldEntriesRemoved(_) => return None,
            ObserverEvent::FatalAssertion
                if self.before.oplog.get_oldest_version_index() > self.before.commit_point.index =>
            {
                "stops on an assertion rather than roll back past the oldest version of its data".into()
            }
            ObserverEvent::FatalAssertion => "stops on an assertion rather than roll back past its commit point".into(),
            ObserverEvent::SnapshotRead(waiter, snapshot) => {
                let snapshot = if snapshot.get_last_optime().index == 0 {
                    "no entries".into()
                } else {
                    format!("up to {}", snapshot.get_last_optime())
                };
                match self.after.oplog.get_last_optime() == self.before.oplog.get_last_optime() {
                    true if waiter.optime > self.after.oplog.get_last_optime() => {
                        format!("sees {snapshot}, then waits for {}", waiter.optime)
                    }
                    true => format!("sees {snapshot}"),
                    false => format!("sees {snapshot}, then waits for a no-op, {}", waiter.optime),
                }
            }
            ObserverEvent::Responded(waiter) => match waiter.request {
                RequestKind::Write => format!("acknowledges the write of {}", waiter.optime),
                RequestKind::UnchangedWrite => "acknowledges the write that changed nothing".into(),
                RequestKind::Read => "answers the read".into(),
            },
            ObserverEvent::Interrupted if !self.before.waiters.is_empty() => "fails its waiting clients".into(),
            ObserverEvent::Interrupted | ObserverEvent::ChainedPull | ObserverEvent::CaughtUp => return None,
        })
    }

    fn get_optime(&self, index: u32) -> OpTime {
        self.after.oplog.get_optime(index).unwrap_or_default()
    }

    fn format_read_concern(&self) -> String {
        let concern = self.model.0.read_concern;
        format!("{} {concern}", if concern == ReadConcern::Available { "an" } else { "a" })
    }
}

/// Formats the range of `member`'s entries after the first `kept`.
fn format_entry_range(member: &Member, kept: u32) -> String {
    match member.oplog.get_last_optime() {
        last if last.index == kept + 1 => last.to_string(),
        last => format!("entries {}-{}", kept + 1, last.index),
    }
}

/// Describes the message in `envelope` as a noun phrase.
pub(crate) fn describe_message(envelope: &Envelope<Message<()>>) -> String {
    let kind = match envelope.msg {
        Message::RequestVote { .. } => "RequestVote",
        Message::Vote { rejection: None, .. } => "vote",
        Message::Vote { .. } => "refusal",
        Message::PullEntries { .. } => "PullEntries",
        Message::PullReply(_) => "PullEntries reply",
        Message::UpdatePosition(_) => "UpdatePosition",
        Message::Heartbeat { .. } => "heartbeat",
        Message::InitialSyncRequest { .. } => "initial sync request",
        Message::InitialSyncReply(..) => "initial sync reply",
        Message::Event(_) => "note",
    };
    format!("{kind} from {}", MemberName(envelope.src))
}

/// Explains why `action` had no effect on member `id`.
pub(crate) fn explain_disabled_action(settings: &Settings, id: Id, member: &Member, action: &Action<()>) -> String {
    let (kind, internal_request) = (member.config.members.get_kind(id), ReconfigRequest::default());
    let request = match action {
        Action::Reconfig(request) => Some(request),
        Action::RemoveNewlyAdded(_) => Some(&internal_request),
        _ => None,
    };
    if let Some(error) = request.and_then(|request| member.build_next_config(settings, id, request).err()) {
        return format!("{} rejects it with {}", MemberName(id), error.format_with_code());
    }
    let reason = match (action, &member.role) {
        (Action::RemoveNewlyAdded(_), _) => "has no such mark to remove, or has the maximum number of voters",
        _ if member.config.id.version == 0 => "has no config",
        _ if kind == MemberKind::Removed => "is not in its config",
        _ if kind == MemberKind::Arbiter => "is an arbiter",
        (Action::BeginInitialSync(_) | Action::FinishInitialSync, _) if member.has_data() => "has data",
        (Action::FinishInitialSync, _) => "has not begun an initial sync",
        _ if !member.has_data() => "is in initial sync",
        (Action::RemoveOldEntries(_), _) => {
            "can only keep the entries from one that it knows to be committed, and has journaled"
        }
        (Action::StartElection, _) if kind != MemberKind::Electable => "has priority 0",
        (Action::Flush | Action::FlushNextEntry, _) => "has nothing to journal",
        (Action::Apply, _) => "has nothing to apply",
        (Action::Read | Action::WriteUnchanged, _) if !settings.has_feature(Feature::Clients) => "has no clients",
        (Action::WriteUnchanged, _) if member.is_writable() => {
            "takes such writes only with `writes plain` and a write concern"
        }
        (Action::RequestVote(_), Role::Candidate { .. }) => "already has that vote",
        (Action::ReportPosition { .. }, _) if member.oplog.get_last_optime().index == 0 => "has no entries",
        (Action::ReportPosition { .. }, _) if !member.is_primary() && settings.protocol == Protocol::Raft => {
            "reports only to the primary that supplied its entries in this term"
        }
        (_, Role::Secondary) => "is a secondary",
        (_, Role::Candidate { .. }) => "is a candidate",
        (_, Role::Primary { .. }) if member.is_writable() => "is a primary that has opened its term",
        (_, Role::Primary { .. }) => "is a primary that has not opened its term",
    };
    format!("{} {reason}", MemberName(id))
}
