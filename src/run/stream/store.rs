//! Owns what a stream's tasks work on, until the last of them is over.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::task::Keys;
use crate::graph::{BufferIndex, HostMemory};
use crate::opencl::{Context, Kernel, Memory, Sampler};
use crate::run::Result;
use crate::run::engine::command::Objects;
use crate::run::host_memory::{HostArena, NOWHERE};

/// Host copies up to this size share an arena, and are used again rather than freed.
const SMALL: usize = 64 << 10;

#[derive(Default)]
pub(super) struct ObjectStore {
    /// By key.
    pub memories: Vec<Option<Memory>>,
    /// By buffer, as is the next.
    pub blocks: Vec<Option<HostBlock>>,
    pub facts: Vec<Facts>,
    pub kernels: Vec<Mutex<Kernel>>,
    pub samplers: Vec<Sampler>,
    /// The ids that no task names any more.
    pub vacant: Vec<BufferIndex>,
    /// By device, the bytes that are allocated and the most that have been.
    bytes: Vec<u64>,
    pub peak: Vec<u64>,
}

pub(super) struct Facts {
    pub name: Arc<str>,
    pub len: usize,
    pub element_size: usize,
}

impl ObjectStore {
    pub fn new(devices: usize) -> Self {
        Self { bytes: vec![0; devices], peak: vec![0; devices], ..Self::default() }
    }

    pub fn insert(&mut self, key: usize, memory: Memory) {
        let device = memory.device();
        self.bytes[device] += memory.size() as u64;
        self.peak[device] = self.peak[device].max(self.bytes[device]);
        self.memories[key] = Some(memory);
    }

    /// The memory that a buffer's copies take.
    pub fn bytes_of(&self, keys: Keys, buffer: BufferIndex) -> usize {
        let facts = &self.facts[buffer.index()];
        let on_devices = keys.sites().filter(|&site| self.memories[keys.of(buffer, site)].is_some()).count();
        let on_host = usize::from(self.blocks[buffer.index()].is_some());
        (on_devices + on_host) * facts.len * facts.element_size
    }

    /// Takes out a buffer's copies, so that they can be freed without holding up other threads.
    pub fn take(&mut self, keys: Keys, buffer: BufferIndex) -> (Vec<Memory>, Option<HostBlock>) {
        let memories: Vec<_> =
            keys.sites().filter_map(|site| self.memories[keys.of(buffer, site)].take()).collect();
        memories.iter().for_each(|memory| self.bytes[memory.device()] -= memory.size() as u64);
        (memories, self.blocks[buffer.index()].take())
    }
}

impl Objects for ObjectStore {
    #[inline]
    fn memory_at(&self, key: u32) -> &Memory {
        self.memories[key as usize].as_ref().expect("a copy is allocated before its first task")
    }

    #[inline]
    fn kernel_at(&self, index: u32) -> &Mutex<Kernel> {
        &self.kernels[index as usize]
    }

    fn sampler_at(&self, index: u32) -> &Sampler {
        &self.samplers[index as usize]
    }

    fn host_copy(&self, buffer: BufferIndex) -> HostMemory {
        self.blocks[buffer.index()].as_ref().map_or(NOWHERE, |block| block.start)
    }
}

/// Gives out host copies. They are pinned if any device has memory of its own, since a transfer to
/// pageable memory blocks the thread that enqueues it.
pub(super) struct HostPool {
    context: Context,
    pins_for: Option<usize>,
    small: Arc<Mutex<Small>>,
}

#[derive(Default)]
struct Small {
    arena: HostArena,
    /// By size, a power of two.
    spare: FxHashMap<usize, Vec<HostMemory>>,
}

/// One buffer's copy on the host.
pub(super) struct HostBlock {
    pub start: HostMemory,
    owner: Owner,
}

enum Owner {
    Pool(Arc<Mutex<Small>>, usize),
    Alone { _arena: Box<HostArena> },
}

impl HostPool {
    pub fn new(context: &Context, fastest_first: &[usize]) -> Self {
        let discrete = |&device: &usize| !context.devices()[device].capabilities().unified_memory;
        let pins_for = fastest_first.iter().copied().find(discrete);
        Self { context: context.clone(), pins_for, small: Arc::default() }
    }

    pub fn zeroed(&self, bytes: usize) -> Result<HostBlock> {
        let allocate = |arena: &mut HostArena, bytes| match self.pins_for {
            Some(device) => arena.pinned(&self.context, device, bytes),
            None => arena.zeroed(bytes),
        };
        let block = if bytes <= SMALL {
            let size = bytes.next_power_of_two();
            let mut small = self.small.lock();
            let spare = small.spare.get_mut(&size).and_then(Vec::pop);
            let start = spare.map_or_else(|| allocate(&mut small.arena, size), Ok)?;
            HostBlock { start, owner: Owner::Pool(self.small.clone(), size) }
        } else {
            let mut arena = Box::default();
            HostBlock { start: allocate(&mut arena, bytes)?, owner: Owner::Alone { _arena: arena } }
        };
        // Only small blocks are used again.
        if bytes <= SMALL {
            // SAFETY: the block has at least `bytes`, and nothing else knows of it.
            unsafe { block.start.0.write_bytes(0, bytes) };
        }
        Ok(block)
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        if let Owner::Pool(small, size) = &self.owner {
            small.lock().spare.entry(*size).or_default().push(self.start);
        }
    }
}
