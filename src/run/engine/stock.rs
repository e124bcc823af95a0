//! Gives a plan's allocations their memory: new, or what the plan for another size has used.

use crate::opencl::Memory;
use crate::plan::Plan;
use crate::plan::layout::Allocation;
use crate::run::host_memory::with_room;
use crate::run::{Result, Runtime};
use crate::types::ParameterKind;

/// Invariant: with all that it gives, no device is over its memory limit.
pub(super) struct Stock {
    /// By the old plan's allocation. `None` once it is taken.
    idle: Vec<Option<Memory>>,
    /// By the new plan's allocation, those that must be a certain memory.
    reserved: Vec<(usize, Memory)>,
    /// For each device of this rank, the bytes that it may hold beyond what the plan needs.
    slack: Vec<usize>,
    /// Whether a kernel has a `constant` pointer, whose memory must not be given room past the device's limit.
    has_constants: bool,
}

impl Stock {
    /// Allocates exactly what is asked for.
    pub fn empty() -> Self {
        Self { idle: Vec::new(), reserved: Vec::new(), slack: Vec::new(), has_constants: false }
    }

    pub fn new(runtime: &Runtime, plan: &Plan, old: &[Memory]) -> Self {
        let slack = |device: usize| {
            let usable = plan.options.usable_memory(&plan.machine.devices[device].capabilities);
            usable.saturating_sub(plan.layout.bytes_on(device))
        };
        let mut parameters = plan.builds.programs().flatten().flat_map(|kernel| &kernel.parameters);
        Self {
            idle: old.iter().cloned().map(Some).collect(),
            reserved: Vec::new(),
            slack: plan.machine.devices_of(runtime.rank()).map(slack).collect(),
            has_constants: parameters.any(|parameter| parameter.kind == ParameterKind::Constant),
        }
    }

    /// Makes the memory of an `old` allocation that of a `new` one, which is as large.
    pub fn reserve(&mut self, old: usize, new: usize) {
        self.reserved.extend(self.idle[old].take().map(|memory| (new, memory)));
    }

    /// Memory for the allocation with this `index`. Its device counts among this rank's.
    pub fn take(&mut self, runtime: &Runtime, index: usize, wanted: &Allocation) -> Result<Memory> {
        let Some(slack) = self.slack.get_mut(wanted.device) else { return allocate(runtime, wanted) };
        let limits = runtime.context()?.devices()[wanted.device].capabilities();
        let may_be_constant = self.has_constants && wanted.bytes as u64 <= limits.max_constant_bytes;
        let largest = if may_be_constant { limits.max_constant_bytes } else { limits.max_allocation };
        let allowed =
            wanted.bytes..=wanted.bytes.saturating_add(*slack).min(largest as usize).max(wanted.bytes);
        let suits = |memory: &Memory| {
            memory.device() == wanted.device
                && memory.image() == wanted.image
                && allowed.contains(&memory.size())
        };
        let reserved = self.reserved.iter().find(|(new, _)| *new == index).map(|(_, memory)| memory.clone());
        let reused = reserved.or_else(|| {
            let suitable = self.idle.iter_mut().filter(|idle| idle.as_ref().is_some_and(suits));
            suitable.min_by_key(|idle| idle.as_ref().map(Memory::size))?.take()
        });
        let memory = match reused {
            Some(memory) => memory,
            None => allocate(
                runtime,
                &Allocation { bytes: with_room(wanted.bytes).min(*allowed.end()), ..*wanted },
            )?,
        };
        *slack = slack.saturating_sub(memory.size().saturating_sub(wanted.bytes));
        Ok(memory)
    }
}

pub(super) fn allocate(runtime: &Runtime, allocation: &Allocation) -> Result<Memory> {
    Ok(match allocation.image {
        Some((format, size)) => {
            runtime.context()?.allocate_undefined_image(allocation.device, format, size)?
        }
        None => runtime.context()?.allocate_undefined(allocation.device, allocation.bytes)?,
    })
}
