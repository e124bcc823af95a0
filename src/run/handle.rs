//! A run that has been started.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, bounded};
use parking_lot::{Condvar, Mutex};

use super::alert::Alert;
use super::error::catch;
use super::reentry::RunScope;
use super::{Error, Result};
use crate::plan::Traffic;

/// What one run did.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// From the start of its first step to the end of its last.
    pub seconds: f64,
    /// Its launches and transfers.
    #[serde(flatten)]
    pub traffic: Traffic,
}

pub(super) type RunCallback = Box<dyn FnOnce(&Result<Stats>) + Send>;

/// The shared side of one run.
#[derive(Default)]
pub(super) struct Ticket {
    pub alert: Alert,
    progress: Mutex<TicketProgress>,
    ended: Condvar,
}

#[derive(Default)]
struct TicketProgress {
    callbacks: VecDeque<RunCallback>,
    /// The thread that fires them, once the run has let go of its engine.
    firing: Option<ThreadId>,
    /// Set once every callback has returned.
    result: Option<Result<Stats>>,
    waker: Option<Waker>,
    /// Nothing is sent: dropping them is the signal.
    watchers: Vec<Sender<()>>,
}

impl Ticket {
    /// A channel that disconnects when a [`Canceller`] cancels the run, or it is over.
    pub fn watch(&self) -> Receiver<()> {
        let (sender, receiver) = bounded(0);
        let mut progress = self.progress.lock();
        if progress.result.is_none() && self.alert.cancellation().is_none() {
            progress.watchers.push(sender);
        }
        receiver
    }

    fn cancel(&self) {
        self.alert.cancel();
        self.progress.lock().watchers.clear();
    }

    pub fn on_complete(&self, callback: RunCallback) {
        let mut progress = self.progress.lock();
        match progress.result.clone() {
            Some(result) => {
                drop(progress);
                callback(&result);
            }
            None => progress.callbacks.push_back(callback),
        }
    }

    /// Fires the callbacks, and then lets the waiters go. A callback's panic fails a good run.
    pub fn complete(&self, result: &Result<Stats>) {
        let mut progress = self.progress.lock();
        let mut panicked = None;
        progress.watchers.clear();
        while let Some(callback) = progress.callbacks.pop_front() {
            progress.firing = Some(thread::current().id());
            drop(progress);
            panicked = panicked.or(catch(|| self.alert.scope.enter(|| callback(result))).err());
            progress = self.progress.lock();
        }
        let callback_failure = |panic| Err(Error::failed("the run's callback".into(), panic));
        progress.result = Some(result.clone().and_then(|stats| panicked.map_or(Ok(stats), callback_failure)));
        let waker = progress.waker.take();
        drop(progress);
        self.ended.notify_all();
        if let Some(waker) = waker {
            // An executor's panic must not end the thread that later runs need.
            _ = catch(|| waker.wake());
        }
    }

    pub fn wait(&self) -> Result<Stats> {
        let mut progress = self.progress.lock();
        self.ended.wait_while(&mut progress, |progress| progress.result.is_none());
        progress.result.clone().expect("the wait ends with a result")
    }

    pub fn is_finished(&self) -> bool {
        self.progress.lock().result.is_some()
    }

    /// Refuses a caller that the run is waiting for.
    pub fn check_caller(&self) -> Result<()> {
        if self.alert.scope.waits_for_caller() && !self.is_finished() {
            Err(Error::OwnPipeline)
        } else {
            Ok(())
        }
    }

    /// Whether the caller is one of its callbacks.
    fn is_firing_here(&self) -> bool {
        let progress = self.progress.lock();
        progress.result.is_none() && progress.firing == Some(thread::current().id())
    }
}

/// A run that goes on in the background. Wait for it, poll it, or `.await` it on any executor.
///
/// Dropping the handle lets the run go on; dropping its pipeline cancels it.
#[must_use = "a run can fail, and only its handle or a callback says so"]
pub struct Run(pub(super) Arc<Ticket>);

