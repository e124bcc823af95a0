//! Takes a list of tasks away from the thread that walks it, without making it pay for each task.
//!
//! A *walker*, solo or in a lane, owns a [`WalkCursor`], which says "my tasks below this one are done,
//! and this one is mine". After each task it moves the cursor and then reads the run's [`Interrupt`].
//! Whoever switches the run to stealing raises the interrupt and then freezes the cursors. With a fence
//! on each side, one sees the other, so a walker starts no task beyond the one at which it was frozen.
//!
//! That task stays *held*, and all later ones are free to steal. Once the switch is over, the walker
//! learns which task it holds: either the one that it has just finished, which it reports, or the one
//! that it has not begun, which it lets go.

use std::cmp::Ordering;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sys::{AtomicBool, AtomicU32, light_fence};

/// Tells every walker of a run to stop. It is never lowered.
#[derive(Default)]
pub(super) struct Interrupt(AtomicBool);

impl Interrupt {
    /// Unless this thread is the only walker, a heavy fence must follow before cursors are frozen.
    pub fn raise(&self) {
        self.0.store(true, SeqCst);
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(SeqCst)
    }
}

#[derive(Default)]
pub(super) struct WalkCursor {
    /// The task that the walker is at, or the number of tasks once it has none left.
    at: AtomicU32,
    /// What `at` was when it was frozen.
    frozen_at: AtomicU32,
}

impl WalkCursor {
    /// Places it before its walker starts.
    pub fn reset(&self, task: u32) {
        self.at.store(task, Relaxed);
    }

    /// The caller sees the writes of the walker's tasks below this one.
    #[inline]
    pub fn position(&self) -> u32 {
        self.at.load(Acquire)
    }

    /// Moves it to `task`, and says whether the walker may go on.
    #[inline]
    pub fn advance(&self, task: u32, interrupt: &Interrupt) -> bool {
        self.at.store(task, Release);
        light_fence();
        !interrupt.is_raised()
    }

    pub fn freeze(&self, has_walker: bool) -> FrozenCursor {
        let at = self.position();
        self.frozen_at.store(at, Relaxed);
        FrozenCursor { at, has_walker }
    }

    /// What its walker holds, once it is frozen. `finished` is the task that the walker has run since
    /// it last found the interrupt lowered, and `end` is the number of tasks.
    pub fn holding(&self, finished: Option<u32>, end: u32) -> Holding {
        match self.frozen_at.load(Relaxed) {
            task if Some(task) == finished => Holding::Finished(task),
            task if task < end => Holding::Unstarted(task),
            _ => Holding::Nothing,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct FrozenCursor {
    at: u32,
    has_walker: bool,
}

impl FrozenCursor {
    /// The status of one of the tasks in this cursor's list.
    #[inline]
    pub fn status(self, task: u32) -> TaskStatus {
        match task.cmp(&self.at) {
            Ordering::Less => TaskStatus::Done,
            Ordering::Equal if self.has_walker => TaskStatus::Held,
            _ => TaskStatus::Free,
        }
    }
}

/// Where a task stands when stealing begins.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TaskStatus {
    Done,
    /// A walker may have begun it, and will say when it joins.
    Held,
    Free,
}

/// What a walker brings when it joins the thieves.
pub(super) enum Holding {
    Finished(u32),
    Unstarted(u32),
    Nothing,
}
