//! Builds programs beside a pipeline's runs.
//!
//! Invariant: the process does not end under a compiler, whose tables would be destroyed as it reads them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use parking_lot::RwLock;

use crate::opencl::is_forked;

/// A compiler may recurse as deeply as on a main thread.
const STACK_BYTES: usize = 8 << 20;

/// Each thread holds a share while it works.
static AT_WORK: RwLock<()> = RwLock::new(());
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Some builds that are under way. Dropping it waits for the current one.
pub(super) struct CompilerThread<T> {
    thread: Option<JoinHandle<T>>,
    is_cancelled: Arc<AtomicBool>,
}

impl<T: Send + 'static> CompilerThread<T> {
    /// `work` gets a function that says whether to go on, to ask between builds.
    pub fn start(work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static) -> Self {
        #[cfg(unix)]
        wait_at_exit();
        let is_cancelled = Arc::<AtomicBool>::default();
        let should_stop = is_cancelled.clone();
        let run = move || {
            let _share = AT_WORK.read();
            work(&|| !should_stop.load(Ordering::Relaxed) && !IS_EXITING.load(Ordering::Relaxed))
        };
        let builder = std::thread::Builder::new().name("clflow-build".into()).stack_size(STACK_BYTES);
        Self { thread: builder.spawn(run).ok(), is_cancelled }
    }

    pub fn is_over(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// `None` if there was no thread to be had, or the work panicked.
    pub fn wait(mut self) -> Option<T> {
        self.thread.take()?.join().ok()
    }
}

impl<T> Drop for CompilerThread<T> {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
        match self.thread.take() {
            // The thread stayed with the parent.
            Some(thread) if is_forked() => std::mem::forget(thread),
            thread => _ = thread.map(JoinHandle::join),
        }
    }
}

/// For a program that exits without dropping its pipelines, as C programs often do.
#[cfg(unix)]
fn wait_at_exit() {
    /// A compiler that gives up may itself be what calls `exit`.
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);
    static ONCE: std::sync::Once = std::sync::Once::new();

    extern "C" fn wait() {
        if !is_forked() {
            IS_EXITING.store(true, Ordering::Relaxed);
            // The lock is kept, so that no build starts afterwards.
            std::mem::forget(AT_WORK.try_write_for(PATIENCE));
        }
    }
    // SAFETY: `wait` takes no arguments and does not unwind. The driver is loaded by now, so its own handlers
    // run after this one.
    ONCE.call_once(|| _ = unsafe { libc::atexit(wait) });
}
