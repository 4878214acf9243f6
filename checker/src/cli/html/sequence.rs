//! Renders a sequence diagram, with a lane for each actor, a column for each step, and arrows for messages.

use super::lanes::{self, LANE_HEIGHT, Lane, TimeAxis};
use super::steps::{self, Legend, Step};
use crate::trace::TraceMessage;
use itertools::Itertools;
use maud::{Html, html};
use std::ops::Range;

/// The minimum width of a step, in pixels.
const MIN_COLUMN_WIDTH: usize = 48;

/// One column of the diagram.
pub struct SequenceStep {
    /// The step's number or time.
    pub label: String,
    /// The description of the step.
    pub text: String,
    /// The messages to draw, whose actors are the names of lanes.
    pub messages: Vec<TraceMessage>,
    /// The actors' states after the step.
    pub states: Html,
}

/// Returns the indexes of the steps to show, out of `step_count`. They include as many of the first `last` as fit.
pub fn select_steps(step_count: usize, last: usize, actor_count: usize) -> Range<usize> {
    let capacity = steps::get_step_capacity(actor_count);
    let first = last.saturating_sub(capacity);
    first..step_count.min(first + capacity)
}

/// Renders the steps with the indexes `shown`, out of `step_count`, with the cursor on the step whose number is `last`.
/// That step is marked if `is_violation`. The times of the bars in `lanes` are indexes of steps.
pub fn render_sequence(
    lanes: &[Lane],
    (shown, step_count, last): (Range<usize>, usize, usize),
    is_violation: bool,
    build_step: impl Fn(usize) -> SequenceStep,
    legend: Legend,
) -> Html {
    let axis = TimeAxis::new((shown.start..=shown.end).map(|index| index as f64), MIN_COLUMN_WIDTH);
    let steps = shown.clone().map(|index| (axis.get_x(index as f64), build_step(index))).collect_vec();
    let overlay = html! {
        svg.arrows width=(axis.get_width()) height=(lanes.len() * LANE_HEIGHT) {
            @for (x, step) in &steps { (render_messages(step, [*x, axis.column_width], lanes)) }
        }
        @if is_violation && last > 0 { (axis.render_violation_mark(last as f64 - 1.0)) }
        .cursor style=(format!("width:{}px", axis.column_width)) {}
    };
    let format_tick = |index: f64| ((index as usize) < step_count).then(|| format!("step {}", index + 1.0));
    let rendered_lanes = lanes::render_lanes(&axis, lanes, &[], format_tick, overlay);
    let steps = steps.into_iter().enumerate().map(|(index, (x, SequenceStep { label, text, states, .. }))| Step {
        label,
        text,
        omitted_before: if index == 0 { shown.start } else { 0 },
        x,
        states,
    });
    let initial_index = last.saturating_sub(shown.start + 1);
    steps::render_stepper(rendered_lanes, &steps.collect_vec(), initial_index, step_count - shown.end, legend)
}

/// Renders the messages of `step` as arrows in its column. The arrow of an undelivered message ends in a cross.
fn render_messages(step: &SequenceStep, [left, column]: [usize; 2], lanes: &[Lane]) -> Html {
    let get_y = |name: &String| {
        (lanes.iter().position(|lane| lane.0 == *name).unwrap_or(0) * LANE_HEIGHT + LANE_HEIGHT / 2) as f64
    };
    let width = (column - 24) as f64 / step.messages.len().max(2) as f64;
    let render_arrow = |(index, TraceMessage { from, to, text, arrives }): (usize, &TraceMessage)| {
        let (x, [top, end]) = (left as f64 + 22.0 + width * (index as f64 + 0.5), [get_y(from), get_y(to)]);
        let direction = (end - top).signum();
        let path = match arrives {
            true => format!("M{x} {top}V{end}m-4 {}l4 {}l4 {}", -7.0 * direction, 7.0 * direction, -7.0 * direction),
            false => format!("M{x} {top}V{}m-4 -4l8 8m0 -8l-8 8", end - 14.0 * direction),
        };
        html! { path.lost[!arrives] d=(path) { title { (text) " to " (to) @if !arrives { ", which does not arrive now" } } } circle cx=(x) cy=(top) r="2.5" {} }
    };
    html! { @for message in step.messages.iter().enumerate() { (render_arrow(message)) } }
}
