//! Lets other threads visit a run that lives on its caller's stack.
//!
//! Invariant: the run outlives every visit. One word holds the count of visitors, whether the gate
//! is open, the number of the run, and how closely the watchdog follows it. A visitor counts itself in
//! only while the gate is open, and the caller returns only once it is closed and empty. As all
//! changes are to that one word, the watchdog cannot drop a gate without seeing that it was reopened.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use super::sys::{AtomicPtr, AtomicU64, Condvar, Mutex, SpinWait, lock};

/// The low bits count visitors, with room for as many threads as Linux allows.
const VISITORS: u64 = OPEN - 1;
const OPEN: u64 = 1 << 22;
/// The watchdog has this gate on its list.
pub(super) const LISTED: u64 = 1 << 23;
/// The watchdog looks at this gate often.
pub(super) const CLOSELY: u64 = 1 << 24;
/// The high bits count runs.
const SERIAL: u64 = 1 << 25;

/// How long the caller spins for visitors to leave: about what sleeping and being woken would take.
const LEAVING: Duration = Duration::from_micros(20);

/// What a visitor can do with a run.
pub(super) trait RunControl: Sync {
    /// Takes part. `worker` is the thread's index among rayon's workers, if it is one.
    fn serve(&self, role: GuestRole, worker: Option<usize>);
    /// `None` while the run changes its mode.
    fn progress(&self) -> Option<RunProgress>;
    /// Frees the tasks that wait in line behind others.
    fn switch_to_stealing(&self);
    /// About what that adds to the run. A stall that is shorter is cheaper to sit out.
    fn cost_of_switching(&self) -> Duration;
    /// Sends spare threads in place of some that seem blocked. The run must be stealing.
    fn add_stand_ins(&self, count: u32);
    /// Tries again to start the threads that the system refused.
    fn retry_threads(&self);
}

/// What a thread is asked to do for a run.
#[derive(Clone, Copy)]
pub(super) enum GuestRole {
    /// Walk a lane that has no thread yet.
    Lane,
    /// Take queued tasks.
    Steal,
    /// Run this task, which blocks in the driver.
    Wait(u32),
}

/// How far a run has come. A `pulse` is a number that changes whenever tasks finish.
pub(super) enum RunProgress {
    Solo { done: u32 },
    Lanes { pulse: u32 },
    Stealing { pulse: u32, queued: u32, stand_ins: u32 },
}

/// One reading of a gate.
#[derive(Clone, Copy)]
pub(super) struct GateWord(u64);

impl GateWord {
    /// Counts the runs.
    pub fn serial(self) -> u64 {
        self.0 / SERIAL
    }

    pub fn has(self, flags: u64) -> bool {
        self.0 & flags == flags
    }

    fn is_open_for(self, serial: u64) -> bool {
        self.has(OPEN) && self.serial() == serial
    }

    fn is_over(self) -> bool {
        self.0 & (OPEN | VISITORS) == 0
    }
}

/// The way into the runs of one DAG, one run at a time.
#[derive(Default)]
pub(super) struct Gate {
    word: AtomicU64,
    /// Points to a `&dyn RunControl` while the gate is open or has visitors.
    run: AtomicPtr<()>,
    sleep: Mutex<()>,
    over: Condvar,
}

impl Gate {
    /// Opens the gate for `body`, and then waits until someone has closed it and all have left.
    /// `body` gets the word from before.
    #[inline]
    pub fn open_for<T>(&self, run: &dyn RunControl, body: impl FnOnce(GateWord) -> T) -> T {
        struct AbortOnUnwind;
        impl Drop for AbortOnUnwind {
            fn drop(&mut self) {
                std::process::abort();
            }
        }

        let guard = AbortOnUnwind;
        self.run.store((&raw const run).cast_mut().cast(), Relaxed);
        let before = GateWord(self.word.fetch_add(OPEN + SERIAL, Release));
        let result = body(before);
        if !self.read().is_over() {
            self.wait();
        }
        std::mem::forget(guard);
        result
    }

    fn wait(&self) {
        let mut wait = SpinWait::new(LEAVING);
        while !self.read().is_over() && wait.spin() {}
        let mut sleep = lock(&self.sleep);
        while !self.read().is_over() {
            self.over.wait(&mut sleep);
        }
    }

    /// Says that every task is done. Only the caller and visitors may, any number of times.
    #[inline]
    pub fn close(&self) {
        self.word.fetch_and(!OPEN, Release);
    }

    #[inline]
    pub fn read(&self) -> GateWord {
        GateWord(self.word.load(Acquire))
    }

    /// Calls `visit` if that run is still going.
    pub fn visit<T>(&self, serial: u64, visit: impl FnOnce(&dyn RunControl) -> T) -> Option<T> {
        let enter = |word| GateWord(word).is_open_for(serial).then_some(word + 1);
        self.word.fetch_update(Acquire, Relaxed, enter).ok()?;
        // SAFETY: `open_for` stored the pointer before it opened the gate, and neither returns nor
        // unwinds while this thread is counted. A `Replay` has one run at a time, the run is `Sync`,
        // and `visit` cannot keep the reference.
        let run = unsafe { *self.run.load(Relaxed).cast::<&dyn RunControl>() };
        let result = visit(run);
        let after = GateWord(self.word.fetch_sub(1, Release) - 1);
        if after.is_over() {
            let _sleep = lock(&self.sleep);
            self.over.notify_one();
        }
        Some(result)
    }

    /// Sets flags of the watchdog, and returns the word from before.
    pub fn mark(&self, flags: u64) -> GateWord {
        GateWord(self.word.fetch_or(flags, AcqRel))
    }

    /// Clears flags of the watchdog, unless a run has begun since that one.
    pub fn unmark(&self, serial: u64, flags: u64) -> bool {
        let clear = |word| (GateWord(word).serial() == serial).then_some(word & !flags);
        self.word.fetch_update(AcqRel, Relaxed, clear).is_ok()
    }
}

/// Asks a thread to take part in one run.
#[derive(Clone)]
pub(super) struct Invitation {
    gate: Arc<Gate>,
    serial: u64,
    role: GuestRole,
}

impl Invitation {
    /// An invitation to the run that is going on.
    pub fn new(gate: &Arc<Gate>, role: GuestRole) -> Self {
        Self { gate: Arc::clone(gate), serial: gate.read().serial(), role }
    }

    /// Whether its run is still going.
    pub fn is_valid(&self) -> bool {
        self.gate.read().is_open_for(self.serial)
    }

    /// Takes part, if the run is still going. `worker` is as for [`RunControl::serve`].
    pub fn accept(self, worker: Option<usize>) {
        self.gate.visit(self.serial, |run| run.serve(self.role, worker));
    }
}
