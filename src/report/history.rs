//! The text of the report on a history: the verdict first, then the fewest facts that prove it.

use indicatif::HumanCount;
use itertools::Itertools;
use splitvote_checker::cli::{TextReport, format_count};
use splitvote_histories::{Anomaly, AnomalyKind, Consistency, Coverage, Evidence, Outcome, Report, SetCounts, Verdict};

/// The maximum number of anomalies that are shown in full.
const MAX_SHOWN_ANOMALIES: usize = 5;
/// The maximum number of keys that are listed.
const MAX_LISTED_KEYS: usize = 40;

/// The maximum number of operations, and of explanation lines, that are shown for one anomaly.
pub const MAX_ANOMALY_LINES: usize = 60;

/// The maximum number of extra fields that are shown for one operation.
const MAX_EXTRA_FIELDS: usize = 4;

/// Renders `report`, which took `seconds` to compute, with the `verdict` on the history in `file`.
pub fn render_text(file: &str, verdict: Verdict, report: &Report, seconds: f64) -> TextReport {
    let level_summary =
        report.consistency.filter(|_| !report.linearizability).map(|consistency| match (verdict, consistency) {
            (Verdict::Valid, Consistency::All) => "valid at every level".into(),
            (_, Consistency::All) => "not valid at every level".into(),
            (Verdict::Valid, consistency) => format!("valid: {consistency}"),
            (_, consistency) => format!("invalid: not {consistency}"),
        });
    let summary = match (verdict, report.linearizability) {
        (Verdict::Unknown, ..) => "unknown",
        _ if let Some(summary) = &level_summary => summary,
        (Verdict::Valid, true) => "linearizable",
        (Verdict::Invalid, true) => "not linearizable",
        (Verdict::Invalid, ..) => "invalid",
        _ => &format!("valid: {}", report.model.describe_guarantee()),
    };
    let keys = if report.independent {
        format!(", {}", format_count(report.keys as u64, "independent key", "independent keys"))
    } else {
        String::new()
    };
    let operations = format_count(report.operations as u64, "operation", "operations");
    let headline = format!("{file}: {summary} ({}{keys}, {operations}, {seconds:.2} s)", report.model);
    let (mut scope, mut details) = (Vec::new(), Vec::new());
    scope.extend(report.set.map(format_set_counts));
    if verdict == Verdict::Valid {
        scope.extend(describe_coverage(&report.coverage));
    }
    scope.extend(describe_levels(verdict, report));
    scope.extend(report.notes.iter().cloned());
    if let Some(first) = report.undecided.first() {
        let keys = format_keys(report.undecided.iter().filter_map(|undecided| undecided.key.as_deref()));
        scope.push(format!(
            "Undecided, because {}{}.",
            first.reason,
            keys.map(|keys| format!(": {keys}")).unwrap_or_default()
        ));
    }
    let warning_remark = match report.warnings.first() {
        Some(warning) if warning.kind == AnomalyKind::StaleRead => {
            ", which counts only with --consistency linearizable"
        }
        Some(warning) if warning.kind == AnomalyKind::Duplicate => ", which this model allows",
        Some(warning) if !warning.rules_out.is_empty() => ", which this level allows",
        _ => ", unless operations of unknown outcome explain that",
    };
    for (anomalies, remark) in [(&report.anomalies, ""), (&report.warnings, warning_remark)] {
        // A report with `counts` already has only a few examples of each kind.
        let shown = if report.counts.is_empty() || !remark.is_empty() { MAX_SHOWN_ANOMALIES } else { anomalies.len() };
        details.extend(anomalies.iter().take(shown).map(|anomaly| format_anomaly(anomaly, remark)));
        if let Some(rest @ [_, ..]) = anomalies.get(shown..) {
            let keys = format_keys(rest.iter().filter_map(|anomaly| anomaly.key.as_deref()))
                .map(|keys| format!(", on {keys}"));
            details.push(format!(
                "There are {} more{}. --json gives them all.",
                HumanCount(rest.len() as u64),
                keys.unwrap_or_default()
            ));
        }
    }
    TextReport { headline, scope, details }
}

