//! Memory that takes turns with a pipeline's own, so that each frame in flight has its own.
//!
//! Invariant: no command uses what is on the shelves. A lease is dropped only once its memory is idle.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::resources::{Resources, allocate_on_host};
use super::stock::allocate;
use crate::graph::{BufferIndex, HostMemory};
use crate::opencl::Memory;
use crate::plan::Plan;
use crate::run::host_memory::HostArena;
use crate::run::{Result, Runtime};

pub(crate) struct Spares {
    runtime: Runtime,
    plan: Arc<Plan>,
    shelves: Mutex<Shelves>,
    /// Apart from the shelves, because pinning takes long.
    arena: Mutex<HostArena>,
    /// Leases exchange their memory with the engine, and may outlive it.
    _engine_arena: Arc<Mutex<HostArena>>,
}

struct Shelves {
    host: FxHashMap<BufferIndex, Vec<HostMemory>>,
    /// By the allocation that they can stand in for.
    device: FxHashMap<u32, Vec<Memory>>,
    /// All that each device has allocated.
    bytes: Vec<u64>,
}

/// Host memory for the contents of one buffer, which nothing else uses.
pub(crate) struct Lease {
    spares: Arc<Spares>,
    pub buffer: BufferIndex,
    memory: HostMemory,
}

impl Spares {
    pub(super) fn new(runtime: &Runtime, plan: &Arc<Plan>, resources: &Resources) -> Arc<Self> {
        let shelves = Shelves {
            host: FxHashMap::default(),
            device: FxHashMap::default(),
            bytes: resources.bytes_per_device(plan),
        };
        Arc::new(Self {
            runtime: runtime.clone(),
            plan: plan.clone(),
            shelves: Mutex::new(shelves),
            arena: Mutex::default(),
            _engine_arena: resources.arena.clone(),
        })
    }

    pub fn lease(self: &Arc<Self>, buffer: BufferIndex) -> Result<Lease> {
        let idle = self.shelves.lock().host.get_mut(&buffer).and_then(Vec::pop);
        let fresh = || allocate_on_host(&self.runtime, &self.plan, &mut self.arena.lock(), buffer);
        Ok(Lease { spares: self.clone(), buffer, memory: idle.map_or_else(fresh, Ok)? })
    }

    /// Another memory like one of the plan's allocations, if its device has room.
    pub(super) fn take(&self, index: u32) -> Option<Memory> {
        let mut shelves = self.shelves.lock();
        if let Some(idle) = shelves.device.get_mut(&index).and_then(Vec::pop) {
            return Some(idle);
        }
        let allocation = &self.plan.layout.allocations[index as usize];
        let limits = &self.plan.machine.devices[allocation.device].capabilities;
        let total = shelves.bytes[allocation.device] + allocation.bytes as u64;
        if total > self.plan.options.usable_memory(limits) as u64 {
            return None;
        }
        let memory = allocate(&self.runtime, allocation).ok()?;
        shelves.bytes[allocation.device] = total;
        Some(memory)
    }

    pub(super) fn put(&self, index: u32, memory: Memory) {
        self.shelves.lock().device.entry(index).or_default().push(memory);
    }

    pub fn bytes_per_device(&self) -> Vec<u64> {
        self.shelves.lock().bytes.clone()
    }
}

impl Lease {
    fn len(&self) -> usize {
        self.spares.plan.work.buffer(self.buffer).bytes()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: an arena of `spares` keeps this many bytes there, and only this lease uses them.
        unsafe { std::slice::from_raw_parts(self.memory.0, self.len()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `bytes`.
        unsafe { std::slice::from_raw_parts_mut(self.memory.0, self.len()) }
    }

    /// Trades its memory for the engine's host copy of its buffer.
    ///
    /// # Safety
    ///
    /// `copy` must be that of the engine whose spares these are. The lease must be neither used nor dropped
    /// until the commands that use `copy` are over.
    pub(super) unsafe fn exchange(&mut self, copy: &mut HostMemory) {
        std::mem::swap(&mut self.memory, copy);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.spares.shelves.lock().host.entry(self.buffer).or_default().push(self.memory);
    }
}
