//! Keeps the caller from running so far ahead of the work that memory fills up.
//!
//! The caller may hold something that a host function is waiting for, such as a mutex round the stream.
//! That cannot be told from a slow function, so the limits double whenever the user's code stalls the
//! stream, and so does the stall that it takes to double them again. The caller therefore always gets
//! through, and the limits stay in proportion to the longest stall.

use std::time::Duration;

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
    pub fn most_tasks(&self) -> usize {
        MOST_TASKS << self.doublings
    }

    /// How long the user's code may stall the stream before the limits double.
    pub fn longest_stall(&self) -> Duration {
        FIRST_STALL * (1 << self.doublings)
    }

    pub fn double_limits(&mut self) {
        self.doublings += 1;
    }

    pub fn holds_too_much(&self) -> bool {
        self.freed > (FEW_FREED << self.doublings) && (self.freed_bytes >> self.doublings) > MOST_FREED_BYTES
    }
}
