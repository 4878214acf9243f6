//! Enforces the time limit, memory limit and interrupt flag of a running search, and reports its progress.

use crate::memory::{self, AddressSpace, MemoryUsage};
use crate::{Options, Progress, StopReason};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// The interval at which [`LimitMonitor::poll_limits`] measures the process's memory, which takes a few system calls.
const MEMORY_POLL_MICROS: u64 = 2_000;

/// Allocations below this size do not trigger their own memory measurement.
const MIN_RESERVATION_BYTES: u64 = 1 << 20;

/// Below this resident size the default memory limit is not computed, because that would slow the smallest searches.
const MIN_CHECKED_BYTES: u64 = 16 << 20;

/// The percentage of a limited address space that a search may use, given that it calls [`LimitMonitor::check_limits`]
/// before its largest allocations.
const SEARCH_ADDRESS_SPACE_PERCENT: u64 = 66;

/// The percentage of a limited address space that a job may use if its collections can all double between two checks.
const DOUBLING_ADDRESS_SPACE_PERCENT: u64 = 40;

pub(crate) struct LimitMonitor<'a> {
    pub options: &'a Options,
    started: Instant,
    next_progress: Mutex<Duration>,
    default_memory_limit: OnceLock<u64>,
    address_space_percent: u64,
    next_memory_poll_micros: AtomicU64,
    /// Whether the last memory poll exceeded the limit. All threads share this flag.
    is_over_memory_limit: AtomicBool,
    /// The bytes that threads are allocating inside [`LimitMonitor::reserve_memory`].
    reserved_bytes: AtomicU64,
}

impl<'a> LimitMonitor<'a> {
    pub fn new(options: &'a Options) -> Self {
        LimitMonitor {
            options,
            started: Instant::now(),
            next_progress: Mutex::new(PROGRESS_INTERVAL),
            default_memory_limit: OnceLock::new(),
            address_space_percent: SEARCH_ADDRESS_SPACE_PERCENT,
            next_memory_poll_micros: AtomicU64::new(0),
            is_over_memory_limit: AtomicBool::new(false),
            reserved_bytes: AtomicU64::new(0),
        }
    }

    /// Creates a monitor with extra address-space headroom, for a job that cannot predict its allocations, such as a
    /// simulation.
    pub fn with_headroom(options: &'a Options) -> Self {
        LimitMonitor { address_space_percent: DOUBLING_ADDRESS_SPACE_PERCENT, ..LimitMonitor::new(options) }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Checks the interrupt flag and the time limit. It is cheap enough to call every few microseconds.
    pub fn check_time(&self) -> Result<(), StopReason> {
        if self.options.interrupt.load(Ordering::Relaxed) {
            return Err(StopReason::Interrupted);
        }
        match self.options.time_limit {
            Some(limit) if self.elapsed() >= limit => Err(StopReason::TimeLimit),
            _ => Ok(()),
        }
    }

    /// Checks every limit, measuring memory only if no thread has done so recently. It is cheap enough to call every
    /// few microseconds.
    pub fn poll_limits(&self) -> Result<(), StopReason> {
        self.check_time()?;
        let now_micros = self.elapsed().as_micros() as u64;
        if now_micros >= self.next_memory_poll_micros.load(Ordering::Relaxed) {
            self.next_memory_poll_micros.store(now_micros + MEMORY_POLL_MICROS, Ordering::Relaxed);
            self.is_over_memory_limit.store(!self.has_memory_for(0), Ordering::Relaxed);
        }
        if self.is_over_memory_limit.load(Ordering::Relaxed) { Err(StopReason::MemoryLimit) } else { Ok(()) }
    }

    /// Makes the next [`poll_limits`](Self::poll_limits) measure the memory, because some has been freed.
    pub fn repeat_memory_poll(&self) {
        self.next_memory_poll_micros.store(0, Ordering::Relaxed);
        self.is_over_memory_limit.store(false, Ordering::Relaxed);
    }

    /// Checks that no limit is exceeded, and that `additional_bytes` more can be allocated.
    pub fn check_limits(&self, additional_bytes: u64) -> Result<(), StopReason> {
        self.check_time()?;
        if self.has_memory_for(additional_bytes) { Ok(()) } else { Err(StopReason::MemoryLimit) }
    }

    /// Calls `allocate`, which allocates about `bytes` bytes, if the memory limit allows that many in addition to the
    /// bytes that other threads are allocating through this method.
    pub fn reserve_memory<T>(&self, bytes: u64, allocate: impl FnOnce() -> T) -> Result<T, StopReason> {
        if bytes < MIN_RESERVATION_BYTES {
            return self.poll_limits().map(|()| allocate());
        }
        let total_bytes = self.reserved_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let result = self.check_limits(total_bytes).map(|()| allocate());
        self.reserved_bytes.fetch_sub(bytes, Ordering::Relaxed);
        result
    }

    /// Returns whether `additional_bytes` can be allocated. The address-space limit applies even if the options give a
    /// higher memory limit.
    pub fn has_memory_for(&self, additional_bytes: u64) -> bool {
        let MemoryUsage { resident_bytes, virtual_bytes } = MemoryUsage::measure();
        let required_bytes = resident_bytes.saturating_add(additional_bytes);
        let is_unchecked = self.options.memory_limit.is_none() && required_bytes < MIN_CHECKED_BYTES;
        (is_unchecked || required_bytes <= self.get_memory_limit())
            && AddressSpace::get().is_none_or(|space| {
                space.is_within(virtual_bytes.saturating_add(additional_bytes), self.address_space_percent)
            })
    }

    /// Returns the maximum resident size in bytes.
    pub fn get_memory_limit(&self) -> u64 {
        let compute_default = || MemoryUsage::measure().resident_bytes.saturating_add(memory::get_resident_budget());
        self.options.memory_limit.unwrap_or_else(|| *self.default_memory_limit.get_or_init(compute_default))
    }

    pub fn report_progress(&self, states: u64, depth: Option<usize>) {
        let Some(on_progress) = &self.options.on_progress else { return };
        let elapsed = self.elapsed();
        let mut next = self.next_progress.lock().expect("no thread panics while it holds the lock");
        if elapsed >= *next {
            *next = elapsed + PROGRESS_INTERVAL;
            on_progress(Progress { states, depth, elapsed });
        }
    }
}

impl Options {
    /// Returns a function that checks these limits, counting time from now. It is cheap enough to
    /// pass to a [`Simulator`](crate::simulation::Simulator) that runs outside a campaign.
    pub fn monitor_limits(&self) -> impl Fn() -> Result<(), StopReason> + Sync {
        let monitor = LimitMonitor::with_headroom(self);
        move || monitor.poll_limits()
    }

    /// Returns whether the process can allocate `additional_bytes` and stay within its memory limit.
    pub fn has_memory_for(&self, additional_bytes: u64) -> bool {
        LimitMonitor::new(self).has_memory_for(additional_bytes)
    }
}
