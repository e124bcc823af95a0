//! Shares a stream's scheduler between its caller and its threads, and waits for its tasks.
//!
//! The threads run host functions and callbacks, wait for events on behalf of held tasks, and flush queues.
//!
//! Invariant: while a job can start, a thread is on its way to take it. A thread that takes one calls for
//! the next, so a job waits only for others of its quota ([`jobs`](super::jobs)).

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashSet;

use super::jobs::ThreadJob;
use super::perform::perform;
use super::schedule::{Guard, Scheduler};
use super::task::{Spot, TaskId};
use crate::run::pool::ThreadGroup;
use crate::run::{Error, Result};

thread_local! {
    /// The stream that this thread serves. It is only compared.
    static SERVES: Cell<*const SharedScheduler> = const { Cell::new(std::ptr::null()) };
}

pub(super) struct SharedScheduler {
    scheduler: Mutex<Scheduler>,
    /// Signalled when a task may have been queued or ended.
    progress: Condvar,
    threads: ThreadGroup,
}

impl SharedScheduler {
    pub fn start(scheduler: Scheduler) -> Result<Arc<Self>> {
        let threads = ThreadGroup::unlimited("clflow-stream").map_err(Error::no_thread)?;
        Ok(Arc::new(Self { scheduler: Mutex::new(scheduler), progress: Condvar::new(), threads }))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        self.scheduler.lock()
    }

    /// Whether the caller is one of this stream's host functions or callbacks.
    pub fn is_inside(&self) -> bool {
        std::ptr::eq(SERVES.get(), self)
    }

    /// Starts all that has become ready. It must follow every change to the scheduler.
    #[inline]
    pub fn dispatch(self: &Arc<Self>, scheduler: &mut Scheduler) {
        scheduler.start_ready();
        self.progress.notify_all();
        if scheduler.jobs.has_job() && !scheduler.jobs.has_thread_coming {
            scheduler.jobs.has_thread_coming = true;
            let shared = Arc::clone(self);
            self.threads.run(move || shared.serve());
        }
    }

    /// Waits until these tasks are over.
    pub fn wait(self: &Arc<Self>, scheduler: &mut Guard<'_>, ids: &[TaskId]) {
        for &id in ids {
            while let Some(found) = scheduler.locate(id) {
                match found {
                    TaskId::Held(_) => self.progress.wait(scheduler),
                    TaskId::Queued(spot) => {
                        await_command(scheduler, spot);
                        self.dispatch(scheduler);
                    }
                }
            }
        }
    }

    /// As [`wait`](Self::wait), but no other task keeps these from a thread.
    pub fn wait_only_for(self: &Arc<Self>, scheduler: &mut Guard<'_>, ids: &[TaskId]) {
        let awaited = scheduler.held_ancestors(ids);
        if !awaited.is_empty() {
            scheduler.jobs.set_awaited(awaited);
            self.dispatch(scheduler);
        }
        self.wait(scheduler, ids);
        scheduler.jobs.set_awaited(FxHashSet::default());
    }

    /// Takes note of what is over, and sees that the end of the rest can be noticed.
    pub fn catch_up(self: &Arc<Self>, scheduler: &mut Scheduler) {
        scheduler.poll(|_| true);
        scheduler.start_ready();
        for tail in scheduler.lanes.tails().collect::<Vec<_>>() {
            // A lane that has a mark gets its next when that one is over.
            if scheduler.lanes.all[tail.lane].marks.is_empty() {
                scheduler.event(tail);
            }
            scheduler.watch(tail.lane);
        }
        self.dispatch(scheduler);
    }

