//! Sees that a burst of quick commands is submitted soon, without a flush for each.
//!
//! A driver need not start a command until its queue is flushed. The first of a burst is flushed at
//! once, and starts a timer. When that has ticked, the next command flushes; if none comes, the timer
//! does. So a thread that keeps enqueueing never contends with it for a lock.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use crate::opencl::Queue;

/// Too short a delay to notice, and long enough for some hundred launches to share a flush.
const TICK: Duration = Duration::from_millis(1);

/// No timer is running.
const IDLE: u8 = 0;
const FLUSHED: u8 = 1;
const UNFLUSHED: u8 = 2;
/// It was unflushed at the last tick.
const DUE: u8 = 3;

/// A flush that fails is not tried again: the next wait flushes.
pub(super) struct Flusher {
    queue: Queue,
    stage: AtomicU8,
}

impl Flusher {
    pub fn new(queue: Queue) -> Self {
        Self { queue, stage: AtomicU8::new(IDLE) }
    }

    /// Takes note of a command. Returns whether a thread must now call [`run`](Self::run).
    #[inline]
    pub fn note(&self) -> bool {
        // The timer can only move it on to `DUE`, and then flushes a tick later.
        if self.stage.load(Acquire) == UNFLUSHED {
            return false;
        }
        let before = self.stage.swap(UNFLUSHED, AcqRel);
        if before == IDLE || before == DUE {
            _ = self.queue.flush();
        }
        before == IDLE
    }

    /// The timer. It returns after a tick with nothing to flush.
    pub fn run(&self) {
        loop {
            std::thread::sleep(TICK);
            let next = |stage| match stage {
                UNFLUSHED => Some(DUE),
                DUE => Some(FLUSHED),
                _ => Some(IDLE),
            };
            match self.stage.fetch_update(AcqRel, Acquire, next) {
                Ok(UNFLUSHED) => {}
                Ok(DUE) => _ = self.queue.flush(),
                _ => return,
            }
        }
    }
}
