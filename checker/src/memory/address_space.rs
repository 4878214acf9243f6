//! The process's address-space limit: `ulimit -v`, or `ulimit -d` if that is lower.
//!
//! The limit counts memory that is reserved but never touched: thread stacks, malloc arenas and the spare capacity of
//! collections. Only Linux enforces it, so it is ignored elsewhere.

use super::MemoryUsage;
use std::sync::LazyLock;

/// The stack size of a worker thread, which is Rust's default.
pub(crate) const THREAD_STACK_BYTES: u64 = 2 << 20;

/// The address space that one worker thread needs, for its stack and its share of the work.
const BYTES_PER_THREAD: u64 = 8 * THREAD_STACK_BYTES;

/// An address-space limit. It is read once, on first use.
#[derive(Clone, Copy)]
pub(crate) struct AddressSpace {
    limit_bytes: u64,
    /// The process's virtual size when the limit was read, which is mostly its code.
    initial_bytes: u64,
}

impl AddressSpace {
    /// Returns the address-space limit, or `None` if there is none. The first call also limits the number of malloc
    /// arenas.
    pub fn get() -> Option<Self> {
        static INSTANCE: LazyLock<Option<AddressSpace>> = LazyLock::new(|| {
            let space =
                AddressSpace { limit_bytes: read_limit()?, initial_bytes: MemoryUsage::measure().virtual_bytes };
            limit_malloc_arenas(space.get_capacity());
            Some(space)
        });
        *INSTANCE
    }

    /// Returns the bytes that were free when the limit was read.
    fn get_capacity(self) -> u64 {
        self.limit_bytes.saturating_sub(self.initial_bytes)
    }

    pub fn get_free_bytes(self) -> u64 {
        self.limit_bytes.saturating_sub(MemoryUsage::measure().virtual_bytes)
    }

    /// Returns the number of worker threads that fit in the address space, which is at least 1.
    pub fn get_max_threads(self) -> usize {
        usize::try_from(self.get_capacity() / BYTES_PER_THREAD).unwrap_or(usize::MAX).max(1)
    }

    /// Returns whether a process of `virtual_bytes` has used at most `percent` of the capacity.
    pub fn is_within(self, virtual_bytes: u64, percent: u64) -> bool {
        virtual_bytes.saturating_sub(self.initial_bytes) <= self.get_capacity() / 100 * percent
    }
}

#[cfg(target_os = "linux")]
fn read_limit() -> Option<u64> {
    use rustix::process::{Resource, getrlimit};
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

#[cfg(not(target_os = "linux"))]
fn read_limit() -> Option<u64> {
    None
}

/// Allows one extra arena for each GiB of `capacity_bytes`. glibc reserves 64 MiB for each arena, and
/// a thread that fails to get one maps a whole page for every allocation.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn limit_malloc_arenas(capacity_bytes: u64) {
    let arena_count = i32::try_from(1 + (capacity_bytes >> 30)).unwrap_or(i32::MAX);
    // SAFETY: `mallopt` takes two integers, and sets the parameter under the allocator's own lock.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, arena_count) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn limit_malloc_arenas(_capacity_bytes: u64) {}
