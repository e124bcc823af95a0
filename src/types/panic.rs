//! Keeps a panic of the user's code from unwinding through ours.
//!
//! Whatever the user's code hands over is code too: a panic's payload, or an error, may panic when dropped.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Calls user code, and returns the message of its panic as an error. A payload that is itself a boxed error
/// is kept, which is how a binding's callback fails with its language's exception.
#[inline]
pub(crate) fn catch<T>(call: impl FnOnce() -> T) -> Result<T, Cause> {
    catch_unwind(AssertUnwindSafe(call)).map_err(describe)
}

/// Drops a value of the user's, and ignores a panic in its destructor.
pub(crate) fn discard<T>(value: T) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| drop(value))) {
        // Dropping this one could panic in turn, without end.
        std::mem::forget(payload);
    }
}

#[cold]
fn describe(payload: Box<dyn Any + Send>) -> Cause {
    let payload = match payload.downcast::<Cause>() {
        Ok(cause) => return *cause,
        Err(other) => other,
    };
    let literal = payload.downcast_ref::<&str>().copied();
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = match literal.or(formatted) {
        Some(text) => format!("it panicked: {text}"),
        None => "it panicked".into(),
    };
    discard(payload);
    message.into()
}
