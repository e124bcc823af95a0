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
    thread: Option<JoinHandle<Option<T>>>,
    is_cancelled: Arc<AtomicBool>,
}

impl<T: Send + 'static> CompilerThread<T> {
    /// `work` gets a function that says whether to go on, to ask between builds.
    pub fn start(work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static) -> Self {
        #[cfg(unix)]
        exit::register_handler();
        let is_cancelled = Arc::<AtomicBool>::default();
        let should_stop = is_cancelled.clone();
        let run = move || {
            let _share = AT_WORK.read();
            let goes_on = || !should_stop.load(Ordering::Relaxed) && !IS_EXITING.load(Ordering::Relaxed);
            goes_on().then(|| work(&goes_on))
        };
        let builder = std::thread::Builder::new().name("clflow-build".into()).stack_size(STACK_BYTES);
        Self { thread: builder.spawn(run).ok(), is_cancelled }
    }

    pub fn is_over(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// `None` if there was no thread to be had, the process is exiting, or the work panicked.
    pub fn wait(mut self) -> Option<T> {
        self.thread.take()?.join().ok()?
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

/// Waits for the builds in a program that exits without dropping its pipelines, as C programs often do.
#[cfg(unix)]
mod exit {
    use std::sync::Once;
    use std::sync::atomic::Ordering;
    use std::time::Duration;

    use super::{AT_WORK, IS_EXITING, is_forked};

    /// A compiler that gives up may itself be what calls `exit`.
    const PATIENCE: Duration = Duration::from_secs(30);

    extern "C" fn end_builds() {
        if !is_forked() {
            IS_EXITING.store(true, Ordering::Relaxed);
            drop(AT_WORK.try_write_for(PATIENCE));
        }
    }

    /// For an exit on any thread. It comes before the handlers that the driver has registered by now.
    pub fn register_handler() {
        static ONCE: Once = Once::new();
        // SAFETY: `end_builds` takes no arguments and does not unwind.
        ONCE.call_once(|| _ = unsafe { libc::atexit(end_builds) });
    }

    /// A compiler registers more handlers during its first build, and those would come before ours. Only the
    /// destructors of the exiting thread's locals come before them all.
    #[cfg(target_os = "linux")]
    mod main_thread {
        struct Guard;

        impl Drop for Guard {
            fn drop(&mut self) {
                super::end_builds();
            }
        }

        thread_local!(static GUARD: Guard = const { Guard });

        extern "C" fn guard() {
            // The end of any other thread is not that of the process.
            if i64::from(rustix::thread::gettid().as_raw_nonzero().get()) == i64::from(std::process::id()) {
                GUARD.with(|_| {});
            }
        }

        /// The loader calls this, since the main thread may never call clflow itself.
        #[used]
        #[unsafe(link_section = ".init_array")]
        static ON_LOAD: extern "C" fn() = guard;
    }
}
