//! A queue of jobs, and as many threads as it takes to start each at once.
//!
//! The pool's workers and spare threads, the threads of a stream and those that wait for a cluster's
//! devices are all kept this way.
//!
//! Invariant: each job has an idle member on its way, unless the group is at its limit or a member
//! could not start. Such a job waits for the next member that is free.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use crossbeam::utils::CachePadded;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::sys::{SpinWait, lock};
use crate::types::panic::catch;

/// Any thread may run a user's function, so each gets the stack of a usual main thread.
pub(crate) const STACK_BYTES: usize = 8 << 20;

pub(crate) trait GroupJob: Send + 'static {
    fn run(self);

    /// Whether running it would do nothing, so that it may be dropped instead.
    fn has_expired(&self) -> bool {
        false
    }
}

type BoxedJob = Box<dyn FnOnce() + Send>;

impl GroupJob for BoxedJob {
    fn run(self) {
        self();
    }
}

#[derive(Clone, Copy)]
pub(super) struct GroupLimits {
    pub members: usize,
    /// How long an idle member spins, so that jobs in quick succession need no system call.
    pub spin: Duration,
    /// How long it then sleeps before it leaves.
    pub sleep: Duration,
}

/// A group whose members are threads of its own. Dropping it lets them end as they fall idle.
pub(crate) struct ThreadGroup<J = BoxedJob> {
    name: &'static str,
    roster: Arc<Roster<J>>,
}

impl<J: GroupJob> ThreadGroup<J> {
    pub(super) fn new(name: &'static str, limits: GroupLimits) -> Self {
        Self { name, roster: Roster::new(limits) }
    }

    /// Queues jobs, and starts the threads that these and earlier jobs lack.
    pub fn post(&self, jobs: impl IntoIterator<Item = J>) {
        self.roster.post(jobs, |vacancy| _ = self.spawn(vacancy));
    }

    fn spawn(&self, vacancy: Vacancy<J>) -> io::Result<()> {
        let builder = thread::Builder::new().name(self.name.into()).stack_size(STACK_BYTES);
        builder.spawn(move || vacancy.fill()).map(drop)
    }
}

impl ThreadGroup {
    /// A group for jobs that block, whose owner bounds their number. Its first thread starts now and
    /// none leaves, so every job runs even if the system has no more threads to give.
    pub fn unlimited(name: &'static str) -> io::Result<Self> {
        let limits = GroupLimits { members: usize::MAX, spin: Duration::ZERO, sleep: Duration::MAX };
        let group = Self::new(name, limits);
        lock(&group.roster.state).add_members(1);
        group.spawn(Vacancy(Some(Arc::clone(&group.roster))))?;
        Ok(group)
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        self.post([Box::new(job) as BoxedJob]);
    }
}

impl<J> ThreadGroup<J> {
    /// From now on, members leave as soon as they are idle.
    pub fn dismiss(&self) {
        self.roster.state.lock().is_dismissed = true;
        self.roster.posted.notify_all();
    }

    /// Dismisses the members, and waits until every job is over and dropped. A job must not call this.
    pub fn join(&self) {
        self.dismiss();
        let mut state = self.roster.state.lock();
        self.roster.left.wait_while(&mut state, |state| state.members > 0);
    }
}

impl<J> Drop for ThreadGroup<J> {
    fn drop(&mut self) {
        self.dismiss();
    }
}

/// The jobs and the count of members of a group, wherever its threads come from.
pub(super) struct Roster<J> {
    limits: GroupLimits,
    state: Mutex<RosterState<J>>,
    /// Whether there are jobs, for members that spin.
    has_jobs: CachePadded<AtomicBool>,
    posted: Condvar,
    left: Condvar,
}

struct RosterState<J> {
    jobs: VecDeque<J>,
    members: usize,
    /// Members that run no job, those still starting included.
    idle: usize,
    spinning: usize,
    is_dismissed: bool,
}

impl<J> RosterState<J> {
    fn add_members(&mut self, count: usize) {
        self.members += count;
        self.idle += count;
    }
}

