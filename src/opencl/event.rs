//! Events, which mark the completion of a command.
//!
//! Invariant: each [`Event`] owns one reference to its `cl_event`, which a release of the context
//! leaves alone. That keeps events out of the registry, so making one takes no lock or allocation.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use opencl3::event::{CL_COMPLETE, CL_QUEUED};

use super::cl::{self, ClError, RawHandle, Status, status};
use super::error::ensure;
use super::object::Session;
use super::queue::Position;
use super::{Context, Queue, Result, polling};

/// The completion of one command on one device.
pub struct Event {
    native: ManuallyDrop<cl::Event>,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    Queue { queue: Queue, position: Position },
    Foreign(Arc<Session>),
}

impl Context {
    /// Wraps an event of the application's own, and flushes its queue so that others may wait for it.
    /// It takes a reference of its own, so the caller keeps and releases theirs.
    ///
    /// # Safety
    /// `raw` must be a valid `cl_event`.
    pub unsafe fn adopt_event(&self, device: usize, raw: RawHandle) -> Result<Event> {
        // SAFETY: the caller vouches for it.
        unsafe { Event::adopt(self.session(device)?, raw) }
    }
}

impl Queue {
    /// As [`Context::adopt_event`], for this queue's device.
    ///
    /// # Safety
    /// `raw` must be a valid `cl_event`.
    pub unsafe fn adopt_event(&self, raw: RawHandle) -> Result<Event> {
        // SAFETY: the caller vouches for it.
        unsafe { Event::adopt(&self.object().session, raw) }
    }
}

impl Event {
    /// # Safety
    /// `raw` must be a valid `cl_event`, or null.
    unsafe fn adopt(session: &Arc<Session>, raw: RawHandle) -> Result<Self> {
        ensure!(!raw.is_null(), "the cl_event is null");
        let driver = session.driver();
        let theirs = ManuallyDrop::new(cl::Event::new(raw));
        session.check_adoptable(driver.call("clGetEventInfo", || theirs.context())?, "cl_event")?;
        // Only such a command needs a flush, and the queue of any other may be gone.
        if driver.call("clGetEventInfo", || theirs.command_execution_status())?.0 == CL_QUEUED {
            let queue = driver.call("clGetEventInfo", || theirs.command_queue())?;
            // A user event has none.
            if !queue.is_null() {
                driver.call("clFlush", || opencl3::command_queue::flush(queue).map_err(ClError))?;
            }
        }
        driver.call("clRetainEvent", || status(driver.entry.api.clRetainEvent(raw)))?;
        Ok(Self::new(raw, Origin::Foreign(session.clone())))
    }

    #[inline]
    fn new(raw: RawHandle, origin: Origin) -> Self {
        let event = Self { native: ManuallyDrop::new(cl::Event::new(raw)), origin };
        event.session().driver().gate.events.fetch_add(1, Relaxed);
        event
    }

    #[inline]
    pub(super) fn enqueued(queue: &Queue, raw: RawHandle, position: Position) -> Self {
        Self::new(raw, Origin::Queue { queue: queue.clone(), position })
    }

    /// Another reference to the `cl_event`, which the caller must release.
    pub(super) fn retained(&self) -> RawHandle {
        self.session().driver().entry.manage(|api| _ = api.clRetainEvent(self.native.get()));
        self.native.get()
    }

    /// Notes that its command is a download, besides those that come before it.
    pub(super) fn count_as_download(&mut self) {
        if let Origin::Queue { position, .. } = &mut self.origin {
            position.downloads += 1;
        }
    }

    /// Tells its queue that the command is over.
    fn note_over(&self) {
        if let Origin::Queue { queue, position } = &self.origin {
            queue.settle_downloads(position.downloads);
            queue.note_awaited(position.number);
        }
    }

    #[inline]
    fn session(&self) -> &Session {
        match &self.origin {
            Origin::Queue { queue, .. } => &queue.object().session,
            Origin::Foreign(session) => session,
        }
    }

    /// The index of its device in the context.
    pub fn device(&self) -> usize {
        self.session().index
    }

