//! Runs tasks as they become ready, by work stealing.
//!
//! A thread that makes tasks ready runs one next and queues the rest, where idle threads steal them.
//!
//! Invariant: a queued task has a thread seeking it or invited, unless `limit` threads are active.
//! Whoever changes a term of that sentence calls [`Stealing::recruit`], which fences and then reads
//! them all; so of any two such threads, one sees both changes.
//!
//! A thread in a task that waits for the driver is not active. A rayon worker never runs such a
//! task, and the caller or a spare thread keeps one only if it has nothing else to do.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::time::Duration;

use crossbeam::utils::CachePadded;
use smallvec::SmallVec;

use super::countdown::Countdown;
use super::cursor::{Holding, TaskStatus};
use super::dag::RunContext;
use super::deque::TaskDeque;
use super::gate::{GuestRole, RunProgress};
use super::sys::{AtomicU32, SpinWait, fence};
use crate::types::Adjacency;

/// How long a thread looks for a task before it leaves: several times what inviting it again costs.
const SEEK: Duration = Duration::from_micros(100);
/// How many times it looks before it tells the others so, which costs them cache misses.
const QUIET_LOOKS: u32 = 50;
/// Ready tasks are queued this many at a time, which is as many as a thief takes at once.
const BATCH: usize = 32;

/// One of the pool's threads. The first is for the caller and the spare threads.
struct Seat {
    deque: TaskDeque,
    /// The task that a thread in this seat finished last.
    last_finished: CachePadded<AtomicU32>,
}

pub(super) struct Stealing {
    countdown: Countdown,
    seats: Vec<CachePadded<Seat>>,
    /// Tasks not yet reported finished.
    unfinished: CachePadded<AtomicU32>,
    /// Active threads that have no task.
    seeking: CachePadded<AtomicU32>,
    active: AtomicU32,
    invited: AtomicU32,
    /// The pool's threads, plus one for each stand-in.
    limit: AtomicU32,
    /// Counts the times that stand-ins were sent.
    rescues: AtomicU32,
}

impl Stealing {
    pub fn new(preds: &Adjacency, threads: usize) -> Self {
        let seat =
            |_| CachePadded::new(Seat { deque: TaskDeque::new(), last_finished: CachePadded::default() });
        Self {
            countdown: Countdown::new(preds),
            seats: (0..threads).map(seat).collect(),
            unfinished: CachePadded::default(),
            seeking: CachePadded::default(),
            active: AtomicU32::new(0),
            invited: AtomicU32::new(0),
            limit: AtomicU32::new(0),
            rescues: AtomicU32::new(0),
        }
    }

    /// Takes over the unfinished tasks of a run. Each of its `walkers` then calls [`Self::join`].
    pub fn begin(&self, context: RunContext<'_>, walkers: u32, status: impl Fn(u32) -> TaskStatus) {
        let unfinished = self.set_counters(context, status);
        self.unfinished.store(unfinished, Relaxed);
        self.active.store(walkers, Relaxed);
        self.invited.store(0, Relaxed);
        self.limit.store(self.threads(), Relaxed);
        if unfinished == 0 {
            return context.dag.gate.close();
        }
        for &task in &context.dag.waits {
            if self.countdown.meet(task) {
                context.invite_spares(GuestRole::Wait(task), 1);
            }
        }
        self.recruit(context);
    }

    /// Queues the tasks that are ready, and returns how many are not done. Each wait gets one need too
    /// many, which holds it back until all counters are set.
    fn set_counters(&self, context: RunContext<'_>, status: impl Fn(u32) -> TaskStatus) -> u32 {
        let mut unfinished = 0;
        let mut ready = SmallVec::<[u32; BATCH]>::new();
        let mut waits = context.dag.waits.iter().peekable();
        for (task, preds) in (0..).zip(context.dag.preds.rows()) {
            let is_wait = waits.next_if_eq(&&task).is_some();
            if status(task) == TaskStatus::Done {
                // Cursors are frozen one by one, so a predecessor may yet be reported.
                self.countdown.set(task, u32::MAX);
                continue;
            }
            unfinished += 1;
            let unfinished_preds = preds.iter().filter(|&&pred| status(pred) != TaskStatus::Done).count();
            let is_held = status(task) == TaskStatus::Held;
            let unmet = unfinished_preds as u32 + u32::from(is_held) + u32::from(is_wait);
            self.countdown.set(task, unmet);
            if unmet == 0 {
                ready.push(task);
            }
        }
        self.seats[0].deque.extend(&ready);
        unfinished
    }

