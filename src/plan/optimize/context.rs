//! What the passes share.

use super::callee::Callees;
use super::generated::Generated;
use super::notes::Notes;
use super::stencils::Stencils;
use crate::plan::ir::Work;
use crate::plan::machine::builds::Builds;
use crate::plan::machine::eligible::Eligibility;
use crate::plan::{Machine, Options, Split};
use crate::types::Capabilities;

/// Some drivers allow more, but every argument has to be set for each launch.
const MOST_ARGUMENT_BYTES: usize = 4096;

pub(super) struct Optimizer<'a> {
    pub machine: &'a Machine,
    pub options: &'a Options,
    pub builds: &'a Builds,
    pub callees: Callees,
    pub stencils: Stencils,
    pub generated: Generated,
    pub notes: Notes,
    /// As in [`Optimized`](super::Optimized).
    pub pays_after: Option<f64>,
}

impl<'a> Optimizer<'a> {
    pub fn judge<'w>(&self, work: &'w Work) -> Eligibility<'w>
    where
        'a: 'w,
    {
        Eligibility {
            work,
            machine: self.machine,
            builds: self.builds.for_graph(work),
            options: self.options,
        }
    }

    /// Whether the runs that are expected would repay an outlay. If not, a later plan is to think again.
    pub fn repays(&mut self, outlay_us: f64, saved_us_per_run: f64) -> bool {
        let runs = outlay_us / saved_us_per_run;
        let repays = self.machine.learned.runs.is_none_or(|expected| runs <= expected);
        if !repays {
            self.pays_after = Some(self.pays_after.map_or(runs, |other| other.min(runs)));
        }
        repays
    }

    pub fn always_splits(&self) -> bool {
        self.options.split == Split::Always && self.machine.devices.len() > 1
    }

    /// The most bytes of arguments that a generated kernel may take.
    pub fn argument_bytes(&self) -> usize {
        self.limits().map(|limits| limits.max_argument_bytes).fold(MOST_ARGUMENT_BYTES, usize::min)
    }

    /// The bytes that the smallest device can hold.
    pub fn usable_bytes(&self) -> usize {
        self.limits().map(|limits| self.options.usable_memory(limits)).min().unwrap_or(0)
    }

    /// The bytes of the largest allocation that every device can make.
    pub fn largest_allocation(&self) -> usize {
        self.limits().map(|limits| limits.max_allocation).fold(self.usable_bytes() as u64, u64::min) as usize
    }

    fn limits(&self) -> impl Iterator<Item = &Capabilities> {
        self.machine.devices.iter().map(|device| &device.capabilities)
    }

    /// The most bytes that one launch may use. If data must be evicted, launches have to stay small.
    pub fn bytes_per_launch(&self, work: &Work) -> usize {
        let usable = self.usable_bytes();
        if work.bytes() <= usable { usize::MAX } else { usable / 2 }
    }
}
