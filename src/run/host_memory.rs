//! Allocates the host's copies of buffers: zeroed or pinned, never moved, freed together.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::kept::KeptMemory;
use super::{Error, Result};
use crate::graph::HostMemory;
use crate::opencl::Context;
use crate::types::{HOST_ALIGNMENT, huge_pages};

/// Each block has its own cache lines, so that host nodes on different buffers share none.
const ALIGNMENT: usize = HOST_ALIGNMENT;
/// Blocks up to a quarter of this are cut from chunks at least this big: pinning has a high price per call.
const CHUNK: usize = 256 << 10;

/// Chunks of the heap double this often, to 8 MiB, so that very many small buffers get huge pages.
const CHUNK_DOUBLINGS: usize = 5;

/// What a buffer with no elements, or with no host copy yet, points to.
pub(super) const NOWHERE: HostMemory = HostMemory(std::ptr::without_provenance_mut(ALIGNMENT));

/// The part of a chunk that no block has yet.
struct ChunkRest {
    start: HostMemory,
    len: usize,
}

impl Default for ChunkRest {
    fn default() -> Self {
        Self { start: NOWHERE, len: 0 }
    }
}

struct Block {
    memory: KeptMemory,
    pinned_for: Option<usize>,
}

/// Its memory is only ever used through the addresses that it gives out.
#[derive(Default)]
pub(super) struct HostArena {
    blocks: Vec<Block>,
    /// How many of them it took from the heap.
    heap_blocks: usize,
    /// Of the current chunk of the heap, and of each device's pinned memory.
    rest: ChunkRest,
    pinned_rest: FxHashMap<usize, ChunkRest>,
    /// The blocks of its [siblings](Self::sibling) that are gone. `None` if it has had none.
    idle: Option<Arc<Mutex<Vec<Block>>>>,
}

/// A size with room to grow: at most an eighth more. Sizes that creep up then seldom need new memory.
pub(super) fn with_room(bytes: usize) -> usize {
    bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(1))
}

impl HostArena {
    /// An empty arena. Each of the two leaves its blocks to the other, and to their later siblings.
    pub fn sibling(&mut self) -> Self {
        let mut sibling = Self::default();
        sibling.idle = Some(self.idle.get_or_insert_default().clone());
        sibling
    }

    /// Zeroed pageable memory.
    #[inline]
    pub fn zeroed(&mut self, bytes: usize) -> Result<HostMemory> {
        let chunk = CHUNK << self.heap_blocks.min(CHUNK_DOUBLINGS);
        let mut supply = Supply { blocks: &mut self.blocks, idle: self.idle.as_deref(), device: None };
        let memory = cut(&mut self.rest, bytes, chunk, |bytes| {
            self.heap_blocks += 1;
            supply.block(bytes, |bytes| {
                // The allocator gets zeros from the system for nothing only at its natural alignment.
                let block = bytemuck::allocation::try_zeroed_vec::<u8>(bytes);
                let mut block = block.map_err(|()| Error::Exhausted(format!("{bytes} bytes of memory")))?;
                huge_pages::advise(block.as_mut_ptr(), bytes);
                Ok(KeptMemory::heap(block))
            })
        })?;
        Ok(self.cleared(memory, bytes))
    }

    /// Takes over memory that is already filled.
    pub fn keep(&mut self, bytes: Vec<u8>) -> HostMemory {
        HostMemory(add(&mut self.blocks, Block { memory: KeptMemory::heap(bytes), pinned_for: None }))
    }

    /// Zeroed memory, pinned for a device if its driver can.
    pub fn pinned(&mut self, context: &Context, device: usize, bytes: usize) -> Result<HostMemory> {
        let mut supply =
            Supply { blocks: &mut self.blocks, idle: self.idle.as_deref(), device: Some(device) };
        let pinned = cut(self.pinned_rest.entry(device).or_default(), bytes, CHUNK, |bytes| {
            supply.block(bytes, |bytes| Ok(KeptMemory::pinned(context.pinned(device, bytes)?)))
        });
        match pinned {
            Ok(memory) => Ok(self.cleared(memory, bytes)),
            Err(_) => self.zeroed(bytes),
        }
    }

    /// A copy of `bytes`, pinned for a device if its driver can.
    pub fn pinned_copy(&mut self, context: &Context, device: usize, bytes: &[u8]) -> Result<HostMemory> {
        let copy = self.pinned(context, device, bytes.len())?;
        // SAFETY: it has this many bytes, and nothing else knows of it.
        unsafe { copy.0.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(copy)
    }

    /// Zeroes what has just been cut, if it may have been used before.
    #[inline]
    fn cleared(&self, memory: HostMemory, bytes: usize) -> HostMemory {
        if self.idle.is_some() {
            // SAFETY: a block of this arena has these bytes, and nobody has been given them yet.
            unsafe { memory.0.write_bytes(0, bytes) };
        }
        memory
    }
}

impl Drop for HostArena {
    fn drop(&mut self) {
        if let Some(idle) = &self.idle {
            idle.lock().extend(self.blocks.drain(..).filter(|block| !block.memory.is_shared()));
        }
    }
}

/// Where an arena gets blocks of one kind.
struct Supply<'a> {
    blocks: &'a mut Vec<Block>,
    idle: Option<&'a Mutex<Vec<Block>>>,
    device: Option<usize>,
}

impl Supply<'_> {
    /// A block with room to align `bytes`: the smallest idle one that has, or else a new one. That replaces
    /// one that is too small, so there are never more blocks than have been in use at once.
    fn block(&mut self, bytes: usize, allocate: impl FnOnce(usize) -> Result<KeptMemory>) -> Result<*mut u8> {
        let memory = match self.idle.map(Mutex::lock) {
            None => allocate(bytes + ALIGNMENT)?,
            Some(mut idle) => {
                let is_small = |block: &Block| block.memory.len() < bytes + ALIGNMENT;
                let alike = (0..idle.len()).filter(|&at| idle[at].pinned_for == self.device);
                let best =
                    alike.min_by_key(|&at| (is_small(&idle[at]), idle[at].memory.len().abs_diff(bytes)));
                let reused = best.map(|at| idle.swap_remove(at)).filter(|block| !is_small(block));
                reused.map_or_else(|| allocate(with_room(bytes) + ALIGNMENT), |block| Ok(block.memory))?
            }
        };
        Ok(add(self.blocks, Block { memory, pinned_for: self.device }))
    }
}

/// Returns the block's first byte.
fn add(blocks: &mut Vec<Block>, block: Block) -> *mut u8 {
    let start = block.memory.start();
    blocks.push(block);
    start
}

/// Takes `bytes` from `rest`, or from a new block. `allocate` leaves room to align one.
#[inline]
fn cut(
    rest: &mut ChunkRest,
    bytes: usize,
    chunk: usize,
    allocate: impl FnOnce(usize) -> Result<*mut u8>,
) -> Result<HostMemory> {
    let bytes = bytes.next_multiple_of(ALIGNMENT);
    let aligned = |start: *mut u8| HostMemory(start.wrapping_add(start.align_offset(ALIGNMENT)));
    if bytes == 0 {
        return Ok(NOWHERE);
    }
    if bytes > CHUNK / 4 {
        return allocate(bytes).map(aligned);
    }
    if rest.len < bytes {
        *rest = ChunkRest { start: aligned(allocate(chunk)?), len: chunk };
    }
    let start = rest.start;
    *rest = ChunkRest { start: HostMemory(start.0.wrapping_add(bytes)), len: rest.len - bytes };
    Ok(start)
}
