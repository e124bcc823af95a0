//! The one gate through which a context's calls reach the driver.
//!
//! Invariant: once [`Gate::close`] returns, no call is inside the driver and none will enter, so
//! handles can be released under their owners. A call adds one to `entered` and, when it is done, one
//! to `left`; closing sets the top bit of `entered` and waits for `left` to catch up. The same ticket
//! counts calls and picks the one to fail. Retains and releases do not pass the gate.

use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use cl3::OpenCl;
use opencl3::error_codes::{CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES, DLOPEN_FUNCTION_NOT_AVAILABLE};
use parking_lot::Mutex;

use super::handlers::Handlers;
use super::library::is_forked;
use super::object::Registry;
use super::{Error, RawHandle, Result};

const CLOSED: u64 = 1 << 63;

/// Held around every call to a driver that is not thread-safe. Oclgrind keeps unguarded tables for
/// the whole process, so one lock per context would not do.
static SERIAL: Mutex<()> = Mutex::new(());

/// The result of a call, with the driver's code as the error.
pub(super) type Status<T = ()> = Result<T, i32>;

/// Turns what an entry point returned into a result. `None` means that the library lacks it.
#[inline]
pub(super) fn status(code: Option<i32>) -> Status {
    match code {
        Some(0) => Ok(()),
        Some(code) => Err(code),
        None => Err(DLOPEN_FUNCTION_NOT_AVAILABLE),
    }
}

/// Calls an entry point that returns a pointer and stores its error code through the last argument.
pub(super) fn created(make: impl FnOnce(*mut i32) -> Option<RawHandle>) -> Status<RawHandle> {
    let mut code = 0;
    let raw = make(&raw mut code).ok_or(DLOPEN_FUNCTION_NOT_AVAILABLE)?;
    status(Some(code)).map(|()| raw)
}

/// Asks an entry point for the length of a list, and then for the list. `ask` passes on the room that
/// there is, where the items go, and where their number goes.
pub(super) fn list<T: Clone, N: Count>(
    blank: T,
    ask: impl Fn(N, *mut T, *mut N) -> Option<i32>,
) -> Status<Vec<T>> {
    let mut count = N::default();
    status(ask(N::default(), null_mut(), &raw mut count))?;
    let mut items = vec![blank; count.try_into().map_err(|_| CL_OUT_OF_HOST_MEMORY)?];
    if !items.is_empty() {
        status(ask(count, items.as_mut_ptr(), null_mut()))?;
    }
    Ok(items)
}

/// A type in which the C API counts the items of a list.
pub(super) trait Count: Copy + Default + TryInto<usize> {}
impl Count for u32 {}
impl Count for usize {}

/// The bytes of an info query, given the function and its arguments up to the parameter's name.
macro_rules! query {
    ($api:ident.$function:ident($($argument:expr),*)) => {
        $crate::opencl::driver::list(0u8, |room, to, len| $api.$function($($argument,)* room, to.cast(), len))
    };
}
pub(super) use query;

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
            std::thread::sleep(Duration::from_micros(100));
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

/// How to reach one device's driver, whatever the state of the gate.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub api: &'static OpenCl,
    pub serial: bool,
    pub early_finish: bool,
}

impl Entry {
    #[inline(always)]
    fn run<T>(self, body: impl FnOnce(&OpenCl) -> T) -> T {
        let _alone = self.serial.then(|| SERIAL.lock());
        body(self.api)
    }

    /// Retains, drains or releases an object, unless it was inherited through a fork.
    #[inline(always)]
    pub fn manage(self, body: impl FnOnce(&OpenCl)) {
        if !is_forked() {
            self.run(body);
        }
    }

    /// `clFinish`, for use within a call.
    #[inline]
    pub fn finish(self, queue: RawHandle) -> Status {
        let marked = if self.early_finish { self.await_marker(queue) } else { Ok(()) };
        status(self.api.clFinish(queue)).and(marked)
    }

    /// It waits for the marker's event, since another thread could flush the marker before a `clFinish`.
    fn await_marker(self, queue: RawHandle) -> Status {
        let mut event = null_mut();
        status(self.api.clEnqueueMarkerWithWaitList(queue, 0, null(), &raw mut event))?;
        let waited = status(self.api.clWaitForEvents(1, &event));
        self.api.clReleaseEvent(event);
        waited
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
    pub fn call<T>(&self, name: &'static str, body: impl FnOnce(&OpenCl) -> Status<T>) -> Result<T> {
        self.create(name, body, |_| ())
    }

    /// Makes one call, and shows its result to `record` before a release can begin.
    #[inline(always)]
    pub fn create<T>(
        &self,
        name: &'static str,
        body: impl FnOnce(&OpenCl) -> Status<T>,
        record: impl FnOnce(&T),
    ) -> Result<T> {
        self.pass(
            name,
            |doomed| if doomed { Err(CL_OUT_OF_RESOURCES) } else { self.entry.run(body).inspect(record) },
        )
    }

    /// Makes a call on behalf of another context, unless this one is released. It is neither counted
    /// nor made to fail.
    pub fn uncounted<T>(&self, body: impl FnOnce(&OpenCl) -> T) {
        let _releasing = self.gate.releasing.lock();
        if self.gate.check_open().is_ok() {
            self.entry.run(body);
        }
    }

    /// Makes a call that waits. It really waits even when it is made to fail.
    pub fn wait(&self, name: &'static str, body: impl FnOnce(&OpenCl) -> Status) -> Result<()> {
        self.pass(name, |doomed| {
            self.entry.run(body).and(if doomed { Err(CL_OUT_OF_RESOURCES) } else { Ok(()) })
        })?;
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
        outcome.map_err(|code| self.gate.failed(name, code))
    }
}

/// Reads a fixed-size value from the bytes of an info query. Missing bytes read as zero.
pub(super) fn value<T: bytemuck::Pod>(bytes: Vec<u8>) -> T {
    let mut value = T::zeroed();
    bytemuck::bytes_of_mut(&mut value).iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
    value
}

/// Reads a string from the bytes of an info query.
pub(super) fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).trim_matches(|c: char| c == '\0' || c.is_whitespace()).to_owned()
}
