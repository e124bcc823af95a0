//! Runs tasks as they become ready: a counter for each task and a queue for each thread.
//!
//! Whoever takes a counter to zero owns that task. It runs one such task next and queues the rest,
//! where idle threads steal them.
//!
//! Invariant: a queued task has a thread seeking it or invited, unless `limit` threads are active.
//! Whoever changes a term of that sentence calls [`Steal::recruit`], which fences and then reads
//! them all; so of any two such threads, one sees both changes.
//!
//! A thread in a task that waits for the driver is not active. A rayon worker never runs such a
//! task, and the caller or a spare thread keeps one only if it has nothing else to do.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::time::Duration;

use crossbeam::utils::CachePadded;
use smallvec::SmallVec;

use super::gate::{Role, Ticket};
use super::run::Run;
use super::sys::{AtomicU32, Mutex, Patience, fence, lock};
use crate::types::Adjacency;

/// How long a thread looks for a task before it leaves the run.
const SEEK: Duration = Duration::from_micros(100);
/// How many times it looks before it tells the others so, which costs them cache misses.
const QUIET_LOOKS: u32 = 50;
/// The most tasks moved under one lock.
const BATCH: usize = 32;

/// Where a task stands when stealing begins.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Done,
    /// A walker may have begun it, and will say when it joins.
    Held,
    Open,
}

impl Status {
    /// The status of a task in a list whose cursor is `at`.
    #[inline]
    pub fn new(task: u32, at: u32, has_walker: bool) -> Self {
        match task.cmp(&at) {
            std::cmp::Ordering::Less => Self::Done,
            std::cmp::Ordering::Equal if has_walker => Self::Held,
            _ => Self::Open,
        }
    }
}

/// What a walker brings when it joins.
pub(super) enum Held {
    Finished(u32),
    Unstarted(u32),
    Nothing,
}

#[derive(Default)]
struct Queue {
    tasks: Mutex<VecDeque<u32>>,
    /// The length of `tasks`, for those who do not hold the lock.
    len: AtomicU32,
    /// The task that a thread of this queue finished last.
    pulse: CachePadded<AtomicU32>,
}

impl Queue {
    fn edit<T>(&self, edit: impl FnOnce(&mut VecDeque<u32>) -> T) -> T {
        let mut tasks = lock(&self.tasks);
        let result = edit(&mut tasks);
        self.len.store(tasks.len() as u32, Relaxed);
        result
    }

    fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }
}

pub(super) struct Steal {
    succs: Adjacency,
    /// For each task, its unfinished predecessors and holds.
    pending: Vec<AtomicU32>,
    queues: Vec<CachePadded<Queue>>,
    /// Tasks not yet reported finished.
    left: CachePadded<AtomicU32>,
    /// Active threads that have no task.
    seeking: CachePadded<AtomicU32>,
    active: AtomicU32,
    invited: AtomicU32,
    /// The pool's threads, plus one for each stand-in.
    limit: AtomicU32,
    /// Counts the times that stand-ins were sent.
    rescues: AtomicU32,
}

impl Steal {
    pub fn new(preds: &Adjacency, threads: usize) -> Self {
        Self {
            succs: preds.reversed(),
            pending: (0..preds.len()).map(|_| AtomicU32::new(0)).collect(),
            queues: (0..threads).map(|_| CachePadded::default()).collect(),
            left: CachePadded::default(),
            seeking: CachePadded::default(),
            active: AtomicU32::new(0),
            invited: AtomicU32::new(0),
            limit: AtomicU32::new(0),
            rescues: AtomicU32::new(0),
        }
    }

    /// Takes over the unfinished tasks of a run. Each of its `walkers` then calls [`Self::join`].
    pub fn begin(&self, run: &Run<'_>, walkers: u32, status: impl Fn(u32) -> Status) {
        let (mut left, mut waiting) = (0, run.dag.waiting.iter().peekable());
        self.queues[0].edit(|ready| {
            for (task, preds) in (0..).zip(run.dag.preds.rows()) {
                // Held here until all counters are set.
                let waits = waiting.next_if_eq(&&task).is_some();
                let pending = if status(task) == Status::Done {
                    // Cursors are read one by one, so a predecessor may yet be reported.
                    u32::MAX
                } else {
                    left += 1;
                    let unfinished = preds.iter().filter(|&&pred| status(pred) != Status::Done).count();
                    unfinished as u32 + u32::from(status(task) == Status::Held) + u32::from(waits)
                };
                self.pending[task as usize].store(pending, Relaxed);
                if pending == 0 {
                    ready.push_back(task);
                }
            }
        });
        self.left.store(left, Relaxed);
        self.active.store(walkers, Relaxed);
        self.invited.store(0, Relaxed);
        self.limit.store(run.pool.threads() as u32, Relaxed);
        if left == 0 {
            return run.dag.gate.close();
        }
        for &task in &run.dag.waiting {
            if self.count_down(task) {
                send_waiter(run, task);
            }
        }
        self.recruit(run);
    }

