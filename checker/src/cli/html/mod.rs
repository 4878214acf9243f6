//! Renders results as one offline HTML file. The report's script steps through its figures and filters them.
//!
//! `maud` escapes everything that is interpolated, except the style sheet and the script.

pub mod lanes;
mod protocol_trace;
pub mod sequence;
pub mod steps;

pub(super) use protocol_trace::render_trace;

use super::output::status::Status;
use maud::{DOCTYPE, Html, html};

/// The maximum number of characters of the text report that an HTML report repeats.
const MAX_TEXT_LENGTH: usize = 100_000;

/// The content security policy, which forbids every network request.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline' data:; img-src data:";

/// Renders a whole HTML report, with `figures` after the `verdict`, and after its `scope` if `is_scope_first`. `text` is the
/// whole result.
pub fn render_report(
    status: Option<Status>,
    [verdict, scope, text]: [&str; 3],
    figures: Html,
    is_scope_first: bool,
) -> String {
    let mark = status.map(|status| match status {
        Status::Valid => "✓",
        Status::Invalid => "✗",
        Status::Unknown | Status::BadInput => "?",
    });
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                link rel="icon" href="data:,";
                title { (verdict) }
                style { (Html::from_already_escaped_const(include_str!("report.css"))) }
            }
            body {
                h1 class=[status] { @if let Some(mark) = mark { span.mark aria-hidden="true" { (mark) } } (verdict) }
                @if is_scope_first && !scope.is_empty() { pre.scope { (truncate_text(scope)) } }
                (figures)
                @if !is_scope_first && !scope.is_empty() { h2 { "What this covers" } pre.scope { (truncate_text(scope)) } }
                details { summary { "The whole result as text" } pre { (truncate_text(text)) } }
                script type="module" { (Html::from_already_escaped_const(include_str!("report.js"))) }
            }
        }
    };
    page.into_string()
}

fn truncate_text(text: &str) -> String {
    match text.char_indices().nth(MAX_TEXT_LENGTH) {
        Some((end, _)) => format!("{}\n... The terminal has the rest.", &text[..end]),
        None => text.into(),
    }
}
