//! Allocates the host's copies of a stream's buffers, which come and go.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::graph::HostMemory;
use crate::opencl::Context;
use crate::run::Result;
use crate::run::host_memory::HostArena;

/// Host copies up to this size share an arena, and are used again rather than freed.
const SMALL: usize = 64 << 10;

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
        if bytes > SMALL {
            let mut arena = Box::default();
            let start = self.allocate(&mut arena, bytes)?;
            return Ok(HostBlock { start, owner: Owner::Alone { _arena: arena } });
        }
        let size = bytes.next_power_of_two();
        let mut small = self.small.lock();
        let spare = small.spare.get_mut(&size).and_then(Vec::pop);
        let start = spare.map_or_else(|| self.allocate(&mut small.arena, size), Ok)?;
        drop(small);
        // SAFETY: the block has at least `bytes`, and whatever had it before has dropped it.
        unsafe { start.0.write_bytes(0, bytes) };
        Ok(HostBlock { start, owner: Owner::Pool(self.small.clone(), size) })
    }

    fn allocate(&self, arena: &mut HostArena, bytes: usize) -> Result<HostMemory> {
        match self.pins_for {
            Some(device) => arena.pinned(&self.context, device, bytes),
            None => arena.zeroed(bytes),
        }
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        if let Owner::Pool(small, size) = &self.owner {
            small.lock().spare.entry(*size).or_default().push(self.start);
        }
    }
}
