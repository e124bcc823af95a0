//! Tells the launches that are too small to fill a device, and so are worth batching.

use crate::graph::Launch;

/// The most work items of a batched kernel: the largest work-group that GPUs have.
pub(super) const MAX_ITEMS: usize = 1024;
/// The work items that a GPU's driver puts in one group if it may choose.
pub(super) const USUAL_GROUP: usize = 256;

/// Whether a launch is small enough that batching might take it.
pub(super) fn is_narrow(launch: &Launch) -> bool {
    launch.work_items() <= if launch.local == launch.global { MAX_ITEMS } else { USUAL_GROUP }
}
