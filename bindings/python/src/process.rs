//! What the package knows of its process: the main thread, forks, and the interpreter's exit.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use pyo3::prelude::*;

/// Python's name for the one thread that runs signal handlers.
static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);
/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
/// How many [`Busy`]s there are.
static BUSY: AtomicUsize = AtomicUsize::new(0);

#[pyfunction]
pub fn set_main_thread(ident: u64) {
    MAIN_THREAD.store(ident, SeqCst);
}

/// Called in a forked child, whose only thread becomes its main one.
#[pyfunction]
pub fn forked() {
    FORKS.fetch_add(1, SeqCst);
    BUSY.store(0, SeqCst);
    set_main_thread(this_thread());
}

/// From now on, other threads than the main one are turned away.
#[pyfunction]
pub fn begin_exit() {
    EXITING.store(true, SeqCst);
}

/// How many calls may be inside a driver, which must not be unloaded under them.
#[pyfunction]
pub fn waiting_calls() -> usize {
    BUSY.load(SeqCst)
}

fn this_thread() -> u64 {
    // SAFETY: it needs no interpreter, and only names the caller.
    let ident = unsafe { pyo3::ffi::PyThread_get_thread_ident() };
    #[allow(clippy::useless_conversion, reason = "a C long has 32 bits on Windows")]
    ident.into()
}

pub fn is_main_thread() -> bool {
    this_thread() == MAIN_THREAD.load(SeqCst)
}

pub fn is_exiting() -> bool {
    EXITING.load(SeqCst)
}

/// Whether the interpreter is exiting, and the caller is a thread that it will not wait for.
pub fn is_left_behind() -> bool {
    is_exiting() && !is_main_thread()
}

/// Counts one call among the [`waiting_calls`].
pub struct Busy {
    forks: usize,
}

impl Busy {
    pub fn new() -> Self {
        BUSY.fetch_add(1, SeqCst);
        Self { forks: FORKS.load(SeqCst) }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        if self.forks == FORKS.load(SeqCst) {
            BUSY.fetch_sub(1, SeqCst);
        }
    }
}

/// A value with threads or drivers behind it, which only the process that made it can use.
pub struct ProcessBound<T: Send> {
    value: ManuallyDrop<T>,
    forks: usize,
}

impl<T: Send> ProcessBound<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), forks: FORKS.load(SeqCst) }
    }

    /// `None` in a forked child.
    pub fn get(&self) -> Option<&T> {
        (self.forks == FORKS.load(SeqCst)).then_some(&*self.value)
    }
}

impl<T: Send> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        // Its destructor waits for threads: a child has none of them, and at exit they may never end.
        if self.get().is_none() || is_exiting() {
            return;
        }
        // SAFETY: it is not used again.
        let value = unsafe { ManuallyDrop::take(&mut self.value) };
        let busy = Busy::new();
        Python::attach(|py| py.detach(move || drop((value, busy))));
    }
}
