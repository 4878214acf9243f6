//! Checks a file that can be interpreted in more than one way, and gives a verdict only if it does
//! not depend on the interpretation.
//!
//! There are two sources of ambiguity: the last record may have been truncated when the writer was killed, and the
//! `:time` fields may contradict the order of the file.

use crate::history::time_order::{TieBreak, TimeOrder};
use crate::history::{Timing, Truncation};
use crate::settings::{Consistency, Order, Settings};
use crate::{Error, History, Report, Setting, UnknownReason, Verdict};
use std::sync::Arc;

/// A function that checks one interpretation of a file.
type HistoryChecker<'a> = &'a dyn Fn(&History) -> Result<Report, Error>;

/// Checks `history` with and without a last record that may be incomplete.
pub(super) fn check_with_truncation(
    history: &History,
    settings: &Settings,
    check_history: HistoryChecker,
) -> Result<Report, Error> {
    let (line, mut report, note) = match history.truncation {
        None => return check_with_order(history, settings, check_history),
        Some(Truncation::Certain { line }) => {
            (line, check_with_order(history, settings, check_history)?, "The file is cut off")
        }
        Some(Truncation::Possible { offset }) => {
            let (line, complete) =
                (history.get_line_number(offset), check_with_order(history, settings, check_history));
            let truncated = check_with_order(&history.remove_last_entry(offset), settings, check_history);
            let note = "The last line has no newline, so the file may be cut off";
            match (complete, truncated) {
                (Ok(complete), Ok(truncated))
                    if truncated.verdict == Verdict::Invalid && complete.verdict != Verdict::Valid =>
                {
                    (line, truncated, note)
                }
                (Ok(complete), Ok(truncated)) if complete.verdict == truncated.verdict => return Ok(complete),
                (Ok(complete), truncated) => {
                    let mut report = truncated.unwrap_or(complete);
                    report.reset_verdict_to_unknown(UnknownReason::Truncated);
                    report.notes.push(format!(
                        "{note} at line {line}, and the verdict depends on that line. If it is complete, add a newline."
                    ));
                    return Ok(report);
                }
                (Err(error), Ok(truncated)) if error.line == Some(line) => (line, truncated, note),
                (Err(error), _) => return Err(error),
            }
        }
    };
    if report.verdict == Verdict::Invalid {
        report.withdraw_valid_levels();
        report.notes.push(format!("{note} at line {line}. The violation holds without that record."));
    } else {
        report.reset_verdict_to_unknown(UnknownReason::Truncated);
        report.notes.push(format!("{note} at line {line}. The missing part could hold a violation."));
    }
    Ok(report)
}

/// Checks `history` in the order that `settings` selects, or in both orders if they conflict.
fn check_with_order(history: &History, settings: &Settings, check_history: HistoryChecker) -> Result<Report, Error> {
    let conflict = match (settings.order, history.order_conflict) {
        (Some(_), _) if history.timing == Timing::Missing => {
            return Err(Error::without_line("the history has no invocations, so it has no real-time order to select"));
        }
        (Some(Order::File), _) if history.timing == Timing::Timestamps => {
            return Err(Error::without_line(
                "each record has its own start and end, so the order of the file means nothing",
            ));
        }
        _ if history.timing == Timing::Timestamps => return check_in_time_order(history, check_history),
        (Some(Order::Time), _) => return check_in_time_order(history, check_history),
        (None, Some(conflict)) => conflict,
        (Some(Order::File), _) | (None, None) => return check_history(history),
    };
    // The file order is checked second, because an incorrect order can make a search exhaust the time limit.
    let (by_time, by_file) = (check_in_time_order(history, check_history)?, check_history(history)?);
    let [first_line, second_line] = conflict.map(|offset| history.get_line_number(offset));
    let summary = format!("`time` puts line {second_line} before line {first_line}");
    let is_undecided = |report: &Report| report.verdict == Verdict::Unknown && !report.lacks_evidence();
    let levels_differ = settings.consistency == Some(Consistency::All)
        && by_file.levels.values().zip(by_time.levels.values()).any(|verdicts| {
            matches!(verdicts, (Verdict::Valid, Verdict::Invalid) | (Verdict::Invalid, Verdict::Valid))
        });
    let (verdicts, mut report) = if is_undecided(&by_file) || is_undecided(&by_time) {
        let verdicts = format!("It is {} in file order and {} in time order", by_file.verdict, by_time.verdict);
        (verdicts + "; select one order to get its verdict", if is_undecided(&by_time) { by_time } else { by_file })
    } else if by_file.verdict == by_time.verdict && !levels_differ {
        ("The verdict is the same in file order and in time order".to_owned(), by_time)
    } else {
        let difference = match by_file.verdict == by_time.verdict {
            true => "other levels hold in file order than in time order".to_owned(),
            false => format!("the history is {} in file order but {} in time order", by_file.verdict, by_time.verdict),
        };
        return Err(history
            .build_error_at(conflict[1], format!("{summary}, and {difference}"))
            .with_setting(Setting::Order));
    };
    report.notes.push(format!("The {summary}. {verdicts}."));
    Ok(report)
}

fn check_in_time_order(history: &History, check_history: HistoryChecker) -> Result<Report, Error> {
    let order = TimeOrder::new(history)?;
    let check = |tie_break| {
        let sorted = order.sort_history(tie_break);
        let report = check_history(&sorted)?;
        Ok::<_, Error>(Report { sorted_history: Some(Arc::new(sorted)), ..report })
    };
    let report = check(TieBreak::ProcessOrder)?;
    if report.verdict != Verdict::Invalid || !order.has_ambiguous_ties {
        return Ok(report);
    }
    // The violation may depend on an order that the tie-break imposed, so it is rechecked with tied operations treated
    // as concurrent.
    let mut report = check(TieBreak::Concurrent)?;
    if report.verdict == Verdict::Invalid {
        report.withdraw_valid_levels();
    } else {
        report.reset_verdict_to_unknown(UnknownReason::TiedTimestamps);
        report.notes.push("The verdict depends on the order of entries that have the same `time`.".into());
    }
    Ok(report)
}
