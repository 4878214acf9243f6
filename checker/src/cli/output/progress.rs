//! A progress line on standard error, shown only on a terminal.

use crate::{Options, Progress};
use indicatif::{HumanCount, ProgressBar};
use std::sync::Arc;
use std::time::Duration;

/// Runs `search` with a progress line that counts `unit`, and clears the line when it ends.
pub fn run_with_progress<T>(
    title: &str,
    unit: &'static str,
    options: Options,
    search: impl FnOnce(&Options) -> T,
) -> T {
    let line = ProgressBar::new_spinner();
    let (shown, title) = (line.clone(), title.to_owned());
    let on_progress = move |Progress { states, depth, elapsed, .. }| {
        let depth = depth.map(|depth| format!(", depth {depth}")).unwrap_or_default();
        shown.set_message(format!("{title}: {} {unit}{depth}, {} s", HumanCount(states), elapsed.as_secs()));
        shown.tick();
    };
    let result = search(&Options { on_progress: Some(Arc::new(on_progress)), ..options });
    line.finish_and_clear();
    result
}

/// Runs `job`, which does not report its progress, with a spinner.
pub fn run_with_spinner<T>(title: &str, job: impl FnOnce() -> T) -> T {
    run_with_stages(title, |_| job())
}

/// Runs `job` with a spinner. The job receives a callback that sets the name of its current stage.
pub fn run_with_stages<T>(title: &str, job: impl FnOnce(&(dyn Fn(&str) + Sync)) -> T) -> T {
    let line = ProgressBar::new_spinner().with_message(title.to_owned());
    line.enable_steady_tick(Duration::from_millis(100));
    let result = job(&|stage| line.set_message(stage.to_owned()));
    line.finish_and_clear();
    result
}
