//! The text, JSON and HTML views of a command's result.

use super::html;
use super::output::output_file::OutputFile;
use super::output::printer::Printer;
use super::output::status::Status;
use anyhow::Result;
use indicatif::HumanCount;
use itertools::Itertools;
use maud::Html;
use serde::Serialize;
use std::fmt;

/// The text of a result in three parts, so that the HTML report can place each without parsing it.
#[derive(Default)]
pub struct TextReport {
    /// The first line, which states the verdict.
    pub headline: String,
    /// The lines that follow the headline directly, and state what the result covers.
    pub scope: Vec<String>,
    /// The remaining paragraphs, each of which follows a blank line.
    pub details: Vec<String>,
}

impl fmt::Display for TextReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.headline)?;
        self.scope.iter().try_for_each(|line| write!(formatter, "\n{line}"))?;
        self.details.iter().try_for_each(|paragraph| write!(formatter, "\n\n{paragraph}"))
    }
}

/// The result of a command. Its JSON is its serialization.
pub trait View: Serialize {
    /// Whether the HTML report states the result's scope before its figures, and not after them.
    const IS_SCOPE_FIRST: bool = false;

    /// Returns the status of the result's verdict, or `None` if it is a description without a verdict.
    fn get_status(&self) -> Option<Status>;

    /// Renders the result for a terminal.
    fn render_text(&self) -> TextReport;

    /// Renders the figures that the HTML report shows between the headline and the text.
    fn render_figures(&self) -> Html {
        Html::default()
    }
}

/// Prints `result` in the requested format, writes its HTML report to `html_file`, and returns the exit status.
pub fn emit_result<V: View>(result: &V, html_file: Option<&OutputFile>, printer: Printer) -> Result<Status> {
    let (status, text) = (result.get_status(), result.render_text());
    match status {
        Some(status) => printer.print_verdict(status, &text.to_string())?,
        None => printer.print_text(&text.to_string())?,
    }
    if printer.json {
        // The output is one object per line, so a result that is a list prints a line for each item.
        match serde_json::to_value(result)? {
            serde_json::Value::Array(items) => items.into_iter().try_for_each(|item| printer.print_json(|| item))?,
            object => printer.print_json(|| object)?,
        }
    }
    if let Some(file) = html_file {
        file.write(&html::render_report(
            status,
            [&text.headline, &text.scope.join("\n"), &text.to_string()],
            result.render_figures(),
            V::IS_SCOPE_FIRST,
        ))?;
    }
    Ok(status.unwrap_or(Status::Valid))
}

/// Formats `number` with the matching noun, as in "1 entry" and "12,003 states".
pub fn format_count(number: u64, singular: &str, plural: &str) -> String {
    format!("{} {}", HumanCount(number), if number == 1 { singular } else { plural })
}

/// A line of a result's scope, as its label and its text.
pub type LabelledLine = (&'static str, String);

/// Formats a line of a result's scope.
pub fn format_labelled_line((label, text): &LabelledLine) -> String {
    format!("  {label:11} {text}")
}

/// Describes the violation of `property` as a clause, such as "log-matching is violated".
pub fn describe_violation(property: &str) -> String {
    match property {
        "panic" => "a handler panics".into(),
        property => format!("{property} is violated"),
    }
}

/// Returns the line that lists the unexercised `properties`, if there are any.
pub fn describe_unexercised(properties: &[&str]) -> Option<LabelledLine> {
    let names = properties.join(", ");
    (!properties.is_empty()).then(|| ("unexercised", format!("{names}; this result is no evidence for them")))
}

/// Lists the `witnesses` that were reached, and then the others. Each is `(name, is_reached)`.
pub(super) fn describe_witnesses(witnesses: &[(&str, bool)]) -> impl Iterator<Item = LabelledLine> {
    [("reached", true), ("not reached", false)].into_iter().filter_map(|(label, expected)| {
        let names = witnesses.iter().filter(|witness| witness.1 == expected).map(|witness| witness.0).join(", ");
        (!names.is_empty()).then_some((label, names))
    })
}
