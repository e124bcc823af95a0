//! In-order command queues: launches, markers and waiting. Transfers are in `transfer`.
//!
//! Invariant: a command never waits on an event whose own queue has not been flushed, and enqueueing
//! neither allocates nor locks.

use std::fmt;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use cl3::OpenCl;
use opencl3::command_queue::CL_QUEUE_PROFILING_ENABLE;
use smallvec::SmallVec;

use super::downloads::Downloads;
use super::driver::{created, status};
use super::error::ensure;
use super::object::{Kind, Object, Session, object_handle};
use super::{Context, Event, Kernel, RawHandle, Result};

/// The work items of a launch. Axes from `dims` on are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NdRange {
    /// How many axes: 1, 2 or 3.
    pub dims: u8,
    /// Work items along each axis.
    pub global: [usize; 3],
    /// The size of a work-group, or `None` to let the driver choose.
    pub local: Option<[usize; 3]>,
    /// The first global index along each axis.
    pub offset: [usize; 3],
}

impl NdRange {
    /// A range of one to three axes that starts at zero, with work-groups of the driver's choice.
    pub fn new<const DIMS: usize>(global: [usize; DIMS]) -> Self {
        Self { dims: DIMS as u8, global: padded(global), local: None, offset: [0; 3] }
    }

    /// Sets the size of a work-group.
    #[must_use]
    pub fn with_local<const DIMS: usize>(self, local: [usize; DIMS]) -> Self {
        Self { local: Some(padded(local)), ..self }
    }

    /// A work-group that any kernel can have on NVIDIA, if there is an obvious one. That driver takes as
    /// long to choose one as to launch.
    fn usual_local(&self) -> Option<[usize; 3]> {
        const ITEMS: usize = 256;
        const MOST_GROUPS: usize = 65_535;
        let [x, y, z] =
            std::array::from_fn(|axis| if axis < self.dims.into() { self.global[axis] } else { 1 });
        if z == 1 && x.saturating_mul(y) <= ITEMS {
            Some([x, y, 1])
        } else {
            (x.is_multiple_of(ITEMS) && y.max(z) <= MOST_GROUPS).then_some([ITEMS, 1, 1])
        }
    }
}

fn padded<const DIMS: usize>(sizes: [usize; DIMS]) -> [usize; 3] {
    const { assert!(DIMS >= 1 && DIMS <= 3, "a range has one to three axes") };
    std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1))
}

/// An in-order command queue on one device.
///
/// Its commands return at once. Each starts after the earlier ones and after the events in `waits`,
/// which must be of the same device, and gives an [`Event`] only if `want_event` is set. A command
/// with nothing to do still waits and still gives its event. Dropping the last handle to a queue and
/// to its events waits for its commands.
#[derive(Clone)]
pub struct Queue(Arc<Inner>);

struct Inner {
    object: Object,
    /// How many flushes have begun, by which an event knows whether it has been submitted.
    flushes: AtomicU64,
    /// Only on NVIDIA's driver.
    progress: Option<Progress>,
    /// `None` if the driver has slow events, and so gets none that it was not asked for.
    downloads: Option<Downloads>,
}

/// Where a command is in its queue.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// How many flushes had begun just after it was enqueued.
    pub flushes: u64,
    /// Its own number, where the queue counts commands.
    pub number: u64,
    /// How many of the queue's downloads are over when it is.
    pub downloads: u64,
}

/// NVIDIA's driver completes no event before the earlier commands of all its queues, though the
/// command itself is long over. `clFinish` does return on time, and does report failures, so a wait for
/// a queue's last command uses that.
#[derive(Default)]
struct Progress {
    enqueued: AtomicU64,
    /// How many commands a `clFinish` has seen out.
    finished: AtomicU64,
}

object_handle!(Queue, "cl_command_queue");

/// A queue that others may wait for without keeping it alive.
pub(super) struct WeakQueue(std::sync::Weak<Inner>);

