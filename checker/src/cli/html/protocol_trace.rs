//! Renders the trace of any protocol, with a lane for each actor and the states after each step.

use super::lanes::{Bar, Lane};
use super::sequence::{self, SequenceStep};
use super::steps::Legend;
use crate::simulation::to_seconds;
use crate::trace::{TraceReport, TraceStep};
use itertools::Itertools;
use maud::{Html, html};

fn describe_step(step: &TraceStep, trace: &TraceReport) -> String {
    let time = step.time.map(|time| format!("At {:.6} s, ", to_seconds(time))).unwrap_or_default();
    let actor = step.actor.map(|actor| format!("{}: ", trace.actors[actor])).unwrap_or_default();
    format!("{time}{actor}{}", step.input)
}

pub fn render_trace(trace: &TraceReport) -> Html {
    let step_count = trace.count_steps();
    let get_step = |index: usize| &trace.steps[index - trace.omitted_step_count];
    let shown = sequence::select_steps(step_count, step_count, trace.actors.len());
    let build_lane = |actor: Option<usize>| -> Lane {
        let bars = shown.clone().filter(|&index| get_step(index).actor == actor).map(|index| Bar {
            span: [index as f64, index as f64 + 1.0],
            class: if index + 1 == step_count && trace.violation.is_some() { "op marked" } else { "op" }.into(),
            label: (index + 1).to_string(),
            details: describe_step(get_step(index), trace),
            key: None,
        });
        (actor.map_or("network".into(), |actor| trace.actors[actor].clone()), bars.collect())
    };
    let mut lanes = (0..trace.actors.len()).map(Some).map(build_lane).collect_vec();
    lanes.extend(Some(build_lane(None)).filter(|(_, bars)| !bars.is_empty()));
    let build_step = |index: usize| {
        let step = get_step(index);
        let states = trace.get_states_after(index + 1 - trace.omitted_step_count);
        SequenceStep {
            label: (index + 1).to_string(),
            text: describe_step(step, trace),
            messages: step
                .received
                .iter()
                .chain(step.messages.iter().filter(|message| !message.arrives))
                .cloned()
                .collect(),
            states: html! {
                ul.effects { @for effect in step.describe_effects() { li { (effect) } } }
                table.states {
                    @for (actor, state) in states.iter().enumerate() {
                        tr.changed[step.actor == Some(actor) && step.state.is_some()] { th { (trace.actors[actor]) } td { (state) } }
                    }
                }
            },
        }
    };
    let legend = Legend {
        lanes: " A message is drawn where it arrives, or with a cross where it is sent if it never does.",
        ..Legend::default()
    };
    html! {
        @if let Some(violation) = &trace.violation { p.explanation { (violation.explanation) } }
        @if let Some(divergence) = &trace.divergence { p.explanation { "Step " (divergence.step) " diverges from the script: " (divergence.cause) } }
        @if !shown.is_empty() { (sequence::render_sequence(&lanes, (shown.clone(), step_count, step_count), trace.violation.is_some(), build_step, legend)) }
    }
}
