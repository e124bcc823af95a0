//! Page-locked host memory, which a GPU transfers at full speed and without blocking.

use std::fmt;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use opencl3::memory::{CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, CL_TRUE};

use super::cl::{self, Raw, status};
use super::memory::check_allocation;
use super::object::Object;
use super::registry::Kind;
use super::{Context, Result};

/// A block of page-locked host memory, to use as the host side of transfers.
///
/// It stays valid until its last clone is dropped, even if the context is released first.
#[derive(Clone)]
pub struct Pinned(Arc<Mapping>);

struct Mapping {
    pointer: Raw,
    size: usize,
    buffer: Object<cl::Memory>,
    queue: Arc<Object<cl::CommandQueue>>,
}

impl Context {
    /// Allocates `bytes` of zeroed host memory, at least one, pinned by this device's driver.
    pub fn pinned(&self, device: usize, bytes: usize) -> Result<Pinned> {
        let session = self.session(device)?;
        check_allocation(session, bytes)?;
        let shared = &self.slot(device)?.pinned_queue;
        let existing = shared.lock().upgrade();
        let queue = match existing {
            Some(queue) => queue,
            None => Arc::new(super::queue::create(session, Kind::PinnedQueue, false)?),
        };
        *shared.lock() = Arc::downgrade(&queue);

        let buffer = Object::new(session, Kind::PinnedMemory, "clCreateBuffer", |context| {
            // SAFETY: there is no host pointer.
            unsafe {
                cl::Memory::create(context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, null_mut())
            }
        })?;
        let pointer = queue.call("clEnqueueMapBuffer", |queue| {
            let flags = CL_MAP_READ | CL_MAP_WRITE;
            let mut code = 0;
            let api = session.driver().entry.api;
            let pointer = api.clEnqueueMapBuffer(
                queue.get(),
                buffer.raw(),
                CL_TRUE,
                flags,
                0,
                bytes,
                0,
                null(),
                null_mut(),
                &raw mut code,
            );
            status(pointer.and(Some(code)))?;
            Ok(pointer.unwrap_or_default())
        })?;
        // SAFETY: the mapping has this many bytes, and nothing else knows of it.
        unsafe { pointer.cast::<u8>().write_bytes(0, bytes) };
        Ok(Pinned(Arc::new(Mapping { pointer: Raw(pointer), size: bytes, buffer, queue })))
    }
}

impl Pinned {
    /// The first byte. It is aligned for every element type.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.pointer.0.cast()
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // This bypasses the gate: a release of the context leaves both objects alone.
        let (queue, buffer) = (self.queue.raw(), self.buffer.raw());
        let entry = self.buffer.driver.entry;
        entry.manage(|api| {
            api.clEnqueueUnmapMemObject(queue, buffer, self.pointer.0, 0, null(), null_mut());
            _ = entry.finish(queue);
        });
    }
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pinned({} bytes for device {})", self.size(), self.0.buffer.session.index)
    }
}
