//! Checks an eventually consistent counter, as Maelstrom's `pn-counter` and `g-counter` workloads do. Only a read that is
//! marked `:final? true` counts. It must equal the sum of the acknowledged adds and of some subset of the indeterminate ones.

use super::counter::{get_amount, get_initial_sum};
use super::subset_sum::SubsetSum;
use crate::coverage::{Access, Coverage};
use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult};
use crate::{Anomaly, AnomalyKind, Error, Operation, Outcome, Value};
use std::collections::BTreeMap;

pub(super) fn check_eventual_counter(key: &KeyHistory) -> Result<KeyResult, Error> {
    let to_integer = |operation: &Operation, value| match value {
        Value::Int(number) => Ok(number),
        other => Err(key.build_type_error(operation, "an integer", &other)),
    };
    let adds = || key.iter().filter(|operation| operation.function != Function::Read);
    // Omitting a negative add is the same as applying it and then adding its magnitude.
    let (mut acknowledged_sum, mut negative_sum, mut magnitudes) = (get_initial_sum(key)?, 0, BTreeMap::new());
    for add in adds().filter(|add| !key.has_failed(add)) {
        let amount = get_amount(key, add)?;
        if add.outcome == Outcome::Ok {
            acknowledged_sum += i128::from(amount);
        } else if amount != 0 {
            negative_sum += i128::from(amount.min(0));
            *magnitudes.entry(amount.unsigned_abs()).or_insert(0u64) += 1;
        }
    }
    let final_reads: Vec<_> = key.iter().filter(|operation| key.is_final_read(operation)).collect();
    let accesses = adds().map(|add| (add, Access::Write)).chain(final_reads.iter().map(|&read| (read, Access::Read)));
    let mut result = KeyResult { coverage: Some(Coverage::measure_key(accesses)), ..KeyResult::default() };
    let (mut solver, mut wrong_reads) = (SubsetSum::default(), Vec::new());
    for read in final_reads {
        let excess = i128::from(to_integer(read, key.get_output(read)?)?) - acknowledged_sum - negative_sum;
        let amounts = magnitudes.iter().map(|(&magnitude, &count)| (magnitude, count));
        match u128::try_from(excess)
            .map_or(Ok(false), |excess| solver.has_subset(amounts, excess, &key.settings.limits))
        {
            Ok(true) => {}
            Ok(false) => wrong_reads.push(key.build_evidence(read)),
            Err(stop) => result.stop = Some(stop),
        }
    }
    if let Some(first) = wrong_reads.first() {
        let indeterminate = if magnitudes.is_empty() {
            ""
        } else {
            ", and no subset of the indeterminate adds makes up the difference"
        };
        let explanation = format!(
            "The final read on line {} found {}, but the acknowledged adds leave {acknowledged_sum}{indeterminate}.",
            first.completion_line.unwrap_or(first.line),
            first.value,
        );
        result.anomalies.push(Anomaly {
            count: wrong_reads.len(),
            ..Anomaly::new(AnomalyKind::ImpossibleSum, explanation, wrong_reads)
        });
    }
    Ok(result)
}
