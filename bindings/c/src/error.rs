//! Turns every error and panic into a status, and keeps its message for the calling thread.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::pointer::{Text, to_c};

/// How a call ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum clflow_status {
    /// It succeeded.
    CLFLOW_OK = 0,
    /// A handle is null, freed or of another kind.
    CLFLOW_BAD_HANDLE = 1,
    /// An argument, the graph, its data or the machine was refused. Nothing ran.
    CLFLOW_REFUSED = 2,
    /// The pipeline is in another call, on another thread or around a host function.
    CLFLOW_BUSY = 3,
    /// A node or the driver failed.
    CLFLOW_FAILED = 4,
    /// The run was cancelled.
    CLFLOW_CANCELLED = 5,
    /// clflow has a bug.
    CLFLOW_INTERNAL_ERROR = 6,
}
use clflow_status::*;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub status: clflow_status,
    pub message: String,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: clflow_status, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(CLFLOW_REFUSED, message)
    }

    /// Says which kernel or node it is about.
    pub fn of(self, kind: &str, name: &str) -> Self {
        Self::new(self.status, format!("{kind} `{name}`: {}", self.message))
    }
}

impl From<clflow::Error> for Failure {
    fn from(error: clflow::Error) -> Self {
        let status = match error.status() {
            clflow::Status::Cancelled => CLFLOW_CANCELLED,
            _ if error.is_refusal() => CLFLOW_REFUSED,
            _ => CLFLOW_FAILED,
        };
        Self::new(status, error)
    }
}

impl From<clflow::opencl::Error> for Failure {
    fn from(error: clflow::opencl::Error) -> Self {
        clflow::Error::from(error).into()
    }
}

impl From<clflow::GraphError> for Failure {
    fn from(error: clflow::GraphError) -> Self {
        Self::refused(error)
    }
}

impl From<clflow::ParseError> for Failure {
    fn from(error: clflow::ParseError) -> Self {
        Self::refused(error)
    }
}

/// A thread's last error. Text that is replaced is overwritten but never freed, so a pointer that C took too
/// early, as in `printf("%d %s", call(), clflow_last_error())`, does not dangle.
struct LastError {
    /// The text is in the last, and each is at least twice as large as the one before.
    buffers: Vec<Box<[Cell<u8>]>>,
}

/// Most messages fit in this many bytes.
const FIRST_BUFFER: usize = 1024;

impl LastError {
    fn with_room(&mut self, bytes: usize) -> &[Cell<u8>] {
        if self.buffers.last().is_none_or(|buffer| buffer.len() < bytes) {
            self.buffers.push(vec![Cell::new(0); bytes.next_power_of_two().max(FIRST_BUFFER)].into());
        }
        &self.buffers[self.buffers.len() - 1]
    }

    fn replace(&mut self, message: &str) -> String {
        let old: Vec<_> = self.with_room(1).iter().map(Cell::get).take_while(|&byte| byte != 0).collect();
        let new = to_c(message).into_bytes_with_nul();
        self.with_room(new.len()).iter().zip(new).for_each(|(cell, byte)| cell.set(byte));
        String::from_utf8_lossy(&old).into()
    }
}

thread_local! {
    static LAST_ERROR: RefCell<LastError> = const { RefCell::new(LastError { buffers: Vec::new() }) };
}

/// A thread that is ending, as in a C++ destructor at exit, has no last error.
pub(crate) fn replace_last_error(message: &str) -> String {
    LAST_ERROR.try_with(|last| last.borrow_mut().replace(message)).unwrap_or_default()
}

/// Turns a panic into a failure.
pub(crate) fn catch(body: impl FnOnce() -> Result) -> Result {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().copied();
        let text = literal.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("a panic");
        Err(Failure::new(CLFLOW_INTERNAL_ERROR, format!("a bug in clflow: {text}")))
    })
}

/// Runs the body of an exported function.
pub(crate) fn guard(body: impl FnOnce() -> Result) -> clflow_status {
    let Err(failure) = catch(body) else { return CLFLOW_OK };
    replace_last_error(&failure.message);
    failure.status
}

/// Why the last call that failed on this thread did, or "". The thread's next failure may replace the text.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow_mut().with_room(1).as_ptr().cast()).unwrap_or(c"".as_ptr())
}

/// Gives the reason that a function of yours fails, as in `return clflow_fail("no peak");`.
#[unsafe(no_mangle)]
pub extern "C" fn clflow_fail(reason: Text) -> c_int {
    guard(|| Err(Failure::new(CLFLOW_FAILED, reason.get("reason")?))) as c_int
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("index {}\0", 3)), CLFLOW_INTERNAL_ERROR);
        assert_eq!(replace_last_error(""), "a bug in clflow: index 3\\0");
    }
}
