//! Events, which mark the completion of a command.
//!
//! Invariant: each [`Event`] owns one reference to its `cl_event`, which a release of the context
//! leaves alone. That keeps events out of the registry, so making one takes no lock or allocation.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use opencl3::event::*;

use super::driver::{Status, query, status, value};
use super::error::ensure;
use super::object::{Raw, Session};
use super::queue::Position;
use super::{Context, Queue, RawHandle, Result};

/// The completion of one command on one device.
pub struct Event {
    raw: Raw,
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
    /// `raw` must be a valid `cl_event`, and its queue must not have been released.
    pub unsafe fn adopt_event(&self, device: usize, raw: RawHandle) -> Result<Event> {
        ensure!(!raw.is_null(), "the cl_event is null");
        let session = self.session(device)?;
        let driver = session.driver();
        let info = |name| {
            driver.call("clGetEventInfo", |api| query!(api.clGetEventInfo(raw, name))).map(value::<usize>)
        };
        ensure!(
            info(CL_EVENT_CONTEXT)? == session.context.raw().addr(),
            "the cl_event does not belong to the cl_context of device {device}"
        );
        let queue: RawHandle = std::ptr::with_exposed_provenance_mut(info(CL_EVENT_COMMAND_QUEUE)?);
        if !queue.is_null() {
            driver.call("clFlush", |api| status(api.clFlush(queue)))?;
        }
        driver.call("clRetainEvent", |api| status(api.clRetainEvent(raw)))?;
        Ok(Event::new(raw, Origin::Foreign(session.clone())))
    }
}

impl Event {
    #[inline]
    fn new(raw: RawHandle, origin: Origin) -> Self {
        let event = Self { raw: Raw(raw), origin };
        event.session().driver().gate.events.fetch_add(1, Relaxed);
        event
    }

    #[inline]
    pub(super) fn enqueued(queue: &Queue, raw: RawHandle, position: Position) -> Self {
        Self::new(raw, Origin::Queue { queue: queue.clone(), position })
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
        self.submit().map(|()| self.raw.0)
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
        self.session().driver().wait("clWaitForEvents", |api| {
            let waited = status(api.clWaitForEvents(1, &self.raw.0));
            self.completed(api).and(waited)
        })?;
        self.note_over();
        Ok(())
    }

    /// Whether the command is over, well or badly; [`wait`](Self::wait) then says which without
    /// blocking. Polling this is enough to make the command start.
    pub fn is_complete(&self) -> Result<bool> {
        self.submit()?;
        let state = self.session().driver().call("clGetEventInfo", |api| self.state(api))?;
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
        let names = [
            CL_PROFILING_COMMAND_QUEUED,
            CL_PROFILING_COMMAND_SUBMIT,
            CL_PROFILING_COMMAND_START,
            CL_PROFILING_COMMAND_END,
        ];
        let mut times = [0u64; 4];
        self.session().driver().call("clGetEventProfilingInfo", |api| {
            names.into_iter().zip(&mut times).try_for_each(|(name, time)| {
                let time = std::ptr::from_mut(time).cast();
                status(api.clGetEventProfilingInfo(self.raw.0, name, size_of::<u64>(), time, null_mut()))
            })
        })?;
        Ok(times)
    }

    fn state(&self, api: &cl3::OpenCl) -> Status<i32> {
        let mut state = 0i32;
        let (name, to) = (CL_EVENT_COMMAND_EXECUTION_STATUS, (&raw mut state).cast());
        status(api.clGetEventInfo(self.raw.0, name, size_of::<i32>(), to, null_mut())).map(|()| state)
    }

    fn completed(&self, api: &cl3::OpenCl) -> Status {
        self.state(api).and_then(|state| status(Some(state.min(CL_COMPLETE))))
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
        Ok(self.raw.0)
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        self.session().driver().entry.manage(|api| _ = api.clRetainEvent(self.raw.0));
        Self::new(self.raw.0, self.origin.clone())
    }
}

impl Drop for Event {
    #[inline]
    fn drop(&mut self) {
        let driver = self.session().driver();
        driver.entry.manage(|api| _ = api.clReleaseEvent(self.raw.0));
        driver.gate.events.fetch_sub(1, Relaxed);
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for Event {}

impl Hash for Event {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw.hash(state);
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({:?} on device {})", self.raw.0, self.device())
    }
}
