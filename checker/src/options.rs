//! The options and progress reports of a search.

use crate::Checkpoint;
use crate::memory::{AddressSpace, THREAD_STACK_BYTES};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// Resources and limits of one search. The default uses every core and stops only for memory.
#[derive(Clone, Default)]
pub struct Options {
    /// The number of worker threads. `None` uses all cores.
    pub threads: Option<NonZeroUsize>,
    /// The maximum duration of the search.
    pub time_limit: Option<Duration>,
    /// The process's maximum resident size in bytes. If `None`, the process may use four fifths of what the machine and
    /// its cgroups have free. An address-space limit (`ulimit -v`) applies in either case.
    pub memory_limit: Option<u64>,
    /// The interrupt flag. The search stops when another thread sets it.
    pub interrupt: Arc<AtomicBool>,
    /// The progress callback, which is called about ten times a second.
    pub on_progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    /// The name of a `sometimes` property. The search ends with a trace when it reaches that property.
    pub goal: Option<&'static str>,
    /// The maximum number of steps of the behaviours to check. A pass then covers only those.
    pub max_depth: Option<usize>,
    /// The checkpoint from which the search resumes, to which it saves its progress, and to which it spills at the
    /// memory limit.
    pub checkpoint: Option<Checkpoint>,
}

/// The progress of a running search.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The number of distinct states found, or of completed runs in a campaign.
    pub states: u64,
    /// The number of steps up to which every behaviour has been checked, or `None` if the search does not track depth.
    pub depth: Option<usize>,
    /// The time since the search began.
    pub elapsed: Duration,
}

impl Options {
    /// Returns the number of threads that a search will use. An address-space limit may reduce that number.
    pub fn thread_count(&self) -> usize {
        let requested = self.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        AddressSpace::get().map_or(requested, |space| requested.min(space.get_max_threads()))
    }

    /// Returns whether an option is set that only the general breadth-first search supports.
    pub(crate) fn needs_general_search(&self) -> bool {
        self.max_depth.is_some() || self.checkpoint.is_some()
    }

    /// Runs `job` on a pool of [`thread_count`](Self::thread_count) threads, or on the current thread if they cannot
    /// be spawned.
    pub fn run_in_pool<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        let builder = || rayon::ThreadPoolBuilder::new().stack_size(THREAD_STACK_BYTES as usize);
        let pool = builder().num_threads(self.thread_count()).build();
        match pool.or_else(|_| builder().num_threads(1).use_current_thread().build()) {
            Ok(pool) => pool.install(job),
            // This thread already belongs to a pool, which `job` then uses.
            Err(_) => job(),
        }
    }
}
