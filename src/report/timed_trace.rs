//! The text of a simulation's trace: a line for each event, and the members' final states.

use super::history;
use super::selection::select_indexes;
use itertools::Itertools;
use splitvote_checker::cli::format_count;
use splitvote_histories::{Anomaly, Evidence};
use splitvote_model::replica_set::{ConfigSnapshot, MemberRole};
use splitvote_model::script::timed::{Milestone, SimulationRecord, TraceEvent};
use splitvote_model::simulation::MemberSnapshot;
use std::fmt::Write;

/// The maximum number of event lines.
const MAX_LINES: usize = 200;

/// The maximum number of an anomaly's operations whose events are shown.
pub const MAX_MARKED_OPERATIONS: usize = 12;

/// The maximum number of elections and rollbacks that are shown after the first marked operation, however far from it.
const MAX_FAILOVER_EVENTS: usize = 6;

/// The maximum number of terms that are shown, from the end of an oplog.
const MAX_TERMS: usize = 4;

/// The maximum number of equal simultaneous events that are printed on separate lines.
const MAX_REPEATED_EVENTS: usize = 6;

/// Formats the events of `record` and the members' final states, followed by the lines `other_actor_states`.
pub fn format_simulation(record: &SimulationRecord, other_actor_states: &[String]) -> String {
    let lines = merge_repeated_events(&record.events);
    let marked = record.anomalies.first().map_or(&[][..], |anomaly| &anomaly.operations);
    let shown = select_events(&lines, &marked[..marked.len().min(MAX_MARKED_OPERATIONS)], MAX_LINES);
    let (mut text, mut next_index) = ("   seconds    what happens (> a step of the script)\n".to_owned(), 0);
    for index in shown.into_iter().chain([lines.len()]) {
        if let omitted_count @ 1.. = index - std::mem::replace(&mut next_index, index + 1) {
            let _ = writeln!(
                text,
                "       ...    {}, which --json gives",
                format_count(omitted_count as u64, "more line", "more lines")
            );
        }
        if let Some(TraceEvent { seconds, is_step, text: description, .. }) = lines.get(index) {
            let _ = writeln!(text, "{seconds:10.4}  {} {description}", if *is_step { '>' } else { ' ' });
        }
    }
    text += "\nThe members now:\n";
    for member in &record.members {
        let config = member.config.as_ref().map(|config| format!("{config}  ")).unwrap_or_default();
        let line = format!(
            "  {}  {:9}  term {}  {config}{}",
            member.name,
            member.role.to_string(),
            member.term,
            format_oplog(member)
        );
        let _ = writeln!(text, "{}", line.trim_end());
    }
    text.extend(other_actor_states.iter().map(|state| format!("  {state}\n")));
    text + get_config_legend(record.members.iter().map(|member| &member.config))
}

/// Returns a line that explains the letters of `configs`, or an empty text if configs cannot change.
pub fn get_config_legend<'a>(mut configs: impl Iterator<Item = &'a Option<ConfigSnapshot>>) -> &'static str {
    let legend = "A config has a letter for each host: S electable, Z priority 0, N non-voting, A arbiter, R not listed; \
                  lower case is newlyAdded.\n";
    if configs.any(Option::is_some) { legend } else { "" }
}

/// Formats `operation` as [`history::format_operation`] does, but with its client's name, and with neither lines nor faults.
pub fn format_client_operation(record: &SimulationRecord, operation: &Evidence) -> [String; 5] {
    let [_, _, function, value, details] =
        history::format_operation(&Evidence { fault: None, ..operation.clone() }, None);
    // A client gets a new process id after each operation whose outcome is unknown.
    let process = operation.process.as_ref().and_then(|process| process.parse::<usize>().ok()).unwrap_or(0);
    [String::new(), format!("c{}", process % record.clients + 1), function, value, details]
}

/// Formats `anomaly`, which is one of those in `record`.
pub fn format_anomaly(record: &SimulationRecord, anomaly: &Anomaly) -> String {
    let operations = anomaly.operations.iter().take(history::MAX_ANOMALY_LINES);
    format!(
        "The clients' history is invalid. `fuzz` and `run` write it with --history.\n{}:\n{}{}",
        history::format_title(anomaly),
        history::format_operation_table(
            &operations.map(|operation| format_client_operation(record, operation)).collect_vec()
        ),
        history::format_explanation(anomaly)
    )
}

/// Returns the sorted indexes of at most `capacity` of the `events`, unless more are essential. They surround the `marked`
/// operations, or the end if there are none, and the last elections and rollbacks before that.
pub fn select_events(events: &[TraceEvent], marked: &[Evidence], capacity: usize) -> Vec<usize> {
    let find_event = |seconds: f64| events.partition_point(|event| event.seconds <= seconds).saturating_sub(1);
    let times = marked.iter().flat_map(|operation| [operation.invoked_seconds, operation.completed_seconds]).flatten();
    let mut anchors = times.map(find_event).collect_vec();
    anchors.extend(anchors.is_empty().then(|| find_event(f64::INFINITY)));
    let (first, last) = anchors.iter().copied().minmax().into_option().unwrap_or_default();
    let is_failover =
        |&index: &usize| matches!(events[index].milestone, Some((_, Milestone::Election | Milestone::Rollback)));
    // A write is lost by the failovers that follow it, which can be long before the read that shows the loss.
    anchors.extend((first..last).filter(is_failover).take(MAX_FAILOVER_EVENTS));
    anchors.extend((0..last).rev().filter(is_failover).take(MAX_FAILOVER_EVENTS / 2));
    select_indexes(&anchors.into_iter().sorted().dedup().collect_vec(), capacity, events.len())
}

/// Replaces each long sequence of simultaneous `events` that differ only in their actor with one event.
fn merge_repeated_events(events: &[TraceEvent]) -> Vec<TraceEvent> {
    fn get_merge_key(event: &TraceEvent) -> (f64, bool, Option<&str>) {
        (event.seconds, event.is_step, event.text.split_once(' ').map(|(_actor, action)| action))
    }
    let runs = events.chunk_by(|event, next| get_merge_key(event) == get_merge_key(next)).flat_map(|run| match run {
        [first, others @ ..] if run.len() > MAX_REPEATED_EVENTS && !first.is_step => {
            vec![TraceEvent { text: format!("{}, and so do {} others", first.text, others.len()), ..first.clone() }]
        }
        _ => run.into(),
    });
    runs.collect()
}

fn format_oplog(member: &MemberSnapshot) -> String {
    let starts = [1].into_iter().chain(member.oplog.iter().map(|(_, end)| end + 1));
    let runs = member.oplog.iter().zip(starts).map(|(&(term, end), start)| match start == end {
        true => format!("{end} of term {term}"),
        false => format!("{start}-{end} of term {term}"),
    });
    let skipped = member.oplog.len().saturating_sub(MAX_TERMS);
    let runs: Vec<_> = (skipped > 0).then(|| "...".into()).into_iter().chain(runs.skip(skipped)).collect();
    match member.role {
        MemberRole::Arbiter => String::new(),
        _ if runs.is_empty() => "no entries".into(),
        _ => {
            let stored = member.first_entry.map(|index| format!("stored from {index}, ")).unwrap_or_default();
            format!(
                "entries {}; {stored}journaled {}, commit point {}",
                runs.join(", "),
                member.journaled,
                member.committed
            )
        }
    }
}
