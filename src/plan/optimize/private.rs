//! Says whether a generated kernel has room for its work items' arrays and structs.
//!
//! A kernel that fits as it was launched may not in a larger work-group, or beside other kernels.

use crate::plan::DeviceDescription;
use crate::types::DeviceKind;

/// A CPU keeps those of a whole work-group on one thread's stack, which is a few MiB.
const CPU_GROUP_BYTES: u64 = 1 << 20;
/// A GPU sets memory aside for every work item that it could run at once, which is some 100,000.
const GPU_ITEM_BYTES: u64 = 4 << 10;

/// Whether each work item can have `bytes`, in groups of `local` or of the driver's choosing.
pub(super) fn fits(bytes: u64, local: &[usize], device: &DeviceDescription) -> bool {
    if device.kind == DeviceKind::Gpu {
        return bytes <= GPU_ITEM_BYTES;
    }
    let items =
        if local.is_empty() { device.capabilities.max_work_group_size } else { local.iter().product() };
    bytes.saturating_mul(items as u64) <= CPU_GROUP_BYTES
}
