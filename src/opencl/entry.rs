//! How to reach one device's driver, whatever the state of its context.

use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};

use cl3::OpenCl;
use parking_lot::Mutex;

use super::cl::{self, ClError, RawHandle, Status, status};
use super::library::is_forked;

/// Held around every call to a driver that is not thread-safe. Oclgrind keeps unguarded tables for
/// the whole process, so one lock per context would not do.
static SERIAL: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// For the calls that opencl3's types do not suit; see [`cl`](super::cl).
    pub api: &'static OpenCl,
    /// Whether the driver takes only one call at a time.
    pub serial: bool,
    /// Whether its `clFinish` may return before the commands are over.
    pub early_finish: bool,
}

impl Entry {
    #[inline(always)]
    pub fn run<T>(self, body: impl FnOnce() -> T) -> T {
        let _alone = self.serial.then(|| SERIAL.lock());
        body()
    }

    /// Retains, drains or releases an object, unless it was inherited through a fork.
    #[inline(always)]
    pub fn manage(self, body: impl FnOnce(&OpenCl)) {
        if !is_forked() {
            self.run(|| body(self.api));
        }
    }

    /// `clFinish`, for use within a call.
    #[inline]
    pub fn finish(self, queue: RawHandle) -> Status {
        let marked = if self.early_finish { self.await_marker(queue) } else { Ok(()) };
        opencl3::command_queue::finish(queue).map_err(ClError).and(marked)
    }

    /// It waits for the marker's event, since another thread could flush the marker before a `clFinish`.
    fn await_marker(self, queue: RawHandle) -> Status {
        self.with_marker(queue, |marker| marker.wait())?
    }

    /// Enqueues a marker, and lends its event to `body`. For use within a call.
    pub fn with_marker<T>(self, queue: RawHandle, body: impl FnOnce(&cl::Event) -> T) -> Status<T> {
        let mut event = null_mut();
        status(self.api.clEnqueueMarkerWithWaitList(queue, 0, null(), &raw mut event))?;
        let result = body(&ManuallyDrop::new(cl::Event::new(event)));
        self.api.clReleaseEvent(event);
        Ok(result)
    }
}
