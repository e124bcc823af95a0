//! Keeps the caller from running so far ahead of the work that memory fills up.
//!
//! The caller may hold something that a host function is waiting for, such as a mutex round the stream.
//! That cannot be told from a slow function, so the limits double whenever the user's code stalls the
//! stream, and so does the stall that it takes to double them again. The caller therefore always gets
//! through, and the limits stay in proportion to the longest stall.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::schedule::State;
use super::workers::{Guard, Shared};

/// Far more than it takes to keep the devices busy, and only some megabytes of tasks.
const MOST_TASKS: usize = 1 << 14;
/// The memory of freed buffers that operations still use: a few large frames.
const MOST_FREED_BYTES: usize = 64 << 20;
/// This many buffers may be on their way out whatever their size, so that large frames still overlap.
const FEW_FREED: usize = 4;
/// Longer than most host functions take, and short enough to pass for a hiccup.
const FIRST_STALL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Throttle {
    /// How often the limits have doubled.
    doublings: u32,
    /// The buffers that were freed and still hold their memory, and the size of that.
    freed: usize,
    freed_bytes: usize,
}

impl Throttle {
    pub fn begin_free(&mut self, bytes: usize) {
        self.freed += 1;
        self.freed_bytes += bytes;
    }

    pub fn end_free(&mut self, bytes: usize) {
        self.freed -= 1;
        self.freed_bytes -= bytes;
    }

    /// Goes back to the first limits.
    pub fn reset(&mut self) {
        self.doublings = 0;
    }

    #[inline]
    fn most_tasks(&self) -> usize {
        MOST_TASKS << self.doublings
    }

    fn holds_too_much(&self) -> bool {
        self.freed > (FEW_FREED << self.doublings) && (self.freed_bytes >> self.doublings) > MOST_FREED_BYTES
    }
}

impl Shared {
    /// Waits if too many tasks are outstanding.
    #[inline]
    pub fn limit_tasks(self: &Arc<Self>, state: &mut Guard<'_>) {
        if state.outstanding() > state.throttle.most_tasks() {
            // Waiting for a quarter of them spares the caller a sleep for each.
            self.hold_back(state, |state| state.outstanding() <= state.throttle.most_tasks() / 4 * 3);
        }
    }

    /// Waits if freed buffers hold too much memory.
    pub fn limit_freed_memory(self: &Arc<Self>, state: &mut Guard<'_>) {
        self.hold_back(state, |state| !state.throttle.holds_too_much());
    }

    #[cold]
    fn hold_back(self: &Arc<Self>, state: &mut Guard<'_>, may_go: impl Fn(&State) -> bool) {
        // One of the stream's own threads would wait for itself.
        while !may_go(state) && !self.is_inside() {
            let outstanding = state.outstanding();
            let deadline = Instant::now() + FIRST_STALL * (1 << state.throttle.doublings);
            self.wait_until(state, &may_go, Some(deadline));
            if state.outstanding() >= outstanding && state.crew.is_running_a_task() {
                state.throttle.doublings += 1;
            }
        }
    }
}
