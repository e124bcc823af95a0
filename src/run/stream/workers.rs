//! The threads of a stream, and waiting for its tasks.
//!
//! They run host functions and callbacks, wait for events on behalf of held tasks, and flush queues. A
//! thread is added whenever there is a job and none is idle, so a job waits only for others of its
//! ration (`crew`).

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashSet;

use super::crew::{Crew, Job, ReadyTask};
use super::pace::Pace;
use super::schedule::State;
use super::task::{Call, ForeignCall, Id, Label, Spot, Task, Touch, Work};
use crate::graph::BufferIndex;
use crate::opencl::Event;
use crate::run::error::catch;
use crate::run::{Error, Result};

thread_local! {
    /// The stream that this thread serves, and its place among that stream's threads.
    static SERVES: Cell<(*const Shared, usize)> = const { Cell::new((std::ptr::null(), 0)) };
}

pub(super) type Guard<'a> = MutexGuard<'a, State>;

pub(super) struct Shared {
    state: Mutex<State>,
    /// Signalled when a task may have been queued or ended.
    progress: Condvar,
    jobs: Condvar,
}

impl Shared {
    pub fn start(state: State) -> Result<Arc<Self>> {
        let shared =
            Arc::new(Self { state: Mutex::new(state), progress: Condvar::new(), jobs: Condvar::new() });
        let hired = shared.hire(&mut shared.lock().crew);
        hired.map(|()| shared).map_err(|error| Error::Exhausted(format!("a thread: {error}")))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        self.state.lock()
    }

    /// Whether the caller is one of this stream's host functions or callbacks.
    pub fn is_inside(&self) -> bool {
        std::ptr::eq(SERVES.get().0, self)
    }

    /// Starts all that has become ready. It must follow every change to the state.
    #[inline]
    pub fn dispatch(self: &Arc<Self>, state: &mut State) {
        state.start_ready();
        self.progress.notify_all();
        if state.crew.has_job() && state.crew.idle > 0 {
            self.jobs.notify_one();
        } else if state.crew.has_job() {
            // Without another thread, the job waits for one of those that there are.
            _ = self.hire(&mut state.crew);
        }
    }

    fn hire(self: &Arc<Self>, crew: &mut Crew) -> std::io::Result<()> {
        let (shared, place) = (self.clone(), crew.threads.len());
        crew.threads.push(
            std::thread::Builder::new().name("clflow-stream".into()).spawn(move || shared.serve(place))?,
        );
        crew.idle += 1;
        Ok(())
    }

    /// Waits until these tasks are over.
    pub fn wait(self: &Arc<Self>, state: &mut Guard<'_>, ids: &[Id]) {
        for &id in ids {
            while let Some(found) = state.locate(id) {
                match found {
                    Id::Held(_) => self.progress.wait(state),
                    Id::Queued(spot) => {
                        await_command(state, spot);
                        self.dispatch(state);
                    }
                }
            }
        }
    }

    /// As [`wait`](Self::wait), but no other task keeps these from a thread.
    pub fn wait_only_for(self: &Arc<Self>, state: &mut Guard<'_>, ids: &[Id]) {
        let awaited = state.held_ancestors(ids);
        if !awaited.is_empty() {
            state.crew.set_awaited(awaited);
            self.dispatch(state);
        }
        self.wait(state, ids);
        state.crew.set_awaited(FxHashSet::default());
    }

    /// Takes note of what is over, and sees that the end of the rest can be noticed.
    pub fn catch_up(self: &Arc<Self>, state: &mut State) {
        state.poll(|_| true);
        state.start_ready();
        for tail in state.lanes.tails().collect::<Vec<_>>() {
            // A lane that has a mark gets its next when that one is over.
            if state.lanes.all[tail.lane].marks.is_empty() {
                state.event(tail);
            }
            state.watch(tail.lane);
        }
        self.dispatch(state);
    }

    /// Waits until enough tasks are over for `is_done`, and says whether that came before the deadline.
    pub fn wait_until(
        self: &Arc<Self>,
        state: &mut Guard<'_>,
        is_done: impl Fn(&State) -> bool,
        deadline: Option<Instant>,
    ) -> bool {
        state.crew.watch_all = true;
        loop {
            self.catch_up(state);
            if is_done(state) || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                state.crew.watch_all = false;
                return is_done(state);
            }
            match deadline {
                Some(deadline) => _ = self.progress.wait_until(state, deadline),
                None => self.progress.wait(state),
            }
        }
    }

    /// Cancels what is held, and ends the threads once all is over. It waits for that unless the caller
    /// is one of them.
    pub fn close(self: &Arc<Self>) {
        let mut state = self.lock();
        state.cancel();
        if !self.is_inside() {
            let everything = state.everything_from(0);
            self.wait(&mut state, &everything);
        }
        state.crew.closing = true;
        self.jobs.notify_all();
        while let Some(thread) = state.crew.threads.pop().filter(|_| !self.is_inside()) {
            MutexGuard::unlocked(&mut state, || _ = thread.join());
        }
    }

    fn serve(self: Arc<Self>, place: usize) {
        SERVES.set((Arc::as_ptr(&self), place));
        let mut state = self.lock();
        loop {
            if let Some(job) = state.crew.take() {
                state.crew.idle -= 1;
                self.dispatch(&mut state);
                self.work(job, &mut state);
                state.crew.idle += 1;
                state.start_ready();
                self.progress.notify_all();
            } else if state.crew.closing && !state.holds_any() {
                self.jobs.notify_all();
                return;
            } else {
                self.jobs.wait(&mut state);
            }
        }
    }

    fn work(self: &Arc<Self>, job: Job, state: &mut Guard<'_>) {
        let (number, Task { label, touches, work }, needs) = match job {
            Job::Task(ReadyTask { number, task, needs }) => (number, *task, needs),
            Job::Flush(flusher) => return MutexGuard::unlocked(state, move || flusher.run()),
            Job::Watch(lane) => {
                // Only the first mark, since a task may yet come to wait for that one.
                if let Some(at) = state.lanes.all[lane].marks.front().map(|mark| mark.at) {
                    await_command(state, Spot { lane, at });
                }
                state.lanes.all[lane].watched = false;
                return state.watch(lane);
            }
        };
        let (running, mut spot) = (Running { number, label: &label, touches: &touches }, None);
        match work {
            Work::Host(call) | Work::Run(call, _) | Work::Callback(call) => running.call(state, call),
            Work::Foreign(device, call) => spot = running.foreign(self, state, device, &needs, call),
            Work::Free(buffer) => free(state, buffer),
            Work::Command(..) | Work::Join => unreachable!("the scheduler starts these itself"),
        }
        state.crew.end_task(number);
        state.let_go(number, spot);
    }
}

