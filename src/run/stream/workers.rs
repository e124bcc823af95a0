//! The threads of a stream, and waiting for its tasks.
//!
//! They run host functions and callbacks, wait for events on behalf of held tasks, and flush queues. A
//! thread is added whenever there is a job and none is idle, so a job waits only for others of its
//! ration (`jobs`).

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashSet;

use super::jobs::{JobQueue, ReadyTask, ThreadJob};
use super::pace::Pace;
use super::schedule::Scheduler;
use super::task::{ForeignCall, Label, Spot, StreamTask, TaskId, Touch, UserCall, Work};
use crate::graph::BufferIndex;
use crate::opencl::Event;
use crate::run::error::catch;
use crate::run::{Error, Result};

thread_local! {
    /// The stream that this thread serves, and its place among that stream's threads.
    static SERVES: Cell<(*const SharedScheduler, usize)> = const { Cell::new((std::ptr::null(), 0)) };
}

pub(super) type Guard<'a> = MutexGuard<'a, Scheduler>;

pub(super) struct SharedScheduler {
    scheduler: Mutex<Scheduler>,
    /// Signalled when a task may have been queued or ended.
    progress: Condvar,
    jobs: Condvar,
}

impl SharedScheduler {
    pub fn start(scheduler: Scheduler) -> Result<Arc<Self>> {
        let shared = Arc::new(Self {
            scheduler: Mutex::new(scheduler),
            progress: Condvar::new(),
            jobs: Condvar::new(),
        });
        let hired = shared.hire(&mut shared.lock().jobs);
        hired.map(|()| shared).map_err(|error| Error::Exhausted(format!("a thread: {error}")))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        self.scheduler.lock()
    }

    /// Whether the caller is one of this stream's host functions or callbacks.
    pub fn is_inside(&self) -> bool {
        std::ptr::eq(SERVES.get().0, self)
    }

    /// Starts all that has become ready. It must follow every change to the state.
    #[inline]
    pub fn dispatch(self: &Arc<Self>, scheduler: &mut Scheduler) {
        scheduler.start_ready();
        self.progress.notify_all();
        if scheduler.jobs.has_job() && scheduler.jobs.idle > 0 {
            self.jobs.notify_one();
        } else if scheduler.jobs.has_job() {
            // Without another thread, the job waits for one of those that there are.
            _ = self.hire(&mut scheduler.jobs);
        }
    }

