//! Renders a simulation: its members and its clients' history on one time axis.

use super::chart;
use super::excerpt::Excerpt;
use super::members;
use super::time_scale::{build_fault_bars, truncate_label};
use crate::report::timed_trace::{MAX_MARKED_OPERATIONS, format_client_operation, select_events};
use itertools::Itertools;
use maud::{Html, html};
use splitvote_checker::cli::html::lanes::{self, TimeAxis};
use splitvote_checker::cli::html::steps::{self, Step};
use splitvote_checker::simulation::to_seconds;
use splitvote_histories::Evidence;
use splitvote_model::script::Violation;
use splitvote_model::script::timed::{SimulationRecord, TraceEvent};

/// The minimum distance between two distinct times, in pixels.
const MIN_COLUMN_WIDTH: usize = 44;

/// Renders `record`, which must have at least one event, and the `violation` that ended it.
pub fn render_simulation(record: &SimulationRecord, violation: Option<&Violation>) -> Html {
    let (history, anomaly) = (record.recorder.history(), record.anomalies.first());
    let marked =
        anomaly.map_or(&[][..], |anomaly| &anomaly.operations[..anomaly.operations.len().min(MAX_MARKED_OPERATIONS)]);
    let indexes = select_events(&record.events, marked, steps::get_step_capacity(record.members.len()));
    let shown = indexes.iter().map(|&index| &record.events[index]).collect_vec();
    let runs = indexes.chunk_by(|index, next| index + 1 == *next);
    let intervals =
        runs.map(|run| [run[0], run[run.len() - 1]].map(|index| record.events[index].seconds)).collect_vec();
    let excerpt = Excerpt::new(record, &intervals, marked);
    let members = record.members.iter().zip(&record.timelines).map(|(member, timeline)| {
        members::build_member_lane(
            member.name.clone(),
            timeline.iter().map(|entry| (to_seconds(entry.at), entry.member.role, entry.member.term)),
        )
    });
    let (mut all_lanes, legend, clients) = (members.collect_vec(), excerpt.render_legend(), excerpt.into_lanes());
    let is_shown = |seconds: &f64| intervals.iter().any(|&[from, to]| (from..=to).contains(seconds));
    let changes = all_lanes.iter().flat_map(|(_, bars)| bars).map(|bar| bar.span[0]).filter(is_shown);
    let operations = clients.iter().flat_map(|(_, bars)| bars).flat_map(|bar| bar.span);
    let axis =
        TimeAxis::new(shown.iter().map(|event| event.seconds).chain(changes).chain(operations), MIN_COLUMN_WIDTH);
    for event in &shown {
        if let Some((member, milestone)) = event.milestone {
            all_lanes[member].1.extend(members::build_milestone_bar(milestone, event.seconds, &event.text));
        }
    }
    all_lanes.extend(clients);

    let build_step = |(position, &index): (usize, &usize)| {
        let TraceEvent { seconds: at, text, .. } = &record.events[index];
        let latest_entries = record
            .timelines
            .iter()
            .filter_map(|lane| lane[..lane.partition_point(|entry| to_seconds(entry.at) <= *at)].last());
        let members = latest_entries.filter(|entry| entry.is_exact).map(|entry| entry.member.clone()).collect_vec();
        Step {
            label: format!("{at:.4} s"),
            text: text.clone(),
            omitted_before: index - position.checked_sub(1).map_or(0, |previous| indexes[previous] + 1),
            x: axis.get_x(*at),
            states: members::render_oplogs(&members),
        }
    };
    let find_step = |seconds: f64| shown.partition_point(|event| event.seconds <= seconds).saturating_sub(1);
    let get_end = |operation: &Evidence| operation.completed_seconds.or(operation.invoked_seconds).unwrap_or(0.0);
    let last = find_step(marked.iter().map(get_end).reduce(f64::max).unwrap_or(f64::INFINITY));
    let overlay = html! { @if violation.is_some() { (axis.render_violation_mark(shown[last].seconds)) } .cursor {} };
    let rendered_lanes =
        lanes::render_lanes(&axis, &all_lanes, &build_fault_bars(history), |at| Some(format!("{at:.3} s")), overlay);
    let (steps, omitted_count) = (
        indexes.iter().enumerate().map(build_step).collect_vec(),
        record.events.len() - indexes[indexes.len() - 1] - 1,
    );
    html! {
        @match violation {
            Some(violation) => p.explanation { (violation.explanation) },
            None => p.hint { "This is how the last run ended." },
        }
        .figure {
            table.evidence {
                @for operation in marked {
                    tr data-step=(find_step(get_end(operation))) { @for cell in format_client_operation(record, operation) { td { (truncate_label(&cell)) } } }
                }
            }
            (legend)
            (steps::render_stepper(rendered_lanes, &steps, last, omitted_count, members::build_legend(record.members.iter().map(|member| &member.config))))
        }
        (chart::render_latency_chart(history, &record.anomalies))
    }
}
