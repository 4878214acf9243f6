//! The limits of reading and checking a history.

use anyhow::Result;
use splitvote_checker::Options;
use splitvote_histories::{Limits, StopReason};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// The interval at which the wait for a blocked read checks for an interrupt and the time limit.
const INPUT_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The default time limit of `analyze`. A history that is slow to check may need little memory, so no other limit would
/// end its search.
const DEFAULT_ANALYSIS_TIME_LIMIT: Duration = Duration::from_secs(300);

/// Converts `options` to the limits of the history checker, without a deadline.
pub fn build_analysis_limits(options: &Options) -> Limits {
    let memory_bytes = options.memory_limit.unwrap_or_else(splitvote_checker::get_default_memory_limit);
    Limits { deadline: None, memory_bytes, interrupt: options.interrupt.clone() }
}

/// Returns `limits` with the deadline of a history whose reading began at `started`.
pub fn add_deadline(started: Instant, options: &Options, limits: &Limits) -> Limits {
    Limits {
        deadline: started.checked_add(options.time_limit.unwrap_or(DEFAULT_ANALYSIS_TIME_LIMIT)),
        ..limits.clone()
    }
}

/// Runs `read`, which may block on a pipe, on a separate thread. The thread is abandoned if an
/// interrupt or the time limit of `options` comes first.
pub fn wait_for_input<T: Send + 'static>(
    options: &Options,
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Result<T, StopReason>> {
    let (started, (sender, receiver)) = (Instant::now(), mpsc::channel());
    std::thread::Builder::new().spawn(move || sender.send(read()))?;
    loop {
        match receiver.recv_timeout(INPUT_POLL_INTERVAL) {
            // Ctrl-C also ends the writer of a pipeline, so the input may be incomplete.
            _ if options.interrupt.load(Ordering::Relaxed) => return Ok(Err(StopReason::Interrupted)),
            Err(RecvTimeoutError::Timeout) if options.time_limit.is_some_and(|limit| started.elapsed() >= limit) => {
                return Ok(Err(StopReason::TimeLimit));
            }
            Err(RecvTimeoutError::Timeout) => {}
            received => return received?.map(Ok),
        }
    }
}
