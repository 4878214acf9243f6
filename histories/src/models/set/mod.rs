//! Checks a grow-only set for lost, stale, duplicated and unexpected elements.
//!
//! An element is *known* once its add is acknowledged or a read shows it. It is *lost* if a read invoked after that
//! lacks it and no read invoked later has it. If a later read has it, the read that lacked it was *stale*.
//!
//! The check is one pass over the reads in the order of their invocations, so its time is linear in their total size.

mod explain;
mod order;

use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult, ValueInterner};
use crate::{AnomalyKind, Coverage, Error, Operation, Outcome, SetCounts, Value};
use itertools::Itertools;
use rayon::prelude::*;

/// The number of reads that are parsed in parallel at a time.
const READ_BATCH_SIZE: usize = 64;
/// The number of consecutive ids, after the previous element's id, that are compared with the next element before a
/// hash lookup is used.
const LOOKAHEAD: usize = 4;

/// The state of one element. A read is identified by its index in `SetChecker::reads`.
#[derive(Clone, Default)]
struct Element<'a> {
    /// The first add that may have taken effect.
    add: Option<&'a Operation>,
    failed_add: Option<&'a Operation>,
    /// The first add to be acknowledged.
    acknowledged: Option<&'a Operation>,
    is_initial: bool,
    /// Of the reads that contain the element, the first to complete. `last_seen` is the last to be invoked.
    first_seen: Option<&'a Operation>,
    last_seen: Option<usize>,
    /// A read that missed the element, and the next read that contained it.
    stale: Option<[usize; 2]>,
    duplicated: Option<usize>,
    /// A read marked as final that lacks the element, although it was invoked after the element was known.
    missed_by_final_read: Option<usize>,
}

struct SetChecker<'a> {
    key: &'a KeyHistory<'a>,
    values: ValueInterner,
    elements: Vec<Element<'a>>,
    /// The acknowledged reads.
    reads: Vec<&'a Operation>,
    /// The element ids of each read, if linearizability is checked.
    contents: Vec<Vec<u32>>,
}

impl<'a> Element<'a> {
    /// Returns the operation whose completion made the element known.
    fn get_first_evidence(&self) -> Option<&'a Operation> {
        self.acknowledged.into_iter().chain(self.first_seen).min_by_key(|operation| operation.offsets[1])
    }

    fn is_known_at(&self, time: u64) -> bool {
        self.is_initial || self.get_first_evidence().is_some_and(|operation| (operation.offsets[1] as u64) < time)
    }

    /// Returns whether a read contained the element and completed before any add of it was invoked.
    fn is_unexpected(&self) -> bool {
        !self.is_initial
            && self.first_seen.is_some_and(|read| self.add.is_none_or(|add| read.offsets[1] < add.offsets[0]))
    }
}

pub(crate) fn check_set(key: &KeyHistory) -> Result<KeyResult, Error> {
    let result = build_result(&SetChecker::from_key_history(key, false)?)?;
    let note = (!result.anomalies.is_empty() && key.has_final_read())
        .then(|| "This history has final reads. If its set is only eventually consistent, its model is g-set.".into());
    Ok(KeyResult { note, ..result })
}

/// Checks a set whose replicas converge eventually. A read may be stale, unless it is marked as final. An element that a read
/// repeats is only a warning, as Maelstrom accepts it.
pub(crate) fn check_eventual_set(key: &KeyHistory) -> Result<KeyResult, Error> {
    let mut result = build_result(&SetChecker::from_key_history(key, true)?)?;
    result.warnings = result.anomalies.extract_if(.., |anomaly| anomaly.kind == AnomalyKind::Duplicate).collect();
    let has_known_element = result.set_counts.acknowledged + result.set_counts.recovered > 0;
    result.coverage = (!has_known_element).then(|| Coverage { keys: 1, ..Coverage::default() });
    Ok(result)
}

fn build_result(checker: &SetChecker) -> Result<KeyResult, Error> {
    let key = checker.key;
    let count = |test: &dyn Fn(&Element) -> bool| checker.elements.iter().filter(|element| test(element)).count();
    let last_read = checker.reads.last().map_or(0, |read| read.invoked());
    let set_counts = SetCounts {
        acknowledged: count(&|element| element.acknowledged.is_some()),
        lost: count(&|element| checker.is_lost(element)),
        stale: count(&|element| checker.is_stale(element)),
        duplicated: count(&|element| element.duplicated.is_some()),
        unexpected: count(&|element| element.is_unexpected()),
        recovered: count(&|element| {
            element.add.is_some() && element.acknowledged.is_none() && element.first_seen.is_some()
        }),
        unread: count(&|element| {
            element.acknowledged.is_some() && element.first_seen.is_none() && !element.is_known_at(last_read)
        }),
    };
    let (mut anomalies, mut warnings) = (checker.explain_violations(), checker.explain_stale_reads());
    if key.settings.consistency.is_some() {
        anomalies.append(&mut warnings);
        if anomalies.is_empty() {
            anomalies.extend(checker.find_order_violation());
        }
    }
    let lost = checker.elements.iter().zip(&checker.values.values).filter(|(element, _)| checker.is_lost(element));
    let lost_elements = lost.map(|(_, value)| value.clone()).collect();
    Ok(KeyResult { anomalies, warnings, set_counts, lost_elements, ..KeyResult::default() })
}

