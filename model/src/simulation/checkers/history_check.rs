//! Runs the history checker on a run's history, and names the violated property.

use super::class_check::move_to_front;
use crate::replica_set::ReadConcern;
use crate::simulation::{Cluster, NO_DIRTY_READ, Observer, Workload};
use splitvote_checker::simulation::{Failure, RunError};
use splitvote_checker::{StopReason, cap_to_address_space};
use splitvote_histories::{
    self as histories, Anomaly, AnomalyKind, Consistency, History, Limits, Model, Report, Verdict,
};
use std::time::{Duration, Instant};

/// The properties that an invalid history can violate. The last covers all remaining anomalies.
pub const HISTORY_PROPERTIES: [&str; 5] =
    ["acknowledged-write-survives", "no-stale-read", "scatter-read-exactly-once", "causal", "linearizable"];

/// The analyser's timeout, as `[base, per_operation]`.
const ANALYSIS_TIMEOUT: [Duration; 2] = [Duration::from_secs(20), Duration::from_micros(100)];

impl Cluster {
    /// Returns the analyser's settings for a history of this cluster's workload.
    pub fn get_analysis_settings(&self) -> histories::Settings {
        let (model, independent, consistency) = match self.workload {
            Workload::Register => (Model::Register, Some(true), None),
            Workload::Set => (Model::Set, Some(false), None),
            Workload::Causal => (Model::Register, Some(true), Some(Consistency::Causal)),
            Workload::ListAppend => (Model::ListAppend, None, Some(self.isolation_level)),
        };
        histories::Settings { model: Some(model), independent, consistency, ..histories::Settings::default() }
    }
}

impl Observer {
    /// Runs the analyser on `history`. Returns its report, and the reason for the stop if it reached its deadline.
    pub(super) fn analyze_history(&self, history: &History) -> (Report, StopReason) {
        let timeout = ANALYSIS_TIMEOUT[0] + ANALYSIS_TIMEOUT[1] * history.operations().len() as u32;
        let (own_deadline, run_deadline) = (Instant::now() + timeout, self.limits.deadline);
        let limits = Limits {
            deadline: run_deadline.into_iter().chain([own_deadline]).min(),
            memory_bytes: cap_to_address_space(self.limits.memory_bytes),
            ..self.limits.clone()
        };
        let settings = histories::Settings { limits, ..self.cluster.get_analysis_settings() };
        let timeout_reason = match run_deadline {
            Some(deadline) if deadline <= own_deadline => StopReason::TimeLimit,
            _ => StopReason::Unsupported("a history whose check exceeds the time limit"),
        };
        (histories::analyze(history, &settings).expect("the workload fits its model"), timeout_reason)
    }

    /// Checks the history so far with the analyser.
    pub fn check_history(&mut self) -> Result<(), RunError> {
        if self.segments.is_some() {
            return Ok(self.check_open_segments()?);
        }
        let (mut report, timeout_reason) = self.analyze_history(self.recorder.history());
        let is_register = self.cluster.workload != Workload::Set;
        // A scatter read is not a snapshot, but it must return every element that existed before it started.
        let checks_every_read = self.cluster.sharding.is_some()
            && !is_register
            && self.cluster.settings.read_concern == ReadConcern::Linearizable;
        if checks_every_read && !report.warnings.is_empty() {
            report
                .warnings
                .iter_mut()
                .for_each(|warning| warning.explanation += " On its own, `analyze` only warns of that.");
            report.anomalies.append(&mut report.warnings);
            report.verdict = Verdict::Invalid;
        }
        let mut anomalies = match self.cluster.workload {
            Workload::ListAppend => self.lost_appends.losses.iter().chain(&report.anomalies).cloned().collect(),
            _ => self.reclassify_anomalies(&report.anomalies, checks_every_read || self.has_final_reads),
        };
        let failure = match self.cluster.only_anomaly {
            Some(class) => self.find_anomaly_of_class(class, &mut anomalies),
            None if report.verdict == Verdict::Invalid || !self.lost_appends.losses.is_empty() => {
                self.find_violation(&mut anomalies)
            }
            None => None,
        };
        let undecided = report.undecided.first().map(|undecided| undecided.reason);
        self.report = Some(report);
        if let Some(failure) = failure {
            self.anomalies = if failure.property == NO_DIRTY_READ { Vec::new() } else { anomalies };
            return Err(failure.into());
        }
        undecided.map_or(Ok(()), |reason| {
            Err(RunError::Stopped(match reason {
                histories::StopReason::TimeLimit => timeout_reason,
                histories::StopReason::MemoryLimit => StopReason::MemoryLimit,
                histories::StopReason::Interrupted => StopReason::Interrupted,
            }))
        })
    }

    /// Returns the property that an invalid history with these reclassified `anomalies` violates, and moves the anomaly
    /// that shows it to the front. Returns `None` if a set had only stale reads, which the set workload allows.
    fn find_violation(&self, anomalies: &mut [Anomaly]) -> Option<Failure> {
        if self.cluster.workload != Workload::ListAppend && !move_to_front(anomalies, AnomalyKind::LostWrite) {
            move_to_front(anomalies, AnomalyKind::StaleRead);
        }
        let Some(anomaly) = anomalies.first() else {
            return self.find_dirty_read().map(|explanation| Failure { property: NO_DIRTY_READ, explanation });
        };
        let [survives, fresh, once, causal, linearizable] = HISTORY_PROPERTIES;
        let property = match (self.cluster.workload, anomaly.kind) {
            (Workload::Causal, _) => causal,
            (Workload::ListAppend, _) if self.lost_appends.losses.is_empty() => self.cluster.isolation_level.into(),
            (_, AnomalyKind::LostWrite) => survives,
            (Workload::Register, AnomalyKind::StaleRead) => fresh,
            (Workload::Set, _) if self.cluster.sharding.is_some() => once,
            _ => linearizable,
        };
        Some(Failure { property, explanation: anomaly.explanation.clone() })
    }
}