/// Returns the sentences that state how much a valid history observed.
fn describe_coverage(coverage: &Coverage) -> Vec<String> {
    let mut sentences = Vec::from_iter((coverage.acknowledged_writes > 0).then(|| {
        format!(
            "Observed: {} of {} had both a write and a successful read, and a successful read followed {} of {}.",
            HumanCount(coverage.observed_keys as u64),
            format_count(coverage.keys as u64, "key", "keys"),
            HumanCount(coverage.observed_writes as u64),
            format_count(coverage.acknowledged_writes as u64, "acknowledged write", "acknowledged writes"),
        )
    }));
    let faults = &coverage.faults_without_success;
    sentences.extend(
        faults
            .iter()
            .take(MAX_SHOWN_ANOMALIES)
            .map(|fault| format!("Not tested: no operation began and succeeded during {fault}.")),
    );
    if let omitted @ 1.. = faults.len().saturating_sub(MAX_SHOWN_ANOMALIES) {
        sentences
            .push(format!("--json lists {}.", format_count(omitted as u64, "more such fault", "more such faults")));
    }
    sentences
}

/// Returns the lines that count the anomalies and list the isolation levels by verdict.
fn describe_levels(verdict: Verdict, report: &Report) -> impl Iterator<Item = String> {
    let counts = report.counts.iter().map(|(kind, &count)| format!("{} {kind}", HumanCount(count as u64))).join(", ");
    let verdicts = [(Verdict::Valid, "Holds"), (Verdict::Invalid, "Ruled out"), (Verdict::Unknown, "Undecided")];
    let is_shown = verdict == Verdict::Invalid || report.consistency == Some(Consistency::All);
    let lists = verdicts.into_iter().filter(move |_| is_shown).map(|(verdict, label)| {
        (
            label,
            report
                .levels
                .iter()
                .filter(|(_, level_verdict)| **level_verdict == verdict)
                .map(|(level, _)| level)
                .join(", "),
        )
    });
    [("Found", counts)]
        .into_iter()
        .chain(lists)
        .filter(|(_, list)| !list.is_empty())
        .map(|(label, list)| format!("{label}: {list}."))
}

/// Formats the first `keys` as a list, or returns `None` if there are none.
fn format_keys<'a>(keys: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut keys: Vec<_> = keys.collect();
    keys.dedup();
    let omitted = if keys.len() > MAX_LISTED_KEYS {
        format!(" and {} others", HumanCount((keys.len() - MAX_LISTED_KEYS) as u64))
    } else {
        String::new()
    };
    let noun = if keys.len() == 1 { "key" } else { "keys" };
    (!keys.is_empty()).then(|| format!("{noun} {}{omitted}", keys[..keys.len().min(MAX_LISTED_KEYS)].join(", ")))
}

fn format_set_counts(set: SetCounts) -> String {
    let SetCounts { acknowledged, lost, stale, duplicated, unexpected, recovered, unread } = set;
    let [acknowledged, lost, stale, duplicated, unexpected, recovered, unread] =
        [acknowledged, lost, stale, duplicated, unexpected, recovered, unread].map(|number| HumanCount(number as u64));
    format!(
        "Elements: {acknowledged} acknowledged, {lost} lost, {stale} stale, {duplicated} duplicated, {unexpected} unexpected, \
         {recovered} recovered without an acknowledgement, {unread} that no read followed."
    )
}

/// Formats the title of `anomaly`, such as "Key 7 has a stale read".
pub fn format_title(anomaly: &Anomaly) -> String {
    let description = match anomaly.kind {
        AnomalyKind::LostWrite if anomaly.count > 1 => "lost writes",
        AnomalyKind::LostWrite => "a lost write",
        AnomalyKind::StaleRead => "a stale read",
        AnomalyKind::FailedWriteRead => "a read of a failed write",
        AnomalyKind::NeverWrittenRead => "a read of a value never written",
        AnomalyKind::NotLinearizable => "operations that fit no order",
        AnomalyKind::Duplicate => "a duplicate",
        AnomalyKind::OutOfBounds => "a read out of bounds",
        AnomalyKind::ImpossibleSum => "a read of an impossible sum",
        AnomalyKind::UnexpectedAccount => "an unexpected account",
        AnomalyKind::DuplicateAccount => "a repeated account",
        AnomalyKind::WrongTotal => "a wrong total",
        AnomalyKind::MissingBalance => "a missing balance",
        AnomalyKind::NegativeBalance => "a negative balance",
        AnomalyKind::CausalCycle => "a read of its own consequence",
        AnomalyKind::CausalDivergence => "sessions that disagree on the order of writes",
        AnomalyKind::NotSequential => "operations that fit no sequential order",
        AnomalyKind::OutOfOrderRead => "a read of a write without an earlier one",
        AnomalyKind::WrongEcho => "a wrong reply",
        AnomalyKind::InconsistentOffsets => "two messages at one offset",
        AnomalyKind::PollSkip => "a poll that skips a message",
        AnomalyKind::NonmonotonicPoll => "a poll that goes back",
        AnomalyKind::NonmonotonicSend => "sends that are out of order",
        AnomalyKind::LongFork if anomaly.rules_out.is_empty() => "a long fork",
        kind if anomaly.rules_out.is_empty() => &format!("a read that violates {}", kind.to_string().replace('-', " ")),
        kind => &format!("{kind}, which rules out {} and all that is stronger", anomaly.rules_out[0]),
    };
    format!("{} has {description}", anomaly.key.as_ref().map_or("It".into(), |key| format!("Key {key}")))
}