    /// The `cl_event`, valid until this is dropped. Its queue is flushed first if need be, so that
    /// commands of any queue may wait for it.
    pub fn raw(&self) -> Result<RawHandle> {
        self.session().driver().gate.check_open()?;
        self.submit().map(|()| self.native.get())
    }

    /// The same event as opencl3's, with a reference of its own. Its queue is flushed first if need be,
    /// so that commands of any queue may wait for it.
    pub fn to_opencl3(&self) -> Result<cl::Event> {
        let raw = self.raw()?;
        let driver = self.session().driver();
        driver.call("clRetainEvent", || status(driver.entry.api.clRetainEvent(raw)))?;
        Ok(cl::Event::new(raw))
    }

    /// Waits for the command, and fails if it did. It is over when this returns, even with an error.
    pub fn wait(&self) -> Result<()> {
        match &self.origin {
            Origin::Queue { queue, position } if queue.has_finished(position.number) => {
                return self.session().driver().gate.check_open();
            }
            Origin::Queue { queue, position } if queue.ends_with(position.number) => return queue.finish(),
            _ => {}
        }
        // Drivers differ in which of the two tells of a failure, and the status has the better code.
        let waited = self.session().driver().wait("clWaitForEvents", || {
            if matches!(&self.origin, Origin::Queue { queue, position } if queue.polls_for(position.number)) {
                polling::poll(&self.native);
            }
            let waited = self.native.wait();
            self.check_outcome().and(waited)
        });
        self.session().check_first_launches().and(waited)?;
        self.note_over();
        Ok(())
    }

    /// Whether the command is over, well or badly; [`wait`](Self::wait) then says which without
    /// blocking. Polling this is enough to make the command start.
    pub fn is_complete(&self) -> Result<bool> {
        self.submit()?;
        let state = self.session().driver().call("clGetEventInfo", || self.state())?;
        let finished =
            matches!(&self.origin, Origin::Queue { queue, position } if queue.has_finished(position.number));
        if state == CL_COMPLETE {
            self.note_over();
        }
        Ok(finished || state <= CL_COMPLETE)
    }

    /// When the command was queued, submitted, started and ended, in nanoseconds of the device's own
    /// clock. It must be complete, and from a queue made with profiling.
    pub fn times(&self) -> Result<[u64; 4]> {
        self.session().driver().call("clGetEventProfilingInfo", || {
            Ok([
                self.native.profiling_command_queued()?,
                self.native.profiling_command_submit()?,
                self.native.profiling_command_start()?,
                self.native.profiling_command_end()?,
            ])
        })
    }

    /// `CL_QUEUED` down to `CL_COMPLETE`, or below that the code of a failure.
    fn state(&self) -> Status<i32> {
        Ok(self.native.command_execution_status()?.0)
    }

    fn check_outcome(&self) -> Status {
        match self.state()? {
            code if code < CL_COMPLETE => Err(ClError(code)),
            _ => Ok(()),
        }
    }

    /// Flushes the command's queue, unless that has happened since it was enqueued.
    #[inline]
    fn submit(&self) -> Result<()> {
        match &self.origin {
            Origin::Queue { queue, position } if queue.flushes() == position.flushes => queue.flush(),
            _ => Ok(()),
        }
    }

    /// The handle to put in the wait list of a command on `waiter`.
    #[inline]
    pub(super) fn prepare_for(&self, waiter: &Queue) -> Result<RawHandle> {
        if !matches!(&self.origin, Origin::Queue { queue, .. } if queue == waiter) {
            waiter.object().session.check_shares(self.session(), "event")?;
            self.submit()?;
        }
        Ok(self.native.get())
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        Self::new(self.retained(), self.origin.clone())
    }
}

impl Drop for Event {
    #[inline]
    fn drop(&mut self) {
        let driver = self.session().driver();
        driver.entry.manage(|api| _ = api.clReleaseEvent(self.native.get()));
        driver.gate.events.fetch_sub(1, Relaxed);
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.native.get() == other.native.get()
    }
}

impl Eq for Event {}

impl Hash for Event {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.native.get().hash(state);
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({:?} on device {})", self.native.get(), self.device())
    }
}