    /// Takes part as one of the walkers, who are already counted as active.
    pub fn join(&self, context: RunContext<'_>, holding: Holding, worker: Option<usize>) {
        let mut thief = Thief::new(self, context, worker);
        let next = match holding {
            Holding::Finished(task) => thief.finish(task),
            Holding::Unstarted(task) => thief.distribute(self.countdown.meet(task).then_some(task)),
            Holding::Nothing => None,
        };
        thief.work(next);
    }

    /// Takes part on an invitation.
    pub fn accept(&self, context: RunContext<'_>, worker: Option<usize>) {
        self.active.fetch_add(1, Relaxed);
        self.invited.fetch_sub(1, Relaxed);
        Thief::new(self, context, worker).work(None);
    }

    /// Runs a task that waits for the driver, and takes part from there.
    pub fn wait(&self, context: RunContext<'_>, task: u32) {
        let mut thief = Thief::new(self, context, None);
        let next = thief.run_wait(task);
        thief.work(next);
    }

    /// Sends stand-ins for threads that seem blocked. One retires for each of the tasks now running
    /// that ends.
    pub fn add_stand_ins(&self, context: RunContext<'_>, count: u32) {
        self.rescues.fetch_add(1, Relaxed);
        self.limit.fetch_add(count, Relaxed);
        self.invited.fetch_add(count, Relaxed);
        context.invite_spares(GuestRole::Steal, count as usize);
    }

    pub fn progress(&self) -> RunProgress {
        let last_finished = self.seats.iter().map(|seat| seat.last_finished.load(Relaxed));
        RunProgress::Stealing {
            pulse: last_finished.fold(0, u32::wrapping_add),
            queued: self.queued(),
            stand_ins: self.limit.load(Relaxed).saturating_sub(self.threads()),
        }
    }

    fn threads(&self) -> u32 {
        self.seats.len() as u32
    }

    fn queued(&self) -> u32 {
        self.seats.iter().map(|seat| seat.deque.len()).sum()
    }

    /// Invites workers for the queued tasks that no thread is after.
    fn recruit(&self, context: RunContext<'_>) {
        fence(SeqCst);
        let invited = self.invited.load(Relaxed);
        let room = self.limit.load(Relaxed).saturating_sub(self.active.load(Relaxed) + invited);
        if room == 0 {
            return;
        }
        let unclaimed = self.queued().saturating_sub(self.seeking.load(Relaxed) + invited);
        let count = unclaimed.min(room);
        if count > 0 {
            self.invited.fetch_add(count, Relaxed);
            context.invite_workers(GuestRole::Steal, count as usize);
        }
    }
}

/// Takes one off a counter unless it is down to `floor`, and says whether it did.
#[inline]
fn decrement_above(counter: &AtomicU32, floor: u32) -> bool {
    counter.fetch_update(Relaxed, Relaxed, |count| (count > floor).then(|| count - 1)).is_ok()
}

/// One thread's part in a run.
struct Thief<'a> {
    shared: &'a Stealing,
    context: RunContext<'a>,
    seat: usize,
    may_wait: bool,
    /// Tasks finished and not yet taken off the shared count.
    unreported: u32,
}

impl<'a> Thief<'a> {
    fn new(shared: &'a Stealing, context: RunContext<'a>, worker: Option<usize>) -> Self {
        let seat = worker.map_or(0, |index| index + 1) % shared.seats.len();
        Self { shared, context, seat, may_wait: worker.is_none(), unreported: 0 }
    }

