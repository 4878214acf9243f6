//! Classifies a register's violation of linearizability, and explains it.

use crate::key_history::{Calls, KeyHistory, ValueInterner};
use crate::linearize::register::Op;
use crate::linearize::{Call, Violation};
use crate::{Anomaly, AnomalyKind, Evidence, Operation, Outcome};
use itertools::Itertools;

/// The maximum number of operations in an explanation. For a longer proof, only the last operations are shown.
const MAX_SHOWN_OPERATIONS: usize = 12;

pub(super) fn collect_evidence(key: &KeyHistory, calls: &Calls<Op>, indexes: &[usize]) -> Vec<Evidence> {
    let mut indexes = indexes.iter().copied().sorted_unstable().dedup().collect_vec();
    if indexes.len() > MAX_SHOWN_OPERATIONS {
        indexes.drain(..indexes.len() - MAX_SHOWN_OPERATIONS);
    }
    indexes.into_iter().map(|index| key.build_evidence(calls.operations[index])).collect()
}

pub(super) struct Explainer<'a> {
    pub key: &'a KeyHistory<'a>,
    pub calls: &'a Calls<'a, Op>,
    pub values: &'a ValueInterner,
    pub violation: &'a Violation,
    /// The last failed operation that would have written the value that the culprit observed.
    pub failed_writer: Option<&'a Operation>,
}

