//! Builds the anomalies for a set's lost, stale, unexpected and duplicated elements.

use super::{Element, SetChecker};
use crate::key_history::describe_elements;
use crate::{Anomaly, AnomalyKind, Operation};
use itertools::Itertools;

impl SetChecker<'_> {
    /// Returns the anomalies for lost, unexpected and duplicated elements.
    pub(super) fn explain_violations(&self) -> Vec<Anomaly> {
        let mut anomalies = self.explain_lost_elements();
        let unexpected = |is_failed| {
            self.find_elements(|element| element.is_unexpected() && element.failed_add.is_some() == is_failed)
        };
        anomalies.extend(self.build_anomaly(
            AnomalyKind::FailedWriteRead,
            unexpected(true),
            "read although the add failed",
            |first| vec![first.failed_add, first.first_seen],
        ));
        anomalies.extend(self.build_anomaly(
            AnomalyKind::NeverWrittenRead,
            unexpected(false),
            "read without having been added",
            |first| vec![first.first_seen, first.add],
        ));
        let duplicated = self.find_elements(|element| element.duplicated.is_some());
        anomalies.extend(self.build_anomaly(AnomalyKind::Duplicate, duplicated, "in one read twice", |first| {
            vec![first.add, first.duplicated.map(|index| self.reads[index])]
        }));
        anomalies
    }

    pub(super) fn explain_stale_reads(&self) -> Vec<Anomaly> {
        let (stale, description) =
            (self.find_elements(|element| self.is_stale(element)), "known, missing from a later read, and then back");
        let shown =
            |first: &Element| first.stale.into_iter().flatten().map(|index| Some(self.reads[index])).collect_vec();
        self.build_anomaly(AnomalyKind::StaleRead, stale, description, |first| {
            [vec![first.get_first_evidence()], shown(first)].concat()
        })
        .into_iter()
        .collect()
    }

    /// Returns one anomaly for the lost elements of each period in which the same faults were active.
    fn explain_lost_elements(&self) -> Vec<Anomaly> {
        let (history, faults) = (self.key.history, self.key.history.get_faults());
        let known_at = |id: usize| self.elements[id].get_first_evidence().map_or(0, |operation| operation.offsets[1]);
        let lost = self
            .find_elements(|element| self.is_lost(element))
            .into_iter()
            .sorted_by_key(|&id| known_at(id))
            .collect_vec();
        let groups =
            lost.chunk_by(|&a, &b| faults.get_period_index(known_at(a)) == faults.get_period_index(known_at(b)));
        let anomalies = groups.map(|group| {
            let [first, last] = [group[0], group[group.len() - 1]];
            let fault = match (faults.get_active_at(known_at(first)), faults.find_next_faults_after(known_at(last))) {
                (Some(fault), _) => format!(", during {fault}"),
                (None, Some(next)) => format!(", before {next}"),
                (None, None) => String::new(),
            };
            let how = if group.iter().all(|&id| self.elements[id].acknowledged.is_some()) {
                "acknowledged"
            } else {
                "acknowledged or read"
            };
            let when = history.cite_entries([first, last].map(known_at));
            let description = format!("lost after being {how} {when}{fault}");
            let shown = [
                self.elements[first].get_first_evidence(),
                self.elements[last].get_first_evidence(),
                self.find_read_without(&self.elements[last]),
            ];
            self.build_anomaly(AnomalyKind::LostWrite, group.to_vec(), &description, |_| shown.to_vec())
        });
        anomalies.flatten().collect()
    }

    fn find_elements(&self, test: impl Fn(&Element) -> bool) -> Vec<usize> {
        self.elements.iter().positions(test).collect()
    }

    /// Builds one anomaly for the elements `ids`, as in "3 elements were `description`: 4, 7, 9". `shown` selects the
    /// evidence for the first element.
    fn build_anomaly<'s>(
        &'s self,
        kind: AnomalyKind,
        ids: Vec<usize>,
        description: &str,
        shown: impl Fn(&'s Element) -> Vec<Option<&'s Operation>>,
    ) -> Option<Anomaly> {
        let (first, count) = (&self.elements[*ids.first()?], ids.len());
        let explanation = describe_elements(ids.iter().map(|&id| self.values.get_value(id as u32)), description);
        Some(Anomaly {
            count,
            adds: ids.iter().filter_map(|&id| Some(self.elements[id].acknowledged?.invoked())).collect(),
            ..self.key.build_anomaly(kind, explanation, shown(first).into_iter().flatten())
        })
    }
}
