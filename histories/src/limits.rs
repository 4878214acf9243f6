//! The time and memory limits of a check.

use serde::Serialize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// The resources that a search may use. Deciding linearizability is NP-complete, so some histories exhaust these
/// limits.
#[derive(Clone, Debug)]
pub struct Limits {
    /// The instant at which searches stop.
    pub deadline: Option<Instant>,
    /// The approximate number of bytes that all searches may hold together, excluding the history. The default is 2
    /// GiB.
    pub memory_bytes: u64,
    /// Searches stop when another thread sets this flag.
    pub interrupt: Arc<AtomicBool>,
}

/// The reason why a search stopped without a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    /// The deadline passed.
    #[error("the time limit ran out")]
    TimeLimit,
    /// The search exceeded the memory limit.
    #[error("the memory limit was reached")]
    MemoryLimit,
    /// The caller set the interrupt flag.
    #[error("the search was interrupted")]
    Interrupted,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { deadline: None, memory_bytes: 2 << 30, interrupt: Arc::default() }
    }
}

impl Limits {
    /// Returns the limit that stops a search which holds `bytes` of memory, if any.
    pub(crate) fn check_limits(&self, bytes: usize) -> Result<(), StopReason> {
        if self.interrupt.load(Ordering::Relaxed) {
            Err(StopReason::Interrupted)
        } else if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            Err(StopReason::TimeLimit)
        } else if bytes as u64 > self.memory_bytes {
            Err(StopReason::MemoryLimit)
        } else {
            Ok(())
        }
    }
}
