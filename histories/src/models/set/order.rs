//! Checks whether a set with no lost, stale or unexpected elements is also linearizable.
//!
//! A set only grows, so each read must be a superset of the one before it in any linearization. That determines the
//! order: each add goes just before the first read that contains its element. The order is then checked against real
//! time.

use super::SetChecker;
use crate::{Anomaly, AnomalyKind, Operation};
use itertools::Itertools;

impl SetChecker<'_> {
    pub(super) fn find_order_violation(&self) -> Option<Anomaly> {
        let anomaly = |explanation: String, operations: &[&Operation]| {
            let operations = operations
                .iter()
                .unique_by(|operation| operation.offsets)
                .map(|operation| self.key.build_evidence(operation));
            Some(Anomaly::new(AnomalyKind::NotLinearizable, explanation, operations.collect()))
        };
        let (cite, value) = (
            |operation: &Operation| self.key.history.cite_entry(operation.offsets[1]),
            |id: u32| self.values.get_value(id).format_truncated(),
        );
        let mut is_present = self.elements.iter().map(|element| element.is_initial).collect_vec();
        // Of the operations linearized so far, the one invoked last, with the read that required it.
        let mut latest: Option<(&Operation, &Operation)> = None;
        let mut previous: Option<usize> = None;
        let chain = (0..self.reads.len()).sorted_by_key(|&index| self.contents[index].len());
        for index in chain.map(Some).chain([None]) {
            let new = match index {
                Some(index) => {
                    self.contents[index].iter().copied().filter(|&id| !is_present[id as usize]).collect_vec()
                }
                None => is_present.iter().positions(|is_present| !is_present).map(|id| id as u32).collect(),
            };
            if let Some((index, before)) = index
                .zip(previous)
                .filter(|&(index, before)| self.contents[index].len() != self.contents[before].len() + new.len())
            {
                let has = self.contents[index].iter().collect::<foldhash::HashSet<_>>();
                let dropped = *self.contents[before].iter().find(|id| !has.contains(id))?;
                let (before, read) = (self.reads[before], self.reads[index]);
                let (first, second) = (value(dropped), value(new[0]));
                let explanation = format!(
                    "The read {} has {first} without {second}, and the one {} has {second} without {first}.",
                    cite(before),
                    cite(read)
                );
                return anomaly(explanation, &[before, read]);
            }
            let acknowledged = new.iter().filter_map(|&id| self.elements[id as usize].acknowledged);
            let Some((earlier, (later, observer))) = acknowledged
                .chain(index.map(|index| self.reads[index]))
                .min_by_key(|one| one.offsets[1])
                .zip(latest)
                .filter(|(earlier, (later, _))| earlier.offsets[1] < later.offsets[0])
            else {
                let adds = new.iter().filter_map(|&id| self.elements[id as usize].add);
                let placed = index
                    .into_iter()
                    .flat_map(|index| adds.clone().chain([self.reads[index]]).map(move |one| (one, self.reads[index])));
                latest = latest.into_iter().chain(placed).max_by_key(|(one, _)| one.offsets[0]);
                new.iter().for_each(|&id| is_present[id as usize] = true);
                previous = index;
                continue;
            };
            let explanation = format!(
                "The {} {} returned before the {} {} began, yet the read {} puts it after that.",
                earlier.function,
                cite(earlier),
                later.function,
                self.key.history.cite_entry(later.offsets[0]),
                cite(observer),
            );
            return anomaly(explanation, &[earlier, later, observer]);
        }
        None
    }
}
