//! In-order command queues, and how far their commands have come. `command` and `transfer` fill them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Instant;

use opencl3::command_queue::CL_QUEUE_PROFILING_ENABLE;
use parking_lot::Mutex;

use super::downloads::Downloads;
use super::object::{Object, Session, object_handle};
use super::polling::{self, Chooser};
use super::registry::Kind;
use super::{Result, cl};

/// An in-order command queue on one device.
///
/// Its commands return at once. Each starts after the earlier ones and after the events in `waits`,
/// which must be of the same device, and gives an [`Event`](super::Event) only if `want_event` is set. A command
/// with nothing to do still waits and still gives its event. Dropping the last handle to a queue and
/// to its events waits for its commands.
#[derive(Clone)]
pub struct Queue(Arc<Inner>);

struct Inner {
    object: Object<cl::CommandQueue>,
    /// How many flushes have begun, by which an event knows whether it has been submitted.
    flushes: AtomicU64,
    /// Only where a wait depends on it: with late events, or with polling.
    progress: Option<Progress>,
    /// NVIDIA's driver completes no event before the earlier commands of all its queues, though the
    /// command itself is long over. `clFinish` does return on time, and does report failures, so a wait for
    /// a queue's last command uses that.
    has_late_events: bool,
    /// Only where the driver's waits sleep at once.
    chooser: Option<Mutex<Chooser>>,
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

/// Counts a queue's commands.
#[derive(Default)]
struct Progress {
    enqueued: AtomicU64,
    /// How many commands a `clFinish` has seen out.
    finished: AtomicU64,
    /// How many any wait has.
    awaited: AtomicU64,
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
            driver.uncounted(|| driver.entry.finish(queue.object.raw()));
        }
    }
}

pub(super) fn create(
    session: &Arc<Session>,
    kind: Kind,
    profiling: bool,
) -> Result<Object<cl::CommandQueue>> {
    let properties = if profiling { CL_QUEUE_PROFILING_ENABLE } else { 0 };
    Object::new(session, kind, "clCreateCommandQueue", |context| {
        // SAFETY: the context was made for the session's device.
        unsafe { cl::CommandQueue::create(context, session.device.raw(), properties) }
    })
}

impl Queue {
    pub(super) fn new(object: Object<cl::CommandQueue>) -> Self {
        let quirks = object.session.device.quirks();
        let progress = (quirks.late_events || quirks.sleeps_at_once).then(Progress::default);
        let has_late_events = quirks.late_events;
        let chooser = quirks.sleeps_at_once.then(|| Mutex::new(Chooser::new(Instant::now())));
        let downloads = (!quirks.slow_events).then(Downloads::default);
        Self(Arc::new(Inner {
            object,
            flushes: AtomicU64::new(0),
            progress,
            has_late_events,
            chooser,
            downloads,
        }))
    }

    #[inline]
    pub(super) fn object(&self) -> &Object<cl::CommandQueue> {
        &self.0.object
    }

    /// Submits the commands to the device. Until then, a driver need not start them.
    pub fn flush(&self) -> Result<()> {
        self.object().call("clFlush", |queue| {
            self.0.flushes.fetch_add(1, AcqRel);
            queue.flush()
        })
    }

    /// Waits for every command. They are over when this returns, even with an error. Drivers need not
    /// report a failed command here; [`Event::wait`](super::Event::wait) does.
    pub fn finish(&self) -> Result<()> {
        let progress = self.0.progress.as_ref().map(|progress| (progress, progress.enqueued.load(Acquire)));
        let downloads = self.downloads_enqueued();
        let driver = &self.object().driver;
        let polls = progress.is_some_and(|(_, enqueued)| self.polls_for(enqueued));
        driver.wait("clFinish", || {
            self.0.flushes.fetch_add(1, AcqRel);
            if polls {
                _ = driver.entry.with_marker(self.object().raw(), polling::poll);
            }
            driver.entry.finish(self.object().raw())
        })?;
        self.settle_downloads(downloads);
        if let Some((progress, enqueued)) = progress {
            progress.finished.fetch_max(enqueued, AcqRel);
            self.note_awaited(enqueued);
        }
        self.object().session.check_first_launches()
    }

    /// Whether a wait for the command with this number, which starts now, should poll first.
    pub(super) fn polls_for(&self, number: u64) -> bool {
        let (Some(progress), Some(chooser)) = (&self.0.progress, &self.0.chooser) else { return false };
        // A fork may have left it locked.
        number > progress.awaited.load(Acquire)
            && chooser.try_lock().is_some_and(|mut chooser| chooser.polls(Instant::now()))
    }

    /// Notes that the command with this number is over, and so are those before it.
    pub(super) fn note_awaited(&self, number: u64) {
        if let Some(progress) = &self.0.progress {
            progress.awaited.fetch_max(number, AcqRel);
        }
    }

    /// Its counts, if they say more than its events do.
    fn timely_progress(&self) -> Option<&Progress> {
        self.0.progress.as_ref().filter(|_| self.0.has_late_events)
    }

    pub(super) fn downgrade(&self) -> WeakQueue {
        WeakQueue(Arc::downgrade(&self.0))
    }

    /// Whether the command with this number is known to have ended well, whatever its event says.
    pub(super) fn has_finished(&self, number: u64) -> bool {
        self.timely_progress().is_some_and(|progress| number <= progress.finished.load(Acquire))
    }

    /// Whether [`finish`](Self::finish) is the better way to wait for the command with this number.
    pub(super) fn ends_with(&self, number: u64) -> bool {
        self.timely_progress().is_some_and(|progress| number == progress.enqueued.load(Acquire))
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
    pub(super) fn downloads_enqueued(&self) -> u64 {
        self.0.downloads.as_ref().map_or(0, Downloads::enqueued)
    }

    #[inline]
    pub(super) fn is_on_nvidia(&self) -> bool {
        self.0.has_late_events
    }

    /// Counts the command that was just enqueued, and gives its number; 0 where commands are not counted.
    #[inline]
    pub(super) fn count_command(&self) -> u64 {
        self.0.progress.as_ref().map_or(0, |progress| progress.enqueued.fetch_add(1, AcqRel) + 1)
    }

    /// Counts the download that was just enqueued, and says whether this queue counts them.
    #[inline]
    pub(super) fn count_download(&self) -> bool {
        let Some(downloads) = &self.0.downloads else { return false };
        downloads.add(&self.object().session.downloads);
        true
    }

    /// Notes that at least `count` of its downloads are over.
    #[inline]
    pub(super) fn settle_downloads(&self, count: u64) {
        if let Some(downloads) = &self.0.downloads {
            downloads.settle(count, &self.object().session.downloads);
        }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue on device {}", self.device())
    }
}
