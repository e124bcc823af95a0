//! The threads that wait for devices on the caller's behalf, and wake it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Thread};

use crossbeam::channel::{Receiver, Sender, unbounded};
use rustc_hash::FxHashMap;

use crate::opencl::Event;

/// A device and one of its queues.
pub(super) type QueueId = (usize, u8);

/// Events to wait for, what to report then, and whom to wake.
type Watch<T> = (Vec<Event>, T, Thread);

pub(super) struct Waiters {
    lanes: FxHashMap<QueueId, Sender<Watch<u32>>>,
    /// The tasks that are over.
    pub over: (Sender<u32>, Receiver<u32>),
    backlog: Option<Sender<Watch<()>>>,
    has_backlog: Arc<AtomicBool>,
}

/// Starts a thread that ends when the sender is dropped. If none can be started, sending fails.
fn waiter<T: Send + 'static>(report: impl Fn(T) + Send + 'static) -> Sender<Watch<T>> {
    let (waiter, watches) = unbounded::<Watch<T>>();
    _ = thread::Builder::new().name("clflow-queue".into()).spawn(move || {
        for (events, token, caller) in watches {
            // The caller waits again, and deals with the outcome.
            events.into_iter().for_each(|event| _ = event.wait());
            report(token);
            caller.unpark();
        }
    });
    waiter
}

impl Waiters {
    pub fn new() -> Self {
        Self { lanes: FxHashMap::default(), over: unbounded(), backlog: None, has_backlog: Arc::default() }
    }

    /// Has `task` reported when the event is over. Says whether a thread could be found.
    pub fn watch(&mut self, lane: QueueId, event: Event, task: u32) -> bool {
        let waiter = self.lanes.entry(lane).or_insert_with(|| {
            let over = self.over.0.clone();
            waiter(move |task| _ = over.send(task))
        });
        waiter.send((vec![event], task, thread::current())).is_ok()
    }

    /// Whether devices have work to go on with. If so, the caller is woken before they have run out.
    /// `ends` gives events for the end of the work that it has not given before.
    pub fn has_backlog(&mut self, ends: impl FnOnce() -> Vec<Event>) -> bool {
        if self.has_backlog.load(SeqCst) {
            return true;
        }
        let ends = ends();
        if ends.is_empty() {
            return false;
        }
        let waiter = self.backlog.get_or_insert_with(|| {
            let has_backlog = self.has_backlog.clone();
            waiter(move |()| has_backlog.store(false, SeqCst))
        });
        self.has_backlog.store(true, SeqCst);
        let is_watched = waiter.send((ends, (), thread::current())).is_ok();
        self.has_backlog.fetch_and(is_watched, SeqCst);
        is_watched
    }
}
