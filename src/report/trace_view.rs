//! Gives the checker's reports the wording of the built-in models' traces.

use super::html;
use super::trace::{ViolationReport, format_trace};
use maud::Html;
use serde_json::{Value, json};
use splitvote_checker::cli::{SharedTrace, TraceView};
use splitvote_model::script::Trace;
use std::rc::Rc;

struct ClusterTrace<'a>(&'a Trace);

pub fn view_trace(trace: &Trace) -> SharedTrace<'_> {
    Rc::new(ClusterTrace(trace))
}

impl TraceView for ClusterTrace<'_> {
    fn count_steps(&self) -> usize {
        self.0.step_count
    }

    fn get_violated_property(&self) -> Option<&str> {
        self.0.violation.as_ref().map(|violation| violation.property)
    }

    fn serialize_violation(&self) -> Value {
        json!(ViolationReport::from_trace(self.0))
    }

    fn render_text(&self) -> String {
        format_trace(self.0)
    }

    fn render_figures(&self) -> Html {
        html::render_trace(self.0)
    }

    fn get_history(&self) -> Option<&str> {
        self.0.simulation.as_ref().map(|record| record.recorder.history().text())
    }
}
