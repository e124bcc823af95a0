//! The plans that one pipeline has had.

use std::sync::{Arc, OnceLock};

use crate::plan::Plan;

/// A plan and those that took its place. It only grows, so a borrow of a plan outlasts a change.
pub(crate) struct Lineage {
    plan: Arc<Plan>,
    pub(super) next: OnceLock<Arc<Lineage>>,
}

impl Lineage {
    pub fn new(plan: Arc<Plan>) -> Arc<Self> {
        Arc::new(Self { plan, next: OnceLock::new() })
    }

    pub fn latest(&self) -> &Arc<Plan> {
        let last = std::iter::successors(Some(self), |each| each.next.get().map(|next| &**next)).last();
        &last.unwrap_or(self).plan
    }
}
