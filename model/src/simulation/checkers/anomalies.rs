//! Checks the analyser's anomalies against the oplog.
//!
//! The analyser sees only the history, so it reports a write as lost whenever no later read returns it. A simulation
//! also has the committed oplog, which distinguishes three cases:
//!
//! | The write is | The anomaly is |
//! |---|---|
//! | acknowledged, and the committed oplog advanced past it on another branch | a lost write |
//! | unacknowledged, read, and then superseded by a commit on another branch | a dirty read |
//! | still in the oplog | a stale read |

use crate::simulation::{Observer, Workload};
use itertools::Itertools;
use splitvote_histories::{Anomaly, AnomalyKind, History, Operation, Outcome, Value};

/// The maximum number of elements that one explanation lists.
const MAX_LISTED_ELEMENTS: usize = 6;

/// An element that `read` returned, and that `last_read` of the same set lacks.
pub(crate) struct MissingElement<'h> {
    pub element: Value,
    pub read: &'h Operation,
    pub last_read: &'h Operation,
}

impl Observer {
    /// Returns `anomalies`, reclassified so that a lost write is reported only if the oplog lost that write. A set's
    /// dirty reads are omitted, and so are its stale reads unless `is_last_read_linearizable`.
    pub(crate) fn reclassify_anomalies(&self, anomalies: &[Anomaly], is_last_read_linearizable: bool) -> Vec<Anomaly> {
        if anomalies.is_empty() {
            return Vec::new();
        }
        let (history, lost_writes) = (self.recorder.history(), self.list_lost_writes());
        if self.cluster.workload != Workload::Set {
            return anomalies
                .iter()
                .map(|anomaly| reclassify_register_anomaly(history, anomaly, &lost_writes))
                .collect();
        }
        let (missing, others): (Vec<_>, Vec<_>) =
            anomalies.iter().partition(|anomaly| anomaly.kind == AnomalyKind::LostWrite);
        let positions = missing.iter().flat_map(|anomaly| anomaly.adds.iter().copied()).sorted_unstable();
        let (lost_adds, retained_adds): (Vec<_>, Vec<_>) = positions
            .map(|position| get_operation(history, position))
            .partition(|add| contains_operation(&lost_writes, add));
        let lost = describe_missing_adds(history, AnomalyKind::LostWrite, &lost_adds, "lost after being acknowledged");
        let stale = (is_last_read_linearizable && !missing.is_empty()).then(|| {
            let predicate = "acknowledged and not rolled back, yet missing from a later linearizable read";
            describe_missing_adds(history, AnomalyKind::StaleRead, &retained_adds, predicate)
                .or_else(|| self.find_stale_unacknowledged_element())
        });
        lost.into_iter().chain(stale.flatten()).chain(others.into_iter().cloned()).collect()
    }

    /// Explains a read of an element that was rolled back and that the last read lacks, if there is one.
    pub(crate) fn find_dirty_read(&self) -> Option<String> {
        let (history, lost_elements) = (self.recorder.history(), self.list_lost_elements());
        if lost_elements.is_empty() {
            return None;
        }
        let MissingElement { element, read, .. } =
            find_missing_element(history, |missing| lost_elements.contains(&missing.element))?;
        let read = history.evidence(read, &element);
        let last_read = if self.has_final_reads { "final linearizable read" } else { "last read" };
        Some(format!(
            "At {:.4} s a read on {} returned the element {}. It was rolled back: the {last_read} lacks it.",
            read.completed_seconds?, read.node?, read.value
        ))
    }

    fn find_stale_unacknowledged_element(&self) -> Option<Anomaly> {
        let (history, lost_elements) = (self.recorder.history(), self.list_lost_elements());
        let MissingElement { element, read, last_read } = find_missing_element(history, |missing| {
            missing.read.completed() < Some(missing.last_read.invoked()) && !lost_elements.contains(&missing.element)
        })?;
        let read = history.evidence(read, &element);
        let explanation = format!(
            "1 element was read and not rolled back, yet missing from a later linearizable read: {}.",
            read.value
        );
        Some(Anomaly::new(AnomalyKind::StaleRead, explanation, vec![read, history.build_evidence(last_read)]))
    }

    fn list_lost_elements(&self) -> foldhash::HashSet<Value> {
        self.write_log.list_lost_keys(&self.invariant_checkers).into_iter().map(|key| Value::Int(key.into())).collect()
    }
}

