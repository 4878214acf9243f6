//! Measures how much of a history could have revealed a violation. A history in which no operation could have revealed
//! one is `unknown`, not `valid`.

use crate::{History, Operation, Outcome};
use serde::Serialize;

/// What the successful reads of a history observed. A key is one object: an independent key, a key
/// of the transactions, or the whole history if it has no keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The number of keys.
    pub keys: usize,
    /// The number of keys that have both a write that did not fail and a successful read or cas.
    pub observed_keys: usize,
    /// The number of acknowledged writes.
    pub acknowledged_writes: usize,
    /// The number of acknowledged writes after which a successful read or cas of their key was invoked.
    pub observed_writes: usize,
    /// The faults during which no operation was both invoked and acknowledged.
    pub faults_without_success: Vec<String>,
}

/// How an operation, or one step of a transaction, uses a key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    /// A write whose success depends on the current state, such as a cas or an acquire.
    ConditionalWrite,
}

impl Coverage {
    /// Measures a model without reads and writes, whose check needs at least `min_count` replies.
    pub(crate) fn from_checked_replies(reply_count: usize, min_count: usize) -> Coverage {
        Coverage { keys: 1, observed_keys: usize::from(reply_count >= min_count), ..Coverage::default() }
    }

    /// Measures one key from all of its `accesses`.
    pub(crate) fn measure_key<'a>(accesses: impl Iterator<Item = (&'a Operation, Access)> + Clone) -> Coverage {
        Coverage::measure_accesses(
            accesses
                .map(|(operation, access)| (operation.outcome, operation.offsets.map(|offset| offset as u64), access)),
        )
    }

    /// Measures one key from the outcome, the invocation and completion times, and the kind of each of its `accesses`.
    pub(crate) fn measure_accesses(accesses: impl Iterator<Item = (Outcome, [u64; 2], Access)> + Clone) -> Coverage {
        // The loops do not branch, because reads and writes alternate at random. `observation_end` follows the last observation.
        let (mut write_count, mut has_read, mut observation_end) = (0, false, 0);
        for (outcome, [invoked, _], access) in accesses.clone() {
            let is_observation = (access != Access::Write) & (outcome == Outcome::Ok);
            write_count += usize::from((access != Access::Read) & (outcome != Outcome::Fail));
            has_read |= is_observation & (access == Access::Read);
            observation_end = observation_end.max(u64::from(is_observation) * (invoked + 1));
        }
        // A conditional write does not observe itself, so it needs a second write.
        let is_observed = observation_end > 0 && write_count > usize::from(!has_read);
        let mut coverage = Coverage { keys: 1, observed_keys: usize::from(is_observed), ..Coverage::default() };
        for (outcome, [_, completed], access) in accesses {
            let is_acknowledged_write = (access != Access::Read) & (outcome == Outcome::Ok);
            coverage.acknowledged_writes += usize::from(is_acknowledged_write);
            coverage.observed_writes +=
                usize::from(is_acknowledged_write & (completed < observation_end.saturating_sub(1)));
        }
        coverage
    }
}

impl std::ops::AddAssign<&Coverage> for Coverage {
    fn add_assign(&mut self, other: &Coverage) {
        self.keys += other.keys;
        self.observed_keys += other.observed_keys;
        self.acknowledged_writes += other.acknowledged_writes;
        self.observed_writes += other.observed_writes;
    }
}

impl std::iter::Sum for Coverage {
    fn sum<I: Iterator<Item = Coverage>>(parts: I) -> Coverage {
        let mut total = Coverage::default();
        parts.for_each(|part| total += &part);
        total
    }
}

/// Returns the descriptions of the faults during which no operation was both invoked and acknowledged.
pub(crate) fn find_faults_without_success(history: &History) -> Vec<String> {
    let operations = history.operations();
    let faults = history.get_faults().spans.iter().filter(|fault| {
        let first_index = operations.partition_point(|operation| operation.offsets[0] < fault.offsets.start);
        let mut invoked =
            operations[first_index..].iter().take_while(|operation| operation.offsets[0] < fault.offsets.end);
        !invoked.any(|operation| operation.outcome == Outcome::Ok && operation.offsets[1] < fault.offsets.end)
    });
    faults.map(|fault| fault.description.clone()).collect()
}
