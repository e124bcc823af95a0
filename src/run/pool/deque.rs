//! One thread's ready tasks, in a deque of crossbeam's. The model tests put one of loom's in its place.

use crossbeam::deque::{Stealer, Worker};
use parking_lot::Mutex;

use super::sys::lock;

pub(super) struct TaskDeque {
    /// Locked because spare threads share the caller's deque. Thieves never take this lock.
    owner: Mutex<Worker<u32>>,
    stealer: Stealer<u32>,
}

impl TaskDeque {
    /// Oldest first, since tasks with near ids have their data near each other.
    pub fn new() -> Self {
        let owner = Worker::new_fifo();
        Self { stealer: owner.stealer(), owner: Mutex::new(owner) }
    }

    pub fn len(&self) -> u32 {
        self.stealer.len() as u32
    }

    pub fn extend(&self, tasks: &[u32]) {
        let owner = lock(&self.owner);
        tasks.iter().for_each(|&task| owner.push(task));
    }

    #[inline]
    pub fn pop(&self) -> Option<u32> {
        lock(&self.owner).pop()
    }

    /// Moves up to half of `victim`'s tasks here, and returns one. It may lose a race and get none.
    pub fn steal_from(&self, victim: &Self) -> Option<u32> {
        if victim.stealer.is_empty() {
            return None;
        }
        victim.stealer.steal_batch_and_pop(&lock(&self.owner)).success()
    }
}
