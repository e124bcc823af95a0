//! Runs a DAG of host tasks on a shared pool of threads.
//!
//! Invariant: a run calls every task once, after its predecessors, and sees their writes.
//!
//! No one way of running is fast for tasks of every size, so there are three:
//!
//! | mode | how | suits |
//! | --- | --- | --- |
//! | solo | the caller walks the tasks in order | tasks that cost less than a cache miss |
//! | lanes | each thread walks a list fixed by [`schedule`], in [`lanes`] | even tasks of about a microsecond |
//! | stealing | counters and queues, in [`steal`] | costly, uneven and blocking tasks |
//!
//! [`tuner`] picks how a run starts from the times of earlier runs. A run may move down the table
//! at any moment, and never up: the caller leaves solo when its tasks prove costly, and whoever
//! sees a stall breaks solo or lanes up into stealing ([`run`]). [`watch`] is the thread that sees
//! the stalls which the stalled cannot. Other threads come from [`crew`] and reach a run through
//! its [`gate`].

mod copy;
mod crew;
mod gate;
mod lanes;
#[cfg(test)]
mod model;
mod os;
mod replay;
mod run;
mod schedule;
mod steal;
mod sys;
#[cfg(test)]
mod tests;
mod tuner;
mod watch;

use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io, thread};

use parking_lot::Mutex;

use crew::Crew;
use gate::Ticket;
pub(crate) use replay::Replay;
use watch::Watch;

/// Any thread may run a user's function, so each gets the stack of a usual main thread.
const STACK_BYTES: usize = 8 << 20;
/// Past this many, waits for the driver take turns.
const MOST_SPARE_THREADS: usize = 256;
/// How long an idle spare thread sleeps before it exits.
const SPARE_LIFE: Duration = Duration::from_secs(5);

/// The threads that all pipelines of a runtime share.
pub(crate) struct Pool {
    threads: usize,
    rayon: OnceLock<Option<rayon::ThreadPool>>,
    /// Rayon jobs that compute.
    workers: Arc<Crew>,
    /// Plain threads that wait for the driver, or stand in for blocked workers.
    spares: Arc<Crew>,
    watch: Watch,
}

impl Pool {
    /// A pool that computes on `threads` threads, the caller of a run included.
    pub fn new(threads: usize) -> io::Result<Self> {
        let threads = threads.max(1);
        Ok(Self {
            threads,
            rayon: OnceLock::new(),
            // Not one fewer: a caller that waits hands its turn to a worker.
            workers: Crew::new(threads, Duration::ZERO),
            spares: Crew::new(MOST_SPARE_THREADS, SPARE_LIFE),
            watch: Watch::start()?,
        })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Has workers serve the tickets once they are free.
    fn send_workers(&self, tickets: impl IntoIterator<Item = Ticket>) {
        thread_local!(static SERVING: Cell<bool> = const { Cell::new(false) });
        self.workers.post(tickets, |member| {
            let Some(rayon) = self.rayon() else { return };
            rayon.spawn(move || {
                // A task that uses rayon picks up jobs while it waits. Unrelated tasks must not
                // pile on its stack, where they would hold it up.
                if !SERVING.replace(true) {
                    member.serve(rayon::current_thread_index().map_or(0, |index| index + 1));
                    SERVING.set(false);
                }
            });
        });
    }

    /// Has a thread serve each ticket at once.
    fn send_spares(&self, tickets: impl IntoIterator<Item = Ticket>) {
        self.spares.post(tickets, |member| {
            let builder = thread::Builder::new().name("clflow-spare".into()).stack_size(STACK_BYTES);
            // If the system has no thread to give, the watch tries again.
            drop(builder.spawn(move || member.serve(0)));
        });
    }

    /// The workers, unless they could not start.
    pub fn rayon(&self) -> Option<&rayon::ThreadPool> {
        let start = || {
            rayon::ThreadPoolBuilder::new()
                .num_threads(self.threads)
                .stack_size(STACK_BYTES)
                .thread_name(|index| format!("clflow-host-{index}"))
                .build()
                .inspect_err(|error| tracing::warn!(%error, "host workers could not start"))
                .ok()
        };
        self.rayon.get_or_init(start).as_ref()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.spares.dismiss();
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads).finish_non_exhaustive()
    }
}

/// A small number that the current thread keeps for life, and no other living thread has.
pub(crate) fn worker_index() -> usize {
    static TAKEN: Mutex<Vec<bool>> = Mutex::new(Vec::new());

    struct Index(usize);

    impl Drop for Index {
        fn drop(&mut self) {
            TAKEN.lock()[self.0] = false;
        }
    }

    thread_local!(static INDEX: Index = {
        let mut taken = TAKEN.lock();
        let index = taken.iter().position(|taken| !taken).unwrap_or_else(|| {
            taken.push(false);
            taken.len() - 1
        });
        taken[index] = true;
        Index(index)
    });
    INDEX.try_with(|index| index.0).unwrap_or(0)
}
