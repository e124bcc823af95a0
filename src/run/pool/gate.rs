//! Lets other threads visit a [`Run`] that lives on its caller's stack.
//!
//! Invariant: the run outlives every visit. One word holds the count of visitors, whether the gate
//! is open, the number of the run, and how closely the watch follows it. A visitor counts itself in
//! only while the gate is open, and the caller returns only once it is closed and empty. As all
//! changes are to that one word, the watch cannot drop a gate without seeing that it was reopened.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use super::run::Run;
use super::sys::{AtomicPtr, AtomicU64, Condvar, Mutex, Patience, lock};

const VISITORS: u64 = OPEN - 1;
const OPEN: u64 = 1 << 22;
/// The watch has this gate on its list.
pub(super) const LISTED: u64 = 1 << 23;
/// The watch looks at this gate often.
pub(super) const CLOSELY: u64 = 1 << 24;
const SERIAL: u64 = 1 << 25;

/// How long the caller spins for visitors to leave before it sleeps.
const LEAVING: Duration = Duration::from_micros(20);

/// One reading of a gate.
#[derive(Clone, Copy)]
pub(super) struct State(u64);

impl State {
    /// Counts the runs.
    pub fn serial(self) -> u64 {
        self.0 / SERIAL
    }

    pub fn has(self, flags: u64) -> bool {
        self.0 & flags == flags
    }

    fn is_over(self) -> bool {
        self.0 & (OPEN | VISITORS) == 0
    }
}

/// The way into the runs of one DAG, one run at a time.
#[derive(Default)]
pub(super) struct Gate {
    state: AtomicU64,
    run: AtomicPtr<()>,
    sleep: Mutex<()>,
    over: Condvar,
}

impl Gate {
    /// Opens the gate for `body`, and then waits until someone has closed it and all have left.
    /// `body` gets the state from before.
    #[inline]
    pub fn host<T>(&self, run: &Run<'_>, body: impl FnOnce(State) -> T) -> T {
        struct AbortOnUnwind;
        impl Drop for AbortOnUnwind {
            fn drop(&mut self) {
                std::process::abort();
            }
        }

        let guard = AbortOnUnwind;
        self.run.store(std::ptr::from_ref(run).cast_mut().cast(), Relaxed);
        let result = body(State(self.state.fetch_add(OPEN + SERIAL, Release)));
        if !self.state().is_over() {
            self.wait();
        }
        std::mem::forget(guard);
        result
    }

    fn wait(&self) {
        let mut patience = Patience::new(LEAVING);
        while !self.state().is_over() && patience.spin() {}
        let mut sleep = lock(&self.sleep);
        while !self.state().is_over() {
            self.over.wait(&mut sleep);
        }
    }

    /// Says that every task is done. Only the caller and visitors may, any number of times.
    #[inline]
    pub fn close(&self) {
        self.state.fetch_and(!OPEN, Release);
    }

    #[inline]
    pub fn state(&self) -> State {
        State(self.state.load(Acquire))
    }

    /// Calls `visit` if that run is still going.
    pub fn visit<T>(&self, serial: u64, visit: impl FnOnce(&Run<'_>) -> T) -> Option<T> {
        let enter = |state| (State(state).has(OPEN) && State(state).serial() == serial).then_some(state + 1);
        self.state.fetch_update(Acquire, Relaxed, enter).ok()?;
        // SAFETY: `host` stored the pointer before it opened the gate, and neither returns nor
        // unwinds while this thread is counted. A `Replay` hosts one run at a time, `Run` is
        // `Sync`, and `visit` cannot keep the reference.
        let result = visit(unsafe { &*self.run.load(Relaxed).cast::<Run<'_>>() });
        if State(self.state.fetch_sub(1, Release) - 1).is_over() {
            let _sleep = lock(&self.sleep);
            self.over.notify_one();
        }
        Some(result)
    }

    /// Sets flags of the watch, and returns the state from before.
    pub fn mark(&self, flags: u64) -> State {
        State(self.state.fetch_or(flags, AcqRel))
    }

    /// Clears flags of the watch, unless a run has begun since that one.
    pub fn unmark(&self, serial: u64, flags: u64) -> bool {
        let clear = |state| (State(state).serial() == serial).then_some(state & !flags);
        self.state.fetch_update(AcqRel, Relaxed, clear).is_ok()
    }
}

/// What a thread is asked to do for a run.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// Walk a lane that has no thread yet.
    Lane,
    /// Take queued tasks.
    Steal,
    /// Run this task, which blocks in the driver.
    Wait(u32),
}

/// An invitation to one run. It is void once that run is over.
#[derive(Clone)]
pub(super) struct Ticket {
    gate: Arc<Gate>,
    serial: u64,
    role: Role,
}

impl Ticket {
    /// A ticket to the run that is going on.
    pub fn new(gate: &Arc<Gate>, role: Role) -> Self {
        Self { gate: Arc::clone(gate), serial: gate.state().serial(), role }
    }

    pub fn is_void(&self) -> bool {
        let state = self.gate.state();
        !state.has(OPEN) || state.serial() != self.serial
    }

    /// Does the job. `worker` numbers the thread among the rayon workers, from 1; others give 0.
    pub fn serve(self, worker: usize) {
        self.gate.visit(self.serial, |run| run.serve(self.role, worker));
    }
}
