//! The thread that takes one pipeline through the runs that were started without waiting.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;

use super::engine::Engine;
use super::handle::Ticket;
use super::{Error, Result, Stats};
use crate::plan::Traffic;
use crate::types::Number;

/// Short runs that are queued share one wait for the devices, which reports them this much late.
const SHARED_WAIT: Duration = Duration::from_millis(1);

/// How much of the graph to run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Amount {
    /// All of it, so many times.
    Times(u64),
    /// What has to run again.
    Changes,
}

pub(super) struct RunRequest {
    pub ticket: Arc<Ticket>,
    pub values: Arc<[Number]>,
    pub amount: Amount,
    pub devices: usize,
}

/// Executes `first` and as many more as `next` gives, waits for the devices once, and completes them.
pub(super) fn execute(
    engine: &Mutex<Engine>,
    first: RunRequest,
    mut next: impl FnMut(usize) -> Option<RunRequest>,
) -> Duration {
    let mut engine = engine.lock();
    // A new plan would have to run everything.
    if first.amount != Amount::Changes {
        engine.adapt();
    }
    let start = Instant::now();
    let mut batch = smallvec::SmallVec::<[_; 1]>::new();
    let mut request = Some(first);
    while let Some(RunRequest { ticket, values, amount, devices }) = request.take() {
        let mut traffic = Traffic::new(devices);
        let result = match amount {
            Amount::Times(times) => engine.run_and_learn(&values, times, &ticket.alert, &mut traffic),
            Amount::Changes => engine.update(&values, &ticket.alert, &mut traffic),
        };
        let result = result.map(|()| traffic);
        let good = result.is_ok();
        batch.push((ticket, result));
        request = good.then(|| next(batch.len())).flatten();
    }
    let drained = engine.drain();
    engine.end_lap(drained.is_ok() && batch.iter().all(|(_, result)| result.is_ok()));
    drop(engine);
    let each = start.elapsed() / batch.len() as u32;
    for (ticket, result) in batch {
        let result = result.and_then(|traffic| drained.clone().map(|()| traffic));
        ticket.complete(&result.map(|traffic| Stats { seconds: each.as_secs_f64(), traffic }));
    }
    each
}

pub(super) struct Background {
    requests: Sender<RunRequest>,
    thread: JoinHandle<()>,
}

impl Background {
    pub fn new(engine: Arc<Mutex<Engine>>) -> Result<Self> {
        let (requests, queue) = unbounded();
        let thread =
            std::thread::Builder::new().name("clflow-run".into()).spawn(move || serve(&engine, &queue));
        Ok(Self { requests, thread: thread.map_err(Error::no_thread)? })
    }

    pub fn send(&self, request: RunRequest) {
        self.requests.send(request).expect("the thread lives as long as its sender");
    }

    /// Waits for the runs that were sent, unless the caller is a part of them.
    pub fn stop(self) {
        drop(self.requests);
        if self.thread.thread().id() != std::thread::current().id() {
            _ = self.thread.join();
        }
    }
}

fn serve(engine: &Mutex<Engine>, queue: &Receiver<RunRequest>) {
    // The user's code in a later run might wait to hear that an earlier one is over.
    let shares = !engine.lock().calls_back();
    let mut each = SHARED_WAIT;
    for first in queue {
        let room = if shares { SHARED_WAIT.div_duration_f64(each) as usize } else { 0 };
        each = execute(engine, first, |taken| (taken < room).then(|| queue.try_recv().ok()).flatten());
    }
}