/// Finds the first read with an element that the set's last read lacks and that passes `filter`.
pub(crate) fn find_missing_element<'h>(
    history: &'h History,
    filter: impl Fn(&MissingElement) -> bool,
) -> Option<MissingElement<'h>> {
    let mut reads = list_set_reads(history);
    let (last_read, last_output) = reads.next_back()?;
    let last_elements: foldhash::HashSet<&Value> = last_output.as_items()?.iter().collect();
    reads.find_map(|(read, output)| {
        let elements = output.as_items()?.iter().filter(|element| !last_elements.contains(element)).sorted();
        elements.map(|element| MissingElement { element: element.clone(), read, last_read }).find(&filter)
    })
}

/// Returns the successful reads of a set with their outputs, in order of invocation.
fn list_set_reads(history: &History) -> impl DoubleEndedIterator<Item = (&Operation, Value)> {
    let successes = history.operations().iter().filter(|operation| operation.outcome() == Outcome::Ok);
    successes.filter_map(|operation| {
        Some((operation, history.output(operation).ok().filter(|value| value.as_items().is_some())?))
    })
}

/// Returns one anomaly for all of `adds`, which the last read lacks. `predicate` is the text that follows a phrase such
/// as "3 elements were".
fn describe_missing_adds(
    history: &History,
    kind: AnomalyKind,
    adds: &[&Operation],
    predicate: &str,
) -> Option<Anomaly> {
    let (count, first_and_last) = (adds.len(), [*adds.first()?, *adds.last()?]);
    let (last_read, _) = list_set_reads(history).next_back()?;
    let subject = if count == 1 { "1 element was".into() } else { format!("{count} elements were") };
    let listed = adds.iter().take(MAX_LISTED_ELEMENTS).map(|add| history.build_evidence(add).value).join(", ");
    let rest =
        if count > MAX_LISTED_ELEMENTS { format!(" and {} more", count - MAX_LISTED_ELEMENTS) } else { String::new() };
    let operations = first_and_last.into_iter().chain([last_read]).unique_by(|operation| operation.invoked());
    let evidence = operations.map(|operation| history.build_evidence(operation)).collect();
    let anomaly = Anomaly::new(kind, format!("{subject} {predicate}: {listed}{rest}."), evidence);
    Some(Anomaly { count, adds: adds.iter().map(|add| add.invoked()).collect(), ..anomaly })
}

/// Reclassifies a register's lost write or stale read, whose last operation saw an old value. `anomaly` is a lost
/// write only if `lost_writes` has one of the writes that replaced the old value.
fn reclassify_register_anomaly(history: &History, anomaly: &Anomaly, lost_writes: &[&Operation]) -> Anomaly {
    if !matches!(anomaly.kind, AnomalyKind::LostWrite | AnomalyKind::StaleRead) {
        return anomaly.clone();
    }
    let successes = anomaly.operations.iter().filter(|evidence| evidence.outcome == Outcome::Ok);
    let old_value = successes.clone().next_back().filter(|evidence| evidence.f != "write").and_then(|evidence| {
        get_register_values(history, get_operation(history, evidence.offset)).map(|[observed, _]| observed)
    });
    let has_lost_write = successes.map(|evidence| get_operation(history, evidence.offset)).any(|operation| {
        contains_operation(lost_writes, operation)
            && get_register_values(history, operation).map(|[_, written]| written) != old_value
    });
    Anomaly { kind: if has_lost_write { AnomalyKind::LostWrite } else { AnomalyKind::StaleRead }, ..anomaly.clone() }
}

/// Returns `[old, new]` for a compare-and-set, and `[value, value]` for a read or a write.
fn get_register_values(history: &History, operation: &Operation) -> Option<[Value; 2]> {
    let value = history.output(operation).ok()?.as_items()?.get(1)?.clone();
    Some(match value.as_items() {
        Some([old, new]) => [old.clone(), new.clone()],
        _ => [value.clone(), value],
    })
}

/// Returns the operation whose [`invoked`](Operation::invoked) is `position`.
fn get_operation(history: &History, position: u64) -> &Operation {
    let operations = history.operations();
    &operations[operations.partition_point(|operation| operation.invoked() < position)]
}

/// Returns whether `operations`, which must be in order of invocation, contains `operation`.
fn contains_operation(operations: &[&Operation], operation: &Operation) -> bool {
    operations.binary_search_by_key(&operation.invoked(), |other| other.invoked()).is_ok()
}
