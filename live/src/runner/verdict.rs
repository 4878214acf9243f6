//! Decides the verdict of a recording, and which anomalies it could not have shown.

use super::recording::RecordingResult;
use crate::logs::{Event, EventKind, Logs};
use splitvote_histories::{AnomalyKind, Model, Report, Verdict};
use splitvote_model::replica_set::{ReadConcern, WriteConcern, WriteMode};
use splitvote_model::simulation::{Cluster, FaultKind, Workload};

/// The number of lists whose lost appends a report shows. The others are only counted.
const MAX_REPORTED_LOSSES: usize = 3;

impl RecordingResult {
    /// Corrects `report`, the analysis of this recording's history on `cluster`, with data that only the recording has.
    /// Lost appends make the verdict invalid. A run that was incomplete or observed nothing makes the verdict unknown.
    pub fn adjust_report(&self, cluster: &Cluster, report: &mut Report) {
        // The analysis cannot tell which reads are linearizable, so `losses` replaces its warnings about lost appends.
        report.warnings.retain(|warning| warning.kind != AnomalyKind::LostWrite);
        report.anomalies.splice(..0, self.losses.iter().take(MAX_REPORTED_LOSSES).cloned());
        if let lost_count @ 1.. = self.losses.iter().map(|loss| loss.count).sum() {
            report.counts.insert(AnomalyKind::LostWrite, lost_count);
            // A lost append does not violate every isolation level, so the report must not name a satisfied level as
            // violated.
            report.consistency = report.consistency.filter(|_| report.verdict == Verdict::Invalid);
            report.verdict = Verdict::Invalid;
        }
        let Some(unknown_reason) = self.find_unknown_reason(cluster, report) else { return };
        report.verdict = Verdict::Unknown;
        for level in report.levels.values_mut().filter(|level| **level == Verdict::Valid) {
            *level = Verdict::Unknown;
        }
        report.notes.push(format!("There is no verdict: {unknown_reason}."));
    }

    /// Returns why this recording does not support the verdict of `report`, if it does not.
    fn find_unknown_reason(&self, cluster: &Cluster, report: &Report) -> Option<String> {
        // Only a linearizable read distinguishes a lost element from one that is not yet replicated.
        let may_be_stale = report.model == Model::Set
            && !report.linearizability
            && cluster.settings.read_concern != ReadConcern::Linearizable
            && report.anomalies.iter().all(|anomaly| anomaly.kind == AnomalyKind::LostWrite);
        Some(match (report.verdict, self.incomplete_reason) {
            (Verdict::Invalid, Some(reason)) if may_be_stale => {
                format!("{reason}, so the elements that appear lost may only be missing from stale reads")
            }
            (Verdict::Invalid, _) => return None,
            (_, Some(reason)) => format!("{reason}, so a lost write could be undetected"),
            _ if self.stats.writers.is_empty() => "no write was acknowledged".into(),
            _ if self.stats.reads > 0 && self.stats.reads_served == 0 => {
                "none of the workload's reads was served; check that a member matches the read preference and its tags"
                    .into()
            }
            _ if self.stats.migrations == Some(0) => "no migration was committed, so sharding was not tested".into(),
            _ => return None,
        })
    }

    /// Describes each condition that an anomaly of `cluster`'s settings needs and that never occurred, and each of
    /// `requested_faults` that was never injected. `logs` has those of each replica set, and is empty
    /// for an existing deployment.
    pub fn list_unexercised_conditions(
        &self,
        cluster: &Cluster,
        requested_faults: &[FaultKind],
        logs: &[Logs],
    ) -> Vec<String> {
        let has_single_writer = self.stats.writers.len() < 2;
        if logs.is_empty() {
            return Vec::from_iter(has_single_writer.then(|| "no fault was injected, and no failover was seen".into()));
        }
        let settings = &cluster.settings;
        let trusts_primary = settings.read_concern != ReadConcern::Linearizable || settings.writes == WriteMode::Plain;
        let conditions = [
            (logs.iter().all(|logs| logs.count_failovers() == 0), "no failover happened"),
            (has_single_writer && cluster.sharding.is_none(), "only one member ever acknowledged a write"),
            (
                settings.write_concern != WriteConcern::Majority
                    && logs.iter().all(|logs| logs.count_events(EventKind::Rollback) == 0),
                "nothing was rolled back",
            ),
            (
                trusts_primary && cluster.workload == Workload::Register && !logs.iter().any(Logs::had_two_primaries),
                "there were never two primaries at once",
            ),
        ];
        let is_missing = |kind: &&FaultKind| {
            !self.stats.faults.contains(kind) || !logs.iter().any(|logs| logs.shows_effect_of(**kind))
        };
        let missing_faults = requested_faults.iter().filter(is_missing);
        let descriptions = conditions.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into());
        descriptions.chain(missing_faults.map(|kind| format!("no {kind} was injected"))).collect()
    }
}

impl Logs {
    /// Returns whether some member performed the operator action `kind`, which a server may reject. It is true for any
    /// other kind of fault.
    pub(crate) fn shows_effect_of(&self, kind: FaultKind) -> bool {
        match kind {
            FaultKind::Reconfig => self.count_events(EventKind::Reconfig) > 0,
            FaultKind::ForceReconfig => self.count_events(EventKind::ForcedReconfig) > 0,
            // Every member but the first begins with an initial sync, but only a resync follows a restart.
            FaultKind::Resync => self.events.iter().enumerate().any(|(index, event)| {
                let is_restart = |earlier: &Event| earlier.kind == EventKind::Restart && earlier.member == event.member;
                event.kind == EventKind::InitialSyncDone && self.events[..index].iter().any(is_restart)
            }),
            _ => true,
        }
    }
}
