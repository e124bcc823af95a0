//! What the protocols need from the system. The model tests put loom in its place.

use std::sync::Once;
pub(super) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, fence};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
use std::time::{Duration, Instant};
use std::{hint, thread};

pub(super) use parking_lot::{Condvar, Mutex};

/// Whether the kernel will fence all threads of this process on request. Never unset.
static LOPSIDED: AtomicBool = AtomicBool::new(false);

/// Paired with [`heavy_fence`], acts as a sequentially consistent fence.
///
/// A real fence per task costs more than a cheap task, and keeps the processor from fetching the
/// next task's data early. Where the system allows, the rare side pays for both.
#[inline]
pub(super) fn light_fence() {
    if LOPSIDED.load(SeqCst) { compiler_fence(SeqCst) } else { fence(SeqCst) }
}

/// Paired with [`light_fence`]. If this misses the switch to lopsided fences, it came before the
/// switch, and so before every light fence that skips the real one.
pub(super) fn heavy_fence() {
    fence(SeqCst);
    if LOPSIDED.load(SeqCst) {
        assert!(os::fence_all_threads(), "the kernel refused a barrier that it had granted");
    }
}

/// Makes [`light_fence`] free from some moment on. The kernel takes milliseconds to agree, so a
/// thread of its own asks.
pub(super) fn lighten_fences() {
    static ASKED: Once = Once::new();
    ASKED.call_once(|| drop(thread::Builder::new().spawn(|| LOPSIDED.store(os::allow_fences(), SeqCst))));
}

pub(super) use os::process_cpu_time;

#[cfg(all(target_os = "linux", not(miri)))]
mod os {
    use std::time::Duration;

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: this system call takes three integers and touches no memory of the process.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    pub fn allow_fences() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && fence_all_threads()
    }

    pub fn fence_all_threads() -> bool {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }

    /// The processor time that this process has used, where the system tells.
    pub fn process_cpu_time() -> Option<Duration> {
        let mut time = libc::timespec::default();
        // SAFETY: `time` is valid for the one write that the call makes.
        let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
        (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod os {
    pub fn allow_fences() -> bool {
        false
    }

    pub fn fence_all_threads() -> bool {
        false
    }

    /// The processor time that this process has used, where the system tells.
    pub fn process_cpu_time() -> Option<std::time::Duration> {
        None
    }
}

/// A bounded busy wait.
pub(super) struct Patience {
    limit: Duration,
    spins: u32,
    since: Option<Instant>,
}

impl Patience {
    /// After this long, the awaited thread may be waiting for this core.
    const YIELD_AFTER: Duration = Duration::from_micros(10);

    #[inline]
    pub fn new(limit: Duration) -> Self {
        Self { limit, spins: 0, since: None }
    }

    /// Waits for an instant, or returns false if patience has run out.
    #[inline]
    pub fn spin(&mut self) -> bool {
        hint::spin_loop();
        self.spins += 1;
        if !self.spins.is_multiple_of(32) {
            return true;
        }
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if waited > Self::YIELD_AFTER {
            thread::yield_now();
        }
        waited < self.limit
    }
}
