//! The runtime's threads, and running a DAG of host tasks on them.
//!
//! Invariant: a run calls every task once, after its predecessors, and sees their writes.
//!
//! No one way of running is fast for tasks of every size, so there are three:
//!
//! | mode | how | suits |
//! | --- | --- | --- |
//! | solo | the caller walks the tasks in order | tasks that cost less than a cache miss |
//! | lanes | each thread walks a list fixed by [`schedule`], in [`lanes`] | even tasks of about a microsecond |
//! | stealing | a [`countdown`] and crossbeam's deques, in [`steal`] | costly, uneven and blocking tasks |
//!
//! [`tuner`] picks how a run starts from the times of earlier runs. A run may move down the table
//! at any moment, and never up: the caller leaves solo when its tasks prove costly, and whoever
//! sees a stall switches the run to stealing ([`dag_run`]). The [`watchdog`] sees the stalls which
//! the stalled cannot. Other [`threads`] reach a run through its [`gate`].

mod copy;
mod countdown;
mod cursor;
mod dag;
mod dag_run;
mod deque;
mod gate;
mod lanes;
#[cfg(test)]
mod model;
mod os;
mod replay;
mod schedule;
mod steal;
mod sys;
#[cfg(test)]
mod tests;
mod thread_group;
mod threads;
mod tuner;
mod watchdog;

use std::{fmt, io};

pub(crate) use self::countdown::Countdown;
pub(crate) use self::replay::Replay;
pub(crate) use self::thread_group::{STACK_BYTES, ThreadGroup};
use self::threads::Threads;
pub(crate) use self::threads::thread_index;
use self::watchdog::Watchdog;

/// The threads that all pipelines of a runtime share.
pub(crate) struct Pool {
    threads: Threads,
    watchdog: Watchdog,
}

impl Pool {
    /// A pool that computes on `threads` threads, the caller of a run included.
    pub fn new(threads: usize) -> io::Result<Self> {
        Ok(Self { threads: Threads::new(threads.max(1)), watchdog: Watchdog::start()? })
    }

    pub fn threads(&self) -> usize {
        self.threads.count()
    }

    /// The workers, unless they could not start.
    pub fn rayon(&self) -> Option<&rayon::ThreadPool> {
        self.threads.rayon()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads()).finish_non_exhaustive()
    }
}
