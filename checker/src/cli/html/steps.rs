//! The control that steps through a trace, and shows the actors' states after each step.

use maud::{Html, html};

/// One step of a trace.
pub struct Step {
    /// The step's number or time.
    pub label: String,
    /// The description of the step.
    pub text: String,
    /// The number of steps that are omitted just before this one.
    pub omitted_before: usize,
    /// The cursor's horizontal position on the lanes, in pixels.
    pub x: usize,
    /// The actors' states after the step.
    pub states: Html,
}

/// The explanations of a figure's symbols.
#[derive(Default)]
pub struct Legend {
    /// A sentence about the lanes.
    pub lanes: &'static str,
    /// Paragraphs about the actors' states.
    pub states: Html,
}

/// Returns the maximum number of steps in an HTML report of `actor_count` actors.
pub fn get_step_capacity(actor_count: usize) -> usize {
    (1000 / actor_count.max(1)).min(200)
}

fn render_gap(step_count: usize) -> Html {
    html! { @if step_count > 0 { li.hint.gap { "⋯ " (step_count) " omitted; --json has every step." } } }
}

/// Renders `lanes` with a cursor that moves through `steps`, starting at `initial_index`. `omitted_count` more steps
/// follow them.
pub fn render_stepper(lanes: Html, steps: &[Step], initial_index: usize, omitted_count: usize, legend: Legend) -> Html {
    html! {
        section.stepper tabindex="0" data-initial-index=(initial_index) {
            (lanes)
            .controls {
                button.back type="button" { "← Back" }
                button.forward type="button" { "Forward →" }
                span.hint { "← and → step too, Shift+Home and Shift+End go to the ends, and a click selects a column." (legend.lanes) }
            }
            .beside {
                ol.steps {
                    @for step in steps {
                        (render_gap(step.omitted_before))
                        li data-x=(step.x) { span.step-label { (step.label) } span { (step.text) } }
                    }
                    (render_gap(omitted_count))
                }
                div {
                    @for (index, step) in steps.iter().enumerate() { .oplogs hidden[index != initial_index] { (step.states) } }
                    (legend.states)
                }
            }
        }
    }
}
