//! What the protocols need from the system. The model tests put loom in its place.

use std::sync::Once;
pub(super) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, fence};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
use std::time::{Duration, Instant};
use std::{hint, thread};

pub(super) use parking_lot::{Condvar, Mutex, MutexGuard};

use super::os;
pub(super) use super::os::{current_core, leave_cores};

/// A lock that is not free after this long has a holder that lost its core.
const LOCK_SPIN: Duration = Duration::from_micros(100);

/// Whether the kernel will fence all threads of this process on request. Never unset.
static ASYMMETRIC: AtomicBool = AtomicBool::new(false);

/// Paired with [`heavy_fence`], acts as a sequentially consistent fence.
///
/// A real fence per task costs more than a cheap task, and keeps the processor from fetching the
/// next task's data early. Where the system allows, the rare side pays for both.
#[inline]
pub(super) fn light_fence() {
    if ASYMMETRIC.load(SeqCst) { compiler_fence(SeqCst) } else { fence(SeqCst) }
}

/// Paired with [`light_fence`]. If this misses the switch to asymmetric fences, it came before the
/// switch, and so before every light fence that skips the real one.
pub(super) fn heavy_fence() {
    fence(SeqCst);
    if ASYMMETRIC.load(SeqCst) {
        assert!(os::fence_all_threads(), "the kernel refused a barrier that it had granted");
    }
}

/// Makes [`light_fence`] free from some moment on. The kernel takes milliseconds to agree, so a
/// thread of its own asks.
pub(super) fn lighten_fences() {
    static ASKED: Once = Once::new();
    ASKED.call_once(|| drop(thread::Builder::new().spawn(|| ASYMMETRIC.store(os::allow_fences(), SeqCst))));
}

/// Locks a mutex that is held for an instant. Where many threads come at once, waking sleepers one
/// by one would take a hundred times as long as their turns.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let mut wait = SpinWait::new(LOCK_SPIN);
    loop {
        match mutex.try_lock() {
            Some(guard) => return guard,
            None if wait.spin() => {}
            None => return mutex.lock(),
        }
    }
}

/// A bounded busy wait.
pub(super) struct SpinWait {
    limit: Duration,
    spins: u32,
    since: Option<Instant>,
    waited: Duration,
}

impl SpinWait {
    /// After this long, the awaited thread may be waiting for this core.
    const YIELD_AFTER: Duration = Duration::from_micros(10);
    /// Reading the clock costs as much as a few spins.
    const SPINS_PER_READING: u32 = 32;

    #[inline]
    pub fn new(limit: Duration) -> Self {
        Self { limit, spins: 0, since: None, waited: Duration::ZERO }
    }

    /// Waits for an instant, or returns false once the limit has passed.
    #[inline]
    pub fn spin(&mut self) -> bool {
        hint::spin_loop();
        self.spins += 1;
        if !self.spins.is_multiple_of(Self::SPINS_PER_READING) {
            return true;
        }
        self.waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if self.is_yielding() {
            thread::yield_now();
        }
        self.waited < self.limit
    }

    #[inline]
    pub fn waited(&self) -> Duration {
        self.waited
    }

    #[inline]
    pub fn is_yielding(&self) -> bool {
        self.waited > Self::YIELD_AFTER
    }
}
