//! The result of `check`, `fuzz` or `run` on any model: its verdict, and exactly what that verdict covers.

mod campaign;
mod replay;
mod search;

pub use campaign::{CampaignFailure, CampaignSummary};
pub use replay::{ReplaySummary, ReplayVerdict};
pub use search::SearchSummary;

use super::output::status::Status;
use super::view::{LabelledLine, TextReport, View, format_count, format_labelled_line};
use maud::{Html, html};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use std::rc::Rc;

/// The wording of a model's traces. [`TraceReport`](crate::trace::TraceReport) has the default one.
pub trait TraceView {
    /// Returns the number of steps.
    fn count_steps(&self) -> usize;
    /// Returns the name of the violated property, if there is one.
    fn get_violated_property(&self) -> Option<&str>;
    /// Returns the `violation` field of a result, which is null if no property is violated.
    fn serialize_violation(&self) -> Value;
    /// Renders the steps, the final states and the violation for a terminal.
    fn render_text(&self) -> String;
    /// Renders the figures of the HTML report.
    fn render_figures(&self) -> Html;
    /// Returns the text of the clients' history, if the model records one.
    fn get_history(&self) -> Option<&str>;
}

/// A trace with any wording.
pub type SharedTrace<'a> = Rc<dyn TraceView + 'a>;

/// A value that is computed only if an output needs it.
type Deferred<'a, T> = Box<dyn Fn() -> T + 'a>;

/// The result of a command, for [`Outputs::emit_report`](super::Outputs::emit_report).
pub struct CommandReport<'a> {
    title: String,
    status: Status,
    /// The headline after the title.
    summary: String,
    /// The lines that state what the verdict covers.
    pub scope: Vec<LabelledLine>,
    /// The paragraphs that follow the trace.
    pub notes: Vec<String>,
    /// The figures that follow those of the trace.
    pub figures: Html,
    /// JSON objects. A field of a later one replaces the same field of an earlier one.
    fields: Vec<Deferred<'a, Value>>,
    trace: Option<SharedTrace<'a>>,
    sample_trace: Deferred<'a, Option<SharedTrace<'a>>>,
    pub(super) script: Option<Deferred<'a, Option<String>>>,
}

fn format_steps(count: usize) -> String {
    format_count(count as u64, "step", "steps")
}

impl<'a> CommandReport<'a> {
    fn new(title: &str, (status, summary): (Status, String), trace: Option<SharedTrace<'a>>) -> Self {
        CommandReport {
            title: title.into(),
            status,
            summary,
            scope: Vec::new(),
            notes: Vec::new(),
            figures: Html::default(),
            fields: Vec::new(),
            trace,
            sample_trace: Box::new(|| None),
            script: None,
        }
    }

    /// Adds the fields of the object that `build_fields` returns to the JSON. They replace those of the same name.
    pub fn with_fields<T: Serialize>(mut self, build_fields: impl Fn() -> T + 'a) -> Self {
        self.fields.push(Box::new(move || json!(build_fields())));
        self
    }

    /// Inserts the model's `settings` at the start of the scope.
    pub fn with_settings(mut self, settings: impl IntoIterator<Item = LabelledLine>) -> Self {
        self.scope.splice(..0, settings);
        self
    }

    /// Sets the script that `--save` writes. `build_script` returns `None` if the script is too long to be read back.
    pub fn with_script(self, build_script: impl Fn() -> Option<String> + 'a) -> Self {
        CommandReport { script: Some(Box::new(build_script)), ..self }
    }

    /// Sets the trace that the HTML report and the history file show if the result has none.
    pub fn with_sample_trace(self, build_trace: impl Fn() -> Option<SharedTrace<'a>> + 'a) -> Self {
        CommandReport { sample_trace: Box::new(build_trace), ..self }
    }

    /// Changes a valid verdict to an unknown one, if there is a `reason`.
    pub(super) fn with_unknown_reason(self, reason: Option<String>) -> Self {
        let Some(reason) = reason.filter(|_| self.status == Status::Valid) else { return self };
        CommandReport { status: Status::Unknown, summary: format!("unknown: {reason}"), ..self }
            .with_fields(move || json!({ "reason": reason }))
    }

    pub(super) fn get_trace_or_sample(&self) -> Option<SharedTrace<'a>> {
        self.trace.clone().or_else(&self.sample_trace)
    }
}

impl Serialize for CommandReport<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = Map::from_iter([("verdict".into(), self.status.to_string().into())]);
        for mut fields in self.fields.iter().map(|build_fields| build_fields()) {
            object.append(fields.as_object_mut().expect("the fields of a report are an object"));
        }
        object.entry("violation").or_insert_with(|| json!(self.trace.as_deref().map(TraceView::serialize_violation)));
        object.serialize(serializer)
    }
}

impl View for CommandReport<'_> {
    fn get_status(&self) -> Option<Status> {
        Some(self.status)
    }

    fn render_text(&self) -> TextReport {
        TextReport {
            headline: format!("{}: {}", self.title, self.summary),
            scope: self.scope.iter().map(format_labelled_line).collect(),
            details: self.trace.iter().map(|trace| trace.render_text()).chain(self.notes.clone()).collect(),
        }
    }

    fn render_figures(&self) -> Html {
        html! {
            @if let Some(trace) = self.get_trace_or_sample() { (trace.render_figures()) }
            (self.figures)
        }
    }
}