impl<'a> SetChecker<'a> {
    fn from_key_history(key: &'a KeyHistory<'a>, checks_final_reads: bool) -> Result<Self, Error> {
        let reads = key
            .iter()
            .filter(|operation| operation.function == Function::Read && operation.outcome == Outcome::Ok)
            .collect_vec();
        let mut checker = SetChecker {
            key,
            values: ValueInterner::default(),
            elements: Vec::new(),
            reads: reads.clone(),
            contents: Vec::new(),
        };
        if let Some(initial) = &key.settings.initial {
            for value in initial
                .as_items()
                .ok_or_else(|| Error::from_initial_value("a set", "a list of its elements", initial))?
            {
                checker.intern_element(value.clone()).1.is_initial = true;
            }
        }
        for add in key.iter().filter(|operation| operation.function != Function::Read) {
            let element = checker.intern_element(key.get_input(add)?).1;
            if key.has_failed(add) { &mut element.failed_add } else { &mut element.add }.get_or_insert(add);
            if add.outcome == Outcome::Ok && element.acknowledged.is_none_or(|known| add.offsets[1] < known.offsets[1])
            {
                element.acknowledged = Some(add);
            }
        }
        for (batch, first) in reads.chunks(READ_BATCH_SIZE).zip((0..).step_by(READ_BATCH_SIZE)) {
            let contents: Vec<_> = batch.par_iter().map(|read| checker.resolve_elements(read)).collect();
            for (content, read_index) in contents.into_iter().zip(first..) {
                let (mut ids, new_values) = content?;
                ids.extend(new_values.into_iter().map(|value| checker.intern_element(value).0));
                ids.iter().for_each(|&id| checker.record_observation(id, read_index));
                if checks_final_reads && key.is_final_read(reads[read_index]) {
                    let is_missed = |element: &&mut Element| {
                        element.last_seen != Some(read_index) && element.is_known_at(reads[read_index].invoked())
                    };
                    checker
                        .elements
                        .iter_mut()
                        .filter(is_missed)
                        .for_each(|element| element.missed_by_final_read = Some(read_index));
                }
                checker.contents.extend(key.settings.consistency.map(|_| ids));
            }
        }
        Ok(checker)
    }

    fn intern_element(&mut self, value: Value) -> (u32, &mut Element<'a>) {
        let id = self.values.intern(value);
        self.elements.resize(self.values.values.len(), Element::default());
        (id, &mut self.elements[id as usize])
    }

    /// Returns the ids of the elements of `read` that are already interned, and the other elements as values.
    fn resolve_elements(&self, read: &Operation) -> Result<(Vec<u32>, Vec<Value>), Error> {
        let values = self.key.get_output_items(read)?;
        // Most databases list elements in the order of their adds, and following that order avoids cache misses.
        let (known, mut next) = (&self.values.values, 0);
        let ids = values.into_iter().map(|value| {
            let nearby = (next..next + LOOKAHEAD).find(|&id| known.get(id) == Some(&value));
            next = 1 + nearby.or_else(|| self.values.find_id(&value).map(|id| id as usize)).ok_or(value)?;
            Ok(next as u32 - 1)
        });
        Ok(ids.partition_result())
    }

    fn record_observation(&mut self, id: u32, read_index: usize) {
        let (element, read) = (&mut self.elements[id as usize], self.reads[read_index]);
        if element.last_seen == Some(read_index) {
            element.duplicated.get_or_insert(read_index);
        } else if let Some(before) = read_index.checked_sub(1)
            && element.last_seen != Some(before)
            && element.is_known_at(self.reads[before].invoked())
        {
            element.stale.get_or_insert([before, read_index]);
        }
        element.last_seen = Some(read_index);
        if element.first_seen.is_none_or(|known| read.offsets[1] < known.offsets[1]) {
            element.first_seen = Some(read);
        }
    }

    /// Returns a read that shows that `element` is lost, if it is.
    fn find_read_without(&self, element: &Element) -> Option<&'a Operation> {
        let last = self
            .reads
            .last()
            .filter(|last| element.last_seen != Some(self.reads.len() - 1) && element.is_known_at(last.invoked()));
        last.copied().or(element.missed_by_final_read.map(|index| self.reads[index]))
    }

    fn is_lost(&self, element: &Element) -> bool {
        self.find_read_without(element).is_some()
    }

    fn is_stale(&self, element: &Element) -> bool {
        element.stale.is_some() && !self.is_lost(element)
    }
}