/// Waits for a command, or for a mark soon after it.
fn await_command(state: &mut Guard<'_>, spot: Spot) {
    if let Some((at, event)) = state.event(spot) {
        let waited = MutexGuard::unlocked(state, move || event.wait());
        // Another thread may have waited for it too, and has then said how it ended.
        if !state.lanes.is_over(Spot { at, ..spot }) {
            state.retire(Spot { at, ..spot }, waited);
        }
    }
}

fn free(state: &mut Guard<'_>, buffer: BufferIndex) {
    let keys = state.keys;
    let bytes = state.store.bytes_of(keys, buffer);
    let copies = state.store.take(keys, buffer);
    MutexGuard::unlocked(state, || drop(copies));
    state.throttle.end_free(bytes);
    keys.sites().for_each(|site| state.damage.heal(keys.of(buffer, site), 0..usize::MAX));
    state.recorder.iter_mut().for_each(|recorder| recorder.forget(buffer));
    state.store.vacant.push(buffer);
}

/// A task that calls the user's code, which runs and is dropped with the state unlocked.
#[derive(Clone, Copy)]
struct Running<'a> {
    number: u64,
    label: &'a Label,
    touches: &'a [Touch],
}

impl Running<'_> {
    fn call(self, state: &mut Guard<'_>, call: Call) {
        let Self { number, label, touches } = self;
        let verdict = match label {
            Label::Callback => state.damage.before(number),
            _ => state.verdict(number, label, touches),
        };
        let started = state.recorder.as_ref().filter(|_| verdict.is_ok()).map(|recorder| recorder.now());
        let outcome = MutexGuard::unlocked(state, || catch(|| call(verdict)));
        if let Some((recorder, started)) = state.recorder.as_mut().zip(started) {
            recorder.on_host(number, SERVES.get().1, started);
        }
        state.damage.conclude(number, touches, outcome.unwrap_or_else(|panic| Err(label.failure(panic))));
    }

    /// Lends `call` a lane between two barriers, so that it is ordered whatever it does with its events.
    fn foreign(
        self,
        shared: &Arc<Shared>,
        state: &mut Guard<'_>,
        device: usize,
        needs: &[Id],
        call: ForeignCall,
    ) -> Option<Spot> {
        let Self { number, label, touches } = self;
        let entry = match state.enter(device, needs, Pace::Slow, false) {
            Ok(entry) => entry,
            Err(cause) => {
                MutexGuard::unlocked(state, || _ = catch(|| drop(call)));
                state.damage.conclude(number, touches, Err(label.failure(cause)));
                return None;
            }
        };
        let (lane, mut waits): (_, Vec<&Event>) =
            (entry.lane, entry.waits.iter().map(|event| &**event).collect());
        let (queue, started) =
            (state.lanes.all[lane].queue.clone(), state.recorder.as_ref().map(|recorder| recorder.now()));
        let start = state.verdict(number, label, touches).and_then(|()| {
            let start = queue.barrier(&waits, true).map_err(|cause| label.failure(cause))?;
            Ok(start.expect("an event was asked for"))
        });
        state.lanes.all[lane].lent += 1;
        shared.dispatch(state);
        let outcome = MutexGuard::unlocked(state, || {
            let called =
                catch(|| start.and_then(|start| call(&queue, &start).map_err(|cause| label.failure(cause))));
            called.unwrap_or_else(|panic| Err(label.failure(panic)))
        });
        state.lanes.all[lane].lent -= 1;
        waits.extend(outcome.iter().flatten());
        let spot = state.barrier(lane, &waits, entry.behind, Some(number));
        if spot.is_some() && outcome.is_ok() {
            let record = state.record_command(number, lane, started);
            state.lanes.all[lane].marks.back_mut().into_iter().for_each(|mark| mark.record = record);
            state
                .recorder
                .iter_mut()
                .zip(record)
                .for_each(|(recorder, record)| recorder.time_from_enqueue(record));
        }
        state.damage.conclude(number, touches, outcome.map(drop));
        spot
    }
}
