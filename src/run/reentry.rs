//! Tells whether the calling thread is doing part of a pipeline's run, and so must not wait for it.

use std::cell::Cell;
use std::sync::OnceLock;

thread_local! {
    /// Null, or the scope of the innermost call of [`Scope::enter`] on this thread's stack.
    static CURRENT: Cell<*const RunScope> = const { Cell::new(std::ptr::null()) };
}

/// The pipelines that cannot go on until one run is over.
#[derive(Debug, Default)]
pub(super) struct RunScope {
    pipeline: usize,
    /// Those whose nodes are waiting for this run.
    outer: OnceLock<Vec<usize>>,
}

impl RunScope {
    pub fn of(pipeline: usize) -> Self {
        Self { pipeline, outer: OnceLock::new() }
    }

    /// Calls `part` as a part of this run.
    #[inline(always)]
    pub fn enter<T>(&self, part: impl FnOnce() -> T) -> T {
        struct Leave(*const RunScope);
        impl Drop for Leave {
            #[inline(always)]
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _leave = Leave(CURRENT.replace(self));
        part()
    }

    /// Notes that the caller is about to wait for this run, and so holds up its own.
    pub fn hold_up_caller(&self) {
        with_current(|caller| _ = self.outer.set(caller.pipelines().collect()));
    }

    /// Whether this run's pipeline is waiting for the caller.
    pub fn waits_for_caller(&self) -> bool {
        with_current(|caller| caller.pipelines().any(|each| each == self.pipeline)).unwrap_or(false)
    }

    fn pipelines(&self) -> impl Iterator<Item = usize> {
        self.outer.get().into_iter().flatten().copied().chain([self.pipeline])
    }
}

fn with_current<T>(look: impl FnOnce(&RunScope) -> T) -> Option<T> {
    // SAFETY: `enter` borrows the scope for as long as it is current, further up this thread's stack.
    unsafe { CURRENT.get().as_ref() }.map(look)
}
