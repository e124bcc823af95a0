//! Decides which job a stream's threads take next.
//!
//! Jobs of which there can be any number have a quota: only so many run at once. The caller must not
//! wait for jobs that it does not need, so those never count against the ones that it is waiting for.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::flush::Flusher;
use super::task::{StreamTask, TaskId, Work};

/// How many foreign functions, runs of pipelines and frees can be under way at once. Each takes a thread,
/// and more than this seldom find a queue or a device free.
const MOST_ERRANDS: usize = 16;

pub(super) enum ThreadJob {
    Task(ReadyTask),
    Watch(usize),
    Flush(Arc<Flusher>),
}

/// A held task that can start.
pub(super) struct ReadyTask {
    pub number: u64,
    pub task: Box<StreamTask>,
    pub needs: Vec<TaskId>,
}

#[derive(Default)]
pub(super) struct JobQueue {
    /// The jobs that start at once.
    jobs: VecDeque<ThreadJob>,
    host_functions: Quota,
    errands: Quota,
    /// The numbers of the tasks that the caller is waiting for, directly or not.
    awaited: FxHashSet<u64>,
    running_tasks: usize,
    /// Whether a thread has been called for, and has yet to look for a job.
    pub has_thread_coming: bool,
    /// Whether the caller waits for any task to end.
    pub watch_all: bool,
}

#[derive(Default)]
struct Quota {
    limit: usize,
    /// The awaited tasks come first.
    queue: VecDeque<ReadyTask>,
    /// The numbers of the tasks that threads have.
    running: Vec<u64>,
}

impl Quota {
    #[inline]
    fn has_job(&self, awaited: &FxHashSet<u64>) -> bool {
        self.queue.front().is_some_and(|next| self.has_room_for(next.number, awaited))
    }

    fn has_room_for(&self, number: u64, awaited: &FxHashSet<u64>) -> bool {
        let running_awaited = || self.running.iter().filter(|other| awaited.contains(other)).count();
        self.running.len() < self.limit || (awaited.contains(&number) && running_awaited() < self.limit)
    }

    fn add(&mut self, ready: ReadyTask, awaited: &FxHashSet<u64>) {
        if awaited.contains(&ready.number) {
            let place = self.queue.partition_point(|other| awaited.contains(&other.number));
            self.queue.insert(place, ready);
        } else {
            self.queue.push_back(ready);
        }
    }

    fn take(&mut self, awaited: &FxHashSet<u64>) -> Option<ReadyTask> {
        if !self.has_job(awaited) {
            return None;
        }
        self.queue.pop_front().inspect(|ready| self.running.push(ready.number))
    }
}

impl JobQueue {
    pub fn new(host_threads: usize) -> Self {
        Self {
            host_functions: Quota { limit: host_threads, ..Quota::default() },
            errands: Quota { limit: MOST_ERRANDS, ..Quota::default() },
            ..Self::default()
        }
    }

    pub fn add(&mut self, job: ThreadJob) {
        let ThreadJob::Task(ready) = job else { return self.jobs.push_back(job) };
        match ready.task.work {
            Work::Callback(_) => self.jobs.push_back(ThreadJob::Task(ready)),
            Work::Host(_) => self.host_functions.add(ready, &self.awaited),
            _ => self.errands.add(ready, &self.awaited),
        }
    }

    #[inline]
    pub fn has_job(&self) -> bool {
        !self.jobs.is_empty()
            || self.host_functions.has_job(&self.awaited)
            || self.errands.has_job(&self.awaited)
    }

    /// The next job. If it is a task, [`end_task`](Self::end_task) must follow.
    pub fn take(&mut self) -> Option<ThreadJob> {
        let limited = self.host_functions.take(&self.awaited).or_else(|| self.errands.take(&self.awaited));
        let job = limited.map(ThreadJob::Task).or_else(|| self.jobs.pop_front())?;
        if let ThreadJob::Task(_) = job {
            self.running_tasks += 1;
        }
        Some(job)
    }

    pub fn end_task(&mut self, number: u64) {
        self.running_tasks -= 1;
        for quota in [&mut self.host_functions, &mut self.errands] {
            quota.running.retain(|&other| other != number);
        }
    }

    /// Whether a thread may be in the user's code.
    pub fn is_running_a_task(&self) -> bool {
        self.running_tasks > 0
    }

    /// Says which tasks the caller is waiting for, in place of those that it was.
    pub fn set_awaited(&mut self, awaited: FxHashSet<u64>) {
        if !awaited.is_empty() {
            for quota in [&mut self.host_functions, &mut self.errands] {
                quota.queue.make_contiguous().sort_by_key(|ready| !awaited.contains(&ready.number));
            }
        }
        self.awaited = awaited;
    }
}
