//! `splitvote scenarios`: lists the scripts that are built into the program, or prints one.

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use itertools::Itertools;
use serde_json::json;
use splitvote_checker::cli::{Printer, Status};

static SCENARIOS: Dir = include_dir!("$CARGO_MANIFEST_DIR/tests/scenarios");

#[derive(clap::Args)]
pub struct Arguments {
    /// The scenario to print, as a script for `splitvote run` [default: list all]
    name: Option<String>,
}

/// Iterates over the `(name, script)` of every scenario, in the order of their names within each directory.
fn iter_scenarios() -> impl Iterator<Item = (String, &'static str)> {
    let files = SCENARIOS.files().chain(SCENARIOS.dirs().flat_map(Dir::files));
    files.filter_map(|file| Some((file.path().with_extension("").to_str()?.into(), file.contents_utf8()?)))
}

/// Returns the comment at the start of `script`, as one line.
fn get_description(script: &str) -> String {
    script.lines().map_while(|line| line.strip_prefix('#')).map(str::trim).join(" ")
}

pub fn run(arguments: &Arguments, printer: Printer) -> Result<Status> {
    let Some(requested) = &arguments.name else {
        for (name, script) in iter_scenarios() {
            let description = get_description(script);
            printer.print_text(&format!("{name}\n    {description}"))?;
            printer.print_json(|| json!({ "name": name, "description": description }))?;
        }
        return Ok(Status::Valid);
    };
    let (name, script) = iter_scenarios()
        .find(|(name, _)| name == requested.trim_end_matches(".txt"))
        .with_context(|| format!("{requested:?} is not a scenario; `splitvote scenarios` lists them"))?;
    printer.print_text(script.trim_end())?;
    printer.print_json(|| json!({ "name": name, "description": get_description(script), "script": script }))?;
    Ok(Status::Valid)
}
