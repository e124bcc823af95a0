//! Spreads the work of serving data over the hosts that have it.

use crate::types::Site;

/// Which of `holders` serves another host. The hosts among them share that work, so that what many
/// need fans out as a tree and not from one.
pub(crate) fn serving_holder(holders: &[Site], asking: Site) -> usize {
    let (Site::Host(rank) | Site::Device(rank)) = asking;
    let hosts = holders.partition_point(|holder| holder.device().is_none());
    // Fibonacci hashing, so that neighbouring ranks ask different hosts.
    (usize::from(rank).wrapping_mul(0x9e37_79b9) >> 8) % hosts.max(1)
}
