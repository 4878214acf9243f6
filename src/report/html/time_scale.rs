//! Positions a history's operations and faults on a time axis.

use splitvote_checker::cli::html::lanes::Bar;
use splitvote_histories::History;

/// The maximum number of characters in a label or a tooltip.
const MAX_LABEL_LENGTH: usize = 400;

/// Returns the index of the operation that was invoked at `offset`.
pub fn find_operation_index(history: &History, offset: u64) -> usize {
    history.operations().partition_point(|operation| operation.invoked() < offset)
}

/// Builds a bar for each interval in which a fault was active, in seconds.
pub fn build_fault_bars(history: &History) -> Vec<Bar> {
    let changes = history.list_fault_changes();
    let ends = changes.iter().skip(1).map(|next| next.seconds.unwrap_or(f64::INFINITY)).chain([f64::INFINITY]);
    let bands = changes.iter().zip(ends).filter_map(|(change, end)| {
        let (label, start) = (truncate_label(change.faults.as_ref()?), change.seconds?);
        (start < end).then(|| Bar {
            span: [start, end],
            class: "band".into(),
            details: label.clone(),
            label,
            key: None,
        })
    });
    bands.collect()
}

pub fn truncate_label(text: &str) -> String {
    text.chars().take(MAX_LABEL_LENGTH).collect()
}
