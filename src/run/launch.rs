//! Gives a launch the form that the OpenCL layer takes.

use crate::graph::Launch;
use crate::opencl::NdRange;

#[inline]
pub(super) fn nd_range(launch: &Launch) -> NdRange {
    let padded = |sizes: &[usize], fill| std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(fill));
    NdRange {
        dims: launch.global.len() as u8,
        global: padded(&launch.global, 1),
        local: (!launch.local.is_empty()).then(|| padded(&launch.local, 1)),
        offset: padded(&launch.offset, 0),
    }
}
