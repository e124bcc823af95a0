//! Counts the downloads that may still be writing to host memory.
//!
//! An upload may be enqueued behind the download that produces its bytes. Intel's drivers for Xe2 and
//! later take the bytes of a write at once unless it has a wait list, so while a device has a download
//! pending, each of its writes gets one.
//!
//! Invariant: the count errs only on the high side. A download is over once the host has waited for it,
//! or for a later command of its queue.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// The pending downloads of all of one device's queues.
#[derive(Default)]
pub(super) struct PendingDownloads(AtomicU64);

impl PendingDownloads {
    #[inline]
    pub fn any(&self) -> bool {
        self.0.load(Acquire) > 0
    }
}

/// The downloads of one queue.
#[derive(Default)]
pub(super) struct Downloads {
    enqueued: AtomicU64,
    over: AtomicU64,
}

impl Downloads {
    /// How many will be over when a command that is enqueued after this call is.
    #[inline]
    pub fn enqueued(&self) -> u64 {
        self.enqueued.load(Acquire)
    }

    /// Counts one that has just been enqueued.
    pub fn add(&self, pending: &PendingDownloads) {
        pending.0.fetch_add(1, AcqRel);
        self.enqueued.fetch_add(1, AcqRel);
    }

    /// Notes that at least `count` are over.
    #[inline]
    pub fn settle(&self, count: u64, pending: &PendingDownloads) {
        if count > self.over.load(Acquire) {
            let known = self.over.fetch_max(count, AcqRel);
            pending.0.fetch_sub(count.saturating_sub(known), AcqRel);
        }
    }
}
