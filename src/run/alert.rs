//! The one flag that every step of a run looks at.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::Error;
use super::reentry::RunScope;

const FAILED: u8 = 1;
const CANCELLED: u8 = 2;
const EXPIRED: u8 = 4;

/// Raised by a failure or a cancellation, and never lowered. It guards no data of its own.
#[derive(Debug, Default)]
pub(super) struct Alert {
    flags: AtomicU8,
    /// Here because the alert is all that a step knows of its run.
    pub scope: RunScope,
}

impl Alert {
    pub fn new(scope: RunScope) -> Self {
        Self { flags: AtomicU8::new(0), scope }
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.flags.load(Relaxed) != 0
    }

    pub fn raise(&self) {
        self.flags.fetch_or(FAILED, Relaxed);
    }

    pub fn cancel(&self) {
        self.flags.fetch_or(CANCELLED, Relaxed);
    }

    pub fn expire(&self) {
        self.flags.fetch_or(EXPIRED, Relaxed);
    }

    pub fn cancellation(&self) -> Option<Error> {
        let flags = self.flags.load(Relaxed);
        if flags & EXPIRED != 0 {
            return Some(Error::DeadlinePassed);
        }
        (flags & CANCELLED != 0).then_some(Error::Cancelled)
    }
}