    fn deque(&self) -> &'a TaskDeque {
        &self.shared.seats[self.seat].deque
    }

    /// Runs `next`, and then whatever it finds. The thread is active before, and not after.
    fn work(mut self, mut next: Option<u32>) {
        let Self { shared, context, .. } = self;
        loop {
            if let Some(task) = next.filter(|&task| context.dag.is_wait(task)) {
                shared.active.fetch_sub(1, Relaxed);
                shared.recruit(context);
                next = self.run_wait(task);
                continue;
            }
            let is_one_too_many = decrement_above(&shared.active, shared.limit.load(Relaxed));
            if is_one_too_many {
                self.deque().extend(next.as_slice());
                break;
            }
            let Some(task) = next.or_else(|| self.deque().pop()).or_else(|| self.seek()) else {
                shared.active.fetch_sub(1, Relaxed);
                break;
            };
            next = self.run_task(task);
        }
        self.report();
        shared.recruit(context);
    }

    /// Runs a task that computes, and returns the next.
    fn run_task(&mut self, task: u32) -> Option<u32> {
        let shared = self.shared;
        let rescues_before = shared.rescues.load(Relaxed);
        (self.context.work)(task);
        let had_stand_in = shared.rescues.load(Relaxed) != rescues_before;
        if had_stand_in {
            decrement_above(&shared.limit, shared.threads());
        }
        self.finish(task)
    }

    /// Runs a task that waits for the driver. The thread is active after, and not before.
    fn run_wait(&mut self, task: u32) -> Option<u32> {
        (self.context.work)(task);
        self.shared.active.fetch_add(1, Relaxed);
        self.finish(task)
    }

    fn finish(&mut self, task: u32) -> Option<u32> {
        self.unreported += 1;
        self.shared.seats[self.seat].last_finished.store(task, Relaxed);
        self.distribute(self.shared.countdown.finish(task))
    }

    /// Returns one of the `ready` tasks for this thread, and passes the others on.
    fn distribute(&self, ready: impl IntoIterator<Item = u32>) -> Option<u32> {
        let mut next = None;
        let mut last_wait = None;
        let mut batch = SmallVec::<[u32; BATCH]>::new();
        for task in ready {
            if self.context.dag.is_wait(task) {
                if let Some(earlier) = last_wait.replace(task) {
                    self.context.invite_spares(GuestRole::Wait(earlier), 1);
                }
            } else if next.is_none() {
                next = Some(task);
            } else {
                if batch.len() == BATCH {
                    self.push(&std::mem::take(&mut batch));
                }
                batch.push(task);
            }
        }
        if let Some(task) = last_wait {
            if self.may_wait && next.is_none() && self.shared.queued() == 0 {
                return Some(task);
            }
            self.context.invite_spares(GuestRole::Wait(task), 1);
        }
        if !batch.is_empty() {
            self.push(&batch);
        }
        next
    }

    fn push(&self, tasks: &[u32]) {
        self.deque().extend(tasks);
        self.shared.recruit(self.context);
    }

    /// Takes this thread's tasks off the shared count, and ends the run if they were the last.
    fn report(&mut self) {
        let finished = std::mem::take(&mut self.unreported);
        if finished > 0 && self.shared.unfinished.fetch_sub(finished, AcqRel) == finished {
            self.context.dag.gate.close();
        }
    }

    /// Looks for a task for a while.
    fn seek(&mut self) -> Option<u32> {
        let mut wait = SpinWait::new(SEEK);
        let task = self.seek_quietly(&mut wait).or_else(|| self.seek_openly(&mut wait))?;
        // More tasks may have come with it, and while they moved they were in no deque.
        self.shared.recruit(self.context);
        Some(task)
    }

    fn seek_quietly(&self, wait: &mut SpinWait) -> Option<u32> {
        let is_alone = self.shared.active.load(Relaxed) <= 1;
        let looks = if is_alone { 0 } else { QUIET_LOOKS };
        (0..looks).take_while(|_| wait.spin()).find_map(|_| self.steal())
    }

    /// Counts as seeking, so that no worker is invited for the next task.
    fn seek_openly(&mut self, wait: &mut SpinWait) -> Option<u32> {
        self.report();
        self.shared.seeking.fetch_add(1, Relaxed);
        let mut task = self.steal();
        while task.is_none() && self.shared.unfinished.load(Relaxed) > 0 && wait.spin() {
            task = self.steal();
        }
        self.shared.seeking.fetch_sub(1, Relaxed);
        task
    }

    /// Tries each deque once, starting from its own so that thieves spread out.
    fn steal(&self) -> Option<u32> {
        let (before, after) = self.shared.seats.split_at(self.seat);
        after.iter().chain(before).find_map(|victim| self.deque().steal_from(&victim.deque))
    }
}
