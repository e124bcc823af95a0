//! Waits for devices on the event loop's behalf, and wakes it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use crossbeam::channel::{Receiver, Sender, unbounded};

use crate::opencl::Event;
use crate::run::Result;
use crate::run::pool::ThreadGroup;

pub(super) struct Waiters {
    threads: ThreadGroup,
    /// Takes the tasks that other threads have seen to their end.
    pub report: Sender<u32>,
    pub reported: Receiver<u32>,
    has_backlog: Arc<AtomicBool>,
}

impl Waiters {
    pub fn start() -> Result<Self> {
        let threads = ThreadGroup::unlimited("clflow-queue").map_err(crate::run::Error::no_thread)?;
        let (report, reported) = unbounded();
        Ok(Self { threads, report, reported, has_backlog: Arc::default() })
    }

    /// Has `task` reported when the event is over.
    pub fn watch(&self, event: Event, task: u32) {
        let report = self.report.clone();
        self.after(vec![event], move || _ = report.send(task));
    }

    /// Whether devices have work to go on with. If so, the caller is woken before they have run out.
    /// `ends` gives events for the end of the work that it has not given before.
    pub fn has_backlog(&self, ends: impl FnOnce() -> Vec<Event>) -> bool {
        if self.has_backlog.load(SeqCst) {
            return true;
        }
        let ends = ends();
        if ends.is_empty() {
            return false;
        }
        self.has_backlog.store(true, SeqCst);
        let has_backlog = self.has_backlog.clone();
        self.after(ends, move || has_backlog.store(false, SeqCst));
        true
    }

    /// Has another thread wait for the events, call `then` and wake this one.
    fn after(&self, events: Vec<Event>, then: impl FnOnce() + Send + 'static) {
        let caller = thread::current();
        self.threads.run(move || {
            // The caller waits again, and deals with the outcome.
            events.into_iter().for_each(|event| _ = event.wait());
            then();
            caller.unpark();
        });
    }
}