    /// Waits until enough tasks are over for `is_done`, and says whether that came before the deadline.
    pub fn wait_until(
        self: &Arc<Self>,
        scheduler: &mut Guard<'_>,
        is_done: impl Fn(&Scheduler) -> bool,
        deadline: Option<Instant>,
    ) -> bool {
        scheduler.jobs.watch_all = true;
        loop {
            self.catch_up(scheduler);
            if is_done(scheduler) || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                scheduler.jobs.watch_all = false;
                return is_done(scheduler);
            }
            match deadline {
                Some(deadline) => _ = self.progress.wait_until(scheduler, deadline),
                None => self.progress.wait(scheduler),
            }
        }
    }

    /// Cancels what is held. Unless the caller is one of the stream's threads, it waits until all is over
    /// and they have let go of the scheduler.
    pub fn close(self: &Arc<Self>) {
        let mut scheduler = self.lock();
        scheduler.cancel();
        if self.is_inside() {
            return;
        }
        let everything = scheduler.everything_from(0);
        self.wait(&mut scheduler, &everything);
        drop(scheduler);
        self.threads.join();
    }

    /// Does jobs until none can start.
    fn serve(self: Arc<Self>) {
        SERVES.set(Arc::as_ptr(&self));
        let mut scheduler = self.lock();
        scheduler.jobs.has_thread_coming = false;
        while let Some(job) = scheduler.jobs.take() {
            self.dispatch(&mut scheduler);
            match job {
                ThreadJob::Task(ready) => {
                    perform(&mut scheduler, ready, &|scheduler| self.dispatch(scheduler))
                }
                ThreadJob::Watch(lane) => watch(&mut scheduler, lane),
                ThreadJob::Flush(flusher) => MutexGuard::unlocked(&mut scheduler, move || flusher.run()),
            }
            // Not `dispatch`, since this thread takes the first job that has become ready.
            scheduler.start_ready();
            self.progress.notify_all();
        }
    }
}

/// Holding the caller back, as [`throttle`](super::throttle) describes.
impl SharedScheduler {
    /// Waits if too many tasks are outstanding.
    #[inline]
    pub fn limit_tasks(self: &Arc<Self>, scheduler: &mut Guard<'_>) {
        if scheduler.outstanding() > scheduler.throttle.most_tasks() {
            // Waiting for a quarter of them spares the caller a sleep for each.
            self.hold_back(scheduler, |scheduler| {
                scheduler.outstanding() <= scheduler.throttle.most_tasks() / 4 * 3
            });
        }
    }

    /// Waits if freed buffers hold too much memory.
    pub fn limit_freed_memory(self: &Arc<Self>, scheduler: &mut Guard<'_>) {
        self.hold_back(scheduler, |scheduler| !scheduler.throttle.holds_too_much());
    }

    #[cold]
    fn hold_back(self: &Arc<Self>, scheduler: &mut Guard<'_>, may_go: impl Fn(&Scheduler) -> bool) {
        // One of the stream's own threads would wait for itself.
        while !may_go(scheduler) && !self.is_inside() {
            let outstanding = scheduler.outstanding();
            let deadline = Instant::now() + scheduler.throttle.longest_stall();
            self.wait_until(scheduler, &may_go, Some(deadline));
            if scheduler.outstanding() >= outstanding && scheduler.jobs.is_running_a_task() {
                scheduler.throttle.double_limits();
            }
        }
    }
}

/// Waits for a lane's first mark. Only the first, since a task may yet come to wait for that one.
fn watch(scheduler: &mut Guard<'_>, lane: usize) {
    if let Some(mark) = scheduler.lanes.all[lane].marks.front() {
        let spot = Spot { lane, at: mark.at };
        await_command(scheduler, spot);
    }
    scheduler.lanes.all[lane].watched = false;
    scheduler.watch(lane);
}

/// Waits for a command, or for a mark soon after it.
fn await_command(scheduler: &mut Guard<'_>, spot: Spot) {
    let Some((at, event)) = scheduler.event(spot) else { return };
    let marked = Spot { at, ..spot };
    let waited = MutexGuard::unlocked(scheduler, move || event.wait());
    // Another thread may have waited for it too, and has then said how it ended.
    if !scheduler.lanes.is_over(marked) {
        scheduler.retire(marked, waited);
    }
}
