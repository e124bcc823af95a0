//! Checks the protocols of [`gate`], [`run`], [`lanes`] and [`steal`] with loom.
//!
//! Those files are compiled a second time here, with loom's primitives for `sys` and a pool of
//! loom's threads. Each task writes a cell and reads those of its predecessors, so
//! loom reports a missing happens-before edge as well as a wrong order, a second call or a hang.
//! `LOOM_MAX_PREEMPTIONS=2 cargo test --release --lib pool::model` looks further, for minutes.
#![expect(clippy::duplicate_mod, reason = "the second copy runs on loom")]

#[expect(dead_code, reason = "the watch and the crew are not modelled")]
#[path = "gate.rs"]
mod gate;
#[path = "lanes.rs"]
mod lanes;
#[expect(dead_code, reason = "the watch is not modelled")]
#[path = "run.rs"]
mod run;
#[expect(dead_code, reason = "the watch is not modelled")]
#[path = "steal.rs"]
mod steal;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::Notify;
use loom::thread;

use super::schedule;
use gate::{CLOSELY, Gate, LISTED, Ticket};
use run::{Dag, Progress, Run};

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
    pub struct Patience;

    impl Patience {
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

/// One worker and one spare thread, started when they have tickets to serve.
struct Pool {
    threads: usize,
    crews: [Arc<sys::Mutex<Crew>>; 2],
}

#[derive(Default)]
struct Crew {
    tickets: Vec<Ticket>,
    is_serving: bool,
}

impl Pool {
    fn threads(&self) -> usize {
        self.threads
    }

    fn send_workers(&self, tickets: impl IntoIterator<Item = Ticket>) {
        self.send(tickets, 1);
    }

    fn send_spares(&self, tickets: impl IntoIterator<Item = Ticket>) {
        self.send(tickets, 0);
    }

    fn send(&self, tickets: impl IntoIterator<Item = Ticket>, worker: usize) {
        let crew = Arc::clone(&self.crews[worker]);
        let mut state = sys::lock(&crew);
        state.tickets.extend(tickets);
        if std::mem::replace(&mut state.is_serving, true) {
            return;
        }
        drop(state);
        thread::spawn(move || {
            let next = || {
                let mut state = sys::lock(&crew);
                state.is_serving = !state.tickets.is_empty();
                state.tickets.pop()
            };
            while let Some(ticket) = next() {
                ticket.serve(worker);
                thread::yield_now();
            }
        });
    }
}

/// How many times each task has run.
struct Counts(Vec<UnsafeCell<u32>>);

// SAFETY: loom fails the test on any access that is not ordered with a write.
unsafe impl Sync for Counts {}

impl Counts {
    fn get(&self, task: u32) -> u32 {
        // SAFETY: as for `Sync`.
        self.0[task as usize].with(|count| unsafe { *count })
    }

    fn bump(&self, task: u32) {
        // SAFETY: as for `Sync`.
        self.0[task as usize].with_mut(|count| unsafe { *count += 1 });
    }
}

#[derive(Clone, Copy, Default)]
struct Case {
    preds: &'static [&'static [u32]],
    waiting: &'static [u32],
    /// The first task does not end until the second has.
    blocks: Option<(u32, u32)>,
    /// Whether another thread breaks the run up at some moment.
    is_watched: bool,
    is_patient: bool,
    reruns: u32,
}

impl Case {
    /// Explores the runs in which the caller does `part`.
    fn check(self, part: fn(&Run<'_>)) {
        sys::IS_PATIENT.set(self.is_patient);
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(1);
        builder.check(move || {
            let preds = self.preds.iter().map(|row| row.iter().copied()).collect();
            let dag = Dag::new(Arc::new(preds), self.waiting.to_vec());
            let pool = Pool { threads: 2, crews: Default::default() };
            let counts = &Counts(self.preds.iter().map(|_| UnsafeCell::new(0)).collect());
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
                let run = Run::new(&dag, &pool, &work);
                dag.gate.host(&run, |_| {
                    if self.is_watched {
                        let (gate, serial) = (Arc::clone(&dag.gate), dag.gate.state().serial());
                        thread::spawn(move || gate.visit(serial, |run| run.break_up()));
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

fn solo(run: &Run<'_>) {
    run.solo(0..run.dag.len(), &run.work);
}

#[test]
fn a_solo_run_may_be_broken_up_at_any_moment() {
    Case { preds: DIAMOND, is_watched: true, ..Case::default() }.check(solo);
}

#[test]
fn breaking_up_frees_the_tasks_behind_a_blocked_one() {
    Case { preds: DIAMOND, is_watched: true, blocks: Some((1, 2)), ..Case::default() }.check(solo);
}

#[test]
fn lanes_order_their_tasks() {
    Case { preds: CROSS, is_patient: true, ..Case::default() }.check(|run| run.finish_in_lanes());
}

#[test]
fn lanes_may_break_each_other_up() {
    Case { preds: CROSS, ..Case::default() }.check(|run| run.finish_in_lanes());
}

#[test]
fn a_run_may_be_broken_up_as_it_moves_to_lanes() {
    Case { preds: &[&[], &[], &[0]], is_watched: true, ..Case::default() }.check(|run| {
        if run.solo(0..1, &run.work) {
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
    let case = Case { preds: &[&[], &[0], &[0]], waiting: &[0, 1], blocks: Some((1, 2)), ..Case::default() };
    case.check(|run| run.finish_by_stealing());
}

#[test]
fn a_stand_in_takes_part_like_any_thread() {
    Case { preds: &[&[], &[0]], ..Case::default() }.check(|run| {
        run.break_up();
        if let Some(Progress::Stealing(_, steal)) = run.progress() {
            steal.rescue(run, 1);
        }
        run.finish_by_stealing();
    });
}

#[test]
fn a_late_visitor_does_not_disturb_the_next_run() {
    Case { preds: &[&[], &[]], reruns: 1, ..Case::default() }.check(|run| run.finish_by_stealing());
}

#[test]
fn the_watch_cannot_drop_a_gate_that_was_reopened_unknown_to_the_caller() {
    loom::model(|| {
        let dag = Dag::new(Arc::default(), Vec::new());
        let gate: Arc<Gate> = Arc::clone(&dag.gate);
        let serial = gate.mark(LISTED | CLOSELY).serial();
        let watch = thread::spawn(move || gate.unmark(serial, LISTED | CLOSELY));
        let pool = Pool { threads: 1, crews: Default::default() };
        let before = dag.gate.host(&Run::new(&dag, &pool, &|_| ()), |before| {
            dag.gate.close();
            before
        });
        assert_eq!(watch.join().unwrap(), !before.has(LISTED));
    });
}
