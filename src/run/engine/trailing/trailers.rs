//! The host steps that have outlasted their blocks, and the waits for them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::contacts::{Contacts, conflict};
use crate::graph::{Access, Catalog};
use crate::plan::ir::WorkId;
use crate::run::Result;

/// Each takes a thread, and every step looks at them all.
const MOST_TRAILERS: usize = 64;

pub(in crate::run::engine) struct Trailer {
    pub node: WorkId,
    pub contacts: Contacts,
    /// Once it is over. An error is the first of its run.
    outcome: OnceLock<Result<()>>,
    /// Whether a later step has started without waiting for it.
    overtaken: AtomicBool,
}

impl Trailer {
    /// Fails unless it ends done.
    pub fn wait(&self) -> Result<()> {
        self.outcome.wait().clone()
    }

    pub fn end(&self, outcome: Result<()>) {
        _ = self.outcome.set(outcome);
    }

    pub fn was_overtaken(&self) -> bool {
        self.overtaken.load(Relaxed)
    }
}

/// Oldest first. Those that failed stay until the run ends, so that what depends on them is left out.
#[derive(Default)]
pub(in crate::run::engine) struct Trailers(Mutex<Vec<Arc<Trailer>>>);

impl Trailers {
    /// Returns whether any are left.
    #[inline]
    pub fn forget_done(&mut self) -> bool {
        let all = self.0.get_mut();
        all.retain(|trailer| !matches!(trailer.outcome.get(), Some(Ok(()))));
        !all.is_empty()
    }

    pub fn add(&self, node: WorkId, contacts: Contacts) -> Arc<Trailer> {
        let trailer = Arc::new(Trailer { node, contacts, outcome: OnceLock::new(), overtaken: false.into() });
        let mut all = self.0.lock();
        all.push(trailer.clone());
        let too_old = all.len().checked_sub(MOST_TRAILERS + 1).map(|at| all[at].clone());
        drop(all);
        if let Some(oldest) = too_old {
            _ = oldest.wait();
        }
        trailer
    }

    /// Those that a step with these contacts must follow.
    pub fn before(&self, catalog: &Catalog, contacts: &[Access]) -> SmallVec<[Arc<Trailer>; 2]> {
        self.0
            .lock()
            .iter()
            .filter(|trailer| conflict(catalog, &trailer.contacts, contacts))
            .cloned()
            .collect()
    }

    /// Waits for those that a step must follow, unless one is not done.
    pub fn wait_for(&self, catalog: &Catalog, contacts: &[Access]) -> Result<()> {
        self.before(catalog, contacts).iter().try_for_each(|trailer| trailer.wait())
    }

    /// A node never overlaps itself, which also keeps a loop from getting ever further ahead of it.
    pub fn wait_for_earlier_round(&self, node: WorkId) -> Result<()> {
        let earlier = self.0.lock().iter().rfind(|trailer| trailer.node == node).cloned();
        earlier.map_or(Ok(()), |trailer| trailer.wait())
    }

    /// Notes that a node starts now, and so overlaps any that are still running.
    pub fn overtake(&self) {
        self.0.lock().iter().for_each(|trailer| trailer.overtaken.store(true, Relaxed));
    }

    /// Forgets them all. The caller must wait for each.
    pub fn take(&mut self) -> Vec<Arc<Trailer>> {
        std::mem::take(self.0.get_mut())
    }
}
