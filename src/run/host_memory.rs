//! Allocates the host's copies of buffers: zeroed or pinned, never moved, freed together.

use std::alloc::{Layout, alloc_zeroed, dealloc};

use rustc_hash::FxHashMap;

use super::{Error, Result};
use crate::graph::HostMemory;
use crate::opencl::{Context, Pinned};
use crate::types::huge_pages;

/// Each block has its own cache lines, so that host nodes on different buffers share none.
const ALIGNMENT: usize = 64;
/// Blocks up to a quarter of this are cut from chunks at least this big: pinning has a high price per call.
const CHUNK: usize = 256 << 10;

/// What a buffer with no elements, or with no host copy yet, points to.
pub(super) const NOWHERE: HostMemory = HostMemory(std::ptr::without_provenance_mut(ALIGNMENT));

#[derive(Default)]
pub(super) struct HostArena {
    heap: Vec<(HostMemory, Layout)>,
    pinned: Vec<Pinned>,
    kept: Vec<Vec<u8>>,
    /// The rest of the current chunk of the heap, and of each device's pinned memory.
    rest: Option<(HostMemory, usize)>,
    pinned_rest: FxHashMap<usize, Option<(HostMemory, usize)>>,
}

impl HostArena {
    /// Zeroed pageable memory.
    #[inline]
    pub fn zeroed(&mut self, bytes: usize) -> Result<HostMemory> {
        // Chunks grow, so that very many small buffers get huge pages.
        let chunk = CHUNK << self.heap.len().min(5);
        cut(&mut self.rest, bytes, chunk, |bytes| {
            // The allocator gets zeros from the system for nothing only at its natural alignment.
            let layout = Layout::from_size_align(bytes + ALIGNMENT, 1).ok();
            // SAFETY: the size is not 0.
            let block = layout.map(|layout| (HostMemory(unsafe { alloc_zeroed(layout) }), layout));
            let block = block.filter(|(start, _)| !start.0.is_null());
            self.heap.push(block.ok_or_else(|| Error::Exhausted(format!("{bytes} bytes of memory")))?);
            let start = self.heap[self.heap.len() - 1].0.0;
            huge_pages::advise(start, bytes);
            Ok(start)
        })
    }

    /// Takes over memory that is already filled.
    pub fn keep(&mut self, mut bytes: Vec<u8>) -> HostMemory {
        let start = HostMemory(bytes.as_mut_ptr());
        self.kept.push(bytes);
        start
    }

    /// Zeroed memory, pinned for a device if its driver can.
    pub fn pinned(&mut self, context: &Context, device: usize, bytes: usize) -> Result<HostMemory> {
        let pinned = cut(self.pinned_rest.entry(device).or_default(), bytes, CHUNK, |bytes| {
            self.pinned.push(context.pinned(device, bytes + ALIGNMENT)?);
            Ok(self.pinned[self.pinned.len() - 1].as_ptr())
        });
        pinned.or_else(|_| self.zeroed(bytes))
    }
}

/// Takes `bytes` from `rest`, or from a new block. `allocate` leaves room to align one.
#[inline]
fn cut(
    rest: &mut Option<(HostMemory, usize)>,
    bytes: usize,
    chunk: usize,
    allocate: impl FnOnce(usize) -> Result<*mut u8>,
) -> Result<HostMemory> {
    let bytes = bytes.next_multiple_of(ALIGNMENT);
    let aligned = |start: *mut u8| HostMemory(start.wrapping_add(start.align_offset(ALIGNMENT)));
    let (start, left) = match *rest {
        _ if bytes == 0 => return Ok(NOWHERE),
        _ if bytes > CHUNK / 4 => return allocate(bytes).map(aligned),
        Some((start, left)) if left >= bytes => (start, left),
        _ => (aligned(allocate(chunk)?), chunk),
    };
    *rest = Some((HostMemory(start.0.wrapping_add(bytes)), left - bytes));
    Ok(start)
}

impl Drop for HostArena {
    fn drop(&mut self) {
        for &(start, layout) in &self.heap {
            // SAFETY: `zeroed` allocated it with this layout, and it is listed once.
            unsafe { dealloc(start.0, layout) };
        }
    }
}
