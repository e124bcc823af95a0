//! The threads that a run can invite: rayon's workers, which compute, and spare threads, which wait
//! for the driver or stand in for blocked workers.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::gate::Invitation;
use super::thread_group::{GroupJob, GroupLimits, Roster, STACK_BYTES, ThreadGroup, Vacancy};

/// Longer than the gap between runs in a loop, and about what a few sleeps and wake-ups cost.
const IDLE_SPIN: Duration = Duration::from_micros(100);
/// More than a machine has queues. Past this many, waits for the driver take turns.
const MOST_SPARES: usize = 256;
/// Long enough that starting a spare thread again costs nothing beside the pause.
const SPARE_SLEEP: Duration = Duration::from_secs(5);

pub(super) struct Threads {
    count: usize,
    rayon: OnceLock<Option<rayon::ThreadPool>>,
    /// Its members are rayon jobs, which leave the sleeping to rayon.
    workers: Arc<Roster<Invitation>>,
    spares: ThreadGroup<Invitation>,
}

impl Threads {
    pub fn new(count: usize) -> Self {
        // Not one fewer: a caller that waits hands its turn to a worker.
        let workers = GroupLimits { members: count, spin: IDLE_SPIN, sleep: Duration::ZERO };
        let spares = GroupLimits { members: MOST_SPARES, spin: IDLE_SPIN, sleep: SPARE_SLEEP };
        Self {
            count,
            rayon: OnceLock::new(),
            workers: Roster::new(workers),
            spares: ThreadGroup::new("clflow-spare", spares),
        }
    }

    /// How many compute at once, the caller of a run included.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Has workers accept the invitations once they are free.
    pub fn invite_workers(&self, invitations: impl IntoIterator<Item = Invitation>) {
        self.workers.post(invitations, |vacancy| {
            if let Some(rayon) = self.rayon() {
                rayon.spawn(move || serve_as_worker(vacancy));
            }
        });
    }

    /// Has a thread accept each invitation at once.
    pub fn invite_spares(&self, invitations: impl IntoIterator<Item = Invitation>) {
        self.spares.post(invitations);
    }

    /// The workers, unless they could not start.
    pub fn rayon(&self) -> Option<&rayon::ThreadPool> {
        let start = || {
            rayon::ThreadPoolBuilder::new()
                .num_threads(self.count)
                .stack_size(STACK_BYTES)
                .thread_name(|index| format!("clflow-host-{index}"))
                .build()
                .inspect_err(|error| tracing::warn!(%error, "host workers could not start"))
                .ok()
        };
        self.rayon.get_or_init(start).as_ref()
    }
}

fn serve_as_worker(vacancy: Vacancy<Invitation>) {
    thread_local!(static IS_SERVING: Cell<bool> = const { Cell::new(false) });
    // A task that uses rayon picks up jobs while it waits. Unrelated tasks must not pile on its
    // stack, where they would hold it up.
    if !IS_SERVING.replace(true) {
        vacancy.fill();
        IS_SERVING.set(false);
    }
}

impl GroupJob for Invitation {
    fn run(self) {
        self.accept(rayon::current_thread_index());
    }

    fn has_expired(&self) -> bool {
        !self.is_valid()
    }
}

/// A small number that the current thread keeps for life, and no other living thread has.
pub(crate) fn thread_index() -> usize {
    static TAKEN: Mutex<Vec<bool>> = Mutex::new(Vec::new());

    struct ThreadIndex(usize);

    impl ThreadIndex {
        fn lowest_free() -> Self {
            let mut taken = TAKEN.lock();
            let index = taken.iter().position(|taken| !taken).unwrap_or(taken.len());
            if index == taken.len() {
                taken.push(false);
            }
            taken[index] = true;
            Self(index)
        }
    }

    impl Drop for ThreadIndex {
        fn drop(&mut self) {
            TAKEN.lock()[self.0] = false;
        }
    }

    thread_local!(static INDEX: ThreadIndex = ThreadIndex::lowest_free());
    INDEX.try_with(|index| index.0).unwrap_or(0)
}
