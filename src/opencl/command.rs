//! Enqueues commands: the mechanism that all share, and launches and markers.
//!
//! Invariant: a command never waits on an event whose own queue has not been flushed, and enqueueing
//! neither allocates nor locks. Commands go to cl3's table, so that those which need no event make none.

use std::ptr::{null, null_mut};

use cl3::OpenCl;
use smallvec::SmallVec;

use super::cl::{RawHandle, Status, status};
use super::error::ensure;
use super::queue::Position;
use super::{Event, Kernel, NdRange, Queue, Result};

/// A wait list up to this long stays on the stack. A plan waits for at most one event of each other queue.
const USUAL_WAITS: usize = 32;

/// What every `clEnqueue` function takes besides its own arguments.
pub(super) struct Command {
    pub queue: RawHandle,
    pub count: u32,
    pub waits: *const RawHandle,
    pub event: *mut RawHandle,
}

/// Enqueues by the named function, given the arguments between the queue and the wait list.
macro_rules! enqueue {
    ($queue:expr, $waits:expr, $want_event:expr, $function:ident($($argument:expr),*)) => {
        $queue.enqueue(stringify!($function), $waits, $want_event, |api, command| {
            let code = api.$function(command.queue, $($argument,)* command.count, command.waits, command.event);
            $crate::opencl::cl::status(code)
        })
    };
}

pub(super) use enqueue;

impl Queue {
    /// Launches `kernel` with the arguments that it has now.
    ///
    /// # Safety
    /// The memory objects and samplers set as its arguments must be alive during this call. The kernel
    /// must stay within them, and must not race with itself or with other work.
    #[inline]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        range: &NdRange,
        waits: &[&Event],
        want_event: bool,
    ) -> Result<Option<Event>> {
        let session = &self.object().session;
        kernel.check_launch(session)?;
        let dims = usize::from(range.dims);
        ensure!((1..=3).contains(&dims), "a launch has 1 to 3 axes, not {dims}");
        if range.global[..dims].contains(&0) {
            return self.nothing(waits, want_event);
        }
        // Some drivers divide by it.
        ensure!(range.local.is_none_or(|local| !local[..dims].contains(&0)), "a work-group cannot be empty");
        let work_group = range.local.or_else(|| self.choose_work_group(kernel, range));

        let mut variants = kernel.variants.as_deref().map(parking_lot::Mutex::lock);
        let is_first = variants.as_mut().is_some_and(|it| it.admit(self, kernel.program_id(), range));
        let is_watched = is_first && session.device.quirks().hides_failed_launches;
        let event =
            self.enqueue("clEnqueueNDRangeKernel", waits, want_event || is_watched, |api, command| {
                kernel.send_staged(api)?;
                status(api.clEnqueueNDRangeKernel(
                    command.queue,
                    kernel.object().raw(),
                    range.dims.into(),
                    if range.offset == [0; 3] { null() } else { range.offset.as_ptr() },
                    range.global.as_ptr(),
                    work_group.as_ref().map_or(null(), |size| size.as_ptr()),
                    command.count,
                    command.waits,
                    command.event,
                ))
            })?;
        if is_watched && let Some(event) = &event {
            session.first_launches.watch(session.driver(), &kernel.signature().name, event.retained());
        }
        Ok(event.filter(|_| want_event))
    }

    /// `None` leaves the choice to the driver.
    #[inline]
    fn choose_work_group(&self, kernel: &Kernel, range: &NdRange) -> Option<[usize; 3]> {
        let is_ours_to_choose = self.is_on_nvidia() && kernel.signature().required_work_group_size.is_none();
        if is_ours_to_choose { range.usual_local() } else { None }
    }

    /// A command that completes once the earlier ones and `waits` have.
    pub fn marker(&self, waits: &[&Event], want_event: bool) -> Result<Option<Event>> {
        enqueue!(self, waits, want_event, clEnqueueMarkerWithWaitList())
    }

    /// Holds later commands back until the earlier ones and `waits` have completed.
    pub fn barrier(&self, waits: &[&Event], want_event: bool) -> Result<Option<Event>> {
        enqueue!(self, waits, want_event, clEnqueueBarrierWithWaitList())
    }

    /// Stands in for an empty command, which drivers disagree about.
    pub(super) fn nothing(&self, waits: &[&Event], want_event: bool) -> Result<Option<Event>> {
        if waits.is_empty() && !want_event {
            return self.object().driver.gate.check_open().map(|()| None);
        }
        self.barrier(waits, want_event)
    }

    /// Makes the one call of `body`, which enqueues a command by the function named `call`.
    #[inline(always)]
    pub(super) fn enqueue(
        &self,
        call: &'static str,
        waits: &[&Event],
        want_event: bool,
        body: impl FnOnce(&OpenCl, Command) -> Status,
    ) -> Result<Option<Event>> {
        let mut list = SmallVec::<[RawHandle; USUAL_WAITS]>::new();
        for event in waits {
            list.push(event.prepare_for(self)?);
        }
        let mut event = null_mut();
        let command = Command {
            queue: self.object().raw(),
            count: list.len() as u32,
            waits: if list.is_empty() { null() } else { list.as_ptr() },
            event: if want_event { &raw mut event } else { null_mut() },
        };
        let downloads = if want_event { self.downloads_enqueued() } else { 0 };
        let driver = &self.object().driver;
        driver.call(call, || body(driver.entry.api, command))?;
        let number = self.count_command();
        if !want_event {
            return Ok(None);
        }
        let position = Position { flushes: self.flushes(), number, downloads };
        Ok(Some(Event::enqueued(self, event, position)))
    }
}