/// Formats the title, operations and explanation of `anomaly`. `remark` follows the title.
pub fn format_anomaly(anomaly: &Anomaly, remark: &str) -> String {
    let previous_faults = [None].into_iter().chain(anomaly.operations.iter().map(|operation| operation.fault.as_ref()));
    let rows: Vec<_> = anomaly
        .operations
        .iter()
        .zip(previous_faults)
        .take(MAX_ANOMALY_LINES)
        .map(|(operation, previous_fault)| format_operation(operation, previous_fault))
        .collect();
    let prefix = anomaly.prefix.as_ref().filter(|prefix| prefix.operations > 0).map(|prefix| {
        format!(
            "\nBefore line {} it is linearizable ({}).",
            prefix.before_line,
            format_count(prefix.operations as u64, "operation", "operations")
        )
    });
    let (title, explanation) = (format_title(anomaly), format_explanation(anomaly));
    format!("{title}{remark}:\n{}{explanation}{}", format_operation_table(&rows), prefix.unwrap_or_default())
}

/// Aligns the `rows` that [`format_operation`] returned, without their empty columns.
pub fn format_operation_table(rows: &[[String; 5]]) -> String {
    let widths: [usize; 5] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(24));
    let rows = rows.iter().map(|row| {
        let cells =
            row.iter().zip(widths).filter(|(_, width)| *width > 0).map(|(cell, width)| format!("  {cell:width$}"));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    });
    rows.collect()
}

pub fn format_explanation(anomaly: &Anomaly) -> String {
    let mut lines = anomaly.explanation.lines();
    let shown = lines.by_ref().take(MAX_ANOMALY_LINES).join("\n");
    match lines.count() {
        0 => shown,
        omitted => format!("{shown}\n... and {} more sentences, which --json gives.", HumanCount(omitted as u64)),
    }
}

/// Formats the lines, process, function, value and details of `operation`. `previous_fault` is the fault of the
/// previous row.
pub fn format_operation(operation: &Evidence, previous_fault: Option<&String>) -> [String; 5] {
    let lines = match operation.completion_line {
        Some(end) if end != operation.line => format!("lines {}-{end}", operation.line),
        _ => format!("line {}", operation.line),
    };
    let mut details = vec![match operation.outcome {
        Outcome::Ok => "ok".to_owned(),
        Outcome::Fail => "failed".into(),
        Outcome::Info => "outcome unknown".into(),
        Outcome::Unfinished => "never completed".into(),
    }];
    details.extend(operation.error.as_ref().map(|error| format!("error: {error}")));
    details.extend(operation.invoked_seconds.map(|start| match operation.completed_seconds {
        Some(end) if end - start < 0.001 => format!("{start:.6} to {end:.6} s"),
        Some(end) => format!("{start:.3} to {end:.3} s"),
        None => format!("from {start:.3} s"),
    }));
    details.extend(operation.node.as_ref().map(|node| format!("on {node}")));
    details.extend(
        operation
            .fault
            .as_ref()
            .map(|fault| format!("during {}", if Some(fault) == previous_fault { "the same fault" } else { fault })),
    );
    details.extend(operation.extra.iter().take(MAX_EXTRA_FIELDS).map(|(name, value)| format!("{name}: {value}")));
    let process = operation.process.as_ref().map(|process| format!("process {process}"));
    [
        lines,
        process.unwrap_or_default(),
        operation.f.clone(),
        if operation.value == "nil" && ["acquire", "release"].contains(&&*operation.f) {
            String::new()
        } else {
            operation.value.clone()
        },
        details.join(", "),
    ]
}