impl<J: GroupJob> Roster<J> {
    pub fn new(limits: GroupLimits) -> Arc<Self> {
        let state =
            RosterState { jobs: VecDeque::new(), members: 0, idle: 0, spinning: 0, is_dismissed: false };
        Arc::new(Self {
            limits,
            state: Mutex::new(state),
            has_jobs: CachePadded::default(),
            posted: Condvar::new(),
            left: Condvar::new(),
        })
    }

    /// Queues jobs, and calls `start` for each new member that should get a thread.
    pub fn post(self: &Arc<Self>, jobs: impl IntoIterator<Item = J>, mut start: impl FnMut(Vacancy<J>)) {
        let mut state = lock(&self.state);
        while state.jobs.front().is_some_and(J::has_expired) {
            state.jobs.pop_front();
        }
        for job in jobs {
            state.jobs.push_back(job);
            if state.jobs.len() > state.spinning {
                self.posted.notify_one();
            }
        }
        let unserved = state.jobs.len().saturating_sub(state.idle);
        let new_members = unserved.min(self.limits.members - state.members);
        state.add_members(new_members);
        self.has_jobs.store(!state.jobs.is_empty(), Relaxed);
        drop(state);
        for _ in 0..new_members {
            start(Vacancy(Some(Arc::clone(self))));
        }
    }

    /// Runs jobs as an idle member, until none has come for a while.
    fn serve(&self) {
        let mut state = lock(&self.state);
        loop {
            state = self.await_job(state);
            let Some(job) = state.jobs.pop_front() else { return self.remove_idle_member(&mut state) };
            if state.jobs.is_empty() {
                self.has_jobs.store(false, Relaxed);
            }
            state.idle -= 1;
            drop(state);
            // A member outlives a panic, or `join` would wait for it for ever.
            _ = catch(|| job.run());
            state = lock(&self.state);
            state.idle += 1;
        }
    }

    /// Spins and then sleeps until there is a job, or it is time to leave.
    fn await_job<'a>(&'a self, mut state: MutexGuard<'a, RosterState<J>>) -> MutexGuard<'a, RosterState<J>> {
        let mut wait = SpinWait::new(self.limits.spin);
        let mut may_spin = !self.limits.spin.is_zero();
        state.spinning += 1;
        while state.jobs.is_empty() && may_spin {
            drop(state);
            while may_spin && !self.has_jobs.load(Relaxed) {
                may_spin = wait.spin();
            }
            state = lock(&self.state);
        }
        state.spinning -= 1;
        while state.jobs.is_empty() && !state.is_dismissed && !self.limits.sleep.is_zero() {
            if self.posted.wait_for(&mut state, self.limits.sleep).timed_out() {
                break;
            }
        }
        state
    }
}

impl<J> Roster<J> {
    fn remove_idle_member(&self, state: &mut RosterState<J>) {
        state.idle -= 1;
        state.members -= 1;
        self.left.notify_all();
    }
}

/// A place in a group that no thread has taken yet. Dropping it gives the place back.
pub(super) struct Vacancy<J>(Option<Arc<Roster<J>>>);

impl<J: GroupJob> Vacancy<J> {
    /// Makes this thread a member, until no job has come for a while.
    pub fn fill(mut self) {
        if let Some(roster) = self.0.take() {
            roster.serve();
        }
    }
}

impl<J> Drop for Vacancy<J> {
    fn drop(&mut self) {
        if let Some(roster) = &self.0 {
            roster.remove_idle_member(&mut lock(&roster.state));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn jobs_that_block_each_get_a_thread_and_are_gone_after_a_join() {
        let group = ThreadGroup::unlimited("test").unwrap();
        let barrier = Arc::new(Barrier::new(5));
        // The second round is posted to a group that was dismissed.
        for _ in 0..2 {
            for barrier in std::iter::repeat_n(Arc::clone(&barrier), 5) {
                group.run(move || assert!(!barrier.wait().is_leader(), "one job of each round panics"));
            }
            group.join();
            assert_eq!(Arc::strong_count(&barrier), 1);
        }
    }
}