    /// Takes part as one of the walkers, who are already counted as active.
    pub fn join(&self, run: &Run<'_>, held: Held, worker: usize) {
        let mut thief = Thief::new(self, run, worker);
        let next = match held {
            Held::Finished(task) => thief.finish(task),
            Held::Unstarted(task) => thief.release(&[task]),
            Held::Nothing => None,
        };
        thief.work(next);
    }

    /// Takes part on an invitation.
    pub fn accept(&self, run: &Run<'_>, worker: usize) {
        self.active.fetch_add(1, Relaxed);
        self.invited.fetch_sub(1, Relaxed);
        Thief::new(self, run, worker).work(None);
    }

    /// Runs a task that waits for the driver, and takes part from there.
    pub fn wait(&self, run: &Run<'_>, task: u32) {
        let mut thief = Thief::new(self, run, 0);
        let next = thief.wait(task);
        thief.work(next);
    }

    /// Sends stand-ins for threads that seem blocked. One retires for each of the tasks now running
    /// that ends.
    pub fn rescue(&self, run: &Run<'_>, count: u32) {
        self.rescues.fetch_add(1, Relaxed);
        self.limit.fetch_add(count, Relaxed);
        self.invited.fetch_add(count, Relaxed);
        run.pool.send_spares(repeat_n(Ticket::new(&run.dag.gate, Role::Steal), count as usize));
    }

    pub fn stand_ins(&self) -> u32 {
        self.limit.load(Relaxed).saturating_sub(self.queues.len() as u32)
    }

    pub fn queued(&self) -> u32 {
        self.queues.iter().map(|queue| queue.len.load(Relaxed)).sum()
    }

    /// A number that changes as tasks finish.
    pub fn pulse(&self) -> u32 {
        self.queues.iter().map(|queue| queue.pulse.load(Relaxed)).fold(0, u32::wrapping_add)
    }

    /// Removes one reason for `task` to wait, and says whether it was the last.
    #[inline]
    fn count_down(&self, task: u32) -> bool {
        let pending = &self.pending[task as usize];
        pending.load(Acquire) == 1 || pending.fetch_sub(1, AcqRel) == 1
    }

    /// Invites workers for the queued tasks that no thread is after.
    fn recruit(&self, run: &Run<'_>) {
        fence(SeqCst);
        let invited = self.invited.load(Relaxed);
        let room = self.limit.load(Relaxed).saturating_sub(self.active.load(Relaxed) + invited);
        if room == 0 {
            return;
        }
        let count = self.queued().saturating_sub(self.seeking.load(Relaxed) + invited).min(room);
        if count > 0 {
            self.invited.fetch_add(count, Relaxed);
            run.pool.send_workers(repeat_n(Ticket::new(&run.dag.gate, Role::Steal), count as usize));
        }
    }
}

fn send_waiter(run: &Run<'_>, task: u32) {
    run.pool.send_spares([Ticket::new(&run.dag.gate, Role::Wait(task))]);
}

/// One thread's part in a run.
struct Thief<'a> {
    steal: &'a Steal,
    run: &'a Run<'a>,
    seat: usize,
    may_wait: bool,
    /// Tasks finished and not yet taken off `left`.
    finished: u32,
}

impl<'a> Thief<'a> {
    fn new(steal: &'a Steal, run: &'a Run<'a>, worker: usize) -> Self {
        Self { steal, run, seat: worker % steal.queues.len(), may_wait: worker == 0, finished: 0 }
    }

