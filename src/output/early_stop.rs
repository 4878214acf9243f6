//! The result of a command that a limit ends before it has any other.

use super::allocator;
use serde_json::json;
use splitvote_checker::cli::{Printer, Status};
use splitvote_histories::{StopReason, UndecidedKey, UnknownReason, escape_bidirectional_controls};

/// Renders the result of a command that `stop` ended before it had any other result. `file` is the input that the
/// command was processing.
pub fn render_early_stop(printer: Printer, file: Option<&str>, stop: StopReason) -> String {
    if !printer.json {
        return format!("{}unknown: {stop}", file.map(|file| format!("{file}: ")).unwrap_or_default());
    }
    let undecided = [UndecidedKey { key: None, reason: stop }];
    let result = match file {
        Some(file) => {
            json!({ "file": file, "verdict": "unknown", "reason": UnknownReason::LimitReached, "undecided": undecided })
        }
        None => json!({ "verdict": "unknown", "reason": stop.to_string() }),
    };
    result.to_string()
}

/// Sets the result that is printed, and the exit `status`, if memory runs out while working on `file`.
pub fn prepare_for_allocation_failure(printer: Printer, file: Option<&str>, status: Status) {
    let output = render_early_stop(printer, file, StopReason::MemoryLimit);
    allocator::set_failure_result(escape_bidirectional_controls(&output).into_owned(), status);
}
