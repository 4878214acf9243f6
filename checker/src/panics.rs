//! Converts a model's panic into an error value, and suppresses the message that Rust would print.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// A panic in a model's code. It displays as the panic's message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PanicError(pub String);

/// Runs `job`, and returns an error if it panics. Panics outside `job` print their message as usual.
pub(crate) fn catch_panic<T>(job: impl FnOnce() -> T) -> Result<T, PanicError> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING.get() {
                print(info);
            }
        }));
    });
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(job));
    IS_CATCHING.set(was_catching);
    result.map_err(|payload| match payload.downcast::<String>() {
        Ok(message) => PanicError(*message),
        Err(payload) => PanicError(payload.downcast_ref::<&str>().unwrap_or(&"no message").to_string()),
    })
}
