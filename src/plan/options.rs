//! The choices that a user can make about planning.

use std::sync::Arc;

use crate::plan::policy::{Policy, Refine};

/// When a kernel is divided over devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Split {
    /// When that is predicted to pay.
    #[default]
    Auto,
    /// Whenever that is safe.
    Always,
    /// Never.
    Never,
}

/// When the body of a loop runs as one launch, whose work-groups wait for each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Chain {
    /// On NVIDIA's GPUs, when that is predicted to pay.
    #[default]
    Auto,
    /// Whenever that is safe, on those and on PoCL.
    Always,
    /// Never.
    Never,
}

/// When kernels that read their neighbours are fused, across kernels and the rounds of a loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FuseStencils {
    /// When there is enough work to repay a build.
    #[default]
    Auto,
    /// Whenever that is safe, on the drivers that are trusted with it.
    Always,
    /// Never.
    Never,
}

/// How to plan. None of these changes a result.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) policy: Arc<dyn Policy>,
    pub(crate) optimize: bool,
    /// Whether the optimiser may make one launch of several. A pipeline turns it off if it measures a loss.
    pub(crate) merge: bool,
    /// Whether the graph has shape names, so that the plan may be made again for other sizes.
    pub(crate) resizable: bool,
    /// Whether it may generate only code that serves other sizes too, so that they need no build.
    pub(crate) any_size: bool,
    /// Whether the plan only stands in for an optimised one, whose program has yet to be built.
    pub(crate) is_interim: bool,
    pub(crate) split: Split,
    pub(crate) chain: Chain,
    pub(crate) stencils: FuseStencils,
    pub(crate) memory_limit: Option<u64>,
    pub(crate) queues: u8,
    /// Whether the user chose that.
    pub(crate) are_queues_chosen: bool,
    pub(crate) download_outputs: bool,
    /// Whether a launch that is certainly wrong is refused. The access checker runs it, to report on all.
    pub(crate) refuses_faults: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            policy: Arc::new(Refine),
            are_queues_chosen: false,
            optimize: true,
            merge: true,
            resizable: false,
            any_size: false,
            is_interim: false,
            split: Split::Auto,
            chain: Chain::Auto,
            stencils: FuseStencils::Auto,
            memory_limit: None,
            queues: 16,
            download_outputs: true,
            refuses_faults: true,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// For a graph with shape names.
    pub(crate) fn resizable(self, any_size: bool) -> Self {
        Self { resizable: true, any_size, ..self }
    }

    /// Places nodes with this policy.
    #[must_use]
    pub fn policy(self, policy: Arc<dyn Policy>) -> Self {
        Self { policy, ..self }
    }

    /// Whether kernels are fused, batched, chained and split. They are by default.
    #[must_use]
    pub fn optimize(self, optimize: bool) -> Self {
        Self { optimize, ..self }
    }

    /// When kernels are split.
    #[must_use]
    pub fn split(self, split: Split) -> Self {
        Self { split, ..self }
    }

    /// When loops are chained.
    #[must_use]
    pub fn chain(self, chain: Chain) -> Self {
        Self { chain, ..self }
    }

    /// When stencils are fused.
    #[must_use]
    pub fn fuse_stencils(self, stencils: FuseStencils) -> Self {
        Self { stencils, ..self }
    }

    /// Uses at most this many bytes of each device's memory, evicting data to the host as needed.
    #[must_use]
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Runs kernels on at most this many queues of each device, from 1 to 60. The default is 16, or
    /// one for Intel's CPU runtime on up to 8 cores.
    #[must_use]
    pub fn queues(self, queues: usize) -> Self {
        Self { queues: queues.clamp(1, 60) as u8, are_queues_chosen: true, ..self }
    }

    /// Whether every run brings its outputs to the host, overlapped with its other work, as it does
    /// by default. If not, an output stays where it is until it is read.
    #[must_use]
    pub fn download_outputs(self, download_outputs: bool) -> Self {
        Self { download_outputs, ..self }
    }
}
