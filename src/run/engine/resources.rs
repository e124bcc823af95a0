//! The memory, queues and kernels of one pipeline.

use std::collections::hash_map::Entry;
use std::mem::swap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::stock::Stock;
use crate::graph::{BufferIndex, Contents, HostMemory, Launch};
use crate::opencl::{Kernel, Memory, NdRange, Program, Queue, Sampler};
use crate::plan::Plan;
use crate::plan::layout::{Allocation, View};
use crate::run::host_memory::{HostArena, NOWHERE};
use crate::run::launch::nd_range;
use crate::run::programs::BuiltPrograms;
use crate::run::tune::{Choice, FamilyId, Tuned};
use crate::run::{Result, Runtime};
use crate::types::Sampling;

/// Commands name these by index, so that an entry can be exchanged between runs.
pub(crate) struct Resources {
    runtime: Runtime,
    /// In a cluster. Only the `devices` of this rank, and their `allocations`, are here.
    pub rank: Option<u16>,
    devices: Range<usize>,
    allocations: Range<usize>,
    /// Those allocations, then sub-buffers of them.
    pub memories: Vec<Memory>,
    /// By storage. A tracked one is allocated when first needed.
    pub host: Vec<HostMemory>,
    /// By device and queue, made when first needed.
    queues: Vec<Vec<Option<Queue>>>,
    /// Whether those time their commands, and the ones that were in use when they did not, or did.
    timed: bool,
    idle_queues: Vec<Vec<Option<Queue>>>,
    /// Locked from setting the first argument to the enqueue.
    pub kernels: Vec<Mutex<Kernel>>,
    pub samplers: Vec<Sampler>,
    pub built: BuiltPrograms,
    programs: FxHashMap<(u32, usize), (Program, FxHashMap<String, u32>)>,
    /// The kernel to launch for a family that has been tuned, and how.
    tuned: FxHashMap<FamilyId, (u32, Choice)>,
    sampler_ids: FxHashMap<(usize, Sampling), u32>,
    sub_buffers: FxHashMap<(u32, usize, usize), u32>,
    constants: FxHashMap<(usize, Vec<u8>), HostMemory>,
    pub arena: Arc<Mutex<HostArena>>,
}

impl Resources {
    pub fn new(runtime: &Runtime, plan: &Plan, built: BuiltPrograms) -> Result<Self> {
        let mut resources = Self::of(runtime, plan, built, Stock::empty(), HostArena::default())?;
        let devices = resources.devices.clone();
        for (_, launch, device) in plan.launches().filter(|(_, _, device)| devices.contains(device)) {
            resources.kernel(plan, launch, device)?;
        }
        Ok(resources)
    }

    /// Takes its memory from `stock` and `arena`, and leaves kernels until they are needed.
    pub(super) fn of(
        runtime: &Runtime,
        plan: &Plan,
        built: BuiltPrograms,
        mut stock: Stock,
        mut arena: HostArena,
    ) -> Result<Self> {
        let data = &plan.work;
        let mut host = Vec::with_capacity(data.buffers.len());
        for (id, buffer) in data.buffer_ids().zip(&data.buffers) {
            let later = plan.layout.is_tracked(id) || plan.work.is_packed(id);
            host.push(if later { NOWHERE } else { arena.zeroed(buffer.bytes())? });
        }
        let devices = plan.machine.devices_of(runtime.rank());
        let all = &plan.layout.allocations;
        let before = |device| all.partition_point(|each| each.device < device);
        let allocations = before(devices.start)..before(devices.end);
        let own = |index: usize| {
            stock.take(
                runtime,
                index,
                &Allocation { device: all[index].device - devices.start, ..all[index] },
            )
        };
        let memories = allocations.clone().map(own).collect::<Result<_>>()?;
        let resources = Self {
            runtime: runtime.clone(),
            rank: runtime.cluster().map(|cluster| cluster.rank() as u16),
            devices: devices.clone(),
            allocations,
            memories,
            host,
            queues: vec![Vec::new(); plan.machine.devices.len()],
            timed: runtime.settings().profile,
            idle_queues: vec![Vec::new(); plan.machine.devices.len()],
            kernels: Vec::new(),
            samplers: Vec::new(),
            built,
            programs: FxHashMap::default(),
            tuned: FxHashMap::default(),
            sampler_ids: FxHashMap::default(),
            sub_buffers: FxHashMap::default(),
            constants: FxHashMap::default(),
            arena: Arc::new(Mutex::new(arena)),
        };
        // Generated kernels index memory by the planner's tables, which nobody else may change.
        let made = data.buffer_ids().skip(plan.graph.declared().buffers.len());
        for table in made.filter(|&id| matches!(data.buffer(id).contents(), Contents::Data(_))) {
            for layout in &plan.layout.devices[devices.clone()] {
                let fixed = layout.views.get(&table).map(|view| view.allocation);
                for allocation in fixed.into_iter().chain(layout.arenas.iter().copied()) {
                    resources.memories[allocation as usize - resources.allocations.start].hide();
                }
            }
        }
        Ok(resources)
    }