impl WeakQueue {
    pub fn is(&self, queue: &Queue) -> bool {
        std::ptr::eq(self.0.as_ptr(), Arc::as_ptr(&queue.0))
    }

    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Waits for its commands. A failure is left for its owner to find.
    pub fn finish(&self) {
        if let Some(queue) = self.0.upgrade() {
            let driver = &queue.object.driver;
            driver.uncounted(|_| driver.entry.finish(queue.object.raw()));
        }
    }
}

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
            api.$function(command.queue, $($argument,)* command.count, command.waits, command.event)
        })
    };
}
pub(super) use enqueue;

pub(super) fn create(session: &Arc<Session>, kind: Kind, profiling: bool) -> Result<Object> {
    let properties = if profiling { CL_QUEUE_PROFILING_ENABLE } else { 0 };
    Object::new(session, kind, "clCreateCommandQueue", |api, context| {
        created(|code| api.clCreateCommandQueue(context, session.device.raw(), properties, code))
    })
}

impl Context {
    /// Makes a new in-order queue. With `profiling`, its events have [times](Event::times).
    pub fn queue(&self, device: usize, profiling: bool) -> Result<Queue> {
        let object = create(self.session(device)?, Kind::Queue, profiling)?;
        let quirks = object.session.device.quirks();
        let progress = quirks.late_events.then(Progress::default);
        let downloads = (!quirks.slow_events).then(Downloads::default);
        Ok(Queue(Arc::new(Inner { object, flushes: AtomicU64::new(0), progress, downloads })))
    }

    /// The device's one shared queue. Typed buffers and images read and write on it, so they see the
    /// work enqueued here without any event.
    pub fn default_queue(&self, device: usize) -> Result<Queue> {
        self.slot(device)?.default_queue.get_or_make(|| self.queue(device, false)).cloned()
    }
}

