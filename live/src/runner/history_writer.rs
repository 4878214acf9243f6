//! Writes the history of a recording. Each entry is written to the file before the run continues.

use super::WorkloadStats;
use super::operator_actions::get_operator_action_kind;
use super::outcome::{AttemptLog, ClassifiedOutcome};
use crate::logs::{START_TIME_FIELD, Timestamp};
use anyhow::{Context, Result};
use itertools::Itertools;
use splitvote_checker::simulation::{Action, LinkState, Micros};
use splitvote_histories::{Invocation, Notation, Outcome, Recorder};
use splitvote_model::script::timed::{format_action, record_fault};
use splitvote_model::simulation::{
    ActorCommand, AdminCommand, ClientCall, Cluster, FaultKind, LostAppendChecker, OperationResult,
};
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::time::Instant;

pub(super) struct HistoryWriter {
    pub recorder: Recorder,
    pub stats: WorkloadStats,
    /// The keys on which a write may have taken effect.
    pub written_keys: BTreeSet<u32>,
    /// Whether operations still count in `stats`.
    pub is_workload_running: bool,
    /// The servers' display names, keyed by address.
    pub names: HashMap<String, String>,
    pub appends: LostAppendChecker,
    /// For each client, `(process number, index of its last operation)`.
    processes: Vec<(u32, usize)>,
    start: Instant,
    /// Extra fields that are written with the first completion.
    header_fields: Vec<(&'static str, Option<String>)>,
    file: (PathBuf, File),
    saved_bytes: usize,
}

impl HistoryWriter {
    /// Creates the history file at `path`. The history's clock starts at this call.
    pub fn create_file(path: &Path, notation: Notation, clients: usize, database: &str) -> Result<HistoryWriter> {
        let file = File::create(path).with_context(|| format!("{}: cannot be written", path.display()))?;
        Ok(HistoryWriter {
            recorder: Recorder::new(notation),
            stats: WorkloadStats::default(),
            written_keys: BTreeSet::new(),
            is_workload_running: true,
            names: HashMap::new(),
            appends: LostAppendChecker::default(),
            processes: (0..clients as u32).map(|process| (process, 0)).collect(),
            start: Instant::now(),
            header_fields: vec![
                (START_TIME_FIELD, Some(Timestamp::now().to_string())),
                ("database", Some(database.into())),
            ],
            file: (path.into(), file),
            saved_bytes: 0,
        })
    }

    pub fn get_elapsed_micros(&self) -> Micros {
        self.start.elapsed().as_micros() as Micros
    }

    pub fn to_instant(&self, time: Micros) -> Instant {
        self.start + Duration::from_micros(time)
    }

    pub fn record_invocation(&mut self, client: usize, call: ClientCall) -> Result<Invocation> {
        let (nanos, process) = (self.get_elapsed_micros() * 1000, self.processes[client].0);
        self.processes[client].1 = self.recorder.history().operations().len();
        let invocation =
            call.with_value(None, |value| self.recorder.invoke(nanos, process, call.get_function_name(), value));
        self.flush_entries().map(|()| invocation)
    }

    pub fn record_completion(
        &mut self,
        client: usize,
        invocation: Invocation,
        call: ClientCall,
        result: &ClassifiedOutcome,
        attempt_log: &AttemptLog,
    ) -> Result<Outcome> {
        let (outcome, error) = result.classify_outcome(attempt_log);
        let answer = if let ClassifiedOutcome::Answered(answer) = result { Some(answer) } else { None };
        let node = attempt_log.host.as_ref().map(|host| self.names.get(host).unwrap_or(host).clone());
        let fields =
            [("node", node.clone()), ("error", error)].into_iter().chain(self.header_fields.drain(..)).collect_vec();
        let fields = fields.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect_vec();
        let nanos = self.get_elapsed_micros() * 1000;
        call.with_value(answer, |value| self.recorder.complete(nanos, invocation, outcome, value, &fields));

        let index = self.processes[client].1;
        self.processes[client].0 += if outcome == Outcome::Info { self.processes.len() as u32 } else { 0 };
        if outcome != Outcome::Fail {
            self.written_keys.extend(call.iter_written_keys());
        }
        match (call, answer, call.get_key()) {
            (ClientCall::Transaction(transaction), Some(_), _) if self.is_workload_running => {
                self.appends.record_appends(transaction, index)
            }
            (_, Some(OperationResult::Lists(lists)), Some(key)) => {
                self.appends.check_final_read(self.recorder.history(), key, &lists[0], index)
            }
            _ => {}
        }
        if self.is_workload_running {
            self.stats.record_operation(call, outcome, node);
        }
        self.flush_entries().map(|()| outcome)
    }

    pub fn record_fault(&mut self, action: &Action<ActorCommand>, cluster: &Cluster) -> Result<()> {
        let nanos = self.get_elapsed_micros() * 1000;
        record_fault(&mut self.recorder, nanos, action, &format_action(action, cluster));
        self.stats.faults.extend(match action {
            Action::SetLinkState(_, link_state) if *link_state != LinkState::Healthy => Some(FaultKind::Partition),
            Action::Crash(_) => Some(FaultKind::Crash),
            Action::Pause(_) => Some(FaultKind::Pause),
            Action::Command(_, ActorCommand::Admin(AdminCommand::MoveRange(..))) => None,
            Action::Command(..) => get_operator_action_kind(action).or(Some(FaultKind::StepDown)),
            _ => None,
        });
        self.flush_entries()
    }

    /// Appends the new entries to the file. After an error, such as a full disk, the file is truncated to whole
    /// entries.
    fn flush_entries(&mut self) -> Result<()> {
        let (text, (path, file)) = (self.recorder.history().text(), &mut self.file);
        let written = file.write_all(&text.as_bytes()[self.saved_bytes..]);
        let written = written.inspect_err(|_| _ = file.set_len(self.saved_bytes as u64));
        written.with_context(|| format!("{}: cannot be written", path.display()))?;
        self.saved_bytes = text.len();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use splitvote_model::operation::{Statement, Transaction};

    #[test]
    fn a_final_read_must_have_every_acknowledged_append() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = HistoryWriter::create_file(file.path(), Notation::Edn, 1, "db").unwrap();
        let append = |key, element| Transaction::new([Statement { key, element: Some(element) }]).unwrap();
        let answer = |list: &[u8]| ClassifiedOutcome::Answered(OperationResult::Lists([list.into()].into()));
        for (transaction, result) in [
            (append(0, 1), answer(&[])),
            (append(0, 2), answer(&[])),
            (append(1, 3), answer(&[])),
            (append(1, 4), ClassifiedOutcome::TimedOut),
            (Transaction::from_read(0), answer(&[1])),
            (Transaction::from_read(1), answer(&[3])),
        ] {
            let call = ClientCall::Transaction(transaction);
            writer.is_workload_running = !call.is_read();
            let invocation = writer.record_invocation(0, call).unwrap();
            writer
                .record_completion(
                    0,
                    invocation,
                    call,
                    &result,
                    &AttemptLog { may_take_effect: true, ..AttemptLog::default() },
                )
                .unwrap();
            assert_eq!(std::fs::read_to_string(file.path()).unwrap(), writer.recorder.history().text());
        }
        let [loss] = &writer.appends.losses[..] else { panic!("{:?}", writer.appends.losses) };
        assert_eq!((&loss.lines[..], loss.count), (&[3, 4, 9, 10][..], 1));
    }
}
