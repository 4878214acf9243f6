//! Converts a failed allocation to the verdict `unknown`, where Rust would abort the process.
//!
//! Searches stop at their memory limit on their own. This allocator handles the allocations that they do not count,
//! such as the parsed history, when the operating system refuses memory, as it does under `ulimit -v`.

use splitvote_checker::cli::Status;
use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::{Mutex, PoisonError};

/// The system allocator, except that it ends the process when an allocation fails.
pub struct ExitOnFailure;

/// The `(output, exit_status)` of a failed allocation. The output is rendered in advance, because rendering allocates.
static FAILURE_RESULT: Mutex<Option<(String, Status)>> = Mutex::new(None);

/// Sets the `output` and the exit `status` for an allocation that fails from now on.
pub fn set_failure_result(output: String, status: Status) {
    // Standard output allocates its buffer on first use.
    let _ = std::io::stdout();
    *FAILURE_RESULT.lock().unwrap_or_else(PoisonError::into_inner) = Some((output, status));
}

#[inline]
fn exit_if_null(pointer: *mut u8) -> *mut u8 {
    if pointer.is_null() { exit_with_failure_result() } else { pointer }
}

#[cold]
fn exit_with_failure_result() -> ! {
    // The lock is never released, so only one thread prints.
    let result = FAILURE_RESULT.lock().unwrap_or_else(PoisonError::into_inner);
    let status = match &*result {
        Some((output, status)) => {
            let _ = writeln!(std::io::stdout(), "{output}");
            *status
        }
        None => {
            let _ = writeln!(std::io::stderr(), "error: the operating system refused more memory");
            Status::Unknown
        }
    };
    // `std::process::exit` runs thread-local destructors, which may allocate and then wait for the lock above.
    signal_hook::low_level::exit(status.get_exit_code().into())
}

// SAFETY: Each method passes its arguments to `System` unchanged and returns the result, or does not return.
#[expect(unsafe_code, reason = "a global allocator cannot be written in safe Rust")]
unsafe impl GlobalAlloc for ExitOnFailure {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        exit_if_null(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        exit_if_null(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        exit_if_null(unsafe { System.realloc(pointer, layout, new_size) })
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}