impl Queue {
    #[inline]
    pub(super) fn object(&self) -> &Object {
        &self.0.object
    }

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
        kernel.check_launch(&self.object().session)?;
        let dims = usize::from(range.dims);
        ensure!((1..=3).contains(&dims), "a launch has 1 to 3 axes, not {dims}");
        if range.global[..dims].contains(&0) {
            return self.nothing(waits, want_event);
        }
        // Some drivers divide by it.
        ensure!(range.local.is_none_or(|local| !local[..dims].contains(&0)), "a work-group cannot be empty");
        let offset = if range.offset == [0; 3] { null() } else { range.offset.as_ptr() };
        let on_nvidia = self.0.progress.is_some();
        let free =
            range.local.is_none() && on_nvidia && kernel.signature().required_work_group_size.is_none();
        let usual = free.then(|| range.usual_local()).flatten();
        let local = range.local.as_ref().or(usual.as_ref()).map_or(null(), |local| local.as_ptr());
        let mut variants = kernel.variants.as_deref().map(parking_lot::Mutex::lock);
        if let Some(variants) = &mut variants {
            variants.admit(self, kernel.program_id(), range);
        }
        let (raw, dims, global) = (kernel.object().raw(), dims as u32, range.global.as_ptr());
        self.enqueue(
            "clEnqueueNDRangeKernel",
            waits,
            want_event,
            |api, Command { queue, count, waits, event }| {
                let launch = |()| {
                    api.clEnqueueNDRangeKernel(queue, raw, dims, offset, global, local, count, waits, event)
                };
                kernel.send_staged(api).map_or_else(Some, launch)
            },
        )
    }

    /// A command that completes once the earlier ones and `waits` have.
    pub fn marker(&self, waits: &[&Event], want_event: bool) -> Result<Option<Event>> {
        enqueue!(self, waits, want_event, clEnqueueMarkerWithWaitList())
    }

    /// Holds later commands back until the earlier ones and `waits` have completed.
    pub fn barrier(&self, waits: &[&Event], want_event: bool) -> Result<Option<Event>> {
        enqueue!(self, waits, want_event, clEnqueueBarrierWithWaitList())
    }

    /// Submits the commands to the device. Until then, a driver need not start them.
    pub fn flush(&self) -> Result<()> {
        self.object().driver.call("clFlush", |api| {
            self.0.flushes.fetch_add(1, AcqRel);
            status(api.clFlush(self.object().raw()))
        })
    }

    /// Waits for every command. They are over when this returns, even with an error. Drivers do not
    /// report a failed command here; [`Event::wait`] does.
    pub fn finish(&self) -> Result<()> {
        let progress = self.0.progress.as_ref().map(|progress| (progress, progress.enqueued.load(Acquire)));
        let downloads = self.downloads_enqueued();
        let driver = &self.object().driver;
        driver.wait("clFinish", |_| {
            self.0.flushes.fetch_add(1, AcqRel);
            driver.entry.finish(self.object().raw())
        })?;
        self.settle_downloads(downloads);
        if let Some((progress, enqueued)) = progress {
            progress.finished.fetch_max(enqueued, AcqRel);
        }
        Ok(())
    }

    pub(super) fn downgrade(&self) -> WeakQueue {
        WeakQueue(Arc::downgrade(&self.0))
    }

    /// Whether the command with this number is known to have ended well, whatever its event says.
    pub(super) fn has_finished(&self, number: u64) -> bool {
        self.0.progress.as_ref().is_some_and(|progress| number <= progress.finished.load(Acquire))
    }

    /// Whether [`finish`](Self::finish) is the better way to wait for the command with this number.
    pub(super) fn ends_with(&self, number: u64) -> bool {
        self.0.progress.as_ref().is_some_and(|progress| number == progress.enqueued.load(Acquire))
    }

    #[inline]
    pub(super) fn flushes(&self) -> u64 {
        self.0.flushes.load(Acquire)
    }

    /// Whether the driver should get no event that the caller did not ask for.
    #[inline]
    pub(super) fn has_slow_events(&self) -> bool {
        self.0.downloads.is_none()
    }

    #[inline]
    fn downloads_enqueued(&self) -> u64 {
        self.0.downloads.as_ref().map_or(0, Downloads::enqueued)
    }

    /// Counts the download that was just enqueued, with this event if it has one.
    #[inline]
    pub(super) fn count_download(&self, event: Option<&mut Event>) {
        if let Some(downloads) = &self.0.downloads {
            downloads.add(&self.object().session.downloads);
            if let Some(event) = event {
                event.count_as_download();
            }
        }
    }

    /// Notes that at least `count` of its downloads are over.
    #[inline]
    pub(super) fn settle_downloads(&self, count: u64) {
        if let Some(downloads) = &self.0.downloads {
            downloads.settle(count, &self.object().session.downloads);
        }
    }

    /// Stands in for an empty command, which drivers disagree about.
    pub(super) fn nothing(&self, waits: &[&Event], want_event: bool) -> Result<Option<Event>> {
        if waits.is_empty() && !want_event {
            return self.object().driver.gate.check_open().map(|()| None);
        }
        self.barrier(waits, want_event)
    }

    #[inline(always)]
    pub(super) fn enqueue(
        &self,
        call: &'static str,
        waits: &[&Event],
        want_event: bool,
        body: impl FnOnce(&OpenCl, Command) -> Option<i32>,
    ) -> Result<Option<Event>> {
        let mut list = SmallVec::<[RawHandle; 32]>::new();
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
        self.object().driver.call(call, |api| status(body(api, command)))?;
        let number =
            self.0.progress.as_ref().map_or(0, |progress| progress.enqueued.fetch_add(1, AcqRel) + 1);
        Ok(want_event
            .then(|| Event::enqueued(self, event, Position { flushes: self.flushes(), number, downloads })))
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue on device {}", self.device())
    }
}
