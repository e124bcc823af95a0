//! Checks the protocols of [`gate`], [`cursor`], [`dag_run`], [`lanes`] and [`steal`] with loom.
//!
//! Those files are compiled a second time here, with loom's primitives for `sys`, `deque` and `threads`.
//! Each task writes a cell and reads those of its predecessors, so loom reports a missing
//! happens-before edge as well as a wrong order, a second call or a hang.
//! `LOOM_MAX_PREEMPTIONS=2 cargo test --release --lib pool::model` looks further, for minutes.
#![expect(clippy::duplicate_mod, reason = "the second copy runs on loom")]

#[path = "countdown.rs"]
mod countdown;
#[path = "cursor.rs"]
mod cursor;
#[path = "dag.rs"]
mod dag;
#[path = "dag_run.rs"]
mod dag_run;
#[expect(dead_code, reason = "the watchdog and the thread groups are not modelled")]
#[path = "gate.rs"]
mod gate;
#[path = "lanes.rs"]
mod lanes;
#[path = "steal.rs"]
mod steal;

use std::sync::Arc;

use loom::cell::Cell;
use loom::sync::Notify;
use loom::thread;

use self::dag::{RunContext, TaskDag};
use self::dag_run::{DagRun, ModeCache};
use self::gate::{CLOSELY, Gate, LISTED, RunControl, RunProgress};
use self::threads::Threads;
use super::schedule;

mod sys {
    use std::cell::Cell;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::Duration;

    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, fence};

    pub fn light_fence() {
        fence(SeqCst);
    }

    pub use light_fence as heavy_fence;

    pub fn current_core() -> Option<u32> {
        None
    }

    pub fn leave_cores(_: impl Iterator<Item = u32>) {}

    // All of loom's threads share one real thread, and so this flag.
    thread_local!(pub static IS_PATIENT: Cell<bool> = const { Cell::new(false) });

    /// Gives up at once or never.
    pub struct SpinWait;

    impl SpinWait {
        pub fn new(_: Duration) -> Self {
            Self
        }

        pub fn spin(&mut self) -> bool {
            if IS_PATIENT.get() {
                loom::thread::yield_now();
            }
            IS_PATIENT.get()
        }

        pub fn waited(&self) -> Duration {
            Duration::ZERO
        }

        pub fn is_yielding(&self) -> bool {
            false
        }
    }

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    pub struct Guard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        /// Never fails, as a failure is no different from having come at another time.
        pub fn try_lock(&self) -> Option<Guard<'_, T>> {
            Some(lock(self))
        }
    }

    pub fn lock<T>(mutex: &Mutex<T>) -> Guard<'_, T> {
        Guard(mutex.0.lock().ok())
    }

    impl<T> std::ops::Deref for Guard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.0.as_ref().unwrap()
        }
    }

    impl<T> std::ops::DerefMut for Guard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.0.as_mut().unwrap()
        }
    }

    #[derive(Default)]
    pub struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub fn wait<T>(&self, guard: &mut Guard<'_, T>) {
            guard.0 = self.0.wait(guard.0.take().unwrap()).ok();
        }

        pub fn notify_one(&self) {
            self.0.notify_one();
        }
    }
}

mod deque {
    use std::collections::VecDeque;
    use std::sync::atomic::Ordering::Relaxed;

    use super::sys::{AtomicU32, Mutex, lock};

    /// Promises no more than crossbeam's: a length may be stale, and stolen tasks are for a moment in
    /// no deque.
    #[derive(Default)]
    pub struct TaskDeque {
        tasks: Mutex<VecDeque<u32>>,
        len: AtomicU32,
    }

    impl TaskDeque {
        pub fn new() -> Self {
            Self::default()
        }

        fn edit<T>(&self, edit: impl FnOnce(&mut VecDeque<u32>) -> T) -> T {
            let mut tasks = lock(&self.tasks);
            let result = edit(&mut tasks);
            self.len.store(tasks.len() as u32, Relaxed);
            result
        }

