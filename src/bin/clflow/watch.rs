//! Watches a command's runs from another thread, for Ctrl-C, the timeout and the progress bar.
//!
//! A kernel that has started cannot be stopped. If a cancelled run does not end soon, the process ends
//! instead, which is safe because no file is half written by then.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use clflow::file::Outputs;
use clflow::run::Canceller;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::failure::{Failure, Outcome};

const TICK: Duration = Duration::from_millis(100);
/// Shorter work shows no progress bar.
const QUIET: Duration = Duration::from_secs(1);
/// How long a cancelled run has to end.
const GRACE: Duration = Duration::from_secs(2);

pub struct Watch {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    started: Instant,
    timeout: Option<Duration>,
    canceller: Mutex<Canceller>,
    steps: AtomicU64,
    saving: AtomicBool,
    interrupted: AtomicBool,
    late: AtomicBool,
    over: AtomicBool,
}

impl Watch {
    /// Starts to watch `total` steps. A process can do this once.
    pub fn start(canceller: Canceller, total: u64, timeout: Option<Duration>) -> Outcome<Self> {
        let [saving, interrupted, late, over] = Default::default();
        let shared = Arc::new(Shared {
            started: Instant::now(),
            timeout,
            canceller: Mutex::new(canceller),
            steps: AtomicU64::new(0),
            saving,
            interrupted,
            late,
            over,
        });
        let (for_handler, for_thread) = (shared.clone(), shared.clone());
        ctrlc::set_handler(move || for_handler.interrupted.store(true, Relaxed)).map_err(Failure::run)?;
        let thread = thread::Builder::new().spawn(move || for_thread.watch(total)).map_err(Failure::run)?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Cancels another pipeline's runs from now on.
    pub fn follow(&self, canceller: Canceller) {
        *self.shared.canceller.lock() = canceller;
    }

    /// Makes a stop say that some frames may have been saved.
    pub fn saves_as_it_goes(&self) {
        self.shared.saving.store(true, Relaxed);
    }

    /// Does one step, unless the command has been stopped. A stop outranks the error that it caused.
    pub fn step<T>(&self, step: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        self.shared.check()?;
        let outcome = step();
        self.shared.steps.fetch_add(1, Relaxed);
        self.shared.check().and(outcome)
    }

    /// Saves the files that `add` adds, unless Ctrl-C comes before they have all been written.
    pub fn save(mut self, add: impl FnOnce(&mut Outputs) -> Outcome) -> Outcome {
        self.stop();
        let mut outputs = Outputs::new();
        add(&mut outputs)?;
        self.shared.check()?;
        outputs.commit().map_err(Failure::run)
    }

    fn stop(&mut self) {
        self.shared.over.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // It has nothing to return, and has reported any panic itself.
            let _ = thread.join();
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn check(&self) -> Outcome {
        let saved = if self.saving.load(Relaxed) {
            "only the finished frames were saved"
        } else {
            "nothing was saved"
        };
        match self.timeout {
            _ if self.interrupted.load(Relaxed) => Err(Failure::interrupted(saved)),
            Some(timeout) if self.late.load(Relaxed) => {
                Err(Failure::run(format!("the run passed its timeout of {timeout:?}; {saved}")))
            }
            _ => Ok(()),
        }
    }

    fn watch(&self, total: u64) {
        let (mut bar, mut cancelled) = (None, None);
        while !self.over.load(Relaxed) {
            let elapsed = self.started.elapsed();
            let left = self.timeout.and_then(|timeout| timeout.checked_sub(elapsed));
            self.late.store(self.timeout.is_some() && left.is_none(), Relaxed);
            if let Err(failure) = self.check() {
                bar = None;
                self.canceller.lock().cancel();
                if cancelled.get_or_insert_with(Instant::now).elapsed() > GRACE {
                    abandon(failure.report());
                }
            } else if elapsed > QUIET {
                let bar = bar.get_or_insert_with(|| progress_bar(total, elapsed));
                bar.set_position(self.steps.load(Relaxed));
                bar.tick();
            }
            thread::park_timeout(left.unwrap_or(TICK).min(TICK));
        }
    }
}

/// Draws only on a terminal, and clears itself when dropped.
fn progress_bar(total: u64, elapsed: Duration) -> ProgressBar {
    let template = if total > 1 {
        "{wide_bar} {pos}/{len} {elapsed}, {eta} left"
    } else {
        "{spinner} running, {elapsed}"
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_elapsed(elapsed)
}

/// Ends the process without the drivers' exit handlers, which may wait for the kernel.
fn abandon(status: u8) -> ! {
    #[cfg(target_os = "linux")]
    // SAFETY: `_exit` has no preconditions.
    unsafe {
        libc::_exit(status.into())
    }
    #[cfg(not(target_os = "linux"))]
    std::process::exit(status.into())
}
