//! Converts one member's log records into state changes and events.

use super::parse::LogRecord;
use super::{Event, EventKind, LogLocation, Logs, Member, MemberLog, PRIMARY};

const DOWN: &str = "down";

/// The maximum number of records between a step-down and the completion of the command that caused it.
const MAX_RECORDS_BEFORE_COMPLETION: usize = 16;

/// Returns whether `later_records` show that the pending `replSetStepDown` succeeded.
fn has_step_down_completed(later_records: &[(LogLocation, LogRecord)]) -> bool {
    let records = later_records.iter().take(MAX_RECORDS_BEFORE_COMPLETION).map(|(_, record)| record);
    let mut records =
        records.take_while(|record| !matches!(record, LogRecord::WonElection(_) | LogRecord::StepDownRequested { .. }));
    records.any(|record| *record == LogRecord::StepDownCompleted)
}

impl Logs {
    /// Adds the states and events in `member_log`, for the member `name`.
    pub(super) fn add_member(&mut self, name: &str, member_log: &MemberLog) {
        let mut member = Member { name: name.into(), host: None, states: Vec::new() };
        let (mut state, mut term, mut step_down_reason, mut common_term) = ("", 0, None, None);
        let (mut requesting_threads, mut had_data) = (Vec::new(), false);
        for (index, (location, record)) in member_log.iter().enumerate() {
            let mut emit_event = |kind, term, description: String| {
                let (member, text) = (name.to_owned(), format!("{name} {description}"));
                self.events.push(Event { kind, member, term, text, location: location.clone() });
            };
            match *record {
                LogRecord::Started => {
                    if !state.is_empty() {
                        emit_event(EventKind::Restart, term, "starts again".into());
                    }
                    state = "startup";
                }
                LogRecord::Ended if !["", DOWN].contains(&state) => {
                    emit_event(EventKind::Stop, term, format!("stops as {state}"));
                    state = DOWN;
                }
                LogRecord::Host(ref host) => member.host = Some(host.clone()),
                LogRecord::Term(new) | LogRecord::StartedElection { term: new, .. } if state != PRIMARY => term = new,
                LogRecord::SteppingDown(reason) => step_down_reason = step_down_reason.or(Some(reason)),
                LogRecord::StepDownRequested { ref thread } => requesting_threads.push(thread),
                LogRecord::State { name: ref new, ref thread } => {
                    if let (PRIMARY, false) = (state, new == PRIMARY) {
                        // The server does not log a rejected `replSetStepDown`. A successful one changes the member's
                        // state on the command's own thread.
                        let is_commanded =
                            requesting_threads.contains(&thread) || has_step_down_completed(&member_log[index..]);
                        let reason = step_down_reason
                            .take()
                            .or(is_commanded.then_some("it got replSetStepDown"))
                            .map(|reason| format!(": {reason}"))
                            .unwrap_or_default();
                        emit_event(EventKind::StepDown, term, format!("steps down from term {term}{reason}"));
                    }
                    state = new;
                }
                LogRecord::WonElection(won_term) => {
                    (state, term, step_down_reason) = (PRIMARY, won_term, None);
                    requesting_threads.clear();
                    emit_event(EventKind::Election, term, format!("becomes primary of term {term}"));
                }
                LogRecord::InitialSyncStarted => {
                    let cause = if std::mem::take(&mut had_data) { ", having lost the data that it had" } else { "" };
                    emit_event(EventKind::InitialSync, term, format!("begins an initial sync{cause}"));
                }
                LogRecord::InitialSyncCompleted => {
                    emit_event(EventKind::InitialSyncDone, term, "completes its initial sync".into())
                }
                LogRecord::CommonPoint(point_term) => common_term = Some(point_term),
                LogRecord::RolledBack(entries) => {
                    let count =
                        entries.map(|count| format!(" {count} {}", if count == 1 { "entry" } else { "entries" }));
                    let end = common_term.take().map(|point_term| format!(" to a common point in term {point_term}"));
                    let description = format!("rolls back{}{}", count.unwrap_or_default(), end.unwrap_or_default());
                    emit_event(EventKind::Rollback, term, description);
                }
                _ => {}
            }
            had_data |= matches!(*record, LogRecord::State { .. }) && [PRIMARY, "secondary"].contains(&state);
            if !state.is_empty() && member.states.last().is_none_or(|last| (&*last.1, last.2) != (state, term)) {
                member.states.push((location.at, state.into(), term));
            }
        }
        self.members.push(member);
    }
}