    /// The memory of this rank's allocations.
    pub fn allocated(&self) -> &[Memory] {
        &self.memories[..self.allocations.len()]
    }

    /// The bytes of those on each device, which may be more than the plan needs.
    pub fn bytes_per_device(&self, plan: &Plan) -> Vec<u64> {
        let mut bytes = plan.bytes_per_device();
        for (memory, allocation) in
            self.allocated().iter().zip(&plan.layout.allocations[self.allocations.clone()])
        {
            bytes[allocation.device] += memory.size().saturating_sub(allocation.bytes) as u64;
        }
        bytes
    }

    /// Takes the queues and kernels of the plan for another size, where they serve. It must have made none.
    pub fn take_over(&mut self, old: &mut Self, old_plan: &Plan, plan: &Plan) {
        if old.timed == self.timed && old.queues.len() == self.queues.len() {
            swap(&mut self.queues, &mut old.queues);
        }
        if old.tuned.is_empty() && self.tuned.is_empty() && old_plan.sources().eq(plan.sources()) {
            swap(&mut self.kernels, &mut old.kernels);
            swap(&mut self.programs, &mut old.programs);
        }
    }

    /// The host's copy of a storage.
    pub fn on_host(&mut self, plan: &Plan, storage: BufferIndex) -> Result<HostMemory> {
        if self.host[storage.index()].0 == NOWHERE.0 {
            self.host[storage.index()] =
                allocate_on_host(&self.runtime, plan, &mut self.arena.lock(), storage)?;
        }
        Ok(self.host[storage.index()])
    }

    /// Makes `bytes` the host's copy of a storage. Nothing may have used the old one.
    pub fn keep_on_host(&mut self, storage: BufferIndex, bytes: Vec<u8>) {
        self.host[storage.index()] = self.arena.lock().keep(bytes);
    }

