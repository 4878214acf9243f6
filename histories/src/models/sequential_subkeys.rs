//! Checks Jepsen's `sequential` workload. One client writes a key's subkeys in order, and another reads them in reverse order.
//! A read that finds one subkey must find each that it looks up afterwards.

use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult};
use crate::{AnomalyKind, Error, Value};

pub(super) fn check_subkeys(key: &KeyHistory) -> Result<KeyResult, Error> {
    let mut gaps = Vec::new();
    for read in key.iter_acknowledged().filter(|operation| operation.function == Function::Read) {
        let output = key.get_output(read)?;
        let Some([_, Value::List(subkeys)]) = output.as_pair() else {
            return Err(key.build_type_error(read, "a [key [subkeys]] pair", &output));
        };
        let gap = subkeys.array_windows().find(|[found, next]| *found != Value::Nil && *next == Value::Nil);
        gaps.extend(gap.map(|[found, _]| (read, found.format_truncated())));
    }
    let anomaly = key.build_anomaly_for_first(AnomalyKind::OutOfOrderRead, &gaps, |(read, found)| {
        let line = key.get_completion_line(read);
        (
            format!(
                "The read on line {line} found {found}, and then did not find the subkey that was written before it."
            ),
            vec![*read],
        )
    });
    Ok(KeyResult::from_anomalies(anomaly, key.measure_coverage()))
}
