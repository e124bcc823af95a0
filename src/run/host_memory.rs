//! Allocates the host's copies of buffers: zeroed or pinned, never moved, freed together.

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

/// Its memory is only ever used through the addresses that it gives out.
#[derive(Default)]
pub(super) struct HostArena {
    blocks: Vec<KeptMemory>,
    /// How many of them it took from the heap.
    heap_blocks: usize,
    /// Of the current chunk of the heap, and of each device's pinned memory.
    rest: ChunkRest,
    pinned_rest: FxHashMap<usize, ChunkRest>,
}

impl HostArena {
    /// Zeroed pageable memory.
    #[inline]
    pub fn zeroed(&mut self, bytes: usize) -> Result<HostMemory> {
        let chunk = CHUNK << self.heap_blocks.min(CHUNK_DOUBLINGS);
        cut(&mut self.rest, bytes, chunk, |bytes| {
            // The allocator gets zeros from the system for nothing only at its natural alignment.
            let block = bytemuck::allocation::try_zeroed_vec::<u8>(bytes + ALIGNMENT);
            let block = block.map_err(|()| Error::Exhausted(format!("{bytes} bytes of memory")))?;
            let start = add(&mut self.blocks, KeptMemory::heap(block));
            self.heap_blocks += 1;
            huge_pages::advise(start, bytes);
            Ok(start)
        })
    }

    /// Takes over memory that is already filled.
    pub fn keep(&mut self, bytes: Vec<u8>) -> HostMemory {
        HostMemory(add(&mut self.blocks, KeptMemory::heap(bytes)))
    }

    /// Zeroed memory, pinned for a device if its driver can.
    pub fn pinned(&mut self, context: &Context, device: usize, bytes: usize) -> Result<HostMemory> {
        let pinned = cut(self.pinned_rest.entry(device).or_default(), bytes, CHUNK, |bytes| {
            Ok(add(&mut self.blocks, KeptMemory::pinned(context.pinned(device, bytes + ALIGNMENT)?)))
        });
        pinned.or_else(|_| self.zeroed(bytes))
    }

    /// A copy of `bytes`, pinned for a device if its driver can.
    pub fn pinned_copy(&mut self, context: &Context, device: usize, bytes: &[u8]) -> Result<HostMemory> {
        let copy = self.pinned(context, device, bytes.len())?;
        // SAFETY: it has this many bytes, and nothing else knows of it.
        unsafe { copy.0.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(copy)
    }
}

/// Returns the block's first byte.
fn add(blocks: &mut Vec<KeptMemory>, block: KeptMemory) -> *mut u8 {
    let start = block.start();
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