    /// A copy of these bytes that is pinned for a device, unless that would gain nothing.
    pub fn pinned_constant(
        &mut self,
        plan: &Plan,
        device: usize,
        bytes: Vec<u8>,
    ) -> Result<Option<HostMemory>> {
        if plan.machine.devices[device].capabilities.unified_memory || !self.runtime.settings().pin_memory {
            return Ok(None);
        }
        Ok(Some(match self.constants.entry((device, bytes)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let (_, bytes) = new.key();
                let context = self.runtime.context()?;
                let copy = self.arena.lock().pinned_copy(context, device - self.devices.start, bytes)?;
                *new.insert(copy)
            }
        }))
    }

    /// The index of the memory object that starts where `view` does.
    pub fn memory(&mut self, plan: &Plan, view: View) -> Result<u32> {
        let index = view.allocation as usize - self.allocations.start;
        if !plan.layout.allocations[view.allocation as usize].arena {
            return Ok(index as u32);
        }
        Ok(match self.sub_buffers.entry((view.allocation, view.offset, view.bytes)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let page = self.memories[index].sub_buffer(view.offset..view.offset + view.bytes)?;
                // It may hold one of the planner's tables.
                page.hide();
                self.memories.push(page);
                *new.insert(self.memories.len() as u32 - 1)
            }
        })
    }

    /// Drops the sub-buffers. No command that names one may be used again.
    pub fn forget_sub_buffers(&mut self) {
        // Newest first: NVIDIA's driver crashes if overlapping ones are released in another order.
        self.memories.drain(self.allocations.len()..).rev().for_each(drop);
        self.sub_buffers.clear();
    }

    /// Launches these families as they were tuned, in commands that are made from now on.
    pub fn use_tuned(&mut self, all: Vec<Tuned>) {
        for Tuned { id, choice, kernel } in all {
            self.kernels.push(Mutex::new(kernel));
            self.tuned.insert(id, (self.kernels.len() as u32 - 1, choice));
        }
    }

    /// The kernel and the sizes to enqueue for a launch.
    pub fn launch(&mut self, plan: &Plan, launch: &Launch, device: usize) -> Result<(u32, NdRange)> {
        if !self.tuned.is_empty()
            && let Some((kernel, choice)) =
                FamilyId::new(launch, device).and_then(|family| self.tuned.get(&family))
        {
            return Ok((*kernel, choice.range(launch)));
        }
        Ok((self.kernel(plan, launch, device)?, nd_range(launch)))
    }

    fn kernel(&mut self, plan: &Plan, launch: &Launch, device: usize) -> Result<u32> {
        let (program, kernels) = match self.programs.entry((launch.program, device)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let source = &plan.work.programs[launch.program as usize].source;
                let program = self.built.get(self.runtime.context()?, device - self.devices.start, source)?;
                new.insert((program, FxHashMap::default()))
            }
        };
        if !kernels.contains_key(&launch.kernel) {
            self.kernels.push(Mutex::new(program.kernel(&launch.kernel)?));
            kernels.insert(launch.kernel.clone(), self.kernels.len() as u32 - 1);
        }
        Ok(kernels[&launch.kernel])
    }

    pub fn sampler(&mut self, device: usize, sampling: Sampling) -> Result<u32> {
        Ok(match self.sampler_ids.entry((device, sampling)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.samplers.push(self.runtime.context()?.sampler(device - self.devices.start, sampling)?);
                *new.insert(self.samplers.len() as u32 - 1)
            }
        })
    }

    /// Makes the queues whose bits are set in `mask`.
    pub fn open_queues(&mut self, device: usize, mask: u64) -> Result<()> {
        let queues = &mut self.queues[device];
        for index in bits(mask) {
            queues.resize(queues.len().max(index + 1), None);
            if queues[index].is_none() {
                queues[index] = Some(self.runtime.context()?.queue(device - self.devices.start, self.timed)?);
            }
        }
        Ok(())
    }

    /// Exchanges each queue for one that does or does not time its commands. Nothing may be in flight.
    pub fn time_commands(&mut self, timed: bool) -> Result<()> {
        for (device, (queues, idle)) in self.queues.iter().zip(&mut self.idle_queues).enumerate() {
            idle.resize(idle.len().max(queues.len()), None);
            for (_, idle) in queues.iter().zip(idle).filter(|(open, idle)| open.is_some() && idle.is_none()) {
                *idle = Some(self.runtime.context()?.queue(device, timed)?);
            }
        }
        swap(&mut self.queues, &mut self.idle_queues);
        self.timed = timed;
        Ok(())
    }

    /// Whether building the programs again would give the same ones, as it does unless a header changed.
    pub fn programs_are_current(&self, plan: &Plan) -> bool {
        self.programs.iter().all(|(&(index, device), (program, _))| {
            let source = &plan.work.programs[index as usize].source;
            let again = self.runtime.context().ok().and_then(|context| context.program(device, source).ok());
            again.is_some_and(|again| again == *program)
        })
    }

    #[inline]
    pub fn queue(&self, device: usize, index: usize) -> &Queue {
        self.queues[device][index].as_ref().expect("a block's queues are opened when it is prepared")
    }
}

/// Host memory for a storage, pinned if a device gains from that.
pub(super) fn allocate_on_host(
    runtime: &Runtime,
    plan: &Plan,
    arena: &mut HostArena,
    storage: BufferIndex,
) -> Result<HostMemory> {
    let bytes = plan.work.buffer(storage).bytes();
    match pinning_device(runtime, plan, storage) {
        Some(device) => arena.pinned(runtime.context()?, device, bytes),
        None => arena.zeroed(bytes),
    }
}

/// The device of this rank that gains from pinning the host's copy of a storage.
pub(super) fn pinning_device(runtime: &Runtime, plan: &Plan, storage: BufferIndex) -> Option<usize> {
    let buffer = plan.work.buffer(storage);
    let constant = matches!(buffer.contents(), Contents::Data(_) | Contents::Unread)
        && buffer.role == Default::default();
    let moves_once = constant || (runtime.settings().runs_once && plan.work.body().as_block().is_some());
    // Pages that a rank never touches cost it nothing, unless they are pinned.
    let rank = runtime.rank();
    let devices = plan.machine.devices_of(runtime.rank());
    let window = |device: usize| plan.layout.devices[device].windows.get(&storage).map_or(0, Range::len);
    let enough = |_| rank == 0 || 2 * devices.clone().map(window).sum::<usize>() > buffer.len;
    let gains = |&device: &usize| {
        let layout = &plan.layout.devices[device];
        layout.windows.get(&storage).is_some_and(enough)
            && !plan.machine.devices[device].capabilities.unified_memory
            && !(moves_once && layout.arenas.is_empty())
    };
    devices.clone().find(gains).filter(|_| runtime.settings().pin_memory).map(|device| device - devices.start)
}

impl Drop for Resources {
    fn drop(&mut self) {
        self.forget_sub_buffers();
    }
}

/// The positions of the set bits, ascending.
pub(super) fn bits(mask: u64) -> impl Iterator<Item = usize> {
    let rest = std::iter::successors(Some(mask), |rest| Some(rest & rest.wrapping_sub(1)));
    rest.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
}