    fn hire(self: &Arc<Self>, jobs: &mut JobQueue) -> std::io::Result<()> {
        let (shared, place) = (self.clone(), jobs.threads.len());
        jobs.threads.push(
            std::thread::Builder::new().name("clflow-stream".into()).spawn(move || shared.serve(place))?,
        );
        jobs.idle += 1;
        Ok(())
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

    /// Cancels what is held, and ends the threads once all is over. It waits for that unless the caller
    /// is one of them.
    pub fn close(self: &Arc<Self>) {
        let mut scheduler = self.lock();
        scheduler.cancel();
        if !self.is_inside() {
            let everything = scheduler.everything_from(0);
            self.wait(&mut scheduler, &everything);
        }
        scheduler.jobs.closing = true;
        self.jobs.notify_all();
        while let Some(thread) = scheduler.jobs.threads.pop().filter(|_| !self.is_inside()) {
            MutexGuard::unlocked(&mut scheduler, || _ = thread.join());
        }
    }

    fn serve(self: Arc<Self>, place: usize) {
        SERVES.set((Arc::as_ptr(&self), place));
        let mut scheduler = self.lock();
        loop {
            if let Some(job) = scheduler.jobs.take() {
                scheduler.jobs.idle -= 1;
                self.dispatch(&mut scheduler);
                self.work(job, &mut scheduler);
                scheduler.jobs.idle += 1;
                scheduler.start_ready();
                self.progress.notify_all();
            } else if scheduler.jobs.closing && !scheduler.holds_any() {
                self.jobs.notify_all();
                return;
            } else {
                self.jobs.wait(&mut scheduler);
            }
        }
    }

    fn work(self: &Arc<Self>, job: ThreadJob, scheduler: &mut Guard<'_>) {
        let (number, StreamTask { label, touches, work }, needs) = match job {
            ThreadJob::Task(ReadyTask { number, task, needs }) => (number, *task, needs),
            ThreadJob::Flush(flusher) => return MutexGuard::unlocked(scheduler, move || flusher.run()),
            ThreadJob::Watch(lane) => {
                // Only the first mark, since a task may yet come to wait for that one.
                if let Some(at) = scheduler.lanes.all[lane].marks.front().map(|mark| mark.at) {
                    await_command(scheduler, Spot { lane, at });
                }
                scheduler.lanes.all[lane].watched = false;
                return scheduler.watch(lane);
            }
        };
        let (running, mut spot) = (Running { number, label: &label, touches: &touches }, None);
        match work {
            Work::Host(call) | Work::Run(call, _) | Work::Callback(call) => running.call(scheduler, call),
            Work::Foreign(device, call) => spot = running.foreign(self, scheduler, device, &needs, call),
            Work::Free(buffer) => free(scheduler, buffer),
            Work::Command(..) | Work::Join => unreachable!("the scheduler starts these itself"),
        }
        scheduler.jobs.end_task(number);
        scheduler.let_go(number, spot);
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

/// Waits for a command, or for a mark soon after it.
fn await_command(scheduler: &mut Guard<'_>, spot: Spot) {
    if let Some((at, event)) = scheduler.event(spot) {
        let waited = MutexGuard::unlocked(scheduler, move || event.wait());
        // Another thread may have waited for it too, and has then said how it ended.
        if !scheduler.lanes.is_over(Spot { at, ..spot }) {
            scheduler.retire(Spot { at, ..spot }, waited);
        }
    }
}

fn free(scheduler: &mut Guard<'_>, buffer: BufferIndex) {
    let keys = scheduler.keys;
    let bytes = scheduler.store.bytes_of(keys, buffer);
    let copies = scheduler.store.take(keys, buffer);
    MutexGuard::unlocked(scheduler, || drop(copies));
    scheduler.throttle.end_free(bytes);
    keys.sites().for_each(|site| scheduler.damage.heal(keys.of(buffer, site), 0..usize::MAX));
    scheduler.recorder.iter_mut().for_each(|recorder| recorder.forget(buffer));
    scheduler.store.vacant.push(buffer);
}

/// A task that calls the user's code, which runs and is dropped with the state unlocked.
#[derive(Clone, Copy)]
struct Running<'a> {
    number: u64,
    label: &'a Label,
    touches: &'a [Touch],
}

impl Running<'_> {
    fn call(self, scheduler: &mut Guard<'_>, call: UserCall) {
        let Self { number, label, touches } = self;
        let verdict = match label {
            Label::Callback => scheduler.damage.before(number),
            _ => scheduler.verdict(number, label, touches),
        };
        let started = scheduler.recorder.as_ref().filter(|_| verdict.is_ok()).map(|recorder| recorder.now());
        let outcome = MutexGuard::unlocked(scheduler, || catch(|| call(verdict)));
        if let Some((recorder, started)) = scheduler.recorder.as_mut().zip(started) {
            recorder.on_host(number, SERVES.get().1, started);
        }
        scheduler.damage.conclude(number, touches, outcome.unwrap_or_else(|panic| Err(label.failure(panic))));
    }

    /// Lends `call` a lane between two barriers, so that it is ordered whatever it does with its events.
    fn foreign(
        self,
        shared: &Arc<SharedScheduler>,
        scheduler: &mut Guard<'_>,
        device: usize,
        needs: &[TaskId],
        call: ForeignCall,
    ) -> Option<Spot> {
        let Self { number, label, touches } = self;
        let entry = match scheduler.enter(device, needs, Pace::Slow, false) {
            Ok(entry) => entry,
            Err(cause) => {
                MutexGuard::unlocked(scheduler, || _ = catch(|| drop(call)));
                scheduler.damage.conclude(number, touches, Err(label.failure(cause)));
                return None;
            }
        };
        let (lane, mut waits): (_, Vec<&Event>) =
            (entry.lane, entry.waits.iter().map(|event| &**event).collect());
        let (queue, started) = (
            scheduler.lanes.all[lane].queue.clone(),
            scheduler.recorder.as_ref().map(|recorder| recorder.now()),
        );
        let start = scheduler.verdict(number, label, touches).and_then(|()| {
            let start = queue.barrier(&waits, true).map_err(|cause| label.failure(cause))?;
            Ok(start.expect("an event was asked for"))
        });
        scheduler.lanes.all[lane].lent += 1;
        shared.dispatch(scheduler);
        let outcome = MutexGuard::unlocked(scheduler, || {
            let called =
                catch(|| start.and_then(|start| call(&queue, &start).map_err(|cause| label.failure(cause))));
            called.unwrap_or_else(|panic| Err(label.failure(panic)))
        });
        scheduler.lanes.all[lane].lent -= 1;
        waits.extend(outcome.iter().flatten());
        let spot = scheduler.barrier(lane, &waits, entry.behind, Some(number));
        if spot.is_some() && outcome.is_ok() {
            let record = scheduler.record_command(number, lane, started);
            scheduler.lanes.all[lane].marks.back_mut().into_iter().for_each(|mark| mark.record = record);
            scheduler
                .recorder
                .iter_mut()
                .zip(record)
                .for_each(|(recorder, record)| recorder.time_from_enqueue(record));
        }
        scheduler.damage.conclude(number, touches, outcome.map(drop));
        spot
    }
}
