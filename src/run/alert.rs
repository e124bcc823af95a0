//! The one flag that every step of a run looks at.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::Error;

const FAILED: u8 = 1;
const CANCELLED: u8 = 2;
const EXPIRED: u8 = 4;

/// Raised by a failure or a cancellation, and never lowered. It guards no data of its own.
#[derive(Debug, Default)]
pub(super) struct Alert(AtomicU8);

impl Alert {
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    pub fn raise(&self) {
        self.0.fetch_or(FAILED, Relaxed);
    }

    pub fn cancel(&self) {
        self.0.fetch_or(CANCELLED, Relaxed);
    }

    pub fn expire(&self) {
        self.0.fetch_or(EXPIRED, Relaxed);
    }

    pub fn cancellation(&self) -> Option<Error> {
        let flags = self.0.load(Relaxed);
        (flags & EXPIRED != 0)
            .then_some(Error::DeadlinePassed)
            .or((flags & CANCELLED != 0).then_some(Error::Cancelled))
    }
}
