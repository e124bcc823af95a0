//! What a stream remembers of its programs, its kernels and the last launch of each.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::task::StreamTask;
use crate::graph::{Access, Argument, Pin, Program};
use crate::opencl;
use crate::plan::infer::KernelReading;
use crate::plan::machine::builds::{Builds, Readings};
use crate::types::{ElementType, Number, Sampling, Signature, Site};

#[derive(Default)]
pub(super) struct Kernels {
    /// The program of the last launch that was described, and its kernel's index if that was looked up.
    pub program: Option<Program>,
    pub current: Option<usize>,
    /// By index among those known.
    pub last: Vec<Option<Box<LastLaunch>>>,
    pub builds: Builds,
    /// By program and device. Asking the context again would read the headers again.
    pub built: FxHashMap<(u32, usize), opencl::Program>,
    pub readings: FxHashMap<u32, Readings>,
    /// By program and name, an index into `known`.
    pub indices: Vec<FxHashMap<String, usize>>,
    pub known: Vec<KnownKernel>,
    pub samplers: FxHashMap<(usize, Sampling), u32>,
}

pub(super) struct KnownKernel {
    pub name: Arc<str>,
    pub signature: Signature,
    pub reading: KernelReading,
    /// By device, its index in the store.
    pub objects: Vec<Option<u32>>,
    /// The last demands that were judged, and the devices that can meet them, fastest first.
    pub judged: Option<(Demands, Vec<Site>)>,
}

/// What decides which devices can run a launch of some kernel.
#[derive(PartialEq)]
pub(super) struct Demands {
    pub pin: Option<Pin>,
    pub group: Option<[usize; 3]>,
    pub local_bytes: usize,
    pub bytes: usize,
}

/// A launch as it was declared.
pub(super) struct LaunchForm {
    /// The global size, the local size and the offset.
    pub sizes: [Vec<usize>; 3],
    pub name: String,
    pub pin: Option<Pin>,
    pub cost_us: Option<f64>,
    /// In the order of the accesses.
    pub buffers: Vec<BufferOperand>,
    pub numbers: Vec<NumberOperand>,
    /// The remaining arguments, each with its position.
    pub others: Vec<(usize, Argument)>,
}

pub(super) struct BufferOperand {
    pub position: usize,
    pub access: Access,
    pub ty: ElementType,
    pub len: usize,
    /// A buffer with fewer elements might be overrun.
    pub least_len: usize,
    /// The elements outside this were inferred not to be touched.
    pub reach: Range<usize>,
}

pub(super) struct NumberOperand {
    pub position: usize,
    /// Known once the launch is bound.
    pub ty: Option<ElementType>,
    pub value: Number,
    /// Whether what was inferred holds only for this value.
    pub is_decisive: bool,
}

/// The last launch of a kernel, and the task that it became.
pub(super) struct LastLaunch {
    pub form: LaunchForm,
    pub site: Site,
    /// `None` only while it is being enqueued.
    pub task: Option<Box<StreamTask>>,
}
