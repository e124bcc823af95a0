//! Owns what a stream's tasks work on, until the last of them is over.

use std::sync::Arc;

use parking_lot::Mutex;

use super::host_pool::HostBlock;
use super::task::Keys;
use crate::graph::{BufferIndex, HostMemory};
use crate::opencl::{Kernel, Memory, Sampler};
use crate::run::engine::command::Objects;
use crate::run::host_memory::NOWHERE;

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
