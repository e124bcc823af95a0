//! Watches the whole command from another thread, for signals and the timeout.
//!
//! A run is cancelled, and has a while to end by itself. Nothing can stop a driver's build, a kernel that
//! has started or a write to a full pipe, so otherwise this thread removes the temporary files and ends
//! the process.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::file::{Outputs, remove_temporaries};
use crate::run::Canceller;
use parking_lot::Mutex;

use crate::command::failure::{Failure, Outcome};
use crate::command::signals::Signals;
use crate::command::{progress, stderr};

/// The label of the usual [build](Watch::build).
pub const BUILDING: &str = "building kernels";

/// Short enough that Ctrl-C seems to act at once.
const TICK: Duration = Duration::from_millis(50);
/// How long a cancelled run has to end.
const GRACE: Duration = Duration::from_secs(2);
/// How long to wait for what takes no time unless a stream is blocked.
const MOMENT: Duration = Duration::from_millis(200);

pub struct Watch {
    started: Instant,
    timeout: Option<Duration>,
    signals: Signals,
    /// Of the pipeline that is running, if one is.
    canceller: Mutex<Option<Canceller>>,
    /// Locked while the last files are committed.
    saved: Mutex<Saved>,
    /// The exit status. The thread that sets it gives the last message.
    status: Mutex<Option<u8>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Saved {
    /// The subcommand has no files to save.
    NotAsked,
    Nothing,
    FinishedFrames,
    Everything,
}

impl Watch {
    pub fn start(timeout: Option<Duration>) -> io::Result<Arc<Self>> {
        let watch = Arc::new(Self {
            started: Instant::now(),
            timeout,
            signals: Signals::catch()?,
            canceller: Mutex::new(None),
            saved: Mutex::new(Saved::NotAsked),
            status: Mutex::new(None),
        });
        let watcher = watch.clone();
        thread::Builder::new().spawn(move || watcher.watch())?;
        // On a thread of its own, since a terminal can block.
        let painter = watch.clone();
        thread::Builder::new().spawn(move || {
            while painter.stop().is_none() {
                progress::draw();
                thread::sleep(2 * TICK);
            }
        })?;
        Ok(watch)
    }

    /// Makes a stop say that nothing was saved.
    pub fn saves_at_the_end(&self) {
        *self.saved.lock() = Saved::Nothing;
    }

    /// Makes a stop say that some frames may have been saved.
    pub fn saves_as_it_goes(&self) {
        *self.saved.lock() = Saved::FinishedFrames;
    }

    /// Does work in which a driver may build programs. A stop outranks the error that it caused.
    pub fn build<T>(&self, label: &'static str, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        *self.canceller.lock() = None;
        let outcome = progress::during(label, || stderr::without_tallies(work));
        self.check().and(outcome)
    }

    /// Has a stop cancel this pipeline's runs.
    pub fn follow(&self, canceller: Canceller) {
        *self.canceller.lock() = Some(canceller);
    }

    /// Does one run or frame, unless the command has been stopped. A stop outranks the error that it caused.
    pub fn step<T>(&self, step: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        self.check()?;
        let outcome = step();
        progress::step_done();
        self.check().and(outcome)
    }

    /// Saves the files that `add` adds, unless a stop comes before they have all been written.
    pub fn save(&self, add: impl FnOnce(&mut Outputs) -> Outcome) -> Outcome {
        *self.canceller.lock() = None;
        let mut outputs = Outputs::new();
        progress::during("saving", || add(&mut outputs))?;
        self.check()?;
        let mut saved = self.saved.lock();
        outputs.commit().map_err(Failure::run)?;
        *saved = Saved::Everything;
        Ok(())
    }

    /// Fixes the exit status. A stop that comes later ends the process with it, and says nothing.
    pub fn settle(&self, status: u8) {
        *self.status.lock() = Some(status);
    }

    /// Reports how the command ended, and returns its exit status.
    pub fn finish(&self, outcome: Outcome) -> u8 {
        let status = outcome.as_ref().map_or_else(Failure::status, |()| 0);
        self.settle(status);
        // A build for a better plan may still be going on.
        remove_temporaries();
        if let Err(failure) = outcome {
            failure.report();
        }
        status
    }

    /// Why the command has to stop, if it has to.
    fn stop(&self) -> Option<Failure> {
        if let Some(signal) = self.signals.received() {
            return Some(Failure::signalled(signal));
        }
        let passed = self.timeout.filter(|&timeout| self.started.elapsed() >= timeout)?;
        Some(Failure::run(format!("the command passed its timeout of {passed:?}")))
    }

    fn check(&self) -> Outcome {
        self.stop().map_or(Ok(()), |stop| self.saved.lock().explain(stop))
    }

    fn watch(&self) -> ! {
        let stop = loop {
            match self.stop() {
                Some(stop) => break stop,
                None => thread::sleep(TICK),
            }
        };
        let stopped = Instant::now();
        while stopped.elapsed() < GRACE && self.cancel_run() {
            thread::sleep(TICK);
        }
        self.abandon(stop)
    }

    /// Returns whether there is a run to cancel.
    fn cancel_run(&self) -> bool {
        self.canceller.lock().as_ref().inspect(|canceller| canceller.cancel()).is_some()
    }

    fn abandon(&self, stop: Failure) -> ! {
        // Never unlocked, so that the main thread cannot report the errors that follow from here on.
        let status = self.status.lock();
        remove_temporaries();
        if let Some(status) = *status {
            thread::sleep(MOMENT);
            exit_now(status);
        }
        // A commit that keeps the lock is blocked on a stream, and those come before the files.
        let outcome = match self.saved.try_lock_for(MOMENT) {
            Some(saved) => saved.explain(stop),
            None => Err(stop.adding("the outputs were not saved")),
        };
        let Err(failure) = outcome else { exit_now(0) };
        let status = failure.status();
        // Standard error may be blocked too, so the message has only a moment.
        _ = thread::Builder::new().spawn(move || {
            failure.report();
            exit_now(status)
        });
        thread::sleep(MOMENT);
        exit_now(status)
    }
}

impl Saved {
    /// How a command ends that is stopped now.
    fn explain(self, stop: Failure) -> Outcome {
        match self {
            Self::NotAsked => Err(stop),
            Self::Nothing => Err(stop.adding("nothing was saved")),
            Self::FinishedFrames => Err(stop.adding("only the finished frames were saved")),
            Self::Everything => Ok(()),
        }
    }
}

/// Ends the process without the drivers' exit handlers, which may wait for a build or a kernel.
fn exit_now(status: u8) -> ! {
    signal_hook::low_level::exit(status.into())
}