    fn queue(&self) -> &'a Queue {
        &self.steal.queues[self.seat]
    }

    fn waits(&self, task: u32) -> bool {
        self.run.dag.waiting.binary_search(&task).is_ok()
    }

    /// Runs `next`, and then whatever it finds. The thread is active before, and not after.
    fn work(mut self, mut next: Option<u32>) {
        let Self { steal, run, .. } = self;
        loop {
            if let Some(task) = next.filter(|&task| self.waits(task)) {
                steal.active.fetch_sub(1, Relaxed);
                steal.recruit(run);
                next = self.wait(task);
                continue;
            }
            let limit = steal.limit.load(Relaxed);
            if steal
                .active
                .fetch_update(Relaxed, Relaxed, |active| (active > limit).then(|| active - 1))
                .is_ok()
            {
                self.queue().edit(|tasks| tasks.extend(next));
                break;
            }
            let Some(task) = next.or_else(|| self.pop()).or_else(|| self.seek()) else {
                steal.active.fetch_sub(1, Relaxed);
                break;
            };
            let rescues = steal.rescues.load(Relaxed);
            (run.work)(task);
            if steal.rescues.load(Relaxed) != rescues {
                let threads = steal.queues.len() as u32;
                _ = steal.limit.fetch_update(Relaxed, Relaxed, |limit| (limit > threads).then(|| limit - 1));
            }
            next = self.finish(task);
        }
        self.report();
        steal.recruit(run);
    }

    /// Runs a task that waits for the driver. The thread is active after, and not before.
    fn wait(&mut self, task: u32) -> Option<u32> {
        (self.run.work)(task);
        self.steal.active.fetch_add(1, Relaxed);
        self.finish(task)
    }

    fn finish(&mut self, task: u32) -> Option<u32> {
        self.finished += 1;
        self.queue().pulse.store(task, Relaxed);
        self.release(self.steal.succs.row(task))
    }

    /// Counts `tasks` down, keeps one that became ready and passes the others on.
    fn release(&self, tasks: &[u32]) -> Option<u32> {
        let (mut next, mut wait, mut batch) = (None, None, SmallVec::<[u32; BATCH]>::new());
        for &task in tasks.iter().filter(|&&task| self.steal.count_down(task)) {
            if self.waits(task) {
                if let Some(earlier) = wait.replace(task) {
                    send_waiter(self.run, earlier);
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
        if let Some(task) = wait {
            if self.may_wait && next.is_none() && self.steal.queued() == 0 {
                return wait;
            }
            send_waiter(self.run, task);
        }
        if !batch.is_empty() {
            self.push(&batch);
        }
        next
    }

    fn push(&self, batch: &[u32]) {
        self.queue().edit(|tasks| tasks.extend(batch));
        self.steal.recruit(self.run);
    }

    fn pop(&self) -> Option<u32> {
        if self.queue().is_empty() { None } else { self.queue().edit(VecDeque::pop_front) }
    }

    fn report(&mut self) {
        let finished = std::mem::take(&mut self.finished);
        if finished > 0 && self.steal.left.fetch_sub(finished, AcqRel) == finished {
            self.run.dag.gate.close();
        }
    }

    fn seek(&mut self) -> Option<u32> {
        let Self { steal, run, .. } = *self;
        let mut patience = Patience::new(SEEK);
        let mut looks = if steal.active.load(Relaxed) > 1 { QUIET_LOOKS } else { 0 };
        while looks > 0 && patience.spin() {
            if let Some(task) = self.look() {
                return Some(task);
            }
            looks -= 1;
        }
        self.report();
        steal.seeking.fetch_add(1, Relaxed);
        let task = loop {
            let task = self.look();
            if task.is_some() || steal.left.load(Relaxed) == 0 || !patience.spin() {
                break task;
            }
        };
        steal.seeking.fetch_sub(1, Relaxed);
        if task.is_some() {
            steal.recruit(run);
        }
        task
    }

    /// Takes the older half of some queue, and returns the oldest task.
    fn look(&self) -> Option<u32> {
        let (before, after) = self.steal.queues.split_at(self.seat);
        after.iter().chain(before).filter(|victim| !victim.is_empty()).find_map(|victim| {
            let loot: SmallVec<[u32; BATCH]> = {
                let mut tasks = victim.tasks.try_lock()?;
                let count = tasks.len().div_ceil(2).min(BATCH);
                victim.len.store((tasks.len() - count) as u32, Relaxed);
                tasks.drain(..count).collect()
            };
            let (&first, rest) = loot.split_first()?;
            if !rest.is_empty() {
                self.push(rest);
            }
            Some(first)
        })
    }
}
