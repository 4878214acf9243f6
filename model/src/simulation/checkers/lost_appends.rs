//! Finds the acknowledged appends that are missing from a final read.
//!
//! An isolation level without real-time order allows a final read to be ordered before any append, so it cannot detect
//! a loss. The history alone does not show which reads are linearizable either.

use crate::operation::Transaction;
use foldhash::HashMap;
use itertools::Itertools;
use splitvote_histories::{Anomaly, AnomalyKind, History};

/// The acknowledged appends of a history, and those that it has lost.
#[derive(Default)]
pub struct LostAppendChecker {
    /// One anomaly for each list that has lost elements.
    pub losses: Vec<Anomaly>,
    /// For each key, `(element, operation_index)` of each acknowledged append.
    appends: HashMap<u32, Vec<(u8, usize)>>,
}

impl LostAppendChecker {
    /// Records the appends of `transaction`, which is the acknowledged operation at `index` in the history.
    pub fn record_appends(&mut self, transaction: Transaction, index: usize) {
        transaction
            .iter_appends()
            .for_each(|(key, element)| self.appends.entry(key).or_default().push((element, index)));
    }

    /// Checks the `list` that a linearizable read of `key` returned. That read is the operation at `index` in `history`.
    pub fn check_final_read(&mut self, history: &History, key: u32, list: &[u8], index: usize) {
        let operations = history.operations();
        let is_lost = |&(element, writer): &(u8, usize)| {
            !list.contains(&element) && operations[writer].completed() < Some(operations[index].invoked())
        };
        let lost = self.appends.entry(key).or_default().extract_if(.., |append| is_lost(append)).collect_vec();
        let Some(&(_, first_writer)) = lost.first() else { return };
        let evidence = [first_writer, index].map(|index| history.build_evidence(&operations[index]));
        let elements = lost.iter().map(|(element, _)| element).join(", ");
        let explanation = format!("The final read of key {key} lacks these acknowledged elements: {elements}.");
        let anomaly = Anomaly::new(AnomalyKind::LostWrite, explanation, evidence.into());
        self.losses.push(Anomaly { key: Some(key.to_string()), count: lost.len(), ..anomaly });
    }

    /// Returns the number of lost appends.
    pub fn count_lost_appends(&self) -> usize {
        self.losses.iter().map(|loss| loss.count).sum()
    }
}
