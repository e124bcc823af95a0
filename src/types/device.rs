//! What a device is and what it can do.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::whole;

/// The class of an OpenCL device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    #[serde(alias = "GPU")]
    Gpu,
    /// The host's processor, through an OpenCL driver.
    #[serde(alias = "CPU")]
    Cpu,
    /// Anything else, such as an FPGA or a simulator.
    Other,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gpu => "gpu",
            Self::Cpu => "cpu",
            Self::Other => "other",
        })
    }
}

/// The limits and features of a device. The defaults describe a mid-range GPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Capabilities {
    /// How many work-groups can make progress at once.
    #[serde(deserialize_with = "whole::one")]
    pub compute_units: u32,
    /// The highest clock rate, in MHz.
    #[serde(deserialize_with = "whole::one")]
    pub clock_mhz: u32,
    /// Whether kernels can use `double`.
    pub doubles: bool,
    /// Whether kernels can use images and samplers.
    pub images: bool,
    /// The most work items in one work-group.
    #[serde(deserialize_with = "whole::one")]
    pub max_work_group_size: usize,
    /// The most work items along each axis of a work-group.
    #[serde(deserialize_with = "whole::three")]
    pub max_work_item_sizes: [usize; 3],
    /// Bytes of local memory per work-group.
    #[serde(deserialize_with = "whole::one")]
    pub local_memory: u64,
    /// Bytes of global memory.
    #[serde(deserialize_with = "whole::one")]
    pub memory: u64,
    /// Bytes in the largest single allocation.
    #[serde(deserialize_with = "whole::one")]
    pub max_allocation: u64,
    /// Bytes in the largest buffer that a `__constant` parameter takes.
    #[serde(deserialize_with = "whole::one")]
    pub max_constant_bytes: u64,
    /// Bytes of arguments that one kernel can take.
    #[serde(deserialize_with = "whole::one")]
    pub max_argument_bytes: usize,
    /// A sub-buffer starts at a multiple of this many bytes.
    #[serde(deserialize_with = "whole::one")]
    pub sub_buffer_alignment: usize,
    /// Whether the device's memory is the host's, so that pinning gains nothing.
    pub unified_memory: bool,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            compute_units: 40,
            clock_mhz: 1700,
            doubles: true,
            images: true,
            max_work_group_size: 1024,
            max_work_item_sizes: [1024, 1024, 64],
            local_memory: 48 << 10,
            memory: 16 << 30,
            max_allocation: 4 << 30,
            max_constant_bytes: 64 << 10,
            max_argument_bytes: 4096,
            sub_buffer_alignment: 512,
            unified_memory: false,
        }
    }
}
