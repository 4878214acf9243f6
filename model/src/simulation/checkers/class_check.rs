//! Checks a run for one class of client-visible anomaly, ignoring any other violation.

use super::anomalies::find_missing_element;
use crate::simulation::{AnomalyClass, Observer};
use splitvote_checker::simulation::Failure;
use splitvote_histories::{Anomaly, AnomalyKind, Evidence, History, Model, Outcome, Report};
use std::collections::BTreeSet;

impl Observer {
    /// Searches these reclassified `anomalies` for one of `class`, and moves it to the front. A set is checked only
    /// after its final read.
    pub(crate) fn find_anomaly_of_class(&self, class: AnomalyClass, anomalies: &mut [Anomaly]) -> Option<Failure> {
        let mut explain = |kind| move_to_front(anomalies, kind).then(|| anomalies[0].explanation.clone());
        let explanation = match class {
            // A read that misses a lost write is stale too.
            AnomalyClass::StaleRead => explain(AnomalyKind::StaleRead).or_else(|| explain(AnomalyKind::LostWrite)),
            _ if !self.has_final_reads => None,
            AnomalyClass::LostWrite => explain(AnomalyKind::LostWrite),
            AnomalyClass::DirtyRead => self.find_dirty_read(),
        };
        Some(Failure { property: class.get_property_name(), explanation: explanation? })
    }
}

/// Moves the first of `anomalies` that is of `kind` to the front, and returns whether there is one.
pub(crate) fn move_to_front(anomalies: &mut [Anomaly], kind: AnomalyKind) -> bool {
    let index = anomalies.iter().position(|anomaly| anomaly.kind == kind);
    index.map(|index| anomalies[..=index].rotate_right(1)).is_some()
}

/// Returns the name of each kind of anomaly in `report`, whose `history` ends with its final reads. A set's element
/// that was lost without having been acknowledged is only a dirty read.
pub fn collect_anomaly_kinds(history: &History, report: &Report) -> BTreeSet<String> {
    let is_set = report.model == Model::Set;
    let found = report.anomalies.iter().chain(&report.warnings);
    let found =
        found.filter(|anomaly| !is_set || anomaly.kind != AnomalyKind::LostWrite || is_lost_acknowledged_add(anomaly));
    let dirty =
        (is_set && find_missing_element(history, |_| true).is_some()).then(|| AnomalyClass::DirtyRead.to_string());
    found.map(|anomaly| anomaly.kind.to_string()).chain(dirty).collect()
}

fn is_lost_acknowledged_add(anomaly: &Anomaly) -> bool {
    let is_acknowledged = |operation: &Evidence| operation.f == "add" && operation.outcome == Outcome::Ok;
    anomaly.kind == AnomalyKind::LostWrite && anomaly.operations.iter().any(is_acknowledged)
}
