//! Waits for a stream's operations, hears of their end, and cancels them.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::task::{Label, StreamTask, TaskId, Touches, Work};
use super::workers::SharedScheduler;
use super::{Result, Stream};
use crate::graph::{BufferIndex, HostArgs, Mode};
use crate::plan::Timeline;

impl Stream {
    /// Waits for the operations that `accesses` conflict with: `x.read()` for the last write to `x`,
    /// `x.write()` for its readers too, and a tuple for several. It fails if any of those elements is
    /// spoiled. No data moves, except that a write brings an [adopted](Self::adopt) buffer home.
    pub fn wait(&mut self, accesses: impl HostArgs) -> Result<()> {
        let mut accesses = self.describe("wait", accesses)?;
        self.check_may_wait()?;
        let mut adopted = Vec::new();
        for access in accesses.iter_mut().filter(|access| access.mode.writes()) {
            if self.slots[access.buffer.index()].home.is_some() {
                *access = self.whole(access.buffer, Mode::Write);
                adopted.push(access.buffer);
            }
        }
        self.send_home(adopted.iter().copied())?;
        let needs = self.conflicts_everywhere(&accesses);
        let mut scheduler = self.shared.lock();
        self.shared.wait_only_for(&mut scheduler, &needs);
        self.damaged = !scheduler.damage.is_empty();
        drop(scheduler);
        self.hand_back(adopted);
        if !self.damaged {
            return Ok(());
        }
        accesses.iter().for_each(|access| self.distrust_spoiled(access.buffer));
        let scheduler = self.shared.lock();
        for access in &accesses {
            let slot = &mut self.slots[access.buffer.index()];
            if let Some(home) = slot.home.filter(|_| access.mode.writes()) {
                slot.residency()
                    .missing(&access.range(), home, |_| home)
                    .first()
                    .map_or(Ok(()), |(piece, _)| scheduler.check(self.keys.of(access.buffer, home), piece))?;
            }
            for (piece, holders) in slot.residency().pieces(&access.range()) {
                holders
                    .sites
                    .iter()
                    .try_for_each(|&site| scheduler.check(self.keys.of(access.buffer, site), &piece))?;
            }
        }
        Ok(())
    }

    /// Waits for everything, callbacks included. Returns the first failure since it was last called.
    pub fn finish(&mut self) -> Result<()> {
        self.check_may_wait()?;
        let sent = self.send_home(self.adopted());
        self.drain();
        if sent.is_ok() {
            self.hand_back(self.adopted());
        }
        self.shared.lock().damage.take_first().and(sent)
    }

    /// Waits for at most `limit`, and says whether everything is over. [`finish`](Self::finish) then
    /// says how it went.
    pub fn wait_for(&self, limit: Duration) -> bool {
        let deadline = Instant::now().checked_add(limit);
        !self.shared.is_inside()
            && self.shared.wait_until(
                &mut self.shared.lock(),
                |scheduler| scheduler.outstanding() == 0,
                deadline,
            )
    }

    /// Whether everything is over. It does not wait for any operation.
    pub fn is_finished(&self) -> bool {
        let mut scheduler = self.shared.lock();
        self.shared.catch_up(&mut scheduler);
        scheduler.outstanding() == 0
    }

    /// Calls `callback` on one of the stream's threads, once everything enqueued so far is over.
    ///
    /// It gets what [`finish`](Self::finish) would return here. Callbacks fire in order, each exactly
    /// once, also after a failure or a cancellation. Later operations do not wait for it.
    pub fn on_complete(&mut self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        let work = Work::Callback(Box::new(|outcome| {
            callback(outcome);
            Ok(())
        }));
        let needs = self.shared.lock().everything_from(self.last_callback);
        if let TaskId::Held(number) =
            self.submit(StreamTask { label: Label::Callback, touches: Touches::new(), work }, &needs)
        {
            self.last_callback = number;
        }
    }

    /// As [`on_complete`](Self::on_complete), and hands `data` to the callback.
    pub fn on_complete_with<D: Send + 'static>(
        &mut self,
        data: D,
        callback: impl FnOnce(Result<()>, D) + Send + 'static,
    ) {
        self.on_complete(move |outcome| callback(outcome, data));
    }

    /// Skips the operations that are still held on the host. Those that a device or a thread already
    /// has go on to their end, and later ones go ahead.
    pub fn cancel(&self) {
        self.shared.lock().cancel();
    }

    /// A handle that cancels this stream from any thread.
    pub fn canceller(&self) -> StreamCanceller {
        StreamCanceller(Arc::downgrade(&self.shared))
    }

    /// Waits for everything, and returns what has run since this was last called, for
    /// [`view`](crate::view) to draw. `None` unless the runtime was built to
    /// [`profile`](crate::run::RuntimeBuilder::profile).
    pub fn take_profile(&mut self) -> Option<Timeline> {
        if !self.runtime.settings().profile || self.shared.is_inside() {
            return None;
        }
        self.drain();
        let scheduler = &mut *self.shared.lock();
        Some(scheduler.recorder.as_mut()?.take(scheduler.next, &scheduler.store.peak))
    }

    /// A host function or callback that waited for its own stream would wait for itself.
    pub(super) fn check_may_wait(&self) -> Result<()> {
        if self.shared.is_inside() {
            return Err(self.invalid("a stream's own host function or callback cannot wait for it"));
        }
        Ok(())
    }

    fn drain(&mut self) {
        let mut scheduler = self.shared.lock();
        let everything = scheduler.everything_from(0);
        self.shared.wait(&mut scheduler, &everything);
        scheduler.throttle.reset();
        self.damaged = !scheduler.damage.is_empty();
    }

    /// The owners of these adopted buffers may now change them, so no other copy counts. One that did
    /// not get home keeps its other copies.
    fn hand_back(&mut self, ids: impl IntoIterator<Item = BufferIndex>) {
        for id in ids {
            let all = self.whole(id, Mode::Overwrite);
            let home = self.slots[id.index()].home.expect("it was adopted");
            if !self.damaged || self.shared.lock().check(self.keys.of(id, home), &all.range()).is_ok() {
                self.note_write(&all, home);
            }
        }
    }

    pub(super) fn adopted(&self) -> Vec<BufferIndex> {
        self.adopted.iter().copied().collect()
    }
}

/// Cancels a [`Stream`] from any thread, as a Ctrl-C handler or a host function might.
#[derive(Clone, Debug)]
pub struct StreamCanceller(Weak<SharedScheduler>);

impl StreamCanceller {
    /// Whether the caller is one of the stream's host functions or callbacks, which must not wait for it.
    pub fn waits_for_caller(&self) -> bool {
        self.0.upgrade().is_some_and(|shared| shared.is_inside())
    }

    /// As [`Stream::cancel`]. It does nothing once the stream is gone.
    pub fn cancel(&self) {
        if let Some(shared) = self.0.upgrade() {
            shared.lock().cancel();
        }
    }
}