        pub fn len(&self) -> u32 {
            self.len.load(Relaxed)
        }

        pub fn extend(&self, new: &[u32]) {
            self.edit(|tasks| tasks.extend(new));
        }

        pub fn pop(&self) -> Option<u32> {
            if self.len() == 0 { None } else { self.edit(VecDeque::pop_front) }
        }

        pub fn steal_from(&self, victim: &Self) -> Option<u32> {
            if victim.len() == 0 {
                return None;
            }
            let stolen: Vec<_> = victim.edit(|tasks| tasks.drain(..tasks.len().div_ceil(2)).collect());
            let (&first, rest) = stolen.split_first()?;
            if !rest.is_empty() {
                self.extend(rest);
            }
            Some(first)
        }
    }
}

mod threads {
    use std::sync::Arc;

    use loom::thread;

    use super::gate::Invitation;
    use super::sys::{Mutex, lock};

    /// One worker and one spare thread beside the caller, started when they are invited.
    #[derive(Default)]
    pub struct Threads {
        worker: Arc<Mutex<Guest>>,
        spare: Arc<Mutex<Guest>>,
    }

    #[derive(Default)]
    struct Guest {
        invitations: Vec<Invitation>,
        is_serving: bool,
    }

    impl Threads {
        pub fn count(&self) -> usize {
            2
        }

        pub(super) fn invite_workers(&self, invitations: impl IntoIterator<Item = Invitation>) {
            invite(Arc::clone(&self.worker), invitations, Some(0));
        }

        pub(super) fn invite_spares(&self, invitations: impl IntoIterator<Item = Invitation>) {
            invite(Arc::clone(&self.spare), invitations, None);
        }
    }

    fn invite(
        guest: Arc<Mutex<Guest>>,
        invitations: impl IntoIterator<Item = Invitation>,
        worker: Option<usize>,
    ) {
        let mut state = lock(&guest);
        state.invitations.extend(invitations);
        if std::mem::replace(&mut state.is_serving, true) {
            return;
        }
        drop(state);
        thread::spawn(move || {
            let next = || {
                let mut state = lock(&guest);
                state.is_serving = !state.invitations.is_empty();
                state.invitations.pop()
            };
            while let Some(invitation) = next() {
                invitation.accept(worker);
                thread::yield_now();
            }
        });
    }
}

/// How many times each task has run.
struct Counts(Vec<Cell<u32>>);

// SAFETY: loom fails the test on any access that is not ordered with a write.
unsafe impl Sync for Counts {}

impl Counts {
    fn get(&self, task: u32) -> u32 {
        self.0[task as usize].get()
    }

    fn bump(&self, task: u32) {
        self.0[task as usize].set(self.get(task) + 1);
    }
}

#[derive(Clone, Copy, Default)]
struct Case {
    preds: &'static [&'static [u32]],
    waits: &'static [u32],
    /// The first task does not end until the second has.
    blocks: Option<(u32, u32)>,
    /// Whether another thread switches the run to stealing at some moment.
    is_watched: bool,
    is_patient: bool,
    reruns: u32,
}

