//! The one gate through which a context's calls reach the driver.
//!
//! Invariant: once [`Gate::close`] returns, no call is inside the driver and none will enter, so
//! handles can be released under their owners. A call adds one to `entered` and, when it is done, one
//! to `left`; closing sets the top bit of `entered` and waits for `left` to catch up. The same ticket
//! counts calls and picks the one to fail. Retains and releases do not pass the gate.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use opencl3::error_codes::CL_OUT_OF_RESOURCES;
use parking_lot::Mutex;

use super::cl::{ClError, Status};
use super::entry::Entry;
use super::handlers::Handlers;
use super::library::is_forked;
use super::registry::Registry;
use super::{Error, Result};

/// The bit of [`Gate::entered`] that says so.
const CLOSED: u64 = 1 << 63;

/// How often a release looks for the calls under way to have left. Those are mostly waits, which take
/// longer than this, and signalling would cost every call something.
const CLOSING_POLL: Duration = Duration::from_micros(100);

/// What a call fails with when a test wants it to.
const INJECTED: ClError = ClError(CL_OUT_OF_RESOURCES);

/// What all objects of one context share.
#[derive(Default)]
pub(super) struct Gate {
    entered: AtomicU64,
    left: AtomicU64,
    /// The number of the call that a test wants to fail, counting from one.
    fail_at: AtomicU64,
    /// Held for the whole of a release.
    releasing: Mutex<()>,
    pub events: AtomicUsize,
    pub objects: Registry,
    pub handlers: Handlers,
}

#[cfg(feature = "_fault-injection")]
impl Gate {
    pub fn calls(&self) -> u64 {
        self.entered.load(Relaxed) & !CLOSED
    }

    pub fn fail_call(&self, n: u64) {
        self.fail_at.store(if n == 0 { 0 } else { self.calls().saturating_add(n) }, Relaxed);
    }
}

impl Gate {
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if is_forked() {
            return Err(Error::Forked);
        }
        if self.entered.load(Relaxed) & CLOSED == 0 { Ok(()) } else { Err(Error::Released) }
    }

    /// Shuts out new calls, waits for those under way, and releases every object.
    pub fn close(&self) {
        // The calls that were under way at a fork never leave.
        if is_forked() {
            return;
        }
        let _releasing = self.releasing.lock();
        self.entered.fetch_or(CLOSED, AcqRel);
        // `left` is read first: it never exceeds `entered`, so equality means that nobody was inside.
        while self.left.load(Acquire) != self.entered.load(Acquire) & !CLOSED {
            std::thread::sleep(CLOSING_POLL);
        }
        self.objects.release_all();
    }

    /// Takes a ticket, unless the gate is closed.
    #[inline]
    fn enter(&self) -> Option<Inside<'_>> {
        let next = |entered: u64| (entered & CLOSED == 0).then_some(entered + 1);
        let before = self.entered.fetch_update(Acquire, Relaxed, next).ok()?;
        let doomed = cfg!(feature = "_fault-injection") && before + 1 == self.fail_at.load(Relaxed);
        Some(Inside { gate: self, doomed })
    }

    /// The error for a closed gate. It is given only once the queues have drained, so that a caller
    /// may then free the host memory of its transfers.
    #[cold]
    fn released(&self) -> Error {
        drop(self.releasing.lock());
        Error::Released
    }

    #[cold]
    fn failed(&self, call: &'static str, code: i32) -> Error {
        self.handlers.report(Error::Call { call, code })
    }
}

struct Inside<'a> {
    gate: &'a Gate,
    /// Whether a test wants this call to fail.
    doomed: bool,
}

impl Drop for Inside<'_> {
    #[inline]
    fn drop(&mut self) {
        self.gate.left.fetch_add(1, Release);
    }
}

/// One device's driver, behind its context's gate.
#[derive(Clone)]
pub(super) struct Driver {
    pub gate: Arc<Gate>,
    pub entry: Entry,
}

impl Driver {
    /// Makes one call. Every handle of this context is valid while `body` runs, which must not make
    /// another call or drop an object.
    #[inline(always)]
    pub fn call<T>(&self, name: &'static str, body: impl FnOnce() -> Status<T>) -> Result<T> {
        self.create(name, body, |_| ())
    }

    /// Makes one call, and shows its result to `record` before a release can begin.
    #[inline(always)]
    pub fn create<T>(
        &self,
        name: &'static str,
        body: impl FnOnce() -> Status<T>,
        record: impl FnOnce(&T),
    ) -> Result<T> {
        self.pass(name, |doomed| if doomed { Err(INJECTED) } else { self.entry.run(body).inspect(record) })
    }

    /// Makes a call on behalf of another context, unless this one is released. It is neither counted
    /// nor made to fail.
    pub fn uncounted<T>(&self, body: impl FnOnce() -> T) {
        let _releasing = self.gate.releasing.lock();
        if self.gate.check_open().is_ok() {
            self.entry.run(body);
        }
    }

    /// Makes a call that waits. It really waits even when it is made to fail.
    pub fn wait(&self, name: &'static str, body: impl FnOnce() -> Status) -> Result<()> {
        self.pass(name, |doomed| self.entry.run(body).and(if doomed { Err(INJECTED) } else { Ok(()) }))?;
        self.gate.handlers.deliver_notices();
        Ok(())
    }

    #[inline(always)]
    fn pass<T>(&self, name: &'static str, body: impl FnOnce(bool) -> Status<T>) -> Result<T> {
        if is_forked() {
            return Err(Error::Forked);
        }
        let Some(inside) = self.gate.enter() else { return Err(self.gate.released()) };
        let outcome = body(inside.doomed);
        // Handlers run outside the gate, so that they may release the context.
        drop(inside);
        outcome.map_err(|ClError(code)| self.gate.failed(name, code))
    }
}