impl Explainer<'_> {
    pub(super) fn explain_anomaly(&self) -> Anomaly {
        let found = self.get_call(self.violation.culprit).op.get_required_value();
        found
            .and_then(|value| self.explain_unwritten_value(value).or_else(|| self.explain_overwritten_value(value)))
            .unwrap_or_else(|| self.explain_missing_order())
    }

    fn get_call(&self, index: usize) -> &Call<Op> {
        &self.calls.calls[index]
    }

    fn find_calls(&self, test: impl Fn(&Call<Op>) -> bool) -> impl Iterator<Item = usize> {
        self.calls.calls.iter().positions(test)
    }

    /// Returns the calls that could have written `value` before the culprit returned.
    fn find_writers(&self, value: u32) -> impl Iterator<Item = usize> {
        let deadline = self.get_call(self.violation.culprit).get_deadline();
        self.find_calls(move |call| call.op.get_written_value() == Some(value) && call.invoked < deadline)
    }

    /// Describes the call at `index`, as in "the read on line 12".
    fn describe_call(&self, index: usize) -> String {
        let operation = self.calls.operations[index];
        let offset = operation.get_completion_offset().unwrap_or(operation.offsets[0]);
        format!("the {} {}", operation.function, self.key.history.cite_entry(offset))
    }

    fn build_anomaly(
        &self,
        kind: AnomalyKind,
        explanation: String,
        indexes: &[usize],
        also: Option<&Operation>,
    ) -> Anomaly {
        let mut operations = collect_evidence(self.key, self.calls, indexes);
        operations.extend(also.map(|operation| self.key.build_evidence(operation)));
        let mut characters = explanation.chars();
        Anomaly::new(
            kind,
            characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect(),
            operations,
        )
    }

    fn explain_unwritten_value(&self, value: u32) -> Option<Anomaly> {
        if value == 0 || self.find_writers(value).next().is_some() {
            return None;
        }
        let culprit = self.violation.culprit;
        let found =
            format!("{} found {}", self.describe_call(culprit), self.values.get_value(value).format_truncated());
        let later = self.find_calls(|call| call.op.get_written_value() == Some(value)).next();
        let is_first = self
            .find_calls(|call| call.op.get_written_value().is_some())
            .next()
            .is_none_or(|first| self.get_call(first).get_deadline() > self.get_call(culprit).invoked);
        let (kind, reason) = match (self.failed_writer, later) {
            (Some(_), _) => (AnomalyKind::FailedWriteRead, "which only a failed operation had written.".into()),
            (_, Some(later)) => (
                AnomalyKind::NeverWrittenRead,
                format!("which nothing had written yet; {} began later.", self.describe_call(later)),
            ),
            _ => (AnomalyKind::NeverWrittenRead, "which nothing wrote.".into()),
        };
        let hint = if is_first && self.key.settings.initial.is_none() && self.failed_writer.is_none() {
            " If the register starts with that value, give --initial."
        } else {
            ""
        };
        let indexes = [culprit].into_iter().chain(later.filter(|_| self.failed_writer.is_none())).collect_vec();
        Some(self.build_anomaly(kind, format!("{found}, {reason}{hint}"), &indexes, self.failed_writer))
    }

    /// Returns an anomaly if `value`, which the culprit observed, had certainly been overwritten.
    fn explain_overwritten_value(&self, value: u32) -> Option<Anomaly> {
        let (index, culprit) = (self.violation.culprit, self.get_call(self.violation.culprit));
        // Find the time by which `value` was last written. If it is written only once, any call that observes it
        // bounds that time.
        let finders = self.find_calls(|call| call.op.get_required_value() == Some(value) && call.returned.is_some());
        let writers = self.find_writers(value).collect_vec();
        let source = match writers[..] {
            [] => None,
            [only] if value != 0 => finders.chain([only]).min_by_key(|&index| self.get_call(index).get_deadline()),
            _ => writers.iter().copied().max_by_key(|&index| self.get_call(index).get_deadline()),
        };
        let settled = source.map(|index| self.get_call(index).get_deadline());
        let between = self.find_calls(|call| {
            call.op.get_resulting_value() != value
                && settled.is_none_or(|time| time < call.invoked)
                && call.get_deadline() < culprit.invoked
        });
        let Some(replacer) = between.min_by_key(|&index| {
            (self.get_call(index).op.get_written_value().is_none(), self.get_call(index).get_deadline())
        }) else {
            return self.explain_replaced_by_cas(value, &writers);
        };
        let (new, is_write) = (
            self.get_call(replacer).op.get_resulting_value(),
            self.get_call(replacer).op.get_written_value().is_some(),
        );

        // A read is stale if the newer value appears again later. Otherwise the write of the newer value is lost.
        let afterwards = |call: &Call<Op>| call.returned.is_some() && call.invoked > culprit.get_deadline();
        // Finds the first later call that observes a value before any other write could have stored it again.
        let shown_again = |shown: u32| {
            let mut rewrites = self.find_calls(|call| {
                call.op.get_written_value() == Some(shown) && call.invoked > self.get_call(replacer).invoked
            });
            let horizon = rewrites.next().map_or(u64::MAX, |index| self.get_call(index).invoked);
            self.find_calls(move |call| {
                afterwards(call) && call.op.get_required_value() == Some(shown) && call.get_deadline() < horizon
            })
            .next()
        };
        let keeps_old_value = culprit.op.get_written_value().is_some()
            || shown_again(value).is_some()
            || value == 0 && self.find_calls(afterwards).next().is_none();
        let is_lost = is_write && keeps_old_value && shown_again(new).is_none();

        let (old, new) =
            (self.values.get_value(value).format_truncated(), self.values.get_value(new).format_truncated());
        let verb = if is_write {
            format!("replaced {old} with {new}")
        } else {
            format!("showed that {new} had replaced {old}")
        };
        let rewritten = if self
            .failed_writer
            .is_some_and(|failed| failed.invoked() > settled.unwrap_or(0) && self.key.is_failed_with_timeout(failed))
        {
            "only a failed operation"
        } else {
            "nothing"
        };
        let mut explanation = format!(
            "{} {verb} before {} began, and {rewritten} wrote {old} again.",
            self.describe_call(replacer),
            self.describe_call(index)
        );
        if is_lost {
            explanation += &format!(" No later operation shows {new}, unless it is written anew.");
        }
        let indexes =
            [index, replacer].into_iter().chain(source).chain(shown_again(value).filter(|_| is_lost)).collect_vec();
        let kind = if is_lost { AnomalyKind::LostWrite } else { AnomalyKind::StaleRead };
        let anomaly =
            self.build_anomaly(kind, explanation, &indexes, self.failed_writer.filter(|_| rewritten != "nothing"));
        Some(Anomaly { adds: Vec::from_iter(is_lost.then(|| self.get_call(replacer).invoked)), ..anomaly })
    }

    /// Returns an anomaly if a cas had already replaced `value`, which is written only once.
    fn explain_replaced_by_cas(&self, value: u32, writers: &[usize]) -> Option<Anomaly> {
        let (index, culprit) = (self.violation.culprit, self.get_call(self.violation.culprit));
        let is_cas = culprit.op.get_written_value().is_some();
        let limit = if is_cas { culprit.get_deadline() } else { culprit.invoked };
        let cas = self
            .find_calls(|call| {
                call.op.get_required_value() == Some(value)
                    && call.op.get_written_value().is_some()
                    && call.get_deadline() < limit
            })
            .next();
        let cas = cas.filter(|_| writers.len() + usize::from(value == 0) == 1)?;
        let (old, first, second) =
            (self.values.get_value(value).format_truncated(), self.describe_call(cas), self.describe_call(index));
        let (kind, explanation) = match is_cas {
            true => (
                AnomalyKind::LostWrite,
                format!("{first} and {second} both replaced {old}, which was there only once."),
            ),
            false => (
                AnomalyKind::StaleRead,
                format!("{first} replaced {old} before {second} began, and nothing wrote {old} again."),
            ),
        };
        let anomaly = self.build_anomaly(kind, explanation, &[writers, &[cas, index]].concat(), None);
        Some(Anomaly { adds: Vec::from_iter(is_cas.then(|| self.get_call(cas).invoked)), ..anomaly })
    }

    fn explain_missing_order(&self) -> Anomaly {
        let (index, witness) = (self.violation.culprit, &self.violation.witness);
        let which = if witness.len() < MAX_SHOWN_OPERATIONS { "these" } else { "the" };
        let cut = if witness.len() < MAX_SHOWN_OPERATIONS { "" } else { " that end with these" };
        let mut explanation = format!("no order of {which} {} operations{cut} gives each its result", witness.len());
        let mut indexes = witness.clone();
        if let Some(value) = self.get_call(index).op.get_required_value() {
            let text = self.values.get_value(value).format_truncated();
            explanation += &format!(": whichever way the others go, {} cannot find {text}", self.describe_call(index));
            let crashed =
                self.find_writers(value).filter(|&index| self.calls.operations[index].outcome != Outcome::Ok).count();
            if crashed > 0 {
                explanation += &format!(
                    ", even if each unacknowledged operation that writes {text} ({crashed} so far) took effect when it helped most"
                );
            }
            indexes.extend(self.find_writers(value).last());
        }
        self.build_anomaly(AnomalyKind::NotLinearizable, explanation + ".", &indexes, None)
    }
}
