//! Renders a history as a viewer: an index of its violations, a timeline and a table of all operations, and a latency chart.
//!
//! The operations are embedded as compressed data, and the modules in `script` draw only those in view. An import map joins
//! the modules, so no bundler is needed.

mod payload;
mod violations;

use super::chart;
use base64::prelude::{BASE64_STANDARD, Engine};
use include_dir::{Dir, include_dir};
use indicatif::HumanCount;
use maud::{Html, html};
use payload::Payload;
use serde_json::{Map, json};
use splitvote_histories::{History, Report};

static SCRIPT_MODULES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/report/html/viewer/script");

/// Returns the import map, which has each module as a data URL.
fn build_import_map() -> String {
    let imports = SCRIPT_MODULES.files().map(|file| {
        let address = format!("data:text/javascript;base64,{}", BASE64_STANDARD.encode(file.contents()));
        (format!("#viewer/{}", file.path().display()), address.into())
    });
    json!({ "imports": imports.collect::<Map<_, _>>() }).to_string()
}

fn render_toolbar() -> Html {
    html! {
        .controls {
            @for (name, label) in [("line", "Line"), ("key", "Key"), ("value", "Value"), ("process", "Process")] {
                label { (label) " " input type="search" name=(name) size="7" autocomplete="off"; }
            }
            label { "Axis " select name="axis" { option value="order" { "order" } option value="time" { "time" } } }
            span {
                button name="zoom-in" type="button" aria-label="Zoom in" { "+" } " "
                button name="zoom-out" type="button" aria-label="Zoom out" { "−" } " "
                button name="show-all" type="button" { "Show all" }
            }
        }
    }
}

pub fn render_history(history: &History, report: &Report) -> Html {
    let payload = Payload::new(history, report);
    let omitted_count = history.operations().len() - payload.indexes.len();
    html! {
        style { (Html::from_already_escaped_const(include_str!("viewer.css"))) }
        (violations::render_violations(history, report, &payload.indexes))
        section.viewer {
            (render_toolbar())
            noscript { p.alarm { "The timeline needs JavaScript." } }
            canvas.overview aria-label="The whole history, with its faults and violations" {}
            canvas.timeline tabindex="0" aria-label="The operations in view, by process" {}
            p.hint {
                output name="status" {} " "
                @if omitted_count > 0 {
                    strong.alarm { "The history is too large to embed: " (HumanCount(omitted_count as u64)) " operations far from the violations are omitted, at each ⋯. " }
                }
                "Red is part of a violation, ✕ a lost write, ✗ failed, and ? has no known outcome. Shading is a fault, and a "
                "blue dot a position in the order that was found. Drag or ← → to pan, Ctrl and the wheel or + − to zoom, "
                "↑ ↓ for an operation, N and P for a violation."
            }
            .beside {
                .operations tabindex="0" role="listbox" aria-label="The operations that match the search" { .rows {} .spacer {} }
                dl.operation tabindex="0" aria-live="polite" {}
            }
            @for (name, bytes) in &payload.sections {
                script type="application/octet-stream" data-section=(name) { (Html::from_already_escaped(BASE64_STANDARD.encode(bytes))) }
            }
        }
        (chart::render_latency_chart(history, &report.anomalies))
        script type="importmap" { (Html::from_already_escaped(build_import_map())) }
        script type="module" { (Html::from_already_escaped_const("import \"#viewer/main.js\";")) }
    }
}
