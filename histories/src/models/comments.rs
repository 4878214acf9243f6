//! Checks Jepsen's `comments`: a read that has a write also has every write that was acknowledged before that one began.

use crate::history::parse::entry::Function;
use crate::key_history::{KeyHistory, KeyResult, ValueInterner};
use crate::{AnomalyKind, Error, Operation};
use itertools::Itertools;

/// The writes of one value.
#[derive(Clone, Copy, Default)]
struct Comment<'a> {
    /// The first write that may have taken effect.
    first_write: Option<&'a Operation>,
    /// The first write to be acknowledged.
    acknowledged: Option<&'a Operation>,
    /// The invocation offset of the last read that has the value.
    last_read: Option<usize>,
}

pub(super) fn check_comments(key: &KeyHistory) -> Result<KeyResult, Error> {
    let (mut values, mut comments) = (ValueInterner::default(), Vec::<Comment>::new());
    for write in key.iter().filter(|operation| operation.function == Function::Write && !key.has_failed(operation)) {
        let comment = values.get_entry(&mut comments, key.get_input(write)?);
        comment.first_write.get_or_insert(write);
        let candidates = comment.acknowledged.into_iter().chain(write.acknowledged().map(|_| write));
        comment.acknowledged = candidates.min_by_key(|write| write.offsets[1]);
    }
    let acknowledged = comments.iter().enumerate().filter_map(|(id, comment)| Some((comment.acknowledged?, id)));
    let acknowledged = acknowledged.sorted_by_key(|(write, _)| write.offsets[1]).collect_vec();
    let (mut gaps, mut unexpected) = (Vec::new(), Vec::new());
    for read in key.iter_acknowledged().filter(|operation| operation.function == Function::Read) {
        let mut latest: Option<&Operation> = None;
        for value in key.get_output_items(read)? {
            let comment = values.find_id(&value).map(|id| &mut comments[id as usize]);
            match comment.and_then(|comment| comment.first_write.zip(Some(comment))) {
                Some((write, comment)) if write.offsets[0] < read.offsets[1] => {
                    comment.last_read = Some(read.offsets[0]);
                    latest = latest.filter(|latest| latest.offsets[0] > write.offsets[0]).or(Some(write));
                }
                _ => unexpected.push((read, value)),
            }
        }
        let Some(latest) = latest else { continue };
        let mut required = acknowledged.iter().take_while(|(write, _)| write.offsets[1] < latest.offsets[0]);
        let missing = required.find(|&&(_, id)| comments[id].last_read != Some(read.offsets[0]));
        gaps.extend(missing.map(|&(missing, _)| [missing, latest, read]));
    }
    let gap = key.build_anomaly_for_first(AnomalyKind::OutOfOrderRead, &gaps, |&operations @ [missing, seen, read]| {
        let [missing_value, seen_value] = [missing, seen].map(|write| key.build_evidence(write).value);
        let (line, acknowledged) = (key.get_completion_line(read), key.get_completion_line(missing));
        let cause = format!("which was acknowledged on line {acknowledged}, before the write of {seen_value} began");
        (format!("The read on line {line} has {seen_value} but not {missing_value}, {cause}."), operations.into())
    });
    let unexpected = key.build_anomaly_for_first(AnomalyKind::NeverWrittenRead, &unexpected, |(read, value)| {
        let (line, value) = (key.get_completion_line(read), value.format_truncated());
        (
            format!("The read on line {line} has {value}, but no write of that had begun and could have taken effect."),
            vec![*read],
        )
    });
    Ok(KeyResult::from_anomalies(gap.into_iter().chain(unexpected), key.measure_coverage()))
}