impl Case {
    /// Explores the runs in which the caller does `part`.
    fn check(self, part: fn(&DagRun<'_>)) {
        sys::IS_PATIENT.set(self.is_patient);
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(1);
        builder.check(move || {
            let preds = self.preds.iter().map(|row| row.iter().copied()).collect();
            let dag = TaskDag::new(Arc::new(preds), self.waits.to_vec());
            let modes = ModeCache::default();
            let threads = Threads::default();
            let counts = &Counts(self.preds.iter().map(|_| Cell::new(0)).collect());
            for round in 1..=self.reruns + 1 {
                let unblocked = Notify::new();
                let work = |task| {
                    assert!(dag.preds.row(task).iter().all(|&pred| counts.get(pred) == round));
                    match self.blocks {
                        Some((blocked, _)) if blocked == task => unblocked.wait(),
                        Some((_, awaited)) if awaited == task => unblocked.notify(),
                        _ => {}
                    }
                    counts.bump(task);
                };
                let run = DagRun::new(RunContext { dag: &dag, threads: &threads, work: &work }, &modes);
                dag.gate.open_for(&run, |_| {
                    if self.is_watched {
                        let (gate, serial) = (Arc::clone(&dag.gate), dag.gate.read().serial());
                        thread::spawn(move || gate.visit(serial, |run| run.switch_to_stealing()));
                    }
                    part(&run);
                });
                assert!((0..dag.len()).all(|task| counts.get(task) == round));
            }
        });
    }
}

const DIAMOND: &[&[u32]] = &[&[], &[0], &[0], &[1, 2]];
const CROSS: &[&[u32]] = &[&[], &[], &[0, 1], &[0, 1]];

fn solo(run: &DagRun<'_>) {
    run.solo(0..run.context.dag.len(), &run.context.work);
}

#[test]
fn a_solo_run_may_be_interrupted_at_any_moment() {
    Case { preds: DIAMOND, is_watched: true, ..Case::default() }.check(solo);
}

#[test]
fn switching_to_stealing_frees_the_tasks_behind_a_blocked_one() {
    Case { preds: DIAMOND, is_watched: true, blocks: Some((1, 2)), ..Case::default() }.check(solo);
}

#[test]
fn lanes_order_their_tasks() {
    Case { preds: CROSS, is_patient: true, ..Case::default() }.check(|run| run.finish_in_lanes());
}

#[test]
fn lanes_may_interrupt_each_other() {
    Case { preds: CROSS, ..Case::default() }.check(|run| run.finish_in_lanes());
}

#[test]
fn a_run_may_be_interrupted_as_it_moves_to_lanes() {
    Case { preds: &[&[], &[], &[0]], is_watched: true, ..Case::default() }.check(|run| {
        if run.solo(0..1, &run.context.work) {
            run.plan_lanes();
            run.finish_in_lanes();
        }
    });
}

#[test]
fn a_queued_task_always_gets_a_thread() {
    let preds: &[&[u32]] = &[&[], &[0], &[0]];
    Case { preds, blocks: Some((1, 2)), ..Case::default() }.check(|run| run.finish_by_stealing());
}

#[test]
fn a_wait_never_holds_up_a_task() {
    let case = Case { preds: &[&[], &[0], &[0]], waits: &[0, 1], blocks: Some((1, 2)), ..Case::default() };
    case.check(|run| run.finish_by_stealing());
}

#[test]
fn a_stand_in_takes_part_like_any_thread() {
    Case { preds: &[&[], &[0]], ..Case::default() }.check(|run| {
        run.switch_to_stealing();
        if let Some(RunProgress::Stealing { .. }) = run.progress() {
            run.add_stand_ins(1);
        }
        run.finish_by_stealing();
    });
}

#[test]
fn a_late_visitor_does_not_disturb_the_next_run() {
    Case { preds: &[&[], &[]], reruns: 1, ..Case::default() }.check(|run| run.finish_by_stealing());
}

#[test]
fn the_watchdog_cannot_drop_a_gate_that_was_reopened_unknown_to_the_caller() {
    loom::model(|| {
        let dag = TaskDag::new(Arc::default(), Vec::new());
        let gate: Arc<Gate> = Arc::clone(&dag.gate);
        let serial = gate.mark(LISTED | CLOSELY).serial();
        let watch = thread::spawn(move || gate.unmark(serial, LISTED | CLOSELY));
        let modes = ModeCache::default();
        let threads = Threads::default();
        let run = DagRun::new(RunContext { dag: &dag, threads: &threads, work: &|_| () }, &modes);
        let before = dag.gate.open_for(&run, |before| {
            dag.gate.close();
            before
        });
        assert_eq!(watch.join().unwrap(), !before.has(LISTED));
    });
}
