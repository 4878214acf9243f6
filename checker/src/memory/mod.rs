//! Measures how much more memory this process can allocate.
//!
//! Three limits apply. The machine's free memory and the process's cgroups bound its resident
//! memory, and the kernel kills a process that exceeds them. `ulimit -v` bounds its address space,
//! and an allocation beyond that aborts the process. Swap is not counted.

mod address_space;
mod cgroup;

pub(crate) use address_space::{AddressSpace, THREAD_STACK_BYTES};

use std::path::Path;

/// Returns the number of additional bytes that a job may allocate by default: four fifths of the memory that the
/// machine and the process's cgroups have free, [capped by the address space](cap_to_address_space).
pub fn get_default_memory_limit() -> u64 {
    cap_to_address_space(get_resident_budget())
}

/// Returns `bytes`, or half of the free address space under `ulimit -v` if that is smaller. The other half is for
/// thread stacks and for collections that double their capacity. Without such a limit, this makes no system call after
/// the first.
pub fn cap_to_address_space(bytes: u64) -> u64 {
    AddressSpace::get().map_or(bytes, |space| bytes.min(space.get_free_bytes() / 2))
}

/// Under `ulimit -v`, keeps glibc's allocator from reserving 64 MiB of address space for each thread. Every search
/// calls this function, but a program should call it before it starts threads of its own.
pub fn configure_allocator() {
    AddressSpace::get();
}

/// Returns the memory that the allocator has freed to the operating system, which glibc does not do by itself.
#[allow(unsafe_code)]
pub(crate) fn release_free_memory() {
    // SAFETY: `malloc_trim` takes an integer, and releases only free pages, under the allocator's own locks.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Returns four fifths of the resident memory that the process can still allocate.
pub(crate) fn get_resident_budget() -> u64 {
    let machine_bytes = sysinfo::System::new().ok().map(|mut system| {
        system.refresh_memory();
        system.available_memory()
    });
    let free_bytes = machine_bytes.into_iter().chain(cgroup::read_free_bytes(Path::new("/"))).min();
    free_bytes.map_or(u64::MAX, |bytes| bytes / 5 * 4)
}

/// The process's current memory usage.
#[derive(Default)]
pub(crate) struct MemoryUsage {
    pub resident_bytes: u64,
    pub virtual_bytes: u64,
}

impl MemoryUsage {
    /// Measures the process's memory. Returns zeros on a platform that does not report it.
    pub fn measure() -> Self {
        memory_stats::memory_stats().map_or_else(MemoryUsage::default, |stats| MemoryUsage {
            resident_bytes: stats.physical_mem as u64,
            virtual_bytes: stats.virtual_mem as u64,
        })
    }
}
