//! Waits for the library without holding the GIL, and without deafening the main thread to Ctrl-C.
//!
//! Only the main thread runs signal handlers, and only between two calls. So it hands long work to a helper
//! thread and keeps looking for signals. Any other thread just does its work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::process::{self, Busy, ProcessBound};
use crate::{calls, error};

/// How long a signal may go unseen: too short for a person to notice.
pub const TICK: Duration = Duration::from_millis(50);

/// How many ticks interrupted work gets to stop, before it is left to end by itself.
const TICKS_TO_STOP: usize = 4;

/// As the main thread has. Drivers run compilers, and some run kernels, on their caller's stack.
const HELPER_STACK: usize = 8 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// A helper with nothing to do. One that is dropped ends after its job.
static IDLE_HELPER: Mutex<Option<ProcessBound<mpsc::Sender<Job>>>> = Mutex::new(None);

/// Does work that takes no longer than a tick, on this thread.
pub fn briefly<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    let busy = Busy::new();
    if process::is_left_behind() {
        return Err(error::thread_exit());
    }
    py.detach(|| guarded(busy, work)).map_err(error::unwound)
}

/// Whether [`interruptibly`] would use a helper. A host function keeps its thread, by which the library
/// knows which pipelines are waiting for it.
pub fn hears_signals() -> bool {
    process::is_main_thread() && !calls::is_inside()
}

/// Does work of any length. If a signal's handler raises, `cancel` is called, and so is not waited for long.
pub fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> T + Send + 'static,
    cancel: &(dyn Fn() + Sync),
) -> PyResult<T> {
    if !hears_signals() {
        return briefly(py, work);
    }
    let helper = take_helper()?;
    let (sender, receiver) = mpsc::sync_channel(1);
    let busy = Busy::new();
    let job = Box::new(move || drop(sender.send(guarded(busy, work))));
    error::unforked(&helper)?.send(job).expect("a helper lives as long as its sender");
    let receiver = Mutex::new(receiver);
    loop {
        match py.detach(|| receiver.lock().recv_timeout(TICK)) {
            Ok(outcome) => {
                *IDLE_HELPER.lock() = Some(helper);
                return outcome.map_err(error::unwound);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => unreachable!("a job catches its panics"),
        }
        if let Err(interruption) = py.check_signals() {
            py.detach(move || stop(receiver.into_inner(), cancel));
            return Err(interruption);
        }
    }
}

/// Cancels more than once, since the work may not have begun its run the first time.
fn stop<T>(receiver: mpsc::Receiver<T>, cancel: &dyn Fn()) {
    for _ in 0..TICKS_TO_STOP {
        cancel();
        if receiver.recv_timeout(TICK).is_ok() {
            return;
        }
    }
}

/// Calls `attempt`, which waits for at most a tick, until it gives something or a signal's handler raises.
pub fn poll<T: Send>(py: Python<'_>, mut attempt: impl FnMut() -> Option<T> + Send) -> PyResult<T> {
    loop {
        if let Some(value) = briefly(py, &mut attempt)? {
            return Ok(value);
        }
        py.check_signals()?;
    }
}

/// Calls `wait` with at most a tick each time, until it succeeds or the limit has passed. Says which.
pub fn within(
    py: Python<'_>,
    limit: Option<Duration>,
    mut wait: impl FnMut(Duration) -> bool + Send,
) -> PyResult<bool> {
    let began = Instant::now();
    poll(py, || {
        let left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(began.elapsed()));
        let is_over = wait(left.min(TICK));
        (is_over || left <= TICK).then_some(is_over)
    })
}

fn guarded<T>(_busy: Busy, work: impl FnOnce() -> T) -> std::thread::Result<T> {
    catch_unwind(AssertUnwindSafe(work))
}

fn take_helper() -> PyResult<ProcessBound<mpsc::Sender<Job>>> {
    let idle = IDLE_HELPER.lock().take();
    if let Some(helper) = idle.filter(|helper| helper.get().is_some()) {
        return Ok(helper);
    }
    let (sender, jobs) = mpsc::channel::<Job>();
    let thread = std::thread::Builder::new().name("clflow-python".into()).stack_size(HELPER_STACK);
    match thread.spawn(move || jobs.into_iter().for_each(|job| job())) {
        Ok(_) => Ok(ProcessBound::new(sender)),
        Err(cause) => Err(error::new("RunError", format!("the host cannot provide a thread: {cause}"))),
    }
}