impl Run {
    /// Waits until the run and all its callbacks are over.
    ///
    /// # Errors
    /// The run's first failure, or [`Error::OwnPipeline`] if the caller is a part of its pipeline.
    pub fn wait(self) -> Result<Stats> {
        self.0.check_caller()?;
        self.0.wait()
    }

    /// As [`wait`](Self::wait), but cancels the run if it is not over after `limit`.
    ///
    /// # Errors
    /// Also [`Error::DeadlinePassed`].
    pub fn finish_within(self, limit: Duration) -> Result<Stats> {
        self.0.check_caller()?;
        if !self.wait_for(limit) {
            self.0.alert.expire();
        }
        self.wait()
    }

    /// Waits for at most `limit`, and says whether the run is over.
    pub fn wait_for(&self, limit: Duration) -> bool {
        let mut progress = self.0.progress.lock();
        let running = |progress: &mut TicketProgress| progress.result.is_none();
        match Instant::now().checked_add(limit) {
            Some(deadline) => _ = self.0.ended.wait_while_until(&mut progress, running, deadline),
            None => self.0.ended.wait_while(&mut progress, running),
        }
        progress.result.is_some()
    }

    /// Whether the run and all its callbacks are over.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Starts nothing more of this run. What a device or a host thread already has goes on to its end.
    pub fn cancel(&self) {
        self.0.alert.cancel();
    }

    /// Calls `callback` once, after the callbacks of the run's nodes and before [`wait`](Self::wait)
    /// returns. If the run is over already, it is called at once.
    pub fn on_complete(&self, callback: impl FnOnce(&Result<Stats>) + Send + 'static) {
        self.0.on_complete(Box::new(callback));
    }
}

impl Future for Run {
    type Output = Result<Stats>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.check_caller()?;
        let mut progress = self.0.progress.lock();
        progress.waker = Some(context.waker().clone());
        progress.result.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("finished", &self.is_finished()).finish()
    }
}

/// Cancels the runs of one pipeline from any thread, as a Ctrl-C handler or a host node might.
#[derive(Clone, Default)]
pub struct Canceller(Arc<Mutex<VecDeque<Arc<Ticket>>>>);

impl Canceller {
    /// Cancels the runs that have been started so far. Later ones go ahead.
    pub fn cancel(&self) {
        self.0.lock().iter().for_each(|ticket| ticket.cancel());
    }

    /// Whether every run that has been started is over.
    pub fn is_idle(&self) -> bool {
        self.unfinished().is_none()
    }

    /// Whether a run is waiting for the caller, as for one of its host nodes or callbacks. Such a caller
    /// must not wait for a lock that is held around the run.
    pub fn waits_for_caller(&self) -> bool {
        self.unfinished().is_some_and(|last| last.check_caller().is_err())
    }

    pub(super) fn issue(&self) -> Arc<Ticket> {
        let alert = Alert::new(RunScope::of(Arc::as_ptr(&self.0).addr()));
        let mut live = self.0.lock();
        let ticket = Arc::new(Ticket { alert, ..Ticket::default() });
        while live.front().is_some_and(|oldest| oldest.is_finished()) {
            live.pop_front();
        }
        live.push_back(ticket.clone());
        ticket
    }

    /// Waits for every run. They end in the order that they were started.
    ///
    /// A run's callback does not wait for its own run, and panics rather than wait for a later one,
    /// which cannot end before the callback returns. A node is refused.
    pub(super) fn settle(&self) -> Result<()> {
        let Some(last) = self.unfinished().filter(|last| !last.is_firing_here()) else { return Ok(()) };
        // Only the oldest run that is not over can be firing.
        let oldest = self.0.lock().iter().find(|ticket| !ticket.is_finished()).cloned();
        assert!(
            !oldest.is_some_and(|oldest| oldest.is_firing_here()),
            "a run's callback cannot use its pipeline while later runs are queued, since they wait for it"
        );
        last.check_caller()?;
        _ = last.wait();
        Ok(())
    }

    /// The last run, unless it is over.
    pub(super) fn unfinished(&self) -> Option<Arc<Ticket>> {
        self.0.lock().back().filter(|last| !last.is_finished()).cloned()
    }
}

impl std::fmt::Debug for Canceller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Canceller").finish_non_exhaustive()
    }
}
